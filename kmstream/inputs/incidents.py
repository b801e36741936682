"""From a table of incidents to labels: reading it, and finding the streams that each one means."""

import itertools
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kmstream import formatting
from kmstream.caching import cached_property
from kmstream.capacity import MAX_KINDS
from kmstream.compiled import Bools, Ints
from kmstream.inputs import spellings
from kmstream.inputs.names import Keywords, folded, is_pattern, letters, matching, plain
from kmstream.inputs.options import option
from kmstream.inputs.origins import Origin
from kmstream.inputs.reader import Reader
from kmstream.inputs.samples import CHANGED, NORMAL, Labels
from kmstream.inputs.scan import TableRows, Wanted
from kmstream.inputs.spellings import OPTIONAL_NAMES, Notation
from kmstream.inputs.tables import InputTable
from kmstream.inputs.zones import NO_TIME
from kmstream.runs.clock import NEVER
from kmstream.runs.incidents import recoveries
from kmstream.runs.settings import Settings

log = logging.getLogger(__name__)

EVERY_STREAM = "*"
# An incident's reach is the number of streams in whose data it lies, or else one of these.
STRANGE = -2  # It names no stream of the data.
_NO_LENGTH = -1  # It is a fault that ends where it starts.

# Other tools have these names for an incident's start, its end, and then its stream.
_EXPORTS = [
    ("time", "timeEnd", "tags"),
    ("opened_at", "resolved_at", "cmdb_ci"),
    ("created_at", "resolved_at", "service.summary", "service_name"),
    ("created_on", "resolved_on", "service_name"),
    ("created", "resolved"),
    ("fields.created", "fields.resolutiondate"),
]
_SERIES_LABEL = re.compile(r'[{,]\s*([^\s{},="]+)\s*=\s*("(?:[^"\\]|\\["\\nrt]|\\u[\da-f]{4})*")')


@dataclass(frozen=True)
class IncidentColumns:
    """Where no column is named, the one with the field's own name is taken, if there is one."""

    start: Sequence[str] = ()
    end: Sequence[str] = ()
    stream: Sequence[str] = ()  # This may be EVERY_STREAM in place of a column.
    kind: Sequence[str] = ()
    id: Sequence[str] = ()


@dataclass(frozen=True)
class IncidentRows(TableRows):
    """Places are indices or epoch microseconds. A text is empty if its cell or column is absent."""

    starts: Ints
    ends: Ints
    ended: Bools
    streams: list[str]
    kinds: list[str]
    ids: list[str]

    @property
    def tickets(self) -> Ints:
        """For each row, the first one of its incident. Rows with one id and one start are one."""
        firsts: dict[tuple[str, int], int] = {}
        keys = enumerate(zip(self.ids, self.starts.tolist(), strict=True))
        return np.array([firsts.setdefault(key, row) if key[0] else row for row, key in keys], int)


def read_incidents(
    origin: Origin,
    columns: IncidentColumns,
    notation: Notation | None,
    reader: Reader,
    stream_aliases: Sequence[str] = (),
) -> IncidentRows:
    """Starts and ends are times in this `notation`. Without one they are sample indices."""
    sought = [*(columns.start or ["start"]), *(columns.end or ["end"])]
    if not columns.start:
        sought += [name for export in _EXPORTS for name in export[:2]]
    table = reader.open(origin, list(dict.fromkeys(sought)))
    wanted, batches = {}, []
    if table.names:  # An empty JSON list has no columns.
        if not columns.start and not table.has("start"):
            columns = _recognise_export(table, columns)
        wanted = _wanted(table, columns, notation, stream_aliases)
        batches = list(reader.read(table, wanted))
    rows = _concatenated(cells.rows for cells in batches)
    if not len(rows):
        reader.check_rows_left()
        log.warning("%s has no incidents", table.title)

    def texts(role: str) -> list[str]:
        if role not in wanted:
            return [""] * len(rows)
        return [plain(text) for cells in batches for text in cells.columns[role].to_pylist()]

    starts = _concatenated(cells.columns["start"] for cells in batches)
    ends, ended = np.full(len(rows), -1), np.zeros(len(rows), bool)
    if "end" in wanted:
        ends = _concatenated(cells.columns["end"] for cells in batches)
        if notation:
            ends = spellings.without_zeros(ends, starts)
        ended = ends != (NO_TIME if notation else -1)
    if list(columns.end) == ["timeEnd"]:  # Grafana may leave out the end of a moment.
        ends, ended = np.where(ended, ends, starts), np.ones_like(ended)
    streams = texts("stream")
    if list(columns.stream) == [EVERY_STREAM]:
        streams = [EVERY_STREAM] * len(rows)
    elif more_tags := [texts(role) for role in wanted if role.startswith("stream ")]:
        streams = list(map(_as_one_cell, zip(streams, *more_tags, strict=True)))
    kinds, ids = texts("kind"), texts("id")
    return IncidentRows(table, wanted, rows, starts, ends, ended, streams, kinds, ids)


