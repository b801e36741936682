"""A mixed batch of samples and edits, which is applied whole or not at all.

Detectors cannot be taken back, but no refusal depends on them: nothing is forgotten during a batch,
so what `history` reaches at its start, it reaches throughout. The batch is therefore rehearsed
first, by the same code, on a copy of the streams that it edits. That copy has no detectors.

A shared incident counts the same whenever it comes, so those are checked first and applied last.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np

from kmstream.compiled import Ints
from kmstream.detectors.readings import Readings, is_blank
from kmstream.monitor.edits import ENDINGS, WITH_KIND, Edit, Editor, likeness
from kmstream.monitor.feeding import Alarms, Fed, Feeder
from kmstream.monitor.rows import Name, checked_name
from kmstream.monitor.samples import (
    AnyColumn,
    SampleColumns,
    read_names,
    read_samples,
    sample,
    unpacked,
)
from kmstream.monitor.shared import SharedDraft, is_shared
from kmstream.monitor.streams import Streams
from kmstream.runs.edits import LimitError, kind_number, make_room_for_kinds
from kmstream.runs.ledger import CHUNK, ask_for_memory


@dataclass(frozen=True)
class Batch:
    """Samples in columns, as for `update_many`, and the edits among them, in their order."""

    streams: Name | AnyColumn = ()
    values: AnyColumn = ()
    times: AnyColumn | None = None
    indices: AnyColumn | None = None
    edits: Sequence[Edit] = ()

    def part(self, samples: slice, edits: slice) -> "Batch":
        return Batch(
            self.streams if isinstance(self.streams, str | int) else self.streams[samples],
            self.values[samples],
            None if self.times is None else self.times[samples],
            None if self.indices is None else self.indices[samples],
            [edit._replace(after=edit.after - samples.start) for edit in self.edits[edits]],
        )

    def stream(self, sample: int) -> Name:
        return self.streams if isinstance(self.streams, str | int) else self.streams[sample]


class Applied(NamedTuple):
    alarms: Alarms
    dropped: Ints  # the samples whose times or indices did not fit their streams
    places: dict[int, float]  # of the `own` edits, by number; one whose sample was dropped has none
    incidents: Sequence[str] = ()  # the ids of those that the batch marked
    misdated: Sequence[Name] = ()  # streams whose last sample from before was dropped for its time


class RowError(ValueError):
    """Nothing was applied, because of the batch's `sample` or `edit` of this number."""

    def __init__(self, cause: Exception, sample: int | None = None, edit: int | None = None):
        super().__init__(cause, sample, edit)
        self.cause, self.sample, self.edit = cause.with_traceback(None), sample, edit

    def __str__(self) -> str:
        row = f"edit {self.edit}" if self.sample is None else f"sample {self.sample}"
        return f"{row}: {self.cause}"


class _Phase(NamedTuple):
    """First some samples, and then some edits. Each goes by its number in the batch."""

    samples: Ints
    edits: dict[int, Edit]


