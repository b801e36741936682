"""Alarms that were raised elsewhere, and the spans in which they were watched for.

They come in any order and more than once, so each is merged with those that it touches. An alarm
is two positions: where it was RAISED and where it CLEARED.
"""

from collections.abc import Mapping

import numpy as np

from kmstream.compiled import Bools, Ints
from kmstream.runs.edits import mark, too_old
from kmstream.runs.history import age_of, alarmed, code_of, signal_at
from kmstream.runs.ledger import NO_TICKS, Ledger
from kmstream.runs.stretches import stretches_of
from kmstream.signals import ALARM, PAUSE, RAISE, RESUME

RAISED, CLEARED = range(2)
UNKNOWN = -1  # a clear that is still to come, or the raise of a clear that comes alone
PULSE = -2  # in place of a clear, for an alarm that is over at once

Span = tuple[int, int]  # a first and a last position


def check_record(
    ledger: Ledger, row: int | None, alarms: Mapping[int, Ints], span: Span | None
) -> None:
    """`alarms` has a table for each detector. `row` is None for a stream that is not known yet."""
    ahead = 0 if row is None else int(ledger.log.streams["next"][row])
    first, last = span or (0, -1)
    table = np.concatenate([NO_TICKS.reshape(0, 2), *alarms.values()])
    if np.any((table[:, CLEARED] >= 0) & (table[:, CLEARED] < table[:, RAISED])):
        raise ValueError("an alarm cannot clear before it is raised")
    unwatched = np.any((table >= ahead) & ((table < first) | (table > last)))
    if row is not None:
        floor = ledger.trim_to_floor(row)
        for detector, places in alarms.items():
            remembered = max(floor, ledger.log.remembered_from(np.array([row]), detector).item())
            if np.any(_ages(ledger, row, places[(places >= 0) & (places < ahead)]) < remembered):
                raise too_old(ledger, "an alarm")
            raised = places[places[:, RAISED] >= 0, RAISED]
            unwatched |= _any_unwatched(ledger, row, detector, raised[raised < ahead])
        overlap = np.array([first, min(last + 1, ahead)])
        since, until = _ages(ledger, row, overlap)
        if since >= floor and overlap[1] > first and until - since < overlap[1] - first:
            raise ValueError("spans must come in order: this one covers what was left unwatched")
    if unwatched:
        raise ValueError("an alarm lies outside what was watched; give the span with watched=")


def record(ledger: Ledger, row: int, alarms: Mapping[int, Ints], span: Span | None) -> None:
    with ledger.editing():
        if span and span[1] >= ledger.log.streams["next"][row]:
            _watch(ledger, row, *span)
        if ledger.settings.running:  # An alarm that is raised in a stop counts for nothing.
            alarms = {
                detector: places[
                    (places[:, RAISED] < 0) | ~_in_gaps(ledger, row, places[:, RAISED])
                ]
                for detector, places in alarms.items()
            }
        full = [
            _add(ledger, row, number, places) for number, places in alarms.items() if len(places)
        ]
    if any(full):
        ledger.trim(np.array([row]))


def _watch(ledger: Ledger, row: int, first: int, last: int) -> None:
    log = ledger.log
    ahead = int(log.streams["next"][row])
    for change, kind in ledger.announced.pop(row, {}).items():
        mark(ledger, row, max(first, ahead), change, kind)
    if first > ahead:  # what lies between the last span and this one was not watched
        ends, present = np.array([first - 1, last]), np.array([False, True])
    else:
        ends, present = np.array([last]), np.array([True])
    ledger.add_stretches(row, ends, present, (NO_TICKS, NO_TICKS, NO_TICKS))
    if ledger.rules.timed:
        log.latest[row] = last
        if not ahead:
            log.streams["first"][row] = first


def _add(ledger: Ledger, row: int, detector: int, alarms: Ints) -> bool:
    """Returns whether the detector now has more signals than `history` allows."""
    log, (raised, cleared) = ledger.log, alarms.T
    # A start is the age of a raise, and a stop is the age after a clear.
    starts = np.where(raised < 0, raised, _ages(ledger, row, raised))
    stops = np.where(cleared < 0, cleared, _ages(ledger, row, cleared + 1))
    since = int(np.where(starts < 0, stops, starts).min())
    signals = log.signals_of(row, detector)
    kept = int(signals.searchsorted(signal_at(since, 0)))
    if kept and code_of(signals[kept - 1]) == RAISE:  # an alarm that stands may take in new ones
        kept -= 1
    merged = _merged(signals[kept:], starts, stops)
    number, counted = log.signal_list(row, detector), log.streams["counted"][row]
    with ledger.revising(stretches_of(np.array([row]), since, counted, detector)):
        log.signals.lengths[number] = kept
        full = log.put_signals(np.full(len(merged), number), merged, ledger.settings.history)
    return len(full) > 0


def _merged(signals: Ints, starts: Ints, stops: Ints) -> Ints:
    """Puts more alarms among the signals. An alarm takes in those raised before its clear."""
    codes, ages = code_of(signals), age_of(signals)
    clears = (codes == RESUME) & np.append(False, codes == RAISE)[:-1]
    old = np.flatnonzero(alarmed(signals))
    old_stops = np.where(codes[old] == ALARM, PULSE, UNKNOWN)
    old_stops[np.append(clears, False)[old + 1]] = ages[clears]
    lone_clears = stops[starts < 0]
    stops = np.append(old_stops, stops[starts >= 0])
    starts = np.append(ages[old], starts[starts >= 0])
    order = np.lexsort([stops, starts])
    starts, stops = starts[order], stops[order]
    for stop in np.sort(lone_clears):  # each ends the alarm that stands then, if one does
        if (latest := starts.searchsorted(stop) - 1) >= 0 and stops[latest] == UNKNOWN:
            stops[latest] = stop
    if not len(starts):
        return signals
    reached = np.maximum.accumulate(np.maximum(stops, starts + 1))
    firsts = np.flatnonzero(starts >= np.append(-1, reached[:-1]))
    starts, stops = starts[firsts], np.maximum.reduceat(stops, firsts)
    pieces = np.concatenate(
        [
            signal_at(stops[stops >= 0], RESUME),
            signals[~clears & (alarmed(signals) == 0)],
            signal_at(starts, np.where(stops == PULSE, ALARM, RAISE)),
        ]
    )
    return pieces[age_of(pieces).argsort(kind="stable")]


def _any_unwatched(ledger: Ledger, row: int, detector: int, positions: Ints) -> bool:
    """Whether any position is in a pause of the detector, or in a gap that cannot be a stop."""
    ages, signals = _ages(ledger, row, positions), ledger.log.signals_of(row, detector)
    before = signals.searchsorted(signal_at(ages + 1, 0)) - 1
    is_paused = code_of(signals[before[before >= 0]]) == PAUSE
    is_in_gap = not ledger.settings.running and _in_gaps(ledger, row, positions).any()
    return bool(is_paused.any() or is_in_gap)


def _in_gaps(ledger: Ledger, row: int, positions: Ints) -> Bools:
    in_gaps: Bools = _ages(ledger, row, positions + 1) == _ages(ledger, row, positions)
    return in_gaps


def _ages(ledger: Ledger, row: int, positions: Ints) -> Ints:
    return ledger.log.ages(np.full(len(positions), row), np.ascontiguousarray(positions))
