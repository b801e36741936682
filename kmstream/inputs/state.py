"""A daemon's state folder as recorded data: its kept samples, with their incidents.

It reads the last checkpoint and no later sample, so the daemon may be running. It opens no
pickle, so it runs no code from the folder.
"""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmstream import checkpoint, formatting
from kmstream.compiled import Floats, Ints
from kmstream.inputs.names import plain
from kmstream.inputs.samples import Columns
from kmstream.kept import discarded, segment, values
from kmstream.monitor import storage
from kmstream.runs import queries
from kmstream.runs.incidents import episodes, first_normal

log = logging.getLogger(__name__)

_CHECKPOINT = "checkpoint.db"
_STREAM, _TIME, _GROUP = "kmstream stream", "kmstream time", "kmstream group"


class _StoredNotes(msgspec.Struct):
    identity: str = ""
    awake: float = 0.0


def state_in(data: object) -> Path | None:
    """Returns the state folder, if that is all that `data` names."""
    only = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if isinstance(only, str | os.PathLike) and Path(only, _CHECKPOINT).is_file():
        return Path(only)
    return None


class SavedState:
    """Streams are known by their serials here, and places are indices or epoch microseconds."""

    def __init__(self, folder: Path) -> None:
        with checkpoint.opened(folder / _CHECKPOINT) as parts:
            self._ledger, stream_rows = storage.load_history(parts)
            notes = msgspec.msgpack.decode(parts.get("daemon", b"\x80"), type=_StoredNotes)
        segments = discarded.as_of(folder, notes.identity, notes.awake)
        self._segments = segment.unbroken(segments, self._ledger.taken)
        self.settings, self._folder = self._ledger.settings, folder
        self._names, streams = stream_rows.names(), self._ledger.log.streams
        # A stream's samples are of use only if they were kept, and its labels are still held.
        rows = np.fromiter(self._names, np.int64)
        rows = rows[(streams["serial"][rows] > 0) & (streams["watched"][rows] > 0)]
        self._row_of = dict(zip(streams["serial"][rows].tolist(), rows.tolist(), strict=True))

    def write(self, path: Path) -> tuple[Columns, pa.Table]:
        """Writes the samples as Parquet. Returns that file's columns, and the incidents."""
        firsts, lasts, sensors = self._survey()
        timed, serials = self.settings.timed, np.array(sorted(firsts))
        rows = np.array([self._row_of[serial] for serial in serials])
        names = list(_distinct(str(self._names[row]) for row in rows))
        streams, group_names = self._ledger.log.streams[rows], [None, *self._ledger.groups]
        groups = [group_names[number] for number in streams["group"]]
        # History has forgotten the labels before a stream's floor.
        floors = queries.shown(self._ledger, self._ledger.log.positions(rows, streams["floor"]))

        starts, incidents = np.zeros(len(rows), np.int64), []
        for i, serial in enumerate(serials):
            labels = [
                (self._place(label.at), label.label == "change", label.kind)
                for label in queries.labels(self._ledger, rows[i])
            ]
            start = max(firsts[serial], self._place(floors[i]))
            if self.settings.changes == "fault":  # A fault is left out if its start is not kept.
                normal = first_normal(labels, start)
                start = max(start, lasts[serial] + 1) if normal is None else normal
            starts[i] = start
            offset = 0 if timed else start  # Indices count from the first sample that is written.
            for change, end, kind in episodes(labels):
                if start <= change <= lasts[serial]:
                    end = None if end is None else end - offset
                    incidents.append((names[i], change - offset, end, kind))

        texts = pa.table([pa.array(names), pa.array(groups, pa.string())], [_STREAM, _GROUP])
        self._write_samples(path, serials, texts, starts, sensors)
        count = formatting.count(len(incidents), "incident")
        log.info("%s: %s in the kept samples", self._folder, count)
        place = segment.TIME if timed else pa.int64()
        types = {"stream": pa.string(), "start": place, "end": place, "kind": pa.string()}
        time, group = [_TIME] if timed else [], [_GROUP] if any(groups) else []
        columns = Columns(sensors, stream=[_STREAM], time=time, group=group)
        records = [dict(zip(types, incident, strict=True)) for incident in incidents]
        return columns, pa.Table.from_pylist(records, pa.schema(types))

    def _write_samples(
        self, path: Path, serials: Ints, texts: pa.Table, starts: Ints, sensors: list[str]
    ) -> None:
        """For each serial, `texts` has its name and group, and `starts` its first place of use."""
        fields = [*texts.schema, *((sensor, pa.float64()) for sensor in sensors)]
        if self.settings.timed:
            fields.append((_TIME, segment.TIME))
        with pq.ParquetWriter(path, pa.schema(fields)) as writer:
            for owners, places, readings in self._samples():
                streams = serials.searchsorted(owners)
                arrays = texts.take(streams).columns
                arrays += [readings.get(name, np.full(len(places), np.nan)) for name in sensors]
                if self.settings.timed:
                    arrays.append(places)
                table = pa.table(arrays, schema=writer.schema)
                writer.write_table(table.filter(places >= starts[streams]))

    def _survey(self) -> tuple[dict[int, int], dict[int, int], list[str]]:
        """Finds each serial's first and last place, and the names of all the sensors."""
        firsts, lasts, sensors = dict[int, int](), dict[int, int](), dict[str, None]()
        for serials, places, readings in self._samples():
            distinct, first, counts = np.unique(serials, return_index=True, return_counts=True)
            firsts = dict(zip(distinct.tolist(), places[first].tolist(), strict=True)) | firsts
            lasts.update(zip(distinct.tolist(), places[first + counts - 1].tolist(), strict=True))
            sensors |= dict.fromkeys(readings)
        if not firsts:
            raise ValueError(f"{self._folder} has no kept samples as of its last checkpoint")
        return firsts, lasts, list(sensors)

    def _samples(self) -> Iterator[tuple[Ints, Ints, dict[str, Floats]]]:
        """Yields each segment's serials, places, and readings by sensor."""
        known = np.array(list(self._row_of))
        for kept_segment in self._segments:
            try:
                table = kept_segment.read()
            except FileNotFoundError:  # The daemon deletes the oldest, so the rest are unbroken.
                continue
            serials = np.asarray(table["serial"])
            wanted = np.isin(serials, known) & (np.asarray(table["number"]) < self._ledger.taken)
            if len(table := table.filter(wanted)):
                readings = values.by_name(values.from_table(table))
                yield serials[wanted], segment.places_in(table), readings

    def _place(self, at: float) -> int:
        return round(at * 1e6) if self.settings.timed else int(at)


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Numbers the later streams that have had one name."""
    seen = Counter[str]()
    for name in map(plain, names):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
