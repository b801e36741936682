"""The scores of some detectors on a recording, from one process or several."""

import multiprocessing
import pickle
import sys
from concurrent.futures import BrokenExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from typing import NamedTuple

import cloudpickle
import numpy as np

from kmstream import survival
from kmstream.compiled import Bools, Ints
from kmstream.detectors import CUSUM, EWMA, AnyOf, Limit, PageHinkley, Score, ShiryaevRoberts
from kmstream.detectors.setups import setup_of
from kmstream.detectors.steps.chain import Chain
from kmstream.evaluation.choice import Templates
from kmstream.evaluation.keywords import EvaluateKeywords, Tick, no_tick, ticker
from kmstream.evaluation.recording import Recording, run
from kmstream.inputs.options import option
from kmstream.inputs.samples import NORMAL
from kmstream.monitor import Monitor, Snapshot, tracker_of
from kmstream.monitor.moving import MOST_CHANGES, Exposure
from kmstream.runs.trace import Trace

ALL_HISTORY = 10**12

# These rough costs, in seconds, only tell whether another process is worth starting.
_START_UP, _STREAM, _SAMPLE, _CHART_UPDATE, _OTHER_UPDATE = 2.0, 3e-6, 2e-8, 4e-9, 5e-7
_CHARTS = CUSUM, EWMA, Limit, PageHinkley, ShiryaevRoberts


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
            snapshot, recent, exposures = _scored(self.monitor(tick))
        else:
            jobs = keywords.get("jobs")
            snapshot, recent, exposures = _in_shards(recording, templates, jobs, tick)
            if len(recording.streams) > recording.settings.history and any(recording.labels.states):
                # A monitor forgets so many ended streams, and the labelled ones may be among them.
                labelled = run(recording, templates, shard=_latest_changed(recording))
                exposures = _scored(labelled).exposures
        # The scores must name the detectors as they were given, with any Column that was dropped.
        setups = dict(snapshot.setups)
        for name, template in templates.items():
            if type(template) in (Chain, AnyOf) and len(recording.columns) == 1:
                setups[name] = setup_of(template)
        self.snapshot = replace(snapshot, setups=setups).traced(self._trace, exposures.__getitem__)
        self.recent = recent and recent.traced(self._trace, exposures.__getitem__)
        self.bootstrap = None
        if keywords.get("bootstrap"):
            self.bootstrap = self._resampled(ticker(keywords, "Resampling"))

    def monitor(self, tick: Tick = no_tick) -> Monitor:
        """The monitor that remembers every alarm. Its streams go by their numbers."""
        if self._monitor is None:
            self._monitor = self._remembering(self.templates, tick)
        return self._monitor

    def _remembering(self, templates: Templates, tick: Tick = no_tick) -> Monitor:
        return run(self.recording.with_rules(history=ALL_HISTORY), templates, tick)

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


class _Scored(NamedTuple):
    """What is kept of a monitor."""

    snapshot: Snapshot
    recent: Snapshot | None
    exposures: dict[str, Exposure]


def _scored(monitor: Monitor) -> _Scored:
    tracker = tracker_of(monitor)
    snapshot = tracker.snapshot(recent=False)
    recent = tracker.snapshot(recent=True) if monitor.settings.window else None
    return _Scored(snapshot, recent, {name: tracker.exposure(name) for name in snapshot})


def _latest_changed(recording: Recording) -> Bools:
    """Marks the streams of the changes that the test of chance would move."""
    streams, at, *_ = recording.labels.part(recording.labels.states != NORMAL)
    is_latest = np.isin(at, np.unique(at)[-MOST_CHANGES:])
    return np.bincount(streams[is_latest], minlength=len(recording.streams)) > 0


def _in_shards(recording: Recording, templates: Templates, jobs: int | None, tick: Tick) -> _Scored:
    """Processes share out the streams."""
    rules = recording.settings
    if rules.window or rules.label_delay or recording.labels.shared.any():
        jobs = 1  # A stream's runs then depend on the other streams.
    first, *others = _shards(recording.lengths, jobs or _useful_jobs(recording, templates))
    if not others:
        return _scored(run(recording, templates, tick))
    import loky

    # loky's processes are not forks, which would inherit the locks of DuckDB's threads, and
    # unlike multiprocessing's they do not run the caller's script again.
    with loky.ProcessPoolExecutor(len(others)) as pool:
        job = cloudpickle.dumps((recording, templates))
        answers = [pool.submit(_one_shard, job, shard) for shard in others]
        parts = [_scored(run(recording, templates, tick, first))]
        try:
            parts += [answer.result() for answer in answers]
        except BrokenExecutor as error:
            advice = f"perhaps for lack of memory; try {option('jobs', 1)}"
            raise OSError(f"a process died, {advice}") from error
    exposures = {
        name: Exposure.total([part.exposures[name] for part in parts]) for name in templates
    }
    return _Scored(Snapshot.total([part.snapshot for part in parts]), None, exposures)


def _one_shard(job: bytes, shard: Bools) -> _Scored:
    with redirect_stdout(sys.stderr):  # Detectors may print.
        recording, templates = cloudpickle.loads(job)
        return _scored(run(recording, templates, shard=shard))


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
    if type(template) is AnyOf:
        return sum(map(_update_cost, template.members))
    if isinstance(template, Chain) and Score not in map(type, template.steps):
        return _update_cost(template.detector)
    return _CHART_UPDATE if isinstance(template, _CHARTS) else _OTHER_UPDATE
