"""Which row each stream has: the open, the idle, and the ended ones that still take labels."""

import operator
import struct
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sortedcontainers import SortedKeyList

from kmstream.compiled import Ints, inlined, kernel
from kmstream.runs.clock import NEVER

Name = str | int
Text = NDArray[np.uint8]
Ending = tuple[Name, int, int]  # a stream's name, its last tick and its row

_MORE_THAN_ENDED = 10  # so many times more idle streams, and forgotten names, are kept
_LARGE_FLEET, _LARGE_BATCH = 2**13, 100  # from these sizes on, a `RowCache` pays
_NONE = -1
_ROW_BITS = 28  # an entry has a name's row in these low bits, and its text's start above them
_ROW_MASK = 2**_ROW_BITS - 1
_ERASED = 0xFF  # no text in UTF-8 has this byte


def checked_name(name: object) -> Name:
    if type(name) is int:
        return name
    if isinstance(name, str):
        return str(name)
    if isinstance(name, int | np.integer) and not isinstance(name, bool):
        return int(name)
    raise TypeError(f"a stream is named by text or a whole number, not by {name!r}")


def _by_name_and_time(ending: Ending) -> tuple[str, int, int]:
    name, last_tick, row = ending
    return repr(name), last_tick, row  # text and numbers cannot be compared


class StreamRows:
    """Keeps the last `keep` ended streams, ten times as many idle ones, and as many old names."""

    def __init__(self, keep: int) -> None:
        self.open: dict[Name, int] = {}
        self.idle: dict[Name, int] = {}  # in the order in which they went idle
        self.size = 0  # how many rows have ever been used
        self.free: list[int] = []
        self.expired: list[int] = []  # rows for the ledger to let go of
        self.forgotten: OrderedDict[Name, int] = OrderedDict()  # each name's last tick
        self.reviewed: dict[int, list[tuple[int, int]]] = {}  # by row: the verdicts' bounds
        self._keep = keep
        self._endings: deque[Ending] = deque()
        self._last_ending: dict[Name, Ending] = {}
        self._earlier_endings = SortedKeyList(key=_by_name_and_time)  # of names used again
        self._cache = RowCache(0)

    def rows(self, names: list[Name]) -> Ints:
        """Raises KeyError if a name is not open."""
        if len(names) < 2:
            return np.array([self.open[name] for name in names], np.int64)
        # These two loops run in C, at half the cost of numpy.fromiter over a map.
        rows = operator.itemgetter(*names)(self.open)
        return np.frombuffer(bytearray(struct.pack(f"{len(names)}q", *rows)), np.int64)

    def scattered_rows(self, names: list[Name]) -> Ints:
        """Like `rows`, but quicker for names that have just been read, in no order."""
        if len(self.open) < _LARGE_FLEET or len(names) < _LARGE_BATCH:
            return self.rows(names)
        if not self._cache.suits(self.size):
            self._cache = RowCache(self.size)
        return self._cache.rows(names, self.rows)

    def close(self, name: Name) -> None:
        """Every name that leaves `open` must go this way, so that the cache forgets it."""
        if name in self.open:
            self._cache.forget(self.open[name])
            del self.open[name]

    def current(self, name: Name) -> int | None:
        """The row of the stream that the name's next sample would go on with."""
        return self.open.get(name, self.idle.get(name))

    def going(self) -> Ints:
        """The rows of the streams that may have more samples: the open and the idle."""
        return np.array([*self.open.values(), *self.idle.values()], np.int64)

    def surplus_idle(self) -> list[Name]:
        return list(islice(self.idle, max(len(self.idle) - self._keep * _MORE_THAN_ENDED, 0)))

    def unknown(self, names: list[Name]) -> list[Name]:
        """Gives the names that are not open, each once, and checks them."""
        new = [name for name in dict.fromkeys(names) if name not in self.open]
        return new if set(map(type, new)) <= {str, int} else [checked_name(name) for name in new]

    def expected(self, names: list[Name]) -> Ints:
        """Like `rows`, but it opens nothing. A new stream gets a negative number of its own."""
        closed = {name: self.idle.get(name, ~n) for n, name in enumerate(self.unknown(names))}
        return np.array([self.open.get(name, closed.get(name)) for name in names], np.int64)

    def vacant(self, count: int) -> list[int]:
        """The rows that the next streams will get."""
        used = self.free[: -count - 1 : -1]
        return [*used, *range(self.size, self.size + count - len(used))]

    def add(self, names: list[Name], rows: list[int]) -> None:
        """Gives names the `vacant` rows. An interrupt may waste some, but gives none out twice."""
        self.size += max(len(rows) - len(self.free), 0)
        del self.free[max(len(self.free) - len(rows), 0) :]
        self.open.update(zip(names, rows, strict=True))

    def add_ended(self, name: Name, last_tick: int, row: int) -> None:
        if before := self._last_ending.get(name):
            self._earlier_endings.add(before)
        self._last_ending[name] = ending = name, last_tick, row
        self._endings.append(ending)

    @property
    def is_overfull(self) -> bool:
        return len(self._endings) > self._keep

    def forget_oldest(self) -> None:
        while self.is_overfull:
            name, last_tick, row = oldest = self._endings.popleft()
            if self._last_ending[name] is oldest:
                del self._last_ending[name]
            else:
                self._earlier_endings.remove(oldest)
            self.expired.append(row)
            self.reviewed.pop(row, None)
            self.forgotten[name] = last_tick
            if len(self.forgotten) > self._keep * _MORE_THAN_ENDED:
                self.forgotten.popitem(last=False)

    def has_ended(self, name: Name) -> bool:
        return name in self._last_ending or name in self.forgotten

    def ended(self, name: Name, tick: int | None = None) -> int | None:
        """The row of the name's earliest stream to last until `tick`, or else of its latest."""
        if name not in self._last_ending:
            return None
        _, last_tick, last_row = self._last_ending[name]
        if tick is None:
            return last_row
        earlier = self._earlier_endings.irange((name, tick, -1), (name, NEVER, -1))
        if ending := next(earlier, None):
            _, _, row = ending
            return row
        return last_row if tick <= last_tick else None

    def names(self) -> dict[int, Name]:
        ended = {row: name for name, _, row in self._endings}
        return ended | {row: name for name, row in (self.idle | self.open).items()}

    def latest_names(self) -> dict[int, Name]:
        """Like `names`, but only for the last stream of each name."""
        rows = {name: row for name, _, row in self._last_ending.values()} | self.idle | self.open
        return {row: name for name, row in rows.items()}

    def last_ended_names(self) -> dict[int, Name]:
        return {row: name for name, _, row in self._last_ending.values()}

    def all_named(self, name: Name) -> list[int]:
        """The rows of this name's streams, the latest first."""
        rows = [row for _, _, row in reversed(self._endings_of(name))]
        return rows if (row := self.current(name)) is None else [row, *rows]

    def _endings_of(self, name: Name) -> list[Ending]:
        if name not in self._last_ending:
            return []
        earlier = self._earlier_endings.irange((name, -1, -1), (name, NEVER, -1))
        return [*earlier, self._last_ending[name]]

    def add_verdict(self, row: int, first: int, last: int) -> None:
        self.reviewed[row] = sorted({*self.reviewed.get(row, ()), (first, last)})[-self._keep :]

    def withdraw_verdicts(self, row: int, first: int, last: int) -> None:
        """Withdraws the verdicts that lie wholly between these positions."""
        verdicts = self.reviewed.pop(row, [])
        if rest := [(start, stop) for start, stop in verdicts if start < first or stop > last]:
            self.reviewed[row] = rest

    def excerpt(self, names: Iterable[Name]) -> tuple["StreamRows", list[int]]:
        """Copies what is known of these names, in rows numbered anew. Also gives the old rows."""
        excerpt, rows = StreamRows(self._keep), list[int]()
        for name in names:
            for _, last_tick, row in self._endings_of(name):
                excerpt.add_ended(name, last_tick, len(rows))
                rows.append(row)
            if (current := self.current(name)) is not None:
                going = excerpt.open if name in self.open else excerpt.idle
                going[name] = len(rows)
                rows.append(current)
            if name in self.forgotten:
                excerpt.forgotten[name] = self.forgotten[name]
        excerpt.size = len(rows)
        return excerpt, rows

    def dump(self) -> dict[str, object]:
        return {
            "size": self.size,
            "free": list(self.free),
            "expired": list(self.expired),
            "open": [list(self.open), list(self.open.values())],
            "idle": list(self.idle.items()),
            "ended": list(self._endings),
            "forgotten": list(self.forgotten.items()),
            "reviewed": list(self.reviewed.items()),
        }

    def load(self, data: dict[str, Any]) -> None:
        self.size, self.free, self.expired = data["size"], data["free"], data["expired"]
        self.open.update(zip(*data["open"], strict=True))
        self.idle.update(data["idle"])
        self.forgotten.update(data["forgotten"])
        self.reviewed = {row: list(map(tuple, verdicts)) for row, verdicts in data["reviewed"]}
        for ending in data["ended"]:
            self.add_ended(*ending)
        self.forget_oldest()


