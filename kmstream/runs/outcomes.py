"""A run packed into one integer, and tables of runs by duration.

From the top bit down, a run's key holds its detector, group, kind, duration and outcome, so sorted
keys fall into one table for each detector, group and kind. A run taken back is written ~key.

Durations of time are rounded to the microsecond and to four significant digits (0.05% at worst),
which bounds a table at 9,000 rows for each power of ten. Counts of samples are exact below 10^11.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kmstream.capacity import MAX_GROUPS
from kmstream.compiled import Floats, Ints, Whole, inlined, kernel
from kmstream.runs.clock import TICKS_PER_MICROSECOND

# CUT is a clean run ended by a change, or a delay whose time ran out. ENDED is a delay that the
# stream's end left undetected. OPEN is any other censoring: the run goes on, or watching stopped.
ALARMED, OPEN, CUT, ENDED = range(4)

# Kind 0 holds the clean runs, 1 the delays of changes with no kind, and the next ones named kinds.
CLEAN, PLAIN_CHANGE = range(2)
# The last two hold normal time under a standing alarm, and the changes detected in their lead.
STANDING, EARLY = 62, 63
SHARED = 61  # This is the kind of a shared incident's label on a member. No run has it.

_DURATION, _KIND, _GROUP, _DETECTOR = 2, 40, 46, 53  # the lowest bit of each field of a key

_EXACT_SAMPLES, _EXACT_MICROSECONDS = 10**11, 10**4
_POWERS = 10 ** np.arange(19)


@inlined
def cell_of(detector: int, group: int) -> int:
    """The part of a key that says whose run it is."""
    return detector << _DETECTOR | group << _GROUP


@inlined
def key_of(cell: int, kind: int, duration: int, outcome: int) -> int:
    """`duration` comes from `encode`. An inverted cell gives a run that is taken back."""
    return cell ^ (kind << _KIND | duration << _DURATION | outcome)


@inlined
def detector_of(key: Whole) -> Whole:
    return key >> _DETECTOR


@inlined
def group_of(key: Whole) -> Whole:
    return key >> _GROUP & MAX_GROUPS


@inlined
def kind_of(key: Whole) -> Whole:
    return key >> _KIND & (1 << _GROUP - _KIND) - 1


@inlined
def outcome_of(key: Whole) -> Whole:
    return key & (1 << _DURATION) - 1


@inlined
def table_of(key: Whole) -> Whole:
    """A number that all runs of one detector, group and kind share."""
    return key >> _KIND


@inlined
def column_of(key: Whole) -> Whole:
    """A number that all runs of one table and duration share. The next duration has the next."""
    return key >> _DURATION


@inlined
def encode(ticks: int, timed: bool, down: bool) -> int:
    """A duration's code. Codes sort as durations do. It is rounded to the nearest, or `down`."""
    exact = _EXACT_MICROSECONDS if timed else _EXACT_SAMPLES
    units = ticks
    if timed:
        units = (ticks + (0 if down else TICKS_PER_MICROSECOND // 2)) // TICKS_PER_MICROSECOND
    if units < exact:
        return units
    power = 1
    while units >= _POWERS[power + 4]:
        power += 1
    digits = (units + (0 if down else _POWERS[power] // 2)) // _POWERS[power]
    return int(exact + 9000 * power + digits - 1000)


@inlined
def duration_of(key: int, timed: bool) -> int:
    """A run's duration in samples or microseconds."""
    code = (key & (1 << _KIND) - 1) >> _DURATION
    exact = _EXACT_MICROSECONDS if timed else _EXACT_SAMPLES
    if code < exact:
        return code
    return int(((code - exact) % 9000 + 1000) * _POWERS[(code - exact) // 9000])


def durations(keys: Ints, timed: bool) -> Floats:
    """The runs' durations in samples or seconds."""
    lengths = np.empty(len(keys))
    _durations(keys, timed, lengths)
    return lengths


@kernel
def _durations(keys: Ints, timed: bool, durations: Floats) -> None:
    for index, key in enumerate(keys):
        durations[index] = duration_of(key, timed) / (1e6 if timed else 1.0)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Counts of runs by duration and outcome.

    In a recent window, a negative count of open runs stands for runs that entered at that duration.
    """

    durations: Floats
    counts: Ints  # one row for each outcome

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Outcomes)
            and np.array_equal(self.durations, other.durations)
            and np.array_equal(self.counts, other.counts)
        )

    @property
    def length(self) -> float:
        """The sum of all the runs' durations."""
        return float(self.counts.sum(axis=0) @ self.durations)

    @staticmethod
    def total(tables: Iterable["Outcomes"]) -> "Outcomes":
        parts = [table for table in tables if len(table.durations)]
        if len(parts) < 2:
            return parts[0] if parts else NO_RUNS
        return Outcomes.gather(
            np.concatenate([part.durations for part in parts]),
            np.concatenate([part.counts for part in parts], axis=1),
        )

    @staticmethod
    def gather(durations: Floats, counts: Ints) -> "Outcomes":
        """Makes a table from columns whose durations may repeat, and come in any order."""
        distinct, column = np.unique(durations, return_inverse=True)
        sums = np.array([np.bincount(column, row, len(distinct)) for row in counts], np.int64)
        used = sums.any(axis=0)
        return Outcomes(distinct[used], np.ascontiguousarray(sums[:, used]))


NO_RUNS = Outcomes(np.zeros(0), np.zeros((4, 0), np.int64))


@kernel
def _tabulate(
    keys: Ints, counts: Ints, timed: bool, durations: Floats, table: Ints, cells: Ints
) -> int:
    """Writes all the tables side by side, and returns how many there are.

    For each table, `cells` takes one of its keys and the column after its last.
    """
    column = cell = -1
    previous = -1
    for index, key in enumerate(keys):
        if column_of(key) != column_of(previous):
            cell += table_of(key) != table_of(previous)
            column += 1
            durations[column] = duration_of(key, timed) / (1e6 if timed else 1.0)
            for outcome in range(4):
                table[outcome, column] = 0
            cells[cell, 0], cells[cell, 1] = key, column + 1
        table[outcome_of(key), column] = counts[index]
        previous = key
    return cell + 1


def tabulate(keys: Ints, counts: Ints, timed: bool) -> dict[tuple[int, int, int], Outcomes]:
    """Splits sorted keys into a table for each detector, group and kind."""
    durations, table = np.empty(len(keys)), np.empty((4, len(keys)), np.int64)
    cells = np.empty((len(keys), 2), np.int64)
    count = _tabulate(keys, counts, timed, durations, table, cells)
    tables, start = {}, 0
    for key, stop in cells[:count].tolist():
        cell = detector_of(key), group_of(key), kind_of(key)
        tables[cell] = Outcomes(durations[start:stop], table[:, start:stop])
        start = stop
    return tables
