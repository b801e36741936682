"""A step that sees a sensor freeze."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Transform, exact
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import CompiledStep
from kmstream.detectors.timing import Clock

if TYPE_CHECKING:
    from kmstream.compiled import Floats


@exact
def repeats(x: Floats, tick: int, _: float, state: Floats, given: Floats, out: Floats) -> None:
    """A column's state counts its readings since it last moved, and has the value it moved to."""
    for k in range(len(x)):
        count, value = 2 * k, 2 * k + 1
        if x[k] - x[k] == 0.0:
            if not (state[count] and abs(x[k] - state[value]) <= given[0]):
                state[count], state[value] = 0.0, x[k]
            out[k] = state[count]
            state[count] += 1.0


@register
class Repeats(CompiledStep):
    """How many readings in a row each column has stayed within `tolerance` of where it last moved.

    >>> Repeats().apply([7, 7, 7, 8]).ravel()
    array([0., 1., 2., 0.])
    """

    joins = False

    def __init__(self, tolerance: float = 0) -> None:
        require("tolerance", tolerance, at_least=0)
        self.tolerance = tolerance

    def transform(self, features: int, clock: Clock) -> Transform:
        return Transform(repeats, (self.tolerance,), 2 * features, features)
