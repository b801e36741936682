"""`kmstream serve` as a process that is killed, stopped, or starved of disk and memory."""

import itertools
import json
import multiprocessing
import os
import random
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from river import drift

from kmstream import Monitor
from kmstream.daemon import Daemon
from kmstream.detectors import CUSUM
from tests.servers import wait_for

pytestmark = pytest.mark.slow

ONE = {"stream": "a", "value": 0}
KILLS = 50

needs_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


def detectors():
    return {"chart": CUSUM(threshold=2), "river": drift.PageHinkley(threshold=4)}


def request(sender, number):
    """A sender's batches, with late labels, ends and reused names. Senders share no stream."""
    rng = random.Random(f"{sender}/{number}")
    names = [f"{sender}/{letter}" for letter in "abc"]
    events = [{"stream": rng.choice(names), "value": rng.gauss()} for _ in range(60)]
    events.append({"stream": names[0], "label": rng.choice(["change", "recovery"]), "at": number})
    if number % 5 == 0:
        events.insert(30, {"stream": names[1], "end": True})
    return events


def unbroken(counts):
    monitor = Monitor(detectors())
    for sender, count in enumerate(counts):
        for event in itertools.chain(*(request(sender, number) for number in range(count))):
            if "value" in event:
                monitor.update(event["stream"], event["value"])
            elif "end" in event:
                monitor.end(event["stream"])
            else:
                getattr(monitor, f"mark_{event['label']}")(event["stream"], event["at"])
    return monitor.snapshot()


def serve_for_ever(config, pipe):
    with Daemon(config, detectors()) as daemon:
        pipe.send(daemon.url)
        daemon.stopping.wait()


# Forking skips the seconds that each of the fifty processes would spend on imports.
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(configure):
    config, rng, acknowledged = configure(checkpoint_every=0.02), random.Random(3), [0, 0, 0]
    with Daemon(configure(state=f"{config.state}-warm"), detectors()) as daemon:
        daemon.submit(request(0, 0))
    fork = multiprocessing.get_context("fork")

    def send(sender, url, most=10**9):
        """Only an unanswered request is sent again, so a lost one would stay lost."""
        with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
            for number in range(acknowledged[sender], acknowledged[sender] + most):
                body, key = json.dumps(request(sender, number)), f"{sender}/{number}"
                try:
                    answer = client.post(url, content=body, headers={"idempotency-key": key})
                except httpx.TransportError:
                    return
                answer.raise_for_status()
                acknowledged[sender] += 1

    for life in range(KILLS + KILLS // 5):
        reader, writer = fork.Pipe(duplex=False)
        process = fork.Process(target=serve_for_ever, args=(config, writer))
        process.start()
        writer.close()
        with reader, ThreadPoolExecutor(3) as pool:
            try:
                during_start = life % 6 == 0
                url = None if during_start else reader.recv() + "/v1/events"
                before = sum(acknowledged) if url else -1
                sending = [pool.submit(send, sender, url) for sender in range(3) if url]
                wait_for(lambda before=before: sum(acknowledged) > before)  # on a busy machine too
                time.sleep(rng.uniform(0, 0.03 if during_start else 0.12))
            finally:
                process.kill()
                process.join()
            assert process.exitcode == -signal.SIGKILL
            assert not any(future.result() for future in sending)
    with Daemon(config, detectors()) as daemon:
        for sender in range(3):
            send(sender, f"{daemon.url}/v1/events", most=1)
        assert daemon.monitor.snapshot() == unbroken(acknowledged)
    assert sum(acknowledged) > KILLS
    assert not list(config.state.glob("*.tmp"))


def test_sigterm_drains_and_a_second_daemon_is_refused(spawn, folder):
    client, answers, flowing = spawn(), [], threading.Event()
    with pytest.raises(RuntimeError, match="exit code 2: error: another daemon"):
        spawn()

    def send(_):
        with pytest.raises(httpx.TransportError):  # noqa: PT012
            while True:
                answers.append(client.send_events(ONE).raise_for_status())
                if len(answers) > 20:
                    flowing.set()

    with ThreadPoolExecutor(4) as pool:
        sending = pool.map(send, range(4))
        flowing.wait(60)
        client.process.terminate()
        list(sending)
    assert client.process.wait(60) == 0
    assert Monitor.load(folder / "checkpoint.db").snapshot().samples == len(answers)


@needs_linux
def test_a_full_disk_refuses_events_until_there_is_room(spawn):
    client, rng = spawn("--set", "checkpoint_every=0.05"), random.Random(1)
    pid, unlimited = client.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)

    def send():
        events = [{"stream": f"s{n}", "value": rng.gauss(1)} for n in range(2000)]
        return client.send_events(*events).status_code

    statuses = [send()]
    client.snapshot()
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (120_000, unlimited[1]))
    statuses += [send() for _ in range(15)]
    assert set(statuses) == {200, 503}
    wait_for(lambda: client.health("checkpoint_failures_total"))
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited[1]))
    assert (send(), client.get("/healthz").status_code, client.health("writable")) == (503, 503, 0)
    assert client.snapshot().samples == 2000 * statuses.count(200)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, unlimited)
    wait_for(lambda: client.get("/healthz").is_success)
    assert send() == 200
    before = client.snapshot()
    client.process.kill()
    client.process.wait()
    assert spawn().snapshot() == before


@needs_linux
def test_the_default_limits_hold_under_a_memory_cap(spawn, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2")  # an arena reserves far more than it uses
    client = spawn()
    client.send_events(ONE, {"stream": "a", "label": "change", "end": True})
    client.get("/metrics")
    pages = int(Path(f"/proc/{client.process.pid}/statm").read_text().split()[5])
    cap = pages * os.sysconf("SC_PAGE_SIZE") + 768 * 2**20
    resource.prlimit(client.process.pid, resource.RLIMIT_DATA, (cap, cap))

    def post(body):
        return client.post("/v1/events", content=body).status_code

    def streams(prefix):
        return "".join(f'{{"stream":"{prefix}/{n}","value":1}}\n' for n in range(90_000))

    with ThreadPoolExecutor(30) as pool:
        statuses = list(pool.map(post, map(streams, range(30))))
        assert sorted(statuses) == [200] + [429] * 29
        assert set(pool.map(post, [bytes(2**24)] * 30)) == {413}
    assert client.snapshot().streams == 90_000
