"""Each kind of fault has a family that sees it."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from tests.evaluation.test_deployment import check

STREAMS, LENGTH = 6, 4000
OWN = 10.0 ** np.arange(STREAMS)[:, None]  # each stream's unit


def faults(length):
    """Four on each stream, at times of its own."""
    since = np.arange(LENGTH) - 600 - 53 * np.arange(STREAMS)[:, None]
    return (since >= 0) & (since % 850 < length)


def table(values, fault):
    streams = np.repeat(np.arange(STREAMS), LENGTH)
    times = 1.7e9 + 300 * np.tile(np.arange(LENGTH), STREAMS)
    return pd.DataFrame({"s": streams, "t": times, "x": values.ravel(), "fault": fault.ravel()})


def evaluate(data, detectors=None, label="fault"):
    return km.evaluate(data, detectors, value="x", stream="s", time="t", label=label, min_arl="3d")


def frozen(rng, fault):
    readings = np.where(fault, np.nan, rng.normal(size=fault.shape).round(1))
    return pd.DataFrame(readings).ffill(axis=1).to_numpy()


def quieter(rng, fault):
    return rng.normal(size=fault.shape) * np.where(fault, 0.25, 1)


def unlike(rng, fault):
    """Smooth waves with periods of their own, or skewed noise. Each fault is twice the last."""
    waves = np.sin(np.arange(LENGTH) / rng.uniform(10, 50, (STREAMS, 1)))
    noise = rng.exponential(size=fault.shape)
    is_wave = np.arange(STREAMS)[:, None] % 2
    spikes = fault * 2.0 ** fault.cumsum(axis=1)
    return OWN * np.where(is_wave, waves + 0.01 * noise + 0.3 * spikes, noise + 15 * spikes)


@pytest.mark.parametrize(
    ("signal", "length", "part"),
    [(frozen, 72, "Stuck"), (quieter, 72, "Roughness"), (unlike, 1, "Record")],
)
def test_the_pick_catches_every_fault_on_fresh_data_and_deploys(signal, length, part, tmp_path):
    rng, fault = np.random.default_rng(0), faults(length)
    result = evaluate(data := table(signal(rng, fault), fault))
    assert part in result.search.name
    check(
        result, tmp_path / "pick.toml", list(zip(data.s.astype(str), data.x, data.t, strict=True))
    )
    fresh = evaluate(table(signal(rng, fault), fault), {"pick": result.detector}).snapshot["pick"]
    assert fresh.detections == 4 * STREAMS
    assert fresh.false_alarms <= LENGTH * STREAMS / (3 * 288)


@pytest.mark.parametrize("rate", [0.05, 0.4])
def test_errors_get_an_alarm_when_they_rise_and_never_when_they_fall(rate):
    rng, fault = np.random.default_rng(1), faults(150)
    errors = 1.0 * (rng.random(fault.shape) < rate + 0.3 * fault)
    result = evaluate(table(errors, fault))
    assert result.snapshot[result.search.name].detections == 4 * STREAMS

    fallen = np.broadcast_to(np.arange(LENGTH) >= 1000, fault.shape)
    candidates = evaluate(table(errors * ~fallen, fallen), result._trial.templates).snapshot
    assert len(candidates) > 5
    assert not any(scores.detections for scores in candidates.values())


def test_with_no_labels_only_streams_that_differ_are_judged_by_their_records():
    noise, fault = np.random.default_rng(2).normal(size=(STREAMS, LENGTH)), faults(0)
    assert "Record" in evaluate(table(OWN * noise, fault), label=None).search.name
    assert "CUSUM" in evaluate(table(noise, fault), label=None).search.name
