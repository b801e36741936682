"""A recording, which every input becomes, and the running of detectors on it."""

import shutil
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kmstream import kept
from kmstream.compiled import Bools, Floats, Ints
from kmstream.detectors.readings import Readings
from kmstream.detectors.steps.outlier import Memory, remembering
from kmstream.evaluation.choice import Templates, for_sensors
from kmstream.evaluation.keywords import Tick, no_tick
from kmstream.inputs.alarms import PULSE, STANDS, LoggedAlarms
from kmstream.inputs.samples import CHANGED, NORMAL, Chunk, Labels
from kmstream.monitor import Monitor, Name, Settings, tracker_of

LOG_DETECTOR = "alarms"  # the name under which a log's alarms are scored
NO_LABELS = Labels(*np.zeros((4, 0), np.int64))


class Scratch:
    """The folder in which samples wait.

    It stays for as long as a recording refers to it, since a result may run its detectors again.
    An error inside its `with` block deletes it at once.
    """

    def __init__(self) -> None:
        self._path = mkdtemp(prefix="kmstream-")
        self.scores: Memory = {}  # from users' models, which are too slow to ask again each round
        weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self._path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        if error_type:
            shutil.rmtree(self._path, ignore_errors=True)


class AlarmLog(NamedTuple):
    """Each stream is watched from its own `since` up to `until`, in epoch microseconds."""

    alarms: LoggedAlarms  # in order of their streams
    since: Ints
    until: int

    def of_stream(self, stream: int) -> tuple[Ints, Ints]:
        """When the stream's alarms were raised, and when they were cleared."""
        rows = slice(*self.alarms.streams.searchsorted([stream, stream + 1]))
        return self.alarms.raised[rows], self.alarms.cleared[rows]


@dataclass(frozen=True)
class Recording:
    """Labelled streams, with either their samples or a log of their alarms.

    A stream is a number, which indexes `streams`, `lengths`, `last_chunk` and `group_of`.
    """

    settings: Settings
    scratch: Scratch
    streams: list[str]  # their names
    columns: Sequence[str]  # the sensors' names
    labels: Labels
    kinds: list[str]
    lengths: Ints  # samples, or the rows of a log
    chunks: Iterable[Chunk] = ()  # on disk, so they can be read again and by other processes
    last_chunk: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    groups: Sequence[str] = ()
    group_of: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # -1 for no group
    holds_dicts: bool = False  # A daemon's samples may be dicts, with `columns` as their keys.
    holds_vectors: bool = False  # These samples came with no names, and detectors get them so.
    unscored: float = 0  # of each stream's start, where `skip` cannot say that
    live_names: Mapping[str, Name] = field(default_factory=dict)  # where `streams` differ from them
    log: AlarmLog | None = None
    fit: "Recording | None" = None  # normal data that came with it, only to learn from
    holdout: "Recording | None" = None  # data that came with it, only to check the pick on

    def with_rules(self, **rules: float) -> Self:
        return replace(self, settings=replace(self.settings, **rules))  # type: ignore[arg-type]

    def scored_from(self, age: float) -> Self:
        """Leaves out this much of each stream's start, or `skip` if that is more."""
        if self.settings.running:  # Then `skip` would apply again after each stop.
            return replace(self, unscored=max(age, self.unscored))
        return self.with_rules(skip=max(age, self.settings.skip))

    def key(self, column: str) -> str | int:
        """What a `Column` takes, to choose this sensor."""
        return self.columns.index(column) if self.holds_vectors else column

    def samples(self, values: Floats) -> Floats | Readings:
        """A chunk's values as a daemon would get them: several sensors go by their names."""
        if values.ndim == 1 or len(self.columns) == 1 or self.holds_vectors:
            return values
        return Readings(self.columns, values)

    def number_chunks(self) -> Iterator[Chunk]:
        """The chunks with any dicts as vectors, for fitting and drawing."""
        for chunk in self.chunks:
            if self.holds_dicts:
                readings = kept.by_name(chunk.values.tolist())
                blank = np.full(len(chunk.values), np.nan)
                vectors = np.column_stack([readings.get(key, blank) for key in self.columns])
                chunk = chunk._replace(values=vectors)
            yield chunk

    def kinds_of(self, states: Ints) -> Any:
        """Each state's kind, or None. The states above CHANGED are the kinds."""
        return np.array([None] * (CHANGED + 1) + self.kinds)[states]

    def positions(self, at: Ints) -> NDArray[np.int64 | np.datetime64]:
        """Indices or epoch microseconds, as a monitor takes them."""
        return at.view("datetime64[us]") if self.settings.timed else at


