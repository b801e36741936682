"""Against librdkafka's mock cluster, which speaks Kafka's protocol on loopback."""

import pytest

from tests.servers import wait_for

kafka = pytest.importorskip("confluent_kafka")


@pytest.fixture
def cluster():
    producer = kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics("plant", timeout=30).brokers.values()

    def produce(*records, **options):
        for key, value in records:
            producer.produce("plant", value, key, **options)
        assert producer.flush(30) == 0

    produce.keys = {"kafka__servers": f"{broker.host}:{broker.port}", "kafka__topics": "plant"}
    return produce


def test_keys_name_streams_and_timestamps_time_them(cluster, serving):
    cluster(("a", "0"), ("a", "junk"), ("a", None), (None, "0"), timestamp=1_000_000)
    cluster(("a", "0"), timestamp=9_000_000_000_000)
    cluster(("a", '{"value": 9}'), timestamp=1_030_000)
    with serving(**cluster.keys, monitor__clock="time", monitor__max_gap=60) as client:
        wait_for(lambda: client.snapshot().samples == 3)
        assert sorted(client.daemon.monitor.streams()) == ["a", "plant"]
        assert [alarm["at"] for alarm in client.get("/v1/alarms").json()["alarms"]] == [1030]
        wait_for(lambda: client.health("refused_total", source="kafka", reason="invalid") == 2)
        assert client.health("source_connected", source="kafka") == 1


def test_offsets_survive_kills_together_with_the_events(cluster, spawn):
    flags = [f"--set={key.replace('__', '.')}={value}" for key, value in cluster.keys.items()]
    for _ in range(2):
        cluster(*[(f"s{number % 20}", "0") for number in range(30_000)])
        client = spawn(*flags)
        wait_for(lambda client=client: client.health("events_total", source="kafka"))
        client.process.kill()
        client.process.wait()
    cluster(*[(f"s{number}", '{"end": true}') for number in range(20)])
    client = spawn(*flags)
    wait_for(lambda: client.snapshot().ended == 20)
    assert client.snapshot().samples == 60_000


def test_a_daemon_can_take_some_partitions(cluster, serving):
    cluster(("theirs", "0"), partition=0)
    cluster(("ours", "0"), partition=1)
    with serving(**cluster.keys, kafka__partitions="1") as client:
        assert wait_for(client.daemon.monitor.streams) == ["ours"]


def test_a_wrong_option_is_named_at_the_start(cluster, serving):
    with (
        pytest.raises(ValueError, match=r"kafka: options: .*no\.such"),
        serving(**cluster.keys, kafka__options={"no.such": 1}),
    ):
        pass