class Transaction:
    """One batch on its way into the streams. `believe` is as for the `Editor` and the `Feeder`.

    It takes the lock for each step. A caller that wants no reader between them holds it throughout.
    """

    def __init__(
        self, streams: Streams, feeder: Feeder, batch: Batch, max_streams: int | None, believe: bool
    ) -> None:
        self._streams, self._feeder, self._lock = streams, feeder, streams.lock
        self._batch, self._max_streams, self._believe = batch, max_streams, believe
        self._samples = self._checked_samples()

    def check(self) -> None:
        with self._rehearsed():
            pass

    def apply(self) -> Applied:
        streams, samples = self._streams, self._samples
        if self._batch.edits:
            # The rehearsal has judged the labels' places, so they are not doubted again.
            editor = Editor(streams, believe=True)
            with self._rehearsed() as (phases, shared, shared_ids):
                fed, places, ids = self._play(phases, streams, self._feeder, editor)
                if shared:
                    with self._lock:
                        shared.commit()
                    ids = self._in_order(ids, shared_ids, places)
            with self._lock:
                streams.forget_old()
        else:
            fed, places, ids = self._feeder.feed(samples, self._open(), self._believe), {}, []
        misdated = []
        if rows := set(fed.misdated):
            names = dict.fromkeys(samples.names)
            misdated = [name for name in names if streams.rows.current(name) in rows]
        return Applied(self._feeder.alarms(fed), np.concatenate(fed.dropped), places, ids, misdated)

    def _checked_samples(self) -> SampleColumns:
        batch, timed = self._batch, self._streams.settings.timed
        try:
            samples = read_samples(batch.streams, batch.values, batch.times, batch.indices, timed)
            self._feeder.check(samples)
            if not set(map(type, samples.names)) <= {str, int}:
                samples = samples._replace(names=list(map(checked_name, samples.names)))
        except (ValueError, TypeError):
            self._blame_a_sample()
            raise
        return samples

    def _blame_a_sample(self) -> None:
        """Raises a RowError for the first sample at fault, unless no single sample is."""
        batch, streams = self._batch, self._streams
        values = batch.values if isinstance(batch.values, list | tuple) else unpacked(batch.values)
        if isinstance(values, Readings):
            values = values.dicts()
        names, codes = read_names(batch.streams, len(values))
        given_places = batch.times if streams.settings.timed else batch.indices
        places = iter(() if given_places is None else _elements(given_places))
        # Detectors refuse a sample only for its shape, so each stream's shapes are tried once.
        tried: set[tuple[Name, object]] = set()
        firsts: dict[Name, object] = {}
        for index, value in enumerate(values):
            try:
                name = checked_name(names[index if codes is None else codes[index]])
                streams.tick(next(places, 0))
                x = sample(value)
                if x is None or (name, shape := _shape(value, x)) in tried:
                    continue
                tried.add((name, shape))
                rows = partial(streams.rows.expected, [name, name])
                self._feeder.check_values([firsts.setdefault(name, x), x], rows)
            except (ValueError, TypeError) as error:
                raise RowError(error, sample=index) from None

    @contextmanager
    def _rehearsed(self) -> Iterator[tuple[list[_Phase], SharedDraft | None, dict[int, str]]]:
        """Gives phases and a draft that cannot be refused inside the block, and the draft's ids."""
        with ExitStack() as held:
            with self._lock:
                ledger, edits = self._streams.flush(), self._needed_edits()
                kinds = {edit.name for edit in edits.values() if edit.verb in WITH_KIND}
                make_room_for_kinds(ledger, {kind for kind in kinds if isinstance(kind, str)})
                shared, ids = self._draft_shared(edits)
                phases = _Phases(self._samples, edits)
                names = dict.fromkeys(
                    edit.stream for edit in edits.values() if edit.verb not in ENDINGS
                )
                rows = [row for name in names for row in self._streams.rows.all_named(name)]
                held.enter_context(ledger.holding_history(rows))
                opened = self._rehearse(phases, names, shared) if names else set()
                self._check_room(opened, edits)
            ask_for_memory(min(len(self._samples.values), CHUNK) + len(edits))
            try:
                yield phases.all, shared, ids
            except MemoryError as error:
                ledger.give_up(error)  # or half the batch would pass for all of it
                raise
            except RowError as error:  # some has been applied, so it must not pass for bad input
                raise RuntimeError(f"a batch failed after it had been checked: {error}") from error
            with self._lock:
                held.close()

    def _needed_edits(self) -> dict[int, Edit]:
        """Many senders repeat the group with every sample. Those repeats change nothing."""
        needed: dict[int, Edit] = {}
        groups: dict[Name, str | None] = {}
        for number, edit in enumerate(self._batch.edits):
            stream = edit.stream
            if is_shared(stream):
                needed[number] = edit
                continue
            if type(stream) is not str:
                try:
                    checked_name(stream)
                except TypeError as error:
                    raise RowError(error, edit=number) from None
            if edit.verb == "group":
                if stream not in groups:
                    groups[stream] = self._streams.group(stream)
                if edit.name and edit.name == groups[stream]:
                    continue
                groups[stream] = edit.name
            elif edit.verb == "end":
                groups[stream] = None
            needed[number] = edit
        return needed

    def _draft_shared(self, edits: dict[int, Edit]) -> tuple[SharedDraft | None, dict[int, str]]:
        """Takes the edits of shared incidents out of `edits`. Also gives their ids, by number."""
        numbers = [number for number, edit in edits.items() if is_shared(edit.stream)]
        if not numbers:
            return None, {}
        latest = int(self._samples.ticks.max(initial=0))
        draft, editor = SharedDraft(self._streams, self._believe, latest), Editor(self._streams)
        ids: dict[int, str] = {}
        for number in numbers:
            try:
                ids.update((number, id_) for id_ in editor.draft_shared(draft, edits.pop(number)))
            except (ValueError, TypeError) as error:
                raise RowError(error, edit=number) from None
        return draft, ids

    def _in_order(
        self, own: list[str], shared: dict[int, str], placed: Collection[int]
    ) -> list[str]:
        """Puts the ids of both sorts of incident in the order of their edits."""
        rest = iter(own)
        return [
            shared.get(number) or next(rest)
            for number, edit in enumerate(self._batch.edits)
            if edit.verb == "incident" and (not edit.own or number in placed)
        ]

    def _rehearse(
        self, phases: "_Phases", names: Collection[Name], shared: SharedDraft | None
    ) -> set[Name]:
        """Returns those of the names whose streams would open, or are open already."""
        copy = self._streams.excerpt(names)
        known = copy.rows.size
        for kind in shared.kinds if shared else ():
            kind_number(copy.ledger, kind)
        scope_of = (shared or self._streams.ledger.shared_incidents).scope_of
        editor = Editor(copy, self._believe, scope_of)
        self._play(phases.concerning(names), copy, Feeder(copy), editor)
        new = {name for row, name in copy.rows.names().items() if row >= known}
        return new | copy.rows.open.keys()  # an idle stream may have come back

    def _open(self) -> Ints:
        """In a large fleet, looking the names up is much of the work, so it is done only once."""
        with self._lock:
            with suppress(KeyError):
                return self._streams.rows.scattered_rows(self._samples.names)
            self._check_room(set(), {})
            return self._streams.open_many(self._samples.names)

    def _check_room(self, opened: set[Name], edits: dict[int, Edit]) -> None:
        """`opened` has the streams that the edits would leave open, or open for a while."""
        if self._max_streams is None:
            return
        samples, rows = self._samples, self._streams.rows
        room = max(self._max_streams - len(rows.open), 0)
        if len(samples.names) + len(opened) <= room:
            return
        by_edits = [edit.stream for edit in edits.values() if edit.stream in opened]
        new = rows.unknown(samples.names + by_edits)
        if len(new) > room:
            name = new[room]
            error = LimitError(f"at most {self._max_streams:,} streams can be open (max_streams)")
            if name in samples.names:
                raise RowError(error, sample=samples.first_of(name))
            raise RowError(error, edit=min(n for n, edit in edits.items() if edit.stream == name))

    def _play(
        self, phases: Iterable[_Phase], streams: Streams, feeder: Feeder, editor: Editor
    ) -> tuple[Fed, dict[int, float], list[str]]:
        """Also gives the places of the `own` edits, and the ids of the incidents."""
        fed, dropped, places, ids = Fed.nothing(), set[int](), dict[int, float](), list[str]()
        for indices, edits in phases:
            if len(indices):
                part = feeder.feed(self._samples.take(indices), believe=self._believe)
                for alarms in part.alarms:
                    alarms[0] = indices[alarms[0]]
                late = indices[np.concatenate(part.dropped)]
                dropped.update(late.tolist())
                fed.alarms.extend(part.alarms)
                fed.dropped.append(late)
                fed.misdated.extend(part.misdated)
            with streams.lock:
                placed = []
                for number, edit in edits.items():
                    if not edit.own:
                        placed.append((number, edit))
                    elif edit.after - 1 not in dropped:
                        places[number] = _last_place(streams, edit.stream)
                        placed.append((number, edit._replace(at=places[number], which="latest")))
                ids += _commit_in_order(editor, placed)
        return fed, places, ids


