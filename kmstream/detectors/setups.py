"""How each detector is set, as plain data, and which settings form a ladder of thresholds."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from river import base

from kmstream.detectors.captured import digest
from kmstream.detectors.description import Part, describe
from kmstream.detectors.identity import fingerprint
from kmstream.detectors.registry import is_registered, path
from kmstream.detectors.specs import spec_or_nothing
from kmstream.detectors.templates import Template, parameters
from kmstream.detectors.timing import size_of

Plain = bool | int | float | str | None

# River's detectors cannot declare a `quieter` of their own.
_RIVER_QUIETER = {
    "ADWIN": {"delta": -1},
    "KSWIN": {"alpha": -1},
    "PageHinkley": {"threshold": 1, "delta": 1},
    "DDM": {"drift_threshold": 1},
    "EDDM": {"beta": -1},
    "FHDDM": {"confidence_level": -1},
    "HDDMA": {"drift_confidence": -1},
    "HDDMW": {"drift_confidence": -1},
}
_NO_SCALE = "seed", "key"  # numbers whose neighbours have nothing in common
_NOTHING_TO_LEARN = ["mean", "std"], ["rate"], ["llr"], ["model"]  # if these are given


@dataclass(frozen=True)
class Setup:
    """A template's identity, its kind and all its parameters; a nested one is `scorer.seed`.

    `quieter` has 1 for each parameter that gives fewer alarms as it grows, and -1 for the reverse.
    """

    fingerprint: str
    family: str = ""  # empty if nothing else is known
    parameters: dict[str, Plain] = field(default_factory=dict)
    quieter: dict[str, int] = field(default_factory=dict)
    spec: str = ""  # empty if text cannot say it

    @functools.cached_property
    def warmup(self) -> int:
        """For how many samples it is silent while it learns, as far as its parameters say."""
        given, longest = {key for key, it in self.parameters.items() if it is not None}, 0
        for key, length in self.parameters.items():
            if key.endswith("warmup") and isinstance(length, int):
                part = key.removesuffix("warmup")
                if not any({part + name for name in it} <= given for it in _NOTHING_TO_LEARN):
                    longest = max(longest, length)
        return longest


@dataclass(frozen=True)
class Ladder:
    """Settings that differ in one number. A lone setting has no `parameter`, and the value None."""

    family: str
    parameter: str | None
    fixed: dict[str, Plain]  # what tells it from the family's other ladders
    rungs: dict[str, Plain]  # each name's value: from noisiest to quietest, or else rising
    is_ordered: bool  # whether it is known which way is quieter


def setup_of(template: Template) -> Setup:
    """
    >>> from river import drift
    >>> setup = setup_of(drift.ADWIN(delta=0.01))
    >>> setup.family, setup.parameters["delta"], setup.quieter
    ('river.drift.adwin.ADWIN', 0.01, {'delta': -1})
    """
    detector, layers = describe(template)
    family, found = path(detector.kind), _parameters(detector)
    quieter = getattr(detector.kind, "quieter", {"threshold": 1})
    if family.startswith("river."):
        quieter = _RIVER_QUIETER.get(detector.kind.__name__, quieter)
    quieter = {name: way for name, way in quieter.items() if name in found}
    for steps in layers:
        inner = family.rpartition(".")[2]
        names = [step.kind.__name__ for step in steps or ()]
        family = f"Restarting({inner})" if steps is None else " | ".join([*names, inner])
        for place, (name, step) in enumerate(zip(names, steps or (), strict=True)):
            prefix = f"{name}{place + 1}" if names.count(name) > 1 else name
            found |= {f"{prefix}.{key}": value for key, value in _parameters(step).items()}
    return Setup(fingerprint(template), family, found, quieter, spec_or_nothing(template))


def _parameters(part: Part) -> dict[str, Plain]:
    given = dict(part.arguments)
    if is_registered(part.kind):
        lengths = given.keys() & getattr(part.kind, "lengths", ())
        given |= {name: size_of(name, given[name]) for name in lengths}
    if (scorer := part.trained) is not None:
        given["training"] = f"#{digest(scorer)}"
    return dict(_flattened(given))


def _flattened(arguments: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Plain]]:
    for name, value in arguments.items():
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, base.Base) and (inner := parameters(value)) is not None:
            yield prefix + name, path(type(value))
            yield from _flattened(inner, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray):
            yield prefix + name, f"#{digest(value)}"
        elif isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers
            yield prefix + name, str(value)
        else:
            yield prefix + name, value if isinstance(value, Plain) else fingerprint(value)


def ladders(setups: Mapping[str, Setup]) -> list[Ladder]:
    """Puts each name on one ladder. Of several numbers that vary, the first in `quieter` is taken.

    >>> from kmstream.detectors import CUSUM
    >>> setups = {"b": setup_of(CUSUM(threshold=5)), "a": setup_of(CUSUM(threshold=4))}
    >>> [(ladder.parameter, ladder.rungs) for ladder in ladders(setups)]
    [('threshold', {'a': 4, 'b': 5})]
    """
    families: dict[tuple[str, ...], dict[str, Setup]] = {}
    for name, setup in setups.items():
        kind = (setup.family, *sorted(setup.parameters)) if setup.family else ("", name)
        families.setdefault(kind, {})[name] = setup
    return [ladder for members in families.values() for ladder in _ladders_of_family(members)]


def _ladders_of_family(members: dict[str, Setup]) -> Iterator[Ladder]:
    first = next(iter(members.values()))
    values = {name: setup.parameters for name, setup in members.items()}
    varying = [key for key in first.parameters if len({it[key] for it in values.values()}) > 1]
    while values:
        choices = [
            (key, found)
            for key in varying
            if key.rpartition(".")[2] not in _NO_SCALE and (found := _steps_of(key, values))
        ]
        if not choices:
            break
        # `quieter` comes first, so that a finer grid never turns the ladders another way.
        known = (it for name in first.quieter for it in choices if it[0] == name)
        key, found = next(known, max(choices, key=lambda it: _links(it[1])))
        way = first.quieter.get(key, 1)
        for rungs in found:
            shared = values[next(iter(rungs))]
            fixed = {other: shared[other] for other in varying if other != key}
            ordered: dict[str, Plain] = dict(sorted(rungs.items(), key=lambda it: way * it[1]))
            yield Ladder(first.family, key, fixed, ordered, key in first.quieter)
            values = {name: it for name, it in values.items() if name not in rungs}
    for name, it in values.items():
        yield Ladder(first.family, None, {key: it[key] for key in varying}, {name: None}, True)


def _steps_of(key: str, values: dict[str, dict[str, Plain]]) -> list[dict[str, float]]:
    """The sets of names that differ in this number and in nothing else."""
    alike: dict[frozenset[tuple[str, Plain]], dict[str, float]] = {}
    for name, it in values.items():
        if isinstance(value := it[key], int | float) and not isinstance(value, bool):
            alike.setdefault(frozenset(it.items() - {(key, value)}), {})[name] = value
    return [rungs for rungs in alike.values() if len(set(rungs.values())) > 1]


def _links(found: list[dict[str, float]]) -> int:
    return sum(len(rungs) - 1 for rungs in found)
