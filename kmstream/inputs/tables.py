"""What the reader needs of a table, and the three sorts of table.

A Parquet file has types, and DuckDB reads it. A data frame is in memory. A `ParsedTable` is text
or a workbook, which Python must parse wherever DuckDB cannot.
"""

import base64
import io
import itertools
import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kmstream.caching import cached_property
from kmstream.compiled import Ints
from kmstream.inputs.names import folded, is_pattern, plain
from kmstream.inputs.sql import Connection, location

HEAD_LINES = 100  # A table's column names are sought in this many of its first lines.
LONGEST_LINE = 2**24
_SMALL_FILE_BYTES, _SMALL_FRAME_ROWS = 2**17, 2**12
_BATCH_CELLS = 2**20
_NANOSECONDS = pa.timestamp("ns")

Row = tuple[int, list[str]]  # the number by which a person finds the row, and its cells


class Workspace(NamedTuple):
    """What a table needs in order to be read. An `encoding` of None means UTF-8."""

    connection: Connection
    scratch: Path
    encoding: str | None


class CellError(ValueError):
    row: int


@lru_cache(8)  # Many files share a header, which may be very wide.
def _indices_by_name(names: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    by_plain: dict[str, list[int]] = {}
    by_folded: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        by_plain.setdefault(plain(name), []).append(i)
        by_folded.setdefault(folded(name), []).append(i)
    return by_plain, by_folded


class InputTable(ABC):
    title: str  # Messages name the table by this.
    names: list[str]  # of its columns
    workspace: Workspace
    parts = 1  # the number of tables that it was joined from
    is_small = False  # If so, a query of its own would cost more than its rows.
    note = ""  # This tells how the table is read, if the user may not expect it.

    def find(self, name: str) -> int | None:
        """Finds a column. Letter case counts only among columns that differ in nothing else."""
        by_plain, by_folded = _indices_by_name(tuple(self.names))
        indices = by_plain.get(plain(name)) or by_folded.get(folded(name), [])
        if len(indices) > 1:
            raise ValueError(f"{self.title} has {len(indices)} columns named {name!r}")
        return indices[0] if indices else None

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def has_all(self, names: Iterable[str]) -> bool:
        """Patterns are passed over."""
        return all(self.has(name) or is_pattern(name) for name in names)

    def require(self, name: str, advice: str = "") -> int:
        index = self.find(name)
        if index is None:
            known = ", ".join(repr(other[:40]) for other in self.names[:60]) or "none"
            raise ValueError(f"{self.title} has no column {name!r}; it has {known}{advice}")
        return index

    def rename_repeats(self, name: str) -> list[str]:
        """Gives the second and later columns of this name new names, and returns those."""
        _, by_folded = _indices_by_name(tuple(self.names))
        repeats, self.names = by_folded.get(folded(name), [])[1:], list(self.names)
        for i in repeats:
            self.names[i] += f" (column {i + 1})"
        return [self.names[i] for i in repeats]

    def cell(self, row: int, column: str) -> str:
        return f"{self.locate(int(row))}, column {column!r}"

    def error(self, row: int, column: str, problem: str) -> CellError:
        error = CellError(f"{self.cell(row, column)}: {problem}")
        error.row = int(row)
        return error

    def part_of(self, rows: Ints) -> Ints:
        """Tells which of the joined tables each row is from."""
        return np.zeros(len(rows), np.int64)

    @abstractmethod
    def arrow(self, columns: Sequence[int]) -> pa.Table:
        """Reads these columns into memory, in the table's order of rows. Column i is named `ci`."""

    def select(self, columns: Sequence[int]) -> str:
        """Returns a query for what `arrow` gives. A file's query does not hold it all in memory."""
        self.workspace.connection.register("frame", self.arrow(columns))
        return "FROM frame"

    def sql_type(self, column: int) -> str:
        return str(self.workspace.connection.sql(self.select([column])).types[0])

    @abstractmethod
    def locate(self, row: int) -> str:
        """Returns the table's title, and where a person finds the query's row of that index."""

    def adapt(self, bad_row: int | None) -> bool:
        """Switches to a slower way of reading, if that may get past a bad row or DuckDB's error."""
        return False


class Parquet(InputTable):
    def __init__(self, path: Path, workspace: Workspace) -> None:
        self.title, self.workspace, self._path = str(path), workspace, path
        self.is_small = path.stat().st_size <= _SMALL_FILE_BYTES
        with pq.ParquetFile(path) as file:  # This is ten times as quick as asking DuckDB.
            self._schema = file.schema_arrow
            # Arrow reads INT96 as nanoseconds. Most files have none, and are spared the search.
            self._instants = _int96_instants(file) if _NANOSECONDS in self._schema.types else set()
        self.names = self._schema.names

    def arrow(self, columns: Sequence[int]) -> pa.Table:
        with pq.ParquetFile(self._path, pre_buffer=False) as file:
            table = file.read(use_threads=False)
        for i in columns:
            if i in self._instants:
                instants = table.column(i).cast(pa.timestamp("us", "UTC"), safe=False)
                table = table.set_column(i, "times", instants)
            elif length := _period_length(self._schema.field(i)):
                table = table.set_column(i, "times", _period_starts(table.column(i), length))
        return table.select(columns).rename_columns([f"c{i}" for i in columns])

    def select(self, columns: Sequence[int]) -> str:
        if any(_period_length(self._schema.field(i)) for i in columns):
            return super().select(columns)
        return f"SELECT {', '.join(f'#{i + 1} AS c{i}' for i in columns)} {_from(self._path)}"

    def sql_type(self, column: int) -> str:
        if _period_length(self._schema.field(column)):
            return "TIMESTAMP"
        return "TIMESTAMP WITH TIME ZONE" if column in self._instants else str(self._types[column])

    @cached_property
    def _types(self) -> Sequence[object]:
        return self.workspace.connection.sql(_from(self._path)).types

    def locate(self, row: int) -> str:
        return f"{self.title}, row {row + 1}"


def _int96_instants(file: pq.ParquetFile) -> set[int]:
    """Finds the INT96 columns that hold UTC, though that type has no way to say so.

    Spark and Hive write UTC. Impala writes wall times, and Arrow notes which of the two it had.
    """
    names = {column.path for column in file.schema if column.physical_type == "INT96"}
    if not names or (file.metadata.created_by or "").startswith("impala"):
        return set()
    if noted := (file.metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted)))
        names &= {field.name for field in schema if getattr(field.type, "tz", None)}
    return {i for i, name in enumerate(file.schema_arrow.names) if name in names}


