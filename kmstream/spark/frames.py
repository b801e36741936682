"""The DataFrames that carry rows to the shards, and the shards' reports back to the driver.

A user's rows first get the columns that a shard reads. No row can make those expressions fail.

    stream   a long or text
    at       a long: an index, or epoch microseconds; UNREADABLE if it was given but is neither
    value, label, kind, detector, group, sequence   only where the user's DataFrames have them

Rows then cross the shuffle in *parcels*: Arrow tables as bytes, each for one shard. That spares
Spark from sorting rows, and lets each partition tell every shard the latest time that it has seen.
So every shard runs in every micro-batch, and all share one clock.
"""

import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from kmstream.monitor import Snapshot
from kmstream.runs import clock

UNREADABLE = -(2**63)
REPORT_SCHEMA = "report binary"
EXAMPLES = 10  # reasons for refused rows that a report holds
ONE_STREAM = (
    "a label names one stream, since no shard sees the others' alarms. Give each stream a row, "
    "or use kmstream.evaluate to count an incident on several streams as one"
)

_MAX_INDEX = 10**12  # This keeps a fleet's count of missing samples within 64 bits.
_FUTURE = 300 * 10**6  # A live sample further ahead than this would drag the fleet's clock along.
_PACK_BYTES = 2**25  # Rows are gathered up to this size before they are split, for large parcels.
_FAN_IN = 64


def events(rows: DataFrame, labels: DataFrame | None, timed: bool) -> DataFrame:
    """The user's samples and labels as one DataFrame, with the columns that a shard reads."""
    samples = _select(rows, timed, "value")
    if timed and rows.isStreaming:
        ahead = sql.col("at") > sql.unix_micros(sql.current_timestamp()) + _FUTURE
        if "label" in samples.columns:
            ahead &= sql.col("label").isNull() | sql.col("value").isNotNull()
        samples = samples.withColumn("at", sql.when(ahead, UNREADABLE).otherwise(sql.col("at")))
    if labels is None:
        return samples
    if labels.isStreaming != rows.isStreaming:
        raise ValueError("Spark cannot join a streaming DataFrame to a static one: give two alike")
    label_rows = _select(labels, timed, "label")
    if label_rows.schema["stream"].dataType != samples.schema["stream"].dataType:
        raise TypeError("stream is text in one DataFrame and a number in the other")
    return samples.unionByName(label_rows, allowMissingColumns=True)


def _select(frame: DataFrame, timed: bool, needed: str) -> DataFrame:
    """`needed` is the column that this frame is for: "value" or "label"."""
    fields = {field.name.lower(): field for field in frame.schema}
    clock_column = "time" if timed else "index"
    places = [name for name in ("at", clock_column) if name in fields]
    missing = [name for name in ("stream", needed) if name not in fields]
    if not places:
        missing.append(f"at or {clock_column}")
    if missing:
        raise ValueError(f"there is no column named {missing[0]}, only {', '.join(frame.columns)}")
    at = [_at(fields[name], timed) for name in places]
    columns = {"stream": _stream(fields["stream"]), "at": sql.coalesce(*at)}
    if needed == "value":
        columns["value"] = _value(fields["value"])
    if "label" in fields:
        text = _column(fields["label"], "text such as 'change'", types.StringType).cast("string")
        text = sql.lower(sql.trim(text))
        if needed == "value":  # A row with a blank label is just a sample.
            columns["label"] = sql.nullif(text, sql.lit(""))
        else:  # A missing label is a mistake here. The shard refuses a blank one.
            columns["label"] = sql.ifnull(text, sql.lit(""))
    for name in ("kind", "detector", "group"):
        if name in fields:
            columns[name] = sql.nullif(sql.col(fields[name].name).cast("string"), sql.lit(""))
    if "sequence" in fields:
        columns["sequence"] = _column(fields["sequence"], "whole", types.IntegralType).cast("long")
    return frame.select(*(column.alias(name) for name, column in columns.items()))


def _column(field: types.StructField, wanted: str, *accepted: type) -> Column:
    if not isinstance(field.dataType, (*accepted, types.NullType)):
        given = field.dataType.simpleString()
        raise TypeError(f"the column {field.name} must be {wanted}, not {given}")
    return sql.col(field.name)


def _stream(field: types.StructField) -> Column:
    if isinstance(field.dataType, types.ArrayType):
        raise TypeError(f"the column {field.name} holds lists; {ONE_STREAM}")
    column = _column(field, "text or a whole number", types.StringType, types.IntegralType)
    return column.cast("long" if isinstance(field.dataType, types.IntegralType) else "string")


def _value(field: types.StructField) -> Column:
    kind, numbers = field.dataType, (types.NumericType, types.BooleanType)
    if isinstance(kind, types.ArrayType) and isinstance(kind.elementType, numbers):
        return sql.col(field.name).cast("array<double>")
    if isinstance(kind, types.StructType | types.MapType):
        return sql.col(field.name)
    return _column(field, "a number, an array of them, a struct or a map", *numbers).cast("double")


