"""What the data show of each setting, allowing for all that were tried. It needs no target."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from kmstream.formatting import listed, percent
from kmstream.monitor import Scores
from kmstream.runs.clock import Length
from kmstream.survival import Interval, chance_bound

Detectors = Mapping[str, Scores]

LUCK = 0.05  # the risk that any setting beats chance when the labels are unrelated to the signal
# This is enough however much was tried: 1 in 1,000, for each of the four ways to count.
_NEVER_LUCK = 0.004
_CHARGED_RUNGS = 8  # every ladder pays for this many rungs, so a finer grid costs nothing
_MOST_FAILURES = 0.01  # as a share of a detector's runs
_MOST_IN_ALARM = 0.2  # as a share of normal time


class Status(StrEnum):
    """How a setting stands against a target. It has the first of these that applies."""

    FAILING = "failing"
    BLIND = "blind"
    STANDING = "standing"
    TOO_NOISY = "too noisy"
    NO_DETECTION = "no detection"
    ARL_UNPROVEN = "ARL unproven"
    CHANCE = "chance"
    FAILED = "failed"
    UNCONFIRMED = "unconfirmed"
    PROVEN = "proven"


@dataclass(frozen=True)
class Assessment:
    """What is known of one setting. Lengths are in the clock's unit.

    arl: the lesser of `mtbfa` and the extrapolated ARL. None with no false alarm.
    floor, ceiling: its limits. None with no clean time.
    undetected: the mean time for which a change goes undetected, up to `horizon`.
    beats_chance: it detects more than alarms that ignore the changes would by luck.
    by_chance: the least `undetected` of such alarms at this `arl`.
    """

    arl: float | None
    floor: float | None
    ceiling: float | None
    undetected: Interval
    horizon: float | None
    beats_chance: bool
    by_chance: float | None


def assess(detectors: Detectors, deadline: Length | None = None) -> dict[str, Assessment]:
    """Assesses each setting, up to `deadline` or else the longest delay that any has watched."""
    horizon = horizon_of(list(detectors.values()), deadline)
    skilled = _beating_chance(detectors)
    assessments = {}
    for name, scores in detectors.items():
        arl = scores.cautious_arl.mean
        undetected, by_chance = Interval(None, None), None
        if horizon is not None:
            undetected = scores.undetected(horizon)
            by_chance = float(chance_bound(arl, horizon, scores.lead)) if arl else None
        assessments[name] = Assessment(
            arl,
            scores.arl_floor,
            scores.arl_ceiling,
            undetected,
            horizon,
            name in skilled,
            by_chance,
        )
    return assessments


def horizon_of(settings: list[Scores], deadline: Length | None) -> float | None:
    """How far time undetected is counted. None if there is no deadline and no change."""
    if deadline is not None and settings:
        return settings[0].length(deadline)
    longest = [scores.delays.counts.durations.item(-1) for scores in settings if scores.delays]
    return max(longest, default=None)


def is_failing(scores: Scores) -> bool:
    """Each failure restarts a detector, so many of them flatter its ARL."""
    return scores.failures > max(2, _MOST_FAILURES * len(scores.clean))


def is_standing(scores: Scores) -> bool:
    """No alarm can come while one stands, so much time in alarm flatters the ARL."""
    return (scores.time_in_alarm or 0) > _MOST_IN_ALARM


def blindness(scores: Scores) -> str:
    """As in "no reading of flow for 40% of the time"."""
    return f"no reading of {listed(scores.sensors)} for {percent(scores.blind)} of the time"


def left_out_as_blind(detectors: Detectors) -> list[str]:
    """A sentence on those of these settings that are blind, or no sentence if none is."""
    by_cause: dict[str, list[str]] = {}
    for name, scores in detectors.items():
        if scores.is_blind:
            by_cause.setdefault(blindness(scores), []).append(name)
    causes = [f"{listed(names, 1)} ({cause})" for cause, names in by_cause.items()]
    return [f"Left out as blind: {listed(causes)}."] if causes else []


def ladders(detectors: Detectors) -> list[list[str]]:
    """The names on each ladder, from one end to the other."""
    by_ladder: dict[int, list[str]] = {}
    for name in sorted(detectors, key=lambda name: detectors[name].rung):
        by_ladder.setdefault(detectors[name].rung.ladder, []).append(name)
    return list(by_ladder.values())


def _beating_chance(detectors: Detectors) -> set[str]:
    """Ladders share the risk equally. Thresholds err together, so their number does not count.

    Along any other parameter the rungs may be less alike. There Benjamini and Hochberg's rule asks
    what share of them look good, which a finer grid leaves much as it was.
    """
    skilled, all_ladders = set(), ladders(detectors)
    for ladder in all_ladders:
        ranked = sorted(ladder, key=lambda name: detectors[name].luck)
        most = 1 / _CHARGED_RUNGS if len(ladder) > 1 else 1
        for rank, name in enumerate(ranked, 1):
            scores = detectors[name]
            share = most if scores.rung.is_ordered else min(rank / len(ranked), most)
            if scores.luck <= max(share * LUCK / len(all_ladders), _NEVER_LUCK):
                # One rung shows that the detector sees the changes, and the rest need no allowance.
                skilled |= {rung for rung in ladder if detectors[rung].luck <= LUCK}
                break
    return skilled
