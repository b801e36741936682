"""Banks of ordinary Python objects, one for each stream: detectors, scorers and steps.

An object is replaced only when it raises an exception, or after an alarm if `Restarting` asks.
"""

import itertools
import logging
import operator
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from river import base

from kmstream.compiled import Floats, Ints
from kmstream.detectors.blanks import (
    Incomplete,
    Row,
    as_list,
    guarded,
    is_lack_of_reading,
    takes_blanks,
)
from kmstream.detectors.engine.bank import Bank, Failures, Signals
from kmstream.detectors.engine.transforms import pass_on
from kmstream.detectors.readings import has_reading
from kmstream.detectors.registry import path
from kmstream.detectors.steps.chain import PythonStep
from kmstream.detectors.templates import Detector, Template, is_level, maker, seeder
from kmstream.detectors.timing import Clock, attach, each_tick, each_time, time_of
from kmstream.detectors.wrappers import Restarting, Threshold
from kmstream.signals import ALARM, CLEAR, PAUSE, RAISE, RESUME

_log = logging.getLogger("kmstream")


class _Errors:
    """Counts the exceptions in a user's code, keeps the last, and logs the first."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.count = 0
        self.last: str | None = None

    def note(self, error: BaseException) -> None:
        # A panic in river's Rust code is no Exception, so only what a signal handler raises is
        # let through. Those run on the main thread alone.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and isinstance(error, KeyboardInterrupt | SystemExit):
            raise error
        if not self.count:
            _log.warning("%s raised, and is replaced whenever it does", self._name, exc_info=error)
        self.count += 1
        self.last = f"{type(error).__name__}: {error}"


class _StandIn:
    """Holds the place of a detector that is yet to be made, has failed, or is done.

    Unless it is done, its flag is up. So one test in the hot loop finds alarms and rare cases.
    """

    def __init__(self, *, paused: bool = False, done: bool = False) -> None:
        self.paused = paused
        self.drift_detected = self._drift_detected = not done

    def update(self, x: object, time: float | None = None) -> None:
        pass


class _Standing:
    """Holds a detector while its alarm stands. Its own flag goes up when that one comes down."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.drift_detected = self._drift_detected = False

    def update(self, x: object, **time: float) -> None:
        self.detector.update(x, **time)
        self.drift_detected = self._drift_detected = not self.detector.drift_detected


UNMADE, _PAUSED, _DONE = _StandIn(), _StandIn(paused=True), _StandIn(done=True)
_PAUSED_STEP = "paused"


def is_done(stored: Detector) -> bool:
    return type(stored) is _StandIn and not stored.drift_detected


