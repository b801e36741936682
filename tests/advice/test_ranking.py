"""Which of several proven settings comes first."""

import numpy as np
import pytest

import kmstream as km
from kmstream.advice import Questions, Standings
from kmstream.detectors import Limit
from tests.advice.test_recommendation import after, recorded

CHANGES = range(1000, 1_000_000, 30_000)[:33]
NOISE = list(range(1500, 1_000_000, 1000))


@pytest.mark.parametrize(
    ("caught", "delay", "false", "pick"),
    [
        (19, 10, 4, "quiet"),
        (20, 11, 4, "quiet"),
        (17, 10, 4, "noisy"),  # Three catches are no tie.
        (20, 40, 4, "noisy"),  # Nor is four times the delay.
        (19, 10, 500, "noisy"),  # Half the false alarms are not far fewer.
    ],
)
def test_one_catch_is_not_worth_a_thousand_pages(caught, delay, false, pick):
    alarms = {
        "noisy": sorted(after(10, CHANGES[:20]) + NOISE),
        "quiet": sorted(after(delay, CHANGES[:caught]) + NOISE[:: len(NOISE) // false]),
    }
    standings = Standings(recorded(alarms, 1_000_000, CHANGES), Questions(min_arl=500))
    assert standings.recommended == pick
    assert standings.quicker == ("noisy" if pick == "quiet" else None)


def test_of_thresholds_that_all_keep_the_target_the_one_that_catches_most_wins():
    """The lowest threshold's own record is the least striking, as it raises the most alarms."""
    monitor = km.Monitor(km.sweep(Limit(high=1), high=[1, 2, 3]))
    rng, values = np.random.default_rng(0), np.zeros(34_000)
    values[rng.integers(34_000, size=180)] = [1.5] * 160 + [2.5] * 20
    for height, at in zip(
        [4] * 5 + [2.5] * 6 + [1.5] * 6 + [0] * 16, range(0, 33_000, 1000), strict=True
    ):
        start = at + rng.integers(900)
        monitor.mark_many("pump", [start, start + 50], [True, False])
        values[start : start + 50] = 0
        values[start + rng.integers(50)] = height
    monitor.update_many("pump", values)
    snapshot = monitor.snapshot()
    assert [scores.detections for scores in snapshot.values()] == [17, 11, 5]
    assert km.recommend(snapshot, 100).name == "Limit(high=1)"
