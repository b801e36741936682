"""One way to ask any scorer for its score."""

import copy
import functools
import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from kmstream.detectors.templates import is_used

_WHOLE = ()  # in place of a feature


class Scoring:
    """`scorer` is a function of one sample, or an object with `score_one` and `learn_one`.

    Such an object is left as it is: a copy goes on from what it has learned.
    """

    def __init__(self, scorer: Any) -> None:
        self._learns = hasattr(scorer, "score_one")
        if inspect.isclass(scorer) and self._learns:
            raise TypeError(f"scorer must be an instance, such as {scorer.__name__}()")
        if not (self._learns or callable(scorer)):
            raise TypeError(f"scorer must be a function or have score_one, not {scorer!r}")
        self.scorer = scorer
        filtered = getattr(scorer, "anomaly_detector", scorer)
        self._takes_target = self._learns and _takes_target(type(filtered))  # type: ignore[arg-type]
        self._by_feature: dict[Hashable, object] = {}

    def score(self, x: object) -> float:
        if not self._learns:
            return float(self.scorer(x))
        if not self._takes_target:
            return _score_then_learn(self._own(_WHOLE), _features(x))
        if isinstance(x, float | int) or np.isscalar(x):
            return _score_then_learn(self._own(_WHOLE), {}, x)
        if isinstance(x, Mapping):  # a blank key costs the others nothing
            x = {key: x[key] for key in x if key in x}
        return max(_score_then_learn(self._own(k), {}, y) for k, y in _features(x).items())

    def _own(self, feature: Hashable) -> object:
        if feature not in self._by_feature:
            self._by_feature[feature] = _copy(self.scorer)
        return self._by_feature[feature]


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
    return dict(x) if isinstance(x, Mapping) else dict(enumerate(np.asarray(x).ravel().tolist()))


def _score_then_learn(scorer: Any, *sample: object) -> float:
    score = float(scorer.score_one(*sample))
    if hasattr(scorer, "learn_one"):
        scorer.learn_one(*sample)
    return score
