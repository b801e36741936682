"""Which detectors watched what, as the set of them changes.

A detector that is taken away is *retired*: it stays in the ledger, paused, so that late labels
still revise its runs, and it has its history if it comes back. A new one is paused from the start.
Either can then join at the present, or first have its pause filled with the signals that it made on
a replay of kept samples.

Once some have watched what others have not, the ledger keeps a second, *shared* tally, of only what
came after the last one joined.
"""

from collections.abc import Iterable

import numpy as np

from kmstream.compiled import Ints
from kmstream.runs.ledger import Ledger
from kmstream.runs.log import OwnedSignals
from kmstream.runs.records import age_of, code_of, signal_at
from kmstream.runs.stretches import stretches_of
from kmstream.runs.tally import Tally
from kmstream.signals import ALARM, PAUSE, RESUME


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
    """A paused detector watches again, on these rows from now. Returns whether it missed any."""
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
    replayed: OwnedSignals,
    begins: Ints,
    stops: Ints | None,
) -> None:
    """Moves a detector's last pause on to the ages `stops`, or with None ends it.

    A replay that began at the ages `begins` gives its signals meanwhile. Where the replay agrees
    with the state in which the detector was paused, no trace of the pause is left.
    """
    log = ledger.log
    lists = log.signal_list(rows, detector)
    pauses = log.signals.from_end(lists, 1, RESUME)
    starts = np.maximum.reduce([age_of(pauses), begins, log.streams["floor"][rows]])
    ends = log.streams["watched"][rows] if stops is None else stops
    is_due = (code_of(pauses) == PAUSE) & (starts <= ends)

    before, after = code_of(log.signals.from_end(lists, 2, RESUME)), replayed.states_at(starts)
    if not ledger.rules.first_only:  # where the first alarm is the last, it is a state of its own
        before[before == ALARM] = after[after == ALARM] = RESUME
    is_seamless = (starts == age_of(pauses)) & (before == after)
    is_undone = is_due & (is_seamless | (before == PAUSE))
    resumes = is_due & ~is_seamless & (after == RESUME)
    owners, signals = replayed.between(starts, ends)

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
        if ledger.window:
            ledger.joined_step = ledger.window.live_steps(ledger.now)[-1]
        rows = np.flatnonzero(streams["counted"] > streams["floor"])
        ledger.count_shared(stretches_of(rows, streams["floor"][rows], streams["counted"][rows]), 1)


def _put(ledger: Ledger, detector: int, rows: Ints, signals: Ints) -> Ints:
    log = ledger.log
    return log.put_signals(log.signal_list(rows, detector), signals, ledger.settings.history)
