"""Many detectors on many streams. This is what users call; the `Tracker` inside does the work."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from operator import methodcaller
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np

from kmstream.detectors.naming import named
from kmstream.monitor import review, storage
from kmstream.monitor.batch import Applied, Batch
from kmstream.monitor.edits import Edit, OutsideAlarm
from kmstream.monitor.feeding import Alarms
from kmstream.monitor.review import Incident, Timeline
from kmstream.monitor.rows import Name, checked_name
from kmstream.monitor.samples import AnyColumn, Table, read_samples
from kmstream.monitor.shared import Names
from kmstream.monitor.snapshot import Snapshot
from kmstream.monitor.streams import Which
from kmstream.monitor.tracker import Tracker
from kmstream.runs.clock import Length, Place
from kmstream.runs.outcomes import ALARMED
from kmstream.runs.queries import Runs
from kmstream.runs.settings import Settings
from kmstream.runs.trace import Miss, Noise, Trace

if TYPE_CHECKING:
    from os import PathLike

Detectors = Mapping[str, object] | Sequence[object]


class Monitor:
    """Runs each detector on each stream, and keeps their KM-ARL and KM-ADD current.

    `detectors` maps names to templates: detectors to copy, or functions that make one. Those in a
    list are named by their classes. Lengths are samples; with `clock="time"` they are seconds,
    timedeltas or text such as "30d".

    clock: "sample", or "time" for samples and labels that carry times.
    max_gap: on the time clock, a longer time between two readings is an outage, and is not watched.
    changes: a "fault" lasts until its recovery; a "shift" is the new normal once detected.
    runs: "all" follows a stream for ever; "first" stops at each detector's first alarm.
    max_delay: a change not detected with at most this delay is missed.
    settle: this much after a return to normal counts for nothing.
    lead: this much before a change is not clean, and an alarm in it detects the change.
    skip: this much at the start of each stream counts for nothing.
    running: a condition such as "rpm>100". Only while it holds on its sensor's last reading is a
        stream watched, and do detectors get samples. `skip` then applies after each start.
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
        detectors: Detectors,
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
        running: str | None = None,
    ) -> None:
        rules: dict[str, Any] = {
            "clock": clock,
            "max_gap": max_gap,
            "changes": changes,
            "runs": runs,
            "max_delay": max_delay,
            "settle": settle,
            "history": history,
            "window": window,
            "label_delay": label_delay,
            "lead": lead,
            "skip": skip,
            "running": running,
        }
        self._tracker = Tracker(storage.empty(_by_name(detectors), Settings(**rules)))

    @property
    def settings(self) -> Settings:
        return self._tracker.settings

    @property
    def detectors(self) -> Mapping[str, Any]:
        return MappingProxyType(self._tracker.contents.templates)

    # Samples

    def update(self, stream: Name, x: object, time: Place | None = None) -> tuple[str, ...]:
        """Takes one sample: a number, a vector or a dict. Returns the detectors that alarmed."""
        return self._tracker.feeder.feed_one(stream, x, time)

    def update_many(
        self,
        streams: Name | AnyColumn,
        values: AnyColumn | Table,
        times: AnyColumn | None = None,
        *,
        indices: AnyColumn | None = None,
        running: AnyColumn | None = None,
    ) -> Alarms:
        """Takes samples of interleaved streams, all or none. `streams` may be a single name.

        `values` may be a table, whose rows are dict samples: a data frame, or a dict of columns.

        On the sample clock, `indices` numbers them: a skipped index is a missing sample, and one
        that has been passed is dropped. `running` says for each sample whether the monitor's
        condition holds, where the samples themselves lack its sensor.
        """
        samples = read_samples(streams, values, times, indices, self.settings.timed)
        if running is not None:
            flags = np.asarray(running)
            if not self.settings.running:
                raise ValueError("running= needs a monitor with the setting running")
            if flags.shape != samples.present.shape or not np.isin(flags, (0, 1)).all():
                raise ValueError("running= needs True or False for each sample")
            samples = samples._replace(running=flags.astype(bool))
        feeder = self._tracker.feeder
        with self._tracker.lock:
            feeder.check(samples)
            return feeder.alarms(feeder.feed(samples))

    def check_many(
        self, streams: Name | AnyColumn, values: AnyColumn | Table, times: AnyColumn | None = None
    ) -> None:
        """Raises what `update_many` would raise, and changes nothing."""
        samples = read_samples(streams, values, times, None, self.settings.timed)
        with self._tracker.lock:
            self._tracker.feeder.check(samples)
            self._tracker.streams.rows.unknown(samples.names)  # this refuses a bad name

    def apply(self, batch: Batch, max_streams: int | None = None) -> Applied:
        """Takes samples and edits as if one by one; or raises a RowError, and changes nothing.

        A batch is refused if it would open streams past `max_streams`, even if it ends others.
        """
        return self._tracker.apply(batch, max_streams)

    def advance(self, time: Place) -> None:
        """Moves `window` and `label_delay` on to this time, which otherwise only samples do."""
        if not self.settings.timed:
            raise ValueError('time passes only with clock="time"')
        streams = self._tracker.streams
        with streams.lock:
            streams.ledger.now = max(streams.ledger.now, streams.tick(time))

    # Streams

    def __contains__(self, stream: object) -> bool:
        return stream in self._tracker.streams.rows.open

    def streams(self) -> list[Name]:
        """The names of the open streams."""
        with self._tracker.lock:
            return list(self._tracker.streams.rows.open)

    def unknown_streams(self, among: Iterable[Name] | None = None) -> dict[Name, list[Name]]:
        """The streams that have been named but have had no sample, with the nearest that have.

        A label for a mistyped name waits there for ever. Only the first ten get nearest names.
        """
        return review.unknown_streams(self._tracker.streams, among)

    def assign(self, stream: Name, group: str) -> None:
        """Puts an open or new stream, with its runs so far, in a group."""
        self._tracker.edit(Edit("group", stream, name=group))

    def check_assign(self, stream: Name, group: str) -> None:
        """Raises what `assign` would raise, and changes nothing."""
        self._tracker.check(Edit("group", stream, name=group))

    def end(self, stream: Name) -> None:
        """Ends a stream and frees its detectors. The last `history` ended streams take labels."""
        self.end_many([stream])

    def end_many(self, streams: Iterable[Name]) -> None:
        given = streams.tolist() if isinstance(streams, np.ndarray) else streams
        names = list(map(checked_name, [given] if isinstance(given, str) else given))
        with self._tracker.lock:
            self._tracker.streams.end(names)
            self._tracker.streams.forget_old()

    # Labels

    def mark_change(
        self, stream: Name, at: Place | None = None, kind: str | None = None, *, which: Which = None
    ) -> None:
        """Says that `at`, by default the next sample, is the first changed one."""
        self._tracker.edit(Edit("change", stream, at, kind, which=which))

    def mark_recovery(self, stream: Name, at: Place | None = None, *, which: Which = None) -> None:
        """Says that `at`, by default the next sample, is the first normal one again."""
        self._tracker.edit(Edit("recovery", stream, at, which=which))

    def mark_many(
        self,
        streams: Name | AnyColumn,
        at: AnyColumn,
        changes: bool | AnyColumn = True,
        kinds: str | AnyColumn | None = None,
        *,
        which: Which = None,
    ) -> None:
        """Many labels, all or none: changes, or recoveries where `changes` is false."""
        with self._tracker.lock:
            commit = self._tracker.editor.prepare_labels(streams, at, changes, kinds, which)
            commit()

    def unmark(self, stream: Name, at: Place, *, which: Which = None) -> None:
        """Withdraws the labels at `at`, if there are any."""
        self._tracker.edit(Edit("withdraw", stream, at, which=which))

    def check_label(self, stream: Name, at: Place | None, kind: str | None = None) -> None:
        """Raises what a label there would raise, and changes nothing."""
        self._tracker.check(Edit("change", stream, at, kind))

    # Incidents

    def mark_incident(
        self,
        stream: Name | Names,
        start: Place,
        end: Place | None = None,
        kind: str | None = None,
        id: str | None = None,
        *,
        which: Which = None,
    ) -> str:
        """Adds an incident, or replaces the stream's one with this id. Returns the id.

        With no id it replaces the one with this start, if there is one.

        A list of names and patterns, such as `["api-*"]`, makes one incident that those streams
        share: the first raise on any of them detects it.
        """
        return self.mark_incidents([Incident(stream, start, end, kind, id)], which=which)[0]

    def mark_incidents(self, incidents: Iterable[Incident], *, which: Which = None) -> list[str]:
        """Many incidents, as if one by one, but all or none. Plain tuples will do."""
        edits = [
            Edit("incident", stream, start, kind, end, id=id_, which=which)
            for stream, start, end, kind, id_ in starmap(Incident, incidents)
        ]
        with self._tracker.lock:
            commit = self._tracker.editor.prepare_incidents(edits)
            return commit() or []

    def withdraw_incident(self, stream: Name | Names, id: str, *, which: Which = None) -> None:
        """With a list of streams, it withdraws the shared incident that has this id."""
        self._tracker.edit(Edit("withdraw_incident", stream, id=id, which=which))

    def incidents(
        self, stream: Name | None = None, *, last: int | None = None, which: Which = None
    ) -> list[Incident]:
        """The incidents and changes in history, by their starts. Any with no end come last.

        `last` keeps only so many from the end of that list.
        """
        return review.incidents(self._tracker.streams, stream, last, which)

    # Alarms

    def record(
        self,
        stream: Name,
        alarms: Mapping[str, Iterable[OutsideAlarm]],
        watched: tuple[Place, Place] | None = None,
    ) -> None:
        """Records alarms of `External` detectors, in any order; repeats count once.

        A pulse is one place. An alarm that stands is a pair, (raised, cleared): None for a clear
        that is yet to come, or for the raise of a clear that comes alone. Many alarms are quickest
        as an array, of places or of pairs.

        They must lie in what the stream's samples have covered. With no samples, `watched` gives
        the span: indices from start up to stop, or times from start to stop.
        """
        with self._tracker.lock:
            commit = self._tracker.editor.prepare_record(stream, alarms, watched)
            commit()

    def check_record(
        self,
        stream: Name,
        alarms: Mapping[str, Iterable[OutsideAlarm]],
        watched: tuple[Place, Place] | None = None,
    ) -> None:
        """Raises what `record` would raise, and changes nothing."""
        with self._tracker.lock:
            self._tracker.editor.prepare_record(stream, alarms, watched)

    def mark_false(self, stream: Name, start: Place, stop: Place, *, which: Which = None) -> None:
        """Records that someone saw the alarms from `start` to `stop`, and found nothing wrong."""
        self._tracker.edit(Edit("reviewed", stream, start, until=stop, which=which))

    def unmark_false(self, stream: Name, start: Place, stop: Place, *, which: Which = None) -> None:
        """Withdraws the verdicts that lie between `start` and `stop`."""
        self._tracker.edit(Edit("unreviewed", stream, start, until=stop, which=which))

    # Scores, and the history behind them

    def snapshot(self, recent: bool = False) -> Snapshot:
        """Each detector's scores: for all time, or for the last `window`."""
        return self._tracker.snapshot(recent).traced(self.trace, self._tracker.exposure)

    def timeline(self, stream: Name) -> Timeline:
        """The alarms and labels in the history of the open, or last ended, stream of this name."""
        return review.timeline(self._tracker.streams, stream)

    def trace(self, detector: str, stream: Name | None = None) -> Trace:
        """What became of each alarm and each change that history holds, as tables.

        By default it covers all streams; with a name, the open or last ended one.
        """
        return review.trace_of(self._tracker.streams, detector, stream)

    def runs(self, detector: str) -> tuple[Runs, Runs]:
        """The clean runs and the delays that history holds, with their streams' numbers."""
        trace = self.trace(detector)
        clean, changes = trace.clean, trace.changes
        return (
            Runs(clean.stream, clean.duration, clean.outcome == ALARMED),
            Runs(changes.stream, changes.delay, changes.outcome == ALARMED),
        )

    def noisiest(self, detector: str, top: int = 10) -> list[Noise]:
        """The streams with the most false alarms in their history."""
        return self.trace(detector).noisiest(top)

    def missed(self, detector: str) -> list[Miss]:
        """The changes in history that the detector missed, earliest first."""
        return self.trace(detector).misses()

    # Saving

    def checkpoint(self) -> dict[str, bytes]:
        """The whole state, as named parts. Counts and labels are plain data."""
        with self._tracker.frozen() as parts:
            return dict(parts)

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        detectors: Detectors | None = None,
        **rules: Any,
    ) -> Self:
        """A monitor from a checkpoint that you trust: detectors' states are pickles.

        Of `detectors`, those with the name and parameters of a stored one keep its history, and
        the others start now. A stored one that is left out has its history again if it is given at
        a later restore. One whose state cannot be read has its open runs censored.

        `rules` change any setting but `clock`, `max_gap`, `runs`, `running`, and with that `skip`.
        The runs that history holds are then counted again, and the log says what was too old.
        """
        if rules.get("history", 0) is None:
            del rules["history"]
        monitor = cls.__new__(cls)
        templates = None if detectors is None else _by_name(detectors)
        monitor._tracker = Tracker.restore(parts, templates, rules)
        return monitor

    def save(self, path: "str | PathLike[str]") -> None:
        """Writes a checkpoint to a file, atomically."""
        from kmstream import checkpoint

        with self._tracker.frozen() as parts:
            checkpoint.write(path, parts)

    @classmethod
    def load(
        cls,
        path: "str | PathLike[str]",
        detectors: Detectors | None = None,
        **rules: Any,
    ) -> Self:
        """`restore`, from a file that `save` or the daemon wrote."""
        from kmstream import checkpoint

        with checkpoint.opened(path) as parts:
            return cls.restore(parts, detectors, **rules)

    def __reduce__(self) -> tuple[object, ...]:
        # cloudpickle would store the code of a bound `restore`, which a later release cannot run.
        return methodcaller("restore", self.checkpoint()), (type(self),)


def _by_name(detectors: Detectors) -> Mapping[str, object]:
    if isinstance(detectors, list | tuple):
        return named(detectors)
    return cast(Mapping[str, object], detectors)


def tracker_of(monitor: Monitor) -> Tracker:
    """Opens a monitor to the other packages of kmstream."""
    return monitor._tracker


def monitor_of(tracker: Tracker) -> Monitor:
    monitor = Monitor.__new__(Monitor)
    monitor._tracker = tracker
    return monitor
