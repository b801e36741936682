"""One shard: a `Monitor`, fed with rows that came in any order.

The rows are put into the one order that their contents give, so the scores do not depend on how
Spark shuffled them. A bad row is counted and passed over.
"""

import pickle
import zlib
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kmstream.compiled import Ints
from kmstream.detectors.templates import Template
from kmstream.monitor import Batch, Edit, Monitor, tracker_of
from kmstream.monitor.batch import sift
from kmstream.monitor.edits import ALARMS, Verb
from kmstream.monitor.rows import Name
from kmstream.monitor.samples import Values
from kmstream.spark.frames import EXAMPLES, ONE_STREAM, UNREADABLE, Report, is_sample

WORDS = ("change", "recovery", "withdraw", *ALARMS, "end")  # Ties are applied in this order.
UNPLACED = 2**62  # An end with no `at` gets this one, which puts it after its micro-batch.

_INDEX = "a whole index from 0 to 10^12"
_TIME = "a time in the years 1600 to 2300 (a live sample, at most 5 minutes ahead)"
_NO_ROWS = pa.schema({"stream": pa.int64(), "at": pa.int64(), "value": pa.float64()}).empty_table()


class LabelRow(NamedTuple):
    stream: Name
    at: int
    sequence: int
    word: str
    name: str | None  # of the change's kind, or of the alarm's detector


class SortedSamples:
    """Samples sorted by stream, then by `at`, then by `sequence`. `chosen` indexes that order."""

    def __init__(self, rows: pa.Table) -> None:
        streams = rows["stream"].combine_chunks().dictionary_encode()
        codes = streams.indices.to_numpy().astype(np.int64)
        at = rows["at"].to_numpy()
        values = _values(rows["value"].combine_chunks())
        order = _untied_order(codes, at)
        if order is None:
            order = np.lexsort([_scrambled(values), _sequence(rows), at, codes])
        self.names: list[Name] = streams.dictionary.to_pylist()
        self.at: Ints = at[order]
        self._dictionary = streams.dictionary
        self._codes, self._values = codes[order], values[order]
        self._groups = rows["group"].take(order) if "group" in rows.column_names else None
        self._starts = np.searchsorted(self._codes, np.arange(len(self.names) + 1)).tolist()

    def parts(self) -> dict[Name, slice]:
        """Where each stream's samples lie."""
        return dict(zip(self.names, map(slice, self._starts, self._starts[1:]), strict=False))

    def name(self, index: int) -> Name:
        return self.names[int(self._codes[index])]

    def streams(self, chosen: Ints) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(self._codes[chosen], self._dictionary, safe=False)

    def values(self, chosen: Ints) -> Values:
        values = self._values[chosen]
        return values.tolist() if values.dtype == object else values

    def groups(self, chosen: Ints) -> dict[Name, str]:
        """Each stream's last group."""
        if self._groups is None:
            return {}
        chosen = chosen[self._groups.take(chosen).is_valid().to_numpy()]
        lasts = chosen[np.diff(self._codes[chosen], append=-1) != 0]
        groups = self._groups.take(lasts).to_pylist()
        return dict(zip(self.streams(lasts).to_pylist(), groups, strict=True))


@dataclass
class Round:
    """The rows for one life of each name, which the monitor can take as one batch."""

    labels: list[LabelRow] = field(default_factory=list)
    samples: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    alarms: list[LabelRow] = field(default_factory=list)
    ends: list[LabelRow] = field(default_factory=list)


