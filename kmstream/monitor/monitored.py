"""One detector on one stream, scored as it runs."""

import copy
from collections import deque
from math import isfinite
from typing import TYPE_CHECKING, Any, Self

import cloudpickle
import numpy as np
from river import base

from kmstream import pickles
from kmstream.detectors import Restarting
from kmstream.detectors.readings import guarded, is_lack_of_reading
from kmstream.detectors.setups import setup_of
from kmstream.detectors.steps.chain import Chain
from kmstream.detectors.templates import Detector, Template, is_factory, is_level, require_detector
from kmstream.detectors.timing import Clock, attach
from kmstream.locks import fork_safe_lock
from kmstream.monitor import samples, snapshot
from kmstream.monitor.forwarding import forwarding, plain
from kmstream.monitor.scores import Scores
from kmstream.monitor.snapshot import Snapshot
from kmstream.runs import clock, edits, storage
from kmstream.runs.clock import Place
from kmstream.runs.ledger import Ledger
from kmstream.runs.misdated import admit_older
from kmstream.runs.settings import Settings
from kmstream.runs.trace import Trace, trace
from kmstream.signals import ALARM, CLEAR, RAISE

_BATCH = 4096
_KEPT_CLONES = 8
_MISSING = -1  # in place of a signal, for a sample that the detector did not take
_OWN = {"detector", "rules", "settings", "is_level"}