def _period_length(field: pa.Field) -> str | None:
    """Returns the frequency of a column of pandas periods. It has a type once pandas is loaded."""
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    return getattr(field.type, "freq", None)


def _period_starts(array: pa.Array, length: str) -> pa.Array:
    """A pandas period is stored as a count of periods, which would pass for a count of seconds."""
    try:
        import pandas as pd
    except ImportError:
        raise ValueError("a column holds pandas periods; install pandas to read it") from None
    counts = array.cast(pa.int64()).fill_null(np.iinfo(np.int64).min)  # This is pandas' NaT.
    return pa.array(pd.PeriodIndex.from_ordinals(np.asarray(counts), freq=length).to_timestamp())


def _from(parquet: Path) -> str:
    return f"FROM read_parquet({location(parquet)}, hive_partitioning = false)"


class Frame(InputTable):
    """A pandas, polars or Arrow table or series, or an array.

    A pandas index counts as columns where one is wanted.
    """

    def __init__(
        self, title: str, native: object, wanted: Sequence[str], workspace: Workspace
    ) -> None:
        import narwhals as nw

        if isinstance(native, np.ndarray | list | tuple):
            native = _array_as_table(title, np.asanyarray(native))
        frame = nw.from_native(native, pass_through=True, allow_series=True)
        if isinstance(frame, nw.Series):
            frame = frame.alias("value" if frame.name in (None, "") else frame.name).to_frame()
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            tables = "a path, an array, or a pandas, polars or Arrow table or series"
            raise TypeError(f"{title} must be {tables}, not {type(native).__name__}")
        self.title, self.workspace, self.names = title, workspace, list(map(str, frame.columns))
        index = nw.maybe_get_index(frame)
        if index is not None and not self.has_all(wanted) and _may_be_wanted(index, wanted):
            frame = nw.from_native(frame.to_native().reset_index(allow_duplicates=True))
            self.names = list(map(str, frame.columns))
        self.is_small = len(frame) <= _SMALL_FRAME_ROWS
        self._series = list(frame.iter_columns())
        self._arrays: dict[int, pa.Array] = {}

    def arrow(self, columns: Sequence[int]) -> pa.Table:
        # Only what is read is converted: the other columns may be large, or hold anything.
        for column in set(columns) - self._arrays.keys():
            series = self._series[column]
            try:
                array = series.to_arrow()
                length = _period_length(pa.field("", array.type))
                self._arrays[column] = _period_starts(array, length) if length else array
            except pa.ArrowException:  # The column holds Python objects of several types.
                texts = list(map(str, series.to_list()))
                self._arrays[column] = pa.array(texts, mask=series.is_null().to_numpy())
        return pa.table({f"c{i}": self._arrays[i] for i in columns})

    def locate(self, row: int) -> str:
        return f"{self.title}, row {row} (from 0)"


