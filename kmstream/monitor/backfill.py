"""Gives paused detectors the past that they missed, by running them over kept samples.

They run in a second tracker, the *past*, whose streams are named by the live streams' serials. The
past counts nothing, and forgets each signal once the live tracker has it, so neither of the two
outgrows `history`.
"""

from dataclasses import replace

import numpy as np

from kmstream.compiled import Bools, Ints
from kmstream.monitor import storage
from kmstream.monitor.rows import Name
from kmstream.monitor.samples import AnyColumn, read_samples
from kmstream.monitor.tracker import Tracker
from kmstream.runs import attendance, forgetting
from kmstream.runs.history import age_of, code_of, signal_at
from kmstream.runs.log import OwnedSignals
from kmstream.signals import PAUSE, RAISE

_ALL_HISTORY = 10**12
_RECORDS = 2**18  # of signals and spans in the past, after which they are handed over
_STREAMS = 2**12  # are handed over at a time, so that samples and readers do not wait long


class Backfiller:
    """One thread uses it, while others go on using the live tracker."""

    def __init__(self, live: Tracker) -> None:
        self.detectors = self.awaiting(live)
        self._live, self._ledger = live, live.streams.ledger
        self._numbers = [live.streams.detector_number(name) for name in self.detectors]
        settings = replace(live.settings, history=_ALL_HISTORY, window=None, label_delay=None)
        self._past = Tracker(storage.empty(self.detectors, settings))
        self._past.seed_by(self._live_names)
        self._past_log = self._past.streams.ledger.log
        self._most_records = _RECORDS

    @staticmethod
    def awaiting(live: Tracker) -> dict[str, object]:
        """Gives the detectors whose runs are not counted until a backfill has caught up."""
        absent, templates = live.streams.ledger.log.absent, live.contents.templates
        return {name: templates[name] for number, name in enumerate(templates) if number in absent}

    def wants(self, serials: Ints) -> Bools:
        """Tells which of these streams are open, or ended so lately that they still take labels."""
        with self._live.lock:
            known = self._live.streams.release().log.streams["serial"].copy()
        return np.isin(serials, known)

    def feed(
        self, serials: Ints, values: AnyColumn, times: AnyColumn | None, indices: AnyColumn | None
    ) -> None:
        samples = read_samples(serials, values, times, indices, self._past.settings.timed)
        self._past.feeder.check(samples)
        self._past.feeder.feed(samples)
        if self._records() > self._most_records:
            self.hand_over()

    def hand_over(self) -> None:
        """Has the live tracker count what the detectors have signalled so far."""
        live, log, past = self._live, self._ledger.log, self._past_log
        with live.lock:
            live.streams.release()
            all_rows, all_past_rows = self._matching_rows()
            serials = log.streams["serial"][all_rows]
        for start in range(0, len(serials), _STREAMS):
            part = slice(start, start + _STREAMS)
            with live.lock, live.streams.release().editing():
                # Since the last turn, a row may have gone to another stream.
                is_same = log.streams["serial"][all_rows[part]] == serials[part]
                rows, past_rows = all_rows[part][is_same], all_past_rows[part][is_same]
                # A stream's last sample is held back, since the next may show it to be misdated.
                self._fill(rows, past_rows, log.ages(rows, past.before_last(past_rows)))
            if live.pause:
                live.pause()
        started = past.started()
        floors = past.ages(started, past.before_last(started))
        forgetting.forget_before(past.history, self._past.streams.ledger.rules, started, floors)
        # Each stream keeps a few records, and in a large fleet those alone may be very many.
        self._most_records = _RECORDS + 2 * self._records()

    def finish(self) -> None:
        """The detectors join, once they have been fed up to the present. No sample may come now."""
        live, ledger, banks = self._live, self._ledger, self._live.contents.banks
        with live.lock, live.streams.release().editing():
            rows, past_rows = self._matching_rows()
            self._fill(rows, past_rows, None)
            going = live.streams.rows.going()
            is_going, has_missed = np.isin(rows, going), False
            states = self._past.contents.banks.dump()
            with banks.sparing_all_but(self._numbers, going):
                for detector, state in zip(self._numbers, states, strict=True):
                    afresh = np.setdiff1d(going, rows)
                    if not banks.load(detector, state, rows[is_going], past_rows[is_going]):
                        attendance.signal_now(ledger, detector, rows[is_going], PAUSE)
                        afresh = going
                    has_missed |= attendance.join(ledger, detector, afresh)
            live.contents.sensors.adopt(self._past.contents.sensors)
            joined = None
            if has_missed or ledger.shared is None:
                joined = ledger.log.streams["watched"].copy()
                joined[rows] = ledger.log.ages(rows, self._past_log.streams["first"][past_rows])
            attendance.share(ledger, range(len(live.contents.templates)), joined)

    def _fill(self, rows: Ints, past_rows: Ints, stops: Ints | None) -> None:
        log, past = self._ledger.log, self._past_log
        # The past cannot tell that a stream is running until a kept sample says so.
        whole = past_rows[past.streams["floor"][past_rows] == 0]
        past.streams["first"][whole] = past.positions(whole, np.zeros_like(whole))
        begins = log.ages(rows, past.streams["first"][past_rows])
        for number, detector in enumerate(self._numbers):
            owners, signals = past.owned_signals(past_rows, number)
            ages = log.ages(rows[owners], past.positions(past_rows[owners], age_of(signals)))
            moved = OwnedSignals(owners, signal_at(ages, code_of(signals)))
            if stops is not None:  # A raise in a skip may yet be dropped, along with its pause.
                is_unsettled = (ages == stops[owners]) & (code_of(signals) == PAUSE)
                is_unsettled &= np.roll(signals, -1) == signal_at(age_of(signals), RAISE)
                moved = OwnedSignals(owners[~is_unsettled], moved.signals[~is_unsettled])
            attendance.fill(self._ledger, detector, rows, moved, begins, stops)

    def _matching_rows(self) -> tuple[Ints, Ints]:
        """Gives the rows that the same streams have in the live tracker and in the past."""
        opened = self._past.streams.rows.open
        serials, past_rows = np.fromiter(opened, np.int64), np.fromiter(opened.values(), np.int64)
        has_watched = self._past_log.streams["watched"][past_rows] > 0
        live_serials = self._ledger.log.streams["serial"]
        _, rows, places = np.intersect1d(live_serials, serials[has_watched], return_indices=True)
        return rows, past_rows[has_watched][places]

    def _live_names(self, serials: list[Name]) -> list[Name]:
        """A stream that has been forgotten has no name but its serial."""
        with self._live.lock:
            names = self._live.streams.rows.names()
            by_row = self._ledger.log.streams["serial"].tolist()
        by_serial: dict[Name, Name] = {by_row[row]: name for row, name in names.items()}
        return [by_serial.get(serial, serial) for serial in serials]

    def _records(self) -> int:
        return int(self._past_log.signals.lengths.sum() + self._past_log.spans.lengths.sum())
