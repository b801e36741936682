"""Whether an alerting rule should change, and to what.

One setting is chosen on the earlier time. It replaces the rule only if it is clearly better there,
and better on the held-out later time too.

With a target, the choice is the quickest setting that is shown to keep it. With none, it is the
one that costs least in pages, over all the rule's series: see `cost`.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from promql_parser import ParenExpr

from kmstream.advice import Comparison, Standings, Status, compare
from kmstream.advice.assessment import LUCK, is_standing
from kmstream.advice.noise import noise
from kmstream.advice.pick import FAILURES, Holdout, check_holdout
from kmstream.evaluation.alerts import SIGNS
from kmstream.evaluation.choice import Templates
from kmstream.evaluation.splits import HeldOut
from kmstream.formatting import count, how_often, moment, percent, spelled
from kmstream.inputs.options import option
from kmstream.inputs.rules import AlertRule, Tuning
from kmstream.monitor import Scores, Snapshot
from kmstream.remote.promql import parse

MISS = 20  # A missed incident is as bad as this many false pages.
_REPEAT = 4 * 3600  # After so many seconds, Alertmanager by default pages again for an alert.
_LEAST_GAP = 0.5  # Two tiers keep at least this share of the distance between them.
_NOTABLY_FIRING = 0.05  # as a share of normal time

Action = Literal["change", "keep", "none"]


@dataclass(frozen=True)
class Advice:
    """What to do with a rule, why, and what to do next.

    setting: the one that the earlier time favoured over the rule, whatever became of it.
    later: the scores of that and of the rule on the held-out time, where `holdout` is its check.
    """

    action: Action
    evidence: list[str]
    step: str = ""
    setting: str | None = None
    later: Snapshot | None = None
    holdout: Holdout | None = None


def cost(scores: Scores, horizon: float) -> float:
    """False pages, and `MISS` for each missed incident. A catch at `horizon` is as bad as a miss.

    An alert that stands in normal time pages again, or one that never clears would seem quiet.
    """
    delays = scores.delays.counts
    lateness = np.minimum(delays.durations / (horizon + scores.step), 1) @ delays.events
    missed = len(scores.delays) - scores.detections
    return float(scores.false_alarms + scores.stood / _REPEAT + MISS * (missed + lateness))


class Tuner(NamedTuple):
    """One rule, with its standings on the whole period and on the earlier time.

    allowed: the settings that it may change to.
    """

    rule: str
    whole: Standings
    earlier: Standings
    held: HeldOut | None
    templates: Templates
    allowed: Collection[str]

    def advice(self) -> Advice:
        current = self.whole.detectors[self.rule]
        if len(self.templates) == 1:
            reason = "It does not compare an expression with a number, so it is not tuned."
            return Advice("none", [reason])
        if not len(current.delays):
            reason = "With no incident on its series every alarm counts as false."
            return Advice("none", [reason], f"List the real ones with {option('incidents')}.")
        if _is_faultless(current) and not (self.whole.target or self.whole.questions.deadline):
            step = f"Give {option('min_arl')} or {option('deadline')} if you want it quicker."
            return Advice("keep", [self._as_it_stands], step)

        setting, obstacle = self._quickest() if self.earlier.target else self._cheapest()
        if setting is None:
            return self._unchanged(obstacle)
        if self.held is None:
            evidence = [
                f"{setting} looks better, but is unchecked: no later time could be held out.",
                f"With it: {_record(self.whole.detectors[setting])}.",
                self._as_it_stands,
            ]
            return Advice("none", evidence, "Backtest again when more time has passed.", setting)
        return self._checked(setting, self.held)

    @property
    def _horizon(self) -> float:
        return self.earlier.assessments[self.rule].horizon or 0

    def _cheapest(self) -> tuple[str | None, str]:
        """The setting with the best balance if that is clearly better, or else why none is."""
        settings, current = self.earlier.detectors, self.earlier.detectors[self.rule]
        costs = {
            name: cost(settings[name], self._horizon)
            for name in self.allowed
            if _is_usable(settings[name]) and self._is_better(settings[name], current)
        }
        ranked = sorted(costs, key=costs.__getitem__)
        if not ranked or not self._saves_clearly(settings[ranked[0]], current):
            return None, "No other setting is clearly better."
        # A setting is not worth far more pages just because it is easier to tell from luck.
        for name in ranked:
            is_near_best = costs[name] <= costs[ranked[0]] + MISS
            is_skilled = self.earlier.assessments[name].beats_chance
            if is_near_best and is_skilled and self._saves_clearly(settings[name], current):
                return name, ""
        return None, "Other settings look better, but what they caught could be luck."

    def _saves_clearly(self, new: Scores, old: Scores) -> bool:
        """By more than two standard errors of the difference in their counts of false alarms."""
        saving = cost(old, self._horizon) - cost(new, self._horizon)
        return saving > 2 * math.sqrt(old.false_alarms + new.false_alarms + 1)

    def _quickest(self) -> tuple[str | None, str]:
        """The quickest setting for the target if that is clearly better, or else why none is."""
        earlier = self.earlier
        goal = f"an ARL of {spelled(earlier.target, 'seconds')} on each series"
        best = next((name for name in earlier.ranked if name in self.allowed), None)
        if not earlier.quiet:
            most = max(assessment.floor or 0 for assessment in earlier.assessments.values())
            limit = f"The earlier time can show {spelled(most, 'seconds')} at most."
            return None, f"No setting is shown to keep {goal}. {limit}"
        if best not in earlier.having(Status.PROVEN):
            return None, f"No setting is shown both to keep {goal} and to beat chance."
        if best != self.rule:
            limits = self.comparison(earlier, best).undetected.ci
            if self._misses_target or (limits and limits[1] < 0):
                return best, ""
        return None, f"No other setting that keeps {goal} is clearly quicker."

    def comparison(self, standings: Standings, setting: str) -> Comparison:
        new, old = standings.detectors[setting], standings.detectors[self.rule]
        return compare(new, old, deadline=standings.questions.deadline, names=(setting, self.rule))

    @property
    def _misses_target(self) -> bool:
        return self.earlier.status.get(self.rule) in (Status.TOO_NOISY, Status.STANDING)

    def _is_better(self, new: Scores, old: Scores) -> bool:
        """On the same time. Speed alone counts only if the user has asked for it."""
        is_quieter = new.false_alarms < old.false_alarms or is_standing(old)
        if self.earlier.target:
            waits = [scores.undetected(self._horizon).mean or 0 for scores in (new, old)]
            return is_quieter if self._misses_target else waits[0] < waits[1]
        gains = is_quieter or new.detections > old.detections or self.earlier.questions.deadline
        return bool(gains) and cost(new, self._horizon) < cost(old, self._horizon)

    def _checked(self, setting: str, held: HeldOut) -> Advice:
        later = held.snapshot({name: self.templates[name] for name in (self.rule, setting)})
        new, old, chosen = later[setting], later[self.rule], self.earlier.detectors[setting]
        new = new.remembering().with_twitching()
        holdout = check_holdout(
            setting, held.words, new, self.earlier.target, self._horizon, chosen
        )
        since = moment((held.since or 0) / 1e6, "seconds")
        figures = [f"Held out, from {since}: {_record(new)}.", f"As it stands: {_record(old)}."]
        if self._is_better(new, old) and not holdout.casts_doubt:
            step = f"Paste the new rule, or have {option('write_rules')} write the whole file."
            return Advice("change", figures, step, setting, later, holdout)
        outcome = "was no better"
        if holdout.failure:
            outcome = FAILURES[holdout.failure][0]
        elif holdout.casts_doubt:
            outcome = "missed the target" if new.detections or not new.misses else "caught nothing"
        evidence = [f"{setting} looked better at first, but later it {outcome}.", *figures]
        step = "Backtest again when there is more history."
        return Advice(self._verdict_on_the_rule(), evidence, step, setting, later, holdout)

    def _unchanged(self, obstacle: str) -> Advice:
        action = self._verdict_on_the_rule()
        if len(self.allowed) < len(self.templates):
            obstacle += " Those too near another rule on this expression were left out."
        step = "Backtest a longer period with more incidents, or try another expression."
        return Advice(action, [self._as_it_stands, obstacle], step if action == "none" else "")

    @property
    def _as_it_stands(self) -> str:
        return f"As it stands: {_record(self.whole.detectors[self.rule])}."

    def _verdict_on_the_rule(self) -> Action:
        """A rule that stays is only endorsed if it is of use, and quiet enough for any target."""
        current = self.whole.detectors[self.rule]
        is_useful = _is_faultless(current) or (_is_usable(current) and current.luck <= LUCK)
        is_noisy = self.whole.status.get(self.rule) == Status.TOO_NOISY
        return "keep" if is_useful and not is_noisy else "none"


def _is_faultless(scores: Scores) -> bool:
    return not (scores.false_alarms or scores.misses) and _is_usable(scores)


def _is_usable(scores: Scores) -> bool:
    return scores.detections > 0 and not is_standing(scores)


def _record(scores: Scores) -> str:
    """As in "30 false alarms (3 a day); caught 4 of 5, in 7 min on average"."""
    alarms = "no false alarm"
    if scores.false_alarms:
        alarms = count(scores.false_alarms, "false alarm")
        alarms += f" ({how_often(noise(scores).daily or 0)})"
    if (scores.time_in_alarm or 0) >= _NOTABLY_FIRING:
        alarms += f", firing for {percent(scores.time_in_alarm)} of normal time"
    if not len(scores.delays):
        return f"{alarms}; no incident to catch"
    catches = f"caught {scores.detections:,} of {len(scores.delays):,}"
    if scores.lb_add:
        catches += f", in {spelled(scores.lb_add, 'seconds')} on average"
    elif scores.detections:
        catches += ", at once"
    return f"{alarms}; {catches}"


class Tiers:
    """Keeps apart the rules on one expression, such as a warning and a critical one.

    They are to be tuned `in_order`, the strictest first, since a noisy warning can only rise once
    the critical rule has made room. `changes` has the new settings so far.
    """

    def __init__(self, rules: list[AlertRule]) -> None:
        self.changes: dict[str, Tuning] = {}
        self._on_expression: dict[object, list[AlertRule]] = {}
        for rule in rules:
            self._on_expression.setdefault(_expression(rule), []).append(rule)

    def in_order(self) -> list[AlertRule]:
        def strictness(rule: AlertRule) -> tuple[float, int]:
            return _height(rule, rule.tuning), rule.tuning.hold

        tiers = self._on_expression.values()
        return [rule for rules in tiers for rule in sorted(rules, key=strictness, reverse=True)]

    def allowed(self, rule: AlertRule, tunings: Mapping[str, Tuning]) -> list[str]:
        others = self._on_expression[_expression(rule)]
        return [
            name
            for name, tuning in tunings.items()
            if all(self._stays_apart(rule, tuning, other) for other in others)
        ]

    def _stays_apart(self, rule: AlertRule, new: Tuning, other: AlertRule) -> bool:
        theirs = self.changes.get(other.name, other.tuning)
        gap = _height(rule, rule.tuning) - _height(other, other.tuning)
        new_gap = _height(rule, new) - _height(other, theirs)
        if gap:
            return new_gap / gap >= _LEAST_GAP
        if wait := rule.tuning.hold - other.tuning.hold:  # These tiers differ only in `for`.
            return (new.hold - theirs.hold) / wait >= _LEAST_GAP and new_gap * wait >= 0
        return True


def _height(rule: AlertRule, tuning: Tuning) -> float:
    """The higher it is, the rarer is a breach."""
    return SIGNS.get(rule.condition.operator, 0) * (tuning.threshold or 0)


def _expression(rule: AlertRule) -> object:
    """What a rule's tiers have in common with it, however they are spaced or bracketed."""
    condition = rule.condition
    if not condition.operator:
        return rule.name
    node = parse(condition.query)
    while isinstance(node, ParenExpr):
        node = node.expr
    return str(node), SIGNS.get(condition.operator) or (condition.operator, condition.number)
