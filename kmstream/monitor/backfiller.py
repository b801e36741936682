"""Runs the detectors that await a backfill over past samples."""

from dataclasses import asdict, replace

from kmstream.compiled import Bools, Ints
from kmstream.monitor.columns import AnyColumn
from kmstream.monitor.monitor import Monitor
from kmstream.monitor.tracker import Tracker, tracker_of

_RECORDS = 2**18


class Backfiller:
    def __init__(self, tracker: Tracker) -> None:
        self._live = tracker.monitor
        self.detectors = self.awaiting(tracker)
        settings = replace(tracker.settings, history=10**12, window=None, label_delay=None)
        self._past = Monitor(self.detectors, **asdict(settings))
        tracker_of(self._past).seed_by(self._live.names_of)
        self._most_records = _RECORDS

    @staticmethod
    def awaiting(tracker: Tracker) -> dict[str, object]:
        monitor = tracker.monitor
        return {name: monitor.detectors[name] for name in monitor.awaiting_backfill}

    def wants(self, serials: Ints) -> Bools:
        return self._live.holds(serials)

    def feed(
        self, serials: Ints, values: AnyColumn, times: AnyColumn | None, indices: AnyColumn | None
    ) -> None:
        self._past.update_many(serials, values, times, indices=indices)
        if self._past.records > self._most_records:
            self.hand_over()

    def hand_over(self) -> None:
        self._live.take_signals(self._past)
        self._most_records = _RECORDS + 2 * self._past.records

    def finish(self) -> None:
        self._live.adopt(self._past)
