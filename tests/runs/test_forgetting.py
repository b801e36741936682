"""A noisy detector forgets its own alarms, and nothing else."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmstream as km
from kmstream.detectors import Limit
from kmstream.monitor import HistoryError, tracker_of
from tests.oracle import Level, Loud, counted, expected, mark
from tests.runs.cases import RULES, cases

DETECTORS = {"pulse": Loud(), "level": Level(), "mute": Loud(1)}
NOISY = {"quiet": Limit(high=3), "noisy": Limit(high=0)}


def with_faults(monitor, samples=20_000):
    """A fault of ten samples in each thousand. Returns their starts."""
    values, starts = np.random.default_rng(0).normal(size=samples).clip(-2, 2), []
    for start in range(500, samples, 1000):
        values[start : start + 10] = 5
        starts.append(start)
    monitor.update_many("s", values)
    return starts


def test_incidents_stay_and_the_quiet_detector_is_revised_from_the_start():
    beside = km.Monitor(NOISY, history=100)
    for start in with_faults(beside):
        beside.mark_incident("s", start, start + 10)
    beside.mark_false("s", 0, 100)
    with_faults(beside)
    beside.withdraw_incident("s", "500")
    beside.assign("s", "north")
    assert len(beside.incidents()) == 19
    quiet = beside.snapshot().groups["north"]["quiet"]
    assert (quiet.detections, quiet.false_alarms) == (19, 21)
    assert [scores.too_late for scores in beside.snapshot().values()] == [0, 22]


def test_a_label_that_no_detector_could_use_is_refused_unless_samples_are_kept():
    alone, keeping = (km.Monitor({"noisy": NOISY["noisy"]}, history=100) for _ in range(2))
    tracker_of(keeping).send_samples_to(lambda samples: None)
    for monitor in alone, keeping:
        with_faults(monitor)
    with pytest.raises(HistoryError, match="history=100"):
        alone.mark_incident("s", 500, 510)
    keeping.mark_incident("s", 500, 510)
    assert len(keeping.incidents()) == 1
    assert counted(keeping.snapshot()["noisy"]) == counted(alone.snapshot()["noisy"])


@settings(max_examples=300)
@given(cases(most=60), RULES, st.integers(1, 3), st.integers(1, 60))
def test_labels_that_come_too_late_for_some_leave_every_count_sound(case, rules, spare, batch):
    history = len(case.labels()) + len(case.missing) // 10 + spare
    monitors = [km.Monitor(DETECTORS, history=history, **rules) for _ in range(2)]
    samples = case.samples()
    for monitor, size in zip(monitors, [1, batch], strict=True):
        for start in range(0, case.length, size):
            monitor.update_many("s", samples[start : start + size])
        for label in case.labels():
            mark(monitor, "s", *label)
    snapshot = km.Snapshot.loads(monitors[0].snapshot().dumps())  # which refuses negative counts
    assert snapshot == monitors[1].snapshot()
    assert counted(snapshot["mute"]) == expected([replace(case, alarms=[])], **rules)
    for at, _ in case.labels():
        monitors[0].unmark("s", at)
    unlabelled = replace(case, changes=[], recoveries=[])
    for name, levels in ("pulse", False), ("level", True):
        wanted = expected([unlabelled], levels=levels, **rules)
        assert counted(monitors[0].snapshot()[name]) == wanted


@settings(max_examples=200)
@given(cases(most=40), RULES, RULES, st.sampled_from([None, 5, 1000]), st.sampled_from([None, 7]))
def test_new_rules_count_everything_again(case, old, new, window, label_delay):
    new = new | {"runs": old["runs"]}
    monitor = km.Monitor(DETECTORS, window=1000, label_delay=label_delay, **old)
    monitor.update_many("s", case.samples())
    for label in case.labels():
        mark(monitor, "s", *label)
    before = monitor.snapshot()
    changed = km.Monitor.restore(monitor.checkpoint(), window=window, label_delay=None, **new)
    for name, levels in ("pulse", False), ("level", True):
        assert counted(changed.snapshot()[name]) == expected([case], levels=levels, **new)
        if window:  # on the sample clock, a window of another length starts empty
            recent = counted(changed.snapshot(recent=True)[name])
            assert recent == (counted(changed.snapshot()[name]) if window == 1000 else ({}, {}))
    back = km.Monitor.restore(changed.checkpoint(), window=1000, label_delay=label_delay, **old)
    assert back.snapshot() == before


@settings(max_examples=200)
@given(cases(most=60), RULES, RULES, st.integers(1, 3))
def test_new_rules_leave_sound_counts_however_little_history_holds(case, old, new, history):
    monitor = km.Monitor(DETECTORS, history=history, **old)
    for label in case.labels():
        mark(monitor, "s", *label)
    monitor.update_many("s", case.samples())
    changed = km.Monitor.restore(monitor.checkpoint(), **new | {"runs": old["runs"]})
    changed.update_many("s", case.samples())
    assert km.Snapshot.loads(changed.snapshot().dumps()) == changed.snapshot()


def test_what_was_too_old_to_count_again_stays_and_is_named(caplog):
    monitor = km.Monitor(NOISY, history=100)
    for stream in range(400):
        monitor.update_many(stream, [0, 5, 0])
        monitor.end(stream)
    with_faults(monitor)
    with caplog.at_level(logging.INFO, "kmstream"):
        changed = km.Monitor.restore(monitor.checkpoint(), skip=2)
    assert "the oldest 768 samples watched; the older alarms of 'noisy'" in caplog.text
    assert changed.snapshot()["quiet"].false_alarms == 256 + 20


def test_overlapping_incidents_follow_a_change_from_faults_to_shifts():
    faults, shifts = (km.Monitor(NOISY, changes=changes) for changes in ("fault", "shift"))
    for monitor in faults, shifts:
        with_faults(monitor, 2000)
        monitor.mark_incidents([("s", 100, None), ("s", 500, 510)])
    changed = km.Monitor.restore(faults.checkpoint(), changes="shift")
    assert changed.timeline("s").labels == shifts.timeline("s").labels
    assert changed.timeline("s").labels != faults.timeline("s").labels
    assert changed.snapshot() == shifts.snapshot()


@pytest.mark.parametrize("rule", [{"runs": "first"}, {"max_gap": 9}])
def test_what_decides_what_was_watched_cannot_change(rule):
    parts = km.Monitor(NOISY, clock="time", max_gap=5).checkpoint()
    with pytest.raises(ValueError, match="cannot be counted again"):
        km.Monitor.restore(parts, **rule)
