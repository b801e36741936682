import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kmstream import Monitor, Snapshot, Threshold
from kmstream.daemon import Refusal
from kmstream.daemon.web import ingest
from kmstream.monitor import tracker_of
from tests.servers import wait_for

TIMED = {"monitor__clock": "time", "monitor__max_gap": 60}
ONE = {"stream": "a", "value": 0}


def samples(*values, stream="a"):
    return [{"stream": stream, "value": value} for value in values]


def refusal(response):
    return response.status_code, response.json()["error"]


def test_samples_and_a_late_label_give_scores(serving):
    with serving(monitor__window=100) as client:
        answer = client.send_events(*samples(0, 0, 9, 0, 0, 0, 9))
        assert answer.json() == {"events": 7, "repeated": False}
        client.send_events({"stream": "a", "label": "Change", "at": "5", "kind": "leak"})
        ((name, scores),) = client.get("/v1/scores").json()["detectors"].items()
        assert (scores["arl"]["mean"], scores["add"]["mean"]) == (3, 1)
        alarms = client.get("/v1/alarms", params={"detector": name}).json()["alarms"]
        assert [(alarm["stream"], alarm["at"]) for alarm in alarms] == [("a", 6), ("a", 2)]
        assert client.get("/v1/alarms?stream=b").json()["alarms"] == []
        label = {"stream": "a", "at": 5, "label": "change", "kind": "leak"}
        assert client.get("/v1/labels").json() == {"unit": "samples", "labels": [label]}
        assert client.snapshot() == client.daemon.monitor.snapshot()
        assert Snapshot.loads(client.get("/v1/snapshot?recent=true").content).recent
        assert client.health("events_total", source="http") == 8
        assert client.get("/healthz").status_code == 200
        assert len(client.get("/v1/snapshot").headers["kmstream-instance"]) == 32


def test_a_noisy_detector_does_not_drown_a_quiet_ones_alarms(serving):
    with serving({"noisy": Threshold(abs, 0), "quiet": Threshold(abs, 5)}) as client:
        client.send_events(*samples(9, *[1] * 500))
        alarms = client.get("/v1/alarms").json()["alarms"]
        assert [alarm["at"] for alarm in alarms if alarm["detector"] == "quiet"] == [0]
        assert [a["at"] for a in alarms if a["detector"] == "noisy"] == [*range(500, 400, -1)]


def test_vectors_and_records_reach_their_detectors(serving):
    def total(x):
        return sum(x.values() if isinstance(x, dict) else x)

    with serving({"sum": Threshold(total, threshold=3)}) as client:
        client.daemon.submit(samples(np.array([1, 1]), [2, 2], [9, None]))
        client.daemon.submit(samples([2, 2], None, {"x": 2, "y": 2}, {"x": 1}))
        # The blank beside the 9 is held at 2, and so is "y" beside the last "x".
        assert client.daemon.monitor.timeline("a").alarms["sum"].tolist() == [1, 2, 3, 5]
        assert client.snapshot().missing == 1


def test_a_refusal_names_the_line_and_applies_nothing(serving):
    with serving(**TIMED) as client:
        label, now = {"stream": "a", "label": "change"}, time.time()
        for bad, cause in [
            ({"stream": "b", "value": {"x": "on"}}, ""),
            (label | {"at": "yesterday"}, "not a time"),
        ]:
            status, message = refusal(client.send_events(label, ONE | {"time": now}, bad, ONE))
            assert (status, message[:8]) == (400, "line 3: ")
            assert cause in message
        with pytest.raises(Refusal, match=r"line 1.*epoch seconds"):
            client.daemon.submit([ONE | {"time": now * 1000}])
        assert client.daemon.monitor.streams() == []
        assert client.health("refused_total", source="http", reason="invalid") == 2


def test_concurrent_samples_without_times_stay_in_order(serving):
    with serving(**TIMED) as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: client.send_events(ONE).raise_for_status(), range(200)))
        snapshot = client.snapshot()
    assert (snapshot.samples, snapshot.dropped) == (200, 0)


def test_a_key_applies_once_even_at_the_same_moment_or_after_a_restart(serving):
    with serving() as client, ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: client.send_events(ONE, key="k").json(), range(8))
        assert sum(not answer["repeated"] for answer in answers) == 1
    with serving() as client:
        assert client.send_events(ONE, key="k").json()["repeated"]
        assert client.send_events(ONE, ONE, key="k").status_code == 409
        assert client.snapshot().samples == 1


