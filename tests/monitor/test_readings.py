"""A key with no reading costs the other keys nothing, whichever detectors there are."""

import itertools
import pickle

import pandas as pd
import pytest
from river import anomaly

import kmstream as km
from kmstream.detectors import Column, Limit, Score, Smooth, Window

SAMPLES = [
    {"flow": 5, "battery": None},
    {"flow": None, "battery": 80},
    {"flow": 0, "battery": float("nan")},
    {"flow": pd.NA, "battery": 80},
    {"flow": None, "battery": None},
    {"flow": 5, "battery": 80},
]
WAYS = ["update", "update_many", "Monitored"]


def outcome(way, detector, samples, **others):
    if way == "Monitored":
        monitor = km.Monitored(detector.clone())
    else:
        monitor = km.Monitor({"d": detector, **others})
    if way == "update_many":
        monitor.update_many("a", samples)
    else:
        for x in samples:
            monitor.update(*([x] if way == "Monitored" else ["a", x]))
    snapshot = pickle.loads(pickle.dumps(monitor)).snapshot()
    scores = next(iter(snapshot.values()))
    return snapshot.missing, scores.false_alarms, scores.failures


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("others", [{}, {"other": Column("battery") | Limit(high=3)}])
@pytest.mark.parametrize(
    ("detector", "alarms"),
    [
        (km.Threshold(lambda x: x["flow"], threshold=3), 2),
        (km.Threshold(lambda x: x.get("flow", 9), threshold=3), 2),
        (km.Threshold(lambda x: x.copy()["flow"], threshold=3), 2),
        (Column("flow") | Limit(high=3), 2),
        (Score(lambda x: x["flow"]) | Limit(high=3), 2),
        (km.Threshold(lambda x: max(x.values()), threshold=3), 5),
        (km.Threshold(lambda x: {**x}["flow"], threshold=3), 3),
        (Smooth(1) | Column(1) | Limit(high=3), 2),
        (km.Threshold(anomaly.GaussianScorer(), threshold=-1), 5),
    ],
    ids=["a key", "get", "a copy", "Column", "Score", "all", "unpacked", "compiled", "each key"],
)
def test_a_detector_passes_over_only_the_blanks_that_it_reads(way, others, detector, alarms):
    assert outcome(way, detector, SAMPLES, **others) == (1, alarms, 0)


@pytest.mark.parametrize("way", WAYS)
def test_absent_keys_and_the_order_of_samples_do_not_matter(way, caplog):
    detector = km.Threshold(lambda x: x["flow"] if x["on"] else 9, threshold=3)
    samples = [{"on": 0, "flow": None}, {"on": 1, "flow": None}, {"on": 1}, {}]
    for order in itertools.permutations(samples):
        assert outcome(way, detector, list(order)) == (1, 1, 0)
    assert not caplog.records


@pytest.mark.parametrize("way", WAYS)
def test_a_detector_of_whole_dicts_takes_one_that_has_lost_a_key(way):
    samples = [{"flow": 0, "battery": 80}, {"flow": 5}, {"flow": 0, "battery": 80}]
    joining, flow = Smooth(1) | Column(1) | Limit(high=3), Column("flow") | Limit(high=3)
    assert outcome(way, joining, samples) == (0, 1, 0)
    assert outcome(way, Window(), samples) == (0, 0, 0)
    assert outcome(way, flow, samples, joining=joining) == (0, 1, 0)


def test_a_key_error_of_the_detectors_own_is_a_failure():
    detector = km.Threshold(lambda x: {"idle": 0}[x["mode"]], threshold=3)
    assert outcome("update", detector, [{"mode": "busy"}]) == (0, 0, 1)
