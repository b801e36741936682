"""What normal looks like: a baseline turns a sample into the value that a chart adds up."""

import math
from typing import NamedTuple

from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Formula, Numbers, exact
from kmstream.detectors.wild import is_wild

# A spread of 0 would divide by zero, and an infinite one would hide every change.
_LEAST_STD, _MOST_STD = 1e-300, 1e150
_FAR = 100.0  # a ratio of variances
_MOVED, _BACK = 2.0, 5.0  # standard deviations
ORIGIN, FARTHEST = 3, 7  # places in the state of `learned`


class Baseline(NamedTuple):
    """If it has a state, `absorb` is due whenever state[0] has reached parameters[0].

    `restart` is then due after each alarm.
    """

    function: Formula
    parameters: Numbers = ()
    state: int = 0


@exact
def raw(x: float, state: list[float], parameters: Numbers) -> float:
    return x


@exact
def known(x: float, state: list[float], parameters: Numbers) -> float:
    mean, std = parameters
    return (x - mean) / std


@exact
def learned(x: float, state: list[float], parameters: Numbers) -> float:
    """Standardises by the finished stretches of `warmup` samples, while it sums up the next.

    `scale` is 1 / std, and not above 0 until it is known. The sums are of distances from an early
    sample, so that no digits are lost. They lack the farthest sample, which may prove to be wild.
    """
    count, total, squares, origin, mean, scale, _, farthest = state
    z = (x - mean) * scale if scale > 0.0 else math.nan
    if count == 0.0:
        origin = farthest = x
    if count == 2.0 and abs(x - farthest) < abs(x - origin):  # the first sample is the odd one
        origin, farthest = farthest, origin
    if abs(x - origin) > abs(farthest - origin):
        x, farthest = farthest, x
    deviation = x - origin
    state[0], state[1], state[2] = count + 1.0, total + deviation, squares + deviation * deviation
    state[ORIGIN], state[FARTHEST] = origin, farthest
    return z


@exact
def restart(state: list[float], parameters: Numbers) -> None:
    """Forgets the baseline, unless a wild sample may have raised the alarm.

    Then the baseline is set aside with a negative scale, and `absorb` is due after the next sample.
    """
    _, _, _, _, mean, scale, stretches, farthest = state
    for at in range(len(state)):
        state[at] = 0.0
    if scale > 0.0 and is_wild(abs(farthest - mean), mean, _spread(scale), parameters[0]):
        state[0], state[5], state[6] = parameters[0] - 1.0, -scale, stretches
        state[ORIGIN] = state[FARTHEST] = state[4] = mean


@exact
def _spread(scale: float) -> float:
    """The baseline's standard deviation, which is 0 if it is constant or has yet to be learned."""
    return 1.0 / scale if 0.0 < scale < 0.5 / _LEAST_STD else 0.0


@exact
def absorb(state: list[float], parameters: Numbers) -> None:
    """Adds a finished stretch to the baseline, so that no outlier blinds the chart for long.

    A far narrower stretch shows that the baseline holds outliers, and replaces it. So does a new
    level on a side that is not watched. A far wider stretch holds outliers itself, and is left out.
    """
    count, total, squares, origin, mean, scale, stretches, farthest = state
    _, unwatched, given_mean, given_scale = parameters  # the last two are NaN unless given
    state[0] = state[1] = state[2] = 0.0
    if scale < 0.0:  # this one sample tells a wild sample from a change, and starts a stretch
        state[0], state[ORIGIN], state[5] = 1.0, farthest, -scale
        if not abs(farthest - mean) * -scale < _BACK:
            state[4] = state[5] = state[6] = 0.0
        return
    count -= 1.0
    level = origin + total / count
    std = math.sqrt(abs(squares - total / count * total) / (count - 1.0))
    if not is_wild(abs(farthest - level), level, max(std, _spread(scale)), count):
        deviation = farthest - origin
        count, total, squares = count + 1.0, total + deviation, squares + deviation * deviation
    level = origin + total / count
    spread = abs(squares - total / count * total) / (count - 1.0)
    shift, variance = level - mean, 0.0
    if scale > 0.0:
        variance = 1.0 / scale
        variance *= variance
    replaces = (
        stretches == 0.0
        or 0.0 < spread * _FAR < variance
        or (unwatched * shift * scale > _MOVED and spread <= variance * _FAR)
    )
    if shift - shift != 0.0 or not (replaces or spread + shift * shift <= variance * _FAR):
        return
    state[6] = stretches = 1.0 if replaces else stretches + 1.0
    weight = 1.0 / stretches
    centre = given_mean
    if centre != centre:
        centre = level if replaces else mean + weight * shift
    state[4] = centre
    old = 0.0 if replaces else (1.0 - weight) * (variance + (mean - centre) * (mean - centre))
    std = math.sqrt(old + weight * (spread + (level - centre) * (level - centre)))
    if std < _LEAST_STD:
        std = _LEAST_STD
    elif not std < _MOST_STD:
        std = _MOST_STD
    state[5] = given_scale if given_scale == given_scale else 1.0 / std


def gaussian(mean: float | None, std: float | None, warmup: int, sides: Numbers) -> Baseline:
    """Distance from the mean in standard deviations. Whichever is None is learned."""
    require("warmup", warmup, at_least=5, whole=True)
    if mean is not None:
        require("mean", mean)
    if std is not None:
        require("std", std, above=0)
    if mean is not None and std is not None:
        return Baseline(known, (mean, std))
    given = math.nan if mean is None else mean, math.nan if std is None else 1 / std
    unwatched = sides[1] - sides[0] if mean is None else 0.0
    return Baseline(learned, (warmup, unwatched, *given), state=8)


def likelihood_ratio(
    rate: float | None, new_rate: float | None, llr: object, mean: float | None, std: float | None
) -> Baseline | None:
    """The log-likelihood ratio of Poisson counts or the user's own; None if neither is asked."""
    is_poisson = rate is not None or new_rate is not None
    if [is_poisson, llr is not None, mean is not None or std is not None].count(True) > 1:
        raise ValueError("give one model: mean and std, or rate and new_rate, or llr")
    if llr is not None:
        if not callable(llr):
            raise TypeError(f"llr must be a function of a sample, not {llr!r}")
        return Baseline(raw)
    if not is_poisson:
        return None
    if rate is None or new_rate is None or rate == new_rate:
        raise ValueError("Poisson counts need a rate and a different new_rate")
    require("rate", rate, above=0)
    require("new_rate", new_rate, above=0)
    slope = math.log(new_rate / rate)
    return Baseline(known, ((new_rate - rate) / slope, 1 / slope))
