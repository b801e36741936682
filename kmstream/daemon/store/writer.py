"""The one way into the state: a thread that journals deliveries, then applies and answers them.

Whatever queues up during one write goes into the next, so many deliveries share one fsync. Between
two writes the thread does all else that changes the state: it lets overdue samples go, rests idle
streams, changes the detectors, and starts checkpoints.
"""

import logging
import threading
import time
from collections import Counter, deque
from concurrent.futures import Future

from kmstream import formatting
from kmstream.daemon.config import Config
from kmstream.daemon.intake.delivery import Delivery, Outcome
from kmstream.daemon.intake.events import Refusal
from kmstream.daemon.store.backfill import Backfill, check_suitable
from kmstream.daemon.store.checkpointer import Checkpointer
from kmstream.daemon.store.folder import DaemonError, Detectors, StateFolder
from kmstream.daemon.store.samples import KeptSamples
from kmstream.daemon.store.state import IDLE, LATENESS, State
from kmstream.daemon.store.threads import HangWatch
from kmstream.monitor import Backfiller, Edit, Monitor, Settings

log = logging.getLogger(__name__)

_LOG_SECONDS = 10  # A source's dropped samples are logged at most this often.
_STEP_SECONDS = 1.0  # A smaller step of the host's clock is the noise of reading two clocks.
_PATIENCE_SECONDS = 300.0
_SWEEP_STREAMS = 1000  # The idle sweep looks at this many between two entries.
_UNWRITABLE = "the daemon cannot write to its disk"

_Queue = list[tuple[Delivery, "Future[Outcome]"]]


