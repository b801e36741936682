"""`Record` and `Views` against slow oracles, and over a long life."""

import numpy as np
import pandas as pd
import pytest

from kmstream.detectors import Limit, Record, Roughness, Smooth, Views, parse_spec, spec_of
from kmstream.detectors.wild import is_wild


def noise(length, seed=0):
    return np.random.default_rng(seed).normal(size=length)


def slow_records(readings, memory, growth, side, warmup):
    """Keeps every reading that was learned, and the periods that have had a wild one."""
    learned, had_wild, scores = [], set(), []
    for reading in readings:
        if len(learned) < warmup:
            learned.append(reading)
            scores.append(np.nan)
            if len(learned) == warmup:
                learned.sort()
                spread = learned[-2] - learned[1]
                for end, beside in (0, 1), (-1, -2):
                    level = learned[beside]
                    if is_wild(abs(learned[end] - level), level, spread, warmup):
                        learned[end] = level
            continue
        period = len(learned) // memory
        known = learned[max(period - 1, 0) * memory :]
        high, low = max(known), min(known)
        beyond = {"upper": max(reading - high, 0), "lower": max(low - reading, 0)}
        beyond["both"], span = sum(beyond.values()), high - low
        share = beyond[side] / span if span else beyond[side] > 0
        scores.append(min(share * min(len(learned), memory), 1e6))
        if beyond["both"] > 10 * span and period not in had_wild:
            had_wild.add(period)
        else:
            room = growth * span or np.inf
            learned.append(np.clip(reading, low - room, high + room))
    return scores


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize(("memory", "growth", "warmup"), [(4, 1, 4), (7, 0.1, 5), (50, 3, 16)])
def test_records_are_those_of_the_oracle(memory, growth, side, warmup):
    rng = np.random.default_rng(memory)
    for readings in rng.standard_cauchy(600) ** 3, 1.0 * rng.poisson(0.05, 600), noise(600):
        scores = Record(memory, growth, side, warmup).apply(readings).ravel()
        np.testing.assert_allclose(scores, slow_records(readings, memory, growth, side, warmup))


def test_views_are_those_of_the_oracle():
    x = noise(200)
    jumps = [np.nan] * 2 + [min(x[i] - x[i - 1], x[i] - x[i - 2], key=abs) for i in range(2, 200)]
    np.testing.assert_allclose(Views().apply(x), np.column_stack([x, jumps, Smooth(0.1).apply(x)]))
    np.testing.assert_allclose(Roughness().apply(x).ravel() ** 2, np.abs(jumps))


@pytest.mark.parametrize("step", [Views(), Roughness()])
def test_no_view_spans_an_outage(step):
    x, times = noise(60), np.arange(60.0) + 1000 * (np.arange(60) >= 30)
    np.testing.assert_array_equal(step.apply(x, times, 10)[30:], step.apply(x[30:]))


def test_each_sensor_is_taken_on_its_own_readings_and_the_furthest_counts():
    table = noise(900).reshape(-1, 2) * [1, 1e6]
    table[np.arange(len(table)) % 3 > 0, 1] = np.nan
    steps = Views() | Record(memory=40)
    alone = [pd.Series(steps.apply(column).ravel()).ffill() for column in table.T]
    np.testing.assert_array_equal(steps.apply(table).ravel(), np.fmax(*alone))


def test_units_do_not_matter():
    steps, x = Views() | Record(), noise(500)
    np.testing.assert_allclose(steps.apply(7 - 1e3 * x), steps.apply(x), atol=1e-6)


@pytest.mark.parametrize("wild", [1e3, -214748364.7, 1.7e308])
@pytest.mark.parametrize("at", [0, 3, 10, 15, 20, 500])
def test_one_wild_reading_hides_no_later_fault(wild, at):
    x = noise(1000)
    x[at], x[900] = wild, 8
    assert Record().apply(x)[900] > 300
    assert (Views() | Record()).apply(x)[900] > 300


def test_a_rare_count_in_the_warm_up_is_not_taken_for_wild():
    counts = np.zeros(100)
    counts[[5, 50, 60]] = 3, 1, 3
    assert not np.nanmax(Record().apply(counts))


def test_a_long_fault_is_forgotten_and_a_regular_spike_is_learned():
    x = noise(1000)
    x[100:150] += 1000
    x[[200, 400]] = 10
    x[500::50] = 300
    scores = Record(memory=100).apply(x).ravel()
    assert scores[200] == 0
    assert scores[400] > 50
    assert scores[500] > 1000
    assert not scores[800::50].any()


def test_it_has_a_spec():
    chain = Views(0.2) | Record(memory=250, growth=0.1, side="upper") | Limit(high=9)
    (parsed,) = parse_spec(spec_of(chain)).values()
    np.testing.assert_array_equal(*(c.steps[1].apply(noise(600)) for c in (chain, parsed)))


@pytest.mark.parametrize("bad", [{"memory": 1.5}, {"growth": 0}, {"side": "up"}, {"warmup": 0}])
def test_a_bad_parameter_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        Record(**bad)
