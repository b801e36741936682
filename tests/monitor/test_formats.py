"""What each release stored opens whole. Never write the files again: add a migration instead."""

import json
import pickle
import shutil
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import kmstream as km
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.monitor import tracker_of
from kmstream.runs.migration import watching_as_before
from tests.monitor.formats import story2
from tests.monitor.formats.playing import play, table_of
from tests.monitor.formats.story import LATE, RULES, START, detectors, events
from tests.oracle import counted
from tests.servers import Client, wait_for

FOLDER = Path(__file__).with_name("formats")
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a lambda's bytecode")


def stored(name):
    return km.Snapshot.loads((FOLDER / f"{name}.json").read_bytes())


@contextmanager
def as_released(monitor):
    """The releases did not watch the second before an empty sample, of which the stories have some.

    That is all that differs in what follows, and the next test says by how much.
    """
    streams = tracker_of(monitor).streams
    with watching_as_before(streams.ledger):
        yield
        with streams.lock:
            streams.flush()


@pytest.mark.parametrize(
    ("name", "story", "pumps"),
    [("fleet-1", events, 3), pytest.param("fleet-2", story2.events, 4, marks=same_python)],
)
@pytest.mark.newest
def test_after_an_upgrade_time_is_watched_across_an_empty_sample(name, story, pumps):
    now, then = (km.Monitor.load(FOLDER / f"{name}.db") for _ in range(2))
    play(now, story(300, 400))
    with as_released(then):
        play(then, story(300, 400))
    for detector in now.detectors:
        new, old = now.trace(detector), then.trace(detector)
        assert new.alarms.at.tolist() == old.alarms.at.tolist()
        assert (new.watched.stop - old.watched.stop).round(6).tolist() == [1] * pumps


@pytest.mark.parametrize(
    "opened",
    [
        lambda: km.Monitor.load(FOLDER / "fleet-1.db"),
        lambda: km.Monitor.load(FOLDER / "fleet-1.db", detectors()),
        lambda: pickle.loads((FOLDER / "fleet-1.pickle").read_bytes()),
    ],
    ids=["with its own detectors", "with detectors given", "pickled"],
)
@pytest.mark.newest
def test_a_checkpoint_carries_on_as_the_release_did(opened):
    monitor = opened()
    assert monitor.snapshot() == stored("fleet-1-before")
    with as_released(monitor):
        play(monitor, [*events(300, 400), *LATE])
    assert monitor.snapshot() == stored("fleet-1-after")
    assert monitor.snapshot(recent=True) == stored("fleet-1-recent")


def test_a_stored_snapshot_adds_to_a_new_one():
    monitor = km.Monitor(detectors(), **RULES)
    play(monitor, events(0, 300))
    total = monitor.snapshot() + stored("fleet-1-before")
    assert total["abs"].false_alarms == 2 * monitor.snapshot()["abs"].false_alarms > 0


def test_a_pickled_wrapper_carries_on_as_the_release_did():
    wrapper = pickle.loads((FOLDER / "monitored-1.pickle").read_bytes())
    for event in events(300, 400):
        if event["stream"] == "pump-0":
            wrapper.update(event["value"], datetime.fromtimestamp(event["time"], UTC))
    wrapper.mark_change(START + 20)
    assert wrapper.snapshot() == stored("monitored-1-after")


@pytest.mark.newest
def test_a_state_folder_replays_its_journal(tmp_path):
    """The daemon was killed with the last third in its journal, and three refused requests."""
    state = shutil.copytree(FOLDER / "daemon-1", tmp_path / "state")
    keys = {f"monitor.{key}": value for key, value in RULES.items()}
    config = load(None, keys | {"listen": "127.0.0.1:0", "state": str(state), "idle": "200y"})
    with Daemon(config, detectors()) as daemon, Client(daemon.url) as client:
        assert daemon.monitor.snapshot() == stored("fleet-1-before")
        body = "\n".join(map(json.dumps, events(290, 300)))
        again = client.post("/v1/events", content=body, headers={"idempotency-key": "290"})
        assert again.json()["repeated"]
        with as_released(daemon.monitor):
            daemon.submit([*events(300, 400), *LATE])
    with Daemon(config, detectors()) as daemon:
        assert daemon.monitor.snapshot() == stored("fleet-1-after")
    assert not list(state.glob("replaced-*"))


