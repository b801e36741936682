"""Detectors as text, for the command line and configuration files.

A spec is the name of a built-in or river detector, or an import path, then parameters, where a list
sweeps: `ADWIN:delta=0.01,0.1:clock=8`. The form that names have, `CUSUM(threshold=4, side=upper)`,
is read too. Steps go in front, as in `Rate:per=1m | Limit:high=5`, and `Restarting:` before a
detector wraps it. Specs joined by `||` are the members of an `AnyOf`. `NAME = ` in front of
it all gives the detector a name.
"""

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import itertools
import json
import math
import numbers
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream import pickles
from kmstream.detectors.builtin.union import OR, AnyOf, members_of
from kmstream.detectors.description import Part, describe, label, show
from kmstream.detectors.digests import is_importable
from kmstream.detectors.identity import fingerprint
from kmstream.detectors.registry import PACKAGE, REGISTRY, is_registered, path
from kmstream.detectors.steps.chain import Chain, Composable, Step
from kmstream.detectors.steps.outlier import is_estimator
from kmstream.detectors.steps.simple import Score
from kmstream.detectors.sweeps import changed, combinations, require_few
from kmstream.detectors.templates import Template, is_factory, maker
from kmstream.detectors.wrappers import External, Restarting, Threshold
from kmstream.formatting import nearest_names

if TYPE_CHECKING:
    from pathlib import Path

_Lists = dict[str, list[object]]  # the values of each parameter

_LONGEST, _MOST_NUMBERS = 20_000, 200
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_RIVER = "river.drift", "river.drift.binary", "river.anomaly"  # their classes need no path
_FILES = ".json", ".pickle"  # of steps
_NAMED = re.compile(r"(?:\s*(\w[\w.-]*) += )?(.*)", re.DOTALL)


def parse_specs(specs: Iterable[str]) -> dict[str, Template]:
    """The named templates of all the specs. A detector that is given twice counts once."""
    templates: dict[str, Template] = {}
    for spec in specs:
        for name, template in parse_spec(spec).items():
            if name in templates and fingerprint(templates[name]) != fingerprint(template):
                raise ValueError(f"two different detectors are named {name!r}")
            templates[name] = template
    return templates


def parse_spec(spec: str) -> dict[str, Template]:
    """The templates that `spec` stands for, under its name, or else names that are specs too.

    Any fault in the spec raises ValueError. This imports and runs the code that the spec names, so
    take specs only from people who may run code.

    >>> list(parse_spec("river.drift.ADWIN:delta=0.01,0.1:clock=8"))
    ['ADWIN(delta=0.01, clock=8)', 'ADWIN(delta=0.1, clock=8)']
    >>> list(parse_spec("too-hot = Limit:high=90"))
    ['too-hot']
    """
    if len(spec) > _LONGEST:
        raise ValueError(f"a detector spec can have at most {_LONGEST:,} characters")
    with _blaming(spec):
        name, members = _split(spec)
        return _called(name, _read_unions(members))


def parse_estimators(spec: str) -> dict[str, object]:
    """The models in the style of scikit-learn that `spec` stands for. Any other spec gives none."""
    name, members = _split(spec)
    if "|" in spec or "." not in re.split("[:(]", part := members[0][0])[0]:
        return {}
    with _blaming(spec):
        kind, dotted, lists = _read_part(part)
        if not is_estimator(kind):
            return {}
        if is_class := inspect.isclass(kind):
            _check_arguments(kind, lists)
        elif lists:
            raise ValueError("only a class takes parameters")
        models = {
            _name(dotted.rpartition(".")[2], setting): kind(**setting) if is_class else kind
            for setting in combinations(lists)
        }
        return _called(name, models)


def _called(name: str, templates: dict[str, Template]) -> dict[str, Template]:
    if name and len(templates) > 1:
        raise ValueError(f"a name is for one detector, and this makes {len(templates)}")
    return {name or own: template for own, template in templates.items()}


