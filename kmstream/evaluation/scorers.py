"""Users' models in the style of scikit-learn or PyOD, as families for the search to solve."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence

from kmstream.advice.assessment import is_standing
from kmstream.advice.standings import Standings
from kmstream.detectors import Latest, Limit, Outlier, Smooth
from kmstream.detectors.builtin.union import OR
from kmstream.detectors.steps.outlier import is_fitted, sensors_of
from kmstream.evaluation.family import Family, Front, title_of
from kmstream.evaluation.fitting import Fitter
from kmstream.formatting import listed
from kmstream.inputs.options import option

log = logging.getLogger(__name__)

Scorers = Mapping[str, object]  # by name


def scorer_families(scorers: Scorers, columns: Sequence[str], fitter: Fitter) -> Iterator[Family]:
    """A limit on each one's score, and one on its average, which shows a small lasting change."""
    for name, estimator in scorers.items():
        try:
            steps = _fitted(estimator, columns, fitter)
        except Exception as error:  # A user's model can fail in any way.
            raise ValueError(f"{name} cannot score these data: {error}") from error
        for behind in (), (Smooth(),):
            yield Family(f"{name} | {title_of(behind)}", (*steps, *behind), Limit(), None)


def _fitted(estimator: object, columns: Sequence[str], fitter: Fitter) -> Front:
    """A model gets the sensors that it names, or else all in the order that they were given."""
    sensors = sensors_of(estimator) or list(columns)
    if unknown := [sensor for sensor in sensors if sensor not in columns]:
        raise ValueError(f"it was fitted on {listed(unknown)}, which {option('value')} lacks")
    if not is_fitted(estimator) and (few := [name for name in sensors if not fitter.can_fit(name)]):
        log.info(
            "%s is fitted without %s, for lack of readings.", type(estimator).__name__, listed(few)
        )
        sensors = [sensor for sensor in sensors if sensor not in few]
    front: Front = (fitter.column(*sensors),) if len(columns) > 1 else ()
    if len(sensors) > 1:
        front += (Latest(),)
    return fitter.steps(*front, Outlier(estimator, sensors=sensors))


def shortlist_scorers(scorers: Scorers, standings: Standings) -> None:
    """Whoever brought a model wants to see how it did, so its best setting is worth a look."""

    def rank(name: str) -> tuple[bool, float]:
        scores, wait = standings.detectors[name], standings.assessments[name].undetected.mean
        is_noisy = (scores.cautious_arl.mean or math.inf) < standings.target
        return is_noisy or is_standing(scores), wait or 0

    settings = [*standings.shortlist, *sorted(standings.detectors, key=rank)]
    for scorer in scorers:
        own = [name for name in settings if name.startswith(f"{scorer} | ") and OR not in name]
        standings.shortlist = list(dict.fromkeys([*standings.shortlist, *own[:1]]))
