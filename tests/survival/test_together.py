"""Copies of the same runs say no more than the runs themselves."""

import numpy as np
import pytest

from kmstream.survival import RiskSet, undetected


def table(seed):
    """A few delays, with how many were detected, censored and missed at each."""
    rng = np.random.default_rng(seed)
    durations = np.unique(rng.integers(0, 60, rng.integers(1, 12))).astype(float)
    return durations, rng.multinomial(1, [0.7, 0.15, 0.15], len(durations)).T.copy()


@pytest.mark.parametrize("seed", range(12))
def test_fifty_copies_have_the_intervals_of_one(seed):
    durations, counts = table(seed)
    one = RiskSet.from_counts(durations, counts[0], counts[1]).estimate()
    fifty = RiskSet.from_counts(durations, 50 * counts[0], 50 * counts[1]).estimate(together=50)
    assert (fifty.mean, fifty.se, *fifty.ci) == pytest.approx((one.mean, one.se, *one.ci))

    one, fifty = undetected(durations, *counts, 40), undetected(durations, *50 * counts, 40, 50)
    assert (fifty.mean, *fifty.ci) == pytest.approx((one.mean, *one.ci))


def test_a_few_runs_of_a_large_piece_are_worth_one():
    one, three = RiskSet(), RiskSet()
    one.add(7)
    three.add_many([7, 7, 7])
    assert three.estimate(together=50).ci == pytest.approx(one.estimate().ci)
