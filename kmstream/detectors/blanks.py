"""What a user's Python code gets from a sample in which some sensors have no reading.

A scorer gets each sensor's last reading. A detector's `update` cannot be taken back, so it gets
only the readings that the sample has, and passes over the sample if it asks for another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, ItemsView, Iterator, Mapping, ValuesView
from math import isfinite
from typing import Any

import numpy as np

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.readings import PACE, Readings, is_blank, is_silent, note_reading

_KEPT_TIMES = 64


def has_blank(readings: Collection[Any]) -> bool:
    try:
        if isfinite(sum(readings, 0.0)):  # this is much quicker than asking each
            return False
    except (TypeError, ValueError, ArithmeticError):
        pass
    return any(map(is_blank, readings))


def is_missing(x: object) -> bool:
    """Whether the sample has no reading at all."""
    if type(x) is float:
        return not isfinite(x)
    readings = x.values() if isinstance(x, Mapping) else np.ravel(np.asarray(x, object))
    return all(map(is_blank, readings))


def keys_with_readings(x: Mapping[Hashable, Any]) -> tuple[Hashable, ...]:
    # Only a finite float less itself is 0, and that test is much quicker than the call.
    for y in x.values():
        if (type(y) is not float or y - y) and is_blank(y):
            break
    else:
        return tuple(x)
    return tuple([k for k, y in x.items() if (type(y) is float and y - y == 0) or not is_blank(y)])


class Row(np.ndarray):
    """A table's row: a vector that can also be indexed by name, as a dict with no blank key can."""

    places: Mapping[Hashable, int] = {}  # by name
    asked: set[int] | None = None  # if it is a set, it collects the places that are read

    def __getitem__(self, key: Any) -> Any:
        place = self.places[key] if isinstance(key, str) else key
        if self.asked is not None:
            self.asked.update(np.ravel(np.arange(len(self))[place]).tolist())
        reading = np.ndarray.__getitem__(self, place)
        if place is not key and not isfinite(reading):
            raise KeyError(key)
        return reading

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from a row is a plain array or number."""
        return array.view(np.ndarray) if array.ndim else array.view(np.ndarray)[()]

    def as_dict(self) -> dict[Hashable, object]:
        return dict(zip(self.places or range(len(self)), self.tolist(), strict=True))


def as_list(values: Any) -> list[Any]:
    """Samples as Python code gets them. Each vector is a copy, which it may keep or change."""
    if isinstance(values, Readings):
        places = {sensor: place for place, sensor in enumerate(values.sensors)}
        rows = [row.view(Row) for row in values.values.copy()]
        for row in rows:
            row.places = places
        return rows
    if isinstance(values, np.ndarray):
        values = values.tolist() if values.ndim == 1 else list(values.copy())
    return values  # type: ignore[no-any-return]


class _ReadByKey(dict[Hashable, Any]):
    """A dict in which every way to read a value goes through `__getitem__`."""

    def __iter__(self) -> Iterator[Hashable]:  # without it, `dict(x)` would not call `__getitem__`
        return super().__iter__()

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)

    def items(self) -> ItemsView[Hashable, Any]:  # type: ignore[override]
        return ItemsView(self)


class Incomplete(_ReadByKey):
    """A sample with blank keys. Every way to read one raises, so that no blank passes for data."""

    def __getitem__(self, key: Hashable) -> Any:
        if is_blank(reading := super().__getitem__(key)):
            raise KeyError(key)
        return reading

    def __contains__(self, key: object) -> bool:
        return not is_blank(super().get(key))

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self[key] if super().__contains__(key) else default

    def copy(self) -> Incomplete:
        return Incomplete(dict.items(self))

    def __reduce__(self) -> tuple[object, ...]:
        return Incomplete, (list(dict.items(self)),)


def takes_blanks(detector: object) -> bool:
    """Whether the detector holds readings itself, as chains and thresholds do."""
    return getattr(detector, "takes_blanks", False)


def guarded(x: object) -> object:
    """The sample for a detector that takes no blanks, or None if it must pass over it."""
    if isinstance(x, np.ndarray | list | tuple):
        return None if has_blank(np.ravel(x).tolist() if isinstance(x, np.ndarray) else x) else x
    if isinstance(x, Mapping) and type(x) is not Incomplete and has_blank(x.values()):
        return Incomplete(x)
    return x


def is_lack_of_reading(error: BaseException, x: object) -> bool:
    """Whether Python code raised because it asked the sample for a key that has no reading."""
    if isinstance(x, Row):
        x = Incomplete(x.as_dict())
    if not (isinstance(error, KeyError) and isinstance(x, Mapping) and len(error.args) == 1):
        return False
    (key,) = error.args
    if not any(isinstance(key, str) == isinstance(known, str) for known in x):
        return False
    # Code that fails to look a reading up, as in `limits[x["mode"]]`, is itself at fault.
    texts = [x[known] for known in x if known in x and isinstance(x[known], str)]
    return isinstance(key, Hashable) and key not in x and key not in texts


def feed(detector: Any, x: object, time: float | None) -> bool:
    """Gives a detector a sample. Returns False if it wanted a reading that the sample lacks."""
    # Asking whether it is a number is much quicker than looking for blanks.
    if not (isinstance(x, (int, float)) or takes_blanks(detector)) and (x := guarded(x)) is None:
        return False
    try:
        if time is None:
            detector.update(x)
        else:
            detector.update(x, time=time)
    except KeyError as error:
        if not is_lack_of_reading(error, x):
            raise
        return False
    return True


class Held(_ReadByKey):
    """The last reading of each sensor that is not silent. It notes which are asked for."""

    def __init__(self, readings: Mapping[Hashable, Any], silent: Collection[Hashable]) -> None:
        super().__init__(readings)
        self._silent = silent
        self.asked: set[Hashable] = set()

    def __getitem__(self, key: Hashable) -> Any:
        self.asked.add(key)
        return super().__getitem__(key)

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self[key] if key in self or key in self._silent else default

    def copy(self) -> Held:
        twin = Held(dict(dict.items(self)), self._silent)
        twin.asked = self.asked
        return twin


class LastReadings:
    """The hold of one stream, for readings of any kind. `tick_of` turns a time into a tick.

    While every sample has every sensor, it keeps just the last sample and the latest times. With
    no times, gaps are counted in the samples that it is given.
    """

    def __init__(self, tick_of: Callable[[Any], int]) -> None:
        self._tick_of, self._count = tick_of, 0
        self._whole: Any = None  # the last such sample: a dict, or a vector's list
        self._names: Mapping[Hashable, int] = {}  # those of a table's row
        self._times: deque[object] = deque(maxlen=_KEPT_TIMES)
        self._is_named = False
        self._last: dict[Hashable, Any] = {}
        self._paces: dict[Hashable, Any] = {}

    def takes_whole(self, x: Any, time: object) -> bool:
        """Takes a sample if it and all before it lack no reading. This is the quick way."""
        if self._paces:
            return False
        if isinstance(x, np.ndarray):
            whole = readings = x.tolist() if x.ndim == 1 else x.ravel().tolist()
            fits = type(self._whole) is list and len(whole) == len(self._whole)
        elif isinstance(x, (dict, Mapping)):
            readings = (whole := dict(x)).values()
            fits = type(self._whole) is dict and whole.keys() == self._whole.keys()
        else:
            return False
        if not (fits or self._whole is None) or has_blank(readings):
            return False
        if type(x) is Row:
            self._names = x.places
        self._whole = whole
        self._times.append(time)
        return True

    def held(
        self, sample: Mapping[Hashable, Any], is_named: bool, time: object, max_gap: int
    ) -> Held | None:
        """Takes any other sample. Gives None if that has a reading of every sensor."""
        if self._whole is not None:
            self._part_ways()
        if is_named != self._is_named:  # a vector's places are not a dict's sensors
            self._last, self._paces, self._is_named = {}, {}, is_named
        tick = self._tick(time)
        fresh = {sensor: reading for sensor, reading in sample.items() if not is_blank(reading)}
        for sensor, reading in fresh.items():
            # The limit keeps keys that never come again from piling up.
            if sensor in self._last or len(self._last) < MAX_FEATURES:
                self._last[sensor] = reading
                note_reading(self._paces.setdefault(sensor, [0.0] * PACE), tick)
        if len(fresh) == len(sample) and self._last.keys() <= fresh.keys():
            return None
        held = {
            sensor: reading
            for sensor, reading in self._last.items()
            if not is_silent(self._paces[sensor], tick, max_gap)
        }
        return Held(held | fresh, self._last.keys() | sample.keys())

    def _part_ways(self) -> None:
        """Gives each sensor a pace of its own, which starts as the one that they had together."""
        whole, self._whole = self._whole, None
        self._is_named = bool(self._names) or isinstance(whole, dict)
        if isinstance(whole, list):
            whole = dict(zip(self._names or range(len(whole)), whole, strict=True))
        together: Any = [0.0] * PACE
        while self._times:
            note_reading(together, self._tick(self._times.popleft()))
        self._last, self._paces = whole, {sensor: together.copy() for sensor in whole}

    def _tick(self, time: object) -> int:
        self._count += 1
        return self._count if time is None else self._tick_of(time)