@pytest.mark.slow
def test_a_spark_shard_carries_on_as_the_release_did():
    """The two files are the two columns of a shard's value in Spark's state store."""
    pytest.importorskip("pyspark")
    from kmstream.spark import job
    from kmstream.spark.job import Job
    from kmstream.spark.shard import Shard

    layout = job.layout_of(Job(detectors(), 1, RULES), "string")
    job.check_layout((FOLDER / "spark-1-layout.json").read_text(), layout)
    shard = Shard.loads((FOLDER / "spark-1-shard.lz4").read_bytes(), detectors())
    assert shard.report().snapshots[0] == stored("fleet-1-before")
    with as_released(shard._monitor):
        shard.take(table_of([*events(300, 400), *LATE]), (START + 399) * 10**6)
    assert shard.report().snapshots[0] == stored("spark-1-after")  # its waiting end has come


def test_a_small_checkpoint_has_the_runs_worked_out_by_hand():
    monitor = km.Monitor.load(FOLDER / "monitor-1.db")
    assert monitor.snapshot() == stored("snapshot-1")
    # "going" had 0, 9, 0, 0, 3 at seconds 0 to 4, and "over" 0, 0, 0, 9 with a leak from second 2.
    assert monitor.update("going", 3, time=5) == ("chart",)
    monitor.mark_change("going", at=4)
    for snapshot in monitor.snapshot(), monitor.snapshot(recent=True):
        assert counted(snapshot["chart"]) == (
            {(1, True): 1, (3, False): 1, (2, False): 1},
            {(1, True): 2},
        )
        assert snapshot.groups["north"]["chart"].kinds["leak"].mean == 1


def config_for(state, rules, path=None):
    """However old the files grow, no stream goes idle and no kept sample expires."""
    keys = {"listen": "127.0.0.1:0", "state": str(state), "idle": "200y", "samples.age": "200y"}
    return load(path, keys | {f"monitor.{key}": value for key, value in rules.items()})


def check_incidents_and_verdict(monitor):
    leaks = [(f"pump-{n}", START + 100 + 10 * n, "leak", f"INC-{n}") for n in range(3)]
    found = [(one.stream, one.start, one.kind, one.id) for one in monitor.incidents()]
    assert found == [*leaks, ("pump-0", START + 350, None, "INC-9")]
    (cohort,) = tracker_of(monitor).cohorts("pump-1")
    assert [spans.T.tolist() for spans in cohort.reviewed.values()] == [[list(story2.VERDICT)]]


@pytest.mark.parametrize(
    "opened",
    [
        lambda: km.Monitor.load(FOLDER / "fleet-2.db"),
        lambda: km.Monitor.load(FOLDER / "fleet-2.db", story2.detectors()),
        lambda: pickle.loads((FOLDER / "fleet-2.pickle").read_bytes()),
    ],
    ids=["with its own detectors", "with detectors given", "pickled"],
)
@pytest.mark.newest
@same_python
def test_a_checkpoint_of_format_2_carries_on_as_the_release_did(opened):
    monitor = opened()
    assert monitor.snapshot() == stored("fleet-2-before")
    check_incidents_and_verdict(monitor)
    with as_released(monitor):
        play(monitor, [*story2.events(300, 400), *story2.LATE])
    assert monitor.snapshot() == stored("fleet-2-after")
    assert monitor.snapshot(recent=True) == stored("fleet-2-recent")


def test_a_retired_detector_of_format_2_has_its_history_again():
    unbroken = km.Monitor(story2.RETIRED | {"pager": km.External()}, **story2.RULES)
    with as_released(unbroken):
        play(unbroken, story2.events(0, 150))
    scores = km.Monitor.load(FOLDER / "fleet-2.db", story2.RETIRED).snapshot()["retired"]
    assert scores.false_alarms > 0
    play(unbroken, [event for event in story2.events(150, 300) if "incident" in event])
    assert counted(scores) == counted(unbroken.snapshot()["retired"])


def test_a_stored_snapshot_of_format_2_adds_to_a_new_one():
    monitor = km.Monitor(story2.detectors(), **story2.RULES)
    play(monitor, story2.events(0, 300))
    total = monitor.snapshot() + stored("fleet-2-before")
    for name, scores in monitor.snapshot().items():
        assert total[name].false_alarms == 2 * scores.false_alarms > 0


def test_alarms_that_format_2_had_forgotten_stay_counted():
    monitor = km.Monitor.load(FOLDER / "forgetful-2.db")
    assert monitor.snapshot() == stored("forgetful-2-before")
    monitor.mark_incident("pump", 580, 590)
    monitor.update_many("pump", story2.forgetful_samples()[600:])
    assert monitor.snapshot() == stored("forgetful-2-after")


