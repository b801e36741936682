"""kmstream on two Spark executors, against one process and against river run key by key.

Start-up aside: each job runs once on a small input first. Needs Java 17 or later.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
from river import drift
from timing import race, report, show

import kmstream as km
from kmstream.spark import evaluate, watch

SWEEP = {"threshold": [10, 20, 40, 80], "delta": [0.005, 0.05, 0.1, 0.25]}
OURS, RIVERS = km.sweep(km.detectors.PageHinkley(), **SWEEP), km.sweep(drift.PageHinkley(), **SWEEP)
CORES = 2


def session():
    os.environ.update(
        SPARK_HOME=str(Path(pyspark.__file__).parent),
        SPARK_SCALA_VERSION="2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
    )
    spark = (
        pyspark.sql.SparkSession.builder.master(f"local-cluster[{CORES},1,2048]")
        .config("spark.executor.memory", "2g")
        .config("spark.ui.enabled", False)
        .config("spark.ui.showConsoleProgress", False)
        .config("spark.sql.shuffle.partitions", 2 * CORES)
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def write(folder, streams, start, stop):
    """Interleaved samples, in a file for each core. The files appear together."""
    folder.mkdir(exist_ok=True)
    at, stream = np.divmod(np.arange(start * streams, stop * streams), streams)
    values = np.random.default_rng(start).normal(size=len(at))
    table, size = pa.table({"stream": stream, "at": at, "value": values}), len(at) // CORES
    for part in range(CORES):
        pq.write_table(table.slice(part * size, size), folder / f"{start}-{part}.parquet")
    return str(folder)


def key_by_key(rows):
    """The usual job: a group for each stream. It only counts alarms, and estimates nothing."""

    def run(group):
        values, alarms = group.sort_by("at")["value"].to_pylist(), 0
        for template in RIVERS.values():
            detector = template.clone()
            for x in values:
                detector.update(x)
                alarms += detector.drift_detected
        return pa.table({"alarms": [alarms]})

    counts = rows.groupBy("stream").applyInArrow(run, "alarms long")
    return counts.groupBy().sum().first()[0]


def one_process(folder):
    monitor = km.Monitor(OURS)
    for file in sorted(Path(folder).glob("*.parquet")):
        table = pq.read_table(file)
        monitor.update_many(table["stream"].to_numpy(), table["value"].to_numpy())
    return monitor.snapshot()


def history(spark, folder, streams=2000, length=2500):
    small = spark.read.parquet(write(folder / "small", 100, 0, 2000))
    key_by_key(small), evaluate(small, OURS), one_process(folder / "small")
    large = write(folder / "large", streams, 0, length)
    rows, found, count = spark.read.parquet(large), {}, streams * length
    ours, alone = race(
        lambda: lambda: found.update(ours=evaluate(rows, OURS)),
        lambda: lambda: found.update(alone=one_process(large)),
        rounds=7,  # the JVM goes on compiling through the first few
    )
    (peer,) = race(lambda: lambda: found.update(peer=key_by_key(rows)), rounds=1)
    assert found["ours"] == found["alone"]
    assert found["peer"] == sum(scores.false_alarms for scores in found["ours"].values())
    print(f"{streams:,} streams of {length:,} samples, {len(OURS)} Page-Hinkley settings")
    print(f"samples a second: {count / ours:,.0f} on Spark, {count / alone:,.0f} in one process")
    report("evaluate, against one process", ours, alone)
    report("evaluate, against river key by key on Spark", ours, peer, at_least=10)


def live(spark, folder, streams=200_000, shards=8, few=1, many=31):
    """Two sizes of micro-batch tell what a stream costs from what a sample costs."""

    def micro_batch(start, size):
        write(folder / "next", streams, start, start + size)
        for file in (folder / "next").iterdir():
            file.rename(folder / "live" / file.name)
        started = time.perf_counter()
        fleet.query.processAllAvailable()
        assert fleet.snapshot().samples == streams * (start + size)
        return time.perf_counter() - started

    (folder / "live").mkdir()
    rows = spark.readStream.schema("stream long, at long, value double").parquet(
        str(folder / "live")
    )
    fleet = watch(rows, OURS, checkpoint=folder / "checkpoint", shards=shards)
    times, start = {few: [], many: []}, 0
    for size in [many, few] * 4:
        times[size].append(micro_batch(start, size))
        start += size
    fleet.query.stop()
    short, long = min(times[few]), min(times[many][1:])
    sample = (long - short) / (many - few) / streams * CORES
    state = spark.read.format("statestore").load(str(folder / "checkpoint"))
    size = state.selectExpr("sum(length(value.groupState.shard))").first()[0]
    print(f"watch, {streams:,} streams in {shards} shards:")
    print(f"  a micro-batch of {few} sample a stream: {show(short)}; of {many}: {show(long)}")
    print(f"  one core's time for a sample: {show(sample)}")
    print(f"  and for a stream in each micro-batch: {show(short / streams * CORES - few * sample)}")
    print(f"  state after {start} samples: {size / streams:,.0f} bytes a stream")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, session() as spark:
        history(spark, Path(scratch))
        live(spark, Path(scratch))
