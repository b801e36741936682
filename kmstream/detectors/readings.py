"""The readings of a stream's sensors, and when a sensor is silent.

A sample is a number, a vector or a dict, and each part of it is a sensor. None, NaN, ±inf or an
absent key is no reading of that sensor. Built-in detectors read a sample as a row of floats, with
a dict's keys in sorted order.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from decimal import Decimal
from math import inf, isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.engine.recursion import exact

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Floats, Ints

_NUMBER = Real | Decimal | np.bool_ | None
_WIDTHS = 2**24  # no sample that is let through has this many numbers


class Readings:
    """Dict samples in columns: `values` has a row for each sample, and a column for each sensor.

    >>> readings = Readings(["flow", "head"], [[1, 2], [3, None]])
    >>> len(readings), readings[1:].dicts()
    (2, [{'flow': 3.0, 'head': None}])
    """

    def __init__(self, sensors: Sequence[Hashable], values: ArrayLike) -> None:
        self.sensors = tuple(sensors)
        self.values: Floats = np.ascontiguousarray(values, np.float64)
        if self.values.shape[1:] != (len(self.sensors),) or not self.sensors:
            raise ValueError("values must have a row for each sample and a column for each sensor")
        if len(set(self.sensors)) < len(self.sensors):
            raise ValueError(f"two sensors have the same name in {self.sensors!r:.80}")

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, samples: slice | Ints) -> Readings:
        return Readings(self.sensors, self.values[samples])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype, copy=copy)

    def dicts(self) -> list[dict[Hashable, float | None]]:
        cells = self.values.astype(object)
        cells[~np.isfinite(self.values)] = None
        return [dict(zip(self.sensors, row, strict=True)) for row in cells.tolist()]


# A sensor's pace is PACE floats, which are zeros until its first reading. They are the tick after
# its last reading, its usual gap, its last silence, and the ticks from that to the last reading.
_AFTER_HIGH, _AFTER_LOW, USUAL_GAP, _SILENCE, _SINCE_SILENCE, PACE = range(6)
_HALF = 2**32  # a float cannot hold a tick, so it is kept in two halves
_MISSED_GAPS = 10


@exact
def last_reading(pace: Floats) -> int:
    """The tick of the sensor's last reading, or -1 if it has had none."""
    return int(pace[_AFTER_HIGH]) * _HALF + int(pace[_AFTER_LOW]) - 1


@exact
def note_reading(pace: Floats, tick: int) -> None:
    """Learns the usual gap, as a running mean in which a short gap has as little weight as length.

    So a burst hardly moves it. A silence does not move it at all, unless another follows almost at
    once: then the sensor has slowed down, or it sends in bursts.
    """
    last, usual = last_reading(pace), pace[USUAL_GAP]
    pace[_AFTER_HIGH], pace[_AFTER_LOW] = (tick + 1) // _HALF, (tick + 1) % _HALF
    gap = float(tick - last)
    if last < 0 or gap <= 0:
        return
    if gap > _MISSED_GAPS * usual:
        shorter = min(gap, pace[_SILENCE])
        if 4 * pace[_SINCE_SILENCE] <= shorter:
            pace[USUAL_GAP] = max(shorter, usual)
        pace[_SILENCE], pace[_SINCE_SILENCE] = gap, 0.0
        return
    pace[_SINCE_SILENCE] += gap
    if gap != usual:
        pace[USUAL_GAP] += (min(gap, 2 * usual) - usual) * min(gap / usual, 1.0) / 8


@exact
def silent_after(pace: Floats, max_gap: int) -> float:
    """For how many ticks the sensor may go unread. `max_gap` is in ticks, and 0 if there is none."""
    usual = pace[USUAL_GAP] if pace[USUAL_GAP] else pace[_SILENCE]  # that is its only gap so far
    longest = max(_MISSED_GAPS * usual, float(max_gap))
    return longest if longest else inf


@exact
def is_silent(pace: Floats, tick: int, max_gap: int) -> bool:
    """Whether it has missed ten of its usual gaps, and `max_gap`. One that was never read has."""
    last = last_reading(pace)
    return last < 0 or tick - last > silent_after(pace, max_gap)


def as_rows(samples: Any) -> Floats:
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

    def copy(self) -> Incomplete:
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