def _commit_in_order(editor: Editor, edits: list[tuple[int, Edit]]) -> list[str]:
    """Takes edits with their numbers, and returns the ids of the incidents that they mark."""
    ids: list[str] = []
    for _, neighbours in groupby(edits, lambda numbered: likeness(numbered[1])):
        alike = dict(neighbours)
        if commit := editor.prepare_together(list(alike.values())):
            ids += commit() or []
            continue
        for number, edit in alike.items():
            try:
                commit = editor.prepare(edit)
            except (ValueError, TypeError) as error:
                raise RowError(error, edit=number) from None
            ids += commit() or []
    return ids


def _last_place(streams: Streams, name: Name) -> float:
    position = streams.position(name) or 0
    return position if streams.settings.timed else position - 1


def _elements(column: AnyColumn) -> Iterable[Any]:
    return column if isinstance(column, list) else np.asarray(column)


def _shape(value: Any, x: object) -> tuple[object, ...]:
    """`x` is the sample that was read from `value`."""
    shape: tuple[object, ...] = np.size(value), type(x)
    if isinstance(x, Mapping):
        shape += tuple((key, type(part), is_blank(part)) for key, part in x.items())
    return shape


class _Phases:
    """The order in which a batch's samples and edits are taken.

    The result is that of taking its rows one by one. But an edit only has to come between the
    samples of its own stream, so the samples are cut into as few parts as that allows.
    """

    def __init__(self, samples: SampleColumns, edits: dict[int, Edit]) -> None:
        names = dict.fromkeys(edit.stream for edit in edits.values())
        self._numbers = {name: number for number, name in enumerate(names)}
        # A sample's owner is the number of its stream, or -1 if that stream has no edit.
        owners = map(self._numbers.get, samples.names, repeat(-1))
        self._owners = samples.spread(np.fromiter(owners, np.int64))
        self.all, done = [_Phase(np.arange(0), {})], 0
        for number, least, most in zip(edits, *self._bounds(edits.values()), strict=True):
            if least > done:
                self.all.append(_Phase(np.arange(done, most), {}))
                done = most
            self.all[-1].edits[number] = edits[number]
        self.all.append(_Phase(np.arange(done, len(self._owners)), {}))

    def concerning(self, names: Collection[Name]) -> Iterator[_Phase]:
        """Yields only what the edits of these streams depend on."""
        is_chosen = np.array([*(name in names for name in self._numbers), False])
        for samples, edits in self.all[:-1]:
            chosen = {number: edit for number, edit in edits.items() if edit.stream in names}
            yield _Phase(samples[is_chosen[self._owners[samples]]], chosen)

    def _bounds(self, edits: Collection[Edit]) -> tuple[list[int], list[int]]:
        """Gives the least and the most samples that can be taken before each edit."""
        count, owners = len(self._owners), self._owners
        fields = [(self._numbers[edit.stream], edit.after, edit.own) for edit in edits]
        streams, after, own = np.array(fields, np.int64).reshape(-1, 3).T
        if np.any(np.diff(after, prepend=0, append=count) < 0):
            raise ValueError(f"the edits' `after` must not fall, and must lie from 0 to {count}")
        # A key is a stream's number and then a sample's index. Each edit falls between two keys.
        edited, base = np.flatnonzero(owners >= 0), streams * (count + 1)
        keys = np.concatenate([[-1], np.sort(owners[edited] * (count + 1) + edited), [2**62]])
        following = keys.searchsorted(base + after)
        least, most = keys[following - 1] - base + 1, np.minimum(keys[following] - base, count)
        if np.any(own & (least != np.maximum(after, 1))):
            raise ValueError("an `own` edit must come just after a sample of its stream")
        return least.tolist(), np.minimum.accumulate(most[::-1])[::-1].tolist()


