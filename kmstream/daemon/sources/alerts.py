"""Prometheus' own alerts, as outside alarms on the series that the daemon reads.

Alerts alone cannot be scored, since they do not say what was quiet. The source's query does: its
series are the streams, and its samples the time watched. An alert belongs to the series whose
labels it has, and waits among the source's marks until that series has been read up to its time.

A monitor takes two raises at one moment for a repeat. So of notified alerts that start together,
each gets a millisecond of its own, and a mark says whose that is.
"""

import json
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from kmstream.daemon.intake.events import Event, Events
from kmstream.daemon.store.state import State
from kmstream.remote.alerts import Alert
from kmstream.remote.prometheus import Series

Marks = dict[str, int | None]  # None deletes one

_SHAPE, _ALARM, _START = "shape ", "alarm ", "start "
_MOST_STARTS = 10_000  # those that were notified last are remembered
_NEW, _STANDING = 0, -1  # an alarm's mark, until it is the time of its clear


class Alarm(NamedTuple):
    """Times are whole milliseconds."""

    rule: str
    stream: str
    raised: int

    @property
    def key(self) -> str:
        return _ALARM + json.dumps(self)


class Alarms:
    """Those that stand or wait, for the length of one delivery. `changes` is to go with it."""

    def __init__(self, marks: Mapping[str, int], state: State, note_gap: Callable[[str], None]):
        self.changes: Marks = {}
        self._state, self._note_gap = state, note_gap
        self._max_gap = 1000 * (state.monitor.settings.max_gap or 0)
        self._shapes = _shapes_in(marks)
        self._new: dict[str, list[tuple[float, float]]] = {}
        self._owners = {key: mark for key, mark in marks.items() if key.startswith(_START)}
        self._marks: dict[Alarm, int] = {}
        self._standing: dict[tuple[str, str], set[Alarm]] = defaultdict(set)  # by rule and stream
        for key, mark in marks.items():
            if key.startswith(_ALARM):
                self._set(Alarm(*json.loads(key.removeprefix(_ALARM))), mark)
        self.changes.clear()

    @property
    def knows_series(self) -> bool:
        return bool(self._shapes)

    def watch(self, found: Sequence[Series]) -> None:
        """Takes the samples that are about to be delivered."""
        self._new = {series.name: series.values for series in found if series.values}
        for shape in set(map(_shape_of, found)) - self._shapes:
            self._shapes.add(shape)
            self.changes[_SHAPE + json.dumps(shape)] = 1

    def note(self, alert: Alert, apart: bool = False) -> None:
        """An alert with no raise clears all that stand for its rule on its stream.

        With `apart`, alerts with other labels are other alarms, though they start together.
        """
        if (stream := self._stream_of(alert)) is None:
            if alert.raised is not None:
                self._note_gap(_homeless(alert.rule, Series(alert.labels).name))
        elif alert.raised is not None:
            alarm = Alarm(alert.rule, stream, alert.raised)
            if apart:
                labels = json.dumps(alert.labels, sort_keys=True)
                alarm = self._own_start(alarm, zlib.crc32(labels.encode()))
            cleared = alert.cleared and max(alert.cleared, alarm.raised)
            self._set(alarm, cleared or self._marks.get(alarm, _NEW))
        else:
            self._clear((alert.rule, stream), alert.cleared or 0)

    def forget_old_starts(self) -> None:
        self.changes |= dict.fromkeys(list(self._owners)[:-_MOST_STARTS])

    def correct(self, firing: Sequence[Alert], at: int) -> None:
        """Makes up for raises and clears that were never read, from all that fire at this time."""
        now = {(alert.rule, stream) for alert in firing if (stream := self._stream_of(alert))}
        standing = {place for place, alarms in self._standing.items() if alarms}
        for place in standing - now:
            self._clear(place, at)
        for place in now - standing:
            self._set(Alarm(*place, at), _NEW)

    def events(self, until: int) -> Iterator[Events]:
        """A message for each raise and clear that the samples now cover."""
        monitor = self._state.monitor
        covered: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
        for alarm, mark in sorted(self._marks.items()):
            before = self._state.waiting.latest(alarm.stream) or monitor.position(alarm.stream)
            read = -math.inf if before is None else round(1000 * before)
            new = self._new.get(alarm.stream, [])
            if alarm.rule not in monitor.detectors:
                self._set(alarm, None)
            elif new or before is not None:
                samples = [(round(1000 * time), value) for time, value in new]
                if span := self._advance(alarm, mark, read, samples):
                    covered[alarm.rule, alarm.stream].append(span)
                    if mark != _STANDING:
                        yield [_event(alarm.rule, alarm.stream, span[0], "raised")]
            elif until - alarm.raised > self._max_gap:
                self._set(alarm, None)
                if mark != _STANDING:
                    self._note_gap(_homeless(alarm.rule, alarm.stream))
        # The clears come last, since an alarm that is over takes in any raise within it.
        for (rule, stream), spans in covered.items():
            for cleared in _all_clear(spans):
                yield [_event(rule, stream, cleared, "cleared")]

    def _advance(
        self, alarm: Alarm, mark: int, read: float, new: list[tuple[int, float]]
    ) -> tuple[int, float] | None:
        """Its raise, if the samples cover that; and its clear, or infinity until they do."""
        cleared, last = mark if mark > 0 else None, new[-1][0] if new else read
        if alarm.raised > read:
            if (watched := self._first_watched(alarm.raised, read, new)) is None:
                return None
            self._set(alarm, None)
            if cleared and cleared < watched:
                self._note_gap(f"{alarm.rule} fired while {alarm.stream} had no samples")
                return None
            if watched != alarm.raised:
                alarm = self._own_start(alarm._replace(raised=watched), alarm.raised)
                cleared = cleared and max(cleared, alarm.raised)
            if alarm.raised > last:
                self._set(alarm, cleared or _NEW)
                return None
        if cleared and cleared <= last:
            self._set(alarm, None)
            return alarm.raised, cleared
        self._set(alarm, cleared or _STANDING)
        return alarm.raised, math.inf

    def _own_start(self, alarm: Alarm, owner: int) -> Alarm:
        """Moves it to the first millisecond that is free, or is this owner's already."""
        prefix, raised = _START + json.dumps([alarm.rule, alarm.stream]), alarm.raised
        while self._owners.get(key := f"{prefix} {raised}", owner) != owner:
            raised += 1
        self._owners.pop(key, None)
        self._owners[key] = self.changes[key] = owner
        return alarm._replace(raised=raised)

    def _first_watched(self, at: int, read: float, new: list[tuple[int, float]]) -> int | None:
        """That time itself, unless it lies in an outage or before the stream's start."""
        index = bisect_left(new, (at,))
        before = new[index - 1][0] if index else read
        for time, value in new[index:]:
            if math.isfinite(value):
                return at if time - before <= self._max_gap else time
            before = -math.inf
        return None

    def _clear(self, place: tuple[str, str], at: int) -> None:
        for alarm in [it for it in self._standing[place] if it.raised <= at]:
            self._set(alarm, at)

    def _set(self, alarm: Alarm, mark: int | None) -> None:
        if self._marks.pop(alarm, None) != mark:
            self.changes[alarm.key] = mark
        if mark is not None:
            self._marks[alarm] = mark
        standing = self._standing[alarm.rule, alarm.stream]
        (standing.add if mark in (_NEW, _STANDING) else standing.discard)(alarm)

    def _stream_of(self, alert: Alert) -> str | None:
        """Of several, the one with the most labels."""
        names = [
            Series({"__name__": metric} | {key: alert.labels[key] for key in keys}).name
            for metric, *keys in sorted(self._shapes, key=lambda it: (-len(it), it))
            if all(key in alert.labels for key in keys)
        ]
        known = [name for name in names if name in self._new or name in self._state.monitor]
        return next(iter(known + names), None)


