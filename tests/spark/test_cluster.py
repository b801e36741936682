"""On two real executors. One session serves all, since starting it is most of the cost."""

import json
import os
import runpy
import signal
import sys
import threading
import time
from datetime import UTC, date, datetime
from pathlib import Path

import cloudpickle
import pytest
from prometheus_client import CollectorRegistry

import kmstream as km
from tests.contract.answers import check
from tests.contract.roads import spark_cluster
from tests.contract.scenarios import scenario_of
from tests.oracle import Loud
from tests.spark.fleets import DETECTORS, LEVELS, fleet, shuffled

pytest.importorskip("pyspark")

import pyspark.cloudpickle
from pyspark.errors import StreamingQueryException

from kmstream.spark import evaluate, watch
from tests.servers import wait_for

pytestmark = pytest.mark.spark

ROOT = Path(__file__).parents[2]
CHUNK = "spark.sql.execution.arrow.maxRecordsPerBatch"
ROWS = "stream string, at long, value double, label string"
ONCE = {"availableNow": True}


@pytest.fixture(scope="module")
def spark(program, tmp_path_factory):
    program("java")
    home = tmp_path_factory.mktemp("spark")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(Path(pyspark.__file__).parent))
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = (
            pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
            .config("spark.executorEnv.PYTHONPATH", str(ROOT))
            .config("spark.ui.enabled", False)
            .config("spark.sql.shuffle.partitions", 2)
            .config("spark.sql.session.timeZone", "Asia/Tokyo")
            .config(CHUNK, 50)  # groups come in chunks
            .config("spark.sql.warehouse.dir", str(home))
            .getOrCreate()
        )
        yield session
        session.stop()


def deliver(folder, rows):
    folder.mkdir(exist_ok=True)
    name = f"{len(list(folder.iterdir()))}.json"
    (folder.parent / name).write_text("\n".join(map(json.dumps, rows)))
    (folder.parent / name).rename(folder / name)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 11])
def test_a_scenario_has_the_scores_that_it_has_by_every_road(spark, seed):
    check(scenario_of(seed), spark_cluster(scenario_of(seed), spark))


def test_history_gives_the_counts_of_one_process(spark):
    detectors = DETECTORS | km.sweep(km.detectors.CUSUM(mean=0, std=1), threshold=[2, 4])
    rows, labels, monitor = fleet(0, streams=60, detectors=detectors)
    snapshot = evaluate(
        spark.createDataFrame(shuffled(rows), "stream string, at int, value float"),
        detectors,
        labels=spark.createDataFrame(shuffled(labels), "stream string, at long, label string"),
        shards=70,
    )
    assert snapshot == monitor.snapshot()
    assert all(scores.false_alarms and scores.detections for scores in snapshot.values())


def test_all_shards_share_the_fleets_clock_whatever_the_type_of_time(spark):
    rules = {"window": 60, "label_delay": 10}
    rows, labels, monitor = fleet(1, timed=True, **rules)
    rows += [{"stream": "late", "at": 1_700_000_150.25, "value": 0.0}]
    monitor.update("late", 0.0, rows[-1]["at"])
    naive = [
        (row["stream"], datetime.fromtimestamp(row["at"], UTC).replace(tzinfo=None), row["value"])
        for row in shuffled(rows)
    ]
    zoned = [
        (row["stream"], datetime.fromtimestamp(row["at"], UTC), row["label"]) for row in labels
    ]
    snapshot = evaluate(
        spark.createDataFrame(naive, "Stream string, time timestamp_ntz, value double"),
        DETECTORS,
        labels=spark.createDataFrame(zoned, "stream string, at timestamp, label string"),
        shards=4,
        recent=True,
        clock="time",
        max_gap=5,
        **rules,
    )
    assert snapshot == monitor.snapshot(recent=True)
    assert snapshot["a"].false_alarms


def test_dates_and_vectors(spark):
    rows = [(7, date(1969, 12, 29 + day), [day, 1]) for day in range(3)]
    frame = spark.createDataFrame(rows, "stream int, at date, value array<int>")
    detectors = {"sum": km.Threshold(sum, threshold=2.5)}
    scores = evaluate(frame, detectors, shards=1, clock="time", max_gap="2d")["sum"]
    assert scores.false_alarms == 1
    assert scores.arl.mean == pytest.approx(2 * 86400, rel=1e-3)


def test_the_example_finds_the_exact_arl(spark, tmp_path, capsys):
    spark.conf.unset(CHUNK)
    try:
        runpy.run_path(str(ROOT / "examples" / "spark_fleet.py"))["main"](spark, tmp_path)
    finally:
        spark.conf.set(CHUNK, 50)
    printed = capsys.readouterr().out
    assert "Live and history agree: True" in printed
    arl = float(printed.partition('{detector="CUSUM(threshold=4)"}')[2].split()[0])
    assert arl == pytest.approx(335.368 / 2, rel=0.1)  # R's spc for one side; this chart has two


def test_history_with_bad_rows_is_refused(spark):
    rows = [(1, 0.0, 1.0), (1, 1.5, 1.0), (1, float("nan"), 1.0), (1, 1e30, 1.0), (1, -1.0, 1.0)]
    with pytest.raises(
        ValueError, match=r"4 of the rows .* stream 1: a sample needs a whole index"
    ):
        evaluate(
            spark.createDataFrame(rows, "stream int, at double, value double"), DETECTORS, shards=1
        )


