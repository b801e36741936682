"""Whatever is wrong with the compile cache, a kernel gives the right answer."""

import errno
import sys
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core import caching

from kmstream import compiled


def total(values):
    result = 0
    for value in values:
        result += value
    return result


def third(values):
    return values[2]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


def compiles(dtype=np.int64):
    """Whether a new process would have to compile the kernel. Either way it must be right."""
    kernel = compiled.kernel(total)
    assert kernel(np.arange(5, dtype=dtype)) == 10
    return bool(kernel.stats.cache_misses)


def flipped(data):
    middle = len(data) // 4  # in the machine code, where pickle sees nothing wrong
    return data[:middle] + bytes(255 - byte for byte in data[middle:][:64]) + data[middle + 64 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], flipped])
def test_a_damaged_file_is_compiled_again_and_replaced(cache, damage):
    assert [compiles(), compiles()] == [True, False]
    (path,) = cache()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_one_signatures_code_is_never_run_for_another(cache):
    assert [compiles(np.int64), compiles(np.float64)] == [True, True]
    first, second = cache()
    swapped = second.read_bytes(), first.read_bytes()
    for path, data in zip((first, second), swapped, strict=True):
        path.write_bytes(data)
    assert [compiles(np.int64), compiles(np.float64)] == [True, True]


def test_an_upgrade_replaces_the_code(cache, monkeypatch):
    assert compiles()
    monkeypatch.setattr(compiled, "edition", lambda function: "the next")
    assert [compiles(), compiles(), len(cache())] == [True, False, 1]


SOURCE = """
from typing import NamedTuple
import numpy as np
from kmstream.compiled import inlined, kernel

SCALE, TABLE = 2, np.array([1, 2])

class Pair(NamedTuple):
    low: int
    high: int

@inlined
def scaled(value):
    'Says what it does.'
    return SCALE * value + TABLE[1]

@kernel
def spread(pair):  # a comment
    return scaled(pair.high - pair.low)
"""


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("# a comment", "# another\n", None),
        ("Says what it does.", "Says why.", None),
        ("value", "number", None),
        ("scaled", "stretched", 10),
        ("2, np", "3, np", 14),
        ("[1, 2]", "[1, 5]", 13),
        ("SCALE * value", "SCALE - value", 0),
        ("    low: int\n    high: int", "    high: int\n    low: int", 10),
    ],
)
def test_only_an_edit_to_what_a_kernel_does_compiles_it_again(cache, tmp_path, old, new, result):
    def run(source):
        (file := tmp_path / "edited.py").write_text(source)
        module = sys.modules["edited"] = ModuleType("edited")
        exec(compile(source, file, "exec"), vars(module))
        return module.spread(module.Pair(low=1, high=5)), bool(module.spread.stats.cache_misses)

    assert run(SOURCE) == (10, True)
    assert run(SOURCE.replace(old, new)) == ((10, False) if result is None else (result, True))


def test_a_full_disk_leaves_no_file(cache, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert [compiles(), compiles(), cache()] == [True, True, []]


def test_no_folder_can_be_written(cache, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(caching.tempfile, "TemporaryFile", refuse)  # how numba tries a folder
    assert [compiles(), compiles(), cache()] == [True, True, []]


def test_code_without_bounds_checks_does_not_stand_in_for_code_with_them(cache, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    assert compiled.kernel(third)(np.arange(3)) == 2
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        compiled.kernel(third)(np.arange(3)[:2])
