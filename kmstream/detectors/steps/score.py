import sys

from kmstream.detectors.objects.scoring import Scoring
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import Running
from kmstream.detectors.steps.kinds import PythonStep
from kmstream.detectors.templates import fresh, seeder
from kmstream.detectors.timing import Clock

_LARGEST = sys.float_info.max


@register
class Score(PythonStep):
    """Any score, from a function of one sample or from a scorer as `Threshold` takes them.

    >>> from kmstream.detectors import Limit
    >>> chain = Score(abs) | Limit(high=3, on_delay=1)
    >>> [chain.update(x) or chain.drift_detected for x in [4, -4, 0]]
    [False, True, False]
    """

    width = 1

    def __init__(self, scorer: object) -> None:
        Scoring(scorer)
        self.scorer = scorer

    def start(self, clock: Clock) -> Running:
        if seeded := seeder(self.scorer):  # a monitor has seeded it already
            return _Scores(seeded(0))
        return _Scores(self.scorer if hasattr(self.scorer, "score_one") else fresh(self.scorer))


class _Scores(Scoring):
    def __call__(self, x: object, tick: int | None) -> float | None:
        """A NaN is no score. An infinite one must not pass for a missing sample."""
        score = self.score(x)
        return None if score != score else min(max(score, -_LARGEST), _LARGEST)
