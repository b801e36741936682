"""The readings of a stream's sensors, when a sensor is silent, and how they become rows of floats.

A sample is a number, a vector or a dict, and each part of it is a sensor. None, NaN, ±inf or an
absent key is no reading of that sensor.
"""

from __future__ import annotations

import functools
import logging
import zlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from decimal import Decimal
from math import inf, isfinite, nan
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.engine.recursion import exact

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from kmstream.compiled import Bools, Floats, Ints

_NUMBER = Real | Decimal | np.bool_
_WIDTHS = 2**24  # no sample that is let through has this many numbers
_MOST_AWAITED = 256  # keys that a fitted step waits for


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

    def columns(self, sensors: Sequence[Hashable]) -> Floats:
        """The values of these sensors, with NaN for one that the table lacks."""
        if tuple(sensors) == self.sensors:
            return self.values
        places = {sensor: place for place, sensor in enumerate(self.sensors)}
        columns = self.values.take([places.get(sensor, 0) for sensor in sensors], axis=1)
        columns[:, [sensor not in places for sensor in sensors]] = nan
        return columns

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
    """For how many ticks the sensor may go unread. `max_gap` is in ticks, or 0 for none."""
    usual = pace[USUAL_GAP] if pace[USUAL_GAP] else pace[_SILENCE]  # that is its only gap so far
    longest = max(_MISSED_GAPS * usual, float(max_gap))
    return longest if longest else inf


@exact
def is_silent(pace: Floats, tick: int, max_gap: int) -> bool:
    """Whether it has missed ten of its usual gaps, and `max_gap`. One that was never read has."""
    last = last_reading(pace)
    return last < 0 or tick - last > silent_after(pace, max_gap)


def is_blank(reading: object) -> bool:
    if isinstance(reading, float | np.floating):
        return not isfinite(reading)
    return reading is None or type(reading).__name__ == "NAType"  # that is pandas.NA


def has_reading(values: Floats) -> Bools:
    """Which rows of an array have a reading. The first column settles it for most."""
    if not (present := np.isfinite(values[:, 0])).all() and values.shape[1] > 1:
        present[~present] = np.isfinite(values[~present]).any(axis=1)
    return present


def as_rows(samples: Any) -> Floats:
    """Numbers, vectors or dicts as a contiguous array with one row a sample.

    It has a column for each key of any of the dicts, in sorted order.
    """
    try:
        array = np.asarray(samples)
    except ValueError:
        raise ValueError("samples must all have the same number of values") from None
    if array.dtype.kind == "O" and any(isinstance(x, Mapping) for x in array.flat):
        dicts = [x for x in array.flat if isinstance(x, Mapping)]
        keys = _in_order({key for x in dicts for key in x})
        rows = [_cells(x, keys) if isinstance(x, Mapping) else [_number(x)] for x in array.flat]
        return as_rows(rows)
    if array.dtype.kind not in "fiub":
        array = np.reshape([_number(value) for value in array.flat], array.shape)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not 0 < array.shape[1] <= MAX_FEATURES:
        raise ValueError(f"a sample must be a number or a vector of 1 to {MAX_FEATURES} numbers")
    return np.ascontiguousarray(array, np.float64)


def _cells(x: Mapping[Any, Any], keys: Sequence[Hashable]) -> list[float]:
    hint = "; put Column in front"
    return [cell if type(cell) is float else _number(cell, hint) for cell in map(x.get, keys)]


def _number(reading: Any, hint: str = "") -> float:
    if type(reading) is int or isinstance(reading, _NUMBER):
        return float(reading)
    if is_blank(reading):
        return nan
    raise TypeError(f"built-in detectors take numbers or vectors, not {reading!r:.60}{hint}")


def _in_order(keys: Collection[Hashable]) -> tuple[Hashable, ...]:
    return tuple(sorted(keys, key=_rank))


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


def width_of(form: Any) -> Any:
    return form % _WIDTHS


