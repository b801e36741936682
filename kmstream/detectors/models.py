"""What normal looks like: each model turns a sample into the value that a chart adds up."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kmstream.detectors.recursion import Numbers, exact, require

# A spread of 0 would divide by zero, and an infinite one would hide every change.
_LEAST_STD, _MOST_STD = 1e-300, 1e150
_FAR = 10.0


class Model(NamedTuple):
    function: Callable[..., Any]
    parameters: Numbers = ()
    state: int = 0


@exact
def raw(x: float, state: Numbers, parameters: Numbers) -> tuple[float, bool, Numbers]:
    return x, True, state


@exact
def known(x: float, state: Numbers, parameters: Numbers) -> tuple[float, bool, Numbers]:
    mean, std = parameters
    return (x - mean) / std, True, state


@exact
def learned(x: float, state: Numbers, parameters: Numbers) -> tuple[float, bool, Numbers]:
    """Standardises by the finished blocks of `warmup` samples, while it sums up the next."""
    mean, std, blocks, count, block_mean, squares = state
    ready = blocks > 0.0
    z = (x - mean) / std if ready else 0.0
    count += 1.0
    deviation = x - block_mean
    block_mean += deviation / count
    squares += deviation * (x - block_mean)
    if count >= parameters[0]:
        mean, std, blocks = _pool(mean, std, blocks, block_mean, squares, parameters)
        count = block_mean = squares = 0.0
    return z, ready, (mean, std, blocks, count, block_mean, squares)


@exact
def _pool(
    mean: float, std: float, blocks: float, block_mean: float, squares: float, parameters: Numbers
) -> tuple[float, float, float]:
    """Adds a block to the baseline, in such a way that no outlier blinds the chart for long.

    A far narrower block shows that the baseline holds outliers, and replaces it. A far wider
    block holds outliers itself, and is left out.
    """
    warmup, given_mean, given_std = parameters  # NaN where not given
    variance, block_variance = std * std, squares / (warmup - 1.0)
    shift = block_mean - mean
    replaces = (blocks == 0.0) | ((block_variance > 0.0) & (block_variance * _FAR**2 < variance))
    if not (replaces | (block_variance + shift * shift <= variance * _FAR**2)):
        return mean, std, blocks
    blocks = 1.0 if replaces else blocks + 1.0
    weight = 1.0 / blocks
    new_mean = block_mean if replaces else mean + weight * shift
    new_mean = given_mean if given_mean == given_mean else new_mean
    old = 0.0 if replaces else (1.0 - weight) * (variance + (mean - new_mean) * (mean - new_mean))
    offset = block_mean - new_mean
    std = math.sqrt(old + weight * (abs(block_variance) + offset * offset))
    std = std if std < _MOST_STD else _MOST_STD
    std = std if std > _LEAST_STD else _LEAST_STD
    return new_mean, given_std if given_std == given_std else std, blocks


def gaussian(mean: float | None, std: float | None, warmup: int) -> Model:
    """Distance from the mean in standard deviations. Whichever is None is learned."""
    require("warmup", warmup, at_least=5, whole=True)
    if mean is not None:
        require("mean", mean)
    if std is not None:
        require("std", std, above=0)
    if mean is not None and std is not None:
        return Model(known, (mean, std))
    return Model(learned, (warmup, *(math.nan if v is None else v for v in (mean, std))), state=6)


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
