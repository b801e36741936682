"""Delimited text and workbooks: rows of cells under a header, which must first be found."""

import csv
import itertools
import re
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kmstream.inputs.names import folded, is_pattern, matching
from kmstream.inputs.sheets import read_sheets, too_large
from kmstream.inputs.spellings import NO_READING
from kmstream.inputs.sql import literal, location
from kmstream.inputs.tables import HEAD_LINES, ParsedTable, Row, Workspace

_SPACES = " "  # As a separator, this stands for any run of white space.
_MOST_DIRECT_COLUMNS = 2048  # DuckDB takes memory for each column, also for those not read.

# This finds a number or a time, but not a unit such as "1/min".
_NUMERIC = re.compile(r"\s*[-+\u2212]?[.,]?\d(?!/[a-z]+\s*$)").match
_ONE_OR_TWO_NUMBERS = re.compile(r"\s*(-?\d+(,\d+)?)?\s*").fullmatch


class Header(NamedTuple):
    matches: int  # the number of wanted names that it has
    names: list[str]
    line: int  # counted from 1
    separator: str = ""


class Grid(ParsedTable):
    """Where exports were put end to end, the header comes again, with its columns in any order."""

    @abstractmethod
    def raw_rows(self, skip: int) -> Iterator[Row]:
        """Yields all the cells of every row after the first `skip` lines."""

    def take_header(self, header: Header, head: Iterator[list[str]], wanted: Sequence[str]) -> None:
        """`head` yields the cells of the file's first lines."""
        if not any(header.names):
            raise ValueError(f"{self.title} is empty")
        self.names = header.names
        self._titles = list(itertools.islice(head, header.line))
        self._unit_rows = _count_unit_rows(head) if header.line else 0
        self.lines_above = header.line + self._unit_rows
        if self._unit_rows:
            self.note = (
                f"{self.place} {header.line + 1} has no number or time, so the data starts at "
                f"{self.lines_above + 1}"
            )
        # A later header is known by these names. A file with numbered columns has no header.
        indices = [i for i in map(self.find, wanted) if i is not None] or [0]
        self._sought = {self.names[i] for i in indices} if self.names in self._titles else set()
        self._header_repeats = False

    def rows(self, columns: Sequence[int]) -> Iterator[Row]:
        places, width = columns, len(self.names)
        # Rows are held back, since a header may follow and show that they were its title.
        held: deque[tuple[int, list[str], list[str], int]] = deque()
        raw_rows = self.raw_rows(self.lines_above)
        for number, cells in raw_rows:
            if not self._sought.isdisjoint(cells) and self._is_header(cells):
                places, width = self._places(number, cells, columns), len(cells)
                self._header_repeats = True
                while held and self._is_title(held[-1][1]):
                    held.pop()
                _skip(raw_rows, self._unit_rows)
                continue
            padded = cells if len(cells) >= width else cells + [""] * (width - len(cells))
            held.append((number, cells, [padded[i] for i in places], width))
            if len(held) > HEAD_LINES:
                yield self._checked(*held.popleft())
        yield from itertools.starmap(self._checked, held)

    def adapt(self, bad_row: int | None) -> bool:
        """DuckDB takes a repeated header for a bad row, so Python looks for one up to that row."""
        if self.is_direct and bad_row is not None:
            _skip(self.rows([]), bad_row + 1)
        return super().adapt(None if self._header_repeats else bad_row)

    def _is_header(self, cells: list[str]) -> bool:
        has_names = set(map(folded, cells)).issuperset(map(folded, self._sought))
        return has_names and (cells == self.names or _is_remark(cells))

    def _is_title(self, cells: list[str]) -> bool:
        return cells in self._titles or cells[0].startswith("#") or _is_remark(cells)

    def _places(self, number: int, header: list[str], columns: Sequence[int]) -> list[int]:
        """Finds these columns in a later header, where the first column may have another name."""
        places = {folded(self.names[0]): 0}
        places |= {folded(cell): i for i, cell in enumerate(header) if cell}
        names = [self.names[i] for i in columns]
        for name in names:
            if folded(name) not in places:
                raise self.row_error(number, f"this header has no {name!r}")
        return [places[folded(name)] for name in names]

    def _checked(self, number: int, cells: list[str], picked: list[str], width: int) -> Row:
        if len(cells) != width and not self.fits(cells, width):
            problem = f"it has {len(cells):,} cells, and the header has {width:,}"
            raise self.row_error(number, problem)
        return number, picked

    def fits(self, cells: list[str], width: int) -> bool:
        """Tells whether a row can be read though it is not as wide as the header."""
        return not any(cells[width:])


