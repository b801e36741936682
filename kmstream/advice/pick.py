"""What an evaluation says of its pick: how it was found, how it held up, and how to run it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from scipy.special import gammaln, pdtrc

from kmstream.advice.assessment import LUCK, Detectors, blindness, horizon_of, is_standing
from kmstream.compiled import Floats, Ints
from kmstream.formatting import count, limits, percent, printable, spelled
from kmstream.monitor import Scores
from kmstream.runs.outcomes import ALARMED
from kmstream.survival import Interval

_MOST_SENSORS = 5  # for one kind of change

_PLAIN = 0.01  # the chance that luck alone makes a pick look plainly worse
_FLOOD = 10  # A stream floods with more than so many times the false alarms of the target.
_CLEARLY_LESS = 0.75  # as a share of the detections that the choice led one to expect
_TOO_MANY_TO_MISS = 8  # pieces of evidence. Even a pick that catches a third misses all 1 in 25.
_LEAST_CAUGHT = 0.2  # of the held-out faults, for a pick to be recommended
_ENOUGH_PIECES = 3  # for held-out figures to be worth more than those of the choice

Promise = Literal["kept", "in doubt", "failed"]
Failure = Literal["", "standing", "streams", "noisy", "misses"]

# For each way to fail, this has what the pick did and what a user can do about it.
FAILURES: Mapping[Failure, tuple[str, str]] = {
    "standing": (
        "stood in alarm for much of normal time",
        "Normal differs there: choose on data that include such times or streams.",
    ),
    "streams": (
        "flooded some streams with false alarms",
        "Look there for faults with no label, or give those streams a detector of their own.",
    ),
    "noisy": (
        "raised far too many false alarms",
        "Look there for faults with no label, or choose on data that include such conditions.",
    ),
    "misses": (
        "detected far less than in the choice",
        "Label more faults of each kind, or try a signal that shows them better.",
    ),
}


@dataclass(frozen=True)
class Traits:
    """What one column is like in normal time.

    period: of its cycle, in the clock's unit, or None.
    autocorrelation: from one sample to the next, without the cycle.
    levels: how many different readings it has; 1 if it is constant.
    counts: whether it looks like Poisson counts.
    """

    column: str
    period: float | None
    autocorrelation: float
    levels: int
    counts: bool


@dataclass(frozen=True)
class Sensor:
    """How one column alone shows one kind of change, at the target.

    kind: None for all changes together.
    setting: the column's quickest on these changes.
    delay: the mean of those that it detected.
    beats_chance: allowing for all the settings tried.
    """

    kind: str | None
    column: str
    setting: str
    changes: int
    detections: int
    delay: float
    beats_chance: bool


@dataclass(frozen=True)
class Search:
    """What a search for a detector found.

    name: the pick. It is the recommendation, or else its candidate, or else a general choice.
    threshold: the pick's.
    families: how many kinds of detector were tried, each at its own threshold.
    sensors: by kind of change, the quickest first. Empty with only one column.
    """

    name: str
    threshold: float
    families: int
    signals: tuple[Traits, ...]
    sensors: tuple[Sensor, ...]
    reason: str

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class Holdout:
    """How a pick did on data that had no part in its choice. Lengths are in the clock's unit.

    data: what was held out, in words.
    promise: "failed" with a `failure`. Otherwise "kept" if the ARL's estimate meets the target
        and a change was detected, if any came. It is "in doubt" if not, with less than one target
        of clean time, or if the pick was blind there.
    failure: "noisy" if even the ARL's upper limit misses the target; "streams" if its estimate
        does, and a stream floods; "standing" if the alarm stood for much of normal time; "misses"
        if it detected plainly less than in the choice; or else empty.
    casts_doubt: it missed the target there, or detected next to nothing, whether plainly or not.
    says_enough: there was a target of clean time, and there were a few separate faults.
    watched: the clean time.
    arl: as the recommendation takes it. Its mean is None with no false alarm.
    undetected: up to the same `horizon` as in the choice.
    stand_in: the setting that these figures are of, if it is not the pick. A search picks on all
        the data, so it is checked through what it picks without those that are held out.
    """

    name: str
    data: str
    promise: Promise
    failure: Failure
    casts_doubt: bool
    says_enough: bool
    watched: float
    false_alarms: int
    arl: Interval
    changes: int
    detections: int
    undetected: Interval
    horizon: float | None
    scores: Scores = field(compare=False, repr=False)
    reason: str = ""
    stand_in: str | None = None

    @property
    def catches_little(self) -> bool:
        is_little = self.detections < _LEAST_CAUGHT * (self.detections + self.scores.misses)
        return is_little and self.scores.pieces >= _TOO_MANY_TO_MISS

    def demanding(self) -> Self:
        """For a pick that is to watch for every fault: to catch few of them casts doubt too."""
        if self.casts_doubt or not self.catches_little:
            return self
        reason = f"{self.reason} That is too few to rely on."
        return replace(self, promise="in doubt", casts_doubt=True, reason=reason)

    def standing_in_for(self, pick: str, is_mended: bool) -> Self:
        """`is_mended`: this setting failed, but the pick does not, having seen those data."""
        if pick == self.name:
            return self
        reason = f"Without the held-out data, the search picks {self.name}. {self.reason}"
        holdout = replace(self, name=pick, stand_in=self.name, reason=reason)
        if not is_mended:
            return holdout
        reason += " The pick allows for those data, but others may be as unlike them."
        return replace(holdout, promise="in doubt", failure="", reason=reason)

    @property
    def refusal(self) -> str:
        """Why a pick that failed is not handed out, and what to do; or else empty."""
        if not self.failure:
            return ""
        cause, remedy = FAILURES[self.failure]
        return f"{self.name} failed on {self.data}, where it {cause}. {remedy}"

    def __str__(self) -> str:
        return self.reason


@dataclass(frozen=True)
class Use:
    """How to run a pick. Both lines are None while what it has learned is in no file.

    command: starts the daemon with it.
    python: makes a monitor with it.
    sample: the form of a sample's value.
    """

    command: str | None
    python: str | None
    sample: str

    def __str__(self) -> str:
        if not self.command:
            return "To run it, add --save NAME.toml, or in Python take the result's `detector`."
        lines = f"To run it, on {self.sample}:", f"  {self.command}", f"  {self.python}"
        return "\n".join(map(printable, lines))


def sensors(settings: Detectors, columns: Mapping[str, str]) -> tuple[Sensor, ...]:
    """For each kind of change, the columns that beat chance on it, or else those that come nearest.

    `columns` has the column of each setting that watches only one.
    """
    usable = {name: settings[name] for name in columns if not is_standing(settings[name])}
    kinds: Sequence[str | None] = sorted({kind for name in usable for kind in usable[name].kinds})
    return tuple(sensor for kind in kinds or [None] for sensor in _showing(kind, usable, columns))


def _showing(kind: str | None, settings: Detectors, columns: Mapping[str, str]) -> list[Sensor]:
    if kind:
        settings = {name: scores.of_kind(kind) for name, scores in settings.items()}
    detecting = {
        name: scores for name, scores in settings.items() if scores.detections and scores.luck < 1
    }
    skilled = [name for name, scores in detecting.items() if scores.luck <= LUCK / len(columns)]
    horizon = horizon_of(list(detecting.values()), None) or 0

    def quickness(name: str) -> tuple[float, str]:
        wait = detecting[name].undetected(horizon + detecting[name].step).mean or 0
        return round(math.log1p(wait), 9), name  # rounding errors must not break a tie

    quickest: dict[str, Sensor] = {}
    for name in sorted(skilled or detecting, key=quickness):
        scores, column = detecting[name], columns[name]
        changes, delay = len(scores.delays), scores.lb_add or 0
        sensor = Sensor(kind, column, name, changes, scores.detections, delay, bool(skilled))
        quickest.setdefault(column, sensor)
    return list(quickest.values())[:_MOST_SENSORS]


def check_holdout(
    name: str,
    data: str,
    scores: Scores,
    target: float,
    horizon: float | None,
    chosen: Scores | None = None,
) -> Holdout:
    """Holds the pick's `scores` on the held-out data to the target, and to those in the choice."""
    arl, watched = scores.cautious_arl, scores.clean.counts.totals.watched
    failure = _failure(scores, target, chosen)
    is_checked = watched >= target and not scores.is_blind
    is_noisy = (arl.mean or math.inf) < target and (is_checked or scores.false_alarms > 1)
    is_deaf = scores.misses > 0 and not scores.detections and bool(chosen and chosen.detections)
    promise: Promise = "kept" if is_checked and not (is_noisy or is_deaf) else "in doubt"
    holdout = Holdout(
        name=name,
        data=data,
        promise="failed" if failure else promise,
        failure=failure,
        casts_doubt=bool(failure) or is_noisy or is_deaf,
        says_enough=is_checked and scores.pieces >= _ENOUGH_PIECES,
        watched=watched,
        false_alarms=scores.false_alarms,
        arl=arl,
        changes=len(scores.delays),
        detections=scores.detections,
        undetected=Interval(None, None) if horizon is None else scores.undetected(horizon),
        horizon=horizon,
        scores=scores,
    )
    return replace(holdout, reason=_holdout_reason(holdout, scores, target))


