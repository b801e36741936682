"""Edits to a stream's history: its labels and its group.

Each is checked in full before it changes anything.
"""

from dataclasses import replace

import numpy as np

from kmstream.capacity import MAX_EARLY_LABELS, MAX_GROUPS, MAX_KINDS
from kmstream.compiled import Bools, Ints
from kmstream.runs import plausible
from kmstream.runs.clock import TICKS_PER_MICROSECOND
from kmstream.runs.incidents import IncidentList, Revision
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import PLAIN_CHANGE, kind_of
from kmstream.runs.ragged import grown
from kmstream.runs.records import KEY, KIND, UNPINNED, is_change, label_key, position_of
from kmstream.runs.stretches import reach, stretches_of


class HistoryError(ValueError):
    """An edit reaches further back than the monitor remembers."""


class LimitError(ValueError):
    """There would be too many streams, groups or kinds."""


def too_old(ledger: Ledger, what: str) -> HistoryError:
    return HistoryError(
        f"{what} is older than the stream's history (history={ledger.settings.history} labels, "
        "or alarms of each detector); raise `history` to revise further back"
    )


def _check_names(what: str, known: list[str], names: set[str], most: int) -> None:
    for name in names:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a {what} is named by some text, not by {name!r}")
    if not names.issubset(known) and len(names.union(filter(None, known))) > most:
        raise LimitError(f"a monitor takes at most {most} {what}s")


def check_kinds(ledger: Ledger, kinds: set[str | None]) -> None:
    if named := {kind for kind in kinds if kind is not None}:
        make_room_for_kinds(ledger, named)
        _check_names("kind", ledger.kinds, named, MAX_KINDS)


def make_room_for_kinds(ledger: Ledger, kinds: set[str]) -> None:
    """Lets go of unused ones, if need be. Not in a batch, whose rehearsal cannot tell."""
    if len(kinds.union(ledger.kinds)) > MAX_KINDS and ledger.floors is None:
        used = kinds_in_use(ledger)
        ledger.kinds = [kind if kind in used or kind in kinds else "" for kind in ledger.kinds]


def kinds_in_use(ledger: Ledger) -> list[str]:
    """Those of any label or any run."""
    tallies = [ledger.tally, *(ledger.window.tallies.values() if ledger.window else ())]
    columns = [ledger.log.labels.packed()[1][:, KIND], *(kind_of(it.read()[0]) for it in tallies)]
    used = set(np.unique(np.concatenate(columns)).tolist())
    used.update(kind for labels in ledger.announced.values() for kind in labels.values())
    for incidents in ledger.incidents.values():
        used.update(incidents.loose.values(), (span.kind for span in incidents.marked.values()))
    return [kind for number, kind in enumerate(ledger.kinds, PLAIN_CHANGE + 1) if number in used]


def kind_number(ledger: Ledger, kind: str | None) -> int:
    if kind is None:
        return PLAIN_CHANGE
    if kind not in ledger.kinds:
        free = [*ledger.kinds, ""].index("")
        ledger.kinds[free : free + 1] = [kind]
    return PLAIN_CHANGE + 1 + ledger.kinds.index(kind)


def check_label(ledger: Ledger, row: int | None, position: int) -> None:
    """`row` is None for a stream that is not known yet."""
    plausible.check_place(ledger, row, position)
    if row is not None:
        _check_reach(ledger, row, position)


def check_revision(ledger: Ledger, row: int, revision: Revision) -> None:
    if revision.since is not None:
        _check_reach(ledger, row, position_of(revision.since))


def _check_reach(ledger: Ledger, row: int, position: int) -> None:
    log = ledger.log
    if position >= log.streams["next"][row]:
        most = max(MAX_EARLY_LABELS, ledger.settings.history)
        keys = log.labels[row][:, KEY]
        if len(keys) >= most and position_of(keys[-most]) >= log.streams["next"][row]:
            raise ValueError(f"at most {most} labels can wait for a stream's samples")
    elif (floor := ledger.floor(row)) and log.age(row, position - ledger.rules.lead) < floor:
        raise too_old(ledger, "the label")


def check_labels(ledger: Ledger, rows: Ints, positions: Ints) -> None:
    """A negative row is a stream that is not known yet."""
    plausible.check_places(ledger, rows, positions)
    rows, positions = rows[rows >= 0], positions[rows >= 0]
    late = np.flatnonzero(positions < ledger.log.streams["next"][rows])
    late = late[np.argsort(positions[late])]
    for index in late[np.unique(rows[late], return_index=True)[1]]:  # each stream's earliest
        _check_reach(ledger, int(rows[index]), int(positions[index]))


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
    elif position_of(key) - ledger.rules.lead >= ahead:
        with ledger.editing():
            ledger.trim(ledger.put_labels(rows, label))
    elif (index := _find(ledger, row, key)) is None or ledger.log.labels[row][index, KIND] != kind:
        with ledger.revising(_reach(ledger, row, key)):
            full = ledger.put_labels(rows, label)
        ledger.trim(full)


