"""Reads samples as users give them: their values, their streams' names, and their places."""

import struct
from collections.abc import Callable, Iterator, Mapping
from math import isfinite
from numbers import Number
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Floats, Ints, inlined, kernel
from kmstream.detectors.readings import Readings, has_reading, is_blank
from kmstream.monitor.rows import Name
from kmstream.runs import clock

Sample = float | NDArray[np.float64] | Mapping[Any, Any]
Values = NDArray[Any] | list[Any]  # numbers, or a row for each vector; or any samples
AnyValues = Values | Readings

V = TypeVar("V", list[Any], NDArray[Any], Values, AnyValues)

_FLOAT = np.dtype(np.float64)
_MANY = 50_000  # samples, from which a second kernel is worth its compiling


class AnyColumn(Protocol):
    """A list, an array, or a column of pandas, polars or Arrow."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: Any, /) -> Any: ...


Table = Readings | Mapping[Any, AnyColumn]  # A data frame is one too, but is typed as a column.


class SampleColumns(NamedTuple):
    """Samples that have been read, and can be taken."""

    names: list[Any]
    codes: Ints | None  # each sample's place in `names`; None if there is a name for each
    values: AnyValues
    present: Bools
    ticks: Ints  # empty if the samples have no times or indices
    running: Bools | None = None  # if the caller has judged the condition

    def spread(self, by_name: Ints) -> Ints:
        """Turns a number for each name into a number for each sample."""
        return by_name if self.codes is None else by_name.take(self.codes)

    def first_of(self, name: Name) -> int:
        """Gives the index of a stream's first sample."""
        code = self.names.index(name)
        return code if self.codes is None else int(np.argmax(self.codes == code))

    def streams(self, indices: Ints) -> list[Name]:
        return selected(self.names, indices if self.codes is None else self.codes[indices])

    def take(self, indices: Ints) -> "SampleColumns":
        """Gives the samples at these indices, which must rise and must not be empty."""
        first, stop = int(indices[0]), int(indices[-1]) + 1
        which = slice(first, stop) if stop - first == len(indices) else indices
        if self.codes is None:
            names, codes = selected(self.names, which), None
        else:
            used, codes = distinct(self.codes[which])
            names = selected(self.names, used)
        ticks = self.ticks[which] if len(self.ticks) else self.ticks
        running = None if self.running is None else self.running[which]
        values = selected(self.values, which)
        return SampleColumns(names, codes, values, self.present[which], ticks, running)


class NumberedSamples(NamedTuple):
    """Samples that a monitor has just taken, for whoever keeps them."""

    first: int  # how many it took before them
    serials: Ints  # of their streams
    names: Callable[[Ints], list[Name]]  # gives the names of the streams of some of them
    places: Ints  # indices, or epoch microseconds
    values: Values


def selected(values: V, which: slice | Ints) -> V:
    if isinstance(values, list) and not isinstance(which, slice):
        return [values[index] for index in which.tolist()]
    return values[which]


def read_samples(
    streams: Name | AnyColumn,
    values: AnyColumn | Table,
    times: AnyColumn | None,
    indices: AnyColumn | None,
    timed: bool,
) -> SampleColumns:
    samples, present = read_values(values)
    places, misfit = (times, indices) if timed else (indices, times)
    if misfit is not None:
        raise ValueError('samples carry times with clock="time", and indices without')
    ticks = np.zeros(0, np.int64)
    if places is not None or (timed and len(samples)):
        ticks = clock.time_ticks(places) if timed else clock.index_ticks(places)
        if len(ticks) != len(samples):
            raise ValueError(f"there are {len(ticks)} times or indices for {len(samples)} samples")
    names, codes = read_names(streams, len(samples))
    if codes is not None and None in names:
        raise ValueError(f"sample {np.argmax(codes == names.index(None))} has no stream name")
    return SampleColumns(names, codes, samples, present, ticks)


# Values


