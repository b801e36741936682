"""What normal looks like: each model turns a sample into the value that a chart adds up."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kmstream.detectors.recursion import Numbers, State, exact, require

# A spread of 0 would divide by zero, and an infinite one would hide every change.
_LEAST_STD, _MOST_STD = 1e-300, 1e150
_FAR = 100.0  # as a ratio of variances
_MOVED = 2.0  # standard deviations


class Model(NamedTuple):
    function: Callable[..., Any]
    parameters: Numbers = ()
    state: int = 0


@exact
def raw(x: float, state: State, parameters: Numbers) -> float:
    return x


@exact
def known(x: float, state: State, parameters: Numbers) -> float:
    mean, std = parameters
    return (x - mean) / std


@exact
def learned(x: float, state: State, parameters: Numbers) -> float:
    """Standardises by the finished blocks of `warmup` samples, while it sums up the next.

    `scale` is 1 / std, and 0 until it is known. The sums are taken from the block's first sample.
    """
    count, total, squares, first, mean, scale, blocks = state
    if count == 0.0:
        state[3] = x
    else:
        deviation = x - first
        total += deviation
        squares += deviation * deviation
    count += 1.0
    if count >= parameters[0]:
        offset = total / count
        block = first + offset, abs(squares - total * offset) / (count - 1.0)
        state[4], state[5], state[6] = _pool(mean, scale, blocks, block, parameters)
        count = total = squares = 0.0
    state[0], state[1], state[2] = count, total, squares
    return (x - mean) * scale if scale > 0.0 else math.nan


@exact
def _pool(
    mean: float, scale: float, blocks: float, block: tuple[float, float], parameters: Numbers
) -> tuple[float, float, float]:
    """Adds a block to the baseline, in such a way that no outlier blinds the chart for long.

    A far narrower block shows that the baseline holds outliers, and replaces it. So does a new
    level on a side that is not watched. A far wider block holds outliers itself, and is left out.
    """
    block_mean, block_variance = block
    _, unwatched, given_mean, given_scale = parameters  # NaN where not given
    variance = 1.0 / (scale * scale) if scale > 0.0 else 0.0
    shift = block_mean - mean
    is_narrow = (block_variance > 0.0) & (block_variance * _FAR < variance)
    has_moved = (unwatched * shift * scale > _MOVED) & (block_variance <= variance * _FAR)
    replaces = (blocks == 0.0) | is_narrow | has_moved
    fits = block_variance + shift * shift <= variance * _FAR
    if not ((replaces | fits) & (shift - shift == 0.0)):
        return mean, scale, blocks
    blocks = 1.0 if replaces else blocks + 1.0
    weight = 1.0 / blocks
    new_mean = block_mean if replaces else mean + weight * shift
    new_mean = given_mean if given_mean == given_mean else new_mean
    moved, offset = mean - new_mean, block_mean - new_mean
    old = 0.0 if replaces else (1.0 - weight) * (variance + moved * moved)
    std = math.sqrt(old + weight * (block_variance + offset * offset))
    std = std if std < _MOST_STD else _MOST_STD
    std = std if std > _LEAST_STD else _LEAST_STD
    return new_mean, given_scale if given_scale == given_scale else 1.0 / std, blocks


def gaussian(mean: float | None, std: float | None, warmup: int, sides: Numbers) -> Model:
    """Distance from the mean in standard deviations. Whichever is None is learned."""
    require("warmup", warmup, at_least=5, whole=True)
    if mean is not None:
        require("mean", mean)
    if std is not None:
        require("std", std, above=0)
    if mean is not None and std is not None:
        return Model(known, (mean, std))
    given = math.nan if mean is None else mean, math.nan if std is None else 1 / std
    unwatched = sides[1] - sides[0] if mean is None else 0.0
    return Model(learned, (warmup, unwatched, *given), state=7)


def likelihood_ratio(
    rate: float | None, new_rate: float | None, llr: Any, **gaussian: float | None
) -> Model | None:
    """The log-likelihood ratio of Poisson counts or the user's own; None if neither is asked."""
    is_poisson = rate is not None or new_rate is not None
    if is_poisson + (llr is not None) + any(v is not None for v in gaussian.values()) > 1:
        raise ValueError("give one model: mean and std, or rate and new_rate, or llr")
    if llr is not None:
        if not callable(llr):
            raise TypeError(f"llr must be a function of a sample, not {llr!r}")
        return Model(raw)
    if not is_poisson:
        return None
    if rate is None or new_rate is None or rate == new_rate:
        raise ValueError("Poisson counts need a rate and a different new_rate")
    require("rate", rate, above=0)
    require("new_rate", new_rate, above=0)
    slope = math.log(new_rate / rate)
    return Model(known, ((new_rate - rate) / slope, 1 / slope))
