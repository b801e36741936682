"""The one place that reads tables. It gives typed columns in batches, or an error that says where.

One query reads a table, with the first spelling of each column. At a cell that it cannot read, the
scan looks for a spelling that reads the whole of that column, and goes on from where it was.
"""

import csv
import io
import itertools
import logging
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from kmstream.compiled import Bools, Ints
from kmstream.inputs import sql
from kmstream.inputs.grids import Csv, Workbook
from kmstream.inputs.json_tables import JsonTable
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin, download_annotations
from kmstream.inputs.spellings import BLANK, NO_TIME, Content, Spelling
from kmstream.inputs.tables import CellError, Frame, InputTable, Joined, Parquet, Workspace

log = logging.getLogger(__name__)

_MOST_JOINED = 256
# A row's status is one of these, or else the index of its first column that cannot be read.
_FINE, _BLANK, _TOTAL = -1, -2, -3
_TOTALS = "('Total', 'TOTAL', 'total', 'Totals', 'Sum', 'SUM', 'Grand Total')"


class Wanted(NamedTuple):
    """A column, or several that are read as one with spaces between, as a date and a time are."""

    names: Sequence[str]
    content: Content

    @property
    def name(self) -> str:
        return " + ".join(self.names)


@dataclass(frozen=True)
class TableRows:
    """Rows that were read from a table. `wanted` has the columns by their roles, such as "time"."""

    table: InputTable
    wanted: Mapping[str, Wanted]
    rows: Ints  # indices in the table

    def refuse(self, bad: Bools, role: str, problem: str) -> None:
        """Raises an error that names the first bad row's cell, if any row is bad."""
        if bad.any():
            raise self.table.error(self.rows[bad.argmax()], self.wanted[role].name, problem)


@dataclass(frozen=True)
class Cells(TableRows):
    columns: dict[str, Any]  # By role, numbers are numpy arrays and names are Arrow arrays.


def open_table(origin: Origin, wanted: Sequence[str], workspace: Workspace) -> InputTable:
    """Tells a file's format from its first bytes, and finds the header with the wanted names."""
    if isinstance(origin.content, str):
        path = download_annotations(origin.content, workspace.scratch)
        table = JsonTable(path, wanted, workspace)
        table.title = origin.name
        return table
    if not isinstance(origin.content, Path):
        return Frame(origin.name, origin.content, wanted, workspace)
    path = origin.content
    if not path.is_file():
        book, _, sheet = path.name.partition("#")
        if book and sheet and path.with_name(book).is_file():
            return Workbook(path.with_name(book), sheet, wanted, workspace)
        path.stat()  # This raises the usual error if there is no such file.
        # A pipe could not be read a second time, after its header.
        raise ValueError(f"{path} is not a regular file; name CSV, Parquet or JSON lines files")
    with pa.input_stream(path) as stream:
        start = stream.read(4096)
    if start.startswith(b"PAR1"):
        return Parquet(path, workspace)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return Workbook(path, None, wanted, workspace)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if re.match(rb"(\[\s*)?{", start.lstrip()) or suffixes & {".json", ".jsonl", ".ndjson"}:
        return JsonTable(path, wanted, workspace)
    return Csv(path, wanted, workspace)


