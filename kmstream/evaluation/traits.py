"""What each column is like in normal time, which decides the families that are worth trying."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from kmstream.advice.pick import Traits
from kmstream.compiled import Floats, Ints
from kmstream.detectors.wild import without_wild
from kmstream.evaluation.fitting import NormalTime, usual_gap
from kmstream.formatting import listed, spelled
from kmstream.inputs.zones import zone_named

_AUTOCORRELATED = 0.1  # from one reading to the next
_COARSE = 10  # different readings
_MOST_COUNT = 20  # Counts with a greater mean are as good as Gaussian.

_LEAST_STOP, _STOPPED_SHARE = 10, 0.7  # readings; of those that are well below the usual level

_DAY = 86_400
_CALENDAR = 3600, _DAY, 7 * _DAY
_MOST_POINTS = 1 << 19  # A stream with more is averaged down.
_LEAST_SHARE, _LEAST_REPEATS = 0.05, 3  # of the variance; of the cycle in a stream
_ROUNDING = 1e-20  # Where the range is 1, a smaller variance is a rounding error.
_ERRORS, _CALENDAR_ERRORS = 6, 2  # The calendar's periods are expected, so they need less proof.


def traits_of(
    streams: Sequence[NormalTime], columns: Sequence[str], timezone: str | None = None
) -> list[Traits]:
    """Each sensor is taken on its own readings, without any wild one."""
    streams = [stream._replace(values=without_wild(stream.values)) for stream in streams]
    local = [_on_wall_clock(stream, timezone) for stream in streams] if timezone else streams
    signals = []
    for number, column in enumerate(columns):
        values = np.concatenate([stream.values[:, number] for stream in streams])
        values = values[~np.isnan(values)]
        levels = np.unique(values[:: len(values) // 100_000 + 1])
        if len(levels) < 2:
            signals.append(Traits(column, None, 0, len(levels), False))
            continue
        period, phased = period_of(local, number), local
        if timezone and period and not follows_calendar(period):
            period, phased = period_of(streams, number), streams
        scale = abs(levels).max()  # The values are scaled so that no square overflows.
        residuals = [_residuals(stream, number, scale, period) for stream in phased]
        counts = not period and _are_counts(values)
        signals.append(Traits(column, period, _autocorrelation(residuals), len(levels), counts))
    return signals


def follows_calendar(period: float) -> bool:
    """People keep such a cycle by the wall clock. A machine's own cycle knows no summer time."""
    return not (period % _DAY and _DAY % period)


def _on_wall_clock(stream: NormalTime, timezone: str) -> NormalTime:
    offsets = zone_named(timezone).offsets_at((stream.places * 1e6).astype(np.int64))
    return stream._replace(times=stream.places + offsets / 1e6)


class Stops(NamedTuple):
    """The column is near 0 in so many spells, and otherwise well above `limit`."""

    column: str
    spells: int
    limit: float


def stops_in(streams: Sequence[NormalTime], signals: Sequence[Traits]) -> Stops | None:
    """The column that most plainly shows a machine that stops, unless a cycle accounts for that."""
    plainest, least_spread = None, np.inf
    for number, traits in enumerate(signals):
        values = np.concatenate([stream.values[:, number] for stream in streams])
        values = values[~np.isnan(values)]
        if traits.period or traits.levels < 2 or (level := np.quantile(values, 0.9)) <= 0:
            continue
        is_off, is_on = abs(values) < level / 10, values > level / 2
        edges = np.flatnonzero(np.diff(is_off, prepend=False, append=False))
        lengths = edges[1::2] - edges[::2]
        lengths = lengths[lengths >= _LEAST_STOP]
        # A signal that merely wanders down to 0 spends time on the way, or only touches it.
        if lengths.sum() <= np.count_nonzero(~is_on) * _STOPPED_SHARE:
            continue
        if (spread := np.ptp(np.quantile(values[is_on], [0.1, 0.9])) / level) < least_spread:
            limit = float(f"{level / 4:.1g}")
            plainest, least_spread = Stops(traits.column, len(lengths), limit), spread
    return plainest


