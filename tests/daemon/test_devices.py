"""examples/devices.toml, on messages in the forms that each maker's documentation gives."""

import json
import tomllib
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from kmstream import Threshold
from kmstream.daemon.config import Device, load
from kmstream.daemon.intake import devices
from kmstream.daemon.intake.events import Refusal
from tests.daemon.test_kafka import cluster  # noqa: F401
from tests.daemon.test_mqtt import broker, connected  # noqa: F401
from tests.servers import wait_for

EXAMPLE = tomllib.loads((Path(__file__).parents[2] / "examples" / "devices.toml").read_text())
SETTINGS = {key: EXAMPLE[key] for key in ("devices", "monitor")}
EVERY = {"every": Threshold(abs, threshold=0)}
NOON = 1777636800  # 2026-05-01T12:00:00Z


def cpu(core, usage):
    tags = {"cpu": core, "host": "web1"}
    return {"fields": {"usage_user": usage}, "name": "cpu", "tags": tags, "timestamp": NOON}


MEMORY = {"fields": {"used": 5}, "name": "mem", "tags": {"host": "web1"}, "timestamp": NOON}
MESSAGES = {
    "zigbee2mqtt/hall": {"temperature": 21.5, "humidity": None, "last_seen": NOON * 1000},
    "zigbee2mqtt/button": {"action": "single", "last_seen": "2026-05-01T12:00:00.000Z"},
    "tele/plug/SENSOR": {
        "Time": "2026-05-01T14:00:00",
        "DS18B20-1": {"Id": "01144A0CB2AA", "Temperature": 48.1},
        "ENERGY": {"Power": 230, "Voltage": 229},
        "TempUnit": "C",
    },
    "telegraf": {"metrics": [cpu("cpu0", 3.5), MEMORY, cpu("cpu1", 9)]},
}
STREAMS = [
    "tele/plug/SENSOR/power",
    "tele/plug/SENSOR/probe",
    "web1/cpu0",
    "web1/cpu1",
    "zigbee2mqtt/hall/temperature",
]


def seen(client):
    alarms = client.get("/v1/alarms").json()["alarms"]
    return sorted((alarm["stream"], alarm["at"]) for alarm in alarms)


def read(message, sent=None, timed=True, **paths):
    reader = devices.DeviceReader(Device(**paths), timed)
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return [(event.stream, event.value, event.time) for event in reader.events(body, "topic", sent)]


def test_over_http(serving):
    with serving(EVERY, **SETTINGS) as client:
        names = ["zigbee", "zigbee", "tasmota", "telegraf"]
        answers = [
            client.post(f"/v1/devices/{name}", params={"stream": topic}, json=message).json()
            for name, (topic, message) in zip(names, MESSAGES.items(), strict=True)
        ]
        assert [answer["events"] for answer in answers] == [1, 0, 2, 2]
        assert seen(client) == [(stream, NOON) for stream in STREAMS]
        assert client.post("/v1/devices/other", json={}).status_code == 404
        refused = client.post("/v1/devices/zigbee", json={"temperature": 20})
        assert refused.status_code == 400
        cause = "the message has no text or number at last_seen"
        assert refused.json() == {"error": cause, "reason": "invalid", "cause": cause, "line": None}


@pytest.mark.slow
def test_over_mqtt_beside_plain_events(serving, broker, caplog):  # noqa: F811
    broker()
    with serving(EVERY, **SETTINGS, **broker.keys | {"mqtt__topics": "#"}) as client:
        connected(client)
        with broker.publisher() as publish:
            for topic, message in MESSAGES.items():
                publish(topic, json.dumps(message))
            publish("zz", json.dumps({"value": 1, "time": NOON}))
        wait_for(lambda: len(seen(client)) == 6)
        assert seen(client) == [(stream, NOON) for stream in [*STREAMS, "zz"]]
        assert client.health("ignored_total", source="mqtt") == 1
    assert "ignoring the messages on zigbee2mqtt/button" in caplog.text


@pytest.mark.slow
def test_over_kafka(serving, cluster):  # noqa: F811
    cluster((None, json.dumps(cpu("cpu0", 1))), ("key", json.dumps(cpu("cpu1", 2))))
    telegraf = {"telegraf": EXAMPLE["devices"]["telegraf"] | {"topics": "plant"}}
    with serving(EVERY, **SETTINGS | {"devices": telegraf}, **cluster.keys) as client:
        wait_for(lambda: len(seen(client)) == 2)
        assert seen(client) == [("web1/cpu0", NOON), ("web1/cpu1", NOON)]


def test_records_share_what_stands_beside_them():
    message = {
        "id": 7,
        "readings": [{"t": NOON, "x": 1, "y": "2"}, {"t": NOON + 1}, {"t": 5, "x": 3}],
    }
    samples = read(message, each="readings", stream="id", time="t", value="[x, y]")
    assert samples == [("7", [1, 2], NOON), ("7", [3, None], 5)]


