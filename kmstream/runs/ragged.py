"""Many growable lists of integer records in one array, where compiled code can reach them.

A list's room is its length rounded up to a power of two. A full list moves to the end of the pool,
and a full pool is packed into a new one, so an append is amortised O(1) and an empty list costs
8 bytes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Ints, inlined, kernel, view


class Lists(NamedTuple):
    extents: NDArray[np.uint32]  # each list's start in the pool, and its length
    pool: Ints


@view
def items(lists: Lists, index: int) -> Ints:
    start = np.int64(lists.extents[index, 0])
    return lists.pool[start : start + np.int64(lists.extents[index, 1])]


@inlined
def count_below(records: Ints, column: int, value: int) -> int:
    """Bisects a sorted column. Most look-ups fall at its end, so that is tried first."""
    low, high = 0, len(records)
    if high == 0 or records[high - 1, column] < value:
        return high
    while low < high:
        middle = (low + high) >> 1
        if records[middle, column] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def move(source: Ints, start: int, target: Ints, to: int, count: int) -> None:
    for offset in range(count):
        for column in range(source.shape[1]):
            target[to + offset, column] = source[start + offset, column]


@inlined
def cut(lists: Lists, index: int, start: int, stop: int) -> None:
    """Deletes the records from `start` up to `stop`."""
    records = items(lists, index)
    if start < stop:
        move(records, stop, records, start, len(records) - stop)
        lists.extents[index, 1] -= stop - start


@kernel
def _put(lists: Lists, used: int, indices: Ints, new: Ints, in_order: bool) -> tuple[int, int, int]:
    """Returns how many records fitted, how much of the pool is used, and the longest new length."""
    longest = 0
    for done, index in enumerate(indices):
        records = items(lists, index)
        at = length = len(records)
        if in_order:
            at = count_below(records, 0, new[done, 0])
        if at == length or records[at, 0] != new[done, 0]:
            if length & (length - 1) == 0:  # The list is full, so it moves to the pool's end.
                if used + max(1, 2 * length) > len(lists.pool):
                    return done, used, longest
                move(records, 0, lists.pool, used, length)
                lists.extents[index, 0] = used
                used += max(1, 2 * length)
            lists.extents[index, 1] = length + 1
            longest = max(longest, length + 1)
            records = items(lists, index)
            for later in range(length, at, -1):
                move(records, later - 1, records, later, 1)
        move(new, done, records, at, 1)
    return len(indices), used, longest


@kernel
def _copy(source: Lists, target: Lists) -> None:
    for index in range(len(source.extents)):
        records = items(source, index)
        move(records, 0, items(target, index), 0, len(records))


def _laid_out(lengths: NDArray[Any], rooms: NDArray[Any], size: int, width: int) -> Lists:
    """Lists of these lengths, each with its room in a new pool that is not filled yet."""
    if size >= 2**32:
        raise MemoryError("the streams' histories hold too many records; lower `history`")
    extents = np.zeros((len(lengths), 2), np.uint32)  # It is filled in place, as it can be huge.
    np.cumsum(rooms[:-1], dtype=np.uint32, out=extents[1:, 0])
    extents[:, 1] = lengths
    return Lists(extents, np.empty((size, width), np.int64))


def grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Returns a longer copy with zeros in the new rows, or a shorter view, which cannot fail."""
    if length <= len(array):
        return array[:length]
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


class Ragged:
    def __init__(self, lengths: NDArray[Any], records: Ints) -> None:
        """Takes the lists as `packed` gives them."""
        self.lists = _laid_out(lengths, lengths, len(records), records.shape[1])
        self.lists.pool[:] = records
        self._used = 0
        self._make_room(0)

    @classmethod
    def empty(cls, width: int) -> "Ragged":
        return cls(np.zeros(0, np.int64), np.zeros((0, width), np.int64))

    def __reduce__(self) -> tuple[object, ...]:
        return Ragged, self.packed()

    def __getitem__(self, index: int) -> Ints:
        start, length = self.lists.extents[index].tolist()
        return self.lists.pool[start : start + length]

    @property
    def lengths(self) -> NDArray[np.uint32]:
        return self.lists.extents[:, 1]

    def from_end(self, indices: Ints, back: int, default: int) -> Ints:
        """The first number of each list's last record; with a `back` of 2, of the one before."""
        starts, lengths = self.lists.extents[indices].astype(np.int64).T
        return np.where(lengths >= back, self.lists.pool[starts + lengths - back, 0], default)

    def reserve(self, count: int) -> None:
        self.lists = Lists(grown(self.lists.extents, count), self.lists.pool)

    def put(self, indices: Ints, records: Ints, keep: int, in_order: bool = False) -> Ints:
        """Appends each record to its list. Returns the lists far enough past `keep` to trim.

        `in_order` inserts by the first column instead, replacing a record that ties on it.
        """
        done = longest = 0
        while done < len(indices):
            rest = indices[done:], records[done:]
            fitted, self._used, reached = _put(self.lists, self._used, *rest, in_order)
            done, longest = done + fitted, max(longest, reached)
            if done < len(indices):
                self._make_room(len(indices) - done + 2 * int(self.lengths[indices[done]]))
        limit = keep + keep // 2 + 4
        return np.unique(indices[self.lengths[indices] > limit]) if longest > limit else indices[:0]

    def packed(self, indices: Ints | None = None) -> tuple[Ints, Ints]:
        """The lengths of these lists, by default of all, and their records end to end."""
        extents, pool = self.lists
        chosen = Lists(extents if indices is None else extents[indices], pool)
        lengths = chosen.extents[:, 1]
        target = _laid_out(lengths, lengths, int(lengths.sum()), pool.shape[1])
        _copy(chosen, target)
        return lengths.astype(np.int64), target.pool

    def _make_room(self, wanted: int) -> None:
        lengths = self.lengths
        rooms, long = lengths.copy(), lengths > 2
        rooms[long] = np.int64(1) << np.frexp(lengths[long] - 1.0)[1]
        used = int(rooms.sum())
        # Packing reads every extent, so there must be enough spare room to make it rare. Room that
        # is never touched takes no memory.
        size = 2 * used + wanted + len(lengths) + 64
        target = _laid_out(lengths, rooms, size, self.lists.pool.shape[1])
        if used:
            _copy(self.lists, target)
        self.lists, self._used = target, used
