"""How the settings stand against a user's questions, and which of them to use.

The recommendation is the quickest setting among those that are shown to be quiet enough and
better than chance, unless a far quieter one is nearly as quick. `Standings` works that out once,
and every output reads it from there.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Self

import numpy as np

from kmstream.advice import reasons
from kmstream.advice.assessment import (
    Assessment,
    Detectors,
    Status,
    assess,
    is_failing,
    is_standing,
    ladders,
)
from kmstream.advice.pick import Holdout
from kmstream.caching import cached_property
from kmstream.formatting import listed, nearest_names
from kmstream.monitor import Scores, Snapshot
from kmstream.runs.clock import Length, read_length

_SHORTLIST = 5
_FEW_SETTINGS = 8  # with no more than this, an output shows them all
_ENOUGH_SHARED = 10  # changes, for a newcomer to be ranked with settings that have seen many more
_FAR_QUIETER, _MANY_FEWER = 4, 10  # times as few false alarms, and so many fewer
_NEARLY_AS_QUICK, _NEARLY_ALL = 1.1, 2 / 3  # times the time undetected; times the detections
_LENGTHS = "min_arl", "deadline", "max_add"


@dataclass(frozen=True)
class Questions:
    """Lengths are samples; on the time clock, seconds, timedeltas or text such as "30d".

    min_arl: recommend the quickest detector whose ARL is at least this.
    fleet: `min_arl` is the time between false alarms of all streams together.
    deadline: give the share of changes detected with at most this delay.
    tau: give the estimates' range if censoring depends on alarms by this Kendall's tau.
    max_add: the longest acceptable ADD, for alerts.
    in_use: the name of the detector that is relied on, to say when another is shown to be better.

    >>> Questions(min_arl="30d").in_unit("seconds").min_arl
    2592000.0
    """

    min_arl: Length | None = None
    fleet: bool = False
    deadline: Length | None = None
    tau: float | None = None
    max_add: Length | None = None
    in_use: str | None = None

    def __post_init__(self) -> None:
        if self.fleet and self.min_arl is None:
            raise ValueError("fleet says what min_arl applies to, so it needs min_arl")
        if self.tau is not None and not -1 < self.tau < 1:
            raise ValueError(f"tau must lie between -1 and 1, not {self.tau}")

    def in_unit(self, unit: str) -> Self:
        """A copy in which each length is a number of "samples" or "seconds"."""
        get = self.answers(unit).get
        return replace(
            self, min_arl=get("min_arl"), deadline=get("deadline"), max_add=get("max_add")
        )

    def answers(self, unit: str) -> dict[str, float]:
        """The numbers that were given, by name. A length that cannot be read is a ValueError."""
        given = {} if self.tau is None else {"tau": self.tau}
        for name in _LENGTHS:
            if (value := getattr(self, name)) is not None:
                given[name] = read_length(value, unit, name)
        if given.get("min_arl") == 0:
            raise ValueError("min_arl must be above 0")
        return given


NO_QUESTIONS = Questions()


@dataclass(frozen=True)
class Recommendation:
    """Lengths are in the clock's unit.

    name: the setting to use. None if none is shown to keep the target and to beat chance, or if
        held-out data speak against it.
    reason: the conclusion in words.
    min_arl: the target for one stream.
    candidate: with no `name`, the best by the estimates that meets the target and detects. A
        setting that failed on held-out data is no candidate.
    shortlist: the few settings worth a look, best first.
    settings, status: what is known of each setting, and what stands in its way.
    groups: those in which the setting chosen misses the target, each with its own pick.
    covers: what the confidence does and does not cover.
    """

    name: str | None
    reason: str
    min_arl: float
    candidate: str | None = None
    shortlist: tuple[str, ...] = field(default=(), repr=False)
    settings: Mapping[str, Assessment] = field(default_factory=dict, repr=False)
    status: Mapping[str, Status] = field(default_factory=dict, repr=False)
    groups: Mapping[str, "Recommendation"] = field(default_factory=dict, repr=False)
    covers: str = field(default=reasons.COVERS, repr=False)

    def __str__(self) -> str:
        return self.reason


def recommend(
    snapshot: Snapshot, min_arl: Length, *, fleet: bool = False, deadline: Length | None = None
) -> Recommendation:
    """The setting that leaves changes undetected for the least time, among those that are shown
    to have an ARL of at least `min_arl` and to beat chance.

    Lengths are numbers, timedeltas or text like "30d". With `fleet`, `min_arl` is the time between
    false alarms from all the open streams together, or from all ended ones if none is open. Time
    undetected is counted up to `deadline`, or else up to the longest delay watched.
    """
    if not isinstance(snapshot, Snapshot):
        raise TypeError("recommend takes the snapshot() of one Monitor that ran all the detectors")
    recommendation = Standings(snapshot, Questions(min_arl, fleet, deadline)).recommendation
    if recommendation is None:
        raise ValueError("min_arl must be a length, not None")
    return recommendation


class Standings:
    """The settings of a snapshot, of one `group` in it, or of a plain mapping of scores.

    snapshot: None for a group or a plain mapping.
    target: the least acceptable ARL of one stream. Without one it is 0, and nothing is ranked.
    quiet: the settings that are shown to keep the target.
    ranked: the proven settings or, if there are none, those that more data may prove; best first.
    shared_changes: how many changes the ranking rests on, if a newcomer has not watched them all.
    quicker: a setting that is a shade quicker than the pick, but was passed over as far noisier.
    chosen: a search's choice. It is the pick unless it is unfit, or is luck where another is not.
    holdout: how the pick did on held-out data, which have the last word.
    failed: the setting that failed there. No other takes its place, as none has been checked.
    """

    def __init__(
        self,
        detectors: Detectors,
        questions: Questions = NO_QUESTIONS,
        group: str | None = None,
        *,
        holdout: Holdout | None = None,
        chosen: str | None = None,
    ) -> None:
        self._whole = detectors if isinstance(detectors, Snapshot) else None
        self._group = group
        self.snapshot = self._whole if group is None else None
        self.detectors = self._part(self._whole) if self._whole else detectors
        self.unit = unit_of(self.detectors)
        self.questions, self.answers = questions, questions.answers(self.unit)
        self.assessments = assess(self.detectors, questions.deadline)

        self.fleet_size = 1
        if questions.fleet and self._whole:
            self.fleet_size = max(self._whole.streams or self._whole.ended, 1)
        self.target = self.answers.get("min_arl", 0) * self.fleet_size
        self.quiet: set[str] = set()
        self.status: dict[str, Status] = {}
        self.ranked: list[str] = []
        self.shared_changes: int | None = None
        self.quicker: str | None = None
        if self.target:
            if self._whole is None:
                raise ValueError("min_arl needs a monitor's snapshot")
            self.quiet = self._quiet()
            self.status = {name: self._status(name) for name in self.detectors}
            self._rank(self.having(Status.PROVEN) or self._hopeful(), self._whole)
        self.chosen = None
        if chosen and (chosen in self.ranked or self._is_hopeful_and_skilled(chosen)):
            self.ranked = list(dict.fromkeys([chosen, *self.ranked]))
            self.chosen, self.quicker = chosen, None

        self.holdout, self.failed = holdout, holdout.name if holdout and holdout.failure else None
        if holdout and holdout.casts_doubt:  # The others have not even been checked.
            self.status |= dict.fromkeys(self.having(Status.PROVEN), Status.UNCONFIRMED)
        if self.failed:
            self.status[self.failed], self.ranked = Status.FAILED, []

    @property
    def pick(self) -> str | None:
        """The recommended setting, or else the unproven candidate."""
        return self.ranked[0] if self.ranked else None

    @property
    def recommended(self) -> str | None:
        return self.pick if self.pick and self.status[self.pick] == Status.PROVEN else None

    @property
    def candidate(self) -> str | None:
        return None if self.recommended else self.pick

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """None without a target."""
        return self._recommendation() if self.target else None

    @cached_property
    def shortlist(self) -> list[str]:
        """The few settings worth a look, best first."""
        return self._near_the_target() if self.target else self._along_the_frontier()

    @property
    def in_use(self) -> str | None:
        name = self.questions.in_use
        return name if name in self.detectors else None

    @property
    def focus(self) -> str:
        """The detector in use, or else the pick, or else the setting most worth a look."""
        return self.in_use or self.shortlist[0]

    @property
    def worth_a_look(self) -> list[str]:
        """All of a few settings, in their order, or the focus and the shortlist of many."""
        if len(self.detectors) <= _FEW_SETTINGS:
            return list(self.detectors)
        return list(dict.fromkeys([self.focus, *self.shortlist]))

    @cached_property
    def groups(self) -> dict[str, "Standings"]:
        """Each group's standings, which are not held to the target."""
        if self.snapshot is None:
            return {}
        questions = Questions(deadline=self.questions.deadline, tau=self.questions.tau)
        return {group: Standings(self.snapshot, questions, group) for group in self.snapshot.groups}

    @property
    def has_changes(self) -> bool:
        return any(len(scores.delays) for scores in self.detectors.values())

    def having(self, *statuses: Status) -> list[str]:
        return [name for name, status in self.status.items() if status in statuses]

    def _part(self, snapshot: Snapshot) -> Detectors:
        return snapshot if self._group is None else snapshot.groups.get(self._group, {})

    def _quiet(self) -> set[str]:
        reached = [name for ladder in ladders(self.detectors) for name in self._reached(ladder)]
        return {name for name in reached if (self.assessments[name].floor or 0) >= self.target}

    def _reached(self, ladder: list[str]) -> list[str]:
        """The rungs from the quiet end, whichever that is, to the first with too many alarms.

        Only the count stops the descent. A rung that is merely new, or not yet proven, is no
        evidence against those beyond it.
        """
        watched = max(self.detectors[name].clean.counts.totals.watched for name in ladder)

        def passes(name: str) -> bool:
            return self.detectors[name].false_alarms * self.target <= watched

        return [*takewhile(passes, ladder), *takewhile(passes, reversed(ladder))]

    def _status(self, name: str) -> Status:
        scores, assessment = self.detectors[name], self.assessments[name]
        if is_failing(scores):
            return Status.FAILING
        if self._is_blind(name):
            return Status.BLIND
        if is_standing(scores):
            return Status.STANDING
        if (assessment.arl or math.inf) < self.target:
            return Status.TOO_NOISY
        if not scores.detections:
            return Status.NO_DETECTION
        if name not in self.quiet:
            return Status.ARL_UNPROVEN
        return Status.PROVEN if assessment.beats_chance else Status.CHANCE

    def _is_blind(self, name: str) -> bool:
        """Blindness is not known by group, so a group goes by that of all the streams."""
        return (self._whole or self.detectors)[name].is_blind

    def _hopeful(self) -> list[str]:
        """The settings that more data may prove."""
        names = self.having(Status.ARL_UNPROVEN, Status.CHANCE)
        return [name for name in names if self.assessments[name].floor is not None]

    def _is_hopeful_and_skilled(self, name: str) -> bool:
        return name in self._hopeful() and self.assessments[name].beats_chance

    def _rank(self, names: list[str], snapshot: Snapshot) -> None:
        """A newcomer is ranked on the changes that all have watched, or left out if few have."""
        compared = self.detectors
        seen = {name: len(compared[name].delays) for name in names}
        if len(set(seen.values())) > 1:
            shared, most = self._part(snapshot.shared), max(seen.values())
            common = max(len(shared[name].delays) for name in names) if shared else 0
            if common < min(_ENOUGH_SHARED, most / 2):
                names = [name for name in names if seen[name] == most]
            elif common < most:
                compared, self.shared_changes = shared, common

        def merit(name: str) -> tuple[float, int, int, int, float, float, str]:
            scores, assessment = compared[name], self.assessments[name]
            undetected = assessment.undetected
            if self.shared_changes:
                undetected = scores.undetected(assessment.horizon or 0)
            wait = math.inf if undetected.mean is None else undetected.mean
            return (
                float(f"{wait:.9g}"),  # rounding errors must not break a tie
                -scores.detections,
                scores.warmup,
                scores.false_alarms,
                scores.time_in_alarm or 0,
                -(assessment.floor or 0),
                name,
            )

        self.ranked = sorted(names, key=merit)
        if self.ranked:
            quickest = pick = self.ranked[0]
            horizon = self.assessments[pick].horizon or 0
            for name in self.ranked:
                is_quieter = _is_far_quieter(compared[name], compared[pick])
                if is_quieter and is_near_tie(compared[name], compared[quickest], horizon):
                    pick, self.quicker = name, quickest
            self.ranked.sort(key=lambda name: name != pick)

    def _recommendation(self) -> Recommendation:
        groups = self._groups_that_miss()
        return Recommendation(
            self.recommended,
            reasons.reason(self, groups),
            self.target,
            self.candidate,
            tuple(self.shortlist),
            self.assessments,
            self.status,
            {group: standings._recommendation() for group, standings in groups.items()},
        )

    def _groups_that_miss(self) -> dict[str, "Standings"]:
        """The groups in which the pick is too noisy. A fleet's target is not for its groups."""
        if self.snapshot is None or self.pick is None or self.questions.fleet:
            return {}
        return {
            group: Standings(self.snapshot, self.questions, group)
            for group, detectors in self.snapshot.groups.items()
            if (detectors[self.pick].cautious_arl.mean or math.inf) < self.target
        }

    def _near_the_target(self) -> list[str]:
        """The best, the quickest that more data may prove, and then the quietest of the rest."""

        def detecting_and_quiet(name: str) -> tuple[bool, bool, float]:
            floor = self.assessments[name].floor or 0
            return self._is_blind(name), not self.detectors[name].detections, -floor

        rest = sorted(self.detectors, key=detecting_and_quiet)
        names = self.having(Status.FAILED) + self.ranked[:3]
        names += sorted(self._hopeful(), key=self._wait)[:1]
        if self.ranked:
            names += [name for name in rest if self.status[name] == Status.TOO_NOISY][:1]
        return list(dict.fromkeys(names + self.ranked + rest))[:_SHORTLIST]

    def _along_the_frontier(self) -> list[str]:
        """An even spread of the settings that are quicker than all the quieter ones."""

        def quiet_and_quick(name: str) -> tuple[float, float]:
            return -(self.assessments[name].arl or math.inf), self._wait(name)

        def lag_behind_chance(name: str) -> float:
            return self._wait(name) - (self.assessments[name].by_chance or 0)

        sighted = [name for name in self.detectors if not self._is_blind(name)]
        skilled = [name for name in sighted if self.assessments[name].beats_chance]
        frontier, quickest = [], math.inf
        for name in sorted(skilled or sighted or self.detectors, key=quiet_and_quick):
            wait = self.assessments[name].undetected.mean
            if wait is None:
                frontier.append(name)
            elif wait < quickest:
                frontier.append(name)
                quickest = wait
        steps = np.linspace(0, len(frontier) - 1, _SHORTLIST).round().astype(int)
        return sorted(dict.fromkeys(frontier[step] for step in steps), key=lag_behind_chance)

    def _wait(self, name: str) -> float:
        return self.assessments[name].undetected.mean or 0


