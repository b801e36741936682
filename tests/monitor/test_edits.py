"""A label that cannot be what its sender meant is refused, or shows in the outputs."""

from datetime import datetime

import pytest

import kmstream as km
from kmstream.monitor import tracker_of
from tests.oracle import LOUD, QUIET, Loud

NOW = datetime(2026, 5, 1, 12).timestamp()
DAY = 86400
TIMED = {"clock": "time", "max_gap": 60}


def pump(**rules):
    """100 samples, and 10 false alarms."""
    monitor = km.Monitor({"d": Loud()}, **rules)
    times = [NOW + i for i in range(100)] if monitor.settings.timed else None
    monitor.update_many("pump-7", [LOUD, *[QUIET] * 9] * 10, times)
    return monitor


WAYS = {
    "change": lambda monitor, stream, at: monitor.mark_change(stream, at),
    "recovery": lambda monitor, stream, at: monitor.mark_recovery(stream, at),
    "many": lambda monitor, stream, at: monitor.mark_many(["pump-7", stream], [at, at]),
    "incident": lambda monitor, stream, at: monitor.mark_incident(stream, at),
    "batch": lambda monitor, stream, at: monitor.apply(
        km.Batch(edits=[km.Edit("change", stream, at)])
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("rules", "stream", "at", "message"),
    [
        (TIMED, "pump-7", 10_000, "10000 is 1970-01-01T02:46:40Z; .* not a sample index"),
        (TIMED, "pump-8", 10_000, "not a sample index"),
        (TIMED, "pump-7", NOW - 365 * DAY, "2025-05-01.* before the stream's first sample"),
        (TIMED, "pump-7", NOW + 365 * DAY, "2027-05-01.* after the latest sample"),
        ({}, "pump-7", int(NOW), 'far beyond the stream.s 100 samples; a time needs clock="time"'),
    ],
)
def test_a_label_far_outside_its_stream_is_refused(way, rules, stream, at, message):
    monitor = pump(**rules)
    with pytest.raises(ValueError, match=message):
        WAYS[way](monitor, stream, at)
    assert (monitor.snapshot(), monitor.streams()) == (pump(**rules).snapshot(), ["pump-7"])


def test_the_wrapper_refuses_alike():
    detector = km.Monitored(Loud(), **TIMED)
    detector.update(LOUD, NOW)
    with pytest.raises(ValueError, match="not a sample index"):
        detector.mark_change(10_000)


def test_an_ended_stream_takes_no_label_far_past_its_end():
    monitor = pump()
    monitor.end("pump-7")
    monitor.mark_recovery("pump-7", 120)
    with pytest.raises(ValueError, match="100 samples, and it has ended"):
        monitor.mark_change("pump-7", 50_000)


def test_what_may_be_meant_is_taken():
    monitor = pump(**TIMED)
    monitor.mark_incident("pump-7", NOW - 3 * DAY, NOW + 50)  # under way at the first sample
    monitor.mark_incident("pump-7", NOW + 30 * DAY, NOW + 31 * DAY)  # planned
    monitor.mark_change("archive", NOW - 900 * DAY)
    assert monitor.snapshot()["d"].false_alarms == 5
    relative = km.Monitor({"d": Loud()}, **TIMED)
    relative.update("a", QUIET, 0)
    relative.mark_many(["a", "b"], [10_000, 10_000])
    pump().mark_change("pump-7", 50_000_000)


def test_a_batch_is_not_refused_halfway_by_its_own_samples():
    monitor = km.Monitor({"d": Loud()}, **TIMED)
    edits = [km.Edit("change", "a", own=True, after=2), km.Edit("change", "b", 10_000, after=2)]
    monitor.apply(km.Batch(["c", "a"], [LOUD, LOUD], [NOW, 5], edits=edits))
    assert monitor.snapshot().samples == 2


def test_a_far_label_that_was_once_taken_can_be_withdrawn():
    monitor = pump(**TIMED)
    tracker_of(monitor).apply(km.Batch(edits=[km.Edit("change", "pump-7", 10_000)]), believe=True)
    assert monitor.snapshot()["d"].false_alarms == 0
    monitor.withdraw_incident("pump-7", monitor.incidents()[0].id)
    assert monitor.snapshot()["d"].false_alarms == 10


@pytest.mark.parametrize("way", WAYS)
def test_an_index_in_two_streams_of_one_name_needs_which(way):
    monitor = pump()
    monitor.end("pump-7")
    monitor.update_many("pump-7", [QUIET, QUIET, LOUD] * 40)
    with pytest.raises(ValueError, match="may be in the open stream 'pump-7', or in the earlier"):
        WAYS[way](monitor, "pump-7", 18)
    WAYS[way](monitor, "pump-7", 100)  # only the open one has it


def test_which_says_the_stream():
    monitor = pump()
    monitor.end("pump-7")
    monitor.update_many("pump-7", [QUIET, QUIET, LOUD] * 40)
    monitor.mark_incident("pump-7", 13, 25, "old", which="earlier")
    id_ = monitor.mark_incident("pump-7", 12, 25, "new", which="latest")
    monitor.mark_incident("pump-7", 13, 25, "new", id_)  # its id says which
    monitor.apply(km.Batch(edits=[km.Edit("recovery", "pump-7", 30, which="earlier")]))
    assert {kind: add.mean for kind, add in monitor.snapshot()["d"].kinds.items()} == {
        "old": 7,
        "new": 1,
    }
    assert [incident.kind for incident in monitor.incidents("pump-7", which="earlier")] == ["old"]
    assert [incident.kind for incident in monitor.incidents()] == ["new"]
    with pytest.raises(ValueError, match="not 'old'"):
        monitor.mark_change("pump-7", 5, which="old")


def test_a_label_for_a_mistyped_name_waits_in_sight():
    monitor = pump()
    monitor.update_many(["pump-17", "boiler"], [QUIET, QUIET])
    monitor.mark_incident("Pump7", 5, 9)
    monitor.mark_change("pump-7", 101)
    assert monitor.unknown_streams() == {"Pump7": ["pump-7", "pump-17"]}
    assert monitor.snapshot().waiting_labels == 3
    monitor.withdraw_incident("Pump7", "5")
    monitor.update_many("pump-7", [QUIET, QUIET])
    assert monitor.snapshot().waiting_labels == 0


def test_time_in_incidents_with_no_end_is_told():
    monitor = pump(history=20)
    monitor.mark_incidents([("pump-7", 10, 20), ("pump-7", 60), ("pump-7", 70, 80)])
    snapshot = km.Snapshot.loads(monitor.snapshot().dumps())
    assert (snapshot.unended, snapshot.unended_incidents) == (40, 1)
    assert ((snapshot + snapshot).unended, (snapshot + snapshot).unended_incidents) == (80, 2)
    monitor.mark_incident("pump-7", 60, 500)
    assert monitor.snapshot().unended == 0
    monitor.mark_incident("pump-7", 60)
    monitor.update_many(range(30), [QUIET] * 30)
    monitor.end_many(["pump-7", *range(30)])
    monitor.runs("d")  # lets go of it
    restored = km.Monitor.restore(monitor.checkpoint()).snapshot()
    assert (restored.unended, restored.unended_incidents) == (40, 0)

    shifts = pump(changes="shift")
    shifts.mark_change("pump-7", 60)
    assert (shifts.snapshot().unended, shifts.snapshot().unended_incidents) == (0, 0)
