"""Whether a detector's detections could be luck.

A blind source with one alarm every μ fires in a window of length w with a chance of at most w/μ.
Fisher's exact test sets the changes detected within w against the clean windows of length w that
hold an alarm, and so allows for the error in μ.

That bound is for changes that come at any moment. Experiments often start each fault at about the
same age, and a timer could be set to that age. So the chance is also read from the clean runs'
curve, at the ages that they had when the changes came, and the higher of the two counts.

Changes may also fall on the noisiest streams. Then alarms come just before them too, and if far
more do than the bound allows, the detections have to outdo those as well.

A detector that is still warming up cannot alarm, so that time is no evidence that it is quiet.
"""

import math

import numpy as np

from kmstream.compiled import Floats, Ints, inlined, kernel
from kmstream.survival.counts import Counts
from kmstream.survival.estimate import Ages
from kmstream.survival.fleet import dispersion

WINDOWS = (1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 512)  # as shares of μ
_ROUNDING = 0.0005  # Durations of time are rounded to four digits.
_NEARLY_ALL = 0.8  # the share of detections that a timer must explain
# Changes count as falling on noisy streams if this many come soon after an alarm, and that is
# this many times what the bound allows.
_FEWEST_BEFORE, _FAR_MORE = 3, 1.5
_PROMPT = 0.05  # A timer seldom fires within this share of its period after changes of one age.


def luck(
    clean: Counts,
    changed: Ints,
    delays: Counts,
    arl: float | None,
    margin: float,
    warmup: float = 0,
) -> float:
    """A p-value: how often alarms that ignore the changes would detect them as well.

    `changed` counts the clean runs that a change cut short, row for row. `arl` is None with no
    false alarm. `margin` is how much longer a window is than the longest delay in it.
    """
    false_alarms, _, _, watched = clean.totals
    detections, censored, _, _ = delays.totals
    if watched <= 0 or detections <= 0 or _could_be_a_timer(clean, changed, delays):
        return 1.0
    period = arl or watched
    bursts = false_alarms / dispersion(clean)  # Alarms that come together count as one.
    if 0 < warmup <= (arl or math.inf):  # A longer warm-up is not what keeps the detector quiet.
        if warmup >= clean.durations[-1]:
            return 1.0
        armed, alarms = Ages(clean).beyond(warmup)
        period = min(period, armed / max(alarms, 1))
    # The half keeps the last run at risk from making an alarm certain.
    hazards = np.cumsum(-np.log1p(-clean.events / (clean.at_risk + 0.5)))
    changes = detections + censored
    all_changes = max(changes, int(changed.sum()))  # The delays may be of one kind of change.
    shares = np.array(WINDOWS)
    soon_after = ((clean.durations <= period * shares[:, None]) @ changed).clip(max=false_alarms)
    is_uneven = (soon_after >= np.maximum(_FEWEST_BEFORE, _FAR_MORE * shares * all_changes)).any()
    least = 1.0
    for share, preceded in zip(WINDOWS, soon_after.tolist(), strict=True):
        window = share * period
        rows = delays.durations.searchsorted(window - margin, "right")
        if detected := int(delays.events[:rows].sum()):
            by_age = _expected(clean.durations, hazards, changed, all_changes, window) / all_changes
            windows = (bursts or 1) / max(share, by_age)
            chance = _fisher(detected, changes, bursts, windows)
            if is_uneven:
                chance = max(chance, _fisher(detected, changes, preceded, all_changes))
            least = min(least, chance)
    return min(least * len(WINDOWS), 1.0)  # Bonferroni's correction for trying each window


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
    waits, counts = delays.durations[delays.events > 0], delays.events[delays.events > 0]
    longest = clean.durations[-1]
    slack = _ROUNDING * (longest + waits[-1])
    late = (changed > 0) & (clean.durations + waits[-1] + 1 + slack >= longest)
    ages, changes = clean.durations[late], changed[late]
    if not max(2, censored) <= detections <= changes.sum():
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


@inlined
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@kernel
def _fisher(detected: int, changes: int, hits: float, windows: float) -> float:
    """The one-sided p-value of `detected` in `changes`, against `hits` in clean `windows`.

    It is summed as a beta-binomial tail, since the clean counts need not be whole.
    """
    a, b = hits + 1, windows - hits
    if b <= 0 or detected * windows <= changes * hits:
        return 1.0
    ways = -math.log(changes + 1) - _log_beta(detected + 1, changes - detected + 1)
    term = tail = math.exp(ways + _log_beta(detected + a, changes - detected + b) - _log_beta(a, b))
    for more in range(detected, changes):
        term *= (changes - more) * (more + a) / ((more + 1) * (changes - more - 1 + b))
        tail += term
        if term <= 1e-12 * tail:
            break
    return tail
