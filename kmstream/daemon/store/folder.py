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
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import pyarrow as pa

from kmstream import checkpoint
from kmstream.checkpoint import CheckpointError, Parts
from kmstream.daemon.config import Config
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.outcome import Outcome
from kmstream.daemon.store import format1
from kmstream.daemon.store.entry import apply_entry
from kmstream.daemon.store.failure import ReplayError
from kmstream.daemon.store.journal import Journal
from kmstream.daemon.store.samples import KeptSamples
from kmstream.daemon.store.state import Notes, State
from kmstream.detectors import External, fingerprint, identity
from kmstream.detectors.templates import Template
from kmstream.monitor import Monitor, Settings, storage
from kmstream.monitor.monitor import checked_detectors
from kmstream.runs import recounting

FORMAT = 2

_LZ4 = pa.Codec("lz4")  # streams' names repeat, and may be long
_EXTERNAL = fingerprint(External())
_ENTRY = msgspec.msgpack.Decoder(list[Delivery])


class StateFolder:
    state: State
    samples: KeptSamples | None = None

    def __init__(
        self, config: Config, detectors: Mapping[str, Template], discard_journal: bool = False
    ) -> None:
        config.state.mkdir(0o700, parents=True, exist_ok=True)
        self.path = config.state / "checkpoint.db"
        self.saved = self.saved_bytes = self.written_bytes = 0
        self._detectors, self._fingerprints = detectors, _fingerprints(detectors)
        self._keeping = config.samples
        if discard_journal:
            Journal.discard(config.state)
        try:
            self.journal = Journal(config.state)
            try:
                self._recover(config, discard_journal)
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
        """Bytes on its disk."""
        return shutil.disk_usage(self.path.parent).free

    def write(self, deliveries: list[Delivery]) -> None:
        packed = msgspec.msgpack.encode(deliveries)
        data = len(packed).to_bytes(8) + _LZ4.compress(packed, asbytes=True)
        self._with_room(partial(self.journal.append, data))
        self.written_bytes += len(data)

    def apply(self, deliveries: list[Delivery]) -> list[Outcome]:
        """Apply the deliveries that were last written."""
        return apply_entry(self.state, deliveries)

    @contextmanager
    def frozen(self) -> Iterator[Parts]:
        """A checkpoint's parts. Nothing may be applied meanwhile."""
        self.state.notes.awake = time.time()
        with _frozen(self.state) as parts:
            yield parts

    def save(self, number: int, frozen: AbstractContextManager[Parts]) -> None:
        """Write the state as it was at this entry."""
        with frozen as parts:
            if self.samples:  # the journal will no longer hold them
                self.samples.flush().result()
                self.samples.give_up(2 * self.saved_bytes - self.free)
            checkpoint.write(self.path, parts)
        self.saved, self.saved_bytes = number, self.path.stat().st_size

    def save_now(self) -> None:
        self._with_room(lambda: self.save(self.state.notes.entry, self.frozen()))

    def change(self, detectors: Mapping[str, Template], settings: Settings) -> bool:
        """Returns whether they differ from those in use. If it raises, nothing has changed."""
        before, fingerprints = self.state, _fingerprints(detectors)
        if not self._differs(before, fingerprints, settings):
            return False
        notes = msgspec.msgpack.decode(before.dump_notes(), type=Notes)
        with self._set_aside(before) as parts:
            monitor = self._monitor(parts, detectors, asdict(settings))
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

    def _with_room(self, write: Callable[[], None]) -> None:
        return self.samples.with_room(write) if self.samples else write()

    def _keep_samples_of(self, state: State) -> None:
        if age := float(self._keeping.age):
            place = self.path.parent, state.notes.identity
            self.samples = self.samples or KeptSamples(*place, age, self._keeping.bytes)
            self.samples.follow(state.monitor)

    def _go_on_with(self, monitor: Monitor, notes: Notes, fingerprints: dict[str, str]) -> None:
        notes.fingerprints = fingerprints
        monitor.promise_one_writer(partial(time.sleep, 0.001))
        self.state = State(monitor, notes)
        self._keep_samples_of(self.state)
        if self.samples:
            self.samples.forget_untaken()

    def _recover(self, config: Config, discard_journal: bool) -> None:
        settings = config.monitor.settings()
        checkpoint.remove_drafts(self.path)
        if self.path.exists():
            state = self._replay(trust=discard_journal)
        elif self.journal.last or self.journal.head:
            raise CheckpointError(f"{self.path} is missing")
        else:
            state = State(Monitor(self._detectors, **asdict(settings)), Notes())
            state.notes.fingerprints = self._fingerprints
        notes = msgspec.msgpack.decode(state.dump_notes(), type=Notes)
        if differs := self._differs(state, self._fingerprints, settings):
            with self._set_aside(state) as parts:
                del state  # so that memory never holds two
                monitor = self._monitor(parts, self._detectors, asdict(settings))
        else:
            monitor = state.monitor
        # A stream is not idle while the daemon is down.
        down = max(0.0, time.time() - max(notes.awake, notes.last_event or 0))
        for name, (at, since) in notes.quiet.items():
            notes.quiet[name] = at, since + down
        for held in notes.waiting.values():  # nor do samples wait
            held[:] = [(at, arrived + down, value) for at, arrived, value in held]
        limits = FORMAT, float(config.lateness), config.limits.streams, float(config.limits.future)
        differs |= limits != (notes.format, notes.lateness, notes.max_streams, notes.future)
        notes.format, notes.lateness, notes.max_streams, notes.future = limits
        self.journal.begin()
        self._go_on_with(monitor, notes, self._fingerprints)
        # The entries to come must be replayed on the same detectors, limits and waiting samples.
        if differs or notes.waiting or discard_journal:
            self.save_now()

    def _differs(self, state: State, fingerprints: dict[str, str], settings: Settings) -> bool:
        """Raises ValueError if it differs in what cannot change."""
        try:
            recounting.check_change(state.monitor.settings, settings)
        except ValueError as error:
            raise ValueError(f"{self.path.parent}: monitor.{error} in another folder") from None
        return not _has_detectors(state.notes, fingerprints) or state.monitor.settings != settings

    @contextmanager
    def _set_aside(self, state: State) -> Iterator[Mapping[str, bytes]]:
        """The state's parts, on disk, so that they take no memory beside what is made of them."""
        spare = self.path.with_name(f".{self.path.name}.spare.tmp")
        self._with_room(partial(_write, spare, state))
        del state
        try:
            with checkpoint.opened(spare) as parts:
                yield parts
        finally:
            spare.unlink()

    def _monitor(
        self,
        parts: Mapping[str, bytes],
        detectors: Mapping[str, Template] | None,
        rules: Mapping[str, object],
    ) -> Monitor:
        wanted = None if detectors is None else checked_detectors(detectors)
        return Monitor.of(storage.load(parts, wanted, rules, backfills=bool(self._keeping.age)))

    def _replay(self, trust: bool) -> State:
        state = self._load(trust)
        self.saved, self.saved_bytes = state.notes.entry, self.path.stat().st_size
        try:
            if state.notes.format == 1:
                return format1.replay(state, partial(self._load, trust), self._entries)
            self._keep_samples_of(state)
            for deliveries in self._entries(state.notes.entry):
                apply_entry(state, deliveries)
        except CheckpointError:
            raise
        except BaseException as error:
            raise ReplayError("the journal cannot be replayed", error) from error
        return state

    def _entries(self, after: int) -> Iterator[list[Delivery]]:
        for data in self.journal.after(after):
            yield _ENTRY.decode(_LZ4.decompress(data[8:], int.from_bytes(data[:8])))

    def _load(self, trust: bool) -> State:
        """With `trust`, the checkpoint needs no journal."""
        with checkpoint.opened(self.path) as parts:
            return self._restored(parts, trust)

    def _restored(self, parts: Mapping[str, bytes], trust: bool) -> State:
        adopted = "daemon" not in parts  # `Monitor.save` wrote it
        notes = Notes() if adopted else msgspec.msgpack.decode(parts["daemon"], type=Notes)
        if adopted and (self.journal.last or self.journal.head):
            raise CheckpointError(f"{self.journal.path} belongs to another checkpoint")
        if self.journal.head is None and not (adopted or trust):
            raise CheckpointError(
                f"{self.path.with_name('head')} is missing or damaged, so the journal may be "
                "incomplete; if you know that it is whole, write 0 in that file"
            )
        # The journal is replayed with the detectors that it was written for.
        detectors = self._detectors if _has_detectors(notes, self._fingerprints) else None
        if detectors is None and self.journal.last > notes.entry:
            # But one that was taken out may be why the journal was left: it may hang or crash.
            kept = identity.sources(notes.fingerprints, self._fingerprints)
            parts = storage.without_code(parts, but=set(filter(None, kept)))
        return State(self._monitor(parts, detectors, {}), notes)


def external_detectors(state: Path) -> list[str]:
    """The names of those that a state folder has, if its checkpoint can be read."""
    with suppress(CheckpointError, OSError), checkpoint.opened(state / "checkpoint.db") as parts:
        stored = storage.fingerprints(parts)
        return [name for name in stored if identity.same_detector(stored[name], _EXTERNAL)]
    return []


def _has_detectors(notes: Notes, fingerprints: dict[str, str]) -> bool:
    return list(notes.fingerprints.items()) == list(fingerprints.items())


def _write(path: Path, state: State) -> None:
    with _frozen(state) as parts:
        checkpoint.write(path, parts)


@contextmanager
def _frozen(state: State) -> Iterator[Parts]:
    with state.monitor.frozen() as parts:
        yield chain([("daemon", state.dump_notes())], parts)


def _fingerprints(detectors: Mapping[str, Template]) -> dict[str, str]:
    return {name: fingerprint(template) for name, template in detectors.items()}
