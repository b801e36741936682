"""Whether another setting is shown to be better than the one in use, however often one looks.

A challenger is better when it beats chance and is
- quicker, and either no noisier or within the target; or
- quieter, and either no slower or within a target that the one in use misses.

One in use that raised no false alarm and missed nothing is kept, unless a target or a deadline asks
for speed.

Equality cannot be shown, so "no noisier" and "no slower" allow a margin. The limits are those of
`compare`, widened to Robbins' normal-mixture boundary, which holds at all sample sizes at once. The
challengers and the two ways to win share the risk. The claims within one way need not share it,
as all of them must hold.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from kmstream.advice.assessment import assess, is_failing, is_standing, left_out_as_blind
from kmstream.advice.comparison import Comparison, compare
from kmstream.formatting import count, spelled
from kmstream.monitor import Scores, Snapshot
from kmstream.runs.clock import Length
from kmstream.survival import Interval

RISK = 0.05  # the chance that any challenger is ever called better, when none is
MARGIN = 0.2  # as a share of the figure of the one in use
_TIGHTEST = 10  # the boundary is closest at about ten times this many pieces of evidence
_USUAL = 1.96  # the standard errors on each side of a 95% interval


@dataclass(frozen=True)
class Challenge:
    """better: the challenger that is shown to be better than `in_use`, if there is one.
    comparisons: the most promising challengers, best first, each less the one in use.
    """

    in_use: str
    better: str | None
    reason: str
    comparisons: Mapping[str, Comparison] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return self.reason


def challenge(
    snapshot: Snapshot, in_use: str, target: float | None = None, deadline: Length | None = None
) -> Challenge:
    """`target` is the least acceptable ARL of one stream, in the clock's unit."""
    challengers = len(snapshot) - 1
    if not challengers:
        return Challenge(in_use, None, "No other detector is running to challenge it.")
    risk, holder = RISK / (2 * challengers), snapshot[in_use].remembering()
    is_spotless = holder.detections and not holder.false_alarms and not holder.misses
    if is_spotless and not target and deadline is None:
        reason = (
            "Keep it: it has raised no false alarm and missed nothing. "
            "To look for a quicker one, set min_arl."
        )
        return Challenge(in_use, None, reason)
    promising = {
        name: snapshot[name].remembering()
        for name in _promising(snapshot, in_use, target, deadline, risk)
    }
    comparisons = {
        name: compare(scores, holder, deadline=deadline, names=(name, in_use))
        for name, scores in promising.items()
    }
    for name, comparison in comparisons.items():
        if merits := _merits(comparison, promising[name], holder, target, risk):
            reason = (
                f"{name} is shown to be better than {in_use}: {merits}. That allows for "
                f"{count(challengers, 'challenger')}, and for looking again and again. "
                f"{comparison.reason}"
            )
            return Challenge(in_use, name, reason, comparisons)
    reason = f"None of its {count(challengers, 'challenger')} is shown to be better."
    if comparisons:
        reason += f" The most promising is {next(iter(comparisons))}."
    blind = left_out_as_blind({name: snapshot[name] for name in snapshot if name != in_use})
    return Challenge(in_use, None, " ".join([reason, *blind]), comparisons)


