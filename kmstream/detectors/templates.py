"""Templates: a detector, or a function that makes one, standing for every stream's own copy."""

import contextlib
import copy
import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from river import base

from kmstream.detectors.captured import digest

PLAIN = (float, int, str, type(None), numbers.Number)  # the last is slow to check

# Detectors of other libraries share no class, so a template is told by what it has.
Template = Any
Detector = Any


def is_factory(template: Template) -> bool:
    return inspect.isclass(template) or (callable(template) and not hasattr(template, "update"))


def is_level(detector: Detector) -> bool:
    """Whether its alarm stands for as long as its flag is up. A river detector's is an instant."""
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
        accepted = inspect.signature(kind).parameters.values()
    except ValueError:  # an extension type
        return {}
    # No attribute is named like `**kwargs`, so a class that takes them counts as not keeping them.
    return {str(p) if str(p)[0] == "*" else p.name: p.default for p in accepted}


def parameters(instance: Detector) -> dict[str, Any] | None:
    """The arguments that would make `instance` anew, or None if it does not keep them."""
    kind: Template = type(instance)
    try:
        found = {name: getattr(instance, name) for name in defaults_of(kind)}
    except AttributeError:
        return None
    if "window" in found and any(each.__module__ == "river.drift.kswin" for each in kind.__mro__):
        # KSWIN keeps the samples that it has seen under the name of an argument.
        found["window"] = tuple(instance.window) or None if instance.n == 0 else None
    return found


def chosen_parameters(instance: Detector) -> dict[str, object]:
    """The arguments that differ from their defaults; or else the plain and river attributes."""
    found = parameters(instance)
    if found is None:
        attributes = sorted(getattr(instance, "__dict__", {}).items())
        return {name: it for name, it in attributes if isinstance(it, (*PLAIN, base.Base))}
    kind: Template = type(instance)
    defaults = defaults_of(kind)
    return {k: v for k, v in found.items() if not (isinstance(v, PLAIN) and v == defaults[k])}


def is_used(value: object) -> bool:
    """Whether it is a river object that has learned something, and so differs from its clones."""
    if not isinstance(value, base.Base):
        return False
    try:
        one, other = vars(value.clone()), vars(value.clone())
    except Exception:  # it does not keep its arguments, so it can only be taken as it stands
        return True
    # What differs between two clones was drawn at random, and says nothing.
    return any(
        digest(one.get(name)) == digest(other.get(name)) != digest(state)
        for name, state in vars(value).items()
    )


def maker(template: Template) -> Callable[[int], Detector]:
    """A function from a seed to a fresh detector. Raises if there is none to be had.

    A template's own seed is kept, so each stream has the alarms that the template would have had.
    The given one stands in wherever a river object's `seed` is None.
    """
    if is_factory(template):
        require_detector(made := template())
        if list(_unseeded(made)) and not is_used(made):
            return lambda seed: maker(template())(seed)
        return lambda seed: template()
    require_detector(template)
    if isinstance(template, base.Base):
        # It may keep an argument under another name, or in another form.
        with contextlib.suppress(Exception):
            make = _constructor(template)
            if (
                _numbers(make(0)) == _numbers(template)
                or type(template).clone is not base.Base.clone
            ):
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
    kind, found = type(template), parameters(template)
    if found is None or kind.clone is not base.Base.clone:
        original = copy.deepcopy(template)
        return seeder(original) or (lambda seed: original.clone())
    unseeded = found.get("seed", 0) is None
    seeders = {name: seeded for name, value in found.items() if (seeded := seeder(value))}
    # A `Threshold` copies a scorer that learns, with its training, at its first sample.
    kept = {"scorer"} if getattr(template, "_learns", False) else set()
    copied = [name for name in found.keys() - kept if not isinstance(found[name], PLAIN)]

    def make(seed: int) -> Detector:
        arguments = found | {name: fresh(found[name]) for name in copied}
        arguments |= {name: seeded(seed) for name, seeded in seeders.items()}
        return kind(**(arguments | {"seed": seed} if unseeded else arguments))

    return make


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
        return draft.clone()  # a seed is read when its object is made

    return seeded


def _unseeded(value: Template) -> Iterator[Template]:
    if isinstance(value, base.Base):
        if (found := parameters(value)) is None:  # a pipeline, say
            found = getattr(value, "steps", None) or getattr(value, "transformers", {})
        if isinstance(found, Mapping):
            if found.get("seed", 0) is None:
                yield value
            for part in found.values():
                yield from _unseeded(part)


def _numbers(instance: object) -> dict[str, object]:
    found = parameters(instance) or {}
    return {k: v for k, v in found.items() if isinstance(v, numbers.Number) and k != "seed"}


def fresh(value: Template) -> Template:
    """An unused copy of a river object, or a plain copy of anything else."""
    return value.clone() if isinstance(value, base.Base) else copy.deepcopy(value)
