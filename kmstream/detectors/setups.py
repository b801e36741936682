"""How each detector is set, as plain data, and which settings form a ladder of thresholds."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np
from river import base

from kmstream.caching import cached_property
from kmstream.detectors.builtin.union import OR, AnyOf
from kmstream.detectors.description import Part, describe
from kmstream.detectors.digests import digest
from kmstream.detectors.identity import fingerprint
from kmstream.detectors.registry import is_registered, path
from kmstream.detectors.specs import spec_or_nothing
from kmstream.detectors.templates import Template, parameters
from kmstream.runs.clock import read_length

Plain = bool | int | float | str | None
_Settings = dict[str, dict[str, Plain]]  # each detector's parameters, by its name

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
_NO_SCALE = "seed", "key"  # neighbouring values of these have nothing in common
_MODELS = ["mean", "std"], ["rate"], ["llr"], ["model"]  # any of these leaves nothing to learn


@dataclass(frozen=True)
class Setup:
    """A template's identity, its kind and all its parameters; a nested one is `scorer.seed`.

    `quieter` has 1 for each parameter that gives fewer alarms as it grows, and -1 for the reverse.
    """

    fingerprint: str
    family: str = ""  # empty if only the fingerprint is known
    parameters: dict[str, Plain] = field(default_factory=dict)
    quieter: dict[str, int] = field(default_factory=dict)
    spec: str = ""  # empty if no spec can make it

    @cached_property
    def warmup(self) -> int:
        """For how many samples it is silent while it learns, as far as its parameters say."""
        given = {key for key, value in self.parameters.items() if value is not None}
        longest = 0
        for key, length in self.parameters.items():
            if key.endswith("warmup") and isinstance(length, int):
                prefix = key.removesuffix("warmup")
                if not any({prefix + name for name in model} <= given for model in _MODELS):
                    longest = max(longest, length)
        return longest


_is_described = ContextVar("is_described", default=True)


@contextmanager
def undescribed() -> Iterator[None]:
    """Setups are blank meanwhile. To describe a template can take longer than to run it."""
    token = _is_described.set(False)
    try:
        yield
    finally:
        _is_described.reset(token)


def setup_of(template: Template) -> Setup:
    """
    >>> from river import drift
    >>> setup = setup_of(drift.ADWIN(delta=0.01))
    >>> setup.family, setup.parameters["delta"], setup.quieter
    ('river.drift.adwin.ADWIN', 0.01, {'delta': -1})
    """
    if not _is_described.get():
        return Setup("")
    if type(template) is AnyOf:
        return _setup_of_union(template)
    description = describe(template)
    kind = description.detector.kind
    family, values = path(kind), _parameters(description.detector)
    quieter = getattr(kind, "quieter", {"threshold": 1})
    if family.startswith("river."):
        quieter = _RIVER_QUIETER.get(kind.__name__, quieter)
    quieter = {name: direction for name, direction in quieter.items() if name in values}
    if description.layers:
        family = description.text(family.rpartition(".")[2], _kinds)
    for steps in description.rows_of_steps:
        names = _kinds(steps)
        for place, (name, step) in enumerate(zip(names, steps, strict=True), 1):
            prefix = f"{name}{place}" if names.count(name) > 1 else name
            values |= {f"{prefix}.{key}": value for key, value in _parameters(step).items()}
    return Setup(fingerprint(template), family, values, quieter, spec_or_nothing(template))


def _setup_of_union(union: AnyOf) -> Setup:
    """Each member's parameters go by its place, as `2.threshold` does."""
    setups = list(map(setup_of, union.members))
    values, quieter = dict[str, Plain](), dict[str, int]()
    for place, setup in enumerate(setups, 1):
        values |= {f"{place}.{key}": value for key, value in setup.parameters.items()}
        quieter |= {f"{place}.{key}": direction for key, direction in setup.quieter.items()}
    family = OR.join(setup.family.rpartition(".")[2] for setup in setups)
    return Setup(fingerprint(union), family, values, quieter, spec_or_nothing(union))


def _kinds(steps: tuple[Part, ...]) -> list[str]:
    return [step.kind.__name__ for step in steps]


def _parameters(part: Part) -> dict[str, Plain]:
    given = dict(part.arguments)
    if is_registered(part.kind):
        lengths = given.keys() & getattr(part.kind, "lengths", ())
        given |= {name: read_length(given[name], None, name) for name in lengths}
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


@dataclass(frozen=True)
class Ladder:
    """Settings that differ in one number. A lone setting has no `parameter`, and the value None."""

    family: str
    parameter: str | None
    fixed: dict[str, Plain]  # the parameters that tell it from the family's other ladders
    rungs: dict[str, Plain]  # each name's value: from noisiest to quietest, or else rising
    is_ordered: bool  # whether it is known which way is quieter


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
    left = {name: setup.parameters for name, setup in members.items()}
    varying = [key for key in first.parameters if len({left[name][key] for name in left}) > 1]
    scaled = [key for key in varying if key.rpartition(".")[2] not in _NO_SCALE]
    while choices := {key: groups for key in scaled if (groups := _rungs_along(key, left))}:
        longest = max(choices, key=lambda key: sum(len(rungs) - 1 for rungs in choices[key]))
        # `quieter` comes first, so that a finer grid never turns the ladders another way.
        key = next((key for key in first.quieter if key in choices), longest)
        direction = first.quieter.get(key, 1)
        for rungs in choices[key]:
            shared = left[next(iter(rungs))]
            fixed = {other: shared[other] for other in varying if other != key}
            ordered = dict[str, Plain](sorted(rungs.items(), key=lambda rung: direction * rung[1]))
            yield Ladder(first.family, key, fixed, ordered, key in first.quieter)
            left = {name: setting for name, setting in left.items() if name not in rungs}
    for name, setting in left.items():
        yield Ladder(first.family, None, {key: setting[key] for key in varying}, {name: None}, True)


def _rungs_along(key: str, settings: _Settings) -> list[dict[str, float]]:
    """The groups of names that differ in this number and in nothing else, each with its value."""
    alike: dict[frozenset[tuple[str, Plain]], dict[str, float]] = {}
    for name, setting in settings.items():
        if isinstance(value := setting[key], int | float) and not isinstance(value, bool):
            alike.setdefault(frozenset(setting.items() - {(key, value)}), {})[name] = value
    return [rungs for rungs in alike.values() if len(set(rungs.values())) > 1]
