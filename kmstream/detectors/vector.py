"""Detectors that take vectors too. Their state is an array, and their step is always compiled."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.detectors.recursion import BuiltIn

if TYPE_CHECKING:
    from kmstream.compiled import Floats

MAX_FEATURES = 1024


def as_rows(samples: Any) -> "Floats":
    """Numbers or vectors as a contiguous array with one row a sample."""
    try:
        array = np.asarray(samples)
    except ValueError:
        raise ValueError("samples must all have the same number of values") from None
    if array.dtype.kind not in "fiub":
        if odd := [x for x in array.flat if isinstance(x, str | bytes | dict | complex)][:1]:
            raise TypeError(f"built-in detectors take numbers or vectors, not {odd[0]!r:.60}")
        array = array.astype(np.float64)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not 0 < array.shape[1] <= MAX_FEATURES:
        raise ValueError(f"a sample must be a number or a vector of 1 to {MAX_FEATURES} numbers")
    return np.ascontiguousarray(array, np.float64)


class VectorDetector(BuiltIn):
    def __init__(self, threshold: float) -> None:
        super().__init__(threshold)
        self._bank: Any = None

    def update(self, x: Any) -> None:
        sample = as_rows([x])[0]
        if self._bank is None:
            from kmstream.detectors.lanes import LaneBank

            shape, parameters = self._recursion(len(sample))
            alone = shape._replace(slides=False)  # so that `statistic` starts afresh too
            self._bank = LaneBank(alone, {0: (parameters, self.threshold)}, len(sample), False)
            self._bank.open(np.arange(1), 1)
            self._features = len(sample)
        if len(sample) != self._features:
            raise ValueError(
                f"earlier samples had {self._features} numbers each, not {len(sample)}"
            )
        self._drift_detected = False
        if np.isfinite(sample).all():
            self._drift_detected = bool(
                self._bank.update(0, sample if len(sample) > 1 else sample[0])
            )
            self.statistic = self._bank.statistic
