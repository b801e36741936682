"""The recent window: a tally for each of its last twelve steps, so its memory is bounded."""

from collections.abc import Iterator

import numpy as np

from kmstream.compiled import Ints, kernel
from kmstream.runs.clock import NEVER
from kmstream.runs.log import Log
from kmstream.runs.ragged import Lists, Ragged, count_below, cut, items
from kmstream.runs.stretches import ROW, SINCE, UNTIL
from kmstream.runs.tally import Tally

STEPS = 12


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
    """Time says which step a stretch of a stream falls in.

    On the sample clock the steps count samples over all streams, so each stream keeps `marks`:
    its age at the end of each step in which it had a sample.
    """

    def __init__(self, length: int, timed: bool) -> None:
        self.length, self.timed = length, timed
        self.tallies: dict[int, Tally] = {}
        self.marks = Ragged.empty(2)
        self.seen = 0

    def begin(self, seen: int, ages: Ints) -> None:
        """For streams of these ages. On the sample clock, nothing says when their samples came."""
        self.marks.reserve(len(ages))
        if not self.timed and len(rows := np.flatnonzero(ages)):
            self.seen = seen
            before = np.full(len(rows), self.live_steps(0).start - 1)
            self.marks.put(rows, np.column_stack([before, ages[rows]]), STEPS + 1)

    def live_steps(self, now: int) -> range:
        """Also lets go of the steps that have left the window."""
        current = (now if self.timed else self.seen - 1) * STEPS // self.length
        live = range(current - STEPS + 1, current + 1)
        self.tallies = {step: tally for step, tally in self.tallies.items() if step >= live.start}
        return live

    def total(self, now: int) -> Tally:
        return Tally.total(self.tallies[it] for it in self.live_steps(now) if it in self.tallies)

    def start_of(self, step: int) -> int:
        return -(-step * self.length // STEPS)

    def note(self, rows: Ints, sizes: Ints, ages: Ints) -> None:
        """Follows the sample clock: these rows moved by `sizes` samples, to `ages`."""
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
        last = log.streams["next"][stretches[:, ROW] if self.timed else []] - 1
        ahead = {tick * STEPS // self.length for tick in last[last > believed].tolist()}
        for step in sorted(ahead.union(self.live_steps(now)), reverse=True):
            start = self._ages_at_start(log, stretches[:, ROW].copy(), step)
            part = stretches[start < stretches[:, UNTIL]]
            if len(part):
                part[:, SINCE] = np.maximum(part[:, SINCE], start[start < stretches[:, UNTIL]])
                yield self.tallies.setdefault(step, Tally()), part
            earlier = stretches[:, SINCE] < start
            stretches = stretches[earlier]
            if not len(stretches):
                return
            stretches[:, UNTIL] = np.minimum(stretches[:, UNTIL], start[earlier])

    def _ages_at_start(self, log: Log, rows: Ints, step: int) -> Ints:
        """NEVER for a stream with nothing from there on, so its end stays with its last sample."""
        if self.timed:
            start = max(self.start_of(step), 0)
            ages = log.ages(rows, np.full(len(rows), start))
            return np.where(start < log.streams["next"][rows], ages, NEVER)
        ages = np.empty(len(rows), np.int64)
        _ages_before(self.marks.lists, rows, step, ages)
        return ages