def _recognise_export(table: InputTable, columns: IncidentColumns) -> IncidentColumns:
    """Names are compared by their letters alone, since `created_on` may be headed "Created On"."""
    present = {letters(name): name for name in reversed(table.names)}
    for export in _EXPORTS:
        start, end, *streams = (present.get(letters(name), "") for name in export)
        if start and (columns.end or end):
            ends, stream = columns.end or [end], columns.stream or list(filter(None, streams))[:1]
            where = f", on the streams in {stream[0]!r}" if stream else ""
            log.info("%s: incidents last from %r to %r%s", table.title, start, ends[0], where)
            return replace(columns, start=[start], end=ends, stream=stream)
    table.require("start", f". Name the incidents' start with {option('incident_start')}")
    return columns


def _wanted(
    table: InputTable, columns: IncidentColumns, notation: Notation | None, aliases: Sequence[str]
) -> dict[str, Wanted]:
    if notation:
        start = spellings.times(notation.time_format, notation.timezone)
        end = spellings.ends(notation)
    else:
        index = f"a sample index (for times, give {option('time')})"
        start = spellings.whole_numbers(index, 0)
        end = spellings.whole_numbers(index, 0, optional=True)
    wanted = {}
    if len(columns.stream) == 1:  # A ticket's tags may each have a column, all with one name.
        for name in table.rename_repeats(columns.stream[0]):
            wanted[f"stream {name}"] = Wanted([name], OPTIONAL_NAMES)
    for role in "start", "end", "stream", "kind", "id":
        names = getattr(columns, role)
        if not names and table.has(role):
            names = [role]
        if not names and role == "stream" and all(map(table.has, aliases)):
            names = aliases
        if names and list(names) != [EVERY_STREAM]:
            wanted[role] = Wanted(names, {"start": start, "end": end}.get(role, OPTIONAL_NAMES))
    return wanted


