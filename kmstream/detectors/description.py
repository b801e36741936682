"""What a template is made of. Its name, spec, ladder and identity all follow from this."""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kmstream.detectors.objects.restarting import Restarting
from kmstream.detectors.objects.threshold import Threshold
from kmstream.detectors.steps.chain import Chain
from kmstream.detectors.steps.score import Score
from kmstream.detectors.templates import (
    Template,
    chosen_parameters,
    is_factory,
    is_used,
    parameters,
)


@dataclass(frozen=True)
class Part:
    """A step, a detector or a scorer: a class or function, and the arguments that it is given."""

    template: Template
    kind: Any
    arguments: Mapping[str, object]  # all that are known; those given by place are numbered
    chosen: Mapping[str, object]  # without those that an object has by default
    is_whole: bool  # whether a call of `kind` with those keywords stands for it

    @staticmethod
    def of(template: Template) -> "Part":
        if isinstance(template, functools.partial):
            called = Part.of(template.func)
            by_place = {str(place): value for place, value in enumerate(template.args)}
            given = by_place | template.keywords
            arguments, chosen = {**called.arguments, **given}, {**called.chosen, **given}
            return Part(template, called.kind, arguments, chosen, called.is_whole and not by_place)
        if inspect.isclass(template):
            return Part(template, template, {}, {}, True)
        if inspect.isroutine(template) or isinstance(template, np.ufunc):
            # Two closures of one function differ in what they captured.
            return Part(template, template, {"code": template}, {}, True)
        found, chosen = parameters(template), chosen_parameters(template)
        is_whole = found is not None and not is_factory(template)
        return Part(template, type(template), found or chosen, chosen, is_whole)

    @property
    def trained(self) -> object | None:
        """Its river scorer, if that has learned something, which no argument tells."""
        has_scorer = isinstance(self.template, Threshold | Score)
        return self.template.scorer if has_scorer and is_used(self.template.scorer) else None


class Description(NamedTuple):
    detector: Part
    layers: tuple[tuple[Part, ...] | None, ...]  # from the inside out: steps, or None to restart

    def around(self, detector: Template) -> Template:
        """The same template, with another detector inside."""
        for steps in self.layers:
            if steps is None:
                detector = Restarting(detector)
            else:
                detector = Chain(tuple(step.template for step in steps), detector)
        return detector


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
