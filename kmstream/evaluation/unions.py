"""The search for two families that catch different faults, and share the target between them.

Each gets half of the false alarms. Pairs are judged with no run at all, since a pair waits for a
fault as long as its quicker member does. Only a pair that wins there is solved as one detector, and
it must then win again: one member's alarm may stand in the way of the other's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np

from kmstream.compiled import Floats
from kmstream.detectors.builtin.union import OR, AnyOf
from kmstream.evaluation.family import Family
from kmstream.evaluation.solving import Solution, Solver, rounded
from kmstream.evaluation.tally import Course

_LEADERS = 4  # Each pair has one of the best so many families.
_NEAR_TIE = 0.97  # times the best pair's gain, above which the pair with the fewest steps is taken
_LEAST_GAIN = 0.1  # as a share of the best single detector's loss
_LUCK = 0.05  # the risk that any pair wins, if none is better than the best single detector
_FLIPS = 1000
_LOTS = 200  # With more faults than this, several are counted together.
_AS_SOLVED = 4  # the level of a union at which each member is at its own


class UnionFamily(Family):
    """Its `detector` is the members' solutions. One level moves all of theirs in proportion."""

    def threshold(self, level: float) -> float:
        """That of the first member."""
        family, own = self._settings(level)[0]
        return family.threshold(own)

    def at(self, level: float) -> object:
        return AnyOf(*(family.at(own) for family, own in self._settings(level)))

    def name(self, level: float) -> str:
        return OR.join(family.name(own) for family, own in self._settings(level))

    @property
    def can_hold(self) -> bool:
        """Each member has its own `off_delay` already."""
        return False

    def _settings(self, level: float) -> list[tuple[Family, float]]:
        members, times = cast("Sequence[Solution]", self.detector), level / _AS_SOLVED
        return [(member.family, rounded(member.level * times)) for member in members]


def with_unions(
    rankings: Sequence[list[Solution]], solver: Solver, courses: Sequence[Course]
) -> list[list[Solution]]:
    """Each course's ranking, with a union in front if one wins there."""

    def solve(place: int, family: Family) -> Solution:
        return solver.solve([family])[place][0]

    halves = [solver.shares(course, 2) if course.faults else [] for course in courses]
    unions = [
        winning_union(rankings[place][0], halves[place], partial(solve, place), course.together)
        for place, course in enumerate(courses)
    ]
    return [[one, *rest] if one else rest for one, rest in zip(unions, rankings, strict=True)]


def winning_union(
    best: Solution, halves: Sequence[Solution], solve: Callable[[Family], Solution], together: float
) -> Solution | None:
    """A union of two of the `halves`, if one beats the `best` single detector by more than luck.

    `together` is the mean count of faults that begin at once, and so are one piece of evidence.
    """
    halves = sorted(halves, key=lambda half: half.loss)
    leaders = enumerate(halves[:_LEADERS])
    pairs = [(leader, partner) for place, leader in leaders for partner in halves[place + 1 :]]
    if not pairs:
        return None
    gains = np.array([_gains(best, *pair) for pair in pairs])
    totals, luck = gains.sum(axis=1), _luck(gains) * together**0.5
    wins = (totals > _LEAST_GAIN * best.loss * len(best.waits)) & (_evidence(gains) > luck)
    if not wins.any():
        return None
    near_ties = np.flatnonzero(wins & (totals >= _NEAR_TIE * totals[wins].max()))
    simplest = min(near_ties, key=lambda tie: (_step_count(pairs[tie]), -totals[tie]))
    union = solve(UnionFamily("", (), pairs[simplest], None))
    is_better = union.loss < (1 - _LEAST_GAIN) * best.loss
    return union if is_better and _evidence(_gains(best, union)) > luck else None


def _step_count(members: Sequence[Solution]) -> int:
    return sum(len(member.family.steps) for member in members)


def _gains(best: Solution, *members: Solution) -> Floats:
    """How much sooner than the best these together detect each fault, or each lot of faults."""
    gains = best.waits - np.min([member.waits for member in members], axis=0)
    lots = np.arange(len(gains)) * min(_LOTS, len(gains)) // len(gains)
    return np.asarray(np.bincount(lots, gains), float)


def _evidence(gains: Floats) -> Floats:
    """The total gain along the last axis, in standard deviations of one with random signs."""
    return np.asarray(gains.sum(axis=-1) / np.linalg.norm(gains, axis=-1).clip(1e-9))


def _luck(gains: Floats) -> float:
    """The evidence that the luckiest of these pairs seldom has, if each gain may as well be a loss.

    All pairs get the same signs, so those that are alike count as one try.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (gains.shape[1], _FLIPS))
    by_chance = gains @ signs / np.linalg.norm(gains, axis=1, keepdims=True).clip(1e-9)
    # With few faults this is the most that a pair can have, and rounding must not let one pass it.
    return float(np.quantile(by_chance.max(axis=0), 1 - _LUCK)) + 1e-9
