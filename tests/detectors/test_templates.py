"""What each stream's copy of a template starts from: its seed and its training."""

import numpy as np
import pandas as pd
import pytest
from river import anomaly, drift, preprocessing

import kmstream as km
from kmstream.detectors import (
    Limit,
    Restarting,
    Score,
    Smooth,
    Threshold,
    fingerprint,
    same_detector,
    spec_of,
)
from tests.detectors.running import alone

VALUES = np.random.default_rng(0).random(120)


def dummy():
    return drift.DummyDriftDetector("random", t_0=10, w=10)


def trees():
    return anomaly.HalfSpaceTrees(n_trees=2, height=3, window_size=10)


UNSEEDED = {
    "plain": dummy(),
    "a function": dummy,
    "restarting": Restarting(dummy()),
    "behind a step": Smooth() | Restarting(dummy()),
    "a scorer": Threshold(trees(), 0.5),
    "a pipeline": Threshold(preprocessing.MinMaxScaler() | trees(), 0.5),
    "a score": Score(trees()) | Limit(high=0.5),
}


def alarms(monitor, stream):
    return {name: at.tolist() for name, at in monitor.timeline(stream).alarms.items()}


@pytest.mark.parametrize("name", UNSEEDED)
def test_a_streams_random_numbers_follow_from_its_name_alone(name):
    lone, crowded = km.Monitor({name: UNSEEDED[name]}), km.Monitor(UNSEEDED)
    lone.update_many("b", VALUES)
    crowded.update_many("a", VALUES)
    crowded.update_many("b", VALUES[:50])
    crowded = km.Monitor.restore(crowded.checkpoint(), UNSEEDED)
    crowded.update_many("b", VALUES[50:])
    assert alarms(lone, "b")[name] == alarms(crowded, "b")[name] != alarms(crowded, "a")[name]


@pytest.mark.slow
def test_an_evaluation_has_the_monitors_seeds_with_any_number_of_jobs():
    frame = pd.DataFrame({"pump": np.repeat(["c", "a", "b"], 120), "x": np.tile(VALUES, 3)})
    detectors = {name: UNSEEDED[name] for name in ("plain", "restarting", "a scorer")}
    monitor = km.Monitor(detectors)
    monitor.update_many(frame["pump"].tolist(), frame["x"].to_numpy())
    for jobs in 1, 2:
        evaluation = km.evaluate(frame, detectors=detectors, stream="pump", value="x", jobs=jobs)
        for name, scores in monitor.snapshot().items():
            assert evaluation.snapshot[name].arl.mean == scores.arl.mean


def trained():
    scorer = anomaly.GaussianScorer(grace_period=50)
    for x in VALUES:
        scorer.learn_one({}, x)
    return scorer


@pytest.mark.parametrize(
    "make",
    [
        lambda scorer: Threshold(scorer, 0.99),
        lambda scorer: Threshold(scorer, 0.99).clone(),
        lambda scorer: km.sweep(Threshold(scorer, 0), threshold=0.99)["Threshold(threshold=0.99)"],
        lambda scorer: Score(scorer) | Limit(high=0.99),
    ],
)
def test_each_stream_starts_from_what_a_scorer_has_learned(make):
    template, untrained = make(trained()), make(trained().clone())
    monitor = km.Monitor({"trained": template, "untrained": untrained})
    assert [monitor.update(stream, 1000.0) for stream in "ab"] == [("trained",)] * 2
    assert alone(template, [1000.0]) == [0]
    assert fingerprint(template) == fingerprint(make(trained()))
    assert not same_detector(fingerprint(template), fingerprint(untrained))
    with pytest.raises(ValueError, match="no spec"):
        spec_of(template)
