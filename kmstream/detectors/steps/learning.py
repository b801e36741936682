"""Steps that have to know what is normal. They learn it once by `fit`, or else as they go.

Either way a model is solved from sums over normal samples, by the same code. Wild readings are
left out of those. A step that does not join sensors learns each column as if it were the only one.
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
from kmstream.detectors.wild import without_wild

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Bools, Floats, Ints

FAR = 1e6  # the largest standard score, which a column gets if it was constant and then moves
_STRETCH = 100  # samples
# A step starts afresh once it has left samples out for this many times as long as it took them.
_PATIENCE = 10
_EAGER, _LONGEST_REST = 50, 100  # in stretches: the age at which rests begin, and the longest
_DONE = 1 - 1e-9  # the progress of a warm-up that is over, but for rounding


class TooFewSamplesError(ValueError):
    """There is too little to solve a model from."""


@exact
def standard_score(deviation: float, std: float) -> float:
    return 0.0 if deviation == 0.0 else min(max(deviation / std, -FAR), FAR)


def longest_gap(gaps: Ints, clock: Clock) -> float:
    """The longest of a sensor's gaps that is no outage. A slow one's may be above `max_gap`."""
    ordered, middle = np.sort(gaps), len(gaps) // 2  # np.median is slow on a short stretch
    usual = (ordered.item(middle) + ordered.item(~middle)) / 2 if len(gaps) else 0.0
    if clock.max_gap and usual <= clock.longest_gap:
        return clock.longest_gap
    return 10 * (usual or np.inf)


class LearningStep(CompiledStep):
    """`model` is what a fitted step has learned, as a row of numbers; and otherwise None.

    It has NaN for a sensor with too few readings, which the step then leaves out.
    """

    is_score: ClassVar[bool] = False  # its output is a size, and not a deviation either way
    warmup: int

    def __init__(self, model: ArrayLike | None) -> None:
        self.model = None if model is None else np.array(model, np.float64).ravel()
        if self.model is not None:
            if np.isinf(self.model).any() or np.isnan(self.model).all():
                raise ValueError("model must hold finite numbers")
            self.model.flags.writeable = False

    @abc.abstractmethod
    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        """The transform, the size of the model that follows its parameters, and that of `sums`."""

    @abc.abstractmethod
    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        """Sums of whole samples, from which an origin was subtracted so that no digits are lost."""

    @abc.abstractmethod
    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        """The model, without any sensor whose origin is NaN. May raise `TooFewSamplesError`."""

    def progress(self, stretch: Stretch, clock: Clock) -> float:
        """The share of the warm-up that these samples make."""
        return len(stretch.ticks) / self.warmup

    def of_column(self, model: Floats, column: int, features: int) -> Floats:
        """A view of one column's part of the model, if the step does not join sensors."""
        size = len(model) // features
        return model[column * size :][:size]

    def screened(self, stretch: Stretch, sums: Floats | None, clock: Clock) -> Floats:
        """The values with NaN for each wild one. A step that learns as it goes gives its `sums`."""
        return without_wild(stretch.values)

    def has_learned_wild(self, sums: Floats, origin: Floats, stretch: Stretch) -> bool:
        """Whether this stretch shows up a wild reading that was too early to be judged."""
        return False

    def doubt(self, sums: Floats, stretch: Stretch, since: float, clock: Clock) -> bool:
        """Whether to take an unusual stretch after all, `since` ticks after the last one taken."""
        return False

    def transform(self, features: int, clock: Clock) -> Transform:
        transform, size, _ = self.layout(features, clock)
        if self.model is None:
            learner = _AsItGoes(self, features, clock)
            given = np.append(transform.parameters, np.full(size, np.nan))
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
        given = self._without_wild(given, clock)
        if self.joins or not any(np.isnan(values).any() for values, _ in given):
            model = self.solved_from(given, clock)
        else:
            model = self._solved_by_column(given, clock)
        return type(self)(**(parameters(self) or {}) | {"model": model})

    def _without_wild(self, stretches: list[Stretch], clock: Clock) -> list[Stretch]:
        """All streams are screened together, since what each of them has is not wild."""
        values, ticks = zip(*stretches, strict=True)
        table, all_ticks = np.vstack(values), np.hstack(ticks)
        for column in table.T:
            if (is_read := ~np.isnan(column)).any():
                sensor = Stretch(column[is_read, None], all_ticks[is_read])
                column[is_read] = self.screened(sensor, None, clock)[:, 0]
        ends = np.cumsum([len(part) for part in ticks])
        return list(map(Stretch, np.split(table, ends[:-1]), ticks))

    def _solved_by_column(self, stretches: list[Stretch], clock: Clock) -> Floats:
        features = stretches[0].values.shape[1]
        model, lack = np.full(self.layout(features, clock)[1], np.nan), None
        for column in range(features):
            sensor = [Stretch(values[:, [column]], ticks) for values, ticks in stretches]
            try:
                self.of_column(model, column, features)[:] = self.solved_from(sensor, clock)
            except TooFewSamplesError as error:
                lack = error
        if lack and np.isnan(model).all():
            raise lack
        return model

    def solved_from(self, stretches: list[Stretch], clock: Clock) -> Floats:
        """The model of the samples that lack none of the sensors."""
        name = type(self).__name__
        is_read = np.any([~np.isnan(values).all(axis=0) for values, _ in stretches], axis=0)
        whole = [_whole(stretch, is_read) for stretch in stretches]
        whole = [stretch for stretch in whole if len(stretch.ticks)]
        if not (whole and is_read.any()):
            raise TooFewSamplesError(f"{name} needs samples to fit on")
        origin = np.median(whole[0].values[:_STRETCH], axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = sum((self.sums(_about(origin, part), clock) for part in whole), np.zeros(1))
        if not np.isfinite(sums).all():
            raise ValueError(f"{name} cannot be fitted on values whose squares overflow")
        return self.solved(sums, origin, clock)


def _has_nan(values: Floats) -> bool:
    return bool(np.count_nonzero(np.isnan(values)))  # this is quicker than `any`


def _whole(stretch: Stretch, sensors: Bools | slice = slice(None)) -> Stretch:
    """The samples that have a reading of each of these sensors."""
    is_whole = ~np.isnan(stretch.values[:, sensors]).any(axis=1)
    if is_whole.all():
        return stretch
    return Stretch(stretch.values[is_whole], stretch.ticks[is_whole])


def _about(origin: Floats, stretch: Stretch) -> Stretch:
    """A sensor whose origin is NaN is left out, and adds nothing to any sum."""
    return Stretch(np.where(np.isnan(origin), 0.0, stretch.values - origin), stretch.ticks)


class _AsItGoes:
    """Takes every stretch of the warm-up, and then those whose outputs look as they have so far.

    The older a stream is, the longer it rests between the stretches that it looks at. A stretch
    is so short that its cost lies in the number of calls to numpy.
    """

    stretch = _STRETCH

    def __init__(self, step: LearningStep, features: int, clock: Clock) -> None:
        self._step, self._clock = step, clock
        self.parts = 1 if step.joins else features
        transform, _, sums = step.layout(features // self.parts, clock)
        self._settings = len(transform.parameters)  # how many parameters come before the model
        shapes = {
            "age": (),  # in stretches
            "age_taken": (),  # the age at the last stretch that was taken
            "tick_taken": (),  # the last tick of that stretch
            "taken": (),  # how many stretches are in the sums
            "taken_solved": (),  # how many of those are in the model
            "judged": (),  # how many stretches have had usual outputs
            "progress": (),  # the share of the warm-up that is done
            "origin": (features // self.parts,),  # NaN for a sensor that is not in the sums
            "centre": (),  # the usual mean of the outputs
            "spread": (),  # their usual mean square about it
            "sums": (sums,),
        }
        self._record = np.dtype([(name, np.float64, shape) for name, shape in shapes.items()])
        self.memory = self._record.itemsize // 8

    @np.errstate(all="ignore")
    def take(
        self,
        part: int,
        memory: Floats,
        parameters: Floats,
        ticks: Ints,
        values: Floats,
        outputs: Floats,
    ) -> int:
        record, step = memory.view(self._record)[0], self._step
        model = parameters[self._settings :]
        if not step.joins:
            model = step.of_column(model, part, self.parts)
        stretch = Stretch(values, ticks)
        if record["taken"] and step.has_learned_wild(record["sums"], record["origin"], stretch):
            has_model = bool(record["taken_solved"])  # it serves on while a new one is learned
            memory[:] = 0
            record["taken_solved"] = has_model
        record["age"] += 1
        if record["progress"] < _DONE or not record["taken_solved"]:
            self._warm_up(record, stretch)
        elif self._is_normal(record, stretch, _furthest(outputs)):
            self._pool(record, stretch)
            origin = record["origin"]
            if _has_nan(origin) and (np.isnan(origin) & ~np.isnan(values).any(axis=0)).any():
                # A sensor has come. The model serves on while a new one is learned with it.
                memory[:] = 0
                record["taken_solved"] = 1
        elif record["age"] > (1 + _PATIENCE) * record["age_taken"]:
            memory[:] = 0
        if record["progress"] > _DONE and record["taken"] > 1.05 * record["taken_solved"]:
            with suppress(ValueError):
                model[:] = step.solved(record["sums"], record["origin"], self._clock)
                record["taken_solved"] = record["taken"]
        if not record["taken_solved"]:
            model[:] = np.nan
        rest = (
            min(int(record["age"] ** 0.5 / _EAGER**0.5), _LONGEST_REST) if record["judged"] else 0
        )
        record["age"] += rest
        return rest * self.stretch

    def _warm_up(self, record: np.void, stretch: Stretch) -> None:
        """A sensor that is silent for most of a stretch is left out, lest the warm-up never end."""
        values = self._step.screened(stretch, record["sums"], self._clock)
        is_blank = np.isnan(values)
        is_left_out = is_blank.mean(axis=0) > 0.5
        if not record["taken"]:
            last = len(values) - 1 - is_blank[::-1].argmin(axis=0)
            record["origin"] = values[last, np.arange(len(last))]
        record["origin"][is_left_out] = np.nan
        if np.isnan(record["origin"]).all():
            record["sums"] = record["taken"] = record["progress"] = 0
        else:
            self._pool(record, Stretch(values, stretch.ticks))

    def _pool(self, record: np.void, stretch: Stretch) -> None:
        origin = record["origin"]
        whole = Stretch(stretch.values - origin, stretch.ticks)
        if _has_nan(whole.values):
            whole = _about(origin, _whole(stretch, ~np.isnan(origin)))
        total = record["sums"] + self._step.sums(whole, self._clock)
        if np.count_nonzero(np.isfinite(total)) == len(total):
            record["sums"] = total
            record["age_taken"], record["tick_taken"] = record["age"], stretch.ticks[-1]
            record["taken"] += 1
            # A few samples that were left out do not draw the warm-up out by a whole stretch.
            counted = stretch if 2 * len(whole.ticks) > len(stretch.ticks) else whole
            record["progress"] += self._step.progress(counted, self._clock)

    def _is_normal(self, record: np.void, stretch: Stretch, outputs: Floats) -> bool:
        step, clock = self._step, self._clock
        if not record["judged"]:  # there are no usual outputs yet that could show up a wild one
            values = step.screened(stretch, record["sums"], clock)
            if values is not stretch.values or without_wild(outputs) is not outputs:
                return False
        since = stretch.ticks[-1] - record["tick_taken"]
        return self._is_usual(record, outputs) or step.doubt(record["sums"], stretch, since, clock)

    def _is_usual(self, record: np.void, outputs: Floats) -> bool:
        """Tests the outputs' mean and spread, allowing for how alike neighbouring samples are."""
        outputs = outputs[outputs == outputs]
        if (count := len(outputs)) < 2:
            return False
        mean, is_score = np.add.reduce(outputs) / count, self._step.is_score
        judged, spread = record["judged"], record["spread"]
        # A deviation is centred on 0. A score is centred on its mean so far.
        centre = mean if is_score and not judged else record["centre"]
        square = _mean_square(outputs - centre)
        if judged and (mean > centre or not is_score):  # a low score is no fault
            steps = _mean_square(outputs[1:] - outputs[:-1])
            # The variance of a stretch's mean as a share of a sample's, if they follow an AR(1).
            share = min(max(1, 4 * spread / steps - 1) / count, 1) * (1 + 1 / judged)
            has_moved = (mean - centre) ** 2 > 16 * share * spread
            if has_moved or not square <= (2.5 + 16 * share) * spread:
                return False
        weight = 1 / min(judged + 1, 20)
        record["judged"], record["spread"] = judged + 1, spread + weight * (square - spread)
        if is_score:
            record["centre"] = centre + weight * (mean - centre)
        return True


def _furthest(outputs: Floats) -> Floats:
    """One number for each sample: its only output, or the size of its largest."""
    return outputs[:, 0] if outputs.shape[1] == 1 else np.fmax.reduce(np.abs(outputs), axis=1)


def _mean_square(values: Floats) -> np.float64:
    mean: np.float64 = values.dot(values) / len(values)
    return mean
