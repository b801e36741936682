"""Detectors that are added to a daemon, and run over its kept samples."""

import errno
import threading

import numpy as np
import pytest
from river import drift

from kmstream import Monitor, Threshold, checkpoint
from kmstream.daemon import Daemon, service
from kmstream.detectors import CUSUM, Column, Limit
from tests.servers import Client, wait_for

OLD = {"old": CUSUM(threshold=3, warmup=50)}
NEW = {"limit": Limit(high=2, deadband=1), "river": drift.PageHinkley(threshold=8)}
UNSEEDED = {"kswin": drift.KSWIN(alpha=0.05, window_size=40, stat_size=10)}
VALUES = np.random.default_rng(1).normal(size=(12_000, 3))
VALUES[700:760, 0] += 3


def samples(start, stop):
    rows = VALUES[start:stop].tolist()
    return [
        {"stream": name, "value": x} for row in rows for name, x in zip("abc", row, strict=True)
    ]


def all_along(detectors, start, stop):
    monitor = Monitor(detectors)
    monitor.update_many(list("abc") * (stop - start), VALUES[start:stop].ravel())
    if start < 700:
        monitor.mark_incident("a", 700 - start, 760 - start)
    return monitor.snapshot()


def label(daemon):
    daemon.submit(
        {"stream": "a", "label": label, "at": at}
        for label, at in [("change", 700), ("recovery", 760)]
    )


def filled(daemon):
    wait_for(lambda: not daemon.backfilling, 120)
    return daemon.monitor.snapshot()


def test_a_new_detector_has_the_scores_that_it_would_have_had(configure):
    with Daemon(configure(), OLD) as daemon:
        daemon.submit(samples(0, 2000))
        label(daemon)
        daemon.reconfigure(configure(), OLD | NEW)
        for start in range(2000, 3000, 50):  # while it catches up
            daemon.submit(samples(start, start + 50))
        filled(daemon)
        daemon.submit(samples(3000, 4000))
        assert daemon.monitor.snapshot() == all_along(OLD | NEW, 0, 4000)
    with Daemon(configure(), OLD | NEW) as daemon:
        assert not daemon.backfilling
        assert daemon.monitor.snapshot() == all_along(OLD | NEW, 0, 4000)


def test_stops_are_kept_so_that_a_new_detector_skips_them_too(configure):
    rules = {"running": "Mode=Run", "skip": 5}
    config = configure(**{f"monitor__{key}": value for key, value in rules.items()})
    records = [{"x": x} for x in VALUES[:900, 0].tolist()]
    for number, record in enumerate(records[10::50]):
        record["Mode"] = "Idle" if number % 3 == 2 else "Run"
    old, new = ({name: Column("x") | given[name] for name in given} for given in (OLD, NEW))
    with Daemon(config, old) as daemon:
        daemon.submit({"stream": "a", "value": record} for record in records[:600])
    with Daemon(config, old | new) as daemon:
        filled(daemon)
        daemon.submit({"stream": "a", "value": record} for record in records[600:])
        snapshot = daemon.monitor.snapshot()
    monitor = Monitor(old | new, **rules)
    monitor.update_many("a", records)
    assert snapshot == monitor.snapshot()
    assert snapshot["river"].clean.counts.totals.watched == 6 * (100 - 5)


def test_it_starts_after_the_last_sample_that_is_gone(configure, folder):
    config = configure(samples__bytes=550_000)
    with Daemon(config, OLD) as daemon:
        for start in range(0, 5000, 1000):
            daemon.submit(samples(start, start + 1000))
    sorted((folder / "samples").iterdir())[1].unlink()
    with Daemon(config, OLD | NEW) as daemon:
        snapshot, later = filled(daemon), all_along(NEW, 2000, 5000)
    assert [snapshot[name] for name in NEW] == [later[name] for name in NEW]
    old = snapshot.shared["old"]
    assert old.mtbfa.mean * old.false_alarms == pytest.approx(9000)


def test_a_stop_in_the_middle_leaves_it_for_the_next_start(configure):
    going_on = threading.Event()
    GATES.append(going_on)
    with Daemon(configure(), OLD) as daemon:
        daemon.submit(samples(0, 300))
    with Daemon(configure(), OLD | SLOW) as daemon:
        assert daemon.backfilling == {"slow": pytest.approx(0)}
    going_on.set()
    with Daemon(configure(), OLD | SLOW) as daemon:
        assert filled(daemon)["slow"].false_alarms == np.sum(VALUES[:300] > 2)


GATES = []


def gated(x):
    GATES[-1].wait()
    return x


SLOW = {"slow": Threshold(gated, 2)}


def test_a_detector_that_cannot_take_the_samples_is_refused(configure):
    never = {"never": Threshold(lambda x: 0, 1)}
    with Daemon(configure(), never) as daemon:
        daemon.submit([{"stream": "a", "value": [1, 2]}])
        with pytest.raises(ValueError, match="kept samples"):
            daemon.reconfigure(configure(), never | OLD)
        assert daemon.submit([{"stream": "a", "value": [1, 2]}])["events"] == 1


