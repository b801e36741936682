import multiprocessing
import os
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from kmstream import Monitor, Monitored, Threshold
from kmstream.detectors import CUSUM
from kmstream.fleet.workers import Workers
from tests.servers import Client, running, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def worker(tmp_path, request):
    def make(threshold=3, **settings):
        monitor = Monitor({"high": Threshold(abs, threshold)}, **settings)
        workers = Workers(monitor, tmp_path)
        request.addfinalizer(workers.close)
        return monitor, workers

    return make


def in_a_child(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    return process.exitcode


def test_each_worker_gives_the_sum_of_all(worker):
    (first, workers_1), (second, workers_2) = worker(window=100), worker(window=100)
    assert workers_1.snapshot() == first.snapshot()
    first.update_many("a", [0, 4, 0])
    second.update_many("b", [0, 0, 0, 5, 0])
    wait_for(lambda: workers_1.snapshot().samples == 8)
    for recent in False, True:
        total = first.snapshot(recent) + second.snapshot(recent)
        assert workers_1.snapshot(recent) == workers_2.snapshot(recent) == total
    assert worker(threshold=4, window=100)[1].snapshot().samples == 0


def test_the_dead_keep_their_counts_and_leave_no_files(worker, tmp_path):
    monitor, workers = worker(window=100)

    def work():
        monitor.update_many("a", [0, 4, 0])
        workers.snapshot()
        os.kill(os.getpid(), signal.SIGKILL)

    for lives in range(1, 4):
        assert in_a_child(work) == -signal.SIGKILL
        total = workers.snapshot()
        assert (total.samples, total.streams, total.ended) == (3 * lives, 0, lives)
    assert (total["high"].false_alarms, workers.snapshot(True)["high"].false_alarms) == (3, 0)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["lock", "retired"]


def test_a_crash_while_retiring_counts_nothing_twice(worker, monkeypatch):
    monitor, leaving = worker()
    monitor.update("a", 0)
    leaving.close()
    with monkeypatch.context() as patch:
        patch.setattr(Workers, "_remove", lambda *_: None)
        worker()[1].snapshot()
    assert worker()[1].snapshot().samples == 1


def test_counts_from_before_a_fork_are_not_multiplied(worker, tmp_path):
    monitor, workers = worker()
    monitor.update("a", 0)

    def scrape():
        with pytest.raises(RuntimeError, match="would add them again"):
            workers.snapshot()
        workers.close()

    assert in_a_child(scrape) == 0
    assert workers.snapshot().samples == 1
    with pytest.raises(ValueError, match="would add them again"):
        Workers(monitor, tmp_path)


def test_incidents_reach_every_worker_that_gets_the_stream(worker):
    everyone = [worker(clock="time", max_gap=60) for _ in range(3)]
    (first, workers_1), (second, _), (_, idle) = everyone

    def counts():
        total = [workers.snapshot() for _, workers in everyone][-1]
        return total["high"].false_alarms, total["high"].detections, total.waiting_labels

    first.update_many("a", [0, 4, 0], [10, 20, 30])
    id_ = idle.mark_incident("a", 15, 25)
    assert counts() == (0, 1, 0)
    second.update_many("a", [0, 4, 0], [11, 21, 31])
    assert counts() == (0, 2, 0)
    workers_1.withdraw_incident("a", id_)
    assert counts() == (2, 0, 0)
    with pytest.raises(ValueError, match="has no incident"):
        workers_1.withdraw_incident("a", id_)
    with pytest.raises(ValueError, match="must follow its start"):
        workers_1.mark_incident("a", 25, 15)


def test_an_incident_in_several_workers_is_not_counted_twice_in_silence(worker, caplog):
    (first, workers), (second, others) = (worker(clock="time", max_gap=60) for _ in range(2))
    for monitor, stream in (first, "a"), (second, "b"):
        monitor.update_many(stream, [0, 4, 0], [10, 20, 30])
    with pytest.raises(TypeError, match="Mark it on each stream"):
        workers.mark_incident(["a", "b"], 15, 25)
    workers.mark_incident("a", 15, 25)
    workers.snapshot()
    assert (others.snapshot()["high"].detections, caplog.messages) == (1, [])
    workers.mark_incident("b", 15, 25)
    scores = [others.snapshot()["high"] for _ in range(2)][-1]
    assert (scores.detections, scores.pieces, len(caplog.messages)) == (2, 1, 1)
    assert "1 incident began in several workers" in caplog.text


def test_a_wrapped_detector_can_be_shared(tmp_path):
    workers = Workers(detector := Monitored(CUSUM()), tmp_path)
    detector.update(0.0)
    assert workers.snapshot().samples == 1
    with pytest.raises(ValueError, match='clock="time"'):
        workers.mark_incident("a", 0)
    workers.close()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--preload", "--max-requests=25"]], ids=["own", "forked"])
def test_the_example_under_gunicorn(tmp_path, free_port, flags):
    pytest.importorskip("gunicorn")
    port, began = free_port(), datetime.now(UTC)
    command = [sys.executable, "-m", "gunicorn", "--workers=2", f"--bind=127.0.0.1:{port}", *flags]
    command += [f"--chdir={tmp_path}", f"--pythonpath={EXAMPLES}", "--timeout=120"]
    command += ["--no-control-socket", "web_workers:app"]
    with (
        running(command, port, tmp_path / "log") as server,
        Client(f"http://127.0.0.1:{port}") as client,
    ):

        def scraped(name):
            return float(
                re.search(rf"^kmstream_{name}\b.* (.*)", client.get("/metrics").text, re.M)[1]
            )

        try:
            totals, sent = [], 0
            # Each worker's pump is a stream, so two of them show that both have had a turn.
            while sent < 60 or scraped("streams") < 2:
                client.get("/reading?pump=7&flow=9").raise_for_status()
                sent += 1
                totals.append(scraped("samples_total"))
            assert totals == sorted(totals)
            wait_for(lambda: scraped("samples_total") == sent)
            assert {scraped("false_alarms") for _ in range(10)} == {sent}
            if not flags:
                client.get(
                    "/incident", params={"pump": 7, "start": began.isoformat()}
                ).raise_for_status()
                wait_for(lambda: scraped("false_alarms") == 0)
        finally:
            server.terminate()  # which takes its workers along
            server.wait()


def test_every_public_name_can_be_imported_without_file_locks(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))
from kmstream import *
Workers(Monitor({"chart": detectors.CUSUM()}), "workers")
"""
    command = [sys.executable, "-c", code]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.stderr.splitlines()[-1].startswith("OSError: Workers needs the file locks")
    assert not list(tmp_path.iterdir())
