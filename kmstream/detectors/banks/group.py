"""What a bank is, and several banks as one."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors.builtin.vector import as_rows
from kmstream.detectors.engine.states import Signals
from kmstream.detectors.readings import Incomplete

NO_SIGNALS = np.zeros((3, 0), np.int64)


class Bank(Protocol):
    """Some detectors on all streams. A stream is a row: a small number, reused once closed.

    There is no lock inside, and no sample may be missing. A tick is a sample's place on the clock;
    on the sample clock there may be none.
    """

    @property
    def detectors(self) -> Collection[int]: ...

    def open(self, rows: Ints, size: int) -> None:
        """Makes room for `size` rows, then makes these fresh. If cut short, it can be repeated."""

    def close(self, row: int) -> None: ...

    def update(self, row: int, x: Any, tick: int | None, /) -> Signals: ...

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        """Lines of indices, detectors and signals, in order for each row and detector."""

    def failures(self) -> dict[int, tuple[int, str | None]]:
        """For each detector that can fail: how often it has, and the last error."""

    def saved(self, detector: int) -> object:
        """One detector's state on all rows. It is no copy, so pickle it at once."""

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        """Gives these open rows the state that `saved_rows` had. Raises if it does not fit."""


def complete(values: Any) -> Ints | None:
    """Where the samples are that have no blank key, as compiled code reads all. None for all."""
    if not (isinstance(values, list) and Incomplete in map(type, values)):
        return None
    return np.flatnonzero([type(x) is not Incomplete for x in values])


class Group:
    """`numeric` banks get samples as rows of `features` floats, and `others` as they come.

    `refuse` raises the reason why the numeric ones cannot take another number of features.
    """

    def __init__(
        self,
        numeric: Sequence[Bank],
        others: Sequence[Bank],
        features: int,
        refuse: Callable[[int], object],
    ) -> None:
        self._numeric, self._others, self._features, self._refuse = (
            numeric,
            others,
            features,
            refuse,
        )
        self._banks = [*numeric, *others]
        self._bank_of = {detector: bank for bank in self._banks for detector in bank.detectors}
        self.detectors = self._bank_of.keys()

    def open(self, rows: Ints, size: int) -> None:
        for bank in self._banks:
            bank.open(rows, size)

    def close(self, row: int) -> None:
        for bank in self._banks:
            bank.close(row)

    def update(self, row: int, x: Any, tick: int | None = None) -> Signals:
        signals: Signals = ()
        if self._numeric and type(x) is not Incomplete:
            sample = x
            if self._features != 1 or not isinstance(x, (float, int)):
                numbers = self.numbers([x])[0]
                sample = numbers if len(numbers) > 1 else numbers[0]
            for bank in self._numeric:
                signals += bank.update(row, sample, tick)
        if self._others:
            for bank in self._others:
                signals += bank.update(row, x, tick)
        return tuple(sorted(signals)) if signals else signals

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        found = [NO_SIGNALS]
        if len(rows):
            if self._numeric:
                found += self._update_numeric(rows, values, ticks)
            found += [bank.update_many(rows, values, ticks) for bank in self._others]
        return np.concatenate(found, axis=1)

    def _update_numeric(self, rows: Ints, values: Any, ticks: Ints) -> list[Ints]:
        if (places := complete(values)) is None:
            numbers = self.numbers(values)
            return [bank.update_many(rows, numbers, ticks) for bank in self._numeric]
        if not len(places):
            return []
        theirs = [values[place] for place in places.tolist()]
        found = self._update_numeric(rows[places], theirs, ticks[places] if len(ticks) else ticks)
        for lines in found:
            lines[0] = places[lines[0]]
        return found

    def numbers(self, values: Any) -> Floats:
        numbers = as_rows(values)
        if numbers.shape[1] != self._features:
            self._refuse(numbers.shape[1])
            raise ValueError(f"samples must have {self._features} numbers, not {numbers.shape[1]}")
        return numbers

    def failures(self) -> dict[int, tuple[int, str | None]]:
        return {d: it for bank in self._banks for d, it in bank.failures().items()}

    def saved(self, detector: int) -> object:
        return self._bank_of[detector].saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        self._bank_of[detector].restore(detector, state, rows, saved_rows)
