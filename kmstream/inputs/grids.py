"""Rows of cells under a header: delimited text and workbooks."""

import csv
import itertools
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kmstream.inputs import headers
from kmstream.inputs.headers import HEAD_LINES, SPACES, Header
from kmstream.inputs.names import folded
from kmstream.inputs.parsed import ParsedTable, Row
from kmstream.inputs.sheets import read_sheets, too_large
from kmstream.inputs.sql import literal, location
from kmstream.inputs.tables import Workspace

_MOST_DIRECT_COLUMNS = 2048  # DuckDB takes memory for each column, also for those not read

Record = tuple[int, list[str]]


class CellTable(ParsedTable):
    """The header may come again further down, with its columns in any order."""

    @abstractmethod
    def records(self, skip: int) -> Iterator[Record]:
        """Every row after the first `skip` lines."""

    def start(self, header: Header, head: Iterable[list[str]], wanted: Sequence[str]) -> None:
        """`head` has the cells of the first lines."""
        if not any(header.names):
            raise ValueError(f"{self.title} is empty")
        self.names, head = header.names, iter(head)
        self._titles = list(itertools.islice(head, header.above))
        self._units = headers.unit_rows(head) if header.above else 0
        self.above = header.above + self._units
        if self._units:
            first = f"{self.place} {header.above + 1}"
            self.note = f"{first} has no number or time, so the data starts at {self.above + 1}"
        found = [i for i in map(self.find, wanted) if i is not None] or [0]
        self._sought = {self.names[i] for i in found} if self.names in self._titles else set()
        self._repeats = False

    def rows(self, columns: Sequence[int]) -> Iterator[Row]:
        places, width = columns, len(self.names)
        held: deque[tuple[int, list[str], list[str], int]] = deque()  # in case a header follows
        records = self.records(self.above)
        for number, cells in records:
            if not self._sought.isdisjoint(cells) and self._is_header(cells):
                places, width, self._repeats = (
                    self._places(number, cells, columns),
                    len(cells),
                    True,
                )
                while held and self._is_title(held[-1][1]):
                    held.pop()
                deque(itertools.islice(records, self._units), 0)
                continue
            padded = cells if len(cells) >= width else cells + [""] * (width - len(cells))
            held.append((number, cells, [padded[i] for i in places], width))
            if len(held) > HEAD_LINES:
                yield self._checked(*held.popleft())
        yield from itertools.starmap(self._checked, held)

    def adapt(self, bad_row: int | None) -> bool:
        if self.is_direct and bad_row is not None:
            deque(itertools.islice(self.rows([]), bad_row + 1), 0)
        return super().adapt(None if self._repeats else bad_row)

    def _is_header(self, cells: list[str]) -> bool:
        has_names = set(map(folded, cells)).issuperset(map(folded, self._sought))
        return has_names and (cells == self.names or headers.is_remark(cells))

    def _places(self, number: int, header: list[str], columns: Sequence[int]) -> list[int]:
        """The first column stands in for itself, whatever its name."""
        places = {folded(self.names[0]): 0} | {
            folded(cell): i for i, cell in enumerate(header) if cell
        }
        for name in (self.names[i] for i in columns):
            if folded(name) not in places:
                raise ValueError(
                    f"{self.title}, {self.place} {number}: this header has no {name!r}"
                )
        return [places[folded(self.names[i])] for i in columns]

    def _is_title(self, cells: list[str]) -> bool:
        return cells in self._titles or cells[0].startswith("#") or headers.is_remark(cells)

    def _checked(self, number: int, cells: list[str], picked: list[str], width: int) -> Row:
        if len(cells) != width and not self.fits(cells, width):
            problem = f"it has {len(cells):,} cells, and the header has {width:,}"
            raise ValueError(f"{self.title}, {self.place} {number}: {problem}")
        return number, picked

    def fits(self, cells: list[str], width: int) -> bool:
        return not any(cells[width:])