def _event(rule: str, stream: str, at: float, state: Literal["raised", "cleared"]) -> Event:
    return Event(stream, alarm=rule, at=at / 1000, state=state)


def _all_clear(spans: list[tuple[int, float]]) -> list[float]:
    """The clears after which none of these alarms stands."""
    clears: list[float] = []
    for raised, cleared in sorted(spans):
        if clears and raised <= clears[-1]:
            clears[-1] = max(clears[-1], cleared)
        else:
            clears.append(cleared)
    return [cleared for cleared in clears if cleared < math.inf]


def label_names(marks: Mapping[str, int], found: Sequence[Series]) -> set[str]:
    """Of all series so far."""
    return {key for _, *keys in {*_shapes_in(marks), *map(_shape_of, found)} for key in keys}


def _shape_of(series: Series) -> tuple[str, ...]:
    """Its metric's name, and then those of its labels."""
    return series.metric.get("__name__", ""), *sorted(series.metric.keys() - {"__name__"})


def _shapes_in(marks: Mapping[str, int]) -> set[tuple[str, ...]]:
    return {tuple(json.loads(key.removeprefix(_SHAPE))) for key in marks if key.startswith(_SHAPE)}


def _homeless(rule: str, labels: str) -> str:
    return (
        f"{rule} fired for {labels}, which is no series of the query; each series may have only "
        "labels that its alerts have too, as in max by (instance) (...)"
    )
