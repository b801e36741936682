"""Events as they come over the network, and the refusal that a bad one gets.

A request holds JSON lines or a JSON array. A broker's message may also hold a bare value.
"""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from kmstream.runs.clock import parse_time

MAX_NAME = 256
MAX_WIDTH = 4096
LABELS = ("change", "recovery", "withdraw")

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Several = Annotated[tuple[Name | Integer, ...], Meta(min_length=1)]  # names and patterns
Place = Integer | float | Name  # a sample index, epoch seconds or a date and time
Vector = Annotated[list[float | None], Meta(min_length=1, max_length=MAX_WIDTH)]
Record = Annotated[dict[Name, float | bool | Name | None], Meta(max_length=MAX_WIDTH)]
Value = float | bool | Vector | Record | None

Reason = Literal[
    "invalid", "denied", "timeout", "conflict", "too_large", "limit", "busy", "unavailable"
]
STATUS: dict[Reason, int] = {
    "invalid": 400,
    "denied": 403,
    "timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "limit": 429,
    "busy": 429,
    "unavailable": 503,
}


class Refusal(ValueError):
    """Nothing of a request or a message was applied.

    `cause` says what is wrong. Where the fault has a place, `line` counts from 1 to it in the
    request's body, and `event` or `sample` counts from 0 to it among those that were sent.
    """

    def __init__(
        self,
        reason: Reason,
        cause: str,
        *,
        line: int | None = None,
        event: int | None = None,
        sample: int | None = None,
    ) -> None:
        self.reason, self.cause, self.status = reason, _shortened(cause), STATUS[reason]
        self.line, self.event, self.sample = line, event, sample
        place = ""
        if line is not None:
            place = f"line {line}: "
        elif event is not None:
            place = f"event {event + 1}: "
        super().__init__(_shortened(place + cause))

    @property
    def passing(self) -> bool:
        """Whether the same message may be taken if it is sent again in a moment."""
        return self.reason in ("timeout", "busy", "unavailable")

    def as_json(self) -> dict[str, object]:
        return {"error": str(self), "reason": self.reason, "cause": self.cause, "line": self.line}


def _shortened(text: str) -> str:
    """A cause quotes the input, which may be of any length."""
    return text if len(text) <= 400 else f"{text[:200]}…{text[-199:]}"


class Sample(Struct, forbid_unknown_fields=True, gc=False):
    """Nearly every event has only these fields, and is much quicker to decode in this form."""

    stream: Name
    value: float | None
    time: float | None = None


class IncidentFields(Struct, forbid_unknown_fields=True, gc=False):
    start: Place
    end: Place | None = None
    kind: Name | None = None
    id: Name | Integer | None = None


class _PostedIncident(IncidentFields, kw_only=True):
    stream: Name | Integer | Several
    which: Literal["latest", "earlier"] | None = None


class Event(Struct, forbid_unknown_fields=True, gc=False):
    """One JSON object, which may hold a sample and several edits at once."""

    stream: Name | Integer | Several
    value: Value | UnsetType = UNSET
    time: float | Name | None = None
    group: Name | None = None
    label: Name | None = None
    at: Place | None = None
    kind: Name | None = None
    alarm: Name | None = None
    watched: tuple[Place, Place] | None = None
    end: bool = False
    incident: IncidentFields | None = None
    id: Name | Integer | None = None  # of the incident to withdraw
    which: Literal["latest", "earlier"] | None = None
    state: Literal["raised", "cleared"] | None = None  # of an alarm that stands
    reviewed: tuple[Place, Place] | None = None  # the alarms between these were judged false
    unreviewed: tuple[Place, Place] | None = None

    def __post_init__(self) -> None:
        if type(self.time) is str:
            self.time = parse_time(self.time)
        if self.label:
            self.label = self.label.strip().lower()
            if self.label not in LABELS:
                raise ValueError(f"`label` is one of {', '.join(LABELS)}, not {self.label!r}")
        if self.at is not None and not (self.label or self.alarm):
            raise ValueError("`at` places a label or an alarm; a sample has a `time`")
        if self.state and not self.alarm:
            raise ValueError("`state` goes with an `alarm`")
        if self.kind and self.label != "change":
            raise ValueError('`kind` goes with "label": "change"')
        if self.id is not None and (self.label != "withdraw" or self.at is not None):
            raise ValueError('`id` goes with "label": "withdraw" and no `at`, or in an `incident`')
        if self.which and not (self.label or self.incident or self.reviewed or self.unreviewed):
            raise ValueError("`which` goes with a label or an incident")
        if type(self.stream) is tuple:
            self._check_shared()
        if self.value is UNSET:
            if not (self.has_edits or self.group):
                raise ValueError(
                    "an event needs a value, label, incident, alarm, watched, group or end"
                )
            if self.time is not None and not self.end:
                raise ValueError("`time` goes with a value; a label or an alarm has an `at`")
            if self.at is None and (self.alarm or (self.label == "withdraw" and self.id is None)):
                raise ValueError("an alarm or a withdrawal needs `at`, or an incident's `id`")

    def _check_shared(self) -> None:
        stretch = self.watched or self.reviewed or self.unreviewed
        is_label = self.label and self.id is None
        if self.value is not UNSET or self.group or self.alarm or self.end or stretch or is_label:
            raise ValueError("several streams go only with an `incident`, or the `id` to withdraw")

    @property
    def has_edits(self) -> bool:
        """Whether it says more than a sample and its stream's group."""
        stretch = self.watched or self.reviewed or self.unreviewed
        return bool(self.label or self.incident or self.alarm or stretch or self.end)