@pytest.mark.slow
def test_an_edit_to_the_file_needs_no_restart_and_survives_a_kill(spawn, tmp_path):
    def detectors():
        return list(client.snapshot())

    file = tmp_path / "kmstream.toml"
    file.write_text('detectors = ["Limit:high=3"]')
    client = spawn(file, detector=None)
    client.send_events(*samples(0, 1000)).raise_for_status()

    file.write_text('detectors = ["Limit:high=3", "Limti:high=2"]')
    wait_for(lambda: client.health("settings_applied") == 0)
    assert len(detectors()) == 1

    file.write_text('detectors = ["Limit:high=3,2"]\n[targets]\nmin_arl = 20')
    wait_for(lambda: len(detectors()) == 2 and client.health("backfill_ratio") is None, 120)
    assert client.health("settings_applied") == 1
    assert client.get("/v1/scores").json()["recommendation"]["min_arl"] == 20
    client.send_events(*samples(1000, 1500)).raise_for_status()
    client.process.kill()
    client.process.wait()

    client = spawn(file, detector=None)
    raises = np.diff(VALUES[:1500] > 2, axis=0, prepend=False) & (VALUES[:1500] > 2)
    assert client.snapshot()[detectors()[1]].false_alarms == raises.sum()


def test_an_unseeded_detector_draws_what_it_would_have_drawn(configure):
    with Daemon(configure(), OLD) as daemon:
        daemon.submit(samples(700, 900))
        daemon.reconfigure(configure(), UNSEEDED)
        assert filled(daemon) == all_along(UNSEEDED, 700, 900)


@pytest.mark.slow
def test_a_noisy_detector_for_a_moment_costs_no_incident(configure):
    def with_limit(high):
        return configure(detectors=f"Limit:high={high}", monitor__history=100)

    values = np.random.default_rng(0).normal(size=18_000).clip(-2, 2)
    values[500::1000] = 5
    with Daemon(with_limit(4)) as daemon:
        daemon.submit({"stream": "a", "value": x} for x in values.tolist())
        spans = [{"start": start, "end": start + 5} for start in range(500, 18_000, 1000)]
        daemon.submit({"stream": "a", "incident": span} for span in spans[1:])
        daemon.reconfigure(with_limit(0))
        (noisy,) = filled(daemon).values()
        assert noisy.detections + noisy.misses == 17
        daemon.submit([{"stream": "a", "incident": spans[0]}])
        daemon.reconfigure(with_limit(3))
        (mended,) = filled(daemon).values()
        assert (len(daemon.monitor.incidents()), mended.detections) == (18, 18)


def test_a_detector_that_is_put_back_is_run_over_the_time_between(configure):
    with Daemon(configure(), OLD | NEW) as daemon:
        daemon.submit(samples(0, 600))
        daemon.reconfigure(configure(), OLD)
        daemon.submit(samples(600, 900))
        label(daemon)
        daemon.reconfigure(configure(), OLD | NEW)
        filled(daemon)
        daemon.submit(samples(900, 2000))
        assert daemon.monitor.snapshot() == all_along(OLD | NEW, 0, 2000)


def test_new_rules_are_taken_at_a_restart_and_while_it_runs(configure):
    def with_rules(**rules):
        monitor = Monitor(NEW, **rules)
        monitor.update_many(list("abc") * 1000, VALUES[:1000].ravel())
        monitor.mark_incident("a", 700, 760)
        return monitor.snapshot()

    with Daemon(configure(), NEW) as daemon:
        daemon.submit(samples(0, 1000))
        label(daemon)
    with Daemon(configure(monitor__lead=100), NEW) as daemon:
        assert daemon.monitor.snapshot() == with_rules(lead=100)
        daemon.reconfigure(configure(monitor__settle=50), NEW)
        assert daemon.monitor.snapshot() == with_rules(settle=50)
        with pytest.raises(ValueError, match=r"monitor\.runs is 'first'"):
            daemon.reconfigure(configure(monitor__runs="first"), NEW)
    with Daemon(configure(), NEW) as daemon:
        assert daemon.monitor.snapshot() == with_rules()


def test_settings_that_have_lost_external_lose_no_outside_alarm(configure):
    def alarm(daemon, at):
        daemon.submit([{"stream": "a", "alarm": "pager", "at": at}])

    with Daemon(configure(external="pager")) as daemon:
        daemon.submit(samples(0, 100))
        daemon.reconfigure(configure())
        alarm(daemon, 10)
    with Daemon(configure()) as daemon:
        alarm(daemon, 20)
        assert daemon.monitor.snapshot()["pager"].false_alarms == 2
        daemon.reconfigure(configure(external=[]))
        assert "pager" not in daemon.monitor.detectors


@pytest.mark.slow
def test_a_change_that_found_the_disk_full_is_tried_again(configure, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    (file := tmp_path / "kmstream.toml").write_text("# saved")
    monkeypatch.setattr(service, "_RETRY_SECONDS", 0)
    with Daemon(configure()) as daemon, Client(daemon.url) as client:
        follower = threading.Thread(
            target=daemon.follow, args=[file, lambda: configure(detectors="Limit:high=1")]
        )
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "write", full)
            follower.start()
            wait_for(lambda: "settings_applied 0" in client.get("/metrics").text)
        wait_for(lambda: list(daemon.monitor.detectors) == ["Limit(high=1)"])
        daemon.stopping.set()
        follower.join()
