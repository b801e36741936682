import numpy as np
import pytest

from benchmarks import accuracy
from kmstream.survival import RiskSet, dependence_range, pfa, undetected

RNG = np.random.default_rng(0)
DURATIONS, EVENTS = RNG.integers(1, 40, 200), RNG.random(200) < 0.6


def test_ties_go_to_alarms_then_ends_then_changes():
    # Of 6 runs at duration 1, one alarms. One then ends unseen, and 1 of the other 4 meets its
    # change. Of the last 3, two alarm.
    counts = np.array([[1, 2], [1, 0], [1, 1]])
    assert pfa(np.array([1.0, 2.0]), *counts) == pytest.approx(1 / 6 + 5 / 6 * 3 / 4 * 2 / 3)


def test_a_late_entry_is_not_at_risk_before_it():
    counts = np.array([[1, 0, 1], [0, -2, 0], [0, 0, 2]])
    assert pfa(np.array([1.0, 2.0, 3.0]), *counts) == pytest.approx(1 / 2 + 1 / 2 * 1 / 3)


def test_no_runs_have_no_pfa():
    assert pfa(np.empty(0), *np.empty((3, 0), np.int64)) is None


def test_matches_the_exact_chance():
    result = accuracy.false_alarm_chance(5, 0.2, 10, 400_000)
    assert result["PFA"] == pytest.approx(result["truth"], abs=0.007)
    assert result["plain share"] < result["truth"] - 0.05


def table(delays, outcomes):
    """Outcome 0 is a detection, 1 is censored and 2 is a miss."""
    durations, rows = np.unique(np.asarray(delays, float), return_inverse=True)
    counts = np.zeros((3, len(durations)), np.int64)
    np.add.at(counts, (np.asarray(outcomes, int), rows), 1)
    return durations, *counts


def test_a_miss_costs_the_whole_horizon():
    assert undetected(*table([2, 4, 1], [0, 0, 2]), 30).mean == pytest.approx((2 + 4 + 30) / 3)
    assert undetected(*table([2, 4, 1], [0, 0, 2]), 3).mean == pytest.approx((2 + 3 + 3) / 3)
    assert undetected(*table([], []), 3).ci is None


@pytest.mark.parametrize("seed", range(20))
def test_it_is_the_area_above_the_share_detected(seed):
    rng = np.random.default_rng(seed)
    durations, detected, censored, missed = table(rng.integers(0, 9, 15), rng.integers(0, 3, 15))
    horizon, area = rng.integers(1, 14), 0.0
    for deadline in range(horizon):
        early = detected * (durations <= deadline)
        area += 1 - pfa(durations, early, censored, missed + detected - early)
    assert undetected(durations, detected, censored, missed, horizon).mean == pytest.approx(area)


def test_where_the_data_stop_the_interval_reaches_both_ways():
    result = undetected(*table([5] * 200, [1] * 200), 1000)
    assert result.mean == result.ci[1] == 1000
    assert result.ci[0] <= 5


def test_no_miss_among_a_few_changes_does_not_rule_misses_out():
    assert undetected(*table([3] * 10, [0] * 10), 1000).ci[1] > 100


@pytest.mark.parametrize("changes", [20, 200])
def test_the_interval_covers(changes):
    rng, horizon, covered = np.random.default_rng(changes), 40, 0

    def draw(count):
        return rng.geometric(0.1, count) - 1, rng.integers(0, 40, count)

    delays, faults = draw(10**6)
    true = np.where(delays <= faults, delays, horizon).mean()
    for _ in range(1000):
        (delays, faults), ends = draw(changes), rng.integers(0, 120, changes)
        every = np.array([delays, ends, faults])
        low, high = undetected(*table(every.min(axis=0), every.argmin(axis=0)), horizon).ci
        covered += low <= true <= high
    assert 930 <= covered <= 980


def risk_set(*columns):
    risk = RiskSet()
    risk.add_many(*columns)
    return risk


def slow_mean(tau):
    """Rivest and Wells's formula as it is written, one age at a time."""
    theta, total, area = 2 * tau / (1 - tau), 0.0, 0.0
    for age in range(DURATIONS.max()):
        before = np.mean(age <= DURATIONS)
        after = before - np.mean((age == DURATIONS) & EVENTS)
        total += after**-theta - before**-theta
        area += max(1 + total, 0) ** (-1 / theta)
    return area


@pytest.mark.parametrize("tau", [0.1, -0.5, 0.9])
def test_matches_the_plain_formula(tau):
    expected = slow_mean(abs(tau)), slow_mean(-abs(tau))
    assert dependence_range(risk_set(DURATIONS, EVENTS), tau) == pytest.approx(expected)


@pytest.mark.parametrize("entries", [None, DURATIONS // 2])
def test_tends_to_kaplan_meier(entries):
    risk = risk_set(DURATIONS, EVENTS, entries)
    assert dependence_range(risk, 1e-9) == pytest.approx((risk.estimate().mean,) * 2)


def test_without_censoring_dependence_does_not_matter():
    assert dependence_range(risk_set(DURATIONS), 0.999) == pytest.approx((DURATIONS.mean(),) * 2)


def test_recovers_the_truth_under_dependent_censoring():
    result = accuracy.dependence(0.5, 50_000)
    assert abs(result["bias of the low end"]) < 0.02 < 0.3 < result["KM bias"]


@pytest.mark.parametrize("tau", [1, -1, float("nan")])
def test_refuses_an_impossible_tau(tau):
    with pytest.raises(ValueError, match="tau"):
        dependence_range(RiskSet(), tau)


def test_no_runs_have_no_range():
    assert dependence_range(RiskSet(), 0.3) is None