class Writer:
    """The web and the sources read the state through it, and change the state only by `submit`.

    A change of detectors or rules replaces `state` and `monitor`.
    """

    def __init__(self, folder: StateFolder, config: Config) -> None:
        self.folder, self.traffic = folder, Traffic()
        self.checkpointer = Checkpointer(folder, float(config.checkpoint_every))
        self.backfill = self._begin_backfill()
        self.timed = self.monitor.settings.timed
        self.writable = True  # whether the last write to the journal worked
        self.settings_error: str | None = None  # why the settings file was not taken up
        self.queued_bytes = 0  # The HTTP server's thread keeps this count.
        self._clock, self._sweep = ArrivalClock(), _IdleSweep(float(config.idle))
        self._tick = min(1.0, self._sweep.period, float(config.checkpoint_every))
        if lateness := float(config.lateness):
            self._tick = min(self._tick, lateness / 10)
        self._body_bytes = config.limits.body_bytes
        self._next_log: dict[str, float] = {}  # by source
        self._queue: _Queue = []
        self._writing: _Queue = []
        self._changes = deque[tuple[Detectors, Settings, Future[None]]]()
        self._is_open = True
        self._failure: DaemonError | None = None
        self._wake = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()
        self._watch = HangWatch(self._thread, self._refuse_the_queue)

    @property
    def state(self) -> State:
        return self.folder.state

    @property
    def monitor(self) -> Monitor:
        return self.state.monitor

    @property
    def samples(self) -> KeptSamples | None:
        return self.folder.samples

    @property
    def identity(self) -> str:
        """A random text that stays with the state folder."""
        return self.state.notes.identity

    @property
    def halt(self) -> str | None:
        """Why nothing is being applied, if that is so."""
        return str(self._failure) if self._failure else self._watch.cause

    @property
    def trouble(self) -> str | None:
        """Why events are refused, if they are."""
        return self.halt or (None if self.writable else _UNWRITABLE)

    @property
    def lag(self) -> float:
        """How long the oldest delivery that has no answer yet has waited."""
        oldest = self._writing[:1] or self._queue[:1]
        if not oldest:
            return 0.0
        delivery, _ = oldest[0]
        return max(0.0, self._clock.now() - delivery.arrived)

    def marks(self, source: str) -> dict[str, int]:
        """What a source has stored with its events, oldest first."""
        return dict(self.state.marks.get(source, {}))

    def submit(self, delivery: Delivery) -> "Future[Outcome]":
        """The future fails with a Refusal if the delivery could not be written."""
        future: Future[Outcome] = Future()
        future.set_running_or_notify_cancel()  # A client that hangs up cannot take it back.
        with self._wake:
            if (halt := self.halt) or not self._is_open:
                raise Refusal("unavailable", halt or "the daemon is stopping")
            # It is stamped under the lock, or a sample could be older than the one before it.
            delivery.arrived = self._clock.now()
            delivery.host_ahead = max(0, round(time.time() - delivery.arrived))
            self._queue.append((delivery, future))
            self._wake.notify()
        return future

    def change(self, detectors: Detectors, settings: Settings) -> None:
        """Returns once the state has these detectors and rules, or raises and changes nothing."""
        if self.samples:
            check_suitable(detectors, self.state.tracker, self.samples)
        future: Future[None] = Future()
        self._changes.append((detectors, settings, future))
        future.result()

    def close(self) -> None:
        """Drains the queue and leaves a checkpoint that needs no replay, or raises DaemonError."""
        with self._wake:
            self._is_open = False
            self._wake.notify()
        if hang := self._watch.join():
            self._failure = DaemonError("ingest has stopped", hang)
        if self.backfill:
            self.backfill.stop()
        self.checkpointer.close(save=self._failure is None)
        if self._failure:
            raise self._failure

    def _run(self) -> None:
        try:
            has_work = False
            while (self._is_open or self._queue) and not self._failure:
                with self._wake:
                    if self._is_open and not self._queue and not has_work:
                        self._wake.wait(self._tick)
                    self._writing, self._queue = self._queue, []
                if self.samples:
                    self.samples.tend(self._clock.now())
                if self._writing:
                    self._commit(self._writing)
                elif not self.writable and self.folder.free > self._body_bytes:
                    # An empty entry lets health come back without traffic. It is tried only once
                    # a real one would fit too.
                    self._commit([])
                self._writing = []
                self._deliver_what_is_due()
                self._make_changes()
                if self.backfill and self.backfill.can_finish:
                    self._finish_backfill(self.backfill)
                has_work = self.checkpointer.work() or bool(self._sweep.unseen)
        except BaseException as error:
            # Memory may hold half a batch, so it is never saved. A restart goes on from the disk.
            failure = DaemonError("ingest has stopped until a restart", error)
            failure.__cause__, self._failure = error, failure
            log.critical("%s", failure, exc_info=error)
            self._refuse_the_queue()
            for _, future in self._writing:
                if not future.done():
                    future.set_exception(failure)

    def _refuse_the_queue(self) -> None:
        with self._wake:
            queue, self._queue = self._queue, []
        for _, future in queue:
            future.set_exception(Refusal("unavailable", self.halt or "try again"))

    def _commit(self, queue: _Queue) -> None:
        deliveries = [delivery for delivery, _ in queue]
        try:
            self.folder.write(deliveries)
        except OSError as error:
            if self.writable:
                log.error("refusing events: %s", error)
            self.writable = False
            for _, future in queue:
                future.set_exception(Refusal("unavailable", _UNWRITABLE))
            return
        if not self.writable:
            log.info("the journal can be written again")
            self.writable = True
        outcomes = self.state.apply_entry(deliveries)
        for (delivery, future), outcome in zip(queue, outcomes, strict=True):
            self._count(delivery.source, outcome)
            future.set_result(outcome)

    def _count(self, source: str, outcome: Outcome) -> None:
        self.traffic.add("events", source, count=outcome.events)
        if not outcome.cause:
            return
        for reason, count in outcome.losses().items():
            self.traffic.add("dropped_samples", source, reason, count=count)
        if time.monotonic() >= self._next_log.get(source, 0):
            self._next_log[source] = time.monotonic() + _LOG_SECONDS
            dropped = formatting.count(outcome.losses().total(), "sample")
            log.warning("%s: dropped %s; %s", source, dropped, formatting.printable(outcome.cause))

    def _deliver_what_is_due(self) -> None:
        """What the clock causes goes through the journal too, so that a replay needs no clock."""
        now = self._clock.now()
        if self.state.waiting.is_due(now):
            self._commit([(Delivery(LATENESS, now), Future())])
        if edits := [Edit("idle", stream) for stream in self._sweep.step(self.state, now)]:
            numbers = list(range(len(edits)))
            delivery = Delivery(IDLE, now, len(edits), edits=edits, edit_events=numbers)
            self._commit([(delivery, Future())])

    def _make_changes(self) -> None:
        while self._changes:
            detectors, settings, future = self._changes.popleft()
            try:
                self.checkpointer.wait()
                if self.folder.change(detectors, settings):
                    if self.backfill:
                        self.backfill.stop()
                    self.backfill = self._begin_backfill()
                future.set_result(None)
            except Exception as error:
                future.set_exception(error)

    def _begin_backfill(self) -> Backfill | None:
        if self.samples and Backfiller.awaiting(self.state.tracker):
            return Backfill(self.state.tracker, self.samples)
        return None

    def _finish_backfill(self, backfill: Backfill) -> None:
        self.checkpointer.wait()
        names = formatting.listed(backfill.detectors)
        if error := backfill.finish():
            log.error("%s could not be run over the kept samples: %s", names, error)
        else:
            log.info("%s: scored on %s", names, formatting.count(backfill.count, "kept sample"))
        try:
            self.folder.save_now()
        except OSError as failure:  # A restart would then repeat the backfill.
            log.error("no checkpoint was made: %s", failure)
        self.backfill = None


