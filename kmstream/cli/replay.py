"""Runs a monitor over samples from files, with the streams shared among processes if that pays."""

import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from kmstream.cli.files.labels import Labels
from kmstream.cli.files.samples import CHANGED, NORMAL, Spool
from kmstream.compiled import Bools, Ints
from kmstream.monitor import Monitor, Settings

T = TypeVar("T")

# Rough costs in seconds, only to tell whether another process is worth starting.
_START_UP, _STREAM, _SAMPLE, _COMPILED_UPDATE, _PYTHON_UPDATE = 2.0, 5e-6, 3e-8, 1e-8, 1e-6


@dataclass(frozen=True)
class Replay:
    """All that a process needs. `lengths`, `last_chunk` and `group_of` are by stream."""

    detectors: Mapping[str, Any]
    settings: Settings
    spool: Spool
    labels: Labels
    lengths: Ints
    last_chunk: Ints
    group_of: Ints
    groups: list[str]
    kinds: list[str]

    def run(
        self, ask: Callable[[Monitor], T], jobs: int | None, tick: Callable[[float], None]
    ) -> list[T]:
        """What `ask` finds in each process's monitor. `tick` gets the share that is done."""
        first, *others = self._shards(jobs or self._useful_jobs())
        if not others:
            return [ask(self._monitor(first, tick))]
        # A forked process would inherit the locks of DuckDB's threads.
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(len(others), context) as pool:
            job = cloudpickle.dumps((self, ask))
            elsewhere = [pool.submit(_answer, job, shard) for shard in others]
            return [ask(self._monitor(first, tick)), *(answer.result() for answer in elsewhere)]

    def _useful_jobs(self) -> int:
        sample = _SAMPLE + sum(
            _COMPILED_UPDATE if type(it).__module__.startswith("kmstream.") else _PYTHON_UPDATE
            for it in self.detectors.values()
        )
        seconds = sample * self.lengths.sum() + _STREAM * len(self.lengths)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(min(int(seconds / _START_UP), cores or 1), 1)

    def _shards(self, jobs: int) -> list[Bools]:
        """Each process's streams, with about as many samples as any other's."""
        if self.settings.window or self.settings.label_delay:
            jobs = 1  # These two run on one clock for all streams.
        middles = np.cumsum(self.lengths) - self.lengths / 2
        shards = (middles * jobs / self.lengths.sum()).astype(np.int64)
        return [shards == shard for shard in np.unique(shards)]

    def _monitor(self, mine: Bools, tick: Callable[[float], None]) -> Monitor:
        monitor = Monitor(self.detectors, **asdict(self.settings))
        unstarted, done, total = mine.copy(), 0, self.lengths[mine].sum()
        first_label = np.searchsorted(self.labels.streams, np.arange(len(mine) + 1))
        for number, chunk in enumerate(self.spool):
            if not (kept := mine[chunk.streams]).any():
                continue
            streams, values, times, _ = chunk if kept.all() else chunk.part(np.flatnonzero(kept))
            seen = _distinct(streams)
            self._introduce(monitor, seen[unstarted[seen]], first_label)
            unstarted[seen] = False
            monitor.update_many(streams, values, self._positions(times) if len(times) else None)
            monitor.end_many(seen[self.last_chunk[seen] == number].tolist())
            done += len(streams)
            tick(done / total)
        return monitor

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

    def _positions(self, at: Ints) -> Any:
        return at.view("datetime64[us]") if self.settings.timed else at


def _answer(job: bytes, shard: Bools) -> Any:
    replay, ask = cloudpickle.loads(job)
    return ask(replay._monitor(shard, lambda share: None))


def _distinct(streams: Ints) -> Ints:
    least = streams.min()
    found: Ints = np.flatnonzero(np.bincount(streams - least)) + least
    return found
