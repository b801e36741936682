import pickle

import numpy as np
import pytest

from kmstream.detectors import (
    CUSUM,
    EWMA,
    External,
    NPFocus,
    PageHinkley,
    ShiryaevRoberts,
    Window,
    sweep,
)
from kmstream.detectors.engine import lanes
from kmstream.signals import ALARM
from tests.detectors.running import alone, check, in_bank, opened, shifting, signals

STREAMS = 3
ROWS = np.random.default_rng(0).integers(0, STREAMS, 2400)
SWEEPS = {
    "CUSUM": sweep(CUSUM(), threshold=[9, 3, 30], side=["both", "upper", "lower"]),
    "known": sweep(CUSUM(0, 1), threshold=[0, 4]),
    "EWMA": sweep(EWMA(), threshold=[2, 4], weight=[0.1, 0.3, 1]),
    "PageHinkley": sweep(PageHinkley(), threshold=range(5, 90, 5)),
    "ShiryaevRoberts": sweep(ShiryaevRoberts(), threshold=[3, 6, 9]),
    "NPFocus": sweep(NPFocus(), threshold=[30, 60]),
    "Window": sweep(Window(), threshold=[20, 5, 10], cost=["l1", "normal", "ar"], width=[20, 40]),
}


def one_by_one(templates, values, first_only):
    alarms = []
    for row in range(STREAMS):
        places = np.flatnonzero(row == ROWS)
        for d, template in enumerate(templates):
            indices = alone(template.clone(), values[places])[: 1 if first_only else None]
            alarms += [(places[index], d, ALARM) for index in indices]
    return sorted(alarms)


@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize("family", SWEEPS)
def test_a_bank_has_the_alarms_of_its_detectors_across_a_restart(family, first_only):
    templates = list(SWEEPS[family].values())
    values = shifting(len(ROWS), 2 if family in ("Window", "NPFocus") else None)
    banks = opened(templates, STREAMS, first_only)
    alarms = signals(banks, values[:200], ROWS[:200])
    saved, banks = list(banks.dump()), opened(templates[::-1], STREAMS, first_only)
    last = len(templates) - 1
    assert all(banks.load(last - d, state, np.arange(STREAMS)) for d, state in enumerate(saved))
    later = signals(banks, values[200:], ROWS[200:])
    alarms += [(index + 200, last - d, signal) for index, d, signal in later]
    assert sorted(alarms) == one_by_one(templates, values, first_only) != []


@pytest.mark.parametrize(("family", "features"), [("PageHinkley", None), ("Window", 2)])
def test_single_samples_and_batches_mix_while_the_bank_grows(family, features):
    templates, values = list(SWEEPS[family].values()), shifting(len(ROWS), features)
    banks, alarms = opened(templates, STREAMS), []
    for start in range(0, len(ROWS), 200):
        banks.open(np.array([STREAMS + start]))
        for i in range(start, start + 100):
            alarms += [(i, *signal) for signal in banks.update(int(ROWS[i]), values[i].tolist())]
        rest = slice(start + 100, start + 200)
        alarms += [(i + rest.start, d, s) for i, d, s in signals(banks, values[rest], ROWS[rest])]
    assert sorted(alarms) == one_by_one(templates, values, False)


@pytest.mark.parametrize("first_only", [False, True])
def test_a_reopened_row_is_fresh(first_only):
    banks, values = opened(SWEEPS["PageHinkley"].values(), 1, first_only), shifting(500)
    before = signals(banks, values)
    banks.close(0)
    banks.open(np.arange(1))
    assert signals(banks, values) == before != []


@pytest.mark.parametrize("template", [PageHinkley(), Window()])
def test_a_threshold_added_at_a_restart_starts_afresh(template):
    values, (old, new) = shifting(2000), sweep(template, threshold=[40, 3]).values()
    banks = opened([old], first_only=True)
    assert signals(banks, values[:100]) == []
    (saved,), banks = list(banks.dump()), opened([new, old], first_only=True)
    assert banks.load(1, saved, np.arange(1))
    assert sorted(signals(banks, values[100:]), key=lambda alarm: alarm[1]) == [
        (in_bank(new, values[100:])[0], 0, ALARM),
        (in_bank(old, values)[0] - 100, 1, ALARM),
    ]


def test_state_that_does_not_fit_is_refused():
    banks = opened([PageHinkley(), External()])
    signals(banks, shifting(100))
    saved, other = list(banks.dump()), opened([CUSUM(0, 1), External()])
    for state in (saved[0], saved[0][:-9], pickle.dumps(3), None):
        assert not other.load(0, state, np.arange(1))
    assert other.load(1, saved[1], np.arange(1))
    assert signals(other, [9.0]) == [(0, 0, ALARM)]


def test_more_alarms_than_the_buffer_holds():
    banks = opened(sweep(CUSUM(0, 1), threshold=[1, 2, 3]).values())
    index, detector, _ = banks.update_many(np.zeros(100_000, np.int64), np.full(100_000, 9.0))
    assert np.array_equal(index * 3 + detector, np.arange(300_000))


@pytest.mark.parametrize("family", ["PageHinkley", "Window"])
def test_threads_give_the_same_alarms(family, monkeypatch):
    values = shifting(len(ROWS))
    expected = signals(opened(SWEEPS[family].values(), STREAMS), values, ROWS)
    monkeypatch.setattr(lanes.LaneBank, "_threads", lambda self, samples: 4)
    assert sorted(signals(opened(SWEEPS[family].values(), STREAMS), values, ROWS)) == sorted(
        expected
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([{"a": "text"}], "numbers or vectors"),
        (["1.5"], "numbers or vectors"),
        (np.ones((1, 2)), "CUSUM takes one number"),
        ([1.0, [1.0, 2.0]], "same number of values"),
        (np.ones((1, 0)), "vector of 1 to"),
    ],
)
def test_samples_that_do_not_fit_change_nothing(values, message):
    banks = opened([Window(), CUSUM(0, 1)])
    signals(banks, [1.0])
    before = list(banks.dump())
    for attempt in (check, signals):
        with pytest.raises((TypeError, ValueError), match=message):
            attempt(banks, values)
    with pytest.raises((TypeError, ValueError)):
        banks.update(0, values[-1])
    assert list(banks.dump()) == before


def test_a_check_does_not_fix_the_length_of_vectors():
    banks = opened([Window()])
    check(banks, np.ones((1, 2)))
    signals(banks, np.ones((1, 3)))
    with pytest.raises(ValueError, match="had 3 numbers each, not 2"):
        check(banks, np.ones((1, 2)))


def test_a_subclass_runs_its_own_code():
    class Halved(CUSUM):
        def update(self, x):
            super().update(x / 2)

    assert in_bank(Halved(0, 1, threshold=4), [5.0] * 3) == [2]


def test_a_state_too_large_to_keep_is_refused():
    with pytest.raises(ValueError, match="MB a stream"):
        check(opened([Window(width=100_000)]), np.ones((1, 1000)))
