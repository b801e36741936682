import math

from kmstream.detectors.chart import SIDES, Chart
from kmstream.detectors.models import gaussian
from kmstream.detectors.recursion import Numbers, choose, exact, require

# How far the average may stray on a side that is not watched, lest an outlier blind the chart.
_REACH = 10.0


@exact
def ewma(z: float, state: Numbers, parameters: Numbers) -> tuple[float, Numbers]:
    keep, gain, upper, lower = parameters
    average = keep * state[0] + gain * z
    if average < 0.0:
        if lower:
            return -average, (average,)
        return 0.0, (average if average > -_REACH else -_REACH,)
    if upper:
        return average, (average,)
    return 0.0, (average if average < _REACH else _REACH,)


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
        require("weight", weight, above=0, at_most=1)
        # With this gain the average has unit variance.
        parameters = 1 - weight, math.sqrt(weight * (2 - weight)), *choose("side", side, SIDES)
        super().__init__(threshold, gaussian(mean, std, warmup), ewma, parameters, 1)
        self.mean, self.std, self.weight, self.side, self.warmup = mean, std, weight, side, warmup
