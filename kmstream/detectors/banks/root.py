"""The banks as a monitor sees them."""

import copy
import functools
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kmstream import pickles
from kmstream.compiled import Ints
from kmstream.detectors.banks.converting import as_compiled
from kmstream.detectors.banks.group import Group, complete
from kmstream.detectors.banks.routing import Route, Router
from kmstream.detectors.banks.widths import WidthBank, sections_of
from kmstream.detectors.builtin.vector import width_of
from kmstream.detectors.objects.external import External
from kmstream.detectors.readings import guarded
from kmstream.detectors.templates import Template
from kmstream.detectors.timing import Clock

NO_TICKS = np.zeros(0, np.int64)


class Banks:
    """Detector `d` is `templates[d]`. With `first_only`, each stops at its first alarm on a row.

    A detector that raises signals PAUSE, which also ends an alarm that stands. It is replaced, and
    signals RESUME at the next sample that it takes. `Bank` has the other rules. The sample of an
    `update` must be `guarded` already.
    """

    def __init__(
        self, templates: Sequence[Template], first_only: bool, clock: Clock | None = None
    ) -> None:
        self._count, self._size, self._clock = len(templates), 0, clock or Clock()
        self._seeds: dict[int, int] = {}  # by row
        self._first_only, router = first_only, Router(first_only, self._clock, self._seeds)
        routes = {d: Route.of(it) for d, it in enumerate(templates) if not isinstance(it, External)}
        for route in routes.values():
            router.check(route)
        numeric = {d: route for d, route in routes.items() if route.is_numeric}
        # Whether `update` and `update_many` need ticks, which on the sample clock are indices.
        self.uses_time = any(step.uses_time for route in routes.values() for step in route.steps)
        self._sharing = [d for d, route in routes.items() if route.may_share]
        self._may_draw = any(route.may_draw for route in routes.values())
        self._numeric, self._widths = numeric, None
        if any(route.takes_one_number for route in numeric.values()):
            self._group = router.group(routes, 1)
        else:
            make = functools.partial(router.section, copy.deepcopy(numeric))  # for later
            self._widths = WidthBank(numeric.keys(), make, self._seeds) if numeric else None
            first = [self._widths] if self._widths else []  # so that a refusal changes nothing
            self._group = Group([], [*first, *router.others(routes)], 0, lambda features: None)
        self.update, self.close = self._group.update, self._group.close

    def failures(self) -> list[tuple[int, str | None]]:
        """For each detector, how often it has raised, and the last error."""
        found = self._group.failures()
        return [found.get(detector, (0, None)) for detector in range(self._count)]

    def open(self, rows: Ints, names: Sequence[object] | None = None) -> None:
        """A stream's seed follows from its name alone, which by default is its row."""
        if self._may_draw:
            for row, name in zip(rows.tolist(), names or rows.tolist(), strict=True):
                self._seeds[row] = zlib.crc32(str(name).encode(errors="surrogatepass"))
        self._size = max(self._size, int(rows.max(initial=-1)) + 1)
        self._group.open(rows, self._size)

    def check(self, values: Any, rows: Callable[[], Ints]) -> None:
        """Raises, changing nothing, if a built-in detector cannot take these samples.

        `rows` is called only if it matters. It gives the row of each sample that is not missing,
        with a negative number of its own for each stream that is not yet open.
        """
        if not self._numeric:
            return
        if (places := complete(values := _guarded(values))) is not None:
            values = [values[place] for place in places.tolist()]
        if len(values) and self._widths:
            self._widths.check(rows() if places is None else rows()[places], values)
        elif len(values):
            self._group.numbers(values)

    def update_many(
        self, rows: Ints, values: Any, ticks: Ints = NO_TICKS
    ) -> tuple[Ints, Ints, Ints]:
        """Index, detector and signal of all that happened; in order for each row and detector."""
        if len(rows) != len(values):
            raise ValueError(f"{len(rows)} rows for {len(values)} samples")
        if len(ticks) != len(rows) and (len(ticks) or self._clock.timed or self.uses_time):
            raise ValueError(f"{len(ticks)} times for {len(values)} samples")
        rows, ticks = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(ticks, np.int64)
        values = _guarded(values)
        index, detector, signal = np.ascontiguousarray(self._group.update_many(rows, values, ticks))
        return index, detector, signal

    def dump(self, detectors: Sequence[int] | None = None) -> Iterator[bytes | None]:
        """Each detector's state on all rows, or None if it cannot be pickled. It is lazy."""
        for detector in range(self._count) if detectors is None else detectors:
            state = self._group.saved(detector) if detector in self._group.detectors else None
            has_one_width = detector in self._numeric and not self._widths
            yield pickles.dumps((1, state) if has_one_width else state)

    @contextmanager
    def sparing_all_but(self, detectors: Collection[int], rows: Ints) -> Iterator[None]:
        """A `load` of these detectors leaves what they share with others as it was."""
        states = self.dump(others := [d for d in self._sharing if d not in detectors])
        spared = list(zip(others, states, strict=True))
        yield
        for detector, state in spared:
            self.load(detector, state, rows)

    def load(
        self, detector: int, state: bytes | None, rows: Ints, saved_rows: Ints | None = None
    ) -> bool:
        """Gives open rows the state that they, or `saved_rows`, had in `dump`, if it can."""
        saved_rows = rows if saved_rows is None else saved_rows
        if state is None:
            return False
        try:
            if (saved := pickles.loads(state)) is None:
                return True
            if detector in self._numeric and isinstance(saved[0], list):
                saved = as_compiled(saved[0], self._numeric[detector].detector, self._first_only)
            if self._widths or detector not in self._numeric:
                self._group.restore(detector, saved, rows, saved_rows)
                return True
            sections = list(sections_of(saved, saved_rows))
            if any(width_of(forms[0]) != 1 for forms, *_ in sections):
                return False
            for _, chosen, slots, its in sections:
                self._group.restore(detector, its, rows[chosen], slots)
        except MemoryError:
            raise
        except Exception:  # its class may be gone, or have changed
            return False
        return True


def _guarded(values: Any) -> Any:
    return list(map(guarded, values)) if isinstance(values, list) else values