def mark_many(ledger: Ledger, rows: Ints, positions: Ints, changes: Bools, kinds: Ints) -> None:
    """Adds checked labels."""
    keys = label_key(positions, changes.astype(np.int64))
    labels = np.column_stack([keys, kinds, np.full(len(rows), UNPINNED)])
    with ledger.editing():
        ledger.add_labels(rows, labels)


def unmark(ledger: Ledger, row: int, position: int) -> None:
    if position < ledger.log.streams["next"][row]:
        _check_reach(ledger, row, position)
    # A label at the next sample may sit on one of the spare ticks that part equal times.
    stop = position + (TICKS_PER_MICROSECOND if ledger.rules.timed else 1)
    if row in ledger.incidents:
        ledger.revise({row: _without_labels(ledger.incidents[row], range(position, stop))})
        return
    first, last = ledger.log.labels[row][:, KEY].searchsorted(
        [label_key(position, 0), label_key(stop, 0)]
    )
    with ledger.editing():
        for _ in range(first, last):
            labels = ledger.log.labels[row]
            with ledger.revising(_reach(ledger, row, labels[first, KEY])):
                labels[first:-1] = labels[first + 1 :]
                ledger.log.labels.lengths[row] -= 1


def _without_labels(incidents: IncidentList, positions: range) -> Revision:
    loose = {key: it for key, it in incidents.loose.items() if position_of(key) not in positions}
    for id_, span in incidents.marked.items() if loose == incidents.loose else ():
        if span.start in positions or span.end in positions:
            raise ValueError(f"that is the incident {id_!r}; correct or withdraw it whole")
    return incidents.revised(replace(incidents, loose=loose))


def take_waiting_incidents(ledger: Ledger, row: int) -> IncidentList | None:
    """Removes those that start ahead of this stream's samples, and returns them."""
    incidents, ahead = ledger.incidents[row], ledger.log.streams["next"].item(row)
    begun, waiting = incidents.split(ahead)
    if not ahead or not any(map(is_change, waiting.labels())):
        return None
    ledger.revise({row: incidents.revised(begun)})
    return waiting


def take_waiting(ledger: Ledger, rows: Ints) -> tuple[Ints, Ints]:
    """Removes the labels that lie ahead of these streams, if there is a change among them.

    Returns each one's index into `rows`, and its record.
    """
    lengths, labels = ledger.log.labels.packed(rows)
    owners, ahead = np.repeat(np.arange(len(rows)), lengths), ledger.log.streams["next"][rows]
    waiting = (position_of(labels[:, KEY]) >= ahead[owners]) & (ahead[owners] > 0)
    waiting &= np.isin(owners, owners[waiting & (is_change(labels[:, KEY]) == 1)])
    with ledger.revising(ledger.stretches_from(rows, ahead)):
        np.subtract.at(ledger.log.labels.lengths, rows[owners[waiting]], 1)
    return owners[waiting], labels[waiting]


def _find(ledger: Ledger, row: int, key: int) -> int | None:
    keys = ledger.log.labels[row][:, KEY]
    index = int(keys.searchsorted(key))
    return index if index < len(keys) and keys[index] == key else None


def _reach(ledger: Ledger, row: int, key: int) -> Ints:
    stretches = np.empty((ledger.log.detectors, 4), np.int64)
    reach(ledger.log.history, ledger.rules, row, key, stretches)
    return stretches


def check_group(ledger: Ledger, row: int | None, group: str) -> bool:
    """Whether the stream would move."""
    _check_names("group", ledger.groups, {group}, MAX_GROUPS)
    if row is None:
        return True
    current = ledger.log.streams["group"][row]
    if current and ledger.groups[current - 1] == group:
        return False
    if ledger.floor(row):
        raise too_old(ledger, "the start of a stream that is to change its group")
    return True


def assign(ledger: Ledger, row: int, group: str) -> None:
    with ledger.revising(stretches_of(np.array([row]), 0, ledger.log.streams["counted"][row])):
        if group not in ledger.groups:
            ledger.unchanged = grown(ledger.unchanged, len(ledger.groups) + 2)
            ledger.groups.append(group)
        stream, number = ledger.log.streams[row], ledger.groups.index(group) + 1
        if not stream["changed"]:  # what is left of its sums is of alarms that were forgotten
            ledger.unchanged[stream["group"]] -= ledger.false_alarms[row]
            ledger.unchanged[number] += ledger.false_alarms[row]
        stream["group"] = number
