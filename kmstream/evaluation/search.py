"""The search for a detector: which settings are worth scoring on a recording.

The columns' traits decide the families to try. For each family, the search then solves for the
least threshold that is shown to keep the target, on these streams and on others like them. Each
round runs a ladder of thresholds on the data, and the next ladder lies between the lowest rung that
passed and the rung below it.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from kmstream.advice.assessment import horizon_of, is_standing
from kmstream.advice.pick import Search, Sensor, sensors
from kmstream.advice.standings import Questions, Standings
from kmstream.capacity import MAX_DETECTORS
from kmstream.evaluation.choice import Templates
from kmstream.evaluation.families import families
from kmstream.evaluation.family import Family
from kmstream.evaluation.fitting import Fitter, NormalTime, usual_gap
from kmstream.evaluation.keywords import Tick
from kmstream.evaluation.recording import Recording, run
from kmstream.evaluation.splits import HeldOut
from kmstream.evaluation.traits import described, stops_in, traits_of
from kmstream.evaluation.trial import Trial
from kmstream.formatting import count, spelled
from kmstream.inputs.options import option
from kmstream.inputs.samples import NORMAL
from kmstream.monitor import Scores
from kmstream.monitor.scores import Rung
from kmstream.runs.outcomes import ALARMED
from kmstream.survival import assured_arl
from kmstream.survival.area import time_between

log = logging.getLogger(__name__)

_FIRST_RUNGS = 2, 4, 8, 16, 40, 200, 1e4, 1e9  # In normal time, every family's score is about 1.
_LOWEST, _RUNGS, _ROUNDS = 1e-3, 8, 5
_NEAR, _CLOSE, _CONTENDERS = 1.1, 1.015, 8  # Only the quickest few are solved closely.
_ANCHOR = 8  # false alarms at the threshold from which the tail is extended
_LADDERS = 3  # This many families get more thresholds than their own, to show the trade-off.
_NOISIER, _QUIETER = (2, 6, 20), (1.2, 1.5)  # times the false alarms; times the threshold


class Searcher:
    """Finds the `templates` to score, and gives a `summary` once they have been scored."""

    def __init__(
        self,
        recording: Recording,
        normal: Sequence[NormalTime],
        fitter: Fitter,
        timezone: str | None,
        extra: Sequence[Family] = (),
    ) -> None:
        self._recording = recording
        self._traits = traits_of(normal, recording.columns, timezone)
        gaps = {name: usual_gap(normal, place) for place, name in enumerate(recording.columns)}
        self._families = [*families(self._traits, gaps, fitter, timezone), *extra]
        if not recording.settings.running and (stops := stops_in(normal, self._traits)):
            condition = option("running", f"{stops.column}>{stops.limit:g}")
            log.warning(
                f"{stops.column!r} falls to about 0 and stays there, {count(stops.spells, 'time')} "
                "in normal time. If the machine is then stopped, thresholds must rise to bear "
                f"those stops; {condition} leaves them out."
            )
        self._settings: dict[str, tuple[Family, float]] = {}

    def templates(self, questions: Questions, tick: Tick) -> Templates:
        """The first is the most general, and so the choice if there are no labels."""
        answers = questions.answers(self._recording.settings.unit)
        target, deadline = answers["min_arl"], answers.get("deadline")
        solutions = _solve(self._families, self._recording, target, deadline, tick)
        solutions.sort(key=lambda solution: solution.scores.is_blind)
        settings = [(solution.family, solution.threshold) for solution in solutions]
        if np.any(self._recording.labels.states != NORMAL):
            for solution in _quickest(solutions, deadline)[:_LADDERS]:
                settings += [(solution.family, threshold) for threshold in solution.neighbours()]
        for family, threshold in settings:
            self._settings[family.name(threshold)] = family, threshold
        return {name: family.at(threshold) for name, (family, threshold) in self._settings.items()}

    def summary(
        self, trial: Trial, standings: Standings, pick: str, held: HeldOut | None
    ) -> Search:
        unit, target, tried = standings.unit, standings.target, len(self._families)
        sentences = [
            described(self._traits, unit),
            f"The search tried {count(tried, 'kind')} of detector, each at the least "
            f"threshold for an ARL of {spelled(target, unit)}.",
        ]
        if not standings.detectors[pick].detections:
            sentences.append("With no detection to go by, it gives a general-purpose one.")
        if (standings.assessments[pick].floor or 0) < target:
            sentences.append(
                "The data are too few to show that ARL, so the threshold is an estimate."
            )
        if not held:
            sentences.append("Nothing could be held out, so these figures flatter the pick.")
        family, level = self._settings[pick]
        signals = tuple(sorted(self._traits, key=lambda traits: traits.column))
        shown = self._sensors(trial, held) if len(signals) > 1 else ()
        return Search(pick, family.threshold(level), tried, signals, shown, " ".join(sentences))

    def _sensors(self, trial: Trial, held: HeldOut | None) -> tuple[Sensor, ...]:
        """The held-out data count too, since some kinds of change may be only there."""
        scores = dict(trial.snapshot)
        if held:
            for name, held_scores in held.snapshot(trial.templates).items():
                scores[name] += held_scores
        alone = {name: family.column for name, (family, _) in self._settings.items()}
        return sensors(scores, {name: column for name, column in alone.items() if column})


@dataclass
class _Solution:
    """`tried` has each threshold's scores. `quiet` is the least that `passed`, above `noisy`."""

    family: Family
    target: float
    alpha: float
    tried: dict[float, Scores] = field(default_factory=dict)
    passed: dict[float, bool] = field(default_factory=dict)
    noisy: float = _LOWEST
    quiet: float = _FIRST_RUNGS[-1]

    @property
    def scores(self) -> Scores:
        return self.tried[self.quiet]

    @property
    def threshold(self) -> float:
        """Where too little was watched to hold a false alarm to the target, it is extrapolated.

        The threshold is taken to grow as a power of the ARL, which is true of heavy tails and
        too much for light ones.
        """
        watched = self.scores.clean.counts.totals.watched
        enough = -math.log(self.alpha) * self.target  # to show the target with no false alarm
        alarms = {rung: scores.false_alarms for rung, scores in self.tried.items()}
        if not any(alarms.values()) or not 0 < watched < enough:
            return self.quiet
        anchor = max(alarms, key=lambda rung: (min(alarms[rung], _ANCHOR), rung))
        spacings = sum(1 / rank for rank in range(1, alarms[anchor] + 1))
        power = math.log(max(self.quiet / anchor, 1)) / spacings
        return _rounded(self.quiet * (enough / watched) ** min(power, 1))

    def neighbours(self) -> set[float]:
        """A few thresholds on either side.

        None of the noisier ones meets the target, as one that did so by luck might be chosen.
        """
        arls = {rung: scores.cautious_arl.mean for rung, scores in self.tried.items()}
        noisier = set()
        for times in _NOISIER:
            rungs = [rung for rung, arl in arls.items() if arl and arl * times <= self.target]
            noisier.add(max(rungs, default=self.threshold))
        return noisier | {_rounded(self.threshold * times) for times in _QUIETER}

    def next_rungs(self, precision: float) -> list[float]:
        if not self.tried:
            return list(_FIRST_RUNGS)
        if self.quiet <= self.noisy * precision:
            return []
        between = np.geomspace(self.noisy, self.quiet, _RUNGS + 2)[1:-1]
        return sorted(set(map(_rounded, between)) - self.tried.keys())

    def learn(self, tried: dict[float, Scores]) -> None:
        self.tried |= tried
        reached = list(takewhile(self._may_pass, sorted(self.tried, reverse=True)))
        self.quiet = next(filter(self._passes, reversed(reached)), _FIRST_RUNGS[-1])
        self.noisy = max((rung for rung in self.tried if rung < self.quiet), default=_LOWEST)

    def _may_pass(self, threshold: float) -> bool:
        """As in the recommendation, only too many alarms speak against the rungs below."""
        scores = self.tried[threshold]
        return not is_standing(scores) and (scores.mtbfa.mean or math.inf) >= self.target

    def _passes(self, threshold: float) -> bool:
        scores = self.tried[threshold]
        if threshold not in self.passed:
            self.passed[threshold] = not scores.false_alarms or (
                assured_arl(scores.clean, self.alpha) >= self.target
                and _arl_elsewhere(scores, self.alpha) >= self.target
            )
        return self.passed[threshold]


