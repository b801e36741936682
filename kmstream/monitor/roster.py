"""Which row each stream has: the open ones, and the ended ones that can still take labels."""

import operator
import struct
from collections import OrderedDict, deque
from typing import Any

import numpy as np
from sortedcontainers import SortedList

from kmstream.compiled import Ints

Name = str | int
Ending = tuple[str, int, int, int, Name]  # the name's repr, its last tick, a serial, row, name

_FORGOTTEN_PER_ENDED = 10


def checked_name(name: Any) -> Name:
    if isinstance(name, str):
        return str(name)
    if isinstance(name, int | np.integer) and not isinstance(name, bool):
        return int(name)
    raise TypeError(f"a stream is named by text or a whole number, not by {name!r}")


class Roster:
    """Keeps the last `keep` ended streams, and ten times as many names to refuse labels by."""

    def __init__(self, keep: int) -> None:
        self.open: dict[Name, int] = {}
        self.size = 0  # rows ever used
        self.free: list[int] = []
        self.expired: list[int] = []  # rows for the ledger to let go of
        self.forgotten: OrderedDict[Name, int] = OrderedDict()  # to the last tick
        self._keep = keep
        self._serial = 0
        self._endings: deque[Ending] = deque()
        self._by_name: SortedList[Ending] = SortedList()

    @property
    def has_ended(self) -> bool:
        return bool(self._endings)

    def rows(self, names: list[Any]) -> Ints:
        """Raises KeyError if a name is not open."""
        if len(names) < 2:
            return np.array([self.open[name] for name in names], np.int64)
        # These two loops run in C, at half the cost of numpy.fromiter over a map.
        found = operator.itemgetter(*names)(self.open)
        return np.frombuffer(bytearray(struct.pack(f"{len(names)}q", *found)), np.int64)

    def unknown(self, names: list[Any]) -> list[Name]:
        new = [name for name in dict.fromkeys(names) if name not in self.open]
        return new if set(map(type, new)) <= {str, int} else [checked_name(name) for name in new]

    def add(self, names: list[Name]) -> list[int]:
        rows = [self.free.pop() for _ in range(min(len(names), len(self.free)))]
        fresh = len(names) - len(rows)
        rows += range(self.size, self.size + fresh)
        self.size += fresh
        self.open.update(zip(names, rows, strict=True))
        return rows

    def add_ended(self, name: Name, last_tick: int, row: int) -> None:
        self._serial += 1
        ending = repr(name), last_tick, self._serial, row, name
        self._endings.append(ending)
        self._by_name.add(ending)
        if len(self._endings) > self._keep:
            _, last_tick, _, row, name = oldest = self._endings.popleft()
            self._by_name.remove(oldest)
            self.expired.append(row)
            self.forgotten[name] = max(last_tick, self.forgotten.pop(name, 0))
            if len(self.forgotten) > self._keep * _FORGOTTEN_PER_ENDED:
                self.forgotten.popitem(last=False)

    def ended(self, name: Name, tick: int | None = None) -> int | None:
        """The row of the name's earliest stream to last until `tick`, or else of its latest."""
        key: Any = (repr(name), float("inf") if tick is None else tick)
        index = self._by_name.bisect_left(key) - (tick is None)
        found = 0 <= index < len(self._by_name) and self._by_name[index][0] == key[0]
        return self._by_name[index][3] if found else None

    def names(self) -> dict[int, Name]:
        ended = {row: name for *_, row, name in self._endings}
        return ended | {row: name for name, row in self.open.items()}

    def dump(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "free": list(self.free),
            "expired": list(self.expired),
            "open": [list(self.open), list(self.open.values())],
            "ended": [[name, tick, row] for _, tick, _, row, name in self._endings],
            "forgotten": list(self.forgotten.items()),
        }

    def load(self, data: dict[str, Any]) -> None:
        self.size, self.free, self.expired = data["size"], data["free"], data["expired"]
        self.open.update(zip(*data["open"], strict=True))
        self.forgotten.update(data["forgotten"])
        for ending in data["ended"]:
            self.add_ended(*ending)
