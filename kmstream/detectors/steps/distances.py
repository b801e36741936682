"""Steps that say how far a sample is from normal, in standard deviations.

`Whiten`, `Standardise` and `Residuals` do so for each column. The others give one score for all.
"""

from __future__ import annotations

import abc
import math
from typing import TYPE_CHECKING

import numpy as np

from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Transform, exact, rare, vectorised
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import Stretch
from kmstream.detectors.steps.learning import (
    LearningStep,
    TooFewSamplesError,
    longest_gap,
    standard_score,
)
from kmstream.detectors.timing import Clock
from kmstream.detectors.wild import hides_wild, is_wild

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Floats

_LEAST_VARIANCE, _DOUBTFUL_VARIANCE = 1e-6, 0.1  # floors for a principal component
_POWER, _NORMAL_MOMENT = 8, 105  # the moment that measures a tail, and its value for N(0, 1)


@exact
def innovations(
    x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats
) -> None:
    """For each column the state has a count of its readings, and the last ones, newest first."""
    order = len(given) // len(x) - 2
    for k in range(len(x)):
        model, count = k * (2 + order), k * (1 + order)
        if given[model] != given[model]:
            continue
        if elapsed == math.inf or x[k] == math.inf:
            state[count] = 0.0
        if x[k] - x[k] != 0.0:
            continue
        state[count] += 1.0
        if state[count] > order > 1:
            _forget_wild(x[k], state[count + 1 :][:order], given[model:])
        error, newer = x[k] - given[model], x[k]
        for lag in range(order):
            error -= given[model + 2 + lag] * state[count + 1 + lag]
            state[count + 1 + lag], newer = newer, state[count + 1 + lag]
        if state[count] > order:
            out[k] = standard_score(error, given[model + 1])


@exact
def _forget_wild(x: float, lags: Floats, model: Floats) -> None:
    """Replaces the last reading if `x` shows that it was wild, or it would spoil more forecasts."""
    distance = min(abs(lags[0] - x), abs(lags[0] - lags[1]))
    if is_wild(distance, x, max(model[1], abs(x - lags[1])), 20.0):
        rest = x - model[0]
        for lag in range(1, len(lags)):
            rest -= model[2 + lag] * lags[lag]
        if abs(rest - model[2] * x) < abs(rest - model[2] * lags[0]):  # else it was foreseen
            lags[0] = x


@register
class Whiten(LearningStep):
    """Takes out autocorrelation: gives each column's surprise, in standard deviations.

    The surprise is the error of a forecast from the column's last `order` values, by least squares.
    A `model` has for each column the intercept, the error's standard deviation, and the weights.

    >>> Whiten(order=1, model=[0, 2, 0.5]).apply([4, 8, 4]).ravel()
    array([nan,  3.,  0.])
    """

    uses_time, joins = True, False

    def __init__(self, order: int = 2, warmup: int = 200, model: ArrayLike | None = None) -> None:
        super().__init__(model)
        require("order", order, at_least=0, at_most=32, whole=True)
        require("warmup", warmup, at_least=1, whole=True)
        self.order, self.warmup = int(order), warmup

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        transform = Transform(innovations, (), features * (1 + self.order), features)
        return transform, features * (2 + self.order), features * (2 + self.order) ** 2

    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        """For each column, the products of 1, the sample and its lags with each other."""
        values, ticks, order = stretch.values, stretch.ticks, self.order
        count = max(len(ticks) - order, 0)
        terms = np.empty((values.shape[1], 2 + order, count))
        terms[:, 0] = 1
        for lag in range(1 + order):
            terms[:, 1 + lag] = values[order - lag :][:count].T
        if order and count:  # no lag reaches across a long gap, such as a fault that was cut out
            gaps = ticks[1:] - ticks[:-1]
            if np.count_nonzero(is_long := gaps > longest_gap(gaps, clock)):
                breaks = np.cumsum(np.append(0, is_long))
                terms[:, :, breaks[order:] != breaks[:count]] = 0
        products: Floats = terms @ terms.transpose(0, 2, 1)
        return products.ravel()

    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        products = sums.reshape(len(origin), 2 + self.order, -1)
        count = products[0, 0, 0]
        if (freedom := count - 1 - self.order) < 1:
            name, least = type(self).__name__, 2 + 2 * self.order
            raise TooFewSamplesError(f"{name} needs at least {least} samples in a row to fit on")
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
def distance(x: Floats, tick: int, _: float, state: Floats, given: Floats, out: Floats) -> None:
    """The length of the standard scores along some axes, or with no axes the largest of them."""
    count, total = len(x), 0.0
    z, axes = state[:count], given[2 * count :]
    largest = _standard_scores(x, given, axes, state)
    if largest != largest:
        return
    for start in range(0, len(axes), count):
        along = _dot(z, axes[start : start + count])
        total += along * along
    out[0] = math.sqrt(total) if len(axes) else largest


