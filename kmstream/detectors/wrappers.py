"""Detectors that stand for something else: a scorer, another detector, or an outside system."""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from river import base

from kmstream.detectors.blanks import Held, LastReadings, Row, is_lack_of_reading, takes_blanks
from kmstream.detectors.readings import is_blank
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import Chain
from kmstream.detectors.templates import Detector, Template, is_used, maker
from kmstream.detectors.timing import Clock, attach
from kmstream.runs.clock import time_tick

_WHOLE = ()  # the key of a scorer that takes the whole sample, and not one feature
_OF_SENSORS = np.ndarray, dict, list, tuple, Mapping  # the kinds of sample with several readings


class Scoring:
    """Asks any scorer for its score.

    `scorer` is a function of one sample, or an object with `score_one` and `learn_one`. Such an
    object is left as it is, and a copy goes on from what it has learned.

    A scorer of whole samples gets each sensor's last reading. A function's score counts only if it
    has read a new one, so a function of one slow sensor scores just that sensor's readings.
    """

    _last_readings: LastReadings | None = None
    _max_gap = 0
    _tick_of: Callable[[Any], int] = staticmethod(time_tick)

    def __init__(self, scorer: Any) -> None:
        self._learns = hasattr(scorer, "score_one")
        if inspect.isclass(scorer) and self._learns:
            raise TypeError(f"scorer must be an instance, such as {scorer.__name__}()")
        if not (self._learns or callable(scorer)):
            raise TypeError(f"scorer must be a function or have score_one, not {scorer!r}")
        self.scorer = scorer
        kind: Any = type(getattr(scorer, "anomaly_detector", scorer))  # river's filters wrap one
        self._takes_target = self._learns and _takes_target(kind)
        self._by_feature: dict[Hashable, Any] = {}

    def use_clock(self, clock: Clock) -> None:
        self._max_gap = clock.shortest_silence

    def score(self, x: object, time: object = None) -> float:
        """It is NaN if there is no score."""
        if type(x) is float and not self._learns:
            return float(self.scorer(x))
        if type(x) is float or not isinstance(x, _OF_SENSORS):
            return self._score_whole(x)
        if self._takes_target:  # each sensor has a scorer of its own, so nothing is held
            readings = {key: y for key, y in _features(x).items() if not is_blank(y)}
            scores = [self._score_then_learn(key, {}, y) for key, y in readings.items()]
            return max(scores, default=math.nan)
        if self._last_readings is None:
            self._last_readings = LastReadings(self._tick_of)
        if self._last_readings.takes_whole(x, time):
            return self._score_then_learn(_WHOLE, _features(x)) if self._learns else self._call(x)
        features = _features(x)
        is_named = isinstance(x, Mapping | Row)
        held = self._last_readings.held(features, is_named, time, self._max_gap)
        if self._learns:
            return self._score_then_learn(_WHOLE, dict(features if held is None else held))
        if held is None:
            return self._call(x)
        new = {key for key, reading in features.items() if not is_blank(reading)}
        if isinstance(x, Mapping):
            score, asked = self._call(held), held.asked
        else:
            score, asked = self._call_on_vector(x, list(features), held)
        return math.nan if asked and asked.isdisjoint(new) else score

    def _score_whole(self, x: object) -> float:
        if not self._learns:
            return float(self.scorer(x))
        if not self._takes_target:
            return self._score_then_learn(_WHOLE, _features(x))
        if isinstance(x, float | int) or np.isscalar(x):
            return self._score_then_learn(_WHOLE, {}, x)
        return self.score(np.ravel(np.asarray(x)))

    def _call(self, x: object) -> float:
        try:
            return float(self.scorer(x))
        except KeyError as error:
            if is_lack_of_reading(error, x):
                return math.nan
            raise

    def _call_on_vector(
        self, x: object, sensors: list[Hashable], held: Held
    ) -> tuple[float, set[Hashable]]:
        """The score with NaN for the silent sensors, and the sensors that were asked for."""
        row = np.array([dict.get(held, sensor, math.nan) for sensor in sensors]).view(Row)
        row.places, row.asked = getattr(x, "places", {}), set()
        return self._call(row), {sensors[place] for place in row.asked}

    def _score_then_learn(self, feature: Hashable, *sample: object) -> float:
        if feature not in self._by_feature:
            self._by_feature[feature] = _copy(self.scorer)
        scorer = self._by_feature[feature]
        score = float(scorer.score_one(*sample))
        if hasattr(scorer, "learn_one"):
            scorer.learn_one(*sample)
        return score


