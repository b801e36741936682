"""All that the daemon knows: a monitor, and a few notes beside it.

Applying a delivery reads no clock and no configuration, so a replay of the journal gives the same
monitor, and refuses the same messages.
"""

import secrets
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import LABELLING
from kmstream.daemon.intake.order import ADDED, Draft
from kmstream.daemon.intake.outcome import DropReason, Outcome, explain
from kmstream.daemon.intake.places import read_edits, stamp, too_far
from kmstream.daemon.store.waiting import Held, WaitingRoom
from kmstream.monitor import Applied, Batch, Monitor, RowError
from kmstream.monitor.batch import sift
from kmstream.monitor.rows import Name
from kmstream.runs.clock import EARLIEST

IDLE, LATENESS = "idle", "lateness"  # the sources of what the daemon delivers to itself
MAX_MARKS = 100_000  # for each source; for HTTP, they are the idempotency keys
RECENT = 200  # labelled streams; and alarms, shared out so that no detector drowns another
_FEWEST_ALARMS = 10

Alarm = tuple[str, str, int | float, float]  # stream, detector, position, time of arrival
Taken = tuple[Sequence[str], dict[int, DropReason]]  # the incidents' ids, and the samples dropped


class Notes(msgspec.Struct):
    """The part that the daemon adds to the monitor's checkpoint."""

    identity: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    format: int = 1  # of the journal's entries that follow
    entry: int = 0  # the last of the journal's that is applied
    fingerprints: dict[str, str] = {}
    max_streams: int = 0
    future: float = 0.0
    lateness: float = 0.0
    waiting: dict[str, list[Held]] = {}
    dropped: int = 0  # samples, for any reason
    last_drop: tuple[float, str] | None = None  # when, and why
    awake: float = 0.0  # the last time that the daemon is known to have run
    last_event: float | None = None
    quiet: dict[str, tuple[float | None, float]] = {}  # a stream's position, and since when
    marks: dict[str, dict[str, int]] = {}
    alarms: list[Alarm] = []
    labelled: list[str] = []


