"""Errors that are not the input's fault, detectors that misbehave, and clients that say nothing."""

import os
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from kmstream import Monitor, Threshold
from kmstream.daemon.store import checkpointer, threads
from kmstream.daemon.store.folder import DaemonError, ReplayError
from kmstream.daemon.store.state import State
from kmstream.daemon.web import server
from kmstream.detectors import CUSUM
from kmstream.detectors.banks import Banks
from kmstream.runs import edits
from tests.daemon.conftest import DaemonClient
from tests.servers import wait_for

ONE = {"stream": "a", "value": 0}
LET_GO = threading.Event()


def waits_on_nine(x):
    return LET_GO.wait(60) if x == 9 else x


@pytest.fixture
def waiting():
    LET_GO.clear()
    yield {"waits": Threshold(waits_on_nine, 3)}
    LET_GO.set()


@contextmanager
def ending_in(error, started):
    """A client of a daemon that raises this as it stops."""
    client = started.__enter__()
    try:
        yield client
    finally:
        with pytest.raises(DaemonError, match=error):
            started.__exit__(None, None, None)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("error", [ValueError("a bug"), EOFError(), MemoryError(), OSError(28, "")])
def test_an_error_in_applying_or_replaying_skips_nothing(serving, monkeypatch, error):
    with monkeypatch.context() as patch:
        with ending_in("ingest has stopped", serving()) as client:
            client.send_events(ONE)
            patch.setattr(Banks, "update_many", raising(error))
            assert client.send_events(ONE).status_code == 500
            refused = client.send_events(ONE)
            assert (refused.status_code, client.get("/healthz").status_code) == (503, 503)
            assert type(error).__name__ in refused.text
            assert (client.health("ingesting"), client.snapshot().samples) == (0, 1)
        with pytest.raises(ReplayError, match=type(error).__name__), serving():
            pass
    with serving() as client:
        assert (client.health("ingesting"), client.snapshot().samples) == (1, 2)


def test_an_error_halfway_through_a_batch_is_not_taken_for_a_bad_label(serving, monkeypatch):
    def fail_after_the_rehearsal(*arguments, mark=edits.mark):
        monkeypatch.setattr(edits, "mark", raising(ValueError("a bug")))
        mark(*arguments)

    with ending_in("a bug", serving()) as client:
        monkeypatch.setattr(edits, "mark", fail_after_the_rehearsal)
        assert client.send_events(ONE, {"stream": "a", "label": "change"}).status_code == 500


@pytest.mark.slow
def test_a_daemon_that_cannot_replay_says_so(spawn):
    client = spawn()
    client.send_events(ONE)
    client.process.kill()
    client.process.wait()
    client = spawn(before="from kmstream.monitor import Tracker; Tracker.apply = lambda *_: 1 / 0")
    answer = client.get("/healthz")
    assert (answer.status_code, "ZeroDivisionError" in answer.text) == (503, True)
    client.process.terminate()
    assert client.process.wait() == 1
    assert spawn().snapshot().samples == 1


@pytest.mark.slow
def test_a_hang_is_reported_for_as_long_as_it_lasts(serving, waiting, monkeypatch, caplog):
    monkeypatch.setattr(threads, "HANG_SECONDS", 0.3)
    with serving(waiting) as client, ThreadPoolExecutor() as pool:
        client.send_events(ONE)
        hung = pool.submit(client.send_events, {"stream": "a", "value": 9})
        wait_for(lambda: client.get("/healthz").status_code == 503)
        refused = client.send_events(ONE)
        assert (refused.status_code, "waits_on_nine has not returned" in refused.text) == (
            503,
            True,
        )
        assert (client.health("ingesting"), client.snapshot().samples) == (0, 1)
        LET_GO.set()
        assert hung.result().is_success
        wait_for(lambda: client.get("/healthz").is_success)
        assert client.snapshot().samples == 2
    assert "LET_GO.wait(60)" in caplog.text


@pytest.mark.slow
def test_many_slow_calls_are_no_hang(serving, monkeypatch, caplog):
    monkeypatch.setattr(threads, "HANG_SECONDS", 1.0)
    with serving({"slow": Threshold(lambda x: threading.Event().wait(0.01), 3)}) as client:
        assert client.send_events(*[ONE] * 150).is_success
    assert "hangs" not in caplog.text


@pytest.mark.slow
def test_a_hang_in_the_replay_is_reported(serving, waiting, monkeypatch, free_port):
    monkeypatch.setattr(threads, "HANG_SECONDS", 0.3)
    with monkeypatch.context() as patch, ending_in("stopped", serving(waiting)) as client:
        patch.setattr(State, "apply_entry", raising(MemoryError()))
        client.send_events({"stream": "a", "value": 9})
    address = f"127.0.0.1:{free_port()}"

    def start():
        with serving(waiting, listen=address) as client:
            return client.snapshot().samples

    def health():
        try:
            return client.get("/healthz").text
        except httpx.TransportError:
            return None

    with ThreadPoolExecutor() as pool, DaemonClient(f"http://{address}") as client:
        started = pool.submit(start)
        assert "waits_on_nine has not returned" in wait_for(health)
        LET_GO.set()
        assert started.result() == 1


