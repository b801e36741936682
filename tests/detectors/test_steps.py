import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import signal, spatial

import kmstream as km
from kmstream.detectors import (
    CUSUM,
    SPE,
    T2,
    Column,
    Cycle,
    Lags,
    Limit,
    MaxZ,
    NPFocus,
    Residuals,
    Smooth,
    Standardise,
    TailZ,
    Whiten,
    Window,
    fingerprint,
    parse_spec,
    spec_of,
)
from kmstream.detectors.specs import parse_specs

PERIOD = 240
SHAPES = {
    "sine": lambda phase: 8 * np.sin(2 * np.pi * phase),
    "square": lambda phase: 20.0 * (phase > 0.4),
    "spike": lambda phase: 50.0 * (abs(phase - 0.3) < 0.005),
}


def noise(length, rho=0.0, seed=0):
    """Its innovations have a standard deviation of 1."""
    return signal.lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=length))


def sensors(length, seed=0):
    """Five that follow two hidden signals, in very different units."""
    random, loadings = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 5))
    values = random.normal(size=(length, 2)) @ loadings + 0.2 * random.normal(size=(length, 5))
    return (values + 50) * [1, 1e3, 1e-3, 1e6, 1]


def cyclic(shape, length):
    return SHAPES[shape](np.arange(length) % PERIOD / PERIOD)


def test_scores_are_the_textbooks():
    normal, new = sensors(300), sensors(20, seed=1)
    z = (new - normal.mean(axis=0)) / normal.std(axis=0, ddof=1)
    correlation = np.corrcoef(normal.T)
    axes, variances, _ = np.linalg.svd(correlation)
    assert variances[0] < 0.9 * 5 < variances[:2].sum()
    along = z @ axes[:, :2]
    residual = np.linalg.norm(z - along @ axes[:, :2].T, axis=1)
    inverse = np.linalg.inv(correlation)
    for step, expected in [
        (MaxZ(), np.abs(z).max(axis=1)),
        (T2(), np.sqrt((along**2 / variances[:2]).sum(axis=1))),
        (T2(variance=1), [spatial.distance.mahalanobis(row, 0 * row, inverse) for row in z]),
        (SPE(), residual / np.sqrt(variances[2:].mean())),
    ]:
        assert step.fit(normal).apply(new).ravel() == pytest.approx(expected)
        assert step.fit(normal[:, ::-1] / 7).apply(new[:, ::-1] / 7).ravel() == pytest.approx(
            expected
        )
    assert Standardise().fit([normal[:100], normal[100:]]).apply(new) == pytest.approx(z)


def test_whitening_is_least_squares_and_joins_nothing_across_a_gap():
    x = 1e6 + noise(400, 0.9)
    terms = np.column_stack([np.ones(398), x[1:-1] - 1e6, x[:-2] - 1e6])
    weights, (squares,), *_ = np.linalg.lstsq(terms, x[2:] - 1e6)
    expected = (x[2:] - 1e6 - terms @ weights) / np.sqrt(squares / 395)
    assert Whiten().fit(x).apply(x)[2:, 0] == pytest.approx(expected, abs=1e-6)
    cut = np.concatenate([x[:200], np.full(50, np.nan), x[250:]])
    assert Whiten().fit(cut).apply(x)[2:] == pytest.approx(
        Whiten().fit([x[:200], x[250:]]).apply(x)[2:], abs=1e-6
    )


