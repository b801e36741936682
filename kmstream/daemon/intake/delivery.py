"""A delivery is one request or one poll of a source, as the journal holds it.

Its events are taken apart at once: the samples go into columns, and all else becomes the monitor's
edits. An outcome says what came of it.
"""

import hashlib
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain
from math import inf
from typing import Any, Literal, Self, cast

import msgspec
import numpy as np
from msgspec import UNSET

from kmstream.compiled import Floats, Ints
from kmstream.daemon.intake.events import Event, Events, Reason, Refusal, Sample, decode, locate
from kmstream.monitor import Batch, Edit, HistoryError, LimitError, RowError
from kmstream.monitor.edits import Verb

_FLOAT = np.dtype("<f8")
_ALARM_VERBS: dict[str | None, Verb] = {None: "alarm", "raised": "raise", "cleared": "clear"}
_REASONS: dict[type[Exception], Reason] = {HistoryError: "conflict", LimitError: "limit"}

# The last two are found out after the sender has had its answer. A sample is "ahead" if the next
# one shows that its time was wrong, and "invalid" if it waited for `lateness` and then did not fit.
DropReason = Literal["late", "future", "untimed", "ahead", "invalid"]


@dataclass
class Outcome:
    """What came of a delivery, for its sender, the log and the metrics."""

    events: int = 0  # how many were applied
    refusals: list[Refusal] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)  # the ids of those that it marked
    # The samples that were left out of messages that were otherwise taken, by their numbers.
    dropped: dict[int, DropReason] = field(default_factory=dict)
    ahead: int = 0  # how many earlier samples it showed to have a wrong time
    cause: str = ""  # why the first of all those samples was dropped
    repeated: bool = False  # The request had been applied before, and was skipped now.
    dropped_before: int = 0  # how many samples a repeated request lost when it first came

    def losses(self) -> Counter[DropReason]:
        losses = Counter(self.dropped.values())
        losses["ahead"] = self.ahead
        return losses


class Delivery(msgspec.Struct, omit_defaults=True):
    """The fields' names are part of the journal's format."""

    source: str
    arrived: float = 0.0
    events: int = 0
    streams: list[str] = []  # one for each sample
    values: bytes | list[Any] = b""  # float64, unless there are records or shapes are mixed
    width: int = 0  # of vectors
    times: bytes = b""  # float64, with NaN for a sample that came without one
    edits: list[Edit] = msgspec.field(default=[], name="actions")
    edit_events: list[int] = []  # for each edit, the number of the event that it came from
    # Where each of a broker's messages stops, in events and in samples. One can be refused alone.
    stops: list[tuple[int, int]] = []
    # Marks say how far the source has come, and become durable with the events. None deletes one.
    marks: dict[str, int | None] = {}
    key: tuple[str, int] | None = None  # the digests of an Idempotency-Key and of its body
    host_ahead: float = 0.0  # how far the host's clock was ahead of `arrived`

    @classmethod
    def of(cls, source: str, events: Events, timed: bool, only_samples: bool = False) -> Self:
        """With `only_samples` all events are known to be a `Sample`, which saves a look at each."""
        delivery = cls(source, events=len(events))
        samples = events if only_samples else delivery._take_edits(events)
        if samples:
            delivery.streams = cast(list[str], [sample.stream for sample in samples])
            delivery._take_values([sample.value for sample in samples])
            if timed:
                delivery.times = np.array([sample.time for sample in samples], _FLOAT).tobytes()
        return delivery

    @classmethod
    def of_request(cls, body: bytes, timed: bool, key: str | None = None) -> Self:
        """`key` is the request's Idempotency-Key. Raises a Refusal if the body cannot be read."""
        events = decode(body)  # They are all of one type.
        delivery = cls.of("http", events, timed, bool(events) and type(events[0]) is Sample)
        if key:
            digest = hashlib.blake2b(key.encode(), digest_size=12).hexdigest()
            delivery.key = digest, zlib.crc32(body)
        return delivery

    @classmethod
    def of_messages(cls, source: str, messages: Sequence[Events], timed: bool) -> Self:
        if timed:
            messages = _in_time_order(messages)
        events = [event for message in messages for event in message]
        delivery = cls.of(source, events, timed, set(map(type, events)) == {Sample})
        samples = list(accumulate((event.value is not UNSET for event in events), initial=0))
        delivery.stops = [(stop, samples[stop]) for stop in accumulate(map(len, messages))]
        return delivery

    @classmethod
    def joined(cls, deliveries: Sequence[Self]) -> Self:
        """Makes one delivery of several that hold only samples, all of one width."""
        last = deliveries[-1]
        whole = cls(last.source, last.arrived, width=last.width)
        for delivery in deliveries:
            whole.events += delivery.events
            whole.streams += delivery.streams
        whole.values = b"".join(cast(bytes, delivery.values) for delivery in deliveries)
        whole.times = b"".join(delivery.stamped_times().tobytes() for delivery in deliveries)
        return whole

    def given_times(self) -> Floats:
        return np.frombuffer(self.times, _FLOAT)

    def stamped_times(self) -> Floats:
        """The given times, with the time of arrival for a sample that has none."""
        times = self.given_times()
        return np.where(np.isnan(times), self.arrived, times)

    def batch(self, timed: bool) -> Batch:
        """A sample with no time has NaN. A place that was written as text is still text."""
        times = self.given_times() if timed else None
        if isinstance(self.values, list):
            return Batch(self.streams, self.values, times, edits=self.edits)
        values = np.frombuffer(self.values, _FLOAT).copy()
        if self.width:
            values = values.reshape(-1, self.width)
        return Batch(self.streams, values, times, edits=self.edits)

    def message_stops(self) -> tuple[Ints, Ints]:
        """Where each message stops, in samples and in edits. A request is one message."""
        stops = chain.from_iterable(self.stops or [(self.events, len(self.streams))])
        events, samples = np.fromiter(stops, np.int64).reshape(-1, 2).T.copy()
        return samples, np.searchsorted(self.edit_events, events)

    def events_in(self, message: int) -> int:
        if not self.stops:
            return self.events
        start = self.stops[message - 1][0] if message else 0
        return self.stops[message][0] - start

    def refusal(self, error: RowError) -> Refusal:
        """A broker's message is known by its stream, and a request's event by its number."""
        reason = _REASONS.get(type(error.cause), "invalid")
        cause = str(error.cause).replace("(max_streams)", "(limits.streams)")
        if error.sample is not None:
            stream, event = self.streams[error.sample], None
        else:
            edit = error.edit or 0
            stream, event = str(self.edits[edit].stream), self.edit_events[edit]
        if self.stops:
            return Refusal(reason, f"{stream}: {cause}")
        return Refusal(reason, cause, event=event, sample=error.sample)

    def answer(self, outcome: Outcome, body: bytes) -> dict[str, object]:
        """Returns the answer to the request with this body, or raises its Refusal."""
        if outcome.refusals:
            raise locate(outcome.refusals[0], body)
        dropped = len(outcome.dropped) or outcome.dropped_before
        answer: dict[str, object] = {"events": self.events - dropped, "repeated": outcome.repeated}
        if outcome.incidents:
            answer["incidents"] = outcome.incidents
        if outcome.dropped:
            first = Refusal("invalid", outcome.cause, sample=min(outcome.dropped))
            answer.update(dropped=dropped, cause=str(locate(first, body)))
        elif dropped:
            answer.update(dropped=dropped, cause="they were dropped when this request first came")
        return answer

    def _take_edits(self, events: Events) -> Events:
        """Returns the events that hold a sample."""
        samples: list[Sample | Event] = []
        edits, edit_events = self.edits, self.edit_events
        for number, event in enumerate(events):
            if not isinstance(event, Event):
                samples.append(event)
                continue
            stream = event.stream = _as_text(event.stream)
            if event.group:  # The group is set before the sample, and all other edits follow it.
                edits.append(Edit("group", stream, None, event.group, None, len(samples)))
                edit_events.append(number)
            if event.value is not UNSET:
                samples.append(event)
            if event.has_edits:
                for edit in _edits_of(event, after=len(samples)):
                    edits.append(edit)
                    edit_events.append(number)
        return samples

    def _take_values(self, values: list[Any]) -> None:
        try:
            self.values = struct.pack(f"<{len(values)}d", *values)
        except struct.error:  # There is a None, a vector or a record among them.
            widths = {len(value) if type(value) is list else 0 for value in values}
            if len(widths) > 1 or dict in map(type, values):
                self.values = values
            else:
                self.values, self.width = np.array(values, _FLOAT).tobytes(), widths.pop()


