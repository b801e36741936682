import numpy as np
import pytest

from benchmarks import accuracy
from kmstream.survival import pfa


def test_ties_go_to_alarms_then_ends_then_changes():
    # Of 6 runs at duration 1, one alarms. One then ends unseen, and 1 of the other 4 meets its
    # change. Of the last 3, two alarm.
    counts = np.array([[1, 2], [1, 0], [1, 1]])
    assert pfa(np.array([1.0, 2.0]), *counts) == pytest.approx(1 / 6 + 5 / 6 * 3 / 4 * 2 / 3)


def test_a_late_entry_is_not_at_risk_before_it():
    counts = np.array([[1, 0, 1], [0, -2, 0], [0, 0, 2]])
    assert pfa(np.array([1.0, 2.0, 3.0]), *counts) == pytest.approx(1 / 2 + 1 / 2 * 1 / 3)


def test_no_runs():
    assert pfa(np.empty(0), *np.empty((3, 0), np.int64)) is None


def test_matches_the_exact_chance():
    found = accuracy.false_alarm_chance(5, 0.2, 10, 400_000)
    assert found["PFA"] == pytest.approx(found["truth"], abs=0.007)
    assert found["plain share"] < found["truth"] - 0.05