@pytest.mark.parametrize(
    "step", [Standardise(), Whiten(), MaxZ(), TailZ(), T2(variance=1), SPE(), Residuals()]
)
@pytest.mark.parametrize("rows", [8, 200])
def test_constant_and_repeated_columns_are_calm_until_they_move(step, rows):
    values = np.column_stack([np.tile(sensors(rows), 2), np.full(rows, 0.1)])
    fitted = step.fit(values)
    assert np.nanmax(np.abs(fitted.apply(values))) < 10
    values[-1, -1] = 0.1001
    assert np.abs(fitted.apply(values)[-1]).max() > 1000


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rho", [0, 0.95])
def test_a_fitted_cycle_leaves_little_but_the_innovations(shape, rho):
    normal, new = (cyclic(shape, 8 * PERIOD) + noise(8 * PERIOD, rho, seed) for seed in (0, 1))
    left = (Cycle(PERIOD) | Whiten()).fit(normal).apply(new)[2:, 0]
    errors = left - noise(8 * PERIOD, seed=1)[2:]
    assert errors.std() < 0.3  # the plain mean of 8 periods would leave 0.35
    assert np.abs(errors).max() < 2


def test_a_cycle_follows_the_time_of_day_through_gaps_and_jitter():
    random = np.random.default_rng(0)
    times = 1.7e9 + np.cumsum(random.choice([60, 300, 3000], 3000, p=[0.5, 0.49, 0.01]))
    values = SHAPES["sine"](times % 86400 / 86400) + 0.1 * random.normal(size=3000)
    fitted = Cycle("1d").fit(values[:2000], times[:2000])
    assert fitted.apply(values[2000:], times[2000:]).std() < 0.13


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_cycle_follows_the_wall_clock_across_summer_time(zone, is_fitted, tmp_path):
    moments = pd.date_range("2026-02-01", "2026-11-20", freq="30min", tz=zone)
    times = np.array([moment.timestamp() for moment in moments])
    load = 40.0 * ((moments.hour >= 8) & (moments.hour < 17)) + noise(len(times))
    load += 40.0 * (moments.hour == 2)  # the hour that is skipped, or repeated
    cycle = Cycle("1d", timezone=zone)
    if is_fitted:
        (file := tmp_path / "load.json").write_text(cycle.fit(load[:999], times[:999]).dumps())
        (cycle,) = parse_spec(f"{file} | Limit:high=9").popitem()[1].steps
    assert np.abs(cycle.apply(load, times)[999:]).max() < 6
    assert np.abs(Cycle("1d").apply(load, times)[999:]).max() > 30


def test_a_zone_must_exist_and_needs_times():
    with pytest.raises(ValueError, match="Berlim"):
        Cycle("1d", timezone="Europe/Berlim")
    with pytest.raises(ValueError, match="needs times"):
        km.Monitor({"d": Cycle(24, timezone="Europe/Berlin") | Limit(high=1)})


LEARNING = {
    "standardise": Standardise(),
    "whiten": Whiten(),
    "cycle": Cycle(PERIOD) | Whiten(),
    "largest": Lags(1) | MaxZ(),
    "t2": Smooth() | T2(variance=1),
    "spe": SPE(),
    "residuals": Residuals() | TailZ(),
}


@pytest.mark.parametrize("steps", LEARNING.values(), ids=LEARNING)
def test_no_output_depends_on_a_later_sample(steps):
    values = sensors(1500)
    outputs = steps.apply(values)
    assert np.isfinite(outputs[1000:]).all()
    assert np.array_equal(steps.apply(values[:1111]), outputs[:1111], equal_nan=True)


@pytest.mark.parametrize("steps", LEARNING.values(), ids=LEARNING)
@pytest.mark.parametrize("ramp", [1, 500])
def test_a_long_fault_is_not_learned_as_normal(steps, ramp):
    values = sensors(12_000)
    calm = steps.apply(values)
    values[3000:10_000, 0] += 3 * values[:, 0].std() * np.minimum(np.arange(1, 7001) / ramp, 1)
    outputs = steps.apply(values)
    assert outputs[9000:10_000, 0].mean() > calm[9000:10_000, 0].mean() + 1.5
    assert abs(outputs[10_100:, 0].mean() - calm[10_100:, 0].mean()) < 0.15