@dataclass
class Lives:
    """Tells which life of a stream's name each row belongs to.

    An end's `at` is its stream's last sample, and the end waits until the stream has got there.
    Times tell the lives of one name apart. Indices cannot, so on the sample clock a name has one
    life. An outside alarm waits for its stream in the same way as an end.
    """

    timed: bool
    keep: int  # how many ended names to remember
    past: OrderedDict[Name, int] = field(default_factory=OrderedDict)  # where each one ended
    # These are the ends and alarms that wait, and the labels for the lives after those ends.
    waiting: list[LabelRow] = field(default_factory=list)

    def is_repeat(self, end: LabelRow) -> bool:
        return end.at <= self.past.get(end.stream, UNREADABLE)

    def remember(self, stream: Name, at: int) -> None:
        self.past.pop(stream, None)
        self.past[stream] = at if self.timed else UNPLACED
        if len(self.past) > self.keep:
            self.past.popitem(last=False)

    def rounds(
        self, samples: SortedSamples, labels: list[LabelRow], reached: Callable[[Name], int]
    ) -> list[Round]:
        """Leaves out the samples of lives that are over, and keeps the labels that must wait.

        `reached` gives the place up to which a stream is not waited for, without these samples.
        """
        ends: dict[Name, dict[int, LabelRow]] = defaultdict(dict)  # by name and place, in order
        for end in sorted((row for row in labels if row.word == "end"), key=lambda row: row.at):
            ends[end.stream][end.at] = end
        places = {name: list(by_place) for name, by_place in ends.items()}
        parts = samples.parts() if labels or self.past else {}

        @cache
        def reach(name: Name) -> int:
            last = int(samples.at[parts[name].stop - 1]) if name in parts else UNREADABLE
            return UNPLACED if UNPLACED in ends.get(name, ()) else max(reached(name), last)

        rounds: dict[int, Round] = defaultdict(Round)
        self.waiting = []
        due = {}  # how many of each name's ends have been reached
        for name, by_place in ends.items():
            in_order = list(by_place.values())
            due[name] = bisect_left(places[name], reach(name) + 1)
            self.waiting += in_order[due[name] :]
            for life, end in enumerate(in_order[: due[name]]):
                rounds[life].ends.append(end)
        for label in labels:
            if label.word == "end":
                continue
            name = label.stream
            life = bisect_left(places.get(name, ()), label.at) if self.timed else 0
            if life > due.get(name, 0):
                self.waiting.append(label)
            elif label.word not in ALARMS:
                rounds[life].labels.append(label)
            elif label.at > max(reach(name), self.past.get(name, UNREADABLE)):
                self.waiting.append(label)
            else:
                rounds[life].alarms.append(label)
        for life, chosen in enumerate(self._samples_by_life(samples, parts, places)):
            rounds[life].samples = chosen
        return [rounds[life] for life in sorted(rounds)]

    def _samples_by_life(
        self, samples: SortedSamples, parts: dict[Name, slice], places: dict[Name, list[int]]
    ) -> list[Ints]:
        lives = np.ones(len(samples.at), np.int64)  # Lives count from 1, and 0 is one that is over.
        for name, part in parts.items():
            if name in places or name in self.past:
                bounds = [self.past.get(name, UNREADABLE), *places.get(name, ())]
                lives[part] = np.searchsorted(bounds, samples.at[part])
        if not self.timed:
            return [np.flatnonzero(lives == 1)]
        return np.split(lives.argsort(kind="stable"), np.bincount(lives).cumsum()[:-1])[1:]


