import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from prometheus_client import CollectorRegistry
from typer.testing import CliRunner

import kmstream as km
from kmstream.advice import Standings
from kmstream.advice.standings import Questions
from kmstream.cli import app
from kmstream.daemon import Config, Daemon, Rules
from kmstream.export.json import to_json
from kmstream.export.results import Results
from kmstream.fleet import shards
from kmstream.fleet.gateway import Gateway
from tests.oracle import Loud
from tests.servers import Client, answering, running

TOKEN = "correct-horse-battery"


def values(stream):
    return (np.random.default_rng(stream).random(200) < 0.02 * (1 + stream)).astype(float)


def monitor_of(*streams, detector=None, **rules):
    monitor = km.Monitor({"d": detector or Loud()}, **rules)
    for stream in streams:
        monitor.update_many(str(stream), values(stream))
    return monitor


def merge(*arguments, **environment):
    return CliRunner().invoke(app, ["merge", *map(str, arguments)], env=environment)


def refusal(*arguments, **environment):
    result = merge(*arguments, **environment)
    assert (result.exit_code, result.stdout) == (2, "")
    assert TOKEN not in result.stderr
    return result.stderr


@pytest.fixture
def saved(tmp_path):
    def save(name, monitor):
        (tmp_path / name).write_bytes(monitor.snapshot().dumps())
        return tmp_path / name

    return save


@pytest.fixture
def daemons(tmp_path):
    """Two, with a token and a window, and for each the means to stop it."""
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    with ExitStack() as stack:
        found = []
        for stream in range(2):
            config = Config(
                listen="127.0.0.1:0",
                state=tmp_path / str(stream),
                token_file=tmp_path / "token",
                monitor=Rules(window=120),
            )
            own = stack.enter_context(ExitStack())
            daemon = own.enter_context(Daemon(config, {"d": Loud()}))
            daemon.submit({"stream": str(stream), "value": x} for x in values(stream))
            found.append((daemon.url, own.close))
        yield found


@pytest.fixture
def server():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(answering(answer))


def test_files_add_up_to_one_monitor(saved):
    files = saved("a", monitor_of(0, 1)), saved("b", monitor_of(2))
    files[1].write_text(files[1].read_text(), "utf-16")  # as PowerShell's > saves it
    expected = to_json(Results(Standings(monitor_of(0, 1, 2).snapshot(), Questions(min_arl=5))))
    assert json.loads(merge(*files, "--json", "--min-arl", 5).stdout) == expected
    assert "ARL" in merge(*files).stdout


def test_daemons_add_up_with_their_windows(daemons, tmp_path):
    urls = daemons[0][0], f"{daemons[1][0]}/v1/snapshot"
    recent = sum(monitor_of(stream, window=120).snapshot(recent=True) for stream in range(2))
    expected = to_json(Results(Standings(monitor_of(0, 1, window=120).snapshot()), recent))
    assert json.loads(merge(*urls, "--json", KMSTREAM_TOKEN=TOKEN).stdout) == expected
    assert json.loads(merge(*urls, "--json", "--token-file", tmp_path / "token").stdout) == expected
    assert "HTTP 401: give its token" in refusal(*urls)


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"settle": 3}, "settle is 0 and 3"), ({"detector": Loud(bit=1)}, "'d'")],
)
def test_shards_that_are_set_differently_are_refused_by_name(saved, other, cause):
    files = saved("a", monitor_of(0)), saved("b", monitor_of(1, **other))
    for more in [], ["--listen", "127.0.0.1:0"]:
        message = refusal(*files, *more)
        assert f"{files[0]} and {files[1]}" in message
        assert cause in message


def test_a_shard_named_twice_is_refused(saved, daemons, tmp_path):
    file, url = saved("a", monitor_of(0)), daemons[0][0]
    (tmp_path / "link").symlink_to(file)
    for pair in [
        (file, tmp_path / "link"),
        (file, saved("copy", monitor_of(0))),
        (url, f"{url}/v1/snapshot/"),
        (url, url.replace("127.0.0.1", "localhost")),
    ]:
        assert "the same shard" in refusal(*pair, KMSTREAM_TOKEN=TOKEN)


def test_two_quiet_shards_may_have_the_same_counts(saved):
    quiet = monitor_of(0, detector=Loud(bit=1))
    assert json.loads(merge(saved("a", quiet), saved("b", quiet), "--json").stdout)["streams"] == 2


def test_a_shard_that_is_down_leaves_no_scores(saved, tmp_path):
    good = saved("a", monitor_of(0))
    (tmp_path / "cut").write_bytes(good.read_bytes()[:-9])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        message = refusal(good, tmp_path / "cut", tmp_path / "absent", url)
    for cause in "3 of 4 shards down", "cut: not a readable", "absent: No such", f"{url}: Conn":
        assert cause in message