def run(
    recording: Recording, templates: Templates, tick: Tick = no_tick, shard: Bools | None = None
) -> Monitor:
    """Feeds a new monitor with the recording, or with only the streams that `shard` marks."""
    if shard is None:
        shard = np.ones(len(recording.streams), bool)
    if not recording.holds_dicts:
        templates = for_sensors(templates, recording.columns)
    monitor = Monitor(templates, **recording.settings.keywords())
    if recording.unscored:
        tracker_of(monitor).leave_out_first(recording.unscored)
    # A random detector must be seeded by the stream's name, as it would be live.
    names = [recording.live_names.get(name, name) for name in recording.streams]
    tracker_of(monitor).seed_by(lambda streams: [names[int(stream)] for stream in streams])
    _mark_shared(monitor, recording, shard)
    if recording.log:
        _feed_alarms(monitor, recording, recording.log, np.flatnonzero(shard), tick)
    else:
        with remembering(recording.scratch.scores):
            _feed_samples(monitor, recording, shard, tick)
    return monitor


def _feed_samples(monitor: Monitor, recording: Recording, shard: Bools, tick: Tick) -> None:
    settings, unstarted = recording.settings, shard.copy()
    done, total = 0, recording.lengths[shard].sum()
    for number, chunk in enumerate(recording.chunks):
        wanted = shard[chunk.streams]
        if not wanted.any():
            continue
        part = chunk if wanted.all() else chunk.part(np.flatnonzero(wanted))
        streams, least = part.streams, part.streams.min()
        seen = np.flatnonzero(np.bincount(streams - least)) + least  # quicker than np.unique
        _introduce(monitor, recording, seen[unstarted[seen]])
        unstarted[seen] = False
        monitor.update_many(
            streams,
            recording.samples(part.values),
            recording.positions(part.times) if settings.timed else None,
            running=part.running > 0 if settings.running else None,
        )
        # On the sample clock, ending a stream would release all that label_delay holds back.
        if settings.timed or not settings.label_delay:
            monitor.end_many(seen[recording.last_chunk[seen] == number])
        done += len(streams)
        tick(done / total)


def _feed_alarms(
    monitor: Monitor, recording: Recording, log: AlarmLog, streams: Ints, tick: Tick
) -> None:
    _introduce(monitor, recording, streams)
    for done, stream in enumerate(streams.tolist(), 1):
        raised, cleared = log.of_stream(stream)
        pairs: Floats = np.column_stack([raised, cleared])[cleared > PULSE] / 1e6
        monitor.record(stream, {LOG_DETECTOR: pairs}, (log.since[stream] / 1e6, log.until / 1e6))
        if len(pulses := raised[cleared == PULSE] / 1e6):
            monitor.record(stream, {LOG_DETECTOR: pulses})
        if standing := [(at, None) for at in raised[cleared == STANDS] / 1e6]:
            monitor.record(stream, {LOG_DETECTOR: standing})
        monitor.end(stream)
        tick(done / len(streams))


def _mark_shared(monitor: Monitor, recording: Recording, shard: Bools) -> None:
    """They need no end, since each stream's own recovery ends them there."""
    labels = recording.labels
    changes = labels.part((labels.shared > 0) & shard[labels.streams])
    changes = changes.part(np.argsort(changes.shared, kind="stable"))
    numbers, firsts, counts = np.unique(changes.shared, return_index=True, return_counts=True)
    for number, first, count in zip(numbers, firsts, counts, strict=True):
        streams, at, states, _ = changes.part(np.arange(first, first + count))
        start, kind = recording.positions(at)[0], recording.kinds_of(states.max())
        monitor.mark_incident(streams.tolist(), start, kind=kind, id=str(number))


def _introduce(monitor: Monitor, recording: Recording, streams: Ints) -> None:
    """Groups and labels come before a stream's samples, so that none is too old for `history`."""
    if recording.groups:
        for stream, group in zip(streams.tolist(), recording.group_of[streams], strict=True):
            if group >= 0:
                monitor.assign(stream, recording.groups[group])
    starts, stops = recording.labels.streams.searchsorted([streams, streams + 1])
    counts = stops - starts
    rows = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    rows = rows[recording.labels.shared[rows] == 0]
    if len(rows):
        owners, at, states, _ = recording.labels.part(rows)
        kinds = recording.kinds_of(states) if recording.kinds else None
        monitor.mark_many(owners, recording.positions(at), states != NORMAL, kinds)
