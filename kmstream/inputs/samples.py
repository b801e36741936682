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
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmstream.capacity import MAX_FEATURES, MAX_GROUPS, MAX_KINDS
from kmstream.compiled import Bools, Floats, Ints
from kmstream.formatting import listed
from kmstream.inputs import misfits, spellings, sql
from kmstream.inputs.names import Keywords, Names, folded, is_pattern, matching
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin
from kmstream.inputs.reader import Reader
from kmstream.inputs.scan import Cells, Wanted
from kmstream.inputs.spellings import Notation
from kmstream.inputs.tables import InputTable
from kmstream.runs.settings import Condition

log = logging.getLogger(__name__)

# These are a sample's states. A change of the kind numbered k has the state CHANGED + 1 + k.
UNSAID, NORMAL, CHANGED = -1, 0, 1
PARTIAL = -2  # The label is empty, in a row that has only some of the sensors.

Flags = NDArray[np.int8]

# Loggers write such codes where they have no reading.
_NINES = [float("9" * whole + "." + "9" * part) for whole in range(3, 10) for part in range(4)]
_CODES = [*_NINES, *np.negative(_NINES), -99.9, -99.99, -999.25, -6999, -32768, 32767, 65535]
_HUGE = 1e30  # The largest float32 and netCDF's fill value are both above this.
# A code is told from a reading if it lies twice the readings' range from at least 20 of them.
_FAR, _ENOUGH_READINGS = 2, 20


@dataclass(frozen=True)
class Columns:
    """The samples' columns. From `label` to `sensor`, several are read as one."""

    values: Sequence[str]
    label: Sequence[str] = ()
    stream: Sequence[str] = ()
    time: Sequence[str] = ()
    group: Sequence[str] = ()
    kind: Sequence[str] = ()
    sensor: Sequence[str] = ()  # With this the table is long, and has one column of values.
    running: Condition | None = None
    only_sensors: Sequence[str] = ()  # A long table's other sensors are then left out.
    named: Sequence[str] = ()  # the sensors that were asked for by name, once this is expanded

    @property
    def others(self) -> list[str]:
        return [*self.label, *self.stream, *self.time, *self.group, *self.kind, *self.sensor]

    def with_sensors(self, sensors: Sequence[str]) -> Self:
        """The columns for further tables, which must give the sensors that the first ones gave."""
        if self.sensor:
            return replace(self, values=self.values[:1], only_sensors=sensors)
        return replace(self, values=sensors)

    def expanded(self, table: InputTable, notation: Notation, where: Sequence[Condition]) -> Self:
        """Replaces each pattern by the columns of numbers that fit it and have no other role.

        In a long table, any further name that is no column's is a sensor's.
        """
        named = [name for name in self.values if table.has(name) or not is_pattern(name)]
        fixed = [condition.column for condition in where if condition.comparison == "="]
        taken, values = set(map(table.find, [*self.others, *fixed, *named])), list[str]()
        for name in self.values:
            if name in named:
                if not (self.sensor and values) or table.has(name):
                    values.append(name)
                continue
            # A column with no name is an index, or follows a last separator.
            fitting = [i for i in matching(name, table.names) if i not in taken and table.names[i]]
            taken.update(fitting)
            if 0 < len(fitting) <= 2 * MAX_FEATURES:  # Any more are refused below, with no look.
                fitting = misfits.with_numbers(table, fitting, notation, bool(self.time))
            if not fitting and not matching(name, named):
                table.require(name, f"; none is left for the pattern {option('value', name)}")
            values += [table.names[i] for i in fitting]
        if len(values) > MAX_FEATURES:
            limit = f"a sample can have at most {MAX_FEATURES:,} values"
            raise ValueError(f"{limit}, not {len(values):,}")
        if self.sensor and len(values) > 1:
            one = f"{option('value')} must name one column"
            raise ValueError(f"with {option('sensor')}, {one}, not {listed(values)}")
        if self.sensor:
            named = [name for name in named if name not in values]
        return replace(self, values=values, named=named)

    def wanted(self, notation: Notation) -> dict[str, Wanted]:
        numbers = spellings.numbers(notation.decimal, notation.missing)
        roles = {f"value {i}": Wanted([name], numbers) for i, name in enumerate(self.values)} | {
            "label": Wanted(self.label, spellings.labels(notation.normal, notation.missing)),
            "stream": Wanted(self.stream, spellings.NAMES),
            "time": Wanted(self.time, spellings.times(notation.time_format, notation.timezone)),
            "group": Wanted(self.group, spellings.OPTIONAL_NAMES),
            "kind": Wanted(self.kind, spellings.OPTIONAL_NAMES),
            "sensor": Wanted(self.sensor, spellings.NAMES),
        }
        return {role: column for role, column in roles.items() if column.names}


