import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.detectors import default_sweep, fingerprint, parse_spec

NOISE = np.random.default_rng(0).normal(size=(10, 2000))


def assert_useful(streams, changed):
    """Some family goes from many false alarms to none, and detects on the way."""
    templates = default_sweep(
        np.concatenate([x[~c] for x, c in zip(streams, changed, strict=True)])
    )
    monitor = km.Monitor(templates)
    for stream, (values, labels) in enumerate(zip(streams, changed, strict=True)):
        edges = np.flatnonzero(np.diff(labels, prepend=False))
        monitor.mark_many([stream] * len(edges), edges, labels[edges])
        monitor.update_many(stream, values)
    scores = list(monitor.snapshot().values())
    assert 16 <= len(scores) <= 24
    for start in range(0, len(scores), 8):
        family = scores[start : start + 8]
        assert family[0].false_alarms >= 30
        assert family[0].detections >= 0.75 * (family[0].detections + family[0].misses) > 0
        assert family[-1].false_alarms <= 3
        assert len({rung.false_alarms for rung in family}) >= 5
    assert min(rung.false_alarms for rung in scores) == 0


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_on_gaussian_noise(scale):
    changed = np.arange(2000) >= 1500
    assert_useful(scale * (NOISE + changed), [changed] * 10)


@pytest.mark.parametrize(
    "columns",
    ["Volume Flow RateRMS", "Pressure", "Temperature", ["Current", "Volume Flow RateRMS"]],
)
def test_on_pumps(shared, columns):
    frames = [pd.read_csv(file, sep=";") for file in sorted(shared.glob("data/skab/valve1/*.csv"))]
    assert_useful(
        [f[columns].to_numpy() for f in frames], [f.anomaly.to_numpy(bool) for f in frames]
    )


def test_on_a_machines_temperature(shared):
    frame = pd.read_csv(shared / "data/nab/machine_temperature.csv")
    incidents = pd.read_csv(shared / "data/nab/machine_temperature_incidents.csv").to_numpy()
    changed = sum(frame.timestamp.between(*incident) for incident in incidents) > 0
    assert_useful([frame.value.to_numpy()], [changed.to_numpy()])


@pytest.mark.parametrize(
    "samples",
    [
        None,
        [],
        [1.0] * 500,
        [np.nan] * 500,
        [*NOISE[0], np.inf, 1e308, -1e308],
        NOISE[0] * 1e300,
        NOISE[0] * 1e-320,
        NOISE[0] > 2,
        np.arange(5000),
        np.zeros((0, 3)),
        np.zeros((500, 2)),
        NOISE.reshape(-1, 40),
    ],
    ids=lambda samples: str(np.shape(samples)),
)
def test_any_samples_give_a_set_whose_names_are_specs(samples):
    templates = default_sweep(samples)
    assert len(templates) in (16, 24)
    for name, template in templates.items():
        ((parsed_name, parsed),) = parse_spec(name).items()
        assert (parsed_name, fingerprint(parsed)) == (name, fingerprint(template))
