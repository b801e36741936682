"""A template is a detector, or a function that makes one. This makes each stream's copy of it."""

import contextlib
import copy
import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from river import base

from kmstream.detectors.digests import digest

PLAIN = (float, int, str, type(None), numbers.Number)  # Number is last, as it is slow to check

# Detectors of other libraries share no class, so a template is told by its attributes.
Template = Any
Detector = Any


def is_factory(template: Template) -> bool:
    return inspect.isclass(template) or (callable(template) and not hasattr(template, "update"))


def is_level(detector: Detector) -> bool:
    """Whether its alarm stands for as long as its flag is up. A river detector's is a pulse."""
    is_river = isinstance(detector, base.DriftDetector | base.BinaryDriftDetector)
    return bool(getattr(detector, "is_level", not is_river))


def require_detector(detector: object) -> None:
    missing = [name for name in ("update", "drift_detected") if not hasattr(detector, name)]
    if missing:
        advice = " Wrap a scorer in Threshold." if hasattr(detector, "score_one") else ""
        raise TypeError(
            f"{type(detector).__name__} is not a detector: "
            f"it has no `{'` and no `'.join(missing)}`.{advice}"
        )


@functools.lru_cache(maxsize=256)
def defaults_of(kind: Template) -> dict[str, object]:
    try:
        accepted = inspect.signature(kind).parameters
    except ValueError:  # an extension type has no signature
        return {}
    # `**kwargs` keeps its stars. No attribute has that name, so `parameters` then gives None.
    return {
        str(parameter) if str(parameter).startswith("*") else name: parameter.default
        for name, parameter in accepted.items()
    }


def parameters(instance: Detector) -> dict[str, Any] | None:
    """The arguments that would make `instance` anew, or None if it does not keep them."""
    kind: Template = type(instance)
    try:
        arguments = {name: getattr(instance, name) for name in defaults_of(kind)}
    except AttributeError:
        return None
    if "window" in arguments and any(cls.__module__ == "river.drift.kswin" for cls in kind.__mro__):
        # KSWIN keeps the samples that it has seen under the name of an argument.
        is_as_given = instance.n == 0 and len(instance.window) > 0
        arguments["window"] = tuple(instance.window) if is_as_given else None
    return arguments


def chosen_parameters(instance: Detector) -> dict[str, object]:
    """The arguments that differ from their defaults; or else the plain and river attributes."""
    arguments = parameters(instance)
    if arguments is None:
        attributes = sorted(getattr(instance, "__dict__", {}).items())
        return {name: value for name, value in attributes if isinstance(value, (*PLAIN, base.Base))}
    kind: Template = type(instance)
    return {
        name: value
        for name, value in arguments.items()
        if not (isinstance(value, PLAIN) and value == defaults_of(kind)[name])
    }


def pipeline_parts(value: object) -> dict[str, Any]:
    """The parts of one of river's pipelines or unions, which do not keep their arguments."""
    parts = getattr(value, "steps", None) or getattr(value, "transformers", {})
    return dict(parts) if isinstance(parts, Mapping) else {}


def is_used(value: object) -> bool:
    """Whether this is a river object that has learned something, and so differs from its clones."""
    if not isinstance(value, base.Base):
        return False
    try:
        one, other = vars(value.clone()), vars(value.clone())
    except Exception:  # it does not keep its arguments, so it can only be taken as it stands
        return True
    # An attribute that differs between two clones was drawn at random, and shows no learning.
    return any(
        digest(one.get(name)) == digest(other.get(name)) != digest(state)
        for name, state in vars(value).items()
    )


def fresh(value: Template) -> Template:
    """An unused copy of a river object, or a plain copy of anything else."""
    return value.clone() if isinstance(value, base.Base) else copy.deepcopy(value)


def maker(template: Template) -> Callable[[int], Detector]:
    """A function from a seed to a fresh detector. Raises if the template gives none.

    A template's own seed is kept, so each stream has the alarms that the template would have had.
    The given seed stands in wherever a river object's `seed` is None.
    """
    if is_factory(template):
        require_detector(made := template())
        if list(_unseeded(made)) and not is_used(made):
            return lambda seed: maker(template())(seed)
        return lambda seed: template()
    require_detector(template)
    if isinstance(template, base.Base):
        # The constructor will not do for a class that keeps an argument in another form.
        with contextlib.suppress(Exception):
            make = _constructor(template)
            if _numbers(make(0)) == _numbers(template) or _has_own_clone(template):
                return make
    try:
        original = copy.deepcopy(template)
    except TypeError as error:
        name = type(template).__name__
        raise TypeError(
            f"{name} cannot be copied for each stream ({error}): give a function that makes one"
        ) from error
    return lambda seed: copy.deepcopy(original)


def _constructor(template: base.Base) -> Callable[[int], Detector]:
    given = parameters(template)
    if given is None or _has_own_clone(template):
        original = copy.deepcopy(template)
        return seeder(original) or (lambda seed: original.clone())
    seeders = {name: seeded for name, value in given.items() if (seeded := seeder(value))}
    if given.get("seed", 0) is None:
        seeders["seed"] = lambda seed: seed
    copied = {name for name, value in given.items() if not isinstance(value, PLAIN)}
    if getattr(template, "_learns", False):
        copied.discard("scorer")  # a `Threshold` copies that itself, with its training

    def make(seed: int) -> Detector:
        arguments = given | {name: fresh(given[name]) for name in copied}
        arguments |= {name: seeded(seed) for name, seeded in seeders.items()}
        return type(template)(**arguments)

    return make


def _has_own_clone(template: base.Base) -> bool:
    return type(template).clone is not base.Base.clone


def _numbers(instance: object) -> dict[str, object]:
    arguments = (parameters(instance) or {}) | {"seed": None}
    return {name: value for name, value in arguments.items() if isinstance(value, numbers.Number)}


def seeder(value: Template) -> Callable[[int], Template] | None:
    """A function from a seed to an unused copy that draws from it. None if `value` needs no seed.

    A trained scorer needs none, as its copies go on with its own generator.
    """
    scorer = getattr(value, "scorer", value)
    if not list(_unseeded(value)) or (hasattr(scorer, "score_one") and is_used(scorer)):
        return None

    def seeded(seed: int) -> Template:
        draft = value.clone()
        for place, part in enumerate(list(_unseeded(draft))):
            part.seed = (seed + place) % 2**32
        return draft.clone()  # river reads a seed only when it makes the object

    return seeded


def _unseeded(value: Template) -> Iterator[Template]:
    if isinstance(value, base.Base):
        if (parts := parameters(value)) is None:
            parts = pipeline_parts(value)
        if parts.get("seed", 0) is None:
            yield value
        for part in parts.values():
            yield from _unseeded(part)