@pytest.mark.parametrize("rho", [0, 0.95])
def test_learning_as_it_goes_comes_close_to_the_truth(rho):
    values = cyclic("square", 20_000) + noise(20_000, rho)
    errors = (Cycle(PERIOD) | Whiten()).apply(values)[-2000:, 0] - noise(20_000)[-2000:]
    assert np.sqrt(np.mean(errors**2)) < 0.2


@pytest.mark.parametrize("wild", [1e4, 1e300])
def test_a_wild_value_in_the_warm_up_does_not_blind_it(wild):
    values = noise(1000)
    values[[0, 99, 150]] = wild
    assert 0.6 < Standardise().apply(values)[500:].std() < 1.2


@pytest.mark.parametrize("step", [Standardise(), Whiten(), Cycle(PERIOD), Cycle(60) | Whiten()])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_each_column_gets_what_it_would_get_alone(step, is_fitted):
    values, index = sensors(6000), np.arange(6000)
    values[index % 5 > 0, 1] = values[index % 12 != 7, 2] = values[:, 3] = np.nan
    values[:777, 4] = np.nan
    values[2000:3000, 0] += 50  # a fault in one column stops no other from learning

    def outputs(columns):
        return (step.fit(columns[:2000]) if is_fitted else step).apply(columns)

    together = outputs(values)
    assert np.isnan(together[:, 3]).all()
    for column in 0, 1, 2, 4:
        expected = outputs(values[:, column])[:, 0]
        assert np.isfinite(expected).sum() > 150
        assert together[:, column] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("step", [Whiten(), Cycle("1d")])
def test_a_sensor_may_be_slower_than_max_gap(step):
    values, times = sensors(30_000)[:, :2], 1.7e9 + 60 * np.arange(30_000)
    values[np.arange(30_000) % 60 > 0, 1] = np.nan
    for steps in step, step.fit(values, times, 600):
        assert np.isfinite(steps.apply(values, times, 600)[18_000::60]).all()


JOINING = [MaxZ(), TailZ(), T2(), T2(variance=1), SPE()]


@pytest.mark.parametrize("step", [*JOINING, Residuals() | TailZ()])
@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("silent", [slice(1000, None), slice(150, None), slice(None), slice(300)])
def test_a_joining_step_goes_on_without_a_silent_sensor(step, is_fitted, silent):
    def scores(values):
        return (step.fit(values[:900]) if is_fitted else step).apply(values)[:, 0]

    values = sensors(2000)
    values[1900:, 0] += 30 * values[:, 0].std()
    whole = scores(values)
    values[silent, 2] = np.nan
    without = scores(values)
    assert without[950:1900].max() < 1.25 * whole[950:1900].max()
    assert without[1900:].min() > 1.25 * whole[1020:1900].max()


@pytest.mark.parametrize("step", [*JOINING, Residuals()])
def test_a_slow_sensor_is_fitted_and_scored_on_its_last_readings(step):
    held, values = sensors(600), sensors(600)
    held[:, 1] = held[::5, 1].repeat(5)
    values[np.arange(600) % 5 > 0, 1] = np.nan
    assert step.fit(values).apply(values) == pytest.approx(step.fit(held).apply(held))


@pytest.mark.parametrize(
    "detector",
    [SPE().fit(sensors(900)) | Limit(high=6), Window(threshold=90), NPFocus(threshold=250)],
)
def test_a_sensor_that_dies_raises_no_alarm_while_it_is_not_yet_silent(detector):
    monitor = km.Monitor({"d": detector}, clock="time", max_gap=60)
    for stream in range(20):
        values = sensors(300, seed=stream)
        values[200:, 2] = np.nan
        assert not len(monitor.update_many(stream, values, 1.7e9 + np.arange(300)).index)


