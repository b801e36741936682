"""Each stream's first sample says how many numbers its samples have, and so how large its state is.

Streams of one width share a bank, in which each has a slot.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors.banks.group import NO_SIGNALS, Bank
from kmstream.detectors.builtin.vector import as_rows, form_of, lacks_keys, require_form, width_of
from kmstream.detectors.engine.states import Signals, grown
from kmstream.detectors.readings import Incomplete

FORM, SLOT = range(2)  # as `form_of` gives it, or 0 if it is not yet known
_PASSED = -1  # in place of the form of a dict that lacks a reading
Make = Callable[[int, Mapping[int, int]], Bank]


class _Section:
    def __init__(self, make: Make, width: int) -> None:
        self.seeds: dict[int, int] = {}  # by slot
        self.bank, self.size = make(width, self.seeds), 0
        self.free: list[int] = []


class WidthBank:
    """`make` gives a bank for samples of that many numbers, with those seeds, or raises why not."""

    def __init__(self, detectors: Collection[int], make: Make, seeds: Mapping[int, int]) -> None:
        self.detectors, self._make, self._seeds = detectors, make, seeds
        self._sections: dict[int, _Section] = {}
        self._places: Ints = np.zeros((0, 2), np.int64)  # by row

    def open(self, rows: Ints, size: int) -> None:
        self._places = grown(self._places, size)
        for row in rows[self._places[rows, FORM] > 0].tolist():
            self.close(row)

    def close(self, row: int) -> None:
        form, slot = self._places[row].tolist()
        if width := width_of(form):
            self._places[row] = 0
            self._sections[width].bank.close(slot)
            self._sections[width].free.append(slot)

    def check(self, rows: Ints, values: Any) -> None:
        """A stream that is not yet open has a negative number of its own."""
        forms = np.full(len(values), _PASSED)
        for chosen, form, numbers in self._by_form(rows, values):
            forms[chosen] = form
            if numbers.shape[1] not in self._sections:
                self._make(numbers.shape[1], {})
        forms = forms[: len(rows)]  # an array's missing samples have no row
        if (is_taken := forms != _PASSED).any():
            self._require_same(rows[is_taken], forms[is_taken])

    def _require_same(self, rows: Ints, forms: Ints) -> None:
        earlier = np.zeros_like(forms)
        earlier[rows >= 0] = self._places[rows[rows >= 0], FORM]
        if forms.min() < forms.max():
            _, first, stream = np.unique(rows, return_index=True, return_inverse=True)
            earlier = np.where(earlier, earlier, forms[first][stream])
        for at in np.flatnonzero((earlier != forms) & (earlier > 0))[:1]:
            require_form(earlier[at], forms[at])

    def update(self, row: int, x: object, tick: int | None) -> Signals:
        if type(x) is Incomplete:
            return ()
        form = 1 if type(x) is float else form_of(x)
        if form != self._places.item(row, FORM) or not form:
            if lacks_keys(self._places.item(row, FORM), form):
                return ()
            self.check(rows := np.array([row]), [x])
            self._slots(rows, form)
        return self._sections[width_of(form)].bank.update(self._places.item(row, SLOT), x, tick)

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        found = [NO_SIGNALS]
        for chosen, form, numbers in list(self._by_form(rows, values)):
            slots = self._slots(rows[chosen], form)
            times = ticks[chosen] if len(ticks) else ticks
            found.append(self._sections[width_of(form)].bank.update_many(slots, numbers, times))
            if not isinstance(chosen, slice):
                found[-1][0] = chosen[found[-1][0]]
        return np.concatenate(found, axis=1)

    def _by_form(self, rows: Ints, values: Any) -> Iterator[tuple[Ints | slice, int, Floats]]:
        if isinstance(values, list):
            forms = np.array(list(self._forms(rows, values)))
            for form in np.unique(forms[forms != _PASSED]).tolist():
                chosen = np.flatnonzero(forms == form)
                theirs = [values[at] for at in chosen.tolist()]
                yield chosen, form, as_rows(theirs if form > 1 else list(map(np.ravel, theirs)))
        else:
            numbers = as_rows(values)
            yield slice(None), numbers.shape[1], numbers

    def _forms(self, rows: Ints, values: list[object]) -> Iterator[int]:
        firsts: dict[int, int] = {}
        for row, x in zip(rows.tolist(), values, strict=True):
            if type(x) is Incomplete:
                yield _PASSED
                continue
            form, known = form_of(x), self._places.item(row, FORM) if row >= 0 else 0
            yield _PASSED if lacks_keys(known or firsts.setdefault(row, form), form) else form

    def _slots(self, rows: Ints, form: int | Ints) -> Ints:
        """Gives a slot to each row that has none. The row learns of it last, when it is ready.

        The forms must all be of one width.
        """
        known = self._places[:, FORM].take(rows)
        if (known != form).any():
            self._require_same(rows, forms := np.full(len(rows), form))
            new, first = np.unique(rows[known == 0], return_index=True)
            section = self._section(int(width_of(forms[0])))
            reused = [section.free.pop() for _ in range(min(len(new), len(section.free)))]
            start = section.size
            section.size += len(new) - len(reused)
            slots = np.array([*reused, *range(start, section.size)], np.int64)
            if self._seeds:
                pairs = zip(slots.tolist(), new.tolist(), strict=True)
                section.seeds.update((slot, self._seeds[row]) for slot, row in pairs)
            section.bank.open(slots, section.size)
            self._places[new] = np.column_stack([forms[known == 0][first], slots])
        return self._places[:, SLOT].take(rows)

    def _section(self, width: int) -> _Section:
        if width not in self._sections:
            self._sections[width] = _Section(self._make, width)
        return self._sections[width]

    def failures(self) -> dict[int, tuple[int, str | None]]:
        total: dict[int, tuple[int, str | None]] = {}
        for section in self._sections.values():
            for detector, (count, error) in section.bank.failures().items():
                earlier, last = total.get(detector, (0, None))
                total[detector] = earlier + count, error or last
        return total

    def saved(self, detector: int) -> object:
        return self._places, {
            width: it.bank.saved(detector) for width, it in self._sections.items()
        }

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        for forms, chosen, slots, saved in sections_of(state, saved_rows):
            here = self._slots(rows[chosen], forms)
            self._section(int(width_of(forms[0]))).bank.restore(detector, saved, here, slots)


def sections_of(state: Any, rows: Ints) -> Iterator[tuple[Ints, Ints, Ints, object]]:
    """For each stored width: the forms, places in `rows` and slots, and its bank's state.

    Where all streams have one width, the state is just that and the bank's, and a row is its slot.
    """
    places, saved = state
    if isinstance(places, int):
        forms, slots, saved = np.full(len(rows), places), rows, {places: saved}
    else:
        forms, slots = places[rows].T
    for width, its in saved.items():
        if len(chosen := np.flatnonzero(width_of(forms) == width)):
            yield forms[chosen], chosen, slots[chosen], its
