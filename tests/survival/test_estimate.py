import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import accuracy, truth
from kmstream.survival import RiskSet, arl, assured_arl, mtbfa


def of(*columns):
    risk = RiskSet()
    risk.add_many(*columns)
    return risk


def test_a_hundred_copies_shrink_the_standard_error_tenfold():
    assert of([1, 2, 3, 4] * 100).estimate().se == pytest.approx(
        of([1, 2, 3, 4]).estimate().se / 10
    )


def test_a_curve_that_reached_zero_takes_any_horizon():
    assert of([1, 2, 3]).estimate(1000).mean == 2


def test_a_lower_bound_says_so():
    assert str(of([2, 4], [True, False]).estimate()).startswith("≥ 3 (")
    assert str(of([2, 4]).estimate()).startswith("3 (")


@pytest.mark.parametrize("runs", [1, 5, 100])
def test_no_events_give_the_exact_binomial_lower_limit(runs):
    low, high = of([50] * runs, False).estimate().ci
    assert high == 50
    assert low > 0
    # The worst case is a run of length 0; ours allows a little more variance than that has.
    assert 0.5 < (50 - 50 * 0.025 ** (1 / runs)) / (50 - low) <= 1.001


@pytest.mark.parametrize("durations", [[7], [7, 7], [6, 7, 8]])
def test_few_runs_give_a_wide_interval(durations):
    low, high = of(durations).estimate().ci
    assert 0 <= low < 4.5
    assert high > 11


def test_one_long_run_does_not_undo_what_the_short_ones_show():
    risk = RiskSet()
    risk.add_many([10] * 40 + [565], False)
    assert risk.estimate().ci[0] == pytest.approx(565 * 0.025)
    assert risk.estimate(horizon=100).ci[0] == pytest.approx(10 * 0.025 ** (1 / 41), rel=0.01)


def test_delays_that_are_all_zero_still_have_an_interval():
    assert of([0] * 10).estimate().ci == (0, 0.3)


def test_few_runs_at_young_ages_widen_the_interval():
    def lower(young):
        risk = of(np.arange(101, 301), True, np.full(200, 100))
        risk.add_many([100] * young, False)
        assert risk.estimate().mean == pytest.approx(200.5)
        return risk.estimate().ci[0]

    assert lower(0) < 20 < lower(3) < 130 < lower(30) < 190 < lower(1000)


def test_a_lone_early_alarm_does_not_pin_the_upper_limit():
    risk = of([2] + [500] * 50, [True] + [False] * 50, [None] + [10] * 50)
    assert risk.estimate().mean == 2
    assert risk.estimate().ci[1] > 200


def test_a_last_run_that_ends_the_curve_does_not_cap_the_mean():
    # 20,000 watched for 3 events: the mean may well be thousands, though the area is about 200.
    risk = of([*range(1, 201)], [age in (50, 120, 200) for age in range(1, 201)])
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


def test_mtbfa_is_watched_time_over_false_alarms():
    rate = mtbfa(of([25, 30, 10], [True, True, False], [None, None, 5]))
    assert rate.mean == 30
    assert rate.ci == pytest.approx(120 / stats.chi2.ppf([0.975, 0.025], 5))


def test_mtbfa_with_no_false_alarm_is_a_lower_limit():
    rate = mtbfa(of([100, 200], False))
    assert (rate.mean, rate.ci) == (None, (pytest.approx(300 / 3.688879), math.inf))
    assert (mtbfa(RiskSet()).ci, assured_arl(RiskSet())) == (None, 0)


def test_mtbfa_allows_for_bursts():
    bursts = 0.6 * truth.geometric(3) + 0.4 * truth.geometric(300)
    assert 0.92 < accuracy.rate(bursts, 5, 10_000, 400)["coverage"] < 0.98


def test_the_mend_covers_an_unequal_fleet():
    found = accuracy.unequal_fleet(200, 2000, 1, 100)
    assert found["plain coverage"] < 0.7 < 0.93 < found["mended coverage"]
    assert abs(found["mtbfa bias"]) < 0.01 < found["KM bias"]


def test_the_mend_leaves_a_lower_bound_alone():
    risk = of([5, 100, 100, 100], [True, False, False, False])
    assert arl(risk) == risk.estimate()
