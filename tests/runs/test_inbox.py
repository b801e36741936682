"""One wrong time, against the same samples without it."""

import dataclasses
import pickle

import numpy as np
import pytest

import kmstream as km
from kmstream.monitor import Batch

START, YEAR = 1_700_000_000, 365 * 86400
RULES = {"clock": "time", "max_gap": 60}
DETECTORS = {"pulse": km.Threshold(abs, threshold=3), "level": km.detectors.Limit(high=3)}


def fleet(**rules):
    monitor = km.Monitor(DETECTORS, **RULES, **rules)
    monitor.mark_many(["a", "a", "b"], START + np.array([70, 90, 130]), [True, False, True])
    values = np.random.default_rng(1).choice([0, 5, np.nan], 400, p=[0.8, 0.15, 0.05]).tolist()
    return monitor, [("ab"[i % 2], x, START + i // 2) for i, x in enumerate(values)]


def feed(monitor, rows, size):
    for start in range(0, len(rows), size or 1):
        if size:
            monitor.update_many(*map(list, zip(*rows[start : start + size], strict=True)))
        else:
            monitor.update(*rows[start])
        if start % 50 == 0:  # so that the wrong sample is counted before it is found out
            monitor.snapshot(recent=True)


@pytest.mark.parametrize("size", [0, 1, 400], ids=["update", "batches of one", "one batch"])
@pytest.mark.parametrize("ahead", [YEAR, 3600, 40])
@pytest.mark.parametrize("rules", [{}, {"label_delay": 10, "lead": 5}])
def test_it_costs_that_sample_and_no_more(size, ahead, rules):
    (found, rows), (expected, _) = (fleet(window=120, **rules) for _ in range(2))
    rows[98:101] = ("a", 0.0, START + 49), rows[99], ("a", None, START + 50 + ahead)
    if ahead > 60:
        rows[100] = "a", 0.0, START + 50 + ahead
    feed(found, rows, size)
    feed(expected, rows[:100] + rows[101:], size)
    for recent in False, True:
        assert found.snapshot(recent) == dataclasses.replace(expected.snapshot(recent), dropped=1)
    assert found.snapshot(recent=True)["pulse"].false_alarms


@pytest.mark.parametrize("size", [0, 1, 400])
def test_it_may_be_the_first_sample_of_all(size):
    (found, rows), (expected, _) = fleet(window=120), fleet(window=120)
    feed(found, [("a", 0.0, START + YEAR), *rows], size)
    feed(expected, rows, size)
    assert found.snapshot(True) == dataclasses.replace(expected.snapshot(True), dropped=1)


def test_the_window_goes_on_though_that_stream_never_sends_again():
    (found, rows), (expected, _) = fleet(window=120), fleet(window=120)
    feed(found, [*rows[:100], ("c", 5.0, START + YEAR), *rows[100:]], 0)
    feed(expected, rows, 0)
    assert found.snapshot(True)["pulse"].arl == expected.snapshot(True)["pulse"].arl


def test_after_a_real_outage_the_window_moves_on_at_the_second_sample():
    monitor = km.Monitor(DETECTORS, window=120, **RULES)
    monitor.update_many("a", [5, 0, 5], START + np.array([0, 1, YEAR]))
    monitor.snapshot(recent=True)
    monitor.update("a", 0, START + YEAR + 1)
    assert monitor.snapshot(recent=True)["pulse"].false_alarms == 1
    monitor.mark_change("a", START + YEAR)
    scores = monitor.snapshot(recent=True)["pulse"]
    assert (scores.false_alarms, scores.detections) == (0, 1)


@pytest.mark.parametrize("times", [[10, 12, 11], [10, 11, 10], [10, 11, 500, 3], [500, 490]])
def test_a_sample_that_is_only_late_is_the_one_dropped(times):
    monitor = km.Monitor(DETECTORS, **RULES)
    applied = monitor.apply(Batch("a", [0] * len(times), START + np.array(times)))
    assert applied.dropped.tolist() == [len(times) - 1]


def test_its_alarm_stays_and_its_label_goes_to_the_next_sample():
    monitor = km.Monitor(DETECTORS, **RULES)
    monitor.update_many("a", [0, 0], [START, START + 1])
    monitor.mark_change("a")
    monitor.update("a", 5, START + YEAR)
    monitor = pickle.loads(pickle.dumps(monitor))
    assert monitor.apply(Batch("a", [5], [START + 2])).misdated == ["a"]
    alarms, labels = monitor.timeline("a")
    assert [label.at for label in labels] == [START + 2]
    assert (alarms["pulse"] - START).tolist() == [1, 2]
    assert (alarms["level"] - START).tolist() == [1]


def test_a_delay_that_began_at_it_starts_again():
    monitor = km.Monitor({"level": km.detectors.Limit(high=3, on_delay=2)}, **RULES)
    times = START + np.array([0, YEAR, 1, 2, 3])
    alarms = [monitor.update("a", 5.0 * (at > START), at) for at in times]
    assert alarms == [(), (), (), (), ("level",)]


def test_a_wrapper_too():
    found, expected = (km.Monitored(DETECTORS["pulse"].clone(), **RULES) for _ in range(2))
    for second in range(100):
        if second == 50:
            found.update(0, START + YEAR)
        for wrapper in found, expected:
            wrapper.update(5 * (second % 9 == 0), START + second)
    assert found.snapshot() == dataclasses.replace(expected.snapshot(), dropped=1)