def _as_text(stream: str | int | tuple[str | int, ...]) -> str | tuple[str, ...]:
    return tuple(map(str, stream)) if isinstance(stream, tuple) else str(stream)


def _edits_of(event: Event, after: int) -> Iterator[Edit]:
    """A place that is written as text stays so, until `ordering.read_places` reads it."""
    edit: Callable[..., Edit] = partial(Edit, stream=event.stream, after=after)
    labelling = partial(edit, which=event.which)
    at_its_sample = event.at is None and event.value is not UNSET
    if event.watched:
        yield edit("watched", at=event.watched[0], until=event.watched[1])
    if incident := event.incident:
        id_ = None if incident.id is None else str(incident.id)
        yield labelling(
            "incident", at=incident.start, until=incident.end, name=incident.kind, id=id_
        )
    if event.id is not None:
        yield labelling("withdraw_incident", id=str(event.id))
    elif event.label:
        yield labelling(cast(Verb, event.label), at=event.at, name=event.kind, own=at_its_sample)
    if event.reviewed:
        yield labelling("reviewed", at=event.reviewed[0], until=event.reviewed[1])
    if event.unreviewed:
        yield labelling("unreviewed", at=event.unreviewed[0], until=event.unreviewed[1])
    if event.alarm:
        yield edit(_ALARM_VERBS[event.state], at=event.at, name=event.alarm, own=at_its_sample)
    if event.end:
        yield edit("end")


def _in_time_order(messages: Sequence[Events]) -> list[Events]:
    """Sorts whole messages, so that the samples on the two sides of a bad one are in order too.

    A message that has edits stays where it is, and no other message passes it.
    """
    ordered: list[Events] = []
    movable: list[Events] = []
    for message in messages:
        if any(isinstance(event, Event) and event.has_edits for event in message):
            ordered += [*sorted(movable, key=_first_time), message]
            movable = []
        else:
            movable.append(message)
    return ordered + sorted(movable, key=_first_time)


def _first_time(message: Events) -> float:
    time = message[0].time if message else None
    return time if isinstance(time, float) else inf
