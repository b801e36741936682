"""Whether another setting is shown to be better than the one in use, however often one looks.

A challenger is better when it beats chance and is
- quicker, and either no noisier or within the target; or
- quieter, and either no slower or within a target that the one in use misses.

Equality cannot be shown, so "no noisier" and "no slower" allow a margin. The limits are those of
`compare`, widened to Robbins' normal-mixture boundary, which holds at all sample sizes at once. The
challengers and the two ways to win share the risk. The claims within one way need not share it,
as all of them must hold.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from kmstream.advice.assessment import assess, is_failing, is_standing
from kmstream.advice.comparison import Comparison, compare
from kmstream.formatting import count, spelled
from kmstream.monitor import Scores, Snapshot
from kmstream.runs.clock import Length
from kmstream.survival import Interval

RISK = 0.05  # that any challenger is ever called better, when none is
MARGIN = 0.2  # of the figure of the one in use
_TIGHTEST = 10  # the boundary is closest at about ten times this many changes or alarms
_USUAL = 1.96  # standard errors in a 95% interval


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
    if not (rivals := len(snapshot) - 1):
        return Challenge(in_use, None, "No other detector is running to challenge it.")
    risk, holder = RISK / (2 * rivals), snapshot[in_use].remembering()
    found = {
        name: compare(snapshot[name], holder, deadline=deadline, names=(name, in_use))
        for name in _promising(snapshot, in_use, target, deadline, risk)
    }
    for name, it in found.items():
        if merits := _merits(it, snapshot[name], holder, target, risk):
            reason = (
                f"{name} is shown to be better than {in_use}: {merits}. That allows for "
                f"{count(rivals, 'challenger')}, and for looking again and again. {it.reason}"
            )
            return Challenge(in_use, name, reason, found)
    reason = f"None of its {count(rivals, 'challenger')} is shown to be better."
    if found:
        reason += f" The most promising is {next(iter(found))}."
    return Challenge(in_use, None, reason, found)


def _promising(
    snapshot: Snapshot, in_use: str, target: float | None, deadline: Length | None, risk: float
) -> list[str]:
    """A few of those that are better by the estimates, the quickest first."""
    settings = assess(snapshot, deadline)
    shared = settings if snapshot.shared is snapshot else assess(snapshot.shared, deadline)
    allowed = 1 / target if target else 0

    def estimates(name: str) -> tuple[float, float, float]:
        """The share of time undetected that it saves, its false alarm rate, and that of the one in
        use. A newcomer narrows what all have watched, which must not unseat the others."""
        is_as_old = len(snapshot[name].delays) == len(snapshot[in_use].delays)
        new, old = ((settings if is_as_old else shared)[it] for it in (name, in_use))
        quicker = _saved(new.undetected.mean or 0, old.undetected.mean or 0)
        return quicker, 1 / (new.arl or math.inf), 1 / (old.arl or math.inf)

    def gain(name: str) -> float:
        """How far it is inside the conditions, by the one that is nearest to failing."""
        quicker, rate, old_rate = estimates(name)
        quieter, within = _saved(rate, old_rate), _saved(rate, allowed) if target else -math.inf
        excused = min(within, _saved(allowed, old_rate))
        return max(
            min(quicker, max(quieter + MARGIN, within)),
            min(quieter, max(quicker + MARGIN, excused)),
        )

    def is_sound(name: str) -> bool:
        it = snapshot[name]
        return settings[name].beats_chance and not (is_failing(it) or is_standing(it))

    hopeful = [name for name in snapshot if name != in_use and is_sound(name) and gain(name) > 0]
    hopeful.sort(key=lambda name: -estimates(name)[0])
    # Comparing reads all history. The clearest are shown first, but the quickest is the one to use.
    clearest = sorted(hopeful, key=gain, reverse=True)[:2]
    keeping = [name for name in hopeful if _rate_limits(snapshot[name], risk)[1] <= allowed]
    return [name for name in hopeful if name in (*clearest, *hopeful[:1], *keeping[:1])]


def _saved(new: float, old: float) -> float:
    """As a share of `old`."""
    return 1 - new / old if old else -math.inf if new else 0


def _merits(it: Comparison, new: Scores, old: Scores, target: float | None, risk: float) -> str:
    """In words; empty if it is not shown to be better."""
    rate, old_rate = (scores.mtbfa.inverse().mean or 0 for scores in (new, old))
    slower = _widened(it.undetected, it.changes, risk)[1]
    noisier = _widened(it.false_alarm_rate, (rate + old_rate) * it.watched, risk)[1]
    allowed = 1 / target if target else 0
    keeps, misses = _rate_limits(new, risk)[1] <= allowed, _rate_limits(old, risk)[0] > allowed
    goal = f"an ARL of {spelled(target or 0, it.unit)}"
    if slower < 0 and noisier < 0:
        return "it is quicker and quieter"
    if slower < 0 and noisier < MARGIN * old_rate:
        return f"it is quicker, and at most {MARGIN:.0%} noisier"
    if slower < 0 and keeps:
        return f"it is quicker, and keeps {goal}"
    if noisier < 0 and slower < MARGIN * (old.undetected(it.horizon or 0).mean or 0):
        return f"it is quieter, and at most {MARGIN:.0%} slower"
    if noisier < 0 and keeps and misses:
        return f"it keeps {goal}, which the one in use does not"
    return ""


def _rate_limits(scores: Scores, risk: float) -> tuple[float, float]:
    return _widened(scores.cautious_arl.inverse(), scores.false_alarms, risk)


def _widened(it: Interval, size: float, risk: float) -> tuple[float, float]:
    """Limits that each fail with at most this risk at any time, from `size` changes or alarms."""
    if it.mean is None or it.ci is None:
        return -math.inf, math.inf
    growth = 1 + max(size, _TIGHTEST) / _TIGHTEST
    times = math.sqrt(growth / (growth - 1) * math.log(growth / (2 * risk) ** 2)) / _USUAL
    return it.mean - times * (it.mean - it.ci[0]), it.mean + times * (it.ci[1] - it.mean)
