import pickle
import sys
import threading

import numpy as np
import pytest
from river import base, drift

import kmstream as km
from tests.oracle import LOUD, QUIET, Case, Loud, counted, expected

RNG = np.random.default_rng(1)
SIGNAL = np.concatenate([RNG.normal(0, 1, 300), RNG.normal(4, 1, 300)]).tolist()
ERRORS = (RNG.random(3000) < np.repeat([0.1, 0.9, 0.1], 1000)).tolist()


def alarms_of(detector, samples):
    return [i for i, x in enumerate(samples) if detector.update(x) or detector.drift_detected]


@pytest.mark.parametrize(
    ("template", "samples"),
    [
        (drift.ADWIN(), SIGNAL),
        (drift.KSWIN(seed=1), SIGNAL),
        (drift.PageHinkley(), SIGNAL),
        (drift.DummyDriftDetector(t_0=50), SIGNAL),
        *((getattr(drift.binary, name)(), ERRORS) for name in drift.binary.__all__),
    ],
    ids=lambda argument: type(argument).__name__,
)
def test_rivers_detectors_have_the_same_alarms_wrapped_and_monitored(template, samples):
    alarms = alarms_of(template.clone(), samples)
    wrapped, monitor = km.Monitored(template.clone()), km.Monitor({"d": template})
    assert alarms
    assert alarms_of(wrapped, samples) == alarms
    assert monitor.update_many("s", samples).index.tolist() == alarms
    wrapped.mark_change(at=len(samples) // 2)
    assert counted(wrapped.scores) == expected([Case(len(samples), alarms, [len(samples) // 2])])


def test_it_stands_in_for_the_detector():
    wrapped = km.Monitored(drift.ADWIN(delta=0.01), changes="shift")
    wrapped.update(3.0)
    clone = wrapped.clone()
    assert isinstance(wrapped, base.DriftDetector)
    assert (wrapped.width, wrapped.estimation) == (1, 3)
    assert (clone.width, clone.delta, clone.settings.changes) == (0, 0.01, "shift")
    wrapped.delta = 0.5
    assert wrapped.detector.delta == 0.5
    assert km.Monitored(drift.binary.DDM()).warning_detected is False
    assert not hasattr(wrapped, "warning_detected")


@pytest.mark.parametrize("gap", [None, float("nan"), float("inf")])
def test_one_missing_sample_does_not_blind_it(gap):
    wrapped = km.Monitored(drift.PageHinkley())
    assert 100 < alarms_of(wrapped, [0] * 50 + [gap] + [0] * 49 + [10] * 20)[0] < 110


def test_a_detector_is_replaced_only_when_that_is_asked_for():
    class Latching:
        total, drift_detected = 0, False

        def update(self, x):
            self.total += x
            self.drift_detected |= self.total >= 3

    samples = [1, 1, 1, None, 1, 1, 1, 1]
    for template in Latching, Latching():
        restarting, left_alone = km.Monitored(km.Restarting(template)), km.Monitored(template)
        assert alarms_of(restarting, samples) == [2, 6]
        assert alarms_of(left_alone, samples) == [2, 3, 4, 5, 6, 7]
        assert (restarting.total, restarting.scores.false_alarms) == (1, 2)
        assert (left_alone.total, left_alone.scores.false_alarms) == (7, 1)


def test_one_wrapper_does_not_change_another():
    adwin = km.Monitored(drift.ADWIN())
    adwin.side = "left"
    assert km.Monitored(km.detectors.CUSUM()).side == "both"
    assert adwin.side == "left"
    assert not hasattr(km.Monitored, "side")


def test_it_wraps_a_detector_that_cannot_be_copied():
    class Locking:
        def __init__(self):
            self.lock, self.drift_detected = threading.Lock(), False

        def update(self, x):
            with self.lock:
                self.drift_detected = x > 0

    wrapped = km.Monitored(Locking())
    assert alarms_of(wrapped, [0, 1, 0, 1]) == [1, 3]
    assert wrapped.lock is wrapped.detector.lock
    assert wrapped.scores.false_alarms == 2


def test_a_clone_with_attributes_carries_on_by_itself():
    wrapped = km.Monitored(drift.PageHinkley(threshold=8))
    alarms_of(wrapped, SIGNAL[:200])
    clone = wrapped.clone(include_attributes=True)
    assert alarms_of(clone, SIGNAL[200:]) == alarms_of(wrapped, SIGNAL[200:]) != []
    assert clone.scores == wrapped.scores


@pytest.mark.parametrize("rules", [{}, {"clock": "time", "max_gap": 5}])
def test_a_failure_is_raised_and_its_sample_is_not_counted_as_watched(rules):
    wrapped = km.Monitored(Loud(), **rules)
    times = range(4) if rules else [None] * 4
    wrapped.update(QUIET, times[0])
    with pytest.raises(TypeError):
        wrapped.update({"not": 1}, times[1])
    wrapped.update(QUIET, times[2])
    wrapped.update(LOUD, times[3])
    assert counted(wrapped.scores)[0] == {(3, True): 1}
    assert wrapped.scores.failures == 1


def test_on_the_time_clock_it_agrees_with_a_monitor():
    rng, rules = np.random.default_rng(0), {"clock": "time", "max_gap": 3, "window": 5000}
    times = (1.7e9 + np.cumsum(rng.integers(-1, 6, 10_000))).tolist()
    samples = rng.choice([QUIET, LOUD, np.nan], len(times), p=[0.8, 0.1, 0.1]).tolist()
    wrapped, monitor = km.Monitored(Loud(), **rules), km.Monitor({"Loud": Loud()}, **rules)
    for index, (x, time) in enumerate(zip(samples, times, strict=True)):
        if index in (5000, 9000):
            wrapped.mark_change(), wrapped.mark_recovery(time + 99)
            monitor.mark_change("s"), monitor.mark_recovery("s", time + 99)
        wrapped.update(x, time)
        assert wrapped.drift_detected == bool(monitor.update("s", x, time))
    assert wrapped.snapshot() == monitor.snapshot()
    assert wrapped.snapshot(recent=True) == monitor.snapshot(recent=True)
    assert wrapped.snapshot().dropped > 1000


def test_it_pickles_mid_stream():
    unbroken, broken = (
        km.Monitored(drift.PageHinkley(threshold=8)),
        km.Monitored(drift.PageHinkley(threshold=8)),
    )
    alarms_of(unbroken, SIGNAL)
    alarms_of(broken, SIGNAL[:50])
    alarms_of(broken := pickle.loads(pickle.dumps(broken)), SIGNAL[50:])
    assert broken.scores == unbroken.scores
    assert broken.scores.false_alarms > 3


def test_another_thread_can_read_while_it_runs():
    case = Case(60_000, set(range(0, 60_000, 3)), missing=set(range(1, 60_000, 30)))
    wrapped = km.Monitored(Loud())
    writer = threading.Thread(target=alarms_of, args=[wrapped, case.samples()])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        writer.start()
        while writer.is_alive():
            snapshot = wrapped.snapshot()
            assert snapshot["Loud"].false_alarms == (snapshot.samples + 2) // 3
    finally:
        sys.setswitchinterval(interval)
        writer.join()
    assert counted(wrapped.scores) == expected([case])
