import numpy as np
import pytest

from benchmarks.advice import autocorrelated
from benchmarks.search import SHAPES
from kmstream.evaluation.fitting import NormalTime
from kmstream.evaluation.traits import period_of


def period_in(rows, times=None):
    return period_of([NormalTime(row[:, None], times, len(row)) for row in np.atleast_2d(rows)], 0)


def noise(length, keep=0.0, streams=1, seed=0):
    return autocorrelated(np.random.default_rng(seed), (streams, length), keep)


@pytest.mark.parametrize("keep", [0, 0.95])
@pytest.mark.parametrize("shape", list(SHAPES)[1:])
@pytest.mark.parametrize("period", [7, 24, 288, 1001])
def test_any_shape_on_the_sample_clock(shape, keep, period):
    cycle = SHAPES[shape](np.arange(20 * max(period, 100)) % period / period)
    assert period_in(cycle + noise(len(cycle), keep)) == period


@pytest.mark.parametrize("keep", [0, 0.5, 0.95, 0.999])
@pytest.mark.parametrize("length", [300, 5000])
def test_noise_has_no_cycle(keep, length):
    assert sum(period_in(noise(length, keep, seed=seed)) is not None for seed in range(50)) <= 1


def test_a_day_from_uneven_times_with_faults_and_a_wild_reading():
    rng = np.random.default_rng(0)
    times = 1.7e9 + np.cumsum(rng.exponential(240, 2500))
    values = SHAPES["sine"](times % 86400 / 86400) + rng.normal(size=len(times))
    values[700:900], values[5] = np.nan, 1e9
    assert period_in(values, times) == 86400


def test_weekends_make_it_a_week():
    times = 3600.0 * np.arange(24 * 7 * 8)
    office = SHAPES["square"](times % 86400 / 86400) * (times // 86400 % 7 < 5)
    assert period_in(office + noise(len(times)), times) == 7 * 86400


def test_a_few_hours_that_lie_weeks_apart_have_no_long_cycle():
    """Two of the eight sessions are at another level, and they are three weeks apart."""
    days, minutes = np.array([0, 5, 9, 26, 33, 48, 61, 70]), np.array([210, 30] * 2 + [210] * 4)
    sessions = zip(days, minutes, strict=True)
    times = np.concatenate([86400 * day + 60.0 * np.arange(length) for day, length in sessions])
    values = np.repeat(8 * (minutes == 30), minutes) + noise(len(times))
    assert minutes.sum() == 22 * 60
    assert period_in(values, times) is None
    assert period_in(values + 5 * SHAPES["sine"](times % 600 / 600), times) == 600


def test_streams_need_not_be_in_phase():
    phases = (np.arange(400) + np.arange(0, 50, 5)[:, None]) % 50 / 50
    assert period_in(SHAPES["sawtooth"](phases) + noise(400, streams=10)) == 50


def test_a_day_of_samples_each_second():
    times = np.arange(6 * 86400.0)
    assert period_in(SHAPES["square"](times % 86400 / 86400) + noise(len(times)), times) == 86400


def test_two_shifts_that_differ_a_little_are_one_day():
    phases = np.arange(48 * 12) % 48 / 48
    assert (
        period_in(10 * SHAPES["sine"](2 * phases) + 3 * (phases < 0.5) + noise(len(phases))) == 48
    )