def sample(x: object) -> Sample | None:
    """Gives a number, a float vector or a dict, or None if the sample is missing.

    It is missing if it has no reading at all.
    """
    if isinstance(x, float):
        return float(x) if isfinite(x) else None
    if isinstance(x, int):
        return x
    if type(x) is np.ndarray and x.dtype is _FLOAT and x.ndim == 1 and len(x):
        return x.copy() if isfinite(x.item(0)) or np.count_nonzero(np.isfinite(x)) else None
    if isinstance(x, (dict, Mapping)):  # a dict is much quicker to tell
        return None if _is_empty(x) else x
    if isinstance(x, np.bool_ | np.integer):
        return cast(int, x.item())
    if is_blank(x):
        return None
    if np.ma.is_masked(x):
        return sample(np.ma.filled(np.ma.asarray(x, float), np.nan))
    array = np.asarray(x)
    if array.dtype.kind == "O" and all(isinstance(n, Number) or is_blank(n) for n in array.flat):
        array = np.reshape([np.nan if is_blank(n) else float(n) for n in array.flat], array.shape)
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not array.size:
        raise TypeError(f"a sample is a number, a vector of numbers or a dict, not {x!r:.80}")
    if not np.isfinite(array).any():
        return None
    return array.astype(np.float64) if array.ndim else float(array)


def _is_empty(record: Mapping[Any, Any]) -> bool:
    # A dict that one detector hands to another raises for a blank, but does not claim to hold it.
    for key in record:  # noqa: SIM110 (a generator is slower)
        if key in record and not is_blank(record[key]):
            return False
    return True


def read_values(values: AnyColumn | Table) -> tuple[AnyValues, Bools]:
    """Gives the samples, each as `sample` would give it, and which of them are present."""
    if not isinstance(values, list | tuple):
        values = unpacked(values)
    if isinstance(values, np.ndarray | Readings):
        array = np.asarray(values)
        return values, np.isfinite(array) if array.ndim == 1 else has_reading(array)
    try:  # this is several times faster than numpy's own conversion
        array = np.frombuffer(bytearray(struct.pack(f"{len(values)}d", *values)))
    except struct.error:
        return _one_by_one(values)
    # Python detectors get integers as integers. Most lists of floats have no whole number.
    kinds = set(map(type, values)) if np.any(array == np.trunc(array)) else {float}
    if kinds <= {float, np.float64}:
        return array, np.isfinite(array)
    if kinds == {bool} or (kinds == {int} and np.abs(array).max() < 2**53):
        return array.astype(kinds.pop()), np.isfinite(array)
    if kinds <= {int, float}:
        return list(values), np.isfinite(array)
    return _one_by_one(values)


def unpacked(values: AnyColumn | Table) -> AnyValues:
    """Gives an array if the column holds numbers, `Readings` if the table does, or else a list."""
    if isinstance(values, Readings):
        return values
    if isinstance(values, Mapping):
        return _table(values)
    if hasattr(values, "columns") and (columns := _named_columns(values)):
        return _table(columns)
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind == "f" or values.ndim > 1:
            return unpacked(np.ma.filled(values.astype(float), np.nan))
        return list(values.tolist())
    array = np.asarray(values)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise TypeError("values must be a list or an array with one sample for each row")
    if array.dtype.kind not in "biuf":
        return list(array)
    whole = array.ndim == 1 and array.dtype.kind != "f"
    return array if whole else np.ascontiguousarray(array, np.float64)


def _named_columns(frame: Any) -> dict[str, Any]:
    """A data frame's columns. It gives none if they are only numbered, as an array's are."""
    names = list(getattr(frame, "column_names", frame.columns))
    if not all(isinstance(name, str) for name in names):
        return {}
    if len(set(names)) < len(names):
        raise ValueError(f"two columns have the same name in {names!r:.80}")
    return {name: frame[name] for name in names}


def _table(columns: Mapping[Any, Any]) -> Readings | list[Any]:
    """A table with text in it becomes a dict for each row."""
    if any(np.ndim(column) != 1 for column in columns.values()):
        raise TypeError("a dict of values needs a column under each key; one sample goes in a list")
    if len(set(map(len, columns.values()))) != 1:
        raise ValueError("a table needs one or more columns, all of the same length")
    cells = [_cells(column) for column in columns.values()]
    if all(isinstance(column, np.ndarray) for column in cells):
        return Readings(list(columns), np.column_stack(cells))
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _cells(column: AnyColumn) -> Floats | list[Any]:
    cells = cast(NDArray[Any] | list[Any], column if type(column) is list else unpacked(column))
    if isinstance(cells, np.ndarray):
        return cells.astype(np.float64, copy=False)
    if all(isinstance(cell, Number | np.bool_) or is_blank(cell) for cell in cells):
        return np.array([np.nan if is_blank(cell) else cell for cell in cells], np.float64)
    return cells


