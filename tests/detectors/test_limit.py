import json
import pickle
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmstream as km
from kmstream.detectors import Limit, NOfM, Rate, Score, Stuck, parse_spec, spec_of
from kmstream.detectors.banks import Banks
from kmstream.detectors.timing import Clock
from kmstream.signals import CLEAR, RAISE
from tests.detectors.running import opened, signals

# The states that Prometheus' rule engine gave for `for` and `keep_firing_for`.
CASES = list(map(json.loads, Path(__file__).with_name("limits.jsonl").read_text().splitlines()))
TIMED = {"clock": "time", "max_gap": "5m"}


def picture(detector, values, times=None):
    arguments = zip(values) if times is None else zip(values, times, strict=True)
    return "".join(
        ".#"[bool(detector.update(*sample) or detector.drift_detected)] for sample in arguments
    )


def turns(active):
    changes = zip("." + active, active, strict=False)
    return [(i, RAISE if b == "#" else CLEAR) for i, (a, b) in enumerate(changes) if a != b]


def raises(active):
    return [index for index, signal in turns(active) if signal == RAISE]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("sign", [1, -1])
def test_it_has_the_states_of_a_prometheus_rule(case, sign):
    values, active = sign * np.array(case["values"], float), case["active"]
    height = {"high" if sign > 0 else "low": sign * case["high"]}
    limit = Limit(**height, on_delay=case["on_delay"], off_delay=case["off_delay"])
    assert picture(limit.clone(), values) == picture(km.Monitored(limit.clone()), values) == active
    assert signals(opened([limit]), values) == [(i, 0, signal) for i, signal in turns(active)]

    times = 1.7e9 + 60 * np.arange(len(values))
    delays = {"on_delay": f"{case['on_delay']}m", "off_delay": timedelta(minutes=case["off_delay"])}
    limit = Limit(**height, **delays)
    wrapped, monitor = km.Monitored(limit.clone(), **TIMED), km.Monitor({"Limit": limit}, **TIMED)
    assert picture(limit.clone(), values, times) == picture(wrapped, values, times) == active
    assert monitor.update_many("s", values, times).index.tolist() == raises(active)
    assert monitor.snapshot() == wrapped.snapshot()


def by_the_book(limit, values, times, max_gap):
    """Looks back from each sample for the start of the spell that would turn the alarm."""
    low = -np.inf if limit.low is None else limit.low
    high = np.inf if limit.high is None else limit.high
    active, stands, turned = "", False, -1
    for now in range(len(values)):
        start = now + 1
        while start - 1 > turned:
            x = values[start - 1]
            is_calm = low + limit.deadband <= x <= high - limit.deadband
            after_outage = start <= now and times[start] - times[start - 1] > max_gap
            if after_outage or not (is_calm if stands else x < low or x > high):
                break
            start -= 1
        delay = limit.off_delay if stands else limit.on_delay
        if start <= now and times[now] - times[start] >= delay:
            stands, turned = not stands, now
        active += ".#"[stands]
    return active


LIMITS = st.builds(
    lambda heights, **rest: Limit(*heights, **rest),
    st.sampled_from([(1, None), (2, None), (None, -1), (2, -2), (3, -1)]),
    deadband=st.integers(0, 2),
    on_delay=st.integers(0, 4),
    off_delay=st.integers(0, 4),
)
SAMPLES = st.tuples(st.integers(0, 1), st.integers(-4, 4), st.sampled_from([0, 1, 1, 1, 2, 4]))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(LIMITS, min_size=1, max_size=5), st.lists(SAMPLES, min_size=2), st.booleans())
def test_a_bank_of_limits_follows_the_definition_across_a_restart(limits, samples, timed):
    rows, values, gaps = np.array(samples).T
    times, clock, cut = 1e9 + np.cumsum(gaps), Clock(timed, 3 if timed else None), len(rows) // 2
    ticks = km.runs.clock.time_ticks(times)
    before, after = Banks(limits, False, clock), Banks(limits[::-1], False, clock)
    before.open(np.arange(2)), after.open(np.arange(2))
    signalled = list(zip(*before.update_many(rows[:cut], values[:cut], ticks[:cut]), strict=True))
    last = len(limits) - 1
    assert all(after.load(last - d, state, np.arange(2)) for d, state in enumerate(before.dump()))
    for i in range(cut, len(rows)):
        signalled += [
            (i, last - d, signal) for d, signal in after.update(rows[i], float(values[i]), ticks[i])
        ]
    expected = []
    for row in range(2):
        indices = np.flatnonzero(rows == row)
        for d, limit in enumerate(limits):
            places = times[indices] if timed else range(len(indices))
            active = by_the_book(limit, values[indices], places, 3)
            expected += [(indices[i], d, signal) for i, signal in turns(active)]
            wrapped = km.Monitored(
                limit.clone(), **{"clock": "time", "max_gap": 3} if timed else {}
            )
            assert picture(wrapped, values[indices], places if timed else None) == active
    assert sorted(signalled) == sorted(expected)


def test_an_outage_resets_a_running_delay_and_leaves_a_standing_alarm():
    values, times = [9, 9, 9, 9, 9, 0, 0, 0, 0], [0, 60, 900, 960, 1020, 1080, 2000, 2060, 2120]
    limit = Limit(high=5, on_delay="2m", off_delay="2m")
    assert picture(km.Monitored(limit.clone(), **TIMED), values, times) == "....####."
    assert km.Monitor({"d": limit}, **TIMED).update_many("s", values, times).index.tolist() == [4]


