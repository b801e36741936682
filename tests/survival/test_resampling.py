import itertools

import numpy as np
import pytest

from benchmarks import accuracy
from kmstream.survival import RiskSet, bootstrap


def estimate(runs):
    risk = RiskSet()
    risk.add_many(*zip(*runs, strict=True))
    return risk.estimate()


def test_matches_every_resample_enumerated():
    streams = [[(3, 1), (5, 0), (3, 0)], [(9, 0), (1, 1)], [(3, 1)], [(3, 1)]]
    areas = []
    for drawn in itertools.product(streams, repeat=4):
        e = estimate([run for stream in drawn for run in stream])
        areas.append(e.mean + e.tail * (9 - e.horizon))
    runs = [run for stream in streams for run in stream]
    found = bootstrap(list("aaabbcd"), *zip(*runs, strict=True), resamples=40_000)
    assert found.mean == pytest.approx(2 * estimate(runs).mean - np.mean(areas), abs=0.03)
    assert found.se == pytest.approx(np.std(areas) * (4 / 3) ** 0.5, rel=0.02)


@pytest.mark.parametrize("longest", [20, 10**6])  # many alike streams are drawn another way
def test_single_runs_have_the_standard_error_of_a_mean(longest):
    durations = np.random.default_rng(0).integers(1, longest, 2000)
    found = bootstrap(np.arange(2000), durations, True)
    assert found.se == pytest.approx(durations.std() / 2000**0.5, rel=0.08)


def test_is_seeded():
    runs = [0, 0, 1, 2], [4, 7, 2, 9], [1, 0, 1, 1]
    assert bootstrap(*runs, seed=1) == bootstrap(*runs, seed=1) != bootstrap(*runs, seed=2)


def test_covers_a_small_unequal_fleet():
    found = accuracy.resampling(20, 2000, 1, 800)
    assert found["default coverage"] < 0.8 < 0.9 < found["bootstrap coverage"]
    assert abs(found["bootstrap bias"]) < found["KM bias"]


def test_one_stream_or_no_events_get_the_default_interval():
    assert bootstrap([1, 1], [4, 6], [1, 0]).ci == estimate([(4, 1), (6, 0)]).ci
    assert bootstrap([1, 2], [4, 6], [0, 0]).ci == estimate([(4, 0), (6, 0)]).ci
    assert bootstrap([], [], []).mean is None


def test_refuses_bad_input():
    with pytest.raises(ValueError, match="2 durations but 1 streams"):
        bootstrap([1], [4, 6], [1, 0])
    with pytest.raises(ValueError, match="resamples"):
        bootstrap([1, 2], [4, 6], [1, 0], resamples=1)
