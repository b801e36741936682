"""Many detectors on many streams."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self

from kmstream.capacity import MAX_DETECTORS
from kmstream.compiled import Ints
from kmstream.detectors import External
from kmstream.detectors.readings import guarded
from kmstream.monitor import backfill, samples, snapshot, storage
from kmstream.monitor.batching import BatchedStreams
from kmstream.monitor.rows import Name
from kmstream.monitor.samples import Values
from kmstream.monitor.snapshot import Snapshot
from kmstream.runs import clock
from kmstream.runs.clock import Length, Place
from kmstream.runs.ledger import Ledger
from kmstream.runs.log import Signals
from kmstream.runs.settings import Settings
from kmstream.signals import is_alarm

if TYPE_CHECKING:
    from os import PathLike

_TURN = 2**14  # streams that a reader counts before the writer has its turn


class Monitor(BatchedStreams):
    """Runs each detector on each stream, and keeps their KM-ARL and KM-ADD current.

    `detectors` maps names to templates: detectors to copy, or functions that make one. Lengths are
    samples; with `clock="time"` they are seconds, timedeltas or text such as "30d".

    clock: "sample", or "time" for samples and labels that carry times.
    max_gap: on the time clock, a longer silence is an outage and is not counted as watched.
    changes: a "fault" lasts until its recovery; a "shift" is the new normal once detected.
    runs: "all" follows a stream for ever; "first" stops at each detector's first alarm.
    max_delay: a change not detected with at most this delay is missed.
    settle: this much after a return to normal counts for nothing.
    lead: this much before a change is not clean, and an alarm in it detects the change.
    skip: this much at the start of each stream counts for nothing.
    history: how far late labels reach: so many labels, ended streams, and alarms of each detector.
    window: what `snapshot(recent=True)` covers: seconds, or samples over all streams.
    label_delay: count only what is older than this, because its labels may be yet to come.

    A monitor is safe to use from several threads, and can be pickled at any moment.

    >>> from kmstream import Threshold
    >>> monitor = Monitor({"high": Threshold(abs, threshold=3)})
    >>> [monitor.update("pump-7", x) for x in [0, 4, 0, 0, 5]]
    [(), ('high',), (), (), ('high',)]
    >>> monitor.mark_change("pump-7", at=3)
    >>> scores = monitor.snapshot()["high"]
    >>> scores.false_alarms, scores.arl.mean, scores.add.mean
    (1, 2.0, 1.0)
    """

    def __init__(
        self,
        detectors: Mapping[str, object],
        *,
        clock: Literal["sample", "time"] = "sample",
        max_gap: Length | None = None,
        changes: Literal["fault", "shift"] = "fault",
        runs: Literal["all", "first"] = "all",
        max_delay: Length | None = None,
        settle: Length = 0,
        history: int = 10_000,
        window: Length | None = None,
        label_delay: Length | None = None,
        lead: Length = 0,
        skip: Length = 0,
    ) -> None:
        rules: Any = clock, max_gap, changes, runs, max_delay, settle, history, window, label_delay
        rules += lead, skip
        ledger = Ledger(Settings(*rules), len(checked_detectors(detectors)))
        self._start(storage.empty(detectors, ledger))

    def _start(self, contents: storage.Contents) -> None:
        templates = contents.templates
        external = [d for d, it in enumerate(templates.values()) if isinstance(it, External)]
        super().__init__(list(templates), external, contents.ledger, contents.rows)
        self._contents, self._banks = contents, contents.banks
        self._lets_readers_in = False
        self._names_of: Callable[[list[Name]], list[Name]] = list
        self._pause: Callable[[], None] | None = None
        self._timed = contents.ledger.rules.timed
        self._needs_indices = contents.banks.uses_time and not self._timed

    @property
    def detectors(self) -> Mapping[str, Any]:
        return MappingProxyType(self._contents.templates)

    def update(self, stream: Name, x: object, time: Place | None = None) -> tuple[str, ...]:
        """Takes one sample: a number, a vector or a dict. Returns the detectors that alarmed."""
        if type(x) is not float or x - x:  # only a finite float less itself is 0
            x = guarded(samples.sample(x))
        tick = clock.time_tick(time) if self._timed else None
        if tick is None and time is not None:
            raise ValueError('samples carry times only with clock="time"')
        with self._lock:
            row = self._rows.open.get(stream)
            if row is None:
                self.check_many(stream, [x], None if time is None else [time])
                row = self._row(stream)
            if tick is not None and self._inbox.drops(row, tick):
                return ()
            place = self._inbox.next_index(row) if self._needs_indices else tick
            signals = () if x is None else self._banks.update(row, x, place)
            self._inbox.add(row, x is not None, tick, signals)
        if not signals:
            return ()
        return tuple([self._names[d] for d, signal in signals if is_alarm(signal)])

    def snapshot(self, recent: bool = False) -> Snapshot:
        """Each detector's scores: for all time, or for the last `window`."""
        if self._pause:
            self._count_in_turns(self._pause)
        with self._lock:
            failures = self._banks.failures()
            taken = snapshot.take(self._inbox.flush(), self._contents.setups, failures, recent)
        return taken.traced(self.trace)

    def _count_in_turns(self, pause: Callable[[], None]) -> None:
        with self._lock:
            rows = self._inbox.flush().behind()
        for stop in range(_TURN, len(rows), _TURN):
            pause()  # a lock is not handed over to the thread that waits for it
            with self._lock:
                self._inbox.flush().catch_up(rows[stop - _TURN : stop])

    @property
    def awaiting_backfill(self) -> list[str]:
        """The detectors whose runs are not counted until a replay has caught up."""
        return [name for d, name in enumerate(self._names) if d in self._ledger.log.absent]

    @property
    def records(self) -> int:
        """How many signals and spans its history holds."""
        log = self._ledger.log
        return int(log.signals.lengths.sum() + log.spans.lengths.sum())

    def take_signals(self, replay: "Monitor") -> None:
        """Counts what the detectors that await a backfill have signalled in their replay so far."""
        steps = backfill.hand_over(self._contents, replay._contents)
        while True:
            with self._lock, self._release().editing():
                if next(steps, steps) is steps:
                    return
            if self._pause:
                self._pause()

    def adopt(self, replay: "Monitor") -> None:
        """Ends a backfill whose replay has caught up. No sample may come meanwhile."""
        with self._lock, self._release().editing():
            backfill.finish(self._contents, replay._contents)

    def checkpoint(self) -> dict[str, bytes]:
        """The whole state, as named parts. Counts and labels are plain data."""
        with self.frozen() as parts:
            return dict(parts)

    @contextmanager
    def frozen(self) -> Iterator[Iterable[tuple[str, bytes]]]:
        """The parts of a `checkpoint` one at a time, in little memory. Other threads wait."""
        with self._lock:
            self._inbox.flush()
            yield storage.dump(self._contents)

    def promise_one_writer(self, pause: Callable[[], None]) -> None:
        """One thread alone will change or save this monitor, and only through `apply`.

        Others can then read it while a Python detector is busy, and may see part of a batch. In
        turn, they `pause` for it now and then as they count a large fleet.
        """
        self._pause = pause
        self._lets_readers_in = any(map(storage.runs_python, self.detectors.values()))

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        detectors: Mapping[str, object] | None = None,
        **rules: Any,
    ) -> Self:
        """A monitor from a checkpoint that you trust: detectors' states are pickles.

        Of `detectors`, those with the name and parameters of a stored one keep its history, and
        the others start now. A stored one that is left out has its history again if it is given at
        a later restore. One whose state cannot be read has its open runs censored.

        `rules` change any setting but `clock`, `max_gap` and `runs`. The runs that history holds
        are then counted again, and the log says what was too old for that.
        """
        wanted = None if detectors is None else checked_detectors(detectors)
        if rules.get("history", 0) is None:
            del rules["history"]
        return cls.of(storage.load(parts, wanted, rules))

    @classmethod
    def of(cls, contents: storage.Contents) -> Self:
        monitor = cls.__new__(cls)
        monitor._start(contents)
        return monitor

    def save(self, path: "str | PathLike[str]") -> None:
        """Writes a checkpoint to a file, atomically."""
        from kmstream import checkpoint

        with self.frozen() as parts:
            checkpoint.write(path, parts)

    @classmethod
    def load(
        cls,
        path: "str | PathLike[str]",
        detectors: Mapping[str, object] | None = None,
        **rules: Any,
    ) -> Self:
        """`restore`, from a file that `save` or the daemon wrote."""
        from kmstream import checkpoint

        with checkpoint.opened(path) as parts:
            return cls.restore(parts, detectors, **rules)

    def __reduce__(self) -> tuple[object, ...]:
        return self.restore, (self.checkpoint(),)

    def _check_values(self, values: Values, rows: Callable[[], Ints]) -> None:
        self._banks.check(values, rows)

    def _detect(self, rows: Ints, values: Values, ticks: Ints) -> Signals:
        if not self._lets_readers_in:
            return self._banks.update_many(rows, values, ticks)
        self._lock.release()
        try:
            return self._banks.update_many(rows, values, ticks)
        finally:
            self._lock.acquire()

    def _opening(self, rows: Ints, names: list[Name]) -> None:
        self._banks.open(rows, self._names_of(names))

    def _closed(self, row: int) -> None:
        self._banks.close(row)


def checked_detectors(detectors: Mapping[str, object]) -> Mapping[str, object]:
    if not isinstance(detectors, Mapping) or not all(isinstance(name, str) for name in detectors):
        raise TypeError('give detectors by name, as in Monitor({"adwin": drift.ADWIN()})')
    if not 1 <= len(detectors) <= MAX_DETECTORS:
        raise ValueError(f"a monitor takes 1 to {MAX_DETECTORS} detectors, not {len(detectors)}")
    return detectors
