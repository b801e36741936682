"""How two detectors differ, on the changes and the time that both watched.

A hard change is hard for both detectors, and a noisy hour is noisy for both. So their histories are
paired, change by change and block of time by block of time, wherever they have histories.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kmstream.advice.assessment import horizon_of
from kmstream.compiled import Floats, Ints
from kmstream.formatting import count, length, spelled
from kmstream.monitor import Monitored, Scores
from kmstream.runs.clock import Length
from kmstream.runs.outcomes import ALARMED, CUT
from kmstream.runs.trace import Trace
from kmstream.survival import Interval, paired

_UNKNOWN = Interval(None, None)
_BLOCKS = 40  # enough for a variance, and each long enough to hold a burst of alarms
# A rate is worded for the first of these periods in which it comes to a whole alarm.
_PERIODS = {"samples": [10**power for power in range(2, 13)], "seconds": [3600, 86400, 30 * 86400]}


@dataclass(frozen=True)
class Comparison:
    """Each difference is the first detector's figure less the second's, with a 95% interval.

    undetected: the mean time for which a change goes undetected, up to `horizon`.
    delay: the mean delay on the changes that both detected.
    detected: the share of the changes detected.
    false_alarm_rate: false alarms in one sample or second of clean time.
    paired: false if no shared history was to be had. Each is then judged on all that it watched,
        the intervals are wider, and `delay` and `detected` are unknown.
    changes, watched: how much was compared; unpaired, the lesser of the two.
    """

    names: tuple[str, str]
    unit: str
    paired: bool
    changes: int
    watched: float
    horizon: float | None
    undetected: Interval
    false_alarm_rate: Interval
    delay: Interval = _UNKNOWN
    detected: Interval = _UNKNOWN
    reason: str = ""

    def __str__(self) -> str:
        return self.reason


def compare(
    a: Scores | Monitored,
    b: Scores | Monitored,
    *,
    deadline: Length | None = None,
    names: tuple[str, str] | None = None,
) -> Comparison:
    """The differences in delay and false alarms, `a` less `b`.

    Scores from a monitor's snapshot or from `evaluate` are paired through their history, as it is
    now. Scores that were added up, loaded, or are a group's or recent ones have none.
    Time undetected is counted up to `deadline`, or else up to the longest delay watched.

    >>> from kmstream import External, Monitor
    >>> monitor = Monitor({"pager": External(), "chart": External()})
    >>> for pump in range(20):
    ...     monitor.record(pump, {"pager": [60 + pump], "chart": [55 + pump]}, watched=(0, 100))
    ...     monitor.mark_change(pump, at=50)
    >>> snapshot = monitor.snapshot()
    >>> print(compare(snapshot["pager"], snapshot["chart"]).delay)
    5 (2.84 to 7.16)
    """
    first, second = _scores(a), _scores(b)
    if first.unit != second.unit:
        raise ValueError(f"scores in {first.unit} and in {second.unit} cannot be compared")
    pairs = None
    if first.tracer and second.tracer:
        pairs = _pairs(first.trace(), second.trace())
        if not names and len({first.tracer.name, second.tracer.name} - {""}) == 2:
            names = first.tracer.name, second.tracer.name
    names = names or ("a", "b")
    if pairs:
        comparison = _paired(names, first, pairs, deadline)
    else:
        comparison = _unpaired(names, first, second, deadline)
    return replace(comparison, reason=_reason(comparison))


def _scores(given: object) -> Scores:
    if isinstance(given, Monitored):
        return given.scores
    if not isinstance(given, Scores):
        wanted = 'scores such as snapshot["name"], or Monitored detectors'
        raise TypeError(f"compare takes {wanted}, not {type(given).__name__}")
    return given


class _Pairs(NamedTuple):
    """Each array has a row for each detector, and a column for each change or block of time."""

    delays: Floats
    outcomes: Ints
    false_alarms: Floats
    clean: Floats
    watched: float


def _paired(
    names: tuple[str, str], first: Scores, pairs: _Pairs, deadline: Length | None
) -> Comparison:
    delays, detected, missed = pairs.delays, pairs.outcomes == ALARMED, pairs.outcomes == CUT
    horizon = None if deadline is None else first.length(deadline)
    if horizon is None and delays.size:
        horizon = float(delays.max())
    waits = [
        paired.pseudo_values(delays[row], detected[row], missed[row], horizon or 0)
        for row in (0, 1)
    ]
    both, hits = delays[:, detected.all(axis=0)], detected.astype(float)
    return Comparison(
        names=names,
        unit=first.unit,
        paired=True,
        changes=delays.shape[1],
        watched=pairs.watched,
        horizon=horizon,
        undetected=paired.mean_difference(waits[0], waits[1], first.step),
        false_alarm_rate=paired.rate_difference(pairs.false_alarms, pairs.clean),
        delay=paired.mean_difference(both[0], both[1], first.step),
        detected=paired.mean_difference(hits[0], hits[1], 1),
    )


def _unpaired(names: tuple[str, str], a: Scores, b: Scores, deadline: Length | None) -> Comparison:
    horizon = horizon_of([a, b], deadline)
    return Comparison(
        names=names,
        unit=a.unit,
        paired=False,
        changes=min(len(a.delays), len(b.delays)),
        watched=min(a.clean.counts.totals.watched, b.clean.counts.totals.watched),
        horizon=horizon,
        undetected=paired.unpaired(a.undetected(horizon or 0), b.undetected(horizon or 0)),
        false_alarm_rate=paired.unpaired(a.mtbfa.inverse(), b.mtbfa.inverse()),
    )


def _pairs(first: Trace, second: Trace) -> _Pairs | None:
    """Lines up two histories. None if they did not watch the same streams with the same labels."""
    first_numbers, second_numbers = _stream_numbers(first), _stream_numbers(second)
    streams = [stream for stream in first_numbers if stream in second_numbers]
    if not streams:
        return None
    a = _Side(first, np.array([first_numbers[stream] for stream in streams]))
    b = _Side(second, np.array([second_numbers[stream] for stream in streams]))
    starts = np.maximum(a.starts, b.starts)
    lengths = np.maximum(np.minimum(a.stops, b.stops) - starts, 0)
    changes = [change for change in a.changes if change in b.changes]
    labels_differ = a.changes and b.changes and not changes
    if labels_differ or not lengths.any():
        return None
    delays, outcomes, false_alarms, clean = [], [], [], []
    for side in a, b:
        rows = [side.changes[change] for change in changes]
        delays.append(side.trace.changes.delay[rows])
        outcomes.append(side.trace.changes.outcome[rows])
        block_alarms, block_clean = side.blocks(starts, lengths)
        false_alarms.append(block_alarms)
        clean.append(block_clean)
    return _Pairs(
        np.array(delays),
        np.array(outcomes),
        np.array(false_alarms),
        np.array(clean),
        float(lengths.sum()),
    )


def _stream_numbers(trace: Trace) -> dict[tuple[str | int, int], int]:
    """Each stream's number, by its name and by which use of that name it is."""
    uses: Counter[str | int] = Counter()
    numbers = {}
    for number in trace.watched.stream.tolist():
        name = trace.names[number]
        uses[name] += 1
        numbers[name, uses[name]] = number
    return numbers


