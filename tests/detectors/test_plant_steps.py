"""The steps for plants with many sensors, each against a slow and obvious version."""

import numpy as np
import pytest

from kmstream.detectors import MaxZ, Repeats, Residuals, Shift, Smooth, TailZ
from tests.detectors.test_steps import noise, sensors


def regression_errors(normal, new, ridge):
    """One ridge regression for each sensor."""
    z, later = ((part - normal.mean(axis=0)) / normal.std(axis=0, ddof=1) for part in (normal, new))
    columns = []
    for sensor in range(z.shape[1]):
        others = np.delete(z, sensor, axis=1)
        penalty = ridge * (len(z) - 1) * np.eye(others.shape[1])
        weights = np.linalg.solve(others.T @ others + penalty, others.T @ z[:, sensor])
        spread = np.std(z[:, sensor] - others @ weights, ddof=1)
        columns.append((later[:, sensor] - np.delete(later, sensor, axis=1) @ weights) / spread)
    return np.column_stack(columns)


@pytest.mark.parametrize("ridge", [0, 0.05, 2])
def test_residuals_are_those_of_one_regression_a_sensor(ridge):
    normal, new = sensors(300), sensors(20, seed=1)
    expected = regression_errors(normal, new, ridge)
    assert Residuals(ridge).fit(normal).apply(new) == pytest.approx(expected)


def test_residuals_learned_as_they_go_come_close_to_fitted_ones():
    values = sensors(5000)
    fitted = Residuals().fit(values).apply(values)
    assert Residuals().apply(values)[-500:] == pytest.approx(fitted[-500:], abs=0.3)


@pytest.mark.parametrize("sensor", range(8))
def test_the_largest_residual_names_a_sensor_that_stays_in_its_range(sensor):
    random = np.random.default_rng(sensor)
    values = random.normal(size=(1100, 1)) + 0.1 * random.normal(size=(1100, 8))
    values[1000:, sensor] += 1
    sizes = abs(Residuals().fit(values[:1000]).apply(values))
    assert (sizes[1000:].argmax(axis=1) == sensor).all()
    assert sizes[1000:, sensor].min() > sizes[:1000].max()


def test_a_sensor_that_is_silent_or_was_never_read_has_no_residual_and_disturbs_none():
    normal, new = sensors(500), sensors(500, seed=1)
    lacking = [np.where(np.arange(5) == 2, np.nan, part) for part in (normal, new)]
    silent, unread = (
        Residuals().fit(normal).apply(lacking[1]),
        Residuals().fit(lacking[0]).apply(new),
    )
    assert np.isnan([silent[:, 2], unread[:, 2]]).all()
    assert np.nanmax(abs(silent)) < 4.5
    expected = regression_errors(np.delete(normal, 2, axis=1), np.delete(new, 2, axis=1), 0.05)
    assert np.delete(unread, 2, axis=1) == pytest.approx(expected)


def test_a_constant_that_moves_shows_in_its_own_residual_alone():
    values = np.insert(sensors(300), 2, 7, axis=1)
    fitted = Residuals().fit(values)
    calm = fitted.apply(values)
    values[:, 2] = 8
    moved = fitted.apply(values)
    assert not calm[:, 2].any()
    assert moved[:, 2].min() > 1000
    assert np.delete(moved, 2, axis=1) == pytest.approx(np.delete(calm, 2, axis=1))


@pytest.mark.parametrize("blanks", [0, 100])
def test_a_tails_unit_is_that_of_a_normal_law_with_its_eighth_moment(blanks):
    random = np.random.default_rng(0)
    columns = random.uniform(size=2000), 1e6 + random.laplace(size=2000), random.random(2000) < 0.01
    values = np.column_stack(columns)
    values[:blanks, 0] = np.nan
    mean, std = np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)
    tail = (np.nanmean((values - mean) ** 8, axis=0) / (3 * 5 * 7)) ** (1 / 8)
    assert (tail > std).tolist() == [False, True, True]
    expected = np.nanmax(abs(values - mean) / np.maximum(std, tail), axis=1)
    assert TailZ().fit(values).apply(values)[:, 0] == pytest.approx(expected)


