"""With no detectors, `evaluate` finds one."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from benchmarks import search as study
from benchmarks import truth

FAULTS = [at + 37 * number % 200 for number, at in enumerate(range(700, 6000, 600))]


def plant(seed=0, streams=3, length=6000, shift=4):
    """A leak lowers the flow, and wear warms the motor. The voltage shows neither."""
    rng, frames = np.random.default_rng(seed), {}
    for stream in range(streams):
        frame = pd.DataFrame(rng.normal(size=(length, 3)), columns=["flow", "heat", "volts"])
        frame["fault"], frame["kind"] = False, None
        for number, start in enumerate(FAULTS):
            kind, column, way = [("leak", "flow", -1), ("wear", "heat", 1)][number % 2]
            rows = slice(start + 11 * stream, start + 11 * stream + 40)
            frame.loc[rows, column] += way * shift
            frame.loc[rows, ["fault", "kind"]] = True, kind
        frames[f"pump{stream}"] = frame
    return frames


def search(frames, value=("flow", "heat", "volts"), **options):
    return km.evaluate(frames, **{"value": value, "label": "fault", "min_arl": 500} | options)


def one_column(values, **options):
    return km.evaluate(pd.DataFrame({"x": values}), value="x", **options)


@pytest.fixture(scope="module")
def found():
    return search(plant(), kind="kind")


@pytest.mark.parametrize(
    ("shape", "keep", "timed"),
    [("square", 0, True), ("sine", 0.95, True), ("sawtooth", 0.5, False)],
)
@pytest.mark.slow
def test_nearly_as_quick_as_a_cusum_that_knows_the_model(shape, keep, timed):
    row = study.against_the_truth(shape, keep, 2, fleets=1, timed=timed)
    assert float(row["worst"]) <= float(row["allowed"])
    assert float(row["least ARL"].replace(",", "")) >= study.TARGET


def test_it_says_which_sensor_shows_which_kind(found):
    shown = [
        (sensor.kind, sensor.column, sensor.changes)
        for sensor in found.search.sensors
        if sensor.beats_chance
    ]
    assert shown == [("leak", "flow", 15), ("wear", "heat", 12)]
    assert found.recommendation.name == found.search.name
    assert found.search.name.startswith("all: ")
    assert "shown by: flow (15/15" in str(found)
    assert json.loads(json.dumps(found.json()))["search"]["sensors"][0]["column"] == "flow"


def test_units_and_order_do_not_matter(found):
    frames = {
        name: df.assign(flow=df.flow * 1e-9, heat=df.heat * 1.8 + 32, volts=df.volts * 1e6 + 2.3e8)
        for name, df in reversed(plant().items())
    }
    other = search(frames, ("volts", "flow", "heat"), kind="kind")
    assert other.search == found.search
    assert other.holdout == found.holdout
    assert dict(other.snapshot) == dict(found.snapshot)


def test_unrelated_labels_get_no_recommendation():
    result = search(plant(shift=0), kind="kind")
    assert result.recommendation.name is None
    assert not any(sensor.beats_chance for sensor in result.search.sensors)


@pytest.mark.slow
def test_with_no_labels_it_still_gives_the_threshold():
    result = one_column(np.random.default_rng(1).normal(size=1_000_000), min_arl=500)
    true = truth.cusum(result.search.threshold, 0).sum() / 2  # it watches both sides
    assert 500 <= true <= 700
    assert result.holdout.promise == "kept"
    assert f"CUSUM(threshold={result.search.threshold})" in str(result).splitlines()[0]


def test_a_target_beyond_the_data_is_extrapolated_and_called_unproven():
    result = one_column(np.random.default_rng(2).normal(size=6000), min_arl=1_000_000)
    reach = result.search.threshold + 1.166  # Siegmund's approximation, for both sides
    assert 1e6 <= math.exp(reach) - reach - 1 <= 1e11
    assert "too few to show that ARL" in result.search.reason
    assert result.holdout.promise == "in doubt"


def test_with_no_target_it_says_what_it_aims_at(caplog):
    caplog.set_level("INFO")
    assert search(plant(), "flow", min_arl=None).recommendation.min_arl == 600
    assert "aims at an ARL of 600 samples" in caplog.text


def test_with_many_faults_it_allows_a_false_alarm_for_each():
    """There are 100 faults in 240 days of normal time."""
    fault = np.arange(6000) % 60 >= 58
    frame = pd.DataFrame({"x": np.random.default_rng(4).normal(4 * fault), "fault": fault})
    result = search(frame.assign(t=1.7e9 + 3600 * frame.index), "x", time="t", min_arl=None)
    assert result.recommendation.min_arl == 2 * 86_400


def test_false_alarms_from_one_stream_are_not_trusted_to_stay_there():
    """Spread over all, thirty spikes may raise alarms. On one stream, they warn of others."""

    def bears_them(spiky):
        frames = plant(streams=9, length=2000, shift=8)
        for number, row in enumerate(range(20, 680, 22)):
            frames[spiky[number % len(spiky)]].loc[row, "flow"] = -20
        result = search(frames, "flow", min_arl=300)
        return result.snapshot[result.search.name].false_alarms >= 30

    assert bears_them([f"pump{number}" for number in range(9)])
    assert not bears_them(["pump0"])


def test_a_fleets_target_counts_the_held_out_streams():
    assert search(plant(), "flow", min_arl=100, fleet=True).recommendation.min_arl == 300


@pytest.mark.parametrize(
    ("normal", "changed", "trait"),
    [
        (lambda rng, n: rng.poisson(0.3, n), lambda rng, n: rng.poisson(2, n), "counts"),
        (lambda rng, n: rng.normal(7, 0.2, n).round(), lambda rng, n: 8, "coarse readings"),
        (lambda rng, n: np.full(n, 0.1), lambda rng, n: 0.1001, "a constant value"),
        (
            lambda rng, n: rng.standard_cauchy(n),
            lambda rng, n: 20 + rng.standard_cauchy(n),
            "noise",
        ),
    ],
)
def test_signals_that_are_not_gaussian(normal, changed, trait):
    rng, frames = np.random.default_rng(3), plant()
    for frame in frames.values():
        frame["x"] = np.where(frame.fault, changed(rng, len(frame)), normal(rng, len(frame)))
    result = search(frames, "x")
    assert trait in result.search.reason
    assert result.recommendation.name
    assert result.holdout.undetected.mean < 8


def test_streams_with_levels_of_their_own_get_a_detector_that_learns():
    frames = {name: df.assign(flow=df.flow + 50 * int(name[-1])) for name, df in plant().items()}
    result = search(frames, "flow")
    assert result.recommendation.name.startswith("learning")
    assert result.holdout.promise != "failed"


def test_a_handful_of_samples_gets_a_plain_sweep():
    result = one_column([1, 2, 3, 2, 1])
    assert result.search is None
    assert len(result.snapshot) > 1


def test_progress_rises_to_the_end():
    shares = []
    search(
        plant(), "flow", progress=lambda stage, share: stage == "Searching" and shares.append(share)
    )
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1
