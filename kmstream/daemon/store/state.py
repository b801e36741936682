"""All that the daemon knows, and how a journal entry changes it.

Applying an entry reads no clock and no configuration, so a replay of the journal gives the same
monitor, and refuses the same messages.
"""

import secrets
from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, chain
from math import isnan
from typing import Self

import msgspec
import numpy as np

from kmstream.checkpoint import Parts
from kmstream.daemon.intake.delivery import Delivery, DropReason, Outcome
from kmstream.daemon.intake.events import Refusal
from kmstream.daemon.intake.ordering import (
    ADDED,
    LABELLING,
    Held,
    TimedBatch,
    WaitingRoom,
    explain_drop,
    in_the_future,
    read_places,
)
from kmstream.inputs.names import is_pattern
from kmstream.monitor import Applied, Batch, Edit, Monitor, Name, RowError, tracker_of
from kmstream.monitor.batch import sift
from kmstream.monitor.shared import Names, is_shared

IDLE, LATENESS = "idle", "lateness"  # the sources of what the daemon delivers to itself
MAX_MARKS = 100_000  # for each source. The marks of "http" are the idempotency keys.
_FIRST_SHARED = 3  # In the journals of earlier formats, every name is just a name.
_RECENT = 200  # The daemon lists this many labelled streams, and about this many alarms.
_FEWEST_ALARMS = 10  # for each detector
_BODIES = 2**32  # A key's mark has its body's digest, and above that how many samples were dropped.

RecentAlarm = tuple[str, str, int | float, float]  # stream, detector, position, time of arrival


class Notes(msgspec.Struct):
    """The part that the daemon adds to the monitor's checkpoint."""

    identity: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    format: int = 1  # of the journal's entries that follow
    entry: int = 0  # the number of the last entry that was applied
    # The entries that follow were written for these detectors and limits.
    fingerprints: dict[str, str] = {}
    max_streams: int = 0
    future: float = 0.0
    lateness: float = 0.0
    waiting: dict[str, list[Held]] = {}
    dropped: int = 0  # how many samples were dropped, for any reason
    last_drop: tuple[float, str] | None = None  # when that last happened, and why
    awake: float = 0.0  # the last time that the daemon is known to have run
    last_event: float | None = None
    quiet: dict[str, tuple[float | None, float]] = {}  # a stream's position, and since when
    # `State` keeps these three in other forms, and writes them back for a checkpoint.
    marks: dict[str, dict[str, int]] = {}
    alarms: list[RecentAlarm] = []
    labelled: list[str] = []

    @classmethod
    def loads(cls, data: bytes) -> Self:
        return msgspec.msgpack.decode(data, type=cls)


