"""A finer grid keeps the answer, and settings are ranked on the same data."""

import numpy as np
import pytest

import kmstream as km
from benchmarks import advice as study
from kmstream.detectors import CUSUM


def test_more_rungs_leave_a_lower_limit_as_it_was():
    values = study.white(np.random.default_rng(0), (8, 4000))
    coarse, fine = (study.watch(study.ladder(n), values, [2000] * 8, 300, 1) for n in (3, 65))
    floors = {name: scores.arl_floor for name, scores in coarse.snapshot().items()}
    assert floors == {name: fine.snapshot()[name].arl_floor for name in floors}
    assert km.recommend(fine.snapshot(), max(floors.values())).name


@pytest.mark.parametrize(("shift", "target"), [(1, 3000), (0.15, 200)])
def test_a_finer_grid_keeps_the_answer(shift, target):
    shares = study.finer_grid(study.ladder, study.white, shift, target, 15)
    assert 0 < shares["answers with 3 rungs"] < 1
    assert shares["lost with 9"] == shares["lost with 65"] == 0


@pytest.mark.slow
def test_the_pick_from_a_fine_grid_keeps_its_target():
    shares = study.keeps_target(np.linspace(4, 8, 40).round(2).tolist(), 10, 40)
    assert shares["picks one"] == 1
    assert shares["pick meets the target"] >= 0.95


def test_a_lucky_rung_between_noisy_ones_proves_nothing():
    # The limit is deaf on this one rung alone, as no true ladder's would be.
    class Fickle:
        def __init__(self, threshold):
            self.threshold, self.drift_detected = threshold, False

        def update(self, x):
            self.drift_detected = x > (5 if self.threshold == 2 else 2)

    values = study.white(np.random.default_rng(0), (4, 2000))
    rungs = km.sweep(Fickle, threshold=[1, 2, 3])
    choice = km.recommend(study.watch(rungs, values, [300, 700, 900, 1500], 9, 9).snapshot(), 300)
    assert (choice.name, choice.candidate) == (None, "Fickle(threshold=2)")
    assert "both sides" in choice.reason


def faults(monitor, rng, shift, count):
    for _ in range(count):
        monitor.update_many("a", rng.normal(0, 1, rng.integers(1500, 2500)))
        monitor.mark_change("a")
        monitor.update_many("a", rng.normal(shift, 1, 300))
        monitor.mark_recovery("a")


def charts(*thresholds):
    return {
        f"h{limit}": CUSUM(mean=0, std=1, threshold=limit, side="upper") for limit in thresholds
    }


def test_a_rung_that_has_just_joined_takes_nothing_away():
    rng, monitor = np.random.default_rng(0), km.Monitor(charts(8, 9))
    faults(monitor, rng, 1, 10)
    monitor = km.Monitor.restore(monitor.checkpoint(), charts(7, 8, 9, 10))
    monitor.update_many("a", rng.normal(0, 1, 50))
    assert km.recommend(monitor.snapshot(), 500).name == "h8"


def test_a_newcomer_does_not_win_by_meeting_only_easy_changes():
    rng, monitor = np.random.default_rng(0), km.Monitor(charts(8))
    faults(monitor, rng, 0.6, 20)
    monitor = km.Monitor.restore(monitor.checkpoint(), charts(8, 12))
    faults(monitor, rng, 3, 20)
    choice = km.recommend(monitor.snapshot(), 500)
    assert choice.settings["h12"].undetected.mean < choice.settings["h8"].undetected.mean
    assert choice.name == "h8"
    assert "on the 20 changes that all watched" in choice.reason


@pytest.mark.parametrize("at", [10, 30_000, 99_000])
def test_one_false_alarm_in_a_long_stream_leaves_a_useful_floor(at):
    monitor = km.Monitor({"pager": km.External()})
    monitor.record("a", {"pager": [at]}, watched=(0, 100_000))
    scores = monitor.snapshot()["pager"]
    assert 5000 < scores.arl_floor <= scores.mtbfa.ci[0]
