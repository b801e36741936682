"""Named streams: how they open, go idle and end, and which of them a name and a place refer to."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np

from kmstream.compiled import Ints
from kmstream.detectors import External
from kmstream.detectors.banks import Banks
from kmstream.formatting import moment
from kmstream.locks import fork_safe_lock
from kmstream.monitor.rows import Name, StreamRows, checked_name
from kmstream.monitor.sensors import Sensors
from kmstream.runs import clock, edits, queries
from kmstream.runs.inbox import Inbox
from kmstream.runs.incidents import IncidentList
from kmstream.runs.ledger import Ledger, ask_for_memory

# On the sample clock an index cannot tell two streams of one name apart, so a caller says which.
Which = Literal["latest", "earlier"] | None

_RELEASE_BATCH = 256  # rows of forgotten streams that the ledger lets go of at once


class Streams:
    """Keeps the rows, the ledger and the banks in step. Whoever calls a method holds `lock`.

    A copy on which edits are rehearsed runs no detector, and so has no banks and no sensors.
    """

    def __init__(
        self,
        templates: Mapping[str, object],
        ledger: Ledger,
        rows: StreamRows,
        banks: Banks | None = None,
        sensors: Sensors | None = None,
    ) -> None:
        self.templates, self.ledger, self.rows, self.banks = templates, ledger, rows, banks
        self.sensors, self.detector_names = sensors, list(templates)
        self.settings = ledger.settings
        self.inbox = Inbox(ledger)
        self.lock = fork_safe_lock()
        # A random detector is seeded by its stream's name, or by the name that this gives for it.
        self.seed_names: Callable[[list[Name]], list[Name]] = list

    def flush(self) -> Ledger:
        """Gives the ledger, with every sample and end so far in it."""
        return self.inbox.flush()

    def excerpt(self, names: Iterable[Name]) -> "Streams":
        """Copies all that is known of these names, for edits to be rehearsed on."""
        stream_rows, rows = self.rows.excerpt(names)
        templates = enumerate(self.templates.values())
        external = [number for number, template in templates if isinstance(template, External)]
        ledger = self.flush().excerpt(rows, external)
        return Streams(self.templates, ledger, stream_rows)

    def detector_number(self, name: str) -> int:
        if name not in self.detector_names:
            raise ValueError(f"there is no detector named {name!r}")
        return self.detector_names.index(name)

    # Places

    def tick(self, place: object) -> int:
        return clock.time_tick(place) if self.settings.timed else clock.index_tick(place)

    def ticks(self, places: Any) -> Ints:
        return clock.time_ticks(places) if self.settings.timed else clock.index_ticks(places)

    def shown(self, position: int) -> float:
        return queries.shown(self.ledger, np.array([position])).item()

    def written(self, position: int) -> str:
        return moment(self.shown(position), self.settings.unit)

    # Looking up

    def position(self, name: Name) -> float | None:
        log, row = self.flush().log, self.rows.current(name)
        if row is None or not log.streams["next"][row]:
            return None
        if self.settings.timed:
            return float(clock.epoch_seconds(log.latest[row]))
        return int(log.streams["next"][row])

    def group(self, name: Name) -> str | None:
        row = self.rows.current(name)
        number = 0 if row is None else self.ledger.log.streams["group"].item(row)
        return self.ledger.groups[number - 1] if number else None

    def latest_row(self, name: Name) -> int:
        rows = self.rows.all_named(checked_name(name))
        if not rows:
            raise ValueError(f"there is no stream named {name!r}")
        return rows[0]

    def rows_named(self, name: Name, which: Which) -> list[int]:
        """On the time clock these are all the name's streams, and otherwise it is one at most."""
        if self.settings.timed:
            return self.rows.all_named(checked_name(name))
        row = self.row_at(name, 0, which or "latest")
        return [] if row is None else [row]

    def row_at(self, name: Name, position: int | None, which: Which) -> int | None:
        """Finds the stream that an edit at this position is for. None is one yet to start."""
        name, timed = checked_name(name), self.settings.timed
        if which not in (None, "latest") and not timed:
            return self._earlier_row(name, position, which)
        row = self.rows.current(name)
        if position is None or not self.rows.has_ended(name):
            return row
        if row is not None:
            stream = self.flush().log.streams[row]
            if not timed:
                if stream["next"] and not which:
                    self._check_unambiguous(name, position)
                return row
            if stream["next"] and position >= stream["first"]:
                return row
        forgotten_until = self.rows.forgotten.get(name)
        if timed:
            ended = self.rows.ended(name, position)
            is_forgotten = forgotten_until is not None and position <= forgotten_until
        else:
            ended = self.rows.ended(name)
            is_forgotten = forgotten_until is not None and ended is None
        if is_forgotten:
            raise edits.HistoryError(
                f"the stream {name!r} ended more than history={self.settings.history} streams "
                "ago; raise `history` to label it"
            )
        return row if ended is None else ended

    def _earlier_row(self, name: Name, position: int | None, which: Which) -> int:
        if which != "earlier" or position is None:
            raise ValueError(f'which is "latest", or "earlier" with an index; not {which!r}')
        row = self.rows.ended(name)
        if row is None:
            raise ValueError(f"history holds no ended stream named {name!r}")
        return row

    def _check_unambiguous(self, name: Name, index: int) -> None:
        row = self.rows.ended(name)
        if row is not None and index < (length := self.ledger.log.streams["next"][row]):
            raise ValueError(
                f"index {index} may be in the open stream {name!r}, or in the earlier one of that "
                f'name, which ended after {length:,} samples; say which, "latest" or "earlier"'
            )

    # Opening

    def open(self, name: Name) -> int:
        """Gives the name's row, and opens a stream for it if there is none."""
        if name not in self.rows.open:
            self._open_new([checked_name(name)])
        return self.rows.open[name]

    def open_many(self, names: list[Name]) -> Ints:
        try:
            return self.rows.rows(names)
        except KeyError:
            self._open_new(self.rows.unknown(names))
            return self.rows.rows(names)

    def _open_new(self, names: list[Name]) -> None:
        """The arrays grow before a row is published, so no name leads to a row that one lacks."""
        if self.rows.idle and (idle := [name for name in names if name in self.rows.idle]):
            self._wake(idle)
            names = [name for name in names if name not in self.rows.open]
        rows = self.rows.vacant(len(names))
        self.ledger.reserve(max(rows, default=-1) + 1)
        if self.banks is not None:
            self.banks.open(np.array(rows, np.int64), self.seed_names(names))
        if self.ledger.shared_incidents:
            self.ledger.shared_incidents.names.update(zip(rows, names, strict=True))
        self.rows.add(names, rows)

    def _wake(self, names: list[Name]) -> None:
        rows = np.array([self.rows.idle[name] for name in names], np.int64)
        with self.flush().editing():
            self.ledger.take_back_end(rows)
            self.rows.open.update((name, self.rows.idle.pop(name)) for name in names)

    # Ending

    def idle(self, names: Iterable[Name]) -> None:
        """An idle stream counts as ended until it comes back. Its detectors keep their states."""
        opened, ledger = self.rows.open, self.flush()
        idle = {name: opened[name] for name in names if name in opened}
        with ledger.editing():
            for name, row in idle.items():
                self.rows.close(name)
                self.rows.idle[name] = row
            ledger.count_as_ended(np.fromiter(idle.values(), np.int64))

    def end(self, names: Iterable[Name]) -> None:
        """Follow this with `forget_old`, which a batch puts off until it is over."""
        current, latest = self.rows.current, self.ledger.log.latest
        ending = {row: name for name in names if (row := current(name)) is not None}
        ask_for_memory(len(ending))
        with self.ledger.editing():
            for row, name in ending.items():
                self.rows.close(name)
                self.rows.idle.pop(name, None)
                if self.banks is not None:
                    self.banks.close(row)
                if self.sensors is not None:
                    self.sensors.close(row)
                self.rows.add_ended(name, latest.item(row), row)
            self.inbox.ends += ending
            if self.settings.timed:
                self._pass_on_early_labels(ending)

    def _pass_on_early_labels(self, ending: dict[int, Name]) -> None:
        """A time after a stream's end belongs to the next stream of its name."""
        ledger = self.ledger
        for row in sorted(row for row in ending if row in ledger.incidents):
            if waiting := edits.take_waiting_incidents(self.flush(), row):
                ledger.revise({self.open(ending[row]): IncidentList().revised(waiting)})
        rows = np.array([row for row in ending if row not in ledger.incidents], np.int64)
        if ledger.log.labels.lengths[rows].any():
            owners, labels = edits.take_waiting_labels(self.flush(), rows)
            names = [ending[row] for row in rows[owners].tolist()]
            ledger.add_labels(self.open_many(names), labels)

    def forget_old(self) -> None:
        """Ends the idle streams, and forgets the ended ones, that are too many to keep."""
        if self.rows.idle and (surplus := self.rows.surplus_idle()):
            self.end(surplus)
        if self.rows.is_overfull:
            with self.ledger.editing():
                self.rows.forget_oldest()
        if len(self.rows.expired) >= _RELEASE_BATCH:
            self.release()

    def release(self) -> Ledger:
        """Gives the ledger as `flush` does, and with no forgotten stream left in it."""
        ledger, expired = self.flush(), self.rows.expired
        if expired:
            ask_for_memory(len(expired))
            with ledger.editing():
                ledger.release(np.array(expired))
                self.rows.free += expired
                expired.clear()
        return ledger
