"""What each stream's copy of a template starts from: its seed, its training, its stored state."""

import functools

import numpy as np
import pandas as pd
import pytest
from river import anomaly, drift, preprocessing

import kmstream as km
from kmstream.detectors import (
    CUSUM,
    Limit,
    Restarting,
    Score,
    Smooth,
    Threshold,
    Window,
    fingerprint,
    same_detector,
    spec_of,
)
from kmstream.detectors.banks import Route
from tests.detectors.running import alone, opened, shifting, signals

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


def test_an_evaluation_has_the_monitors_seeds_with_any_number_of_jobs():
    frame = pd.DataFrame({"pump": np.repeat(["c", "a", "b"], 120), "x": np.tile(VALUES, 3)})
    detectors = {name: UNSEEDED[name] for name in ("plain", "restarting", "a scorer")}
    monitor = km.Monitor(detectors)
    monitor.update_many(frame["pump"].tolist(), frame["x"].to_numpy())
    for jobs in 1, 2:
        found = km.evaluate(frame, detectors=detectors, stream="pump", value="x", jobs=jobs)
        for name, scores in monitor.snapshot().items():
            assert found.snapshot[name].arl.mean == scores.arl.mean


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


def test_a_sweep_of_a_class_is_the_sweep_of_its_object():
    lists = {"threshold": [4, 8], "side": "upper"}
    of_class, of_object = km.sweep(CUSUM, **lists), km.sweep(CUSUM(), **lists)
    assert list(map(fingerprint, of_class.values())) == list(map(fingerprint, of_object.values()))
    assert all(Route.of(template).is_numeric for template in of_class.values())
    stored = "kmstream.detectors.CUSUM[[], {side: upper, threshold: 8}]"
    for old in stored, fingerprint(functools.partial(CUSUM, threshold=8, side="upper")):
        assert [same_detector(old, fingerprint(new)) for new in of_class.values()] == [False, True]


@pytest.mark.parametrize(
    ("kind", "first_only"),
    [(CUSUM, False), (CUSUM, True), (Window, False), (km.detectors.NPFocus, False)],
)
def test_the_state_of_python_objects_goes_on_in_compiled_code(kind, first_only):
    values, rows = shifting(1200), np.arange(1200) % 2
    expected = signals(opened([kind()], 3, first_only), values, rows)
    for cut in 280, 640:
        objects, compiled = opened([lambda: kind()], 3, first_only), opened([kind], 3, first_only)
        early = signals(objects, values[:cut], rows[:cut])
        assert compiled.load(0, next(objects.dump()), np.arange(3))
        later = [
            (cut + index, *rest) for index, *rest in signals(compiled, values[cut:], rows[cut:])
        ]
        assert sorted(early + later) == sorted(expected)
