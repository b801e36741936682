"""The streams' histories: one row a stream, in arrays that grow as they are used."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Ints, Whole
from kmstream.runs import history
from kmstream.runs.clock import NEVER
from kmstream.runs.history import AGE, START, STREAM, History, Watching, code_of, signal_at
from kmstream.runs.ragged import Ragged, grown
from kmstream.signals import ALARM, CLEAR, PAUSE, RAISE, RESUME, is_alarm

Signals = tuple[Ints, Ints, Ints]  # in columns: a sample's index in its batch, a detector, a code


class OwnedSignals(NamedTuple):
    """One detector's signals on several streams, in order. An owner is a stream's place among them.

    A pause or a resume at an age takes effect before the sample there, and an alarm after it.
    """

    owners: Ints
    signals: Ints

    def states_at(self, ages: Ints) -> Ints:
        """For each stream, the code of its last signal before the sample at its age."""
        earlier = self.signals < signal_at(ages, ALARM)[self.owners]
        states = np.full(len(ages), RESUME)
        states[self.owners[earlier]] = code_of(self.signals[earlier])
        return states

    def between(self, starts: Ints, stops: Ints) -> "OwnedSignals":
        lows, highs = signal_at(starts, ALARM)[self.owners], signal_at(stops, ALARM)[self.owners]
        inside = (lows <= self.signals) & (self.signals < highs)
        return OwnedSignals(self.owners[inside], self.signals[inside])


class Log:
    """Owns the arrays that compiled code sees as a `History`."""

    def __init__(self, detectors: int) -> None:
        self.detectors = detectors
        self.absent: set[int] = set()  # the detectors that are paused on every stream
        self.streams: NDArray[np.void] = np.zeros(0, STREAM)
        self.latest: Ints = np.zeros(0, np.int64)  # the time of the last sample
        self.lulls: Ints = np.zeros((0, detectors), np.int64)
        self.spans, self.labels, self.signals = Ragged.empty(3), Ragged.empty(3), Ragged.empty(1)

    @property
    def history(self) -> History:
        lists = self.spans.lists, self.labels.lists, self.signals.lists
        return History(self.streams, *lists, self.detectors, self.lulls)

    def reserve(self, rows: int) -> None:
        self.streams, self.latest = grown(self.streams, rows), grown(self.latest, rows)
        self.lulls = grown(self.lulls, rows)
        self.spans.reserve(rows)
        self.labels.reserve(rows)
        self.signals.reserve(rows * self.detectors)

    def clear(self, rows: Ints) -> None:
        self.streams[rows] = self.latest[rows] = self.lulls[rows] = 0
        self.spans.lengths[rows] = self.labels.lengths[rows] = 0
        self.signals.lengths[self.signal_lists(rows)] = 0

    def signal_list(self, row: Whole, detector: Whole | int) -> Whole:
        return row * self.detectors + detector

    def signal_lists(self, rows: Ints) -> Ints:
        return self.signal_list(rows[:, None], np.arange(self.detectors)).ravel()

    def owned_signals(self, rows: Ints, detector: int) -> OwnedSignals:
        lengths, records = self.signals.packed(self.signal_list(rows, detector))
        return OwnedSignals(np.arange(len(rows)).repeat(lengths), records[:, 0])

    def remembered_from(self, rows: Ints, detector: int) -> Ints:
        """The age from which history holds a detector's signals, on each stream."""
        floors = np.empty(len(rows), np.int64)
        history.find_floors(self.history, rows, detector, floors)
        return floors

    def detector_floors(self, row: int) -> Ints:
        """The age before which each detector has forgotten its own signals on a stream."""
        lists = range(self.signal_list(row, 0), self.signal_list(row + 1, 0))
        return np.array([history.detector_floor(self.signals[number]) for number in lists])

    def first_watched(self, rows: Ints) -> Ints:
        """Each stream's first position that was watched, or NEVER if there is none yet."""
        extents, spans = self.spans.lists
        is_whole = self.streams["floor"][rows] == 0
        first = np.where(is_whole, spans[extents[rows, 0], START], self.streams["first"][rows])
        return np.where(self.streams["watched"][rows] > 0, first, NEVER)

    def signals_of(self, row: int, detector: int) -> Ints:
        return self.signals[self.signal_list(row, detector)][:, 0]

    def started(self) -> Ints:
        return np.flatnonzero(self.streams["next"])

    def append(
        self,
        rows: Ints,
        present: Bools,
        stopped: Bools,
        ticks: Ints,
        watching: Watching,
        now: Ints,
        signals: Signals,
        keep: int,
    ) -> tuple[Ints, int, Ints]:
        """Logs samples and their signals. `history.advance` explains most of the arguments.

        Returns its steps, the ticks watched, and the rows that now hold well over `keep` records.
        """
        steps = np.empty((len(rows), 3), np.int64)
        span_rows, spans = np.empty(len(rows), np.int64), np.empty((len(rows), 3), np.int64)
        stops = stopped if len(stopped) else None
        opened, watched = history.advance(
            self.streams, rows, present, stops, ticks, watching, now, steps, span_rows, spans
        )
        span_rows, spans = span_rows[:opened], spans[:opened]
        overfull = self.spans.put(span_rows, spans, keep * history.SPANS_PER_ALARM)

        samples, detectors, codes = signals
        if self.absent:  # These detectors start each new stream paused, and are not heard.
            absent, new_rows = np.array([*self.absent]), span_rows[spans[:, AGE] == 0]
            paused = self.signal_list(new_rows[:, None], absent).ravel()
            self.put_signals(paused, np.full(len(paused), signal_at(0, PAUSE)), keep)
            is_heard = np.ones(self.detectors, bool)
            is_heard[absent] = False
            samples, detectors, codes = (column[is_heard[detectors]] for column in signals)
        if len(samples):
            before, after, clears = steps[samples, 1], steps[samples, 2], codes == CLEAR
            last = np.maximum(after - 1, before)
            ages = np.where(is_alarm(codes), last, np.where(clears, after, before))
            records = signal_at(ages, np.where(clears, RESUME, codes))
            lists = self.signal_list(rows[samples], detectors)
            if watching.skip:
                order = lists.argsort(kind="stable")
                lists, records = self._muted(lists[order], records[order], steps[samples[order]])
            noisy = self.put_signals(lists, records, keep)
            if len(noisy):
                overfull = np.union1d(overfull, noisy)
        return steps, watched, overfull

    def _muted(self, lists: Ints, signals: Ints, steps: Ints) -> tuple[Ints, Ints]:
        """In the `skip` after a start, detectors signal on samples that are not watched.

        A pulse there is dropped. A raise goes behind a pause, so that it stands but ends no run.
        Both are dropped if it clears by the first sample that is watched. `lists` must be sorted.
        """
        ages, is_skipped = steps[:, 1], steps[:, 1] == steps[:, 2]
        codes, is_first = code_of(signals), np.diff(lists, prepend=-1) != 0
        previous = np.where(is_first, self.signals.from_end(lists, 1, 0), np.roll(signals, 1))
        cancels = (codes == RESUME) & (previous == signal_at(ages, RAISE))
        cancels &= ~is_first | (self.signals.from_end(lists, 2, RESUME) == signal_at(ages, PAUSE))
        self.signals.lengths[lists[cancels & is_first]] -= 2
        copies = np.where(is_skipped & (codes == RAISE), 2, 1)
        copies[cancels | np.roll(cancels & ~is_first, -1) | (is_skipped & (codes == ALARM))] = 0
        signals = signals.repeat(copies)
        signals[np.cumsum(copies)[copies == 2] - 2] = signal_at(ages[copies == 2], PAUSE)
        return lists.repeat(copies), signals

    def put_signals(self, lists: Ints, signals: Ints, keep: int) -> Ints:
        """Returns the rows that now hold well over `keep` signals of one detector."""
        self.lulls.reshape(-1)[lists] = 0
        return self.signals.put(lists, signals[:, None], keep) // self.detectors

    def before_last(self, rows: Ints) -> Ints:
        """The position from which each stream's last sample may have covered ticks."""
        positions: Ints = self.streams["before"][rows] - self.streams["bridged"][rows]
        return positions

    def age(self, row: int, position: int) -> int:
        return int(self.ages(np.array([row]), np.array([position]))[0])

    def ages(self, rows: Ints, positions: Ints) -> Ints:
        ages = np.empty(len(rows), np.int64)
        history.ages_at(self.history, rows, positions, ages)
        return ages

    def positions(self, rows: Ints, ages: Ints) -> Ints:
        positions = np.empty(len(rows), np.int64)
        history.positions_at(self.history, rows, ages, positions)
        return positions
