"""Prometheus' own alerts, as outside alarms on the series that the daemon reads.

Alerts come from Prometheus' series `ALERTS`, or from Alertmanager's webhook. They cannot be scored
alone, since they do not say what was quiet. The source's query does: its series are the streams,
and its samples the time watched. An alert belongs to the series whose labels it has, and waits
among the source's marks until that series has been read up to its time.

A monitor takes two raises at one moment for a repeat. So of notified alerts that start together,
each gets a millisecond of its own, and a mark says whose that is. Times are whole milliseconds.
"""

import json
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

import msgspec

from kmstream.daemon.intake.events import Event, Events
from kmstream.daemon.store.state import State
from kmstream.remote.prometheus import PrometheusApi, Series
from kmstream.remote.promql import label_text

Marks = dict[str, int | None]  # None deletes a mark.

_SHAPE, _ALARM, _START = "shape ", "alarm ", "start "  # how the keys of each kind of mark begin
# An alarm's mark says whether its raise has been delivered, or else it is the time of its clear.
_NEW, _STANDING = 0, -1
_MOST_STARTS = 10_000  # The owners of this many starts are remembered, the last notified.
_MAX_POINTS = 10_000  # Prometheus allows 11,000 in a query.


class Alert(NamedTuple):
    """What Prometheus or Alertmanager says of an alert: its raise, its clear or both."""

    labels: dict[str, str]
    raised: int | None
    cleared: int | None

    @property
    def rule(self) -> str:
        return self.labels.get("alertname", "")


class Firings(NamedTuple):
    before: list[Alert]  # all that were firing at the start
    changes: list[Alert]  # raises and clears, in order of time


def firings(api: PrometheusApi, by: Collection[str], after: int, stop: int) -> Firings:
    """Reads Prometheus' series `ALERTS`, from `after` up to `stop`.

    Alerts that agree on their rule and on the labels `by` are one, which fires while any does. The
    query looks at every second, whatever the rules' interval, and the server sends only changes.
    """
    step = math.gcd(1000, stop - after)
    keys = ",".join(map(label_text, sorted({"alertname", *by})))
    now = f'group by ({keys}) (ALERTS{{alertstate="firing"}})'
    then = f'group by ({keys}) (ALERTS{{alertstate="firing"}} offset {step}ms)'
    firing = api.query_range(now, after, after, step)
    query = f"({now} unless {then}) or 0 * ({then} unless {now})"  # 1 at a raise, 0 at a clear
    changes = []
    for start in range(after + step, stop + 1, _MAX_POINTS * step):
        last = min(stop, start + (_MAX_POINTS - 1) * step)
        for series in api.query_range(query, start, last, step):
            for at, is_raise in series.values:
                if is_raise:
                    changes.append(Alert(series.metric, round(1000 * at), None))
                else:
                    changes.append(Alert(series.metric, None, round(1000 * at)))
    changes.sort(key=lambda alert: alert.raised or alert.cleared or 0)
    return Firings([Alert(series.metric, after, None) for series in firing], changes)


_Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class _NotifiedAlert(msgspec.Struct, rename="camel"):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    starts_at: _Moment
    ends_at: _Moment | None = None  # While it fires, this is the year 1 or a time to come.


class _Webhook(msgspec.Struct, rename="camel"):
    alerts: list[_NotifiedAlert]
    truncated_alerts: int = 0


def from_webhook(body: bytes) -> tuple[list[Alert], int]:
    """The alerts in a notification, and how many it leaves out. Raises ValueError."""
    try:
        webhook = msgspec.json.decode(body, type=_Webhook)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"this is no notification from Alertmanager: {error}") from None
    alerts = []
    for alert in webhook.alerts:
        raised, cleared = _milliseconds(alert.starts_at), None
        if alert.status == "resolved" and alert.ends_at:
            cleared = max(raised, _milliseconds(alert.ends_at))
        alerts.append(Alert(alert.labels, raised, cleared))
    return alerts, webhook.truncated_alerts


def _milliseconds(moment: datetime) -> int:
    return round(1000 * moment.timestamp())


class _Alarm(NamedTuple):
    """An alert that has been matched with a stream."""

    rule: str
    stream: str
    raised: int

    @property
    def key(self) -> str:
        return _ALARM + json.dumps(self)


