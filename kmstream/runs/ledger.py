"""Keeps the counts of runs in step with the streams' histories.

Logging a sample only moves its stream's clock. Runs are counted in bulk, when someone reads them
or history is about to be forgotten. An edit to the past takes back the runs of the stretch that it
reaches, and counts them again.

Every change is made inside `editing`. Whatever can be refused, or needs much memory, comes first.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kmstream.compiled import Bools, Ints
from kmstream.runs import forgetting, history
from kmstream.runs.clock import TICKS_PER_MICROSECOND, length_ticks
from kmstream.runs.history import KEY, KIND, UNPINNED, Watching, label_key, position_of
from kmstream.runs.incidents import IncidentList, Revision
from kmstream.runs.interrupts import uninterrupted
from kmstream.runs.log import Log, Signals
from kmstream.runs.ragged import Ragged, grown
from kmstream.runs.rules import RunRules, Written, rules_of
from kmstream.runs.settings import Settings
from kmstream.runs.shared import Move, SharedIncident, SharedIncidents, alike
from kmstream.runs.stretches import (
    ROW,
    SINCE,
    UNTIL,
    stretches_of,
    sum_false_alarms,
    write_differences,
)
from kmstream.runs.tally import STEPS, RecentWindow, Tally

NO_TICKS = np.zeros(0, np.int64)
NO_STOPS = np.zeros(0, bool)
CHUNK = 2**16  # samples or streams at a time, so that the arrays between the steps stay in cache


class Ledger:
    def __init__(self, settings: Settings, detectors: int) -> None:
        self.log = Log(detectors)
        self.tally = Tally()
        # If some detectors have missed samples, this counts only what they all watched.
        self.shared: Tally | None = None
        self.window: RecentWindow | None = None
        self.joined_step = 0  # the window's step when the shared tally began
        # For each detector, this lists `watched` at each time that it joined or left.
        self.attendance = [[0] for _ in range(detectors)]
        # For each detector, this counts the edits that reached among its forgotten signals.
        self.too_late = np.zeros(detectors, np.int64)
        # The LB baseline needs the count and the summed duration of false alarms: by row and
        # detector, and by group and detector for the streams without a change.
        self.false_alarms = np.zeros((0, detectors, 2), np.int64)
        self.unchanged = np.zeros((1, detectors, 2), np.int64)

        self.groups: list[str] = []  # numbered from 1
        self.kinds: list[str] = []  # numbered from 2, with "" for a number that is free again
        self.incidents: dict[int, IncidentList] = {}  # of the rows that have had one
        self.shared_incidents = SharedIncidents(self.log, RunRules())
        self.announced: dict[int, dict[bool, int]] = {}  # labels that wait for a row's next sample

        self.samples = self.missing = self.dropped = self.ended = self.now = 0
        self.taken = self.serials = 0  # how many samples, and how many streams, have been numbered
        self.watched = 0  # ticks, over all the streams that there ever were
        self.unended = 0.0  # ticks in incidents with no end, of the streams that were released

        self._damage: str | None = None  # the name of the error that cut an edit short
        self._held_floors: dict[int, int] | None = None  # see `holding_history`
        self._overfull: list[Ints] = []  # the rows to trim when history is no longer held
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        """Counts by these settings from now on."""
        timed = settings.timed
        self.settings, self.rules = settings, rules_of(settings)
        self.max_gap = length_ticks(settings.max_gap or 0, timed)
        skip = length_ticks(settings.skip, timed) if settings.running else 0
        self.watching = Watching(self.max_gap, skip, bridges=timed)
        self._label_delay = length_ticks(settings.label_delay or 0, timed)
        length = length_ticks(settings.window or 0, timed)
        if not length:
            self.window = None
        elif not self.window or self.window.length != length:
            self.window = RecentWindow(length, timed)
            self.window.begin(self.samples, self.log.streams["watched"])

    @property
    def rules(self) -> RunRules:
        return self.shared_incidents.rules

    @rules.setter
    def rules(self, rules: RunRules) -> None:
        self.shared_incidents.follow(rules)

    def tallies(self, recent: bool) -> tuple[Tally, Tally | None]:
        """Gives the tally, or the window's, and the shared one. Both have the shared incidents."""
        window, incidents = self.window if recent else None, self.shared_incidents
        tally, shared = window.total(self.cutoff) if window else self.tally, self.shared
        steps = window.live_steps(self.cutoff) if window else range(0)
        if window and self.joined_step < steps.start:
            shared = None  # All the detectors have watched the whole window.
        if not incidents:
            return tally, shared
        incidents.refresh()
        distinct = incidents.distinct()
        if window:
            earlier = incidents.runs_before(distinct, window, steps.start)
            runs = np.append(incidents.runs_before(distinct, window, steps.stop), ~earlier)
        else:
            runs = incidents.runs(distinct)
        if shared:
            shared = shared.plus(incidents.runs(one for one in distinct if one.seen_by_all))
        return tally.plus(runs), shared

    # Staying sound

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Ctrl-C waits for this block. If the block fails, no kernel sees the ledger again."""
        self.check_sound()
        with uninterrupted():
            try:
                yield
            except BaseException as error:
                self.give_up(error)
                raise

    def give_up(self, error: BaseException) -> None:
        """Refuses all further use, because this error has left the counts half updated."""
        self._damage = type(error).__name__

    def check_sound(self) -> None:
        if self._damage:
            raise RuntimeError(
                f"{self._damage} left this monitor's counts half updated; load its last checkpoint"
            )

    # Streams

    def reserve(self, rows: int) -> None:
        """Makes room for so many rows. Either every array grows, or none does."""
        before = len(self.log.streams)
        if rows > before:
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
        """Gives each stream's serial, and numbers the streams that have none yet."""
        serials: Ints = self.log.streams["serial"][rows]
        if serials.all():
            return serials
        new = np.unique(rows[serials == 0])
        self.serials += len(new)
        self.log.streams["serial"][new] = self.serials - np.arange(len(new))[::-1]
        return self.serials_of(rows)

    def count_as_ended(self, rows: Ints) -> None:
        streams = self.log.streams
        self.ended += int(np.count_nonzero(streams["next"][rows[~streams["ended"][rows]]]))
        streams["ended"][rows] = True

    def take_back_end(self, rows: Ints) -> None:
        """Goes on with streams that were only idle."""
        streams = self.log.streams
        self.uncount(rows, streams["watched"][rows])
        streams["ended"][rows] = False
        self.ended -= int(np.count_nonzero(streams["next"][rows]))
        self.enrol(rows)

    def end(self, rows: Ints) -> None:
        _drop_rows(self.announced, rows)
        if self.watching.bridges:
            self._close_last_outages(rows)
        self.count_as_ended(rows)

    def _close_last_outages(self, rows: Ints) -> None:
        """Watches one more tick of each stream that ends in an outage, so that faults in it count.

        Only missing samples can show such an outage.
        """
        streams = self.log.streams
        watched, ahead = streams["watched"][rows], streams["next"][rows]
        is_due = (ahead - streams["unwatched"][rows] - watched > self.max_gap) & (watched > 0)
        is_due &= ~streams["ended"][rows]
        rows, ahead = rows[is_due], ahead[is_due]
        stopped = ~streams["is_running"][rows] if self.settings.running else NO_STOPS
        no_signals = NO_TICKS, NO_TICKS, NO_TICKS
        self._append(
            rows, np.ones(len(rows), bool), stopped, ahead, self.watching, no_signals, None
        )

    def release(self, rows: Ints) -> None:
        """Lets go of ended streams. Their runs stay counted, and their rows can be used again."""
        self.catch_up(rows, self.log.streams["watched"][rows] + 1)
        self.unended += history.count_unsettled(self.log.history, rows)[2]
        self.shared_incidents.release(rows)
        _drop_rows(self.incidents, rows)
        self.false_alarms[rows] = 0
        self.log.clear(rows)
        if self.window:
            self.window.marks.lengths[rows] = 0

    def excerpt(self, rows: Sequence[int], external: Sequence[int]) -> "Ledger":
        """Copies all that decides whether an edit to these rows is refused, numbered from 0.

        Only the `external` detectors keep their signals. The copy has counted nothing, and it
        holds its history for good.
        """
        source, chosen = self.log, np.array(rows, np.int64)
        copy = Ledger(self.settings, source.detectors)
        copy.groups, copy.kinds, copy.now = list(self.groups), list(self.kinds), self.now
        copy.watching = self.watching
        copy.unchanged = np.zeros_like(self.unchanged)
        copy._held_floors = dict(enumerate(map(self.trim_to_floor, rows)))
        for new_row, row in enumerate(rows):
            if row in self.announced:
                copy.announced[new_row] = dict(self.announced[row])
            if row in self.incidents:
                copy.incidents[new_row] = self.incidents[row]
        copy.reserve(len(rows))
        log = copy.log
        log.absent = source.absent
        log.streams[:], log.latest[:] = source.streams[chosen], source.latest[chosen]
        log.streams["counted"] = 0
        log.spans = Ragged(*source.spans.packed(chosen))
        log.labels = Ragged(*source.labels.packed(chosen))
        if external:
            kept = np.tile(np.isin(np.arange(source.detectors), external), len(rows))
            lengths = np.zeros(len(kept), np.int64)
            lengths[kept], signals = source.signals.packed(source.signal_lists(chosen)[kept])
            log.signals = Ragged(lengths, signals)
        return copy

    # Samples

    def add_samples(
        self, rows: Ints, present: Bools, ticks: Ints, signals: Signals, stopped: Bools = NO_STOPS
    ) -> Ints:
        """Returns each sample's position. `stopped` is needed only with the setting `running`."""
        with self.editing():
            self.samples += len(rows)
            self.missing += len(rows) - int(np.count_nonzero(present))
            return self._append(rows, present, stopped, ticks, self.watching, signals, None)

    def add_stretches(self, row: int, ends: Ints, present: Bools, signals: Signals) -> None:
        """Moves a stream through each of `ends`. The ticks up to one were all watched, or none."""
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
            rows = np.full(len(ends), row)
            self._append(rows, present, NO_STOPS, ends, Watching(max_gap=-1), signals, sizes)

    def reset_latest(self, rows: Ints) -> None:
        """Forgets the times of samples that were admitted, but never added."""
        if self.rules.timed:
            last = np.maximum(self.log.streams["next"][rows] - 1, 0)
            self.log.latest[rows] = last - last % TICKS_PER_MICROSECOND

    def _append(
        self,
        rows: Ints,
        present: Bools,
        stopped: Bools,
        ticks: Ints,
        watching: Watching,
        signals: Signals,
        sizes: Ints | None,
    ) -> Ints:
        if not len(rows):
            return rows
        now, keep = np.array([self.now]), self.settings.history
        steps, watched, full = self.log.append(
            rows, present, stopped, ticks, watching, now, signals, keep
        )
        positions, ages = steps[:, 0], steps[:, 2]
        self.watched += watched
        if self.rules.timed:
            self.now = now.item()
        elif self.window:
            self.window.note(rows, np.ones_like(rows) if sizes is None else sizes, ages)
        if self.shared_incidents:
            self.enrol(rows[(steps[:, 1] == 0) & (ages > 0)])
        if self.announced:
            self._place_announced(rows, positions)
        self.trim(full)
        return positions

    def _place_announced(self, rows: Ints, positions: Ints) -> None:
        awaited = np.flatnonzero(np.isin(rows, list(self.announced)))
        for index in awaited[np.unique(rows[awaited], return_index=True)[1]]:
            for change, kind in self.announced.pop(int(rows[index])).items():
                label = np.array([[label_key(int(positions[index]), change), kind, UNPINNED]])
                self.add_labels(rows[index : index + 1], label)

    # Labels

    def add_labels(self, rows: Ints, labels: Ints) -> None:
        """Revises each stream once, however many labels it gets."""
        if self.incidents and (with_incidents := self.incidents.keys() & set(rows.tolist())):
            chosen = np.isin(rows, list(with_incidents))
            self._add_among_incidents(rows[chosen], labels[chosen])
            rows, labels = rows[~chosen], labels[~chosen]
        order = np.lexsort([labels[:, KEY], rows])
        distinct, first = np.unique(rows[order], return_index=True)
        with self.revising(self.stretches_from(distinct, position_of(labels[order[first], KEY]))):
            full = self.put_labels(rows[order], labels[order])
        self.trim(full)

    def _add_among_incidents(self, rows: Ints, labels: Ints) -> None:
        added: dict[int, dict[int, int]] = {}
        for row, (key, kind, _) in zip(rows.tolist(), labels.tolist(), strict=True):
            added.setdefault(row, {})[key] = kind
        self.revise({row: self.incidents[row].with_labels(kinds) for row, kinds in added.items()})

    def put_labels(self, rows: Ints, labels: Ints) -> Ints:
        """Only logs them, so the caller must be `revising`. Returns the rows to trim."""
        return self.log.labels.put(rows, labels, self.settings.history, in_order=True)

    def incidents_of(self, row: int | None) -> IncidentList:
        if row in self.incidents:
            return self.incidents[row]
        loose = {} if row is None else dict(self.log.labels[row][:, [KEY, KIND]].tolist())
        return IncidentList(loose, shifts=self.rules.shifts)

    def revise(self, revisions: Mapping[int, Revision]) -> None:
        """Gives these rows their new incidents, and the labels that follow from them."""
        firsts, kept, added = [], [], []
        for row, revision in revisions.items():
            if revision.since is not None:
                firsts.append((row, revision.since))
                kept.append(self.log.labels[row][:, KEY].searchsorted(revision.since))
                added += [(row, key, kind, UNPINNED) for key, kind in revision.labels]
        rows, since = np.array(firsts, np.int64).reshape(-1, 2).T.copy()
        table = np.array(added, np.int64).reshape(-1, 4)
        with self.revising(self.stretches_from(rows, position_of(since))):
            self.incidents |= {row: revision.incidents for row, revision in revisions.items()}
            self.log.labels.lengths[rows] = kept
            full = self.put_labels(table[:, 0].copy(), table[:, 1:].copy())
        self.trim(full)

    # Shared incidents

    def put_shared(self, changed: Mapping[str, SharedIncident | None]) -> None:
        """Adds or replaces these incidents by their ids, and withdraws those that are None."""
        shared, started, moves = self.shared_incidents, self.log.started(), list[Move]()
        for id_, new in changed.items():
            old = shared.by_id.pop(id_, None)
            if new:
                shared.by_id[id_] = new
            if old and new and old.extent == new.extent:  # Some members may have forgotten it.
                rows = [row for row in old.rows.tolist() if id_ in self.incidents[row].shared]
                moves.append(Move(np.array(rows, np.int64), id_, new.logged))
                continue
            if old:
                moves.append(Move(old.rows, id_, None))
            if new:
                new.rows = shared.members_among(new, started)
                new.seen_by_all &= shared.had_all_joined(new)
                moves.append(Move(new.rows, id_, new.logged))
        self._move(moves)

    def enrol(self, rows: Ints) -> None:
        """Decides anew which shared incidents these streams are in."""
        if self.shared_incidents and len(rows):
            self._move(self.shared_incidents.enrol(np.unique(rows)))

    def _move(self, moves: Sequence[Move]) -> None:
        """Streams with the same incidents hold one list, so a fleet costs little more than one."""
        blank, revisions = self.incidents_of(None), dict[int, Revision]()
        for rows, changes in alike(moves):
            made: dict[int, tuple[IncidentList, Revision]] = {}  # by the old list's identity
            for row, labels in zip(rows.tolist(), self.log.labels.lengths[rows], strict=True):
                old = self.incidents_of(row) if labels else self.incidents.get(row, blank)
                if id(old) not in made:
                    made[id(old)] = old, old.revised(old.with_shared(changes))
                _, revisions[row] = made[id(old)]
        if revisions:
            self.revise(revisions)

    def stretches_from(self, rows: Ints, positions: Ints) -> Ints:
        """Gives all that labels from these positions on can affect."""
        since = self.log.ages(rows, positions - self.rules.lead)
        return stretches_of(rows, since, self.log.streams["counted"][rows])

    # Counting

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

    @property
    def cutoff(self) -> int:
        """On the time clock, the last tick that `label_delay` no longer holds back."""
        return self.now - self._label_delay

    def countable(self, rows: Ints) -> Ints:
        """Gives the age up to which each stream's runs may be counted now."""
        streams = self.log.streams
        everything: Ints = streams["watched"][rows] + streams["ended"][rows]
        if not self._label_delay:
            return everything
        ahead = streams["next"][rows]
        if self.rules.timed:
            limit = np.full(len(rows), self.cutoff + 1)
        else:  # an ended stream gets no more samples, so nothing in it could grow old enough
            limit = np.where(streams["ended"][rows], ahead, ahead - self._label_delay)
        ages = np.maximum(self.log.ages(rows, limit), streams["counted"][rows])
        return np.where(limit < ahead, ages, everything)

    def behind(self) -> Ints:
        """Gives the streams that hold something not yet counted."""
        rows = np.empty(len(self.log.streams), np.int64)
        return rows[: history.find_behind(self.log.streams, rows)]

    def catch_up(self, rows: Ints | None = None, until: Ints | None = None) -> None:
        """Counts what is new in these streams, or by default in all."""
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

    def _count(self, stretches: Ints, sign: int) -> None:
        sums = self.false_alarms, self.unchanged
        if self.shared_incidents:
            self.shared_incidents.touch(stretches[:, ROW], stretches[:, SINCE])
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
        """Yields `differences` in pieces that fit the processor's cache, and that share memory."""
        bounds = np.empty((len(stretches), 2), np.int64)
        normals = np.zeros(self.log.detectors, np.int64) if rules.lead else None
        out = _room(2**15, with_places)
        while len(stretches):
            if done := write_differences(self.log.history, rules, stretches, out, bounds, normals):
                count = bounds[done - 1, 1]
                yield stretches[:done], Written(out.keys[:count], out.places[:count]), bounds[:done]
                stretches = stretches[done:]
            else:
                out = _room(4 * len(out.keys), with_places)

    # Forgetting

    @contextmanager
    def holding_history(self, rows: Iterable[int]) -> Iterator[None]:
        """Nothing is forgotten in this block, and these rows keep the floors that they have now."""
        try:
            self._overfull = [NO_TICKS]
            self._held_floors = {row: self.trim_to_floor(row) for row in rows}
            yield
        finally:
            self._held_floors = None
        self.trim(np.concatenate(self._overfull))

    @property
    def holds_history(self) -> bool:
        return self._held_floors is not None

    def forgetful(self, rows: Ints) -> Ints:
        """Gives those of the streams that may refuse a late label. It is quick on many."""
        log, keep = self.log, self.settings.history
        signals = log.signals.lengths.reshape(-1, log.detectors)[rows].max(axis=1)
        longest = np.maximum.reduce([signals, log.labels.lengths[rows], log.spans.lengths[rows]])
        return rows.compress((longest > keep) | (log.remembered_from(rows, 0) > 0))

    def trim_to_floor(self, row: int) -> int:
        """Forgets a stream's surplus signals, and gives the age before which labels are refused.

        Signals are otherwise trimmed only now and then, and how far a label reaches must not depend
        on when that last happened. The floor is where the stream has forgotten everything. It is
        later if every detector has forgotten its signals, unless the samples are kept for another.
        """
        if self._held_floors is not None:
            return self._held_floors.get(row, 0)
        most, lowest = forgetting.survey_signals(self.log.history, row)
        if most > self.settings.history:
            self.catch_up(np.array([row]))
            self._forget_signals(row)
            _, lowest = forgetting.survey_signals(self.log.history, row)
        if lowest and not self.log.streams["serial"][row]:
            return max(lowest, self._stream_floor(row))
        return self._stream_floor(row)

    def trim(self, rows: Ints) -> None:
        """Counts these streams, and then forgets what they hold beyond `history`."""
        if not len(rows):
            return
        if self.holds_history:
            self._overfull.append(rows)
            return
        rows = np.unique(rows)
        self.catch_up(rows)
        floors = np.array([self._stream_floor(row) for row in rows.tolist()])
        with self.editing():
            self.shared_incidents.keep(rows, floors)
            forgetting.forget_before(self.log.history, self.rules, rows, floors)
            for row in rows.tolist():
                self._forget_signals(row)
                self._forget_incidents(row)

    def _stream_floor(self, row: int) -> int:
        age = forgetting.oldest_revisable(self.log.history, row, self.settings.history)
        if age:
            age = min(age, self._never_forgotten(row))
        return max(age, int(self.log.streams["floor"][row]))

    def _never_forgotten(self, row: int) -> int:
        """Gives the age from which `label_delay`, or a label at the next sample, needs it all."""
        age = int(self.log.streams["watched"][row])
        if self.rules.lead:
            age = self.log.age(row, self.log.streams["next"][row] - self.rules.lead)
        if self._label_delay:
            age = min(age, int(self.countable(np.array([row]))[0]))
        return age

    def _forget_signals(self, row: int) -> None:
        keep, edge = self.settings.history, self._never_forgotten(row)
        with self.shared_incidents.keeping_signals(row):
            forgetting.forget_old_signals(self.log.history, self.rules, row, keep, edge)

    def _forget_incidents(self, row: int) -> None:
        if row in self.incidents and self.log.streams["floor"][row] and len(self.log.labels[row]):
            oldest = position_of(self.log.labels[row].item(0, KEY))
            self.incidents[row] = self.incidents[row].since(oldest)


def ask_for_memory(items: int) -> None:
    """Where memory is capped, runs out now, and not halfway through an edit of so many items."""
    if items > 1000:
        np.empty(2**10 * items, np.uint8)  # it is never touched, so it costs next to nothing


def _drop_rows(by_row: dict[int, Any], rows: Ints) -> None:
    if by_row:
        for row in by_row.keys() & set(rows.tolist()):
            del by_row[row]


def _room(runs: int, with_places: bool) -> Written:
    places = runs if with_places else 0
    return Written(np.empty(runs, np.int64), np.empty((places, 3), np.int64))
