"""One pass over the counts that gives the area under the curve and all that its interval needs.

The pass runs from the oldest age to the youngest, because the numbers at risk add up that way,
and keeps every quantity conditional on a run's having reached the present age.
"""

from typing import NamedTuple

from kmstream.compiled import Floats, Ints, inlined, kernel
from kmstream.survival.counts import EMPTY, Counts


class Area(NamedTuple):
    mean: float
    variance: float  # Greenwood's
    tail: float
    loss: float  # the most area that one more run could take away, by ending at the worst age
    kinder_mean: float  # the area and the tail with one more run that never ends
    kinder_tail: float


def area_under(counts: Counts, horizon: float, beyond: float = 0.0, extra: Counts = EMPTY) -> Area:
    """The area for the runs of both tables, if those that pass `horizon` last `beyond` more."""
    columns = counts.durations, counts.events, counts.net
    return Area(*_sweep(*columns, extra.durations, extra.events, extra.net, horizon, beyond))


State = tuple[float, float, float, float, float, float]


@inlined
def _younger(state: State, events: int, at_risk: int, width: float) -> State:
    """Step back over one duration's events and the `width` of ages just before them."""
    mean, variance, tail, loss, kinder_mean, kinder_tail = state
    runs = float(max(at_risk, events))
    some = float(max(at_risk, events, 1))
    both = 1 / (some * (runs + 1))  # one division gives two reciprocals
    share, kinder_share = both * (runs + 1), both * some
    stay = 1 - events * share if events < some else 0.0
    kinder_stay = 1 - events * kinder_share
    variance = stay * stay * variance + stay * events * (mean * share) ** 2
    mean = width + stay * mean
    loss = max(stay * loss, mean * kinder_share if width else 0.0)
    kinder_mean = width + kinder_stay * kinder_mean
    return mean, variance, stay * tail, loss, kinder_mean, kinder_stay * kinder_tail


@kernel
def _sweep(
    durations: Floats,
    events: Ints,
    net: Ints,
    extra_durations: Floats,
    extra_events: Ints,
    extra_net: Ints,
    horizon: float,
    beyond: float,
) -> State:
    state = beyond, 0.0, 1.0, 0.0, beyond, 1.0
    age, ending, at_risk = horizon, 0, 0  # `ending` counts the events at `age`
    i = len(durations) - 1
    for j in range(len(extra_durations) - 1, -2, -1):
        stop = extra_durations[j] if j >= 0 else -1.0
        while i >= 0 and durations[i] > stop:
            row = durations[i], events[i], net[i]
            state, age, ending, at_risk = _take(state, age, ending, at_risk, row)
            i -= 1
        if j >= 0:
            row = stop, extra_events[j], extra_net[j]
            state, age, ending, at_risk = _take(state, age, ending, at_risk, row)
    return _younger(state, ending, at_risk, age)


@inlined
def _take(
    state: State, age: float, ending: int, at_risk: int, row: tuple[float, int, int]
) -> tuple[State, float, int, int]:
    duration, events, net = row
    if duration < age:
        state, age, ending = _younger(state, ending, at_risk, age - duration), duration, events
    elif duration == age:
        ending += events
    return state, age, ending, at_risk + events + net
