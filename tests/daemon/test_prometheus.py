"""Against a real Prometheus and a real VictoriaMetrics on loopback."""

import json
import threading
import time
from urllib.parse import parse_qsl

import pyarrow as pa
import pytest

from kmstream.daemon.sources import prometheus as source
from kmstream.monitor import tracker_of
from kmstream.remote.prometheus import Series
from tests.servers import (
    Client,
    answering,
    prometheus,
    reply,
    victoria_metrics,
    wait_for,
    with_history,
)

HOURS = 3


@pytest.fixture
def server(program, free_port, tmp_path):
    """Two pumps, sampled each 5 s up to ten minutes ago. Pump a jumps once, and b has a NaN."""
    last = (int(time.time()) - 600) // 5 * 5
    times = range(last - HOURS * 3600 + 5, last + 1, 5)
    odd = {("a", last - 1000): "9", ("b", last - 500): "NaN"}
    samples = [
        (f'flow{{pump="{pump}",site="north"}}', odd.get((pump, at), 0), at)
        for pump in "ab"
        for at in times
    ]
    with with_history(program, tmp_path, free_port(), samples) as started:
        yield started.url, last


def test_backfill_takes_each_step_once_across_a_restart(server, serving):
    url, last = server
    keys = {"prometheus__url": url, "prometheus__query": "flow", "prometheus__step": "5s"}
    keys |= {"prometheus__backfill": "4h", "prometheus__group_label": "site"}
    keys |= {"monitor__clock": "time", "monitor__max_gap": "1m"}
    with serving(**keys, prometheus__delay="1h") as client:
        wait_for(lambda: client.snapshot().samples > 2000)
    with serving(**keys) as client:
        name = 'flow{pump="b",site="north"}'
        wait_for(lambda: tracker_of(client.daemon.monitor).position(name) == last)
        snapshot, alarms = client.snapshot(), client.get("/v1/alarms").json()["alarms"]
    assert (snapshot.samples, snapshot.missing, snapshot.dropped) == (2 * HOURS * 720, 1, 0)
    assert [(a["stream"], a["at"]) for a in alarms] == [(name.replace('"b"', '"a"'), last - 1000)]
    assert list(snapshot.groups) == ["north"]


def test_polling_goes_on_and_a_bad_query_is_reported(server, serving, caplog):
    keys = {"prometheus__url": server[0], "prometheus__step": "100ms", "prometheus__delay": 0}
    with serving(**keys, prometheus__query="rate(") as client:
        wait_for(lambda: "parse error" in caplog.text)
        assert client.health("source_connected", source="prometheus") == 0
    with serving(**keys, prometheus__query="vector(0)") as client:
        wait_for(lambda: client.snapshot().samples >= 5)
        assert client.health("source_connected", source="prometheus") == 1


def test_long_series_keep_distinct_names():
    first, second = (Series({"a": "x" * 300, "z": end}).name for end in "12")
    assert first != second
    assert len(first) == 256


def health(client, name):
    return client.health(f"source_{name}", source="prometheus")


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def short(request, program, free_port, tmp_path_factory):
    """The daemon's keys for a server with its default lookback, and 60 samples, 15 s apart.

    `flow` and `heat` have them all. At samples 20 and 22, `twin` has two series with one pump.
    """
    first = (int(time.time()) - 3600) // 15 * 15 - 4
    names = ['flow{pump="a"}', 'flow{pump="b\\\\"}', 'heat{pump="a"}', 'twin{pump="a",copy="1"}']
    samples = [(name, 0, first + 15 * n) for name in names for n in range(60)]
    samples += [('twin{pump="a",copy="2"}', int(n in (20, 22)), first + 15 * n) for n in range(60)]
    start = with_history if request.param == "prometheus" else victoria_metrics
    with start(program, tmp_path_factory.mktemp("server"), free_port(), samples) as server:
        keys = {"url": server.url, "step": "15s", "backfill": "70m"}
        yield {f"prometheus__{key}": value for key, value in keys.items()}


def caught_up(client):
    wait_for(lambda: health(client, "connected") and health(client, "lag_seconds") == 0)
    return client.snapshot()


@pytest.mark.parametrize(
    ("query", "streams"),
    [
        ('flow{pump="a"}', 1),
        ("sum by (pump) (flow{pump=~`a|b\\W`}) * 2", 2),
        ("sum(flow offset 1m)", 1),
        ("flow + on (pump) heat", 1),
        ('{__name__=~"flow|heat"}', 3),
    ],
)
@pytest.mark.parametrize("step", ["15s", "5s"])
def test_lookback_repeats_no_sample(short, serving, query, streams, step):
    with serving(**short | {"prometheus__query": query, "prometheus__step": step}) as client:
        snapshot = caught_up(client)
        assert (snapshot.streams, snapshot.samples) == (streams, 60 * streams)
        assert (health(client, "gaps_total"), health(client, "lost_total")) == (1, 0)  # its end


