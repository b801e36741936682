"""A recording, which every input becomes, and the running of detectors on it."""

import multiprocessing
import pickle
import shutil
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple, Self

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from kmstream import kept, survival
from kmstream.compiled import Bools, Floats, Ints
from kmstream.detectors import CUSUM, EWMA, Limit, PageHinkley, Score, ShiryaevRoberts
from kmstream.detectors.readings import Readings
from kmstream.detectors.setups import setup_of
from kmstream.detectors.steps.chain import Chain
from kmstream.evaluation.choice import Templates, for_sensors
from kmstream.evaluation.keywords import EvaluateKeywords, Tick, no_tick, ticker
from kmstream.export.results import snapshots_of
from kmstream.inputs.alarms import PULSE, STANDS, LoggedAlarms
from kmstream.inputs.options import option
from kmstream.inputs.samples import CHANGED, NORMAL, Chunk, Labels
from kmstream.monitor import Monitor, Name, Settings, Snapshot, tracker_of
from kmstream.runs.trace import Trace

LOG_DETECTOR = "alarms"  # the name under which a log's alarms are scored
NO_LABELS = Labels(*np.zeros((3, 0), np.int64))

_ALL_HISTORY = 10**12

# These rough costs, in seconds, only tell whether another process is worth starting.
_START_UP, _STREAM, _SAMPLE, _CHART_UPDATE, _OTHER_UPDATE = 2.0, 3e-6, 2e-8, 4e-9, 5e-7
_CHARTS = CUSUM, EWMA, Limit, PageHinkley, ShiryaevRoberts


class Scratch:
    """The folder in which samples wait.

    It stays for as long as a recording refers to it, since a result may run its detectors again.
    An error inside its `with` block deletes it at once.
    """

    def __init__(self) -> None:
        self._path = mkdtemp(prefix="kmstream-")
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
    if recording.log:
        _feed_alarms(monitor, recording, recording.log, np.flatnonzero(shard), tick)
    else:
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


def _introduce(monitor: Monitor, recording: Recording, streams: Ints) -> None:
    """Groups and labels come before a stream's samples, so that none is too old for `history`."""
    if recording.groups:
        for stream, group in zip(streams.tolist(), recording.group_of[streams], strict=True):
            if group >= 0:
                monitor.assign(stream, recording.groups[group])
    starts, stops = recording.labels.streams.searchsorted([streams, streams + 1])
    counts = stops - starts
    rows = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    if len(rows):
        owners, at, states = recording.labels.part(rows)
        kinds = None
        if recording.kinds:  # The states above CHANGED are the kinds.
            kinds = np.array([None] * (CHANGED + 1) + recording.kinds)[states]
        monitor.mark_many(owners, recording.positions(at), states != NORMAL, kinds)