class Traffic:
    """Counts what each source brought, by a metric's name and labels. Any thread may add to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, ...]] = Counter()

    def add(self, *series: str, count: int = 1) -> None:
        with self._lock:
            self._counts[series] += count

    def __getitem__(self, series: tuple[str, ...]) -> int:
        return self._counts[series]


class ArrivalClock:
    """The host's clock, except that it ignores a step until that has lasted for some minutes.

    So a host whose clock is wrong for a moment puts no stream in the future, and ends none as idle.
    """

    def __init__(self) -> None:
        self._agreed_at = time.monotonic()
        self._offset = time.time() - self._agreed_at

    def now(self) -> float:
        elapsed = time.monotonic()
        offset = time.time() - elapsed
        if abs(offset - self._offset) < _STEP_SECONDS:
            self._agreed_at = elapsed
        elif elapsed - self._agreed_at > _PATIENCE_SECONDS:
            self._offset = offset
        return elapsed + self._offset


class _IdleSweep:
    """Finds idle streams by a look at their positions now and then, which costs samples nothing."""

    def __init__(self, idle: float) -> None:
        self.period = min(idle / 8, 600.0)
        self.unseen: list[str] = []  # the streams that this round has yet to look at
        self._idle, self._next_round = idle, 0.0

    def step(self, state: State, now: float) -> list[str]:
        """Looks at some streams, if a round is due. Returns those that have been idle too long."""
        if not self.unseen and time.monotonic() >= self._next_round:
            self._next_round = time.monotonic() + self.period
            self.unseen = [name for name in state.monitor.streams() if isinstance(name, str)]
        streams = self.unseen[-_SWEEP_STREAMS:]
        del self.unseen[-_SWEEP_STREAMS:]
        idle, quiet = [], state.notes.quiet
        for stream in streams:
            if stream not in state.monitor:
                continue
            position = state.tracker.position(stream)
            last_position, since = quiet.setdefault(stream, (position, now))
            if position != last_position:
                quiet[stream] = position, now
            elif now - since > self._idle:
                idle.append(stream)
        return idle