def test_a_spare_pump_does_not_drown_a_fault_in_another_sensor():
    values = np.column_stack([noise(3000), np.arange(3000) % 1000 < 8])
    values[2900:, 0] += 10
    for step, is_seen in (MaxZ(), False), (TailZ(), True):
        scores = step.fit(values[:2900]).apply(values)
        assert (np.median(scores[2900:]) > 1.5 * scores[:2900].max()) == is_seen


def shifts(values, lag):
    """Each move is divided by the root mean square of the moves so far, itself included."""
    level = Smooth(4 / lag).apply(values)[:, 0]
    scores, count, square, unusual, home = np.full(len(values), np.nan), 0, 0.0, -np.inf, None
    for at in range(lag + max(lag // 4, 10), len(values)):
        is_away, last = at <= unusual + 10 * lag, level[at - 1] - level[at - 1 - lag]
        count = min(count + 1, 50 * lag)
        square += ((min(last**2, 1.5**2 * square) if is_away else last**2) - square) / count
        if count >= lag:
            now, earlier = level[at], level[at - lag]
            move = now - (np.median([now, earlier, home]) if is_away else earlier)
            scores[at] = move / np.sqrt((count * square + move**2) / (count + 1))
            if abs(scores[at]) > 4.5:
                unusual, home = at, home if is_away else earlier
    return scores


@pytest.mark.parametrize("lag", [4, 20, 100])
def test_shift_is_a_move_of_the_level_over_the_usual_one(lag):
    values = noise(1500) + 6 * (np.arange(1500) // 150 % 5 == 4)
    assert Shift(lag).apply(values)[:, 0] == pytest.approx(shifts(values, lag), nan_ok=True)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_shift_ignores_drift_and_units_and_sees_a_second_fault_after_a_great_one(scale):
    index = np.arange(12_000)
    values = noise(12_000) + index / 500 + 30 * (index >= 3000) - 5 * (index >= 11_000)
    scores = Shift().apply(scale * values)[:, 0]
    assert np.nanmax(abs(scores[:3000])) < 4
    assert scores[3000:3100].max() > 10
    assert scores[11_000:11_100].min() < -4


@pytest.mark.parametrize("size", [4, 100])
def test_shift_sees_each_of_many_faults_and_none_of_their_ends(size):
    is_fault = np.arange(20_000) % 2000 >= 1600
    sizes = np.nan_to_num(abs(Shift().apply(noise(20_000) + size * is_fault))).reshape(10, 2000)
    assert sizes[:, :1600].max() < 5 < sizes[:, 1600:1650].max(axis=1).min()


def test_shift_is_calm_on_a_constant_and_finite_when_it_moves():
    scores = Shift(20).apply(np.repeat([3.0, 4.0], 200))[:, 0]
    assert not scores[100:200].any()
    assert 5 < scores[200:].max() < 20


def test_shift_takes_no_move_across_an_outage():
    values, times = noise(2000), np.arange(2000.0)
    values[1000:] += 100
    times[1000:] += 1000
    scores = Shift().apply(values, times, max_gap=10)[:, 0]
    assert abs(scores[1200:]).max() < 4
    assert np.isnan(scores[1000:1100]).all()


@pytest.mark.parametrize("place", [0, 3, 60, 130, 230, 700])
def test_a_wild_reading_hides_no_later_fault_from_shift(place):
    values = 50 + noise(1100) + 3 * (np.arange(1100) >= 1000)
    expected = Shift().apply(values)
    values[place] = 1e30
    assert Shift().apply(values)[1000:].max() > 0.85 * expected[1000:].max()


def test_repeats_counts_the_readings_since_a_column_last_moved():
    values = np.random.default_rng(0).choice([0, 0.1, 1], 300)
    for tolerance in 0, 0.5:
        counts = Repeats(tolerance).apply(values)[:, 0]
        for at, count in enumerate(counts):
            moves = np.flatnonzero(abs(values[:at] - values[at]) > tolerance)
            assert count == at - 1 - moves.max(initial=-1)
