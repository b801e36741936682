"""The normal time in a recording, and templates that are fitted to it and then learn no more."""

import math
import sys
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from kmstream.caching import cached_property
from kmstream.compiled import Bools, Floats, Ints
from kmstream.detectors import Column, Cycle
from kmstream.detectors.builtin.chart import Chart
from kmstream.detectors.builtin.union import AnyOf, map_members
from kmstream.detectors.identity import sharing_key
from kmstream.detectors.steps.chain import Chain, Step, Steps
from kmstream.detectors.sweeps import changed
from kmstream.detectors.templates import parameters
from kmstream.detectors.wild import without_wild
from kmstream.evaluation.choice import steps_for_sensors
from kmstream.evaluation.recording import Recording
from kmstream.formatting import written
from kmstream.inputs.samples import NORMAL, Chunk

_MOST_NUMBERS, _LEAST_ROWS, _MOST_STREAMS = 4_000_000, 20_000, 1000  # to learn from
_ENOUGH_READINGS = 100  # to fit a sensor on
_SLOW, _BINS_A_GAP, _MOST_BINS = 600, 2, 10_080  # seconds between samples; bins of a cycle


class NormalTime(NamedTuple):
    """The start of one stream, with a column for each sensor, and NaN for no normal reading."""

    values: Floats
    times: Floats | None  # epoch seconds
    length: int  # of the whole stream

    @property
    def present(self) -> Bools:
        return np.asarray(~np.isnan(self.values).all(axis=1))

    @property
    def places(self) -> Floats:
        """The times or, with none, the indices."""
        return np.arange(len(self.values), dtype=float) if self.times is None else self.times

    def first(self, length: float) -> "NormalTime":
        """`length` is in samples or seconds."""
        return self._head(int(self.places.searchsorted(self.places[0] + length)))

    def first_third(self) -> "NormalTime":
        """A third of the whole stream's normal samples, or as many of them as are here."""
        seen = np.cumsum(self.present)
        return self._head(int(seen.searchsorted(seen[-1] * self.length / len(seen) / 3)) + 1)

    def _head(self, rows: int) -> "NormalTime":
        times = None if self.times is None else self.times[:rows]
        return NormalTime(self.values[:rows], times, self.length)


