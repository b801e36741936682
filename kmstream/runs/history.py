"""What each stream remembers, as arrays, and the compiled look-ups and edits on them.

A *position* is a tick of the stream's clock. An *age* is the number of ticks watched before it:
stops, outages and skipped indices move only the position. The run rules see only ages.

A stream's history has three sorted lists of integer records: its spans, its labels, and the signals
of each detector.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Ints, Whole, inlined, kernel, view
from kmstream.runs.clock import NEVER, length_ticks
from kmstream.runs.outcomes import SHARED
from kmstream.runs.ragged import Lists, count_below, items
from kmstream.signals import ALARM, PAUSE, RAISE, RESUME

# These are a span's columns. A span was watched without a break, up to the next span's age.
# AFTER_OUTAGE is 1 if the gap before it was an outage, and not a stop or some missing indices.
START, AGE, AFTER_OUTAGE = range(3)

# These are a label's columns. Its age is looked up in the spans, and is pinned in the record only
# when those spans are about to be forgotten.
KEY, KIND, PINNED = range(3)
UNPINNED = -1

# This pause before all ages stands in for a detector's forgotten signals, whose runs stay counted.
FORGOTTEN = -2 << 2 | PAUSE

STREAM = np.dtype(
    [
        ("first", np.int64),  # the first sample's position
        ("next", np.int64),  # the position after the last sample
        ("before", np.int64),  # what `next` was before that sample, or 0 if it is not known
        ("bridged", np.int64),  # how many ticks before `before` that sample covered
        ("watched", np.int64),  # the age at `next`
        ("unwatched", np.int64),  # position minus age, in the last span
        ("counted", np.int64),  # the age as of which the tally has the runs; the end is watched + 1
        ("floor", np.int64),  # the age before which everything has been forgotten
        ("joined", np.int64),  # the age from which all the detectors have watched
        ("group", np.int64),
        ("serial", np.int64),  # a number that no other stream has had; 0 until one is asked for
        ("running_since", np.int64),  # the position after the sample that started it; 0 in a stop
        ("is_running", np.bool_),  # the same as a flag, which is set before samples are logged
        ("ended", np.bool_),
        ("changed", np.bool_),  # whether a change has been counted
    ],
    align=True,
)

SPANS_PER_ALARM = 10  # A stream keeps this many times more spans than signals.
# A time that leaps further ahead is not believed at once. A wrong time zone leaps further.
_LEAP = length_ticks(1800, timed=True)


class Watching(NamedTuple):
    """The settings that decide which ticks a sample covers. Lengths are in ticks."""

    max_gap: int  # If it is negative, a sample covers all the ticks since the last.
    skip: int = 0  # This much is not watched after each start of a stream that can stop.
    bridges: bool = False  # whether time is watched across missing samples, and has outages


class History(NamedTuple):
    streams: NDArray[np.void]
    spans: Lists
    labels: Lists
    signals: Lists  # A detector's list has the number row * detectors + detector.
    detectors: int
    # This memo, by row and detector, spares most streams the rules most of the time. It is a + 1 if
    # one clean run has been open since the age a, and ~a if no run has. A signal or an edit resets
    # it to 0.
    lulls: Ints


@inlined
def label_key(position: Whole, change: Whole) -> Whole:
    """Keys sort by position, and at one position a recovery comes before a change."""
    return position << 1 | change


@inlined
def position_of(label: Whole) -> Whole:
    return label >> 1


@inlined
def is_change(label: Whole) -> Whole:
    return label & 1


@inlined
def signal_at(age: Whole, code: Whole | int) -> Whole:
    """Signals sort by age. A clear is kept as a RESUME, at the age after the clearing sample."""
    return age << 2 | code


@inlined
def age_of(signal: Whole) -> Whole:
    return signal >> 2


@inlined
def code_of(signal: Whole) -> Whole:
    return signal & 3


@inlined
def alarmed(signal: Whole) -> Whole:
    """Is 1 for ALARM and RAISE, and otherwise 0."""
    return code_of(signal) // ALARM


@inlined
def age_after(signal: Whole) -> Whole:
    """The age at which a signal takes effect. An alarm does so after its sample."""
    return age_of(signal) + alarmed(signal)


@inlined
def age_at(spans: Ints, watched: int, position: int) -> int:
    """The age at a position. One that lies in a gap has the age at which the next span starts."""
    after = count_below(spans, START, position + 1)
    limit: int = spans[after, AGE] if after < len(spans) else watched
    if after == 0:
        return limit
    return min(limit, int(spans[after - 1, AGE] + position - spans[after - 1, START]))


@inlined
def position_at(spans: Ints, age: int) -> int:
    span = spans[max(count_below(spans, AGE, age + 1) - 1, 0)]
    return int(span[START] + age - span[AGE])


@inlined
def is_after_outage(spans: Ints, age: int) -> bool:
    span = count_below(spans, AGE, age)
    return span < len(spans) and spans[span, AGE] == age and spans[span, AFTER_OUTAGE] == 1


@inlined
def label_age(history: History, row: int, index: int) -> int:
    labels = items(history.labels, row)
    if index >= len(labels):
        return NEVER
    if labels[index, PINNED] != UNPINNED:
        return int(labels[index, PINNED])
    watched = history.streams[row]["watched"]
    return age_at(items(history.spans, row), watched, position_of(labels[index, KEY]))


@inlined
def lead_age(history: History, row: int, index: int, lead: int) -> int:
    """The age at which a label's lead starts. If the label is pinned, that is taken to be 0."""
    labels = items(history.labels, row)
    if index >= len(labels):
        return NEVER
    if labels[index, PINNED] != UNPINNED:
        return 0
    watched = history.streams[row]["watched"]
    return age_at(items(history.spans, row), watched, position_of(labels[index, KEY]) - lead)