class State:
    def __init__(self, monitor: Monitor, notes: Notes) -> None:
        self.monitor, self.notes = monitor, notes
        stored: dict[str, dict[str, int]] = {"http": {}} | notes.marks
        self.marks = {source: OrderedDict(marks) for source, marks in stored.items()}
        self.waiting = WaitingRoom(notes.waiting, notes.lateness)
        self._misdated: list[Name] = []  # until an outcome tells of them
        self.labelled = dict.fromkeys(notes.labelled)
        self._detectors = list(monitor.detectors)
        self._share = max(RECENT // len(self._detectors), _FEWEST_ALARMS)
        self._alarms = {name: deque[Alarm](maxlen=self._share) for name in self._detectors}
        for alarm in notes.alarms:
            if alarm[1] in self._alarms:
                self._alarms[alarm[1]].append(alarm)

    @property
    def alarms(self) -> list[Alarm]:
        """Each detector's last few, oldest first."""
        kept = [alarm for each in self._alarms.values() for alarm in each.copy()]
        return sorted(kept, key=lambda alarm: alarm[3])

    def dump_notes(self) -> bytes:
        live = {"marks": self.marks, "alarms": self.alarms, "labelled": list(self.labelled)}
        return msgspec.msgpack.encode(msgspec.structs.replace(self.notes, **live))

    def mark(self, source: str, marks: Mapping[str, int | None]) -> None:
        kept = self.marks.setdefault(source, OrderedDict())
        for key, mark in marks.items():
            kept.pop(key, None)
            if mark is not None:
                kept[key] = mark
        while len(kept) > MAX_MARKS:
            kept.popitem(last=False)

    def apply(self, delivery: Delivery) -> Outcome:
        """Takes each of its messages whole or not at all."""
        if delivery.source == LATENESS:
            return self._take_overdue(delivery.arrived)
        batch, outcome = delivery.batch(self.monitor.settings.timed), Outcome(delivery.events)
        times = delivery.given_times()
        if not delivery.stops and len(times) and times.min() > self.horizon(delivery):
            # With no sound time in it, it is the request that is wrong: milliseconds, most likely.
            return Outcome(refusals=[delivery.refusal(RowError(too_far(times[0]), 0))])

        def take(part: Batch, samples: int, edits: int) -> None:
            incidents, dropped = self._take(delivery, part, edits)
            outcome.incidents += incidents
            outcome.dropped.update((samples + index, why) for index, why in dropped.items())

        for message, error in sift(batch, take, *delivery.message_stops()):
            outcome.events -= delivery.events_in(message)
            outcome.refusals.append(delivery.refusal(error))
        outcome.events -= len(outcome.dropped)
        if outcome.events and delivery.source != IDLE:
            self.notes.last_event = delivery.arrived
        return outcome

    def unknown_streams(self, among: Iterable[Name]) -> dict[Name, list[Name]]:
        """As the monitor's, but one whose samples wait for `lateness` is known."""
        return self.monitor.unknown_streams(it for it in among if it not in self.waiting.held)

    def horizon(self, delivery: Delivery) -> float:
        """A later time is in the future."""
        return delivery.arrived + delivery.host_ahead + self.notes.future

    def note_dropped(self, delivery: Delivery, outcome: Outcome) -> None:
        if not (outcome.dropped or self._misdated):
            return
        if not outcome.dropped:
            outcome.cause = (
                f"{self._misdated[0]}: the time of its last sample was ahead of the next"
            )
        elif not outcome.cause:
            sample, reason = min(outcome.dropped.items())
            stream, time = delivery.streams[sample], delivery.stamped_times().item(sample)
            outcome.cause = explain(reason, stream, time, self.monitor.position(stream))
        outcome.ahead, self._misdated = len(self._misdated), []
        self.notes.dropped += outcome.losses().total()
        self.notes.last_drop = delivery.arrived, outcome.cause

    def _take(self, delivery: Delivery, batch: Batch, edits: int) -> Taken:
        """`batch` is some of the delivery's messages, which follow so many edits."""
        batch = replace(batch, edits=read_edits(batch, self.horizon(delivery)))
        if batch.times is None:
            return self._feed(batch, delivery.arrived, self.notes.max_streams).incidents, {}
        draft, dropped = self._with_sound_times(Draft.of(batch), delivery)
        commit = None
        try:
            if self.notes.lateness or self.waiting.held:
                self.monitor.check_batch(replace(draft.batch(), edits=()), self.notes.max_streams)
                draft, commit = self.waiting.part(draft, delivery.arrived, self.monitor)
            draft = draft.in_time_order()
            applied = self._feed(draft.batch(), delivery.arrived, self.notes.max_streams)
        except RowError as error:
            raise draft.traced(error) from None
        if commit:
            commit()
        late = draft.numbers[applied.dropped]
        return applied.incidents, dropped | dict.fromkeys(late[late != ADDED].tolist(), "late")

    def _with_sound_times(
        self, draft: Draft, delivery: Delivery
    ) -> tuple[Draft, dict[int, DropReason]]:
        def previous(stream: str) -> float | None:
            return self.waiting.latest(stream) or self.monitor.position(stream)

        times, horizon = draft.times, self.horizon(delivery)
        if np.isnan(times).any():
            stamp(
                draft.streams, times, delivery.arrived, previous, self.monitor.settings.max_gap or 0
            )
        sound = (times > EARLIEST) & (times <= horizon)
        dropped: dict[int, DropReason] = {
            index: "future" if times[index] > horizon else "late" if times[index] < 0 else "untimed"
            for index in np.flatnonzero(~sound).tolist()
        }
        return draft.only(sound), dropped

    def _take_overdue(self, now: float) -> Outcome:
        batch, outcome = Batch(*self.waiting.let_go(now)), Outcome()

        def take(part: Batch, *_: int) -> None:
            self._feed(part, now)

        each = np.arange(1, len(batch.values) + 1)
        for sample, error in sift(batch, take, each, np.zeros_like(each)):
            outcome.dropped[sample] = "invalid"
            outcome.cause = outcome.cause or f"{batch.stream(sample)}: {error.cause}"
        return outcome

    def _feed(self, batch: Batch, arrived: float, max_streams: int | None = None) -> Applied:
        """The one place where samples reach the monitor, in their final order."""
        applied = self.monitor.apply(batch, max_streams)
        self._misdated += applied.misdated
        self._note(batch, applied, arrived)
        return applied

    def _note(self, batch: Batch, applied: Applied, arrived: float) -> None:
        if len(alarms := applied.alarms):
            order = np.lexsort((alarms.index, alarms.detector))
            later = np.cumsum(np.bincount(alarms.detector))[alarms.detector[order]]
            last = order[later - np.arange(len(order)) <= self._share]
            for index, detector, at in alarms[last].tolist():
                name = self._detectors[detector]
                self._alarms[name].append((str(batch.stream(index)), name, at, arrived))
        for number, edit in enumerate(batch.edits):
            stream, at = str(edit.stream), applied.places.get(number, edit.at)
            self.notes.quiet.pop(stream, None)
            if edit.verb in ("alarm", "raise") and isinstance(at, int | float):
                kept = self._alarms[name := str(edit.name)]
                if not any(it[0] == stream and it[2] == at for it in kept):  # senders repeat them
                    kept.append((stream, name, at, arrived))
            elif edit.verb in LABELLING:
                self.labelled.pop(stream, None)
                self.labelled[stream] = None
                if len(self.labelled) > RECENT:
                    del self.labelled[next(iter(self.labelled))]
