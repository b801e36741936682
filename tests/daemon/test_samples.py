"""The kept samples: what is on disk, what the page reads, and their bounds."""

import errno
import shutil
import signal
import time
from contextlib import nullcontext

import duckdb
import numpy as np
import pandas as pd
import pytest

from kmstream import Monitor, Threshold, checkpoint, evaluate
from kmstream.daemon import Daemon
from kmstream.daemon.store.folder import DaemonError, StateFolder
from kmstream.daemon.store.room import SegmentFiles
from kmstream.detectors import Limit
from kmstream.monitor import tracker_of
from tests.servers import wait_for

ANY_SAMPLE = {"never": Threshold(lambda x: 0, 1)}


def numbers(stream, start, stop):
    return [{"stream": stream, "value": n / 2} for n in range(start, stop)]


def noise(count):
    return [{"stream": "a", "value": x} for x in np.random.default_rng(0).normal(size=count)]


def on_disk(folder):
    return pd.read_parquet(folder / "samples").sort_values("number")


def test_pandas_and_duckdb_read_them_through_restarts(configure, folder):
    for start in (0, 3):
        with Daemon(configure()) as daemon:
            daemon.submit(numbers("a", start, start + 3) + numbers("b", start, start + 3))
    frame = on_disk(folder)
    assert frame["stream"].tolist() == list("aaabbbaaabbb")
    assert (frame["value"] == frame["index"] / 2).all()
    assert duckdb.sql(f"SELECT sum(value) FROM '{folder}/samples/*.parquet'").fetchall() == [(15,)]
    assert len(list((folder / "samples").iterdir())) == 1  # small segments are joined


def test_a_stream_is_read_from_disk_and_memory_alike(configure):
    with Daemon(configure()) as daemon:
        daemon.submit([*numbers("a", 0, 9), {"stream": "a", "end": True}, *numbers("a", 10, 14)])
    with Daemon(configure()) as daemon:
        daemon.submit([*numbers("b", 0, 9), {"stream": "a", "value": None}, *numbers("a", 15, 19)])
        at, values = daemon.samples.read("a", 2, 6)
        assert at.tolist() == [2, 3, 4, 5, 6]
        np.testing.assert_equal(values, {"value": np.array([6, 6.5, np.nan, 7.5, 8])})
        assert len(daemon.samples.read("c", 0, 9)[0]) == 0


def test_vectors_and_records_keep_their_parts_and_times(configure):
    config, now = configure(monitor__clock="time", monitor__max_gap=9), int(time.time()) - 9
    for second in (0, 1):
        with Daemon(config, ANY_SAMPLE) as daemon:
            samples = {"v": [second, 2], "r": {"flow": second, "mode": "auto"}, "n": 3}
            daemon.submit(
                {"stream": k, "value": x, "time": now + second} for k, x in samples.items()
            )
            read = {name: daemon.samples.read(name, 0, np.inf) for name in samples}
    assert read["v"][0].tolist() == [now, now + 1]
    np.testing.assert_equal(read["v"][1], {"1": [0, 1], "2": [2, 2]})
    np.testing.assert_equal(read["r"][1], {"flow": [0, 1]})
    np.testing.assert_equal(read["n"][1], {"value": [3, 3]})


@pytest.mark.slow
def test_a_kill_loses_none_and_repeats_none(spawn, folder):
    for start in range(0, 9000, 3000):
        client = spawn("--set", "samples.bytes=400000")  # so that some are on disk, and some not
        for part in range(start, start + 3000, 500):
            client.send_events(*numbers("a", part, part + 500)).raise_for_status()
        client.process.send_signal(signal.SIGKILL)
        client.process.wait()
    spawn()
    wait_for(lambda: tracker_of(Monitor.load(folder / "checkpoint.db")).sample_count == 9000)
    assert on_disk(folder)["value"].tolist() == [n / 2 for n in range(9000)]


@pytest.mark.slow
def test_they_are_bounded_by_disk_and_by_age(configure, folder):
    with Daemon(configure(samples__bytes=100_000)) as daemon:
        for _ in range(40):
            daemon.submit(noise(1000))
    assert 80_000 < sum(file.stat().st_size for file in (folder / "samples").iterdir()) <= 100_000
    assert on_disk(folder)["index"].tolist()[-5000:] == list(range(35_000, 40_000))
    with Daemon(configure(samples__age=0.01)):
        wait_for(lambda: not any((folder / "samples").iterdir()))


def test_they_can_be_turned_off(configure, folder):
    with Daemon(configure(samples__age=0)) as daemon:
        daemon.submit(noise(10))
        assert daemon.samples is None
    assert not (folder / "samples").exists()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EMFILE])
def test_only_a_disk_that_they_fill_costs_old_samples(configure, folder, monkeypatch, code):
    monkeypatch.setattr(SegmentFiles, "daemon_fills_the_disk", lambda _: True)

    def write_if_room(path, parts, write=checkpoint.write):
        if len(list((folder / "samples").iterdir())) > 6:
            raise OSError(code, "no room")
        write(path, parts)

    outcome = nullcontext() if code == errno.ENOSPC else pytest.raises(DaemonError, match="no room")
    with outcome, Daemon(configure(samples__bytes=200_000)) as daemon:
        for _ in range(10):
            daemon.submit(noise(1000))
        monkeypatch.setattr(checkpoint, "write", write_if_room)
    kept = on_disk(folder)["index"].tolist()
    assert kept == list(range(kept[0], 10_000))
    assert kept[0] >= 4000 if code == errno.ENOSPC else kept[0] == 0


