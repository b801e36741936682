"""The risk set: runs that can be added, removed and merged, and estimated at any moment.

With k distinct durations, adding a run takes O(1). Removing one takes O(log k), or O(k) among
delayed entries. An estimate is one O(k) pass, which is made again only after a write. Each
distinct duration takes 24 to 32 bytes.
"""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kmstream.compiled import Bools, Floats, Ints
from kmstream.survival.counts import EMPTY, Counts, Curve
from kmstream.survival.estimate import Estimate, restricted_mean

EVENTS, CENSORED, ENTRIES = range(3)


class RiskSet:
    """Runs counted by duration. A run ends in an event or is censored, and may enter late.

    >>> risk = RiskSet()
    >>> risk.add_many([2, 3, 5], [True, False, True])
    >>> risk.add(9, event=False)
    >>> estimate = risk.estimate()
    >>> estimate.mean, estimate.horizon, estimate.tail
    (5.75, 9.0, 0.375)
    """

    __slots__ = ("_delayed", "_estimate", "_pending", "_settled")

    def __init__(self) -> None:
        self._settled = EMPTY
        self._pending: dict[float, list[int]] = {}  # single writes, not yet in the table
        self._estimate: Estimate | None = None
        self._delayed = False  # whether a single write has had an entry

    @classmethod
    def from_counts(cls, durations: Floats, events: Ints, censored: Ints) -> Self:
        """Wrap counts by sorted, distinct duration, neither copying nor checking them.

        `censored` is net of delayed entries: -2 is two runs that enter at that age.
        """
        risk = cls()
        risk._settled = Counts(durations, events, censored)
        return risk

    @property
    def counts(self) -> Counts:
        if self._pending:
            # A run that was added and then removed leaves a row of zeros.
            self._pending = {age: row for age, row in self._pending.items() if any(row)}
            self._settled += self._unsettled()
            self._pending = {}
        return self._settled

    def add(self, duration: float, event: bool = True, entry: float | None = None) -> None:
        """Add one run. With `entry`, it was only watched at ages above that."""
        self._write(_cells(duration, event, entry), 1)
        self._delayed |= entry is not None

    def remove(self, duration: float, event: bool = True, entry: float | None = None) -> None:
        """Take back a run that was added."""
        cells = _cells(duration, event, entry)
        present = all(
            self._settled.row(age)[column] + self._pending.get(age, (0, 0, 0))[column] > 0
            for age, column in cells
        )
        if not present or not self._can_spare(duration, entry):
            raise ValueError(f"no such run to remove: {duration=}, {event=}, {entry=}")
        self._write(cells, -1)

    def add_many(
        self, durations: ArrayLike, events: ArrayLike = True, entries: ArrayLike | None = None
    ) -> None:
        """Add many runs. An entry of None or NaN is a run watched from its start."""
        lengths, alarmed = checked_runs(durations, events)
        added = Counts.of_runs(lengths, alarmed)
        if entries is not None:
            ages = np.asarray(entries, dtype=np.float64)
            if ages.shape != lengths.shape:
                raise ValueError(f"got {len(lengths)} durations but {ages.size} entries")
            if (ages >= lengths).any():
                raise ValueError("an entry must come before its run's duration")
            added += Counts.of_entries(_checked_durations(ages[~np.isnan(ages)], "an entry"))
        self._settled = added + self._settled
        self._estimate = None

    def merge(self, other: "RiskSet") -> None:
        """Add all the runs of another risk set to this one."""
        self._settled = other.counts + self._settled
        self._estimate = None

    def curve(self) -> Curve:
        return Curve.of(self.counts)

    def at(self, duration: float) -> float:
        """The chance that a run lasts longer than this."""
        return self.curve().at(duration)

    def quantile(self, share: float) -> float | None:
        """The duration by which this share of runs has ended; None if the data stop short."""
        return self.curve().quantile(share)

    def estimate(self, horizon: float | None = None, together: float = 1) -> Estimate:
        """The area under the curve up to `horizon`, by default the longest duration.

        If runs come `together`, so many at a time, the interval takes each such set as one run.
        """
        if horizon is not None or together > 1:
            return restricted_mean(self.counts, horizon=horizon, together=together)
        if self._estimate is None:
            # Reading a few new rows beside the table saves copying all of it to take them in.
            are_few = 0 < len(self._pending) ** 2 <= len(self._settled) // 8
            if are_few and all(min(row) == 0 < max(row) for row in self._pending.values()):
                self._estimate = restricted_mean(self._settled, self._unsettled())
            else:
                self._estimate = restricted_mean(self.counts)
        return self._estimate

    def __add__(self, other: "RiskSet") -> "RiskSet":
        if not isinstance(other, RiskSet):
            return NotImplemented
        total = RiskSet()
        total._settled = self.counts + other.counts
        return total

    def __len__(self) -> int:
        totals = self.counts.totals
        return totals.events + totals.censored

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RiskSet):
            return NotImplemented
        left, right = self.counts, other.counts
        columns = "durations", "events", "net", "entered"
        return all(np.array_equal(getattr(left, name), getattr(right, name)) for name in columns)

    def __repr__(self) -> str:
        return f"<RiskSet of {len(self):,} runs, {self.counts.totals.events:,} events>"

    def __getstate__(self) -> tuple[Floats, Ints, Ints, Ints | None]:
        counts = self.counts
        return counts.durations, counts.events, counts.net, counts.entries

    def __setstate__(self, columns: tuple[Floats, Ints, Ints, Ints | None]) -> None:
        RiskSet.__init__(self)
        self._settled = Counts(*columns)

    def _write(self, cells: list[tuple[float, int]], step: int) -> None:
        for age, column in cells:
            self._pending.setdefault(age, [0, 0, 0])[column] += step
        self._estimate = None

    def _unsettled(self) -> Counts:
        ages = sorted(self._pending)
        rows = np.array([self._pending[age] for age in ages], np.int64).reshape(-1, 3)
        events, censored, entries = rows.T.copy()
        return Counts(np.array(ages), events, censored - entries, entries)

    def _can_spare(self, duration: float, entry: float | None) -> bool:
        """Whether some run was at risk at every age that this one claims to have covered."""
        if not self._delayed and not self._settled.totals.entries:
            return True
        counts = self.counts
        ages = counts.durations
        covered = (ages <= duration) & (ages > (-1 if entry is None else entry))
        return bool(counts.at_risk[covered].all())


