"""Tables of JSON objects: one on each line, or a list of them. Nested keys are joined by dots."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeGuard

from kmstream.inputs.sql import identifier, literal, location
from kmstream.inputs.tables import HEAD_LINES, LONGEST_LINE, ParsedTable, Row, Workspace

_LARGEST_DOCUMENT = 2**28
_MOST_KEYS = 10_000
# An API says by one of these keys, at any depth, that it has more.
_NEXT_PAGE_KEYS = "more", "has_more", "next", "next_page", "nextPage", "nextPageToken", "nextLink"
_PAGE_SIZE_KEYS = "maxResults", "limit", "per_page"

Record = dict[str, object]

_decode = json.JSONDecoder(parse_float=str, parse_constant=str).decode


class JsonTable(ParsedTable):
    def __init__(self, path: Path, wanted: Sequence[str], workspace: Workspace) -> None:
        super().__init__(path, workspace)
        self._listed = self._read_list()
        if self._listed is not None:
            self.place, self.is_direct = "item", False
        head = [record for _, record in itertools.islice(self._records(), HEAD_LINES)]
        self._top_keys = {key: None for record in head for key in record}
        self.names = list({key: None for record in self._listed or head for key in _flat(record)})
        if not self.names and self._listed is None:
            raise ValueError(f"{path} is empty")
        if not self.has_all(wanted) and len(head) == HEAD_LINES:
            # A key such as a label may be written only where it is true.
            self._top_keys |= dict.fromkeys(self._all_keys())
            self.names = list(dict.fromkeys(self.names) | self._top_keys)

    def _all_keys(self) -> list[str]:
        if not self.is_direct:
            return sorted({key for _, record in self._records() for key in record})[:_MOST_KEYS]
        keys = self.workspace.connection.execute(f"""
            SELECT DISTINCT unnest(json_keys(json))
            FROM read_ndjson_objects({location(self.path)}) ORDER BY ALL LIMIT {_MOST_KEYS}""")
        return [key for (key,) in keys.fetchall()]

    def direct_query(self, columns: Sequence[int]) -> str | None:
        keys = {i: self.names[i] for i in columns}
        if not all(key in self._top_keys for key in keys.values()):
            return None
        schema = ", ".join(f"{literal(key)}: 'VARCHAR'" for key in keys.values())
        return f"""
            SELECT {", ".join(f"{identifier(key)} AS c{i}" for i, key in keys.items())}
            FROM read_json({location(self.path)}, columns = {{{schema}}}, records = true,
                format = 'newline_delimited', hive_partitioning = false)"""

    def rows(self, columns: Sequence[int]) -> Iterator[Row]:
        keys = [self.names[i] for i in columns]
        is_nested = not all(key in self._top_keys for key in keys)
        for number, record in self._records():
            cells = _flat(record) if is_nested else record
            yield number, [_text(cells.get(key)) for key in keys]

    def _records(self) -> Iterator[tuple[int, Record]]:
        if self._listed is not None:
            yield from enumerate(self._listed, 1)
            return
        for number, line in enumerate(self.lines(), 1):
            if isinstance(record := _parsed(line), dict):
                yield number, record
            elif line.strip():
                rule = "JSON lines need one whole object on each line"
                raise self.row_error(number, f"{rule}, not {line.strip()[:60]!r}")

    def _read_list(self) -> list[Record] | None:
        """Reads a file that is a list, or an object with one list. JSON lines give None."""
        with self.text() as text:
            first, following = text.readline(LONGEST_LINE), text.read(2**12)
            starts_with_record = isinstance(_parsed(first), dict)
            if (starts_with_record or not first.strip()) and following.strip():
                return None
            whole = first + following + text.read(_LARGEST_DOCUMENT)
            if text.read(1):
                limit = f"a JSON document can have at most {_LARGEST_DOCUMENT:,} characters"
                raise ValueError(f"{self.title}: {limit}; write one object on each line")
        try:
            document = _decode(whole)
        except (ValueError, RecursionError) as error:
            if first.strip() in ("[", "{") or first.startswith("[{"):  # It is not JSON lines.
                raise ValueError(f"{self.title} is not valid JSON: {error}") from None
            return None
        if _is_record_list(document):
            return document
        members = _flat(document) if isinstance(document, dict) else {}
        lists = [member for member in members.values() if _is_record_list(member)]
        if lists and not any(lists) and not members.keys().isdisjoint(_PAGE_SIZE_KEYS):
            return []  # This is an API's empty answer, and not a record with an empty list in it.
        lists = list(filter(None, lists))
        if len(lists) == 1:
            if _is_one_page(members, len(lists[0])):
                raise ValueError(
                    f"{self.title} is one page of a longer list; put the objects of all the pages "
                    "in one list, or one on each line"
                )
            return lists[0]
        if starts_with_record:
            return None
        raise ValueError(f"{self.title} is neither JSON lines nor JSON with one list of objects")


def _is_one_page(members: Record, count: int) -> bool:
    """Tells whether an API's answer says that it has more records than the `count` that it gave."""
    said = {key.rpartition(".")[2]: value for key, value in members.items()}
    total = said.get("total")
    if isinstance(total, int) and total > count and not said.keys().isdisjoint(_PAGE_SIZE_KEYS):
        return True
    return said.get("isLast") is False or any(map(said.get, _NEXT_PAGE_KEYS))


def _is_record_list(value: object) -> TypeGuard[list[Record]]:
    return isinstance(value, list) and all(isinstance(member, dict) for member in value)


def _parsed(text: str) -> object:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return None


def _flat(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in record.items():
        flat[prefix + key] = value
        if isinstance(value, dict) and prefix.count(".") < 8:
            flat |= _flat(value, f"{prefix}{key}.")
    return flat


def _text(value: object) -> str:
    if value is None:
        return ""
    return str(value) if type(value) in (str, int) else json.dumps(value)
