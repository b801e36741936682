"""What an evaluation says of its pick: how it was found, how it held up, and how to run it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kmstream.advice.assessment import LUCK, Detectors, blindness, horizon_of, is_standing
from kmstream.formatting import count, limits, percent, printable, spelled
from kmstream.monitor import Scores
from kmstream.survival import Interval

_MOST_SENSORS = 5  # for one kind of change

Promise = Literal["kept", "in doubt", "failed"]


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
    promise: "kept" if the ARL's estimate meets the target, "failed" if even its upper limit does
        not, and "in doubt" between the two, with less than one target of clean time, or if the
        pick was blind there.
    watched: the clean time.
    arl: as the recommendation takes it. Its mean is None with no false alarm.
    undetected: up to the same `horizon` as in the choice.
    """

    name: str
    data: str
    promise: Promise
    watched: float
    false_alarms: int
    arl: Interval
    changes: int
    detections: int
    undetected: Interval
    horizon: float | None
    reason: str = ""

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
    name: str, data: str, scores: Scores, target: float, horizon: float | None
) -> Holdout:
    """Holds the pick's `scores` on the held-out data to the target."""
    arl, watched = scores.cautious_arl, scores.clean.counts.totals.watched
    promise: Promise = "in doubt"
    if (arl.ci and arl.ci[1] < target) or is_standing(scores):
        promise = "failed"
    elif (arl.mean or math.inf) >= target and watched >= target and not scores.is_blind:
        promise = "kept"
    holdout = Holdout(
        name=name,
        data=data,
        promise=promise,
        watched=watched,
        false_alarms=scores.false_alarms,
        arl=arl,
        changes=len(scores.delays),
        detections=scores.detections,
        undetected=Interval(None, None) if horizon is None else scores.undetected(horizon),
        horizon=horizon,
    )
    return replace(holdout, reason=_holdout_reason(holdout, scores, target))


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
    if holdout.promise == "failed":
        sentences.append(f"It FAILED {goal} there, so do not rely on it for data like these.")
    elif holdout.promise == "kept":
        sentences.append(f"That agrees with {goal}.")
    elif scores.is_blind:
        sentences.append(f"That is no check of {goal}, as it had {blindness(scores)}.")
    elif holdout.watched < target:
        sentences.append(f"That is too little time to check {goal}.")
    else:
        sentences.append(f"That misses {goal}, though by no more than bad luck could explain.")

    if holdout.changes:
        caught = f"It detected {holdout.detections:,} of {count(holdout.changes, 'change')} there"
        if holdout.detections:
            caught += f", with a mean delay of {spelled(scores.lb_add or 0, unit)}"
            if scores.luck > LUCK:
                caught += ", which chance could match"
        sentences.append(f"{caught}.")
    return " ".join(sentences)
