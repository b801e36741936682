"""The one place that reads tables. It gives typed columns in batches, or an error that says where.

One query reads a table, with the first spelling of each column. At a cell that it cannot read, the
scan looks for a spelling that reads the whole of that column, and goes on from where it was.
Conditions leave out rows in that query. Local times are placed in their zone after it.
"""

import csv
import io
import itertools
import logging
import pickle
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from kmstream.compiled import Bools, Ints
from kmstream.inputs import spellings, sql
from kmstream.inputs.grids import Csv, Workbook
from kmstream.inputs.json_tables import JsonTable
from kmstream.inputs.names import Names
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin, download_annotations
from kmstream.inputs.spellings import BLANK, Content, Notation, Spelling
from kmstream.inputs.tables import CellError, Frame, InputTable, Joined, Parquet, Workspace
from kmstream.inputs.zones import NO_TIME, Zone, settled
from kmstream.runs.settings import Condition

log = logging.getLogger(__name__)

_MOST_JOINED = 256
# A row's status is one of these, or else the index of its first column that cannot be read.
_FINE, _BLANK, _TOTAL, _LEFT_OUT = -1, -2, -3, -4
_TOTALS = "('Total', 'TOTAL', 'total', 'Totals', 'Sum', 'SUM', 'Grand Total')"
# In a row that cannot be read, any of these words shows the cause.
_SUMMARY = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean)\b.*"
_SERIES_ROLES = "stream", "sensor", "name"  # Rows that agree in these were logged in order.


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
    if re.match(rb"(\[\s*)?{|\[\s*\]\s*$", start.lstrip()) or suffixes & {
        ".json",
        ".jsonl",
        ".ndjson",
    }:
        return JsonTable(path, wanted, workspace)
    return Csv(path, wanted, workspace)


class Reader:
    """Reads tables that belong together, and so must agree in their units and time zones.

    Each condition of `where` leaves out rows in every table that has its column.
    """

    def __init__(
        self,
        scratch: Path,
        encoding: str | None = None,
        where: Sequence[Condition] = (),
        notation: Notation | None = None,
    ) -> None:
        self.where, self._notation = where, notation or Notation()
        if (hour := self._notation.repeated_hour) not in (None, "first", "second"):
            raise ValueError(f"{option('repeated_hour')} must be 'first' or 'second', not {hour!r}")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{option('encoding', encoding)} names no encoding") from None
        self.scratch, self.connection = scratch, sql.connect(scratch)
        self._workspace = Workspace(self.connection, scratch, encoding)
        self._first_times: dict[bool, str] = {}  # who first had times with a zone, and without
        self._units: dict[str, tuple[str, str]] = {}  # each column's first unit, and its table
        self._notes: set[str] = set()
        self._columns_seen: dict[str, None] = {}
        self._filtered: dict[Condition, str] = {}  # the first table with each condition's column
        self._met: set[Condition] = set()  # Some table that has their columns has kept a row.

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
            conditions = self._conditions_on(table)
            self._columns_seen |= dict.fromkeys(table.names if self.where else ())
            self._filtered = dict.fromkeys(conditions, table.title) | self._filtered
            scan = _Scan(table, wanted, conditions, self._notation)
            for cells in _LocalTimes(scan, self._notation).placed(scan.cells(keep_blank)):
                self._met.update(conditions)
                yield cells
        self._check_agreement(scan)

    def filters(self, table: InputTable) -> bool:
        return bool(self._conditions_on(table))

    def _conditions_on(self, table: InputTable) -> list[Condition]:
        return [condition for condition in self.where if table.has(condition.column)]

    def check_rows_left(self) -> None:
        """Refuses conditions that have left no row in any table that has their columns."""
        if unmet := [condition for condition in self._filtered if condition not in self._met]:
            given = " and ".join(map(_as_given, unmet))
            raise ValueError(f"no row of {self._filtered[unmet[0]]} meets {given}")

    def check_where(self) -> None:
        """Call this once all tables are read, since any of them may have a condition's column."""
        for condition in self.where:
            if condition not in self._filtered:
                known = ", ".join(repr(name[:40]) for name in list(self._columns_seen)[:60])
                problem = f"no table has the column {condition.column!r}"
                raise ValueError(f"{_as_given(condition)}: {problem}; they have {known or 'none'}")
        self.check_rows_left()

    def expect_zones(self, source: str) -> None:
        """Says that the tables go with this source's absolute times, so local ones are refused."""
        self._first_times.setdefault(True, source)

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
            joined = Joined(group, _indices_to_read(group[0], wanted, self.where))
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
def reading(
    scratch: Path,
    encoding: str | None = None,
    where: Sequence[Condition] = (),
    notation: Notation | None = None,
) -> Iterator[Reader]:
    """Opens a reader that may write in the folder `scratch`."""
    reader = Reader(scratch, encoding, where, notation)
    with reader.connection:
        yield reader