class State:
    """A monitor, and a few notes beside it. Only the writer's thread changes it."""

    def __init__(self, monitor: Monitor, notes: Notes) -> None:
        self.monitor, self.tracker, self.notes = monitor, tracker_of(monitor), notes
        self.waiting = WaitingRoom(notes.waiting, notes.lateness)
        self.marks = {source: OrderedDict(marks) for source, marks in notes.marks.items()}
        self.marks.setdefault("http", OrderedDict())
        self.labelled = dict.fromkeys(notes.labelled)  # The stream labelled last comes last.
        self._misdated: list[Name] = []  # They stay here until an outcome tells of them.
        self._detectors = list(monitor.detectors)
        # Each detector has its share of the recent alarms, so that a noisy one drowns no other.
        self._share = max(_RECENT // len(self._detectors), _FEWEST_ALARMS)
        self._alarms = {name: deque[RecentAlarm](maxlen=self._share) for name in self._detectors}
        for stream, detector, at, arrived in notes.alarms:
            if detector in self._alarms:
                self._alarms[detector].append((stream, detector, at, arrived))

    @property
    def alarms(self) -> list[RecentAlarm]:
        """Each detector's last few alarms, in the order in which they arrived."""
        recent = [alarm for alarms in self._alarms.values() for alarm in alarms.copy()]
        return sorted(recent, key=lambda alarm: alarm[3])

    def unknown_streams(self, among: Iterable[Name | Names]) -> dict[Name, list[Name]]:
        """Like the monitor's method, but a stream whose samples wait for `lateness` is known.

        It also takes the names and patterns of shared incidents.
        """
        names, has_shared = dict[Name, None](), False
        for stream in among:
            has_shared |= is_shared(stream) or is_pattern(str(stream))
            names |= dict.fromkeys(stream if isinstance(stream, list | tuple) else [stream])
        unknown = self.monitor.unknown_streams(None if has_shared else names)
        return {
            name: nearest
            for name, nearest in unknown.items()
            if name in names and name not in self.waiting.held
        }

    def latest_time(self, stream: str) -> float | None:
        """The time of a stream's newest sample, even if that still waits."""
        return self.waiting.latest(stream) or self.tracker.position(stream)

    def dump_notes(self) -> bytes:
        notes = msgspec.structs.replace(
            self.notes, marks=self.marks, alarms=self.alarms, labelled=list(self.labelled)
        )
        return msgspec.msgpack.encode(notes)

    @contextmanager
    def frozen(self) -> Iterator[Parts]:
        """Gives a checkpoint's parts. Nothing may be applied meanwhile."""
        with self.tracker.frozen() as parts:
            yield chain([("daemon", self.dump_notes())], parts)

    def apply_entry(self, deliveries: list[Delivery]) -> list[Outcome]:
        """Applies the deliveries that were written to the journal together.

        A call to the monitor has a fixed cost, so neighbours that hold only samples are tried as
        one. If that is refused, they are applied one by one.
        """
        outcomes = []
        for neighbours in self._joinable(deliveries):
            joint = self._apply_joined(neighbours) if len(neighbours) > 1 else None
            for number, delivery in enumerate(neighbours):
                outcome = joint[number] if joint else self._apply_unless_repeated(delivery)
                self._note_dropped(delivery, outcome)
                if delivery.key and (outcome.events or outcome.dropped):
                    key, body = delivery.key
                    self._mark("http", {key: len(outcome.dropped) * _BODIES + body})
                if delivery.marks:
                    self._mark(delivery.source, delivery.marks)
                outcomes.append(outcome)
        self.notes.entry += 1
        return outcomes

    def _joinable(self, deliveries: list[Delivery]) -> Iterator[list[Delivery]]:
        """Cuts the deliveries into those that can be joined. One that repeats a key is alone."""
        if len(deliveries) <= 1:
            yield deliveries
            return
        keys, start, last_width = set[str](), 0, None
        for index, delivery in enumerate(deliveries):
            width = delivery.width if self._is_plain(delivery) else None
            if delivery.key:
                key, _ = delivery.key
                if key in keys or key in self.marks["http"]:
                    width = None
                keys.add(key)
            if index and (width is None or width != last_width):
                yield deliveries[start:index]
                start = index
            last_width = width
        yield deliveries[start:]

    def _is_plain(self, delivery: Delivery) -> bool:
        """Whether it holds only numbers, whose times are judged alike alone and with others."""
        if delivery.edits or isinstance(delivery.values, list) or delivery.source == LATENESS:
            return False
        if not delivery.times:
            return True
        latest = delivery.given_times().max()
        if isnan(latest):
            return len(delivery.streams) == 1
        return bool(latest <= delivery.arrived + self.notes.future)

    def _apply_joined(self, deliveries: list[Delivery]) -> list[Outcome] | None:
        whole = self._apply(Delivery.joined(deliveries))
        if whole.refusals:
            return None
        outcomes = [Outcome(delivery.events) for delivery in deliveries]
        starts = [0, *accumulate(len(delivery.streams) for delivery in deliveries)]
        for sample, reason in whole.dropped.items():
            number = bisect_right(starts, sample) - 1
            outcomes[number].dropped[sample - starts[number]] = reason
            outcomes[number].events -= 1
        return outcomes

    def _apply_unless_repeated(self, delivery: Delivery) -> Outcome:
        if delivery.key is None or delivery.key[0] not in self.marks["http"]:
            return self._apply(delivery)
        key, body = delivery.key
        dropped, first_body = divmod(self.marks["http"][key], _BODIES)
        if body == first_body:
            return Outcome(repeated=True, dropped_before=dropped)
        refusal = Refusal("conflict", "this Idempotency-Key came with another body")
        return Outcome(refusals=[refusal])

    def _apply(self, delivery: Delivery) -> Outcome:
        """Takes each of its messages whole or not at all."""
        if delivery.source == LATENESS:
            return self._take_overdue(delivery.arrived)
        times = delivery.given_times()
        if not delivery.stops and len(times) and times.min() > self._horizon(delivery):
            # A request with no sound time is wrong as a whole. Most likely it has milliseconds.
            return Outcome(refusals=[delivery.refusal(RowError(in_the_future(times[0]), 0))])
        batch, outcome = delivery.batch(self.monitor.settings.timed), Outcome(delivery.events)

        def take(messages: Batch, samples_before: int, edits_before: int) -> None:
            incidents, dropped = self._take(delivery, messages, edits_before)
            outcome.incidents += incidents
            for sample, reason in dropped.items():
                outcome.dropped[samples_before + sample] = reason

        for message, error in sift(batch, take, *delivery.message_stops()):
            outcome.events -= delivery.events_in(message)
            outcome.refusals.append(delivery.refusal(error))
        outcome.events -= len(outcome.dropped)
        if outcome.events and delivery.source != IDLE:
            self.notes.last_event = delivery.arrived
        return outcome

    def _horizon(self, delivery: Delivery) -> float:
        """Any later time is in the future."""
        return delivery.arrived + delivery.host_ahead + self.notes.future

    def _take(
        self, delivery: Delivery, batch: Batch, edits_before: int
    ) -> tuple[Sequence[str], dict[int, DropReason]]:
        """Applies some of a delivery's messages, or raises a RowError and changes nothing.

        Returns the ids of the incidents that they mark, and the samples that were dropped.
        """
        arrived, horizon, notes = delivery.arrived, self._horizon(delivery), self.notes
        edits = [self._with_pattern_listed(edit, batch) for edit in read_places(batch, horizon)]
        batch = replace(batch, edits=edits)
        if batch.times is None:
            return self._feed(batch, arrived, notes.max_streams).incidents, {}
        timed, commit = TimedBatch.of(batch), None
        if np.isnan(timed.times).any():
            timed.stamp(arrived, self.latest_time, self.monitor.settings.max_gap or 0)
        timed, dropped = timed.with_sound_times(horizon)
        try:
            if notes.lateness or self.waiting.held:
                # Samples that will wait are checked now, while their sender can still be told.
                self.tracker.check_batch(replace(timed.batch(), edits=()), notes.max_streams)
                timed, commit = self.waiting.split(timed, arrived, self.monitor)
            timed = timed.in_time_order()
            applied = self._feed(timed.batch(), arrived, notes.max_streams)
        except RowError as error:
            raise timed.as_it_came(error) from None
        if commit:
            commit()
        late = timed.numbers[applied.dropped]
        return applied.incidents, dropped | dict.fromkeys(late[late != ADDED].tolist(), "late")

    def _with_pattern_listed(self, edit: Edit, batch: Batch) -> Edit:
        """An incident on `pod-*` is shared, as in a table, unless a stream has just that name."""
        stream = edit.stream
        if edit.verb not in ("incident", "withdraw_incident") or not isinstance(stream, str):
            return edit
        if (
            self.notes.format < _FIRST_SHARED
            or not is_pattern(stream)
            or self.tracker.serials(stream)
        ):
            return edit
        assert isinstance(batch.streams, list)
        return edit if stream in batch.streams else edit._replace(stream=(stream,))

    def _take_overdue(self, now: float) -> Outcome:
        batch, outcome = self.waiting.let_go(now), Outcome()
        stops = np.arange(1, len(batch.values) + 1)  # Each sample can be refused alone.
        refused = sift(batch, lambda part, *_: self._feed(part, now), stops, np.zeros_like(stops))
        for sample, error in refused:
            outcome.dropped[sample] = "invalid"
            outcome.cause = outcome.cause or f"{batch.stream(sample)}: {error.cause}"
        return outcome

    def _feed(self, batch: Batch, arrived: float, max_streams: int | None = None) -> Applied:
        """This is the one place where samples reach the monitor, in their final order."""
        applied = self.tracker.apply(batch, max_streams)
        self._note(batch, applied, arrived)
        return applied

    def _note(self, batch: Batch, applied: Applied, arrived: float) -> None:
        self._misdated += applied.misdated
        if len(alarms := applied.alarms):
            # A batch may raise very many, so only each detector's last few are looked at.
            order = np.lexsort((alarms.index, alarms.detector))
            stops = np.cumsum(np.bincount(alarms.detector))[alarms.detector[order]]
            last = order[stops - np.arange(len(order)) <= self._share]
            for sample, number, at in alarms[last].tolist():
                detector = self._detectors[number]
                self._alarms[detector].append((str(batch.stream(sample)), detector, at, arrived))
        for number, edit in enumerate(batch.edits):
            if is_shared(edit.stream):
                continue
            stream, at = str(edit.stream), applied.places.get(number, edit.at)
            self.notes.quiet.pop(stream, None)
            if edit.verb in ("alarm", "raise") and isinstance(at, int | float):
                detector = str(edit.name)
                recent = self._alarms[detector]
                is_repeated = any(alarm[0] == stream and alarm[2] == at for alarm in recent)
                if not is_repeated:
                    recent.append((stream, detector, at, arrived))
            elif edit.verb in LABELLING:
                self.labelled.pop(stream, None)
                self.labelled[stream] = None
                if len(self.labelled) > _RECENT:
                    del self.labelled[next(iter(self.labelled))]

    def _note_dropped(self, delivery: Delivery, outcome: Outcome) -> None:
        if not (outcome.dropped or self._misdated):
            return
        if not outcome.dropped:
            name = self._misdated[0]
            outcome.cause = f"{name}: the time of its last sample was ahead of the next"
        elif not outcome.cause:
            sample, reason = min(outcome.dropped.items())
            stream, time = delivery.streams[sample], delivery.stamped_times().item(sample)
            outcome.cause = f"{stream}: {explain_drop(reason, time, self.tracker.position(stream))}"
        outcome.ahead, self._misdated = len(self._misdated), []
        self.notes.dropped += outcome.losses().total()
        self.notes.last_drop = delivery.arrived, outcome.cause

    def _mark(self, source: str, changes: Mapping[str, int | None]) -> None:
        marks = self.marks.setdefault(source, OrderedDict())
        for key, mark in changes.items():
            marks.pop(key, None)
            if mark is not None:
                marks[key] = mark
        while len(marks) > MAX_MARKS:
            marks.popitem(last=False)