class ObjectBank(Bank):
    """`seeds` has each row's seed, which goes up by one with each restart after an alarm."""

    detectors: list[int]

    def __init__(
        self,
        detector: int,
        template: Template,
        first_only: bool,
        clock: Clock,
        seeds: Mapping[int, int],
    ) -> None:
        self.detectors, self._seeds = [detector], seeds
        self._restarts = type(template) is Restarting
        template = template.template if self._restarts else template
        self._make, self._clock, self._first_only = maker(template), clock, first_only
        self._takes_time = attach(made := self._make(0), clock)
        self.takes_blanks = takes_blanks(made)
        self._reads_names: bool | None = None
        named = template if hasattr(template, "__qualname__") else type(template)
        self._errors = _Errors(path(named))
        # Reading the attribute behind river's property saves a tenth of a cheap detector's time.
        flag = getattr(type(template), "drift_detected", None)
        self._plain_flag = flag is base.DriftDetector.drift_detected
        self._objects: list[Detector] = []
        self._restarted: dict[int, int] = {}  # how often, by row

    def open(self, rows: Ints, size: int) -> None:
        self._objects += [UNMADE] * (size - len(self._objects))
        for row in rows.tolist():
            self._objects[row] = UNMADE
            self._restarted.pop(row, None)

    def close(self, row: int) -> None:
        self._objects[row] = UNMADE

    def failures(self) -> Failures:
        return dict.fromkeys(self.detectors, (self._errors.count, self._errors.last))

    def update(self, row: int, x: object, tick: Any) -> Signals:
        if type(x) is not float and not self.takes_blanks and (x := guarded(x)) is None:
            return ()
        detector, time = self._objects[row], None
        try:
            if self._takes_time:
                detector.update(x, time=(time := time_of(tick)))
            else:
                detector.update(x)
            if not (detector._drift_detected if self._plain_flag else detector.drift_detected):
                return ()
            return self._attend(row, x, time)
        except BaseException as error:
            return self._fail(row, x, error)

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        samples = as_list(values)
        if self.takes_blanks or (not isinstance(values, list) and np.isfinite(values).all()):
            return self._update_each(rows, samples, ticks)
        samples = [x if type(x) is float else self._guarded(x) for x in samples]
        places = np.flatnonzero([x is not None for x in samples])
        samples = [x for x in samples if x is not None]
        signals = self._update_each(rows[places], samples, ticks[places] if len(ticks) else ticks)
        signals[0] = places[signals[0]]
        return signals

    def _guarded(self, x: object) -> object:
        """A table's row with a blank goes as a dict to a detector that cannot take a vector."""
        if (sample := guarded(x)) is not None or not isinstance(x, Row):
            return sample
        if self._reads_names is None:
            try:
                time = {"time": 0.0} if self._takes_time else {}
                self._make(0).update(np.ones(len(x)), **time)
                self._reads_names = False
            except Exception:
                self._reads_names = True
        return Incomplete(x.as_dict()) if self._reads_names else None

    def _update_each(self, rows: Ints, samples: list[object], ticks: Ints) -> Ints:
        """This repeats the body of `update`, to spare the hot loop a call for each sample."""
        objects, plain_flag = self._objects, self._plain_flag
        lines: list[int] = []
        unread = iter(rows.tolist())  # what is left of it gives the index, faster than `enumerate`
        is_timed = self._takes_time and len(ticks)
        times = each_time(ticks) if is_timed else itertools.repeat(None)
        for row, x, time in zip(unread, samples, times, strict=False):
            detector = objects[row]
            try:
                if time is None:
                    detector.update(x)
                else:
                    detector.update(x, time=time)
                if not (detector._drift_detected if plain_flag else detector.drift_detected):
                    continue
                signals = self._attend(row, x, time)
            except BaseException as error:
                signals = self._fail(row, x, error)
            for signal in signals:
                lines += len(rows) - operator.length_hint(unread) - 1, *signal
        return np.array(lines, np.int64).reshape(-1, 3).T

    def _attend(self, row: int, x: object, time: object) -> Signals:
        """Deals with a flag that is up: an alarm, the end of one, or a detector to be made."""
        detector = self._objects[row]
        if type(detector) is _Standing:
            self._objects[row] = detector.detector
            return self._from_all(row, CLEAR)
        if type(detector) is not _StandIn:
            return self._alarm(row, detector)
        was_paused = detector.paused
        detector = self._make((self._seeds.get(row, 0) + self._restarted.get(row, 0)) % 2**32)
        if not was_paused:  # a first detector stays even if it passes over this sample
            self._objects[row] = detector
        if attach(detector, self._clock):
            detector.update(x, time=time)
        else:
            detector.update(x)
        is_up = bool(detector.drift_detected)
        self._objects[row] = detector
        resumed = self._from_all(row, RESUME) if was_paused else ()
        return resumed + self._alarm(row, detector) if is_up else resumed

    def _alarm(self, row: int, detector: Detector) -> Signals:
        stands = is_level(detector) and not self._restarts
        if self._first_only:
            self._objects[row] = _DONE
        elif self._restarts:
            self._objects[row] = UNMADE
            self._restarted[row] = self._restarted.get(row, 0) + 1
        elif stands:
            self._objects[row] = _Standing(detector)
        return self._from_all(row, RAISE if stands else ALARM)

    def _fail(self, row: int, x: object, error: BaseException) -> Signals:
        if is_lack_of_reading(error, x):
            return ()
        self._errors.note(error)
        before, self._objects[row] = self._objects[row], _PAUSED
        return () if type(before) is _StandIn and before.paused else self._from_all(row, PAUSE)

    def _from_all(self, row: int, signal: int) -> Signals:
        """This signal from each of the bank's detectors that still watches the row."""
        return ((self.detectors[0], signal),)

    def saved(self, detector: int) -> tuple[list[Detector], dict[int, int], int, str | None]:
        return self._objects, self._restarted, self._errors.count, self._errors.last

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        objects, restarted, count, last = state
        chosen = [(objects[row], restarted.get(row)) for row in saved_rows.tolist()]
        for row, (stored, restarts) in zip(rows.tolist(), chosen, strict=True):
            self._put(detector, row, stored)
            if restarts:
                self._restarted[row] = restarts
        self._errors.count, self._errors.last = count, last

    def _put(self, detector: int, row: int, stored: Detector) -> None:
        self._objects[row] = stored


