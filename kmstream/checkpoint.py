"""A checkpoint on disk: named parts in one SQLite file, with a checksum and a format version.

The file is written beside its destination and renamed, so a reader finds the old checkpoint
or the new one, whenever the writer dies.
"""

import io
import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from errno import ENOSPC
from pathlib import Path

FORMAT = 1
_APPLICATION = int.from_bytes(b"kmsC")
_PIECE = 2**20  # Parts are cut up, since SQLite copies each blob, and takes none above 1 GB.
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE parts (name TEXT NOT NULL, data BLOB NOT NULL);
    CREATE TABLE seal (checksum INTEGER NOT NULL);
"""

Parts = Iterable[tuple[str, bytes]]  # names and contents


class CheckpointError(ValueError):
    """The file is damaged, is no checkpoint, or has a format that this release cannot read."""


def write(path: str | os.PathLike[str], parts: Parts) -> None:
    """Replaces the file at `path`, durably. Only its owner can read it. Raises OSError."""
    try:
        with replacing(Path(path)) as draft, closing(sqlite3.connect(draft)) as database:
            _fill(database, parts)
    except sqlite3.OperationalError as error:
        raise unwritable(Path(path), error) from error


@contextmanager
def replacing(path: Path, private: bool = True) -> Iterator[str]:
    """Gives the name of an empty file, which then takes the place of `path`, whole and durably.

    Only its owner can read a private file. Any other gets the usual mode.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield str(draft)
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def unwritable(path: Path, cause: sqlite3.Error) -> OSError:
    error = OSError(f"cannot write {path}: {cause}")
    error.errno = ENOSPC if cause.sqlite_errorcode == sqlite3.SQLITE_FULL else None
    return error


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Mapping[str, bytes]]:
    """Gives the parts that were written, and reads each when it is asked for.

    Raises CheckpointError, or OSError if there is no such file.
    """
    path = Path(path)
    path.open("rb").close()  # SQLite's own error does not say why a file cannot be opened.
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
        try:
            check_format(database, path, "checkpoint", _APPLICATION, FORMAT)
            parts = _StoredParts(database)
            is_whole = database.execute("SELECT checksum FROM seal").fetchall() == [parts.seal()]
        except (sqlite3.DatabaseError, TypeError, UnicodeError) as error:
            raise CheckpointError(f"{path} is damaged, or is no checkpoint: {error}") from error
        if not is_whole:
            raise CheckpointError(f"{path} is damaged: its checksum does not match")
        yield parts


class _StoredParts(Mapping[str, bytes]):
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._rows: dict[str, dict[int, int]] = {}  # each part's rows, with their sizes
        for row, name, size in database.execute("SELECT rowid, name, length(data) FROM parts"):
            self._rows.setdefault(name, {})[row] = size

    def __getitem__(self, name: str) -> bytes:
        whole = io.BytesIO()  # `join` would hold the part in memory twice.
        whole.writelines(self._pieces(name))
        return whole.getvalue()

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def seal(self) -> tuple[int]:
        checksum = 0
        for name, rows in self._rows.items():
            checksum = _checksum(checksum, name, sum(rows.values()), self._pieces(name))
        return (checksum,)

    def _pieces(self, name: str) -> Iterator[bytes]:
        for row in self._rows[name]:
            cursor = self._database.execute("SELECT data FROM parts WHERE rowid = ?", [row])
            yield cursor.fetchone()[0]


def check_format(
    database: sqlite3.Connection, path: Path, what: str, application: int, version: int
) -> None:
    if database.execute("PRAGMA application_id").fetchone() != (application,):
        raise CheckpointError(f"{path} is damaged, or is no kmstream {what}")
    (stored,) = database.execute("PRAGMA user_version").fetchone()
    if stored != version:
        raise CheckpointError(
            f"{path} has format {stored}, and this release reads format {version}"
        )


def remove_drafts(path: Path) -> None:
    """Deletes what writers left behind when they were killed. None may be at work."""
    for draft in path.parent.glob(f".{path.name}.*.tmp"):
        draft.unlink()


def sync_folder(folder: Path) -> None:
    """Makes a new name in this folder survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _fill(database: sqlite3.Connection, parts: Parts) -> None:
    database.executescript(_SCHEMA)
    insert, checksum = "INSERT INTO parts VALUES (?, ?)", 0
    for name, data in parts:
        for start in range(0, len(data) or 1, _PIECE):
            database.execute(insert, (name, data[start : start + _PIECE]))
        checksum = _checksum(checksum, name, len(data), [data])
        del data  # A part may be large, so it is freed before the next is made.
    database.execute("INSERT INTO seal VALUES (?)", [checksum])
    database.commit()


def _checksum(before: int, name: str, size: int, pieces: Iterable[bytes]) -> int:
    checksum = zlib.crc32(f"{name}:{size}:".encode(), before)
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum
