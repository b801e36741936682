"""Whether a detector's detections could be luck.

Alarms that ignore the changes would fall in each fault with some chance, and the test sets the
detections against the sum of those chances. A brief fault thus costs little when it is missed, and
a burst of alarms, which covers little more time than one alarm, adds little to the chance.

In long faults chance detects nearly all, and only speed tells. So the detections are also counted
by the one-sample log-rank test, in which each fault is watched until its detection, or until its
chance has grown to one of `LEVELS`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from kmstream.compiled import Bools, Floats, Ints, kernel
from kmstream.survival.counts import Counts
from kmstream.survival.estimate import Ages

LEVELS = 1 / 2, 1 / 16, 1 / 256
_WINDOWS = 48  # The pooled chance is worked out for this many, and interpolated between them.
_ROUNDING = 0.0005  # Durations of time are rounded to four digits.
_NEARLY_ALL = 0.8  # the share of detections that a timer must explain
_PROMPT = 0.05  # A timer seldom fires within this share of its period after changes of one age.


class Detections(NamedTuple):
    """The pieces of evidence that were detected, beside the mean and variance of that by chance.

    dispersion: how many times more it varies, because one burst can catch several faults.
    """

    found: float
    mean: float
    variance: float
    dispersion: float

    @classmethod
    def total(cls, parts: Sequence["Detections"], weight: float) -> "Detections":
        """Adds those of separate streams. `weight` is under 1 if they have pieces in common."""
        found, mean, variance, _ = (weight * np.sum(parts, axis=0)).tolist()
        return cls(found, mean, variance, max(part.dispersion for part in parts))

    @property
    def luck(self) -> float:
        """The tail of a Poisson count that is moved and scaled to have this mean and variance.

        One piece alone shows nothing, since a timer could have been set for it.
        """
        if round(self.found, 6) <= max(self.mean, 1):
            return 1.0
        count = self.found - self.mean + self.variance
        return float(gammainc(count / self.dispersion, self.variance / self.dispersion))


Evidence = tuple[Detections, ...]  # several ways to count the same changes


def luck(evidence: Evidence) -> float:
    """A p-value, with Bonferroni's correction for trying each way."""
    return min(len(evidence) * min(detections.luck for detections in evidence), 1.0)


def in_whole(chances: Floats, detected: Bools, dispersion: float) -> Detections:
    """`chances` are of an alarm anywhere in each piece."""
    mean, variance = float(chances.sum()), float(chances @ (1 - chances))
    return Detections(float(detected.sum()), mean, variance, dispersion)


def by_speed(chances: Floats, detected: Bools, weights: Floats, dispersion: float) -> Evidence:
    """`chances` are of an alarm by the time that each fault was detected, or was over.

    The `weights` of a piece's faults add up to 1.
    """
    ways = []
    for level in LEVELS:
        found = float((detected & (chances <= level)) @ weights)
        mean = float(-np.log1p(-chances.clip(max=level)) @ weights)
        ways.append(Detections(found, mean, mean, dispersion))
    return tuple(ways)