class Reader:
    """Reads tables that belong together, and so must agree in their units and time zones."""

    def __init__(self, scratch: Path, encoding: str | None = None) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{option('encoding', encoding)} names no encoding") from None
        self.scratch, self.connection = scratch, sql.connect(scratch)
        self._workspace = Workspace(self.connection, scratch, encoding)
        self._first_times: dict[bool, str] = {}  # the first column with a zone, and without
        self._units: dict[str, tuple[str, str]] = {}  # each column's first unit, and its table
        self._notes: set[str] = set()

    def open(self, origin: Origin, wanted: Sequence[str]) -> InputTable:
        """`wanted` are the names that show which line is the header."""
        with self.explained(origin.name):
            table = open_table(origin, wanted, self._workspace)
        if table.note and table.note not in self._notes:
            self._notes.add(table.note)
            log.info("%s: %s", table.title, table.note)
        return table

    def progress(self) -> float:
        """Returns the share of the present table that has been read."""
        return min(max(self.connection.query_progress() / 100, 0), 1)

    def read(
        self, table: InputTable, wanted: Mapping[str, Wanted], keep_blank: bool = False
    ) -> Iterator[Cells]:
        """Blank rows are skipped, unless `keep_blank` asks for them as rows of empty cells."""
        with self.explained(table.title):
            scan = _Scan(table, wanted)
            yield from scan.cells(keep_blank)
        self._check_agreement(scan)

    def read_many(
        self, tables: Iterable[InputTable], wanted: Mapping[str, Wanted], keep_blank: bool
    ) -> Iterator[tuple[InputTable, Iterable[Cells]]]:
        """Small tables with the same header are read as one table, whose `parts` they are."""
        runs = itertools.groupby(tables, lambda table: table.names if table.is_small else None)
        for shared_header, alike in runs:
            while group := list(itertools.islice(alike, _MOST_JOINED if shared_header else 1)):
                if len(group) > 1 and (joined := self._read_joined(group, wanted, keep_blank)):
                    yield joined
                else:
                    yield from ((table, self.read(table, wanted, keep_blank)) for table in group)

    def _read_joined(
        self, group: list[InputTable], wanted: Mapping[str, Wanted], keep_blank: bool
    ) -> tuple[InputTable, list[Cells]] | None:
        """Returns None on any error, since each table may be right in a spelling of its own."""
        with suppress(ValueError), self.explained(group[0].title):
            joined = Joined(group, _indices_to_read(group[0], wanted))
            return joined, list(self.read(joined, wanted, keep_blank))
        return None

    def _check_agreement(self, scan: "_Scan") -> None:
        """Local times beside absolute ones would be off by hours, with nothing to show it."""
        title = scan.table.title
        for column in scan.columns:
            where, spelling = f"{title}, column {column.name!r}", column.spellings[0]
            if column.has_times:
                self._first_times.setdefault(spelling.zoned, where)
            if spelling.unit:
                unit, other = self._units.setdefault(column.name, (spelling.unit, title))
                if unit != spelling.unit:
                    raise ValueError(f"{where} is in {spelling.unit!r}, and {other} in {unit!r}")
        if len(self._first_times) == 2:
            raise ValueError(
                f"{self._first_times[False]} has times without a zone, and "
                f"{self._first_times[True]} has numbers or times with one; "
                f"give {option('timezone')}"
            )

    @contextmanager
    def explained(self, title: str) -> Iterator[None]:
        """Turns the libraries' complaints about a file into one line that names it."""
        try:
            yield
        except UnicodeError as error:
            usual = f"{option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
            problem = f"{title} is not {self._workspace.encoding or 'UTF-8'} text"
            raise ValueError(f"{problem}; give its encoding, as in {usual}") from error
        except (duckdb.Error, pa.ArrowException, csv.Error, OSError) as error:
            if isinstance(error, OSError) and error.filename:
                raise
            complaint = re.split(r"Possible [fFsS]|Try |\nLINE ", str(error))[0]
            summary = re.sub(r"^([\w ]+ Error: )+", "", " ".join(complaint.split()))
            raise ValueError(f"{title}: {summary[:400]}") from error


@contextmanager
def reading(scratch: Path, encoding: str | None = None) -> Iterator[Reader]:
    """Opens a reader that may write in the folder `scratch`."""
    reader = Reader(scratch, encoding)
    with reader.connection:
        yield reader


def _indices_to_read(table: InputTable, wanted: Mapping[str, Wanted]) -> list[int]:
    """The first column is always read. It shows a row of totals, and whether a row is blank."""
    names = (name for column in wanted.values() for name in column.names)
    return sorted({0, *map(table.require, names)})