def test_a_redirect_is_not_followed(server):
    asked = []
    elsewhere = server(lambda request: asked.append(request.headers))

    def redirect(request):
        request.send_response(307)
        request.send_header("Location", f"{elsewhere}/v1/snapshot")
        request.end_headers()

    assert "redirects are not followed" in refusal(server(redirect), KMSTREAM_TOKEN=TOKEN)
    assert not asked


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nSlow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_an_answer_that_trickles_runs_out_of_time(server, start):
    def trickle(request):
        with suppress(OSError):
            request.wfile.write(start)
            for _ in range(10_000):
                request.wfile.write(b" ")
                time.sleep(0.02)

    assert "no whole answer within 0.3 s" in refusal(server(trickle), "--timeout", 0.3)


def test_a_snapshot_past_the_size_limit_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MAX_BYTES", 2**20)

    def endless(request):
        with suppress(OSError):
            request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while True:
                request.wfile.write(b" " * 2**16)

    (tmp_path / "large").write_bytes(b" " * (2**20 + 1))
    assert refusal(server(endless), tmp_path / "large").count("at most 1 MiB") == 2


def test_a_secret_in_a_url_is_refused_and_not_shown(server):
    url = server(lambda request: None)
    assert "not from the URL" in refusal(url.replace("//", f"//me:{TOKEN}@"))
    assert "expected http://" in refusal(f"{url}/?token={TOKEN}")


def test_the_endpoint_drops_the_scores_while_a_shard_is_away_or_does_not_fit(saved):
    files = saved("a", monitor_of(0, window=120)), saved("b", monitor_of(1, window=120))
    registry = CollectorRegistry()
    registry.register(Gateway(shards.Shards(list(map(str, files)), None, 1), Questions()))

    def scrape():
        return (
            registry.get_sample_value("kmstream_merge_shard_up", {"shard": str(files[1])}),
            registry.get_sample_value("kmstream_merge_complete"),
            registry.get_sample_value("kmstream_arl_samples", {"detector": "d"}),
        )

    files[1].unlink()
    assert scrape() == (0, 0, None)
    saved("b", monitor_of(1))
    assert scrape() == (1, 0, None)
    saved("b", monitor_of(1, 2, window=120))
    assert scrape() == (1, 1, monitor_of(0, 1, 2).snapshot()["d"].arl.mean)


@pytest.mark.parametrize(("start", "split"), [(1050, 1), (1150, 0)])
def test_an_incident_in_two_shards_is_told_of(saved, caplog, start, split):
    files = []
    for stream, its_start in (0, 1050), (1, start):
        monitor = monitor_of(clock="time", max_gap=5)
        for pod in "ab":
            monitor.update_many(f"{pod}{stream}", values(stream), 1000 + np.arange(200))
        monitor.mark_incident(["*"], its_start, its_start + 30)
        files.append(saved(str(stream), monitor))
    assert merge(*files).exit_code == 0
    assert caplog.text.count("several shards") == split
    registry = CollectorRegistry(auto_describe=False)
    registry.register(Gateway(shards.Shards(list(map(str, files)), None, 1), Questions()))
    assert registry.get_sample_value("kmstream_merge_split_incidents") == split


@pytest.mark.slow
def test_the_endpoint_cuts_off_endless_headers(saved, free_port, tmp_path):
    file, port = saved("a", monitor_of(0)), free_port()
    command = [sys.executable, "-m", "kmstream", "merge", file, "--listen", f"127.0.0.1:{port}"]
    with (
        running(command, port, tmp_path / "log"),
        socket.create_connection(("127.0.0.1", port), timeout=10) as sender,
    ):
        sender.sendall(b"GET /metrics HTTP/1.1\r\nLong: ".ljust(2**16 + 1, b"x"))
        assert sender.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.slow
def test_the_command_serves_metrics_behind_the_token(daemons, tmp_path):
    (first, _), (second, stop) = daemons
    command = [sys.executable, "-m", "kmstream", "merge", first, second]
    command += ["--listen", "127.0.0.1:0", "--token-file", tmp_path / "token"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, headers = (
                process.stderr.readline().split()[-1],
                {"Authorization": f"Bearer {TOKEN}"},
            )
            with Client() as client:
                assert client.get(url).status_code == 401
                whole = client.get(url, headers=headers).text
                stop()
                partial = client.get(url, headers=headers).text
        finally:
            process.terminate()
        log = process.stderr.read()
    assert "kmstream_streams 2.0" in whole
    assert "kmstream_recent_arl_samples" in whole
    assert [line for line in partial.splitlines() if not line.startswith("#")] == [
        *(
            f'kmstream_merge_shard_up{{shard="{u}"}} {float(u == first)}'
            for u in sorted([first, second])
        ),
        "kmstream_merge_complete 0.0",
        "kmstream_merge_split_incidents 0.0",
    ]
    assert second in log
    assert TOKEN not in log
