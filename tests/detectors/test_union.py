"""A union's alarms are those of its members, each run alone and joined by hand."""

import pickle

import numpy as np
import pytest
from river import drift

import kmstream as km
from kmstream.detectors import (
    CUSUM,
    EWMA,
    AnyOf,
    Column,
    Limit,
    MaxZ,
    Smooth,
    Stuck,
    check_detector,
    fingerprint,
    parse_spec,
    spec_of,
)
from kmstream.detectors.banks import sensors_read
from kmstream.detectors.templates import is_level, maker
from kmstream.signals import ALARM, CLEAR, PAUSE, RAISE, RESUME
from tests.detectors.running import opened, shifting, signals

CHART, SPIKE = CUSUM(mean=0, std=2, threshold=3), EWMA(mean=0, std=2, weight=1, threshold=1.5)
HIGH, LOW = Limit(high=2, off_delay=2), Smooth() | Limit(low=-1)
UNIONS = {
    "pulses": AnyOf(CHART, SPIKE),
    "levels": AnyOf(HIGH, LOW),
    "mixed": AnyOf(SPIKE, HIGH),
    "with river's": AnyOf(drift.PageHinkley(threshold=5), LOW, CHART),
}


def flags(template, values):
    detector = maker(template)(0)
    return np.array([detector.update(x) or detector.drift_detected for x in values])


def right_signals(union, values):
    is_up = np.any([flags(member, values) for member in union.members], axis=0)
    if not any(map(is_level, union.members)):
        return [(index, ALARM) for index in np.flatnonzero(is_up)]
    edges = np.flatnonzero(np.diff(is_up, prepend=False))
    return [(index, RAISE if is_up[index] else CLEAR) for index in edges]


@pytest.mark.parametrize("union", UNIONS.values(), ids=UNIONS)
def test_alone_it_tells_which_members_are_up(union):
    values, detector = shifting(900), union.clone()
    by_member = np.array([flags(member, values) for member in union.members])
    assert by_member.any(axis=1).all()
    for x, are_up in zip(values, by_member.T, strict=True):
        detector.update(x)
        assert detector.alarming == np.flatnonzero(are_up).tolist()
        assert detector.drift_detected == are_up.any()
        detector = pickle.loads(pickle.dumps(detector)) if x > 4 else detector


@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_banks_agree_however_the_samples_are_cut_up_and_stored(seed, first_only):
    random, values = np.random.default_rng(seed), shifting(1500, seed=seed)
    rows, templates = random.integers(3, size=len(values)), [*UNIONS.values(), LOW]
    banks, found = opened(templates, 3, first_only), []
    ticks = np.array([np.sum(rows[:at] == row) for at, row in enumerate(rows)])
    for part in np.split(np.arange(len(values)), np.sort(random.choice(len(values), 25))):
        if random.random() < 0.5:
            indices, *columns = banks.update_many(rows[part], values[part], ticks[part])
            found += zip(part[indices], *columns, strict=True)
        else:
            for at in part:
                found += [(at, *one) for one in banks.update(rows[at], values[at], ticks[at])]
        states, banks = list(banks.dump()), opened(templates, 3, first_only)
        assert all(banks.load(number, state, np.arange(3)) for number, state in enumerate(states))
    for number, union in enumerate(UNIONS.values()):
        for row in range(3):
            places = np.flatnonzero(rows == row)
            right = [(places[at], code) for at, code in right_signals(union, values[places])]
            own = [(at, code) for at, which, code in found if which == number and rows[at] == row]
            assert own == (right[:1] if first_only else right) != []


class FailsAbove:
    drift_detected = False

    def __init__(self, limit):
        self.limit = limit

    def update(self, x):
        if x > self.limit:
            raise ArithmeticError("too high")


def test_it_pauses_only_while_all_its_members_fail():
    banks = opened([AnyOf(FailsAbove(1), Limit(high=5)), AnyOf(FailsAbove(1), FailsAbove(5))])
    found = signals(banks, np.array([0.0, 2, 9, 2, 0]))
    assert sorted(found) == [(2, 0, RAISE), (2, 1, PAUSE), (3, 0, CLEAR), (3, 1, RESUME)]
    assert [count for count, _ in banks.failures()] == [3, 4]


