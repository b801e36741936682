"""Against Mosquitto on loopback."""

import getpass
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from kmstream.daemon.sources.mqtt import Receipts
from tests.servers import running, wait_for

paho = pytest.importorskip("paho.mqtt.client")


@pytest.fixture
def broker(program, free_port, tmp_path):
    port, stack = free_port(), ExitStack()

    def start(*lines, queue=0):
        lines = lines or ["allow_anonymous true"]
        general = [f"user {getpass.getuser()}", f"max_queued_messages {queue}", "persistence true"]
        general += [f"persistence_location {tmp_path}/", f"listener {port} 127.0.0.1"]
        (tmp_path / "mosquitto.conf").write_text("\n".join([*general, *lines, ""]))
        command = [program("mosquitto"), "-c", tmp_path / "mosquitto.conf"]
        return stack.enter_context(running(command, port, tmp_path / "mosquitto.log"))

    @contextmanager
    def publisher(prepare=lambda client: None):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        prepare(client)
        client.connect("127.0.0.1", port)
        client.loop_start()
        sent = []
        try:
            yield lambda *message, qos=1, **more: sent.append(client.publish(*message, qos, **more))
            for message in sent:
                message.wait_for_publish(60)
        finally:
            client.disconnect()
            client.loop_stop()

    start.publisher, start.port = publisher, port
    start.keys = {"mqtt__url": f"mqtt://127.0.0.1:{port}", "mqtt__topics": "plant/#"}
    with stack:
        yield start


def connected(client, to=1):
    wait_for(lambda: client.health("source_connected", source="mqtt") == to)


def gaps(client):
    return [client.health(f"source_{name}_total", source="mqtt") for name in ("gaps", "lost")]


def flood(broker, count, topic="plant/a", **options):
    with broker.publisher() as publish:
        for _ in range(count):
            publish(topic, "0", **options)


def test_bad_messages_are_counted_and_block_nothing(broker, serving, caplog):
    broker()
    with broker.publisher() as publish:
        publish("plant/old", "9", retain=True)
    with serving(**broker.keys, limits__streams=2) as client:
        connected(client)
        with broker.publisher() as publish:
            publish("plant/a", "0")
            publish("plant/a", b"\xff\nforged")
            publish("plant/a", '{"label": "change", "at": -1}')
            publish("plant/a", '{"label": "change"}')
            publish("plant/b", '{"value": null, "group": "north"}')
            publish("plant/c", "0")
            publish("plant/a", "0")
            publish("plant/a", " 9.5\n")
        wait_for(lambda: client.health("refused_total", source="mqtt", reason="limit") == 1)
        wait_for(lambda: client.snapshot().samples == 4)
        snapshot = client.snapshot()
        assert client.health("refused_total", source="mqtt", reason="invalid") == 2
    assert [scores.add.mean for scores in snapshot.values()] == [1]
    assert (snapshot.missing, list(snapshot.groups)) == (1, ["north"])
    assert "skipped a message: plant/c: at most 2 streams" in caplog.text


def test_a_lost_acknowledgement_does_not_count_twice(broker, serving, monkeypatch):
    broker()
    with monkeypatch.context() as patch:
        patch.setattr(paho.Client, "ack", lambda *_: None)
        with serving(**broker.keys) as client:
            connected(client)
            with broker.publisher() as publish:
                for _ in range(300):  # more than Mosquitto's own window of 20
                    publish("plant/a", "0")
            wait_for(lambda: client.snapshot().samples == 300)
    with broker.publisher() as publish:
        publish("plant/a", "0")
        publish("plant/last", "0")
    with serving(**broker.keys) as client:
        wait_for(lambda: "plant/last" in client.daemon.monitor)
        assert client.snapshot().samples == 302
        assert client.health("repeated_total", source="mqtt") == 300
        assert gaps(client) == [0, 0]


def test_kills_in_a_flow_of_messages(broker, spawn):
    broker()
    flags = [f"--set={key.replace('__', '.')}={value}" for key, value in broker.keys.items()]
    client = spawn(*flags)
    connected(client)
    for _ in range(2):
        with broker.publisher() as publish:
            for number in range(3000):
                publish("plant/a", "0")
                if number == 2500:
                    wait_for(lambda c=client: c.health("events_total", source="mqtt"))
                    client.process.kill()
        client.process.wait()
        client = spawn(*flags)
    with broker.publisher() as publish:
        publish("plant/a", '{"end": true}')
    wait_for(lambda: client.snapshot().ended)
    assert client.snapshot().samples == 6000
    assert gaps(client) == [0, 0]