class ThresholdBank(ObjectBank):
    """Thresholds on one scorer, which scores each sample once for them all.

    Each stream runs the lowest threshold. When that alarms, its score says which others do.
    A detector's stored state is what it would be in a bank of its own.
    """

    def __init__(
        self,
        templates: Mapping[int, Threshold],
        first_only: bool,
        clock: Clock,
        seeds: Mapping[int, int],
    ) -> None:
        self._heights = {detector: template.threshold for detector, template in templates.items()}
        lowest = min(templates, key=self._heights.__getitem__)
        super().__init__(lowest, templates[lowest], first_only, clock, seeds)
        self.detectors = list(templates)
        self._finished: dict[int, set[int]] = {}  # with `first_only`, those that alarmed on a row

    def open(self, rows: Ints, size: int) -> None:
        super().open(rows, size)
        for row in self._finished.keys() & rows.tolist():
            del self._finished[row]

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        # Only the hold needs the time, and passing it would slow the scoring of plain numbers.
        are_numbers = isinstance(values, np.ndarray) and values.ndim == 1
        return self._update_each(rows, as_list(values), ticks[:0] if are_numbers else ticks)

    def _alarm(self, row: int, detector: Detector) -> Signals:
        above = [d for d, _ in self._from_all(row, ALARM) if detector.statistic > self._heights[d]]
        if self._first_only:
            self._finished.setdefault(row, set()).update(above)
            if len(self._finished[row]) == len(self.detectors):
                self._objects[row] = _DONE
        return tuple([(d, ALARM) for d in above])

    def _from_all(self, row: int, signal: int) -> Signals:
        finished = self._finished.get(row, ())
        return tuple([(d, signal) for d in self.detectors if d not in finished])

    def saved(self, detector: int) -> tuple[list[Detector], dict[int, int], int, str | None]:
        objects = list(self._objects)
        for row, finished in self._finished.items():
            if detector in finished:
                objects[row] = _DONE
        return objects, self._restarted, self._errors.count, self._errors.last

    def _put(self, detector: int, row: int, stored: Detector) -> None:
        if is_done(stored):
            self._finished.setdefault(row, set()).add(detector)
            return
        self._finished.get(row, set()).discard(detector)
        if isinstance(stored, Threshold):
            stored.threshold = min(self._heights.values())
        self._objects[row] = stored