@inlined
def labels_before(history: History, row: int, age: int) -> int:
    low, high = 0, len(items(history.labels, row))
    while low < high:
        middle = (low + high) >> 1
        if label_age(history, row, middle) < age:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def seek_change(labels: Ints, index: int, step: int) -> int:
    """The nearest change from `index` in the direction of `step`, or the index just off the end."""
    while 0 <= index < len(labels) and not is_change(labels[index, KEY]):
        index += step
    return index


@view
def signals_of(history: History, row: int, detector: int) -> Ints:
    return items(history.signals, row * history.detectors + detector)


@inlined
def signals_before(signals: Ints, age: int) -> int:
    return count_below(signals, 0, signal_at(min(age, NEVER - 1), 0))


@inlined
def code_before(signals: Ints, index: int) -> int:
    """The code of the signal before this one. A detector starts as if it had resumed."""
    return code_of(signals[index - 1, 0]) if index else RESUME


@inlined
def is_answer(signals: Ints, index: int) -> bool:
    """Whether a signal would end a delay: a pause does, and so does an alarm while none stands."""
    if alarmed(signals[index, 0]):
        return code_before(signals, index) != RAISE
    return bool(code_of(signals[index, 0]) == PAUSE)


@inlined
def next_answer(signals: Ints, index: int) -> int:
    while index < len(signals) and not is_answer(signals, index):
        index += 1
    return index


@inlined
def detector_floor(signals: Ints) -> int:
    """The age before which these signals have been forgotten."""
    if len(signals) < 2 or signals[0, 0] != FORGOTTEN:
        return 0
    return int(age_after(signals[1, 0]))


@kernel
def find_floors(history: History, rows: Ints, detector: int, floors: Ints) -> None:
    for index, row in enumerate(rows):
        floor = detector_floor(signals_of(history, row, detector))
        floors[index] = max(floor, history.streams[row]["floor"])


@inlined
def first_alarm(signals: Ints) -> int:
    """The index of the first alarm, or the index past the last signal."""
    index = 0
    while index < len(signals) and not alarmed(signals[index, 0]):
        index += 1
    return index


@kernel
def ages_at(history: History, rows: Ints, positions: Ints, ages: Ints) -> None:
    for index, row in enumerate(rows):
        watched = history.streams[row]["watched"]
        ages[index] = age_at(items(history.spans, row), watched, positions[index])


