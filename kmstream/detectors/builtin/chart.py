"""Control charts: detectors whose whole state is a few numbers.

Each has one formula, which runs as plain Python on single samples and is compiled in a monitor.
"""

import math
from collections.abc import Callable
from typing import Any

from kmstream.detectors.builtin.base import Recursive, built_in, choose, require
from kmstream.detectors.builtin.baselines import (
    FARTHEST,
    ORIGIN,
    Baseline,
    absorb,
    gaussian,
    likelihood_ratio,
    raw,
    restart,
)
from kmstream.detectors.engine.recursion import Formula, Numbers, Shape, exact, log1p_exp
from kmstream.detectors.readings import one_number, require_one_number

SIDES = {"both": (1.0, 1.0), "upper": (1.0, 0.0), "lower": (0.0, 1.0)}
_MODES = {"both": SIDES["both"], "up": SIDES["upper"], "down": SIDES["lower"]}
# An EWMA strays no further on a side that is not watched, or an outlier there would blind it.
_REACH = 10.0


class Chart(Recursive):
    """The baseline turns a sample into z, and `step(z, state, parameters)` gives the statistic.

    `state` says how many numbers the step keeps.
    """

    live = ("threshold",)

    def __init__(
        self,
        threshold: float,
        baseline: Baseline,
        step: Formula,
        parameters: Numbers,
        state: int,
        llr: Callable[[Any], float] | None = None,
    ) -> None:
        super().__init__(threshold)
        self._read: Callable[[Any], float] = llr or float
        self._as_it_comes = None if llr else float  # a sample of this type needs no reading
        self._model, self._step = baseline.function, step
        # Python compares and adds floats faster than it does a mix of floats and integers.
        self._model_parameters = tuple(map(float, baseline.parameters))
        self._parameters = tuple(map(float, parameters))
        self._model_state, self._state = [0.0] * baseline.state, [0.0] * state

    def update(self, x: object) -> None:
        if type(x) is not self._as_it_comes:
            try:
                x = self._read(x)
            except TypeError:
                if self._read is not float or x is None:
                    raise
                x = one_number(self, x)
        self._drift_detected = False
        # A sample that is NaN or infinite is missing, but an infinite likelihood ratio is not.
        if x - x != 0.0 and (self._read is float or x != x):
            return
        if (model := self._model) is not raw:
            state, parameters = self._model_state, self._model_parameters
            x = model(x, state, parameters)
            if state and state[0] >= parameters[0]:
                absorb(state, parameters)
            if x != x:  # the baseline is still learning
                self.statistic = 0.0
                return
        step = self._step
        self.statistic = statistic = step(x, self._state, self._parameters)
        if not statistic <= self.threshold:
            self._drift_detected = True
            self._state = [0.0] * len(self._state)
            if self._model_state:
                restart(self._model_state, self._model_parameters)

    def __getstate__(self) -> dict[str, object]:
        """A farthest sample that is the origin is left out, as stored digests of charts lack it."""
        learned = self._model_state
        if learned and learned[FARTHEST] == learned[ORIGIN]:
            return vars(self) | {"_model_state": learned[:FARTHEST]}
        return vars(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if len(learned := self._model_state) == FARTHEST:
            self._model_state = [*learned, learned[ORIGIN]]

    @property
    def compiles(self) -> bool:
        return super().compiles and self._read is float

    def recursion(self, features: int) -> tuple[Shape, Numbers]:
        require_one_number(type(self).__name__, features)
        step = self._step, len(self._state), len(self._parameters)
        baseline = self._model, len(self._model_state), len(self._model_parameters)
        shape = Shape(*step, *baseline, absorb=absorb, restart=restart)
        return shape, self._model_parameters + self._parameters


@exact
def cusum(z: float, state: list[float], parameters: Numbers) -> float:
    up, down = state
    slack, upper, lower = parameters
    up += z - slack
    down -= z + slack
    if up < 0.0 or upper == 0.0:
        up = 0.0
    if down < 0.0 or lower == 0.0:
        down = 0.0
    state[0], state[1] = up, down
    return up if up > down else down


@built_in
class CUSUM(Chart):
    """Page's cumulative sum (Biometrika, 1954).

    It adds up each sample's distance from `mean`, less `slack`, never going below 0, and alarms
    above `threshold`. All three distances are in units of `std`. `side` is "both", "upper" or
    "lower". A `mean` or `std` that is not given is learned, in stretches of `warmup` samples, and
    learned anew after each alarm.

    With `rate` and `new_rate` it adds up the log-likelihood ratio of Poisson counts instead, and
    with `llr` that function of each sample. Then `slack` and `side` play no part.

    >>> detector = CUSUM(mean=0, std=1, slack=0.5, threshold=4, side="upper")
    >>> for x in [0, 3, 3]:
    ...     detector.update(x)
    ...     print(detector.statistic, detector.drift_detected)
    0.0 False
    2.5 False
    5.0 True
    """

    def __init__(
        self,
        mean: float | None = None,
        std: float | None = None,
        slack: float = 0.5,
        threshold: float = 8.0,
        side: str = "both",
        warmup: int = 30,
        rate: float | None = None,
        new_rate: float | None = None,
        llr: Callable[[Any], float] | None = None,
    ) -> None:
        sides = choose("side", side, SIDES)
        require("slack", slack, at_least=0)
        parameters = slack, *sides
        if baseline := likelihood_ratio(rate, new_rate, llr, mean, std):
            parameters = 0.0, *SIDES["upper"]
        baseline = baseline or gaussian(mean, std, warmup, sides)
        super().__init__(threshold, baseline, cusum, parameters, 2, llr)
        self.mean, self.std, self.slack, self.side, self.warmup = mean, std, slack, side, warmup
        self.rate, self.new_rate, self.llr = rate, new_rate, llr


@exact
def shiryaev_roberts(z: float, state: list[float], parameters: Numbers) -> float:
    """R = (1 + R) * likelihood ratio. A side's state is how far log(1 + R) is from its start."""
    up, down = state
    gain, slack, start, upper, lower = parameters
    up = up + start + gain * (z - slack) if upper else -math.inf
    down = down + start - gain * (z + slack) if lower else -math.inf
    state[0], state[1] = log1p_exp(up) - start, log1p_exp(down) - start
    return up if up > down else down


@built_in
class ShiryaevRoberts(Chart):
    """The generalised Shiryaev-Roberts procedure: R = (1 + R) * likelihood ratio.

    R starts at `head_start`. `statistic` is log R, and `threshold` is on that scale. The Gaussian
    model is tuned to a change of `shift` standard deviations; with `side="both"` each side has
    its own R and the larger counts. The other parameters are as for `CUSUM`.

    >>> detector = ShiryaevRoberts(mean=0, std=1, threshold=4, side="upper")
    >>> for x in [3, 3]:
    ...     detector.update(x)
    ...     print(round(detector.statistic, 2), detector.drift_detected)
    2.5 False
    5.08 True
    """

    def __init__(
        self,
        mean: float | None = None,
        std: float | None = None,
        shift: float = 1.0,
        threshold: float = 9.0,
        side: str = "both",
        head_start: float = 0.0,
        warmup: int = 30,
        rate: float | None = None,
        new_rate: float | None = None,
        llr: Callable[[Any], float] | None = None,
    ) -> None:
        sides = choose("side", side, SIDES)
        require("shift", shift, above=0)
        require("head_start", head_start, at_least=0)
        start = math.log1p(head_start)
        parameters = shift, shift / 2, start, *sides
        if baseline := likelihood_ratio(rate, new_rate, llr, mean, std):
            parameters = 1.0, 0.0, start, *SIDES["upper"]
        baseline = baseline or gaussian(mean, std, warmup, sides)
        super().__init__(threshold, baseline, shiryaev_roberts, parameters, 2, llr)
        self.mean, self.std, self.shift, self.side, self.warmup = mean, std, shift, side, warmup
        self.head_start, self.rate, self.new_rate, self.llr = head_start, rate, new_rate, llr


@exact
def ewma(z: float, state: list[float], parameters: Numbers) -> float:
    keep, gain, upper, lower = parameters
    average = keep * state[0] + gain * z
    if average < 0.0:
        statistic, watched, reach = -average, lower, -_REACH
    else:
        statistic, watched, reach = average, upper, _REACH
    if watched == 0.0:
        average = average if statistic < _REACH else reach
        statistic = 0.0
    state[0] = average
    return statistic


@built_in
class EWMA(Chart):
    """The exponentially weighted moving average chart (Roberts, Technometrics, 1959).

    `weight` is the newest sample's share of the average; 1 gives a Shewhart chart. The limits are
    fixed, at `threshold` times the average's long-run standard deviation. The other parameters
    are as for `CUSUM`.

    >>> detector = EWMA(mean=0, std=1, weight=1, threshold=3)
    >>> detector.update(-3.5)
    >>> detector.statistic, detector.drift_detected
    (3.5, True)
    """

    def __init__(
        self,
        mean: float | None = None,
        std: float | None = None,
        weight: float = 0.1,
        threshold: float = 3.5,
        side: str = "both",
        warmup: int = 30,
    ) -> None:
        sides = choose("side", side, SIDES)
        require("weight", weight, above=0, at_most=1)
        # With this gain the average has unit variance.
        parameters = 1 - weight, math.sqrt(weight * (2 - weight)), *sides
        baseline = gaussian(mean, std, warmup, sides)
        super().__init__(threshold, baseline, ewma, parameters, 1)
        self.mean, self.std, self.weight, self.side, self.warmup = mean, std, weight, side, warmup


@exact
def page_hinkley(x: float, state: list[float], parameters: Numbers) -> float:
    """The order of the arithmetic is river's, so that the alarms are too."""
    count, mean, up, down, lowest, highest = state
    min_instances, delta, alpha, upper, lower = parameters
    count += 1.0
    mean += 1.0 / count * (x - mean)
    deviation = x - mean
    up = alpha * up + deviation - delta
    down = alpha * down + deviation + delta
    state[0], state[1] = count, mean
    state[2], state[3] = up, down
    # The first sample leaves up <= 0 <= down, so extremes that start at 0 are right.
    state[4] = lowest = up if up < lowest else lowest
    state[5] = highest = down if down > highest else highest
    rise = up - lowest if upper > 0.0 else 0.0
    fall = highest - down if lower > 0.0 else 0.0
    if count < min_instances:
        return 0.0
    return fall if fall > rise or upper == 0.0 else rise


@built_in
class PageHinkley(Chart):
    """The Page-Hinkley test, with the parameters and the alarms of `river.drift.PageHinkley`.

    It adds up each sample's distance from the running mean, less `delta`, forgetting at the rate
    `alpha`. `delta` and `threshold` are in the samples' own units. `mode` is "both", "up" or
    "down". It is silent for the first `min_instances` samples, also after an alarm.

    >>> detector = PageHinkley(threshold=5)
    >>> for x in [0] * 40 + [10]:
    ...     detector.update(x)
    >>> detector.drift_detected
    True
    """

    def __init__(
        self,
        min_instances: int = 30,
        delta: float = 0.005,
        threshold: float = 50.0,
        alpha: float = 1 - 0.0001,
        mode: str = "both",
    ) -> None:
        require("min_instances", min_instances, at_least=0)
        require("delta", delta, at_least=0)
        require("alpha", alpha, at_least=0, at_most=1)
        parameters = min_instances, delta, alpha, *choose("mode", mode, _MODES)
        super().__init__(threshold, Baseline(raw), page_hinkley, parameters, 6)
        self.min_instances, self.delta, self.alpha, self.mode = min_instances, delta, alpha, mode
