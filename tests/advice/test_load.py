from collections import Counter

import numpy as np
import pytest

import kmstream as km
from kmstream.advice import load

DAY = 86_400


def load_of(alarms, **settings):
    monitor = km.Monitor({"x": km.External()}, **settings)
    for stream, times in alarms.items():
        monitor.record(stream, {"x": times}, watched=(0, 3 * DAY))
    return load(monitor.snapshot()["x"])


def timed(alarms):
    return load_of(alarms, clock="time", max_gap="9d")


def test_chattering_is_three_alarms_of_one_stream_in_a_minute():
    burden = timed({"a": [10, 30, 69, 200, 230, 260], "b": [20, 40]})
    assert [(row.stream, row.alarms, row.chattering) for row in burden.streams] == [
        ("a", 6, 3),
        ("b", 2, 0),
    ]


def test_a_flood_lasts_until_a_period_with_under_five_alarms():
    periods = [10, 11, 5, 12, 4, 7, 11]
    times = [600 * period + 1 + 50 * i for period, n in enumerate(periods) for i in range(n)]
    burden = timed({"a": times[::2], "b": times[1::2]})
    assert (burden.floods, burden.flooded, burden.peak) == (2, 4 * 600, 12)
    assert [row.floods for row in burden.streams] == [0, 0]


def test_a_stale_alarm_may_still_stand():
    burden = timed({"a": [(10, DAY), (DAY + 10, 2 * DAY + 20)], "b": [(DAY, None)]})
    assert [row.stale for row in burden.streams] == [1, 1]
    assert [row.longest_standing for row in burden.streams] == pytest.approx([DAY + 10, 2 * DAY])
    assert "The longest stood for 2 d" in burden.reason


def test_the_sample_clock_has_no_minutes():
    burden = load_of({"a": [(10, 500), (600, 601)]})
    assert (burden.alarms, burden.floods, burden.streams[0].longest_standing) == (2, None, 490)
    assert "time clock" in burden.reason


def test_no_alarm():
    burden = timed({"a": []})
    assert (burden.alarms, burden.floods, burden.peak, burden.streams) == (0, 0, 0, ())


def slow_floods(times):
    counts, floods, flooded, inside = Counter(at // 600 for at in times), 0, 0, False
    for period in range(30):
        floods += not inside and counts[period] > 10
        inside = counts[period] > 10 or (inside and counts[period] >= 5)
        flooded += 600 * inside
    return floods, flooded


@pytest.mark.parametrize("seed", range(10))
def test_against_a_slow_count(seed):
    rng = np.random.default_rng(seed)
    alarms = {
        name: np.unique(rng.integers(1, 12_000, rng.integers(1, 170))).tolist() for name in "ab"
    }
    burden = timed(alarms)
    assert (burden.floods, burden.flooded) == slow_floods(alarms["a"] + alarms["b"])
    for row in burden.streams:
        times = alarms[row.stream]
        minutes = [[other for other in times if at <= other < at + 60] for at in times]
        assert row.chattering == len(
            {at for minute in minutes if len(minute) >= 3 for at in minute}
        )
        assert row.floods == slow_floods(times)[0]
