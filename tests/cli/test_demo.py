import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from kmstream import showcase
from kmstream.daemon import Config, Daemon, Rules
from kmstream.detectors import parse_spec
from kmstream.monitor import Scores
from kmstream.showcase import demo_daemon
from tests.servers import Client, wait_for


def daemon(folder, port=0, **rules):
    config = Config(listen=f"127.0.0.1:{port}", state=folder / "state", monitor=Rules(**rules))
    return Daemon(config, parse_spec("Limit:high=2"))


@pytest.fixture(scope="module")
def staged():
    """The demo's daemon after the demo's past, and its settings file."""
    with demo_daemon("127.0.0.1:0") as (running, settings):
        assert showcase.Plant(running.submit).catch_up()
        yield running, settings


@pytest.fixture
def shown(staged):
    return staged[0]


def test_the_fleet_has_its_true_arl_and_lb_falls_short(shown):
    groups = shown.monitor.snapshot().groups
    for name, limit in shown.monitor.detectors.items():
        scores, true = (
            Scores.total([groups[group][name] for group in showcase.LABELLED]),
            showcase.true_arl(limit),
        )
        assert scores.mtbfa.mean == pytest.approx(true, rel=3 / scores.false_alarms**0.5)
        if name == "Limit(high=2.75)":
            assert scores.arl.mean == pytest.approx(true, rel=0.1)
            assert scores.lb_arl < 0.7 * true


def test_its_page_has_real_sensors_faults_to_find_and_a_better_challenger(shown):
    with Client(shown.url) as client:
        light = client.get("/page/stream?stream=room-light").json()
        assert (len(light["plot"]["data"][0]["y"]), len(light["incidents"])) == (509, 5)
        strongest = client.get("/page/queue?order=strongest").json()["items"]
        assert {alarm["group"] for alarm in strongest[:3]} <= {"unlabelled", "real"}
        verdicts = wait_for(lambda: client.get("/v1/scores").json().get("challenge"))
        assert "on_delay=1" in verdicts["better"]
        assert "shown to be better" in client.get("/page/overview").json()["words"]["verdicts"]


@pytest.mark.slow
def test_its_page_points_out_mistakes_and_a_detector_is_tried_on_its_past(staged):
    shown, settings = staged
    first, name = settings.read_text(), "CUSUM(mean=0, std=1, threshold=8)"
    with Client(shown.url) as client:
        assert "Dropped: 1 sample" in client.get("/page/status").text
        assert "Waiting for samples" in client.get("/page/facts").text
        settings.write_text(first.replace('# "CUSUM', '"CUSUMM'))
        wait_for(lambda: "CUSUMM" in client.get("/page/status").text)
    settings.write_text(first.replace('# "CUSUM', '"CUSUM'))
    wait_for(lambda: (scores := shown.monitor.snapshot().get(name)) and scores.detections > 150)
    settings.write_text(first)
    wait_for(lambda: name not in shown.monitor.detectors)


def test_it_prints_both_tables_and_stops(cli):
    result = cli("demo", "--seconds", 0.5, "--listen", "127.0.0.1:0")
    assert result.exit_code == 0
    assert re.search(r"true ARL +KM-ARL +LB", result.stdout)
    assert re.search(r"Limit\(high=3\) +12.3 min ", result.stdout)
    assert re.search(r"Real sensors.*/20 ", result.stdout, re.DOTALL)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_it_serves_until_stopped_and_leaves_nothing(tmp_path, monkeypatch, stop):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "kmstream", "demo", "--listen", "127.0.0.1:0"]
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as demo,
        Client() as client,
    ):
        try:
            page, metrics = re.findall(r"http://\S+", demo.stdout.readline())
            wait_for(lambda: "kmstream_arl_seconds{" in client.get(metrics).text)
            assert "Find a stream" in client.get(page).text
            demo.send_signal(stop)
            output, problems = demo.communicate(timeout=30)
        finally:
            demo.kill()
    assert (demo.returncode, problems) == (0, "")
    assert "Simulated fleet" in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rules", [{}, {"clock": "time", "max_gap": 1}])
@pytest.mark.slow
def test_it_feeds_a_daemon_on_either_clock(cli, tmp_path, monkeypatch, rules):
    monkeypatch.setenv("KMSTREAM_TOKEN", "a-token-for-this-test")
    with daemon(tmp_path, **rules) as running:
        for _ in range(2):
            assert cli("demo", "--feed", running.url, "--seconds", 0.6).exit_code == 0
        snapshot = running.monitor.snapshot()
        monkeypatch.delenv("KMSTREAM_TOKEN")
        assert "KMSTREAM_TOKEN" in cli.error("demo", "--feed", running.url)
    assert (snapshot.streams, snapshot.dropped) == (0, 0)
    assert snapshot.ended >= 2 * showcase.SENSORS
    assert snapshot["Limit(high=2)"].false_alarms > 0
    assert set(snapshot.groups) == {"north", "south", "unlabelled"}


@pytest.mark.slow
def test_the_feed_outlasts_a_restart_of_the_daemon(tmp_path, free_port):
    port = free_port()
    command = [sys.executable, "-m", "kmstream", "demo", "--feed", f"http://127.0.0.1:{port}"]
    with ExitStack() as stack:
        with daemon(tmp_path, port) as first:
            feed = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(feed.kill)
            wait_for(lambda: first.monitor.snapshot().samples)
        old = set(first.monitor.streams())
        assert "trying again" in feed.stderr.readline()
        with daemon(tmp_path, port) as second:
            wait_for(lambda: (new := second.monitor.streams()) and old.isdisjoint(new))
            feed.terminate()
            assert feed.wait(30) == 0
            assert second.monitor.streams() == []


def test_a_port_in_use_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert address in cli.error("demo", "--listen", address, "--seconds", 0)
