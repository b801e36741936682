"""A single stream's alarms and labels, as far back as history holds them."""

from typing import Literal, NamedTuple

import numpy as np

from kmstream.compiled import Bools, Floats, Ints
from kmstream.runs.clock import TICKS_PER_MICROSECOND, epoch_seconds
from kmstream.runs.history import KEY, KIND, age_of, alarmed, is_change, position_of
from kmstream.runs.joint import COUNTS
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import PLAIN_CHANGE, SHARED


class Label(NamedTuple):
    at: float
    label: Literal["change", "recovery"]
    kind: str | None


class Runs(NamedTuple):
    """Each array has an entry for each run. One stream's runs have one number in `streams`."""

    streams: Ints
    durations: Floats
    events: Bools


def shown(ledger: Ledger, positions: Ints) -> Ints | Floats:
    """Gives positions as users see them: as sample indices or epoch seconds."""
    return epoch_seconds(positions) if ledger.rules.timed else positions


def lengths(ledger: Ledger, ticks: Ints) -> Floats:
    """Gives ticks as samples or seconds."""
    return ticks / (TICKS_PER_MICROSECOND * 1e6 if ledger.rules.timed else 1.0)


def kind_names(ledger: Ledger) -> list[str | None]:
    """Gives a list in which a kind's number finds its name."""
    return [None] * (PLAIN_CHANGE + 1) + [*ledger.kinds]


def labels(ledger: Ledger, row: int) -> list[Label]:
    records, kinds = ledger.log.labels[row].copy(), kind_names(ledger)
    if row in ledger.incidents:
        shared = {start: kind for start, _, kind in sorted(ledger.incidents[row].shared.values())}
        for index in np.flatnonzero(records[:, KIND] == SHARED):
            records[index, KIND] = shared.get(position_of(records[index, KEY]), PLAIN_CHANGE)
    positions = shown(ledger, position_of(records[:, KEY])).tolist()
    return [
        Label(at, "change", kinds[kind]) if is_change(key) else Label(at, "recovery", None)
        for at, (key, kind) in zip(positions, records[:, [KEY, KIND]].tolist(), strict=True)
    ]


def onsets(ledger: Ledger, rows: Ints, recent: bool) -> dict[str | None, Floats]:
    """Gives the starts of the faults in the time counted, by group. `rows` have the labels."""
    streams, shared = ledger.log.streams, ledger.shared_incidents
    lengths, records = ledger.log.labels.packed(rows)
    owners, starts = rows.repeat(lengths), position_of(records[:, KEY])
    is_own = (is_change(records[:, KEY]) == 1) & (records[:, KIND] != SHARED)
    is_own &= starts < streams["next"][owners]
    starts, numbers = starts[is_own], streams["group"][owners[is_own]]
    shared.refresh()
    begun = [one for one in shared.distinct() if shared.delay_of(one).summary[:, COUNTS].any()]
    starts = np.append(starts, np.array([one.logged.start for one in begun], np.int64))
    numbers = np.append(numbers, np.array([shared.delay_of(one).group for one in begun], np.int64))
    is_counted = starts <= ledger.cutoff
    if recent and ledger.window:
        is_counted &= starts > ledger.cutoff - ledger.window.length
    starts, numbers, groups = starts[is_counted], numbers[is_counted], [None, *ledger.groups]
    return {
        groups[number]: epoch_seconds(starts[numbers == number])
        for number in np.flatnonzero(np.bincount(numbers))
    }


def by_last_change(ledger: Ledger, rows: Ints) -> Ints:
    """Sorts the rows that have a change by their last one. Any not yet recovered come last."""
    lengths, records = ledger.log.labels.packed(rows)
    keys, owners = records[:, KEY], np.repeat(np.arange(len(rows)), lengths)
    changes, last = is_change(keys) == 1, np.full(len(rows), -1)
    np.maximum.at(last, owners[changes], keys[changes])
    changed = last >= 0
    final_labels = keys[np.cumsum(lengths)[changed] - 1]
    return rows[changed][np.lexsort([last[changed], is_change(final_labels)])]


def alarms(ledger: Ledger, row: int, detector: int) -> Ints | Floats:
    log = ledger.log
    signals = log.signals_of(row, detector)
    ages = age_of(signals[alarmed(signals) == 1])
    ages = ages[ages >= log.remembered_from(np.array([row]), detector)]
    return shown(ledger, log.positions(np.full(len(ages), row), ages))