def _promising(
    snapshot: Snapshot, in_use: str, target: float | None, deadline: Length | None, risk: float
) -> list[str]:
    """A few of the challengers that are better by the estimates, the quickest first."""
    lifetime = assess(snapshot, deadline)
    shared = lifetime if snapshot.shared is snapshot else assess(snapshot.shared, deadline)
    allowed_rate = 1 / target if target else 0
    time_saved, headroom = {}, {}
    for name, scores in snapshot.items():
        is_flattered = is_failing(scores) or is_standing(scores) or scores.is_blind
        if name == in_use or is_flattered or not lifetime[name].beats_chance:
            continue
        # A newcomer narrows what all have watched, which must not unseat the older challengers.
        assessments = lifetime if len(scores.delays) == len(snapshot[in_use].delays) else shared
        new, old = assessments[name], assessments[in_use]
        time_saved[name] = _saved(new.undetected.mean or 0, old.undetected.mean or 0)
        rate, old_rate = 1 / (new.arl or math.inf), 1 / (old.arl or math.inf)
        headroom[name] = _headroom(time_saved[name], rate, old_rate, allowed_rate)

    hopeful = [name for name in headroom if headroom[name] > 0]
    hopeful.sort(key=lambda name: -time_saved[name])
    # Comparing reads all history, so only a few are tried. The clearest will be the first to be
    # shown better, but the quickest is the one to use.
    clearest = sorted(hopeful, key=lambda name: -headroom[name])[:2]
    keeping = [name for name in hopeful if _rate_limits(snapshot[name], risk)[1] <= allowed_rate]
    return [name for name in hopeful if name in (*clearest, *hopeful[:1], *keeping[:1])]


def _headroom(quicker: float, rate: float, old_rate: float, allowed_rate: float) -> float:
    """How far a challenger's estimates are inside the condition that is nearest to failing."""
    quieter = _saved(rate, old_rate)
    within_target = _saved(rate, allowed_rate) if allowed_rate else -math.inf
    alone_within_target = min(within_target, _saved(allowed_rate, old_rate))
    return max(
        min(quicker, max(quieter + MARGIN, within_target)),
        min(quieter, max(quicker + MARGIN, alone_within_target)),
    )


def _saved(new: float, old: float) -> float:
    """How much less `new` is, as a share of `old`."""
    if old:
        return 1 - new / old
    return -math.inf if new else 0


def _merits(
    comparison: Comparison, new: Scores, old: Scores, target: float | None, risk: float
) -> str:
    """Says in what way the challenger is shown to be better. It is empty if in none."""
    new, old = new.with_twitching(), old.with_twitching()
    rate, old_rate = new.mtbfa.inverse().mean or 0, old.mtbfa.inverse().mean or 0
    alarms = (rate / new.twitching + old_rate / old.twitching) * comparison.watched
    _, slower = _widened(comparison.undetected, comparison.pieces, risk)
    _, noisier = _widened(comparison.false_alarm_rate, alarms, risk)
    allowed_rate = 1 / target if target else 0
    new_keeps = _rate_limits(new, risk)[1] <= allowed_rate
    old_misses = _rate_limits(old, risk)[0] > allowed_rate
    goal = f"an ARL of {spelled(target or 0, comparison.unit)}"
    if slower < 0 and noisier < 0:
        return "it is quicker and quieter"
    if slower < 0 and noisier < MARGIN * old_rate:
        return f"it is quicker, and at most {MARGIN:.0%} noisier"
    if slower < 0 and new_keeps:
        return f"it is quicker, and keeps {goal}"
    if noisier < 0 and slower < MARGIN * (old.undetected(comparison.horizon or 0).mean or 0):
        return f"it is quieter, and at most {MARGIN:.0%} slower"
    if noisier < 0 and new_keeps and old_misses:
        return f"it keeps {goal}, which the one in use does not"
    return ""


def _rate_limits(scores: Scores, risk: float) -> tuple[float, float]:
    return _widened(scores.cautious_arl.inverse(), scores.false_alarms / scores.twitching, risk)


def _widened(interval: Interval, size: float, risk: float) -> tuple[float, float]:
    """Limits that each fail with at most this risk at any time, from `size` pieces of evidence."""
    if interval.mean is None or interval.ci is None:
        return -math.inf, math.inf
    mean, (low, high) = interval.mean, interval.ci
    growth = 1 + max(size, _TIGHTEST) / _TIGHTEST
    factor = math.sqrt(growth / (growth - 1) * math.log(growth / (2 * risk) ** 2)) / _USUAL
    return mean - factor * (mean - low), mean + factor * (high - mean)
