import numpy as np
import pytest
from scipy.stats import gamma

from kmstream.survival.chance import PooledChance, by_speed, chance_bound, in_whole
from kmstream.survival.counts import Counts


@pytest.mark.parametrize("spread", [(0.001, 0.02), (0.01, 0.3), (0.0, 1.0), (0.9, 1.0)])
def test_the_tail_is_near_the_exact_one_and_not_below_it(spread):
    chances = np.random.default_rng(0).uniform(*spread, 60)
    exact = np.ones(1)
    for chance in chances:
        exact = np.convolve(exact, [1 - chance, chance])
    tails = exact[::-1].cumsum()[::-1]
    for found in np.flatnonzero((tails < 0.05) & (tails > 1e-4)).tolist():
        luck = in_whole(chances, np.arange(60) < found, 1).luck
        assert tails[found] <= luck <= 3 * np.sqrt(tails[found])


def test_with_all_detected_speed_is_a_sum_of_exponential_waits():
    chances = np.array([0.001, 0.002, 0.0005])
    luck = by_speed(chances, np.ones(3, bool), np.ones(3), 1)[0].luck
    assert luck == pytest.approx(gamma(3).cdf(-np.log1p(-chances).sum()))


def test_a_burst_adds_next_to_nothing_to_the_chance():
    def chance(runs):
        clean = Counts.of_runs(np.array(runs, float), np.ones(len(runs), bool))
        delays = Counts.of_runs(np.zeros(1), np.zeros(1, bool))
        unchanged = np.zeros(len(clean.durations), np.int64)
        return PooledChance(clean, unchanged, delays, 0, 1, 0)._at_any_moment(np.array([100.0]))

    assert chance([10_000] * 10) == pytest.approx(0.01)
    assert chance([9980] * 10 + [1] * 200) == pytest.approx(0.012)


def test_the_bound_is_what_a_timer_leaves_undetected():
    for period, horizon, lead in [(1000, 300, 0), (200, 300, 0), (1000, 300, 800), (50, 300, 80)]:
        waits = np.linspace(0, period, 100_001)  # from the start of the lead to the next alarm
        true = np.clip(waits - lead, 0, horizon).mean()
        assert chance_bound(period, horizon, lead) == pytest.approx(true, abs=0.01)
