import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import accuracy, truth
from kmstream.survival import RiskSet, assured_arl, mtbfa


def risk_set(*columns):
    risk = RiskSet()
    risk.add_many(*columns)
    return risk


def test_a_hundred_copies_shrink_the_standard_error_tenfold():
    assert risk_set([1, 2, 3, 4] * 100).estimate().se == pytest.approx(
        risk_set([1, 2, 3, 4]).estimate().se / 10
    )


def test_a_curve_that_reached_zero_takes_any_horizon():
    assert risk_set([1, 2, 3]).estimate(1000).mean == 2


def test_a_lower_bound_says_so():
    assert str(risk_set([2, 4], [True, False]).estimate()).startswith("≥ 3 (")
    assert str(risk_set([2, 4]).estimate()).startswith("3 (")


@pytest.mark.parametrize("runs", [1, 5, 100])
def test_no_events_give_the_exact_binomial_lower_limit(runs):
    low, high = risk_set([50] * runs, False).estimate().ci
    assert high == 50
    assert low > 0
    # The worst case is a run of length 0; ours allows a little more variance than that has.
    assert 0.5 < (50 - 50 * 0.025 ** (1 / runs)) / (50 - low) <= 1.001


@pytest.mark.parametrize("durations", [[7], [7, 7], [6, 7, 8]])
def test_few_runs_give_a_wide_interval(durations):
    low, high = risk_set(durations).estimate().ci
    assert 0 <= low < 4.5
    assert high > 11


def test_one_long_run_does_not_undo_what_the_short_ones_show():
    risk = RiskSet()
    risk.add_many([10] * 40 + [565], False)
    assert risk.estimate().ci[0] == pytest.approx(565 * 0.025)
    assert risk.estimate(horizon=100).ci[0] == pytest.approx(10 * 0.025 ** (1 / 41), rel=0.01)


def test_delays_that_are_all_zero_still_have_an_interval():
    assert risk_set([0] * 10).estimate().ci == (0, 0.3)


def test_few_runs_at_young_ages_widen_the_interval():
    def lower(young):
        risk = risk_set(np.arange(101, 301), True, np.full(200, 100))
        risk.add_many([100] * young, False)
        assert risk.estimate().mean == pytest.approx(200.5)
        return risk.estimate().ci[0]

    assert lower(0) < 20 < lower(3) < 130 < lower(30) < 190 < lower(1000)


def test_a_lone_early_alarm_does_not_pin_the_upper_limit():
    risk = risk_set([2] + [500] * 50, [True] + [False] * 50, [None] + [10] * 50)
    assert risk.estimate().mean == 2
    assert risk.estimate().ci[1] > 200


def test_a_last_run_that_ends_the_curve_does_not_cap_the_mean():
    # 20,000 watched for 3 events: the mean may well be thousands, though the area is about 200.
    risk = risk_set([*range(1, 201)], [age in (50, 120, 200) for age in range(1, 201)])
    assert risk.estimate().tail == 0
    assert risk.estimate().ci[1] > 6000


@pytest.mark.parametrize(
    ("law", "censoring", "count", "least", "most"),
    [
        (truth.cusum(4, 0), accuracy.PAPER, 300, 0.925, 0.97),
        (truth.cusum(6, 0), accuracy.SHORT, 1000, 0.93, 0.97),
        (truth.delay(4, 1), truth.lengths(1, 30), 300, 0.93, 0.975),
        (truth.delay(4, 3), truth.uncensored, 300, 0.93, 0.975),
        (truth.cusum(4, 0), accuracy.PAPER, 20, 0.9, 0.99),
        (truth.delay(4, 1), truth.uncensored, 10, 0.9, 0.99),
    ],
)
def test_coverage(law, censoring, count, least, most):
    assert least <= accuracy.interval(law, censoring, count, 4000)["coverage"] <= most


def extrapolated(*columns):
    return risk_set(*columns).estimate().extrapolated


def test_an_extrapolation_by_hand():
    # Half of the 40 watched lies below age 6 (on the grid of 2), where survival is 3/4 and the
    # area 2 + 4 * 3/4. Beyond it, 20 was watched for one event.
    assert extrapolated([2, 8, 14, 16], [1, 1, 0, 0]).mean == pytest.approx(5 + 0.75 * 20)


@pytest.mark.parametrize(
    "law", [truth.geometric(3000), truth.geometric(3000, warm_up=150), truth.cusum(6, 0)]
)
def test_sees_ten_times_beyond_the_horizon(law):
    result = accuracy.extrapolation(law, accuracy.SHORT, 10_000, 300)
    assert result["KM bias"] < -0.85
    assert result["median error"] < 0.1
    assert 0.92 <= result["coverage"] <= 0.98
    assert result["flagged"] < 0.02


def test_flags_an_unequal_fleet():
    assert accuracy.unequal_extrapolation(2, 10_000, 5)["flagged"] == 1


def test_flags_a_hazard_that_keeps_rising():
    assert not extrapolated(range(1, 1001)).constant_hazard


@pytest.mark.parametrize("lengths", [[300] * 100, [3000], [3000] + [300] * 10])
def test_no_false_alarm_gives_the_least_limit_of_any_warm_up_in_the_younger_half(lengths):
    warm_ups = np.arange(3000)
    beyond = np.subtract.outer(lengths, warm_ups).clip(0).sum(axis=0)
    least = (warm_ups + beyond / 3.688879)[beyond >= sum(lengths) / 2].min()
    fit = extrapolated(lengths, False)
    assert (fit.mean, fit.ci) == (None, (pytest.approx(least, 0.002), math.inf))


@pytest.mark.parametrize("streams", [1, 2, 20, 100])
def test_a_first_false_alarm_never_raises_the_floor(streams):
    def floor(lengths, events):
        risk = RiskSet()
        for run in zip(lengths, events, strict=True):
            risk.add(*run)
        return assured_arl(risk)

    quiet = floor([5000] * streams, [False] * streams)
    for at in range(1, 5000, 97):
        assert floor([at, 5000 - at] + [5000] * (streams - 1), [True] + [False] * streams) < quiet


def test_nothing_watched():
    assert extrapolated([], []).ci is None


@given(
    st.lists(
        st.tuples(st.integers(1, 30), st.booleans(), st.none() | st.integers(0, 30)), min_size=1
    ),
    st.sampled_from([1, 1e-6, 86_400.0]),
)
def test_any_runs_give_an_ordered_interval(runs, unit):
    risk = RiskSet()
    for length, event, entry in runs:
        risk.add(((entry or 0) + length) * unit, event, None if entry is None else entry * unit)
    fit = risk.estimate().extrapolated
    assert 0 <= fit.ci[0] <= (fit.mean or fit.ci[0]) <= fit.ci[1]
    assert 0 <= assured_arl(risk) <= min(fit.mean or math.inf, mtbfa(risk).ci[0])
