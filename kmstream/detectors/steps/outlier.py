"""Anyone's model in the style of scikit-learn or PyOD, as a step. Neither library is imported.

The fitted model is kept as the bytes of its pickle. Some models change their own attributes as they
score, and the step's identity must not change with them.
"""

from __future__ import annotations

import copy
import hashlib
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kmstream import pickles
from kmstream.caching import cached_property
from kmstream.detectors.engine.recursion import Transform, exact
from kmstream.detectors.readings import as_rows
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import CompiledStep, PythonStep, Running, Step, Stretch
from kmstream.detectors.steps.distances import T2
from kmstream.detectors.timing import Clock
from kmstream.detectors.wild import without_wild

if TYPE_CHECKING:
    from kmstream.compiled import Floats

log = logging.getLogger("kmstream")

_LEAST_ROWS, _MOST_ROWS = 10, 10_000  # to fit on. A kernel's cost grows with the square of them.
_FEW_ROWS = 1000  # to fit a model on that reads them all again for each sample
_EXAMPLES, _PROBES = 256, 16  # normal rows that are kept; rows that test for effects of the batch
_BATCH = 8192  # rows that a model gets at once, which bounds its memory
_ROUNDING = 1e-4  # of the scores' spread
_LARGEST_READING = 1e30  # Trees refuse a number that float32 cannot hold.

Memory = dict[bytes, "Floats"]  # scores, by the digest of a model and a batch
_memory: ContextVar[Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(memory: Memory) -> Iterator[None]:
    """Meanwhile no `Outlier` scores a batch that this memory has seen it score."""
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def is_estimator(value: object) -> bool:
    """Whether this object or class is in the style of scikit-learn, and is no detector or step."""
    is_ours = any(hasattr(value, name) for name in ("update", "score_one", "parts"))
    return hasattr(value, "fit") and not is_ours


def sensors_of(estimator: object) -> list[str]:
    """The names of the columns, if it was fitted on a data frame."""
    return list(map(str, getattr(estimator, "feature_names_in_", ())))


@exact
def latest(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    for k in range(len(x)):
        out[k] = x[k]


@register
class Latest(CompiledStep):
    """Each sensor's last reading, or NaN once it is later than it has lately been.

    >>> Latest().apply([[1, 5], [2, None]])
    array([[1., 5.],
           [2., 5.]])
    """

    grace = T2.grace

    def transform(self, features: int, clock: Clock) -> Transform:
        return Transform(latest, (), 0, features)


@register
class Outlier(PythonStep):
    """How odd a sample is to a model: 0 at the median of normal samples, and about 1 for most.

    `estimator` has `fit`, and `score_samples` or `decision_function`. The step's own `fit` fits a
    copy of it, unless it is fitted already. A blank is filled in from the nearest normal sample.
    `sensors` names the columns, for an estimator that takes only data frames.

    >>> class Gaussian:
    ...     def fit(self, rows):
    ...         self.mean_ = rows.mean(axis=0)
    ...     def score_samples(self, rows):
    ...         return -((rows - self.mean_) ** 2).sum(axis=1)
    >>> fitted = Outlier(Gaussian()).fit(np.tile([-2, -1, 0, 1, 2], 10))
    >>> fitted.apply([1, 2, -5]).ravel()
    array([0., 1., 8.])
    """

    width = 1

    def __init__(self, estimator: object, sensors: Sequence[str] = (), model: Any = None) -> None:
        if model is None:
            _require_scores(estimator)
        elif not isinstance(model, np.ndarray):  # So no JSON file can smuggle a pickle in.
            raise TypeError("only `fit` makes an Outlier's model")
        self.estimator, self.sensors, self.model = estimator, tuple(sensors), model

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.estimator, self.sensors, self.model)

    @cached_property
    def _fitted(self) -> _Fitted:
        fitted: _Fitted = pickles.loads(self.model.tobytes())
        return fitted

    def check(self, clock: Clock) -> None:
        if self.model is None:
            raise ValueError("Outlier cannot learn as it goes: fit it on normal samples first")
        self._fitted  # noqa: B018  A library that is missing shows now, and not at each sample.

    def start(self, clock: Clock) -> Running:
        self.check(clock)
        return self._score_one

    def _score_one(self, x: object, tick: int | None) -> float | None:
        score = self._fitted.scores(as_rows([x])).item()
        return score if score == score else None

    def at_once(self, values: object) -> Floats | None:
        try:
            rows = as_rows(values)
            if (memory := _memory.get()) is None:
                return self._fitted.scores(rows)[:, None]
            key = hashlib.sha256(self.model).digest() + hashlib.sha256(rows.data).digest()
            if key not in memory:
                memory[key] = self._fitted.scores(rows)[:, None]
            return memory[key]
        except Exception:  # Taken one by one, the samples show on which stream it fails.
            return None

    def learned(self, stretches: Sequence[Stretch], clock: Clock) -> Step:
        if self.model is not None:
            return self
        parts = [as_rows(values) for values, ticks in stretches if len(ticks)]
        rows = without_wild(np.vstack(parts)) if parts else np.zeros((0, 1))
        rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows) < _LEAST_ROWS:
            raise ValueError(f"only {len(rows)} normal samples have a reading of every sensor")
        if (pickled := pickles.dumps(_fit(self.estimator, rows, self.sensors))) is None:
            raise ValueError("the fitted model cannot be pickled")
        return Outlier(type(self.estimator), model=np.frombuffer(pickled, np.uint8))


