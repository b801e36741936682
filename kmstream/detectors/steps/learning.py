"""Steps that have to know what is normal. They learn it once by `fit`, or else as they go.

Either way a model is solved from sums over normal samples, by the same code.
"""

from __future__ import annotations

import abc
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from kmstream.detectors.engine.recursion import Transform, exact
from kmstream.detectors.readings import as_rows
from kmstream.detectors.steps.chain import CompiledStep, Step, Stretch
from kmstream.detectors.templates import parameters
from kmstream.detectors.timing import Clock

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Floats, Ints

FAR = 1e6  # the largest standard score, which a column gets if it was constant and then moves
_STRETCH = 100  # samples
# A step starts afresh once it has left samples out for this many times as long as it took them.
_PATIENCE = 10
_EAGER, _LONGEST_REST = 50, 100  # in stretches: the age at which rests begin, and the longest


@exact
def standard_score(deviation: float, std: float) -> float:
    return 0.0 if deviation == 0.0 else min(max(deviation / std, -FAR), FAR)


class LearningStep(CompiledStep):
    """`model` is what a fitted step has learned, as a row of numbers; and otherwise None."""

    is_score: ClassVar[bool] = False  # its output is a size, and not a deviation either way
    warmup: int

    def __init__(self, model: ArrayLike | None) -> None:
        self.model = None if model is None else np.array(model, np.float64).ravel()
        if self.model is not None:
            if not np.isfinite(self.model).all():
                raise ValueError("model must hold finite numbers")
            self.model.flags.writeable = False

    @abc.abstractmethod
    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        """The transform, the size of the model that follows its parameters, and that of `sums`."""

    @abc.abstractmethod
    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        """Sums of samples. The caller has subtracted an origin, so that no digits are lost."""

    @abc.abstractmethod
    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        """The model. Raises ValueError if there were too few samples."""

    def progress(self, stretch: Stretch, clock: Clock) -> float:
        """The share of the warm-up that these samples make."""
        return len(stretch.ticks) / self.warmup

    def without_outliers(self, values: Floats) -> Floats:
        """One wild value in the warm-up would otherwise make all later ones look alike."""
        low, high = np.sort(values, axis=0)[[len(values) // 20, ~(len(values) // 20)]]
        reach = np.where(high > low, 3 * (high - low), np.inf)
        clipped: Floats = np.clip(values, low - reach, high + reach)
        return clipped

    def doubt(self, sums: Floats, stretch: Stretch, since: float, clock: Clock) -> bool:
        """Whether to take an unusual stretch after all, `since` ticks after the last one taken."""
        return False

    def transform(self, features: int, clock: Clock) -> Transform:
        transform, size, sums = self.layout(features, clock)
        if self.model is None:
            learner = _AsItGoes(self, transform, features, sums, clock)
            given = np.append(transform.parameters, np.zeros(size))
            return transform._replace(parameters=given, learner=learner)
        if len(self.model) != size:
            name = type(self).__name__
            raise ValueError(f"{name} was not fitted on samples of {features} numbers like these")
        return transform._replace(parameters=np.append(transform.parameters, self.model))

    def learned(self, stretches: Sequence[Stretch], clock: Clock) -> Step:
        name = type(self).__name__
        given = [Stretch(as_rows(values), ticks) for values, ticks in stretches if len(ticks)]
        if len({values.shape[1] for values, _ in given}) != 1:
            raise ValueError(f"{name} needs samples to fit on, all with as many numbers")
        origin = np.median(given[0].values[:_STRETCH], axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            centred = (Stretch(values - origin, ticks) for values, ticks in given)
            sums = sum((self.sums(stretch, clock) for stretch in centred), np.zeros(1))
        if not np.isfinite(sums).all():
            raise ValueError(f"{name} cannot be fitted on values whose squares overflow")
        arguments = (parameters(self) or {}) | {"model": self.solved(sums, origin, clock)}
        return type(self)(**arguments)


class _AsItGoes:
    """Takes every stretch of the warm-up, and then those whose outputs look as they have so far.

    The older a stream is, the longer it rests between the stretches that it looks at.
    """

    stretch = _STRETCH

    def __init__(
        self, step: LearningStep, transform: Transform, features: int, sums: int, clock: Clock
    ) -> None:
        self._step, self._settings, self._clock = step, transform.parameters, clock
        shapes = {
            "age": (),  # in stretches
            "age_taken": (),  # the age at the last stretch that was taken
            "tick_taken": (),  # the last tick of that stretch
            "taken": (),  # how many stretches are in the sums
            "taken_solved": (),  # how many of those are in the model
            "judged": (),  # how many stretches have had usual outputs
            "progress": (),  # the share of the warm-up that is done
            "origin": (features,),
            "centre": (transform.outputs,),  # the usual mean of the outputs
            "spread": (transform.outputs,),  # their usual mean square about it
            "sums": (sums,),
        }
        self._record = np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])
        self.memory = self._record.itemsize // 8

    @np.errstate(all="ignore")
    def take(
        self, memory: Floats, parameters: Floats, ticks: Ints, values: Floats, outputs: Floats
    ) -> tuple[bool, int]:
        record = memory.view(self._record)[0]
        step, clock, stretch = self._step, self._clock, Stretch(values, ticks)
        since = ticks[-1] - record["tick_taken"]
        record["age"] += 1
        if not record["taken_solved"]:
            self._pool(record, Stretch(step.without_outliers(values), ticks))
        elif self._is_usual(record, outputs) or step.doubt(record["sums"], stretch, since, clock):
            self._pool(record, stretch)
        elif record["age"] > (1 + _PATIENCE) * record["age_taken"]:
            memory[:] = 0
        if record["progress"] > 1 - 1e-9 and record["taken"] > 1.05 * record["taken_solved"]:
            with suppress(ValueError):
                model = step.solved(record["sums"], record["origin"], clock)
                parameters[:] = np.append(self._settings, model)
                record["taken_solved"] = record["taken"]
        rest = (
            min(int(record["age"] ** 0.5 / _EAGER**0.5), _LONGEST_REST) if record["judged"] else 0
        )
        record["age"] += rest
        return bool(record["taken_solved"]), rest * self.stretch

    def _pool(self, record: np.void, stretch: Stretch) -> None:
        if not record["taken"]:
            record["origin"] = stretch.values[-1]
        sums = self._step.sums(
            Stretch(stretch.values - record["origin"], stretch.ticks), self._clock
        )
        if np.isfinite(total := record["sums"] + sums).all():
            record["sums"] = total
            record["age_taken"], record["tick_taken"] = record["age"], stretch.ticks[-1]
            record["taken"] += 1
            record["progress"] += self._step.progress(stretch, self._clock)

    def _is_usual(self, record: np.void, outputs: Floats) -> bool:
        """Tests each output's mean and spread, allowing for how alike neighbouring samples are."""
        outputs = outputs[outputs[:, 0] == outputs[:, 0]]
        if len(outputs) < 2:
            return False
        mean, is_score = outputs.mean(axis=0), self._step.is_score
        # A deviation is centred on 0. A score is centred on its mean so far.
        centre = mean if is_score and not record["judged"] else record["centre"]
        square, spread = np.square(outputs - centre).mean(axis=0), record["spread"]
        if record["judged"]:
            steps = np.square(np.diff(outputs, axis=0)).mean(axis=0)
            # The variance of a stretch's mean as a share of a sample's, if they follow an AR(1).
            share = np.fmin(np.fmax(4 * spread / steps - 1, 1) / len(outputs), 1)
            share *= 1 + 1 / record["judged"]
            is_odd = np.square(mean - centre) > 16 * share * spread
            is_odd |= ~(square <= (2.5 + 16 * share) * spread)
            if is_score:
                is_odd &= mean > centre  # a low score is no fault
            if is_odd.any():
                return False
        record["judged"] += 1
        weight = 1 / min(record["judged"], 20)
        record["spread"] += weight * (square - spread)
        if is_score:
            record["centre"] = centre + weight * (mean - centre)
        return True
