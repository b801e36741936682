"""Keeps a ledger right when its monitor is restored with other detectors, or with other rules.

A detector that is taken away is *retired*: it stays in the ledger, paused, so that late labels
still revise its runs, and it has its history if it comes back. A new one is paused from the start.
Either can then join at the present, or first have its pause filled with the signals that it made in
a backfill of kept samples.

Once some have watched what others have not, the ledger keeps a second, *shared* tally, of only what
came after the last one joined.

Under new rules the runs are counted again, as far as history holds their alarms and labels.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmstream.compiled import Ints
from kmstream.runs.history import FORGOTTEN, age_of, code_of, signal_at
from kmstream.runs.ledger import Ledger
from kmstream.runs.log import OwnedSignals
from kmstream.runs.settings import Settings
from kmstream.runs.stretches import stretches_of
from kmstream.runs.tally import Tally
from kmstream.signals import ALARM, PAUSE, RAISE, RESUME

# These decide what was watched and when the detectors stopped, and history holds nothing else.
FIXED = ("clock", "max_gap", "runs", "running")


def is_watching(ledger: Ledger, detector: int) -> bool:
    return len(ledger.attendance[detector]) % 2 == 1


def leave(ledger: Ledger, detector: int, rows: Ints) -> None:
    """Pauses a detector. `rows` are the streams that may have more samples."""
    log = ledger.log
    if not ledger.attendance[detector]:
        started = np.flatnonzero(log.streams["watched"])
        _put(ledger, detector, started, np.full(len(started), signal_at(0, PAUSE)))
        ledger.attendance[detector] = [0, 0]
    elif is_watching(ledger, detector):
        signal_now(ledger, detector, rows, PAUSE)
        ledger.attendance[detector].append(ledger.watched)
    log.absent.add(detector)


def join(ledger: Ledger, detector: int, rows: Ints) -> bool:
    """Ends a detector's pause on these rows. Returns whether it has missed any samples."""
    signal_now(ledger, detector, rows, RESUME)
    ledger.log.absent.discard(detector)
    turns = ledger.attendance[detector]
    if turns[-1] == ledger.watched:
        turns.pop()
        return False
    turns.append(ledger.watched)
    return True


def signal_now(ledger: Ledger, detector: int, rows: Ints, code: int) -> None:
    ages = ledger.log.streams["watched"][rows]
    _put(ledger, detector, rows[ages > 0], signal_at(ages[ages > 0], code))


def fill(
    ledger: Ledger,
    detector: int,
    rows: Ints,
    backfilled: OwnedSignals,
    begins: Ints,
    stops: Ints | None,
) -> None:
    """Moves a detector's last pause on to the ages `stops`, or with None ends it.

    A backfill that began at the ages `begins` gives the signals in between. Where it agrees
    with the state in which the detector was paused, no trace of the pause is left.
    """
    log = ledger.log
    lists = log.signal_list(rows, detector)
    pauses = log.signals.from_end(lists, 1, RESUME)
    starts = np.maximum.reduce([age_of(pauses), begins, log.streams["floor"][rows]])
    ends = log.streams["watched"][rows] if stops is None else stops
    is_due = (code_of(pauses) == PAUSE) & (starts <= ends)

    before = code_of(log.signals.from_end(lists, 2, RESUME))
    after = backfilled.states_at(starts)
    if not ledger.rules.first_only:  # a pulse leaves no state, unless it stops the detector
        before[before == ALARM] = after[after == ALARM] = RESUME
    is_seamless = (starts == age_of(pauses)) & (before == after)
    is_undone = is_due & (is_seamless | (before == PAUSE))
    resumes = is_due & ~is_seamless & (after == RESUME)
    # A raise in a skip lies at the age of a sample that is yet to come.
    owners, signals = backfilled.between(starts, ends + 1 if stops is None else ends)

    counted = log.streams["counted"][rows]
    with ledger.revising(stretches_of(rows, starts, counted, detector)[is_due]):
        log.signals.lengths[lists[is_undone]] -= 1
        _put(ledger, detector, rows[resumes], signal_at(starts[resumes], RESUME))
        full = _put(ledger, detector, rows[owners[is_due[owners]]], signals[is_due[owners]])
        if stops is not None:
            _put(ledger, detector, rows[is_due], signal_at(stops[is_due], PAUSE))
        ledger.attendance[detector][-1] += sum((ends - starts)[is_due].tolist())
    ledger.trim(full)


def share(ledger: Ledger, detectors: Iterable[int], joined: Ints | None) -> None:
    """Keeps the shared tally for these detectors.

    If one has just joined that missed something, `joined` has the ages from which it has watched.
    """
    streams = ledger.log.streams
    attendances = {tuple(ledger.attendance[detector]) for detector in detectors}
    if attendances == {(0,)}:
        streams["joined"] = 0
    if len(attendances) <= 1:
        ledger.shared = None
    elif joined is not None or ledger.shared is None:
        ages = streams["watched"] if joined is None else joined
        streams["joined"] = np.maximum.reduce([ages, streams["joined"], streams["floor"]])
        ledger.shared = Tally()
        for incident in ledger.shared_incidents.by_id.values():
            is_whole = not incident.released_groups
            incident.seen_by_all = is_whole and ledger.shared_incidents.had_all_joined(incident)
        if ledger.window:
            ledger.joined_step = ledger.window.live_steps(ledger.now)[-1]
        rows = np.flatnonzero(streams["counted"] > streams["floor"])
        ledger.count_shared(stretches_of(rows, streams["floor"][rows], streams["counted"][rows]), 1)


class TooOld(NamedTuple):
    """What a recount could not reach, and so stays as it was counted."""

    ticks: int  # watched on streams, or parts of streams, that history no longer holds
    detectors: list[int]  # those that have forgotten further alarms of their own


def check_change(old: Settings, new: Settings) -> None:
    for name in (*FIXED, "skip") if old.running else FIXED:
        if getattr(old, name) != getattr(new, name):
            raise ValueError(
                f"{name} is {getattr(new, name)!r}, but the runs so far were counted with "
                f"{getattr(old, name)!r} and cannot be counted again; set it back, or start anew"
            )


def recount(ledger: Ledger, settings: Settings) -> TooOld:
    log, rows = ledger.log, ledger.log.started()
    floors = log.streams["floor"][rows]
    detectors = range(log.detectors)
    noisy = [number for number in detectors if np.any(log.remembered_from(rows, number) > floors)]
    ledger.uncount(rows, floors)
    for detector in detectors:
        _start_at_floor(ledger, detector, rows[floors > 0])
    had_shifts = ledger.rules.shifts
    ledger.follow(settings)
    if ledger.rules.shifts != had_shifts:  # this decides where overlapping incidents recover
        ledger.revise(
            {
                row: incidents.revised(replace(incidents, shifts=ledger.rules.shifts))
                for row, incidents in ledger.incidents.items()
            }
        )
    ledger.enrol(np.intersect1d(rows, list(ledger.shared_incidents.names)).astype(np.int64))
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
    _put(ledger, detector, rows, np.full(len(rows), FORGOTTEN))
    _put(ledger, detector, rows, signal_at(floors - np.isin(states, [ALARM, RAISE]), states))
    _put(ledger, detector, rows[owners], signals)


def _put(ledger: Ledger, detector: int, rows: Ints, signals: Ints) -> Ints:
    log = ledger.log
    return log.put_signals(log.signal_list(rows, detector), signals, ledger.settings.history)
