"""The one place that reads tables. It gives typed columns in batches, or an error that says where.

`scan.py` reads each table. Local times are placed in their zone after that.
"""

import csv
import io
import itertools
import logging
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from kmstream.compiled import Ints
from kmstream.inputs import sql
from kmstream.inputs.grids import Csv, Workbook
from kmstream.inputs.json_tables import JsonTable
from kmstream.inputs.names import Names
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin, download_annotations
from kmstream.inputs.scan import Cells, Scan, TableRows, Wanted, indices_to_read
from kmstream.inputs.spellings import Notation
from kmstream.inputs.tables import Frame, InputTable, Joined, Parquet, Workspace
from kmstream.inputs.zones import Zone, settled
from kmstream.runs.settings import Condition

log = logging.getLogger(__name__)

_MOST_JOINED = 256
_SERIES_ROLES = "stream", "sensor", "name"  # Rows that agree in these were logged in order.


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
    starts_as_json = re.match(rb"(\[\s*)?{|\[\s*\]\s*$", start.lstrip())
    if starts_as_json or suffixes & {".json", ".jsonl", ".ndjson"}:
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
            scan = Scan(table, wanted, conditions, self._notation)
            for cells in _WallTimes(scan, self._notation).placed(scan.cells(keep_blank)):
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
            joined = Joined(group, indices_to_read(group[0], wanted, self.where))
            return joined, list(self.read(joined, wanted, keep_blank))
        return None

    def _check_agreement(self, scan: "Scan") -> None:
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


class _WallTimes:
    """Places one scan's wall times in their zone.

    From the first time in a repeated hour, batches wait on disk, since any later row may be the
    one that shows which of the two hours it means.
    """

    def __init__(self, scan: Scan, notation: Notation) -> None:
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
