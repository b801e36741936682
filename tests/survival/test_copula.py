import numpy as np
import pytest

from benchmarks import accuracy
from kmstream.survival import RiskSet, dependence_range

RNG = np.random.default_rng(0)
DURATIONS, EVENTS = RNG.integers(1, 40, 200), RNG.random(200) < 0.6


def of(*columns):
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
    assert dependence_range(of(DURATIONS, EVENTS), tau) == pytest.approx(expected)


@pytest.mark.parametrize("entries", [None, DURATIONS // 2])
def test_tends_to_kaplan_meier(entries):
    risk = of(DURATIONS, EVENTS, entries)
    assert dependence_range(risk, 1e-9) == pytest.approx((risk.estimate().mean,) * 2)


def test_without_censoring_dependence_does_not_matter():
    assert dependence_range(of(DURATIONS), 0.999) == pytest.approx((DURATIONS.mean(),) * 2)


def test_recovers_the_truth_under_dependent_censoring():
    found = accuracy.dependence(0.5, 50_000)
    assert abs(found["bias of the low end"]) < 0.02 < 0.3 < found["KM bias"]


@pytest.mark.parametrize("tau", [1, -1, float("nan")])
def test_refuses_an_impossible_tau(tau):
    with pytest.raises(ValueError, match="tau"):
        dependence_range(RiskSet(), tau)


def test_no_runs():
    assert dependence_range(RiskSet(), 0.3) is None
