"""A recommendation in plain words: what is shown, what is not, and what would help."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kmstream.advice.assessment import Status, left_out_as_blind
from kmstream.formatting import count, listed, percent, spelled
from kmstream.monitor import Scores
from kmstream.survival import RiskSet, assured_arl

if TYPE_CHECKING:
    from kmstream.advice.standings import Standings

COVERS = (
    "The confidence is 95% for each of two claims, allowing for all the settings tried: the ARL, "
    "averaged over the streams watched, meets the target, and the detections are not luck. It does "
    "not cover each single stream, conditions unlike those watched, or asking again until there is "
    "an answer. Which setting is the quickest is an estimate, so a near tie can go either way."
)

_MULTIPLES = sorted({round(1.15**power) for power in range(5, 100)})  # of the data so far


def reason(standings: Standings, groups: Mapping[str, Standings]) -> str:
    """`groups` are those in which the pick misses the target."""
    if standings.holdout and standings.failed:
        sentences = [f"{standings.failed} was the best in the choice.", standings.holdout.reason]
    elif standings.recommended is not None:
        sentences = _recommended(standings, standings.recommended)
    elif standings.holdout and standings.having(Status.UNCONFIRMED):
        sentences = [
            f"{standings.pick} passed in the choice, but not since.",
            str(standings.holdout),
        ]
    elif standings.candidate is not None:
        sentences = _unproven(standings, standings.candidate)
    else:
        sentences = [_no_candidate(standings)]
    sentences += _left_out(standings)
    if groups:
        pick = standings.ranked[0]
        shortfalls = [_shortfall(group, groups[group], pick) for group in groups]
        sentences.append(f"It misses the target {listed(shortfalls)}.")
    return " ".join(sentences)


def _goal(standings: Standings) -> str:
    goal = f"an ARL of {spelled(standings.target, standings.unit)}"
    if standings.fleet_size > 1:
        asked = spelled(standings.answers["min_arl"], standings.unit)
        goal += f" a stream ({asked} over {standings.fleet_size:,} streams)"
    return goal


def _recommended(standings: Standings, name: str) -> list[str]:
    proven = len(standings.having(Status.PROVEN))
    rank = f"the quickest of the {proven:,} settings" if proven > 1 else "the only setting"
    basis = ""
    if standings.quicker:
        rank = f"nearly as quick as {standings.quicker} and far quieter, and is"
    if standings.chosen:
        rank = "the search's choice, and is"
    elif len(standings.ranked) < proven:
        basis = f", leaving out {proven - len(standings.ranked):,} too new to rank"
    elif standings.shared_changes:
        basis = f", on the {count(standings.shared_changes, 'change')} that all watched"
    return [
        f"{name} is {rank} shown to keep {_goal(standings)} and to beat chance{basis}.",
        f"Its ARL is at least {spelled(standings.assessments[name].floor or 0, standings.unit)}.",
        _detections(standings.detectors[name]),
    ]


def _unproven(standings: Standings, name: str) -> list[str]:
    assessment, scores = standings.assessments[name], standings.detectors[name]
    sentences = [
        f"No setting is shown both to keep {_goal(standings)} and to beat chance.",
        f"The best by the estimates is {name}.",
        _detections(scores),
    ]
    if proven := [other for other in standings.ranked if standings.status[other] == Status.PROVEN]:
        sentences[:2] = [
            f"{name} is the search's choice, but is not yet shown to keep {_goal(standings)}.",
            f"{proven[0]} is, but detects less or later.",
        ]
        sentences.insert(1, sentences.pop())
    if not assessment.beats_chance:
        sentences.append("Alarms that ignore the signal could do as well by chance.")
        sentences.append(evidence_needed(scores))
    floor = spelled(assessment.floor or 0, standings.unit)
    if name in standings.quiet:
        sentences.append(f"Its ARL is at least {floor}.")
    else:
        alarms = count(scores.false_alarms, "false alarm")
        sentences.append(f"With {alarms}, its ARL is only known to be at least {floor}.")
        sentences.append(_data_needed(scores, standings.target))
    return sentences


def _detections(scores: Scores) -> str:
    return (
        f"It detected {scores.detections:,} of {count(len(scores.delays), 'change')}, "
        f"with a mean delay of {spelled(scores.lb_add or 0, scores.unit)}."
    )


def come_together(scores: Scores) -> bool:
    """Whether the faults are far fewer pieces of evidence than their number suggests."""
    return 0 < 2 * scores.pieces <= len(scores.delays)


def evidence_needed(scores: Scores) -> str:
    """Says what would show that a setting's detections are not luck."""
    if not come_together(scores):
        return "Label more faults, or try a signal that shows them better."
    return (
        f"Label faults from other times: these {len(scores.delays):,} are only "
        f"{count(scores.pieces, 'piece')} of evidence, as faults that begin together count as one."
    )