def test_it_goes_on_without_a_dead_sensor_and_is_blind_without_both():
    union = AnyOf(Column("flow") | Limit(high=5), Column("heat") | Limit(high=5))
    monitor = km.Monitor({"union": union})
    samples = [{"flow": 0, "heat": 0, "volts": 0}] * 20 + [{"heat": 0, "volts": 0}] * 50
    samples += [{"flow": None, "heat": 9}, {"heat": 0}]
    assert [at for at, x in enumerate(samples) if monitor.update("a", x)] == [70]
    assert monitor.snapshot()["union"].blind == 0
    for _ in range(100):
        monitor.update("a", {"volts": 0})
    assert monitor.snapshot()["union"].is_blind
    assert sensors_read(union) == ("flow", "heat")
    assert sensors_read(AnyOf(union, MaxZ() | Limit(high=4))) == "all"


def test_a_missing_sample_ends_a_pulse_and_leaves_a_level():
    for union, stands in (UNIONS["pulses"], False), (UNIONS["levels"], True):
        assert flags(union, [9.0, np.nan]).tolist() == [True, stands]


def test_a_pulse_stands_until_the_next_sample_though_that_lacks_its_sensor():
    union = AnyOf(Column("flow") | SPIKE, Column("heat") | HIGH)
    samples = [
        {"flow": 9.0, "heat": 0.0},
        {"heat": 0.0},
        {"flow": 9.0},
        {"flow": None, "heat": 9.0},
    ]
    assert flags(union, samples).tolist() == [True, False, True, True]
    assert signals(opened([union]), samples) == [(0, 0, RAISE), (1, 0, CLEAR), (2, 0, RAISE)]


def test_a_history_follows_the_union_and_not_another_with_a_member_changed(tmp_path):
    monitor = km.Monitor({"union": UNIONS["levels"]})
    monitor.update_many("a", shifting(600))
    monitor.save(file := tmp_path / "monitor.db")
    templates = {"renamed": AnyOf(HIGH, LOW), "other": AnyOf(Limit(high=3), LOW)}
    snapshot = km.Monitor.load(file, templates).snapshot()
    assert snapshot["renamed"].false_alarms == monitor.snapshot()["union"].false_alarms > 0
    assert snapshot["other"].false_alarms == 0


def test_specs_sweep_each_member_and_are_written_back():
    unions = parse_spec("Smooth | Limit:high=3,4 || Stuck")
    assert list(unions) == ["Smooth | Limit(high=3) || Stuck", "Smooth | Limit(high=4) || Stuck"]
    for high, union in zip([3, 4], unions.values(), strict=True):
        (again,) = parse_spec(spec_of(union)).values()
        right = AnyOf(Smooth() | Limit(high=high), Stuck())
        assert fingerprint(union) == fingerprint(again) == fingerprint(right)


def test_steps_go_before_each_member_and_unions_of_unions_are_flat():
    union = Smooth() | AnyOf(AnyOf(CHART, SPIKE), HIGH)
    assert fingerprint(union) == fingerprint(
        AnyOf(*(Smooth() | one for one in (CHART, SPIKE, HIGH)))
    )


@pytest.mark.parametrize(
    "spec", ["AnyOf", "CUSUM ||", "|| CUSUM", "CUSUM || External", "Rate || EWMA"]
)
def test_a_bad_spec_is_refused(spec):
    with pytest.raises(ValueError, match="detector"):
        parse_spec(spec)


@pytest.mark.parametrize("members", [(), (CHART,), (CHART, Smooth()), (CHART, km.External())])
def test_it_needs_two_detectors(members):
    with pytest.raises(TypeError, match="detector"):
        AnyOf(*members)


def test_it_passes_the_checks_of_any_detector():
    check_detector(AnyOf(CUSUM(), EWMA()))
