"""A column of stream names, reduced to the names to look up and each sample's place among them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Ints, inlined, kernel


@inlined
def _same(words: NDArray[Any], row: int, other: int) -> bool:
    same = True
    for column in range(words.shape[1]):
        same &= words[row, column] == words[other, column]
    return same


@kernel
def _number(words: NDArray[Any], table: Ints, codes: Ints, firsts: Ints) -> int:
    """Numbers the distinct rows of `words`. Returns how many, or -1 if `table` is too small."""
    mask, found = len(table) - 1, 0
    for index in range(len(words)):
        digest = np.int64(0)
        for column in range(words.shape[1]):
            digest = (digest ^ digest >> 32 ^ np.int64(words[index, column])) * 0x2545F4914F6CDD1D
        slot = (digest >> 32) & mask
        while table[slot] >= 0 and not _same(words, firsts[table[slot]], index):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            if 4 * found >= len(table):
                return -1
            table[slot], firsts[found] = found, index
            found += 1
        codes[index] = table[slot]
    return found


def _distinct(array: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """The distinct values in order of appearance, by hashing: sorting is ten times slower."""
    kind = np.uint32 if array.dtype.kind == "U" else np.int64
    array = np.ascontiguousarray(array, None if array.dtype.kind == "U" else np.int64)
    words = array.view(kind).reshape(len(array), array.itemsize // kind().itemsize)
    codes, firsts = np.empty(len(array), np.int64), np.empty(len(array), np.int64)
    size = 2**13
    while (found := _number(words, np.full(size, -1), codes, firsts)) < 0:
        size *= 16
    return array[firsts[:found]], codes


def split(streams: Any, count: int) -> tuple[list[Any], Ints | None]:
    """Names, and each sample's index into them; or None if there is a name for each sample."""
    if isinstance(streams, str | int | np.integer):
        return [streams] if count else [], np.zeros(count, np.int64)
    if len(streams) != count:
        raise ValueError(f"there are {len(streams)} stream names for {count} samples")
    if isinstance(streams, list | tuple | range):
        return streams if isinstance(streams, list) else list(streams), None
    if hasattr(streams, "to_arrow"):  # polars
        streams = streams.to_arrow()
    if hasattr(streams, "combine_chunks"):  # pyarrow
        streams = streams.combine_chunks()
    if hasattr(streams, "dictionary_encode"):
        streams = streams.dictionary_encode()
        used, codes = _distinct(_codes(streams.indices.fill_null(-1)))
        return streams.dictionary.take(used).to_pylist(), codes
    if hasattr(streams := getattr(streams, "array", streams), "categories"):  # pandas
        used, codes = _distinct(_codes(streams.codes))
        return streams.categories[used].tolist(), codes
    array = np.asarray(streams)
    if array.ndim != 1:
        raise TypeError("streams must be one name, or a list or an array of names")
    if array.dtype.kind in "iU" or (array.dtype.kind == "u" and array.max(initial=0) < 2**63):
        names, codes = _distinct(array)
        return names.tolist(), codes
    return array.tolist(), None


def _codes(indices: Any) -> NDArray[Any]:
    codes = np.asarray(indices)
    if codes.min(initial=0) < 0:
        raise ValueError(f"sample {codes.argmin()} has no stream name")
    return codes