def normal_time(recording: Recording) -> list[NormalTime]:
    """The starts of the longest streams, with as many samples as are worth learning from."""
    room = max(_MOST_NUMBERS // len(recording.columns), _LEAST_ROWS)
    longest = np.lexsort((np.array(recording.streams), -recording.lengths))[:_MOST_STREAMS]
    rows = recording.lengths[longest].clip(max=room // min(len(longest), 4))
    wanted = np.zeros_like(recording.lengths)
    wanted[longest] = np.where(np.cumsum(rows) - rows < room, rows, 0)

    chunks, seen = [], np.zeros_like(wanted)
    for chunk in recording.number_chunks():
        chunks.append(chunk.part(sample_indices(chunk.streams, seen) < wanted[chunk.streams]))
        if (seen >= wanted).all():
            break
    samples = Chunk(*map(np.concatenate, zip(*chunks, strict=True)))
    order = np.argsort(samples.streams, kind="stable")
    starts = np.cumsum(wanted) - wanted
    return [
        _normal_only(recording, stream, samples.part(order[starts[stream] :][: wanted[stream]]))
        for stream in longest[wanted[longest] > 0].tolist()
    ]


def _normal_only(recording: Recording, stream: int, chunk: Chunk) -> NormalTime:
    settings, labels = recording.settings, recording.labels.part(recording.labels.streams == stream)
    at = chunk.times if settings.timed else np.arange(len(chunk.streams))
    scale = 1e6 if settings.timed else 1
    is_normal = at >= at[0] + max(settings.skip, recording.unscored) * scale
    if settings.running:
        is_start = np.diff(chunk.running, prepend=0) > 0
        started = at[np.maximum.accumulate(np.where(is_start, np.arange(len(at)), 0))]
        is_normal &= (chunk.running > 0) & (at >= started + settings.skip * scale)
    is_changed = np.append(False, labels.states != NORMAL)
    for shift in 0, settings.lead, -settings.settle:
        is_normal &= ~is_changed[labels.at.searchsorted(at + round(shift * scale), "right")]
    values = chunk.values.reshape(len(at), -1)
    values = np.where(is_normal[:, None] & np.isfinite(values), values, np.nan)
    return NormalTime(values, at / 1e6 if settings.timed else None, recording.lengths.item(stream))


def sample_indices(streams: Ints, seen: Ints) -> Ints:
    """Each sample's index in its stream. `seen` counts each stream's samples, and is updated."""
    counts, indices = np.bincount(streams, minlength=len(seen)), np.empty_like(streams)
    indices[np.argsort(streams, kind="stable")] = np.arange(len(streams))
    indices += (seen - np.cumsum(counts) + counts)[streams]
    seen += counts
    return indices


def sample_count(streams: Sequence[NormalTime]) -> int:
    return sum(int(np.count_nonzero(stream.present)) for stream in streams)


def usual_gap(streams: Sequence[NormalTime], column: int) -> float:
    """The median seconds or indices between one sensor's readings, to two digits; or else 1."""
    places = [stream.places[~np.isnan(stream.values[:, column])] for stream in streams]
    gaps = np.concatenate([[], *map(np.diff, places)])
    if not gaps.any():
        return 1
    gap = float(f"{np.quantile(gaps[gaps > 0], 0.5, method='lower'):.2g}")
    return int(gap) if streams[0].times is None else gap


class Fitter:
    """Equal steps are fitted once, so that the settings behind them go on sharing them."""

    def __init__(self, streams: Sequence[NormalTime], recording: Recording) -> None:
        self._recording = recording
        self._values = [recording.samples(stream.values) for stream in streams]
        self._times = [stream.times for stream in streams if stream.times is not None] or None
        self._columns, self._max_gap = recording.columns, recording.settings.max_gap
        self._readings = np.sum([(~np.isnan(part.values)).sum(axis=0) for part in streams], axis=0)
        self._streams = streams
        self._steps: dict[Hashable, tuple[Step, ...]] = {}
        self._moments: dict[Hashable, dict[str, float]] = {}

    def column(self, *sensors: str) -> Column:
        """The step that chooses these sensors."""
        keys = list(map(self._recording.key, sensors))
        return Column(keys if len(keys) > 1 else keys[0])

    def can_fit(self, sensor: str) -> bool:
        """A sensor that is slow, or that came late, may have too few readings here."""
        readings = self._readings[self._columns.index(sensor)]
        return bool(readings >= min(_ENOUGH_READINGS, self._readings.max() / 2))

    def moving_share(self, sensor: str) -> float:
        """The share of its readings here that are neither wild nor at its commonest value."""
        column = self._columns.index(sensor)
        readings = without_wild(np.concatenate([part.values[:, column] for part in self._streams]))
        _, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
        return float(1 - counts.max() / counts.sum()) if len(counts) else 0.0

    def streams_differ(self, sensor: str) -> bool:
        """Whether streams have levels or spreads of their own, so that no one model suits them."""
        column = self._columns.index(sensor)
        readings = (
            part.values[np.isfinite(part.values[:, column]), column] for part in self._streams
        )
        ranges = [np.quantile(x, [0.05, 0.95]) for x in readings if len(x) >= _ENOUGH_READINGS]
        if len(ranges) < 2:
            return False
        lows, highs = np.transpose(ranges)
        return bool(max(np.ptp(lows), np.ptp(highs)) > np.median(highs - lows))

    def length(self, size: float) -> float | str:
        """A length as a template takes it on this clock."""
        return written(size) if self._times else size

    def cycle(self, period: float, timezone: str | None) -> Cycle:
        """Slow samples would leave most of the usual bins empty, in a needlessly large model."""
        bins = math.ceil(_BINS_A_GAP * period / self._least_gap)
        is_slow = self._times and self._least_gap >= _SLOW and bins < _MOST_BINS
        return Cycle(self.length(period), bins if is_slow else None, timezone=timezone)

    @cached_property
    def _least_gap(self) -> float:
        read = np.flatnonzero(self._readings > 1).tolist()
        return min((usual_gap(self._streams, column) for column in read), default=1)

    def steps(self, *steps: Step) -> tuple[Step, ...]:
        """The fitted steps. A first one that names columns goes on naming them."""
        if (key := sharing_key(steps)) not in self._steps:
            needed = steps_for_sensors(steps, self._columns)
            fitted = Steps(needed).fit(self._values, self._times, self._max_gap).parts
            self._steps[key] = (*steps[: len(steps) - len(needed)], *fitted)
        return self._steps[key]

    def template(self, template: object) -> object:
        """Fits the template's steps, and a chart's mean and std if they were not given."""
        if type(template) is AnyOf:
            return map_members(self.template, template)
        steps, detector = tuple[Step, ...](), template
        if type(template) is Chain:
            steps, detector = self.steps(*template.steps), template.detector
        given = (isinstance(detector, Chart) and parameters(detector)) or {}
        unknown = [name for name in ("mean", "std") if given.get(name, 0) is None]
        if unknown and given.get("rate") is None and given.get("llr") is None:
            moments = self.moments(*steps)
            detector = changed(detector, {name: moments[name] for name in unknown})
        return Chain(steps, detector) if steps else detector

    def outputs(self, *fitted: Step) -> Floats:
        """These steps' outputs on one stream after another, with NaN for any wild one."""
        steps = Steps(steps_for_sensors(fitted, self._columns))
        streams = zip_longest(self._values, self._times or ())
        by_stream = [steps.apply(values, times, self._max_gap) for values, times in streams]
        return np.concatenate([without_wild(np.asarray(outputs, float)) for outputs in by_stream])

    def moments(self, *fitted: Step) -> dict[str, float]:
        """The mean and std of those outputs."""
        if (key := sharing_key(fitted)) not in self._moments:
            outputs = self.outputs(*fitted).ravel()
            outputs = outputs[~np.isnan(outputs)]
            if len(outputs) < 2:
                raise ValueError("the data to fit on are too short: the steps give no output")
            mean = outputs.mean() if np.ptp(outputs) else outputs[0]  # A constant must stay exact.
            std = max(np.sqrt(np.mean((outputs - mean) ** 2)), sys.float_info.min**0.5)
            self._moments[key] = {"mean": float(mean), "std": float(std)}
        return self._moments[key]
