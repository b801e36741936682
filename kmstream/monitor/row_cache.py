"""Finds the rows of names that come in no order, in a fleet too large for the processor's cache.

In such a fleet a dict waits for memory four times for each name, and this table only twice. A hash
only says where to look: a name is known by its whole text. The texts lie end to end, in UTF-8, each
with a zero after it.
"""

import struct
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Ints, inlined, kernel

N = TypeVar("N", bound=Hashable)
Text = NDArray[np.uint8]

_NONE = -1
_ROW_BITS = 28  # an entry has a name's row in these low bits, and its text's start above them
_ROW_MASK = 2**_ROW_BITS - 1
_ERASED = 0xFF  # no text in UTF-8 has this byte


@inlined
def _is_same(known: Text, known_start: int, text: Text, start: int) -> bool:
    length = 0
    while text[start + length] != 0 and known[known_start + length] == text[start + length]:
        length += 1
    return bool(known[known_start + length] == text[start + length])


@kernel
def _find(table: Ints, known: Text, text: Text, starts: Ints, slots: Ints, rows: Ints) -> None:
    """Moves each slot on to the one with its name, or else to a free one. Fills in the rows."""
    # These two loops only fetch memory, which the processor then does for many names at once.
    for index, slot in enumerate(slots):
        rows[index] = table[slot]
    for index, entry in enumerate(rows):
        rows[index] = known[max(entry, 0) >> _ROW_BITS]
    mask = len(table) - 1
    for index in range(len(slots)):
        slot, row = slots[index], _NONE
        while row == _NONE and table[slot] != _NONE:
            if _is_same(known, table[slot] >> _ROW_BITS, text, starts[index]):
                row = table[slot] & _ROW_MASK
            else:
                slot = (slot + 1) & mask
        slots[index], rows[index] = slot, row


class RowCache:
    def __init__(self, rows: int) -> None:
        self._starts = np.full(1 << rows.bit_length(), _NONE)  # by row
        self._table = np.full(4 * len(self._starts), _NONE)
        self._room = len(self._table) // 2
        self._known, self._used = np.zeros(1, np.uint8), 0

    def suits(self, rows: int) -> bool:
        return rows <= len(self._starts) and self._room > 0

    def rows(self, names: list[N], look_up: Callable[[list[N]], Ints]) -> Ints:
        """`look_up` is asked for the names that the cache does not have."""
        try:
            text, starts = _end_to_end(names)
        except (TypeError, ValueError):
            return look_up(names)
        hashes = np.frombuffer(struct.pack(f"{len(names)}q", *map(hash, names)), np.int64)
        slots, rows = hashes & len(self._table) - 1, np.empty(len(names), np.int64)
        _find(self._table, self._known, text, starts, slots, rows)
        if len(new := np.flatnonzero(rows == _NONE)):
            rows[new] = look_up([names[index] for index in new.tolist()])
            # The first name that wants a slot gets it. The others are added when they come again.
            new = new[np.unique(slots[new], return_index=True)[1][: self._room]]
            self._add([names[index] for index in new.tolist()], slots[new], rows[new])
        return rows

    def forget(self, row: int) -> None:
        if row < len(self._starts) and self._starts[row] != _NONE:
            self._known[self._starts[row]] = _ERASED

    def _add(self, names: list[N], slots: Ints, rows: Ints) -> None:
        """The table changes last, so an interrupt leaves no entry that `forget` would miss."""
        text, starts = _end_to_end(names)
        first, stop = self._used, self._used + len(text)
        if stop > len(self._known):
            self._known = np.resize(self._known, 2 * stop)
        self._known[first:stop] = text
        self._used, self._room = stop, self._room - len(names)
        self._starts[rows] = first + starts
        self._table[slots] = (first + starts) << _ROW_BITS | rows


def _end_to_end(names: list[N]) -> tuple[Text, Ints]:
    """Gives the names' text, and where each starts. Raises if one is a number, or holds a zero."""
    text = np.frombuffer(bytearray("\0".join(cast(list[str], names)) + "\0", "utf-8"), np.uint8)
    ends = np.flatnonzero(text == 0)
    if len(ends) != len(names):
        raise ValueError("a name holds a zero")
    return text, np.append(0, ends[:-1] + 1)
