import numpy as np
import pytest
from scipy.stats import fisher_exact

from kmstream.survival import chance_bound, luck
from kmstream.survival.chance import WINDOWS
from kmstream.survival.counts import Counts


def runs(durations, events):
    return Counts.of_runs(np.array(durations, float), np.array(events, bool))


@pytest.mark.parametrize(("detected", "changes", "alarms"), [(3, 5, 4), (9, 20, 30), (40, 900, 7)])
def test_it_is_fishers_exact_test(detected, changes, alarms):
    clean = runs([6400] * alarms, [True] * alarms)
    delays = runs([50] * changes, np.arange(changes) < detected)  # inside the window of 6400 / 64
    counts = [[detected, changes - detected], [alarms, 63 * alarms]]
    expected = fisher_exact(counts, alternative="greater").pvalue * len(WINDOWS)
    assert luck(clean, np.zeros(1, np.int64), delays, 6400, 1) == pytest.approx(expected)


def test_the_bound_is_what_a_timer_leaves_undetected():
    for period, horizon, lead in [(1000, 300, 0), (200, 300, 0), (1000, 300, 800), (50, 300, 80)]:
        waits = np.linspace(0, period, 100_001)  # from the start of the lead to the next alarm
        true = np.clip(waits - lead, 0, horizon).mean()
        assert chance_bound(period, horizon, lead) == pytest.approx(true, abs=0.01)