class Trial:
    """The scores of some detectors on a recording, and the means to learn more of what they did.

    Scores need little memory, and may come from several processes. Questions about single alarms
    need one monitor that remembers them all. With `remember` that one is made at once, and gives
    the scores too. Otherwise detectors run again when such a question is asked.
    """

    def __init__(
        self, recording: Recording, templates: Templates, keywords: EvaluateKeywords, remember: bool
    ) -> None:
        self.recording, self.templates = recording, templates
        self._monitor: Monitor | None = None
        tick = ticker(keywords, "Detecting")
        if remember or keywords.get("bootstrap") or keywords.get("worst"):
            snapshot, self.recent = snapshots_of(self.monitor(tick))
        else:
            snapshot, self.recent = _snapshots(recording, templates, keywords.get("jobs"), tick)
        # The scores must name the detectors as they were given, with any Column that was dropped.
        setups = dict(snapshot.setups)
        for name, template in templates.items():
            if type(template) is Chain:
                setups[name] = setup_of(template)
        self.snapshot = replace(snapshot, setups=setups).traced(self._trace)
        self.bootstrap = None
        if keywords.get("bootstrap"):
            self.bootstrap = self._resampled(ticker(keywords, "Resampling"))

    def monitor(self, tick: Tick = no_tick) -> Monitor:
        """The monitor that remembers every alarm. Its streams go by their numbers."""
        if self._monitor is None:
            self._monitor = self._remembering(self.templates, tick)
        return self._monitor

    def _remembering(self, templates: Templates, tick: Tick = no_tick) -> Monitor:
        return run(self.recording.with_rules(history=_ALL_HISTORY), templates, tick)

    def _trace(self, name: str) -> Trace:
        monitor = self._monitor or self._remembering({name: self.templates[name]})
        trace = monitor.trace(name)
        names = {row: self.recording.streams[int(stream)] for row, stream in trace.names.items()}
        return trace._replace(names=names)

    def _resampled(self, tick: Tick) -> dict[str, tuple[survival.Bootstrap, survival.Bootstrap]]:
        bootstraps = {}
        for name in self.templates:
            clean, delays = self.monitor().runs(name)
            bootstraps[name] = survival.bootstrap(*clean), survival.bootstrap(*delays)
            tick(len(bootstraps) / len(self.templates))
        return bootstraps


def _snapshots(
    recording: Recording, templates: Templates, jobs: int | None, tick: Tick
) -> tuple[Snapshot, Snapshot | None]:
    """The scores, and the recent ones if there is a window. Processes share out the streams."""
    if recording.settings.window or recording.settings.label_delay:
        jobs = 1  # With these rules, a stream's runs depend on the other streams.
    first, *others = _shards(recording.lengths, jobs or _useful_jobs(recording, templates))
    if not others:
        return snapshots_of(run(recording, templates, tick))
    import loky

    # loky's processes are not forks, which would inherit the locks of DuckDB's threads, and
    # unlike multiprocessing's they do not run the caller's script again.
    with loky.ProcessPoolExecutor(len(others)) as pool:
        job = cloudpickle.dumps((recording, templates))
        answers = [pool.submit(_shard_snapshot, job, shard) for shard in others]
        snapshots = [run(recording, templates, tick, first).snapshot()]
        try:
            snapshots += [Snapshot.loads(answer.result()) for answer in answers]
        except BrokenExecutor as error:
            advice = f"perhaps for lack of memory; try {option('jobs', 1)}"
            raise OSError(f"a process died, {advice}") from error
    return Snapshot.total(snapshots), None


def _shard_snapshot(job: bytes, shard: Bools) -> bytes:
    with redirect_stdout(sys.stderr):  # Detectors may print.
        recording, templates = cloudpickle.loads(job)
        return run(recording, templates, shard=shard).snapshot().dumps()


def _shards(lengths: Ints, jobs: int) -> list[Bools]:
    """Each process's streams, with about as many samples as any other's."""
    middles = np.cumsum(lengths) - lengths / 2
    shards = (middles * jobs / lengths.sum()).astype(np.int64)
    return [shards == shard for shard in np.unique(shards)]


def _useful_jobs(recording: Recording, templates: Templates) -> int:
    sample_cost = _SAMPLE + sum(map(_update_cost, templates.values()))
    seconds = sample_cost * recording.lengths.sum() + _STREAM * len(recording.lengths)
    jobs = int(seconds / _START_UP)
    # The worker of a pool may have no processes of its own.
    if jobs < 2 or multiprocessing.current_process().daemon:
        return 1
    try:
        cloudpickle.dumps(templates)
    except (TypeError, pickle.PicklingError):  # A template may hold a lock, for example.
        return 1
    import loky

    return min(jobs, int(loky.cpu_count()))


def _update_cost(template: object) -> float:
    if isinstance(template, Chain) and Score not in map(type, template.steps):
        return _update_cost(template.detector)
    return _CHART_UPDATE if isinstance(template, _CHARTS) else _OTHER_UPDATE
