"""What a user's Python code gets from a sample in which some sensors have no reading.

A scorer gets each sensor's last reading. A detector's `update` cannot be taken back, so it gets
only the readings that the sample has, and passes over the sample if it asks for another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable, ItemsView, Iterator, Mapping, ValuesView
from math import isfinite
from typing import Any

import numpy as np

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.readings import PACE, Readings, is_blank, is_silent, note_reading

_KEPT_TICKS = 64


def has_blank(readings: Collection[Any]) -> bool:
    try:
        if isfinite(sum(readings)):  # this is much quicker than asking each
            return False
    except (TypeError, ValueError, ArithmeticError):
        pass
    return any(map(is_blank, readings))


class Row(np.ndarray):
    """A table's row: a vector that can also be indexed by name, as a dict with no blank key can."""

    places: Mapping[Hashable, int] = {}  # by name
    asked: set[int] | None = None  # if it is a set, it collects the places that are read

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if is_blank(reading := self[self.places[key]]):
                raise KeyError(key)
            return reading
        if self.asked is not None:
            self.asked.update(np.ravel(np.arange(len(self))[key]).tolist())
        return super().__getitem__(key)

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
    """The hold of one stream, for readings of any kind.

    While every sample has every sensor, it keeps just the last sample and some ticks.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, Any] = {}
        self._ticks: deque[int] = deque(maxlen=_KEPT_TICKS)
        self._paces: dict[Hashable, Any] = {}
        self._count = 0

    def held(self, sample: dict[Hashable, Any], tick: int | None, max_gap: int) -> Held | None:
        """Takes a sample, which it may keep. Gives None if that lacks no reading.

        With no tick, gaps are counted in the samples that it is given.
        """
        self._count += 1
        tick = self._count if tick is None else tick
        is_whole = self._last.keys() <= sample.keys() and not has_blank(sample.values())
        if is_whole and not self._paces and len(self._last) in (0, len(sample)):
            self._last = sample
            self._ticks.append(tick)
            return None
        if not self._paces:
            together: Any = [0.0] * PACE
            for earlier in self._ticks:
                note_reading(together, earlier)
            self._paces = {sensor: together.copy() for sensor in self._last}
        for sensor, reading in sample.items():
            # The limit keeps keys that never come again from piling up.
            if not is_blank(reading) and (sensor in self._last or len(self._last) < MAX_FEATURES):
                self._last[sensor] = reading
                note_reading(self._paces.setdefault(sensor, [0.0] * PACE), tick)
        if is_whole:
            return None
        held = {
            sensor: reading
            for sensor, reading in self._last.items()
            if not is_silent(self._paces[sensor], tick, max_gap)
        }
        fresh = {sensor: reading for sensor, reading in sample.items() if not is_blank(reading)}
        return Held(held | fresh, self._paces.keys() | sample.keys())
