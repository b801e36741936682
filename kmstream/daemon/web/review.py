"""What an operator reviews: the excursions that await a verdict, and the worst streams.

False alarms that lie close together on one stream are one excursion, whichever detectors raised
them. `survey` reads the streams' histories once, and `queue` and `ranking` page through its result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from kmstream.compiled import Bools, Floats, Ints
from kmstream.monitor import Which
from kmstream.monitor.review import Cohort
from kmstream.runs.trace import FALSE, TracedAlarms

QUEUE_PAGE, RANKING_PAGE = 8, 25
_MOST_CHECKED = 200  # excursions of an old survey, for one page of the queue
_GAP_SAMPLES = 30  # the settings of one chart fire within about so many samples of each other
_GAP_SECONDS = 300  # for streams that have only outside alarms, and no samples

Order = Literal["newest", "strongest"]
Measure = Literal["false_alarms", "misses", "awaiting"]


class Raised(NamedTuple):
    """Alarms, with one entry each."""

    stream: Ints
    at: Floats
    until: Floats  # where it cleared; or its stream's last sample, if it still stands
    detector: Ints


class Excursions(NamedTuple):
    stream: Ints
    start: Floats  # its first alarm
    stop: Floats  # its last alarm
    until: Floats  # the end of the alarm that stood longest
    alarms: Ints
    caught: Bools  # a column for each detector


class StreamCounts(NamedTuple):
    """Streams, with one entry each. The counts have a column for each detector."""

    name: NDArray[np.object_]
    group: NDArray[np.object_]
    which: NDArray[np.object_]
    ended: Bools
    last: Floats
    false_alarms: NDArray[np.int32]
    misses: NDArray[np.int32]
    scored: NDArray[np.int32]  # the false alarms that `label_delay` does not hold back
    reviewed: NDArray[np.int32]  # those of them that have a verdict


_Arrays = TypeVar("_Arrays", Raised, Excursions, StreamCounts)


class Excursion(Struct):
    """One of the `Excursions`, as the page gets it."""

    stream: str
    which: Which
    group: str | None
    start: float
    stop: float
    until: float
    alarms: int
    detectors: list[str]


class Overview(NamedTuple):
    detectors: list[str]
    timed: bool
    streams: StreamCounts
    awaiting: Excursions  # of the false alarms with no verdict; their `stream` indexes `streams`

    def column(self, detector: str) -> int:
        if detector not in self.detectors:
            raise ValueError(f"there is no detector named {detector!r}")
        return self.detectors.index(detector)

    def reviewed(self) -> dict[str, float]:
        """The share of its false alarms that have a verdict, for each detector that has any."""
        reviewed, scored = self.streams.reviewed.sum(axis=0), self.streams.scored.sum(axis=0)
        return {
            name: reviewed.item(column) / scored.item(column)
            for column, name in enumerate(self.detectors)
            if scored[column]
        }

    def between(self, start: float, stop: float) -> Iterator[Excursion]:
        """The excursions that reach in between these two places, the latest first."""
        awaiting = self.awaiting
        numbers = np.flatnonzero((awaiting.start <= stop) & (awaiting.stop >= start))
        return map(self.excursion, numbers[np.argsort(-awaiting.start[numbers])])

    def excursion(self, number: int) -> Excursion:
        awaiting, stream = self.awaiting, self.awaiting.stream[number]
        return Excursion(
            stream=str(self.streams.name[stream]),
            which=self.streams.which[stream],
            group=self.streams.group[stream],
            start=awaiting.start.item(number),
            stop=awaiting.stop.item(number),
            until=awaiting.until.item(number),
            alarms=awaiting.alarms.item(number),
            detectors=list(compress(self.detectors, awaiting.caught[number])),
        )


def gap_for(step: float) -> float:
    """The longest quiet inside an excursion, given the mean time between samples."""
    return _GAP_SAMPLES * step or _GAP_SECONDS


def survey(cohorts: Iterable[Cohort], gap: float) -> Overview | None:
    """Counts each stream's alarms, and finds its excursions. None if no stream has had a sample."""
    counts, awaiting, streams_before = [], [], 0
    for cohort in cohorts:
        cohort_counts, alarms = _read(cohort)
        alarms = alarms._replace(stream=alarms.stream + streams_before)
        counts.append(cohort_counts)
        awaiting.append(excursions(alarms, len(cohort.traces), gap))
        streams_before += len(cohort.rows)
    if not counts:
        return None
    timed = any(trace.unit == "seconds" for trace in cohort.traces.values())
    return Overview(list(cohort.traces), timed, _joined(counts), _joined(awaiting))


