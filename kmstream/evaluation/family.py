"""A kind of detector, with one threshold to solve for."""

from typing import NamedTuple

from kmstream.detectors import (
    Limit,
)
from kmstream.detectors.description import label
from kmstream.detectors.steps.chain import Chain, Step
from kmstream.detectors.sweeps import changed
from kmstream.detectors.templates import chosen_parameters

_UNIT_FREE = "slack", "weight", "side", "on_delay"

Front = tuple[Step, ...]  # the steps in front of a detector


class Family(NamedTuple):
    """`title` names the steps. Neither it nor the threshold depends on the columns' units."""

    title: str
    steps: Front
    detector: object
    column: str | None  # None if it watches all columns

    def at(self, threshold: float) -> object:
        detector = changed(self.detector, {self._parameter: threshold})
        return Chain(self.steps, detector) if self.steps else detector

    def name(self, threshold: float) -> str:
        chosen = chosen_parameters(self.detector)
        shown = {key: chosen[key] for key in _UNIT_FREE if key in chosen}
        shown[self._parameter] = threshold
        return self.title + label(type(self.detector).__name__, shown)

    @property
    def _parameter(self) -> str:
        return "high" if isinstance(self.detector, Limit) else "threshold"


def title_of(steps: Front) -> str:
    """The zone is left out, as it is the same for all."""
    title = ""
    for step in steps:
        shown = {key: value for key, value in chosen_parameters(step).items() if key != "timezone"}
        title += f"{label(type(step).__name__, shown)} | "
    return title