@pytest.mark.slow
def test_removing_a_detector_that_hangs_brings_the_others_back(serving, waiting, monkeypatch):
    monkeypatch.setattr(threads, "HANG_SECONDS", 0.3)
    monkeypatch.setattr(server, "_DRAIN_SECONDS", 0.1)
    others = {"chart": CUSUM(mean=0, std=1), "python": Threshold(abs, 3)}
    with ThreadPoolExecutor() as pool, ending_in("hangs", serving(others | waiting)) as client:
        client.send_events(ONE)
        pool.submit(client.send_events, ONE, {"stream": "a", "value": 9}, ONE)
        wait_for(lambda: client.daemon.trouble)
    with serving(others) as client:
        snapshot = client.snapshot()
    assert (snapshot.samples, [scores.false_alarms for scores in snapshot.values()]) == (4, [1, 1])


@pytest.mark.slow
def test_a_detector_that_exits_has_only_failed(spawn, tmp_path):
    (tmp_path / "exits.py").write_text(
        "import sys\nclass Exits:\n    drift_detected = False\n"
        "    def update(self, x):\n        x and sys.exit(3)\n"
    )
    flags = "--detector", "exits.Exits"
    before = f"import sys; sys.path.append({str(tmp_path)!r})"
    client = spawn(*flags, before=before)
    assert client.send_events(ONE, {"stream": "a", "value": 9}, ONE).is_success
    client.process.kill()
    client.process.wait()
    chart, exits = spawn(*flags, before=before).snapshot().values()
    assert (chart.false_alarms, exits.failures) == (1, 1)


@pytest.mark.parametrize("most", [2**40, 0], ids=["forked", "in place"])
def test_a_checkpoint_is_the_state_or_names_its_failure(serving, folder, monkeypatch, caplog, most):
    monkeypatch.setattr(checkpointer, "MAX_FORKED_BYTES", most)
    with ending_in("no checkpoint.*MemoryError", serving(checkpoint_every=0.02)) as client:
        client.send_events(ONE, {"stream": "a", "value": 9})
        wait_for(lambda: Monitor.load(folder / "checkpoint.db").snapshot() == client.snapshot())
        monkeypatch.setattr("kmstream.runs.storage.dump", raising(MemoryError()))
        client.send_events(ONE)
        wait_for(lambda: client.health("checkpoint_failures_total"))
    assert "MemoryError" in caplog.text


@pytest.mark.slow
def test_a_failed_last_checkpoint_has_an_exit_code(spawn):
    client = spawn()
    client.send_events(ONE)
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (0, 0))
    client.process.terminate()
    assert "no checkpoint was made" in client.process.stderr.read()
    assert client.process.wait() == 1
    assert spawn().snapshot().samples == 1


def test_the_forked_child_holds_nothing_but_its_pipe():
    class Frozen(ExitStack):
        def __enter__(self):
            files = [file for file in Path("/proc/self/fd").iterdir() if file.exists()]
            return [("files", bytes(len(files)))]

    with checkpointer.Fork(Frozen) as parts:
        assert list(parts) == [("files", bytes(1))]
    with checkpointer.Fork(lambda: os._exit(1)) as parts, pytest.raises(OSError, match="killed"):
        list(parts)


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), 30)


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /healthz HTTP/1.1\r\n", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nG"],
)
@pytest.mark.slow
def test_a_silent_connection_is_closed(serving, monkeypatch, sent):
    monkeypatch.setattr(server, "FIRST_REQUEST_SECONDS", 0.3)
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.3)
    with serving() as client, connect(client) as silent:
        silent.sendall(sent)
        assert (b"200 OK" in silent.makefile("rb").read()) == (b"\r\n\r\n" in sent)


@pytest.mark.slow
def test_silent_connections_leave_descriptors_for_the_rest(spawn, folder):
    client = spawn("--set", "checkpoint_every=0.05")
    client.send_events(ONE)
    resource.prlimit(client.process.pid, resource.RLIMIT_NOFILE, (200, 200))
    with ExitStack() as stack:
        for number in range(300):
            stack.enter_context(connect(client))
            if number % 20 == 0:
                assert client.send_events(ONE).is_success
        wait_for(lambda: Monitor.load(folder / "checkpoint.db").snapshot().samples == 16)
        assert client.health("checkpoint_failures_total") == 0