def is_autocorrelated(traits: Traits) -> bool:
    return abs(traits.autocorrelation) > _AUTOCORRELATED


def periods(signals: Iterable[Traits]) -> list[float]:
    """The columns' periods, the commonest first."""
    counted = Counter(traits.period for traits in signals if traits.period)
    return sorted(counted, key=lambda period: (-counted[period], period))


def described(signals: Sequence[Traits], unit: str) -> str:
    """All the traits in one sentence."""
    columns_with: dict[str, list[Traits]] = {}
    for period in periods(signals)[:3]:
        cyclic = [traits for traits in signals if traits.period == period]
        columns_with[f"a cycle of {spelled(period, unit)}"] = cyclic
    columns_with |= {
        "autocorrelation": list(filter(is_autocorrelated, signals)),
        "counts": [traits for traits in signals if traits.counts],
        "coarse readings": list(filter(_is_coarse, signals)),
        "a constant value": [traits for traits in signals if traits.levels == 1],
    }
    seen = {trait: columns for trait, columns in columns_with.items() if columns}
    if len(signals) == 1:
        return f"In normal time the signal has {' and '.join(seen) or 'plain noise'}."
    shown = "; ".join(f"{trait} in {_named(columns)}" for trait, columns in seen.items())
    return f"In normal time the {len(signals):,} columns show {shown or 'plain noise'}."


def _is_coarse(traits: Traits) -> bool:
    return 1 < traits.levels <= _COARSE and not traits.counts


def _named(signals: list[Traits]) -> str:
    if len(signals) > 3:
        return f"{len(signals):,}"
    return listed(sorted(traits.column for traits in signals))


