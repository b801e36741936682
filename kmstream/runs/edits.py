"""Labels and groups on a ledger's rows: the checks, and then the changes, which cannot be refused.

Where a check takes a row, None stands for a stream that is not known yet.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from kmstream.capacity import MAX_EARLY_LABELS, MAX_GROUPS, MAX_KINDS
from kmstream.compiled import Bools, Ints
from kmstream.formatting import moment
from kmstream.runs.clock import TICKS_PER_MICROSECOND, epoch_seconds, length_ticks, time_tick
from kmstream.runs.history import KEY, KIND, UNPINNED, is_change, label_key, position_of
from kmstream.runs.incidents import IncidentList
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import PLAIN_CHANGE, kind_of
from kmstream.runs.ragged import grown
from kmstream.runs.stretches import find_reach, stretches_of

_BEFORE = length_ticks(7 * 86400, timed=True)  # an incident may be under way when watching begins
_AFTER = length_ticks(183 * 86400, timed=True)  # labels may come early, but not by a mistyped year
_LIKELY_TIME = 10**9  # a larger number is likely epoch seconds, from after 2001
_LIKELY_INDEX = 10**8  # a smaller number is likely an index, since as a time it is before 1974
_LIKELY_TIME_TICK, _LIKELY_INDEX_TICK = time_tick(_LIKELY_TIME), time_tick(_LIKELY_INDEX)


class HistoryError(ValueError):
    """An edit reaches further back than the monitor remembers."""


class LimitError(ValueError):
    """There would be too many streams, groups or kinds."""


def too_old(ledger: Ledger, what: str) -> HistoryError:
    return HistoryError(
        f"{what} is older than the stream's history (history={ledger.settings.history} labels, "
        "or alarms of each detector); raise `history` to revise further back"
    )


# Where a label may go


def check_label(ledger: Ledger, row: int | None, position: int, believe: bool = False) -> None:
    """With `believe`, a label is taken however unlikely its place is."""
    if not believe:
        check_plausible(ledger, row, position)
    if row is not None:
        check_reach(ledger, row, position)


def check_labels(ledger: Ledger, rows: Ints, positions: Ints, believe: bool) -> None:
    """Here a negative row stands for a stream that is not known yet."""
    known = rows >= 0
    if not believe:
        streams = np.zeros(len(rows), ledger.log.streams.dtype)
        streams[known] = ledger.log.streams[rows[known]]
        far = _is_far(ledger, streams["first"], streams["next"], streams["ended"], positions)
        if far.any():
            index = int(far.argmax())
            stream = streams[index]
            raise _too_far(ledger, int(stream["first"]), int(stream["next"]), positions.item(index))
    rows, positions = rows[known], positions[known]
    late = np.flatnonzero(positions < ledger.log.streams["next"][rows])
    late = late[np.argsort(positions[late])]
    for index in late[np.unique(rows[late], return_index=True)[1]]:  # each stream's earliest
        check_reach(ledger, int(rows[index]), int(positions[index]))


def check_reach(ledger: Ledger, row: int, position: int) -> None:
    """Refuses a late label that history no longer reaches, and one early label too many."""
    log = ledger.log
    if position >= log.streams["next"][row]:
        most = max(MAX_EARLY_LABELS, ledger.settings.history)
        keys = log.labels[row][:, KEY]
        if len(keys) >= most and position_of(keys[-most]) >= log.streams["next"][row]:
            raise ValueError(f"at most {most} labels can wait for a stream's samples")
    else:
        floor = ledger.trim_to_floor(row)
        if floor and log.age(row, position - ledger.rules.lead) < floor:
            raise too_old(ledger, "the label")


def check_plausible(ledger: Ledger, row: int | None, position: int) -> None:
    """Refuses a label that cannot be what its sender meant.

    One far before a stream would turn all its false alarms into alarms inside a fault, and one far
    after it would be acknowledged and change nothing.
    """
    first = ahead = ended = 0
    if row is not None:
        streams = ledger.log.streams
        first, ahead = streams["first"].item(row), streams["next"].item(row)
        ended = streams["ended"].item(row)
    if _is_far(ledger, first, ahead, ended, position):
        raise _too_far(ledger, first, ahead, position)


def check_plausible_on_any(ledger: Ledger, rows: Ints, position: int, latest: int) -> None:
    """The same for a label that fits none of these streams, which may yet reach `latest`."""
    if not len(rows):
        check_plausible(ledger, None, position)
        return
    streams = ledger.log.streams
    first, ahead = streams["first"][rows].min(), max(streams["next"][rows].max(), latest)
    if _is_far(ledger, first, ahead, streams["ended"][rows].all(), position):
        raise _too_far(ledger, int(first), int(ahead), position)


def _is_far(ledger: Ledger, first: Any, ahead: Any, ended: Any, at: Any) -> Any:
    """Judges one label, or arrays of them. `ahead` is the position after the last sample."""
    if ledger.rules.timed:
        is_outside = (at < first - _BEFORE) | (at > np.maximum(ledger.now, ahead) + _AFTER)
        is_an_index = (at < _LIKELY_INDEX_TICK) & (ledger.now > _LIKELY_TIME_TICK)
        return ((ahead > 0) & is_outside) | ((ahead == 0) & is_an_index)
    is_a_time = (at >= _LIKELY_TIME) & (at > ahead + _LIKELY_INDEX)
    return (ahead > 0) & (is_a_time | (ended & (at > 2 * ahead + 1000)))


def _too_far(ledger: Ledger, first: int, ahead: int, position: int) -> ValueError:
    if not ledger.rules.timed:
        hint = '; a time needs clock="time"' if position >= _LIKELY_TIME else ", and it has ended"
        return ValueError(f"index {position} is far beyond the stream's {ahead:,} samples{hint}")
    latest = max(ledger.now, first)
    seconds = epoch_seconds(np.array([position, first, latest])).tolist()
    at, began, now = (moment(time, "seconds") for time in seconds)
    if position > latest:
        return ValueError(f"{at} is over half a year after the latest sample, at {now}")
    if position < _LIKELY_INDEX_TICK and latest > _LIKELY_TIME_TICK:
        return ValueError(
            f"{seconds[0]:.15g} is {at}; on the time clock a label has a time, not a sample index"
        )
    return ValueError(
        f"{at} is over a week before the stream's first sample, at {began}; "
        "for an incident that was under way by then, give that time"
    )


# Adding and withdrawing labels


def mark(ledger: Ledger, row: int, position: int | None, change: bool, kind: int) -> None:
    """Adds a checked label. Without a position it is at the next sample."""
    if position is None and ledger.rules.timed:
        ledger.announced.setdefault(row, {})[change] = kind
        return
    ahead = int(ledger.log.streams["next"][row])
    key = label_key(ahead if position is None else position, int(change))
    rows, label = np.array([row]), np.array([[key, kind, UNPINNED]])
    if row in ledger.incidents:
        ledger.add_labels(rows, label)
    elif position_of(key) - ledger.rules.lead >= ahead:  # it affects no run yet
        with ledger.editing():
            ledger.trim(ledger.put_labels(rows, label))
    elif not _has_label(ledger, row, key, kind):
        with ledger.revising(_affected(ledger, row, key)):
            full = ledger.put_labels(rows, label)
        ledger.trim(full)


def mark_many(ledger: Ledger, rows: Ints, positions: Ints, changes: Bools, kinds: Ints) -> None:
    """Adds checked labels."""
    keys = label_key(positions, changes.astype(np.int64))
    labels = np.column_stack([keys, kinds, np.full(len(rows), UNPINNED)])
    with ledger.editing():
        ledger.add_labels(rows, labels)


def check_withdrawal(ledger: Ledger, row: int, position: int) -> None:
    if position < ledger.log.streams["next"][row]:
        check_reach(ledger, row, position)
    if incidents := ledger.incidents.get(row):
        positions = _same_place(ledger, position)
        if not any(position_of(key) in positions for key in incidents.loose):
            for id_, incident in incidents.marked.items():
                if incident.start in positions or incident.end in positions:
                    raise ValueError(f"that is the incident {id_!r}; correct or withdraw it whole")


def unmark(ledger: Ledger, row: int, position: int) -> None:
    check_withdrawal(ledger, row, position)
    withdraw(ledger, row, position)


def withdraw(ledger: Ledger, row: int, position: int) -> None:
    """Withdraws the labels at a checked position."""
    positions = _same_place(ledger, position)
    if incidents := ledger.incidents.get(row):
        labels = incidents.loose.items()
        loose = {key: kind for key, kind in labels if position_of(key) not in positions}
        ledger.revise({row: incidents.revised(replace(incidents, loose=loose))})
        return
    bounds = [label_key(positions.start, 0), label_key(positions.stop, 0)]
    first, stop = ledger.log.labels[row][:, KEY].searchsorted(bounds)
    with ledger.editing():
        for _ in range(first, stop):
            records = ledger.log.labels[row]
            with ledger.revising(_affected(ledger, row, records[first, KEY])):
                records[first:-1] = records[first + 1 :]
                ledger.log.labels.lengths[row] -= 1


def take_waiting_incidents(ledger: Ledger, row: int) -> IncidentList | None:
    """Removes the incidents that start ahead of this stream's samples, and returns them."""
    incidents, ahead = ledger.incidents[row], ledger.log.streams["next"].item(row)
    begun, waiting = incidents.split(ahead)
    if not ahead or not any(map(is_change, waiting.labels())):
        return None
    ledger.revise({row: incidents.revised(begun)})
    return waiting