@contextlib.contextmanager
def _blaming(spec: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # the named code may exit, or panic in Rust
        shown = spec if len(spec) <= 80 else spec[:77] + "..."
        raise ValueError(f"detector {shown!r}: {str(error) or type(error).__name__}") from error


def anchored(spec: str, folder: "Path") -> str:
    """The spec, with each file of steps that it names by a relative path looked for in `folder`.

    >>> from pathlib import Path
    >>> anchored("pump.json | Limit:high=4", Path("/etc/kmstream"))
    '/etc/kmstream/pump.json | Limit:high=4'
    """
    name, members = _split(spec)
    spec = OR.join(
        " | ".join(str(folder / part) if part.endswith(_FILES) else part for part in parts)
        for parts in members
    )
    return f"{name} = {spec}" if name else spec


def _split(spec: str) -> tuple[str, list[list[str]]]:
    """The name, if there is one, and the parts of each member. Most specs have one member."""
    name, rest = _NAMED.findall(spec)[0]
    return name, [[part.strip() for part in member.split("|")] for member in rest.split("||")]


def _read_unions(members: list[list[str]]) -> dict[str, Template]:
    choices = list(map(_read_chains, members))
    if len(choices) == 1:
        return choices[0]
    require_few(math.prod(map(len, choices)))
    return {
        OR.join(names): AnyOf(*(choice[name] for choice, name in zip(choices, names, strict=True)))
        for names in itertools.product(*choices)
    }


def _read_chains(parts: list[str]) -> dict[str, Template]:
    detectors = _read_detectors(parts[-1])
    if len(parts) == 1:
        return detectors
    choices = [_read_steps(part).items() for part in parts[:-1]]
    require_few(math.prod(map(len, choices)) * len(detectors))
    chains = {}
    for front in itertools.product(*choices):
        names = [name for name, _ in front]
        steps = tuple(step for _, steps_of_part in front for step in steps_of_part)
        for name, template in detectors.items():
            detector = template() if is_factory(template) else template
            chains[" | ".join([*names, name])] = Chain(steps, detector)
    return chains


def _read_steps(part: str) -> dict[str, tuple[Step, ...]]:
    if part.endswith(_FILES):
        stored = _stored_steps(part)
        vars(stored[0])["source"] = part, stored
        # The name leaves out the folder, so that it stays the same when the file moves.
        return {re.split(r"[/\\]", part)[-1]: stored}
    kind, name, lists = _read_part(part)
    _refuse_estimator(kind)
    is_class = inspect.isclass(kind)
    if is_class and (issubclass(kind, Step) or hasattr(kind, "score_one")):
        _check_arguments(kind, lists)
    elif is_class or not callable(kind):
        raise ValueError(f"{name} is neither a step nor a scorer, so it cannot come before a |")
    steps: dict[str, tuple[Step, ...]] = {}
    for setting in combinations(lists):
        if is_class:
            made = kind(**setting)
        else:
            made = functools.partial(kind, **setting) if setting else kind
        steps[_name(name, setting)] = (made if isinstance(made, Step) else Score(made),)
    return steps


def _stored_steps(file: str) -> tuple[Step, ...]:
    """Reads what `dumps` of steps wrote or, if the file's name says so, their pickle."""
    with open(file, "rb") as stored:  # noqa: PTH123
        if file.endswith(".pickle"):
            entries = pickles.loads(stored.read())
        else:
            entries = json.load(stored, parse_constant=_refuse_constant)
    if isinstance(entries, Composable):
        return entries.parts
    if entries and isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
        kinds = [REGISTRY.get(str(entry.pop("step", "")), object) for entry in entries]
        if all(issubclass(kind, Step) for kind in kinds):
            return tuple(kind(**entry) for kind, entry in zip(kinds, entries, strict=True))
    raise ValueError(f"{file} does not hold a list of steps")


def _refuse_constant(word: str) -> None:
    raise ValueError(f"a model must hold finite numbers, not {word}")


def _refuse_estimator(kind: object) -> None:
    if is_estimator(kind):
        raise ValueError(
            "such a model must be fitted first: give it alone to `kmstream evaluate`, with --save"
        )


def _read_detectors(part: str) -> dict[str, Template]:
    if wrapped := re.fullmatch(r"restarting\s*(?::(.*)|\((.*)\))", part, re.IGNORECASE):
        inner = _read_detectors((wrapped[1] or wrapped[2] or "").strip())
        return {f"Restarting({name})": Restarting(template) for name, template in inner.items()}
    if re.match(r"anyof\b", part, re.IGNORECASE):
        raise ValueError("put || between the members, as in 'CUSUM:threshold=5 || Stuck'")
    kind, name, lists = _read_part(part)
    _refuse_estimator(kind)
    is_class = inspect.isclass(kind)
    if is_class and issubclass(kind, Step):
        raise ValueError(
            f"{name} is a step, so a detector must follow, as in '{name} | Limit:high=5'"
        )
    if is_class and hasattr(kind, "score_one"):
        if "threshold" not in lists:
            raise ValueError("a scorer needs a threshold, as in :threshold=0.99")
        _check_arguments(kind, lists, threshold=0.0)
    elif is_class and (kind is External or hasattr(kind, "update")):
        _check_arguments(kind, lists)
    elif not (inspect.isfunction(kind) or hasattr(kind, "drift_detected")):
        raise ValueError("that is neither a detector nor a function that makes one")
    templates = {_name(name, setting): _made(kind, setting) for setting in combinations(lists)}
    for template in templates.values():
        if not isinstance(template, External):
            maker(template)  # this raises unless each stream can get a detector from it
    return templates


def _made(kind: Template, setting: dict[str, Any]) -> Template:
    if not inspect.isclass(kind):
        return changed(kind, setting)
    if not hasattr(kind, "score_one"):
        return kind(**setting)
    arguments = {key: value for key, value in setting.items() if key != "threshold"}
    return Threshold(kind(**arguments), setting["threshold"])


def _name(kind: str, setting: dict[str, object]) -> str:
    lists = {key: _write_value(value) for key, value in setting.items() if type(value) is list}
    return label(kind, setting | lists)


def _check_arguments(kind: type, lists: _Lists, **more_defaults: float) -> None:
    """River checks little, and a word where a number belongs would fail only on live data."""
    accepted = inspect.signature(kind).parameters
    defaults = {name: parameter.default for name, parameter in accepted.items()} | more_defaults
    for key, values in lists.items():
        if key not in defaults and not inspect.getfullargspec(kind).varkw:
            raise ValueError(f"it has no parameter {key}; it has {', '.join(defaults) or 'none'}")
        if type(defaults.get(key)) in (int, float) and not is_registered(kind):
            for value in values:
                if not isinstance(value, int | float) or value != value:
                    raise ValueError(f"{key} must be a number, not {value!r}")


def _read_part(part: str) -> tuple[Template, str, _Lists]:
    """What the part names, the shortest name for that, and the values of each parameter."""
    name, bracket, inside = part.partition("(")
    if bracket and inside.endswith(")") and ":" not in name:
        assignments = re.split(r",(?=[^,=]*=)", inside[:-1])
    else:
        name, *assignments = part.split(":")
    lists: _Lists = {}
    for assignment in filter(str.strip, assignments):
        key, equals, listed = map(str.strip, assignment.partition("="))
        if not equals or not key.isidentifier():
            raise ValueError(f"expected NAME=VALUE, not {assignment[:40]!r}")
        if "=" in listed:
            raise ValueError("put ':' between parameters, and ',' between one parameter's values")
        if key in lists:
            raise ValueError(f"{key} is given twice")
        if listed.count("[") == 1 and "," in listed:  # a sweep is written as a Python list
            listed = listed.strip("[]")
        lists[key] = [_read_value(text) for text in listed.split(",") if text.strip()]
    kind = _find(name := name.strip())
    short_name = getattr(kind, "__name__", "")
    return kind, short_name if _by_short_name(short_name) is kind else name, lists


def _read_value(text: str) -> object:
    """A number, a word, or several of those between brackets and spaces."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]") and (words := text[1:-1].split()):
        return [_read_value(word) for word in words] if len(words) > 1 else _read_value(words[0])
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text.strip("'\""))


def _find(name: str) -> Template:
    if "." in name:
        return _imported(name)
    if (kind := _by_short_name(name)) is not None:
        return kind
    known = sorted(REGISTRY.keys() - {"AnyOf", "Chain", "Threshold"})
    nearest = nearest_names(name[:40], known, most=1)
    hint = f"did you mean {nearest[0]}?" if nearest else f"there are {', '.join(known)};"
    raise ValueError(
        f"no built-in detector has that name: {hint} "
        "Others need an import path, such as river.drift.ADWIN"
    )


def _by_short_name(name: str) -> object:
    key = re.sub("[-_ ]", "", name.lower())
    built_in = (kind for known, kind in REGISTRY.items() if known.lower() == key)
    in_river = (getattr(importlib.import_module(module), name, None) for module in _RIVER)
    return next(built_in, None) or next(filter(inspect.isclass, in_river), None)


def _imported(name: str) -> Template:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("expected an import path such as river.drift.ADWIN, then :NAME=VALUE")
    top = name.partition(".")[0]
    is_known = top in sys.modules or importlib.util.find_spec(top)
    if not is_known and importlib.machinery.PathFinder.find_spec(top, [""]):
        sys.path.append("")  # the current folder goes last, so that it hides no installed package
    return pkgutil.resolve_name(name)


def spec_of(template: Template) -> str:
    """The spec that makes `template`. Raises ValueError if there is none.

    >>> from river import drift
    >>> spec_of(drift.ADWIN(delta=0.01))
    'river.drift.adwin.ADWIN:delta=0.01'
    """
    if not (spec := spec_or_nothing(template)):
        raise ValueError(f"no spec can make {fingerprint(template)}")
    return spec


def spec_or_nothing(template: Template) -> str:
    try:
        spec = OR.join(map(_write_member, members_of(template)))
    except ValueError:
        return ""
    return spec if len(spec) <= _LONGEST else ""


def _write_member(template: Template) -> str:
    description = describe(template)
    return description.text(_write_part(description.detector), _write_steps, _write_restarting)


def _write_restarting(spec: str) -> str:
    if " | " in spec:
        raise ValueError("a spec cannot restart steps")
    return f"Restarting:{spec}"


def _write_steps(steps: tuple[Part, ...]) -> list[str]:
    """Steps that were read from a file are written as that file's name."""
    if not steps:
        return []
    file, stored = steps[0].template.source
    if file and tuple(step.template for step in steps[: len(stored)]) == stored:
        return [file, *_write_steps(steps[len(stored) :])]
    return [_write_part(steps[0]), *_write_steps(steps[1:])]


def _write_part(part: Part) -> str:
    if part.trained is not None:
        raise ValueError("text cannot say what a scorer has learned")
    kind, setting = part.kind, dict(part.chosen)
    learns = hasattr(scorer := setting.get("scorer"), "score_one")
    if (kind is Threshold and learns) or (kind is Score and (learns or is_importable(scorer))):
        part = Part.of(setting.pop("scorer"))  # reading a spec wraps the scorer again
        setting = {**part.chosen, **setting}
    name = path(part.kind).removeprefix(f"{PACKAGE}.")
    if not (part.is_whole and re.fullmatch(r"(?!__main__\.)[\w.]*\w", name)):
        raise ValueError(f"{name} cannot be made from its name and arguments")
    return ":".join([name, *(f"{key}={_write_value(value)}" for key, value in setting.items())])


def _write_value(value: object) -> str:
    """The text that `_read_value` takes for exactly this. Raises ValueError if there is none."""
    if isinstance(value, np.ndarray) and value.size > _MOST_NUMBERS:
        raise ValueError(f"{value.size:,} numbers belong in a file")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and value:
        words = list(map(_write_value, value))
        if not any(" " in word or "[" in word for word in words):
            return f"[{' '.join(words)}]"
    if isinstance(value, numbers.Real | None):
        return show(value) if _read_value(show(value)) == value else repr(value)
    if (
        isinstance(value, str)
        and re.fullmatch(r"[\w ./+-]+", value)
        and _read_value(value) == value
    ):
        return value
    raise ValueError(f"text cannot say {value!r:.60}")
