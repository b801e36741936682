"""Samples from tables, checked and kept on disk as plain arrays, to be gone through cheaply."""

import itertools
import logging
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmstream.capacity import MAX_FEATURES, MAX_GROUPS, MAX_KINDS
from kmstream.compiled import Bools, Floats, Ints
from kmstream.inputs import spellings, sql
from kmstream.inputs.names import Keywords, Names, is_pattern, matching
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin
from kmstream.inputs.reader import Cells, Reader, Wanted
from kmstream.inputs.spellings import Notation
from kmstream.inputs.tables import InputTable

log = logging.getLogger(__name__)

# These are a sample's states. A change of the kind numbered k has the state CHANGED + 1 + k.
UNSAID, NORMAL, CHANGED = -1, 0, 1

# Loggers write such codes where they have no reading.
_NINES = [float("9" * whole + "." + "9" * part) for whole in range(3, 10) for part in range(4)]
_CODES = [*_NINES, *np.negative(_NINES), -99.9, -99.99, -999.25, -6999, -32768, 32767, 65535]
_HUGE = 1e30  # The largest float32 and netCDF's fill value are both above this.
# A code is told from a reading if it lies twice the readings' range from at least 20 of them.
_FAR, _ENOUGH_READINGS = 2, 20


@dataclass(frozen=True)
class Columns:
    """The samples' columns. Each but `values` is none, one, or several that are read as one."""

    values: Sequence[str]
    label: Sequence[str] = ()
    stream: Sequence[str] = ()
    time: Sequence[str] = ()
    group: Sequence[str] = ()
    kind: Sequence[str] = ()

    @property
    def others(self) -> list[str]:
        return [*self.label, *self.stream, *self.time, *self.group, *self.kind]

    def expanded(self, table: InputTable) -> Self:
        """Replaces each pattern by the columns that fit it and have no other role."""
        taken, values = set(map(table.find, self.others)), []
        for name in self.values:
            if table.has(name) or not is_pattern(name):
                values.append(name)
                continue
            # A column with no name is an index, or follows a last separator.
            fitting = [i for i in matching(name, table.names) if i not in taken and table.names[i]]
            if not fitting:
                table.require(name, f"; none is left for the pattern {option('value', name)}")
            values += [table.names[i] for i in fitting]
            taken.update(fitting)
        if len(values) > MAX_FEATURES:
            limit = f"a sample can have at most {MAX_FEATURES:,} values"
            raise ValueError(f"{limit}, not {len(values):,}")
        return replace(self, values=values)

    def wanted(self, notation: Notation) -> dict[str, Wanted]:
        numbers = spellings.numbers(notation.decimal, notation.missing)
        roles = {f"value {i}": Wanted([name], numbers) for i, name in enumerate(self.values)} | {
            "label": Wanted(self.label, spellings.labels(notation.normal, notation.missing)),
            "stream": Wanted(self.stream, spellings.NAMES),
            "time": Wanted(self.time, spellings.times(notation.time_format, notation.timezone)),
            "group": Wanted(self.group, spellings.OPTIONAL_NAMES),
            "kind": Wanted(self.kind, spellings.OPTIONAL_NAMES),
        }
        return {role: column for role, column in roles.items() if column.names}


class Chunk(NamedTuple):
    """Some samples. `times` and `states` are empty if the tables have no such column."""

    streams: Ints
    values: Floats
    times: Ints  # epoch microseconds
    states: NDArray[np.int8]

    def part(self, rows: Bools | Ints) -> "Chunk":
        return Chunk._make(array[rows] if len(array) else array for array in self)

    @property
    def present(self) -> Bools:
        return np.asarray(np.isfinite(self.values).all(axis=tuple(range(1, self.values.ndim))))


class Labels(NamedTuple):
    """Changes and recoveries. From `at`, an index or a time, a stream is in the given state."""

    streams: Ints
    at: Ints
    states: Ints

    def part(self, rows: Bools | Ints) -> "Labels":
        return Labels._make(array[rows] for array in self)

    def in_order(self) -> "Labels":
        return self.part(np.lexsort((self.at, self.streams)))


