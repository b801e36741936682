"""Steps that say how far a sample is from normal, in standard deviations.

`Whiten` and `Standardise` do so for each column. The others turn many sensors into one score.
"""

from __future__ import annotations

import abc
import math
from typing import TYPE_CHECKING

import numpy as np

from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Transform, exact, vectorised
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import Stretch
from kmstream.detectors.steps.learning import LearningStep, standard_score
from kmstream.detectors.timing import Clock

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Floats


@exact
def innovations(
    x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats
) -> None:
    """The state is a count of samples, and each column's last values, the newest first."""
    order = len(given) // len(x) - 2
    state[0] = 1.0 if elapsed == math.inf else state[0] + 1.0
    for k in range(len(x)):
        model, past = k * (2 + order), 1 + k * order
        error, newer = x[k] - given[model], x[k]
        for lag in range(order):
            error -= given[model + 2 + lag] * state[past + lag]
            state[past + lag], newer = newer, state[past + lag]
        if state[0] > order:
            out[k] = standard_score(error, given[model + 1])


@register
class Whiten(LearningStep):
    """Takes out autocorrelation: gives each column's surprise, in standard deviations.

    The surprise is the error of a forecast from the column's last `order` values, by least squares.
    A `model` has for each column the intercept, the error's standard deviation, and the weights.

    >>> Whiten(order=1, model=[0, 2, 0.5]).apply([4, 8, 4]).ravel()
    array([nan,  3.,  0.])
    """

    uses_time = True

    def __init__(self, order: int = 2, warmup: int = 200, model: ArrayLike | None = None) -> None:
        super().__init__(model)
        require("order", order, at_least=0, at_most=32, whole=True)
        require("warmup", warmup, at_least=1, whole=True)
        self.order, self.warmup = int(order), warmup

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        transform = Transform(innovations, (), 1 + features * self.order, features)
        return transform, features * (2 + self.order), features * (2 + self.order) ** 2

    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        """For each column, the products of 1, the sample and its lags with each other."""
        values, ticks, order = stretch.values, stretch.ticks, self.order
        count = max(len(ticks) - order, 0)
        terms = np.ones((values.shape[1], 2 + order, count))
        for lag in range(1 + order):
            terms[:, 1 + lag] = values[order - lag :][:count].T
        if order and count:  # no lag reaches across a long gap, such as a fault that was cut out
            gaps = np.diff(ticks)
            longest = clock.longest_gap if clock.max_gap else 10 * (np.median(gaps) or np.inf)
            breaks = np.cumsum(np.append(0, gaps > longest))
            terms[:, :, breaks[order:] != breaks[:count]] = 0
        products: Floats = terms @ terms.transpose(0, 2, 1)
        return products.ravel()

    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        products = sums.reshape(len(origin), 2 + self.order, -1)
        count = products[0, 0, 0]
        if (freedom := count - 1 - self.order) < 1:
            name, least = type(self).__name__, 2 + 2 * self.order
            raise ValueError(f"{name} needs at least {least} samples in a row to fit on")
        means = products[:, 0, 1:] / count
        centred = products[:, 1:, 1:] - count * means[:, :, None] * means[:, None, :]
        total, shared = centred[:, 0, 0], centred[:, 1:, 0]
        inverse = np.linalg.pinv(centred[:, 1:, 1:], 1e-12)
        weights = (inverse @ shared[:, :, None])[:, :, 0]
        # The floor keeps rounding errors small in a signal that can be forecast exactly.
        errors = np.maximum(total - (weights * shared).sum(axis=1), 1e-12 * np.abs(total))
        means += origin[:, None]
        intercept = means[:, 0] - (weights * means[:, 1:]).sum(axis=1)
        return np.column_stack([intercept, np.sqrt(errors / freedom), weights]).ravel()


@register
class Standardise(Whiten):
    """Each column's distance from its mean, in standard deviations. A `model` has those in turn.

    >>> Standardise().fit([1, 2, 3]).apply([2, 5]).ravel()
    array([0., 3.])
    """

    uses_time = False

    def __init__(self, warmup: int = 200, model: ArrayLike | None = None) -> None:
        super().__init__(0, warmup, model)


@vectorised
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for k in range(len(one)):
        total += one[k] * other[k]
    return total


