"""A simulated fleet on Spark: scores for its history, then the same scores live.

pip install 'kmstream[spark]'     # and Java 17 or later
python examples/spark_fleet.py
"""

import os
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
from pyspark.sql import SparkSession

import kmstream as km
from kmstream.spark import evaluate, watch

DETECTORS = km.sweep(km.detectors.CUSUM(mean=0, std=1), threshold=[4, 5, 6])
ROWS = "stream long, at long, value double"
LABELS = "stream long, at long, label string"


def write_fleet(folder, streams=500, ticks=1000):
    taken = km.simulate.Fleet(streams, hazard=0.001, seed=0).take(ticks)
    rows = pd.DataFrame({"stream": taken.streams, "value": taken.values})
    rows["at"] = rows.groupby("stream").cumcount()
    labels = pd.DataFrame(taken.labels, columns=["stream", "label", "at"])
    for name, table in {"rows": rows.sample(frac=1, random_state=0), "labels": labels}.items():
        (folder / name).mkdir()
        table.to_parquet(folder / name / "0.parquet", index=False)
    return str(folder / "rows"), str(folder / "labels")


def main(spark, folder):
    rows, labels = write_fleet(folder)

    history = evaluate(
        spark.read.parquet(rows), DETECTORS, labels=spark.read.parquet(labels), shards=4
    )
    print(history)

    live = watch(
        spark.readStream.schema(ROWS).parquet(rows),
        DETECTORS,
        labels=spark.readStream.schema(LABELS).parquet(labels),
        checkpoint=folder / "checkpoint",
        shards=4,
    )
    with km.serve_metrics(live, port=0) as endpoint:
        live.query.processAllAvailable()  # a service would call awaitTermination()
        with urlopen(f"http://127.0.0.1:{endpoint.port}/metrics") as page:
            lines = page.read().decode().splitlines()
    live.query.stop()
    print(*(line for line in lines if line.startswith("kmstream_arl_samples")), sep="\n")
    print("Live and history agree:", live.snapshot() == history)


if __name__ == "__main__":
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.config("spark.sql.shuffle.partitions", 4)
    with tempfile.TemporaryDirectory() as scratch, builder.getOrCreate() as session:
        main(session, Path(scratch))
