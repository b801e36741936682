"""The load that a detector's alarms put on an operator, in the terms of ISA-18.2.

Every alarm counts here, whether it was false or not: the operator hears them all.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmstream.compiled import Bools, Floats, Ints
from kmstream.formatting import count, spelled
from kmstream.monitor import Scores

CHATTER, CHATTER_TIME = 3, 60  # a stream chatters with so many alarms in so many seconds
FLOOD, CALM, PERIOD = 10, 5, 600  # a flood starts above FLOOD alarms a period, and ends below CALM
STALE = 86_400  # an alarm is stale when it has stood for more seconds than this


@dataclass(frozen=True)
class StreamLoad:
    """The counts that need minutes and hours are None on the sample clock.

    chattering: alarms that were one of three or more in a minute.
    floods: those that this stream would have caused alone.
    stale: alarms that stood for more than 24 hours.
    """

    stream: str | int
    alarms: int
    chattering: int | None
    floods: int | None
    stale: int | None
    longest_standing: float


@dataclass(frozen=True)
class Load:
    """All the streams together, as one operator would have them, and each that had an alarm.

    flooded: the seconds spent in floods.
    peak: the most alarms in one period of ten minutes.
    streams: the one with the most alarms first.
    """

    alarms: int
    chattering: int | None
    floods: int | None
    flooded: float | None
    peak: int | None
    stale: int | None
    streams: tuple[StreamLoad, ...]
    reason: str

    def __str__(self) -> str:
        return self.reason


def load(scores: Scores) -> Load:
    """Chattering, floods and long-standing alarms, as far back as history goes."""
    trace = scores.trace()
    alarms, timed = trace.alarms, trace.unit == "seconds"
    numbers, owners, totals = np.unique(alarms.stream, return_inverse=True, return_counts=True)
    # An alarm that has cleared also stood through any outage in between.
    stood = np.fmax(alarms.stood, alarms.cleared - alarms.at) if timed else alarms.stood
    longest = np.zeros(len(numbers))
    np.maximum.at(longest, owners, stood)
    busiest_first = np.argsort(-totals, kind="stable")

    def by_stream(counted: Ints) -> list[int | None]:
        """Counts the entries of each stream. Without the time clock, such counts are unknown."""
        if not timed:
            return [None] * len(numbers)
        return list(np.bincount(counted, minlength=len(numbers))[busiest_first].tolist())

    chattering, stale = owners[_chatters(owners, alarms.at)], owners[stood > STALE]
    streams = tuple(
        map(
            StreamLoad,
            [trace.names[number] for number in numbers[busiest_first].tolist()],
            totals[busiest_first].tolist(),
            by_stream(chattering),
            by_stream(_floods(owners, alarms.at).streams),
            by_stream(stale),
            longest[busiest_first].tolist(),
        )
    )
    reason = f"It raised {count(len(owners), 'alarm')}, on {count(len(streams), 'stream')}."
    if longest.any():
        reason += f" The longest stood for {spelled(longest.max(), trace.unit)}."
    if not timed:
        reason += (
            " Chattering, floods and stale alarms are defined in time, so they need the time clock."
        )
        return Load(len(owners), None, None, None, None, None, streams, reason)

    together = _floods(np.zeros_like(owners), np.sort(alarms.at))
    reason += (
        f" Chattering: {len(chattering):,}. Standing for over a day: {len(stale):,}. Floods: "
        f"{len(together.streams):,}; the busiest ten minutes had {count(together.peak, 'alarm')}."
    )
    return Load(
        alarms=len(owners),
        chattering=len(chattering),
        floods=len(together.streams),
        flooded=together.periods * PERIOD,
        peak=together.peak,
        stale=len(stale),
        streams=streams,
        reason=reason,
    )


def _chatters(streams: Ints, times: Floats) -> Bools:
    """Which alarms are in a burst. The alarms are in order of stream, and then of time."""
    ahead = CHATTER - 1
    same_stream = streams[ahead:] == streams[:-ahead]
    opens_burst = same_stream & (times[ahead:] - times[:-ahead] < CHATTER_TIME)
    chatters = np.zeros(len(times), bool)
    chatters[np.flatnonzero(opens_burst)[:, None] + np.arange(CHATTER)] = True
    return chatters


class _Floods(NamedTuple):
    streams: Ints  # one entry for each flood
    periods: int  # how many were spent in floods
    peak: int


def _floods(streams: Ints, times: Floats) -> _Floods:
    """The alarms are in order of stream, and then of time. Periods are fixed on the clock."""
    periods = times // PERIOD
    firsts = np.flatnonzero(np.diff(streams, prepend=-1) | (np.diff(periods, prepend=0) != 0))
    alarms = np.diff(firsts, append=len(times))
    busy = firsts[alarms >= CALM]
    # A spell is a stream's busy periods in a row. It is a flood from its first one above FLOOD on.
    new_stream = np.diff(streams[busy], prepend=-1) != 0
    spells = np.cumsum(new_stream | (np.diff(periods[busy], prepend=0) != 1))
    high = np.flatnonzero(alarms[alarms >= CALM] > FLOOD)
    starts = high[np.unique(spells[high], return_index=True)[1]]
    flooded = spells.searchsorted(spells[starts], "right") - starts
    return _Floods(streams[busy[starts]], int(flooded.sum()), int(alarms.max(initial=0)))