def _failure(scores: Scores, target: float, chosen: Scores | None) -> Failure:
    if is_standing(scores):
        return "standing"
    # The extrapolated ARL is no guide here, as it takes the quiet streams to stand for all.
    rate = scores.mtbfa
    if rate.mean and rate.ci and rate.mean < target:
        if scores.tracer and _has_flood(scores, target):
            return "streams"
        if rate.ci[1] < target:
            return "noisy"
    return "misses" if chosen and _detects_less(scores, chosen) else ""


def _has_flood(scores: Scores, target: float) -> bool:
    """Whether some streams plainly flood, while most do not.

    The limits over all streams cannot tell: they take a flood for one burst, and so for luck.
    """
    clean = scores.trace().clean
    _, streams = np.unique(clean.stream, return_inverse=True)
    alarms = np.bincount(streams, clean.outcome == ALARMED)
    allowed = _FLOOD * np.maximum(np.bincount(streams, clean.duration) / target, 1)
    floods = (alarms > allowed) & (pdtrc(alarms - 1, allowed) < _PLAIN / len(alarms))
    return bool(0 < floods.mean() <= 0.5)


def _detects_less(held: Scores, chosen: Scores) -> bool:
    """Fisher's exact test, in which faults that come together count as one."""
    if not chosen.detections or not held.misses:
        return False
    (caught, missed), (caught_before, missed_before) = _evidence(held), _evidence(chosen)
    faults, faults_before = caught + missed, caught_before + missed_before
    if not held.detections and faults >= _TOO_MANY_TO_MISS:
        return True
    if caught * faults_before > _CLEARLY_LESS * caught_before * faults:
        return False
    fewer = np.arange(max(faults - missed - missed_before, 0), caught + 1)
    ways = _ways(caught + caught_before, fewer) + _ways(missed + missed_before, faults - fewer)
    return bool(np.exp(ways - _ways(faults + faults_before, faults)).sum() <= _PLAIN)


