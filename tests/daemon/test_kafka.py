"""Against librdkafka's mock cluster, which speaks Kafka's protocol on loopback."""

import pytest

from kmstream.monitor import tracker_of
from tests.servers import wait_for

kafka = pytest.importorskip("confluent_kafka")


@pytest.fixture
def cluster():
    from tests.daemon.kafka_mock import mock_cluster

    with mock_cluster() as started:
        yield started


def health(client, name):
    return client.health(f"source_{name}", source="kafka")


def test_keys_name_streams_and_timestamps_time_them(cluster, serving):
    cluster(("a", "0"), ("a", "junk"), ("a", None), (None, "0"), timestamp=1_000_000)
    cluster(("a", "0"), timestamp=9_000_000_000_000)
    cluster(("a", '{"value": 9}'), timestamp=1_030_000)
    with serving(**cluster.keys, monitor__clock="time", monitor__max_gap=60) as client:
        wait_for(lambda: client.snapshot().samples == 3)
        assert sorted(client.daemon.monitor.streams()) == ["a", "plant"]
        assert [alarm["at"] for alarm in client.get("/v1/alarms").json()["alarms"]] == [1030]
        assert client.health("refused_total", source="kafka", reason="invalid") == 1
        wait_for(lambda: client.health("dropped_samples_total", source="kafka", reason="future"))
        assert client.health("source_connected", source="kafka") == 1


@pytest.mark.slow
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


def read_all(serving, cluster, samples):
    """The gaps and the records lost, once there are this many samples."""
    with serving(**cluster.keys) as client:
        wait_for(lambda: client.snapshot().samples >= samples and health(client, "connected"))
        assert client.snapshot().samples == samples
        return health(client, "gaps_total"), health(client, "lost_total")


@pytest.mark.parametrize("count", [4, 10, 25])
@pytest.mark.newest
@pytest.mark.slow
def test_a_recreated_topic_is_read_from_its_start(cluster, serving, count):
    cluster(*[("a", "0")] * 10, partition=0, timestamp=1000)
    assert read_all(serving, cluster, 10) == (0, 0)
    assert read_all(serving, cluster, 10) == (0, 0)
    cluster.recreate()
    cluster(*[("a", "0")] * count, partition=0, timestamp=2000)
    assert read_all(serving, cluster, 10 + count) == (1, 0)


@pytest.mark.slow
def test_another_cluster_is_read_from_its_start(cluster, serving):
    from tests.daemon.kafka_mock import mock_cluster

    cluster(*[("a", "0")] * 10, partition=0)
    read_all(serving, cluster, 10)
    with mock_cluster() as other:
        other(*[("a", "0")] * 25, partition=0)
        assert read_all(serving, other, 35) == (1, 0)


@pytest.mark.newest
@pytest.mark.slow
def test_records_lost_to_retention_are_counted(cluster, serving, caplog):
    cluster(*[("a", "0")] * 10, partition=0)
    read_all(serving, cluster, 10)
    for _ in range(3):
        cluster(*[("a", "0")] * 7, partition=0)
    cluster.delete_before(0, 24)
    assert read_all(serving, cluster, 17) == (1, 14)
    assert "plant/0: offsets 10 to 23 were deleted" in caplog.text
    assert read_all(serving, cluster, 17) == (1, 14)


@pytest.mark.parametrize("queue_bytes", [2**25, 2**18], ids=["roomy", "pausing"])
@pytest.mark.slow
def test_keyless_records_are_merged_by_time(cluster, serving, queue_bytes):
    def records(times):
        # A producer sticks to one partition for a while.
        return [(None, "0", {"timestamp": 1000 * at, "partition": at // 70 % 4}) for at in times]

    cluster(*records(range(1, 20_000)), (None, "0", {"timestamp": 9 * 10**12, "partition": 0}))
    cluster(*records(range(20_000, 40_001)))
    keys = {"limits__queue_bytes": queue_bytes, "limits__body_bytes": 2**10}
    with serving(**cluster.keys, **keys, monitor__clock="time", monitor__max_gap=60) as client:
        wait_for(lambda: tracker_of(client.daemon.monitor).position("plant") == 40_000)
        snapshot = client.snapshot()
    assert (snapshot.samples, snapshot.dropped) == (40_000, 0)


def test_a_fetch_that_ends_in_a_wrong_time_lets_no_partition_run_ahead():
    from kmstream.daemon.sources.kafka import _merge, _Partition, _Record

    partitions = [_Partition("plant", number, 0, 0, 0) for number in range(2)]

    def merged_after(*fetches):
        for partition, times in zip(partitions, fetches, strict=True):
            partition.waiting.extend(_Record(time, 0, 1, 0, 0, ()) for time in times)
        return [record.time for record in _merge(partitions, now=9, most=100)]

    first = merged_after([1, 9e9], [2, 5, 6])
    for partition in partitions:
        partition.at_end = True
    assert first + merged_after([3, 4], []) == [1, 2, 9e9, 3, 4, 5, 6]


@pytest.mark.slow
def test_unauthorised_fetches_are_not_a_connection(cluster, serving, caplog):
    from tests.daemon.kafka_mock import FETCH

    cluster(("a", "0"))
    cluster.fail(FETCH, kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with serving(**cluster.keys) as client:
        wait_for(lambda: "grant the daemon's user Read on the topic" in caplog.text)
        assert health(client, "connected") == 0
        assert 0 < health(client, "lag_seconds") < health(client, "lag_seconds")
        cluster.mend_fetches()
        wait_for(lambda: client.snapshot().samples == 1 and health(client, "connected"))


@pytest.mark.parametrize(
    "error",
    [
        "GROUP_AUTHORIZATION_FAILED",
        "COORDINATOR_LOAD_IN_PROGRESS",
        "COORDINATOR_NOT_AVAILABLE",
        "NOT_COORDINATOR",
    ],
)
@pytest.mark.slow
def test_it_needs_no_group(cluster, serving, caplog, error):
    from tests.daemon.kafka_mock import FIND_COORDINATOR

    cluster.fail(FIND_COORDINATOR, getattr(kafka.KafkaError, error))
    for samples in 10, 20:
        cluster(*[("a", "0")] * 10)
        assert read_all(serving, cluster, samples) == (0, 0)
    assert "trying again" not in caplog.text


def test_secret_options_come_from_files(cluster, serving, tmp_path, monkeypatch):
    from kmstream.daemon.sources import kafka as source

    given = []
    monkeypatch.setattr(
        source, "Consumer", lambda options: given.append(options) or kafka.Consumer(options)
    )
    (tmp_path / "secret").write_text("hunter2\n")
    names = "ssl.key.password", "sasl.oauthbearer.client.secret"
    files = {f"kafka__secret_files__{name}": str(tmp_path / "secret") for name in names}
    with serving(**cluster.keys, **files) as client:
        wait_for(lambda: health(client, "connected"))
    assert [given[-1][name] for name in names] == ["hunter2"] * 2
