"""The daemon, with durability on and a 16-setting sweep, beside programs that only read its input.

`python benchmarks/daemon.py [http] [kept] [brokers] [restart] [pauses] [memory] [churn]` runs some
parts, and a number among them picks one size of fleet.
Memory is read from /proc, and the MQTT part needs Mosquitto.
"""

import functools
import http.client
import itertools
import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
from timing import report, show

import kmstream as km

SWEEP = "CUSUM:threshold=5,6,7,8,9,10,11,12:slack=0.5,1"
CLOCKS = {"sample": [], "time": ["--clock", "time", "--max-gap", "1h"]}
FLEETS = [int(word) for word in sys.argv[1:] if word.isdigit()] or [1000, 10_000, 100_000]
rng = np.random.default_rng(11)
epochs = itertools.count(10**9, 10**6)


def serve_floor(port):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    class Sample(msgspec.Struct, gc=False):
        stream: str
        value: float
        time: float = 0.0

    decoder = msgspec.json.Decoder(Sample)

    async def events(request):
        return JSONResponse({"events": len(decoder.decode_lines(await request.body()))})

    app = Starlette(routes=[Route("/v1/events", events, methods=["POST"])])
    uvicorn.run(app, port=port, log_level="warning")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command):
    """Starts `command(port)` and waits for the port."""
    port, start = free_port(), time.perf_counter()
    with subprocess.Popen(command(str(port)), stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, process.args
                time.sleep(0.01)
            process.port, process.start_up = port, time.perf_counter() - start
            yield process
        finally:
            process.kill()


def scratch():
    """Beside this file, because /tmp may be memory, where a sync costs nothing."""
    return tempfile.TemporaryDirectory(prefix=".state-", dir=Path(__file__).parent)


@contextmanager
def daemon(*flags, state=None, detectors=("--detector", SWEEP)):
    with scratch() as fresh:
        serve = [sys.executable, "-m", "kmstream", "serve", *detectors, *flags]
        serve += ["--state", state or fresh]
        with running(lambda port: [*serve, "--listen", f"127.0.0.1:{port}"]) as process:
            yield process


def get(server, path):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read()


def request(events):
    body = msgspec.json.Encoder().encode_lines(events)
    head = b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


@functools.cache
def prepared(streams, size, clock):
    count = max(100_000, 2 * streams) if size > 1 else 5000
    names = np.concatenate([rng.permutation(streams) for _ in range(count // streams)]).tolist()
    stamp = {"time": 1111111111.125} if clock == "time" else {}
    samples = zip(names, rng.normal(size=count).round(4).tolist(), strict=True)
    events = [{"stream": f"pump-{name}", "value": x, **stamp} for name, x in samples]
    return [request(events[at : at + size]) for at in range(0, count, size)]


def requests(streams, size, clock):
    """Endless requests. Time moves seldom: a request that is overtaken would lose its samples."""
    start = next(epochs)
    for number, each in enumerate(itertools.cycle(prepared(streams, size, clock))):
        second = b"%d" % (start + number // 500)
        yield each.replace(b"1111111111", second) if clock == "time" else each


def load(server, source, seconds, connections=4):
    """Keeps a request in flight on each connection. Returns when each answer came."""
    answered, start = [], time.perf_counter()
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for _ in range(connections):
            peer = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(peer, selectors.EVENT_READ, bytearray())
            peer.sendall(next(source))
        while selector.get_map():
            for key, _ in selector.select():
                key.data.extend(chunk := key.fileobj.recv(4096))
                assert chunk, "the server hung up"
                if key.data.endswith(b"}"):
                    assert key.data.startswith(b"HTTP/1.1 200"), key.data
                    key.data.clear()
                    answered.append(time.perf_counter() - start)
                    if answered[-1] < seconds and (following := next(source, None)):
                        key.fileobj.sendall(following)
                    else:
                        selector.unregister(key.fileobj)
    return np.array(answered)


def warm(server, source, streams):
    load(server, itertools.islice(source, max(4, streams // 1000)), 600)
    get(server, "/metrics")


def bench_http():
    """Each shape is the samples in a request, and the requests in flight."""
    usual = [(1000, 4), (1000, 16)]
    others = {1000: [(100, 4), (10_000, 4), (1, 1), (1, 32)]}
    with running(lambda port: [sys.executable, __file__, "floor", port]) as floor:
        for (clock, flags), streams in itertools.product(CLOCKS.items(), FLEETS):
            with daemon(*flags) as server:
                warm(server, source := requests(streams, 1000, clock), streams)
                load(server, source, 1)  # until the journal's files have their size
                for size, connections in usual + others.get(streams, []):
                    source, best = requests(streams, size, clock), {}
                    for rival in [server, floor] * 3:
                        times = load(rival, source, 0.3, connections)
                        best[rival] = min(best.get(rival, np.inf), times[-1] / len(times))
                    what = f"HTTP, {clock} clock, {streams:,} streams, {size:,} a request, "
                    what += f"{connections} in flight, {size / best[server]:,.0f} samples/s"
                    report(what, best[server], best[floor], at_least=0.3 * (size == 1000))
                scores = json.loads(get(server, "/v1/scores"))
                assert scores["dropped"] < scores["samples"] / 100


def bench_kept():
    """Five turns each, added up. A turn writes five files of samples, and some a checkpoint."""
    for (clock, flags), streams in itertools.product(CLOCKS.items(), FLEETS):
        with daemon(*flags) as keeping, daemon(*flags, "--set=samples.age=0") as plain:
            source, turns = requests(streams, 1000, clock), {keeping: [], plain: []}
            for server in [keeping, plain] * 6:  # the first turn only warms up
                turns[server].append(load(server, itertools.islice(source, 5200), 600, 16)[-1])
        what = f"A request with samples kept, {clock} clock, {streams:,} streams, against none"
        report(what, *(np.mean(times[1:]) / 5200 for times in turns.values()), at_most=1.15)


def wait_for(server, samples):
    while km.Snapshot.loads(get(server, "/v1/snapshot")).samples < samples:
        time.sleep(0.1)


def bench_mqtt(clock, count=30_000):
    """Both readers drain a backlog, so the publisher takes no time from them."""
    from paho.mqtt import client as paho

    mosquitto = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    with tempfile.NamedTemporaryFile("w") as settings:

        def command(port):
            lines = f"listener {port} 127.0.0.1", "allow_anonymous true", "max_queued_messages 0"
            print(*lines, sep="\n", file=settings, flush=True)
            return [mosquitto, "-c", settings.name]

        with running(command) as broker:
            source = [f"--set=mqtt.url=mqtt://127.0.0.1:{broker.port}", "--set=mqtt.topics=pumps/#"]
            with daemon(*CLOCKS[clock], *source) as server:
                warm(server, requests(100, 1000, "sample"), 100)
                seen, bare = [], paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
                bare.on_message = lambda *arguments: seen.append(float(arguments[2].payload))
                window = paho.Properties(paho.PacketTypes.CONNECT)
                window.ReceiveMaximum = 4096
                bare.connect("127.0.0.1", broker.port, keepalive=600, properties=window)
                bare.subscribe("pumps/#", qos=1)
                server.send_signal(signal.SIGSTOP)
                publisher = paho.Client(paho.CallbackAPIVersion.VERSION2)
                publisher.max_inflight_messages = 0
                publisher.connect("127.0.0.1", broker.port)
                for number, value in enumerate(rng.normal(size=count)):
                    last = publisher.publish(f"pumps/{number % 1000}", f"{value:.4f}", qos=1)
                while not last.is_published():
                    publisher.loop()
                server.send_signal(signal.SIGCONT)
                start = time.perf_counter()
                wait_for(server, count + 4000)
                ours, start = time.perf_counter() - start, time.perf_counter()
                while len(seen) < count:
                    bare.loop()
                floor = time.perf_counter() - start
    what = f"MQTT, {clock} clock, {count / ours:,.0f} messages/s, against paho alone"
    report(what, ours / count, floor / count)


def bench_kafka(clock, count=300_000):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

    producer = Producer(
        {"test.mock.num.brokers": 1, "queue.buffering.max.messages": count, "log_level": 0}
    )
    found = producer.list_topics("pumps", timeout=30)
    (address,) = (f"{broker.host}:{broker.port}" for broker in found.brokers.values())
    source = [f"--set=kafka.servers={address}", "--set=kafka.topics=pumps"]
    with daemon(*CLOCKS[clock], *source) as server:
        warm(server, requests(100, 1000, "sample"), 100)
        server.send_signal(signal.SIGSTOP)
        for number, value in enumerate(rng.normal(size=count)):
            producer.produce("pumps", f"{value:.4f}", f"p{number % 1000}")
        producer.flush()
        server.send_signal(signal.SIGCONT)
        start = time.perf_counter()
        wait_for(server, count + 4000)
        ours = time.perf_counter() - start
    with closing(Consumer({"bootstrap.servers": address, "group.id": "floor"})) as bare:
        partitions = found.topics["pumps"].partitions
        bare.assign([TopicPartition("pumps", number, OFFSET_BEGINNING) for number in partitions])
        bare.poll()
        start = time.perf_counter()
        for _ in range(count - 1):
            float(bare.poll().value())
        floor = time.perf_counter() - start
    what = (
        f"Kafka (mock), {clock} clock, {count / ours:,.0f} messages/s, against the consumer alone"
    )
    report(what, ours / count, floor / count)


def bench_brokers():
    for clock in CLOCKS:
        bench_mqtt(clock)
        bench_kafka(clock)


def bench_restart():
    """With the default detectors."""
    for (clock, flags), streams in itertools.product(CLOCKS.items(), FLEETS):
        with scratch() as state:
            start = functools.partial(daemon, *flags, state=state, detectors=())
            with start() as server:
                empty = server.start_up
                load(server, itertools.islice(requests(streams, 1000, clock), 1000), 600)
            with start() as server:
                replayed = server.start_up
            with start() as server:
                what = f"Restart, {clock} clock, {streams:,} streams, against an empty start"
                report(f"{what}: from a checkpoint", server.start_up, empty, at_most=2)
                report(f"{what}: replaying 1M samples", replayed, empty, at_most=2)


def bench_pauses():
    """Scrapes and checkpoints each second, which is 15 and 60 times as often as is usual."""
    for (clock, flags), streams in itertools.product(CLOCKS.items(), FLEETS):
        with daemon(*flags, "--set=checkpoint_every=1") as server:
            source, scrapes, done = requests(streams, 1000, clock), [], threading.Event()
            warm(server, source, streams)
            load(server, source, 2)  # the first checkpoint imports what writes the kept samples

            def scrape(server=server, scrapes=scrapes):
                start = time.perf_counter()
                get(server, "/metrics")
                scrapes.append(time.perf_counter() - start)

            def keep_scraping(done=done, scrape=scrape):
                while not done.wait(1):
                    scrape()

            (scraper := threading.Thread(target=keep_scraping)).start()
            times = load(server, source, 8)
            done.set()
            scraper.join()
            loaded = np.median(scrapes)
            scrape(), scrape()
        what = f"Scrape under {len(times) / times[-1] / 1000:.2f}M samples/s, {clock} clock, "
        report(f"{what}{streams:,} streams, against an idle one", loaded, scrapes[-1])
        pause = np.diff(times).max()
        verdict = "met" if pause <= 0.05 else "MISSED"
        print(f"Longest pause in ingest meanwhile: {show(pause)} (target 50 ms: {verdict})")


def memory_of(server, measure):
    """In MB: VmRSS now, or VmHWM at the peak."""
    lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1000 for line in lines if line.startswith(measure))


def bench_memory(streams=1_000_000):
    """The checkpoint that SIGTERM brings, and the restart from it."""
    flags = [f"--set=limits.streams={streams}", "--set=checkpoint_every=1h"]
    with scratch() as state:
        with daemon(*flags, state=state) as server:
            load(server, iter(prepared(streams, 1000, "sample")), 600)
            get(server, "/metrics")
            running, start = memory_of(server, "VmRSS"), time.perf_counter()
            Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # the peak starts anew
            server.terminate()
            saving = running
            with suppress(StopIteration):  # it has exited
                while True:
                    saving = memory_of(server, "VmHWM")
                    time.sleep(0.01)
            assert server.wait() == 0
            seconds = time.perf_counter() - start
        with daemon(*flags, state=state) as server:
            starting = memory_of(server, "VmHWM")
            assert json.loads(get(server, "/v1/scores"))["streams"] == streams
    print(
        f"Memory, {streams:,} streams: {running:,.0f} MB running, {saving / running:.2f}x that to "
        f"save in {seconds:.1f} s, and {starting / running:.2f}x to restart"
    )


def bench_churn():
    """Streams of 200 samples. One in ten has a change, and half are left to end as idle."""
    events = [
        {"stream": f"########-{n % 50}", "value": round(rng.normal(), 4)} for n in range(10**4)
    ]
    events += [{"stream": f"########-{n}", "label": "change", "at": 150} for n in range(0, 50, 10)]
    template = request(events + [{"stream": f"########-{n}", "end": True} for n in range(25)])
    source = (template.replace(b"########", b"%08d" % number) for number in itertools.count())
    flags = ["--set=idle=1", "--set=checkpoint_every=1", "--set=monitor.history=1000"]
    with scratch() as state, daemon(*flags, state=state) as server:
        for _ in range(6):
            load(server, itertools.islice(source, 500), 600)
            scores = json.loads(get(server, "/v1/scores"))
            disk = sum(file.stat().st_size for file in Path(state).glob("[!.]*"))
            print(
                f"Churn: {scores['samples']:,} samples, {scores['ended']:,} streams ended, "
                f"memory {memory_of(server, 'VmRSS'):.0f} MB, disk {disk / 1e6:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["floor"]:
        serve_floor(int(sys.argv[2]))
    else:
        every = ["http", "kept", "brokers", "restart", "pauses", "memory", "churn"]
        for part in [word for word in sys.argv[1:] if not word.isdigit()] or every:
            globals()[f"bench_{part}"]()