@pytest.mark.newest
def test_a_pickled_wrapper_of_format_2_carries_on_as_the_release_did():
    wrapper = pickle.loads((FOLDER / "monitored-2.pickle").read_bytes())
    for x in story2.forgetful_samples()[600:]:
        wrapper.update(x)
    wrapper.mark_change(580)
    wrapper.mark_recovery(590)
    assert wrapper.snapshot() == stored("monitored-2-after")


@pytest.mark.newest
def test_a_pickled_pool_carries_on_with_its_model_as_the_release_did():
    pool, model = pickle.loads((FOLDER / "pooled-2.pickle").read_bytes())
    story2.teach(pool, model, 600, 1200)
    pool.mark_change(900)
    assert pool.snapshot() == stored("pooled-2-after")


@pytest.mark.newest
@same_python
def test_a_state_folder_of_format_2_replays_its_journal_and_has_its_samples(tmp_path):
    """The daemon was killed with seconds 230 to 300 in its journal alone."""
    state = shutil.copytree(FOLDER / "daemon-2", tmp_path / "state")
    config, templates = config_for(state, story2.RULES), story2.detectors()
    with Daemon(config, templates) as daemon:
        assert daemon.monitor.snapshot() == stored("fleet-2-before")
        check_incidents_and_verdict(daemon.monitor)
        daemon.reconfigure(config, templates | {"twin": templates["limit"]})
        wait_for(lambda: not daemon.backfilling)
        snapshot = daemon.monitor.snapshot()
        assert counted(snapshot["twin"]) == counted(snapshot["limit"])
        daemon.reconfigure(config, templates)
        with as_released(daemon.monitor):
            daemon.submit([*story2.events(300, 400), *story2.LATE])
    with Daemon(config, templates) as daemon:
        assert daemon.monitor.snapshot() == stored("fleet-2-after")
    kept = pq.read_table(state / "samples").sort_by("number")["record"].to_pylist()
    sent = [event["value"] for event in story2.events(0, 400) if "value" in event]
    assert [record and json.loads(record) for record in kept] == sent


def test_a_saved_pick_raises_the_alarms_that_it_did(tmp_path):
    rows = story2.plant()
    with Daemon(config_for(tmp_path, {}, FOLDER / "pick-2.toml")) as daemon:
        samples = zip(rows["pump"].tolist(), rows["flow"], rows["time"], strict=True)
        daemon.submit({"stream": pump, "value": x, "time": time} for pump, x, time in samples)
        (found,), (expected,) = daemon.monitor.snapshot().values(), stored("pick-2-after").values()
    assert counted(found) == counted(expected)


@pytest.mark.slow
@same_python
def test_a_spark_shard_of_format_2_carries_on_as_the_release_did():
    pytest.importorskip("pyspark")
    from kmstream.spark import job
    from kmstream.spark.job import Job
    from kmstream.spark.shard import Shard

    layout = job.layout_of(Job(story2.detectors(), 1, story2.RULES), "string")
    job.check_layout((FOLDER / "spark-2-layout.json").read_text(), layout)
    shard = Shard.loads((FOLDER / "spark-2-shard.lz4").read_bytes(), story2.detectors())
    assert shard.report().snapshots[0] == stored("spark-2-before")
    with as_released(shard._monitor):
        shard.take(table_of(story2.events(300, 400)), (START + 399) * 10**6)
    assert shard.report().snapshots[0] == stored("spark-2-after")


@pytest.mark.newest
def test_a_detector_whose_name_is_now_spelled_otherwise_keeps_its_journal(tmp_path):
    """The daemon was killed with 600 of 1,000 samples, and an incident, in its journal alone."""
    state = shutil.copytree(FOLDER / "specs-1", tmp_path / "state")
    specs = ["river.drift.PageHinkley:threshold=10", "tests.monitor.formats.plain.Above:limit=1.5"]
    keys = {"listen": "127.0.0.1:0", "state": str(state), "idle": "200y", "detectors": specs}
    with Daemon(load(None, keys)) as daemon:
        found = daemon.monitor.snapshot()
    before = stored("specs-1-before")
    river = "PageHinkley(threshold=10)"
    assert counted(found[f"river.drift.{river}"]) == counted(before[river])
    plain = "Above(limit=1.5)"
    assert counted(found[f"tests.monitor.formats.plain.{plain}"]) == counted(before[plain])
