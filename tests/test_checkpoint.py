import random
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kmstream import checkpoint

PARTS = {"counts": random.Random(1).randbytes(70_000), "empty": b"", "détecteur/0": b"\0\1"}


def read(path):
    with checkpoint.opened(path) as parts:
        return dict(parts)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "odd name?#%.db"
    checkpoint.write(path, PARTS.items())
    return path


def test_parts_come_back_from_one_private_file(path):
    assert read(str(path)) == PARTS
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_not_private_gets_the_usual_mode(tmp_path):
    (usual := tmp_path / "usual").touch()
    with checkpoint.replacing(tmp_path / "shared", private=False) as draft:
        Path(draft).write_text("new")
    assert (tmp_path / "shared").read_text() == "new"
    assert (tmp_path / "shared").stat().st_mode == usual.stat().st_mode


def test_large_parts_are_stored_in_pieces(path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_PIECE", 1000)
    checkpoint.write(path, PARTS.items())
    assert read(path) == PARTS


def test_damage_is_refused_or_harmless(path):
    whole, rng, refused = path.read_bytes(), random.Random(2), 0
    used = [index for index, byte in enumerate(whole) if byte]
    for index in used[:300] + used[-300:] + rng.sample(used, 100):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 0x91]) + whole[index + 1 :])
        try:
            assert read(path) == PARTS
        except checkpoint.CheckpointError:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("size", [0, 50, 20_000, 70_000])
def test_a_short_file_is_refused(path, size):
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(checkpoint.CheckpointError, match="damaged"):
        read(path)


def test_a_later_format_is_refused(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(checkpoint.CheckpointError, match="format 99"):
        read(path)


def test_reading_nothing_creates_nothing(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.db")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_checkpoint(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            checkpoint.write(path, [("big", bytes(1_000_000))])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read(path) == PARTS
    assert list(path.parent.iterdir()) == [path]