@dataclass(frozen=True)
class _Fitted:
    estimator: Any
    examples: Floats  # of normal rows
    is_by_row: bool = False  # whether its score of a row depends on the rest of the batch
    median: float = 0
    spread: float = 1

    def scores(self, rows: Floats) -> Floats:
        """NaN for a row with no reading. An infinite score must not pass for a missing one."""
        if (had := self.examples.shape[1]) != rows.shape[1]:
            raise ValueError(f"the model was fitted on {had} sensors, not {rows.shape[1]}")
        present = np.flatnonzero(np.isfinite(rows).any(axis=1))
        scores, size = np.full(len(rows), np.nan), 1 if self.is_by_row else _BATCH
        for first in range(0, len(present), size):
            batch = present[first : first + size]
            scores[batch] = _oddness(self.estimator, self._filled(rows[batch]))
        with np.errstate(over="ignore"):
            scores = (scores - self.median) / self.spread
        return np.asarray(scores.clip(-sys.float_info.max, sys.float_info.max))

    def _filled(self, rows: Floats) -> Floats:
        """A sensor's usual value would not do for a blank, as it may be at odds with the others."""
        is_blank = ~np.isfinite(rows)
        rows = rows.clip(-_LARGEST_READING, _LARGEST_READING)
        if not len(gappy := np.flatnonzero(is_blank.any(axis=1))):
            return rows
        distances = np.zeros((len(gappy), len(self.examples)))
        for sensor, examples in enumerate(self.examples.T):
            squares = ((rows[gappy, sensor, None] - examples) / (examples.std() or np.inf)) ** 2
            distances += np.where(is_blank[gappy, sensor, None], 0, squares)
        nearest = self.examples[distances.argmin(axis=1)]
        rows[gappy] = np.where(is_blank[gappy], nearest, rows[gappy])
        return rows


