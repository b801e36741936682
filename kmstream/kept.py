"""The files of the samples that a daemon keeps. `evaluate` reads them too.

A *segment* is one Parquet file with consecutive samples of all streams, sorted by serial and then
by number. Its columns are:

    stream          the stream's name
    serial          tells apart the streams that have had one name
    number          how many samples the daemon had taken before this one
    time or index   the sample's place, by the monitor's clock
    value           the sample, if it is a number
    vector          the sample, if it is a list of numbers
    record          the sample as JSON, if it is a dict

Two of the last three are null. A missing sample has NaN, or three nulls.

When an old checkpoint is restored, the samples that it had not yet taken are *discarded*: they are
set aside, in case the restore is undone. Later samples get the same numbers, so only the time at
which a checkpoint was made tells which samples are its own. A folder `discarded-samples/TIME-FIRST`
has links to the segments from number FIRST on, as they were until TIME, in epoch nanoseconds.
"""

import logging
import os
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmstream import checkpoint
from kmstream.compiled import Floats, Ints
from kmstream.monitor.samples import Values

log = logging.getLogger(__name__)

# These lie in a state folder.
CHECKPOINT, FOLDER, _DISCARDED = "checkpoint.db", "samples", "discarded-samples"
TIME = pa.timestamp("us", "UTC")
VALUES = pa.schema({"value": pa.float64(), "vector": pa.list_(pa.float64()), "record": pa.string()})
_ROW_GROUP = 2**16
_FOOTER_KEY = b"kmstream"
_UNREADABLE = "%s cannot be read, so its samples are left out: %s"


class Footer(msgspec.Struct, frozen=True):
    state: str  # the identity of the state that took the samples
    first: int  # the least of the samples' numbers
    stop: int  # the number after the last
    oldest: float  # when the first sample arrived
    newest: float  # when the last sample arrived
    lowest: int  # the least of their places, which are indices or epoch microseconds
    highest: int


@dataclass(frozen=True)
class Segment:
    """Its file may since have been deleted, or written again with more samples."""

    path: Path
    footer: Footer
    size: int

    @classmethod
    def at(cls, path: Path) -> Self:
        text = (pq.read_metadata(path).metadata or {}).get(_FOOTER_KEY, b"")
        return cls(path, msgspec.json.decode(text, type=Footer), path.stat().st_size)

    def read(self, serials: Sequence[int] | None = None) -> pa.Table:
        """With `serials`, it reads only those streams, and not their names. Raises OSError."""
        try:
            with pq.ParquetFile(
                self.path, read_dictionary=["stream"], page_checksum_verification=True
            ) as file:
                if serials is None:
                    table = file.read(use_threads=False)
                else:
                    table = _read_streams(file, serials)
        except pa.ArrowInvalid as error:
            raise OSError(f"{self.path} is damaged: {error}") from error
        is_later = np.asarray(table["number"]) >= self.footer.stop
        return table.filter(~is_later) if is_later.any() else table


def _read_streams(file: pq.ParquetFile, serials: Sequence[int]) -> pa.Table:
    groups = []
    for group in range(file.num_row_groups):
        bounds = file.metadata.row_group(group).column(1).statistics
        if any(bounds.min <= serial <= bounds.max for serial in serials):
            groups.append(group)
    table = file.read_row_groups(groups, file.schema_arrow.names[1:], use_threads=False)
    return table.filter(np.isin(table["serial"], serials))


def segments_in(folder: Path, identity: str) -> list[Segment]:
    """The segments that the state with this identity wrote, oldest first."""
    segments = []
    for path in sorted(folder.glob("*.parquet")):
        try:
            segments.append(Segment.at(path))
        except FileNotFoundError:  # A running daemon has just deleted it.
            continue
        except (OSError, ValueError) as error:
            log.warning(_UNREADABLE, path, error)
    return [segment for segment in segments if segment.footer.state == identity]


def unbroken(segments: Sequence[Segment], stop: int) -> list[Segment]:
    """The last segments, as far back as no sample is lacking between them and number `stop`."""
    start = len(segments)
    while start and segments[start - 1].footer.stop >= stop:
        start -= 1
        stop = min(stop, segments[start].footer.first)
    return list(segments[start:])


