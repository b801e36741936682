"""Counts the runs again under new rules, as far as history holds their alarms and labels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmstream.compiled import Ints
from kmstream.runs.ledger import Ledger
from kmstream.runs.records import FORGOTTEN, signal_at
from kmstream.runs.settings import Settings
from kmstream.signals import ALARM, RAISE, RESUME

# These decide what was watched and when the detectors stopped, and history holds nothing else.
FIXED = ("clock", "max_gap", "runs")


class TooOld(NamedTuple):
    """What stays as it was counted."""

    ticks: int  # watched on streams, or parts of streams, that history no longer holds
    detectors: list[int]  # that have forgotten further alarms of their own


def check_change(old: Settings, new: Settings) -> None:
    for name in FIXED:
        if getattr(old, name) != getattr(new, name):
            raise ValueError(
                f"{name} is {getattr(new, name)!r}, but the runs so far were counted with "
                f"{getattr(old, name)!r} and cannot be counted again; set it back, or start anew"
            )


def recount(ledger: Ledger, settings: Settings) -> TooOld:
    log, rows = ledger.log, ledger.log.started()
    floors = log.streams["floor"][rows]
    noisy = [d for d in range(log.detectors) if np.any(log.remembered_from(rows, d) > floors)]
    ledger.uncount(rows, floors)
    for detector in range(log.detectors):
        _start_at_floor(ledger, detector, rows[floors > 0])
    had_shifts = ledger.rules.shifts
    ledger.follow(settings)
    if ledger.rules.shifts != had_shifts:  # which decides where overlapping incidents recover
        ledger.revise(
            {
                row: incidents.revised(replace(incidents, shifts=ledger.rules.shifts))
                for row, incidents in ledger.incidents.items()
            }
        )
    ledger.catch_up()
    return TooOld(ledger.watched - sum((log.streams["watched"][rows] - floors).tolist()), noisy)


def _start_at_floor(ledger: Ledger, detector: int, rows: Ints) -> None:
    """A run that is open at a stream's floor began under the old rules, so it ends there."""
    log = ledger.log
    rows = rows[log.remembered_from(rows, detector) == log.streams["floor"][rows]]
    floors, lists = log.streams["floor"][rows], log.signal_list(rows, detector)
    known = log.owned_signals(rows, detector)
    states = known.states_at(floors)
    if not ledger.rules.first_only:
        states[states == ALARM] = RESUME
    owners, signals = known.between(floors, log.streams["watched"][rows])
    log.signals.lengths[lists] = 0
    for chosen, records in (
        (lists, np.full(len(rows), FORGOTTEN)),
        (lists, signal_at(floors - np.isin(states, [ALARM, RAISE]), states)),
        (lists[owners], signals),
    ):
        log.put_signals(chosen, records, ledger.settings.history)