def test_a_damaged_segment_costs_only_its_own_samples(configure, folder):
    config = configure(samples__bytes=200_000)
    with Daemon(config) as daemon:
        for _ in range(3):
            daemon.submit(noise(1000))
    first, second, _ = sorted((folder / "samples").iterdir())
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:2000] + b"damage" + second.read_bytes()[2006:])
    with Daemon(config) as daemon:
        assert daemon.samples.read("a", 0, 9999)[0].tolist() == list(range(2000, 3000))


def test_on_a_small_disk_the_checkpoint_comes_before_the_journal_fills_it(serving, monkeypatch):
    monkeypatch.setattr(StateFolder, "free", 100_000)
    with serving(checkpoint_every="1h", samples__age=0) as client:
        before = client.health("checkpoint_bytes")
        client.daemon.submit({"stream": f"pump-{n}", "value": n} for n in range(10_000))
        wait_for(lambda: client.health("checkpoint_bytes") > before)


def test_old_samples_go_before_a_checkpoint_would_fail(configure, folder, monkeypatch):
    monkeypatch.setattr(SegmentFiles, "daemon_fills_the_disk", lambda _: True)
    with Daemon(configure(samples__bytes=200_000)) as daemon:
        for _ in range(10):
            daemon.submit(noise(1000))
        needed = 2 * (folder / "checkpoint.db").stat().st_size
        monkeypatch.setattr(StateFolder, "free", needed - 1)
    assert on_disk(folder)["index"].tolist() == list(range(1000, 10_000))


class Backups:
    """Runs a daemon on a value a sample, and copies and restores its checkpoint as the docs say."""

    def __init__(self, config):
        self.config, self.file, self.values = config, config.state / "checkpoint.db", []

    def send(self, count, value):
        with Daemon(self.config) as daemon:
            for start in range(0, count, 1000):
                daemon.submit([{"stream": "a", "value": value}] * min(1000, count - start))
        self.values = self.values + [value] * count
        return self.file.read_bytes(), self.values

    def restore(self, backup):
        data, self.values = backup
        self.file.write_bytes(data)
        with Daemon(self.config, discard_journal=True) as daemon:
            assert daemon.samples.read("a", 0, np.inf)[1]["value"].tolist() == self.values
        assert on_disk(self.config.state)["value"].tolist() == self.values


def test_a_restored_checkpoint_has_its_samples_for_evaluate_and_a_backfill(configure, folder):
    backups, limit = Backups(configure()), {"limit": Limit(high=3)}
    for count, value in (9000, 0), (1, 9), (10_999, 0):
        backup = backups.send(count, value)
    backups.send(1, 9)
    backups.restore(backup)
    backups.send(5, 0)
    evaluated = evaluate(folder, detectors=limit).snapshot
    with Daemon(configure(), limit) as daemon:
        wait_for(lambda: not daemon.backfilling)
        filled = daemon.monitor.snapshot()
    for snapshot in evaluated, filled:
        assert (snapshot.samples, snapshot["limit"].false_alarms) == (20_005, 1)


@pytest.mark.parametrize("size", [10**9, 200_000], ids=["one file", "many files"])
@pytest.mark.slow
def test_any_restore_can_be_undone_and_done_again(configure, size):
    backups, rng = Backups(configure(samples__bytes=size)), np.random.default_rng(0)
    old, new = backups.send(1500, 1), backups.send(2500, 2)
    backups.restore(old)
    mistaken = backups.send(3000, 3)
    made = [new, mistaken, old]
    for backup in list(made):
        backups.restore(backup)
    for value in range(4, 10):
        made.append(backups.send(int(rng.choice([10, 1000, 2200])), value))
        backups.restore(made[rng.integers(len(made))])


@pytest.mark.slow
def test_a_restore_with_its_journal_survives_a_kill(configure, folder, spawn, tmp_path):
    backups = Backups(configure())
    backups.send(10, 1)
    shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("samples"))
    backups.send(10, 2)
    shutil.copytree(tmp_path / "copy", folder, dirs_exist_ok=True)
    client = spawn()
    client.send_events(*[{"stream": "a", "value": 3}] * 5).raise_for_status()
    client.process.kill()
    client.process.wait()
    backups.send(0, 0)
    assert on_disk(folder)["value"].tolist() == [1] * 10 + [3] * 5


@pytest.mark.slow
def test_discarded_samples_age_like_the_rest(configure, folder):
    backups = Backups(configure())
    old, _ = backups.send(10, 1), backups.send(10, 2)
    backups.restore(old)
    assert len(list(folder.rglob("*.parquet"))) == 2
    with Daemon(configure(samples__age=0.01)):
        wait_for(lambda: not any(folder.rglob("*.parquet")))
