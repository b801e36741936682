"""What the daemon, Spark and evaluation rely on inside a monitor."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from river import drift

import kmstream as km
from kmstream import Batch, Edit
from kmstream.monitor import tracker_of
from tests.oracle import LOUD, QUIET, Loud

PATIENCE = 30  # seconds, in place of a hang


class Busy(Loud):
    """Stays in its update until it is told to go on."""

    def update(self, x):
        Busy.entered.set()
        assert Busy.may_go_on.wait(PATIENCE)
        super().update(x)


@pytest.mark.parametrize("edits", [[], [Edit("change", "a", 0, after=1)]])
@pytest.mark.parametrize("has_one_writer", [False, True])
def test_a_busy_detector_keeps_readers_out_unless_there_is_one_writer(has_one_writer, edits):
    Busy.entered, Busy.may_go_on = threading.Event(), threading.Event()
    monitor = km.Monitor({"busy": Busy()})
    tracker = tracker_of(monitor)
    if has_one_writer:
        tracker.promise_one_writer(lambda: None)
    with ThreadPoolExecutor(1) as writer:
        applying = writer.submit(monitor.apply, Batch("a", [LOUD], edits=edits))
        try:
            assert Busy.entered.wait(PATIENCE)
            is_free = tracker.lock.acquire(blocking=False)
            if is_free:
                tracker.lock.release()
                assert monitor.snapshot().samples == 0
        finally:
            Busy.may_go_on.set()
    assert is_free == has_one_writer
    assert len(applying.result().alarms) == 1
    assert monitor.snapshot()["busy"].detections == len(edits)


def test_numbered_streams_can_be_seeded_by_their_names():
    values = np.random.default_rng(0).normal(size=400)

    def alarms(stream, names=None):
        monitor = km.Monitor({"d": drift.KSWIN(alpha=0.2, window_size=20, stat_size=5)})
        if names:
            tracker_of(monitor).seed_by(lambda numbers: [names[number] for number in numbers])
        return monitor.update_many(stream, values).at.tolist()

    assert alarms(0, ["pump"]) == alarms("pump") != alarms(0)


@pytest.mark.parametrize(
    "edit",
    [
        Edit("change", "a", 1, "leak"),
        Edit("recovery", "new"),
        Edit("withdraw", "a", 2),
        Edit("incident", "new", 1, "jam", 3),
        Edit("withdraw_incident", "a", id="2"),
        Edit("reviewed", "a", 0, until=1),
        Edit("group", "new", name="north"),
        Edit("open", "new"),
        Edit("idle", "a"),
        Edit("end", "a"),
        Edit("alarm", "a", 1, "pager"),
        Edit("watched", "new", 0, until=5),
    ],
    ids=lambda edit: edit.verb,
)
def test_an_edit_changes_nothing_when_checked_and_the_same_alone_as_in_a_batch(edit):
    alone, batched = (km.Monitor({"pager": km.External()}) for _ in range(2))
    for monitor in alone, batched:
        monitor.update_many("a", [QUIET] * 4)
        monitor.mark_change("a", 2)
    before = alone.checkpoint()
    tracker_of(alone).check(edit)
    assert alone.checkpoint() == before
    tracker_of(alone).edit(edit)
    batched.apply(Batch(edits=[edit]))
    assert before != alone.checkpoint() == batched.checkpoint()


def test_a_batch_that_is_believed_drops_the_older_sample_and_not_the_misdated_one():
    positions = []
    for believe in False, True:
        tracker = tracker_of(km.Monitor({"d": Loud()}, clock="time", max_gap=5))
        tracker.apply(Batch("a", [QUIET] * 4, [1, 2, 1000, 3]), believe=believe)
        positions.append(tracker.position("a"))
    assert positions == [3, 1000]


def test_labels_are_of_all_the_streams_of_a_name_on_the_time_clock():
    monitor = km.Monitor({"d": Loud()}, clock="time", max_gap=5)
    for start in 0, 10:
        monitor.update_many("a", [QUIET] * 3, np.arange(start, start + 3))
        monitor.mark_change("a", start + 1)
        monitor.end("a")
    assert [label.at for label in tracker_of(monitor).labels("a")] == [1, 11]