def _skip(rows: Iterator[Row], count: int) -> None:
    deque(itertools.islice(rows, count), maxlen=0)


class Csv(Grid):
    def __init__(self, path: Path, wanted: Sequence[str], workspace: Workspace) -> None:
        super().__init__(path, workspace)
        lines = list(itertools.islice(self.lines(), HEAD_LINES))
        self._all_lines = lines if len(lines) < HEAD_LINES else None  # A short file is read once.
        header = _numbered_columns(path, lines, wanted) or _text_header(lines, wanted)
        self._separator = header.separator
        # A line with an odd number of quotes is only part of a row, whose cell spans lines.
        whole = ("" if line.count('"') % 2 else line for line in lines)
        self.take_header(header, (_split(line, self._separator) for line in whole), wanted)

    def direct_query(self, columns: Sequence[int]) -> str | None:
        if self._separator == _SPACES or len(self.names) > _MOST_DIRECT_COLUMNS:
            return None
        schema = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(self.names)))
        # This is strict, as DuckDB's lenient mode drops cells, and lines after a stray quote.
        return f"""
            SELECT {", ".join(f"c{i}" for i in columns)}
            FROM read_csv({location(self.path)}, columns = {{{schema}}}, auto_detect = false,
                header = false, skip = {self.lines_above}, delim = {literal(self._separator)},
                quote = '"', escape = '"', null_padding = true, hive_partitioning = false)"""

    def raw_rows(self, skip: int) -> Iterator[Row]:
        lines = itertools.islice(self._all_lines or self.lines(), skip, None)
        keep_empty = len(self.names) == 1  # DuckDB too keeps the empty lines of a single column.
        if self._separator == _SPACES:
            rows = enumerate(map(str.split, lines), skip + 1)
            yield from ((number, cells or [""]) for number, cells in rows if cells or keep_empty)
            return
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        number = skip
        try:
            for cells in reader:
                number = skip + reader.line_num
                if cells or keep_empty:
                    yield number, cells or [""]
        except csv.Error as error:
            problem = f"a stray or unterminated quote, or a cell that is too long ({error})"
            raise self.row_error(number + 1, problem) from None

    def fits(self, cells: list[str], width: int) -> bool:
        # Between spaces an empty cell does not show, and would move the others.
        return self._separator != _SPACES and super().fits(cells, width)


class Workbook(Grid):
    """The sheet that is named, or else the only one with the wanted names."""

    place = "row"

    def __init__(
        self, path: Path, sheet_name: str | None, wanted: Sequence[str], workspace: Workspace
    ) -> None:
        super().__init__(path, workspace)
        sheets = read_sheets(path, sheet_name, HEAD_LINES, workspace.scratch)
        left_out = [sheet.name for sheet in sheets if not sheet.copy]
        heads = {
            sheet: list(itertools.islice(sheet.rows(), HEAD_LINES))
            for sheet in sheets
            if sheet.copy
        }
        headers = {
            sheet: _best_header(((i, cells, "") for i, cells in enumerate(head, 1)), wanted)
            for sheet, head in heads.items()
        }
        if left_out and not any(header.matches for header in headers.values()):
            raise too_large(path, f"the sheet {left_out[0]!r}")
        self._sheet = max(headers, key=lambda sheet: _merit(headers[sheet]))
        header, head = headers[self._sheet], heads[self._sheet]
        rivals = [sheet.name for sheet in headers if headers[sheet].matches == header.matches]
        if header.matches and len(rivals) > 1:
            choice = f"name one, as in '{path}#{rivals[0]}'"
            raise ValueError(f"{path} has these columns on the sheets {rivals}; {choice}")
        if len(sheets) > 1 or sheet_name:
            self.title = f"{path}#{self._sheet.name}"
        if len(sheets) > 1 and len(head) == HEAD_LINES:  # Only its head has been read so far.
            (self._sheet,) = read_sheets(path, self._sheet.name, HEAD_LINES, workspace.scratch)
            if not self._sheet.copy:
                raise too_large(path, f"the sheet {self._sheet.name!r}")
        self.take_header(header, iter(head), wanted)
        if left_out:
            note = f"the sheets {left_out} are too large to read, and were left out"
            self.note = f"{self.note}; {note}" if self.note else note

    def raw_rows(self, skip: int) -> Iterator[Row]:
        return itertools.islice(enumerate(self._sheet.rows(), 1), skip, None)


