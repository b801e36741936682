"""One detector on one stream, scored as it runs."""

import copy
import functools
import operator
from collections import deque
from contextlib import suppress
from math import isfinite
from typing import TYPE_CHECKING, Any, Self, Unpack

import cloudpickle
import numpy as np
from river import base

from kmstream import pickles
from kmstream.detectors import Restarting
from kmstream.detectors.blanks import feed
from kmstream.detectors.builtin.base import BuiltIn
from kmstream.detectors.setups import setup_of
from kmstream.detectors.templates import (
    Detector,
    Template,
    is_factory,
    is_level,
    maker,
    require_detector,
)
from kmstream.detectors.timing import Clock, attach
from kmstream.locks import fork_safe_lock
from kmstream.monitor import migration, samples, snapshot
from kmstream.monitor.running import holds_on
from kmstream.monitor.scores import Scores
from kmstream.monitor.sensors import Sensors
from kmstream.monitor.snapshot import Snapshot
from kmstream.runs import clock, edits, storage
from kmstream.runs.clock import Place
from kmstream.runs.inbox import admit_older
from kmstream.runs.ledger import NO_STOPS, NO_TICKS, Ledger
from kmstream.runs.settings import Condition, RuleKeywords, Settings
from kmstream.runs.trace import Trace, trace
from kmstream.signals import ALARM, CLEAR, RAISE

_BATCH = 4096  # The ledger gets the noted signals or times when there are this many.
_KEPT_CLONES = 8
_MISSING = -1  # This is noted in place of a signal, for a sample that the detector did not take.
_STOPPED, _MISSING_IN_STOP = -2, -3  # These are noted for a sample of a stream that is not running.
_INSTANCE_ATTRIBUTES = {"detector", "rules", "settings", "is_level"}  # These are not forwarded.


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

    drift_detected = False  # A plain attribute is faster to read than river's property.
    _clones: tuple["Monitored", ...] = ()  # the first few, to tell whether they ran in its place
    _is_running = False  # whether the condition held on its sensor's last reading

    def __new__(cls, detector: Template = None, *_: object, **rules: object) -> Self:
        wrapper: Self = super().__new__(_forwarding_class(cls, detector))
        return wrapper

    def __init__(self, detector: Template, **rules: Unpack[RuleKeywords]) -> None:
        self.detector, self.rules = detector, rules
        self.settings = Settings.from_keywords(**rules)
        self._timed, self._condition = self.settings.timed, self.settings.condition
        self._screens = self._timed or self._condition is not None
        self._running: Detector = detector() if is_factory(detector) else detector
        require_detector(self._running)
        self.is_level = is_level(self._running)
        self._takes_time = attach(self._running, Clock(self._timed, self.settings.max_gap))
        self._setups = {type(self._wrapped).__name__: setup_of(detector)}
        self._ledger = Ledger(self.settings, 1)
        self._ledger.reserve(1)
        self._sensors = Sensors([self._running], self.settings)
        self._lock = fork_safe_lock()
        self._failed: tuple[int, str | None] = (0, None)
        # An update takes no lock. It notes the sample's time and any signal, and only then adds the
        # sample to `_seen`. The ledger has the first `_flushed` samples.
        self._seen = self._flushed = 0
        self._noted: deque[tuple[int, int]] = deque()  # samples' indices, and their signals
        self._times: dict[int, float] = {}  # Keyed by index, they survive an update cut short.
        self._latest = clock.EARLIEST + 1.0

    def update(self, x: Any, time: Place | None = None) -> None:
        try:
            present = is_number = isfinite(x)
        except TypeError:
            present, is_number = is_present(x), False
        if time is not None or self._screens:
            if self._condition is None:
                if not self._admits(time):
                    return None
            elif not self._admits_running(self._condition, x, time):
                return None
        detector = self._running
        if not present:
            pass_over(detector)
            return self._note(_MISSING)
        try:
            if not is_number:
                self._note_readings(x, running=True)
                if not feed(detector, x, self._latest if self._takes_time else None):
                    self.drift_detected &= self.is_level
                    self._seen += 1
                    return None
            # A number needs none of the care that `feed` takes, and is spared the call.
            elif self._takes_time:
                detector.update(x, time=self._latest)
            else:
                detector.update(x)
        except BaseException as error:  # A panic in Rust is no Exception.
            self._failed = self._failed[0] + 1, f"{type(error).__name__}: {error}"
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
            counts = snapshot.take(
                self._flush(), self._setups, [self._failed], recent, self._sensors, {0: 0}
            )
        return counts.traced(self._trace)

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
        return any(clone._seen or clone._clones_ran() for clone in self._clones)

    @property
    def _wrapped(self) -> Detector:
        return self._running.current if type(self._running) is Restarting else self._running

    def __reduce__(self) -> tuple[object, ...]:
        with self._lock:
            state = vars(self) | {"_lock": None, "_ledger": storage.dump(self._flush())}
            state["_sensors"] = dict(self._sensors.dump())
            # The standard pickle would refuse a detector that holds a lambda.
            return object.__new__, (_written_class(type(self)),), cloudpickle.dumps(state)

    def __setstate__(self, pickled: bytes) -> None:
        state = migration.monitored_state(pickles.loads(pickled))
        facts, arrays = state["_ledger"]
        ledger = storage.restore(state["settings"], facts, arrays, [0])
        sensors = Sensors([state["_running"]], state["settings"])
        sensors.load(state["_sensors"])
        vars(self).update(state, _ledger=ledger, _sensors=sensors, _lock=fork_safe_lock())
        self.__class__ = _forwarding_class(type(self), self.detector)

    def _admits(self, time: Place | None) -> bool:
        """Notes a sample's time. Returns False if the sample is too old, and is dropped."""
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

    def _admits_running(self, condition: Condition, x: object, time: Place | None) -> bool:
        """Like `_admits`, but it also notes a sample that comes in a stop, and returns False."""
        holds = holds_on(condition, samples.sample(x))
        if (time is not None or self._timed) and not self._admits(time):
            return False
        if holds is not None:
            self._is_running = holds
        if not self._is_running:
            pass_over(self._running)
            self._note_readings(x, running=False)
            self._note(_STOPPED if is_present(x) else _MISSING_IN_STOP)
        return self._is_running

    def _note_readings(self, x: object, running: bool) -> None:
        tick = clock.time_tick(self._latest) if self._timed else self._seen
        with self._lock, suppress(TypeError):  # The detector may know samples of other types.
            self._sensors.take_one(0, samples.sample(x), tick, running)

    def _note(self, signal: int) -> None:
        try:
            self._noted.append((self._seen, signal))
            self._seen += 1
        except BaseException:  # Ctrl-C between the two must not pin the signal on the next sample.
            if self._noted and self._noted[-1][0] == self._seen:
                self._noted.pop()
            raise
        if signal >= 0 or not self.is_level:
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
        """Gives the ledger the samples with these indices."""
        self._flushed, noted = stop, []
        while self._noted and self._noted[0][0] < stop:
            noted.append(self._noted.popleft())
        indices, codes = np.array(noted, np.int64).reshape(-1, 2).T
        missing = indices[(codes == _MISSING) | (codes == _MISSING_IN_STOP)]
        in_stops = indices[(codes == _STOPPED) | (codes == _MISSING_IN_STOP)]
        signalled, codes = indices[codes >= 0], codes[codes >= 0]
        if self._ledger.rules.first_only:
            room = 1 - len(self._ledger.log.signals[0])
            signalled, codes = signalled[:room], codes[:room]
        if self._screens:
            ends = np.arange(start, stop)
        else:  # The ledger needs only the samples where something happened, and the last one.
            before_missing = missing[missing > start] - 1
            ends = np.unique(np.concatenate([signalled, missing, before_missing, [stop - 1]]))
        present = ~np.isin(ends, missing)
        signals = ends.searchsorted(signalled), np.zeros_like(signalled), codes
        if not self._screens:
            self._ledger.add_stretches(0, ends, present, signals)
            return
        ticks, stopped = NO_TICKS, np.isin(ends, in_stops) if self._condition else NO_STOPS
        if self._timed:
            ticks = clock.time_ticks(list(map(self._times.pop, range(start, stop))))
        self._ledger.add_samples(np.zeros_like(ends), present, ticks, signals, stopped)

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


