"""A sensor that is read each hour, in a stream that has a sample each minute."""

import pickle

import numpy as np
import pytest

import kmstream as km
from kmstream.detectors import Column, Limit, Rate, Restarting, Stuck, Whiten
from kmstream.detectors.banks import Banks
from kmstream.detectors.readings import Readings
from kmstream.detectors.timing import Clock
from kmstream.runs.clock import time_ticks
from kmstream.signals import ALARM, RAISE

CLOCK = Clock(timed=True, max_gap=600)
SENSORS = ["flow", "battery"]


def stream(outage=(), silence=()):
    """The battery loses 1 each hour, and is first below 11 at hour 5."""
    minutes = np.setdiff1d(np.arange(24 * 60), outage)
    is_read = (minutes % 60 == 0) & ~np.isin(minutes // 60, silence)
    battery = np.where(is_read, 15 - minutes / 60, np.nan)
    return Readings(SENSORS, np.column_stack([np.ones(len(minutes)), battery])), minutes * 60.0


def by_chain(make, readings, times):
    chain = make()
    chain.use_clock(CLOCK)
    for index, (x, time) in enumerate(zip(readings.dicts(), times, strict=True)):
        chain.update(x, time)
        if chain.drift_detected:
            return index
        if index % 100 == 0:
            chain = pickle.loads(pickle.dumps(chain))
    return None


def by_monitored(make, readings, times):
    watched = km.Monitored(make(), clock="time", max_gap="10m")
    for index, (x, time) in enumerate(zip(readings.dicts(), times, strict=True)):
        watched.update(x, time)
        if watched.drift_detected:
            return index
    return None


def by_banks(feed):
    def run(make, readings, times):
        ticks, row, state = time_ticks(times), np.arange(1), None
        for start in range(0, len(ticks), 100):
            banks, part = Banks([make()], False, CLOCK), slice(start, start + 100)
            banks.open(row)
            assert state is None or banks.load(0, state, row)
            for index, signal in feed(banks, readings[part], ticks[part]):
                assert signal in (ALARM, RAISE)
                return start + index
            (state,) = banks.dump()
        return None

    return run


def singly(banks, readings, ticks):
    samples = enumerate(zip(readings.dicts(), ticks.tolist(), strict=True))
    return [(i, signal) for i, (x, tick) in samples for _, signal in banks.update(0, x, tick)]


def as_table(banks, readings, ticks):
    index, _, signal = banks.update_many(np.zeros(len(ticks), int), readings, ticks)
    return zip(index, signal, strict=True)


def as_dicts(banks, readings, ticks):
    return as_table(banks, readings.dicts(), ticks)


def low():
    return Limit(low=11, on_delay="2h")


@pytest.mark.parametrize(
    "road", [by_chain, by_monitored, *map(by_banks, [singly, as_table, as_dicts])]
)
@pytest.mark.parametrize(
    ("make", "trouble", "hour"),
    [
        (low, {}, 7),
        (low, {"outage": range(370, 390)}, 9),  # the delay starts again at hour 7
        (low, {"outage": range(370, 379)}, 7),  # that is just `max_gap`
        (low, {"silence": range(6, 15)}, 15),  # that is just ten gaps
        (low, {"silence": range(6, 16)}, 18),
        (lambda: Restarting(low()), {}, 7),
        (lambda: Column(0) | low(), {}, 7),
        # The first gap is a silence, so the first rate is at hour 2.
        (lambda: Rate("1h") | Limit(low=-0.5, on_delay="5h"), {}, 7),
        (lambda: Rate("1h") | Limit(low=-0.5, on_delay="5h"), {"outage": range(370, 390)}, 13),
        (lambda: Stuck("3h", tolerance=100), {}, 4),
    ],
)
def test_only_an_outage_or_a_silence_restarts_a_delay(road, make, trouble, hour):
    readings, times = stream(**trouble)
    assert times[road(lambda: Column("battery") | make(), readings, times)] == hour * 3600


def test_steps_are_applied_and_fitted_across_the_gaps():
    readings, times = stream(outage=range(370, 390))
    readings.values[30] = np.nan
    rates = (Column("battery") | Rate("1h")).apply(readings, times, 600).ravel()
    assert times[rates == -1].tolist() == [hour * 3600 for hour in range(2, 24) if hour != 7]
    fitted = (Column("battery") | Rate("1h") | Whiten(order=1)).fit(readings, times, 600)
    assert np.isfinite(fitted.apply(readings, times, 600)).sum() == 19


def test_empty_samples_do_not_hide_an_outage_from_a_chain():
    readings, times = stream()
    readings.values[370:390] = np.nan
    assert by_chain(lambda: Column("battery") | low(), readings, times) == 9 * 60
