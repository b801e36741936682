"""From a ticket's words for its streams, to the names and patterns that a daemon is told.

`evaluate` has all its streams at hand. A daemon will have more, such as a service's next pods. So
`job=api` becomes a pattern, provided that it fits just the streams that `evaluate` would take.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from kmstream.inputs.incidents import StreamFinder, tags_in
from kmstream.inputs.names import is_pattern
from kmstream.runs.shared import Scope

_QUOTED_LABEL = re.compile(r'([^\s{},="]+)\s*=\s*"([^"]*)"')
_LABEL = re.compile(r"(?:(\w+)[=:])?(.*)", re.S)


def names_for(cell: str, finder: StreamFinder) -> list[str]:
    """A name that fits no stream stays as it is, since its own may be to come."""
    found = _found(cell, finder)
    if found == [cell]:
        return found
    for names in _spellings(cell, found, finder):
        if list(filter(Scope(tuple(names)).__contains__, finder.streams)) == found:
            return names
    return found or [cell]


def _found(cell: str, finder: StreamFinder) -> list[str]:
    with suppress(ValueError):
        return [finder.streams[number] for number in sorted(finder.find(cell))]
    return []


def _spellings(cell: str, found: list[str], finder: StreamFinder) -> Iterator[list[str]]:
    """Yields what the cell may mean, the plainest first."""
    if (tags := tags_in(cell)) is not None:
        words = list(map(str, tags))
        if words:
            yield [name for word in words for name in names_for(word, finder)]
        if found:  # Among series, the tags narrow each other down.
            yield [_pattern([_label(word) for word in words if _found(word, finder)], found)]
    elif pairs := _QUOTED_LABEL.findall(cell):
        if is_pattern(cell):  # An export has the patterns that an import made.
            yield [cell]
        labels = [f'{key}="{value}"' for key, value in pairs]
        yield [cell.partition("{")[0].strip() + _pattern(labels, found)]
    elif "=" in cell:
        pattern = _pattern([_label(cell)], found)
        yield [pattern] if found else [cell, pattern]
    elif is_pattern(cell) or len(found) > 1 or (found and ":" in cell):
        yield [cell]
        yield [_pattern([_label(cell)], found)]


def _label(word: str) -> str:
    """Gives a label as a series' name has it.

    >>> _label("job:api"), _label("api")
    ('job="api"', '="api"')
    """
    key, value = _LABEL.findall(word)[0]
    return f'{key}="{value}"'


def _pattern(labels: list[str], found: list[str]) -> str:
    in_order = sorted(labels, key=found[0].find) if found else sorted(labels)
    return "*".join(["", *in_order, ""])