def _copy(scorer: Any) -> object:
    try:
        return copy.deepcopy(scorer)
    except TypeError:  # it holds a lock, say
        if is_used(scorer) or not hasattr(scorer, "clone"):
            raise
        return scorer.clone()


@functools.lru_cache(maxsize=256)
def _takes_target(kind: Any) -> bool:
    return "y" in inspect.signature(kind.score_one).parameters


def _features(x: object) -> dict[Hashable, object]:
    if isinstance(x, float):
        return {0: x}
    if isinstance(x, np.ndarray):
        return x.as_dict() if type(x) is Row else dict(enumerate(x.ravel().tolist()))
    if isinstance(x, (dict, Mapping)):
        return dict(x)
    return dict(enumerate(np.asarray(x, object).ravel().tolist()))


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

    takes_blanks = True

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

    def update(self, x: object, time: object = None) -> None:
        if (score := self.score(x, time)) == score:
            self.statistic = score
        self._drift_detected = bool(score > self.threshold)


@register
class Restarting(base.DriftDetector):
    """Takes a fresh detector after each alarm, for libraries whose flag stays up.

    `template` is a detector to copy, or a class or function that makes one.

    >>> class Sticky:
    ...     drift_detected = False
    ...     def update(self, x):
    ...         self.drift_detected |= x > 3
    >>> detector = Restarting(Sticky)
    >>> [detector.update(x) or detector.drift_detected for x in [0, 9, 0, 9, 9]]
    [False, True, False, True, True]
    """

    def __init__(self, template: Template) -> None:
        super().__init__()
        self.template = template
        self.current = maker(template)(0)
        steps = self.current.steps if isinstance(self.current, Chain) else ()
        if any(step.uses_time for step in steps):
            raise ValueError("put Restarting behind these steps, which follow the stream's clock")
        self._clock: Clock | None = None
        self._takes_time, self._made = False, 0

    @property
    def takes_blanks(self) -> bool:
        return takes_blanks(self.current)

    def use_clock(self, clock: Clock) -> None:
        self._takes_time, self._clock = attach(self.current, clock), clock

    def update(self, x: object, time: object = None) -> None:
        if self._drift_detected:
            self._made += 1
            self.current, self._drift_detected = maker(self.template)(self._made), False
            self.use_clock(self._clock or Clock())
        elif self._clock is None:
            self.use_clock(Clock(timed=time is not None))
        if self._takes_time:
            self.current.update(x, time=time)
        else:
            self.current.update(x)
        self._drift_detected = bool(self.current.drift_detected)


@register
class WarningLevel(base.DriftDetector):
    """Its alarm stands while `detector` warns. A drift counts too, as it can come with no warning.

    >>> from river.drift import binary
    >>> detector = WarningLevel(binary.DDM())
    >>> errors = [0, 0, 0, 1] * 25 + [1] * 30
    >>> [detector.update(x) or detector.drift_detected for x in errors].index(True)
    104
    """

    is_level = True

    def __init__(self, detector: Detector) -> None:
        if not hasattr(detector, "warning_detected"):
            raise TypeError(f"{type(detector).__name__} has no `warning_detected`")
        super().__init__()
        self.detector = detector

    def update(self, x: object) -> None:
        self.detector.update(x)
        self._drift_detected = self.detector.warning_detected or self.detector.drift_detected


@register
class External:
    """Stands for a detector that runs elsewhere, whose alarms come by `Monitor.record`."""

    def __repr__(self) -> str:
        return "External()"
