"""A mean with its 95% interval."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """With no event, `mean` is None and `ci` is `(low, inf)`; with no data, both are None."""

    mean: float | None
    ci: tuple[float, float] | None

    def __str__(self) -> str:
        return describe(self.mean, self.ci)


def describe(mean: float | None, ci: tuple[float, float] | None) -> str:
    if ci is None:
        return "no data"
    low, high = map(_number, ci)
    return f"≥ {low}" if mean is None else f"{_number(mean)} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < math.inf else f"{value:.4g}"