@exact
def residuals(x: Floats, tick: int, _: float, state: Floats, given: Floats, out: Floats) -> None:
    """The model has the means, the standard deviations, the axes, and a row of weights for each."""
    count = len(x)
    axes, weights = given[2 * count : (2 + count) * count], given[(2 + count) * count :]
    _standard_scores(x, given, axes, state)
    for k in range(count):
        if x[k] == x[k] and given[k] == given[k]:
            out[k] = standard_score(_dot(state[:count], weights[k * count :]), 1.0)


@exact
def _standard_scores(x: Floats, given: Floats, axes: Floats, state: Floats) -> float:
    """Puts them at the start of the state. Returns the largest, or NaN if no sensor is read."""
    count, largest, read, silent = len(x), 0.0, 0, 0
    z = state[:count]
    for k in range(count):
        z[k] = 0.0
        if given[k] != given[k]:  # the model leaves this sensor out
            continue
        if x[k] != x[k]:
            silent += 1
        else:
            read += 1
            z[k] = standard_score(x[k] - given[k], given[count + k])
            largest = max(largest, abs(z[k]))
    if read and silent and len(axes):
        _fill_in(x, axes, state, silent)
    return largest if read else math.nan


@rare
def _fill_in(x: Floats, axes: Floats, state: Floats, silent: int) -> None:
    """Gives silent sensors the scores that the others make likely, by conjugate gradients.

    At their means they would seem to have parted from the sensors that they move with. The scores
    minimise the squared distance plus their own squares, so they cannot explain every fault away.
    """
    count = len(x)
    z, slope = state[:count], state[count : 2 * count]
    direction, bend = state[2 * count : 3 * count], state[3 * count :]
    _gradient(x, axes, z, slope)
    for k in range(count):
        direction[k] = slope[k]
    size = _dot(slope, slope)
    for _ in range(2 * silent):
        if size < 1e-9:
            break
        _gradient(x, axes, direction, bend)
        stride = size / _dot(direction, bend)
        for k in range(count):
            z[k] -= stride * direction[k]
            slope[k] -= stride * bend[k]
        earlier, size = size, _dot(slope, slope)
        for k in range(count):
            direction[k] = slope[k] + size / earlier * direction[k]


@vectorised
def _gradient(x: Floats, axes: Floats, z: Floats, out: Floats) -> None:
    """Half the gradient at `z` of what `_fill_in` minimises, and 0 for each sensor that is read."""
    for k in range(len(x)):
        out[k] = z[k]
    for start in range(0, len(axes), len(x)):
        axis = axes[start : start + len(x)]
        along = _dot(z, axis)
        for k in range(len(x)):
            out[k] += along * axis[k]
    for k in range(len(x)):
        if x[k] == x[k]:
            out[k] = 0.0


@register
class MaxZ(LearningStep):
    """The furthest that any column is from its mean, in standard deviations.

    A `model` has the means, and then the standard deviations.

    >>> MaxZ().fit([[1, 10], [2, 20], [3, 30]]).apply([[3, -20]]).item()
    4.0
    """

    is_score = True
    _spare = 0.0  # the share of samples that a fit may leave out to have only whole ones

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
            raise TooFewSamplesError(f"{type(self).__name__} needs at least 2 samples to fit on")
        variance = np.abs(squares - total / count * total) / (count - 1)
        return np.append(origin + total / count, np.sqrt(variance))

    def has_learned_wild(self, sums: Floats, origin: Floats, stretch: Stretch) -> bool:
        """A stretch has too few readings of a slow sensor for `screened` to judge them."""
        values = stretch.values
        is_same = values[1:] == values[:-1]
        if 2 * np.count_nonzero(is_same) < len(values):  # the quick way out, with no slow sensor
            return False
        total, squares = sums[1 : 1 + 2 * len(origin)].reshape(2, -1)
        repeats = is_same.sum(axis=0)
        return any(
            hides_wild(sums[0], total[k], squares[k], origin[k], values[~np.isnan(values[:, k]), k])
            for k in np.flatnonzero((2 * repeats >= len(values)) & (repeats < len(is_same)))
        )

    def solved_from(self, stretches: list[Stretch], clock: Clock) -> Floats:
        """Where too many samples lack a sensor, each sensor is taken on its own readings."""
        values = np.vstack([stretch.values for stretch in stretches])
        is_blank = np.isnan(values)
        if is_blank[:, ~is_blank.all(axis=0)].any(axis=1).mean() <= self._spare:
            return super().solved_from(stretches, clock)
        columns = Standardise().learned([Stretch(values, np.arange(len(values)))], Clock())
        assert isinstance(columns, Standardise)
        assert columns.model is not None
        return self._from_moments(values, columns.model[::2], columns.model[1::2])

    def _from_moments(self, values: Floats, mean: Floats, std: Floats) -> Floats:
        return np.append(mean, std)


