"""What several settings have in common is computed once, and their alarms stay their own."""

import numpy as np
import pytest
from river import anomaly

import kmstream as km
from kmstream.detectors import CUSUM, Column, Limit, Score, Threshold, sweep
from kmstream.signals import ALARM, PAUSE, RESUME
from tests.detectors.running import opened, signals

VALUES = np.random.default_rng(0).normal(size=300)
ROWS = np.arange(300) % 2


def test_a_scorer_is_asked_once_for_each_sample():
    asked = []

    def score(x):
        asked.append(x)
        return x

    for templates in (
        sweep(Threshold(score, 0), threshold=[1, 2, 0]),
        sweep(Score(score) | Limit(high=0), high=[1, 2], on_delay=[0, 1]),
    ):
        asked.clear()
        km.Monitor(templates).update_many("s", VALUES)
        assert asked == VALUES.tolist()


@pytest.mark.parametrize("first_only", [False, True])
def test_thresholds_alarm_as_they_would_alone_and_can_be_regrouped(first_only):
    scorer = anomaly.StandardAbsoluteDeviation()
    templates = list(sweep(Threshold(scorer, 0), threshold=[2, 0.5, 2.4, 99]).values())
    templates.append(Threshold(anomaly.StandardAbsoluteDeviation(sub_stat="median"), 2))
    expected = [signals(opened([template], 2, first_only), VALUES, ROWS) for template in templates]
    banks = opened(templates, 2, first_only)
    early = signals(banks, VALUES[:40], ROWS[:40])
    states = list(banks.dump())
    for kept in [0, 1, 2, 3, 4], [2, 0], [2]:
        banks = opened([templates[d] for d in kept], 2, first_only)
        assert all(banks.load(n, states[d], np.arange(2)) for n, d in enumerate(kept))
        later = [
            (40 + i, kept[n], signal) for i, n, signal in signals(banks, VALUES[40:], ROWS[40:])
        ]
        for d in kept:
            assert [
                (i, 0, signal) for i, source, signal in early + later if source == d
            ] == expected[d]


def test_a_failure_of_the_scorer_pauses_those_that_still_watch():
    banks = opened(sweep(Threshold(lambda x: 1 / x, 0), threshold=[1, 3]).values(), 1, True)
    signalled = signals(banks, [0.5, 0, 0.25, 0])
    assert signalled == [(0, 0, ALARM), (1, 1, PAUSE), (2, 1, RESUME), (2, 1, ALARM)]
    banks.open(np.arange(1))
    assert signals(banks, [0.25]) == [(0, 0, ALARM), (0, 1, ALARM)]


def test_a_failing_step_pauses_what_is_behind_it_and_nothing_else():
    monitor = km.Monitor({name: Column(name) | CUSUM(0, 1, threshold=4) for name in "ab"})
    samples = [{"a": 3, "b": 3}, {"a": 3, "b": "?"}, {"a": 3, "b": 3}, {"a": 0, "b": 3}]
    monitor.update_many("s", samples)
    a, b = monitor.snapshot().values()
    assert (a.failures, b.failures) == (0, 1)
    assert b.error.startswith("ValueError")
    assert {name: alarms.tolist() for name, alarms in monitor.timeline("s").alarms.items()} == {
        "a": [1],
        "b": [3],
    }
