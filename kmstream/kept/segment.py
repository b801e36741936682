"""A segment: one Parquet file with consecutive samples of all streams.

    stream          the name
    serial          tells apart the streams that have had one name
    number          how many samples the daemon had taken before this one
    time or index   by the clock
    value, vector, record   see `values`

The rows are sorted by serial, and then by number.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmstream import checkpoint
from kmstream.compiled import Ints

log = logging.getLogger(__name__)

FOLDER = "samples"  # in the state folder
TIME = pa.timestamp("us", "UTC")
_ROW_GROUP = 2**16
_KEY = "kmstream"


class Footer(msgspec.Struct, frozen=True):
    state: str  # the identity of the state that took the samples
    first: int  # the least of the samples' numbers
    stop: int  # and the one after the last
    oldest: float  # when the first and the last arrived
    newest: float
    lowest: int  # of their places: indices, or epoch microseconds
    highest: int


@dataclass(frozen=True)
class Segment:
    """Its file may since have been deleted, or written again with more samples."""

    path: Path
    footer: Footer
    size: int

    @classmethod
    def at(cls, path: Path) -> Self:
        text = (pq.read_metadata(path).metadata or {}).get(_KEY.encode(), b"")
        return cls(path, msgspec.json.decode(text, type=Footer), path.stat().st_size)

    def read(self, serials: Sequence[int] | None = None) -> pa.Table:
        """All columns; or with `serials`, those streams' without their names. Raises OSError."""
        try:
            with pq.ParquetFile(
                self.path, read_dictionary=["stream"], page_checksum_verification=True
            ) as file:
                table = file.read(use_threads=False) if serials is None else _some(file, serials)
        except pa.ArrowInvalid as error:
            raise OSError(f"{self.path} is damaged: {error}") from error
        later = np.asarray(table["number"]) >= self.footer.stop
        return table.filter(~later) if later.any() else table


def _some(file: pq.ParquetFile, serials: Sequence[int]) -> pa.Table:
    bounds = (file.metadata.row_group(n).column(1).statistics for n in range(file.num_row_groups))
    groups = [n for n, it in enumerate(bounds) if any(it.min <= s <= it.max for s in serials)]
    table = file.read_row_groups(groups, file.schema_arrow.names[1:], use_threads=False)
    return table.filter(np.isin(table["serial"], serials))


def segments_in(folder: Path, state: str) -> list[Segment]:
    """This state's segments, oldest first."""
    found = []
    for path in sorted(folder.glob("*.parquet")):
        try:
            found.append(Segment.at(path))
        except FileNotFoundError:  # a running daemon has just deleted it
            continue
        except (OSError, ValueError) as error:
            log.warning("%s cannot be read, so its samples are left out: %s", path, error)
    return [it for it in found if it.footer.state == state]


def unbroken(segments: Sequence[Segment], stop: int) -> list[Segment]:
    """The last segments, as far back as no sample is lacking between them and number `stop`."""
    start = len(segments)
    while start and segments[start - 1].footer.stop >= stop:
        start -= 1
        stop = min(stop, segments[start].footer.first)
    return list(segments[start:])


def table_of(serials: Ints, numbers: Ints, places: Ints, values: pa.Table, timed: bool) -> pa.Table:
    """A segment's columns, but for the streams' names."""
    place = {"time": pa.array(places, TIME)} if timed else {"index": places}
    columns = dict(zip(values.column_names, values.columns, strict=True))
    return pa.table({"serial": serials, "number": numbers} | place | columns)


def places_in(table: pa.Table) -> Ints:
    return np.array(table["time" if "time" in table.column_names else "index"].cast(pa.int64()))


def names_in(table: pa.Table) -> pa.Table:
    """The `serial` and `stream` of each stream, in a segment that was read whole."""
    serials = np.asarray(table["serial"])
    firsts = _firsts(serials)
    names = table["stream"].take(firsts).cast(pa.string())
    return pa.table({"serial": serials[firsts], "stream": names})


def write(folder: Path, table: pa.Table, names: pa.Table, footer: Footer) -> Segment:
    """Durably, and in place of any segment that starts with the same sample. Raises OSError."""
    path, table = folder / f"{footer.first:016}.parquet", _by_serial(table)
    names, counters = _by_serial(names).combine_chunks(), table.column_names[:3]
    with (
        checkpoint.replacing(path) as draft,
        pq.ParquetWriter(
            draft,
            _named(table.slice(0, 0), names).schema,
            use_dictionary=["stream"],
            column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
            write_statistics=counters,
            write_page_checksum=True,
            store_schema=False,
        ) as writer,
    ):
        for start in range(0, len(table), _ROW_GROUP):
            writer.write_table(_named(table.slice(start, _ROW_GROUP), names))
        writer.add_key_value_metadata({_KEY: msgspec.json.encode(footer)})
    return Segment(path, footer, path.stat().st_size)


def cut(whole: Segment, stop: int) -> None:
    """Leaves only its samples before number `stop`, or none if it is damaged. Raises OSError."""
    try:
        table = whole.read()
    except OSError as error:
        log.warning("%s cannot be read, so its samples are left out: %s", whole.path, error)
        whole.path.unlink()
        return
    table = table.filter(np.asarray(table["number"]) < stop)
    places = places_in(table)
    bounds = {"lowest": int(places.min()), "highest": int(places.max())}
    footer = msgspec.structs.replace(whole.footer, stop=stop, **bounds)
    write(whole.path.parent, table.drop_columns("stream"), names_in(table), footer)


def _by_serial(table: pa.Table) -> pa.Table:
    serials, bits = np.asarray(table["serial"]), len(table).bit_length()
    # Sorting keys that end in the row is stable, and several times as fast as a stable `argsort`.
    keys = np.sort(serials << bits | np.arange(len(table)))
    order = pa.array(keys & (1 << bits) - 1)
    columns = [it if it.null_count == len(it) else it.take(order) for it in table.columns[1:]]
    return pa.table([keys >> bits, *columns], schema=table.schema)


def _named(table: pa.Table, names: pa.Table) -> pa.Table:
    serials = np.asarray(table["serial"])
    firsts = _firsts(serials)
    codes = np.arange(len(firsts), dtype=np.int32).repeat(np.diff(firsts, append=len(table)))
    used = names["stream"].chunk(0).take(np.searchsorted(names["serial"], serials[firsts]))
    return table.add_column(0, "stream", pa.DictionaryArray.from_arrays(codes, used))


def _firsts(serials: Ints) -> Ints:
    return np.flatnonzero(np.diff(serials, prepend=-1))