class _Side:
    """One detector's history on the shared `streams`. A stream's place is its index in those.

    starts, stops: the ages between which the detector watched each. It may have joined late.
    changes: each change's row in the trace, by its stream's place, its position and its age.
    """

    def __init__(self, trace: Trace, streams: Ints) -> None:
        self.trace, self._streams = trace, streams
        clean, standing, changes = trace.clean, trace.standing, trace.changes
        change_places = self._places(changes.stream)
        starts = np.full(len(streams) + 1, np.inf)  # the last is for streams that are not shared
        np.minimum.at(starts, self._places(clean.stream), clean.start)
        np.minimum.at(starts, self._places(standing.stream), standing.start)
        np.minimum.at(starts, change_places, changes.age)
        rows = trace.watched.stream.searchsorted(streams)
        self.stops = trace.watched.stop[rows]
        self.starts = starts[:-1].clip(trace.watched.start[rows], self.stops)
        keys = zip(change_places.tolist(), changes.at.tolist(), changes.age.tolist(), strict=True)
        self.changes = {key: row for row, key in enumerate(keys) if key[0] >= 0}

    def blocks(self, starts: Floats, lengths: Floats) -> tuple[Floats, Floats]:
        """Lays these parts of the streams end to end, and cuts that line into equal blocks.

        It returns the false alarms and the clean time in each block.
        """
        runs, places = self.trace.clean, self._places(self.trace.clean.stream)
        is_shared, total = places >= 0, lengths.sum()
        offset, first, room = (
            (np.cumsum(lengths) - lengths)[places],
            starts[places],
            lengths[places],
        )
        begins = (offset + (runs.start - first).clip(0, room))[is_shared]
        ends = (offset + (runs.stop - first).clip(0, room))[is_shared]
        alarmed = (runs.outcome == ALARMED) & (first < runs.stop) & (runs.stop <= first + room)
        edges = np.linspace(0, total, _BLOCKS + 1)
        alarms = np.histogram(ends[alarmed[is_shared]].clip(max=total), edges)[0]
        clean = np.diff([(ends.clip(max=edge) - begins.clip(max=edge)).sum() for edge in edges])
        return alarms.astype(np.float64), clean

    def _places(self, streams: Ints) -> Ints:
        """Each stream's place, or -1 if it is not shared."""
        places = np.full(max(streams.max(initial=0), self._streams.max()) + 1, -1)
        places[self._streams] = np.arange(len(self._streams))
        return places[streams]


