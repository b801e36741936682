"""The families that watch all the columns at once."""

from collections.abc import Iterator, Sequence
from itertools import product

from kmstream.advice.pick import Traits
from kmstream.detectors import (
    SPE,
    T2,
    Lags,
    Limit,
    MaxZ,
    Smooth,
    Whiten,
)
from kmstream.detectors.steps.chain import Step
from kmstream.evaluation.family import Family, Front, title_of
from kmstream.evaluation.fitting import Fitter
from kmstream.evaluation.traits import is_autocorrelated

_MOST_JOINED = 256  # numbers whose covariance is worth learning
_LEAST_REDUCED = 5  # columns, for their main components to be worth telling from the rest


def joined_families(signals: Sequence[Traits], level: Front, fitter: Fitter) -> Iterator[Family]:
    if len(signals) < 2:
        return
    columns = fitter.column(*(traits.column for traits in signals))
    fittable = [traits.column for traits in signals if fitter.can_fit(traits.column)]
    fronts: list[Front] = [(), (Smooth(0.2),)]
    if any(map(is_autocorrelated, signals)):
        fronts += [(Lags(2),), (Whiten(), Smooth(0.2))]
    distances: list[Step] = [T2(variance=1), MaxZ()]
    if len(fittable) >= _LEAST_REDUCED:
        distances += [T2(), SPE()]
    for front, distance in product(fronts, distances):
        width = len(fittable) * (3 if Lags in map(type, front) else 1)
        if len(fittable) > 1 and (width <= _MOST_JOINED or isinstance(distance, MaxZ)):
            steps = (*level, *front, distance)
            fitted = fitter.steps(fitter.column(*fittable), *steps)
            yield Family(f"all: {title_of(steps)}", fitted, Limit(), None)
    for front in fronts[:2]:
        steps = (*level, *front, MaxZ())
        yield Family(f"all: learning {title_of(steps)}", (columns, *steps), Limit(), None)
