"""Any score as a detector."""

import math

from river import base

from kmstream.detectors.objects.scoring import Scoring
from kmstream.detectors.registry import register


@register
class Threshold(Scoring, base.DriftDetector):
    """Alarms at each sample whose score is above `threshold`.

    `scorer` is a function of one sample, or an object with `score_one` and `learn_one`, such as
    river.anomaly's. A copy of such an object goes on from what it has learned. The copy scores each
    sample before it learns it, and an alarm does not reset it. If it takes `(x, y)`, each part of a
    vector or dict is the `y` of a copy of its own, and the highest score counts. `statistic` is the
    last score.

    >>> detector = Threshold(abs, threshold=3)
    >>> detector.update(-3.5)
    >>> detector.drift_detected, detector.statistic
    (True, 3.5)
    """

    def __init__(self, scorer: object, threshold: float) -> None:
        base.DriftDetector.__init__(self)
        Scoring.__init__(self, scorer)
        if math.isnan(threshold):
            raise ValueError("threshold must be a number, not NaN")
        self.threshold = threshold
        self.statistic = 0.0

    def _get_params(self) -> dict[str, object]:
        """River's `clone` copies these as they stand, so the scorer keeps its training."""
        return {**super()._get_params(), "scorer": self.scorer}

    def update(self, x: object) -> None:
        self.statistic = score = self.score(x)
        self._drift_detected = bool(score > self.threshold)
