"""Samples as users give them, checked and in the forms that detectors take."""

import struct
from collections.abc import Callable, Mapping
from math import isfinite
from numbers import Number
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Ints
from kmstream.detectors.readings import Incomplete, is_blank
from kmstream.monitor.columns import AnyColumn, distinct
from kmstream.monitor.rows import Name

Sample = float | NDArray[np.float64] | Mapping[Any, Any]
Values = NDArray[Any] | list[Any]  # numbers, or a row for each vector; or any samples

V = TypeVar("V", list[Any], NDArray[Any], Values)

_FLOAT = np.dtype(np.float64)


class SampleColumns(NamedTuple):
    """Samples that have been read, and can be taken."""

    names: list[Any]
    codes: Ints | None  # each sample's place in `names`; None if there is a name for each
    values: Values
    present: Bools
    ticks: Ints  # empty if the samples have no times or indices

    def streams(self, indices: Ints) -> list[Name]:
        return selected(self.names, indices if self.codes is None else self.codes[indices])

    def take(self, indices: Ints) -> "SampleColumns":
        """`indices` rise, and are not empty."""
        first, stop = int(indices[0]), int(indices[-1]) + 1
        which = slice(first, stop) if stop - first == len(indices) else indices
        if self.codes is None:
            names, codes = selected(self.names, which), None
        else:
            used, codes = distinct(self.codes[which])
            names = selected(self.names, used)
        ticks = self.ticks[which] if len(self.ticks) else self.ticks
        return SampleColumns(names, codes, selected(self.values, which), self.present[which], ticks)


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


def sample(x: object) -> Sample | None:
    """A number, a float vector or a dict. None if a vector lacks any reading, or a dict all."""
    if isinstance(x, float):
        return float(x) if isfinite(x) else None
    if isinstance(x, int):
        return x
    if type(x) is np.ndarray and x.dtype is _FLOAT and x.ndim == 1 and len(x):
        return x.copy() if np.count_nonzero(np.isfinite(x)) == len(x) else None
    if isinstance(x, Mapping):
        return x if type(x) is Incomplete or not all(map(is_blank, x.values())) else None
    if isinstance(x, np.bool_ | np.integer):
        return cast(int, x.item())
    if is_blank(x) or np.ma.is_masked(x):
        return None
    array = np.asarray(x)
    if array.dtype.kind == "O" and all(isinstance(n, Number) or is_blank(n) for n in array.flat):
        array = np.reshape([np.nan if is_blank(n) else float(n) for n in array.flat], array.shape)
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not array.size:
        raise TypeError(f"a sample is a number, a vector of numbers or a dict, not {x!r:.80}")
    if not np.isfinite(array).all():
        return None
    return array.astype(np.float64) if array.ndim else float(array)


def batch(values: AnyColumn) -> tuple[Values, Bools]:
    """The samples, each as `sample` would give it, and which are present."""
    if not isinstance(values, list | tuple):
        values = _unpacked(values)
    if isinstance(values, np.ndarray):
        finite = np.isfinite(values)
        return values, finite if values.ndim == 1 else cast(Bools, finite.all(axis=1))
    try:  # several times faster than numpy's own conversion
        array = np.frombuffer(bytearray(struct.pack(f"{len(values)}d", *values)))
    except struct.error:
        return _one_by_one(values)
    # Python detectors get integers as integers. Most lists of floats have no whole number.
    kinds = set(map(type, values)) if np.any(array == np.trunc(array)) else {float}
    if kinds <= {float, np.float64}:
        return array, np.isfinite(array)
    if kinds == {bool} or (kinds == {int} and np.abs(array).max() < 2**53):
        return array.astype(kinds.pop()), np.isfinite(array)
    return (list(values), np.isfinite(array)) if kinds <= {int, float} else _one_by_one(values)


def _unpacked(values: AnyColumn) -> Values:
    """An array of numbers if the column is one, and otherwise a list."""
    if isinstance(values, np.ma.MaskedArray):
        floats = values.dtype.kind == "f" or values.ndim > 1
        return _unpacked(np.ma.filled(values.astype(float), np.nan)) if floats else values.tolist()
    array = np.asarray(values)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise TypeError("values must be a list or an array with one sample for each row")
    if array.dtype.kind not in "biuf":
        return list(array)
    whole = array.ndim == 1 and array.dtype.kind != "f"
    return array if whole else np.ascontiguousarray(array, np.float64)


def _one_by_one(values: AnyColumn) -> tuple[Values, Bools]:
    samples: list[Any] = [sample(x) for x in values]
    present = np.array([x is not None for x in samples], bool)
    shapes = {x.shape if isinstance(x, np.ndarray) else type(x) for x in samples if x is not None}
    if shapes <= {float}:
        return np.array(samples, np.float64), present
    if len(shapes) > 1 or not isinstance(shape := shapes.pop(), tuple):
        return samples, present
    return np.array([np.full(shape, np.nan) if x is None else x for x in samples]), present


Taken = NumberedSamples  # FORWARD
taken = selected  # FORWARD
