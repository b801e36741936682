import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmstream.survival import RiskSet


@st.composite
def a_run(draw):
    duration = draw(st.integers(0, 12)) / 2
    late = duration > 0 and draw(st.booleans())
    entry = draw(st.integers(0, int(2 * duration) - 1)) / 2 if late else None
    return duration, draw(st.booleans()), entry


RUNS = st.lists(a_run(), min_size=1, max_size=25)


def risk_set(runs):
    risk = RiskSet()
    for run in runs:
        risk.add(*run)
    return risk


def slow_area(runs, horizon):
    """Half a unit at a time, counting who is at risk from the runs themselves."""
    survival, area = Fraction(1), 0
    for age in np.arange(0, horizon + 0.5, 0.5):
        at_risk = sum(d >= age and (entry is None or entry < age) for d, _, entry in runs)
        if ending := sum(d == age and event for d, event, _ in runs):
            survival *= 1 - Fraction(ending, at_risk)
        area += survival / 2 * (age < horizon)
    return float(area), float(survival)


@given(RUNS, st.integers(0, 12))
def test_area_and_tail_match_a_slow_oracle(runs, halves):
    last = max(run[0] for run in runs)
    for horizon in (None, min(halves / 2, last)):
        estimate = risk_set(runs).estimate(horizon)
        expected = slow_area(runs, last if horizon is None else horizon)
        assert (estimate.mean, estimate.tail) == pytest.approx(expected, abs=1e-12)
        assert (estimate.tail == 0) == (expected[1] == 0)
        assert 0 <= estimate.ci[0] <= estimate.mean <= estimate.ci[1] + 1e-12
        assert estimate.events == sum(run[1] for run in runs)
        assert estimate.events + estimate.censored == len(runs)


@given(RUNS, RUNS, st.booleans())
def test_adding_merging_removing_and_pickling_agree(first, second, read_between):
    both, bulk, merged = risk_set(first + second), RiskSet(), risk_set(first)
    bulk.add_many(*zip(*first, strict=True))
    bulk.add_many(*zip(*second, strict=True))
    merged.merge(risk_set(second))
    assert risk_set(first) + risk_set(second) == merged == bulk == pickle.loads(pickle.dumps(both))
    both = risk_set(first + second)
    if read_between:
        assert len(both) == len(first) + len(second)
    for run in second:
        both.remove(*run)
    assert both.estimate() == risk_set(first).estimate()
    assert both == risk_set(first) != merged


def test_runs_read_beside_a_large_table_count_like_any_other():
    rng = np.random.default_rng(0)
    durations, events = rng.exponential(50, 2000).round(2).tolist(), [True, False] * 1000
    risk = RiskSet()
    risk.add_many(durations, events)
    earlier = risk.estimate()
    for duration, event in [(durations[0], True), (0, True), (7.001, False), (1e4, False)]:
        risk.add(duration, event)
        fresh = RiskSet()
        fresh.add_many([*durations, duration], [*events, event])
        durations, events = [*durations, duration], [*events, event]
        assert risk.estimate() == fresh.estimate()
        assert risk.estimate().extrapolated == fresh.estimate().extrapolated
    for duration, event in zip(durations[-4:], events[-4:], strict=True):
        risk.remove(duration, event)
    assert risk.estimate() == earlier


def test_an_estimate_is_not_changed_by_later_runs():
    risk = risk_set([(3, True), (9, False)])
    estimate, twin = risk.estimate(), risk_set([(3, True), (9, False)]).estimate()
    risk.add_many([1, 1, 2])
    assert estimate.extrapolated == twin.extrapolated


def test_net_counts_are_delayed_entries():
    net = RiskSet.from_counts(np.array([2.0, 4, 6]), np.array([0, 1, 1]), np.array([-2, 0, 1]))
    assert net == risk_set([(4, True, 2), (6, True, 2), (6, False)])
    assert (len(net), net.estimate().censored) == (3, 1)


def test_an_event_rounded_onto_its_own_entry_was_at_risk():
    risk = RiskSet.from_counts(np.array([5.0]), np.array([1]), np.array([-1]))
    assert (risk.estimate().mean, risk.estimate().tail, risk.at(5)) == (5, 0, 0)


def test_no_runs():
    risk = RiskSet()
    risk.add_many([], [])
    assert (risk.estimate().mean, risk.estimate(5).ci, len(risk)) == (None, None, 0)
    assert (risk.quantile(0.5), risk.at(3), str(risk.estimate())) == (None, 1, "no data")


def test_negative_zero_is_zero():
    risk = RiskSet()
    risk.add_many([-0.0, 0.0, 0.5])
    assert risk == risk_set([(0, True), (-0.0, True), (0.5, True)])


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("add", (-1,), "not negative"),
        ("add", (math.nan,), "finite"),
        ("add", (math.inf,), "finite"),
        ("add", (3, "no"), "true or false"),
        ("add", (3, True, 3), "entry"),
        ("add", (3, True, -1), "entry"),
        ("add_many", ([1, -2], [1, 1]), "got -2"),
        ("add_many", ([1, None], [1, 1]), "got nan"),
        ("add_many", ([1, 2], [1]), "2 durations but 1 events"),
        ("add_many", ([1, 2], [1, 2]), "true or false"),
        ("add_many", ([1, 2], [1, math.nan]), "true or false"),
        ("add_many", ([1, 2], ["yes", "no"]), "true or false"),
        ("add_many", ([[1, 2]], [[1, 1]]), "flat"),
        ("add_many", ([1, 2], [1, 1], [0, 2]), "entry must come before"),
        ("add_many", ([1, 2], [1, 1], [0, -1]), "entry must be finite"),
        ("add_many", ([1, 2], [1, 1], [0]), "2 durations but 1 entries"),
        ("remove", (4,), "no such run"),
        ("remove", (2, False), "no such run"),
        ("remove", (2, True, 1), "no such run"),
        ("remove", (8, False), "no such run"),  # it entered at 5
        ("estimate", (1000,), "end at 8"),
        ("estimate", (-1,), "horizon"),
        ("estimate", (math.nan,), "horizon"),
        ("quantile", (0,), "share"),
        ("at", (math.nan,), "NaN"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(method, arguments, cause):
    runs = [(2, True), (3, False), (8, False, 5)]
    risk = risk_set(runs)
    with pytest.raises(ValueError, match=cause):
        getattr(risk, method)(*arguments)
    assert risk == risk_set(runs)