def _merit(header: Header) -> tuple[int, int]:
    """If no line has a wanted name, the widest is the best one to show in the error."""
    return header.matches, len(header.names)


def _best_header(candidates: Iterable[tuple[int, list[str], str]], wanted: Sequence[str]) -> Header:
    """Each candidate is a line's number, its cells, and the separator that gave those."""
    best = Header(0, [], 0)
    for number, cells, separator in candidates:
        if best.matches == len(wanted) and number > best.line:
            break
        names = set(map(folded, cells))
        matches = sum(
            folded(name) in names or (is_pattern(name) and bool(matching(name, cells)))
            for name in wanted
        )
        best = max(best, Header(matches, cells, number, separator), key=_merit)
    return best


def _text_header(lines: Sequence[str], wanted: Sequence[str]) -> Header:
    marked = (
        (number, _split(line, separator), separator)
        for number, line in enumerate(lines, 1)
        for separator in ",;\t|"
    )
    best = _best_header(marked, wanted)
    if best.matches == len(wanted):
        return best
    # Any title has spaces, so they separate a header only if the next line has as many cells.
    rows = [(number, line.split()) for number, line in enumerate(lines, 1) if line.strip()]
    spaced = (
        (number, cells, _SPACES)
        for (number, cells), (_, below) in itertools.pairwise(rows)
        if len(cells) == len(below)
    )
    return max(best, _best_header(spaced, wanted), key=lambda header: header.matches)


def _numbered_columns(path: Path, lines: Sequence[str], wanted: Sequence[str]) -> Header | None:
    """If the file has no header and the wanted names are numbers, its columns count from 1."""
    if not all(name.isdecimal() or is_pattern(name) for name in wanted):
        return None
    filled = [i for i, line in enumerate(lines) if line.strip() and not line.startswith("#")][:2]
    if not filled:
        return None
    separator = next((mark for mark in "\t;|," if mark in lines[filled[0]]), _SPACES)
    first, second = _split(lines[filled[0]], separator), _split(lines[filled[-1]], separator)
    names = [str(i + 1) for i in range(len(first))]
    if len(first) != len(second) or _is_header_of(first, second):
        return None
    if not all(matching(name, names) for name in wanted):
        return None
    if separator == "," and all(map(_ONE_OR_TWO_NUMBERS, lines)):
        doubt = "a comma could be a decimal comma or a separator here"
        raise ValueError(f"{path}: {doubt}; add a header")
    return Header(len(wanted), names, filled[0], separator)


def _split(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return line.split()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # With the wrong separator, a wide line is one cell that is too long.
        return []


def _is_header_of(first: list[str], second: list[str]) -> bool:
    """Tells whether the first of two rows is a header, though its names may be numbers."""
    cells = [cell.strip() for cell in first]
    counts_up = any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1))
    return (
        not any(map(_NUMERIC, first))
        or any(_is_word(top) and _NUMERIC(below) for top, below in zip(first, second, strict=True))
        or (counts_up and not all(cell.strip().isdecimal() for cell in second))
    )


def _is_word(cell: str) -> bool:
    return not _NUMERIC(cell) and cell.strip().lower() not in (*NO_READING, "true", "false")


def _is_remark(cells: Sequence[str]) -> bool:
    """A remark has words, and no number or time."""
    has_figures = any(map(_NUMERIC, cells)) or re.search(r"\d\d", " ".join(cells))
    return not has_figures and any(map(_is_word, cells))


def _count_unit_rows(rows: Iterable[Sequence[str]]) -> int:
    """Counts the rows under a header that only describe its columns, as a row of units does."""
    for count, cells in enumerate(rows):
        if not _is_remark(cells) or count > 3:
            # One word above one number could as well be a bad sample.
            return count if sum(bool(_NUMERIC(cell)) for cell in cells) > 1 else 0
    return 0
