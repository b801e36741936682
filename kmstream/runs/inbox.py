"""How samples reach the ledger: single ones are gathered, and those out of order are dropped.

One time that is far ahead must cost its own sample, and not all those that follow it. Such a
*misdated* sample shows when the next one falls back between the stream's last two: by more than
`max_gap`, or to the first third of the way. Then the last is dropped, and not the next. If the
detectors have had it by then, what they signalled stays, just after the sample before it.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from kmstream.compiled import Bools, Ints, inlined, kernel
from kmstream.runs import edits
from kmstream.runs.clock import NEVER, TICKS_PER_MICROSECOND
from kmstream.runs.history import (
    AGE,
    START,
    History,
    code_of,
    find_leaps,
    is_change,
    position_of,
    signal_at,
    signals_before,
    signals_of,
)
from kmstream.runs.ledger import NO_TICKS, Ledger
from kmstream.runs.ragged import count_below, cut, items

_CAPACITY = 4096  # samples


class Inbox:
    """Gathers samples and ends that come one at a time, for the ledger to take in bulk."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._rows: list[int] = []
        self._ticks: list[int] = []
        self._absent: list[int] = []  # the indices of the missing samples
        self._stopped: list[bool] = []  # for each sample, if streams can stop
        self._signals: list[int] = []  # a sample's index, a detector and a signal, over and over
        self._next_indices: dict[int, int] = {}
        self.ends: list[int] = []

    def next_index(self, row: int) -> int:
        """Gives the index of the sample that is about to be added. Ask for all samples or none."""
        index: int = self._next_indices.get(row) or self._ledger.log.streams["next"].item(row)
        self._next_indices[row] = index + 1
        return index

    def drops(self, row: int, tick: int) -> bool:
        """Whether a sample is too old for its stream. If so, it is counted as dropped."""
        is_older = tick < self._ledger.log.latest.item(row)
        return is_older and not admit_older(self.flush(), row, tick)

    def is_stopped(self, row: int, holds: bool | None) -> bool:
        """Judges the sample that is about to be added. `holds` is None if that does not tell."""
        is_running = self._ledger.log.streams["is_running"]
        if holds is not None:
            is_running[row] = holds
        del self._stopped[len(self._rows) :]  # An interrupt may have left a sample unfinished.
        self._stopped.append(not is_running.item(row))
        return self._stopped[-1]

    def add(
        self, row: int, present: bool, tick: int | None, signals: Sequence[tuple[int, int]]
    ) -> None:
        rows = self._rows
        try:
            if signals:
                for detector, signal in signals:
                    self._signals += len(rows), detector, signal
            if not present:
                self._absent.append(len(rows))
            if tick is not None:
                self._ticks.append(tick)
                self._ledger.log.latest[row] = tick
            rows.append(row)
        except BaseException:  # holding Ctrl-C back for each sample would cost too much
            self._drop_unfinished()
            self.flush().reset_latest(np.array([row]))
            raise
        if len(rows) >= _CAPACITY:
            self.flush()

    def flush(self) -> Ledger:
        """Gives the ledger, with everything so far in it."""
        ledger = self._ledger
        ledger.check_sound()
        if self._next_indices:
            self._next_indices.clear()
        if self._rows:
            present = np.ones(len(self._rows), bool)
            present[self._absent] = False
            stopped = np.array(self._stopped[: len(self._rows)], bool)
            index, detector, signal = np.array(self._signals, np.int64).reshape(-1, 3).T
            rows, ticks = np.array(self._rows, np.int64), np.array(self._ticks, np.int64)
            with ledger.editing():
                self._rows, self._ticks, self._absent, self._signals = [], [], [], []
                self._stopped = []
                ledger.add_samples(rows, present, ticks, (index, detector, signal), stopped)
        if self.ends:
            with ledger.editing():
                ledger.end(np.array(self.ends))
                self.ends.clear()
        return ledger

    def _drop_unfinished(self) -> None:
        count = len(self._rows)
        del self._ticks[count:]
        self._absent = [index for index in self._absent if index < count]
        while self._signals and self._signals[-3] == count:
            del self._signals[-3:]


def admit(ledger: Ledger, rows: Ints, ticks: Ints, believe: bool) -> tuple[Bools, Ints]:
    """Gives which samples are in order, and the rows whose last logged sample was misdated.

    The other samples count as dropped, and skipped indices as missing. With `believe`, no sample
    is held to be misdated.
    """
    log, timed, leaps = ledger.log, ledger.rules.timed, np.empty(len(rows), np.int64)
    earliest = log.latest if timed else log.streams["next"].copy()
    find_leaps(earliest, rows, ticks, int(not timed), leaps)
    kept, misdated = leaps >= 0, NO_TICKS
    if not timed:
        skipped = int(leaps.sum(where=kept))
        ledger.samples, ledger.missing = ledger.samples + skipped, ledger.missing + skipped
    elif not (kept.all() or believe):
        distinct, first, codes = np.unique(rows, return_index=True, return_inverse=True)
        before, last = _before(ledger, distinct), ticks[first] - leaps[first]
        holders, is_misdated = np.full(len(distinct), -1), np.zeros(len(distinct), bool)
        kept[:] = False
        _sort_out(codes, ticks, before, last, ledger.max_gap, holders, kept, is_misdated)
        misdated = distinct[is_misdated]
        _take_back(ledger, misdated)
        log.latest[distinct] = last
    ledger.dropped += len(rows) - int(np.count_nonzero(kept))
    return kept, misdated


