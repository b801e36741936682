"""A bank for each width of sample, since a stream's samples say how large its state is."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors.engine.bank import NO_SIGNALS, Bank, Failures, Signals, grown
from kmstream.detectors.readings import (
    Layout,
    Readings,
    as_rows,
    has_reading,
    require_form,
    width_of,
)
from kmstream.signals import CLEAR, RAISE, is_alarm

_ALL = slice(None)  # stands for all the places of a batch, and selects them with no copy
_FORM, _SLOT = range(2)  # the columns of a `WidthBank`'s places
_MakeBank = Callable[[int, Mapping[int, int]], Bank]
_Part = tuple[Ints | slice, Layout, Floats]  # places in a batch, their layout, and their numbers


class _Section:
    """The streams of one width. Each has a slot, which is its row in this section's bank."""

    def __init__(self, make: _MakeBank, width: int) -> None:
        self.seeds: dict[int, int] = {}  # by slot
        self.bank, self.size = make(width, self.seeds), 0
        self.free: list[int] = []


class WidthBank(Bank):
    """`make` gives a bank for samples of that many numbers, with those seeds, or raises why not.

    A stream whose dicts gain a key moves to a wider section, and starts afresh there.
    """

    def __init__(
        self,
        detectors: Collection[int],
        make: _MakeBank,
        seeds: Mapping[int, int],
        first_only: bool,
    ) -> None:
        self.detectors, self._make, self._seeds = detectors, make, seeds
        self._first_only = first_only
        self._sections: dict[int, _Section] = {}
        self._refusals: dict[int, str] = {}  # by width
        self._places: Ints = np.zeros((0, 2), np.int64)  # a row's form is 0 until its first sample
        self._layouts: dict[int, Layout] = {}  # by row, for streams of dicts
        # For such streams: the detectors whose alarm stands, or with `first_only` has come.
        self._alarmed: dict[int, set[int]] = {}

    def open(self, rows: Ints, size: int) -> None:
        self._places = grown(self._places, size)
        for row in (rows if self._layouts else rows[self._places[rows, _FORM] > 0]).tolist():
            self.close(row)

    def close(self, row: int) -> None:
        self._free_slot(row)
        self._layouts.pop(row, None)
        self._alarmed.pop(row, None)

    def _free_slot(self, row: int) -> None:
        form, slot = self._places[row].tolist()
        if width := width_of(form):
            self._places[row] = 0
            self._sections[width].bank.close(slot)
            self._sections[width].free.append(slot)

    def check(self, rows: Ints, values: Any) -> None:
        """Raises if a sample does not fit. Each stream that is not yet open has a negative row."""
        self._parts(rows, values)

    def update(self, row: int, x: Any, tick: int | None) -> Signals:
        form, slot = self._places.item(row, _FORM), self._places.item(row, _SLOT)
        if (type(x) is float and form == 1) or (type(x) is np.ndarray and x.size == form):
            return self._sections[form].bank.update(slot, x, tick)
        earlier = self._layout(row)
        layout, numbers = earlier.take(x, self._require_width)
        cleared = [] if layout is earlier else self._lay_out(np.array([row]), layout)
        signals = tuple([(detector, CLEAR) for _, detector in cleared])
        if numbers is not None:
            bank = self._sections[len(numbers)].bank
            for detector, signal in bank.update(self._places.item(row, _SLOT), numbers, tick):
                if not layout.keys or self._admits(row, detector, signal):
                    signals += ((detector, signal),)
        return signals

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        signals = [NO_SIGNALS]
        for places, layout, numbers in self._parts(rows, values):
            for place, detector in self._lay_out(rows[places], layout):
                index = place if isinstance(places, slice) else places[place]
                signals.append(np.array([[index], [detector], [CLEAR]]))
            if layout.keys and not (present := has_reading(numbers)).all():
                places, numbers = np.arange(len(rows))[places][present], numbers[present]
            if not len(numbers):
                continue
            slots = self._places[:, _SLOT].take(rows[places])
            lines = self._sections[numbers.shape[1]].bank.update_at(places, slots, numbers, ticks)
            if layout.keys:
                admitted = map(self._admits, rows[lines[0]].tolist(), *lines[1:].tolist())
                lines = lines[:, np.fromiter(admitted, bool)]
            signals.append(lines)
        return np.concatenate(signals, axis=1)

    def _admits(self, row: int, detector: int, signal: int) -> bool:
        """Notes a signal. With `first_only`, a fresh start must not bring a second alarm."""
        alarmed = self._alarmed.setdefault(row, set())
        if self._first_only and detector in alarmed:
            return False
        if signal == RAISE or (self._first_only and is_alarm(signal)):
            alarmed.add(detector)
        else:
            alarmed.discard(detector)
        return True

    def _layout(self, row: int) -> Layout:
        return self._layouts.get(row) or Layout(self._places.item(row, _FORM) if row >= 0 else 0)

    def _parts(self, rows: Ints, values: Any) -> list[_Part]:
        """Sorts a batch by layout, changing no stream. A stream's parts come in their order."""
        if isinstance(values, np.ndarray):
            numbers = as_rows(values)
            forms = self._places[:, _FORM].take(rows[rows >= 0] if rows.min() < 0 else rows)
            if len(wrong := forms[(forms != numbers.shape[1]) & (forms > 0)]):
                require_form(wrong[0], numbers.shape[1])
            self._require_width(numbers.shape[1])
            return [(_ALL, Layout(numbers.shape[1]), numbers)]
        if isinstance(values, Readings):
            return self._parts_of_table(rows, values)
        layouts: dict[int, Layout] = {}
        places: dict[Layout, list[int]] = {}
        for place, (row, x) in enumerate(zip(rows.tolist(), values, strict=True)):
            layout = layouts.get(row) or self._layout(row)
            layouts[row] = layout = layout.after(x, self._require_width)
            places.setdefault(layout, []).append(place)
        return [
            (np.array(places[layout]), layout, layout.rows([values[at] for at in places[layout]]))
            for layout in sorted(places, key=lambda layout: len(layout.keys))
        ]

    def _parts_of_table(self, rows: Ints, table: Readings) -> list[_Part]:
        earlier: dict[Layout, list[int]] = {}
        for row in _distinct(rows):
            earlier.setdefault(self._layout(row), []).append(row)
        by_layout: dict[Layout, list[int]] = {}
        for layout, alike in earlier.items():
            by_layout.setdefault(layout.after(table, self._require_width), []).extend(alike)
        parts: list[_Part] = []
        for layout, alike in by_layout.items():
            places = _ALL if len(by_layout) == 1 else np.flatnonzero(np.isin(rows, alike))
            parts.append((places, layout, layout.rows(table[places])))
        return parts

    def _lay_out(self, rows: Ints, layout: Layout) -> list[tuple[int, int]]:
        """Gives streams this layout. Returns the place and the detector of each alarm that ends."""
        cleared = []
        if layout.keys:
            for row in _distinct(rows):
                if (form := self._places.item(row, _FORM)) not in (0, layout.form):
                    self._free_slot(row)
                    self._drop_if_unused(width_of(form))
                    if not self._first_only and (standing := self._alarmed.pop(row, None)):
                        first = int(np.argmax(rows == row))
                        cleared += [(first, detector) for detector in standing]
                self._layouts[row] = layout
        if layout.form:
            self._give_slots(rows, layout.form)
        return cleared

    def _drop_if_unused(self, width: int) -> None:
        """A stream that keeps gaining keys would otherwise leave a section at every width."""
        section = self._sections[width]
        has_failed = any(count for count, _ in section.bank.failures().values())
        if len(section.free) == section.size and not has_failed:
            del self._sections[width]

    def _give_slots(self, rows: Ints, form: int | Ints) -> None:
        """Gives a slot to each row that has none. The forms must be of one width."""
        if (is_new := self._places[:, _FORM].take(rows) == 0).any():
            forms = np.full(len(rows), form)
            new, first = np.unique(rows[is_new], return_index=True)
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
            self._places[new] = np.column_stack([forms[is_new][first], slots])

    def _require_width(self, width: int) -> None:
        if width not in self._sections and width not in self._refusals:
            try:
                self._make(width, {})
            except ValueError as refusal:
                self._refusals[width] = str(refusal)
        if width in self._refusals:
            raise ValueError(self._refusals[width])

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
        keys = {row: layout.keys for row, layout in self._layouts.items()}
        alarmed = {row for row, detectors in self._alarmed.items() if detector in detectors}
        return self._places, states, keys, alarmed

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        for forms, places, saved_slots, saved in sections_of(state, saved_rows):
            known = self._places[rows[places], _FORM]
            if ((known != forms) & (known > 0)).any():
                raise ValueError("the state is of samples with other keys, or of another length")
            self._give_slots(rows[places], forms)
            slots = self._places[rows[places], _SLOT]
            self._section(int(width_of(forms[0]))).bank.restore(detector, saved, slots, saved_slots)
        keys: dict[int, tuple[Hashable, ...]]
        keys, alarmed = state[2:] or ({}, set())
        for row, saved_row in zip(rows.tolist(), saved_rows.tolist(), strict=True):
            if saved_row in keys:
                self._layouts[row] = Layout(self._places.item(row, _FORM), keys[saved_row])
            if saved_row in alarmed:
                self._alarmed.setdefault(row, set()).add(detector)


def _distinct(rows: Ints) -> list[int]:
    """Rows are small numbers, so counting them is much quicker than sorting them."""
    least = int(rows.min())
    if rows.max() - least > 8 * len(rows):
        return sorted(set(rows.tolist()))
    return list((np.flatnonzero(np.bincount(rows - least)) + least).tolist())


def sections_of(state: Any, rows: Ints) -> Iterator[tuple[Ints, Ints, Ints, object]]:
    """For each stored width: its streams' forms, places in `rows` and slots, and its bank's state.

    Where all streams have one width, just that and the bank's state are stored, and rows are slots.
    """
    stored_places, states, *_ = state
    if isinstance(width := stored_places, int):
        forms, slots, states = np.full(len(rows), width), rows, {width: states}
    else:
        forms, slots = stored_places[rows].T
    for width, saved in states.items():
        if len(places := np.flatnonzero(width_of(forms) == width)):
            yield forms[places], places, slots[places], saved