class AlarmMarks:
    """The alarms that stand or wait, as read from the marks for one delivery.

    `changes` gathers the marks that must be stored with that delivery.
    """

    def __init__(self, marks: Mapping[str, int], state: State, note_gap: Callable[[str], None]):
        self.changes: Marks = {}
        self._state, self._note_gap = state, note_gap
        self._max_gap = 1000 * (state.monitor.settings.max_gap or 0)
        self._shapes = _shapes_in(marks)
        self._new: dict[str, list[tuple[float, float]]] = {}  # samples to deliver, by stream
        self._owners = {key: mark for key, mark in marks.items() if key.startswith(_START)}
        self._marks: dict[_Alarm, int] = {}
        self._standing: dict[tuple[str, str], set[_Alarm]] = defaultdict(set)  # by rule and stream
        for key, mark in marks.items():
            if key.startswith(_ALARM):
                self._set(_Alarm(*json.loads(key.removeprefix(_ALARM))), mark)
        self.changes.clear()

    @property
    def knows_series(self) -> bool:
        return bool(self._shapes)

    def watch(self, answer: Sequence[Series]) -> None:
        """Takes the samples that are about to be delivered."""
        self._new = {series.name: series.values for series in answer if series.values}
        for shape in set(map(_shape_of, answer)) - self._shapes:
            self._shapes.add(shape)
            self.changes[_SHAPE + json.dumps(shape)] = 1

    def note(self, alert: Alert, apart: bool = False) -> None:
        """Takes in an alert. One with no raise clears all that stand for its rule on its stream.

        With `apart`, alerts with different labels are separate alarms even if they start together.
        """
        if (stream := self._stream_of(alert)) is None:
            if alert.raised is not None:
                self._note_gap(_unmatched(alert.rule, Series(alert.labels).name))
        elif alert.raised is not None:
            alarm = _Alarm(alert.rule, stream, alert.raised)
            if apart:
                labels = json.dumps(alert.labels, sort_keys=True)
                alarm = self._claim_start(alarm, zlib.crc32(labels.encode()))
            cleared = alert.cleared and max(alert.cleared, alarm.raised)
            self._set(alarm, cleared or self._marks.get(alarm, _NEW))
        else:
            self._clear((alert.rule, stream), alert.cleared or 0)

    def forget_old_starts(self) -> None:
        self.changes |= dict.fromkeys(list(self._owners)[:-_MOST_STARTS])

    def correct(self, firing: Sequence[Alert], at: int) -> None:
        """Makes up for raises and clears that were never read, given all that fire at this time."""
        now = {(alert.rule, stream) for alert in firing if (stream := self._stream_of(alert))}
        standing = {place for place, alarms in self._standing.items() if alarms}
        for place in standing - now:
            self._clear(place, at)
        for place in now - standing:
            self._set(_Alarm(*place, at), _NEW)

    def events(self, until: int) -> Iterator[Events]:
        """A message for each raise and clear that the samples now cover."""
        covered: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
        for alarm, mark in sorted(self._marks.items()):
            before = self._state.latest_time(alarm.stream)
            read = -math.inf if before is None else round(1000 * before)
            new = self._new.get(alarm.stream, [])
            if alarm.rule not in self._state.monitor.detectors:
                self._set(alarm, None)
            elif new or before is not None:
                samples = [(round(1000 * time), value) for time, value in new]
                if stood := self._advance(alarm, mark, read, samples):
                    covered[alarm.rule, alarm.stream].append(stood)
                    if mark != _STANDING:
                        yield [_event(alarm.rule, alarm.stream, stood[0], "raised")]
            elif until - alarm.raised > self._max_gap:
                self._set(alarm, None)
                if mark != _STANDING:
                    self._note_gap(_unmatched(alarm.rule, alarm.stream))
        # The clears come last, since an alarm that is over takes in any raise within it.
        for (rule, stream), periods in covered.items():
            for cleared in _all_clear(periods):
                yield [_event(rule, stream, cleared, "cleared")]

    def _advance(
        self, alarm: _Alarm, mark: int, read: float, new: list[tuple[int, float]]
    ) -> tuple[int, float] | None:
        """Updates an alarm's mark, for a stream that was `read` to a time and has `new` samples.

        Returns None until the samples cover its raise. From then on it returns the raise and the
        clear, which is infinity until they cover that too.
        """
        cleared = mark if mark > 0 else None
        last = new[-1][0] if new else read
        if alarm.raised > read:
            if (watched := self._first_watched(alarm.raised, read, new)) is None:
                return None
            self._set(alarm, None)
            if cleared and cleared < watched:
                self._note_gap(f"{alarm.rule} fired while {alarm.stream} had no samples")
                return None
            if watched != alarm.raised:
                alarm = self._claim_start(alarm._replace(raised=watched), alarm.raised)
                cleared = cleared and max(cleared, alarm.raised)
            if alarm.raised > last:
                self._set(alarm, cleared or _NEW)
                return None
        if cleared and cleared <= last:
            self._set(alarm, None)
            return alarm.raised, cleared
        self._set(alarm, cleared or _STANDING)
        return alarm.raised, math.inf

    def _claim_start(self, alarm: _Alarm, owner: int) -> _Alarm:
        """Moves the raise to the first millisecond that is free, or is this owner's already."""
        prefix = _START + json.dumps([alarm.rule, alarm.stream])
        raised = alarm.raised
        while self._owners.get(key := f"{prefix} {raised}", owner) != owner:
            raised += 1
        self._owners.pop(key, None)
        self._owners[key] = self.changes[key] = owner
        return alarm._replace(raised=raised)

    def _first_watched(self, at: int, read: float, new: list[tuple[int, float]]) -> int | None:
        """The first time from `at` on that is in no outage, or None if none has come yet."""
        index = bisect_left(new, (at,))
        before = new[index - 1][0] if index else read
        for time, value in new[index:]:
            if math.isfinite(value):
                return at if time - before <= self._max_gap else time
            before = -math.inf
        return None

    def _clear(self, place: tuple[str, str], at: int) -> None:
        for alarm in list(self._standing[place]):
            if alarm.raised <= at:
                self._set(alarm, at)

    def _set(self, alarm: _Alarm, mark: int | None) -> None:
        if self._marks.pop(alarm, None) != mark:
            self.changes[alarm.key] = mark
        if mark is not None:
            self._marks[alarm] = mark
        standing = self._standing[alarm.rule, alarm.stream]
        if mark in (_NEW, _STANDING):
            standing.add(alarm)
        else:
            standing.discard(alarm)

    def _stream_of(self, alert: Alert) -> str | None:
        """Of the series that fit an alert, prefers a known one, and then one with more labels."""
        names = [
            Series({"__name__": metric} | {key: alert.labels[key] for key in keys}).name
            for metric, *keys in sorted(self._shapes, key=lambda shape: (-len(shape), shape))
            if all(key in alert.labels for key in keys)
        ]
        known = [name for name in names if name in self._new or name in self._state.monitor]
        return next(iter(known + names), None)


