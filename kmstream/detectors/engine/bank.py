"""What a bank is, the arrays that compiled banks keep, and a group of banks.

A compiled bank has an array with one row of state for each stream, and a row of zeros is fresh.
An array grows by being replaced whole, and a kernel that is given a row past its end returns -1.
So no interrupt can leave a kernel to write out of bounds.
"""

import abc
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmstream.compiled import Floats, Ints
from kmstream.detectors.readings import as_rows

Signals = tuple[tuple[int, int], ...]  # the detectors and signals of one sample
Failures = dict[int, tuple[int, str | None]]  # by detector: how often it raised, and the last error

NO_SIGNALS = np.zeros((3, 0), np.int64)


class Bank(abc.ABC):
    """Some detectors on all streams. A stream is a row: a small number, reused once closed.

    There is no lock inside, and no sample may be missing. A tick is a sample's place on the clock.
    On the sample clock the ticks may be left out.
    """

    detectors: Collection[int]

    @abc.abstractmethod
    def open(self, rows: Ints, size: int) -> None:
        """Makes room for `size` rows, then makes these fresh. If cut short, it can be repeated."""

    def close(self, row: int) -> None:  # noqa: B027
        """Frees what it can of the row's state."""

    @abc.abstractmethod
    def update(self, row: int, x: Any, tick: int | None, /) -> Signals: ...

    @abc.abstractmethod
    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        """Three lines: indices, detectors and signals, in order for each row and detector."""

    def update_at(self, places: Ints | slice, rows: Ints, values: Any, ticks: Ints) -> Ints:
        """`update_many` for the rows and values at some places of a batch, which has these ticks.

        The indices that it returns are the whole batch's.
        """
        if isinstance(places, slice):
            return self.update_many(rows, values, ticks)
        signals = self.update_many(rows, values, ticks[places] if len(ticks) else ticks)
        signals[0] = places[signals[0]]
        return signals

    def failures(self) -> Failures:
        return {}

    @abc.abstractmethod
    def saved(self, detector: int) -> object:
        """One detector's state on all rows. It is no copy, so pickle it at once."""

    @abc.abstractmethod
    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        """Gives these open rows the state that `saved_rows` had. Raises if it does not fit."""


def grown(state: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array itself if it has that many rows, and otherwise a larger copy."""
    if rows <= len(state):
        return state
    larger = aligned((max(rows, len(state) * 3 // 2), *state.shape[1:]), state.dtype)
    larger[: len(state)] = state
    return larger


def aligned(shape: tuple[int, ...], kind: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros of 8 bytes that start on a cache line, so that no block of 8 lanes straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + 8, kind)
    start = -spare.ctypes.data % 64 // 8
    return spare[start : start + size].reshape(shape)


def checked(count: int) -> int:
    """What a kernel returned, unless that is -1."""
    if count < 0:
        raise IndexError("a sample came for a row that was never opened")
    return count


def until_done(run_from: Callable[[int], int], buffer: Ints, full: int) -> Ints:
    """Calls a kernel that stops after the sample at which it has put `full` lines in `buffer`.

    Returns all the lines. Each starts with the index of its sample.
    """
    pieces, start = [], 0
    while True:
        count = checked(run_from(start))
        pieces.append(lines := buffer[:count].copy())
        lines[:, 0] += start
        if count < full:
            return np.concatenate(pieces)
        start = lines[-1, 0] + 1


class BankGroup(Bank):
    """The `numeric` banks get samples as rows of `features` floats, and `others` as they come.

    `refuse` raises the reason why the numeric ones cannot take another number of features.
    """

    def __init__(
        self,
        numeric: Sequence[Bank],
        others: Sequence[Bank],
        features: int,
        refuse: Callable[[int], object],
    ) -> None:
        self._numeric, self._others, self._banks = numeric, others, [*numeric, *others]
        self._features, self._shape, self._refuse = features, (features,), refuse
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
        if self._numeric:
            sample = x
            if self._features != 1 or not isinstance(x, (float, int)):
                is_row = type(x) is np.ndarray and x.shape == self._shape and x.dtype == float
                numbers = x if is_row else self.numbers([x])[0]
                sample = numbers if len(numbers) > 1 else numbers[0]
            for bank in self._numeric:
                signals += bank.update(row, sample, tick)
        if self._others:
            for bank in self._others:
                signals += bank.update(row, x, tick)
        return tuple(sorted(signals)) if signals else signals

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        if not len(rows):
            return NO_SIGNALS.copy()
        signals = [NO_SIGNALS]
        if self._numeric:
            numbers = self.numbers(values)
            signals += [bank.update_many(rows, numbers, ticks) for bank in self._numeric]
        signals += [bank.update_many(rows, values, ticks) for bank in self._others]
        return np.concatenate(signals, axis=1)

    def numbers(self, values: Any) -> Floats:
        numbers = as_rows(values)
        if numbers.shape[1] != self._features:
            self._refuse(numbers.shape[1])
            raise ValueError(f"samples must have {self._features} numbers, not {numbers.shape[1]}")
        return numbers

    def failures(self) -> Failures:
        return dict(failure for bank in self._banks for failure in bank.failures().items())

    def saved(self, detector: int) -> object:
        return self._bank_of[detector].saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        self._bank_of[detector].restore(detector, state, rows, saved_rows)