class Monitored(base.DriftDetector):
    """Wraps a detector. It is still a river detector, with the same alarms and attributes.

    `detector` may also be a function that makes one. Only `Restarting` has it replaced.
    `rules` are `Monitor`'s settings. A missing sample never reaches the detector. One thread may
    update while others label and read.

    >>> from river import drift
    >>> detector = Monitored(drift.PageHinkley())
    >>> for x in [0] * 100 + [10] * 20:
    ...     detector.update(x)
    >>> detector.mark_change(at=100)
    >>> detector.scores.add.mean, detector.scores.false_alarms
    (5.0, 0)
    """

    drift_detected = False  # a plain attribute is faster to read than river's property
    _clones: tuple["Monitored", ...] = ()  # the first few, to tell whether they ran in its place

    def __new__(cls, detector: Template = None, *_: object, **rules: object) -> Self:
        return super().__new__(forwarding(cls, detector, _OWN))

    def __init__(self, detector: Template, **rules: Any) -> None:
        self.detector, self.rules = detector, rules
        self.settings = Settings(**rules)
        self._run(detector() if is_factory(detector) else detector)
        self._setups = {type(self._wrapped).__name__: setup_of(detector)}
        self._ledger = Ledger(self.settings, 1)
        self._ledger.reserve(1)
        self._lock = fork_safe_lock()
        self._timed = self.settings.timed
        self._failed: tuple[int, str | None] = (0, None)
        # An update takes no lock. It notes its time, and its signal if any, before `_seen` passes.
        self._seen = self._flushed = 0
        self._noted: deque[tuple[int, int]] = deque()
        self._times: dict[int, float] = {}  # by index, so an update cut short shifts none
        self._latest = clock.EARLIEST + 1.0

    def _run(self, detector: Detector) -> None:
        require_detector(detector)
        self._running, self.is_level = detector, is_level(detector)
        its_clock = Clock(self.settings.timed, self.settings.max_gap)
        self._takes_time = attach(detector, its_clock)

    def update(self, x: Any, time: Place | None = None) -> None:
        try:
            present = isfinite(x)
        except TypeError:
            present, x = self._is_present(x), guarded(x)
        if (time is not None or self._timed) and not self._admits(time):
            return None
        if not present:
            if isinstance(self._running, Chain):
                self._running.skip()
            return self._note(_MISSING)
        detector = self._running
        try:
            if self._takes_time:
                detector.update(x, time=self._latest)
            else:
                detector.update(x)
        except BaseException as error:  # a panic in Rust is no Exception
            if is_lack_of_reading(error, x):
                self.drift_detected &= self.is_level
                self._seen += 1
                return None
            self._fail(error)
            self._note(_MISSING)
            raise
        if detector.drift_detected:
            if not (self.is_level and self.drift_detected):
                return self._note(RAISE if self.is_level else ALARM)
        elif self.drift_detected:
            if self.is_level:
                return self._note(CLEAR)
            self.drift_detected = False
        self._seen += 1
        return None

    def mark_change(self, at: Place | None = None, kind: str | None = None) -> None:
        """Says that `at`, by default the next sample, is the first changed one."""
        self._mark(at, True, kind)

    def mark_recovery(self, at: Place | None = None) -> None:
        """Says that `at`, by default the next sample, is the first normal one again."""
        self._mark(at, False, None)

    def unmark(self, at: Place) -> None:
        with self._lock:
            edits.unmark(self._flush(), 0, self._tick(at))

    @property
    def scores(self) -> Scores:
        (scores,) = self.snapshot().values()
        return scores

    def snapshot(self, recent: bool = False) -> Snapshot:
        """As `Monitor.snapshot`, with the detector under its class's name."""
        if not self._seen and self._clones_ran():
            raise ValueError(
                "this detector has seen no sample, but its clones have: a model such as ARF clones "
                "its detector and discards the clones. Use kmstream.Pooled in place of Monitored."
            )
        with self._lock:
            taken = snapshot.take(self._flush(), self._setups, [self._failed], recent)
        return taken.traced(self._trace)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def clone(
        self, new_params: dict[str, object] | None = None, include_attributes: bool = False
    ) -> Self:
        if include_attributes and new_params:
            raise ValueError("the counts so far hold only for the parameters that gave them")
        clone: Self = copy.deepcopy(self) if include_attributes else super().clone(new_params)
        if not self._seen and len(self._clones) < _KEPT_CLONES:
            self._clones += (clone,)
        return clone

    def _clones_ran(self) -> bool:
        return any(it._seen or it._clones_ran() for it in self._clones)

    @property
    def _wrapped(self) -> Detector:
        return self._running.current if type(self._running) is Restarting else self._running

    def __reduce__(self) -> tuple[object, ...]:
        with self._lock:
            state = vars(self) | {"_lock": None, "_ledger": storage.dump(self._flush())}
            return object.__new__, (plain(type(self)),), cloudpickle.dumps(state)  # for lambdas

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickles.loads(state), _lock=fork_safe_lock())
        vars(self).pop("_used", None)  # from format 2
        stored: Any = self._ledger
        if names := vars(self).pop("_fingerprints", None):  # from 0.1.0
            self._setups, stored = (
                dict.fromkeys(names, setup_of(self.detector)),
                storage.dump(stored),
            )
            self._run(self._running if self._running is self.detector else self._running.current)
            self.drift_detected &= not self.is_level  # its alarms were pulses, so none stands
        facts, arrays = stored
        self._ledger = storage.restore(self.settings, facts, arrays, [0])
        self.__class__ = forwarding(type(self), self.detector, _OWN)

    def _admits(self, time: Place | None) -> bool:
        """Notes a sample's time, unless it is too old."""
        if not self._timed:
            raise ValueError('samples carry times only with clock="time"')
        if type(time) is not float or not self._latest <= time < clock.LATEST:
            time = clock.checked_seconds(time)
            if time < self._latest and not admit_older(self._flush(), 0, clock.time_tick(time)):
                self.drift_detected &= self.is_level
                return False
        if len(self._times) >= _BATCH:
            self._flush()
        self._latest = time
        self._times[self._seen] = time
        return True

    def _is_present(self, x: object) -> bool:
        try:
            return samples.sample(x) is not None
        except TypeError:  # not one of ours, such as text: the detector may know what to do with it
            return True

    def _fail(self, error: BaseException) -> None:
        self._failed = self._failed[0] + 1, f"{type(error).__name__}: {error}"

    def _note(self, signal: int) -> None:
        try:
            self._noted.append((self._seen, signal))
            self._seen += 1
        except BaseException:  # Ctrl-C between the two must not pin the signal on the next sample
            if self._noted and self._noted[-1][0] == self._seen:
                self._noted.pop()
            raise
        if signal != _MISSING or not self.is_level:
            self.drift_detected = signal in (ALARM, RAISE)
        if len(self._noted) >= _BATCH:
            self._flush()

    def _trace(self, detector: str) -> Trace:
        with self._lock:
            return trace(self._flush(), 0, self._ledger.log.started(), {0: 0})

    def _flush(self) -> Ledger:
        with self._lock:
            self._ledger.check_sound()
            if (seen := self._seen) > self._flushed:
                with self._ledger.editing():
                    self._hand_over(self._flushed, seen)
            return self._ledger

    def _hand_over(self, start: int, stop: int) -> None:
        noted, taken, self._flushed = self._noted, [], stop
        while noted and noted[0][0] < stop:
            taken.append(noted.popleft())
        at, codes = np.array(taken, np.int64).reshape(-1, 2).T
        missing, alarms, codes = (
            at[codes == _MISSING],
            at[codes != _MISSING],
            codes[codes != _MISSING],
        )
        if self._ledger.rules.first_only:
            alarms = alarms[: 1 - len(self._ledger.log.signals[0])]
        if self._timed:
            ends = np.arange(start, stop)
        else:  # only where something happened, however many samples lie between
            before = missing[missing > start] - 1
            ends = np.unique(np.concatenate([alarms, missing, before, [stop - 1]]))
        present = ~np.isin(ends, missing)
        signals = ends.searchsorted(alarms), np.zeros_like(alarms), codes[: len(alarms)]
        if self._timed:
            ticks = clock.time_ticks(list(map(self._times.pop, range(start, stop))))
            self._ledger.add_samples(np.zeros_like(ends), present, ticks, signals)
        else:
            self._ledger.add_stretches(0, ends, present, signals)

    def _tick(self, at: Place) -> int:
        return clock.time_tick(at) if self._timed else clock.index_tick(at)

    def _mark(self, at: Place | None, change: bool, kind: str | None) -> None:
        position = None if at is None else self._tick(at)
        with self._lock:
            ledger = self._flush()
            edits.check_kinds(ledger, {kind})
            if position is not None:
                edits.check_label(ledger, 0, position)
            edits.mark(ledger, 0, position, change, edits.kind_number(ledger, kind))
