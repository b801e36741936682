"""Keeps the counts of runs in step with the streams' histories.

Logging a sample only moves its stream's clock. Runs are counted in bulk, when someone reads them
or history is about to be forgotten. An edit to the past takes back the stretch that it reaches,
and counts it again.

Every change is made inside `editing`. Whatever can be refused, or needs much memory, comes first.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from kmstream.compiled import Bools, Ints
from kmstream.runs import forgetting, history
from kmstream.runs.clock import TICKS_PER_MICROSECOND, span_ticks
from kmstream.runs.incidents import IncidentList, Revision
from kmstream.runs.interrupts import uninterrupted
from kmstream.runs.log import Log, Signals
from kmstream.runs.ragged import grown
from kmstream.runs.recent import STEPS, RecentWindow
from kmstream.runs.records import KEY, KIND, UNPINNED, label_key, position_of
from kmstream.runs.rules import RunRules, Written, rules_of
from kmstream.runs.settings import Settings
from kmstream.runs.stretches import ROW, SINCE, UNTIL, differences, stretches_of, sum_false_alarms
from kmstream.runs.tally import Tally

NO_TICKS = np.zeros(0, np.int64)
CHUNK = 2**16  # samples or streams at a time, so that the arrays between the steps stay in cache


class Ledger:
    shared: Tally | None = None  # of only what all the detectors watched, if that is not all
    damage: str | None = None  # what cut an edit short
    # These hold only for the length of a batch, and are never stored.
    floors: dict[int, int] | None = None  # see `remembering`
    trusting = False  # times and labels are believed, however unlikely they are
    rehearsed = False  # its labels have been judged already

    def __init__(self, settings: Settings, detectors: int) -> None:
        self.log, self.tally = Log(detectors), Tally()
        self.window: RecentWindow | None = None
        # By detector, the edits that reached back among the signals that it had forgotten.
        self.too_late = np.zeros(detectors, np.int64)
        # For the LB baseline: the count and summed duration of false alarms, by row and detector,
        # and by group for the streams without a change.
        self.false_alarms = np.zeros((0, detectors, 2), np.int64)
        self.unchanged = np.zeros((1, detectors, 2), np.int64)
        self.groups: list[str] = []  # numbered from 1
        self.kinds: list[str] = []  # numbered from 2; one that is let go of leaves a ""
        self.incidents: dict[int, IncidentList] = {}  # of the rows that have had one
        self.unended = 0.0  # ticks in incidents with no end, of the streams that are let go of
        self.announced: dict[int, dict[bool, int]] = {}  # labels that wait for a row's next sample
        self.samples = self.missing = self.dropped = self.ended = self.now = 0
        self.taken = self.serials = 0  # how many samples, and streams, have been numbered
        self._overfull: list[Ints] = []
        self.misdated: set[int] = set()  # rows whose last sample was taken back, in this batch
        self.watched = 0  # ticks, over all the streams that there ever were
        # By detector, `watched` at each time that it joined or retired (see `attendance`).
        self.attendance = [[0] for _ in range(detectors)]
        self.joined_step = 0  # the window's, when the shared tally began
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        """Counts by these settings from now on."""
        timed = settings.timed
        self.settings, self.rules = settings, rules_of(settings)
        self.max_gap = span_ticks(settings.max_gap or 0, timed)
        self._label_delay = span_ticks(settings.label_delay or 0, timed)
        length = span_ticks(settings.window or 0, timed)
        if not length:
            self.window = None
        elif not self.window or self.window.length != length:
            self.window = RecentWindow(length, timed)
            self.window.begin(self.samples, self.log.streams["watched"])

    def check_sound(self) -> None:
        if self.damage:
            raise RuntimeError(
                f"{self.damage} left this monitor's counts half updated; load its last checkpoint"
            )

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Ctrl-C waits for this block. Should it fail, no kernel sees the ledger again."""
        self.check_sound()
        with uninterrupted():
            try:
                yield
            except BaseException as error:
                self.damage = type(error).__name__
                raise

    def reserve(self, rows: int) -> None:
        """Every array grows, or none."""
        if rows > (before := len(self.log.streams)):
            with uninterrupted():
                try:
                    self._resize(max(rows, before * 3 // 2))
                except MemoryError:
                    self._resize(before)
                    raise

    def _resize(self, rows: int) -> None:
        self.log.reserve(rows)
        self.false_alarms = grown(self.false_alarms, rows)
        if self.window:
            self.window.marks.reserve(rows)

    def serials_of(self, rows: Ints) -> Ints:
        serials: Ints = self.log.streams["serial"][rows]
        if serials.all():
            return serials
        new = np.unique(rows[serials == 0])
        self.serials += len(new)
        self.log.streams["serial"][new] = self.serials - np.arange(len(new))[::-1]
        return self.serials_of(rows)

    def reset_latest(self, rows: Ints) -> None:
        """Forgets the times of samples that were admitted, but never added."""
        if self.rules.timed:
            last = np.maximum(self.log.streams["next"][rows] - 1, 0)
            self.log.latest[rows] = last - last % TICKS_PER_MICROSECOND

    def add_samples(self, rows: Ints, present: Bools, ticks: Ints, signals: Signals) -> Ints:
        """Returns each sample's position."""
        with self.editing():
            self.samples += len(rows)
            self.missing += len(rows) - int(np.count_nonzero(present))
            return self._append(rows, present, ticks, self.max_gap, signals, None)

    def add_stretches(self, row: int, ends: Ints, present: Bools, signals: Signals) -> None:
        """Moves a stream through each of `ends`: the ticks up to it were all watched, or none."""
        start = int(self.log.streams["next"][row])
        if self.window and not self.rules.timed:  # a stretch must lie in one step of the window
            offset, last = start - self.window.seen, int(ends[-1])
            step = (last - offset) * STEPS // self.window.length
            cuts = np.array([self.window.start_of(step - n) + offset - 1 for n in range(STEPS)])
            finer = np.union1d(ends, cuts[cuts >= start])
            signals = (np.searchsorted(finer, ends[signals[0]]), *signals[1:])
            ends, present = finer, present[np.searchsorted(ends, finer)]
        sizes = np.diff(ends, prepend=start - 1)
        with self.editing():
            if not self.rules.timed:
                self.samples += int(sizes.sum())
                self.missing += int(sizes[~present].sum())
            self._append(np.full(len(ends), row), present, ends, -1, signals, sizes)

    def _append(
        self,
        rows: Ints,
        present: Bools,
        ticks: Ints,
        max_gap: int,
        signals: Signals,
        sizes: Ints | None,
    ) -> Ints:
        if not len(rows):
            return rows
        now, keep = np.array([self.now]), self.settings.history
        steps, watched, full = self.log.append(rows, present, ticks, max_gap, now, signals, keep)
        self.watched += watched
        if self.rules.timed:
            self.now = now.item()
        elif self.window:
            self.window.note(rows, np.ones_like(rows) if sizes is None else sizes, steps[:, 2])
        if self.announced:
            self._place_announced(rows, steps[:, 0])
        self.trim(full)
        return steps[:, 0]

    def _place_announced(self, rows: Ints, positions: Ints) -> None:
        hits = np.flatnonzero(np.isin(rows, list(self.announced)))
        for index in hits[np.unique(rows[hits], return_index=True)[1]]:
            for change, kind in self.announced.pop(int(rows[index])).items():
                label = np.array([[label_key(int(positions[index]), change), kind, UNPINNED]])
                self.add_labels(rows[index : index + 1], label)

    def add_labels(self, rows: Ints, labels: Ints) -> None:
        """With one revision of each stream, however many it gets."""
        if self.incidents and (listed := self.incidents.keys() & set(rows.tolist())):
            loose: dict[int, dict[int, int]] = {row: {} for row in listed}
            theirs = np.isin(rows, list(listed))
            for row, (key, kind, _) in zip(
                rows[theirs].tolist(), labels[theirs].tolist(), strict=True
            ):
                loose[row][key] = kind
            self.revise({row: self.incidents[row].with_labels(it) for row, it in loose.items()})
            rows, labels = rows[~theirs], labels[~theirs]
        order = np.lexsort([labels[:, KEY], rows])
        distinct, first = np.unique(rows[order], return_index=True)
        with self.revising(self.stretches_from(distinct, position_of(labels[order[first], KEY]))):
            full = self.put_labels(rows[order], labels[order])
        self.trim(full)

    def incidents_of(self, row: int | None) -> IncidentList:
        if row in self.incidents:
            return self.incidents[row]
        loose = {} if row is None else dict(self.log.labels[row][:, [KEY, KIND]].tolist())
        return IncidentList(loose, shifts=self.rules.shifts)

    def revise(self, revisions: Mapping[int, Revision]) -> None:
        """Gives these rows their new incidents, and the labels that follow from them."""
        firsts = [(row, it.since) for row, it in revisions.items() if it.since is not None]
        rows, since = np.array(firsts, np.int64).reshape(-1, 2).T.copy()
        kept = [self.log.labels[row][:, KEY].searchsorted(key) for row, key in firsts]
        added = [(row, *label, UNPINNED) for row, it in revisions.items() for label in it.labels]
        table = np.array(added, np.int64).reshape(-1, 4)
        with self.revising(self.stretches_from(rows, position_of(since))):
            self.incidents |= {row: it.incidents for row, it in revisions.items()}
            self.log.labels.lengths[rows] = kept
            full = self.put_labels(table[:, 0].copy(), table[:, 1:].copy())
        self.trim(full)

    def stretches_from(self, rows: Ints, positions: Ints) -> Ints:
        """All that labels from these positions on can affect."""
        since = self.log.ages(rows, positions - self.rules.lead)
        return stretches_of(rows, since, self.log.streams["counted"][rows])

    def put_labels(self, rows: Ints, labels: Ints) -> Ints:
        return self.log.labels.put(rows, labels, self.settings.history, in_order=True)

    def count_as_ended(self, rows: Ints) -> None:
        streams = self.log.streams
        self.ended += int(np.count_nonzero(streams["next"][rows[~streams["ended"][rows]]]))
        streams["ended"][rows] = True

    def take_back_end(self, rows: Ints) -> None:
        """For streams that were only idle, and have come back."""
        streams = self.log.streams
        self.uncount(rows, streams["watched"][rows])
        streams["ended"][rows] = False
        self.ended -= int(np.count_nonzero(streams["next"][rows]))

    def end(self, rows: Ints) -> None:
        self.count_as_ended(rows)
        for row in self.announced.keys() & set(rows.tolist()) if self.announced else ():
            del self.announced[row]

    @property
    def cutoff(self) -> int:
        """On the time clock, the last tick that `label_delay` no longer holds back."""
        return self.now - self._label_delay

    def countable(self, rows: Ints) -> Ints:
        """The age up to which each stream's runs may be counted now."""
        streams = self.log.streams
        everything: Ints = streams["watched"][rows] + streams["ended"][rows]
        if not self._label_delay:
            return everything
        ahead = streams["next"][rows]
        if self.rules.timed:
            limit = np.full(len(rows), self.cutoff + 1)
        else:  # an ended stream has no clock left by which to age
            limit = ahead - self._label_delay * ~streams["ended"][rows]
        ages = np.maximum(self.log.ages(rows, limit), streams["counted"][rows])
        return np.where(limit < ahead, ages, everything)

    def behind(self) -> Ints:
        """The streams that hold something not yet counted."""
        rows = np.empty(len(self.log.streams), np.int64)
        return rows[: history.find_behind(self.log.streams, rows)]

    def catch_up(self, rows: Ints | None = None, until: Ints | None = None) -> None:
        """Counts what is new in these streams; by default, in all."""
        self.check_sound()
        streams = self.log.streams
        rows = self.behind() if rows is None else rows
        until = self.countable(rows) if until is None else until
        for start in range(0, len(rows), CHUNK):
            part, ages = rows[start : start + CHUNK], until[start : start + CHUNK]
            since = streams["counted"][part]
            stretches = stretches_of(part, since, ages)
            ask_for_memory(len(part))
            with self.editing():
                streams["counted"][part] = ages
                self._count(stretches if (since < ages).all() else stretches[since < ages], 1)

    def uncount(self, rows: Ints, ages: Ints) -> None:
        """Takes back what was counted from these ages on."""
        counted = self.log.streams["counted"][rows]
        self.log.streams["counted"][rows] = np.minimum(counted, ages)
        self._count(stretches_of(rows, ages, counted)[ages < counted], -1)
        self.log.lulls[rows] = 0

    @contextmanager
    def revising(self, stretches: Ints) -> Iterator[None]:
        """Surrounds an edit to history that changes no run outside these stretches."""
        stretches = stretches[stretches[:, SINCE] < stretches[:, UNTIL]]
        with self.editing():
            forgetting.count_too_late(self.log.history, stretches, self.too_late)
            self._count(stretches, -1)
            yield
            self.log.lulls[stretches[:, ROW]] = 0
            self._count(stretches, 1)

    def _count(self, stretches: Ints, sign: int) -> None:
        sums = self.false_alarms, self.unchanged
        for part, (runs, _), bounds in self.runs_in(stretches, self.rules):
            self.tally.add(runs, sign)
            sum_false_alarms(self.log.history, self.rules.timed, part, runs, bounds, sign, *sums)
        self.count_shared(stretches, sign)
        if self.window and len(stretches):
            for tally, recent in self.window.split(self.log, stretches, self.cutoff, self.now):
                for _, (runs, _), _ in self.runs_in(recent, self.rules):
                    tally.add(runs, sign)

    def count_shared(self, stretches: Ints, sign: int) -> None:
        if self.shared is not None:
            for _, (runs, _), _ in self.runs_in(stretches, self.rules._replace(shared=True)):
                self.shared.add(runs, sign)

    def runs_in(
        self, stretches: Ints, rules: RunRules, with_places: bool = False
    ) -> Iterator[tuple[Ints, Written, Ints]]:
        """`differences`, in pieces that fit the processor's cache. Each overwrites the last."""
        bounds = np.empty((len(stretches), 2), np.int64)
        normals = np.zeros(self.log.detectors, np.int64) if rules.lead else None
        out = _room(2**15, with_places)
        while len(stretches):
            if done := differences(self.log.history, rules, stretches, out, bounds, normals):
                count = bounds[done - 1, 1]
                yield stretches[:done], Written(out.keys[:count], out.places[:count]), bounds[:done]
                stretches = stretches[done:]
            else:
                out = _room(4 * len(out.keys), with_places)

    @contextmanager
    def remembering(self, rows: Iterable[int]) -> Iterator[None]:
        """Nothing is forgotten in this block, and these rows keep the floors that they have now."""
        try:
            self.floors, self._overfull = {row: self.floor(row) for row in rows}, [NO_TICKS]
            yield
        finally:
            self.floors = None
        self.trim(np.concatenate(self._overfull))

    def floor(self, row: int) -> int:
        """The age before which a label would be of no use, and is refused.

        That is where the stream has forgotten all; or where every detector has forgotten its
        signals, unless the samples are kept for another. Lists are trimmed only now and then, so
        this first trims the signals: what a label reaches must not depend on when that last was.
        """
        if self.floors is not None:
            return self.floors.get(row, 0)
        most, lowest = forgetting.survey_signals(self.log.history, row)
        if most > self.settings.history:
            self.catch_up(np.array([row]))
            self._forget_signals(row)
            _, lowest = forgetting.survey_signals(self.log.history, row)
        if lowest and not self.log.streams["serial"][row]:
            return max(lowest, self._stream_floor(row))
        return self._stream_floor(row)

    def _stream_floor(self, row: int) -> int:
        age = forgetting.oldest_revisable(self.log.history, row, self.settings.history)
        if age:
            age = min(age, self._never_forgotten(row))
        return max(age, int(self.log.streams["floor"][row]))

    def _never_forgotten(self, row: int) -> int:
        """The age from which all is needed: for `label_delay`, or a label at the next sample."""
        age = int(self.log.streams["watched"][row])
        if self.rules.lead:
            age = self.log.age(row, self.log.streams["next"][row] - self.rules.lead)
        if self._label_delay:
            age = min(age, int(self.countable(np.array([row]))[0]))
        return age

    def trim(self, rows: Ints) -> None:
        if len(rows) and self.floors is not None:
            self._overfull.append(rows)
        elif len(rows):
            self.catch_up(rows := np.unique(rows))
            floors = np.array([self._stream_floor(row) for row in rows.tolist()])
            with self.editing():
                forgetting.forget_before(self.log.history, self.rules, rows, floors)
                for row in rows.tolist():
                    self._forget_signals(row)
                    self._forget_incidents(row)

    def _forget_signals(self, row: int) -> None:
        keep, edge = self.settings.history, self._never_forgotten(row)
        forgetting.forget_old_signals(self.log.history, self.rules, row, keep, edge)

    def _forget_incidents(self, row: int) -> None:
        if row in self.incidents and self.log.streams["floor"][row] and len(self.log.labels[row]):
            oldest = position_of(self.log.labels[row].item(0, KEY))
            self.incidents[row] = self.incidents[row].since(oldest)

    def release(self, rows: Ints) -> None:
        """Lets go of ended streams. Their runs stay counted, and their rows can be used again."""
        self.catch_up(rows, self.log.streams["watched"][rows] + 1)
        self.unended += history.count_unsettled(self.log.history, rows)[2]
        for row in self.incidents.keys() & set(rows.tolist()) if self.incidents else ():
            del self.incidents[row]
        self.false_alarms[rows] = 0
        self.log.clear(rows)
        if self.window:
            self.window.marks.lengths[rows] = 0


def ask_for_memory(items: int) -> None:
    """Where memory is capped, runs out now, and not halfway through an edit of so many items."""
    if items > 1000:
        np.empty(2**10 * items, np.uint8)  # never touched, so it costs next to nothing


def _room(runs: int, with_places: bool) -> Written:
    return Written(np.empty(runs, np.int64), np.empty((runs * with_places, 3), np.int64))
