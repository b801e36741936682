"""On the time clock, samples get their times and are put in order before the monitor sees them.

With `lateness` they also wait, so that older ones can still come before them. A sample is let go
when its stream has one that is `lateness` newer, or when it has waited that long itself. The
journal and the checkpoint hold it meanwhile.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from operator import itemgetter
from typing import Any, Self

import numpy as np

from kmstream import formatting
from kmstream.compiled import Bools, Floats, Ints
from kmstream.daemon.intake.delivery import DropReason
from kmstream.daemon.intake.events import LABELS
from kmstream.monitor import Batch, Edit, Monitor, RowError, tracker_of
from kmstream.monitor.samples import Values, selected
from kmstream.runs.clock import EARLIEST, Place, parse_time

LABELLING = (*LABELS, "incident", "withdraw_incident")  # the verbs of the edits that label
ADDED = -1  # the number of a sample or an edit that did not come with the batch
MAX_NUMBERS = 1_000_000  # If the samples that wait hold more numbers than this, all are let go.
_FINEST = 0.001  # Times of arrival say nothing about samples that are fewer seconds apart.
_SLACK = 1.1  # The oldest sample waits this much too long, so that one sweep lets many go.

Held = tuple[float, float, Any]  # a waiting sample's time, when it arrived, and its value
_Columns = tuple[list[str], list[object], list[float]]  # streams, values and times
_TIME = itemgetter(0)


def read_places(batch: Batch, horizon: float) -> list[Edit]:
    """Returns the batch's edits, with numbers for the places that were written as text.

    Raises a RowError for a place that cannot be read, and for a span that stops past the horizon.
    """
    timed, edits = batch.times is not None, []
    for number, edit in enumerate(batch.edits):
        try:
            if isinstance(edit.at, str) or edit.until is not None:
                edit = edit._replace(at=_place(edit.at, timed), until=_place(edit.until, timed))
            stop = edit.until if timed and edit.verb == "watched" else None
            if isinstance(stop, int | float) and stop > horizon:
                raise in_the_future(stop)
        except ValueError as error:
            raise RowError(error, edit=number) from None
        edits.append(edit)
    return edits


def _place(place: Place | str | None, timed: bool) -> Place | None:
    if not isinstance(place, str):
        return place
    if timed:
        return parse_time(place)
    if not place.isdecimal():
        raise ValueError(f'{place!r} is not a sample index; times need clock="time"')
    return int(place)


def in_the_future(time: float) -> ValueError:
    return ValueError(
        f"the time {time:.15g} is in the future (limits.future); a number must be epoch seconds"
    )


def explain_drop(reason: DropReason, time: float, last: float | None) -> str:
    """Says why the sample with this time was dropped. `last` is its stream's latest time."""
    if reason == "future":
        return str(in_the_future(time))
    if reason == "untimed":
        return (
            "several samples came together with no `time`, and nothing tells how far "
            "apart they were taken; give each its time"
        )
    when = formatting.moment(time, "seconds") if time > EARLIEST else f"{time:.15g}"
    by = f"{formatting.length(last - time, 'seconds')} " if last and last > time else ""
    return (
        f"the sample at {when} is {by}older than the stream's last; set `lateness` to "
        "wait for such samples, or end the stream if its clock was reset"
    )


