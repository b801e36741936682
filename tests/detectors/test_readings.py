"""Sensors with blanks: when one is silent, and what each kind of detector then gets."""

import pickle

import numpy as np
import pytest
from river import anomaly

import kmstream as km
from kmstream.detectors import (
    Column,
    Lags,
    Limit,
    MaxZ,
    Rate,
    Repeats,
    Score,
    Shift,
    Smooth,
    Window,
)
from kmstream.detectors.banks import sensors_read
from kmstream.detectors.readings import PACE, Readings, is_silent, note_reading, silent_after
from kmstream.signals import ALARM, CLEAR, RAISE
from tests.detectors.running import opened, shifting, signals

NAN = np.nan
UNIT = MaxZ(model=[0, 0, 0, 1, 1, 1])


def pace_of(gaps):
    pace = np.zeros(PACE)
    for tick in np.cumsum([2**60, *gaps]).tolist():
        note_reading(pace, tick)
    return pace


@pytest.mark.parametrize(
    "gaps",
    [
        [600] * 50,
        [600] * 50 + [10**6],
        [10**6] + [600] * 3,
        [600] * 50 + [10**6] + [600] * 50 + [10**5],
        [600] * 50 + [1] * 500,
        [1] * 500 + [600] * 3,
        ([1] * 20 + [600]) * 5,
        [10] * 50 + [600] * 3,
        [6000] * 50 + [600] * 300,
    ],
    ids=[
        "steady",
        "an outage",
        "an outage first",
        "two outages",
        "a burst",
        "a burst first",
        "always in bursts",
        "slowed down",
        "sped up",
    ],
)
def test_a_sensor_is_silent_after_ten_of_its_usual_gaps(gaps):
    assert silent_after(pace_of(gaps), 0) == pytest.approx(6000, rel=0.12)


def test_silence_waits_for_max_gap_and_starts_just_past_its_limit():
    pace, last = pace_of([5] * 4), 2**60 + 20
    assert [is_silent(pace, last + gap, 0) for gap in (50, 51)] == [False, True]
    assert [is_silent(pace, last + gap, 70) for gap in (70, 71)] == [False, True]
    assert is_silent(np.zeros(PACE), 0, 0)


@pytest.mark.parametrize("step", [Smooth(0.3), Rate(lag=2), Lags(2), Shift(8), Repeats(0.5)])
def test_a_step_takes_each_column_as_it_would_alone(step):
    values, times = shifting(200, 3), np.arange(200.0)
    values[np.random.default_rng(1).random(values.shape) < 0.3] = NAN
    outputs = step.apply(values, times)
    for column in range(3):
        np.testing.assert_array_equal(outputs[:, column::3], step.apply(values[:, column], times))


def test_a_column_starts_afresh_after_its_silence():
    values = np.column_stack([np.zeros(30), [1] * 5 + [NAN] * 22 + [7, 8, 10]])
    np.testing.assert_array_equal(Rate().apply(values)[-3:, 1], [NAN, 1, 2])


def test_the_hold_keeps_a_reading_until_its_sensor_is_silent():
    values = np.column_stack([np.ones(20), [5] * 4 + [NAN] * 16, [NAN] * 20])
    assert UNIT.apply(values).ravel().tolist() == [5] * 14 + [1] * 6


def test_column_gives_nan_for_a_blank_and_nothing_for_all_blank():
    table = Readings("ab", [[1, np.inf], [NAN, NAN], [3, 4]])
    for values in (table, table.dicts()):
        expected = [[NAN, 1, NAN], [NAN] * 3, [4, 3, NAN]]
        np.testing.assert_array_equal(Column(["b", "a", "c"]).apply(values), expected)


class Difference:
    """A user's detector of two sensors, by name or by place."""

    is_level = drift_detected = False

    def __init__(self, one, other):
        self.keys = one, other

    def update(self, x):
        difference = x[self.keys[0]] - x[self.keys[1]]
        assert difference == difference
        self.drift_detected = abs(difference) > 2.5


def plant():
    """`a` is steady, `b` is slow and has an outage, and `c` starts late and dies."""
    values = shifting(500, 3)
    values[np.arange(500) % 5 != 2, 1] = NAN
    values[200:300, 1] = values[:3, 2] = values[350:, 2] = values[100:104] = values[7::9, 0] = NAN
    return Readings("abc", values)


