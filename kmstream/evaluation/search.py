"""The search for a detector: which settings are worth scoring on a recording, and which to pick.

The columns' traits decide the families to try, and each is solved for the target. The choice is
made on all the data, so it does not hang on which part is held out. To check it, the same choice
is made without that part, and this *stand-in* is scored there.
"""

import logging
import math
from collections.abc import Sequence

from kmstream.advice.assessment import horizon_of, is_standing
from kmstream.advice.pick import Search, Sensor, sensors
from kmstream.advice.standings import Questions, Standings, is_near_tie
from kmstream.detectors.setups import undescribed
from kmstream.evaluation.choice import Templates
from kmstream.evaluation.families import families
from kmstream.evaluation.family import Family
from kmstream.evaluation.fitting import Fitter, NormalTime, usual_gap
from kmstream.evaluation.keywords import Tick
from kmstream.evaluation.recording import Recording, run
from kmstream.evaluation.solving import Solution, Solver, rounded
from kmstream.evaluation.splits import HeldOut
from kmstream.evaluation.tally import Course
from kmstream.evaluation.traits import described, stops_in, traits_of
from kmstream.evaluation.trial import Trial
from kmstream.evaluation.unions import with_unions
from kmstream.formatting import count, spelled
from kmstream.inputs.options import option
from kmstream.monitor.scores import Rung, Scores
from kmstream.survival import assured_arl

log = logging.getLogger(__name__)

_LADDERS = 3  # This many families get more thresholds than their own, to show the trade-off.
_NOISIER, _QUIETER = (2, 6, 20), (1.2, 1.5)  # times the false alarms; times the level
_TOWARDS_PROOF = 1, 1.015, 1.03, 1.05, 1.08, 1.12, 1.17, 1.25, 1.35, 1.5, 1.7, 2  # times the level
_PRICE_OF_PROOF = 0.3  # the share by which delays may grow for it, beyond a near tie


class Searcher:
    """Finds the `templates` to score, and gives a `summary` once they have been scored.

    `recording` has the data that are not held out.
    """

    def __init__(
        self,
        recording: Recording,
        normal: Sequence[NormalTime],
        fitter: Fitter,
        timezone: str | None,
        extra: Sequence[Family] = (),
    ) -> None:
        self._recording, self._fitter = recording, fitter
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

    def templates(
        self, whole: Recording, held: HeldOut | None, questions: Questions, tick: Tick
    ) -> tuple[Templates, Templates]:
        """The settings to score, with the pick first; and its stand-in, if `whole` has `held`."""
        answers = questions.answers(whole.settings.unit)
        target, deadline = answers["min_arl"], answers.get("deadline")
        courses = [Course(whole, deadline), *([Course(whole, deadline, held)] if held else [])]
        solver = Solver(whole, courses, target, self._fitter.length)
        solutions, *rehearsed = with_unions(solver.solve(self._families, tick), solver, courses)

        settings = [self._choose(solutions, whole, target, deadline)]
        others = [solution for solution in solutions if solution.family is not settings[0][0]]
        settings += [(solution.family, solution.level) for solution in others]
        for solution in solutions[:_LADDERS] if courses[0].faults else ():
            settings += [(solution.family, level) for level in _neighbours(solution)]
        self._settings = {family.name(level): (family, level) for family, level in settings}
        stand_ins = [self._choose(best, self._recording, target, deadline) for best in rehearsed]
        return _templates(settings), _templates(stand_ins)

    def _choose(
        self,
        ranked: Sequence[Solution],
        recording: Recording,
        target: float,
        deadline: float | None,
    ) -> tuple[Family, float]:
        """The best solution, or a close one that is shown to keep the target at little cost."""
        best = _raised(ranked[0], recording, target)
        quickest = best[min(best)]
        horizon = horizon_of([quickest], deadline) or 0
        slack = quickest.step + _PRICE_OF_PROOF * (quickest.lb_add or 0)
        # The lower limits allow for all the families, as the recommendation's will.
        alpha = Rung(ladders=len(self._families) + 1).alpha
        for solution in ranked[:_LADDERS]:
            raised = best if solution is ranked[0] else _raised(solution, recording, target)
            for level, scores in raised.items():
                if not is_near_tie(scores, quickest, horizon, slack):
                    break
                if assured_arl(scores.clean, alpha) >= target:
                    return solution.family, level
        return ranked[0].family, min(best)

    def summary(
        self, trial: Trial, standings: Standings, pick: str, held: HeldOut | None
    ) -> Search:
        unit, target, tried = standings.unit, standings.target, len(self._families)
        sentences = [
            described(self._traits, unit),
            f"The search tried {count(tried, 'kind')} of detector, each solved "
            f"for an ARL of {spelled(target, unit)}.",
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
        shown = self._sensors(trial) if len(signals) > 1 else ()
        return Search(pick, family.threshold(level), tried, signals, shown, " ".join(sentences))

    def _sensors(self, trial: Trial) -> tuple[Sensor, ...]:
        alone = {name: family.column for name, (family, _) in self._settings.items()}
        return sensors(trial.snapshot, {name: column for name, column in alone.items() if column})


def _raised(solution: Solution, recording: Recording, target: float) -> dict[float, Scores]:
    """The scores at its level and some above, but for those that are too noisy or stand."""
    levels = sorted({rounded(solution.level * times) for times in _TOWARDS_PROOF})
    with undescribed():
        monitor = run(recording, {str(level): solution.family.at(level) for level in levels})
    by_level = dict(zip(levels, monitor.snapshot().values(), strict=True))
    fit = {
        level: scores
        for level, scores in by_level.items()
        if (scores.cautious_arl.mean or math.inf) >= target and not is_standing(scores)
    }
    return fit or {levels[-1]: by_level[levels[-1]]}


def _templates(settings: Sequence[tuple[Family, float]]) -> Templates:
    return {family.name(level): family.at(level) for family, level in settings}


def _neighbours(solution: Solution) -> list[float]:
    """A few levels on either side.

    None of the noisier ones meets the target, as one that did so by luck might be chosen.
    """
    levels = [rounded(solution.level * times) for times in _QUIETER]
    for times in _NOISIER:
        noisy = [level for level, rate in solution.rates.items() if rate >= times]
        levels += sorted(noisy)[-1:]
    return levels
