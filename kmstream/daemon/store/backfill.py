"""Runs new detectors over the kept samples, on a thread of its own, until they have caught up."""

import threading
import time
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmstream import kept
from kmstream.daemon.store.samples import KeptSamples
from kmstream.monitor import Backfiller, Monitor, Tracker

_CHUNK = 2**14  # After this many samples, the thread looks at whether it is to stop.
_CAUGHT_UP_SECONDS = 0.02  # What so short a round leaves is little enough to pause ingest for.
_MOST_ROUNDS = 20  # Then ingest pauses all the same, or a slow detector would never catch up.
_TRIAL_SAMPLES = 1000


class Backfill:
    """Each round takes the samples that came during the round before."""

    def __init__(self, tracker: Tracker, samples: KeptSamples) -> None:
        self.detectors = Backfiller.awaiting(tracker)
        self._tracker, self._samples = tracker, samples
        if segments := samples.files.segments:
            self._start_at(kept.unbroken(segments, segments[-1].footer.stop)[0].footer.first)
        else:
            self._start_at(0)
        self._stopping = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._catch_up, name="backfill", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        """How many samples it has been through."""
        return self._next - self._first

    @property
    def share(self) -> float:
        return self.count / max(self._tracker.sample_count - self._first, 1)

    @property
    def can_finish(self) -> bool:
        return not self._thread.is_alive()

    def finish(self) -> Exception | None:
        """Lets the detectors join, and returns any error that cut the backfill short.

        No sample may come meanwhile.
        """
        if not self._error:
            try:
                self._run_round()
            except Exception as error:
                self._error = error
        present = self._tracker.sample_count
        if self._error or self._next != present:  # Then they join with no past.
            self._start_at(present)
        self._backfiller.finish()
        return self._error

    def stop(self) -> None:
        self._stopping = True

    def _start_at(self, number: int) -> None:
        self._backfiller = Backfiller(self._tracker)
        self._first = self._next = number

    def _catch_up(self) -> None:
        try:
            for _ in range(_MOST_ROUNDS):
                start = time.monotonic()
                self._run_round()
                if self._stopping:
                    return
                if time.monotonic() - start < _CAUGHT_UP_SECONDS:
                    break
            self._backfiller.hand_over()  # This leaves little to count while ingest pauses.
        except Exception as error:
            self._error = error

    def _run_round(self) -> None:
        for first, table in self._samples.since(self._next):
            if first != self._next:  # The detectors must not seem to have watched what is gone.
                self._start_at(first)
            wanted = table.filter(self._backfiller.wants(np.asarray(table["serial"])))
            for start in range(0, len(wanted), _CHUNK):
                if self._stopping:
                    return
                chunk = wanted.slice(start, _CHUNK)
                serials, times = np.array(chunk["serial"]), _times_in(chunk)
                indices = kept.places_in(chunk) if times is None else None
                self._backfiller.feed(serials, kept.values_in(chunk), times, indices)
            self._next = first + len(table)


def check_suitable(detectors: Mapping[str, object], tracker: Tracker, samples: KeptSamples) -> None:
    """Raises ValueError if these detectors would make the daemon refuse what it is being sent."""
    trial = Monitor(detectors, **tracker.settings.keywords())
    _, table = next(samples.since(tracker.sample_count - _TRIAL_SAMPLES), (0, None))
    if table is None:
        return
    try:
        trial.check_many(np.array(table["serial"]), kept.values_in(table), _times_in(table))
    except (ValueError, TypeError) as error:
        raise ValueError(f"detectors: the last kept samples would be refused: {error}") from None


def _times_in(table: pa.Table) -> NDArray[np.datetime64] | None:
    return kept.places_in(table).view("datetime64[us]") if "time" in table.schema.names else None
