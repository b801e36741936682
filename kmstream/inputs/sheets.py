"""A workbook's cells, as text, read by a child process with bounded memory and time.

Calamine takes memory for the whole rectangle around a sheet's cells, unpacks whatever the file
holds, and aborts the process if memory runs out. A bound on that process covers every such way, in
every format. The child runs this file as a script, so it imports nothing of kmstream.
"""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# The child's bounds are a base, and so much more for each byte of the file.
_MEMORY, _MEMORY_PER_BYTE = 2**28, 200
_SECONDS, _SECONDS_PER_BYTE = 10, 5e-6
_MOST_SHEETS_LEFT_OUT = 8
_BATCH_CELLS = 2**14
_REFUSED = 3  # The child exits with this code after it has printed why.
# Python, Rust and calamine each have their own words for a lack of memory.
_OUT_OF_MEMORY = "MemoryError", "memory allocation of", "Cell limit exceeded"


class Sheet(NamedTuple):
    name: str
    copy: Path | None  # This file has its rows, unless the sheet is too large.

    def rows(self) -> Iterator[list[str]]:
        assert self.copy
        with self.copy.open("rb") as file:
            while file.peek(1):
                yield from pickle.load(file)


def read_sheets(path: Path, only: str | None, head: int, scratch: Path) -> list[Sheet]:
    """Reads the sheet that is named, or else all. Of several, it reads only `head` rows each."""
    folder, sheets = Path(tempfile.mkdtemp(dir=scratch)), list[Sheet]()
    while True:  # If a sheet is too large, a new child goes on with the next.
        has_ended = _run_child(path, only, head, len(sheets), folder)
        if not (folder / "names").exists():
            raise too_large(path, "the workbook")
        names = pickle.loads((folder / "names").read_bytes())
        for number, name in enumerate(names[len(sheets) :], len(sheets)):
            copy = folder / str(number)
            sheets.append(Sheet(name, copy if copy.exists() else None))
            if not copy.exists():
                break
        if has_ended or len(sheets) == len(names):
            return sheets
        if sum(sheet.copy is None for sheet in sheets) > _MOST_SHEETS_LEFT_OUT:
            raise too_large(path, f"each of over {_MOST_SHEETS_LEFT_OUT} sheets")


def too_large(path: Path, part: str) -> ValueError:
    return ValueError(
        f"{path}: {part} needs more than {_memory(path) >> 20:,} MiB of memory, the limit for a "
        "file of this size. A stray cell far from the table does that: delete it, or save as CSV"
    )


def _memory(path: Path) -> int:
    return _MEMORY + _MEMORY_PER_BYTE * path.stat().st_size


def _seconds(path: Path) -> int:
    return _SECONDS + int(_SECONDS_PER_BYTE * path.stat().st_size)


def _run_child(path: Path, only: str | None, head: int, first: int, folder: Path) -> bool:
    """Returns False if it ran out of memory."""
    child = subprocess.run(
        [sys.executable, "-P", __file__],
        input=pickle.dumps((path, only, head, first, folder)),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUTF8": "1"},
        capture_output=True,
        check=False,
    )
    errors = child.stderr.decode(errors="replace").strip()
    if child.returncode == _REFUSED:
        raise ValueError(child.stdout.decode(errors="replace").strip())
    if sys.platform != "win32" and child.returncode == -signal.SIGXCPU:
        limit = f"{_seconds(path)} s, the limit for a file of this size"
        raise ValueError(f"{path}: reading the workbook takes more than {limit}; save it as CSV")
    if any(words in errors for words in _OUT_OF_MEMORY):
        return False
    if child.returncode:
        cause = errors.rpartition("\n")[2][:200] or f"exit status {child.returncode}"
        raise ValueError(f"{path} is no workbook that can be read ({cause})")
    return True


def _bound_this_process(path: Path) -> None:
    if sys.platform == "win32":
        return
    import resource

    for kind, most in (
        (resource.RLIMIT_AS, _memory(path)),
        (resource.RLIMIT_CPU, _seconds(path)),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError):  # The hard limit is lower, or the system has no such limit.
            resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def _copy_sheets(path: Path, only: str | None, head: int, first: int, folder: Path) -> None:
    """Writes the sheets' names, and then their rows. A file gets its name once it is whole."""
    import python_calamine as calamine

    _bound_this_process(path)
    with calamine.load_workbook(path) as book:
        # Add-ins keep their own data on very hidden sheets, which no menu of Excel shows.
        very_hidden = calamine.SheetVisibleEnum.VeryHidden
        known = [sheet.name for sheet in book.sheets_metadata if sheet.visible != very_hidden]
        names = [only] if only in book.sheet_names else known or book.sheet_names
        if only not in (None, *names):
            sys.stdout.write(f"{path} has no sheet {only!r}; it has {known}")
            sys.exit(_REFUSED)
        (folder / "names").write_bytes(pickle.dumps(names))
        for number, name in enumerate(names[first:], first):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows: Iterable[Sequence[object]]
            rows = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
            rows = itertools.islice(rows, head if len(names) > 1 else None)
            size = 1 + _BATCH_CELLS // (sheet.width + 1)
            with (folder / "part").open("wb") as file:
                while batch := [list(map(_text, row)) for row in itertools.islice(rows, size)]:
                    pickle.dump(batch, file)
            (folder / "part").rename(folder / str(number))
            del sheet, rows  # The next sheet may need this one's memory.


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")  # A workbook has no integers, and 7 may be a name.
    return str(getattr(cell, "value", cell))  # An error such as #DIV/0! has its text in `value`.


if __name__ == "__main__":
    _copy_sheets(*pickle.load(sys.stdin.buffer))
