"""The one delay of an incident that several streams share.

1. Each member has the incident among its labels, so the run rules give it a delay of its own.
2. The first raise that ends any of those detects the incident.
3. The delay is the time in which any member was watched, from the first member's delay on.
   `max_delay` applies to that.
4. With no raise, the member that was watched furthest says whether the incident is missed or still
   open. So a member that has fallen silent keeps no incident open.
5. A member in its `skip` can detect the incident afterwards, but does not make it count.

A *summary* has what these rules need of any number of members, in a line for each detector. Each
column is a minimum or a maximum, so a member may be added to it more than once.
"""

import numpy as np

from kmstream.compiled import Ints, inlined, kernel
from kmstream.runs.clock import NEVER
from kmstream.runs.history import (
    AGE,
    KEY,
    START,
    History,
    age_at,
    first_alarm,
    label_key,
    position_at,
    signals_of,
)
from kmstream.runs.log import Log
from kmstream.runs.outcomes import ALARMED, CUT, ENDED, OPEN, cell_of, encode, key_of
from kmstream.runs.ragged import count_below, items
from kmstream.runs.rules import Episode, RunRules, delay_in, watched_until, watches
from kmstream.runs.stretches import episode_at, normal_before

# These are a summary's columns. FIRST and LAST are the positions between which delays ran. RAISED
# is that of the first raise, and FURTHEST is where the last delay with no raise got its OUTCOME.
# Those two each have their member's row after them.
COUNTS, FIRST, LAST, RAISED, RAISER, FURTHEST, FURTHEST_ROW, OUTCOME = range(8)
NO_ROW, NO_RUN = -1, -1
_BLANK = np.array([False, NEVER, -1, NEVER, NO_ROW, -1, NO_ROW, OPEN])

NO_SPANS = np.zeros((0, 2), np.int64)  # A span is a first position, and the one after its last.


def blank_summary(detectors: int) -> Ints:
    return np.tile(_BLANK, (detectors, 1))


@kernel
def add_members(
    history: History, rules: RunRules, start: int, rows: Ints, ages: Ints, summary: Ints
) -> int:
    """Adds each member as of its age. Returns the position after all that had a part in this."""
    key, reach = label_key(start, 1), start
    for index, row in enumerate(rows):
        labels, spans = items(history.labels, row), items(history.spans, row)
        label = count_below(labels, KEY, key)
        if label == len(labels) or labels[label, KEY] != key:  # The stream has forgotten it.
            continue
        episode, _ = episode_at(history, rules, row, label, ages[index])
        if episode.lead >= min(ages[index], history.streams[row]["watched"]):
            continue
        for detector in range(history.detectors):
            stop = _add_delay(history, rules, row, detector, episode, summary[detector])
            if stop >= history.streams[row]["floor"]:
                reach = max(reach, position_at(spans, stop))
    return reach


@inlined
def _add_delay(
    history: History, rules: RunRules, row: int, detector: int, episode: Episode, line: Ints
) -> int:
    """Adds one member's delay to a detector's line, and returns the age at which it stopped."""
    stream, spans = history.streams[row], items(history.spans, row)
    signals = signals_of(history, row, detector)
    final_alarm = first_alarm(signals) if rules.first_only else len(signals)
    end, change = watched_until(signals, final_alarm, episode.end), episode.change
    normal = normal_before(history, rules, row, signals, episode.label) if rules.lead else 0
    delay = delay_in(signals, episode, normal, end, rules)
    is_skipped = change < rules.skip
    if is_skipped:
        change = rules.skip
        rest = Episode(episode.label, episode.kind, change, change, *episode[4:])
        delay = delay_in(signals, rest, change, min(end, delay.normal), rules)

    outcome, has_run = delay.outcome, delay.early or delay.stop > change
    if not has_run:
        if is_skipped or not (episode.unseen and watches(signals, change, final_alarm)):
            return delay.stop
        outcome = CUT
    # A delay is known to be cut only at the sample after it.
    age = max(delay.stop, change) if outcome == CUT else delay.stop - 1
    if age < stream["floor"]:
        return delay.stop
    line[COUNTS] |= not is_skipped
    if delay.stop > change:
        line[FIRST] = min(line[FIRST], position_at(spans, change))
        line[LAST] = max(line[LAST], position_at(spans, delay.stop - 1))
    position = stream["next"] - 1 if outcome == ENDED else position_at(spans, age)
    if outcome == ALARMED:
        if position < line[RAISED]:
            line[RAISED], line[RAISER] = position, row
    elif (position, _weight(outcome)) > (line[FURTHEST], _weight(line[OUTCOME])):
        line[FURTHEST], line[FURTHEST_ROW], line[OUTCOME] = position, row, outcome
    return delay.stop


