import numpy as np
import pytest
from scipy import signal

from kmstream import Monitor
from kmstream.detectors import (
    CUSUM,
    EWMA,
    SPE,
    T2,
    Cycle,
    Lags,
    Limit,
    MaxZ,
    NPFocus,
    Rate,
    Residuals,
    ShiryaevRoberts,
    Smooth,
    Standardise,
    TailZ,
    Whiten,
    Window,
    default_sweep,
)
from kmstream.detectors.wild import wild_place, without_wild
from tests.detectors.running import alone, in_bank

WILD = [214748364.7, 1e30, 0.0]
NOISE = np.random.default_rng(0).normal(size=(1200, 3))
LOAD = 3000 + 20 * NOISE @ [[1, 0.9, 0.9], [0, 0.4, 0], [0, 0, 0.4]]


def with_wild(values, place, wild):
    values = values.copy()
    values.reshape(len(values), -1)[place, 0] = wild
    return values


@pytest.mark.parametrize("wild", [*WILD, -1.7e308])
@pytest.mark.parametrize("length", [6, 12, 100, 1000])
def test_a_wild_reading_is_found_wherever_it_is(wild, length):
    for place in 0, 1, 2, length // 2, length - 1:
        values = with_wild(LOAD[:length, 0], place, wild)
        assert np.flatnonzero(np.isnan(without_wild(values))).tolist() == [place]
        assert wild_place(values.tolist()) == place


def test_a_wild_reading_is_found_on_a_trend_in_a_constant_and_where_it_is_held():
    trend = LOAD[:, 0] + 10 * np.arange(1200)
    assert np.isnan(without_wild(with_wild(trend, 600, trend[0]))).sum() == 1
    assert np.isnan(without_wild(with_wild(np.full(50, 3000.0), 9, 214748364.7))).sum() == 1
    assert np.isnan(without_wild(with_wild(LOAD[:50, 0], 9, 0).repeat(60))).sum() == 60


@pytest.mark.parametrize("length", [30, 100, 2000])
def test_ordinary_signals_and_lasting_changes_are_not_wild(length):
    random, index = np.random.default_rng(1), np.arange(length)
    noise = random.normal(size=(length, 20))
    is_late, is_stopped = (index > length - 6)[:, None], (abs(index - 12) < 3)[:, None]
    for values in [
        noise,
        noise.cumsum(axis=0),
        signal.lfilter([1], [1, -1.9, 0.95], noise, axis=0),
        random.exponential(size=noise.shape),
        random.poisson(0.05, noise.shape).astype(float),
        np.sin(index / 7),
        noise + 1e6 * is_late,
        np.where(is_stopped, 0, 3000 + noise),
        noise + 1e3 * (index % 5 == 0)[:, None],
    ]:
        assert without_wild(values) is values


def test_a_coarse_sensors_next_value_is_not_wild_among_a_few_readings():
    values = with_wild(32 + 0.004 * (NOISE[:30, 0] > 0), 9, 33)
    assert without_wild(values) is values
    assert wild_place(values) == -1