def require_form(earlier: int, form: int) -> None:
    if (had := width_of(earlier)) != (has := width_of(form)):
        raise ValueError(f"this stream's earlier samples had {had} numbers each, not {has}")
    if earlier != form:
        raise ValueError("this stream's earlier samples had other keys")


def _form_of(keys: Sequence[Hashable]) -> int:
    return (1 + zlib.crc32(repr(list(map(_rank, keys))).encode())) * _WIDTHS + len(keys)


RequireWidth = Callable[[int], object]  # raises a ValueError if detectors cannot take so many


class Layout(NamedTuple):
    """Which number of a stream's samples goes where in the rows that built-in detectors get.

    `form` is one number for a vector's length or a dict's keys. It is 0 until the detectors can
    start, and they start afresh when it changes. Formats 1 and 2 stored it without the `keys`.
    """

    form: int = 0
    keys: tuple[Hashable, ...] = ()

    def after(self, x: object, require_width: RequireWidth) -> Layout:
        """The layout once this sample, or these `Readings`, have come. Raises if they do not fit.

        A new key is taken in if the detectors can take one more, and is otherwise left out. A step
        that was fitted on more keys than have come so far waits for the rest.
        """
        if not isinstance(x, Mapping | Readings):
            width = len(x) if isinstance(x, list | tuple) else getattr(x, "size", 1)
            if self.form:
                require_form(self.form, width)
                return self
            require_width(width)
            return Layout(width)
        given = x.sensors if isinstance(x, Readings) else x.keys()
        if not (new := set(given).difference(self.keys)):
            return self
        if isinstance(x, Readings) and self.form == len(given):  # the table goes on from vectors
            return self
        keys = x.sensors if isinstance(x, Readings) and self == Layout() else None
        keys = keys or _in_order([*self.keys, *new])
        if 0 < self.form < _WIDTHS:
            require_form(self.form, _form_of(keys))
        if len(keys) < width_of(self.form):  # the stored keys are not yet known again
            return Layout(self.form, keys)
        if _takes(require_width, len(keys)):
            return Layout(_form_of(keys), keys)
        if self.form:
            _warn(f"built-in detectors leave out {_in_order(new)}, as they can take no more keys")
            return self
        if not any(_takes(require_width, len(keys) + more) for more in range(1, _MOST_AWAITED)):
            require_width(len(keys))
        _warn("built-in detectors wait until a stream has had as many keys as they were fitted on")
        return Layout(0, keys)

    def take(self, x: Any, require_width: RequireWidth) -> tuple[Layout, Floats | None]:
        """The layout after one sample, and its row, or None if that has no reading."""
        if type(x) is np.ndarray and x.shape == (self.form,) and x.dtype == float:
            layout, numbers = self, x
        elif not isinstance(x, Mapping) and not np.isfinite(as_rows([x])).any():
            return self, None  # a missing sample says nothing of the stream's length
        else:
            layout = self.after(x, require_width)
            numbers = layout.rows([x])[0]
        if isfinite(numbers.item(0)) or np.isfinite(numbers).any():
            return layout, numbers
        return layout, None

    def rows(self, samples: Readings | Sequence[Any] | Floats) -> Floats:
        """A row for each sample. They are all NaN while some of the keys are awaited."""
        if self.keys and len(self.keys) != width_of(self.form):
            return np.full((len(samples), 1), nan)
        if isinstance(samples, Readings):
            return samples.columns(self.keys or samples.sensors)
        if self.keys:
            return np.array([_cells(x, self.keys) for x in samples])
        if self.form == 1 and isinstance(samples, list):  # numbers and vectors of one may mix
            samples = list(map(np.ravel, samples))
        return as_rows(samples)


def _takes(require_width: RequireWidth, width: int) -> bool:
    try:
        require_width(width)
    except ValueError:
        return False
    return width <= MAX_FEATURES


@functools.lru_cache(maxsize=256)
def _warn(message: str) -> None:
    """Logs a message once, and not for each sample."""
    logging.getLogger("kmstream").warning(message)