def _one_by_one(values: AnyColumn) -> tuple[Values, Bools]:
    samples: list[Any] = [sample(x) for x in values]
    present = np.array([x is not None for x in samples], bool)
    shapes = {x.shape if isinstance(x, np.ndarray) else type(x) for x in samples if x is not None}
    if shapes <= {float}:
        return np.array(samples, np.float64), present
    if len(shapes) > 1 or not isinstance(shape := shapes.pop(), tuple):
        return samples, present
    return np.array([np.full(shape, np.nan) if x is None else x for x in samples]), present


# Names


def read_names(streams: Name | AnyColumn, count: int) -> tuple[list[Any], Ints | None]:
    """Gives names, and each sample's index into them, or None if there is a name for each sample.

    The names are as given: they have yet to be checked.
    """
    if isinstance(streams, str | int | np.integer):
        return [streams] if count else [], np.zeros(count, np.int64)
    if len(streams) != count:
        raise ValueError(f"there are {len(streams)} stream names for {count} samples")
    if isinstance(streams, list | tuple | range):
        return streams if isinstance(streams, list) else list(streams), None
    if not isinstance(streams, np.ndarray):
        return _series_names(streams)
    if streams.ndim != 1:
        raise TypeError("streams must be one name, or a list or an array of names")
    kind = streams.dtype.kind
    if kind in "iU" or (kind == "u" and streams.max(initial=0) < 2**63):
        names, codes = distinct(streams)
        return names.tolist(), codes
    return streams.tolist(), None


def _series_names(streams: AnyColumn) -> tuple[list[Any], Ints | None]:
    import narwhals  # these two are slow to import, and lists and arrays need neither
    import pyarrow as pa

    series = narwhals.from_native(streams, series_only=True, pass_through=True)
    try:
        array = series.to_arrow() if isinstance(series, narwhals.Series) else pa.array(streams)
        array = array.dictionary_encode()
    except pa.ArrowException:  # such as text among numbers
        return list(streams), None
    used, codes = distinct(array.indices.cast(pa.int64()).fill_null(-1).to_numpy())
    return array.dictionary.take(pa.array(used, mask=used < 0)).to_pylist(), codes


def distinct(array: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Gives the distinct values in order of appearance, and each value's index among them.

    It hashes them, because sorting is ten times slower.
    """
    kind = np.uint32 if array.dtype.kind == "U" else np.int64
    array = np.ascontiguousarray(array, None if array.dtype.kind == "U" else np.int64)
    words = array.view(kind).reshape(len(array), array.itemsize // kind().itemsize)
    codes, firsts = np.empty(len(array), np.int64), np.empty(len(array), np.int64)
    if kind is np.int64 and len(array) >= _MANY:
        least = int(array.min())
        if (width := int(array.max()) - least + 1) <= len(array):
            count = _number_close(array, least, np.full(width, -1), codes, firsts)
            return array[firsts[:count]], codes
    size = 2**13
    while (count := _number(words, np.full(size, -1), codes, firsts)) < 0:
        size *= 16
    return array[firsts[:count]], codes


@inlined
def _same(words: NDArray[np.generic], row: int, other: int) -> bool:
    same = True
    for column in range(words.shape[1]):
        same &= words[row, column] == words[other, column]
    return same


@kernel
def _number(words: NDArray[np.generic], table: Ints, codes: Ints, firsts: Ints) -> int:
    """Numbers the distinct rows of `words`. Returns how many, or -1 if `table` is too small."""
    mask, count = len(table) - 1, 0
    for index in range(len(words)):
        digest = np.int64(0)
        for column in range(words.shape[1]):
            digest = (digest ^ digest >> 32 ^ np.int64(words[index, column])) * 0x2545F4914F6CDD1D
        slot = (digest >> 32) & mask
        while table[slot] >= 0 and not _same(words, firsts[table[slot]], index):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            if 4 * count >= len(table):
                return -1
            table[slot], firsts[count] = count, index
            count += 1
        codes[index] = table[slot]
    return count


@kernel
def _number_close(numbers: Ints, least: int, table: Ints, codes: Ints, firsts: Ints) -> int:
    """Like `_number`, where `table` has a slot for each number from `least` on.

    Hashing such names would make `update_many` with a few compiled detectors about a third slower.
    """
    count = 0
    for index in range(len(numbers)):
        slot = np.uint64(numbers[index] - least)
        if table[slot] < 0:
            table[slot], firsts[count] = count, index
            count += 1
        codes[index] = table[slot]
    return count
