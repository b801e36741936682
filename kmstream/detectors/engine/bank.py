"""What a bank is, the arrays that compiled banks keep, and the two banks that hold other banks.

A compiled bank has an array with one row of state for each stream, and a row of zeros is fresh.
An array grows by being replaced whole, and a kernel that is given a row past its end returns -1.
So no interrupt can leave a kernel to write out of bounds.
"""

import abc
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmstream.compiled import Floats, Ints
from kmstream.detectors.readings import (
    Incomplete,
    as_rows,
    form_of,
    lacks_keys,
    require_form,
    width_of,
)

Signals = tuple[tuple[int, int], ...]  # the detectors and signals of one sample
Failures = dict[int, tuple[int, str | None]]  # by detector: how often it raised, and the last error

NO_SIGNALS = np.zeros((3, 0), np.int64)
_ALL = slice(None)  # stands for all the places of a batch, and selects them with no copy
_FORM, _SLOT = range(2)  # the columns of a `WidthBank`'s places
_PASSED = -1  # stands for the form of a dict that lacks a reading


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


def complete(values: Any) -> tuple[Ints | slice, Any]:
    """The places and the samples that have no blank key. Compiled code can take no others."""
    if not (isinstance(values, list) and Incomplete in map(type, values)):
        return _ALL, values
    places = np.flatnonzero([type(x) is not Incomplete for x in values])
    return places, [values[place] for place in places.tolist()]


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
        self._features, self._refuse = features, refuse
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
        signals = [NO_SIGNALS]
        if self._numeric:
            places, samples = complete(values)
            if len(samples):
                numbers = self.numbers(samples)
                for bank in self._numeric:
                    signals.append(bank.update_at(places, rows[places], numbers, ticks))
        if len(rows):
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


_MakeBank = Callable[[int, Mapping[int, int]], Bank]


class _Section:
    """The streams of one width. Each has a slot, which is its row in this section's bank."""

    def __init__(self, make: _MakeBank, width: int) -> None:
        self.seeds: dict[int, int] = {}  # by slot
        self.bank, self.size = make(width, self.seeds), 0
        self.free: list[int] = []