@dataclass
class TimedBatch:
    """A batch that can be thinned, added to and sorted.

    Each sample and each edit keeps the number that it came with, so that a refusal can name it.
    """

    streams: list[str]
    values: Values
    times: Floats
    numbers: Ints
    edits: list[tuple[int, Edit]]

    @classmethod
    def of(cls, batch: Batch) -> Self:
        assert isinstance(batch.streams, list)
        assert isinstance(batch.values, list | np.ndarray)
        numbers, edits = np.arange(len(batch.values)), list(enumerate(batch.edits))
        return cls(batch.streams, batch.values, np.array(batch.times), numbers, edits)

    def batch(self) -> Batch:
        return Batch(self.streams, self.values, self.times, edits=[edit for _, edit in self.edits])

    def as_it_came(self, error: RowError) -> RowError:
        """Renumbers an error about `batch()`. The first sample is blamed for what was added."""
        if error.sample is not None:
            return RowError(error.cause, sample=max(self.numbers.item(error.sample), 0))
        number, _ = self.edits[error.edit or 0]
        if number == ADDED:
            return RowError(error.cause, sample=0)
        return RowError(error.cause, edit=number)

    def stamp(
        self, arrived: float, latest_time: Callable[[str], float | None], max_gap: float
    ) -> None:
        """Fills in the times that are NaN, where it can. A stream's last such sample `arrived`.

        Those before it are spread evenly since the stream's latest time, unless that was too long
        ago or too recent to tell anything.
        """
        untimed = np.flatnonzero(np.isnan(self.times)).tolist()
        if len({self.streams[index] for index in untimed}) == len(untimed):
            self.times[untimed] = arrived
            return
        by_stream = defaultdict(list)
        for index in untimed:
            by_stream[self.streams[index]].append(index)
        for stream, indices in by_stream.items():
            since = latest_time(stream) if len(indices) > 1 else None
            if since is not None and _FINEST * len(indices) <= arrived - since <= max_gap:
                self.times[indices] = np.linspace(since, arrived, len(indices) + 1)[1:]
            self.times[indices[-1]] = arrived

    def with_sound_times(self, horizon: float) -> tuple[Self, dict[int, DropReason]]:
        """Drops the samples whose times cannot be right, and says why, by their indices."""
        is_sound = (self.times > EARLIEST) & (self.times <= horizon)
        dropped: dict[int, DropReason] = {}
        for index in np.flatnonzero(~is_sound).tolist():
            if self.times[index] > horizon:
                dropped[index] = "future"
            elif self.times[index] < 0:
                dropped[index] = "late"
            else:
                dropped[index] = "untimed"
        return self.only(is_sound), dropped

    def only(self, is_kept: Bools) -> Self:
        """Leaves out the other samples, and the edits that were placed at them."""
        if is_kept.all():
            return self
        kept_before = [0, *np.cumsum(is_kept).tolist()]
        edits = [
            (number, edit._replace(after=kept_before[edit.after]))
            for number, edit in self.edits
            if not edit.own or is_kept[edit.after - 1]
        ]
        return self._take(np.flatnonzero(is_kept), edits)

    def led_by(self, streams: list[str], values: list[object], times: list[float]) -> Self:
        """Puts other samples in front."""
        if not streams:
            return self
        count = len(streams)
        return type(self)(
            streams + self.streams,
            values + _as_list(self.values),
            np.append(times, self.times),
            np.append(np.full(count, ADDED), self.numbers),
            [(number, edit._replace(after=edit.after + count)) for number, edit in self.edits],
        )

    def in_time_order(self) -> Self:
        """Nothing passes its stream's end, and no edit passes an earlier sample of its stream."""
        if np.all(self.times[1:] >= self.times[:-1]):
            return self
        if not self.edits:
            return self._take(self.times.argsort(kind="stable"), [])
        order, count = np.lexsort(self._sort_keys()), len(self.times)
        is_sample = order < count
        samples_before = np.cumsum(is_sample)[~is_sample].tolist()
        edits = []
        for index, after in zip(order[~is_sample].tolist(), samples_before, strict=True):
            number, edit = self.edits[index - count]
            edits.append((number, edit._replace(after=after)))
        return self._take(order[is_sample], edits)

    def _sort_keys(self) -> Floats:
        """Three keys for each sample and then for each edit, with the one that decides first last.

        They are its place in the batch, its time, and how often its stream has ended before it.
        """
        times, ends, latest = self.times.tolist(), Counter[object](), dict[object, float]()
        sample_keys, edit_keys = list[tuple[float, float, int]](), []

        def add_samples(stop: int) -> None:
            for index in range(len(sample_keys), stop):
                stream = self.streams[index]
                latest[stream] = max(latest.get(stream, -inf), times[index])
                sample_keys.append((index, times[index], ends[stream]))

        for _, edit in self.edits:
            add_samples(edit.after)
            time = times[edit.after - 1] if edit.own else latest.get(edit.stream, -inf)
            edit_keys.append((edit.after - 0.5, time, ends[edit.stream]))
            if edit.verb == "end":
                ends[edit.stream] += 1
                latest.pop(edit.stream, None)
        add_samples(len(times))
        return np.array(sample_keys + edit_keys).T

    def _take(self, indices: Ints, edits: list[tuple[int, Edit]]) -> Self:
        streams, values = selected(self.streams, indices), selected(self.values, indices)
        return type(self)(streams, values, self.times[indices], self.numbers[indices], edits)