STEPS = {
    "standardise": Standardise(),
    "whiten": Whiten(),
    "cycle": Cycle(150) | Whiten(),
    "short cycle": Cycle(7) | Standardise(),
    "largest": MaxZ(),
    "tails": TailZ(),
    "residuals": Residuals() | Smooth(0.5) | TailZ(),
    "lags": Lags(1) | T2(),
    "rate": Rate() | MaxZ(),
    "surprise": Whiten() | MaxZ(),
    "spe": SPE(variance=0.7),
    "smooth": Smooth() | T2(variance=1),
    "slow": Smooth(0.05) | Standardise(),
    "smooth rate": Rate() | Smooth() | MaxZ(),
    "smooth surprise": Whiten(order=1) | Smooth() | MaxZ(),
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_wild_reading_blinds_no_step(steps, is_fitted):
    def fault_size(values):
        values = values + np.outer(np.arange(1200) >= 1000, [80, 0, 0])
        outputs = (steps.fit(values[:900]) if is_fitted else steps).apply(values)[:, 0]
        return np.abs(outputs[1000:1020]).max(), np.abs(outputs[900:1000]).max()

    expected = fault_size(LOAD)
    for wild in 1e30, 0.0:
        for place in 0, 1, 50, 99, 199, 250, 450, 850:
            sizes = fault_size(with_wild(LOAD, place, wild))
            assert sizes == pytest.approx(expected, rel=0.2), (wild, place)


@pytest.mark.parametrize(
    "step", [MaxZ(), T2(variance=1), SPE(variance=0.3)], ids=["max", "t2", "spe"]
)
@pytest.mark.parametrize("gap", [30, 60])
def test_a_slow_sensors_wild_reading_blinds_no_step_that_joins_sensors(step, gap):
    values = 50 + np.random.default_rng(2).normal(size=(2100, 3))
    values[:, 2] += 3 * values[:, 1]
    values[1800:, 0] += 10
    values[np.arange(2100) % gap > 0, 0] = np.nan
    for reading in *range(12), 15, 24:
        monitor, rows = Monitor([step | Limit(high=6)]), with_wild(values, reading * gap, WILD[0])
        monitor.update_many("pump", rows[:1500])
        assert len(monitor.update_many("pump", rows[1500:1800])) == 0, reading
        assert len(monitor.update_many("pump", rows[1800:])) > 0, reading


@pytest.mark.parametrize("gap", [30, 60])
def test_a_slow_sensor_that_settles_is_not_learned_anew(gap):
    values = LOAD.copy()
    values[:, 0] = (50 + NOISE[:, 0].repeat(gap)[:1200]) + 1000 * (np.arange(1200) < 3 * gap)
    values[1100:, 0] = 1050  # as it was in the warm-up
    assert MaxZ().apply(values)[1100:].max() < 5


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_cycle_keeps_a_spike_that_recurs_and_hides_no_dropout_in_its_swing(is_fitted):
    index = np.arange(1200)
    values = LOAD[:, 0] + 2900 * np.sin(2 * np.pi * index / 240) + 9000 * (index % 240 == 30)
    values[300] = 0
    cycle = Cycle(240).fit(values[:480]) if is_fitted else Cycle(240)
    assert np.abs(cycle.apply(values)[500:]).max() < 120


@pytest.mark.parametrize(
    "detector",
    [
        CUSUM(),
        CUSUM(side="upper"),
        CUSUM(mean=3000, warmup=10),
        EWMA(),
        ShiryaevRoberts(),
        Window(),
        Window(cost="l1", threshold=600),
        Window(cost="ar", threshold=9000),
        NPFocus(),
    ],
    ids=lambda detector: type(detector).__name__,
)
@pytest.mark.parametrize("onset", [60, 200])
def test_a_wild_reading_blinds_no_detector(detector, onset):
    def found(values):
        alarms = alone(detector.clone(), values)
        assert alarms == in_bank(detector, values)
        return min(alarm for alarm in alarms if alarm >= onset)

    values = LOAD[:300, 0] + 80 * (np.arange(300) >= onset)
    for wild in WILD:
        for place in 0, 1, 2, 15, 29, 30, 49, onset - 10, onset - 2:
            assert found(with_wild(values, place, wild)) <= found(values) + 3, (wild, place)


@pytest.mark.parametrize("step", [Whiten(), Whiten(8), Smooth(), Cycle(7)])
@pytest.mark.parametrize("wild", WILD)
def test_a_wild_reading_leaves_no_echo_to_blind_a_chart_behind_a_step(step, wild):
    values = LOAD[:, 0] + 100 * (np.arange(1200) >= 1010)
    chain = step.fit(values[:900]) | CUSUM(threshold=20)
    alarms = in_bank(chain, with_wild(values, 1000, wild))
    assert [alarm for alarm in alarms if 1000 < alarm < 1020] != []
    assert [alarm for alarm in alarms if 1000 < alarm < 1010] == []


def test_whiten_takes_nothing_for_wild_that_it_foresees():
    values = LOAD[:, 0] + 5000 * (np.arange(1200) % 2)
    assert np.abs(Whiten().fit(values).apply(values)[2:]).max() < 5


def test_a_chart_alarms_at_a_wild_reading_and_learns_a_jump_that_lasts():
    assert alone(CUSUM(), with_wild(LOAD[:200, 0], 100, 0)) == [100]
    assert alone(CUSUM(), LOAD[:200, 0] * (np.arange(200) // 100 * 9 + 1)) == [100]


def test_smooth_forgets_a_wild_reading_and_follows_a_jump_that_lasts():
    values = LOAD[:200, 0] + 1e6 * (np.arange(200) >= 100)
    expected = signal.lfilter([0.2], [1, -0.8], values)
    assert Smooth().apply(values)[90:, 0] == pytest.approx(expected[90:])
    smoothed = Smooth().apply(with_wild(values, 50, 1e30))[:, 0]
    assert smoothed[50] == pytest.approx(2e29)
    assert smoothed[51:] == pytest.approx(expected[51:], abs=20)


@pytest.mark.parametrize("echo", [-1, -0.3, 1e-3, 0.5, 1])
@pytest.mark.parametrize("place", [0, 1, 2, 3, 4, 5, 6, 50])
def test_smooth_forgets_a_wild_reading_with_its_echo(echo, place):
    values = NOISE[:100, 0].copy()
    expected = Smooth().apply(values)
    values[place : place + 2] = 214748364.7, 214748364.7 * echo
    after = max(place + 2, 5)
    assert Smooth().apply(values)[after:] == pytest.approx(expected[after:], abs=1)


def test_smooth_follows_a_swing_that_lasts():
    values = NOISE[:200, 0] + 1e6 * (np.arange(200) >= 100) * (-1) ** np.arange(200)
    expected = signal.lfilter([0.2], [1, -0.8], values)
    assert Smooth().apply(values)[90:, 0] == pytest.approx(expected[90:], abs=1e-6)


@pytest.mark.parametrize("columns", [0, slice(None)])
def test_a_wild_reading_does_not_move_the_default_sweep(columns):
    expected = default_sweep(with_wild(LOAD[:, columns], 500, np.nan))
    assert default_sweep(with_wild(LOAD[:, columns], 500, 1e30)).keys() == expected.keys()
