"""Solves each family for its threshold and its `off_delay`, and ranks the solutions.

Each round runs a ladder of levels on the data, and the next ladder lies between the lowest rung
that passed and the rung below it. Only families that may yet be the best are solved closely.

The courses share their runs, but each sees only the rungs that it asked for. So data that one of
them lacks have no say in its solutions.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc

from kmstream.capacity import MAX_DETECTORS
from kmstream.compiled import Bools, Floats
from kmstream.detectors.setups import undescribed
from kmstream.evaluation.family import Family
from kmstream.evaluation.keywords import Tick, no_tick
from kmstream.evaluation.recording import Recording, run
from kmstream.evaluation.tally import Alarms, Course, Tally
from kmstream.evaluation.trial import ALL_HISTORY

_FIRST_RUNGS = 2, 4, 8, 16, 40, 200, 1e4, 1e9  # In normal time, every family's score is about 1.
_LOWEST, _RUNGS, _ROUNDS = 1e-3, 6, 6
_ROUGH, _NEAR, _CLOSE = 2.6, 1.2, 1.03  # ratios between a rung that passes and one that does not
_HOPEFULS, _CONTENDERS = 24, 6  # families that are solved nearly, and closely
_MOST_UPDATES = 2e9  # samples times settings in one run, which remembers all their alarms

_HOLDS = 0.01, 0.03, 0.1  # the off_delays to try, as shares of the target
_RISK = 0.05  # that the false alarms on other streams like these exceed the target
_TELLING = 5  # A level with up to so many times the allowed false alarms tells how they crowd.
_MOST_STOOD = 0.15  # of normal time. It leaves a margin to what a recommendation allows.
_NOISE_COST = 0.15  # A setting with no false alarm may be so much slower than one at the target.
_NEAR_TIE = 1.03
_FLOOD_COST, _FEW_ALARMS = 0.25, 5  # a power of the excess on parts left out; too few to judge by
_LEAST_TARGETS = 3  # of normal time, for no false alarm to show the target
_FEW_STREAMS = 5  # With fewer, blocks of time are left out in turn instead.
_ANCHOR = 8  # false alarms at the level from which the tail is extended


class Solution(NamedTuple):
    """A family with its `off_delay`, at its best level.

    loss: the mean of `waits` and the time in alarm, and more for false alarms and their risk.
    gaps: pairs of levels that were tried, between which a better one may lie.
    hope: the loss that such a level may have.
    rates: each level's false alarms in a target of normal time.
    """

    family: Family
    level: float
    loss: float
    waits: Floats
    false_alarms: int
    gaps: set[tuple[float, float]]
    hope: float
    rates: dict[float, float]

    def next_rungs(self, precision: float) -> set[float]:
        levels: set[float] = set()
        for low, high in self.gaps:
            rungs = min(math.ceil(math.log(high / low, precision)) - 1, _RUNGS)
            levels.update(map(rounded, np.geomspace(low, high, rungs + 2)[1:-1]))
        return levels - self.rates.keys()


class _Ladder:
    """One family's tallies, by course, `off_delay` and level."""

    def __init__(self, family: Family) -> None:
        self.family, self.is_blind = family, False
        self.tallies: dict[tuple[Course, float], dict[float, Tally]] = {}
        self.solutions: dict[Course, Solution] = {}


_Rung = tuple[_Ladder, float]