def write(folder: Path, table: pa.Table, names: pa.Table, footer: Footer) -> Segment:
    """Writes durably, in place of any segment that starts with the same sample. Raises OSError.

    `table` has all columns but the streams' names, and `names` gives those by serial.
    """
    path = folder / f"{footer.first:016}.parquet"
    table, names = _by_serial(table), _by_serial(names).combine_chunks()
    counters = table.column_names[:3]
    with (
        checkpoint.replacing(path) as draft,
        pq.ParquetWriter(
            draft,
            _with_names(table.slice(0, 0), names).schema,
            use_dictionary=["stream"],
            column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
            write_statistics=counters,
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        for start in range(0, len(table), _ROW_GROUP):
            writer.write_table(_with_names(table.slice(start, _ROW_GROUP), names))
        writer.add_key_value_metadata({_FOOTER_KEY: msgspec.json.encode(footer)})
    return Segment(path, footer, path.stat().st_size)


def _by_serial(table: pa.Table) -> pa.Table:
    serials, bits = np.asarray(table["serial"]), len(table).bit_length()
    # Sorting keys that end in the row is stable, and several times as fast as a stable `argsort`.
    keys = np.sort(serials << bits | np.arange(len(table)))
    order = pa.array(keys & (1 << bits) - 1)
    columns = [
        column if column.null_count == len(column) else column.take(order)
        for column in table.columns[1:]
    ]
    return pa.table([keys >> bits, *columns], schema=table.schema)


def _with_names(table: pa.Table, names: pa.Table) -> pa.Table:
    serials = np.asarray(table["serial"])
    firsts = _first_rows(serials)
    codes = np.arange(len(firsts), dtype=np.int32).repeat(np.diff(firsts, append=len(table)))
    used = names["stream"].chunk(0).take(np.searchsorted(names["serial"], serials[firsts]))
    return table.add_column(0, "stream", pa.DictionaryArray.from_arrays(codes, used))


def _first_rows(serials: Ints) -> Ints:
    return np.flatnonzero(np.diff(serials, prepend=-1))


# From samples to columns, and back


def value_columns(values: Values) -> pa.Table:
    columns: dict[str, object] = {field.name: pa.nulls(len(values), field.type) for field in VALUES}
    if isinstance(values, list):
        columns["value"] = [
            float(sample) if isinstance(sample, int | float) else None for sample in values
        ]
        columns["vector"] = [sample if type(sample) is np.ndarray else None for sample in values]
        columns["record"] = [
            msgspec.json.encode(sample) if isinstance(sample, dict) else None for sample in values
        ]
    elif values.ndim == 1:
        columns["value"] = values.astype(float, copy=False)
    else:
        offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        columns["vector"] = pa.ListArray.from_arrays(offsets, values.ravel())
    return pa.table(columns, VALUES)


def values_in(table: pa.Table) -> Values:
    """The samples, in the form in which the detectors were given them."""
    count, vectors = len(table), table["vector"].combine_chunks()
    if vectors.null_count == table["record"].null_count == count:
        return np.array(table["value"])
    if not vectors.null_count and len(vectors.value_lengths().unique()) == 1:
        return np.array(vectors.flatten()).reshape(count, -1)
    rows = zip(*(table[name].to_pylist() for name in VALUES.names), strict=True)
    return [
        msgspec.json.decode(record) if record else vector or value for value, vector, record in rows
    ]


def places_in(table: pa.Table) -> Ints:
    return np.array(table["time" if "time" in table.column_names else "index"].cast(pa.int64()))


def names_in(table: pa.Table) -> pa.Table:
    """The `serial` and `stream` of each stream, in a segment that was read whole."""
    serials = np.asarray(table["serial"])
    firsts = _first_rows(serials)
    names = table["stream"].take(firsts).cast(pa.string())
    return pa.table({"serial": serials[firsts], "stream": names})


def by_name(values: Values) -> dict[str, Floats]:
    """A column for each number in the samples, with NaN where a sample lacks it.

    Its name is "value", its key in a record, or its place in a vector counted from 1.
    """
    if isinstance(values, np.ndarray):
        return dict(_components(values.T)) if values.ndim > 1 else {"value": values}
    columns: dict[str, Floats] = {}
    for index, sample in enumerate(values):
        for name, number in _components(sample):
            if isinstance(number, int | float):
                if name not in columns:
                    columns[name] = np.full(len(values), np.nan)
                columns[name][index] = number
    return columns


def _components(sample: object) -> Iterable[tuple[str, Any]]:
    if isinstance(sample, dict):
        return sample.items()
    if isinstance(sample, list | np.ndarray):
        return ((str(place), component) for place, component in enumerate(sample, 1))
    return [("value", sample)]


# Restores


class _StoredNotes(msgspec.Struct):
    """Those of the daemon's notes that tell which samples go with a checkpoint."""

    identity: str = ""
    awake: float = 0.0  # when the checkpoint was made


def segments_of(state: Path, parts: Mapping[str, bytes]) -> list[Segment]:
    """The segments that go with the checkpoint that has these parts, wherever they lie."""
    notes = _StoredNotes()
    if "daemon" in parts:  # Otherwise `Monitor.save` wrote the checkpoint.
        notes = msgspec.msgpack.decode(parts["daemon"], type=_StoredNotes)
    segments = segments_in(state / FOLDER, notes.identity)
    for folder in reversed(_discarded_folders(state)):
        until, first = map(int, folder.name.split("-"))
        if notes.awake < until / 1e9:
            segments = [segment for segment in segments if segment.footer.first < first]
            segments += segments_in(folder, notes.identity)
    return segments


def discarded_segments(state: Path, identity: str) -> list[Segment]:
    folders = _discarded_folders(state)
    return [segment for folder in folders for segment in segments_in(folder, identity)]


def discard_from(state: Path, segments: Sequence[Segment], number: int) -> None:
    """Sets aside the samples from this number on."""
    # A segment that stops just there is set aside too, since later samples may be joined to it.
    later = [segment for segment in segments if segment.footer.stop >= number]
    _set_aside(state, min([number, *(segment.footer.first for segment in later)]), later)
    for segment in reversed(later):
        if segment.footer.first >= number:
            segment.path.unlink()
        elif segment.footer.stop > number:
            _cut(segment, number)


def bring_back(state: Path, identity: str) -> bool:
    """Gives a checkpoint from before a restore the samples of its time. Did that change any?"""
    if not (_discarded_folders(state) and (state / CHECKPOINT).exists()):
        return False
    with checkpoint.opened(state / CHECKPOINT) as parts:
        wanted = segments_of(state, parts)
    present = segments_in(state / FOLDER, identity)
    if not (different := set(present) ^ set(wanted)):
        return False
    first = min(segment.footer.first for segment in different)
    later = [segment for segment in present if segment.footer.first >= first]
    _set_aside(state, first, later)
    for segment in later:
        segment.path.unlink()
    for segment in wanted:
        if segment.footer.first >= first:
            _link(segment, state / FOLDER)
    return True


def _set_aside(state: Path, first: int, segments: Sequence[Segment]) -> None:
    """Records, whole or not at all, that these were the segments from number `first` on."""
    (state / _DISCARDED).mkdir(0o700, exist_ok=True)
    draft = state / _DISCARDED / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(0o700)
    for segment in segments:
        _link(segment, draft)
    draft.rename(draft.with_name(f"{time.time_ns():020}-{first}"))
    checkpoint.sync_folder(draft.parent)


def _link(segment: Segment, folder: Path) -> None:
    path = folder / segment.path.name
    try:
        os.link(segment.path, path)
    except OSError:  # Not every file system has links.
        with checkpoint.replacing(path) as draft:
            shutil.copyfile(segment.path, draft)
    checkpoint.sync_folder(folder)


def _cut(segment: Segment, stop: int) -> None:
    """Leaves only its samples before number `stop`, or none if it is damaged. Raises OSError."""
    try:
        table = segment.read()
    except OSError as error:
        log.warning(_UNREADABLE, segment.path, error)
        segment.path.unlink()
        return
    table = table.filter(np.asarray(table["number"]) < stop)
    places = places_in(table)
    footer = msgspec.structs.replace(
        segment.footer, stop=stop, lowest=int(places.min()), highest=int(places.max())
    )
    write(segment.path.parent, table.drop_columns("stream"), names_in(table), footer)


def _discarded_folders(state: Path) -> list[Path]:
    return sorted((state / _DISCARDED).glob("[0-9]" * 20 + "-*[0-9]"))
