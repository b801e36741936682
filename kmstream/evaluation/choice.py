"""The detectors that are given for an evaluation: their names, and the columns that they name."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from kmstream.detectors import Column, Cycle, External, Restarting, fingerprint, naming
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.detectors.templates import is_factory
from kmstream.formatting import listed
from kmstream.inputs.options import option

# A template is any detector, or a function that makes one.
Choice: TypeAlias = Mapping[str, object] | Sequence[object] | str | object
Templates: TypeAlias = Mapping[str, object]


def named(choice: Choice) -> dict[str, object]:
    """Templates by name, from a spec, a template, templates by name, or a list of any of those."""
    templates = naming.named(choice)
    if any(isinstance(template, External) for template in templates.values()):
        raise ValueError("External raises no alarms; `kmstream score` takes recorded ones")
    return templates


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
    converted = dict(templates)
    for name, template in templates.items():
        if type(template) is Chain:
            steps = steps_for_sensors(template.steps, sensors)
            converted[name] = Chain(steps, template.detector) if steps else template.detector
    return converted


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
    if is_factory(template) or (type(template) is Chain and type(template.steps[0]) is Column):
        return template
    return Column(list(sensors) if len(sensors) > 1 else sensors[0]) | template


def in_zone(template: object, timezone: str) -> object:
    """Gives the zone to each `Cycle` that has none. One that was fitted keeps its own phase."""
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
