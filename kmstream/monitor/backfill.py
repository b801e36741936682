"""Gives paused detectors the past, and at last the state, that they have in a replay.

The replay is a second monitor, which runs only those detectors on the kept samples. It counts
nothing, and forgets each signal once the first has it, so neither outgrows `history`.
"""

from collections.abc import Iterator

import numpy as np

from kmstream.compiled import Ints
from kmstream.monitor.storage import Contents
from kmstream.runs import attendance, forgetting
from kmstream.runs.log import OwnedSignals
from kmstream.runs.records import age_of, code_of, signal_at
from kmstream.signals import PAUSE

_STREAMS = 2**12  # at a time, so that samples and readers do not wait long


def hand_over(own: Contents, replay: Contents) -> Iterator[None]:
    """Passes on the replay's signals, some streams at each step. `own` may change between them."""
    source = replay.ledger.log
    every_row, every_replayed = _matching_rows(own, replay)
    serials = own.ledger.log.streams["serial"][every_row]
    for start in range(0, len(serials), _STREAMS):
        part = slice(start, start + _STREAMS)
        is_held = own.ledger.log.streams["serial"][every_row[part]] == serials[part]
        rows, replayed = every_row[part][is_held], every_replayed[part][is_held]
        # A stream's last sample is held back, since the next may show that its time was wrong.
        positions = source.streams["before"][replayed]
        _fill(own, replay, rows, replayed, own.ledger.log.ages(rows, positions))
        yield
    started = source.started()
    floors = source.ages(started, source.streams["before"][started])
    forgetting.forget_before(source.history, replay.ledger.rules, started, floors)


def finish(own: Contents, replay: Contents) -> None:
    """The detectors join. The replay has had its streams' last samples, up to the present."""
    ledger, going = own.ledger, own.rows.going()
    rows, replayed = _matching_rows(own, replay)
    _fill(own, replay, rows, replayed, None)
    is_going, numbers = np.isin(rows, going), _numbers(own, replay)
    has_missed = False
    with own.banks.sparing_all_but(numbers, going):
        for detector, state in zip(numbers, replay.banks.dump(), strict=True):
            afresh = np.setdiff1d(going, rows)
            if not own.banks.load(detector, state, rows[is_going], replayed[is_going]):
                attendance.signal_now(ledger, detector, rows[is_going], PAUSE)
                afresh = going
            has_missed |= attendance.join(ledger, detector, afresh)
    joined = ledger.log.streams["watched"].copy()
    joined[rows] = ledger.log.ages(rows, replay.ledger.log.streams["first"][replayed])
    is_new = has_missed or ledger.shared is None
    attendance.share(ledger, range(len(own.templates)), joined if is_new else None)


def _fill(own: Contents, replay: Contents, rows: Ints, replayed: Ints, stops: Ints | None) -> None:
    log, source = own.ledger.log, replay.ledger.log
    begins = log.ages(rows, source.streams["first"][replayed])
    for number, detector in enumerate(_numbers(own, replay)):
        owners, signals = source.owned_signals(replayed, number)
        ages = log.ages(rows[owners], source.positions(replayed[owners], age_of(signals)))
        moved = OwnedSignals(owners, signal_at(ages, code_of(signals)))
        attendance.fill(own.ledger, detector, rows, moved, begins, stops)


def _numbers(own: Contents, replay: Contents) -> list[int]:
    return [list(own.templates).index(name) for name in replay.templates]


def _matching_rows(own: Contents, replay: Contents) -> tuple[Ints, Ints]:
    """The rows that the same streams have in each. The replay names its streams by serials."""
    replayed = np.fromiter(replay.rows.open.values(), np.int64)
    names = np.fromiter(replay.rows.open, np.int64)
    has_watched = replay.ledger.log.streams["watched"][replayed] > 0
    serials = own.ledger.log.streams["serial"]
    _, rows, places = np.intersect1d(serials, names[has_watched], return_indices=True)
    return rows, replayed[has_watched][places]
