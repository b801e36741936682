"""The two kinds of step: compiled ones, on numbers, and Python ones, on samples of any kind."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Self

import numpy as np

from kmstream.detectors.builtin.vector import as_rows, form_of, lacks_keys, require_form
from kmstream.detectors.engine.recursion import Transform
from kmstream.detectors.steps.chain import Running, Step, Stretch
from kmstream.detectors.timing import Clock

if TYPE_CHECKING:
    from kmstream.compiled import Floats
    from kmstream.detectors.engine.transforms import Transformer


class CompiledStep(Step):
    @abc.abstractmethod
    def transform(self, features: int, clock: Clock) -> Transform:
        """Its formula and sizes on samples of that many numbers. Raises if it takes none."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def start(self, clock: Clock) -> Running:
        return _RunningStep(self, clock)

    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        numbers = as_rows(stretch.values)
        transformer = _on_one_row(self, numbers.shape[1], clock)
        return transformer.run(np.zeros(len(numbers), np.int64), numbers, stretch.ticks)


class _RunningStep:
    def __init__(self, step: CompiledStep, clock: Clock) -> None:
        self._step, self._clock = step, clock
        self._transformer: Transformer | None = None
        self._form = 0

    def __call__(self, x: object, tick: int | None) -> object:
        numbers = as_rows([x])[0]
        if not np.isfinite(numbers).all():
            return None
        if self._transformer is None:
            self._transformer = _on_one_row(self._step, len(numbers), self._clock)
            self._form = form_of(x)
        if lacks_keys(self._form, form := form_of(x)):
            return None
        require_form(self._form, form)
        return self._transformer.run_one(0, numbers, tick)


def _on_one_row(step: CompiledStep, features: int, clock: Clock) -> Transformer:
    from kmstream.detectors.engine.transforms import Transformer  # numba is slow to import

    transformer = Transformer(step.transform(features, clock), features, clock)
    transformer.open(np.arange(1), 1)
    return transformer


class PythonStep(Step):
    """If it raises, that is a failure of the detectors behind it."""

    width: int  # of its output

    def at_once(self, values: object) -> Floats | None:
        """The outputs for all these samples, if it needs no state and no loop for them."""
        return None

    def outputs(self, stretch: Stretch, clock: Clock) -> Floats:
        if (found := self.at_once(stretch.values)) is not None:
            return found
        running, found = self.start(clock), np.full((len(stretch.ticks), self.width), np.nan)
        values = stretch.values.reshape(len(found), -1)
        for index, x in enumerate(values if values.shape[1] > 1 else values[:, 0].tolist()):
            if (output := running(x, None)) is not None:
                found[index] = output
        return found
