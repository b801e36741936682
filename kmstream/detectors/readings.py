"""How detectors read samples.

Built-in detectors read a number, a vector or a dict as a row of floats. A dict has no reading under
a key that is absent, or holds None, NaN or ±inf. Python code that asks for such a key gets a
KeyError, and that detector passes over the sample.
"""

import zlib
from collections.abc import Hashable, ItemsView, Iterator, Mapping, ValuesView
from decimal import Decimal
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.capacity import MAX_FEATURES

if TYPE_CHECKING:
    from kmstream.compiled import Floats

_NUMBER = Real | Decimal | np.bool_ | None
_WIDTHS = 2**24  # no sample that is let through has this many numbers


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
        if odd := [value for value in array.flat if not isinstance(value, _NUMBER)]:
            hint = "; put Column in front" if any(isinstance(x, Mapping) for x in samples) else ""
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
    """The one number in a vector or dict, for a detector that takes no more."""
    numbers = as_rows([x])[0]
    require_one_number(type(detector).__name__, len(numbers))
    return float(numbers[0])


def require_one_number(detector: str, features: int) -> None:
    if features != 1:
        raise ValueError(
            f"{detector} takes one number a sample, not {features}; put a step such as Column "
            "in front of it, or use NPFocus or Window"
        )


def form_of(x: object) -> int:
    """One number for what a stream's samples must have in common: a length, and a dict's keys."""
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


def is_blank(reading: object) -> bool:
    if isinstance(reading, float | np.floating):
        return not isfinite(reading)
    return reading is None or type(reading).__name__ == "NAType"  # that is pandas.NA


class Incomplete(dict[Hashable, Any]):
    """A sample with blank keys. Every way to read one raises, so that no blank passes for data."""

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
    """The sample as detectors get it: an `Incomplete` if it is a dict with blank keys."""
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
    # A detector that fails to look a reading up, as in `limits[x["mode"]]`, is itself at fault.
    texts = [x[known] for known in x if known in x and isinstance(x[known], str)]
    return isinstance(key, Hashable) and key not in x and key not in texts
