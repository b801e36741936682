"""Columns of numbers that are no sensors: they count the rows, or echo the labels.

A detector on either would look perfect on the recording, and have nothing to read once it is live.
Each sign must be plain, since a true sensor that is left out may be the best one.
A true sensor usually shows itself within a few rows, and is then followed no further.
"""

import logging
import re
from collections.abc import Iterable, Sequence

import numpy as np

from kmstream.compiled import Bools, Floats, Ints, kernel
from kmstream.formatting import listed
from kmstream.inputs.names import letters
from kmstream.inputs.options import option
from kmstream.inputs.samples import NORMAL, Chunk, Labels, Samples

log = logging.getLogger(__name__)

_CLOCK_NAME = re.compile(
    r"(t|ts|(date|unix)?time(stamp)?|epoch|elapsed(time)?)([mun]?s|sec|seconds|min|h|hours)?"
    r"|(row|sample|step|cycle|frame|seq)(id|no|number|index)?|id|idx|index|(unnamed|indexlevel)\d+"
)
_LABEL_NAME = re.compile(
    r".*(label|anomal|changepoint).*"
    r"|(is|has)?(fault|failure|attack|incident|outlier|class|target)"
    r"(flag|code|id|type|class|number)?\d*"
)
_ENOUGH_STEPS, _ENOUGH_FAULTS = 20, 3
_SLIPS = 0.1  # Two copies of the labels may disagree on this share of them.
_MOST_STEPS = 5  # for each edge. A column of change points may mark a fault's stages too.
_EMPTY = -(2.0**60)  # stands for an empty cell, where that is a value of its own


def leave_out(samples: Samples, labels: Labels, moments: bool) -> None:
    """Takes the lookalikes out of the samples, with a note, unless the user named them."""
    sensors, stream_count = samples.sensors, len(samples.streams)
    suspects = [i for i, name in enumerate(sensors) if name not in samples.columns.named]
    edges = _Edges(labels, stream_count, moments)
    clocks = [_Clock(i, sensors[i], stream_count) for i in suspects]
    # An empty cell is no reading, but a fault's code is often just left empty in normal time.
    echoes = [_Echo(i, sensors[i], edges, empty) for i in suspects for empty in (np.nan, _EMPTY)]
    for chunk in samples.spool:
        values = chunk.values.reshape(len(chunk.streams), -1)
        clocks = [clock for clock in clocks if clock.follow(chunk.streams, values)]
        if echoes:
            phases = edges.phases(chunk)
            echoes = [echo for echo in echoes if echo.follow(chunk.streams, values, phases)]
        if not clocks and not echoes:
            break

    times = [clock.name for clock in clocks if clock.is_plain]
    copies = list(dict.fromkeys(echo.name for echo in echoes if echo.is_plain))
    notes = {"holding times or counting rows": times, "restating the labels": copies}
    for reason, names in notes.items():
        if names:
            advice = f"if it is a sensor, add {option('value', names[0])}"
            log.warning("Left out for %s: %s; %s", reason, _quoted(names), advice)
    doubtful = {echo.name for echo in echoes if echo.marks_some}
    doubtful |= {sensors[i] for i in suspects if _is_label_name(sensors[i])}
    if doubtful := doubtful - {*times, *copies}:
        advice = f"if so, name just the true sensors with {option('value')}"
        log.warning(
            "Taken, but perhaps made from labels: %s; %s", _quoted(sorted(doubtful)), advice
        )
    if left_out := {*times, *copies}:
        _keep(samples, [name for name in sensors if name not in left_out])


def _is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(letters(name)))


def _quoted(names: Iterable[str]) -> str:
    return listed(list(map(repr, names)), 20)


