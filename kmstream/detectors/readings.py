"""Dict samples with no reading under some keys: the key is absent, or holds None, NaN or ±inf.

Python code that asks for such a key gets a KeyError, and that detector passes over the sample.
"""

from collections.abc import Hashable, ItemsView, Iterator, Mapping, ValuesView
from math import isfinite
from typing import Any

import numpy as np


def is_blank(reading: object) -> bool:
    if isinstance(reading, float | np.floating):
        return not isfinite(reading)
    return reading is None or type(reading).__name__ == "NAType"  # pandas.NA


class Incomplete(dict[Hashable, Any]):
    """A sample with blank keys. Every way to their values raises, so that none passes for data."""

    def __getitem__(self, key: Hashable) -> Any:
        if is_blank(reading := super().__getitem__(key)):
            raise KeyError(key)
        return reading

    def __contains__(self, key: object) -> bool:
        return not is_blank(super().get(key))

    def __iter__(self) -> Iterator[Hashable]:  # without it, `dict(x)` would not call `__getitem__`
        return super().__iter__()

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self[key] if super().__contains__(key) else default

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)

    def items(self) -> ItemsView[Hashable, Any]:  # type: ignore[override]
        return ItemsView(self)

    def copy(self) -> "Incomplete":
        return Incomplete(super().items())

    def __reduce__(self) -> tuple[object, ...]:
        return Incomplete, (list(super().items()),)


def guarded(x: object) -> object:
    """The sample as detectors get it."""
    if isinstance(x, Mapping) and type(x) is not Incomplete and any(map(is_blank, x.values())):
        return Incomplete(x)
    return x


def is_lack_of_reading(error: BaseException, x: object) -> bool:
    """Whether a detector raised because it asked the sample for a key that has no reading."""
    if not (isinstance(error, KeyError) and isinstance(x, Mapping) and len(error.args) == 1):
        return False
    (key,) = error.args
    if not any(isinstance(key, str) == isinstance(known, str) for known in x):
        return False
    # One that looks up a reading, as in `limits[x["mode"]]`, has a fault of its own.
    texts = [x[known] for known in x if known in x and isinstance(x[known], str)]
    return isinstance(key, Hashable) and key not in x and key not in texts