class RowCache:
    """Finds the rows of names in no order, in a fleet too large for the processor's cache.

    In such a fleet a dict waits for memory four times for each name, and this table only twice. A
    hash only says where to look: a name is known by its whole text. The texts lie end to end, in
    UTF-8, each with a zero after it.
    """

    def __init__(self, rows: int) -> None:
        self._starts = np.full(1 << rows.bit_length(), _NONE)  # by row
        self._table = np.full(4 * len(self._starts), _NONE)
        self._room = len(self._table) // 2
        self._known, self._used = np.zeros(1, np.uint8), 0

    def suits(self, rows: int) -> bool:
        return rows <= len(self._starts) and self._room > 0

    def rows(self, names: list[Name], look_up: Callable[[list[Name]], Ints]) -> Ints:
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

    def _add(self, names: list[Name], slots: Ints, rows: Ints) -> None:
        """The table changes last, so an interrupt leaves no entry that `forget` would miss."""
        text, starts = _end_to_end(names)
        first, stop = self._used, self._used + len(text)
        if stop > len(self._known):
            self._known = np.resize(self._known, 2 * stop)
        self._known[first:stop] = text
        self._used, self._room = stop, self._room - len(names)
        self._starts[rows] = first + starts
        self._table[slots] = (first + starts) << _ROW_BITS | rows


def _end_to_end(names: list[Name]) -> tuple[Text, Ints]:
    """Gives the names' text, and where each starts. Raises if one is a number, or holds a zero."""
    text = np.frombuffer(bytearray("\0".join(cast(list[str], names)) + "\0", "utf-8"), np.uint8)
    ends = np.flatnonzero(text == 0)
    if len(ends) != len(names):
        raise ValueError("a name holds a zero")
    return text, np.append(0, ends[:-1] + 1)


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