def is_near_tie(scores: Scores, best: Scores, horizon: float, slack: float = 0) -> bool:
    """It is nearly as quick as the best, but for one catch and for `slack` on each."""
    caught = best.detections
    if scores.detections < max(caught - scores.together, caught * _NEARLY_ALL):
        return False
    lost = max(caught - scores.detections, 0) / max(len(scores.delays), 1)
    wait, least = (each.undetected(horizon).mean or 0 for each in (scores, best))
    return wait <= least * _NEARLY_AS_QUICK + (lost + 1e-9) * horizon + slack


def _is_far_quieter(scores: Scores, other: Scores) -> bool:
    alarms = scores.false_alarms
    return other.false_alarms >= max(alarms * _FAR_QUIETER, alarms + _MANY_FEWER)


def unit_of(detectors: Detectors) -> str:
    if not detectors:
        raise ValueError("there are no detectors to show")
    return next(iter(detectors.values())).unit


def require_among(option: str, name: str, names: Iterable[str]) -> None:
    """Raises ValueError, with the nearest names, if an option names no detector."""
    known = list(names)
    if name not in known:
        nearest = listed(map(repr, nearest_names(name, known, likeness=0)))
        raise ValueError(f"{option}: no detector is named {name!r}; the nearest are {nearest}")