def _keep(samples: Samples, sensors: Sequence[str]) -> None:
    if not sensors:
        advice = f"to take it as one, give {option('value', samples.sensors[0])}"
        raise ValueError(f"no sensor is left, as {samples.sensors[0]!r} seems to be none; {advice}")
    places = [samples.sensors.index(name) for name in sensors]
    kept = places if len(places) > 1 else places[0]
    samples.rewrite(chunk._replace(values=chunk.values.take(kept, 1)) for chunk in samples.spool)
    samples.sensors = list(sensors)


# Clocks and counters


class _Clock:
    """A column that goes only one way, and by even steps unless its name says that it is a clock.

    A meter's total goes one way too, but by what was used.
    """

    def __init__(self, place: int, name: str, stream_count: int) -> None:
        self.name, self._place = name, place
        self._is_so_named = bool(_CLOCK_NAME.fullmatch(letters(name)))
        self._latest = np.full((stream_count, 2), np.nan)  # the reading, and the step to it
        self._counts = np.zeros(2, np.int64)  # of all steps, and of uneven ones

    def follow(self, streams: Ints, values: Floats) -> bool:
        """Tells whether it may still be one."""
        tallies = self._latest, self._counts
        return _follow_clock(streams, values, self._place, self._is_so_named, *tallies)

    @property
    def is_plain(self) -> bool:
        steps, uneven = self._counts.tolist()
        return bool(steps >= _ENOUGH_STEPS and (self._is_so_named or uneven <= _SLIPS * steps))


@kernel
def _follow_clock(
    streams: Ints, values: Floats, place: int, is_so_named: bool, latest: Floats, counts: Ints
) -> bool:
    for i, stream in enumerate(streams):
        reading = values[i, place]
        if not np.isfinite(reading):
            continue
        step, step_before = reading - latest[stream, 0], latest[stream, 1]
        latest[stream, 0] = reading
        if step * step_before < 0 or (step == 0 and not is_so_named):
            return False
        if abs(step) > 0:
            latest[stream, 1] = step
            counts[0] += 1
        if abs(step - step_before) > abs(step) / 1000:
            counts[1] += 1
            # Epoch seconds, milli-, micro- and nanoseconds may have gaps.
            is_epoch = reading >= 1e9 and np.log10(reading) % 3 < np.log10(2.2)
            if not is_so_named and not is_epoch:
                return False
    return True


# Echoes of the labels

# These are a column's counts. A step is a reading that differs from the one before.
_EDGES, _ONSETS, _MARKED, _STEPS, _NEW_VALUES, _STRAYS = range(6)
# Of each stream's last few readings, a bit each tells where there was a step, an edge or an onset.
_PHASE, _STEP_BITS, _EDGE_BITS, _ONSET_BITS = range(4)


class _Edges:
    """The labels, cut into phases. A phase is twice a label's number, plus 1 if it is a change."""

    def __init__(self, labels: Labels, stream_count: int, moments: bool) -> None:
        self.count, self.stream_count, self.moments = len(labels.at), stream_count, moments
        is_change = labels.states != NORMAL
        own, shared = labels.shared[is_change] == 0, labels.shared[labels.shared > 0]
        self.faults = int(own.sum()) + len(np.unique(shared))
        self._labels = labels.at.copy(), is_change
        starts = labels.streams.searchsorted(np.arange(stream_count + 1))
        # For each stream: its next label, the end of its labels, its samples so far, and its phase.
        self._cursors = np.zeros((stream_count, 4), np.int64)
        self._cursors[:, 0], self._cursors[:, 1] = starts[:-1], starts[1:]

    def phases(self, chunk: Chunk) -> Ints:
        """Each sample's phase. The chunks must come in order."""
        phases = np.empty_like(chunk.streams)
        _find_phases(chunk.streams, chunk.times, *self._labels, self._cursors, phases)
        return phases


@kernel
def _find_phases(
    streams: Ints, times: Ints, places: Ints, is_change: Bools, cursors: Ints, phases: Ints
) -> None:
    for i, stream in enumerate(streams):
        label, stop, index, phase = cursors[stream]
        at = times[i] if len(times) else index
        while label < stop and places[label] <= at:
            phase = 2 * (label + 1) + is_change[label]
            label += 1
        cursors[stream, 0], cursors[stream, 2], cursors[stream, 3] = label, index + 1, phase
        phases[i] = phase


