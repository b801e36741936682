"""One named template for each combination of parameters."""

import functools
import inspect
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from kmstream.capacity import MAX_DETECTORS
from kmstream.detectors.builtin.base import BuiltIn, Recursive
from kmstream.detectors.captured import digest
from kmstream.detectors.description import Description, describe
from kmstream.detectors.identity import show
from kmstream.detectors.objects.threshold import Threshold
from kmstream.detectors.registry import is_registered
from kmstream.detectors.templates import (
    PLAIN,
    Template,
    fresh,
    is_factory,
    parameters,
)


def sweep(template: Template, **lists: object) -> dict[str, Template]:
    """One named template for each combination of the listed values.

    >>> from river import drift
    >>> list(sweep(drift.PageHinkley(), threshold=[20, 50], mode="up"))
    ['PageHinkley(threshold=20, mode=up)', 'PageHinkley(threshold=50, mode=up)']
    """
    settings = combinations(lists)
    description = describe(template)
    names = [_name(description, setting) for setting in settings]
    if len(set(names)) < len(names):  # two models' methods, say, are described alike
        names = [
            f"{name} #{digest(it)[:6]}" if _has_code(it) else name
            for name, it in zip(names, settings, strict=True)
        ]
    if len(set(names)) < len(names) and any(map(_has_code, settings)):  # and digested alike
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return {name: changed(template, it) for name, it in zip(names, settings, strict=True)}


def _has_code(setting: Mapping[str, object]) -> bool:
    return not all(isinstance(value, PLAIN) for value in setting.values())


def _name(description: Description, setting: Mapping[str, object]) -> str:
    detector = description.detector.template
    name = label(getattr(detector, "__name__", type(detector).__name__), setting)
    for steps in description.layers:
        if steps is None:
            name = f"Restarting({name})"
        else:
            labels = [label(step.kind.__name__, _in_brief(step.chosen)) for step in steps]
            name = " | ".join([*labels, name])
    return name


def _in_brief(setting: Mapping[str, object]) -> dict[str, object]:
    learned = {key: it for key, it in setting.items() if isinstance(it, np.ndarray)}
    given = {key: it for key, it in setting.items() if key not in learned}
    return given | ({"fitted": digest(learned)[:6]} if learned else {})


def changed(template: Template, setting: Mapping[str, object]) -> Template:
    """A template like this one, but for the setting."""
    description = describe(template)
    return description.around(_changed(description.detector.template, setting))


def _changed(template: Template, setting: Mapping[str, object]) -> Template:
    if inspect.isclass(template) and issubclass(template, BuiltIn):
        # A chart that cannot be compiled stays a factory, which its stored fingerprint says it is.
        compiles = is_registered(template) and not any(map(callable, setting.values()))
        if compiles or not issubclass(template, Recursive):
            return template(**setting)
    if is_factory(template):
        return functools.partial(template, **setting)
    name, found = type(template).__name__, parameters(template)
    if found is None:
        raise TypeError(f"{name} does not keep its arguments by name: sweep the class instead")
    if unknown := setting.keys() - found.keys():
        raise TypeError(f"{name} has no parameter {min(unknown)!r}; it has {', '.join(found)}")
    # Thresholds share the work of a scorer only if it is the same object.
    kept = {"scorer"} if isinstance(template, Threshold) else set()
    copies = {key: value if key in kept else fresh(value) for key, value in found.items()}
    return type(template)(**copies | dict(setting))


def combinations(lists: Mapping[str, object]) -> list[dict[str, object]]:
    """A lone value counts as a list of one."""
    choices = []
    for name, given in lists.items():
        many = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        values = itertools.islice(many, MAX_DETECTORS + 1)
        choices.append([v.item() if isinstance(v, np.generic) else v for v in values])
        if not choices[-1]:
            raise ValueError(f"{name} has no values to sweep")
    require_few(math.prod(map(len, choices)))
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*choices)]


def require_few(settings: int) -> None:
    if settings > MAX_DETECTORS:
        raise ValueError(f"a sweep can have at most {MAX_DETECTORS:,} settings")


def label(name: str, setting: Mapping[str, object]) -> str:
    listed = ", ".join(f"{key}={show(value)}" for key, value in setting.items())
    return f"{name}({listed})" if setting else name