class WaitingRoom:
    """`held` has each stream's waiting samples in time order, and is edited in place."""

    def __init__(self, held: dict[str, list[Held]], lateness: float) -> None:
        self.held, self._lateness = held, lateness
        self._numbers, self._oldest = 0, inf  # how many they hold, and when the first arrived
        self._take_stock()

    def latest(self, stream: str) -> float | None:
        return self.held[stream][-1][0] if stream in self.held else None

    def split(
        self, batch: TimedBatch, arrived: float, monitor: Monitor
    ) -> tuple[TimedBatch, Callable[[], None]]:
        """Returns what the monitor is to take now, and a function to call once it has.

        Only that function changes the room, so a batch that is refused leaves nothing waiting.
        """
        cuts = self._cuts(batch, monitor)
        goes = batch.times <= np.array([cuts[stream] for stream in batch.streams])
        staying = batch.only(~goes)
        # A stream is opened at once, so that it counts towards the limit on streams.
        new = [stream for stream in dict.fromkeys(staying.streams) if stream not in monitor]
        edits = [(ADDED, Edit("open", stream)) for stream in new]
        for number, edit in batch.edits:
            if edit.own and not goes[edit.after - 1]:  # Its sample waits, so it gets that time.
                edit = edit._replace(at=batch.times.item(edit.after - 1), own=False)
            edits.append((number, edit))
        batch.edits = edits
        leaving = {stream: self._count_until(stream, cut) for stream, cut in cuts.items()}

        def commit() -> None:
            self._remove(leaving)
            self._add(staying, arrived)

        return batch.only(goes).led_by(*self._columns(leaving)), commit

    def is_due(self, now: float) -> bool:
        is_overdue = abs(now - self._oldest) >= _SLACK * self._lateness
        return bool(self.held) and (is_overdue or self._numbers > MAX_NUMBERS)

    def let_go(self, now: float) -> Batch:
        """Removes and returns the samples that have waited long enough, and any older ones."""
        wait = self._lateness if self._numbers <= MAX_NUMBERS else 0
        leaving = {}
        for stream, held in self.held.items():
            if overdue := [time for time, arrived, _ in held if abs(now - arrived) >= wait]:
                leaving[stream] = self._count_until(stream, overdue[-1])
        batch = Batch(*self._columns(leaving))
        self._remove(leaving)
        self._take_stock()
        return batch

    def _cuts(self, batch: TimedBatch, monitor: Monitor) -> dict[str, float]:
        """For each stream, the time up to which its samples go now."""
        order, tracker = batch.times.argsort(), tracker_of(monitor)
        streams, times = selected(batch.streams, order), batch.times[order].tolist()
        samples = list(zip(streams, times, strict=True))
        cuts = {stream: newest - self._lateness for stream, newest in dict(samples).items()}
        for stream, oldest in dict(reversed(samples)).items():
            # A sample that is already too old goes at once, so that its sender hears of that.
            may_be_too_old = stream not in self.held or oldest < self.held[stream][0][0]
            if may_be_too_old and (last := tracker.position(stream)) is not None:
                cuts[stream] = max(cuts[stream], last)
        return cuts | {str(edit.stream): inf for _, edit in batch.edits if _needs_samples(edit)}

    def _count_until(self, stream: str, cut: float) -> int:
        return bisect_right(self.held.get(stream, ()), cut, key=_TIME)

    def _columns(self, leaving: dict[str, int]) -> _Columns:
        """`leaving` says how many of each stream's oldest samples are meant."""
        streams, values, times = [], [], []
        for stream, count in leaving.items():
            for time, _, value in self.held.get(stream, ())[:count]:
                streams.append(stream)
                values.append(value)
                times.append(time)
        return streams, values, times

    def _add(self, batch: TimedBatch, arrived: float) -> None:
        values = _as_list(batch.values)
        for stream, time, value in zip(batch.streams, batch.times.tolist(), values, strict=True):
            self.held.setdefault(stream, []).append((time, arrived, value))
        for stream in set(batch.streams):
            self.held[stream].sort(key=_TIME)
        self._numbers += _numbers_in(values)
        if values:
            self._oldest = min(self._oldest, arrived)

    def _remove(self, leaving: dict[str, int]) -> None:
        for stream, count in leaving.items():
            if count:
                held = self.held[stream]
                self._numbers -= _numbers_in(value for _, _, value in held[:count])
                del held[:count]
                if not held:
                    del self.held[stream]

    def _take_stock(self) -> None:
        samples = [sample for held in self.held.values() for sample in held]
        self._numbers = _numbers_in(value for _, _, value in samples)
        self._oldest = min((arrived for _, arrived, _ in samples), default=inf)


def _needs_samples(edit: Edit) -> bool:
    """Whether the samples that came before this edit must have been taken before it is."""
    if edit.verb in ("change", "recovery"):
        return edit.at is None and not edit.own
    return edit.verb not in ("group", *LABELLING)


def _numbers_in(values: Iterable[object]) -> int:
    return sum(len(value) if isinstance(value, list | dict) else 1 for value in values)


def _as_list(values: Values) -> list[object]:
    return values if isinstance(values, list) else values.tolist()
