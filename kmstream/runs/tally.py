"""Counts of runs by key, over all time and in the recent window.

A tally takes a run in O(1), and needs one linear merge to be read after a change. The window keeps
a tally for each of its last twelve steps, so its memory is bounded.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from kmstream.compiled import Ints, kernel
from kmstream.runs.clock import NEVER
from kmstream.runs.log import Log
from kmstream.runs.outcomes import column_of, outcome_of, table_of
from kmstream.runs.ragged import Lists, Ragged, count_below, cut, items
from kmstream.runs.stretches import ROW, SINCE, UNTIL

STEPS = 12  # in the recent window

_SMALLEST, _LARGEST = 2**8, 2**20  # the number of slots in a hash table
_SCATTER = 0x2545F4914F6CDD1D


@kernel
def _hash(table: Ints, room: int, runs: Ints, sign: int) -> tuple[int, int]:
    """Counts runs until `room` new keys have come. Returns the runs taken and the room left."""
    mask = len(table) - 1 & _LARGEST - 1  # This also tells the compiler that no slot is negative.
    for index, run in enumerate(runs):
        taken_back = run >> 63
        key = run ^ taken_back
        # Neighbouring durations get neighbouring slots, so a table's hot part stays in cache.
        slot = (column_of(key) + ((4 * table_of(key) + outcome_of(key)) * _SCATTER >> 40)) & mask
        while table[slot, 0] != ~key:  # Keys are stored inverted, so that 0 is a free slot.
            if table[slot, 0] == 0:
                if room == 0:
                    return index, room
                table[slot, 0] = ~key
                room -= 1
                break
            slot = (slot + (key * _SCATTER >> 40 | 1)) & mask
        table[slot, 1] += sign * (taken_back | 1)
    return len(runs), room


@kernel
def _drain(table: Ints, keys: Ints, counts: Ints) -> int:
    """Writes the hash table's keys whose counts are not 0, and returns how many there are."""
    size = 0
    for slot in range(len(table)):
        keys[size], counts[size] = ~table[slot, 0], table[slot, 1]
        size += table[slot, 1] != 0
    return size


@kernel
def _merge(keys: Ints, counts: Ints, more_keys: Ints, more: Ints, order: Ints, out: Ints) -> int:
    """Adds two sets of counts. `keys` are sorted, and `order` sorts `more_keys`."""
    left = right = size = 0
    while left < len(keys) or right < len(order):
        key = keys[left] if left < len(keys) else more_keys[order[right]]
        if right < len(order):
            key = min(key, more_keys[order[right]])
        count = 0
        if left < len(keys) and keys[left] == key:
            count += counts[left]
            left += 1
        if right < len(order) and more_keys[order[right]] == key:
            count += more[order[right]]
            right += 1
        out[0, size], out[1, size] = key, count
        size += count != 0
    return size


class Tally:
    """New runs wait in a hash table. The sorted arrays are replaced, never edited."""

    def __init__(self, keys: Ints | None = None, counts: Ints | None = None) -> None:
        self._keys = np.zeros(0, np.int64) if keys is None else keys
        self._counts = np.zeros(0, np.int64) if counts is None else counts
        self._table: Ints | None = None
        self._room = 0

    def __reduce__(self) -> tuple[object, ...]:
        return Tally, self.read()

    def add(self, runs: Ints, sign: int = 1) -> None:
        size = min(max(_SMALLEST, 1 << len(runs).bit_length() + 1), 2**15)
        while len(runs):
            if self._table is None:
                self._table, self._room = np.zeros((size, 2), np.int64), size // 2
            done, self._room = _hash(self._table, self._room, runs, sign)
            runs = runs[done:]
            if len(runs):
                size = min(8 * len(self._table), _LARGEST)
                self.read()

    def read(self) -> tuple[Ints, Ints]:
        """The keys in order, and their counts, none of which is 0."""
        if self._table is not None:
            keys, counts = np.empty((2, len(self._table)), np.int64)
            size = _drain(self._table, keys, counts)
            merged = self._with(keys, counts, keys[:size].argsort())
            # This is one statement, so that Ctrl-C cannot leave the runs counted twice.
            (self._keys, self._counts), self._table = merged, None
        return self._keys, self._counts

    def plus(self, runs: Ints) -> "Tally":
        """Gives a copy that also has these runs."""
        copy = Tally(*self.read())
        copy.add(runs)
        return copy

    @staticmethod
    def total(tallies: Iterable["Tally"]) -> "Tally":
        total = Tally()
        for tally in tallies:
            keys, counts = tally.read()
            total = Tally(*total._with(keys, counts, np.arange(len(keys))))
        return total

    def _with(self, keys: Ints, counts: Ints, order: Ints) -> tuple[Ints, Ints]:
        out = np.empty((2, len(self._keys) + len(order)), np.int64)
        size = _merge(self._keys, self._counts, keys, counts, order, out)
        return out[0, :size], out[1, :size]