@register
class TailZ(MaxZ):
    """As `MaxZ`, but a column with heavy tails has a wider unit, so that it drowns no other.

    The unit is the standard deviation of a normal law with the column's eighth moment, if that is
    wider than its own. A pump that seldom runs then scores about 4 when it does, and not 30.

    >>> pump = [0] * 995 + [1] * 5
    >>> [round(step.fit(pump).apply([1]).item()) for step in (MaxZ(), TailZ())]
    [14, 3]
    """

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        transform, model, _ = super().layout(features, clock)
        return transform, model, 1 + _POWER * features

    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        sums, power = [np.array([len(stretch.values)])], np.ones_like(stretch.values)
        for _ in range(_POWER):
            power *= stretch.values
            sums.append(power.sum(axis=0))
        return np.concatenate(sums)

    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        mean, std = super().solved(sums[: 1 + 2 * len(origin)], origin, clock).reshape(2, -1)
        moments = [1, *sums[1:].reshape(_POWER, -1) / sums[0]]  # about the origin
        terms = [
            math.comb(_POWER, power) * moment * (-moments[1]) ** (_POWER - power)
            for power, moment in enumerate(moments)
        ]
        return np.append(mean, np.maximum(std, _tail_unit(np.sum(terms, axis=0))))

    def _from_moments(self, values: Floats, mean: Floats, std: Floats) -> Floats:
        z = (values - mean) / np.where(std > 0, std, np.inf)
        central = np.nansum(z**_POWER, axis=0) / np.maximum(np.isfinite(z).sum(axis=0), 1)
        return np.append(mean, std * np.maximum(1, _tail_unit(central)))


def _tail_unit(central_moment: Floats) -> Floats:
    return np.asarray((np.abs(central_moment) / _NORMAL_MOMENT) ** (1 / _POWER))


class _Principal(MaxZ):
    """A `model` has the means, the standard deviations, and a scaled axis for each column."""

    grace = 0.0
    _spare = 0.5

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
        transform = transform._replace(state=4 * features)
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
        # With few samples, a component can be narrow by chance.
        floor = _LEAST_VARIANCE if count > 2 * features else _DOUBTFUL_VARIANCE
        return np.append(moments, self._axes(covariance / std / std[:, None], origin, floor))

    def _from_moments(self, values: Floats, mean: Floats, std: Floats) -> Floats:
        """Each pair's correlation is of the samples that have both, so they do not quite agree."""
        z = (values - mean) / np.where(std > 0, std, np.inf)
        is_read, z = np.isfinite(z).astype(np.float64), np.nan_to_num(z)
        squares = np.square(z).T @ is_read
        correlation = z.T @ z / np.maximum(np.sqrt(squares * squares.T), 1)
        return np.append([mean, std], self._axes(correlation, mean, _DOUBTFUL_VARIANCE))

    def _axes(self, correlation: Floats, mean: Floats, floor: float) -> Floats:
        """The scaled axes. A sensor whose mean is NaN has no part in them."""
        fitted = np.ix_(~np.isnan(mean), ~np.isnan(mean))
        variances, axes = np.linalg.eigh(correlation[fitted])
        variances, axes = np.maximum(variances[::-1], 0), axes.T[::-1]
        explained = np.cumsum(variances)
        leading = len(variances)
        if self.variance < 1:
            leading = 1 + int(np.count_nonzero(explained < (self.variance - 1e-9) * explained[-1]))
        scaled = np.zeros_like(correlation)
        scaled[fitted] = axes * self._scales(np.maximum(variances, floor), leading)[:, None]
        return scaled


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


@register
class Residuals(T2):
    """How far each column is from what the others predict, in standard deviations of that error.

    The prediction is a ridge regression on the standardised columns. A small `ridge` trusts every
    relation that held in the fit. A large one trusts only the broad ones, which last longer.
    A `model` is that of `T2(variance=1)`, which fills in silent sensors, and then the weights.

    >>> flows = [[1, 1.1, 0.9], [2, 1.9, 2.1], [3, 3.1, 3.1], [4, 3.9, 3.9]] * 5
    >>> abs(Residuals().fit(flows).apply([[2, 2, 4]])).argmax().item()
    2
    """

    def __init__(
        self, ridge: float = 0.05, warmup: int = 200, model: ArrayLike | None = None
    ) -> None:
        super().__init__(1, warmup, model)
        require("ridge", ridge, at_least=0)
        self.ridge = ridge

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        transform, model, sums = super().layout(features, clock)
        return transform._replace(formula=residuals, outputs=features), model + features**2, sums

    def _axes(self, correlation: Floats, mean: Floats, floor: float) -> Floats:
        """A row of the inverse of the correlations gives a multiple of that column's error."""
        variances, axes = np.linalg.eigh(correlation)
        variances = np.maximum(variances, floor)
        inverse = axes / (variances + self.ridge) @ axes.T
        moves = correlation.diagonal() > 0  # No rounding error may tie a constant to the others.
        inverse *= np.outer(moves, moves) | np.eye(len(moves), dtype=bool)
        spreads = np.sqrt(np.square(axes) @ (variances / (variances + self.ridge) ** 2))
        return np.append(super()._axes(correlation, mean, floor), inverse / spreads[:, None])