def _at(field: types.StructField, timed: bool) -> Column:
    if timed:
        given, at = sql.col(field.name), _microseconds(field)
        is_sound = at.between(clock.EARLIEST * 10**6 + 1, clock.LATEST * 10**6 - 1)
    else:
        given = _column(field, 'a sample index (times need clock="time")', types.NumericType)
        at = given.try_cast("long")
        is_sound = at.between(0, _MAX_INDEX) & (at == given)
    return sql.when(is_sound, at).when(given.isNotNull(), UNREADABLE)


def _microseconds(field: types.StructField) -> Column:
    column = sql.col(field.name)
    match field.dataType:
        case types.TimestampType():
            return sql.unix_micros(column)
        case types.TimestampNTZType() | types.DateType():  # in UTC, whatever the session's zone
            naive = column.try_cast("timestamp_ntz")
            days = sql.unix_date(naive.cast("date")).cast("long")
            minutes = (days * 24 + sql.hour(naive)) * 60 + sql.minute(naive)
            return minutes * 60_000_000 + (sql.extract(sql.lit("s"), naive) * 10**6).cast("long")
    seconds = _column(field, "a timestamp or epoch seconds", types.NumericType).cast("double")
    return sql.rint(seconds * 1e6).try_cast("long")


def packed(events: DataFrame, shards: int) -> DataFrame:
    """Hashes the streams into shards, and packs each shard's rows into parcels."""
    shard = sql.pmod(sql.xxhash64("stream"), sql.lit(shards)).cast("int")
    return events.withColumn("shard", shard).mapInArrow(
        partial(_pack, shards), "shard int, latest long, parcel binary"
    )


def unpack(parcels: Iterable[bytes | None]) -> pa.Table | None:
    tables = [pa.ipc.open_stream(parcel).read_all() for parcel in parcels if parcel]
    return pa.concat_tables(tables).combine_chunks() if tables else None


def is_sample(rows: pa.Table) -> pa.ChunkedArray:
    """A row with a label is also a sample if it has a value."""
    return pc.or_(rows["label"].is_null(), rows["value"].is_valid())


def _pack(shards: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    gathered, size = [], 0
    for batch in batches:
        gathered.append(batch)
        size += batch.nbytes
        if size >= _PACK_BYTES:
            yield _split(pa.Table.from_batches(gathered), shards)
            gathered, size = [], 0
    if size:
        yield _split(pa.Table.from_batches(gathered), shards)


def _split(rows: pa.Table, shards: int) -> pa.RecordBatch:
    """A row for every shard, with the latest sample's place, and a parcel if it has rows here."""
    samples = rows.select(["at"])
    if "label" in rows.column_names:
        samples = samples.filter(is_sample(rows))
    latest = pc.max(samples["at"]).as_py()
    numbers = rows["shard"].to_numpy().astype(np.uint16)  # numpy sorts these in linear time.
    sizes = np.bincount(numbers, minlength=shards)
    rows = rows.drop_columns("shard").take(numbers.argsort(kind="stable"))
    parcels = [
        _parcel(rows.slice(stop - size, size)) if size else None
        for stop, size in zip(sizes.cumsum().tolist(), sizes.tolist(), strict=True)
    ]
    return pa.record_batch(
        {
            "shard": np.arange(shards, dtype=np.int32),
            "latest": np.full(shards, UNREADABLE if latest is None else latest),
            "parcel": pa.array(parcels, pa.binary()),
        }
    )


def _parcel(rows: pa.Table) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


class Report(NamedTuple):
    """What a shard tells the driver."""

    snapshots: list[Snapshot]  # for all time, and then for the window if there is one
    refused: int  # rows, since the query first started
    reasons: list[str]  # for the first few rows refused in this micro-batch

    def plus(self, other: "Report") -> "Report":
        snapshots = [
            left + right for left, right in zip(self.snapshots, other.snapshots, strict=True)
        ]
        reasons = (self.reasons + other.reasons)[:EXAMPLES]
        return Report(snapshots, self.refused + other.refused, reasons)

    def column(self) -> dict[str, list[bytes]]:
        snapshots = [snapshot.dumps() for snapshot in self.snapshots]
        return {"report": [pickle.dumps((snapshots, self.refused, self.reasons))]}


def total(reports: DataFrame, shards: int) -> Report | None:
    """The executors add reports up on the way, so that the driver gets at most `_FAN_IN`."""
    while shards > _FAN_IN:
        shards = -(-shards // _FAN_IN)
        reports = reports.repartition(shards).mapInArrow(_fold, REPORT_SCHEMA)
    return _sum([row.report for row in reports.collect()])


def _fold(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if report := _sum(data.as_py() for batch in batches for data in batch["report"]):
        yield pa.record_batch(report.column())


def _sum(encoded: Iterable[bytes]) -> Report | None:
    summed = None
    for snapshots, refused, reasons in map(pickle.loads, encoded):
        report = Report(list(map(Snapshot.loads, snapshots)), refused, reasons)
        summed = report if summed is None else summed.plus(report)
    return summed