def _residuals(stream: NormalTime, column: int, scale: float, period: float | None) -> Floats:
    """The column's scaled readings, less the stream's mean at that phase of the cycle."""
    is_read = ~np.isnan(stream.values[:, column])
    values, at, period = stream.values[is_read, column] / scale, stream.places[is_read], period or 1
    bins = min(math.ceil(period), 200, len(values) // 10 + 1)
    return _less_means(values, (at % period * bins / period).astype(np.int64))


def _less_means(values: Floats, phases: Ints) -> Floats:
    """Each value less the mean of those at its phase. NaN stays NaN."""
    sums = np.bincount(phases, np.nan_to_num(values))
    counts = np.bincount(phases, ~np.isnan(values))
    residuals: Floats = values - (sums / counts.clip(1))[phases]
    return residuals


def _autocorrelation(streams: list[Floats]) -> float:
    products = sum(np.sum(values[1:] * values[:-1]) for values in streams)
    squares = sum(np.sum(values**2) for values in streams)
    return round(float(products / squares), 3) if squares else 0.0


def _are_counts(values: Floats) -> bool:
    if values.min() < 0 or values.max() > 1e9 or (values % 1).any():
        return False
    return bool(values.mean() <= _MOST_COUNT and 0.8 <= values.var() / values.mean() <= 1.25)


def period_of(streams: Sequence[NormalTime], column: int) -> float | None:
    """The period of the column's cycle, whatever its shape, in samples or seconds.

    The variance that a cycle of period p explains is the mean autocovariance at the multiples of p.
    So one transform scores every period. Longer periods have fewer repeats, and so more error; the
    period with the best lower limit is the true one, and not a multiple of it.
    """
    step, timed = _grid_step(streams, column), streams[0].times is not None
    grids = [_on_grid(stream, column, step) for stream in streams]
    calendar = {round(seconds / step): seconds for seconds in _CALENDAR} if timed else {}
    if not (best := _best_period(grids, list(calendar))):
        return None
    # What is left may repeat over several of those cycles, as weekends do.
    rest = [_less_means(grid, np.arange(len(grid)) % best) for grid in grids]
    longer = _best_period(rest, list(calendar))
    if longer > best and abs(longer - round(longer / best) * best) <= longer / best:
        best = longer
    for points, seconds in calendar.items():
        if abs(points - best) <= best / 100:
            return seconds
    return float(f"{best * step:.6g}") if timed else best * step


def _best_period(grids: list[Floats], expected: list[int]) -> int:
    """In points of the grid, or 0 if there is no cycle."""
    products, pairs = _covariances(grids)
    # A cycle must repeat, and outages are no evidence: there must be readings enough to fill one.
    candidates = np.arange(2, min(len(pairs) // _LEAST_REPEATS, int(pairs[0])) + 1)
    if not len(candidates) or not products[0] > _ROUNDING * pairs[0]:
        return 0
    shares, errors = _explained(products * pairs[0] / products[0], pairs, candidates)
    assured = shares - errors * np.where(np.isin(candidates, expected), _CALENDAR_ERRORS, _ERRORS)
    return int(candidates[assured.argmax()]) if assured.max() >= _LEAST_SHARE else 0


def _grid_step(streams: Sequence[NormalTime], column: int) -> float:
    """A whole number of the column's usual gaps, which divides a day if the gaps do."""
    gap = usual_gap(streams, column)
    if streams[0].times is None:
        return gap
    longest = max(np.ptp(stream.places) for stream in streams)
    least = longest / gap / _MOST_POINTS
    return gap * next((gaps for gaps in (1, 2, 5, 10, 30, 60, 300) if gaps >= least), round(least))


def _on_grid(stream: NormalTime, column: int, step: float) -> Floats:
    """Has NaN where there is no sample. Outliers are pulled in, as a few could hide the cycle."""
    values = stream.values[:, column]
    kept = np.flatnonzero(~np.isnan(values))
    if not len(kept):
        return np.zeros(0)
    low, high = np.quantile(values[kept], [0.001, 0.999])
    scaled = (values[kept].clip(low, high) - low) / (high - low or 1)
    places = stream.places[kept]
    cells = np.rint((places - places.min()) / step).astype(np.int64)
    counts = np.bincount(cells)
    return np.bincount(cells, scaled - scaled.mean()) / np.where(counts, counts, np.nan)


def _covariances(grids: list[Floats]) -> tuple[Floats, Floats]:
    """By lag, over all streams: the sum of the products, and their number."""
    totals = np.zeros((2, max(map(len, grids))))
    for grid in filter(len, grids):
        size = fft.next_fast_len(2 * len(grid), real=True)
        spectra = fft.rfft([np.nan_to_num(grid), np.where(np.isnan(grid), 0.0, 1.0)], size)
        totals[:, : len(grid)] += fft.irfft(abs(spectra) ** 2, size)[:, : len(grid)]
    return totals[0], totals[1].round()


def _explained(products: Floats, pairs: Floats, candidates: Ints) -> tuple[Floats, Floats]:
    """For each period, the share of the variance that it explains, and its standard error."""
    sums, weights = np.zeros((2, len(candidates)))
    # Short periods have many multiples and long ones few, so each sort has its own loop.
    short = min(int(len(pairs) ** 0.5), len(candidates))
    for row in range(short):
        period = row + 2
        sums[row], weights[row] = products[period::period].sum(), pairs[period::period].sum()
    for multiple in range(1, len(pairs) // (short + 2) + 1):
        lags = slice((short + 2) * multiple, (len(candidates) + 2) * multiple, multiple)
        rows = slice(short, short + len(pairs[lags]))
        sums[rows] += products[lags]
        weights[rows] += pairs[lags]
    correlations, weights = products / pairs.clip(1), weights.clip(1)
    # Neighbouring pairs are alike, so it takes this many to be worth one independent pair.
    memory = 2 * np.cumsum(correlations**2)[candidates // 2 - 1] - 1
    return sums / weights, np.sqrt(memory / weights)