def test_without_some_sensors_t2_is_the_distance_of_the_others():
    normal, new = sensors(300), sensors(50, seed=1)
    new[:, [1, 3]] = np.nan
    expected = T2(variance=1).fit(normal[:, ::2]).apply(new[:, ::2])
    assert T2(variance=1).fit(normal).apply(new) == pytest.approx(expected, abs=0.1, rel=0.05)


@pytest.mark.parametrize("step", JOINING)
def test_a_sensor_that_comes_late_is_learned_in_time(step):
    values = sensors(2000)
    values[:450, 2] = np.nan
    values[1900:, 2] += 30 * np.nanstd(values[:, 2])
    scores = step.apply(values)[200:, 0]
    assert scores[:1700].max() < 6 < scores[1700:].min()


@pytest.mark.parametrize("step", JOINING)
def test_sensors_that_were_never_read_together_can_be_fitted(step):
    values = sensors(1000)
    values[:520, 0] = values[480:, 1] = np.nan
    scores = step.fit(values).apply(sensors(500, seed=1))
    assert 0.5 < np.median(scores) < scores.max() < 6


def test_a_sensor_with_no_reading_is_stored_as_null(tmp_path):
    values = sensors(500)
    values[:, 1] = np.nan
    steps = (Cycle(10) | Whiten() | SPE()).fit(values)
    (file := tmp_path / "pump.json").write_text(steps.dumps())
    assert "NaN" not in file.read_text()
    (chain,) = parse_spec(f"{file} | Limit:high=3").values()
    assert fingerprint(chain) == fingerprint(steps | Limit(high=3))
    others = np.delete(values, 1, axis=1)
    expected = steps.fit(others).apply(others)
    assert steps.apply(sensors(500)) == pytest.approx(expected, nan_ok=True)


def test_a_fault_in_the_warm_up_of_a_cycle_is_unlearned():
    values = SHAPES["sine"](np.arange(12_000) / 1000) + noise(12_000)
    values[1500:1550] += 30
    assert np.abs(Cycle(1000).apply(values)[5000:]).max() < 7


def test_what_outlasts_the_normal_ten_times_over_is_the_new_normal():
    values = noise(8000) + 20 * (np.arange(8000) >= 400)
    outputs = Standardise().apply(values).ravel()
    assert outputs[4000:4300].min() > 10
    assert abs(outputs[5000:].mean()) < 0.2


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_chain_has_the_same_alarms_by_every_way_in(timed, is_fitted):
    values, times = sensors(1600), 1.7e9 + np.arange(1600.0) + 99 * (np.arange(1600) > 1200)
    values[::97], times = np.nan, times if timed else None
    rules = {"clock": "time", "max_gap": 10} if timed else {}
    steps = Column([0, 3]) | Cycle(50) | Whiten() | Smooth() | Lags(1) | T2()
    steps = steps.fit(values, times, rules.get("max_gap")) if is_fitted else steps
    above = steps.apply(values, times, rules.get("max_gap")).ravel()
    given = np.flatnonzero(above == above)
    expected = given[np.diff(above[given] > 2.5, prepend=False) & (above[given] > 2.5)].tolist()
    assert len(expected) > 5

    chain = steps | Limit(high=2.5)
    monitor, wrapped = km.Monitor({"Chain": chain}, **rules), km.Monitored(chain.clone(), **rules)
    alarms = monitor.update_many("s", values[:750], times[:750] if timed else None).index.tolist()
    monitor = pickle.loads(pickle.dumps(monitor))
    for i, x in enumerate(values):
        wrapped.update(x, times[i] if timed else None)
        if i == 750:
            wrapped = pickle.loads(pickle.dumps(wrapped))
        if i >= 750:
            alarms += [i for _ in monitor.update("s", x, times[i] if timed else None)]
    assert alarms == expected
    assert wrapped.snapshot() == monitor.snapshot()


