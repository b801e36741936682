"""The state folder, and the state that follows from it.

    checkpoint.db   a monitor's checkpoint with the daemon's notes, as of some journal entry
    journal.db      the deliveries since, each written before it was judged or applied
    samples/        the kept samples, on which no score depends

The state is always the checkpoint with the journal replayed on it. A write that fails has touched
neither.
"""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from kmstream import checkpoint, kept
from kmstream.checkpoint import CheckpointError, Parts
from kmstream.daemon.config import Config
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.store import migration
from kmstream.daemon.store.journal import Journal, encode_entry
from kmstream.daemon.store.samples import KeptSamples
from kmstream.daemon.store.state import Notes, State
from kmstream.detectors import External, fingerprint, identity
from kmstream.detectors.templates import Template
from kmstream.monitor import Monitor, Settings, Tracker, monitor_of, storage
from kmstream.runs import attendance

FORMAT = 3  # of the journal's entries

Detectors = Mapping[str, Template]


class DaemonError(RuntimeError):
    """An error that is not the input's fault. It may stop ingest, but never skips an event.

    The state folder is safe, and a restart goes on from it.
    """

    def __init__(self, what: str, cause: BaseException | str) -> None:
        if isinstance(cause, BaseException):
            cause = f"{type(cause).__name__}: {cause}".removesuffix(": ")
        super().__init__(f"{what}, and the journal keeps the events: {cause}")


class ReplayError(DaemonError):
    pass


