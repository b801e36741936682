"""Rough and quick counts of what a detector's alarms come to, for a search to go by.

One run serves every `off_delay` and every part of the data, since both are applied to the alarms
afterwards. The run rules come in through the trace of a detector that never alarms. No figure that
a user sees is made here.
"""

from typing import NamedTuple, Self

import numpy as np

from kmstream.compiled import Floats, Ints, kernel
from kmstream.detectors import External
from kmstream.evaluation.recording import Recording, run
from kmstream.evaluation.splits import HeldOut
from kmstream.evaluation.trial import ALL_HISTORY
from kmstream.monitor import Monitor, tracker_of
from kmstream.runs import queries
from kmstream.runs.clock import time_ticks
from kmstream.runs.history import age_after, alarmed, code_of
from kmstream.signals import RAISE
from kmstream.survival.blocks import BLOCKS, Spans

_LOTS = 64  # With more streams than this, several are counted together.


class Alarms(NamedTuple):
    """One detector's, in order of stream and time. Ages are in ticks. A pulse clears at once."""

    rows: Ints
    raised: Ints
    cleared: Ints

    @classmethod
    def of(cls, monitor: Monitor, detector: int) -> Self:
        log = tracker_of(monitor).streams.flush().log
        started = log.started()
        places, signals = log.owned_signals(started, detector)
        rows, ages = started[places], age_after(signals)
        is_last = np.append(rows[1:], -1) != rows
        following = np.where(is_last, log.streams["watched"][rows], np.append(ages[1:], 0))
        cleared = np.where(code_of(signals) == RAISE, following, ages)
        is_alarm = alarmed(signals) == 1
        return cls(rows[is_alarm], ages[is_alarm], cleared[is_alarm])


class Tally(NamedTuple):
    """by_stream, by_block: the false alarms.
    stood: the share of normal time in alarm.
    waits: each fault's time undetected, as a share of the horizon. A miss costs 1.
    """

    by_stream: Floats
    by_block: Floats
    stood: float
    waits: Floats


class Course:
    """The normal time and the faults of a recording, without any that are `held` out.

    by_stream, by_block: the normal time of the streams, and of blocks of the clock they share.
    gap, step: the time between samples, and the same as a share of the horizon.
    together: the mean count of faults that begin at once.
    """

    def __init__(
        self, recording: Recording, deadline: float | None, held: HeldOut | None = None
    ) -> None:
        monitor = run(recording.with_rules(history=ALL_HISTORY), {"silent": External()})
        trace, ledger = monitor.trace("silent"), tracker_of(monitor).streams.flush()
        self._tick = queries.lengths(ledger, np.ones(1, np.int64)).item()
        rows = trace.watched.stream
        ends = np.zeros(rows.max(initial=0) + 1)
        ends[rows] = np.inf
        if held and held.since is not None:
            cut = np.full(len(rows), held.since)
            ticks = time_ticks(cut.astype("datetime64[us]")) if ledger.rules.timed else cut
            ends[rows] = ledger.log.ages(rows, ticks) * self._tick
        elif held:
            names = set(held.recording.streams)
            ends[[row for row in rows if recording.streams[int(trace.names[row])] in names]] = 0

        clean = trace.clean
        stops = np.minimum(clean.stop, ends[clean.stream])
        kept = stops > clean.start
        self._cut_up(clean.stream[kept], clean.start[kept], stops[kept], clean.since[kept])

        changes, members = trace.changes, trace.members
        kept = members.age < ends[members.stream]
        faults, streams, onsets = members.change[kept], members.stream[kept], members.age[kept]
        lengths = np.minimum(changes.delay[faults], ends[streams] - onsets)
        silent = monitor.snapshot()["silent"]
        step, self.together = silent.step, silent.together
        horizon = deadline or max(lengths.max(initial=0), step)
        self.gap, self.step, self._horizon = step, step / horizon, horizon / self._tick
        numbers, faults = np.unique(faults, return_inverse=True)
        self.faults = len(numbers)
        opens, closes = onsets - recording.settings.lead, onsets + lengths
        if ledger.rules.timed:  # Delays are rounded, and the first normal sample is no detection.
            closes = closes - step / 2
        windows = np.column_stack([streams, *map(self._ticks, (opens, onsets, closes)), faults])
        self._windows: Ints = windows[np.lexsort((opens, streams))]

    @property
    def watched(self) -> float:
        return float(self.by_stream.sum())

    def tally(self, alarms: Alarms, off_delay: float) -> Tally:
        false, waits = np.zeros(len(self._spans)), np.full(self.faults, self._horizon)
        hold = round(off_delay / self._tick)
        stood = _count(*alarms, hold, self._spans, self._windows, false, waits) * self._tick
        return Tally(
            _sums(self._lots, false, len(self.by_stream)),
            _sums(self._blocks, false, BLOCKS),
            stood / (self.watched or 1),
            waits / self._horizon,
        )

    def _ticks(self, lengths: Floats) -> Ints:
        return np.round(lengths / self._tick).astype(np.int64)

    def _cut_up(self, rows: Ints, starts: Floats, stops: Floats, since: Floats) -> None:
        """Cuts the spans of normal time where the blocks meet."""
        lengths = stops - starts
        edges = np.zeros(BLOCKS + 1)
        if len(rows):
            edges = Spans(rows, since, since + lengths, lengths, lengths < 0).edges()
        edges[[0, -1]] = -np.inf, np.inf
        cuts = starts[:, None] + (edges - since[:, None]).clip(0, lengths[:, None])
        spans, self._blocks = np.nonzero(np.diff(cuts))
        starts, stops = cuts[spans, self._blocks], cuts[spans, self._blocks + 1]
        self._spans = np.column_stack([rows[spans], self._ticks(starts), self._ticks(stops)])
        self._lots = np.unique(rows[spans], return_inverse=True)[1] % _LOTS
        self.by_stream = _sums(self._lots, stops - starts, 1)
        self.by_block = _sums(self._blocks, stops - starts, BLOCKS)


def _sums(places: Ints, values: Floats, size: int) -> Floats:
    return np.asarray(np.bincount(places, values, size), float)


@kernel
def _count(
    rows: Ints,
    raised: Ints,
    cleared: Ints,
    hold: int,
    spans: Ints,
    windows: Ints,
    false: Floats,
    waits: Floats,
) -> float:
    """Counts each span's false alarms, shortens the waits, and returns the normal ticks in alarm.

    A span is a row, a start and a stop. A window is a row, the age from which an alarm detects,
    the onset, the age up to which one does, and the fault's number.
    """
    alarm, span, window, stood = 0, 0, 0, 0.0
    while alarm < len(rows):
        row, start, stop = rows[alarm], raised[alarm], cleared[alarm] + hold
        alarm += 1
        while alarm < len(rows) and rows[alarm] == row and raised[alarm] <= stop:
            stop = cleared[alarm] + hold
            alarm += 1

        while span < len(spans) and (spans[span, 0], spans[span, 2]) < (row, start):
            span += 1
        for at in range(span, len(spans)):
            if spans[at, 0] != row or spans[at, 1] >= stop:
                break
            false[at] += spans[at, 1] < start
            stood += min(stop, spans[at, 2]) - max(start, spans[at, 1])

        while window < len(windows) and (windows[window, 0], windows[window, 1]) < (row, start):
            owner, _, onset, close, fault = windows[window]
            if owner == row and start <= close:
                waits[fault] = min(waits[fault], max(start - 1 - onset, 0))
            window += 1
    return stood