def excursions(alarms: Raised, detectors: int, gap: float) -> Excursions:
    """Joins alarms into excursions, in order of stream and then of time.

    >>> at = np.array([10.0, 12, 90, 11])
    >>> joined = excursions(Raised(np.array([0, 0, 0, 1]), at, at, np.array([0, 1, 0, 1])), 2, 30)
    >>> joined.start, joined.stop, joined.caught.sum(axis=1)
    (array([10., 90., 11.]), array([12., 90., 11.]), array([2, 1, 1]))
    """
    order = np.lexsort([alarms.at, alarms.stream])
    stream, at, until = alarms.stream[order], alarms.at[order], alarms.until[order]
    # With starts and ends sorted apart, no alarm stands where the nth end precedes the next start.
    ends = until[np.lexsort([until, stream])]
    opens = np.ones(len(at), bool)
    opens[1:] = (stream[1:] != stream[:-1]) | (at[1:] > ends[:-1] + gap)
    firsts = np.flatnonzero(opens)
    sizes = np.diff(firsts, append=len(at))
    caught = np.zeros((len(firsts), detectors), bool)
    caught[opens.cumsum() - 1, alarms.detector[order]] = True
    lasts = firsts + sizes - 1
    return Excursions(stream[firsts], at[firsts], at[lasts], ends[lasts], sizes, caught)


def _read(cohort: Cohort) -> tuple[StreamCounts, Raised]:
    """The cohort's counts, and its false alarms that have no verdict."""
    size, awaiting = len(cohort.rows), []
    false_alarms, misses, scored, reviewed = np.zeros((4, size, len(cohort.traces)), np.int32)
    for column, trace in enumerate(cohort.traces.values()):
        alarms = trace.alarms
        stream = cohort.rows.searchsorted(alarms.stream)
        is_false, has_verdict = alarms.effect == FALSE, _has_verdict(cohort, alarms)
        is_scored = is_false & (alarms.age <= cohort.counted[stream])
        members = trace.members  # Each stream of a shared incident has missed it.
        missed = cohort.rows.searchsorted(members.stream[trace.changes.missed[members.change]])
        false_alarms[:, column] = np.bincount(stream[is_false], minlength=size)
        misses[:, column] = np.bincount(missed, minlength=size)
        scored[:, column] = np.bincount(stream[is_scored], minlength=size)
        reviewed[:, column] = np.bincount(stream[is_scored & has_verdict], minlength=size)
        until = np.where(np.isnan(alarms.cleared), cohort.last[stream], alarms.cleared)
        left = np.flatnonzero(is_false & ~has_verdict)
        detector = np.full(len(left), column)
        awaiting.append(Raised(stream[left], alarms.at[left], until[left], detector))
    counts = StreamCounts(
        name=np.array(cohort.names, object),
        group=np.array(cohort.groups, object),
        which=np.array(["latest", "earlier"], object)[cohort.earlier.astype(int)],
        ended=cohort.ended,
        last=cohort.last,
        false_alarms=false_alarms,
        misses=misses,
        scored=scored,
        reviewed=reviewed,
    )
    return counts, _joined(awaiting)


def _has_verdict(cohort: Cohort, alarms: TracedAlarms) -> Bools:
    """A verdict covers an alarm if more verdicts have begun by then than have ended before it."""
    covered = np.zeros(len(alarms.at), bool)
    for row, (starts, stops) in cohort.reviewed.items():
        in_row = slice(*alarms.stream.searchsorted([row, row + 1]))
        at = alarms.at[in_row]
        covered[in_row] = starts.searchsorted(at, "right") > np.sort(stops).searchsorted(at)
    return covered