@kernel
def advance(
    streams: NDArray[np.void],
    rows: Ints,
    present: Bools,
    stopped: Bools | None,
    ticks: Ints,
    watching: Watching,
    now: Ints,
    steps: Ints,
    span_rows: Ints,
    spans: Ints,
) -> tuple[int, int]:
    """Moves streams past their samples. Returns the number of new `spans`, and the ticks watched.

    A sample with a reading covers the ticks since the last reading, or only its own after a stop or
    more than `max_gap`. With no `ticks`, each sample is the next tick. `stopped` is None unless
    streams can stop, and numba then leaves that code out. `steps` takes each sample's position, and
    the ages before and after it.

    `now` holds the latest time that is believed, and is moved on. A time far beyond it may be
    wrong, and is believed only at its stream's next sample.
    """
    max_gap = watching.max_gap
    opened, watched, believed, leap = 0, np.uint64(0), now[0], max(max_gap, _LEAP)
    for index, row in enumerate(rows):
        stream = streams[row]
        start, age, is_watched = stream["next"], stream["watched"], present[index]
        position, is_outage = max(ticks[index], start) if len(ticks) else start, False
        if stopped is not None:
            # A start that lies ahead was misdated.
            since = min(stream["running_since"] or NEVER, position + 1)
            stream["running_since"] = 0 if stopped[index] else since
            is_watched &= not stopped[index] and position + 1 - since >= watching.skip
        if len(ticks):
            stream["before"] = start if max_gap >= 0 else 0
            if ticks[index] - believed > leap:
                believed = max(believed, start - 1)
            if ticks[index] - believed <= leap or max_gap < 0:
                believed = max(believed, ticks[index])
            stream["bridged"], last = 0, stream["unwatched"] + age  # the end of the last span
            is_plain = 0 < start == last and position - start < max_gap and stopped is None
            if max_gap >= 0 and not is_plain:
                since = last if watching.bridges and is_watched else start
                if since == 0 or stream["running_since"] > since:
                    start = position
                elif position - since >= max_gap:
                    start, is_outage = position, watching.bridges
                else:
                    start, stream["bridged"] = since, start - since
        if stream["next"] == 0:
            stream["first"] = start
        if is_watched:
            if age == 0 or start - age != stream["unwatched"]:
                stream["unwatched"] = start - age
                span_rows[opened], spans[opened, START], spans[opened, AGE] = row, start, age
                spans[opened, AFTER_OUTAGE] = is_outage
                opened += 1
            stream["watched"] = age + position + 1 - start
            watched += np.uint64(position + 1 - start)
        stream["next"] = position + 1
        steps[index, 0], steps[index, 1], steps[index, 2] = position, age, stream["watched"]
    now[0] = believed
    return opened, watched  # type: ignore[return-value]


@kernel
def find_leaps(earliest: Ints, rows: Ints, ticks: Ints, spacing: int, leaps: Ints) -> None:
    """Writes how far each sample lies past its stream's `earliest` tick, and moves that on."""
    for index, row in enumerate(rows):
        leaps[index] = ticks[index] - earliest[row]
        earliest[row] = max(earliest[row], ticks[index] + spacing)


@kernel
def count_pending_alarms(history: History, rows: Ints, by_group: Ints) -> None:
    """Counts the alarms that `label_delay` still holds back, by group and detector."""
    for row in rows:
        stream = history.streams[row]
        for detector in range(history.detectors):
            signals = signals_of(history, row, detector)
            for signal in signals[signals_before(signals, stream["counted"]) :, 0]:
                by_group[stream["group"], detector] += alarmed(signal)


@kernel
def find_behind(streams: NDArray[np.void], rows: Ints) -> int:
    """Writes the rows that hold something not yet counted, and returns how many."""
    count = 0
    for row in range(len(streams)):
        rows[count], stream = row, streams[row]
        count += stream["counted"] < stream["watched"] + stream["ended"]
    return count


@kernel
def count_open(streams: NDArray[np.void]) -> int:
    count = 0
    for row in range(len(streams)):
        count += streams[row]["next"] > 0 and not streams[row]["ended"]
    return count


@kernel
def count_unsettled(history: History, rows: Ints) -> tuple[int, int, float]:
    """Returns the labels that wait for samples, the open streams that are in an incident with no
    end, and the ticks that were watched in such incidents.
    """
    waiting, incidents, ticks = 0, 0, 0.0
    for row in rows:
        labels, stream = items(history.labels, row), history.streams[row]
        passed = count_below(labels, KEY, label_key(stream["next"], 0))
        unended = len(labels)  # This becomes the first of the changes after the last recovery.
        while unended and is_change(labels[unended - 1, KEY]):
            unended -= 1
        if unended < passed:
            ticks += stream["watched"] - label_age(history, row, unended)
        if not stream["ended"]:
            for label in range(passed, len(labels)):  # A shared incident waits for no one member.
                change = label if is_change(labels[label, KEY]) else max(label - 1, 0)
                waiting += labels[change, KIND] != SHARED
            incidents += unended < passed
    return waiting, incidents, ticks


@kernel
def positions_at(history: History, rows: Ints, ages: Ints, positions: Ints) -> None:
    for index, row in enumerate(rows):
        positions[index] = position_at(items(history.spans, row), ages[index])