def test_limits(serving):
    with serving(limits__body_bytes=10_000, limits__streams=2) as client:
        assert client.send_events(*[ONE] * 1000).status_code == 413
        assert client.post("/v1/events", content=iter([b" " * 6000] * 2)).status_code == 413
        client.send_events(ONE, {"stream": "old", "value": 0, "end": True})
        client.send_events(*samples(0, stream="b"))
        status, message = refusal(client.send_events(ONE, *samples(0, stream="c")))
        assert (status, message[:7]) == (429, "line 2:")
        assert client.send_events({"stream": "c", "label": "change"}).status_code == 429
        assert client.send_events({"stream": "old", "label": "change", "at": 0}).is_success
        groups = [{"stream": "a", "group": f"g{n}"} for n in range(128)]
        assert refusal(client.send_events(*groups)) == (
            429,
            "line 128: a monitor takes at most 127 groups",
        )
        assert (tracker_of(client.daemon.monitor).groups, client.snapshot().samples) == ((), 3)


def test_endless_headers_are_cut_off(serving):
    with (
        serving() as client,
        socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as sender,
    ):
        sender.sendall(b"GET / HTTP/1.1\r\nLong: ".ljust(2**16 + 1, b"x"))
        assert sender.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.slow
def test_a_full_queue_refuses_until_a_stalled_sender_is_cut_off(serving, monkeypatch):
    monkeypatch.setattr(ingest, "BODY_SECONDS", 1.5)
    with (
        serving(limits__body_bytes=5000, limits__queue_bytes=5000) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled,
    ):
        client.get("/metrics")
        head = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5000\r\n\r\n"
        stalled.sendall(head + b" " * 4999)
        wait_for(lambda: client.health("queued_bytes"))
        busy = client.send_events(ONE)
        assert (busy.status_code, busy.headers["retry-after"]) == (429, "1")
        wait_for(lambda: client.send_events(ONE).is_success)
        assert client.health("queued_bytes") == 0


@pytest.mark.slow
def test_idle_streams_end_but_not_for_the_daemons_own_downtime(serving):
    with serving(idle=1) as client:
        client.send_events(ONE)
        wait_for(lambda: client.daemon._writer.state.notes.quiet)
    time.sleep(1.1)
    with serving(idle=1) as client:
        client.send_events(*samples(0, stream="b"))
        assert client.daemon.monitor.streams() == ["a", "b"]
        wait_for(
            lambda: client.send_events(*samples(0, stream="b")) and "a" not in client.daemon.monitor
        )
        assert client.daemon.monitor.streams() == ["b"]


@pytest.mark.slow
def test_checkpoints_keep_the_journal_short(serving, folder):
    with serving(checkpoint_every=0.05) as client:
        for _ in range(100):
            client.send_events(ONE)
        wait_for(lambda: Monitor.load(folder / "checkpoint.db").snapshot().samples == 100)
        journal = client.daemon._writer.folder.journal
        wait_for(lambda: journal._first == 101)
        time.sleep(0.5)
        assert client.health("checkpoint_age_seconds") < 0.5


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:9750"},
        {"host": "127.0.0.1.example"},
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_another_origin_can_neither_write_nor_read(serving, headers):
    with serving() as client:
        same_origin = {"origin": client.daemon.url}
        client.headers = headers
        for answer in client.send_events(ONE), client.get("/v1/scores"), client.get("/metrics"):
            assert answer.status_code == 403
            assert "access-control-allow-origin" not in answer.headers
        client.headers = same_origin
        assert client.send_events(ONE).is_success
        assert client.snapshot().samples == 1


def test_a_token_guards_all_but_health(serving, tmp_path, caplog):
    (tmp_path / "token").write_text("hunter2\n")
    with (
        caplog.at_level("DEBUG", "kmstream"),
        serving(token_file=str(tmp_path / "token")) as client,
    ):
        for wrong in "", "Bearer hunter", "Basic ***", "hunter2":
            client.headers = {"authorization": wrong}
            answers = [client.get(path) for path in ("/", "/metrics", "/v1/snapshot", "/v1/labels")]
            assert {a.status_code for a in [*answers, client.send_events(ONE)]} == {401}
        assert client.get("/healthz").is_success
        client.headers = {"authorization": "Bearer hunter2", "host": "kmstream.example"}
        assert client.send_events(ONE).is_success
        client.headers, client.auth = {}, ("anyone", "hunter2")
        link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
        assert client.get("/", headers=link).is_success
        assert client.post("/v1/events", headers=link).status_code == 403
    assert "hunter2" not in caplog.text


def test_the_manual_lists_the_health_metrics(serving):
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    with serving() as client:
        client.send_events(ONE)
        served = re.findall(r"# TYPE (kmstream_daemon_\w+)", client.get("/metrics").text)
    served.append("kmstream_daemon_backfill_ratio")  # only while there is one
    assert set(served) == set(re.findall(r"^\| `(kmstream_daemon_\w+)", manual, re.MULTILINE))