def _may_be_wanted(index: Any, wanted: Sequence[str]) -> bool:
    """An index that only numbers the rows is no column, unless it is asked for."""
    return index.name is not None or index.dtype.kind != "i" or "index" in wanted


def _array_as_table(title: str, array: NDArray[Any]) -> pa.Table:
    """The columns are the array's fields, or "value", or are numbered from 0."""
    if array.dtype.names:
        return pa.table({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise ValueError(f"{title} must have one or two dimensions, not {array.ndim}")
    if array.ndim == 1:
        return pa.table({"value": array})
    return pa.table({str(i): column for i, column in enumerate(array.T)})


class Joined(InputTable):
    """Some columns of small tables that have the same header, one table after another."""

    def __init__(self, tables: Sequence[InputTable], columns: Sequence[int]) -> None:
        first = tables[0]
        self.title, self.names, self.workspace = first.title, first.names, first.workspace
        self._tables, self.parts = tables, len(tables)
        arrows = [table.arrow(columns) for table in tables]
        self._starts = np.cumsum([0, *map(len, arrows)])
        self._arrow = pa.concat_tables(arrows).combine_chunks()

    def arrow(self, columns: Sequence[int]) -> pa.Table:
        return self._arrow.select([f"c{i}" for i in columns])

    def part_of(self, rows: Ints) -> Ints:
        return np.searchsorted(self._starts, rows, "right") - 1

    def locate(self, row: int) -> str:
        part = int(self.part_of(np.array([row]))[0])
        return self._tables[part].locate(row - self._starts[part])


class ParsedTable(InputTable):
    """DuckDB reads the file directly while it can, and otherwise reads a copy of `rows`.

    Python's parsing is slower than DuckDB's, but it accepts far more, and knows line numbers.
    """

    place = "line"  # This is what a person calls a row of the file.

    def __init__(self, path: Path, workspace: Workspace) -> None:
        self.path, self.title, self.workspace = path, str(path), workspace
        self.is_small = path.stat().st_size <= _SMALL_FILE_BYTES
        self.is_direct = workspace.encoding is None
        self._copied: set[int] = set()

    @abstractmethod
    def rows(self, columns: Sequence[int]) -> Iterator[Row]:
        """Yields these columns' cells, for the same rows that `direct_query` gives."""

    def direct_query(self, columns: Sequence[int]) -> str | None:
        """Returns a query on the file itself, if DuckDB can read these columns from it."""
        return None

    def arrow(self, columns: Sequence[int]) -> pa.Table:
        return _arrow(self.rows(columns), columns)

    def select(self, columns: Sequence[int]) -> str:
        if self.is_direct and (query := self.direct_query(columns)):
            return query
        self.is_direct = False
        copy = self.workspace.scratch / "copy.parquet"
        if not self._copied.issuperset(columns):
            rows, size = self.rows(columns), _BATCH_CELLS // (len(columns) + 8)
            with pq.ParquetWriter(copy, _arrow([], columns).schema, compression="none") as writer:
                while batch := list(itertools.islice(rows, size)):
                    writer.write_table(_arrow(batch, columns))
            self._copied = set(columns)
        return f"SELECT {', '.join(f'c{i}' for i in columns)} {_from(copy)}"

    def sql_type(self, column: int) -> str:
        return "VARCHAR"

    def locate(self, row: int) -> str:
        numbers = (number for number, _ in self.rows([]))
        last = deque(itertools.islice(numbers, row + 1), maxlen=1)
        return f"{self.title}, {self.place} {last[0]}" if last else self.title

    def adapt(self, bad_row: int | None) -> bool:
        if not self.is_direct or bad_row is not None:
            return False
        self.is_direct = False
        return True

    def row_error(self, number: int, problem: str) -> ValueError:
        return ValueError(f"{self.title}, {self.place} {number}: {problem}")

    def text(self) -> TextIO:
        encoding = self.workspace.encoding or "utf-8-sig"
        return io.TextIOWrapper(pa.input_stream(self.path), encoding=encoding)

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    limit = f"a line can have at most {LONGEST_LINE:,} characters"
                    raise self.row_error(number, limit)
                if number == 1 and "\0" in line:
                    raise UnicodeError("the text is probably UTF-16")
                # Files that were put end to end have byte order marks in the middle.
                yield line.removeprefix("\ufeff")


def _arrow(rows: Iterable[Row], columns: Sequence[int]) -> pa.Table:
    texts = list(zip(*(cells for _, cells in rows), strict=True)) or [() for _ in columns]
    arrays = [pa.array(column, pa.string()) for column in texts]
    return pa.Table.from_arrays(arrays, [f"c{i}" for i in columns])