@inlined
def _weight(outcome: int) -> int:
    """At one position, the fault's end outweighs an open delay, and that a member's end."""
    return 0 if outcome == ENDED else outcome


def watched_spans(log: Log, rows: Ints, ages: Ints, start: int, stop: int) -> Ints:
    """Gives the spans that the members had watched between two positions, as of their ages."""
    room = np.empty((int(log.spans.lengths[rows].sum()), 2), np.int64)
    return room[: _write_spans(log.history, rows, ages, start, stop, room)]


@kernel
def _write_spans(history: History, rows: Ints, ages: Ints, start: int, stop: int, out: Ints) -> int:
    count = 0
    for index, row in enumerate(rows):
        spans, present = (
            items(history.spans, row),
            min(ages[index], history.streams[row]["watched"]),
        )
        for span in range(max(count_below(spans, START, start) - 1, 0), len(spans)):
            first, age = spans[span, START], spans[span, AGE]
            if first >= stop:
                break
            until = min(spans[span + 1, AGE], present) if span + 1 < len(spans) else present
            out[count, 0], out[count, 1] = max(first, start), min(first + until - age, stop)
            count += out[count, 0] < out[count, 1]
    return count


def united(*parts: Ints) -> Ints:
    """Joins the spans that touch or overlap.

    >>> united(np.array([[5, 9], [12, 14]]), np.array([[0, 5], [6, 7]])).tolist()
    [[0, 9], [12, 14]]
    """
    spans = np.concatenate(parts)
    starts, stops = np.sort(spans[:, 0]), np.sort(spans[:, 1])
    breaks = np.flatnonzero(starts[1:] > stops[:-1])
    return np.column_stack(
        [np.append(starts[:1], starts[breaks + 1]), np.append(stops[breaks], stops[-1:])]
    )


def joint_runs(
    summary: Ints, spans: Ints, rules: RunRules, start: int, group: int, kind: int, before: Ints
) -> Ints:
    """Gives each detector's run as of its position in `before`, or NO_RUN."""
    ages = np.append(0, np.cumsum(spans[:, 1] - spans[:, 0]))
    clock, keys = np.column_stack([spans[:, 0], ages[:-1]]), np.empty(len(summary), np.int64)
    _write_runs(summary, clock, ages.item(-1), rules, start, group, kind, before, keys)
    return keys


@kernel
def _write_runs(
    summary: Ints,
    spans: Ints,  # These have the form of one stream's, which has `watched` ticks.
    watched: int,
    rules: RunRules,
    start: int,
    group: int,
    kind: int,
    before: Ints,
    keys: Ints,
) -> None:
    for detector in range(len(summary)):
        line = summary[detector]
        outcome, last, decided = line[OUTCOME], line[LAST], line[FURTHEST]
        if line[RAISED] < NEVER:
            outcome, last, decided = ALARMED, line[RAISED], line[RAISED]
        origin = age_at(spans, watched, line[FIRST])
        ticks = age_at(spans, watched, last + 1) - origin if last >= start else 0
        passed, is_decided = (
            age_at(spans, watched, before[detector]) - origin,
            decided < before[detector],
        )
        if ticks > rules.max_delay + (outcome == ALARMED):
            outcome, ticks = CUT, rules.max_delay + 1
            is_decided = passed >= ticks
        if not is_decided:
            outcome, ticks = OPEN, min(ticks, passed)
        duration = encode(max(ticks - 1, 0), rules.timed, outcome != ALARMED)
        key = key_of(cell_of(detector, group), kind, duration, outcome)
        keys[detector] = key if line[COUNTS] and (is_decided or ticks > 0) else NO_RUN