class Shard:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._timed = monitor, monitor.settings.timed
        self._lives = Lives(self._timed, keep=10 * monitor.settings.history)
        self._now = UNREADABLE
        self._dropped = self._refused = 0
        self._reasons: list[str] = []

    def dumps(self) -> bytes:
        """The pickle names no class of a shard, and is compressed since Spark copies it often."""
        past = list(self._lives.past.items())
        waiting = [tuple(label) for label in self._lives.waiting]
        counts = self._now, self._dropped, self._refused
        data = pickle.dumps((self._monitor.checkpoint(), past, waiting, *counts))
        return bytes(pa.compress(data, "lz4", asbytes=True))

    @classmethod
    def loads(cls, data: bytes, detectors: Mapping[str, Template]) -> "Shard":
        plain = pa.input_stream(pa.py_buffer(data), compression="lz4").read()
        parts, past, waiting, *counts = pickle.loads(plain)
        shard = cls(Monitor.restore(parts, detectors))
        shard._lives.past.update(past)
        shard._lives.waiting = [LabelRow(*label) for label in waiting]
        shard._now, shard._dropped, shard._refused = counts
        return shard

    def report(self) -> Report:
        snapshots = [self._monitor.snapshot()]
        if self._monitor.settings.window:
            snapshots.append(self._monitor.snapshot(recent=True))
        snapshots = [replace(part, dropped=part.dropped + self._dropped) for part in snapshots]
        return Report(snapshots, self._refused, self._reasons)

    def take(self, rows: pa.Table | None, latest: int, final: bool = False) -> None:
        """`latest` is the fleet's latest sample. With `final`, no rows will follow these."""
        if self._timed and latest > self._now:
            self._now = latest
            self._monitor.advance(np.datetime64(latest, "us"))
        samples, labels = self._read(_NO_ROWS if rows is None else rows)
        labels = self._without_patterns(labels, samples)
        labels = [label for label in self._lives.waiting + labels if self._admits(label)]
        self._dropped += len(samples.at)  # Those that no round takes stay counted as dropped.
        for step in self._lives.rounds(samples, labels, lambda name: self._reach(name, final)):
            self._dropped -= len(step.samples)
            self._apply(step, samples)

    def _read(self, rows: pa.Table) -> tuple[SortedSamples, list[LabelRow]]:
        rows = self._without(rows, rows["stream"].is_null(), "a row has no stream")
        labels = []
        if "label" in rows.column_names:
            marked = rows.filter(rows["label"].is_valid())
            at = pc.if_else(pc.equal(marked["label"], "end"), UNPLACED, None)
            at = pc.coalesce(marked["at"], at)
            marked = marked.set_column(marked.column_names.index("at"), "at", at)
            labels = _label_rows(self._placed(marked, "label"))
            rows = rows.filter(is_sample(rows))
        return SortedSamples(self._placed(rows, "sample")), labels

    def _placed(self, rows: pa.Table, what: str) -> pa.Table:
        place = _TIME if self._timed else _INDEX
        lost = pc.equal(rows["at"], UNREADABLE).fill_null(True)
        return self._without(rows, lost, f"a {what} needs {place}")

    def _without(self, rows: pa.Table, bad: pa.ChunkedArray, reason: str) -> pa.Table:
        if not pc.any(bad).as_py():
            return rows
        streams = rows["stream"].filter(bad)
        self._refuse(streams[0].as_py(), reason, len(streams))
        return rows.filter(pc.invert(bad))

    def _without_patterns(self, labels: list[LabelRow], samples: SortedSamples) -> list[LabelRow]:
        """A label on `pod-*` would wait for ever, unless a stream has just that name."""
        names, tracker, kept = set(samples.names), tracker_of(self._monitor), []
        for label in labels:
            name = str(label.stream)
            is_pattern = name.startswith("*") or name.endswith("*")
            if is_pattern and not (label.stream in names or tracker.serials(label.stream)):
                self._refuse(label.stream, ONE_STREAM)
            else:
                kept.append(label)
        return kept

    def _admits(self, label: LabelRow) -> bool:
        if label.word not in WORDS:
            self._refuse(label.stream, f"a label is one of {WORDS}, not {label.word!r:.80}")
            return False
        if label.word in ALARMS and label.name is None:
            self._refuse(label.stream, "an alarm needs the column detector")
            return False
        if label.word != "end":
            return True
        if self._lives.is_repeat(label):
            return False
        if label.at < self._last(label.stream):
            self._refuse(label.stream, "its end came after samples that lie beyond it")
            return False
        return True

    def _last(self, stream: Name) -> int:
        """Where an open stream's last sample was."""
        if (position := tracker_of(self._monitor).position(stream)) is None:
            return UNREADABLE
        return round(position * 1e6) if self._timed else int(position) - 1

    def _reach(self, stream: Name, final: bool) -> int:
        """A stream is not waited for where it has been, nor where the fleet was `max_gap` ago."""
        gap = self._monitor.settings.max_gap
        passed = self._now - round(gap * 1e6) - 1 if gap else UNREADABLE
        return UNPLACED if final else max(self._last(stream), passed)

    def _apply(self, step: Round, samples: SortedSamples) -> None:
        # Labels go first, so that none is too old by its turn, however long the batch is.
        withdrawals = [label for label in step.labels if label.word == "withdraw"]
        edits = self._edits(withdrawals + _in_force(step.labels), after=0)
        chosen = step.samples
        edits += [Edit("group", name, name=group) for name, group in samples.groups(chosen).items()]
        early_edits = len(edits)
        edits += self._edits(_alarms_in_order(step.alarms), after=len(chosen))
        at = self._places(samples.at[chosen])
        times, indices = (at, None) if self._timed else (None, at)
        batch = Batch(samples.streams(chosen), samples.values(chosen), times, indices, edits)
        # Each row is a message of its own, so that a bad one is refused alone.
        row_stops = np.arange(1, len(edits) + len(chosen) + 1)
        sample_stops = np.clip(row_stops - early_edits, 0, len(chosen))
        edit_stops = row_stops - sample_stops
        refusals = sift(batch, lambda part, *_: self._monitor.apply(part), sample_stops, edit_stops)
        for _, error in refusals:
            if error.edit is None:
                self._refuse(samples.name(int(chosen[error.sample])), str(error.cause))
            else:
                self._refuse(cast(Name, edits[error.edit].stream), str(error.cause))
        for end in step.ends:
            last = self._last(end.stream) if end.at == UNPLACED else end.at
            if last != UNREADABLE or not self._timed:
                self._lives.remember(end.stream, last)
        self._monitor.end_many([end.stream for end in step.ends])

    def _edits(self, labels: list[LabelRow], after: int) -> list[Edit]:
        places = self._places([label.at for label in labels])
        return [
            Edit(cast(Verb, label.word), label.stream, at, label.name, after=after, which="latest")
            for label, at in zip(labels, places, strict=True)
        ]

    def _places(self, at: Sequence[int] | Ints) -> NDArray[Any]:
        return np.asarray(at, np.int64).view("datetime64[us]" if self._timed else np.int64)

    def _refuse(self, stream: Name | None, reason: str, count: int = 1) -> None:
        self._refused += count
        if len(self._reasons) < EXAMPLES:
            self._reasons.append(reason if stream is None else f"stream {stream!r:.80}: {reason}")


