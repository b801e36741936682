"""Samples as users give them, checked and in the forms that detectors take."""

import struct
from collections.abc import Mapping
from math import isfinite
from numbers import Number
from typing import Any

import numpy as np

from kmstream.compiled import Bools

_FLOAT = np.dtype(np.float64)


def sample(x: Any) -> Any:
    """A number, a float vector or a dict. None if it, or any part of it, is missing."""
    if isinstance(x, float):
        return float(x) if isfinite(x) else None
    if isinstance(x, int):
        return x
    if type(x) is np.ndarray and x.dtype is _FLOAT and x.ndim == 1 and len(x):
        return x.copy() if np.count_nonzero(np.isfinite(x)) == len(x) else None
    if isinstance(x, Mapping):
        return None if any(map(_is_missing, x.values())) else x
    if isinstance(x, np.bool_ | np.integer):
        return x.item()
    if _is_missing(x) or np.ma.is_masked(x):
        return None
    array = np.asarray(x)
    if array.dtype.kind == "O" and all(isinstance(n, Number) or _is_missing(n) for n in array.flat):
        array = np.reshape(
            [np.nan if _is_missing(n) else float(n) for n in array.flat], array.shape
        )
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not array.size:
        raise TypeError(f"a sample is a number, a vector of numbers or a dict, not {x!r:.80}")
    if not np.isfinite(array).all():
        return None
    return array.astype(np.float64) if array.ndim else float(array)


def _is_missing(x: Any) -> bool:
    if isinstance(x, float | np.floating):
        return not isfinite(x)
    return x is None or type(x).__name__ == "NAType"  # pandas.NA


def batch(values: Any) -> tuple[Any, Bools]:
    """A float array, with a row for each vector, or a list of samples; and which are present."""
    array = _floats(values)
    if array is None:
        samples = [sample(x) for x in (values if isinstance(values, list) else np.asarray(values))]
        present = np.array([x is not None for x in samples], bool)
        shapes = {x.shape if isinstance(x, np.ndarray) else type(x) for x in samples}
        shapes -= {type(None)}
        if shapes <= {float, int, bool}:
            return np.array(samples, np.float64), present
        if len(shapes) > 1 or not isinstance(shape := shapes.pop(), tuple):
            return samples, present
        array = np.array([np.full(shape, np.nan) if x is None else x for x in samples])
    finite = np.isfinite(array)
    return array, finite if array.ndim == 1 else finite.all(axis=1)


def _floats(values: Any) -> Any:
    if isinstance(values, list):
        try:  # several times faster than numpy's own conversion
            return np.frombuffer(bytearray(struct.pack(f"{len(values)}d", *values)))
        except struct.error:
            if any(isinstance(x, Mapping) or x is None for x in values):
                return None
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:  # vectors of several lengths
        return None
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise TypeError("values must be a list or an array with one sample for each row")
    return np.ascontiguousarray(array, np.float64) if array.dtype.kind in "biuf" else None