def _cells(duration: float, event: bool, entry: float | None) -> list[tuple[float, int]]:
    """The rows and columns that count one run."""
    if not 0 <= duration < math.inf:
        raise ValueError(f"a duration must be finite and not negative, got {duration}")
    if event not in (0, 1):
        raise ValueError(f"an event must be true or false, got {event!r}")
    cells = [(float(duration), EVENTS if event else CENSORED)]
    if entry is not None:
        if not 0 <= entry < duration:
            raise ValueError(f"an entry must be from 0 to below its duration, got {entry}")
        cells.append((float(entry), ENTRIES))
    return cells


def _checked_durations(values: ArrayLike, what: str = "a duration") -> Floats:
    durations = np.asarray(values, dtype=np.float64)
    if durations.ndim != 1:
        raise ValueError(f"durations must be a flat sequence, got shape {durations.shape}")
    if len(durations) and not (durations.min() >= 0 and durations.max() < np.inf):
        bad = durations[~(np.isfinite(durations) & (durations >= 0))][0]
        raise ValueError(f"{what} must be finite and not negative, got {bad}")
    return durations


def checked_runs(durations: ArrayLike, events: ArrayLike) -> tuple[Floats, Bools]:
    """Turns a caller's runs into clean arrays, or says what is wrong with them."""
    lengths, flags = _checked_durations(durations), np.asarray(events)
    if flags.ndim == 0:
        flags = np.broadcast_to(flags, lengths.shape)
    if flags.shape != lengths.shape:
        raise ValueError(f"got {len(lengths)} durations but {flags.size} events")
    if flags.dtype != np.bool_ and (bad := (flags != 0) & (flags != 1)).any():
        raise ValueError(f"an event must be true or false, got {flags[bad].tolist()[0]!r}")
    return lengths, flags.astype(np.bool_, copy=False)
