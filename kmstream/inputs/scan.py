"""One reading of one table, as typed columns.

One query reads a table, with the first spelling of each column. At a cell that it cannot read, the
scan looks for a spelling that reads the whole of that column, and goes on from where it was.
Conditions leave out rows in that query.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from kmstream.compiled import Bools, Ints
from kmstream.inputs import spellings, sql
from kmstream.inputs.options import option
from kmstream.inputs.spellings import BLANK, Content, Notation, Spelling
from kmstream.inputs.tables import CellError, InputTable
from kmstream.inputs.zones import NO_TIME
from kmstream.runs.settings import Condition

# A row's status is one of these, or else the index of its first column that cannot be read.
_FINE, _BLANK, _TOTAL, _LEFT_OUT = -1, -2, -3, -4
_TOTALS = "('Total', 'TOTAL', 'total', 'Totals', 'Sum', 'SUM', 'Grand Total')"
# In a row that cannot be read, any of these words shows the cause.
_SUMMARY = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean)\b.*"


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


def indices_to_read(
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


class Scan:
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
        return self.table.select(indices_to_read(self.table, self.wanted, self._where))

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
        indices = indices_to_read(self.table, self.wanted)
        is_blank = " AND ".join(BLANK.format(cell=f"c{i}") for i in indices)
        is_total = f"c0 IN {_TOTALS}" if self.table.sql_type(0) == "VARCHAR" else "false"
        return f"""
            SELECT {", ".join(filled)},
                CASE {" ".join(filters)}
                     WHEN {" AND ".join(present)} THEN if({is_total}, {_TOTAL}, {_FINE})
                     WHEN {is_blank} THEN {_BLANK} {" ".join(failures)} ELSE {_FINE} END AS status
            FROM (SELECT *, {", ".join(values)} FROM ({self._cells()}))"""