def _as_given(condition: Condition) -> str:
    value = condition.value if isinstance(condition.value, str) else f"{condition.value:.15g}"
    return option("where", f"{condition.column}{condition.comparison}{value}")


def _indices_to_read(
    table: InputTable, wanted: Mapping[str, Wanted], where: Sequence[Condition] = ()
) -> list[int]:
    """The first column is always read. It shows a row of totals, and whether a row is blank."""
    names = [name for column in wanted.values() for name in column.names]
    names += [condition.column for condition in where if table.has(condition.column)]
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

    def respell(self, row: int, kept_rows: str) -> None:
        """Finds a spelling that reads the whole column, as the one in use failed at this row.

        `kept_rows` is a query for the rows that count, with their indices as `row`.
        """
        at_row = f"FROM (FROM ({kept_rows}) WHERE row = {row} LIMIT 1)"
        cell = self._fetch(f"SELECT {self._cell}::VARCHAR {at_row}")[0] or ""
        others = [*self.spellings[1:], *self.content.with_unit_of(cell)]
        tries = "".join(f", {self.fill(other.sql)}" for other in others)
        _, *values = self._fetch(f"SELECT 0{tries} {at_row}")
        fitting = [other for other, value in zip(others, values, strict=True) if value is not None]
        if row == 0 and len({other.choice for other in fitting}) == 1:
            self.spellings = fitting  # Most files are settled here, with no second pass.
            return
        failures = [
            self._first_where(kept_rows, self.fill(f"NOT {BLANK} AND ") + self.is_unreadable(value))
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
        self._refuse_ambiguity(whole, kept_rows)
        self.spellings = whole[:1]

    def _refuse_ambiguity(self, whole: list[Spelling], kept_rows: str) -> None:
        first, name = whole[0], self.content.option
        for other in whole[1:]:
            if difference := self._first_where(kept_rows, self.fill(f"{first.sql} != {other.sql}")):
                row, cell = difference
                choices = f"{option(name, first.choice)} or {option(name, other.choice)}"
                raise self._table.error(row, self.name, f"{cell!r} is ambiguous; give {choices}")

    def _first_where(self, kept_rows: str, condition: str) -> tuple[Any, ...]:
        """Returns the index and text of the first cell that meets the condition, or nothing."""
        return self._fetch(
            f"SELECT row, {self._cell}::VARCHAR FROM ({kept_rows}) WHERE {condition} LIMIT 1"
        )

    def _fetch(self, query: str) -> tuple[Any, ...]:
        return next(iter(self._table.workspace.connection.sql(query).fetchall()), ())


class _Scan:
    """One reading of one table."""

    def __init__(
        self,
        table: InputTable,
        wanted: Mapping[str, Wanted],
        where: Sequence[Condition],
        notation: Notation,
    ) -> None:
        self.table, self.wanted, self._where = table, wanted, where
        self.columns = [_ScannedColumn(table, column) for column in wanted.values()]
        # A column that is compared by size must be read as numbers, and so has a spelling too.
        numbers = spellings.numbers(notation.decimal, notation.missing)
        self._compared = {
            condition: _ScannedColumn(table, Wanted([condition.column], numbers))
            for condition in where
            if condition.comparison not in ("=", "!=")
        }
        self._done = 0  # the number of rows that have been handed on

    def cells(self, keep_blank: bool) -> Iterator[Cells]:
        last_row, totals = -1, list[int]()
        for batch in self._batches():
            statuses = sql.to_numpy(batch.column("status"))
            rows = np.arange(self._done, self._done + len(batch))
            self._done += len(batch)
            if statuses.min() < _FINE:
                totals = [*totals, *rows[statuses == _TOTAL][:2]][:2]
                kept = (statuses != _LEFT_OUT) & ((statuses != _BLANK) | keep_blank)
                batch, rows = batch.take(np.flatnonzero(kept)), rows[kept]
            if not len(rows):
                continue
            last_row, arrays = rows[-1], list(map(sql.to_numpy, batch.columns[:-1]))
            for column, array in zip(self.columns, arrays, strict=True):
                column.has_times |= column.content.native == "time" and array.max() > NO_TIME
            yield Cells(self.table, self.wanted, rows, dict(zip(self.wanted, arrays, strict=True)))
        # "Total" may be a stream's name, unless it comes once and last. That cannot be told in
        # joined tables, so those are sent back to be read one by one.
        if totals == [last_row] or (totals and self.table.parts > 1):
            raise self._totals_error(totals[0])

    def _totals_error(self, row: int) -> CellError:
        return self.table.error(row, self.table.names[0], "remove this row of totals")

    def _batches(self) -> Iterator[pa.RecordBatch]:
        while True:
            try:
                bad_cell = yield from self._batches_until_bad_cell()
                if not bad_cell:
                    return
                column, row = bad_cell
                column.respell(row, self._kept_rows())
            except CellError as error:
                if not self.table.adapt(error.row):
                    if self._is_summary(error.row):
                        raise self._totals_error(error.row) from None
                    raise
            except (duckdb.Error, pa.ArrowException, OSError):
                if not self.table.adapt(None):
                    raise

    def _is_summary(self, row: int) -> bool:
        """Tells whether the row starts with a word such as "Total" that no other row has."""
        query = f"""
            SELECT min(row) FROM ({self._kept_rows()})
            WHERE regexp_full_match(c0::VARCHAR, '{_SUMMARY}') GROUP BY c0 HAVING count(*) = 1"""
        with suppress(duckdb.Error):  # A later fault in the file must not hide this row's.
            return (row,) in self.table.workspace.connection.sql(query).fetchall()
        return False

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
                return [*self.columns, *self._compared.values()][statuses[bad]], start + bad
            yield from held
            held, start = [batch], start + len(batch)
        yield from held
        return None

    def _cells(self) -> str:
        return self.table.select(_indices_to_read(self.table, self.wanted, self._where))

    def _kept_rows(self) -> str:
        numbered = f"SELECT row_number() OVER () - 1 AS row, * FROM ({self._cells()})"
        return f"FROM ({numbered}) WHERE NOT {self._is_left_out()}"

    def _is_left_out(self) -> str:
        """A cell that cannot be compared leaves its row in, where it is then reported."""
        tests = []
        for condition in self._where:
            if column := self._compared.get(condition):
                number = column.fill(column.spellings[0].sql)
                holds = f"{number} {condition.comparison} '{condition.value}'::DOUBLE"
                is_empty = column.fill(column.content.empty)
                tests.append(f"({is_empty} OR coalesce(NOT {holds}, false))")
            else:
                cell = f"c{self.table.require(condition.column)}"
                tests.append(f"NOT {spellings.equality(condition).format(cell=cell)}")
        if not tests:
            return "false"
        return f"(({' OR '.join(tests)}) AND NOT {self._is_header()})"

    def _is_header(self) -> str:
        """A header that comes again must not be left out, as the columns below it may move."""
        words = [sql.literal(name) for name in self.table.names if any(map(str.isalpha, name))]
        for column in self.columns:
            if words and column.content.native:
                return f"coalesce({column.fill('{cell}')}::VARCHAR IN ({', '.join(words)}), false)"
        return "false"

    def _query(self) -> str:
        """Selects each column's value, and then the row's status."""
        values, filled, present, failures = [], [], [], []
        for i, column in enumerate(self.columns):
            default = column.content.default
            values.append(f"{column.fill(column.spellings[0].sql)} AS v{i}")
            filled.append(f"coalesce(v{i}, {default})" if default else f"v{i}")
            present.append(f"v{i} IS NOT NULL")
            failures.append(f"WHEN {column.is_unreadable(f'v{i}')} THEN {i}")
        filters = [f"WHEN {self._is_left_out()} THEN {_LEFT_OUT}"]
        for i, column in enumerate(self._compared.values(), len(self.columns)):
            filters.append(f"WHEN {column.fill(column.spellings[0].sql)} IS NULL THEN {i}")
        indices = _indices_to_read(self.table, self.wanted)
        is_blank = " AND ".join(BLANK.format(cell=f"c{i}") for i in indices)
        is_total = f"c0 IN {_TOTALS}" if self.table.sql_type(0) == "VARCHAR" else "false"
        return f"""
            SELECT {", ".join(filled)},
                CASE {" ".join(filters)}
                     WHEN {" AND ".join(present)} THEN if({is_total}, {_TOTAL}, {_FINE})
                     WHEN {is_blank} THEN {_BLANK} {" ".join(failures)} ELSE {_FINE} END AS status
            FROM (SELECT *, {", ".join(values)} FROM ({self._cells()}))"""


class _LocalTimes:
    """Places one scan's wall times in their zone.

    From the first time in a repeated hour, batches wait on disk, since any later row may be the
    one that shows which of the two hours it means.
    """

    def __init__(self, scan: _Scan, notation: Notation) -> None:
        self._scan, self._choice = scan, notation.repeated_hour
        self._names = {role: Names() for role in _SERIES_ROLES if role in scan.wanted}
        self._times = [role for role in scan.wanted if scan.wanted[role].content.native == "time"]
        self._near: list[Ints] = []  # Each column of these is a row's index, series and times.

    def placed(self, batches: Iterator[Cells]) -> Iterator[Cells]:
        for cells in batches:
            if self._place(cells):
                yield from self._placed_later(cells, batches)
            else:
                yield cells

    def _zones(self) -> dict[str, Zone]:
        columns = zip(self._scan.wanted, self._scan.columns, strict=True)
        return {role: zone for role, column in columns if (zone := column.spellings[0].zone)}

    def _place(self, cells: Cells) -> bool:
        """Gives each time its first meaning, and tells whether any has a second."""
        zones, has_repeats = self._zones(), False
        if not zones:
            return False
        walls, near = [cells.columns[role] for role in self._times], np.zeros(len(cells.rows), bool)
        for role, zone in zones.items():
            first, second = zone.place(cells.columns[role])
            repeated = first != second
            near |= zone.near_repeats(cells.columns[role], repeated)
            cells.columns[role], has_repeats = first, has_repeats or bool(repeated.any())
        if len(rows := np.flatnonzero(near)):
            parts = [cells.rows[rows]]
            for role, names in self._names.items():
                parts.append(names.number(cells.columns[role].take(rows)))
            self._near.append(np.array([*parts, *(wall[rows] for wall in walls)]))
        return has_repeats

    def _placed_later(self, cells: Cells, batches: Iterator[Cells]) -> Iterator[Cells]:
        table, wanted = self._scan.table, self._scan.wanted
        with tempfile.TemporaryFile(dir=table.workspace.scratch) as file:
            pickle.dump((cells.rows, cells.columns), file, protocol=5)
            for later in batches:
                self._place(later)
                pickle.dump((later.rows, later.columns), file, protocol=5)
            near_rows, near_times = self._settled()
            file.seek(0)
            while file.peek(1):
                rows, columns = pickle.load(file)
                within = (near_rows >= rows[0]) & (near_rows <= rows[-1])
                for role, times in near_times.items():
                    columns[role][np.searchsorted(rows, near_rows[within])] = times[within]
                yield Cells(table, wanted, rows, columns)

    def _settled(self) -> tuple[Ints, dict[str, Ints]]:
        """Returns the rows near a repeated hour, and their times by role."""
        table, zones, near = self._scan.table, self._zones(), np.hstack(self._near)
        rows, all_times = near[0], dict(zip(self._times, near[-len(self._times) :], strict=True))
        walls = np.column_stack([all_times[role] for role in zones])
        series = parts = table.part_of(rows)
        for names in near[1 : -len(self._times)]:
            series = np.unique(series * (names.max() + 2) + names, return_inverse=True)[1]
        earliest, latest = settled(next(iter(zones.values())), walls, series, parts)
        if not self._choice:
            problem = (
                "this time comes twice as the clocks go back, and the order of the rows does not "
                f"tell which is meant; give {option('repeated_hour', 'first')} or "
                f"{option('repeated_hour', 'second')}, or export the times with their offsets"
            )
            for role, in_doubt in zip(zones, (earliest != latest).T, strict=True):
                TableRows(table, self._scan.wanted, rows).refuse(in_doubt, role, problem)
        times = latest if self._choice == "second" else earliest
        return rows, dict(zip(zones, times.T, strict=True))