class PooledChance(NamedTuple):
    """The chance of an alarm in a window, from the runs of all the streams together.

    changed: the clean runs that a change cut short, row for row.
    step: the time from one sample to the next. A delay of 0 is a window of that and the `lead`.
    """

    clean: Counts
    changed: Ints
    delays: Counts
    lead: float
    step: float
    warmup: float

    def evidence(self, weight: float) -> Evidence:
        """Each change counts for `weight` of a piece."""
        delays = self.delays
        chances = np.tile(self.within(delays.durations + self.lead + self.step), 2)
        detected = np.arange(len(chances)) < len(delays.durations)
        counts = np.append(delays.events, delays.censored).astype(np.float64)
        return by_speed(chances, detected, weight * counts, 1)

    def within(self, windows: Floats) -> Floats:
        """The highest of three chances, as each allows for a way to be lucky."""
        if self.clean.totals.watched <= 0 or _could_be_a_timer(
            self.clean, self.changed, self.delays
        ):
            return np.ones(len(windows))
        grid = np.unique(windows)
        if len(grid) > _WINDOWS:
            grid = np.geomspace(grid[grid > 0][0], grid[-1], _WINDOWS)
        ways = self._at_any_moment(grid), self._at_their_ages(grid), self._once_warm(grid)
        chances: Floats = np.interp(windows, grid, np.max(ways, axis=0).clip(max=1))
        return chances

    def _at_any_moment(self, windows: Floats) -> Floats:
        """The share of the time that lies within a window before an alarm, detections included."""
        clean, rows = self.clean, self.clean.durations.searchsorted(windows)
        shorter = np.append(0, np.cumsum(clean.events * clean.durations))[rows]
        longer = clean.totals.events - np.append(0, np.cumsum(clean.events))[rows]
        covered = shorter + (longer + self.delays.totals.events) * windows
        chances: Floats = covered / (clean.totals.watched + self.delays.totals.watched)
        return chances

    def _at_their_ages(self, windows: Floats) -> Floats:
        """Experiments often start each fault at about one age, where a timer can lie in wait."""
        clean = self.clean
        # The half keeps the last run at risk from making an alarm certain.
        hazards = np.cumsum(-np.log1p(-clean.events / (clean.at_risk + 0.5)))
        # The delays may be of only one kind of change.
        changes = max(self.delays.totals.events + self.delays.totals.censored, self.changed.sum())
        expected = [
            _expected(clean.durations, hazards, self.changed, int(changes), window)
            for window in windows.tolist()
        ]
        return np.divide(expected, changes)

    def _once_warm(self, windows: Floats) -> Floats:
        """A detector that is warming up cannot alarm, so that time does not show it to be quiet."""
        alarms, _, _, watched = self.clean.totals
        if not self.warmup or self.warmup * alarms > watched:  # Such a warm-up does not restart.
            return np.zeros(len(windows))
        if self.warmup >= self.clean.durations[-1]:
            return np.ones(len(windows))
        armed, alarms = Ages(self.clean).beyond(self.warmup)
        return -np.expm1(-windows * max(alarms, 1) / armed)


def chance_bound(arl: Floats | float, horizon: float, lead: float = 0) -> Floats:
    """The least time undetected that a blind source with this ARL can have. A timer has it.

    >>> chance_bound(np.array([50, 100, 1000]), horizon=100)
    array([25., 50., 95.])
    """
    longest_wait = np.maximum(np.subtract(arl, lead, dtype=np.float64), 0)
    counted = np.minimum(longest_wait, horizon)
    bound: Floats = counted * (longest_wait - counted / 2) / arl
    return bound


def _could_be_a_timer(clean: Counts, changed: Ints, delays: Counts) -> bool:
    """Whether the detections may have come at one age, which no clean run has outlasted.

    The curve cannot show such a timer. But its delays give it away: a run's age at the change and
    the delay after it always add up to the timer's period.
    """
    detections, censored, _, _ = delays.totals
    if detections < max(2, censored):
        return False
    waits, counts = delays.durations[delays.events > 0], delays.events[delays.events > 0]
    longest = clean.durations[-1]
    slack = _ROUNDING * (longest + waits[-1])
    late = (changed > 0) & (clean.durations + waits[-1] + 1 + slack >= longest)
    ages, changes = clean.durations[late], changed[late]
    if detections > changes.sum():
        return False
    if np.ptp(waits) <= 2 * slack and waits[-1] <= _PROMPT * longest:
        return False
    periods = ages + waits[counts.argmax()]
    for period in periods[periods >= ages[-1]]:  # No change finds a timer older than its period.
        rows = ages.searchsorted(period - waits - slack).clip(max=len(ages) - 1)
        mirrored = np.minimum(changes[rows], counts)[abs(ages[rows] + waits - period) <= slack]
        if mirrored.sum() > _NEARLY_ALL * detections:
            return True
    return False


@kernel
def _expected(ages: Floats, hazards: Floats, changed: Ints, changes: int, window: float) -> float:
    """How many of the runs that changes cut short would have alarmed within `window` anyway."""
    reach = 0  # the rows that a window covers, with all before it
    while reach < len(ages) and ages[reach] <= window:
        reach += 1
    from_start = -math.expm1(-hazards[reach - 1]) if reach else 0.0
    expected = 0.0
    for row in range(len(ages)):
        if changed[row] > 0:
            while reach < len(ages) and ages[reach] <= ages[row] + window:
                reach += 1
            expected -= changed[row] * math.expm1(hazards[row] - hazards[reach - 1])
            changes -= changed[row]
    return expected + max(changes, 0) * from_start  # These changes cut no run short.