class Solver:
    """`length` writes a length as a template takes it."""

    def __init__(
        self,
        recording: Recording,
        courses: Sequence[Course],
        target: float,
        length: Callable[[float], float | str],
    ) -> None:
        self._recording = recording.with_rules(history=ALL_HISTORY)
        self._courses, self._target = courses, target
        holds = [round_length(share * target, recording.settings.timed) for share in _HOLDS]
        self._holds = {hold: length(hold) for hold in holds if hold >= courses[0].gap}
        self._ladders: dict[str, _Ladder] = {}

    def solve(self, families: Sequence[Family], tick: Tick = no_tick) -> list[list[Solution]]:
        """For each course, the solutions from best to worst. The blind come last."""
        ladders = [self._ladders.setdefault(family.name(1), _Ladder(family)) for family in families]
        new = [ladder for ladder in ladders if not ladder.tallies]
        wanted = {rung: list(self._courses) for rung in product(new, _FIRST_RUNGS)}
        size = int(np.clip(_MOST_UPDATES // self._recording.lengths.sum(), 64, MAX_DETECTORS))
        for done in range(_ROUNDS):
            rungs = list(wanted)
            for first in range(0, len(rungs), size):
                self._run({rung: wanted[rung] for rung in rungs[first : first + size]})
                tick(1 - 0.6 ** (done + min((first + size) / len(rungs), 1)))
            asked = {(ladder, course) for (ladder, _), by in wanted.items() for course in by}
            for ladder, course in asked:
                ladder.solutions[course] = self._best_hold(ladder, course, self._target)
            wanted = self._next_rungs(ladders)
        tick(1)
        return [_ranked(ladders, course) for course in self._courses]

    def shares(self, course: Course, parts: int) -> list[Solution]:
        """Each sighted family's solution for one part of the false alarms, from the runs so far."""
        sighted = [ladder for ladder in self._ladders.values() if not ladder.is_blind]
        return [self._best_hold(ladder, course, parts * self._target) for ladder in sighted]

    def _next_rungs(self, ladders: Sequence[_Ladder]) -> dict[_Rung, list[Course]]:
        """The rungs to run, each with the courses that ask for it."""
        precisions = {course: _precisions(ladders, course) for course in self._courses}
        wanted: dict[_Rung, list[Course]] = {}
        for ladder, course in product(ladders, self._courses):
            for level in sorted(ladder.solutions[course].next_rungs(precisions[course][ladder])):
                wanted.setdefault((ladder, level), []).append(course)
        return wanted

    def _run(self, wanted: dict[_Rung, list[Course]]) -> None:
        templates = {
            str(number): ladder.family.at(level) for number, (ladder, level) in enumerate(wanted)
        }
        with undescribed():
            monitor = run(self._recording, templates)
        snapshot = monitor.snapshot()
        for number, (ladder, level) in enumerate(wanted):
            alarms = Alarms.of(monitor, number)
            ladder.is_blind = snapshot[str(number)].is_blind
            for course in wanted[ladder, level]:
                for hold in [0, *self._holds] if course.faults and ladder.family.can_hold else [0]:
                    tally = course.tally(alarms, hold)
                    ladder.tallies.setdefault((course, hold), {})[level] = tally

    def _best_hold(self, ladder: _Ladder, course: Course, target: float) -> Solution:
        """The shortest `off_delay` of those that nearly tie."""
        solutions = {
            hold: _solution(ladder.family, tallies, course, target)
            for (owner, hold), tallies in ladder.tallies.items()
            if owner is course
        }
        least = min(solution.loss for solution in solutions.values())
        hold = min(hold for hold in solutions if solutions[hold].loss <= least * _NEAR_TIE)
        family = ladder.family.holding(self._holds[hold]) if hold else ladder.family
        best = solutions[hold]._replace(family=family)
        # Once it is solved closely, another off_delay may turn out better at a lower level.
        hopeful = min(solutions.values(), key=lambda solution: solution.hope)
        if hopeful.hope * _NEAR_TIE < best.hope:
            return best._replace(hope=hopeful.hope, gaps=best.gaps | hopeful.gaps)
        return best


def _precisions(ladders: Sequence[_Ladder], course: Course) -> dict[_Ladder, float]:
    """How closely each is worth solving."""
    solutions = {ladder: ladder.solutions[course] for ladder in ladders}
    hopeful = sorted(ladders, key=lambda ladder: (ladder.is_blind, solutions[ladder].hope))
    best = min(solutions[ladder].loss for ladder in hopeful[:_HOPEFULS])
    # A rung that is nearly always in alarm gives no hope, yet a good level may lie just above it.
    leaders = sorted(ladders, key=lambda ladder: (ladder.is_blind, solutions[ladder].loss))
    precisions = dict.fromkeys(ladders, _ROUGH) | dict.fromkeys(leaders[:_CONTENDERS], _NEAR)
    for rank, ladder in enumerate(hopeful[:_HOPEFULS]):
        if solutions[ladder].hope <= best * _NEAR:
            precisions[ladder] = _CLOSE if rank < _CONTENDERS else _NEAR
    return precisions


def _ranked(ladders: Sequence[_Ladder], course: Course) -> list[Solution]:
    """Of those that nearly tie with the best, the one with the fewest steps comes first."""
    sighted = [ladder.solutions[course] for ladder in ladders if not ladder.is_blind]
    blind = [ladder.solutions[course] for ladder in ladders if ladder.is_blind]
    if not any((solution.waits < 1).any() for solution in sighted):
        return sighted + blind  # The first family is the most general.
    least = min(solution.loss for solution in sighted)

    def merit(solution: Solution) -> tuple[float, int, float]:
        loss = float(f"{solution.loss:.9g}")  # Rounding errors must not break a tie.
        return max(loss, least * _NEAR_TIE), len(solution.family.steps), loss

    return sorted(sighted, key=merit) + blind


def _solution(
    family: Family, tallies: dict[float, Tally], course: Course, target: float
) -> Solution:
    levels = sorted(tallies)
    by_stream, by_block, stood, waits = map(
        np.array, zip(*map(tallies.__getitem__, levels), strict=True)
    )
    false, allowed = by_stream.sum(axis=1), course.watched * (1 - stood) / target
    cuts = (by_stream, course.by_stream), (by_block, course.by_block)
    crowding = [_crowding(*cut) for cut in cuts]
    # Streams that twitch together at a lower level will do so at this one too, sooner or later.
    at_lower_levels = np.maximum.accumulate(np.where(false <= _TELLING * allowed, crowding[1], 1))
    crowding[1] = np.maximum(crowding[1], at_lower_levels)
    risks = _risk(false, allowed, np.maximum(*crowding))
    passes = _passes(false, allowed, stood, risks)
    best = lowest = int(passes.argmax())

    rates = false / np.maximum(allowed, 1e-9)
    slowness = waits.sum(axis=1) / max(course.faults, 1) + course.step + stood
    # A setting that misses its target is of no more use than one that misses every fault.
    losses = slowness * (1 + _NOISE_COST * rates.clip(max=1)) + risks.clip(max=_RISK) * (false > 0)
    if (waits[lowest] < 1).any():
        best = int(np.where(passes, losses, np.inf).argmin())
    by_time = len(course.by_stream) < _FEW_STREAMS
    other = crowding[not by_time][lowest]
    unseen = _cross_validated(*cuts[by_time], other, allowed, stood, best - lowest)
    loss = losses[best] * max(unseen / max(allowed[best], _FEW_ALARMS), 1) ** _FLOOD_COST

    level = levels[best]
    if 0 < allowed[best] < _LEAST_TARGETS:
        level = max(level, _extrapolated(levels, false, lowest, allowed[best]))
    tops = {lowest, best, min(best + (course.faults and risks[best] > _RISK / 10), len(levels) - 1)}
    return Solution(
        family,
        level,
        float(loss),
        waits[best],
        int(false[best]),
        {([_LOWEST, *levels][top], levels[top]) for top in tops},
        float(min(loss, slowness[lowest - 1] if lowest else 0)),
        dict(zip(levels, rates.tolist(), strict=True)),
    )


def _crowding(false: Floats, watched: Floats) -> Floats:
    """How many times more the false alarms vary along the last axis than separate ones would.

    Those that crowd on a few streams, or come on many at once, are less evidence than so many
    separate ones. Another fleet may well have one more such stream, or such moment.
    """
    total = false.sum(axis=-1, keepdims=True)
    expected = total * watched / watched.sum(axis=-1, keepdims=True).clip(1e-9)
    squares = ((false - expected) ** 2).sum(axis=-1)
    return np.asarray(np.maximum(squares / total[..., 0].clip(1), 1))


def _risk(false: Floats, allowed: Floats, crowding: Floats) -> Floats:
    """The chance that more false alarms are to be expected than are allowed, by Jeffreys's rule.

    Crowding counts twice, as the next streams or times are as much a draw as these were.
    """
    burst = 2 * crowding - 1
    return np.asarray(gammaincc(false / burst + 0.5, allowed / burst))


def _passes(false: Floats, allowed: Floats, stood: Floats, risks: Floats) -> Bools:
    """Which levels keep the target with a margin. They rise along the first axis.

    A level that is too noisy speaks against all below it, which may only seem quiet as they stand.
    """
    is_sound = (false <= allowed) & (stood <= _MOST_STOOD)
    is_reached = np.logical_and.accumulate(is_sound[::-1])[::-1]
    passes: Bools = is_reached & ((risks <= _RISK) | (false == 0))
    passes[-1] = True
    return passes


def _cross_validated(
    false: Floats,
    watched: Floats,
    least_crowding: float,
    allowed: Floats,
    stood: Floats,
    above: int,
) -> float:
    """The false alarms of all parts, each at the level that is solved for without it.

    This shows up a family whose level hangs on its worst stream, and so will not suit the next.
    """
    rest, others = watched.sum() - watched, false.sum(axis=1, keepdims=True) - false
    expected = others / rest.clip(1e-9)
    squares = (false**2).sum(axis=1, keepdims=True) - false**2
    squares -= 2 * expected * ((false @ watched)[:, None] - false * watched)
    squares += expected**2 * (watched @ watched - watched**2)
    crowding = np.maximum(squares / others.clip(1), least_crowding)
    allowed = np.outer(allowed, rest / max(watched.sum(), 1e-9))
    levels = _passes(others, allowed, stood[:, None], _risk(others, allowed, crowding)).argmax(0)
    return float(false[(levels + above).clip(max=len(false) - 1), np.arange(len(watched))].sum())


def _extrapolated(levels: Sequence[float], false: Floats, quiet: int, targets: float) -> float:
    """The level for a target that even no false alarm would show, in so few `targets` of time.

    It is taken to grow as a power of the ARL, which is true of heavy tails and too much for light
    ones.
    """
    anchor = max(range(len(levels)), key=lambda rung: (min(false[rung], _ANCHOR), rung))
    if not false[anchor]:
        return levels[quiet]
    spacings = (1 / np.arange(1, false[anchor] + 1)).sum()
    power = math.log(max(levels[quiet] / levels[anchor], 1)) / spacings
    return rounded(levels[quiet] * (_LEAST_TARGETS / targets) ** min(power, 1))


def round_length(length: float, timed: bool) -> float:
    """One digit; on the time clock, of days, hours, minutes or seconds."""
    size = next((size for size in (86_400, 3600, 60) if timed and size <= length), 1)
    length = float(f"{length / size:.1g}") * size
    return length if timed else int(length)


def rounded(level: float) -> float:
    return float(f"{level:.3g}")