def is_present(x: object) -> bool:
    try:
        return samples.sample(x) is not None
    except TypeError:  # It is no sample that kmstream knows, but the detector may know text, say.
        return True


def pass_over(detector: Detector) -> None:
    """Tells a detector's steps, if it has any, that a sample is missing."""
    if isinstance(detector, BuiltIn):
        detector.skip()


def _forwarding_class(kind: type[Monitored], detector: Template) -> Any:
    """A subclass with a property for each public attribute of the detector.

    A real `__getattr__` would slow every other attribute, and so each update by a third.
    """
    kind = _written_class(kind)
    template = detector.template if type(detector) is Restarting else detector
    try:  # This lists a copy's attributes, since listing them makes CPython slow at reading them.
        names = dir(maker(template)(0))
    except TypeError:
        names = dir(template)
    public = frozenset(name for name in names if not name.startswith("_"))
    return _subclass(kind, public - _INSTANCE_ATTRIBUTES - set(dir(kind)))


def _written_class(kind: type[Monitored]) -> Any:
    """The class as it was written, which is the one that a pickle can name."""
    return vars(kind).get("_written", kind)


@functools.lru_cache(maxsize=256)
def _subclass(kind: Any, names: frozenset[str]) -> Any:
    identity = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    properties = {name: _forwarded(name) for name in names}
    return type(kind)(kind.__name__, (kind,), identity | properties | {"_written": kind})


def _forwarded(name: str) -> property:
    return property(
        operator.attrgetter(f"_wrapped.{name}"),
        lambda wrapper, value: setattr(wrapper._wrapped, name, value),
    )
