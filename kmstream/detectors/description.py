"""What a template is made of, and how that reads as text.

`describe` is the one place that takes a template apart. Its name in a sweep, its spec, its ladder
and its fingerprint all follow from the description.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from kmstream.detectors.builtin.union import AnyOf
from kmstream.detectors.digests import outline
from kmstream.detectors.registry import path
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.detectors.steps.simple import Score
from kmstream.detectors.templates import (
    PLAIN,
    Template,
    chosen_parameters,
    is_factory,
    is_used,
    parameters,
)
from kmstream.detectors.wrappers import Restarting, Threshold


@dataclass(frozen=True)
class Part:
    """A step, a detector or a scorer: a class or function, and the arguments that it is given."""

    template: Template
    kind: Any
    arguments: Mapping[str, object]  # all that are known; those given by place are numbered
    chosen: Mapping[str, object]  # the arguments that differ from their defaults
    is_whole: bool  # whether calling `kind` with those keywords makes the same thing

    @staticmethod
    def of(template: Template) -> "Part":
        if isinstance(template, functools.partial):
            called = Part.of(template.func)
            by_place = {str(place): value for place, value in enumerate(template.args)}
            given = by_place | template.keywords
            arguments, chosen = {**called.arguments, **given}, {**called.chosen, **given}
            is_whole = called.is_whole and not by_place
            return Part(template, called.kind, arguments, chosen, is_whole)
        if inspect.isclass(template):
            return Part(template, template, {}, {}, True)
        if inspect.isroutine(template) or isinstance(template, np.ufunc):
            # Two closures of one function differ in what they captured, so the code is an argument.
            return Part(template, template, {"code": template}, {}, True)
        kept, chosen = parameters(template), chosen_parameters(template)
        is_whole = kept is not None and not is_factory(template)
        return Part(template, type(template), kept or chosen, chosen, is_whole)

    @property
    def trained(self) -> object | None:
        """Its river scorer, if that has learned something. No argument tells of the training."""
        has_scorer = isinstance(self.template, Threshold | Score)
        return self.template.scorer if has_scorer and is_used(self.template.scorer) else None


class Description(NamedTuple):
    """The layers go from the inside out. Each is a row of steps, or None for a `Restarting`."""

    detector: Part
    layers: tuple[tuple[Part, ...] | None, ...]

    @property
    def rows_of_steps(self) -> list[tuple[Part, ...]]:
        return [steps for steps in self.layers if steps is not None]

    def around(self, detector: Template) -> Template:
        """The same template, with another detector inside."""
        for steps in self.layers:
            if steps is None:
                detector = Restarting(detector)
            else:
                detector = Chain(tuple(step.template for step in steps), detector)
        return detector

    def text(
        self,
        detector: str,
        write_steps: Callable[[tuple[Part, ...]], list[str]],
        write_restarting: Callable[[str], str] = "Restarting({})".format,
    ) -> str:
        """The layers written around the detector's text, as in `Rate | Restarting(CUSUM)`."""
        text = detector
        for steps in self.layers:
            if steps is None:
                text = write_restarting(text)
            else:
                text = " | ".join([*write_steps(steps), text])
        return text


def describe(template: Template) -> Description:
    """
    >>> from kmstream.detectors import CUSUM, Rate
    >>> detector, (steps,) = describe(Rate() | CUSUM(threshold=4))
    >>> steps[0].kind.__name__, detector.kind.__name__, detector.chosen
    ('Rate', 'CUSUM', {'threshold': 4})
    """
    if type(template) is Restarting:
        detector, layers = describe(template.template)
        return Description(detector, (*layers, None))
    if type(template) is Chain:
        detector, layers = describe(template.detector)
        return Description(detector, (*layers, tuple(map(Part.of, template.steps))))
    return Description(Part.of(template), ())


def label(name: str, setting: Mapping[str, object]) -> str:
    listed = ", ".join(f"{key}={show(value)}" for key, value in setting.items())
    return f"{name}({listed})" if setting else name


def show(value: object) -> str:
    """A value as people write it: 4 for 4.0, 0.3 for 0.1 + 0.2, and text without quotes."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.15g}s"
    return str(value) if isinstance(value, PLAIN) else spelled_out(value)


def spelled_out(value: object, depth: int = 8) -> str:
    """Any value, with the full paths of its classes. Fingerprints hold this text as it is."""

    def inner(part: object) -> str:
        return spelled_out(part, depth - 1) if depth else "..."

    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, PLAIN):
        return show(value)
    if isinstance(value, Mapping):
        pairs = [f"{inner(key)}: {inner(part)}" for key, part in value.items()]
        return "{" + ", ".join(sorted(pairs)) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(inner, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inner, value)) + "]"
    if isinstance(value, functools.partial):
        return inner(value.func) + inner([value.args, value.keywords])
    if inspect.isfunction(value) and "<" in value.__qualname__:
        return path(value) + inner(outline(value))
    if hasattr(value, "__qualname__"):
        return path(value)
    if isinstance(value, AnyOf):
        return f"{path(type(value))}({', '.join(map(inner, value.members))})"
    write = _step_argument if isinstance(value, Step) else inner
    listed = ", ".join(f"{name}={write(part)}" for name, part in chosen_parameters(value).items())
    return f"{path(type(value))}({listed})"


def _step_argument(value: object) -> str:
    """A step's model can be thousands of numbers, so it is left to the digest."""
    return "..." if isinstance(value, np.ndarray) else spelled_out(value)
