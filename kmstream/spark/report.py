"""What a shard tells the driver. Reports add, so the executors sum them on the way."""

import pickle
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from kmstream.monitor import Snapshot

SCHEMA = "report binary"
EXAMPLES = 10

_FAN_IN = 64


class Report(NamedTuple):
    snapshots: list[Snapshot]  # for all time, and then for the window if there is one
    refused: int  # rows, ever
    reasons: list[str]  # for the first few rows refused in this micro-batch

    def plus(self, other: "Report") -> "Report":
        snapshots = [a + b for a, b in zip(self.snapshots, other.snapshots, strict=True)]
        reasons = (self.reasons + other.reasons)[:EXAMPLES]
        return Report(snapshots, self.refused + other.refused, reasons)

    def column(self) -> dict[str, list[bytes]]:
        return {"report": [pickle.dumps(([it.dumps() for it in self.snapshots], *self[1:]))]}


def total(reports: DataFrame, shards: int) -> Report | None:
    """However many shards there are, the driver gets at most 64 reports."""
    while shards > _FAN_IN:
        shards = -(-shards // _FAN_IN)
        reports = reports.repartition(shards).mapInArrow(_fold, SCHEMA)
    return _sum([row.report for row in reports.collect()])


def _fold(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if report := _sum(data.as_py() for batch in batches for data in batch["report"]):
        yield pa.record_batch(report.column())


def _sum(encoded: Iterable[bytes]) -> Report | None:
    reports = (
        Report([Snapshot.loads(it) for it in snapshots], *rest)
        for snapshots, *rest in map(pickle.loads, encoded)
    )
    first = next(reports, None)
    return first and reduce(Report.plus, reports, first)