def _fit(given: object, rows: Floats, sensors: Sequence[str]) -> _Fitted:
    fitted = _Fitted(_trained(given, _some(rows, _MOST_ROWS), sensors), _some(rows, _EXAMPLES))
    probes = _some(rows, _PROBES)
    together, again = fitted.scores(probes), fitted.scores(probes)
    if not np.isfinite(together).any():
        raise ValueError("it gives normal samples no finite score")
    rounding = _ROUNDING * np.ptp(together[np.isfinite(together)]) + 1e-12
    if not np.allclose(together, again, 0, rounding, equal_nan=True):
        raise ValueError("it scores a sample differently each time, so no run could be repeated")
    alone = replace(fitted, is_by_row=True).scores(probes)
    if not np.allclose(together, alone, 0, rounding, equal_nan=True):
        log.warning(
            "%s's score of a sample depends on the rest of the batch. So that it alarms as it "
            "would live, it gets one sample at a time, which is slow.",
            type(given).__name__,
        )
        estimator = _trained(given, _some(rows, _FEW_ROWS), sensors)
        fitted = replace(fitted, estimator=estimator, is_by_row=True)
    scores = fitted.scores(fitted.examples)
    median, high, highest = np.nanquantile(scores, [0.5, 0.85, 1]).tolist()
    if np.median(fitted.scores(probes + 10 * np.ptp(fitted.examples, axis=0))) < median:
        log.warning(
            "%s takes far-out samples for more normal than usual ones. Is its sign right? Outside "
            "PyOD, a score must be lower for an outlier.",
            type(given).__name__,
        )
    return replace(fitted, median=median, spread=high - median or highest - median or 1)


def _some(rows: Floats, most: int) -> Floats:
    """They are drawn at random, as every so many could all be of one phase of a cycle."""
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]


def _trained(given: object, rows: Floats, sensors: Sequence[str]) -> object:
    """A fitted copy. A seed that was left open is set, so that a search can be repeated."""
    estimator: Any = copy.deepcopy(given)
    if is_fitted(estimator):
        return estimator
    if hasattr(estimator, "get_params"):
        unset = [name for name, value in estimator.get_params().items() if value is None]
        estimator.set_params(**{name: 0 for name in unset if name.endswith("random_state")})
    try:
        estimator.fit(rows)
    except Exception:  # A pipeline may pick its columns by name.
        if not sensors or _last_part(estimator) is estimator:
            raise
        estimator.fit(_frame(rows, sensors))
    return estimator


def _frame(rows: Floats, sensors: Sequence[str]) -> object:
    import pandas  # Only a model that knows its columns by name needs it.

    return pandas.DataFrame(rows, columns=list(sensors))


def is_fitted(estimator: object) -> bool:
    """By convention, the name of what a model has learned ends in an underscore."""
    model = _last_part(estimator)
    learned = [name for name, value in vars(model).items() if value is not None]
    if _is_pyod(model):  # Some of these set such names as they are made.
        return "decision_scores_" in learned
    return any(name.endswith("_") and not name.startswith("_") for name in learned)


def _last_part(estimator: Any) -> Any:
    """The model at the end of a pipeline, or else the estimator itself."""
    steps = getattr(estimator, "steps", None)
    return _last_part(steps[-1][1]) if isinstance(steps, list) else estimator


def _is_pyod(model: object) -> bool:
    is_theirs = any(kind.__module__.startswith("pyod.") for kind in type(model).__mro__)
    return is_theirs or hasattr(model, "decision_scores_")


def _require_scores(estimator: Any) -> None:
    model = _last_part(estimator)
    name = type(model).__name__
    if isinstance(estimator, type):
        raise ValueError(f"give an instance, such as {estimator.__name__}()")
    if getattr(model, "novelty", True) is False:
        raise ValueError(f"{name} needs novelty=True, to score samples that it was not fitted on")
    if any(kind.__name__ == "ClassifierMixin" for kind in type(model).__mro__):
        raise ValueError(f"{name} is a classifier; give a model that learns from normal samples")
    if not (hasattr(model, "score_samples") or hasattr(model, "decision_function")):
        raise ValueError(f"{name} gives no scores: it has no score_samples or decision_function")


def _oddness(estimator: Any, rows: Floats) -> Floats:
    """PyOD's scores are higher for an outlier, and both kinds of scikit-learn's are lower."""
    table = _frame(rows, sensors) if (sensors := sensors_of(estimator)) else rows
    if _is_pyod(_last_part(estimator)):
        scores = np.asarray(estimator.decision_function(table), float)
    else:
        method = getattr(estimator, "score_samples", None) or estimator.decision_function
        scores = -np.asarray(method(table), float)
    if scores.size != len(rows):
        raise ValueError(f"it must give one score a sample, not {scores.size // len(rows)}")
    return scores.ravel()
