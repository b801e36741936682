"""Where a detector's false alarms come from, and how many all the streams raise together.

Were all streams alike, each false alarm would fall on a stream in proportion to its normal time.
A few streams are singled out only if no choice of that many would get their share by chance.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, gammaln, xlogy

from kmstream.compiled import Floats, Ints
from kmstream.monitor import Scores
from kmstream.runs.outcomes import ALARMED
from kmstream.runs.trace import Trace

RISK = 0.01  # the chance that streams are singled out, when all are alike
_MOST_STREAMS, _LEAST_ALARMS = 1 / 3, 1 / 3  # the shares that make "a few" and "many"
_LEAST_EXCESS = 4  # The few alarm at least this many times as often as the rest.
_FEWEST = 3  # false alarms on a stream that is named
_MANY = 5  # streams
_DAY = 86_400


@dataclass(frozen=True)
class Noise:
    """A detector's false alarms, as far back as history goes.

    few: the counts of the few streams that raised many, the worst first. Empty if they are spread.
    at_once: how many streams were watched at a time, on average. None on the sample clock.
    daily: false alarms a day over all streams, by the wall clock. None on the sample clock.
    """

    false_alarms: int
    streams: int
    few: Mapping[str | int, int]
    at_once: float | None
    daily: float | None

    @property
    def is_from_many(self) -> bool:
        """The ARL of one stream then says little of what an operator has to bear."""
        return self.streams >= _MANY


def noise(scores: Scores) -> Noise:
    """The scores must have a history."""
    trace = scores.trace()
    clean, standing = trace.clean, trace.standing
    # Streams that have had one name are one stream to the reader.
    names = list(dict.fromkeys(trace.names[row] for row in trace.watched.stream.tolist()))
    numbers = {name: number for number, name in enumerate(names)}
    owners = np.array([numbers[trace.names[row]] for row in trace.watched.stream.tolist()], int)

    def by_name(rows: Ints, amounts: Floats) -> Floats:
        places = trace.watched.stream.searchsorted(rows)
        return np.bincount(owners[places], amounts, len(names)).astype(float)

    alarms = by_name(clean.stream, (clean.outcome == ALARMED).astype(float))
    normal = by_name(clean.stream, clean.duration) + by_name(standing.stream, standing.duration)
    few, total = _few(alarms, normal), int(alarms.sum())
    at_once = daily = None
    if trace.unit == "seconds" and (elapsed := _elapsed(trace)):
        at_once = float(np.sum(trace.watched.stop - trace.watched.start)) / elapsed
        daily = total / elapsed * _DAY
    worst = {names[number]: int(alarms[number]) for number in few.tolist()}
    return Noise(total, int(np.count_nonzero(normal)), worst, at_once, daily)


def _few(alarms: Floats, normal: Floats) -> Ints:
    """The streams that most likely part a high rate of false alarms from a low one."""
    total, streams = alarms.sum(), np.count_nonzero(normal)
    suspects = np.flatnonzero(alarms >= _FEWEST)
    if not len(suspects) or streams < 2:
        return np.empty(0, np.int64)
    shares, most = normal / normal.sum(), max(int(streams * _MOST_STREAMS), 1)
    order = suspects[np.argsort((shares * total - alarms)[suspects], kind="stable")[:most]]
    sizes, raised = np.arange(1, len(order) + 1), np.cumsum(alarms[order])
    share = np.cumsum(shares[order]).clip(1e-12, 1 - 1e-12)
    rate, other_rate = raised / share, (total - raised) / (1 - share)
    log_choices = gammaln(streams + 1) - gammaln(sizes + 1) - gammaln(streams - sizes + 1)
    chance = bdtrc(raised - 1, int(total), share)
    # Each further stream must pay for its choice, or those that were merely unlucky would join.
    fit = xlogy(raised, rate) + xlogy(total - raised, other_rate) - log_choices
    best = np.argmax(np.where(rate > other_rate, fit, -np.inf))
    is_much = (
        raised[best] >= _LEAST_ALARMS * total and rate[best] >= _LEAST_EXCESS * other_rate[best]
    )
    is_plain = chance[best] <= RISK / most * np.exp(-log_choices[best])
    few = order[: best + 1 if is_much and is_plain else 0]
    return few[np.argsort(-alarms[few], kind="stable")]


def _elapsed(trace: Trace) -> float:
    """The seconds in which any stream was being counted."""
    watched = trace.watched.stop > trace.watched.start
    starts = (trace.watched.first + trace.watched.start)[watched]
    order = np.argsort(starts)
    starts, reached = starts[order], np.maximum.accumulate(trace.watched.last[watched][order])
    begins = np.maximum(starts, np.append(-np.inf, reached[:-1]))
    return float((reached - begins).clip(0).sum())