def _reason(comparison: Comparison) -> str:
    (a, b), unit = comparison.names, comparison.unit
    if comparison.paired:
        amount = f"{count(comparison.changes, 'change')} and {spelled(comparison.watched, unit)}"
        sentences = [f"{a} against {b}, on the {amount} that both watched, with 95% intervals."]
    else:
        sentences = [
            f"{a} against {b}, unpaired: they have no shared history, so each is judged on all "
            "that it watched, and the 95% intervals are wider."
        ]

    wait = comparison.undetected
    if wait.mean is None:
        sentences.append("With no change to go by, their delays cannot be compared.")
    else:
        low, high = wait.ci or (0, 0)
        gap = _signed(wait.mean, unit)
        if unit == "samples":
            gap += " samples"
        sentences.append(
            f"{_lead(a, low, high, 'quicker', 'slower')}: time undetected differs by {gap} "
            f"({_signed(low, unit)} to {_signed(high, unit)}), "
            f"counted up to {spelled(comparison.horizon or 0, unit)}."
        )

    rate = comparison.false_alarm_rate
    if rate.ci and rate.mean is not None:
        (low, high), periods = rate.ci, _PERIODS[unit]
        widest = max(abs(low), abs(high))
        period = next((period for period in periods if period * widest >= 1), periods[-1])
        sentences.append(
            f"{_lead(a, low, high, 'quieter', 'noisier')}: false alarms differ by "
            f"{_signed(rate.mean * period)} ({_signed(low * period)} to {_signed(high * period)}) "
            f"in {spelled(period, unit)}."
        )
    return " ".join(sentences)


def _lead(name: str, low: float, high: float, better: str, worse: str) -> str:
    if high < 0:
        return f"{name} is {better}"
    if low > 0:
        return f"{name} is {worse}"
    return f"Neither is clearly {better}"


def _signed(value: float, unit: str = "samples") -> str:
    return f"+{length(value, unit)}" if value > 0 else length(value, unit)
