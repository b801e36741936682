"""The journal: numbered, checksummed entries in SQLite, each on disk before it counts.

An entry holds the deliveries that were written together, as compressed MessagePack.

SQLite takes a damaged or missing write-ahead log for a short one, and says nothing. So the
number of the last entry also goes into the file `head`, after each commit. That file may lag
after a power cut, but it never leads: a journal that ends before it has lost entries.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from kmstream.checkpoint import CheckpointError, check_format, sync_folder, unwritable
from kmstream.daemon.intake.delivery import Delivery
from kmstream.monitor import Edit

FORMAT = 1  # of the file. The checkpoint's notes have the format of the entries in it.
FILES = ("journal.db", "journal.db-wal", "head")
_APPLICATION = int.from_bytes(b"kmsJ")
_TRIM_STEP = 64
_LZ4 = pa.Codec("lz4")  # Entries are compressed because streams' names repeat, and may be long.
# An edit is stored as an array: the number of its event, and then these fields.
_EDIT_FIELDS = ("after", "stream", "verb", "at", "name", "until", "own", "id", "which")

# The exclusive lock lasts as long as the connection, and keeps a second daemon out.
_OPEN = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 8000000;
    BEGIN EXCLUSIVE; COMMIT;
"""
_CREATE = f"""
    BEGIN;
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE entries (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
    COMMIT;
"""


def encode_entry(deliveries: list[Delivery]) -> bytes:
    stored = []
    for delivery in deliveries:
        if delivery.edits:
            edits = zip(delivery.edit_events, delivery.edits, strict=True)
            arrays = [  # Some senders have an edit for every sample, and unpacking is quickest.
                (event, after, stream, verb, at, name, until, own, id_, which)
                for event, (verb, stream, at, name, until, after, own, id_, which) in edits
            ]
            delivery = msgspec.structs.replace(delivery, edits=arrays, edit_events=[])
        stored.append(delivery)
    packed = msgspec.msgpack.encode(stored)
    data: bytes = _LZ4.compress(packed, asbytes=True)
    return len(packed).to_bytes(8) + data


def decode_entry(data: bytes) -> list[Delivery]:
    deliveries = []
    for fields in msgspec.msgpack.decode(_LZ4.decompress(data[8:], int.from_bytes(data[:8]))):
        arrays = fields.pop("actions", [])
        delivery = Delivery(**fields)
        for event, *values in arrays:  # Those of format 1 lack the last two fields.
            delivery.edit_events.append(event)
            edit = Edit(**dict(zip(_EDIT_FIELDS, values, strict=False)))
            if isinstance(edit.stream, list):  # MessagePack has no tuples.
                edit = edit._replace(stream=tuple(edit.stream))
            delivery.edits.append(edit)
        deliveries.append(delivery)
    return deliveries


class Journal:
    """One thread at a time may use it. A failure to write is an OSError."""

    def __init__(self, folder: Path) -> None:
        self.path, self._head_path = folder / FILES[0], folder / FILES[2]
        with suppress(FileExistsError):  # Opening it a second time would drop its POSIX lock.
            self.path.touch(0o600, exist_ok=False)
        with self._translated():
            self._database = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self._database.close()
            raise

    def _prepare(self) -> None:
        with self._translated():
            self._database.executescript(_OPEN)
            if not self._database.execute("SELECT 1 FROM sqlite_master").fetchall():
                self._database.executescript(_CREATE)
            check_format(self._database, self.path, "journal", _APPLICATION, FORMAT)
            ends = "SELECT (SELECT min(number) FROM entries), (SELECT max(number) FROM entries)"
            first, last = self._database.execute(ends).fetchone()
        self._first: int = first or 1
        self.last: int = last or 0
        self._head = os.fdopen(os.open(self._head_path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0)
        sync_folder(self.path.parent)

    @classmethod
    def discard(cls, folder: Path) -> None:
        """Sets the files aside, unless a daemon is using them."""
        with suppress(CheckpointError):
            cls(folder).close()
        for file in (folder / name for name in FILES):
            if file.exists():
                file.replace(folder / f"discarded-{file.name}")

    @property
    def head(self) -> int | None:
        """The last entry that is known to have been written, or None if the file does not say."""
        text = self._head_path.read_bytes().strip()
        return int(text) if text.isdigit() and len(text) <= 20 else None

    @property
    def size(self) -> int:
        files = (self.path.with_name(name) for name in FILES)
        return sum(file.stat().st_size for file in files if file.exists())

    def append(self, data: bytes) -> None:
        with self._translated():
            row = (self.last + 1, zlib.crc32(data), data)
            self._database.execute("INSERT INTO entries VALUES (?, ?, ?)", row)
        self.last += 1
        with suppress(OSError):  # The entry is safe already, and the head may lag.
            self._write_head()

    def begin(self) -> None:
        """Call this after the replay. From now on, a folder without a head is a damaged one."""
        self._write_head()
        self._head.truncate()
        os.fsync(self._head)

    def _write_head(self) -> None:
        self._head.seek(0)
        self._head.write(b"%20d\n" % self.last)

    def after(self, number: int) -> Iterator[list[Delivery]]:
        """Yields the entries after this one. Raises CheckpointError if one is damaged or lost."""
        rows = "SELECT number, checksum, data FROM entries WHERE number > ? ORDER BY number"
        with self._translated():
            for stored, checksum, data in self._database.execute(rows, [number]):
                number += 1
                if stored != number or not isinstance(data, bytes) or zlib.crc32(data) != checksum:
                    raise CheckpointError(f"{self.path} is damaged at entry {number}")
                yield decode_entry(data)
        if number < max(self.last, self.head or 0):
            raise CheckpointError(f"{self.path} is damaged: entries after {number} are missing")
        self.last = number

    def trim(self, number: int) -> bool:
        """Deletes a few entries up to this one, so that appends wait little. Are there more?"""
        stop = min(number + 1, self._first + _TRIM_STEP)
        if stop > self._first:
            with self._translated():
                self._database.execute("DELETE FROM entries WHERE number < ?", [stop])
            self._first = stop
        return self._first <= number

    def close(self) -> None:
        self._head.close()
        self._database.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise BlockingIOError(f"another daemon is using {self.path.parent}") from None
            if code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANT", "SQLITE_READONLY")):
                raise unwritable(self.path, error) from error
            raise CheckpointError(f"{self.path} is damaged: {error}") from error