def test_arrays_and_lines_hold_several():
    for body in b'[{"v": 1}, {"v": true}]', b'{"v": 1}\n{"v": NaN}\n{"v": true}\n':
        assert read(body, 9.0, value="v") == [("topic", 1, 9), ("topic", True, 9)]


@pytest.mark.parametrize(
    "time",
    [NOON, NOON * 10**3, NOON * 10**6, NOON * 10**9, str(NOON * 1000), "2026-05-01T14:00:00+02:00"],
)
def test_times_in_any_unit(time):
    assert read({"v": 1, "t": time}, value="v", time="t") == [("topic", 1, NOON)]


def test_a_local_time_needs_a_zone_and_an_hour_that_comes_twice_is_the_nearer():
    message, first = {"v": 1, "t": "2026-10-25T02:30:00"}, 1792888200
    with pytest.raises(Refusal, match="zone"):
        read(message, value="v", time="t")
    assert read(message, timed=False, value="v", time="t") == [("topic", 1, None)]
    for sent in first, first + 3600:
        assert read(message, sent + 2, value="v", time="t", zone="Europe/Berlin")[0][2] == sent


@pytest.mark.parametrize(
    "body",
    [b"online", b"\xff", b'{"v": "ON", "t": 1}', b'{"v": 1, "t": "noon"}', b"[" * 100_000],
    ids=range(5),
)
def test_what_cannot_be_read_is_refused(body):
    with pytest.raises(Refusal):
        read(body, value="v", time="t")


@pytest.mark.parametrize(
    ("topics", "matched"), [("a/+", ["a/b"]), ("a/#", ["a", "a/b", "a/b/c"]), ("a.b", []), ([], [])]
)
def test_topics_are_filters(topics, matched):
    reader = devices.DeviceReader(Device(value="v", topics=topics), True)
    assert list(filter(reader.reads, ["a", "a/b", "a/b/c", "ab"])) == matched


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("value.probe", "DS18B20-1.Temperature", "quotes"), ("zone", "Mars/Olympus", "not a zone")],
)
def test_a_mistake_in_the_settings_is_named(key, value, cause):
    with pytest.raises(ValueError, match=rf"devices\.x: .*{cause}"):
        devices.readers(load(None, {"devices.x.value.power": "p", f"devices.x.{key}": value}))


BERLIN = {"value": "v", "time": "t", "zone": "Europe/Berlin"}
AUTUMN = 1761440400  # 2025-10-26T01:00:00Z, when Berlin's clocks go back from three to two


def local(time):
    return {"v": 1, "t": datetime.fromtimestamp(time, ZoneInfo("Europe/Berlin")).strftime("%FT%T")}


@pytest.mark.parametrize("size", [1, 7, 240])
def test_late_messages_across_the_autumn_change_keep_their_times(serving, size):
    times = list(range(AUTUMN - 7200, AUTUMN + 7200, 60))
    settings = {"devices": {"meter": BERLIN}, "monitor__clock": "time", "monitor__max_gap": 300}
    for part in times[:130], times[130:]:  # with a restart in the second two o'clock
        with serving(**settings) as client:
            for start in range(0, len(part), size):
                messages = list(map(local, part[start : start + size]))
                refused = client.post("/v1/devices/meter", json=[*messages, {"v": 1}])
                assert refused.status_code == 400
                client.post("/v1/devices/meter", json=messages).raise_for_status()
            kept = client.daemon.samples.read("meter", 0, 2 * AUTUMN)[0]
    assert kept.tolist() == times


MINUTES = list(range(-90, 90))


@pytest.mark.parametrize(
    ("minutes", "sent"),
    [
        (MINUTES, lambda minute: minute),
        (MINUTES, lambda minute: minute + 60),
        (MINUTES, lambda minute: minute - 10),
        (MINUTES, lambda minute: max(minute, 30) if minute > -70 else minute),
        ([-70, 30, 31], lambda minute: minute),
        ([-180, -120, -60, 0, 60], lambda _: 999),
        ([-150, -105, -60, -15, 30, 75], lambda _: 999),
        ([-400, -399, -60, -59, -40, -20, 0], lambda _: 999),
        ([-42, -40, -41, -41, -20, -2, 1, -1, 2], lambda _: 999),
        (MINUTES[::-1], lambda _: 999),
    ],
    ids=[
        "live",
        "an hour late",
        "a fast clock",
        "catching up",
        "live after a silence",
        "hourly",
        "every 45 minutes",
        "late after a silence",
        "out of order and twice",
        "newest first",
    ],
)
def test_each_stream_goes_on_from_its_own_last_time(minutes, sent):
    reader = devices.DeviceReader(Device(**BERLIN), True)
    for minute in minutes:
        time, now = AUTUMN + 60 * minute, AUTUMN + 60 * sent(minute) + 1
        assert reader.events(json.dumps(local(time)).encode(), "a", now)[0].time == time
        reader.events(json.dumps(local(now)).encode(), "another", now)
