"""Workbooks with more than a table in them, and oversized and broken ones."""

import io
import zipfile

import pytest
import xlsxwriter

from kmstream.inputs import spellings
from tests.inputs.conftest import capped

WORKBOOK = """
from kmstream.inputs.origins import origin
from kmstream.inputs.reader import open_table
from kmstream.inputs.tables import Workspace

def read(path):
    table = open_table(origin(path, "data"), ["x"], Workspace(None, path.parent, None))
    return [cell for _, (cell,) in table.rows([0]) if cell], table.note
"""


def workbook(path, strays=(), count=2):
    with xlsxwriter.Workbook(path) as book:
        sheets = {name: book.add_worksheet(name) for name in ("notes", "log", "more")}
        sheets["log"].write_column(0, 0, ["x", *range(count)])
        for name, cell in strays:
            sheets[name].write("A1", "x" if name == "log" else "remark")
            sheets[name].write(cell, "stray")
    return path


def rewritten(path, part, old, pieces):
    """The workbook, with `pieces` in place of `old` in one part."""
    with zipfile.ZipFile(workbook(path)) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    before, after = parts.pop(part).split(old)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in parts.items():
            book.writestr(name, content)
        with book.open(part, "w") as file:
            for piece in before, *pieces, after:
                file.write(piece)
    return path


@pytest.mark.slow
def test_workbooks(tmp_path):
    log, strings = "xl/worksheets/sheet2.xml", "xl/sharedStrings.xml"
    paths = [
        workbook(tmp_path / "a.xlsx", [("notes", "BZ1048576"), ("more", "XFD1048576")], 300),
        rewritten(tmp_path / "b.xlsx", log, b'ref="A1:A3"', [b'ref="A1:XFD1048576"']),
        workbook(tmp_path / "c.xlsx", [("log", "BZ1048576")]),
        f"{tmp_path}/c.xlsx#log",
        rewritten(tmp_path / "d.xlsx", strings, b"<t>x", [b"<t>", *[b"x" * 2**20] * 400]),
        rewritten(tmp_path / "e.xlsx", log, b"</sheetData>", [b"<<"]),
    ]
    unused, declared, used, named, bomb, broken = capped(WORKBOOK, paths)
    note = "the sheets ['notes', 'more'] are too large to read, and were left out"
    assert unused == [list(map(str, range(300))), note]
    assert declared == [["0", "1"], ""]
    assert used == named
    assert "the sheet 'log' needs more than 257 MiB of memory" in used
    assert "the workbook needs more than" in bomb
    assert "is no workbook that can be read" in broken


@pytest.mark.slow
def test_a_very_hidden_sheet_and_a_row_of_totals(read):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        shown, hidden = book.add_worksheet("log"), book.add_worksheet("cache")
        hidden.very_hidden()
        for sheet, value in (shown, 1), (hidden, 2):
            sheet.write_column("A1", ["time", "2024-01-01", "Total"])
            sheet.write_column("B1", ["x", value, value])
    with pytest.raises(
        ValueError, match=r"book.xlsx, row 3, column 'time': remove this row of tot"
    ):
        read(file.getvalue(), spellings.times(), "book.xlsx", "time")
