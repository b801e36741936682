"""Takes a daily, weekly or other cycle out of a signal."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Transform, exact
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import Stretch
from kmstream.detectors.steps.learning import LearningStep, longest_gap
from kmstream.detectors.timing import Clock, plain_length
from kmstream.detectors.wild import are_wild, local_medians
from kmstream.runs.clock import EARLIEST, Length, eras_of, read_length

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Floats, Ints

_SECOND, _MINUTE = 10**8, 6 * 10**9  # ticks
_OFFSETS = 512  # room for a zone's offsets, fixed so that new rules leave stored states valid
_FEWEST_BINS, _MOST_BINS = 1440, 10_080  # by default: the minutes of a day, and of a week
_VISITS = 3  # a value that is odd at one phase this many times running is part of the cycle


@exact
def residuals(x: Floats, tick: int, _: float, state: Floats, given: Floats, out: Floats) -> None:
    """The parameters are the period, a bin's width, and each bin's usual values."""
    start = 2 + int(tick % int(given[0]) / given[1]) * len(x)
    for k in range(len(x)):
        if x[k] - x[k] == 0.0:
            out[k] = x[k] - given[min(start, len(given) - len(x)) + k]


@exact
def local_residuals(
    x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats
) -> None:
    """The parameters start with the zone's `_offsets`."""
    second, place, stride = tick // _SECOND, 0, _OFFSETS // 2
    while stride:
        if given[place + stride] <= second:
            place += stride
        stride //= 2
    local = tick + int(given[_OFFSETS + place]) * _SECOND
    residuals(x, local, elapsed, state, given[2 * _OFFSETS :], out)


@functools.cache
def _offsets(timezone: str) -> Floats:
    """Two rows: the second of the clock at which each offset from UTC begins, and that offset.

    They cover the years 1970 to 2100.
    """
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"timezone must be like Europe/Berlin, not {timezone!r:.60}") from None
    changes: list[tuple[int, float]] = []
    for era in eras_of(zone):
        second, offset = era.start // 10**6, era.offset / 1e6
        if second <= 0:
            changes = [(0, offset)]
        elif offset != changes[-1][1]:
            changes.append((second - EARLIEST, offset))
    changes += changes[-1:] * _OFFSETS
    return np.array(changes[:_OFFSETS]).T


