"""The detectors that are given for an evaluation: their names, and the columns that they name."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from kmstream.detectors import Column, Cycle, External, Outlier, Restarting, fingerprint, naming
from kmstream.detectors.builtin.union import AnyOf, map_members
from kmstream.detectors.description import label
from kmstream.detectors.specs import parse_estimators
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.detectors.steps.outlier import is_estimator
from kmstream.detectors.templates import PLAIN, chosen_parameters, is_factory
from kmstream.formatting import listed
from kmstream.inputs.options import option

# A template is any detector, or a function that makes one.
Choice: TypeAlias = Mapping[str, object] | Sequence[object] | str | object
Templates: TypeAlias = Mapping[str, object]


def named(choice: Choice) -> dict[str, object]:
    """Templates by name, from a spec, a template, templates by name, or a list of any of those."""
    given = choice if isinstance(choice, list | tuple) else [choice]
    templates = naming.named(list(_with_scorers_named(given)))
    if any(isinstance(template, External) for template in templates.values()):
        raise ValueError("External raises no alarms; `kmstream score` takes recorded ones")
    return templates


def _with_scorers_named(choices: Sequence[object]) -> Iterator[object]:
    """A scorer goes by its class and its plain parameters, and a second such one by a number."""
    seen = Counter[str]()
    for given in choices:
        if isinstance(given, str):
            given = parse_estimators(given) or given
        elif is_estimator(given):
            given = _instance(given)
            chosen = chosen_parameters(given).items()
            plain = {key: value for key, value in chosen if isinstance(value, PLAIN)}
            name = label(type(given).__name__, plain)
            seen[name] += 1
            given = {name if seen[name] == 1 else f"{name} ({seen[name]})": given}
        yield given


def _instance(scorer: object) -> object:
    return scorer() if isinstance(scorer, type) else scorer


def scorers_apart(given: Templates, pair: Sequence[str]) -> tuple[Templates, Templates]:
    """The detectors, and the scorers whose thresholds a search is to find. One of them is empty."""
    scorers = {name: _instance(scorer) for name, scorer in given.items() if is_estimator(scorer)}
    if not scorers:
        return given, {}
    if pair or len(scorers) < len(given):
        other = option("compare") if pair else "a detector that has its own"
        raise ValueError(
            f"{next(iter(scorers))} needs a search for its threshold, so it does not go with "
            f"{other}; the search tries the built-in detectors beside it"
        )
    for name, scorer in scorers.items():
        try:
            Outlier(scorer)  # This shows what is wrong with it before any data are read.
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return {}, scorers


def with_pair(choice: Choice, pair: Sequence[str]) -> tuple[Templates, list[str]]:
    """The templates, and the names of two to compare. A spec in `pair` joins the templates."""
    if len(pair) not in (0, 2):
        raise ValueError(f"{option('compare')} needs two settings, not {len(pair)}")
    templates = {} if choice is None else named(choice)
    names = []
    for text in pair:
        if text in templates:
            names.append(text)
            continue
        setting = _one_setting(text, templates)
        wanted = fingerprint(*setting.values())
        if wanted not in map(fingerprint, templates.values()):
            templates = named([templates, setting])
        names.append(next(name for name in templates if fingerprint(templates[name]) == wanted))
    return templates, names


def _one_setting(spec: str, templates: Templates) -> Templates:
    try:
        settings = named(spec)
    except ValueError as error:
        known = f" ({listed(map(repr, templates))})" if templates else ""
        problem = f"{spec!r} is no detector's name{known}, and no spec: {error}"
        raise ValueError(f"{option('compare')}: {problem}") from None
    if len(settings) > 1:
        raise ValueError(f"{option('compare')}: {spec!r} is {len(settings)} settings, not one")
    return settings


def for_sensors(templates: Templates, sensors: Sequence[str]) -> Templates:
    """The templates as they run on a table with these sensors."""

    def converted(template: object) -> object:
        if type(template) is not Chain:
            return template
        steps = steps_for_sensors(template.steps, sensors)
        return Chain(steps, template.detector) if steps else template.detector

    return {name: map_members(converted, template) for name, template in templates.items()}


def steps_for_sensors(steps: tuple[Step, ...], sensors: Sequence[str]) -> tuple[Step, ...]:
    """A lone sensor's samples are plain numbers, so a `Column` that names it has nothing to do."""
    if not steps or not isinstance(first := steps[0], Column):
        return steps
    names = [key for key in first.keys if isinstance(key, str)]
    if unknown := [name for name in names if name not in sensors]:
        raise ValueError(
            f"Column names {listed(map(repr, unknown))}, which {option('value')} lacks; "
            f"the sensors are {listed(map(repr, sensors))}"
        )
    return steps[1:] if names and len(sensors) == 1 else steps


def behind_columns(template: object, sensors: Sequence[str]) -> object:
    """A template that reads these keys of a dict, in this order, unless it chooses its own."""
    if type(template) is AnyOf:
        return map_members(lambda member: behind_columns(member, sensors), template)
    if is_factory(template) or (type(template) is Chain and type(template.steps[0]) is Column):
        return template
    return Column(list(sensors) if len(sensors) > 1 else sensors[0]) | template


def in_zone(template: object, timezone: str) -> object:
    """Gives the zone to each `Cycle` that has none. One that was fitted keeps its own phase."""
    if type(template) is AnyOf:
        return map_members(lambda member: in_zone(member, timezone), template)
    if type(template) is Restarting:
        inner = in_zone(template.template, timezone)
        return template if inner is template.template else Restarting(inner)
    if type(template) is not Chain:
        return template
    steps = list(template.steps)
    for place, step in enumerate(steps):
        if type(step) is Cycle and step.timezone is None and step.model is None:
            steps[place] = Cycle(step.period, step.bins, step.warmup, timezone=timezone)
    return Chain(tuple(steps), in_zone(template.detector, timezone))