@kernel
def _ages_before(marks: Lists, rows: Ints, step: int, ages: Ints) -> None:
    for index, row in enumerate(rows):
        records = items(marks, row)
        earlier = count_below(records, 0, step)
        age = records[earlier - 1, 1] if earlier else 0
        ages[index] = age if earlier < len(records) else NEVER


@kernel
def _drop_before(marks: Lists, rows: Ints, step: int) -> None:
    for row in rows:
        cut(marks, row, 0, count_below(items(marks, row), 0, step) - 1)


class RecentWindow:
    """The runs of the last `length` ticks, as a tally for each step.

    On the time clock, a sample's time says which step it falls in. On the sample clock the steps
    count samples over all streams, so each stream keeps `marks`: its age at the end of each step in
    which it had a sample.
    """

    def __init__(self, length: int, timed: bool) -> None:
        self.length, self.timed = length, timed
        self.tallies: dict[int, Tally] = {}
        self.marks = Ragged.empty(2)
        self.seen = 0

    def begin(self, seen: int, ages: Ints) -> None:
        """Starts the window on streams that already have these ages.

        On the sample clock nothing says when their samples came, so all count as before the window.
        """
        self.marks.reserve(len(ages))
        if not self.timed and len(rows := np.flatnonzero(ages)):
            self.seen = seen
            before = np.full(len(rows), self.live_steps(0).start - 1)
            self.marks.put(rows, np.column_stack([before, ages[rows]]), STEPS + 1)

    def live_steps(self, now: int) -> range:
        """Returns the steps that are in the window, and lets go of those that have left it."""
        current = (now if self.timed else self.seen - 1) * STEPS // self.length
        live = range(current - STEPS + 1, current + 1)
        self.tallies = {step: tally for step, tally in self.tallies.items() if step >= live.start}
        return live

    def total(self, now: int) -> Tally:
        steps = self.live_steps(now)
        return Tally.total(self.tallies[step] for step in steps if step in self.tallies)

    def start_of(self, step: int) -> int:
        return -(-step * self.length // STEPS)

    def note(self, rows: Ints, sizes: Ints, ages: Ints) -> None:
        """Notes, on the sample clock, that these rows moved on by `sizes` samples, to `ages`."""
        counts = self.seen + np.cumsum(sizes)
        self.seen = int(counts[-1])
        oldest = self.live_steps(0).start
        steps = np.maximum((counts - 1) * STEPS // self.length, oldest - 1)
        long = self.marks.put(rows, np.column_stack([steps, ages]), STEPS + 1, in_order=True)
        _drop_before(self.marks.lists, long, oldest)

    def split(
        self, log: Log, stretches: Ints, now: int, believed: int
    ) -> Iterator[tuple[Tally, Ints]]:
        """The part of the stretches that falls in each live step, with that step's tally.

        A sample whose time is not `believed` yet waits in the tally of a step to come.
        """
        steps = set(self.live_steps(now))
        if self.timed:
            last = log.streams["next"][stretches[:, ROW]] - 1
            steps |= {tick * STEPS // self.length for tick in last[last > believed].tolist()}
        for step in sorted(steps, reverse=True):
            start = self.ages_at_start(log, stretches[:, ROW].copy(), step)
            part = stretches[start < stretches[:, UNTIL]]
            if len(part):
                part[:, SINCE] = np.maximum(part[:, SINCE], start[start < stretches[:, UNTIL]])
                yield self.tallies.setdefault(step, Tally()), part
            earlier = stretches[:, SINCE] < start
            stretches = stretches[earlier]
            if not len(stretches):
                return
            stretches[:, UNTIL] = np.minimum(stretches[:, UNTIL], start[earlier])

    def ages_at_start(self, log: Log, rows: Ints, step: int) -> Ints:
        """Each stream's age at the start of a step.

        It is NEVER for a stream with no later sample, so that its end counts with its last sample.
        """
        if self.timed:
            start = max(self.start_of(step), 0)
            ages = log.ages(rows, np.full(len(rows), start))
            return np.where(start < log.streams["next"][rows], ages, NEVER)
        ages = np.empty(len(rows), np.int64)
        _ages_before(self.marks.lists, rows, step, ages)
        return ages
