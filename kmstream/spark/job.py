"""The two jobs: `evaluate` for history, and `watch` for Structured Streaming.

A live job keeps each shard as a value in Spark's state store, beside the *layout* that it was made
with: the settings, the number of shards and the type of the streams' names.
"""

import dataclasses
import json
import logging
import operator
import pickle
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike, fspath
from typing import Any, Unpack

import cloudpickle
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, is_remote
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from kmstream.detectors.templates import Template, is_factory
from kmstream.monitor import Monitor, Settings, Snapshot
from kmstream.runs.settings import RuleKeywords
from kmstream.spark import frames
from kmstream.spark.shard import Shard

SHARDS = 64
MAX_SHARDS = 2**16
FORMAT = 1

_STATE = "layout string, shard binary"
_NOTHING_STORED = ("STDS_OFFSET_LOG_UNAVAILABLE", "STDS_COMMITTED_BATCH_UNAVAILABLE")

log = logging.getLogger("kmstream")


class Job:
    """The checked arguments of a job. They go to the executors, so they hold no DataFrame."""

    def __init__(self, detectors: Mapping[str, Template], shards: int, rules: RuleKeywords) -> None:
        monitor = Monitor(detectors, **rules)
        self.settings, self.detectors = monitor.settings, dict(monitor.detectors)
        self.shards = operator.index(shards)
        self._rules = rules
        if not 1 <= shards <= MAX_SHARDS:
            raise ValueError(f"shards must be from 1 to {MAX_SHARDS:,}, not {shards}")
        if self.settings.window and not self.settings.timed:
            raise ValueError(
                'on Spark, window needs clock="time": samples of different streams have no order'
            )

    def new_shard(self) -> Shard:
        return Shard(Monitor(self.detectors, **self._rules))


def evaluate(
    rows: DataFrame,
    detectors: Mapping[str, Template],
    *,
    labels: DataFrame | None = None,
    shards: int = SHARDS,
    recent: bool = False,
    **rules: Unpack[RuleKeywords],
) -> Snapshot:
    """Runs each detector on each stream of a static DataFrame, whose rows may be in any order.

    `rows` has the columns `stream`, `at` (an index, or a time) and `value`. Labels are rows too,
    there or in `labels`: `stream`, `at` and `label`, which is "change", "recovery", "withdraw" or
    "end"; or "alarm", "raise" or "clear", of the `External` that the column `detector` names.
    `rules` are the keywords of `Monitor`; `recent` asks for the last `window` only.
    One shard's rows must fit in a worker's memory. A row that cannot be used raises ValueError.
    """
    job = Job(detectors, shards, rules)
    if rows.isStreaming:
        raise ValueError("evaluate takes a static DataFrame; for a streaming one, use watch")
    if recent and not job.settings.window:
        raise ValueError("recent estimates need window=")

    def run(group: pa.Table) -> pa.Table:
        shard = job.new_shard()
        shard_rows = frames.unpack(parcel.as_buffer() for parcel in group["parcel"].drop_null())
        shard.take(shard_rows, pc.max(group["latest"]).as_py(), final=True)
        return pa.table(shard.report().column())

    packed = frames.packed(frames.events(rows, labels, job.settings.timed), shards)
    reports = packed.groupBy("shard").applyInArrow(run, frames.REPORT_SCHEMA)
    total = frames.total(reports, shards) or job.new_shard().report()
    if total.refused:
        raise ValueError(f"{total.refused:,} of the rows cannot be used; {total.reasons[0]}")
    return total.snapshots[recent]


class Live:
    """A running query and the whole fleet's scores as of its last micro-batch.

    `Collector` and `serve_metrics` take it in place of a monitor. It is also a Prometheus
    collector of its own health.
    """

    query: StreamingQuery

    def __init__(self, job: Job, stored: frames.Report | None) -> None:
        self.settings, self._shards = job.settings, job.shards
        self._report = stored or job.new_shard().report()

    @property
    def refused(self) -> int:
        """How many rows could not be used. Some of each micro-batch's are logged, with reasons."""
        return self._report.refused

    def snapshot(self, recent: bool = False) -> Snapshot:
        """Raises if the query has failed, so that stale scores do not pass for current ones."""
        if recent and not self.settings.window:
            raise ValueError("recent estimates need window=")
        if error := self.query.exception():
            raise error
        return self._report.snapshots[recent]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("kmstream_spark_up", "1 while the query runs.", self.query.isActive)
        yield CounterMetricFamily(
            "kmstream_spark_refused_rows", "Rows that could not be used.", self.refused
        )

    def _publish(self, reports: DataFrame, batch: int) -> None:
        # Every shard reports in every micro-batch that has rows, so one that is run again after
        # a failure replaces the scores and adds nothing twice.
        if total := frames.total(reports, self._shards):
            if refused := total.refused - self.refused:
                log.warning("batch %d: refused %d rows: %r", batch, refused, total.reasons)
            self._report = total


