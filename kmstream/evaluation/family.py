"""A kind of detector, with one number to solve for."""

from collections.abc import Callable
from typing import NamedTuple, Self

from kmstream.detectors import Limit
from kmstream.detectors.description import label
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.detectors.sweeps import changed
from kmstream.detectors.templates import chosen_parameters, parameters

_UNIT_FREE = "slack", "weight", "side", "on_delay", "off_delay"
_UNTITLED = "timezone", "bins", "model"  # These follow from the data.

Front = tuple[Step, ...]  # the steps in front of a detector


class Family(NamedTuple):
    """The search tries *levels* from 0.001 to a billion, and a higher one must be quieter.

    title: names the steps. It does not depend on the columns' units.
    column: None if it watches all columns.
    parameter: the detector's number to solve for; by default a limit's `high`, or `threshold`.
    scale: gives that number for a level. It is needed unless normal scores are about 1.

    >>> from kmstream.detectors import Stuck
    >>> Family("", (), Stuck(), None, "on_delay", lambda level: 60 * level).holding("1h").name(5)
    'Stuck(on_delay=300, off_delay=1h)'
    """

    title: str
    steps: Front
    detector: object
    column: str | None
    parameter: str | None = None
    scale: Callable[[float], float] | None = None

    def threshold(self, level: float) -> float:
        return self.scale(level) if self.scale else level

    def at(self, level: float) -> object:
        detector = changed(self.detector, self._setting(level))
        return Chain(self.steps, detector) if self.steps else detector

    def name(self, level: float) -> str:
        chosen = chosen_parameters(self.detector)
        shown = {key: chosen[key] for key in _UNIT_FREE if key in chosen} | self._setting(level)
        in_order = sorted(shown.items(), key=lambda item: item[0] == "off_delay")
        return self.title + label(type(self.detector).__name__, dict(in_order))

    @property
    def can_hold(self) -> bool:
        """Whether it has an `off_delay` that is left to the search."""
        return (parameters(self.detector) or {}).get("off_delay") == 0

    def holding(self, off_delay: float | str) -> Self:
        return self._replace(detector=changed(self.detector, {"off_delay": off_delay}))

    def _setting(self, level: float) -> dict[str, float]:
        usual = "high" if isinstance(self.detector, Limit) else "threshold"
        return {self.parameter or usual: self.threshold(level)}


def title_of(steps: Front) -> str:
    title = ""
    for step in steps:
        chosen = chosen_parameters(step)
        shown = {key: value for key, value in chosen.items() if key not in _UNTITLED}
        title += f"{label(type(step).__name__, shown)} | "
    return title