TEMPLATES = {
    "one": Column("b") | Rate(per=60) | Limit(high=0.2),
    "picked": Column(["c", "b", "a"]) | UNIT | Limit(high=3),
    "whole": UNIT | Limit(high=3),
    "smoothed": Smooth(0.5) | UNIT | Limit(high=1.5),
    "lagged": Lags(1) | Column(4) | Limit(high=1),
    "window": Window(cost="l1", threshold=10),
    "window behind": Smooth(0.5) | Window(cost="l1", threshold=10),
    "function": km.Threshold(lambda x: abs(x["a"] - x["b"]), 2.5),
    "score": Score(lambda x: x["b"]) | Limit(high=1),
    "scorer": km.Threshold(anomaly.HalfSpaceTrees(2, 3, 20, seed=1), 0.3),
    "by name": Difference("a", "b"),
    "by place": Column(["a", "b"]) | Difference(0, 1),
}


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_every_way_in_gives_the_same_alarms(name, timed):
    table, template = plant(), TEMPLATES[name]
    rules = {"clock": "time", "max_gap": 1000} if timed else {}
    times = np.arange(500.0) * 60 if timed else None
    places = times.tolist() if timed else [None] * 500
    monitor = km.Monitor({"d": template}, **rules)
    expected = monitor.update_many("table", table, times).index.tolist()
    assert expected
    assert monitor.update_many("dicts", table.dicts(), times).index.tolist() == expected

    # After the first dict, blank keys are left out and the others come in any order.
    dicts = table.dicts()
    dicts[1:] = [{key: x[key] for key in "cab" if x[key] is not None} for x in dicts[1:]]
    wrapped = km.Monitored(pickle.loads(km.pickles.dumps(template)), **rules)
    singly, by_hand = [], []
    for index, (x, time) in enumerate(zip(dicts, places, strict=True)):
        if index == 210:
            monitor, wrapped = pickle.loads(pickle.dumps((monitor, wrapped)))
        stood = wrapped.drift_detected and wrapped.is_level
        wrapped.update(x, time)
        if wrapped.drift_detected and not stood:
            by_hand.append(index)
        if monitor.update("singly", x, time):
            singly.append(index)
    assert singly == by_hand == expected
    assert monitor.snapshot()["d"].failures == 0


@pytest.mark.parametrize("lost", [{"b": None}, {}])
@pytest.mark.parametrize(
    "template",
    [
        UNIT | Limit(high=6),
        Column(["a", "b", "c"]) | UNIT | Limit(high=6),
        km.Threshold(lambda x: max(x.values()), 6),
    ],
)
def test_a_fault_is_seen_after_another_sensor_has_died(template, lost, caplog):
    samples = [{"a": 0, "b": 0, "c": 0}] * 50 + [{"a": 0, "c": 0, **lost}] * 50
    samples.append({"a": 99, "c": 0, **lost})
    assert km.Monitor({"d": template}).update_many("s", samples).index.tolist() == [100]
    assert not caplog.records


def test_a_function_of_one_slow_sensor_scores_just_its_readings():
    table = Readings("ab", [[0, 9], [0, NAN], [0, NAN], [0, 9]])
    for key, values in [("b", table), ("b", table.dicts()), (1, table), (1, table.values)]:
        monitor = km.Monitor({"d": km.Threshold(lambda x, key=key: x[key], 3)})
        assert monitor.update_many("s", values).index.tolist() == [0, 3]


def test_a_tables_row_is_still_a_vector():
    table = Readings("ba", [[3, 4], [0, 1], [NAN, 9], [9, 0]])
    templates = {"norm": km.Threshold(np.linalg.norm, 4.5), "places": Difference(0, 1)}
    assert sorted(signals(opened(templates.values()), table)) == [
        (0, 0, ALARM),
        (2, 0, ALARM),
        (3, 0, ALARM),
        (3, 1, ALARM),
    ]


def test_a_fitted_step_waits_for_its_keys_and_leaves_out_further_ones():
    samples = [{"c": 0}, {"a": 0}, {"b": 0}, {"a": 9, "extra": 0}, {"extra": 0}, {"a": 0}]
    chain, other = UNIT | Limit(high=6), Column("extra") | Limit(low=1)
    expected = [(3, 0, RAISE), (3, 1, RAISE), (5, 0, CLEAR)]
    assert sorted(signals(opened([chain, other]), samples)) == expected
    flags = [chain.update(x) or chain.drift_detected for x in samples]
    assert flags == [False, False, False, True, True, False]


@pytest.mark.parametrize("first_only", [False, True])
def test_a_new_key_starts_a_detector_of_whole_dicts_afresh(first_only):
    samples = [{"b": 9}, {"b": 9}, {"a": 0, "b": 9}, {"a": 9, "b": 9}]
    chain = Smooth(0.5) | Column(0) | Limit(high=3)
    expected = [(1, 0, RAISE), (2, 0, CLEAR), (3, 0, RAISE)][: 1 if first_only else 3]
    assert signals(opened([chain], first_only=first_only), samples) == expected
    before, after = opened([chain], 1, first_only), opened([chain], 1, first_only)
    early = signals(before, samples[:2])
    assert after.load(0, *before.dump(), np.arange(1))
    late = [(index, *signal) for index in (2, 3) for signal in after.update(0, samples[index])]
    assert early + late == expected
    assert [chain.update(x) or chain.drift_detected for x in samples] == [False, True, False, True]


def test_later_tables_and_dicts_are_lined_up_with_the_first_by_name():
    banks = opened([MaxZ(model=[100, 0, 1, 1]) | Limit(high=3)])
    for values in (Readings("ba", [[100, 0]]), Readings("ab", [[0, 100]]), [{"a": 0, "b": 100}]):
        assert not signals(banks, values)


def test_which_sensors_a_template_reads():
    read = {name: sensors_read(template) for name, template in TEMPLATES.items()}
    assert (read["one"], read["whole"], read["scorer"]) == (("b",), "all", "all")
    assert read["function"] is read["by name"] is None