class _ScannedColumn:
    """A wanted column, with the spellings that its table has not ruled out. The first is in use."""

    def __init__(self, table: InputTable, wanted: Wanted) -> None:
        self._table, self.name, self.content = table, wanted.name, wanted.content
        self._indices = [table.require(name) for name in wanted.names]
        self.has_times = False  # An empty column of times has no zone that could disagree.
        self.spellings: Sequence[Spelling] = self.content.spellings
        if len(self._indices) == 1:
            self._cell = f"c{self._indices[0]}"
            self.spellings = self.content.spellings_for(table.sql_type(self._indices[0]))
        else:
            # A typed date comes with midnight as its time. An empty part empties the whole.
            parts = (f"replace(c{i}::VARCHAR, ' 00:00:00', '')" for i in self._indices)
            joined = " || ' ' || ".join(f"nullif(trim({part}), '')" for part in parts)
            self._cell = f"({joined})"

    def fill(self, template: str) -> str:
        return template.format(cell=self._cell)

    def is_unreadable(self, value: str) -> str:
        """Returns SQL that tells whether the SQL `value` has failed to read the cell."""
        excused = self.fill(self.content.empty) if self.content.default else "false"
        return f"CASE WHEN {value} IS NOT NULL THEN false ELSE NOT {excused} END"

    def respell(self, row: int) -> None:
        """Finds a spelling that reads the whole column, as the one in use failed at this row."""
        at_row = f"FROM (FROM ({self._table.select(self._indices)}) LIMIT 1 OFFSET {row})"
        cell = self._fetch(f"SELECT {self._cell}::VARCHAR {at_row}")[0] or ""
        others = [*self.spellings[1:], *self.content.with_unit_of(cell)]
        tries = "".join(f", {self.fill(other.sql)}" for other in others)
        _, *values = self._fetch(f"SELECT 0{tries} {at_row}")
        fitting = [other for other, value in zip(others, values, strict=True) if value is not None]
        if row == 0 and len({other.choice for other in fitting}) == 1:
            self.spellings = fitting  # Most files are settled here, with no second pass.
            return
        failures = [
            self._first_where(self.fill(f"NOT {BLANK} AND ") + self.is_unreadable(value))
            for value in (self.fill(other.sql) for other in fitting)
        ]
        whole = [other for other, failure in zip(fitting, failures, strict=True) if not failure]
        if not whole:
            # The cell to blame is the one that stops the spelling that gets furthest.
            row, cell = max([(row, cell), *failures], key=lambda failure: failure[0])
            shown = repr(cell[:60]) if cell.strip() else "an empty cell"
            problem = f"{shown} is not {self.content.expected}"
            if fitting or self.spellings[0].unit:
                problem += " written like the rest of the column"
            raise self._table.error(row, self.name, problem + self.content.advice(cell[:60]))
        self._refuse_ambiguity(whole)
        self.spellings = whole[:1]

    def _refuse_ambiguity(self, spellings: list[Spelling]) -> None:
        first, name = spellings[0], self.content.option
        for other in spellings[1:]:
            if difference := self._first_where(self.fill(f"{first.sql} != {other.sql}")):
                row, cell = difference
                choices = f"{option(name, first.choice)} or {option(name, other.choice)}"
                raise self._table.error(row, self.name, f"{cell!r} is ambiguous; give {choices}")

    def _first_where(self, condition: str) -> tuple[Any, ...]:
        """Returns the index and text of the first cell that meets the condition, or nothing."""
        cells = self._table.select(self._indices)
        numbered = f"SELECT row_number() OVER () - 1 AS row, * FROM ({cells})"
        return self._fetch(
            f"SELECT row, {self._cell}::VARCHAR FROM ({numbered}) WHERE {condition} LIMIT 1"
        )

    def _fetch(self, query: str) -> tuple[Any, ...]:
        return next(iter(self._table.workspace.connection.sql(query).fetchall()), ())