@dataclass(frozen=True)
class Spool:
    """Chunks in a scratch file, which several processes can read at once."""

    path: Path

    def write(self, chunks: Iterable[Chunk]) -> Self:
        with self.path.open("wb") as file:
            for chunk in chunks:
                # For read-only arrays, numba would compile everything a second time.
                arrays = [np.require(array, requirements=["C", "W"]) for array in chunk]
                pickle.dump(arrays, file, protocol=5)
        return self

    def __iter__(self) -> Iterator[Chunk]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield Chunk(*pickle.load(file))


class Samples:
    """All the tables' samples. Streams are numbers, which index `streams` and `group_of`."""

    def __init__(
        self,
        labelled: Sequence[Origin],
        clean: Sequence[Origin],
        columns: Columns,
        notation: Notation,
        reader: Reader,
        tick: Callable[[float], None],
    ) -> None:
        """Reads the tables, and calls `tick` with the share done. `clean` ones need no label."""
        self.columns, self._notation, self._reader, self._tick = columns, notation, reader, tick
        self.kinds, self.groups, self._stream_names = Keywords(), Keywords(), Names()
        self.group_of = np.zeros(0, np.int64)
        self._codes: dict[str, _Codes] = defaultdict(partial(_Codes, notation.missing))
        self._table_names, self._tables_done = [table.name for table in [*labelled, *clean]], 0
        chunks = itertools.chain(self._read(labelled), self._read(clean, are_clean=True))
        self.spool = Spool(reader.scratch / "samples").write(chunks)
        for codes in self._codes.values():
            codes.check()
        self.streams = list(self._stream_names) if columns.stream else self._table_names

    def _read(self, origins: Sequence[Origin], *, are_clean: bool = False) -> Iterator[Chunk]:
        if not origins:
            return
        columns = replace(self.columns, label=(), kind=()) if are_clean else self.columns
        first = self._open(origins[0], columns)
        columns = columns.expanded(first)
        self.columns = replace(self.columns, values=columns.values)
        tables = itertools.chain([first], (self._open(origin, columns) for origin in origins[1:]))
        wanted = columns.wanted(self._notation)
        # With values alone, a blank row is a missing sample, and later samples keep their indices.
        for table, batches in self._reader.read_many(tables, wanted, keep_blank=not columns.others):
            done, has_rows = self._tables_done, np.zeros(table.parts, bool)
            for cells in batches:
                parts = table.part_of(cells.rows)
                has_rows[parts if table.parts > 1 else 0] = True
                yield self._chunk(cells, done + parts)
                self._tick((done + self._reader.progress()) / len(self._table_names))
            if not has_rows.all():
                raise ValueError(f"{self._table_names[done + has_rows.argmin()]} has no rows")
            self._tables_done += table.parts

    def _open(self, origin: Origin, columns: Columns) -> InputTable:
        table = self._reader.open(origin, [*columns.values, *columns.others])
        for name in columns.label:
            table.require(name, f". Give data that is known to be normal with {option('clean')}")
        return table

    def _chunk(self, cells: Cells, streams: Ints) -> Chunk:
        """`streams` are the numbers of the rows' tables, which serve if no column names streams."""
        read = cells.columns
        roles = [f"value {i}" for i in range(len(self.columns.values))]
        values = _stacked([self._codes[role].cleaned(cells, role) for role in roles])
        if "stream" in read:
            streams = self._stream_names.number(read["stream"])
            cells.refuse(streams < 0, "stream", "an empty cell is not a name")
        unlabelled = np.full(len(streams) if self.columns.label else 0, NORMAL)
        states = np.array(read.get("label", unlabelled), np.int8)
        chunk = Chunk(streams, values, read.get("time", np.zeros(0, np.int64)), states)
        if "label" in read:
            # An empty label is normal, but a row with no value either does not end a fault.
            states[(states == UNSAID) & chunk.present] = NORMAL
        if "kind" in read:
            changed = np.flatnonzero(states == CHANGED)
            kinds = np.full(len(streams), -1)
            kinds[changed] = self.kinds.number(read["kind"].take(changed))
            cells.refuse(kinds >= MAX_KINDS, "kind", f"there can be at most {MAX_KINDS} kinds")
            states[changed] += (kinds[changed] + 1).astype(np.int8)
        if "group" in read:
            self._assign_groups(cells, streams)
        return chunk

    def _assign_groups(self, cells: Cells, streams: Ints) -> None:
        """Puts each stream in the first group that a row names, and refuses any other."""
        groups = self.groups.number(cells.columns["group"])
        cells.refuse(groups >= MAX_GROUPS, "group", f"there can be at most {MAX_GROUPS} groups")
        lacking = max(streams.max() + 1 - len(self.group_of), 0)
        self.group_of = np.append(self.group_of, np.full(lacking, -1))
        new = np.flatnonzero((self.group_of[streams] < 0) & (groups >= 0))
        newcomers, first = np.unique(streams[new], return_index=True)
        self.group_of[newcomers] = groups[new[first]]
        conflicts = (groups >= 0) & (groups != self.group_of[streams])
        cells.refuse(conflicts, "group", "this stream is in another group above")

    def sort(self) -> None:
        """Puts all samples in order of time. Those with equal times keep the files' order."""
        connection, width = self._reader.connection, len(self.columns.values)
        with self._reader.explained("sorting by time"), sql.spilling(connection, width):
            for number, chunk in enumerate(self.spool):
                arrays = [chunk.streams, chunk.times, *chunk.values.reshape(-1, width).T]
                if self.columns.label:
                    arrays.append(chunk.states)
                connection.register(
                    "chunk", pa.table(arrays, [f"c{i}" for i in range(len(arrays))])
                )
                into = "INSERT INTO samples" if number else "CREATE TEMP TABLE samples AS"
                connection.execute(f"{into} FROM chunk")
            ordered = sql.batches(connection, "FROM samples ORDER BY c1, rowid", width)
            self.spool.write(map(self._from_sorted, ordered))
            connection.execute("DROP TABLE samples")

    def _from_sorted(self, batch: pa.RecordBatch) -> Chunk:
        streams, times, *values = map(sql.to_numpy, batch)
        states = values.pop() if self.columns.label else np.zeros(0, np.int8)
        return Chunk(streams, _stacked(values), times, states)