class StateFolder:
    """Opening it recovers the state, and gives that the detectors and settings that are asked."""

    state: State
    samples: KeptSamples | None = None

    def __init__(self, config: Config, detectors: Detectors, discard_journal: bool = False) -> None:
        config.state.mkdir(0o700, parents=True, exist_ok=True)
        self.path, self._config = config.state / kept.CHECKPOINT, config
        self.saved_entry = self.saved_bytes = 0  # of the last checkpoint
        self.written_bytes = 0  # to the journal, since the start
        if discard_journal:
            Journal.discard(config.state)
        try:
            self.journal = Journal(config.state)
            try:
                self._recover(detectors, discard_journal)
            except BaseException:
                self.close()
                raise
        except CheckpointError as error:
            advice = "restore checkpoint.db from a backup, and then use"
            if str(self.path) not in str(error):
                advice = "to go on from the checkpoint and lose what came after it, use"
            raise CheckpointError(f"{error}; {advice} --discard-journal") from error

    @property
    def free(self) -> int:
        """How many bytes are free on its disk."""
        return shutil.disk_usage(self.path.parent).free

    @property
    def is_saved(self) -> bool:
        return self.saved_entry == self.journal.last

    def write(self, deliveries: list[Delivery]) -> None:
        """Appends an entry to the journal. The caller must then apply it to the state."""
        entry = encode_entry(deliveries)
        self._with_room(partial(self.journal.append, entry))
        self.written_bytes += len(entry)

    def frozen(self) -> AbstractContextManager[Parts]:
        self.state.notes.awake = time.time()
        return self.state.frozen()

    def save(self, entry: int, frozen: AbstractContextManager[Parts]) -> None:
        """Writes a checkpoint of the state as it was frozen, after this entry."""
        with frozen as parts:
            if self.samples:  # They must be on disk, since the journal will no longer hold them.
                self.samples.flush().result()
                self.samples.files.give_up(2 * self.saved_bytes - self.free)
            checkpoint.write(self.path, parts)
        self.saved_entry, self.saved_bytes = entry, self.path.stat().st_size

    def save_now(self) -> None:
        self._with_room(lambda: self.save(self.state.notes.entry, self.frozen()))

    def change(self, detectors: Detectors, settings: Settings) -> bool:
        """Returns whether they differ from those in use. If it raises, nothing has changed."""
        before, fingerprints = self.state, _fingerprints(detectors)
        if not self._differs(before, fingerprints, settings):
            return False
        notes = Notes.loads(before.dump_notes())
        with self._set_aside(before) as parts:
            monitor = self._restore(parts, detectors, settings.keywords())
        try:
            self._go_on_with(monitor, notes, fingerprints)
            self.save_now()
        except BaseException:
            self.state = before
            self._keep_samples_of(before)
            raise
        return True

    def close(self) -> None:
        if self.samples:
            self.samples.close()
        self.journal.close()

    def _recover(self, detectors: Detectors, discard_journal: bool) -> None:
        config, fingerprints = self._config, _fingerprints(detectors)
        settings = config.monitor.settings()
        checkpoint.remove_drafts(self.path)
        if self.path.exists():
            state = self._replay(detectors, fingerprints, discard_journal)
        elif self.journal.last or self.journal.head:
            raise CheckpointError(f"{self.path} is missing")
        else:
            state = State(Monitor(detectors, **settings.keywords()), Notes())
            state.notes.fingerprints = fingerprints
        notes = Notes.loads(state.dump_notes())
        if differs := self._differs(state, fingerprints, settings):
            with self._set_aside(state) as parts:
                del state  # Memory must not hold two monitors.
                monitor = self._restore(parts, detectors, settings.keywords())
        else:
            monitor = state.monitor
        _leave_out_downtime(notes)
        limits = FORMAT, float(config.lateness), config.limits.streams, float(config.limits.future)
        differs |= limits != (notes.format, notes.lateness, notes.max_streams, notes.future)
        notes.format, notes.lateness, notes.max_streams, notes.future = limits
        self.journal.begin()
        self._go_on_with(monitor, notes, fingerprints)
        # The entries to come must be replayed on the same detectors, limits and waiting samples.
        if differs or notes.waiting or discard_journal:
            self.save_now()

    def _replay(
        self, detectors: Detectors, fingerprints: dict[str, str], discard_journal: bool
    ) -> State:
        """The journal is replayed with the detectors that it was written for."""
        with checkpoint.opened(self.path) as parts:
            notes = self._notes_in(parts, discard_journal)
            self.saved_entry, self.saved_bytes = notes.entry, self.path.stat().st_size
            has_entries = self.journal.last > notes.entry
            templates = detectors if _has_detectors(notes, fingerprints) else None
            if templates is None and has_entries:
                # A detector may have been taken out because it hangs or crashes, so it is not run.
                staying = identity.sources(notes.fingerprints, fingerprints)
                parts = storage.without_code(parts, but=set(filter(None, staying)))
            if notes.format == 1:
                if has_entries:
                    with _replaying():
                        parts = migration.replayed(parts, templates, self._restore, self.journal)
                    notes = Notes.loads(parts["daemon"])
                templates = detectors  # How its states are read depends on who takes them over.
            state = State(self._restore(parts, templates, {}), notes)
        with _replaying():
            self._keep_samples_of(state)
            with migration.watching_as_in(notes.format, state.tracker):
                for deliveries in self.journal.after(notes.entry):
                    state.apply_entry(deliveries)
        return state

    def _notes_in(self, parts: Mapping[str, bytes], discard_journal: bool) -> Notes:
        """Raises CheckpointError unless the journal can go on from this checkpoint."""
        if "daemon" not in parts:  # `Monitor.save` wrote it.
            if self.journal.last or self.journal.head:
                raise CheckpointError(f"{self.journal.path} belongs to another checkpoint")
            return Notes()
        if self.journal.head is None and not discard_journal:
            raise CheckpointError(
                f"{self.path.with_name('head')} is missing or damaged, so the journal may be "
                "incomplete; if you know that it is whole, write 0 in that file"
            )
        return Notes.loads(parts["daemon"])

    def _restore(
        self, parts: Mapping[str, bytes], detectors: Detectors | None, rules: Mapping[str, object]
    ) -> Monitor:
        backfills = bool(self._config.samples.age)
        return monitor_of(Tracker.restore(parts, detectors, rules, backfills=backfills))

    def _differs(self, state: State, fingerprints: dict[str, str], settings: Settings) -> bool:
        """Raises ValueError if it differs in a setting that cannot change."""
        try:
            attendance.check_change(state.monitor.settings, settings)
        except ValueError as error:
            raise ValueError(f"{self.path.parent}: monitor.{error} in another folder") from None
        return not _has_detectors(state.notes, fingerprints) or state.monitor.settings != settings

    @contextmanager
    def _set_aside(self, state: State) -> Iterator[Mapping[str, bytes]]:
        """Gives the state's parts from the disk, so that they take no memory meanwhile."""
        spare = self.path.with_name(f".{self.path.name}.spare.tmp")
        self._with_room(partial(_write, spare, state))
        del state
        try:
            with checkpoint.opened(spare) as parts:
                yield parts
        finally:
            spare.unlink()

    def _go_on_with(self, monitor: Monitor, notes: Notes, fingerprints: dict[str, str]) -> None:
        notes.fingerprints = fingerprints
        state = State(monitor, notes)
        state.tracker.promise_one_writer(partial(time.sleep, 0.001))
        self.state = state
        self._keep_samples_of(state)
        if self.samples:
            self.samples.discard_untaken()

    def _keep_samples_of(self, state: State) -> None:
        age, most_bytes = float(self._config.samples.age), self._config.samples.bytes
        if age and not self.samples:
            self.samples = KeptSamples(self.path.parent, state.notes.identity, age, most_bytes)
        if self.samples:
            self.samples.follow(state.tracker)

    def _with_room(self, write: Callable[[], None]) -> None:
        return self.samples.files.with_room(write) if self.samples else write()


def external_detectors(state: Path) -> list[str]:
    """The names of those that a state folder has, if its checkpoint can be read."""
    with suppress(CheckpointError, OSError), checkpoint.opened(state / kept.CHECKPOINT) as parts:
        stored, external = storage.fingerprints(parts), fingerprint(External())
        return [name for name in stored if identity.same_detector(stored[name], external)]
    return []


def _leave_out_downtime(notes: Notes) -> None:
    """While the daemon is down, no stream grows idle and no sample's wait runs out."""
    downtime = max(0.0, time.time() - max(notes.awake, notes.last_event or 0))
    for stream, (position, since) in notes.quiet.items():
        notes.quiet[stream] = position, since + downtime
    for held in notes.waiting.values():
        held[:] = [(at, arrived + downtime, value) for at, arrived, value in held]


@contextmanager
def _replaying() -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except BaseException as error:
        raise ReplayError("the journal cannot be replayed", error) from error


def _write(path: Path, state: State) -> None:
    with state.frozen() as parts:
        checkpoint.write(path, parts)


def _fingerprints(detectors: Detectors) -> dict[str, str]:
    return {name: fingerprint(template) for name, template in detectors.items()}


def _has_detectors(notes: Notes, fingerprints: dict[str, str]) -> bool:
    """Their order counts too."""
    return list(notes.fingerprints.items()) == list(fingerprints.items())
