"""The Kaplan-Meier curve, with its 95% log-log band and quantiles as R's `survival` gives them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.survival.counts import Counts

Z = 1.959963984540054  # the normal quantile at 97.5%
_ROUNDING = 1e-9  # a product of ratios can miss an exact quantile by this much


@dataclass(frozen=True, eq=False)
class Curve:
    """One point a duration at which a run ended. The band is NaN where survival is 0 or 1."""

    times: Floats
    at_risk: Ints
    events: Ints
    survival: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, counts: Counts) -> Self:
        ends = np.flatnonzero(counts.events + counts.censored)
        events = counts.events[ends]
        at_risk = np.maximum(counts.at_risk[ends], 1)
        survival = np.cumprod(1 - events / at_risk, dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            greenwood = np.cumsum(events / at_risk / (at_risk - events))
            spread = np.exp(-Z * np.sqrt(greenwood) / np.log(survival))
            spread[(survival == 0) | (survival == 1)] = np.nan
            lower, upper = (np.exp(np.log(survival) * power) for power in (spread, 1 / spread))
        return cls(counts.durations[ends], at_risk, events, survival, lower, upper)

    def at(self, duration: float) -> float:
        """The chance that a run lasts longer than this; the last value beyond the data."""
        if np.isnan(duration):
            raise ValueError("a duration must not be NaN")
        passed = self.times.searchsorted(duration, side="right")
        return float(self.survival[passed - 1]) if passed else 1.0

    def quantile(self, share: float) -> float | None:
        """The duration by which this share of runs has ended; None if the data stop short.

        Where the curve is flat at exactly that level, it is the middle of the flat stretch.
        """
        if not 0 < share <= 1:
            raise ValueError(f"a quantile's share must be above 0 and at most 1, got {share}")
        reached = self.times[self.survival <= 1 - share + _ROUNDING]
        passed = self.times[self.survival < 1 - share - _ROUNDING]
        if not len(reached):
            return None
        if share == 1:
            return float(reached[0])
        return float(reached[0] + (passed[0] if len(passed) else reached[-1])) / 2