class WidthBank(Bank):
    """A bank for each width of sample, since a stream's first sample says how large its state is.

    `make` gives a bank for samples of that many numbers, with those seeds, or raises why it cannot.
    """

    def __init__(
        self, detectors: Collection[int], make: _MakeBank, seeds: Mapping[int, int]
    ) -> None:
        self.detectors, self._make, self._seeds = detectors, make, seeds
        self._sections: dict[int, _Section] = {}
        self._places: Ints = np.zeros((0, 2), np.int64)  # a row's form is 0 until its first sample

    def open(self, rows: Ints, size: int) -> None:
        self._places = grown(self._places, size)
        for row in rows[self._places[rows, _FORM] > 0].tolist():
            self.close(row)

    def close(self, row: int) -> None:
        form, slot = self._places[row].tolist()
        if width := width_of(form):
            self._places[row] = 0
            self._sections[width].bank.close(slot)
            self._sections[width].free.append(slot)

    def check(self, rows: Ints, values: Any) -> None:
        """Raises if a sample does not fit. Each stream that is not yet open has a negative row."""
        forms = np.full(len(values), _PASSED)
        for places, form, numbers in self._by_form(rows, values):
            forms[places] = form
            if numbers.shape[1] not in self._sections:
                self._make(numbers.shape[1], {})
        forms = forms[: len(rows)]  # an array's missing samples have no row
        if (is_taken := forms != _PASSED).any():
            self._require_same(rows[is_taken], forms[is_taken])

    def _require_same(self, rows: Ints, forms: Ints) -> None:
        earlier = np.zeros_like(forms)
        earlier[rows >= 0] = self._places[rows[rows >= 0], _FORM]
        if forms.min() < forms.max():
            _, first, stream = np.unique(rows, return_index=True, return_inverse=True)
            earlier = np.where(earlier, earlier, forms[first][stream])
        if len(wrong := np.flatnonzero((earlier != forms) & (earlier > 0))):
            require_form(earlier[wrong[0]], forms[wrong[0]])

    def update(self, row: int, x: object, tick: int | None) -> Signals:
        if type(x) is Incomplete:
            return ()
        form = 1 if type(x) is float else form_of(x)
        if form != self._places.item(row, _FORM) or not form:
            if lacks_keys(self._places.item(row, _FORM), form):
                return ()
            self.check(rows := np.array([row]), [x])
            self._slots(rows, form)
        return self._sections[width_of(form)].bank.update(self._places.item(row, _SLOT), x, tick)

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        signals = [NO_SIGNALS]
        for places, form, numbers in list(self._by_form(rows, values)):
            slots = self._slots(rows[places], form)
            bank = self._sections[width_of(form)].bank
            signals.append(bank.update_at(places, slots, numbers, ticks))
        return np.concatenate(signals, axis=1)

    def _by_form(self, rows: Ints, values: Any) -> Iterator[tuple[Ints | slice, int, Floats]]:
        """For each form in the batch: the places of its samples, the form, and their numbers."""
        if isinstance(values, list):
            forms = np.array(list(self._forms(rows, values)))
            for form in np.unique(forms[forms != _PASSED]).tolist():
                places = np.flatnonzero(forms == form)
                samples = [values[place] for place in places.tolist()]
                yield places, form, as_rows(samples if form > 1 else list(map(np.ravel, samples)))
        else:
            numbers = as_rows(values)
            yield _ALL, numbers.shape[1], numbers

    def _forms(self, rows: Ints, values: list[object]) -> Iterator[int]:
        firsts: dict[int, int] = {}
        for row, x in zip(rows.tolist(), values, strict=True):
            if type(x) is Incomplete:
                yield _PASSED
                continue
            form = form_of(x)
            known = self._places.item(row, _FORM) if row >= 0 else 0
            yield _PASSED if lacks_keys(known or firsts.setdefault(row, form), form) else form

    def _slots(self, rows: Ints, form: int | Ints) -> Ints:
        """The rows' slots, with new ones where they have none. The forms must be of one width."""
        known = self._places[:, _FORM].take(rows)
        if (known != form).any():
            self._require_same(rows, forms := np.full(len(rows), form))
            new, first = np.unique(rows[known == 0], return_index=True)
            section = self._section(int(width_of(forms[0])))
            reused = [section.free.pop() for _ in range(min(len(new), len(section.free)))]
            start = section.size
            section.size += len(new) - len(reused)
            slots = np.array([*reused, *range(start, section.size)], np.int64)
            if self._seeds:
                for slot, row in zip(slots.tolist(), new.tolist(), strict=True):
                    section.seeds[slot] = self._seeds[row]
            section.bank.open(slots, section.size)
            # This comes last, so that an interrupt leaves no row with a slot that is not open.
            self._places[new] = np.column_stack([forms[known == 0][first], slots])
        return self._places[:, _SLOT].take(rows)

    def _section(self, width: int) -> _Section:
        if width not in self._sections:
            self._sections[width] = _Section(self._make, width)
        return self._sections[width]

    def failures(self) -> Failures:
        total: Failures = {}
        for section in self._sections.values():
            for detector, (count, error) in section.bank.failures().items():
                earlier, last = total.get(detector, (0, None))
                total[detector] = earlier + count, error or last
        return total

    def saved(self, detector: int) -> object:
        states = {width: section.bank.saved(detector) for width, section in self._sections.items()}
        return self._places, states

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        for forms, places, saved_slots, saved in sections_of(state, saved_rows):
            slots = self._slots(rows[places], forms)
            self._section(int(width_of(forms[0]))).bank.restore(detector, saved, slots, saved_slots)


def sections_of(state: Any, rows: Ints) -> Iterator[tuple[Ints, Ints, Ints, object]]:
    """For each stored width: its streams' forms, places in `rows` and slots, and its bank's state.

    Where all streams have one width, just that and the bank's state are stored, and rows are slots.
    """
    stored_places, states = state
    if isinstance(width := stored_places, int):
        forms, slots, states = np.full(len(rows), width), rows, {width: states}
    else:
        forms, slots = stored_places[rows].T
    for width, saved in states.items():
        if len(places := np.flatnonzero(width_of(forms) == width)):
            yield forms[places], places, slots[places], saved
