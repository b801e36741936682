"""Detectors whose whole state is a few numbers. One sample at a time, they are plain Python."""

from collections.abc import Callable
from typing import Any

from kmstream.detectors.models import Model, raw
from kmstream.detectors.recursion import BuiltIn, Numbers, Shape

SIDES = {"both": (1.0, 1.0), "upper": (1.0, 0.0), "lower": (0.0, 1.0)}


class Chart(BuiltIn):
    def __init__(
        self,
        threshold: float,
        model: Model,
        step: Callable[..., Any],
        parameters: Numbers,
        state: int,
        llr: Callable[[Any], float] | None = None,
    ) -> None:
        super().__init__(threshold)
        self._read = llr or float
        self._model, self._step = model.function, step
        self._model_parameters = tuple(map(float, model.parameters))
        self._parameters = tuple(map(float, parameters))
        self._model_state, self._state = (0.0,) * model.state, (0.0,) * state

    def update(self, x: Any) -> None:
        read = self._read
        x = read(x)
        self._drift_detected = False
        if x - x != 0.0 and (read is float or x != x):  # an infinite ratio is not a missing one
            return
        if (model := self._model) is not raw:
            x, ready, self._model_state = model(x, self._model_state, self._model_parameters)
            if not ready:
                self.statistic = 0.0
                return
        step = self._step
        self.statistic, self._state = step(x, self._state, self._parameters)
        if not self.statistic <= self.threshold:
            self._drift_detected = True
            self._model_state = (0.0,) * len(self._model_state)
            self._state = (0.0,) * len(self._state)

    @property
    def _compiles(self) -> bool:
        return super()._compiles and self._read is float

    def _recursion(self, features: int) -> tuple[Shape, Numbers]:
        if features != 1:
            raise ValueError(
                f"{type(self).__name__} takes one number a sample, not {features}; "
                "NPFocus and Window take vectors"
            )
        own = self._step, len(self._state), len(self._parameters)
        model = self._model, len(self._model_state), len(self._model_parameters)
        return Shape(*own, *model), self._model_parameters + self._parameters