class _Message(Event):
    stream: Name | Integer | Several = (
        ""  # If it is left out, the message's topic or key stands in.
    )


Events = Sequence[Sample | Event]
T = TypeVar("T")

_SAMPLES = msgspec.json.Decoder(Sample)
# The others are not strict, because devices and spreadsheets write numbers as text.
_EVENTS = msgspec.json.Decoder(Event, strict=False)
_EVENT_ARRAY = msgspec.json.Decoder(list[Event], strict=False)
_MESSAGES = msgspec.json.Decoder(_Message, strict=False)
_MESSAGE_ARRAY = msgspec.json.Decoder(list[_Message], strict=False)
_INCIDENTS = msgspec.json.Decoder(_PostedIncident, strict=False)
_INCIDENT_ARRAY = msgspec.json.Decoder(list[_PostedIncident], strict=False)
_VALUE = msgspec.json.Decoder(Value, strict=False)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_TEXT_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')


def decode(body: bytes) -> Events:
    """Returns the events of a request, or raises a Refusal that names the line at fault."""
    with suppress(*UNREADABLE):
        return _SAMPLES.decode_lines(body)
    return _decode_objects(body, _EVENTS, _EVENT_ARRAY)


def incidents_as_events(body: bytes) -> bytes:
    """Rewrites the body of POST /v1/incidents as one for POST /v1/events, with the same lines."""
    events = [
        {
            "stream": incident.stream,
            "incident": IncidentFields(incident.start, incident.end, incident.kind, incident.id),
            "which": incident.which,
        }
        for incident in _decode_objects(body, _INCIDENTS, _INCIDENT_ARRAY)
    ]
    encoder = msgspec.json.Encoder()
    return encoder.encode(events) if _is_array(body) else encoder.encode_lines(events)


def _decode_objects(
    body: bytes, as_lines: msgspec.json.Decoder[T], as_array: msgspec.json.Decoder[list[T]]
) -> list[T]:
    body = standard_json(body)
    try:
        return as_array.decode(body) if _is_array(body) else as_lines.decode_lines(body)
    except UNREADABLE as error:
        for number, line in _numbered_lines(body):
            try:
                as_lines.decode_lines(line)
            except UNREADABLE as line_error:
                cause = str(line_error).replace("$[0].", "").removesuffix(" - at `$[0]`")
                raise Refusal("invalid", cause, line=number) from None
        raise Refusal("invalid", str(error)) from None


def locate(refusal: Refusal, body: bytes) -> Refusal:
    """Finds the line of `body` that a refusal is about. This decodes the body again."""
    if refusal.event is None and refusal.sample is None:
        return refusal
    events, lines = decode(body), _numbered_lines(standard_json(body))
    number = refusal.event or 0
    if refusal.sample is not None:
        samples = [index for index, event in enumerate(events) if event.value is not UNSET]
        number = samples[refusal.sample]
    line = lines[number][0] if len(lines) == len(events) else None
    return Refusal(refusal.reason, refusal.cause, line=line, event=number)


def decode_message(
    payload: bytes, stream: str, time: float | None = None, field: str | None = None
) -> Events:
    """Returns the events of a broker's message: a bare value, or events that may omit their stream.

    With `field`, the payload is any JSON object, and that member of it is the value.
    """
    try:
        events = _decode_payload(payload, field)
    except UNREADABLE as error:
        raise Refusal("invalid", str(error)) from None
    for event in events:
        if event.stream == "":
            if not 0 < len(stream) <= MAX_NAME:
                raise Refusal("invalid", f"a stream's name has 1 to {MAX_NAME} characters")
            event.stream = stream
        if event.time is None:
            event.time = time
    return events


def _decode_payload(payload: bytes, field: str | None) -> Events:
    if field is None:
        with suppress(ValueError):
            return [Sample("", float(payload))]
    payload = standard_json(payload).strip()
    if field is not None:
        fields = _FIELDS.decode(payload)
        if field not in fields:
            raise Refusal("invalid", f"the message has no field {field!r}")
        payload = b'{"value":%b,"time":%b}' % (fields[field], fields.get("time", b"null"))
    if payload.startswith(b"{"):
        return _MESSAGES.decode_lines(payload)
    if re.match(rb"\[\s*\{", payload):
        return _MESSAGE_ARRAY.decode(payload)
    return [Event("", _VALUE.decode(payload))]


def standard_json(body: bytes) -> bytes:
    """Drops a byte order mark, and puts null for the NaN and Infinity that Python's json writes."""
    if b"NaN" in body or b"Infinity" in body:
        body = _TEXT_OR_NON_FINITE.sub(lambda match: match[1] or b"null", body)
    return body.removeprefix(codecs.BOM_UTF8)


def _is_array(body: bytes) -> bool:
    return body.lstrip().startswith(b"[")


def _numbered_lines(body: bytes) -> list[tuple[int, bytes]]:
    """The lines that hold anything. There are none if an event may take several lines."""
    if _is_array(body) or re.match(rb"\s*\{[ \t\r]*\n", body):
        return []
    return [(number, line) for number, line in enumerate(body.splitlines(), 1) if line.strip()]
