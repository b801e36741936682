from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import Running
from kmstream.detectors.steps.kinds import PythonStep
from kmstream.detectors.timing import Clock

if TYPE_CHECKING:
    from kmstream.compiled import Floats


@register
class Column(PythonStep):
    """One part of a vector, counted from 0, or of a dict. A list of keys gives a vector.

    >>> Column(["b", "a"]).apply([{"a": 1, "b": 2, "note": "text"}])
    array([[2., 1.]])
    """

    def __init__(self, key: Hashable | Sequence[Hashable]) -> None:
        given = key.tolist() if isinstance(key, np.ndarray | np.generic) else key
        each = given if isinstance(given, list | tuple) else [given]
        self.keys = [it for it in each if isinstance(it, str | int)]
        if not 0 < len(self.keys) == len(each):
            raise TypeError(f"key must be a name, an index or a list of those, not {key!r:.60}")
        self.key, self.width = given, len(self.keys)

    def start(self, clock: Clock) -> Running:
        return self._pick

    def _pick(self, x: object, tick: int | None) -> float | Floats | None:
        parts = x if isinstance(x, Mapping) else np.atleast_1d(np.asarray(x))
        try:
            found = [math.nan if parts[key] is None else float(parts[key]) for key in self.keys]
        except KeyError:  # the dict has no reading there
            return None
        except IndexError:
            raise LookupError(f"the sample has no column {self.key!r}") from None
        if not all(map(math.isfinite, found)):
            return None
        return np.array(found) if self.width > 1 else found[0]

    def at_once(self, values: object) -> Floats | None:
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f":
            count = values.shape[1]
            places = [key for key in self.keys if isinstance(key, int) and -count <= key < count]
            if places == self.keys:
                return values.take(places, axis=1).astype(np.float64, copy=False)
        return None