@exact
def distance(x: Floats, tick: int, _: float, z: Floats, given: Floats, out: Floats) -> None:
    """The length of the standard scores along some axes, or with no axes the largest of them."""
    count, largest, total = len(x), 0.0, 0.0
    for k in range(count):
        z[k] = standard_score(x[k] - given[k], given[count + k])
        largest = max(largest, abs(z[k]))
    for start in range(2 * count, len(given), count):
        along = _dot(z, given[start : start + count])
        total += along * along
    out[0] = math.sqrt(total) if len(given) > 2 * count else largest


@register
class MaxZ(LearningStep):
    """The furthest that any column is from its mean, in standard deviations.

    A `model` has the means, and then the standard deviations.

    >>> MaxZ().fit([[1, 10], [2, 20], [3, 30]]).apply([[3, -20]]).item()
    4.0
    """

    is_score = True

    def __init__(self, warmup: int = 200, model: ArrayLike | None = None) -> None:
        super().__init__(model)
        require("warmup", warmup, at_least=1, whole=True)
        self.warmup = warmup

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        return Transform(distance, (), features, 1), 2 * features, 1 + 2 * features

    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        values = stretch.values
        return np.concatenate([[len(values)], values.sum(axis=0), np.square(values).sum(axis=0)])

    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        count, (total, squares) = sums[0], sums[1:].reshape(2, -1)
        if count < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 samples to fit on")
        variance = np.abs(squares - total / count * total) / (count - 1)
        return np.append(origin + total / count, np.sqrt(variance))


class _Principal(MaxZ):
    """A `model` has the means, the standard deviations, and a scaled axis for each column."""

    def __init__(
        self, variance: float = 0.9, warmup: int = 200, model: ArrayLike | None = None
    ) -> None:
        super().__init__(warmup, model)
        require("variance", variance, above=0, at_most=1)
        self.variance = variance

    @abc.abstractmethod
    def _scales(self, variances: Floats, leading: int) -> Floats:
        """What to multiply each principal component by. They come with the widest first."""

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        transform, model, sums = super().layout(features, clock)
        return transform, model + features**2, sums + features**2

    def progress(self, stretch: Stretch, clock: Clock) -> float:
        samples, features = stretch.values.shape
        return float(samples / max(self.warmup, 5 * features))

    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        return np.append(super().sums(stretch, clock), stretch.values.T @ stretch.values)

    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        count, features = sums[0], len(origin)
        moments = super().solved(sums[: 1 + 2 * features], origin, clock)
        total, products = sums[1 : 1 + features], sums[1 + 2 * features :].reshape(features, -1)
        covariance = (products - np.outer(total / count, total)) / (count - 1)
        std = np.where(moments[features:] > 0, moments[features:], np.inf)
        variances, axes = np.linalg.eigh(covariance / std / std[:, None])
        variances, axes = np.maximum(variances[::-1], 0), axes.T[::-1]
        explained = np.cumsum(variances)
        leading = features
        if self.variance < 1:
            leading = 1 + int(np.count_nonzero(explained < (self.variance - 1e-9) * explained[-1]))
        # With few samples, a component can be narrow by chance.
        floor = 1e-6 if count > 2 * features else 0.1
        scales = self._scales(np.maximum(variances, floor), leading)
        return np.append(moments, axes * scales[:, None])


@register
class T2(_Principal):
    """The root of Hotelling's T²: the distance from normal, in standard deviations of each axis.

    The axes are the leading principal components of the standardised columns, as many as explain
    this share of the `variance`. With 1 they are all, and it is the Mahalanobis distance.
    """

    def _scales(self, variances: Floats, leading: int) -> Floats:
        return np.where(np.arange(len(variances)) < leading, 1 / np.sqrt(variances), 0)


@register
class SPE(_Principal):
    """The root of the squared prediction error (Jackson and Mudholkar, Technometrics, 1979).

    It is the distance from the space of the components that `T2` keeps, so it sees sensors that no
    longer move together. The unit is the typical spread of the other components, at least one.
    """

    def _scales(self, variances: Floats, leading: int) -> Floats:
        is_other = np.arange(len(variances)) >= min(leading, len(variances) - 1)
        return np.where(is_other, 1 / np.sqrt(variances[is_other].mean()), 0)