class _Scan:
    """One reading of one table."""

    def __init__(self, table: InputTable, wanted: Mapping[str, Wanted]) -> None:
        self.table, self._wanted = table, wanted
        self.columns = [_ScannedColumn(table, column) for column in wanted.values()]
        self._done = 0  # the number of rows that have been handed on

    def cells(self, keep_blank: bool) -> Iterator[Cells]:
        last_row, totals = -1, list[int]()
        for batch in self._batches():
            statuses = sql.to_numpy(batch.column("status"))
            rows = np.arange(self._done, self._done + len(batch))
            self._done += len(batch)
            if statuses.min() < _FINE:
                totals = [*totals, *rows[statuses == _TOTAL][:2]][:2]
                if not keep_blank:
                    kept = np.flatnonzero(statuses != _BLANK)
                    batch, rows = batch.take(kept), rows[kept]
            if not len(rows):
                continue
            last_row, arrays = rows[-1], list(map(sql.to_numpy, batch.columns[:-1]))
            for column, array in zip(self.columns, arrays, strict=True):
                column.has_times |= column.content.native == "time" and array.max() > NO_TIME
            columns = dict(zip(self._wanted, arrays, strict=True))
            yield Cells(self.table, self._wanted, rows, columns)
        # "Total" may be a stream's name, unless it comes once and last. That cannot be told in
        # joined tables, so those are sent back to be read one by one.
        if totals == [last_row] or (totals and self.table.parts > 1):
            raise self.table.error(totals[0], self.table.names[0], "remove this row of totals")

    def _batches(self) -> Iterator[pa.RecordBatch]:
        while True:
            try:
                bad_cell = yield from self._batches_until_bad_cell()
                if not bad_cell:
                    return
                column, row = bad_cell
                column.respell(row)
            except (CellError, duckdb.Error, pa.ArrowException, OSError) as error:
                if not self.table.adapt(error.row if isinstance(error, CellError) else None):
                    raise

    def _batches_until_bad_cell(
        self,
    ) -> Generator[pa.RecordBatch, None, tuple[_ScannedColumn, int] | None]:
        """Goes on after the rows that are done, and returns the column and row that stop it."""
        query, start = self._query(), self._done
        if start:
            query += f" OFFSET {start}"
        # A batch waits for the next, as its last rows may be the title of a new table.
        held: list[pa.RecordBatch] = []
        for batch in sql.batches(self.table.workspace.connection, query, len(self.columns)):
            statuses = sql.to_numpy(batch.column("status"))
            if statuses.max() >= 0:
                bad = int(np.argmax(statuses >= 0))
                return self.columns[statuses[bad]], start + bad
            yield from held
            held, start = [batch], start + len(batch)
        yield from held
        return None

    def _query(self) -> str:
        """Selects each column's value, and then the row's status."""
        values, filled, present, failures = [], [], [], []
        for i, column in enumerate(self.columns):
            default = column.content.default
            values.append(f"{column.fill(column.spellings[0].sql)} AS v{i}")
            filled.append(f"coalesce(v{i}, {default})" if default else f"v{i}")
            present.append(f"v{i} IS NOT NULL")
            failures.append(f"WHEN {column.is_unreadable(f'v{i}')} THEN {i}")
        indices = _indices_to_read(self.table, self._wanted)
        is_blank = " AND ".join(BLANK.format(cell=f"c{i}") for i in indices)
        is_total = f"c0 IN {_TOTALS}" if self.table.sql_type(0) == "VARCHAR" else "false"
        return f"""
            SELECT {", ".join(filled)},
                CASE WHEN {" AND ".join(present)} THEN if({is_total}, {_TOTAL}, {_FINE})
                     WHEN {is_blank} THEN {_BLANK} {" ".join(failures)} ELSE {_FINE} END AS status
            FROM (SELECT *, {", ".join(values)} FROM ({self.table.select(indices)}))"""
