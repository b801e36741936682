import itertools
import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import accuracy, truth
from kmstream.survival import RiskSet, arl, assured_arl, bootstrap, mtbfa


def risk_set(*columns):
    risk = RiskSet()
    risk.add_many(*columns)
    return risk


def test_mtbfa_is_watched_time_over_false_alarms():
    rate = mtbfa(risk_set([25, 30, 10], [True, True, False], [None, None, 5]))
    assert rate.mean == 30
    assert rate.ci == pytest.approx(120 / stats.chi2.ppf([0.975, 0.025], 5))


def test_mtbfa_with_no_false_alarm_is_a_lower_limit():
    rate = mtbfa(risk_set([100, 200], False))
    assert (rate.mean, rate.ci) == (None, (pytest.approx(300 / 3.688879), math.inf))
    assert (mtbfa(RiskSet()).ci, assured_arl(RiskSet())) == (None, 0)


def test_mtbfa_allows_for_bursts():
    bursts = 0.6 * truth.geometric(3) + 0.4 * truth.geometric(300)
    assert 0.92 < accuracy.rate(bursts, 5, 10_000, 400)["coverage"] < 0.98


def test_the_mend_covers_an_unequal_fleet():
    result = accuracy.unequal_fleet(200, 2000, 1, 100)
    assert result["plain coverage"] < 0.7 < 0.93 < result["mended coverage"]
    assert abs(result["mtbfa bias"]) < 0.01 < result["KM bias"]


def test_the_mend_leaves_a_lower_bound_alone():
    risk = risk_set([5, 100, 100, 100], [True, False, False, False])
    assert arl(risk) == risk.estimate()


def estimate(runs):
    return risk_set(*zip(*runs, strict=True)).estimate()


def test_matches_every_resample_enumerated():
    streams = [[(3, 1), (5, 0), (3, 0)], [(9, 0), (1, 1)], [(3, 1)], [(3, 1)]]
    areas = []
    for drawn in itertools.product(streams, repeat=4):
        resample = estimate([run for stream in drawn for run in stream])
        areas.append(resample.mean + resample.tail * (9 - resample.horizon))
    runs = [run for stream in streams for run in stream]
    result = bootstrap(list("aaabbcd"), *zip(*runs, strict=True), resamples=40_000)
    assert result.mean == pytest.approx(2 * estimate(runs).mean - np.mean(areas), abs=0.03)
    assert result.se == pytest.approx(np.std(areas) * (4 / 3) ** 0.5, rel=0.02)


@pytest.mark.parametrize("longest", [20, 10**6])  # many alike streams are drawn another way
def test_single_runs_have_the_standard_error_of_a_mean(longest):
    durations = np.random.default_rng(0).integers(1, longest, 2000)
    result = bootstrap(np.arange(2000), durations, True)
    assert result.se == pytest.approx(durations.std() / 2000**0.5, rel=0.08)


def test_is_seeded():
    runs = [0, 0, 1, 2], [4, 7, 2, 9], [1, 0, 1, 1]
    assert bootstrap(*runs, seed=1) == bootstrap(*runs, seed=1) != bootstrap(*runs, seed=2)


def test_covers_a_small_unequal_fleet():
    result = accuracy.resampling(20, 2000, 1, 800)
    assert result["default coverage"] < 0.8 < 0.9 < result["bootstrap coverage"]
    assert abs(result["bootstrap bias"]) < result["KM bias"]


def test_one_stream_or_no_events_get_the_default_interval():
    assert bootstrap([1, 1], [4, 6], [1, 0]).ci == estimate([(4, 1), (6, 0)]).ci
    assert bootstrap([1, 2], [4, 6], [0, 0]).ci == estimate([(4, 0), (6, 0)]).ci
    assert bootstrap([], [], []).mean is None


def test_refuses_bad_input():
    with pytest.raises(ValueError, match="2 durations but 1 streams"):
        bootstrap([1], [4, 6], [1, 0])
    with pytest.raises(ValueError, match="resamples"):
        bootstrap([1, 2], [4, 6], [1, 0], resamples=1)