def _arl_elsewhere(scores: Scores, alpha: float) -> float:
    """A lower limit of the ARL on other streams like these, and at other times.

    False alarms that crowd on a few streams, or come on many at once, are less evidence than so
    many separate ones. Another fleet may well have one more such stream, or such moment.
    """
    scores = scores.remembering()
    clean = scores.trace().clean
    alarms = np.bincount(clean.stream, clean.outcome == ALARMED)
    if not alarms.any():  # History no longer holds them.
        return math.inf
    watched = np.bincount(clean.stream, clean.duration)
    expected = watched * alarms.sum() / watched.sum()
    crowding = max(np.sum((alarms - expected) ** 2) / alarms.sum(), 1)
    together = min(crowding * scores.with_twitching().twitching, scores.false_alarms)
    time = scores.clean.counts.totals.watched
    return time_between(time / together, scores.false_alarms / together, alpha)[0]


def _solve(
    tried: Sequence[Family], recording: Recording, target: float, deadline: float | None, tick: Tick
) -> list[_Solution]:
    # The lower limits allow for all the families, as the recommendation's will.
    alpha = Rung(ladders=len(tried)).alpha
    solutions = [_Solution(family, target, alpha) for family in tried]
    batch_size = MAX_DETECTORS // _RUNGS
    for done in range(_ROUNDS):
        unsolved = []
        for rank, solution in enumerate(_quickest(solutions, deadline) if done else solutions):
            if rungs := solution.next_rungs(_CLOSE if rank < _CONTENDERS else _NEAR):
                unsolved.append((solution, rungs))
        for first in range(0, len(unsolved), batch_size):
            batch = unsolved[first : first + batch_size]
            templates = {
                solution.family.name(rung): solution.family.at(rung)
                for solution, rungs in batch
                for rung in rungs
            }
            snapshot = run(recording, templates).snapshot()
            for solution, rungs in batch:
                solution.learn({rung: snapshot[solution.family.name(rung)] for rung in rungs})
            tick(1 - 0.6 ** (done + (first + len(batch)) / len(unsolved)))
    tick(1)
    return solutions


def _quickest(solutions: Sequence[_Solution], deadline: float | None) -> list[_Solution]:
    """Sorts by time undetected. With no changes, the order stays. The blind come last."""
    horizon = horizon_of([solution.scores for solution in solutions], deadline) or 0

    def undetected(solution: _Solution) -> float:
        wait = solution.scores.undetected(horizon).mean or 0
        return float(f"{wait:.9g}")  # Rounding errors must not break a tie.

    return sorted(solutions, key=lambda solution: (solution.scores.is_blind, undetected(solution)))


def _rounded(threshold: float) -> float:
    return float(f"{threshold:.3g}")
