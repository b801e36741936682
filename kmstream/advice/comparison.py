"""How two detectors differ, on the changes and the time that both watched.

A hard change is hard for both detectors, and a noisy hour is noisy for both. So their histories are
paired, change by change and block of time by block of time, wherever they have histories.
Changes that begin together are one piece of evidence, and so are false alarms that come together.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kmstream.advice.assessment import horizon_of
from kmstream.advice.crowding import pieces_of
from kmstream.compiled import Floats, Ints
from kmstream.formatting import count, length, spelled
from kmstream.monitor import Monitored, Scores
from kmstream.runs.clock import Length
from kmstream.runs.outcomes import ALARMED, CUT
from kmstream.runs.trace import Trace, TracedRuns
from kmstream.survival import Interval, Spans, paired
from kmstream.survival.blocks import BLOCKS

_UNKNOWN = Interval(None, None)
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
    pieces: the pieces of evidence that those changes come to.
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
    pieces: int = 0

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
    first, second, pairs = first.remembering(), second.remembering(), None
    if first.tracer and second.tracer:
        pairs = _pairs(first.trace(), second.trace())
        if not names and len({first.tracer.name, second.tracer.name} - {""}) == 2:
            names = first.tracer.name, second.tracer.name
    names = names or ("a", "b")
    if pairs:
        comparison = _paired(names, first, pairs, deadline)
    else:
        comparison = _unpaired(names, first.with_twitching(), second.with_twitching(), deadline)
    return replace(comparison, reason=_reason(comparison))


def _scores(given: object) -> Scores:
    if isinstance(given, Monitored):
        return given.scores
    if not isinstance(given, Scores):
        wanted = 'scores such as snapshot["name"], or Monitored detectors'
        raise TypeError(f"compare takes {wanted}, not {type(given).__name__}")
    return given


class _Pairs(NamedTuple):
    """What both watched. The tables have a row for each detector, and a column for each change."""

    delays: Floats
    outcomes: Ints
    onsets: Floats  # one for each change
    end_to_end: tuple[Spans, Spans]
    side_by_side: tuple[Spans, Spans]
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
    pieces, by_both = pieces_of(pairs.onsets, first), detected.all(axis=0)
    both, hits = delays[:, by_both], detected.astype(float)
    return Comparison(
        names=names,
        unit=first.unit,
        paired=True,
        changes=delays.shape[1],
        pieces=len(np.unique(pieces)),
        watched=pairs.watched,
        horizon=horizon,
        undetected=paired.mean_difference(waits[0], waits[1], first.step, pieces),
        false_alarm_rate=_rate_difference(pairs),
        delay=paired.mean_difference(both[0], both[1], first.step, pieces[by_both]),
        detected=paired.mean_difference(hits[0], hits[1], 1, pieces),
    )


def _rate_difference(pairs: _Pairs) -> Interval:
    """Streams laid end to end give long blocks, which hold whole bursts.

    But streams that twitch together must lie side by side, so that one block has all of a twitch.
    """

    def difference(layout: tuple[Spans, Spans], edges: Floats, together: float) -> Interval:
        alarms, clean = np.sum([spans.by_block(edges) for spans in layout], axis=2).swapaxes(0, 1)
        return paired.rate_difference(alarms, clean, together)

    rate = difference(pairs.end_to_end, np.linspace(0, pairs.watched, BLOCKS + 1), 1)
    twitching = max(spans.twitching() for spans in pairs.side_by_side)
    if twitching == 1 or not rate.ci:
        return rate
    both = Spans._make(map(np.concatenate, zip(*pairs.side_by_side, strict=True)))
    low, high = difference(pairs.side_by_side, both.edges(), twitching).ci or rate.ci
    return Interval(rate.mean, (min(low, rate.ci[0]), max(high, rate.ci[1])))


def _unpaired(names: tuple[str, str], a: Scores, b: Scores, deadline: Length | None) -> Comparison:
    horizon = horizon_of([a, b], deadline)
    return Comparison(
        names=names,
        unit=a.unit,
        paired=False,
        changes=min(len(a.delays), len(b.delays)),
        pieces=min(a.pieces, b.pieces),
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
    delays, outcomes = [], []
    for side in a, b:
        rows = [side.changes[change] for change in changes]
        delays.append(side.trace.changes.delay[rows])
        outcomes.append(side.trace.changes.outcome[rows])
    end_to_end, side_by_side = zip(a.spans(starts, lengths), b.spans(starts, lengths), strict=True)
    return _Pairs(
        np.array(delays),
        np.array(outcomes),
        np.array([at for at, _ in changes]),
        end_to_end,
        side_by_side,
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
    changes: each change's row in the trace, by its position and its streams' places and ages.
        Which stream of a shared incident raised first is no part of that.
    """

    def __init__(self, trace: Trace, streams: Ints) -> None:
        self.trace, self._streams = trace, streams
        clean, standing, members = trace.clean, trace.standing, trace.members
        member_places = self._places(members.stream)
        starts = np.full(len(streams) + 1, np.inf)  # the last is for streams that are not shared
        np.minimum.at(starts, self._places(clean.stream), clean.start)
        np.minimum.at(starts, self._places(standing.stream), standing.start)
        np.minimum.at(starts, member_places, members.age)
        rows = trace.watched.stream.searchsorted(streams)
        self.stops = trace.watched.stop[rows]
        self.starts = starts[:-1].clip(trace.watched.start[rows], self.stops)
        where: dict[int, set[tuple[int, float]]] = defaultdict(set)
        columns = members.change.tolist(), member_places.tolist(), members.age.tolist()
        for row, place, age in zip(*columns, strict=True):
            where[row].add((place, age))
        self.changes = {
            (at, frozenset(where[row])): row
            for row, at in enumerate(trace.changes.at.tolist())
            if all(place >= 0 for place, _ in where[row])
        }

    def spans(self, starts: Floats, lengths: Floats) -> tuple[Spans, Spans]:
        """The clean runs in these parts of the streams: laid end to end, and side by side."""
        places = self._places(self.trace.clean.stream)
        runs = TracedRuns._make(column[places >= 0] for column in self.trace.clean)
        places = places[places >= 0]
        first, last = starts[places], (starts + lengths)[places]
        begins, ends = runs.start.clip(first, last), runs.stop.clip(first, last)
        alarmed = (runs.outcome == ALARMED) & (first < runs.stop) & (runs.stop <= last)
        offsets = (np.cumsum(lengths) - lengths - starts)[places]
        since = runs.since + (begins - runs.start).clip(0, runs.until - runs.since)
        until = (runs.until - (runs.stop - ends)).clip(since, runs.until)
        return (
            Spans(places, offsets + begins, offsets + ends, ends - begins, alarmed),
            Spans(places, since, until, ends - begins, alarmed),
        )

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

    if comparison.pieces < comparison.changes:
        evidence = count(comparison.pieces, "piece")
        sentences.append(f"Changes that began together count as one: {evidence} of evidence.")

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