def _label_rows(rows: pa.Table) -> list[LabelRow]:
    columns: list[list[Any]] = [
        rows[name].to_pylist() if name in rows.column_names else [None] * len(rows)
        for name in ("stream", "at", "label", "kind", "detector")
    ]
    streams, at, words, kinds, detectors = columns
    names = (
        detector if word in ALARMS else kind
        for word, kind, detector in zip(words, kinds, detectors, strict=True)
    )
    return list(map(LabelRow, streams, at, _sequence(rows).tolist(), words, names))


def _in_force(labels: list[LabelRow]) -> list[LabelRow]:
    """The changes and recoveries that no later label of this list replaces or withdraws."""
    kept: dict[tuple[Name, int, str], LabelRow] = {}
    for label in sorted(
        labels, key=lambda row: (row.sequence, WORDS.index(row.word), row.name or "")
    ):
        if label.word == "withdraw":
            kept.pop((label.stream, label.at, "change"), None)
            kept.pop((label.stream, label.at, "recovery"), None)
        else:
            kept[label.stream, label.at, label.word] = label
    return list(kept.values())


def _alarms_in_order(alarms: list[LabelRow]) -> list[LabelRow]:
    """Sorts outside alarms, since a clear must follow its raise."""
    return sorted(alarms, key=lambda row: (row.stream, row.name, row.at, WORDS.index(row.word)))


def _sequence(rows: pa.Table) -> Ints:
    if "sequence" not in rows.column_names:
        return np.zeros(len(rows), np.int64)
    return np.asarray(rows["sequence"].fill_null(0))


def _untied_order(codes: Ints, at: Ints) -> Ints | None:
    """Sorts on one key, which is several times quicker. Gives None on a tie or an overflow."""
    low, high = int(at.min(initial=2**62)), int(at.max(initial=-(2**62)))
    if not len(at) or (high - low + 1) * (int(codes.max()) + 1) >= 2**63:
        return None
    keys = codes * (high - low + 1) + (at - low)
    order = keys.argsort()
    return order if np.diff(keys[order]).all() else None


def _scrambled(values: NDArray[Any]) -> NDArray[np.uint64]:
    """Breaks ties the same way each time, yet not by size, which detectors would see as a trend."""
    if values.dtype == object:
        return np.array([zlib.crc32(repr(value).encode()) for value in values], np.uint64)
    bits = values.view(np.uint64)
    bits = bits.sum(axis=1) if bits.ndim > 1 else bits
    return (bits ^ bits >> np.uint64(32)) * np.uint64(0x2545F4914F6CDD1D)


def _values(column: pa.Array) -> NDArray[Any]:
    """Numbers and vectors of one length become floats. All else becomes Python objects."""
    if pa.types.is_floating(column.type):
        return np.asarray(column)
    if pa.types.is_list(column.type):
        widths = pc.list_value_length(column).drop_null().unique().to_pylist()
        if len(widths) == 1 and widths[0]:
            values = np.full((len(column), widths[0]), np.nan)
            given = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, widths[0])
            values[np.asarray(column.is_valid())] = given
            return values
    return np.fromiter(column.to_pylist(maps_as_pydicts="lossy"), object, len(column))
