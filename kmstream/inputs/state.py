"""A daemon's state folder as recorded data: its kept samples, with their incidents.

It reads the last checkpoint and no later sample, so the daemon may be running. It opens no
pickle, so it runs no code from the folder.
"""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmstream import checkpoint, formatting
from kmstream.compiled import Floats, Ints
from kmstream.inputs.columns import Columns
from kmstream.inputs.names import plain
from kmstream.kept import discarded, segment, values
from kmstream.monitor import storage
from kmstream.monitor.rows import Name, StreamRows
from kmstream.runs import queries
from kmstream.runs.ledger import Ledger

log = logging.getLogger(__name__)

_CHECKPOINT = "checkpoint.db"
_STREAM, _TIME, _GROUP = "kmstream stream", "kmstream time", "kmstream group"

Span = tuple[int, int | None, str | None]  # an incident's start, end and kind


class Past(NamedTuple):
    """What is known of a stream beside its samples."""

    name: Name
    group: str | None
    since: float  # history has forgotten the labels before this
    labels: list[queries.Label]


class _StoredNotes(msgspec.Struct):
    identity: str = ""
    awake: float = 0.0


def state_in(data: object) -> Path | None:
    """The state folder, if that is all that `data` names."""
    only = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if isinstance(only, str | os.PathLike) and Path(only, _CHECKPOINT).is_file():
        return Path(only)
    return None


class SavedState:
    """Places are indices or epoch microseconds."""

    def __init__(self, folder: Path) -> None:
        with checkpoint.opened(folder / _CHECKPOINT) as parts:
            ledger, rows = storage.load_history(parts)
            notes = msgspec.msgpack.decode(parts.get("daemon", b"\x80"), type=_StoredNotes)
        self.settings, self._folder, self._stop = ledger.settings, folder, ledger.taken
        self._pasts = _pasts(ledger, rows)
        segments = discarded.as_of(folder, notes.identity, notes.awake)
        self._segments = segment.unbroken(segments, self._stop)

    def write(self, path: Path) -> tuple[Columns, pa.Table]:
        """Writes the samples as Parquet. Returns its columns, and the incidents."""
        firsts, lasts, names = self._survey()
        pasts, timed = (
            {serial: self._pasts[serial] for serial in sorted(firsts)},
            self.settings.timed,
        )
        spans = {serial: self._incidents(past) for serial, past in pasts.items()}
        starts = {it: self._start(pasts[it], firsts[it], lasts[it], spans[it]) for it in pasts}
        titles = dict(zip(pasts, _distinct([str(it.name) for it in pasts.values()]), strict=True))
        serials, lowest = np.array(list(pasts)), np.array(list(starts.values()))
        by_stream = {_STREAM: [*titles.values()], _GROUP: [it.group for it in pasts.values()]}
        streams = pa.table(by_stream, pa.schema(dict.fromkeys(by_stream, pa.string())))
        fields = dict.fromkeys(names, pa.float64()) | ({_TIME: segment.TIME} if timed else {})
        with pq.ParquetWriter(path, pa.schema([*streams.schema, *fields.items()])) as writer:
            for owners, places, columns in self._samples():
                rows = serials.searchsorted(owners)
                arrays = streams.take(rows).columns
                arrays += [columns.get(name, np.full(len(rows), np.nan)) for name in names]
                table = pa.table(arrays + [places] * timed, schema=writer.schema)
                writer.write_table(table.filter(places >= lowest[rows]))

        incidents = [
            (titles[serial], start - offset, None if end is None else end - offset, kind)
            for serial, its in spans.items()
            for offset in [0 if timed else starts[serial]]
            for start, end, kind in its
            if starts[serial] <= start <= lasts[serial]
        ]
        place = segment.TIME if timed else pa.int64()
        schema = pa.schema(
            {"stream": pa.string(), "start": place, "end": place, "kind": pa.string()}
        )
        log.info(
            "%s: %s in the kept samples", self._folder, formatting.count(len(incidents), "incident")
        )
        grouped = [_GROUP] * any(it.group for it in pasts.values())
        return (
            Columns(names, stream=[_STREAM], time=[_TIME] * timed, group=grouped),
            pa.Table.from_pylist(
                [dict(zip(schema.names, it, strict=True)) for it in incidents], schema
            ),
        )

    def _survey(self) -> tuple[dict[int, int], dict[int, int], list[str]]:
        """Each serial's first and last place, and the names of the samples' parts."""
        firsts, lasts, names = dict[int, int](), dict[int, int](), dict[str, Floats]()
        for serials, places, columns in self._samples():
            distinct, first, counts = np.unique(serials, return_index=True, return_counts=True)
            firsts = dict(zip(distinct.tolist(), places[first].tolist(), strict=True)) | firsts
            lasts.update(zip(distinct.tolist(), places[first + counts - 1].tolist(), strict=True))
            names |= columns
        if not firsts:
            raise ValueError(f"{self._folder} has no kept samples as of its last checkpoint")
        return firsts, lasts, list(names)

    def _samples(self) -> Iterator[tuple[Ints, Ints, dict[str, Floats]]]:
        known = np.array(list(self._pasts))
        for each in self._segments:
            try:
                table = each.read()
            except FileNotFoundError:  # the daemon deletes the oldest, so the rest are unbroken
                continue
            serials = np.asarray(table["serial"])
            wanted = np.isin(serials, known) & (np.asarray(table["number"]) < self._stop)
            if len(table := table.filter(wanted)):
                yield (
                    serials[wanted],
                    segment.places_in(table),
                    values.by_name(values.from_table(table)),
                )

    def _incidents(self, past: Past) -> list[Span]:
        spans, end = list[Span](), None
        for label in reversed(past.labels):
            if label.label == "recovery":
                end = self._place(label.at)
            else:
                spans.append((self._place(label.at), end, label.kind))
        return spans[::-1]

    def _start(self, past: Past, first: int, last: int, spans: list[Span]) -> int:
        """The first place with a sample and with labels that is not in an earlier fault."""
        start = max(first, self._place(past.since))
        for change, end, _ in spans if self.settings.changes == "fault" else ():
            if change < start:
                start = max(start, last + 1 if end is None else end)
        return start

    def _place(self, at: float) -> int:
        return round(at * 1e6) if self.settings.timed else int(at)


def _pasts(ledger: Ledger, stream_rows: StreamRows) -> dict[int, Past]:
    """By serial, of the streams whose samples were kept and whose labels are still held."""
    names, groups = stream_rows.names(), [None, *ledger.groups]
    streams, rows = ledger.log.streams, np.fromiter(names, np.int64)
    rows = rows[(streams["serial"][rows] > 0) & (streams["watched"][rows] > 0)]
    floors = queries.shown(ledger, ledger.log.positions(rows, streams["floor"][rows]))
    return {
        int(stream["serial"]): Past(
            names[row], groups[stream["group"]], floor, queries.labels(ledger, row)
        )
        for row, stream, floor in zip(rows.tolist(), streams[rows], floors.tolist(), strict=True)
    }


def _distinct(names: list[str]) -> Iterator[str]:
    """Streams that have had one name are numbered."""
    seen = Counter[str]()
    for name in map(plain, names):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