class PythonStepBank(Bank):
    """As a `CompiledStepBank`. If the step raises, it and all behind it restart on that row."""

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
        self._errors = _Errors(type(step).__name__)
        self._running: list[Any] = []  # by row: a function, None if not yet made, or _PAUSED_STEP
        self._bridges = step.bridges(clock)

    def open(self, rows: Ints, size: int) -> None:
        self._running += [None] * (size - len(self._running))
        self._behind.open(rows, size)
        if self._bridges:
            self._bridges.open(rows, size)
        for row in rows.tolist():
            self._running[row] = None

    def close(self, row: int) -> None:
        self._running[row] = None
        self._behind.close(row)

    def update(self, row: int, x: object, tick: int | None) -> Signals:
        output, signal = self._take(row, x, tick)
        if self._bridges and tick is not None:
            tick = self._bridges.run_one(row, output is not None, tick)
        signals = () if signal is None else tuple((d, signal) for d in self.detectors)
        if signal == PAUSE:
            self._start_afresh(row)
        return signals if output is None else signals + self._behind.update(row, output, tick)

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        outputs = self._step.at_once(values)
        if outputs is not None and not self._errors.count:  # with no error, no stream is paused
            return self._pass_on(rows, outputs, ticks)
        outputs = np.full((len(rows), self._step.width), np.nan)
        signals, start = [], 0

        def catch_up(stop: int) -> None:
            part = slice(start, stop)
            signals.append(self._pass_on(rows[part], outputs[part], ticks[part]))
            signals[-1][0] += start

        times = each_tick(ticks) if len(ticks) else [None] * len(rows)
        samples = zip(rows.tolist(), as_list(values), times, strict=True)
        for index, (row, x, tick) in enumerate(samples):
            output, signal = self._take(row, x, tick)
            if output is not None:
                outputs[index] = output
            if signal == PAUSE:
                catch_up(index)  # the bank behind must have the earlier outputs before it restarts
                start = index
                self._start_afresh(row)
            if signal is not None:
                signals.append(np.array([(index, d, signal) for d in self.detectors]).T)
        catch_up(len(rows))
        return np.concatenate(signals, axis=1)

    def _pass_on(self, rows: Ints, outputs: Floats, ticks: Ints) -> Ints:
        if self._bridges:
            ticks = self._bridges.run(rows, has_reading(outputs), ticks)
        return pass_on(self._behind, rows, outputs, ticks)

    def _take(self, row: int, x: object, tick: int | None) -> tuple[Any, int | None]:
        """The output or None, and PAUSE or RESUME if this sample brings one."""
        function = self._running[row]
        was_paused = function == _PAUSED_STEP
        try:
            if not callable(function):
                step = self._seeded(self._seeds.get(row, 0)) if self._seeded else self._step
                function = self._running[row] = step.start(self._clock)
            output = function(x, tick if self._clock.timed else None)
        except BaseException as error:
            self._errors.note(error)
            self._running[row] = _PAUSED_STEP
            return None, None if was_paused else PAUSE
        return output, RESUME if was_paused else None

    def _start_afresh(self, row: int) -> None:
        """A pause ends an alarm that stands. But with `first_only`, no second alarm may come."""
        if not self._first_only:
            self._behind.open(np.array([row]), len(self._running))

    def failures(self) -> Failures:
        failures = dict.fromkeys(self.detectors, (0, None)) | self._behind.failures()
        return {
            detector: (self._errors.count + count, self._errors.last or error)
            for detector, (count, error) in failures.items()
        }

    def saved(self, detector: int) -> object:
        paces = [self._bridges.state] if self._bridges else []
        step_state = self._running, self._errors.count, self._errors.last, *paces
        return step_state, self._behind.saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        (running, count, last, *paces), behind = state  # formats 1 and 2 had no paces
        chosen = [running[row] for row in saved_rows.tolist()]
        self._behind.restore(detector, behind, rows, saved_rows)
        for row, function in zip(rows.tolist(), chosen, strict=True):
            self._running[row] = function
        if self._bridges and paces:
            self._bridges.state[rows] = paces[0][saved_rows]
        self._errors.count, self._errors.last = count, last