def _stacked(columns: list[Floats]) -> Floats:
    return columns[0] if len(columns) == 1 else np.array(columns).T


def _as_stored(numbers: Sequence[float]) -> Floats:
    """Adds each number as a column of float32 would hold it."""
    with np.errstate(over="ignore"):
        return np.append(numbers, np.array(numbers, np.float32))


class _Codes:
    """Takes the codes that the user named out of one column, and looks out for the usual ones."""

    _USUAL = frozenset(_as_stored(_CODES).tolist())

    def __init__(self, missing: Sequence[str]) -> None:
        numbers = []
        for text in missing:
            with suppress(ValueError):
                numbers.append(float(text.replace(",", ".")))
        self._named, self._was_told = _as_stored(numbers), bool(missing)
        self._low, self._high, self._count = np.inf, -np.inf, 0  # of the other readings
        # Finding a row's line means reading the file again, so that waits until it is needed.
        self._suspects: dict[float, Callable[[], str]] = {}

    def cleaned(self, cells: Cells, role: str) -> Floats:
        values: Floats = cells.columns[role]
        if len(self._named):
            values = np.where(np.isin(values, self._named), np.nan, values)
        readings, low, high = values, np.fmin.reduce(values), np.fmax.reduce(values)
        if not all(abs(end) < _HUGE and end not in self._USUAL for end in (low, high)):
            finite = np.isfinite(values)
            suspect = finite & (np.isin(values, list(self._USUAL)) | (abs(values) >= _HUGE))
            if suspect.any():
                for code in float(values[suspect].min()), float(values[suspect].max()):
                    row, name = cells.rows[np.argmax(values == code)], cells.wanted[role].name
                    self._suspects.setdefault(code, partial(cells.table.cell, row, name))
            readings = values[finite & ~suspect]
            low, high = readings.min(initial=np.inf), readings.max(initial=-np.inf)
        self._low, self._high = min(self._low, low), max(self._high, high)
        self._count += len(readings)
        return values

    def check(self) -> None:
        """Refuses a usual code far from all readings, or only warns if the user named any code."""
        for code, where in self._suspects.items():
            distance = max(self._low - code, code - self._high)
            if self._count >= _ENOUGH_READINGS and distance > _FAR * (self._high - self._low):
                text = repr(code).removesuffix(".0")
                problem = (
                    f"{where()}: {text} looks like a code for no reading, as the others lie from "
                    f"{self._low:g} to {self._high:g}; give {option('missing', text)}"
                )
                if not self._was_told:
                    raise ValueError(f"{problem}, or {option('missing', '')} if it is a reading")
                log.warning(f"{problem}, unless it is a reading")