def take_waiting_labels(ledger: Ledger, rows: Ints) -> tuple[Ints, Ints]:
    """Removes the labels that lie ahead of each of these streams, if a change is among them.

    Returns each label's index into `rows`, and its record.
    """
    lengths, labels = ledger.log.labels.packed(rows)
    owners, ahead = np.repeat(np.arange(len(rows)), lengths), ledger.log.streams["next"][rows]
    waiting = (position_of(labels[:, KEY]) >= ahead[owners]) & (ahead[owners] > 0)
    waiting &= np.isin(owners, owners[waiting & (is_change(labels[:, KEY]) == 1)])
    with ledger.revising(ledger.stretches_from(rows, ahead)):
        np.subtract.at(ledger.log.labels.lengths, rows[owners[waiting]], 1)
    return owners[waiting], labels[waiting]


def _same_place(ledger: Ledger, position: int) -> range:
    """A label that was put at the next sample may sit on a spare tick that parts equal times."""
    return range(position, position + (TICKS_PER_MICROSECOND if ledger.rules.timed else 1))


def _has_label(ledger: Ledger, row: int, key: int, kind: int) -> bool:
    labels = ledger.log.labels[row]
    index = int(labels[:, KEY].searchsorted(key))
    return bool(index < len(labels) and labels[index, KEY] == key and labels[index, KIND] == kind)