def test_a_three_sigma_limit_has_the_textbook_arl():
    monitor = km.Monitor({"d": Limit(high=3, low=-3)})
    monitor.update_many("s", np.random.default_rng(0).normal(size=2_000_000))
    assert monitor.snapshot()["d"].mtbfa.mean == pytest.approx(370.4, rel=0.04)


def test_more_signals_than_the_buffer_holds():
    banks = opened(km.sweep(Limit, high=[1, 2, 3]).values())
    index, _, signal = banks.update_many(np.zeros(60_000, np.int64), np.tile([9.0, 0.0], 30_000))
    assert np.array_equal(index, np.arange(60_000).repeat(3))
    assert np.array_equal(signal, np.where(index % 2, CLEAR, RAISE))


def test_a_state_from_a_shorter_past_keeps_its_delay_and_disturbs_no_other():
    old, new = Limit(high=1, on_delay=3), Limit(high=1, on_delay=4)
    live, replay = opened([old, new]), opened([new])
    signals(live, [0] * 50 + [9, 9]), signals(replay, [0, 9, 9])
    assert live.load(1, next(replay.dump()), np.arange(1))
    assert signals(live, [9] * 9) == [(1, 0, RAISE), (2, 1, RAISE)]


def test_with_first_runs_it_stops_at_its_first_raise():
    assert signals(opened([Limit(high=1)], first_only=True), [0, 2, 0, 2]) == [(1, 0, RAISE)]


@pytest.mark.parametrize(
    ("rule", "values", "active"),
    [
        (NOfM(high=2, n=2, m=4), [3, 0, 0, 3, 0, 0, 0, 3, 3, 0, 0, 0], "...#....###."),
        (NOfM(high=2, low=-2, n=2, m=2), [3, -3, 0, -3, 2], ".#..."),
        (Stuck(on_delay=2), [1, 1, 1, 2, 2, 2, 2, 2, 3], "......##."),
        (Stuck(on_delay=1, tolerance=1), [0, 0.6, 1.2, 1.8, 2, 1, 5], "....##."),
        (Rate(lag=2) | Limit(high=1, low=-1), [0, 9, 2, 12, 2, 5], "...#.#"),
        (Score(abs) | Limit(high=3, deadband=1), [0, -4, 3, 2, 4], ".##.#"),
    ],
)
def test_the_other_rules_on_cases_worked_by_hand(rule, values, active):
    assert picture(rule.clone(), values) == active
    assert signals(opened([rule]), values) == [(i, 0, signal) for i, signal in turns(active)]
    monitor = km.Monitor({"d": rule})
    for index, x in enumerate(values):
        monitor = pickle.loads(pickle.dumps(monitor))
        assert monitor.update("s", x) == (("d",) if index in raises(active) else ())
    (again,) = parse_spec(spec_of(rule)).values()
    assert picture(again, values) == active


def test_a_rate_is_for_each_unit_of_the_clock():
    rule, values = Rate(per="1m") | Limit(high=5), [0, 4, 8, 99, 99]
    times = [0, 60, 90, 1000, 1060]  # 4 and 8 a minute, and then an outage
    assert picture(km.Monitored(rule.clone(), **TIMED), values, times) == "..##."
    assert km.Monitor({"d": rule}, **TIMED).update_many("s", values, times).index.tolist() == [2]


def test_a_missing_sample_keeps_its_index_in_a_rate():
    rule, values = Rate() | Limit(high=5), [0, None, 8, 14]
    assert picture(km.Monitored(rule.clone()), values) == "...#"
    monitor = km.Monitor({"d": rule})
    assert monitor.update_many("a", values).index.tolist() == [3]
    assert monitor.update_many("b", [0, 8, 14], indices=[0, 2, 3]).index.tolist() == [2]
    assert [monitor.update("c", x) for x in values] == [(), (), (), ("d",)]


class Late:
    """Alarms from noon on."""

    drift_detected = False

    def update(self, x, time):
        self.drift_detected = time % 86400 >= 43200


def test_a_detector_that_asks_for_the_time_gets_it():
    times = [43140, 43200, 43260]
    monitor = km.Monitor({"d": Late, "again": km.Restarting(Late)}, **TIMED)
    assert [monitor.update("a", 0, time) for time in times] == [(), ("d", "again"), ("again",)]
    assert sorted(monitor.update_many("b", [0] * 3, times).index) == [1, 1, 2]
    assert picture(km.Monitored(Late(), **TIMED), [0] * 3, times) == ".##"
    with pytest.raises(ValueError, match='needs clock="time"'):
        km.Monitor({"d": Late})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs high, low or both"),
        ({"high": 1, "low": 2}, "low must be at most 1"),
        ({"high": 1, "low": 0, "deadband": 0.6}, "could clear"),
        ({"high": float("nan")}, "finite"),
        ({"high": 1, "on_delay": -1}, "on_delay"),
        ({"high": 1, "on_delay": "5m"}, "needs the time clock"),
        ({"high": 1, "off_delay": 1.5}, "whole number of samples"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        km.Monitor({"d": Limit(**arguments)})