def test_a_cycle_keeps_its_phase_however_the_chain_is_given():
    chain = Cycle(2, model=[0, 9]) | Limit(high=1)
    monitor = km.Monitor({"chain": chain, "made": chain.clone})
    assert monitor.update_many("s", [0, None, 0, 9, 9]).index.tolist() == [4, 4]
    with pytest.raises(ValueError, match="put Restarting behind"):
        km.Restarting(chain)


def test_streams_learn_apart():
    values = np.column_stack([noise(900), 100 + 9 * noise(900, seed=1)])
    chain = Standardise() | CUSUM(0, 1, threshold=3)
    alarms = km.Monitor({"d": chain}).update_many(["a", "b"] * 900, values.ravel()).index
    for column in range(2):
        alone = km.Monitor({"d": chain}).update_many("s", values[:, column]).index
        assert (alarms[alarms % 2 == column] // 2).tolist() == alone.tolist() != []


def test_fitted_steps_are_plain_data_that_a_spec_can_name(tmp_path):
    steps = (Column([4, 1]) | Cycle(PERIOD) | T2()).fit(sensors(500))
    (file := tmp_path / "pump.json").write_text(steps.dumps())
    assert [entry["step"] for entry in json.loads(file.read_text())] == ["Column", "Cycle", "T2"]
    (chain,) = parse_spec(spec := f"{file} | Limit:high=3").values()
    assert fingerprint(chain) == fingerprint(steps | Limit(high=3))
    assert fingerprint(chain) != fingerprint(steps.fit(sensors(500, 1)) | Limit(high=3))
    assert spec_of(chain) == spec_of(pickle.loads(pickle.dumps(chain))) == spec


@pytest.mark.parametrize(
    "chain",
    [
        Column("flow") | Cycle("1d") | Whiten(order=3) | CUSUM(0, 1),
        Cycle("1d", timezone="America/Port-au-Prince") | Limit(high=4),
        Column([2, 0]) | Smooth(0.1) | Lags(1) | SPE(variance=0.8) | Limit(high=4, on_delay="5m"),
        (Column([0, 1]) | MaxZ()).fit(sensors(50)) | Limit(high=4),
    ],
)
def test_a_spec_says_a_chain(chain):
    ((name, again),) = parse_spec(spec_of(chain)).items()
    assert fingerprint(again) == fingerprint(parse_spec(name)[name]) == fingerprint(chain)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "steps.json"),
        ('{"step": "MaxZ"}', "does not hold a list of steps"),
        ('[{"step": "CUSUM"}]', "does not hold a list of steps"),
        ('[{"step": "MaxZ", "model": [NaN, 1]}]', "finite"),
        ('[{"step": "MaxZ", "mean": 1}]', "'mean'"),
    ],
)
def test_a_file_that_holds_no_steps_is_refused(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "steps.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        parse_spec("steps.json | Limit:high=3")


def test_samples_that_a_fitted_step_cannot_take_are_refused():
    monitor = km.Monitor({"d": MaxZ().fit(sensors(50)) | Limit(high=4)})
    with pytest.raises(ValueError, match="not fitted on samples of 2 numbers"):
        monitor.update("s", [1.0, 2.0])
    assert monitor.streams() == []


@pytest.mark.parametrize("values", [[], [1.0], [np.nan] * 9, [1e300, -1e300] * 9])
@pytest.mark.parametrize("step", [Whiten(), T2()])
def test_samples_that_teach_nothing_are_refused(step, values):
    with pytest.raises(ValueError, match="fit"):
        step.fit(values)


def test_a_file_of_steps_gives_its_name_but_not_its_folder(tmp_path):
    for folder, level in ("a", 0), ("b", 5):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "pump.json").write_text(MaxZ().fit(level + np.arange(9.0)).dumps())
    a, b = (f"{tmp_path / folder}/pump.json | Limit:high=3" for folder in "ab")
    assert list(parse_specs([a, a])) == ["pump.json | Limit(high=3)"]
    with pytest.raises(ValueError, match="two different detectors are named"):
        parse_specs([a, b])
