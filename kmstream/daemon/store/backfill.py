"""Runs new detectors over the kept samples, on a thread of its own, until it has caught up."""

import threading
import time
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmstream.compiled import Ints
from kmstream.daemon.store.samples import KeptSamples
from kmstream.kept import segment, values
from kmstream.monitor import Monitor, Settings
from kmstream.monitor.rows import Name

_ALL_HISTORY = 10**12
_CHUNK = 2**14  # samples between two looks at whether to stop
_RECORDS = 2**18  # of signals and gaps in the replay, after which the monitor takes them
_CAUGHT_UP = 0.02  # seconds. What a round this short leaves is little enough to pause ingest for.
_ROUNDS = 20  # after which ingest pauses all the same, or a slow detector would never catch up


class _Replay(Monitor):
    """Its streams go by their serials, but are seeded by their names, as they are live."""

    live: Monitor

    def _opening(self, rows: Ints, names: list[Name]) -> None:
        super()._opening(rows, self.live.names_of(names))


class Backfill:
    """The detectors run in a monitor of their own, the *replay*, whose streams are serials."""

    def __init__(self, monitor: Monitor, kept: KeptSamples) -> None:
        self.detectors = {name: monitor.detectors[name] for name in monitor.awaiting_backfill}
        self._monitor, self._kept = monitor, kept
        segments = kept.segments
        unbroken = segment.unbroken(segments, segments[-1].footer.stop) if segments else []
        self._start_at(unbroken[0].footer.first if unbroken else 0)
        self._stopping = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._catch_up, name="backfill", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        return self._next - self._first

    @property
    def share(self) -> float:
        """Of the kept samples, how many it has been through."""
        return self.count / max(self._monitor.taken - self._first, 1)

    @property
    def is_ready(self) -> bool:
        return not self._thread.is_alive()

    def finish(self) -> Exception | None:
        """The detectors join. Returns what cut it short, if any. No sample may come meanwhile."""
        if not self._error:
            self._catch_up(rounds=1)
        if self._error or self._next != self._monitor.taken:  # so they join at the present
            self._start_at(self._monitor.taken)
        self._monitor.adopt(self._replay)
        return self._error

    def stop(self) -> None:
        self._stopping = True

    def _start_at(self, number: int) -> None:
        self._replay = _replay(self.detectors, self._monitor.settings)
        self._replay.live = self._monitor
        self._first = self._next = number
        self._most_records = _RECORDS

    def _catch_up(self, rounds: int = _ROUNDS) -> None:
        try:
            for _ in range(rounds):
                start = time.monotonic()
                self._round()
                if self._stopping or time.monotonic() - start < _CAUGHT_UP:
                    break
            if rounds > 1 and not self._stopping:  # so that little is left to count in `finish`
                self._hand_over()
        except Exception as error:
            self._error = error

    def _round(self) -> None:
        for first, stop, table in self._kept.since(self._next):
            if first != self._next:  # the detectors must not seem to have watched what is gone
                self._start_at(first)
            table = table.filter(self._monitor.holds(np.asarray(table["serial"])))
            for start in range(0, len(table), _CHUNK):
                if self._stopping:
                    return
                _feed(self._replay, table.slice(start, _CHUNK))
                if self._replay.records > self._most_records:
                    self._hand_over()
            self._next = stop

    def _hand_over(self) -> None:
        self._monitor.take_signals(self._replay)
        # Each stream keeps a few, and in a large fleet those must not set off the next at once.
        self._most_records = _RECORDS + 2 * self._replay.records


def check_suitable(detectors: Mapping[str, object], settings: Settings, kept: KeptSamples) -> None:
    """Raises ValueError if these detectors would make the daemon refuse what it is being sent."""
    trial = _replay(detectors, settings)
    if (table := kept.latest()) is not None:
        try:
            trial.check_many(np.array(table["serial"]), values.from_table(table), _times(table))
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"detectors: the last kept samples would be refused: {error}"
            ) from None


def _replay(detectors: Mapping[str, object], settings: Settings) -> _Replay:
    plain = replace(settings, history=_ALL_HISTORY, window=None, label_delay=None)
    return _Replay(detectors, **asdict(plain))


def _feed(replay: Monitor, table: pa.Table) -> None:
    times = _times(table)
    indices = segment.places_in(table) if times is None else None
    replay.update_many(np.array(table["serial"]), values.from_table(table), times, indices=indices)


def _times(table: pa.Table) -> NDArray[np.datetime64] | None:
    return segment.places_in(table).view("datetime64[us]") if "time" in table.schema.names else None