def sift(
    batch: Batch, apply: Callable[[Batch, int, int], object], sample_stops: Ints, edit_stops: Ints
) -> Iterator[tuple[int, RowError]]:
    """Applies a batch's messages, each whole or not at all. Yields those refused, and why.

    Each message stops after so many samples and edits. `apply` takes some messages as a batch,
    with the numbers of samples and edits before them. An attempt is at most twice as long as the
    last that worked, so the cost is linear however many messages are bad.
    """
    count = size = len(sample_stops)
    start = samples = edits = 0  # how many messages, samples and edits are done with
    while start < count:
        size = min(size, count - start)
        last = start + size - 1
        sample_stop, edit_stop = sample_stops.item(last), edit_stops.item(last)
        part = batch
        if size < count:
            part = batch.part(slice(samples, sample_stop), slice(edits, edit_stop))
        try:
            apply(part, samples, edits)
            start, size = start + size, 2 * size
        except RowError as error:
            if error.sample is not None:
                row, stops = samples + error.sample, sample_stops
                refusal = RowError(error.cause, sample=row)
            else:
                row, stops = edits + (error.edit or 0), edit_stops
                refusal = RowError(error.cause, edit=row)
            if size > 1:  # the messages before the bad one are tried again without it
                size = max(1, int(stops.searchsorted(row, "right")) - start)
                continue
            yield start, refusal
            start += 1
        samples, edits = sample_stop, edit_stop