def _data_needed(scores: Scores, target: float) -> str:
    """Says how much more data would show that a setting keeps the target."""
    if (scores.arl_floor or 0) >= target:
        return "That may be luck, as settings on both sides of it raise too many false alarms."
    counts = scores.clean.counts

    def suffices(multiple: int) -> bool:
        more = counts * multiple
        risk_set = RiskSet.from_counts(more.durations, more.events, more.net)
        return assured_arl(risk_set, scores.rung.alpha) >= target

    step = bisect_left(_MULTIPLES, True, key=suffices)
    if step == len(_MULTIPLES):
        return "More of the same data is unlikely to do: try higher thresholds or longer runs."
    extra = spelled((_MULTIPLES[step] - 1) * counts.totals.watched, scores.unit)
    return (
        f"If it goes on as it has, about {_MULTIPLES[step]:,} times the data would show the "
        f"target: another {extra} of clean watching, over all streams."
    )


def _no_candidate(standings: Standings) -> str:
    goal, assessments = _goal(standings), standings.assessments
    if all(assessment.floor is None for assessment in assessments.values()):
        return f"No setting can be shown to keep {goal}: no clean time has been counted."
    deaf = [name for name in standings.having(Status.NO_DETECTION) if assessments[name].floor]
    if deaf and not standings.has_changes:
        quiet = [name for name in deaf if name in standings.quiet]
        keep = f"{listed(quiet)} can keep" if quiet else f"{listed(deaf)} may keep"
        return f"{keep} {goal}, but no change has been labelled yet, so delays are unknown."
    noisy = standings.having(Status.TOO_NOISY)
    detecting = [name for name in noisy if standings.detectors[name].detections]
    if deaf:
        words = f"{listed(deaf)} may keep {goal}, but none has detected a change."
    else:
        words = f"No setting seems to keep {goal}." if noisy else "No setting can be recommended."
    if arls := {name: assessments[name].arl or 0 for name in detecting or noisy}:
        name = max(arls, key=arls.__getitem__)
        subject = "The quietest that detects" if detecting else "The quietest of the noisy"
        words += f" {subject}, {name}, has an ARL of {spelled(arls[name], standings.unit)}."
    return words


def _left_out(standings: Standings) -> list[str]:
    sentences = []
    if failing := standings.having(Status.FAILING):
        sentences.append(f"Left out for raising errors again and again: {listed(failing)}.")
    sentences += left_out_as_blind(standings.detectors)
    # Beside a pick, a standing setting is worth a word only if it would otherwise have competed.
    least_arl = standings.target if standings.ranked else 0
    standing = [
        f"{name} ({percent(standings.detectors[name].time_in_alarm)})"
        for name in standings.having(Status.STANDING)
        if (standings.assessments[name].arl or math.inf) >= least_arl
    ]
    if standing:
        sentences.append(f"Left out for standing in much of normal time: {listed(standing)}.")
    return sentences


def _shortfall(group: str, standings: Standings, name: str) -> str:
    """Says how the overall pick does in one group, and what would do better there."""
    scores = standings.detectors[name]
    if standings.recommended:
        instead = f"use {standings.recommended} there"
    elif standings.candidate:
        instead = f"{standings.candidate} may keep it"
    else:
        instead = "no setting is shown to do"
    arl = spelled(scores.cautious_arl.mean or 0, scores.unit)
    alarms = count(scores.false_alarms, "false alarm")
    return f"in group {group} (an ARL of {arl} from {alarms}; {instead})"
