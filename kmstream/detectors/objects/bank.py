"""A bank of ordinary Python detectors: one object for each stream.

An object is replaced only when it raises an exception, or after an alarm if `Restarting` asks.
"""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from kmstream.compiled import Ints
from kmstream.detectors.engine.states import Signals
from kmstream.detectors.objects.failures import Failures
from kmstream.detectors.objects.restarting import Restarting
from kmstream.detectors.readings import is_lack_of_reading
from kmstream.detectors.registry import path
from kmstream.detectors.templates import Detector, Template, is_level, maker
from kmstream.detectors.timing import Clock, attach
from kmstream.runs.clock import epoch_seconds
from kmstream.signals import ALARM, CLEAR, PAUSE, RAISE, RESUME


class _StandIn:
    """Holds a detector's place. Its flag is up, which keeps every rare case off the hot loop."""

    suspect = None  # 0.1.0 set a detector aside here after each alarm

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


_UNMADE, _PAUSED, DONE = _StandIn(), _StandIn(paused=True), _StandIn(done=True)


def is_done(stored: Detector) -> bool:
    return type(stored) is _StandIn and not stored.drift_detected


class ObjectBank:
    """`seeds` has each row's. It goes up by one with each restart after an alarm."""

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
        self._takes_time = attach(self._make(0), clock)
        named = template if hasattr(template, "__qualname__") else type(template)
        self._failures = Failures(path(named))
        # Reading the attribute behind river's property saves a tenth of a cheap detector's time.
        flag = getattr(type(template), "drift_detected", None)
        self._plain_flag = flag is base.DriftDetector.drift_detected
        self._objects: list[Detector] = []
        self._restarted: dict[int, int] = {}  # how often, by row

    def open(self, rows: Ints, size: int) -> None:
        objects = self._objects
        objects += [_UNMADE] * (size - len(objects))
        for row in rows.tolist():
            objects[row] = _UNMADE
            self._restarted.pop(row, None)

    def close(self, row: int) -> None:
        self._objects[row] = _UNMADE

    def failures(self) -> dict[int, tuple[int, str | None]]:
        return dict.fromkeys(self.detectors, (self._failures.count, self._failures.last))

    def update(self, row: int, x: object, tick: Any) -> Signals:
        detector, time = self._objects[row], None
        try:
            if self._takes_time:
                detector.update(x, time=(time := epoch_seconds(tick)))
            else:
                detector.update(x)
            if not (detector._drift_detected if self._plain_flag else detector.drift_detected):
                return ()
            return self._attend(row, x, time)
        except BaseException as error:
            return self._fail(row, x, error)

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        objects, plain_flag = self._objects, self._plain_flag
        found: list[int] = []
        unread = iter(rows.tolist())
        times = epoch_seconds(ticks).tolist() if self._takes_time else itertools.repeat(None)
        for row, x, time in zip(unread, as_list(values), times, strict=False):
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
                found += len(rows) - operator.length_hint(unread) - 1, *signal
        return np.array(found, np.int64).reshape(-1, 3).T

    def _attend(self, row: int, x: object, time: object) -> Signals:
        """Deals with a flag that is up."""
        detector = self._objects[row]
        if type(detector) is _Standing:
            self._objects[row] = detector.detector
            return self._all(row, CLEAR)
        signals: Signals = ()
        if type(detector) is _StandIn:
            signals = self._all(row, RESUME) if detector.paused else ()
            seed = self._seeds.get(row, 0) + self._restarted.get(row, 0)
            detector = self._make(seed % 2**32)
            if not signals:  # it stays even if it passes over this sample
                self._objects[row] = detector
            if attach(detector, self._clock):
                detector.update(x, time=time)
            else:
                detector.update(x)
            is_up = bool(detector.drift_detected)
            self._objects[row] = detector
            if not is_up:
                return signals
        return signals + self._alarm(row, detector)

    def _alarm(self, row: int, detector: Detector) -> Signals:
        stands = is_level(detector) and not self._restarts
        if self._first_only:
            self._objects[row] = DONE
        elif self._restarts:
            self._objects[row] = _UNMADE
            self._restarted[row] = self._restarted.get(row, 0) + 1
        elif stands:
            self._objects[row] = _Standing(detector)
        return self._all(row, RAISE if stands else ALARM)

    def _fail(self, row: int, x: object, error: BaseException) -> Signals:
        if is_lack_of_reading(error, x):
            return ()
        self._failures.note(error)
        before, self._objects[row] = self._objects[row], _PAUSED
        return () if type(before) is _StandIn and before.paused else self._all(row, PAUSE)

    def _all(self, row: int, signal: int) -> Signals:
        return ((self.detectors[0], signal),)

    def saved(self, detector: int) -> tuple[list[Detector], dict[int, int], int, str | None]:
        return self._objects, self._restarted, self._failures.count, self._failures.last

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        objects, restarted, count, last = state
        chosen = [self._revived(objects[row]) for row in saved_rows.tolist()]
        for row, each in zip(rows.tolist(), chosen, strict=True):
            self._put(detector, row, each)
        if isinstance(restarted, dict):  # formats 1 and 2 have one count for all streams
            pairs = zip(rows.tolist(), saved_rows.tolist(), strict=True)
            self._restarted |= {row: restarted[old] for row, old in pairs if old in restarted}
        self._failures.count, self._failures.last = count, last

    def _put(self, detector: int, row: int, stored: Detector) -> None:
        self._objects[row] = stored

    def _revived(self, stored: Detector) -> Detector:
        if type(stored) is _StandIn and stored.suspect is not None:
            return _UNMADE if self._restarts else stored.suspect
        return stored


def as_list(values: Any) -> Sequence[object]:
    """Samples as Python code gets them. Each vector is its own to keep or to change."""
    if isinstance(values, np.ndarray):
        values = values.tolist() if values.ndim == 1 else list(values.copy())
    return values  # type: ignore[no-any-return]
