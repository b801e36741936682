"""When two names in a file are the same name."""

import fnmatch
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from kmstream.compiled import Ints

# A terminal's colours, control characters other than white space, and Unicode's ignorable ones.
_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|"
    "[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff]"
)


def plain(name: str) -> str:
    """Returns a name without what people cannot see in it.

    >>> plain(" pump\\u00a0 7\\u200b")
    'pump 7'
    """
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", name).split()))


@lru_cache(4096)  # Many files share a header.
def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", plain(name)).casefold()


def letters(name: str) -> str:
    return "".join(filter(str.isalnum, folded(name)))


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matching(pattern: str, names: Sequence[str]) -> list[int]:
    """Finds the names that fit a pattern of * and ?. Brackets are text, as in "flow [l/s]"."""
    fits = re.compile(fnmatch.translate(folded(pattern).replace("[", "[[]"))).match
    return [i for i, name in enumerate(names) if fits(folded(name))]


def twins(names: Sequence[str]) -> tuple[str, str] | None:
    """Finds two names that differ only in letter case."""
    firsts: dict[str, str] = {}
    for name in names:
        if (first := firsts.setdefault(name.lower(), name)) != name:
            return first, name
    return None


class Names:
    """Numbers names from 0 as they first appear. The empty name is -1."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {"": -1}

    def __iter__(self) -> Iterator[str]:
        return itertools.islice(self._numbers, 1, None)

    def number(self, column: pa.Array) -> Ints:
        encoded = column.dictionary_encode()
        numbers = self.numbers(encoded.dictionary.to_pylist())
        return numbers[np.from_dlpack(encoded.indices).astype(np.int64)]

    def numbers(self, names: list[str]) -> Ints:
        known = self._numbers
        numbers = [known.setdefault(name, len(known) - 1) for name in self._spelled(names)]
        return np.array(numbers, np.int64)

    def _spelled(self, names: list[str]) -> Iterator[str]:
        # A batch may have thousands of names, and for most `strip` does all that `plain` would.
        together = "".join(names)
        is_simple = together.isascii() and together.isprintable() and "  " not in together
        return map(str.strip if is_simple else plain, names)


class Keywords(Names):
    """Names that people type, such as kinds. In any letter case they mean their first spelling."""

    def __init__(self) -> None:
        super().__init__()
        self._firsts: dict[str, str] = {}

    def _spelled(self, names: list[str]) -> Iterator[str]:
        return (self._firsts.setdefault(folded(name), plain(name)) for name in names)