def _affected(ledger: Ledger, row: int, key: int) -> Ints:
    """Gives each detector's stretch, from the label to the first alarm that it cannot affect."""
    stretches = np.empty((ledger.log.detectors, 4), np.int64)
    find_reach(ledger.log.history, ledger.rules, row, key, stretches)
    return stretches


# Kinds and groups


def check_kinds(ledger: Ledger, kinds: Collection[str | None]) -> None:
    if named := {kind for kind in kinds if kind is not None}:
        make_room_for_kinds(ledger, named)
        _check_names("kind", ledger.kinds, named, MAX_KINDS)


def make_room_for_kinds(ledger: Ledger, kinds: set[str]) -> None:
    """Frees the numbers of unused kinds if these need them.

    A batch does this before it holds history, since its rehearsal cannot tell what is in use.
    """
    if len(kinds.union(ledger.kinds)) > MAX_KINDS and not ledger.holds_history:
        needed = kinds.union(kinds_in_use(ledger))
        ledger.kinds = [kind if kind in needed else "" for kind in ledger.kinds]


def kinds_in_use(ledger: Ledger) -> list[str]:
    """Gives the kinds that any label or any counted run has."""
    tallies = [ledger.tally]
    if ledger.window:
        tallies += ledger.window.tallies.values()
    columns = [kind_of(tally.read()[0]) for tally in tallies]
    columns.append(ledger.log.labels.packed()[1][:, KIND])
    used = set(np.unique(np.concatenate(columns)).tolist())
    for labels in ledger.announced.values():
        used.update(labels.values())
    for incidents in ledger.incidents.values():
        used.update(incidents.loose.values())
        used.update(incident.kind for incident in incidents.marked.values())
    used.update(incident.logged.kind for incident in ledger.shared_incidents.by_id.values())
    return [kind for number, kind in enumerate(ledger.kinds, PLAIN_CHANGE + 1) if number in used]


def kind_number(ledger: Ledger, kind: str | None) -> int:
    return number_among(ledger.kinds, kind)


def number_among(kinds: list[str], kind: str | None) -> int:
    """A new kind is put in the list's first free place."""
    if kind is None:
        return PLAIN_CHANGE
    if kind not in kinds:
        free = [*kinds, ""].index("")
        kinds[free : free + 1] = [kind]
    return PLAIN_CHANGE + 1 + kinds.index(kind)


def check_group(ledger: Ledger, row: int | None, group: str) -> None:
    """Checks that a stream can move to this group from another, or from none."""
    _check_names("group", ledger.groups, {group}, MAX_GROUPS)
    if row is not None and ledger.trim_to_floor(row):
        raise too_old(ledger, "the start of a stream that is to change its group")


def assign(ledger: Ledger, row: int, group: str) -> None:
    with ledger.revising(stretches_of(np.array([row]), 0, ledger.log.streams["counted"][row])):
        if group not in ledger.groups:
            ledger.unchanged = grown(ledger.unchanged, len(ledger.groups) + 2)
            ledger.groups.append(group)
        stream, number = ledger.log.streams[row], ledger.groups.index(group) + 1
        if not stream["changed"]:  # the sums of its forgotten alarms must move with it
            ledger.unchanged[stream["group"]] -= ledger.false_alarms[row]
            ledger.unchanged[number] += ledger.false_alarms[row]
        stream["group"] = number


def _check_names(what: str, known: list[str], names: set[str], most: int) -> None:
    for name in names:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a {what} is named by some text, not by {name!r}")
    if not names.issubset(known) and len(names.union(filter(None, known))) > most:
        raise LimitError(f"a monitor takes at most {most} {what}s")