def _event(rule: str, stream: str, at: float, state: Literal["raised", "cleared"]) -> Event:
    return Event(stream, alarm=rule, at=at / 1000, state=state)


def _all_clear(periods: list[tuple[int, float]]) -> list[float]:
    """The clears after which none of these alarms stands."""
    clears: list[float] = []
    for raised, cleared in sorted(periods):
        if clears and raised <= clears[-1]:
            clears[-1] = max(clears[-1], cleared)
        else:
            clears.append(cleared)
    return [cleared for cleared in clears if cleared < math.inf]


def label_names(marks: Mapping[str, int], answer: Sequence[Series]) -> set[str]:
    """The names of the labels on all series so far."""
    return {key for _, *keys in {*_shapes_in(marks), *map(_shape_of, answer)} for key in keys}


def _shape_of(series: Series) -> tuple[str, ...]:
    """A series' *shape* is its metric's name, followed by the names of its labels."""
    return series.metric.get("__name__", ""), *sorted(series.metric.keys() - {"__name__"})


def _shapes_in(marks: Mapping[str, int]) -> set[tuple[str, ...]]:
    return {tuple(json.loads(key.removeprefix(_SHAPE))) for key in marks if key.startswith(_SHAPE)}


def _unmatched(rule: str, labels: str) -> str:
    return (
        f"{rule} fired for {labels}, which is no series of the query; each series may have only "
        "labels that its alerts have too, as in max by (instance) (...)"
    )
