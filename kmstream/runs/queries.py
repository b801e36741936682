"""A single stream's alarms and labels, as far back as history holds them."""

from typing import Literal, NamedTuple

import numpy as np

from kmstream.compiled import Bools, Floats, Ints
from kmstream.runs.clock import TICKS_PER_MICROSECOND, epoch_seconds
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import PLAIN_CHANGE
from kmstream.runs.records import KEY, KIND, age_of, alarmed, is_change, position_of


class Label(NamedTuple):
    at: float
    label: Literal["change", "recovery"]
    kind: str | None


class Runs(NamedTuple):
    """One entry a run. Runs of one stream have the same number in `streams`."""

    streams: Ints
    durations: Floats
    events: Bools


def shown(ledger: Ledger, positions: Ints) -> Ints | Floats:
    """As sample indices or epoch seconds."""
    return epoch_seconds(positions) if ledger.rules.timed else positions


def lengths(ledger: Ledger, ticks: Ints) -> Floats:
    """As samples or seconds."""
    return ticks / (TICKS_PER_MICROSECOND * 1e6 if ledger.rules.timed else 1.0)


def kind_names(ledger: Ledger) -> list[str | None]:
    """By a kind's number."""
    return [None] * (PLAIN_CHANGE + 1) + [*ledger.kinds]


def labels(ledger: Ledger, row: int) -> list[Label]:
    records, kinds = ledger.log.labels[row], kind_names(ledger)
    positions = shown(ledger, position_of(records[:, KEY])).tolist()
    return [
        Label(at, "change", kinds[kind]) if is_change(key) else Label(at, "recovery", None)
        for at, (key, kind) in zip(positions, records[:, [KEY, KIND]].tolist(), strict=True)
    ]


def by_last_change(ledger: Ledger, rows: Ints) -> Ints:
    """Those of the rows that have a change, by their last one; any that never recovers last."""
    lengths, records = ledger.log.labels.packed(rows)
    keys, owners = records[:, KEY], np.repeat(np.arange(len(rows)), lengths)
    changes, last = is_change(keys) == 1, np.full(len(rows), -1)
    np.maximum.at(last, owners[changes], keys[changes])
    rows, last, final = rows[last >= 0], last[last >= 0], keys[np.cumsum(lengths)[last >= 0] - 1]
    return rows[np.lexsort([last, is_change(final)])]


def alarms(ledger: Ledger, row: int, detector: int) -> Ints | Floats:
    log = ledger.log
    signals = log.signals_of(row, detector)
    ages = age_of(signals[alarmed(signals) == 1])
    ages = ages[ages >= log.remembered_from(np.array([row]), detector)]
    return shown(ledger, log.positions(np.full(len(ages), row), ages))
