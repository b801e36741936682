"""Detectors that take vectors too. Their state is an array, and their step is always compiled."""

import math
import zlib
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.builtin.arguments import require_one_number
from kmstream.detectors.builtin.base import Recursive

if TYPE_CHECKING:
    from kmstream.compiled import Floats

_NUMBER = Real | Decimal | np.bool_ | None
_WIDTHS = 2**24  # more than any length that is let through


def as_rows(samples: Any) -> "Floats":
    """Numbers, vectors or dicts as a contiguous array with one row a sample."""
    try:
        array = np.asarray(samples)
        if array.dtype.kind == "O" and any(isinstance(x, Mapping) for x in array.flat):
            array = np.array([_in_order(x) for x in array.flat], object)
            array.shape = len(array), -1
    except ValueError:
        raise ValueError("samples must all have the same number of values") from None
    if array.dtype.kind not in "fiub":
        if odd := [x for x in array.flat if not isinstance(x, _NUMBER)][:1]:
            hint = "; put Column in front" * any(isinstance(x, Mapping) for x in samples)
            raise TypeError(f"built-in detectors take numbers or vectors, not {odd[0]!r:.60}{hint}")
        array = array.astype(np.float64)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not 0 < array.shape[1] <= MAX_FEATURES:
        raise ValueError(f"a sample must be a number or a vector of 1 to {MAX_FEATURES} numbers")
    return np.ascontiguousarray(array, np.float64)


def _in_order(x: object) -> list[object]:
    return [x[key] for key in sorted(x, key=_rank)] if isinstance(x, Mapping) else [x]


def _rank(key: object) -> tuple[bool, object]:
    return (False, key) if isinstance(key, int) else (True, str(key))


def one_number(detector: object, x: object) -> float:
    """For a sample that is no number itself."""
    numbers = as_rows([x])[0]
    require_one_number(type(detector).__name__, len(numbers))
    return float(numbers[0])


def form_of(x: object) -> int:
    """What a stream's samples must have in common: their length, and a dict's keys. Never 0."""
    if not isinstance(x, Mapping):
        return len(x) if isinstance(x, list | tuple) else getattr(x, "size", 1)
    return (1 + zlib.crc32(repr(sorted(map(_rank, x))).encode())) * _WIDTHS + len(x)


def width_of(form: Any) -> Any:
    return form % _WIDTHS


def lacks_keys(earlier: int, form: int) -> bool:
    """Whether a dict has fewer keys than its stream's earlier ones, and so lacks a reading."""
    return min(earlier, form) >= _WIDTHS and bool(width_of(form) < width_of(earlier))


def require_form(earlier: int, form: int) -> None:
    if (had := width_of(earlier)) != (has := width_of(form)):
        raise ValueError(f"this stream's earlier samples had {had} numbers each, not {has}")
    if earlier != form:
        raise ValueError("this stream's earlier samples had other keys")


class VectorDetector(Recursive):
    """On its own, it is a bank of one row. numba is imported at its first sample."""

    def __init__(self, threshold: float) -> None:
        super().__init__(threshold)
        self._bank: Any = None
        self._features = 0  # as `form_of` gives them

    def update(self, x: Any) -> None:
        self._drift_detected = False
        if self._features != 1 or not isinstance(x, float):
            x, form = as_rows([x])[0], form_of(x)
            if not np.isfinite(x).all() or lacks_keys(self._features, form):
                return
            if form != self._features:
                self._start(form)
            x = x if len(x) > 1 else x[0]
        elif not math.isfinite(x):
            return
        self._drift_detected = bool(self._bank.update(0, x, None))
        self.statistic = self._bank.statistic

    def _start(self, form: int) -> None:
        from kmstream.detectors.engine.lanes import LaneBank

        require_form(self._features or form, form)
        features = width_of(form)
        shape, parameters = self.recursion(features)
        alone = shape._replace(slides=False)  # so that `statistic` starts afresh too
        self._bank = LaneBank(alone, {0: (parameters, self.threshold)}, features, False)
        self._bank.open(np.arange(1), 1)
        self._features = form