def _evidence(scores: Scores) -> tuple[int, int]:
    """The pieces of evidence that the detections and the misses come to."""
    share = scores.pieces / len(scores.delays)
    caught = math.ceil(round(scores.detections * share, 6))
    return caught, max(round((scores.detections + scores.misses) * share) - caught, 0)


def _ways(among: int, taken: Ints | int) -> Floats:
    """The logarithm of the binomial coefficient."""
    return np.asarray(gammaln(among + 1) - gammaln(taken + 1) - gammaln(among - taken + 1))


def _holdout_reason(holdout: Holdout, scores: Scores, target: float) -> str:
    unit, arl = scores.unit, holdout.arl
    alarms = count(holdout.false_alarms, "false alarm")
    alarms += f" in {spelled(holdout.watched, unit)} of clean time"
    if arl.mean:
        alarms += f", an ARL of {spelled(arl.mean, unit)} ({limits(arl.ci, unit)})"
    if is_standing(scores):
        alarms += f", and stood in alarm for {percent(scores.time_in_alarm)} of normal time"
    sentences = [f"On {holdout.data}, which had no part in the choice, it raised {alarms}."]

    goal = f"the target of {spelled(target, unit)}"
    if holdout.failure and holdout.failure != "misses":
        sentences.append(f"It FAILED {goal} there: it {FAILURES[holdout.failure][0]}.")
    elif scores.is_blind:
        sentences.append(f"That is no check of {goal}, as it had {blindness(scores)}.")
    elif holdout.watched < target:
        sentences.append(f"That is too little time to check {goal}.")
    elif (arl.mean or math.inf) >= target:
        sentences.append(f"That keeps {goal}.")
    else:
        sentences.append(f"That misses {goal}, though by no more than bad luck could explain.")

    if holdout.changes:
        caught = f"It detected {holdout.detections:,} of {count(holdout.changes, 'change')} there"
        if holdout.detections:
            caught += f", with a mean delay of {spelled(scores.lb_add or 0, unit)}"
            if scores.luck > LUCK:
                caught += ", which chance could match"
        sentences.append(f"{caught}.")
    if holdout.failure == "misses":
        sentences.append(f"So it FAILED: it {FAILURES[holdout.failure][0]}.")
    return " ".join(sentences)
