"""The inside of a `Monitor`: its parts, and what the daemon, Spark and evaluation need of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kmstream.detectors.banks import runs_python
from kmstream.locks import fork_safe_lock
from kmstream.monitor import review, snapshot, storage
from kmstream.monitor.batch import Applied, Batch, Transaction
from kmstream.monitor.edits import Edit, Editor
from kmstream.monitor.feeding import Feeder
from kmstream.monitor.moving import MOST_CHANGES, Exposure
from kmstream.monitor.review import Cohort
from kmstream.monitor.rows import Name
from kmstream.monitor.samples import NumberedSamples
from kmstream.monitor.snapshot import Snapshot
from kmstream.monitor.streams import Streams, Which
from kmstream.runs import clock, edits
from kmstream.runs.interrupts import uninterrupted
from kmstream.runs.queries import Label

_TURN = 2**14  # streams that a reader counts before the writer has its turn


class Tracker:
    """Its methods are safe to call from any thread. Its parts need `lock` to be held."""

    def __init__(self, contents: storage.Contents) -> None:
        self.contents, self.settings = contents, contents.ledger.settings
        self.streams = Streams(
            contents.templates, contents.ledger, contents.rows, contents.banks, contents.sensors
        )
        self.feeder, self.editor = Feeder(self.streams), Editor(self.streams)
        self.lock = self.streams.lock
        self.pause: Callable[[], None] | None = None  # see `promise_one_writer`
        self._batch_lock = self.lock  # held throughout a batch, and while detectors are saved

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        detectors: Mapping[str, object] | None,
        rules: Mapping[str, Any],
        backfills: bool = False,
    ) -> "Tracker":
        """Like `Monitor.restore`. With `backfills`, new detectors wait for a `Backfiller`."""
        return cls(storage.load(parts, detectors, rules, backfills))

    # Setting it up

    def promise_one_writer(self, pause: Callable[[], None]) -> None:
        """Promises that one thread alone will change or save this monitor, and only by batches.

        Others can then read it while a Python detector is busy, and may see part of a batch. In
        turn, they `pause` for the writer now and then as they count a large fleet.
        """
        self.pause = pause
        if any(map(runs_python, self.contents.templates.values())):
            self._batch_lock = fork_safe_lock()

    def send_samples_to(self, listener: Callable[[NumberedSamples], None]) -> None:
        """The listener hears of all the samples that are taken in bulk, as they are taken."""
        self.feeder.listener = listener

    def seed_by(self, names_of: Callable[[list[Name]], list[Name]]) -> None:
        """Seeds the detectors of streams that go by numbers with the names behind those."""
        self.streams.seed_names = names_of

    def leave_out_first(self, length: float) -> None:
        """Scores nothing in so much of what each stream watches first. Call it before any sample.

        Unlike `skip`, it does not apply again after a stop. No checkpoint holds it.
        """
        ledger = self.streams.ledger
        ticks = clock.length_ticks(length, self.settings.timed)
        ledger.rules = ledger.rules._replace(skip=max(ledger.rules.skip, ticks))

    # Changing it

    def edit(self, edit: Edit) -> list[str] | None:
        with self.lock:
            commit = self.editor.prepare(edit)
            return commit()

    def check(self, edit: Edit) -> None:
        """Raises what the edit would raise, and changes nothing."""
        with self.lock:
            self.editor.prepare(edit)

    def apply(
        self, batch: Batch, max_streams: int | None = None, *, believe: bool = False
    ) -> Applied:
        """Like `Monitor.apply`. With `believe`, no label is too far and no sample is misdated."""
        with self._batch_lock, uninterrupted(firm=False):
            return Transaction(self.streams, self.feeder, batch, max_streams, believe).apply()

    def check_batch(
        self, batch: Batch, max_streams: int | None = None, *, believe: bool = False
    ) -> None:
        """Raises what `apply` would raise, and changes nothing."""
        with self._batch_lock:
            Transaction(self.streams, self.feeder, batch, max_streams, believe).check()

    # Reading it

    def snapshot(self, recent: bool) -> Snapshot:
        if self.pause:
            self._count_in_turns(self.pause)
        with self.lock:
            contents, ledger = self.contents, self.streams.flush()
            failures, open_rows = contents.banks.failures(), contents.rows.open
            return snapshot.take(
                ledger, contents.setups, failures, recent, contents.sensors, open_rows
            )

    def _count_in_turns(self, pause: Callable[[], None]) -> None:
        with self.lock:
            rows = self.streams.flush().behind()
        for stop in range(_TURN, len(rows), _TURN):
            pause()  # releasing a lock does not hand it to the thread that waits for it
            with self.lock:
                self.streams.flush().catch_up(rows[stop - _TURN : stop])

    @contextmanager
    def frozen(self) -> Iterator[Iterable[tuple[str, bytes]]]:
        """Gives the parts of a checkpoint one at a time, in little memory. Other threads wait."""
        with self._batch_lock, self.lock:
            self.streams.flush()
            yield storage.dump(self.contents)

    @property
    def stream_count(self) -> int:
        return len(self.streams.rows.open)

    @property
    def sample_count(self) -> int:
        """How many samples have been taken in bulk."""
        return self.streams.ledger.taken

    @property
    def has_verdicts(self) -> bool:
        return bool(self.streams.rows.reviewed)

    @property
    def has_shared_incidents(self) -> bool:
        return bool(self.streams.ledger.shared_incidents)

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self.streams.ledger.groups)

    @property
    def kinds(self) -> tuple[str, ...]:
        with self.lock:
            return tuple(edits.kinds_in_use(self.streams.flush()))

    def position(self, stream: Name) -> float | None:
        """An open or idle stream's next index, or its last time. None before its first sample."""
        with self.lock:
            return self.streams.position(stream)

    def group(self, stream: Name) -> str | None:
        """An open or idle stream's group."""
        with self.lock:
            return self.streams.group(stream)

    def serials(self, stream: Name) -> list[int]:
        """The serials of the streams that have had this name, the latest first."""
        with self.lock:
            serials = self.streams.ledger.log.streams["serial"]
            return [serials.item(row) for row in self.streams.rows.all_named(stream)]

    def labels(self, stream: Name, *, which: Which = None) -> list[Label]:
        """The changes and recoveries in history. On the time clock, of each stream of the name."""
        return review.labels(self.streams, stream, which)

    def exposure(self, detector: str) -> Exposure:
        """What the test of chance needs. It reads only the streams of the latest changes."""
        return Exposure.of(review.labelled_trace(self.streams, detector, MOST_CHANGES))

    def cohorts(self, stream: Name | None = None, *, which: Which = None) -> Iterator[Cohort]:
        """Yields all the streams that can take labels, or in one cohort those of one name.

        Between two cohorts the monitor is free, so that a large fleet's samples are not held up.
        """
        return review.cohorts(self.streams, stream, which)
