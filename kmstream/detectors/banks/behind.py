"""A step and the bank behind it. The step's output is computed once for all that bank's detectors.

A sample for which a step has no output yet does not reach them, as during a chart's warm-up.
Each detector's stored state has a copy of the step's, and the last one restored on a row holds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors.banks.group import Bank
from kmstream.detectors.engine.states import Signals
from kmstream.detectors.engine.transforms import Transformer
from kmstream.detectors.objects.bank import as_list
from kmstream.detectors.objects.failures import Failures
from kmstream.detectors.readings import is_lack_of_reading
from kmstream.detectors.steps.kinds import PythonStep
from kmstream.detectors.templates import seeder
from kmstream.detectors.timing import Clock
from kmstream.signals import PAUSE, RESUME

_PAUSED = "paused"


class CompiledStepBank:
    def __init__(self, step: Transformer, behind: Bank) -> None:
        self._step, self._behind = step, behind
        self.detectors, self.close, self.failures = behind.detectors, behind.close, behind.failures

    def open(self, rows: Ints, size: int) -> None:
        self._step.open(rows, size)
        self._behind.open(rows, size)

    def update(self, row: int, x: Any, tick: int | None) -> Signals:
        output = self._step.run_one(row, x, tick)
        return () if output is None else self._behind.update(row, output, tick)

    def update_many(self, rows: Ints, values: Floats, ticks: Ints) -> Ints:
        return _pass_on(self._behind, rows, self._step.run(rows, values, ticks), ticks)

    def saved(self, detector: int) -> object:
        return self._step.state, self._behind.saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        own, behind = state
        if own.shape[1:] != self._step.state.shape[1:]:
            raise ValueError("the step's state has another layout")
        self._behind.restore(detector, behind, rows, saved_rows)
        self._step.state[rows] = own[saved_rows]


class PythonStepBank:
    """When the step raises, it and the detectors behind it start afresh on that stream."""

    def __init__(
        self,
        step: PythonStep,
        behind: Bank,
        first_only: bool,
        clock: Clock,
        seeds: Mapping[int, int],
    ) -> None:
        self.detectors, self._clock = behind.detectors, clock
        self._seeds, self._seeded = seeds, seeder(step)
        self._step, self._behind, self._first_only = step, behind, first_only
        self._failures = Failures(type(step).__name__)
        self._running: list[Any] = []  # by row: a function, None if not yet made, or _PAUSED

    def open(self, rows: Ints, size: int) -> None:
        self._running += [None] * (size - len(self._running))
        self._behind.open(rows, size)
        for row in rows.tolist():
            self._running[row] = None

    def close(self, row: int) -> None:
        self._running[row] = None
        self._behind.close(row)

    def update(self, row: int, x: object, tick: int | None) -> Signals:
        output, signal = self._take(row, x)
        signals = () if signal is None else tuple((d, signal) for d in self.detectors)
        if signal == PAUSE:
            self._start_afresh(row)
        return signals if output is None else signals + self._behind.update(row, output, tick)

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        outputs = self._step.at_once(values)
        if outputs is not None and not self._failures.count:  # so no stream is paused
            return _pass_on(self._behind, rows, outputs, ticks)
        outputs, found, start = np.full((len(rows), self._step.width), np.nan), [], 0

        def catch_up(stop: int) -> None:
            part = slice(start, stop)
            found.append(_pass_on(self._behind, rows[part], outputs[part], ticks[part]))
            found[-1][0] += start

        for index, (row, x) in enumerate(zip(rows.tolist(), as_list(values), strict=True)):
            output, signal = self._take(row, x)
            if output is not None:
                outputs[index] = output
            if signal == PAUSE:
                catch_up(index)
                start = index
                self._start_afresh(row)
            if signal is not None:
                found.append(np.array([(index, d, signal) for d in self.detectors]).T)
        catch_up(len(rows))
        return np.concatenate(found, axis=1)

    def _take(self, row: int, x: object) -> tuple[Any, int | None]:
        """The output or None, and PAUSE or RESUME if this sample brings one."""
        function = before = self._running[row]
        try:
            if not callable(function):
                step = self._seeded(self._seeds.get(row, 0)) if self._seeded else self._step
                function = self._running[row] = step.start(self._clock)
            return function(x, None), RESUME if before == _PAUSED else None
        except BaseException as error:
            if is_lack_of_reading(error, x):
                return None, RESUME if before == _PAUSED else None
            self._failures.note(error)
            self._running[row] = _PAUSED
            return None, None if before == _PAUSED else PAUSE

    def _start_afresh(self, row: int) -> None:
        """A pause ends an alarm that stands. With `first_only`, no second one may come."""
        if not self._first_only:
            self._behind.open(np.array([row]), len(self._running))

    def failures(self) -> dict[int, tuple[int, str | None]]:
        own, behind = self._failures, self._behind.failures()
        theirs = {d: behind.get(d, (0, None)) for d in self.detectors}
        return {d: (own.count + count, own.last or error) for d, (count, error) in theirs.items()}

    def saved(self, detector: int) -> object:
        own = self._running, self._failures.count, self._failures.last
        return own, self._behind.saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        (running, count, last), behind = state
        chosen = [running[row] for row in saved_rows.tolist()]
        self._behind.restore(detector, behind, rows, saved_rows)
        for row, function in zip(rows.tolist(), chosen, strict=True):
            self._running[row] = function
        self._failures.count, self._failures.last = count, last


def _pass_on(bank: Bank, rows: Ints, outputs: Floats, ticks: Ints) -> Ints:
    values = outputs if outputs.shape[1] > 1 else outputs[:, 0]
    if not (silent := np.isnan(outputs[:, 0])).any():
        return bank.update_many(rows, values, ticks)
    given = np.flatnonzero(~silent)
    found = bank.update_many(rows[given], values[given], ticks[given] if len(ticks) else ticks)
    found[0] = given[found[0]]
    return found