@dataclass(frozen=True)
class Rows:
    """Which rows count, by their epoch microseconds, and the seconds between samples if given."""

    since: int | None = None
    until: int | None = None
    every: float | None = None


ALL_ROWS = Rows()


class Chunk(NamedTuple):
    """Some samples, with NaN for no reading. An array is empty if the tables have no such column.

    Until they have been surveyed, these are the tables' rows.
    """

    streams: Ints
    values: Floats  # a column for each sensor, or a plain array for one
    times: Ints  # epoch microseconds
    states: Flags
    running: Flags = np.zeros(0, np.int8)  # 1 or 0, and before the survey also UNSAID
    sensors: NDArray[np.int16] = np.zeros(0, np.int16)  # Only a long table's rows have these.

    def part(self, rows: Bools | Ints) -> "Chunk":
        return Chunk._make(array[rows] if len(array) else array for array in self)

    @property
    def present(self) -> Bools:
        """Tells which samples have any reading."""
        return np.asarray(np.isfinite(self.values).any(axis=tuple(range(1, self.values.ndim))))


class Labels(NamedTuple):
    """Changes and recoveries. From `at`, an index or a time, a stream is in the given state.

    A shared incident is a change on each of its streams, all with one `at` and one number in
    `shared`. A recovery is always a stream's own, as it comes once all that stream's faults end.
    """

    streams: Ints
    at: Ints
    states: Ints
    shared: Ints  # 0 for a stream's own label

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
        rows: Rows = ALL_ROWS,
    ) -> None:
        """Reads the tables, and calls `tick` with the share done. `clean` ones need no label."""
        self.columns, self.rows = columns, rows
        self._notation, self._reader, self._tick = notation, reader, tick
        self.kinds, self.groups, self._stream_names = Keywords(), Keywords(), Names()
        self._sensor_names = Names()
        self._sensor_names.numbers(list(columns.only_sensors))
        self.group_of = np.zeros(0, np.int64)
        self.says_normal = False  # whether the label column ever does so outright
        self._has_running = False
        self._absent: dict[str, InputTable] = {}
        # With `every`, infinity marks where a sensor's last reading stops holding.
        no_reading = np.inf if rows.every else np.nan
        self._codes: dict[str, _Codes] = defaultdict(partial(_Codes, notation.missing, no_reading))
        self._origins, self._tables_done = [*labelled, *clean], 0
        self._table_names = [table.name for table in self._origins]
        chunks = itertools.chain(self._read(labelled), self._read(clean, are_clean=True))
        self.spool = Spool(reader.scratch / "samples").write(chunks)
        for codes in self._codes.values():
            codes.check()
        self.streams = list(self._stream_names) if columns.stream else self._table_names
        if columns.stream and not self.streams:
            self._refuse_empty(listed(self._table_names))
        if columns.running and not self._has_running:
            needed = f"{option('running')} needs {columns.running.column!r}"
            raise ValueError(f"{needed}, but no row has a reading of it")
        if columns.group:
            self._extend_groups(len(self.streams))
        self.sensors = list(self.columns.values)
        if columns.sensor:  # Sorted, they do not depend on the order of the rows.
            self.sensors = list(columns.only_sensors) or sorted(self._sensor_names)
            if unknown := [name for name in self.columns.named if name not in self.sensors]:
                problem = f"{option('value', unknown[0])} names no column, and no sensor"
                raise ValueError(f"{problem}; the sensors are {listed(self.sensors)}")

    def sensor_places(self) -> Ints:
        """For each number in a long table's `Chunk.sensors`, its place in `sensors`."""
        return np.argsort(self._sensor_names.numbers(self.sensors))

    def _read(self, origins: Sequence[Origin], *, are_clean: bool = False) -> Iterator[Chunk]:
        if not origins:
            return
        columns = replace(self.columns, label=(), kind=()) if are_clean else self.columns
        first = self._open(origins[0], columns)
        with self._reader.explained(first.title):
            columns = columns.expanded(first, self._notation, self._reader.where)
        if self._tables_done == 0:
            self.columns = replace(self.columns, values=columns.values, named=columns.named)
        tables = itertools.chain([first], (self._open(origin, columns) for origin in origins[1:]))
        if not are_clean:
            yield from self._read_alike(tables, columns, first)
            return
        # A file of normal data often comes from one machine, and so names no stream or group.
        for (lacking, absent), alike in itertools.groupby(tables, self._lacking):
            yield from self._read_alike(alike, replace(columns, **lacking), first, absent)

    def _lacking(self, table: InputTable) -> tuple[dict[str, Any], list[str]]:
        """The roles and the values for which a clean table has no column.

        Such a value may prove to be a copy of the labels, so it waits for `require_sensors`.
        """
        columns = self.columns
        roles = {"stream": columns.stream, "group": columns.group}
        lacking = {role: () for role, names in roles.items() if not any(map(table.has, names))}
        absent = [name for name in columns.values if not table.has(name)]
        if len(absent) == len(columns.values):
            table.require(absent[0])
        self._absent |= dict.fromkeys(absent, table)
        return lacking, absent

    def require_sensors(self) -> None:
        """Raises if a clean table had no column for one of `sensors`."""
        for name, table in self._absent.items():
            if name in self.sensors:
                table.require(name)

    def _read_alike(
        self,
        tables: Iterable[InputTable],
        columns: Columns,
        first: InputTable,
        absent: Sequence[str] = (),
    ) -> Iterator[Chunk]:
        wanted = self._wanted(columns, first)
        for i, name in enumerate(columns.values):
            if name in absent:
                wanted.pop(f"text of value {i}", None)
                del wanted[f"value {i}"]
        # With values alone, a blank row is a missing sample, and later samples keep their indices.
        for table, batches in self._reader.read_many(tables, wanted, keep_blank=not columns.others):
            done, has_rows = self._tables_done, np.zeros(table.parts, bool)
            for batch in batches:
                if len((cells := self._chosen(batch)).rows):
                    parts = table.part_of(cells.rows)
                    has_rows[parts if table.parts > 1 else 0] = True
                    yield self._chunk(cells, done + parts)
                self._tick((done + self._reader.progress()) / len(self._table_names))
            # If a column names the streams, all of one table's rows may rightly be left out.
            is_excused = columns.stream and (self._has_period or self._reader.filters(table))
            if not has_rows.all() and not is_excused:
                self._refuse_empty(self._table_names[done + has_rows.argmin()], table)
            self._tables_done += table.parts

    def _open(self, origin: Origin, columns: Columns) -> InputTable:
        table = self._reader.open(origin, [*columns.values, *columns.others])
        for name in columns.label:
            table.require(name, f". Give data that is known to be normal with {option('clean')}")
        return table

    def _wanted(self, columns: Columns, table: InputTable) -> dict[str, Wanted]:
        wanted = columns.wanted(self._notation)
        if condition := columns.running:
            content = spellings.OPTIONAL_NAMES
            if not isinstance(condition.value, str):
                content = wanted["value 0"].content
            if columns.sensor and not table.has(condition.column):
                wanted["running sensor"] = Wanted(columns.values, content)
            else:
                wanted["running"] = Wanted([condition.column], content)
        if self.rows.every and any(self._notation.missing):
            for i, name in enumerate(columns.values):
                wanted[f"text of value {i}"] = Wanted([name], spellings.OPTIONAL_NAMES)
        return wanted

    @property
    def _has_period(self) -> bool:
        return self.rows.since is not None or self.rows.until is not None

    def _refuse_empty(self, name: str, table: InputTable | None = None) -> NoReturn:
        self._reader.check_rows_left()
        problem = f"{name} has no rows"
        if self._has_period:
            problem += f" between {option('since')} and {option('until')}"
        elif table and self._reader.filters(table):
            problem += f" that {option('where')} keeps"
        elif self.columns.only_sensors:
            problem += f" of the sensors {listed(self.columns.only_sensors)}"
        raise ValueError(problem)

    def _chosen(self, cells: Cells) -> Cells:
        """Leaves out the rows of other times and other sensors than were asked for."""
        read, is_chosen = cells.columns, np.ones(len(cells.rows), bool)
        if self.rows.since is not None:
            is_chosen &= read["time"] >= self.rows.since
        if self.rows.until is not None:
            is_chosen &= read["time"] <= self.rows.until
        if self.columns.only_sensors:
            is_chosen &= self._sensor_names.number(read["sensor"]) < len(self.columns.only_sensors)
        if is_chosen.all():
            return cells
        rows = np.flatnonzero(is_chosen)
        columns = {role: column.take(rows) for role, column in read.items()}
        return replace(cells, rows=cells.rows[rows], columns=columns)

    def _chunk(self, cells: Cells, tables: Ints) -> Chunk:
        """`tables` has the number of each row's table."""
        read, streams = cells.columns, self._streams(cells, tables)
        roles = [f"value {i}" for i in range(len(self.columns.values))]
        values = _stacked([self._readings(cells, role) for role in roles])
        unlabelled = np.full(len(streams) if self.columns.label else 0, NORMAL)
        states = np.array(read.get("label", unlabelled), np.int8)
        chunk = Chunk(streams, values, read.get("time", np.zeros(0, np.int64)), states)
        if "sensor" in read:
            chunk = chunk._replace(sensors=self._sensors(cells).astype(np.int16))
        if self.columns.running:
            chunk = chunk._replace(running=self._running(cells, self.columns.running))
        if "label" in read:
            self._settle_empty_labels(chunk)
        if "kind" in read:
            changed = np.flatnonzero(states == CHANGED)
            kinds = np.full(len(streams), -1)
            kinds[changed] = self.kinds.number(read["kind"].take(changed))
            cells.refuse(kinds >= MAX_KINDS, "kind", f"there can be at most {MAX_KINDS} kinds")
            states[changed] += (kinds[changed] + 1).astype(np.int8)
        if "group" in read:
            self._assign_groups(cells, streams)
        return chunk

    def _streams(self, cells: Cells, tables: Ints) -> Ints:
        """A table with no column of streams is one stream, which has the table's name."""
        if "stream" in cells.columns:
            streams = self._stream_names.number(cells.columns["stream"])
            cells.refuse(streams < 0, "stream", "an empty cell is not a name")
            return streams
        if not self.columns.stream:
            return tables
        names = self._table_names[tables[0] : tables[-1] + 1]
        return np.asarray(self._stream_names.numbers(names)[tables - tables[0]])

    def _sensors(self, cells: Cells) -> Ints:
        sensors = self._sensor_names.number(cells.columns["sensor"])
        cells.refuse(sensors < 0, "sensor", "an empty cell is not a name")
        limit = f"there can be at most {MAX_FEATURES:,} sensors"
        cells.refuse(sensors >= MAX_FEATURES, "sensor", limit)
        return sensors

    def _readings(self, cells: Cells, role: str) -> Floats:
        if role not in cells.columns:
            return np.full(len(cells.rows), np.nan)
        readings = self._codes[role].cleaned(cells, role)
        if (texts := cells.columns.get(f"text of {role}")) is not None:
            words = {folded(word) for word in self._notation.missing if word}
            return np.where(_each(texts, lambda text: folded(text) in words), np.inf, readings)
        return readings

    def _running(self, cells: Cells, condition: Condition) -> Flags:
        """Tells where the condition holds. It is UNSAID where its column has no reading."""
        role = "running" if "running" in cells.columns else "running sensor"
        column = cells.columns[role]
        if isinstance(column, np.ndarray):
            readings = _Codes(self._notation.missing, np.nan).cleaned(cells, role)
            is_said, holds = np.isfinite(readings), condition.holds(readings)
        else:
            blanks = {*spellings.NO_READING, *map(folded, self._notation.missing)}
            if role == "running sensor":  # Its words can be among numbers only as `missing`.
                blanks = set(spellings.NO_READING)
            is_said = _each(column, lambda text: folded(text) not in blanks)
            holds = _each(column, condition.holds)
        if role == "running sensor":
            name = folded(condition.column)
            is_said &= _each(cells.columns["sensor"], lambda sensor: folded(sensor) == name)
        self._has_running = self._has_running or bool(is_said.any())
        return np.where(is_said, holds, UNSAID).astype(np.int8)

    def _settle_empty_labels(self, chunk: Chunk) -> None:
        """An empty label is normal, but a row with no reading either does not end a fault."""
        states = chunk.states
        self.says_normal = self.says_normal or NORMAL in states
        if len(rows := np.flatnonzero(states == UNSAID)):
            has_reading = np.isfinite(chunk.values[rows]).reshape(len(rows), -1)
            states[rows[has_reading.any(axis=1)]] = PARTIAL
            if not self.columns.sensor:
                states[rows[has_reading.all(axis=1)]] = NORMAL

    def _extend_groups(self, stream_count: int) -> None:
        lacking = max(stream_count - len(self.group_of), 0)
        self.group_of = np.append(self.group_of, np.full(lacking, -1))

    def _assign_groups(self, cells: Cells, streams: Ints) -> None:
        """Puts each stream in the first group that a row names, and refuses any other."""
        groups = self.groups.number(cells.columns["group"])
        cells.refuse(groups >= MAX_GROUPS, "group", f"there can be at most {MAX_GROUPS} groups")
        self._extend_groups(streams.max() + 1)
        new = np.flatnonzero((self.group_of[streams] < 0) & (groups >= 0))
        newcomers, first = np.unique(streams[new], return_index=True)
        self.group_of[newcomers] = groups[new[first]]
        conflicts = (groups >= 0) & (groups != self.group_of[streams])
        cells.refuse(conflicts, "group", "this stream is in another group above")

    def refuse_long(self, first: Chunk) -> None:
        """Raises if these first rows mix sensors, and a column that has no role names them."""
        columns = self.columns
        if columns.sensor or len(columns.values) > 1:
            return
        rows = first.part(first.streams == first.streams[0])
        if misfits.looks_mixed(rows.values, rows.times):
            table = self._reader.open(self._origins[0], [*columns.values, *columns.others])
            roles = replace(columns, label=(), group=(), kind=()).wanted(self._notation)
            misfits.refuse_long(table, roles, columns.others, self._reader)

    def rewrite(self, chunks: Iterable[Chunk]) -> None:
        """Replaces the spool by chunks that may be made from it meanwhile."""
        Spool(self._reader.scratch / "new samples").write(chunks).path.replace(self.spool.path)


def _each(texts: pa.Array, test: Callable[[str], object]) -> Bools:
    """Tests each cell, at the cost of testing each distinct one."""
    encoded = texts.dictionary_encode()
    answers = np.array([test(text) for text in encoded.dictionary.to_pylist()], bool)
    return np.asarray(answers[sql.to_numpy(encoded.indices)])


def _stacked(columns: list[Floats]) -> Floats:
    return columns[0] if len(columns) == 1 else np.array(columns).T


def _as_stored(numbers: Sequence[float]) -> Floats:
    """Adds each number as a column of float32 would hold it."""
    with np.errstate(over="ignore"):
        return np.append(numbers, np.array(numbers, np.float32))


class _Codes:
    """Takes the codes that the user named out of one column, and looks out for the usual ones."""

    _USUAL = frozenset(_as_stored(_CODES).tolist())

    def __init__(self, missing: Sequence[str], no_reading: float) -> None:
        self._no_reading, numbers = no_reading, []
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
            values = np.where(np.isin(values, self._named), self._no_reading, values)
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
