"""A daemon's state folder as recorded data: its kept samples, with their incidents.

It reads the last checkpoint and no later sample, so the daemon may be running. It opens no
pickle, so it runs no code from the folder.
"""

import json
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmstream import checkpoint, formatting, kept
from kmstream.caching import cached_property
from kmstream.compiled import Floats, Ints
from kmstream.inputs.names import plain
from kmstream.inputs.options import option
from kmstream.inputs.samples import Columns
from kmstream.monitor import Name, storage
from kmstream.runs import queries
from kmstream.runs.incidents import first_normal, incidents_in
from kmstream.runs.settings import Condition

log = logging.getLogger(__name__)

_STREAM, _TIME, _GROUP = "kmstream stream", "kmstream time", "kmstream group"
OFFSET, _RUNNING = "kmstream offset", "kmstream running"


def state_in(data: object) -> Path | None:
    """Returns the state folder, if that is all that `data` names."""
    only = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    if isinstance(only, str | os.PathLike) and Path(only, kept.CHECKPOINT).is_file():
        return Path(only)
    return None


class SavedState:
    """Streams are known by their serials here, and places are indices or epoch microseconds."""

    names: dict[str, Name]  # After `write`, this has the daemon's name for each title in the file.

    def __init__(self, folder: Path) -> None:
        with checkpoint.opened(folder / kept.CHECKPOINT) as parts:
            self._ledger, stream_rows = storage.load_history(parts)
            segments = kept.segments_of(folder, parts)
        self._segments = kept.unbroken(segments, self._ledger.taken)
        self.settings, self._folder = self._ledger.settings, folder
        self._name_of, streams = stream_rows.names(), self._ledger.log.streams
        # A stream's samples are of use only if they were kept, and its labels are still held.
        rows = np.fromiter(self._name_of, np.int64)
        rows = rows[(streams["serial"][rows] > 0) & (streams["watched"][rows] > 0)]
        self._row_of = dict(zip(streams["serial"][rows].tolist(), rows.tolist(), strict=True))

    @cached_property
    def holds_dicts(self) -> bool:
        return any(table["record"].null_count < len(table) for table in self._tables())

    def write(
        self, path: Path, *, whole: bool = False, running: Condition | None = None
    ) -> tuple[Columns, pa.Table]:
        """Writes the samples as Parquet. Returns that file's columns, and the incidents.

        The columns hold only numbers. With `whole`, the file also has the column OFFSET, by which
        `samples_at` finds each sample as the daemon's detectors got it. The sensor of `running`
        may hold text, so a column of its own tells where that condition holds.
        """
        firsts, lasts, sensors = self._survey()
        serials = np.array(sorted(firsts))
        rows = np.array([self._row_of[serial] for serial in serials])
        names = [self._name_of[row] for row in rows]
        titles = list(_distinct(map(str, names)))
        self.names = dict(zip(titles, names, strict=True))
        streams, group_names = self._ledger.log.streams[rows], [None, *self._ledger.groups]
        groups = [group_names[number] for number in streams["group"]]
        # History has forgotten the labels before a stream's floor.
        floors = queries.shown(self._ledger, self._ledger.log.positions(rows, streams["floor"]))
        starts, incidents = np.zeros(len(rows), np.int64), []
        for i, serial in enumerate(serials):
            first = firsts[serial]
            if streams["floor"][i]:  # A floor of 0 lies after any samples that were not watched.
                first = max(first, self._place(floors[i]))
            starts[i], on_stream = self._start_and_incidents(rows[i], first, lasts[serial])
            incidents += [{"stream": titles[i], **incident} for incident in on_stream]

        texts = pa.table([pa.array(titles), pa.array(groups, pa.string())], [_STREAM, _GROUP])
        self._whole_samples = path.with_suffix(".jsonl") if whole else None
        self._running = running
        self._write_samples(path, serials, texts, starts, sensors)
        distinct = {incident["id"] or number for number, incident in enumerate(incidents)}
        count = formatting.count(len(distinct), "incident")
        log.info("%s: %s in the kept samples", self._folder, count)
        place = kept.TIME if self.settings.timed else pa.int64()
        time = [_TIME] if self.settings.timed else []
        group = [_GROUP] if any(groups) else []
        columns = Columns(sensors, stream=[_STREAM], time=time, group=group)
        if running:
            columns = replace(columns, running=Condition(_RUNNING, "=", 1.0))
        types = dict.fromkeys(["stream", "kind", "id"], pa.string()) | {
            "start": place,
            "end": place,
        }
        return columns, pa.Table.from_pylist(incidents, pa.schema(types))

    def samples_at(self, offsets: Floats) -> list[object]:
        """Reads whole samples back. A missing one has the offset NaN, and comes as None."""
        assert self._whole_samples
        samples: list[object] = [None] * len(offsets)
        with self._whole_samples.open("rb") as file:
            for i in np.flatnonzero(~np.isnan(offsets)).tolist():
                file.seek(int(offsets[i]))
                samples[i] = json.loads(file.readline())
        return samples

    def _start_and_incidents(
        self, row: int, first: int, last: int
    ) -> tuple[int, list[dict[str, object]]]:
        """A stream starts at `first`, or after a fault whose earlier samples are lost."""
        labels = [
            (self._place(label.at), label.label == "change", label.kind)
            for label in queries.labels(self._ledger, row)
        ]
        [born] = queries.shown(self._ledger, self._ledger.log.streams["first"][[row]])
        is_whole = first <= self._place(born)
        is_cut = not is_whole and self.settings.changes == "fault"
        start = first_normal(labels, first) if is_cut else first
        if start is None:
            return last + 1, []
        zero = 0 if self.settings.timed else start  # Indices count from the first sample written.
        shared, reach = self._shared_changes(row), last + self._place(self.settings.lead)
        return start, [
            {"start": change - zero, "end": end and end - zero, "kind": kind, "id": id_}
            for change, end, own_kind in incidents_in(labels)
            if (is_whole or start <= change) and change <= reach
            for id_, kind in shared.get(change, [(None, own_kind)])
        ]

    def _shared_changes(self, row: int) -> Mapping[int, Sequence[tuple[str | None, str | None]]]:
        """The ids and kinds of the incidents that a stream shares, by their starts."""
        changes, kinds = defaultdict(list), queries.kind_names(self._ledger)
        for id_, incident in self._ledger.incidents_of(row).shared.items():
            [start] = queries.shown(self._ledger, np.array([incident.start]))
            changes[self._place(start)].append((id_, kinds[incident.kind]))
        return changes

    def _write_samples(
        self, path: Path, serials: Ints, texts: pa.Table, starts: Ints, sensors: list[str]
    ) -> None:
        """For each serial, `texts` has its title and group, and `starts` its first place of use."""
        types = {_STREAM: pa.string(), _GROUP: pa.string()} | dict.fromkeys(sensors, pa.float64())
        if self.settings.timed:
            types[_TIME] = kept.TIME
        if self._whole_samples:
            types[OFFSET] = pa.float64()
        if self._running:
            types[_RUNNING] = pa.float64()
        has_running = False
        with pq.ParquetWriter(path, pa.schema(types)) as writer:
            for table in self._tables():
                samples, places = kept.values_in(table), kept.places_in(table)
                readings, absent = kept.by_name(samples), np.full(len(table), np.nan)
                streams = serials.searchsorted(np.asarray(table["serial"]))
                arrays = texts.take(streams).columns
                arrays += [readings.get(sensor, absent) for sensor in sensors]
                if self.settings.timed:
                    arrays.append(places)
                if self._whole_samples:
                    arrays.append(_append_whole(samples, self._whole_samples))
                if self._running:
                    arrays.append(_where_running(samples, readings, self._running))
                    has_running = has_running or not np.isnan(arrays[-1]).all()
                written = pa.table(arrays, schema=writer.schema)
                writer.write_table(written.filter(places >= starts[streams]))
        if self._running and not has_running:
            needed = f"{option('running')} needs {self._running.column!r}"
            raise ValueError(f"{needed}, but no kept sample has a reading of it")

    def _survey(self) -> tuple[dict[int, int], dict[int, int], list[str]]:
        """Finds each serial's first and last place, and the names of all the sensors."""
        firsts, lasts, sensors = dict[int, int](), dict[int, int](), dict[str, None]()
        for table in self._tables():
            owners, places = np.asarray(table["serial"]), kept.places_in(table)
            serials, first, counts = np.unique(owners, return_index=True, return_counts=True)
            firsts = dict(zip(serials.tolist(), places[first].tolist(), strict=True)) | firsts
            lasts.update(zip(serials.tolist(), places[first + counts - 1].tolist(), strict=True))
            sensors |= dict.fromkeys(kept.by_name(kept.values_in(table)))
        if not firsts:
            raise ValueError(f"{self._folder} has no kept samples as of its last checkpoint")
        return firsts, lasts, list(sensors)

    def _tables(self) -> Iterator[pa.Table]:
        """Yields each segment's samples of known streams, up to the checkpoint."""
        known = np.array(list(self._row_of))
        for segment in self._segments:
            try:
                table = segment.read()
            except FileNotFoundError:  # The daemon deletes the oldest, so the rest are unbroken.
                continue
            is_early = np.asarray(table["number"]) < self._ledger.taken
            if len(table := table.filter(np.isin(table["serial"], known) & is_early)):
                yield table

    def _place(self, at: float) -> int:
        return round(at * 1e6) if self.settings.timed else int(at)


def _where_running(
    samples: Floats | list[Any], readings: dict[str, Floats], condition: Condition
) -> Floats:
    """Gives 1 where the condition holds, 0 where not, and NaN where a sample does not say."""
    numbers = readings.get(condition.column, np.full(len(samples), np.nan))
    flags = np.where(np.isfinite(numbers), condition.holds(numbers), np.nan)
    if isinstance(samples, list):
        for i, sample in enumerate(samples):
            if isinstance(sample, dict) and isinstance(text := sample.get(condition.column), str):
                flags[i] = condition.holds(text)
    return flags


def _append_whole(samples: Floats | list[Any], path: Path) -> Floats:
    """Appends the samples to a file of JSON lines, and returns their offsets in it."""
    offsets = np.full(len(samples), np.nan)
    with path.open("ab") as file:
        for i, sample in enumerate(samples if isinstance(samples, list) else samples.tolist()):
            if isinstance(sample, dict) or (
                sample is not None and np.isfinite(np.array(sample, float)).any()
            ):
                offsets[i] = file.tell()
                file.write(f"{json.dumps(sample)}\n".encode())
    return offsets


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Numbers the later streams that have had one name."""
    seen = Counter[str]()
    for name in map(plain, names):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