class _Echo:
    """A column of whole numbers that steps within one reading of the faults' onsets.

    It rests in normal time, and takes no more new values than the labels have edges. A sensor that
    measures how bad a fault is takes many.
    """

    def __init__(self, place: int, name: str, edges: _Edges, empty: float) -> None:
        self.name, self._place, self._edges, self._empty = name, place, edges, empty
        self._values = np.full((edges.stream_count, 2), np.nan)  # the latest, and the one before
        self._recent = np.zeros((edges.stream_count, 4), np.int64)
        self._counts = np.zeros(6, np.int64)

    def follow(self, streams: Ints, values: Floats, phases: Ints) -> bool:
        """Tells whether it may still be one."""
        edges, counts = self._edges, self._counts
        column, tallies = (values, self._place, self._empty), (self._values, self._recent, counts)
        if not edges.count or not _follow_echo(streams, phases, edges.moments, *column, *tallies):
            return False
        return self._rests(edges.count)

    def _rests(self, edge_count: int) -> bool:
        return bool(
            self._counts[_STRAYS] <= _SLIPS * edge_count
            and self._counts[_NEW_VALUES] <= (1 + _SLIPS) * edge_count
            and self._counts[_STEPS] <= _MOST_STEPS * edge_count
        )

    @property
    def marks_some(self) -> bool:
        return bool(self._counts[_MARKED]) and self._rests(self._counts.item(_EDGES))

    @property
    def is_plain(self) -> bool:
        """A true switch may agree with a few faults, so then the name must speak for it as well."""
        onsets, marked = self._counts[[_ONSETS, _MARKED]].tolist()
        is_enough = min(self._edges.faults, marked) >= _ENOUGH_FAULTS
        marks_all = is_enough and marked >= (1 - _SLIPS) * onsets
        return self.marks_some and (marks_all or _is_label_name(self.name))


@kernel
def _follow_echo(
    streams: Ints,
    phases: Ints,
    moments: bool,
    values: Floats,
    place: int,
    empty: float,
    latest: Floats,
    recent: Ints,
    counts: Ints,
) -> bool:
    """Returns False at the first reading that is not a whole number."""
    for i, stream in enumerate(streams):
        reading, phase = values[i, place], phases[i]
        reading = reading if np.isfinite(reading) else empty
        before, steps, edges, onsets = recent[stream]
        if np.isnan(reading) or (
            reading == latest[stream, 0] and phase == before and not steps | edges
        ):
            continue
        if reading != np.floor(reading):
            return False
        if np.isnan(latest[stream, 0]):
            latest[stream, 0], before = reading, phase
        is_step, is_edge = reading != latest[stream, 0], phase != before
        is_onset = is_edge and phase % 2 == 1 and (moments or before % 2 == 0)
        if is_step:
            counts[_STEPS] += 1
            counts[_NEW_VALUES] += reading != latest[stream, 1]
            latest[stream, 0], latest[stream, 1] = reading, latest[stream, 0]
        counts[_EDGES] += is_edge
        steps, edges = (steps << 1 | is_step) & 0b111, (edges << 1 | is_edge) & 0b1111
        onsets = (onsets << 1 | is_onset) & 0b11
        # It is the reading before that is judged, as both its neighbours are now known.
        if onsets & 0b10:
            counts[_ONSETS] += 1
            counts[_MARKED] += steps > 0
        if steps & 0b10 and not edges and phase % 2 == 0:
            counts[_STRAYS] += 1
        recent[stream, _PHASE], recent[stream, _STEP_BITS] = phase, steps
        recent[stream, _EDGE_BITS], recent[stream, _ONSET_BITS] = edges, onsets
    return True