def admit_older(ledger: Ledger, row: int, tick: int) -> bool:
    """Whether a sample that is older than its stream's last is taken. One of the two is dropped."""
    rows, last = np.array([row]), ledger.log.streams["next"].item(row) - 1
    if _is_misdated(_before(ledger, rows).item(), last, tick, ledger.max_gap):
        _take_back(ledger, rows)
        return True
    ledger.dropped += 1
    return False


@inlined
def _is_misdated(before: int, last: int, tick: int, max_gap: int) -> bool:
    return tick > before and last - tick > min(max_gap, 2 * (tick - before + 1))


def _before(ledger: Ledger, rows: Ints) -> Ints:
    """Gives each stream's `before`, or NEVER if its last sample cannot be taken back."""
    streams = ledger.log.streams[rows]
    known = (streams["before"] > 0) | (streams["first"] >= streams["next"] - 1)
    held = ledger.log.ages(rows, ledger.log.before_last(rows)) >= streams["floor"]
    return np.where(known & held, streams["before"], NEVER)


@kernel
def _sort_out(
    codes: Ints,
    ticks: Ints,
    before: Ints,
    last: Ints,
    max_gap: int,
    holders: Ints,  # by stream, the last sample kept, or -1 while that one is in the ledger
    kept: Bools,
    is_misdated: Bools,  # set for each stream whose last sample in the ledger is misdated
) -> None:
    for index, code in enumerate(codes):
        if ticks[index] >= last[code]:
            before[code] = last[code] + (last[code] > 0)
        elif not _is_misdated(before[code], last[code], ticks[index], max_gap):
            continue
        elif holders[code] < 0:
            is_misdated[code] = True
        else:
            kept[holders[code]] = False
        last[code], holders[code], kept[index] = ticks[index], index, True


def _take_back(ledger: Ledger, rows: Ints) -> None:
    """Drops each of these streams' last sample."""
    if not len(rows):
        return
    log = ledger.log
    ages = log.ages(rows, log.before_last(rows))
    covered = log.streams["watched"][rows] - ages
    was_missing = covered == 0
    if ledger.settings.running:  # A sample in a stop or a skip covers nothing either.
        streams = log.streams[rows]
        since = streams["running_since"]
        was_missing &= (since > 0) & (since <= streams["unwatched"] + streams["watched"])
    far = log.streams["next"][rows] - log.streams["before"][rows] > ledger.max_gap
    with ledger.editing():
        for row in rows[far & (log.labels.lengths[rows] > 0)].tolist():
            _announce_again(ledger, row)
        ledger.uncount(rows, ages)
        _rewind(log.history, rows, ages)
        ledger.watched -= sum(covered.tolist())
        ledger.missing -= int(np.count_nonzero(was_missing))
        ledger.samples, ledger.dropped = ledger.samples - len(rows), ledger.dropped + len(rows)


def _announce_again(ledger: Ledger, row: int) -> None:
    """A label at so wrong a time must have come with the sample, so it moves to the next one."""
    position = ledger.log.streams["next"].item(row) - 1
    # An incident stays, since its times came apart from any sample.
    labels = sorted(ledger.incidents_of(row).loose.items())
    with suppress(ValueError):
        for key, kind in [label for label in labels if position_of(label[0]) == position]:
            edits.unmark(ledger, row, position - position % TICKS_PER_MICROSECOND)
            edits.mark(ledger, row, None, bool(is_change(key)), kind)


@kernel
def _rewind(history: History, rows: Ints, ages: Ints) -> None:
    for index, row in enumerate(rows):
        stream, spans, age = history.streams[row], items(history.spans, row), ages[index]
        left = count_below(spans, AGE, age)
        stream["unwatched"] = spans[left - 1, START] - spans[left - 1, AGE] if left else 0
        cut(history.spans, row, left, len(spans))
        stream["next"], stream["watched"] = stream["before"], age
        stream["bridged"], stream["joined"] = 0, min(stream["joined"], age)
        for detector in range(history.detectors):
            signals = signals_of(history, row, detector)
            for at in range(signals_before(signals, age), len(signals)):
                signals[at, 0] = signal_at(age, code_of(signals[at, 0]))