def _joined(parts: Sequence[_Arrays]) -> _Arrays:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


class Queue(Struct):
    total: int
    items: list[Excursion]
    next: int | None  # the offset of the next page


def queue(
    fleet: Overview,
    current: Callable[[str, Which], Overview | None],
    detector: str | None = None,
    order: Order = "newest",
    offset: int = 0,
) -> Queue:
    """One page of the excursions that await a verdict.

    The survey of a large `fleet` is some time old, so it only says where to look. Each excursion
    that is shown comes from the `current` survey of its own stream.
    """
    ranked, shown = _in_order(fleet, detector, order), dict[tuple[str, Which, float], Excursion]()
    for old in islice(map(fleet.excursion, ranked[offset:]), _MOST_CHECKED):
        offset += 1
        if overview := current(old.stream, old.which):
            for excursion in overview.between(old.start, old.stop):
                if detector is None or detector in excursion.detectors:
                    shown[excursion.stream, excursion.which, excursion.start] = excursion
        if len(shown) >= QUEUE_PAGE:
            break
    return Queue(len(ranked), list(shown.values()), offset if offset < len(ranked) else None)


def _in_order(fleet: Overview, detector: str | None, order: Order) -> Ints:
    awaiting, streams = fleet.awaiting, fleet.streams
    keys: list[np.ndarray] = [-awaiting.start]
    if not fleet.timed:
        # Indices of two streams do not compare, so the newest has the fewest samples after it.
        keys = [streams.last[awaiting.stream] - awaiting.start, streams.ended[awaiting.stream]]
    if order == "strongest":
        keys += [-awaiting.alarms, -awaiting.caught.sum(axis=1)]
    ranked = np.lexsort(keys)
    return ranked[awaiting.caught[ranked, fleet.column(detector)]] if detector else ranked


class RankedStream(Struct):
    name: str
    which: Which
    group: str | None
    ended: bool
    false_alarms: int
    misses: int
    awaiting: int


class RankedGroup(Struct):
    name: str
    streams: int
    false_alarms: int
    misses: int
    awaiting: int


class Ranking(Struct):
    total: int
    streams: list[RankedStream]
    groups: list[RankedGroup]
    next: int | None  # the offset of the next page


def ranking(
    fleet: Overview,
    detector: str,
    by: Measure = "false_alarms",
    search: str = "",
    group: str | None = None,
    offset: int = 0,
) -> Ranking:
    """One page of streams, and all the groups, with the worst for one detector first.

    A stream's name must hold every word of `search`, and one with just that name comes first.
    """
    streams, column = fleet.streams, fleet.column(detector)
    awaiting = fleet.awaiting.stream[fleet.awaiting.caught[:, column]]
    counts: dict[str, np.ndarray] = {
        "false_alarms": streams.false_alarms[:, column],
        "misses": streams.misses[:, column],
        "awaiting": np.bincount(awaiting, minlength=len(streams.name)),
    }

    def totals(chosen: Bools | int) -> dict[str, int]:
        return {measure: int(counts[measure][chosen].sum()) for measure in counts}

    sizes = Counter(filter(None, streams.group))
    groups = [RankedGroup(name, sizes[name], **totals(streams.group == name)) for name in sizes]
    groups.sort(key=lambda ranked: (-getattr(ranked, by), ranked.name))

    chosen = np.flatnonzero(streams.group == group) if group else np.arange(len(streams.name))
    for word in search.casefold().split():
        matches = [word in str(name).casefold() for name in streams.name[chosen]]
        chosen = chosen[np.array(matches, bool)]
    keys = streams.ended[chosen], -counts[by][chosen], streams.name[chosen] != search
    following = offset + RANKING_PAGE
    page = [
        RankedStream(
            str(streams.name[stream]),
            streams.which[stream],
            streams.group[stream],
            streams.ended.item(stream),
            **totals(stream),
        )
        for stream in chosen[np.lexsort(keys)][offset:following]
    ]
    return Ranking(len(chosen), page, groups, following if following < len(chosen) else None)