@pytest.mark.parametrize(
    ("schema", "arguments", "cause"),
    [
        ("stream string, value double", {}, "no column named at or index"),
        ("stream string, at timestamp, value double", {}, 'times need clock="time"'),
        ("stream string, at long, value string", {}, "value must be a number"),
        ("stream string, at long, value double, label boolean", {}, "label must be text"),
        (ROWS, {"window": 100}, 'window needs clock="time"'),
        (ROWS, {"shards": 0}, "shards must be from 1"),
        ("stream array<string>, at long, value double", {}, "a label names one stream"),
    ],
)
def test_mistakes_are_refused_before_any_work(spark, schema, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        evaluate(spark.createDataFrame([], schema), DETECTORS, **arguments)


def test_a_detector_that_cannot_be_stored_is_refused(spark, tmp_path):
    def locked():
        detector = Loud()
        detector.lock = threading.Lock()
        return detector

    rows = spark.readStream.schema(ROWS).json(str(tmp_path))
    with pytest.raises(TypeError, match="cannot store 'locked'"):
        watch(rows, DETECTORS | {"locked": locked}, checkpoint=tmp_path / "state")


class Stalls(Loud):
    """While `trap` exists, it writes its process's id there at a sample of 8, and hangs."""

    def __init__(self, trap):
        super().__init__()
        self.trap = trap

    def update(self, x):
        if x == 8 and Path(self.trap).exists():
            Path(self.trap).write_text(str(os.getpid()))
            while Path(self.trap).exists():
                time.sleep(0.1)
        super().update(x)


def test_a_query_killed_in_mid_batch_carries_on_with_the_same_counts(spark, tmp_path):
    trap, folder = tmp_path / "trap", tmp_path / "rows"
    for pickler in cloudpickle, pyspark.cloudpickle:  # executors cannot import this module
        pickler.register_pickle_by_value(sys.modules[__name__])
    detectors = DETECTORS | LEVELS | {"stalls": Stalls(str(trap))}
    rows, labels, monitor = fleet(2, streams=30, detectors=detectors)
    last = {"stream": "s1", "at": 60, "value": 8.0}
    monitor.update("s1", 8.0)

    def start(detectors=detectors, shards=6, **more):
        source = spark.readStream.schema(ROWS).json(str(folder))
        return watch(source, detectors, checkpoint=tmp_path / "state", shards=shards, **more)

    deliver(folder, shuffled(rows[:700]))
    live = start()
    live.query.processAllAvailable()
    before = live.snapshot()
    trap.touch()
    deliver(folder, shuffled([*rows[700:], last]))
    wait_for(trap.read_text, 120)
    os.kill(int(trap.read_text()), signal.SIGKILL)
    live.query.stop()
    trap.unlink()
    commits = tmp_path / "state" / "commits"
    assert [path.name for path in commits.glob("[0-9]*")] == ["0"]
    assert live.snapshot() == before

    with pytest.raises(ValueError, match="settle was 0 and is now 3; shards was 6 and is now 7"):
        start(shards=7, settle=3)

    deliver(folder, [*shuffled(labels), {"stream": "s1", "at": 3, "label": "oops"}])
    live = start(trigger=ONCE)
    live.query.awaitTermination()
    assert live.snapshot() == monitor.snapshot()

    # With no new row at all, and one detector set differently under its old name.
    live = start(detectors | {"b": Loud(0)}, trigger=ONCE)
    live.query.awaitTermination()
    registry = CollectorRegistry()
    registry.register(km.Collector(live))
    registry.register(live)
    arl = registry.get_sample_value("kmstream_arl_samples", {"detector": "a"})
    assert arl == monitor.snapshot()["a"].arl.mean
    assert live.snapshot()["b"].false_alarms == 0 < monitor.snapshot()["b"].false_alarms
    assert registry.get_sample_value("kmstream_spark_refused_rows_total") == 1


def test_live_times_with_labels_apart_after_a_failed_and_an_empty_start(spark, tmp_path, caplog):
    def start():
        reader = spark.readStream.option("mode", "FAILFAST")
        return watch(
            reader.schema("stream string, at double, value double").json(str(tmp_path / "rows")),
            DETECTORS,
            labels=reader.schema("stream string, at long, label string").json(str(tmp_path / "l")),
            checkpoint=tmp_path / "state",
            shards=4,
            clock="time",
            max_gap=5,
            window=60,
        )

    (tmp_path / "l").mkdir()
    deliver(tmp_path / "rows", [{"stream": "s2", "at": "noon"}])
    live = start()
    with pytest.raises(StreamingQueryException):
        live.query.awaitTermination()
    with pytest.raises(StreamingQueryException):
        live.snapshot()

    (tmp_path / "rows" / "0.json").write_text("\n")
    live = start()
    live.query.processAllAvailable()
    live.query.stop()
    assert live.snapshot().samples == 0

    rows, labels, monitor = fleet(3, timed=True, window=60)
    future = {"stream": "s1", "at": 7_000_000_000, "value": 0.0}
    deliver(tmp_path / "l", labels)
    deliver(tmp_path / "rows", shuffled([*rows, future]))
    live = start()
    live.query.processAllAvailable()
    deliver(tmp_path / "rows", [{"stream": "s2", "at": 1_700_000_150, "value": 1.0}])
    monitor.update("s2", 1.0, 1_700_000_150)  # which moves the other shards' windows too
    live.query.processAllAvailable()
    live.query.stop()
    assert live.snapshot() == monitor.snapshot()
    assert live.snapshot(recent=True) == monitor.snapshot(recent=True)
    assert live.refused == 1
    assert "at most 5 minutes ahead" in caplog.text
