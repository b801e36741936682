"""A stream that goes idle counts as ended, until it comes back."""

import pickle

import numpy as np
import pytest

import kmstream as km
from kmstream.monitor import Batch, Edit, RowError, tracker_of

HIGH = {"high": km.Threshold(abs, threshold=3)}
TIMED = {"clock": "time", "max_gap": 5}


def idle(monitor, *streams):
    monitor.apply(Batch(edits=[Edit("idle", stream) for stream in streams]))


def feed(monitor, values, start):
    times = np.arange(start, start + len(values)) if monitor.settings.timed else None
    monitor.update_many("a", values, times)


@pytest.mark.parametrize("rules", [{}, TIMED, {"window": 1000}, TIMED | {"window": 1000}])
def test_it_keeps_its_group_indices_and_labels(rules):
    woken, steady, ended = (km.Monitor(HIGH, **rules) for _ in range(3))
    for monitor in woken, steady, ended:
        monitor.assign("a", "north")
        feed(monitor, [0, 5, 0, 0, 5, 0, 0, 5], 0)
        monitor.mark_change("a", 23 if rules.get("clock") else 11)
    idle(woken, "a")
    ended.end("a")
    assert woken.streams() == []
    assert woken.snapshot()["high"].arl == ended.snapshot()["high"].arl
    assert (woken.snapshot().streams, woken.snapshot().ended) == (0, 1)
    woken = pickle.loads(pickle.dumps(woken))
    for monitor in woken, steady:
        monitor.mark_change("a", 3)
        feed(monitor, [0, 5, 0, 0, 5], 20)
        monitor.mark_recovery("a", 6)
    assert tracker_of(woken).group("a") == "north"
    assert woken.timeline("a").labels == steady.timeline("a").labels
    for recent in {False, "window" in rules}:
        assert woken.snapshot(recent) == steady.snapshot(recent)
    assert (woken.snapshot()["high"].false_alarms, woken.snapshot()["high"].detections) == (3, 2)


def test_its_detectors_go_on_as_they_were():
    monitor = km.Monitor({"limit": km.detectors.Limit(high=3)})
    for values in [0, 0, 0], [0, 5], [5, 0]:
        monitor.update_many("a", values)
        idle(monitor, "a")
        monitor = pickle.loads(pickle.dumps(monitor))
    clean, _ = monitor.runs("limit")
    assert list(zip(*clean[1:], strict=True)) == [(5, True)]


def test_an_end_is_for_good_and_so_is_the_oldest_of_too_many():
    monitor = km.Monitor(HIGH, history=1)
    names = [f"s{number}" for number in range(12)]
    monitor.update_many(names, [0] * 12)
    idle(monitor, *names)
    monitor.end("s5")
    assert monitor.snapshot().ended == 12
    monitor.update_many(names, [0] * 12)
    assert [name for name in names if tracker_of(monitor).position(name) == 1] == ["s0", "s1", "s5"]
    assert (monitor.snapshot().ended, monitor.snapshot().streams) == (3, 12)


@pytest.mark.parametrize("back", [Batch("a", [0]), Batch(edits=[Edit("watched", "a", 1, until=5)])])
def test_it_needs_room_to_come_back(back):
    monitor = km.Monitor({"pager": km.External()})
    monitor.update_many(["a", "b"], [0, 0])
    idle(monitor, "a")
    with pytest.raises(RowError, match="at most 1 streams"):
        monitor.apply(back, max_streams=1)
    monitor.apply(back, max_streams=2)
    assert tracker_of(monitor).position("a") > 1