@functools.lru_cache
def _grid(period: Length, bins: int | None, clock: Clock) -> tuple[int, int]:
    """The period in ticks, as a float holds it, and the number of bins."""
    ticks = int(float(clock.ticks("period", period)))
    usual = max(ticks // _MINUTE, _FEWEST_BINS) if clock.timed else ticks
    return ticks, int(bins or min(usual, _MOST_BINS))


@register
class Cycle(LearningStep):
    """Takes out a cycle of any shape: gives each column less what is usual at that phase.

    `period` is a length on the clock, such as "1d". The phase follows the wall clock of `timezone`,
    such as "Europe/Berlin", or else UTC or the index. The period is cut into `bins`: by default one
    a sample, or one a minute but at least 1,440; and at most 10,080. `warmup` is in periods.
    A `model` has the usual values, one bin after another.

    >>> Cycle(3).fit([1, 5, 2, 1, 5, 2]).apply([1, 5, 9]).ravel()
    array([0., 0., 7.])
    """

    uses_time, joins = True, False
    lengths = ("period",)
    timezone: str | None = None

    def __init__(
        self,
        period: Length,
        bins: int | None = None,
        warmup: int = 2,
        model: ArrayLike | None = None,
        timezone: str | None = None,
    ) -> None:
        super().__init__(model)
        require("period", read_length(period, None, "period"), at_least=1e-3, at_most=1e9)
        require("bins", 1 if bins is None else bins, at_least=1, at_most=10**6, whole=True)
        require("warmup", warmup, at_least=1, whole=True)
        self.period, self.bins, self.warmup = plain_length("period", period), bins, warmup
        if timezone is not None:
            self.timezone = str(timezone)  # a ZoneInfo gives its name
            _offsets(self.timezone)

    def check(self, clock: Clock) -> None:
        super().check(clock)
        if self.timezone and not clock.timed:
            raise ValueError('a Cycle with a timezone needs times, and so clock="time"')

    def _on_wall_clock(self, ticks: Ints) -> Ints:
        if not self.timezone:
            return ticks
        starts, offsets = _offsets(self.timezone)
        places = np.searchsorted(starts, ticks // _SECOND, "right") - 1
        local: Ints = ticks + offsets[places].astype(np.int64) * _SECOND
        return local

    def _grid(self, clock: Clock) -> tuple[int, int]:
        return _grid(self.period, self.bins, clock)

    def _bins_at(self, ticks: Ints, clock: Clock) -> Ints:
        period, bins = self._grid(clock)
        phases = self._on_wall_clock(ticks) % period
        places: Ints = np.minimum((phases / (period / bins)).astype(np.int64), bins - 1)
        return places

    def layout(self, features: int, clock: Clock) -> tuple[Transform, int, int]:
        self.check(clock)
        period, bins = self._grid(clock)
        grid = period, period / bins
        transform = Transform(residuals, grid, 0, features)
        if self.timezone:
            given = np.append(_offsets(self.timezone), grid)
            transform = Transform(local_residuals, given, 0, features)
        return transform, bins * features, bins * (3 + 2 * features)

    def progress(self, stretch: Stretch, clock: Clock) -> float:
        gaps = stretch.ticks[1:] - stretch.ticks[:-1]
        if clock.max_gap:
            gaps = gaps[gaps <= longest_gap(gaps, clock)]
        covered = gaps.sum() * len(stretch.ticks) / max(len(gaps), 1)
        return float(covered / self._grid(clock)[0] / self.warmup)

    def of_column(self, model: Floats, column: int, features: int) -> Floats:
        return model[column::features]

    @np.errstate(over="ignore", invalid="ignore")
    def screened(self, stretch: Stretch, sums: Floats | None, clock: Clock) -> Floats:
        """A spike that recurs at its phase is part of the cycle, and is not wild."""
        values, at = stretch.values[:, 0], self._bins_at(stretch.ticks, clock)
        wild = are_wild(values - _expected(values, at))
        if wild.any() and sums is not None:
            # A doubt of -1 marks a bin whose spike was left out, in case it comes again.
            period, bins = self._grid(clock)
            apart = np.abs(at[wild, None] - np.flatnonzero(sums[:bins] < 0))
            reach = np.median(np.diff(stretch.ticks)) * bins / period
            sums[at[wild]] = -1
            wild[wild] = (np.minimum(apart, bins - apart) > reach).all(axis=1)
        return np.where(wild, np.nan, values)[:, None] if wild.any() else stretch.values

    def sums(self, stretch: Stretch, clock: Clock) -> Floats:
        """Rows of one number a bin: the doubts, then the counts, then each column's totals.

        Counts and totals have two rows each, for the even periods and the odd ones.
        """
        period, bins = self._grid(clock)
        halves = self._on_wall_clock(stretch.ticks) // period % 2
        cells = halves * bins + self._bins_at(stretch.ticks, clock)
        totals = [np.bincount(cells, column, 2 * bins) for column in (None, *stretch.values.T)]
        return np.concatenate([np.zeros(bins), *totals])

    def doubt(self, sums: Floats, stretch: Stretch, since: float, clock: Clock) -> bool:
        """While the rest of the cycle fits, a phase that never does was learned wrong."""
        period, bins = self._grid(clock)
        lines, ticks = sums.reshape(-1, bins), stretch.ticks
        at = self._bins_at(np.append(ticks[0] - (ticks[1] - ticks[0]), ticks), clock)
        entered = at[1:][at[1:] != at[:-1]]
        if since > period:
            return False
        # A doubt is kept with the count at which it arose, so that one visit that fits voids it.
        counts = _VISITS * (lines[1, entered] + lines[2, entered])
        lines[0, entered] = np.maximum(lines[0, entered], counts) + 1
        wrong = entered[lines[0, entered] >= counts + _VISITS]
        lines[:, wrong] = 0
        return bool(len(wrong))

    def solved(self, sums: Floats, origin: Floats, clock: Clock) -> Floats:
        bins = self._grid(clock)[1]
        halves = sums[bins:].reshape(-1, 2, bins)
        seen = np.flatnonzero(halves[0].sum(axis=0))
        counts, totals = halves[0][:, seen], halves[1:, :, seen]
        means = totals / np.maximum(counts, 1)
        # Even and odd periods differ by noise alone. This much of it is left in their mean.
        noise = (means[:, 0] - means[:, 1]) * np.sqrt(counts.prod(axis=0)) / counts.sum(axis=0)
        usual = _denoised(totals.sum(axis=1) / counts.sum(axis=0), noise)
        if len(seen) < bins:
            usual = np.array([np.interp(np.arange(bins), seen, row, period=bins) for row in usual])
        model: Floats = usual.T + origin
        return model.ravel()


def _expected(values: Floats, bins: Ints) -> Floats:
    """For each value the median of its bin, in which its neighbours in time have a vote too."""
    ordered, counts = values[np.lexsort((values, bins))], np.bincount(bins)
    starts, counts = (np.cumsum(counts) - counts)[bins], counts[bins]
    low = ordered[starts + np.maximum(counts - 2, 0) // 2]
    high = ordered[starts + np.minimum((counts + 1) // 2, counts - 1)]
    around = local_medians(values)
    return np.where(counts > 1, np.clip(around, low, high), around)


def _denoised(profiles: Floats, noise: Floats) -> Floats:
    """At each scale, keeps the detail that stands out from the noise. So edges stay sharp."""
    both, kept, reach = np.stack([profiles, noise]), np.zeros_like(profiles), 1
    while 8 * reach <= both.shape[2]:
        ring = np.concatenate([both[..., -reach:], both, both[..., :reach]], axis=2)
        detail = (2 * both - ring[..., : -2 * reach] - ring[..., 2 * reach :]) / 4
        bar = 4 * np.square(detail[1]).mean(axis=1, keepdims=True)
        stands_out = np.square(detail[0]) > bar
        kept += stands_out * (detail[0] - bar / np.where(stands_out, detail[0], 1))
        both, reach = both - detail, 2 * reach
    denoised: Floats = both[0] + kept
    return denoised
