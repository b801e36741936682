"""Results in a terminal. A table that is too wide is continued below, so no number is cut short."""

from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_uppercase

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.constrain import Constrain
from rich.padding import Padding
from rich.text import Text

from kmstream.export import wording
from kmstream.export.results import Results
from kmstream.export.tables import HELD_OUT, Block, Table, brief_tables, full_tables
from kmstream.formatting import NOTHING, printable

WIDTH = 100
_PIPE_WIDTH = 10_000
_LONG_NAME = 36
_GAP = "  "


def render(results: Results, *, full: bool = False) -> RenderableType:
    """Unless `full`, it shows only the verdict and a few settings, in 100 columns."""
    parts: list[RenderableType] = []
    if results.standings.snapshot:
        headline, gist, step = wording.verdict(results)
        lines = literal(headline, "bold"), literal(gist), literal(step)
        parts += [Constrain(Group(*lines), WIDTH), ""]
    if full:
        for title, text in wording.findings(results):
            parts += [Constrain(Group(literal(title, "bold"), literal(text)), WIDTH), ""]
    elif results.comparison:
        parts += [literal(results.comparison.reason), ""]
    parts.append(literal(wording.facts(results), "dim"))

    tables = full_tables(results) if full else brief_tables(results)
    names = [name for name in tables[0].names if name != HELD_OUT]
    notes = wording.notes(results.standings, tables)
    if not full and max(map(cell_len, names)) > _LONG_NAME:
        # Long names would break each table in pieces, so a legend gives each a letter.
        letters = dict(zip(names, ascii_uppercase, strict=False))
        parts += ["", *(literal(f"{letter}  {name}") for name, letter in letters.items())]
        tables = [_lettered(table, letters) for table in tables]
    for table in tables:
        parts += ["", _listing(table) if table.prose else Fitted(table)]

    if len(names) < (tried := len(results.standings.detectors)):
        notes.append(f"These are {len(names)} of {tried:,} settings; --full shows all, and why.")
    elif not full:
        notes.append("--full shows every score, and the reasons.")
    if notes:
        parts += ["", *(literal(note, "dim") for note in notes)]
    if results.usage:  # its lines stay whole, so that they can be pasted
        parts += ["", Text(str(results.usage), no_wrap=True, overflow="ignore")]
    return Constrain(Group(*parts), None if full else WIDTH)


def console() -> Console:
    """A console for stdout. In a pipe or a file, each row of a full table stays one line."""
    stdout = Console(highlight=False)
    return stdout if stdout.is_terminal else Console(highlight=False, width=_PIPE_WIDTH)


def literal(text: str, style: str = "") -> Text:
    """Text that neither rich nor the terminal reads as markup."""
    return Text(printable(text), style)


@dataclass(frozen=True)
class Fitted:
    """One table, laid out for the width at hand."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = self.table
        names = [printable(name) for name in [table.key, *table.names]]
        blocks = [_aligned(block) for block in table.blocks]
        room = options.max_width - max(cell_len(line) for block in blocks for line in block)
        margin = max((width for width in map(cell_len, names) if width <= room), default=0)
        if table.title:
            yield literal(table.title, "bold underline")
        for number, lines in enumerate(_packed(blocks, options.max_width - margin)):
            if number:
                yield ""
            for row, (name, line) in enumerate(zip(names, lines, strict=True)):
                if cell_len(name) > margin:  # a name that is too long gets a line of its own
                    if row:
                        yield Text(name)
                    name = ""
                cells = name + " " * (margin - cell_len(name)) + line
                yield Text(cells.rstrip(), "" if row else "bold")


def _aligned(block: Block) -> list[str]:
    """The block's lines, with the headers first."""
    grid = []
    for column in block:
        grid.append(_right_aligned([column.header, *column.cells]))
        if column.limits is not None:
            grid.append(_right_aligned(["95%", *column.limits]))
    return ["".join(row) for row in zip(*grid, strict=True)]


def _right_aligned(cells: list[str]) -> list[str]:
    cells = [printable(cell) for cell in cells]
    width = max(map(cell_len, cells))
    return [_GAP + " " * (width - cell_len(cell)) + cell for cell in cells]


def _packed(blocks: list[list[str]], width: int) -> Iterator[list[str]]:
    """Puts as many blocks side by side as fit."""
    lines = blocks[0]
    for block in blocks[1:]:
        if cell_len(lines[0] + block[0]) <= width:
            lines = [left + right for left, right in zip(lines, block, strict=True)]
        else:
            yield lines
            lines = block
    yield lines


def _lettered(table: Table, letters: dict[str, str]) -> Table:
    if table.key != "detector" or table.prose:
        return table
    return table._replace(names=[letters.get(name, name) for name in table.names])


def _listing(table: Table) -> RenderableType:
    """Phrases are too long for columns, so each goes on a line under its row's name."""
    parts: list[RenderableType] = [literal(table.title, "bold underline")]
    for row, name in enumerate(table.names):
        lines = [
            literal(f"{column.header}: {column.cells[row]}")
            for column in table.columns
            if column.cells[row] != NOTHING
        ]
        if lines:
            parts += [literal(name), Padding(Group(*lines), (0, 0, 0, 2), expand=False)]
    return Group(*parts)