def test_it_reconnects_and_drops_old_topics(broker, serving):
    server = broker()
    with serving(**broker.keys | {"mqtt__topics": ["plant/#", "old/#"]}) as client:
        connected(client)
    with serving(**broker.keys) as client:
        connected(client)
        server.terminate()
        server.wait()
        connected(client, 0)
        broker()
        with broker.publisher() as publish:
            publish("old/a", "0")
            publish("plant/a", "0")
        assert wait_for(client.daemon.monitor.streams) == ["plant/a"]


def test_tls_and_credentials(broker, serving, program, tmp_path, monkeypatch, caplog):
    key, certificate, users = (str(tmp_path / name) for name in ("key", "certificate", "users"))
    make = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=t"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", users, "me", "hunter2"], check=True)
    broker(f"certfile {certificate}", f"keyfile {key}", f"password_file {users}")
    keys = broker.keys | {"mqtt__url": f"mqtts://127.0.0.1:{broker.port}", "mqtt__username": "me"}
    monkeypatch.setenv("KMSTREAM_MQTT_PASSWORD", "hunter3")
    with serving(**keys):
        wait_for(lambda: "CERTIFICATE_VERIFY_FAILED" in caplog.text)
    with serving(**keys, mqtt__ca_file=certificate):
        wait_for(lambda: "Not authorized" in caplog.text)
    monkeypatch.setenv("KMSTREAM_MQTT_PASSWORD", "hunter2")

    def log_in(client):
        client.tls_set_context(ssl.create_default_context(cafile=certificate))
        client.username_pw_set("me", "hunter2")

    with serving(**keys, mqtt__ca_file=certificate) as client:
        wait_for(lambda: client.health("source_connected", source="mqtt"))
        with broker.publisher(log_in) as publish:
            for _ in range(100):
                publish("plant/a", "0")
        wait_for(lambda: client.snapshot().samples == 100)
    assert "hunter" not in caplog.text


def test_a_queue_that_a_crashed_broker_sends_again_counts_once(broker, serving):
    server = broker()
    with serving(**broker.keys) as client:
        connected(client)
    flood(broker, 500)
    server.terminate()  # which saves the queue
    server.wait()
    server = broker()
    with serving(**broker.keys) as client:
        wait_for(lambda: client.snapshot().samples == 500)
        server.kill()
        server.wait()
        broker()
        flood(broker, 3)
        flood(broker, 1, "plant/last")
        wait_for(lambda: "plant/last" in client.daemon.monitor)
        assert client.snapshot().samples == 504
        assert gaps(client) == [1, 0]


def test_what_a_full_queue_dropped_is_counted(broker, serving, caplog):
    broker(queue=1000)  # Mosquitto's default
    with serving(**broker.keys) as client:
        connected(client)
    flood(broker, 5000)
    with serving(**broker.keys) as client:
        wait_for(lambda: client.snapshot().samples == 1000)
        flood(broker, 1, "plant/last")
        wait_for(lambda: "plant/last" in client.daemon.monitor)
        assert gaps(client) == [1, 4000]
        assert client.health("source_last_gap_timestamp_seconds", source="mqtt")
    assert "the broker dropped 4,000 messages" in caplog.text


@pytest.mark.parametrize(("line", "cause"), [("max_qos 0", "grants only QoS 0"), ("", "at QoS 0")])
def test_an_absence_at_qos_0_is_a_gap(broker, serving, caplog, line, cause):
    broker("allow_anonymous true", line)
    with serving(**broker.keys) as client:
        connected(client)
        flood(broker, 1, qos=0)
        wait_for(lambda: client.snapshot().samples)
        assert gaps(client) == [0, 0]
    assert cause in caplog.text
    with serving(**broker.keys) as client:
        connected(client)
        assert gaps(client) == [1, 0]


@pytest.mark.parametrize(
    ("connections", "lost"),
    [
        ([[*range(1, 61), *range(1, 51), 61, 90], [1, 2]], []),  # ids are used again at once
        ([[7, 900, 3, 40_000], [7]], []),  # or drawn at random
        ([[*range(65_500, 65_536), 1, 2], [3]], []),
        ([[*range(65_500, 65_535), 10]], [10]),
    ],
)
def test_ids_show_a_loss_only_if_the_broker_numbers_in_order(connections, lost):
    marks, counts = {}, []
    for ids in connections:
        receipts = Receipts(marks, True, lambda _, count: counts.append(count))
        assert not any(receipts.is_repeat(packet_id, "a", b"0", False) for packet_id in ids)
        marks = marks | receipts.marks()
    assert counts == lost