@pytest.mark.parametrize("short", ["prometheus"], indirect=True)  # the other merges the twins
def test_a_step_that_cannot_be_evaluated_is_a_gap(short, serving, caplog):
    query = 'heat + on (pump) (twin{copy="1"} or twin{copy="2"} > 0)'
    with serving(**short, prometheus__query=query) as client:
        assert caught_up(client).samples == 58
        assert health(client, "lost_total") == 2
    assert "cannot be read: HTTP 422" in caplog.text


def test_a_query_that_never_works_skips_nothing(short, serving, caplog):
    with serving(**short, prometheus__query="nonesuch(flow)") as client:
        wait_for(lambda: caplog.text.count("trying again") > 1)
        assert (health(client, "connected"), health(client, "gaps_total")) == (0, 0)
    with serving(**short, prometheus__query="heat") as client:
        assert caught_up(client).samples == 60


def test_a_partial_answer_is_not_taken(server, serving, program, free_port, tmp_path, caplog):
    """A Prometheus that cannot reach its remote store answers with what it has, and a warning."""
    port, folder = free_port(), tmp_path / "front"
    folder.mkdir()
    mended = threading.Event()

    def store(request):
        body = request.rfile.read(int(request.headers["content-length"]))
        with Client(server[0]) as client:
            answer = client.post("/api/v1/read", content=body)
        reply(request, answer.content, 200 if mended.is_set() else 503)

    with answering(store) as url:
        config = {"remote_read": [{"url": url, "read_recent": True}]}
        with prometheus(program("prometheus"), folder, port, config=config) as front:
            keys = {"prometheus__url": front.url, "prometheus__query": "flow"}
            keys |= {"prometheus__step": "5s", "prometheus__backfill": "20m"}
            with serving(**keys) as client:
                wait_for(lambda: "the answer is partial" in caplog.text)
                assert (health(client, "connected"), client.snapshot().samples) == (0, 0)
                mended.set()
                assert caught_up(client).samples >= 2 * 100


@pytest.mark.parametrize("flaw", [{"isPartial": True}, {"warnings": ["a store is down"]}])
@pytest.mark.slow
def test_old_steps_that_stay_partial_are_given_up(serving, monkeypatch, flaw):
    """The cluster versions of VictoriaMetrics and Thanos, and Mimir's tenants, are imitated."""
    asked, now = [], time.time()

    def answer(request):
        form = dict(parse_qsl(request.rfile.read(int(request.headers["content-length"])).decode()))
        start, stop = int(float(form["start"])), int(float(form["end"]))
        asked.append(request.headers["X-Scope-OrgID"])
        values = [[at, "+Inf"] for at in range(start, stop + 1, 60)]
        whole = {"data": {"result": [{"metric": {}, "values": values}]}}
        whole["warnings"] = ["PromQL info: metric might not be a counter"]
        reply(request, json.dumps(whole | (flaw if start < now - 600 else {})).encode())

    with answering(answer) as url:
        keys = {"url": url, "query": "rate(x[1m])", "backfill": "20m", "tenant": "north"}
        with serving(**{f"prometheus__{key}": value for key, value in keys.items()}) as client:
            wait_for(lambda: len(asked) > 6)
            assert (health(client, "connected"), health(client, "gaps_total")) == (0, 0)
            monkeypatch.setattr(source, "PATIENCE_SECONDS", 0)
            samples, lost = caught_up(client).missing, health(client, "lost_total")
    assert lost in (11, 12)
    assert samples + lost in (21, 22)
    assert set(asked) == {"north"}


def test_native_histograms_are_reported(program, free_port, tmp_path, serving, caplog):
    def field(number, data):
        return bytes([8 * number + 2, len(data)]) + data

    # Remote write's protobuf: one series, with one histogram of no observations.
    at = int(1000 * time.time()) - 120_000
    stamp = bytes(at >> shift & 127 | 128 * (shift < 35) for shift in range(0, 42, 7))
    series = field(1, field(1, b"__name__") + field(2, b"latency"))
    series += field(4, b"\x08\x00\x30\x00\x78" + stamp)
    flags = ["--enable-feature=native-histograms", "--web.enable-remote-write-receiver"]
    with prometheus(program("prometheus"), tmp_path, free_port(), flags=flags) as started:
        with Client(started.url) as writer:
            body = pa.compress(field(1, series), "snappy", asbytes=True)
            writer.post("/api/v1/write", content=body).raise_for_status()
        keys = {"prometheus__url": started.url, "prometheus__query": "latency"}
        with serving(**keys, prometheus__backfill="5m") as client:
            wait_for(lambda: health(client, "lost_total"))
    assert "latency is a native histogram" in caplog.text