def watch(
    rows: DataFrame,
    detectors: Mapping[str, Template],
    *,
    checkpoint: str | PathLike[str],
    labels: DataFrame | None = None,
    shards: int = SHARDS,
    trigger: Mapping[str, Any] | None = None,
    **rules: Unpack[RuleKeywords],
) -> Live:
    """Starts a query on a streaming DataFrame, or carries on from `checkpoint`, which you trust.

    The arguments are those of `evaluate`; `trigger` has the keywords of Spark's own, such as
    {"processingTime": "1 minute"}. A row that cannot be used is counted, logged and passed over.
    """
    job = Job(detectors, shards, rules)
    if not rows.isStreaming:
        raise ValueError("watch takes a streaming DataFrame; for a static one, use evaluate")
    if is_remote():  # foreachBatch would run on the server, and the scores would stay there.
        raise ValueError("watch must run in the driver, not through Spark Connect")
    _require_storable(job.detectors)
    events = frames.events(rows, labels, job.settings.timed)
    layout = layout_of(job, events.schema["stream"].dataType.simpleString())

    def run(_: object, chunks: Iterable[pd.DataFrame], state: GroupState) -> Iterator[pd.DataFrame]:
        if state.exists:
            check_layout(state.get[0], layout)
        shard = Shard.loads(state.get[1], job.detectors) if state.exists else job.new_shard()
        group = pd.concat(chunks)
        shard.take(frames.unpack(group["parcel"].dropna()), int(group["latest"].max()))
        report = shard.report()
        state.update((json.dumps(layout), shard.dumps()))
        yield pd.DataFrame(report.column())

    live = Live(job, _stored_report(rows.sparkSession, fspath(checkpoint), job, layout))
    reports = (
        frames.packed(events, shards)
        .groupBy("shard")
        .applyInPandasWithState(
            run, frames.REPORT_SCHEMA, _STATE, "update", GroupStateTimeout.NoTimeout
        )
    )
    writer = reports.writeStream.outputMode("update").foreachBatch(live._publish)
    writer = writer.trigger(**trigger) if trigger else writer
    live.query = writer.option("checkpointLocation", fspath(checkpoint)).start()
    return live


def _require_storable(detectors: Mapping[str, Template]) -> None:
    """A detector that cannot be pickled would start afresh in every micro-batch."""
    for name, template in detectors.items():
        try:
            cloudpickle.dumps(template() if is_factory(template) else template)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(f"Spark cannot store {name!r}, which cannot be pickled") from error


def _stored_report(
    spark: SparkSession, checkpoint: str, job: Job, layout: dict[str, object]
) -> frames.Report | None:
    """The scores as of the last committed micro-batch, since new rows may be long in coming."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for data in (data for batch in batches for data in batch["shard"]):
            yield pa.record_batch(Shard.loads(data.as_py(), job.detectors).report().column())

    try:
        states = spark.read.format("statestore").load(checkpoint).select("value.groupState.*")
    except PySparkException as error:
        if error.getCondition() in _NOTHING_STORED:
            return None
        raise
    for row in states.select("layout").head(1):
        check_layout(row.layout, layout)
    return frames.total(states.mapInArrow(run, frames.REPORT_SCHEMA), job.shards)


def layout_of(job: Job, stream_type: str) -> dict[str, object]:
    """What a stored shard must have been made with."""
    layout = dataclasses.asdict(job.settings) | {"format": FORMAT, "shards": job.shards}
    return layout | {"the type of stream": stream_type}


def check_layout(stored: str, layout: dict[str, object]) -> None:
    # A setting that is newer than the stored layout had its default.
    old = dataclasses.asdict(Settings()) | json.loads(stored)
    faults = [
        f"{name} was {old[name]!r} and is now {new!r}"
        for name, new in layout.items()
        if old[name] != new
    ]
    if faults:
        raise ValueError(f"the checkpoint does not fit: {'; '.join(faults)}. Use a new checkpoint")
