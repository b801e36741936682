"""The families that watch all the columns at once.

A column that seldom moves, such as a spare pump's, has next to no standard deviation. Each of its
normal moves would outscore the faults of all the others, so only `TailZ` gets it, and only if it
moved in the fit. One that never moves in normal time raises no threshold, and is a good witness.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from kmstream.advice.pick import Traits
from kmstream.compiled import Floats
from kmstream.detectors import (
    T2,
    Lags,
    Limit,
    MaxZ,
    Repeats,
    Residuals,
    Shift,
    Smooth,
    TailZ,
    Whiten,
)
from kmstream.detectors.steps.chain import Step
from kmstream.evaluation.family import Family, Front, title_of
from kmstream.evaluation.fitting import Fitter
from kmstream.evaluation.traits import is_autocorrelated

_MOST_JOINED = 256  # numbers whose covariance is worth learning
_SELDOM = 0.05  # the share of a column's readings that are off its commonest value


def joined_families(signals: Sequence[Traits], level: Front, fitter: Fitter) -> Iterator[Family]:
    """The most general comes first. `level` takes out the columns' cycle."""
    constant = [traits.column for traits in signals if traits.levels == 1]
    varied = [traits.column for traits in signals if traits.levels > 1]
    shares = {column: fitter.moving_share(column) for column in filter(fitter.can_fit, varied)}
    moving = [column for column, share in shares.items() if share]
    lively = [column for column, share in shares.items() if share > _SELDOM]
    # A column that cannot be fitted, such as one that came late, can still be learned.
    learned = [column for column in varied if column in lively or column not in shares]

    def fitted(columns: list[str], *steps: Step) -> Iterator[Family]:
        if len(columns) > 1:
            front = fitter.steps(fitter.column(*columns), *steps)
            yield Family(f"all: {title_of(steps)}", front, Limit(), None)

    def learning(*steps: Step) -> Iterator[Family]:
        if len(learned) > 1:
            front = fitter.column(*learned), *steps
            yield Family(f"all: learning {title_of(steps)}", front, Limit(), None)

    if len(moving) <= _MOST_JOINED:
        yield from fitted(lively, *level, T2(variance=1))
        # A cycle that the columns share is part of what each predicts of the others.
        yield from fitted(moving, Residuals(), Smooth(0.5), TailZ())
    # A constant gets no `Smooth`, whose average would take very long to come back to it exactly.
    yield from fitted(sorted([*moving, *filter(fitter.can_fit, constant)]), *level, TailZ())
    if learned:
        yield from learning(Shift(), _largest(np.ones(len(learned))))
    yield from fitted(moving, *level, Smooth(0.2), TailZ())
    if len(lively) <= _MOST_JOINED:
        yield from fitted(lively, *level, Smooth(0.2), T2(variance=1))
    if any(map(is_autocorrelated, signals)):
        yield from fitted(moving, *level, Whiten(), Smooth(0.2), TailZ())
        if 3 * len(lively) <= _MOST_JOINED:
            yield from fitted(lively, *level, Lags(2), Smooth(0.5), T2(variance=1))
    yield from learning(*level, MaxZ())
    yield from learning(*level, Smooth(0.2), MaxZ())
    if len(lively) > 1:
        columns = fitter.column(*lively)
        longest = np.nanmax(fitter.outputs(columns, Repeats()), axis=0)
        frozen = Repeats(), _largest(1 + longest)
        yield Family(f"all: {title_of(frozen)}", (columns, *frozen), Limit(), None)


def _largest(units: Floats) -> MaxZ:
    return MaxZ(model=np.append(np.zeros_like(units), units))
