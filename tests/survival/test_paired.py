import numpy as np
import pytest

from kmstream.survival import undetected
from kmstream.survival.paired import mean_difference, pseudo_values, rate_difference


@pytest.mark.parametrize("seed", range(5))
def test_pseudo_values_are_close_to_the_jackknifes(seed):
    rng = np.random.default_rng(seed)
    delays, outcomes = 1.0 * rng.integers(0, 12, 300), rng.integers(0, 3, 300)
    counts = np.zeros((3, 12), np.int64)
    np.add.at(counts, (outcomes, delays.astype(int)), 1)

    def mean(without=None):
        rest = counts.copy()
        if without is not None:
            rest[outcomes[without], int(delays[without])] -= 1
        return undetected(np.arange(12.0), *rest, 9).mean

    values = pseudo_values(delays, outcomes == 0, outcomes == 2, 9)
    assert values.mean() == pytest.approx(mean())
    assert values == pytest.approx([300 * mean() - 299 * mean(i) for i in range(300)], abs=0.05)


def test_no_difference_seen_is_not_no_difference():
    assert mean_difference(np.ones(10), np.ones(10), 1, np.arange(10)).ci == pytest.approx(
        (-0.3, 0.3)
    )
    assert rate_difference(np.zeros((2, 4)), np.full((2, 4), 25)).ci == pytest.approx((-0.03, 0.03))