class Csv(CellTable):
    def __init__(self, path: Path, wanted: Sequence[str], workspace: Workspace) -> None:
        super().__init__(path, workspace)
        lines = list(itertools.islice(self.lines(), HEAD_LINES))
        self._whole = lines if len(lines) < HEAD_LINES else None  # to be read only once
        try:
            header = headers.text_header(lines, wanted)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        self._separator = header.separator
        whole = ("" if line.count('"') % 2 else line for line in lines)  # A cell may span lines.
        self.start(header, (headers.split(line, self._separator) for line in whole), wanted)

    def direct(self, columns: Sequence[int]) -> str | None:
        if self._separator == SPACES or len(self.names) > _MOST_DIRECT_COLUMNS:
            return None
        schema = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(self.names)))
        # Strict, since DuckDB's lenient mode drops cells and swallows lines after a stray quote.
        return f"""
            SELECT {", ".join(f"c{i}" for i in columns)}
            FROM read_csv({location(self.path)}, columns = {{{schema}}}, auto_detect = false,
                header = false, skip = {self.above}, delim = {literal(self._separator)},
                quote = '"', escape = '"', null_padding = true, hive_partitioning = false)"""

    def records(self, skip: int) -> Iterator[Record]:
        lines = itertools.islice(self._whole or self.lines(), skip, None)
        keep_empty = len(self.names) == 1  # as DuckDB does
        if self._separator == SPACES:
            rows = enumerate(map(str.split, lines), skip + 1)
            yield from ((i, cells or [""]) for i, cells in rows if cells or keep_empty)
            return
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        last = skip
        try:
            for cells in reader:
                last = skip + reader.line_num
                if cells or keep_empty:
                    yield last, cells or [""]
        except csv.Error as error:
            problem = f"a stray or unterminated quote, or a cell that is too long ({error})"
            raise ValueError(f"{self.title}, line {last + 1}: {problem}") from None

    def fits(self, cells: list[str], width: int) -> bool:
        # Between spaces an empty cell does not show, and would move the others.
        return self._separator != SPACES and super().fits(cells, width)


class Workbook(CellTable):
    """The sheet that is named, or else the only one with the wanted names."""

    place = "row"

    def __init__(
        self, path: Path, sheet: str | None, wanted: Sequence[str], workspace: Workspace
    ) -> None:
        super().__init__(path, workspace)
        sheets = read_sheets(path, sheet, HEAD_LINES, workspace.scratch)
        left_out = [each.name for each in sheets if not each.copy]
        found = []
        for self._sheet in (each for each in sheets if each.copy):
            head = list(itertools.islice(self.records(0), HEAD_LINES))
            header = headers.best_header(((i, cells, "") for i, cells in head), wanted)
            found.append((header, [cells for _, cells in head], self._sheet))
        if left_out and not any(header.found for header, _, _ in found):
            raise too_large(path, f"the sheet {left_out[0]!r}")
        header, rows, self._sheet = max(found, key=lambda it: (it[0].found, len(it[0].names)))
        if (
            header.found
            and len(rivals := [it.name for h, _, it in found if h.found == header.found]) > 1
        ):
            choice = f"name one, as in '{path}#{rivals[0]}'"
            raise ValueError(f"{path} has these columns on the sheets {rivals}; {choice}")
        if len(sheets) > 1 or sheet:
            self.title = f"{path}#{self._sheet.name}"
        if len(sheets) > 1 and len(rows) == HEAD_LINES:
            (self._sheet,) = read_sheets(path, self._sheet.name, HEAD_LINES, workspace.scratch)
            if not self._sheet.copy:
                raise too_large(path, f"the sheet {self._sheet.name!r}")
        self.start(header, rows, wanted)
        if left_out:
            note = f"the sheets {left_out} are too large to read, and were left out"
            self.note = f"{self.note}; {note}" if self.note else note

    def records(self, skip: int) -> Iterator[Record]:
        return itertools.islice(enumerate(self._sheet.rows(), 1), skip, None)