def _concatenated(arrays: Iterable[Ints]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _as_one_cell(tags: tuple[str, ...]) -> str:
    return json.dumps([tag for tag in tags if tag]) if any(tags[1:]) else tags[0]


class StreamFinder:
    """With `are_files`, a stream also answers to the end of its path, with or without extension.

    A series such as `up{job="api"}` answers to `api`, `job=api`, `job:api` and `{job="api"}`.
    """

    def __init__(self, streams: Sequence[str], are_files: bool) -> None:
        self.streams, self._are_files = streams, are_files
        self._exact = {plain(name): number for number, name in enumerate(streams)}

    def find(self, name: str) -> list[int]:
        """Takes a name, a pattern, or a JSON list of those. A name in doubt raises ValueError."""
        if name in self._exact:
            return [self._exact[name]]
        if streams := self._by_name.get(folded(name)):
            if len(streams) > 1:
                example = f"names look like {self.streams[streams[0]]!r}"
                raise ValueError(f"several streams answer to this name; {example}")
            return streams
        if streams := self._by_label.get(folded(name)):
            return streams
        if (tags := tags_in(name)) is not None:
            hits = Counter(stream for tag in tags for stream in self.find(plain(str(tag))))
            # Among series, ["prod", "pump-7"] is one pump, and not all that run in production.
            least = max(hits.values(), default=0) if self._by_label else 1
            return sorted(stream for stream, count in hits.items() if count >= least)
        if self._by_label and (pairs := _series_labels(name)):
            if metric := name.partition("{")[0].strip():
                pairs.append(("__name__", metric))
            fitting = (self._by_label.get(folded(f"{key}={value}"), ()) for key, value in pairs)
            return sorted(set.intersection(*map(set, fitting)))
        if is_pattern(name):
            by_alias = self._by_name | self._by_label
            aliases = list(by_alias)
            fitting = (by_alias[aliases[i]] for i in matching(name, aliases))
            return sorted(set().union(*fitting))
        if near := self._by_letters.get(letters(name)):
            raise ValueError(f"the data has no such stream; did you mean {near!r}?")
        return []

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        aliases_of = _path_ends if self._are_files else lambda name: {name}
        return _by_alias(self._exact.items(), aliases_of)

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        return _by_alias(((name, i) for i, name in enumerate(self.streams)), _series_aliases)

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        """A name that differs only in its punctuation is suggested, but is not taken."""
        meant = {alias: self.streams[streams[0]] for alias, streams in self._by_name.items()}
        meant |= {alias: alias for alias in self._by_label}
        return {key: name for alias, name in meant.items() if (key := letters(alias))}


def _by_alias(
    streams: Iterable[tuple[str, int]], aliases_of: Callable[[str], set[str]]
) -> dict[str, list[int]]:
    index = defaultdict(list)
    for name, stream in streams:
        for alias in set(map(folded, aliases_of(name))):
            index[alias].append(stream)
    return dict(index)


def _path_ends(name: str) -> set[str]:
    path, ends = Path(name).absolute(), {name}
    for parts in path.parts, path.with_suffix("").parts:
        ends |= {Path(*parts[i:]).as_posix() for i in range(len(parts))}
    return ends


def _series_aliases(name: str) -> set[str]:
    pairs = _series_labels(name)
    if not pairs:
        return set()
    pairs += [(key, re.sub(r":\d+$", "", value)) for key, value in pairs if key == "instance"]
    aliases = {f"__name__={name.partition('{')[0]}"}
    for key, value in pairs:
        aliases |= {value, f"{key}={value}", f"{key}:{value}"}
    return set(filter(folded, aliases))


def _series_labels(name: str) -> list[tuple[str, str]]:
    """
    >>> _series_labels('flow{id="7", job="pumps"}')
    [('id', '7'), ('job', 'pumps')]
    """
    pairs = _SERIES_LABEL.findall(name) if name.endswith("}") else []
    return [(key, json.loads(value, strict=False)) for key, value in pairs]


def tags_in(cell: str) -> list[object] | None:
    with suppress(ValueError, RecursionError):
        if cell.startswith("["):
            return list(json.loads(cell))
    return None


def _streams_of(incidents: IncidentRows, finder: StreamFinder) -> list[Ints]:
    if "stream" not in incidents.wanted and not any(incidents.streams):
        if len(finder.streams) > 1 and len(incidents.rows):
            raise ValueError(
                f"{incidents.table.title} needs a column 'stream', since the data has "
                f"{len(finder.streams):,} streams; name it with {option('incident_stream')}, or "
                f"give {option('incident_stream', '*')} if each incident is on them all"
            )
        return [np.zeros(1, np.int64)] * len(incidents.rows)
    by_name = {}
    for name in dict.fromkeys(incidents.streams):
        try:
            by_name[name] = np.array(finder.find(name), np.int64)
        except ValueError as error:
            incidents.refuse(np.array(incidents.streams) == name, "stream", str(error))
    return [by_name[name] for name in incidents.streams]


def strangers(incidents: IncidentRows, finder: StreamFinder) -> list[str]:
    """Lists the plain names that no stream answers to, provided that some name is known."""
    meant = _streams_of(incidents, finder)
    unknown = {
        folded(name): name
        for name, streams in zip(incidents.streams, meant, strict=True)
        if name and not len(streams) and not is_pattern(name) and tags_in(name) is None
    }
    return list(unknown.values()) if any(map(len, meant)) else []


def labels_of(
    incidents: IncidentRows,
    finder: StreamFinder,
    span: tuple[Ints, Ints],
    kinds: Keywords,
    settings: Settings,
) -> Labels:
    """Does `placed` and then `account_for`, for incidents that have just one set of streams."""
    labels, reach = placed(incidents, finder, span, kinds, settings)
    account_for(incidents, reach, finder.streams[0], settings.changes == "shift")
    return labels


def placed(
    incidents: IncidentRows,
    finder: StreamFinder,
    span: tuple[Ints, Ints],
    kinds: Keywords,
    settings: Settings,
) -> tuple[Labels, Ints]:
    """Returns the labels, and each incident's reach. `span` has each stream's first and last place.

    If changes are shifts, an incident that has no end, or ends where it starts, is a change alone.
    """
    moments, scale = settings.changes == "shift", 1e6 if settings.timed else 1
    starts, ends, meant = incidents.starts, incidents.ends, _streams_of(incidents, finder)
    counts = np.array(list(map(len, meant)), np.int64)
    known, ended = counts > 0, incidents.ended & ~(moments & (ends == starts))
    problem = "the end (the first normal sample) must follow the start"
    incidents.refuse(known & ended & (ends < starts), "end", problem)
    usable = known & ~(ended & (ends == starts))
    kind_numbers = kinds.numbers(np.where(usable, np.array(incidents.kinds, object), "").tolist())
    incidents.refuse(kind_numbers >= MAX_KINDS, "kind", f"there can be at most {MAX_KINDS} kinds")

    # From here on, the arrays have an entry for each stream of each usable row.
    tickets = incidents.tickets
    is_shared = np.bincount(tickets, counts)[tickets] > 1
    first, last = span
    lead, wait = round(settings.lead * scale), round((settings.max_delay or 0) * scale)
    reach, entries = np.where(known, _NO_LENGTH, STRANGE), [np.zeros((2, 0), np.int64)]
    for row in np.flatnonzero(usable).tolist():
        streams = meant[row]
        inside = starts[row] - lead <= last[streams]
        if ended[row]:
            inside &= ends[row] > first[streams]
        elif moments and is_shared[row]:  # A stream that starts long after a shift cannot see it.
            inside &= starts[row] + wait >= first[streams]
        reach[row] = np.count_nonzero(inside)
        if is_shared[row]:  # Most of a service's pods live at other times.
            streams = streams[inside]
        entries.append(np.array([np.full(len(streams), row), streams]))
    rows, streams = np.concatenate(entries, axis=1)
    starts, ends, ended, tickets = starts[rows], ends[rows], ended[rows], tickets[rows]

    lasting, ends = ended | (not moments), np.where(ended, ends, NEVER)
    recovered, at = recoveries(streams[lasting], starts[lasting], ends[lasting])
    own = np.zeros_like(at)
    shared = np.where(np.bincount(tickets)[tickets] > 1, tickets + 1, 0)
    changes = streams, starts, CHANGED + 1 + kind_numbers[rows], shared
    return Labels(*np.hstack([(recovered, at, own + NORMAL, own), changes])).in_order(), reach


def account_for(incidents: IncidentRows, reach: Ints, example: str, moments: bool) -> None:
    """Warns of incidents that found no place, or fails if none did. `example` names a stream."""
    if not len(reach):
        return
    title, strange, outside = incidents.table.title, reach == STRANGE, reach == 0
    if strange.all():
        problem = f"the data has no such stream; names look like {example!r}. If each incident "
        problem += f"is on all streams, give {option('incident_stream', '*')}"
        incidents.refuse(strange, "stream", problem)
    if strange.any():
        names = list(map(repr, dict.fromkeys(itertools.compress(incidents.streams, strange))))
        log.warning(
            f"{strange.sum():,} of {len(reach):,} incidents are left out, as the data has no "
            f"stream named {', '.join(names[:10])}{', …' if len(names) > 10 else ''}"
        )
    if (brief := reach == _NO_LENGTH).any():
        advice = f"for changes that are moments, give {option('changes', 'shift')}"
        if reach.max() < 0:
            incidents.refuse(brief, "end", f"the end must follow the start; {advice}")
        log.warning(f"{brief.sum():,} incidents end where they start, and are left out; {advice}")
    if reach.max() < 1:
        timed = incidents.wanted["start"].content.native == "time"
        places = "times" if timed else f"sample indices, or give {option('time')}"
        raise ValueError(
            f"{title}: every incident lies outside the data; start and end are {places}"
        )
    if outside.any():
        log.warning(f"{outside.sum():,} of {np.sum(~strange):,} incidents lie outside the data")
    if shared := np.count_nonzero(np.bincount(incidents.tickets, np.maximum(reach, 0)) > 1):
        counted = formatting.count(int(shared), "incident")
        log.info(f"An incident on several streams counts as one fault; that is so for {counted}")
    if "end" not in incidents.wanted and not moments:
        advice = f"{option('incident_end')} names one"
        log.warning(f"{title} has no column 'end', so no stream recovers; {advice}")
