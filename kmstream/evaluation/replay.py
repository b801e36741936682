"""Runs a monitor over recorded samples, with the streams shared among processes if that pays."""

import multiprocessing
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Ints
from kmstream.detectors import CUSUM, EWMA, Limit, PageHinkley, Score, ShiryaevRoberts
from kmstream.detectors.steps.chain import Chain
from kmstream.evaluation.naming import placed
from kmstream.export.snapshots import snapshots_of
from kmstream.inputs.labels import CHANGED, NORMAL, Labels
from kmstream.inputs.options import option
from kmstream.inputs.samples import Spool
from kmstream.monitor import Monitor, Settings, Snapshot
from kmstream.monitor.rows import Name

Tick = Callable[[float], None]

_ALL_HISTORY = 10**12

# Rough costs in seconds, only to tell whether another process is worth starting.
_START_UP, _STREAM, _SAMPLE, _CHART_UPDATE, _OTHER_UPDATE = 2.0, 3e-6, 2e-8, 4e-9, 5e-7
_CHARTS = CUSUM, EWMA, Limit, PageHinkley, ShiryaevRoberts


class _Numbered(Monitor):
    """Its streams go by numbers, but are seeded by their names, as they would be live."""

    stream_names: Sequence[str] = ()

    def _opening(self, rows: Ints, names: list[Name]) -> None:
        if self.stream_names:
            names = [self.stream_names[int(number)] for number in names]
        super()._opening(rows, names)


@dataclass(frozen=True)
class Replay:
    """All that a process needs. `lengths`, `last_chunk` and `group_of` are by stream."""

    detectors: Mapping[str, object]
    settings: Settings
    spool: Spool
    labels: Labels
    lengths: Ints
    last_chunk: Ints
    group_of: Ints
    streams: list[str]
    groups: list[str]
    kinds: list[str]
    values: Sequence[str]  # the names of the signal's columns

    def snapshots(self, jobs: int | None, tick: Tick) -> tuple[Snapshot, Snapshot | None]:
        """The scores, and the recent ones if there is a window. `tick` gets the share done."""
        first, *others = self._shards((jobs or self._useful_jobs()) if self._divisible() else 1)
        if not others:
            return snapshots_of(self._monitor(first, tick))
        import loky

        # loky's processes are not forks, which would inherit the locks of DuckDB's threads, and
        # unlike multiprocessing's they do not run the caller's script again.
        with loky.ProcessPoolExecutor(len(others)) as pool:
            job = cloudpickle.dumps(self)
            elsewhere = [pool.submit(_snapshot, job, shard) for shard in others]
            here = self._monitor(first, tick).snapshot()
            try:
                there = [Snapshot.loads(answer.result()) for answer in elsewhere]
            except BrokenExecutor as error:
                advice = f"perhaps for lack of memory; try {option('jobs', 1)}"
                raise OSError(f"a process died, {advice}") from error
        return Snapshot.total([here, *there]), None

    def snapshot(self) -> Snapshot:
        """The lifetime scores, from this process."""
        return self._monitor(self._shards(1)[0], lambda share: None).snapshot()

    def monitor(self, tick: Tick) -> Monitor:
        """One monitor that remembers every alarm, for questions about single streams."""
        remembering = replace(self, settings=replace(self.settings, history=_ALL_HISTORY))
        return remembering._monitor(self._shards(1)[0], tick)

    def _divisible(self) -> bool:
        """Whether a stream's runs are the same without the other streams."""
        return not (self.settings.window or self.settings.label_delay)

    def _useful_jobs(self) -> int:
        sample = _SAMPLE + sum(
            _CHART_UPDATE if _is_cheap(it) else _OTHER_UPDATE for it in self.detectors.values()
        )
        seconds = sample * self.lengths.sum() + _STREAM * len(self.lengths)
        jobs = int(seconds / _START_UP)
        # The worker of a pool may have no processes of its own.
        if jobs < 2 or multiprocessing.current_process().daemon or not _portable(self.detectors):
            return 1
        import loky

        return min(jobs, int(loky.cpu_count()))

    def _shards(self, jobs: int) -> list[Bools]:
        """Each process's streams, with about as many samples as any other's."""
        middles = np.cumsum(self.lengths) - self.lengths / 2
        shards = (middles * jobs / self.lengths.sum()).astype(np.int64)
        return [shards == shard for shard in np.unique(shards)]

    def _monitor(self, mine: Bools, tick: Tick) -> Monitor:
        monitor = _Numbered(placed(self.detectors, self.values), **asdict(self.settings))
        monitor.stream_names = self.streams
        unstarted, done, total = mine.copy(), 0, self.lengths[mine].sum()
        first_label = self._first_labels()
        for number, chunk in enumerate(self.spool):
            if not (kept := mine[chunk.streams]).any():
                continue
            streams, values, times, _ = chunk if kept.all() else chunk.part(np.flatnonzero(kept))
            seen = _distinct(streams)
            self._introduce(monitor, seen[unstarted[seen]], first_label)
            unstarted[seen] = False
            monitor.update_many(streams, values, self._positions(times) if len(times) else None)
            # On the sample clock an end would release all that label_delay holds back.
            if self.settings.timed or not self.settings.label_delay:
                monitor.end_many(seen[self.last_chunk[seen] == number])
            done += len(streams)
            tick(done / total)
        return monitor

    def _first_labels(self) -> Ints:
        """Where each stream's labels start, and where the last one's stop."""
        return np.searchsorted(self.labels.streams, np.arange(len(self.lengths) + 1))

    def _introduce(self, monitor: Monitor, streams: Ints, first_label: Ints) -> None:
        """Labels come before their samples, so that none is too old for `history`."""
        if self.groups:
            for stream, group in zip(streams.tolist(), self.group_of[streams], strict=True):
                if group >= 0:
                    monitor.assign(stream, self.groups[group])
        starts, counts = first_label[streams], first_label[streams + 1] - first_label[streams]
        rows = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        if len(rows):
            owners, at, states = self.labels.part(rows)
            kinds = np.array([None] * (CHANGED + 1) + self.kinds)[states] if self.kinds else None
            monitor.mark_many(owners, self._positions(at), states != NORMAL, kinds)

    def _positions(self, at: Ints) -> NDArray[np.int64 | np.datetime64]:
        return at.view("datetime64[us]") if self.settings.timed else at


def _snapshot(job: bytes, shard: Bools) -> bytes:
    with redirect_stdout(sys.stderr):
        replay: Replay = cloudpickle.loads(job)
        return replay._monitor(shard, lambda share: None).snapshot().dumps()


def _is_cheap(template: object) -> bool:
    if isinstance(template, Chain):
        return _is_cheap(template.detector) and Score not in map(type, template.steps)
    return isinstance(template, _CHARTS)


def _portable(detectors: Mapping[str, object]) -> bool:
    try:
        cloudpickle.dumps(detectors)
    except (TypeError, pickle.PicklingError):  # A template holds a lock, say.
        return False
    return True


def _distinct(streams: Ints) -> Ints:
    least = streams.min()
    found: Ints = np.flatnonzero(np.bincount(streams - least)) + least
    return found
