import pickle
import threading

import numpy as np
import pytest
from river import anomaly, base, drift, linear_model, preprocessing

import kmstream as km
from kmstream.detectors import CUSUM, Restarting, Threshold
from kmstream.detectors.banks import Banks
from kmstream.signals import ALARM, CLEAR, PAUSE, RAISE, RESUME
from tests.detectors.running import alone, in_bank, opened, shifting, signals

LEVELS = shifting(450).tolist()
ERRORS = (np.random.default_rng(0).random(2000) < np.repeat([0.1, 0.9] * 2, 500)) * 1.0


def river_classes(module):
    kinds = (getattr(module, name, None) for name in module.__all__)
    return [kind for kind in kinds if hasattr(kind, "drift_detected")]


@pytest.mark.parametrize("kind", river_classes(drift) + river_classes(drift.binary))
def test_every_river_detector_keeps_its_alarms_across_a_restart(kind):
    template = kind(seed=1) if kind is drift.KSWIN else kind()
    values = ERRORS if "binary" in kind.__module__ else np.array(LEVELS)
    expected = alone(template.clone(), values.astype(bool if values is ERRORS else float).tolist())
    assert expected or kind is drift.NoDrift
    banks, resumed = opened([template]), opened([template])
    early = [index for index, _, _ in signals(banks, values[:120])]
    assert resumed.load(0, next(iter(banks.dump())), np.arange(1))
    assert early + [i for i in range(120, len(values)) if resumed.update(0, values[i])] == expected


def test_a_used_template_gives_fresh_detectors():
    used = drift.KSWIN(seed=1)
    alone(used, [1000.0] * 99)
    assert in_bank(used, LEVELS[:200]) == alone(drift.KSWIN(seed=1), LEVELS[:200])


def test_a_window_given_to_kswin_is_kept():
    assert in_bank(drift.KSWIN(window=[1000.0] * 99), LEVELS[:40])[0] < 30


@pytest.mark.parametrize(("seed", "distinct"), [(None, 20), (5, 1)])
@pytest.mark.newest
def test_streams_keep_a_seed_and_without_one_are_independent_and_repeatable(seed, distinct):
    template = drift.DummyDriftDetector("random", t_0=30, w=30, seed=seed)
    rows = np.arange(4000) % 20
    first, second = (signals(opened([template], 20), np.zeros(4000), rows) for _ in range(2))
    assert first == second
    assert len({tuple(i // 20 for i, _, _ in first if i % 20 == r) for r in range(20)}) == distinct


class Latching:
    """As in other libraries: no clone, and the flag stays up."""

    def __init__(self, limit=2):
        self._limit, self.total, self.drift_detected = limit, 0, False

    def update(self, x):
        self.total += x
        self.drift_detected |= self.total >= self._limit


class Renaming(base.DriftDetector):
    def __init__(self, limit):
        super().__init__()
        self._limit, self._total = limit, 0

    def update(self, x):
        self._total = x + (0 if self.drift_detected else self._total)
        self._drift_detected = self._total >= self._limit


@pytest.mark.parametrize("template", [Latching, lambda: Latching(2), Latching()])
def test_a_flag_that_sticks_is_one_alarm_unless_a_restart_is_asked_for(template):
    values = [1, 1, 0, 1, 1, 2, 2, 0]
    assert signals(opened([template]), values) == [(1, 0, RAISE)]
    assert signals(opened([Restarting(template)]), values) == [(i, 0, ALARM) for i in (1, 4, 5, 6)]
    assert alone(Restarting(template), values) == [1, 4, 5, 6]


@pytest.mark.parametrize("template", [Renaming(2), lambda: Renaming(2)])
def test_a_river_detector_gives_pulses(template):
    assert signals(opened([template]), [1, 1, 0, 2, 2]) == [(i, 0, ALARM) for i in (1, 3, 4)]


def test_a_detector_that_lowers_its_own_flag_keeps_its_state():
    class Scripted:
        seen, drift_detected = 0, False

        def update(self, x):
            self.seen += 1
            self.drift_detected = self.seen in (2, 7)

    signalled = signals(opened([Scripted()]), [0] * 12)
    assert signalled == [(1, 0, RAISE), (2, 0, CLEAR), (6, 0, RAISE), (7, 0, CLEAR)]


@pytest.mark.parametrize("bulk", [False, True])
def test_a_failure_pauses_one_detector_and_is_logged_once(bulk, caplog):
    banks, values = opened([Threshold(lambda x: 1 / x, 1), Threshold(abs, 1)]), [2, 0, 0, 0.5, 0]
    if bulk:
        signalled = signals(banks, values)
    else:
        signalled = [(i, *signal) for i, x in enumerate(values) for signal in banks.update(0, x)]
    assert sorted(signalled) == [
        (0, 1, ALARM),
        (1, 0, PAUSE),
        (3, 0, RESUME),
        (3, 0, ALARM),
        (4, 0, PAUSE),
    ]
    assert len(caplog.records) == 1
    restored = opened([Threshold(lambda x: 1 / x, 1)])
    restored.load(0, next(iter(banks.dump())), np.arange(1))
    assert restored.failures() == [(3, "ZeroDivisionError: division by zero")]
    assert restored.update(0, 2) == ((0, RESUME),)


def test_first_only_signals_nothing_after_the_alarm():
    banks = opened([Threshold(lambda x: 1 / x, 1)], first_only=True)
    assert signals(banks, [2, 0.5, 0.5, 0]) == [(1, 0, ALARM)]


def test_state_that_cannot_be_pickled_spoils_no_other():
    class Locking(Latching):
        def __init__(self):
            super().__init__()
            self.lock = threading.Lock()

    banks = opened([Locking, Latching])
    signals(banks, [1])
    assert [state is None for state in list(banks.dump())] == [True, False]


def test_a_monitor_of_lambdas_pickles_mid_stream():
    monitor = km.Monitor(
        {
            "made": lambda: Latching(9),
            "score": Threshold(lambda x: x, 1),
            "own": CUSUM(llr=lambda x: x),
        }
    )
    monitor.update_many("a", LEVELS[:200])
    copy = pickle.loads(pickle.dumps(monitor))
    for twin in (monitor, copy):
        twin.update_many("a", np.abs(LEVELS[200:]))
    assert copy.snapshot() == monitor.snapshot()
    assert all(scores.false_alarms for scores in copy.snapshot().values())


@pytest.mark.parametrize("template", [3, "ADWIN", dict, anomaly.GaussianScorer(), lambda: None])
def test_what_is_no_detector_is_refused(template):
    with pytest.raises(TypeError, match="is not a detector"):
        Banks([template], False)


SCORERS = [
    anomaly.GaussianScorer(grace_period=20),
    anomaly.StandardAbsoluteDeviation(),
    anomaly.PredictiveAnomalyDetection(linear_model.LinearRegression(), warmup_period=20),
    anomaly.HalfSpaceTrees(n_trees=3, height=3, window_size=20, seed=1),
    anomaly.LocalOutlierFactor(),
    *([anomaly.LODA(seed=1)] if hasattr(anomaly, "LODA") else []),  # not in old rivers
    anomaly.OneClassSVM(),
    anomaly.QuantileFilter(anomaly.GaussianScorer(grace_period=20), q=0.9),
    preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(n_trees=3, window_size=20, seed=1),
]


@pytest.mark.parametrize("scorer", SCORERS, ids=lambda scorer: type(scorer).__name__)
def test_threshold_takes_rivers_scorers_on_any_kind_of_sample(scorer):
    values = np.random.default_rng(0).random((60, 2))
    scores = []
    for samples in (
        values[:, 0].tolist(),
        values[:, :1],
        values,
        [dict(enumerate(v)) for v in values],
    ):
        detector = Threshold(scorer.clone(), 0.5)
        scores.append([detector.update(x) or detector.statistic for x in samples])
        banks = opened([Threshold(scorer, 0.5)])
        assert len(signals(banks, samples)) == sum(score > 0.5 for score in scores[-1])
        assert banks.failures() == [(0, None)]
    assert scores[0] == scores[1]
    assert scores[2] == scores[3]
    assert len(set(scores[0])) > 1


def test_threshold_scores_a_sample_before_it_learns_it():
    detector = Threshold(anomaly.StandardAbsoluteDeviation(), 5)
    alone(detector, [-1, 0, 1, 20])
    assert detector.statistic == pytest.approx(20)


@pytest.mark.newest
def test_a_panic_in_rust_is_a_failure_and_an_interrupt_is_not():
    banks = opened([drift.ADWIN(max_buckets=0)])
    assert PAUSE in {signal for _, _, signal in signals(banks, LEVELS[:5])}
    assert "Panic" in banks.failures()[0][1]

    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_bank(Threshold(interrupt, 1), [0])


def test_an_argument_kept_in_another_form_is_not_converted_twice():
    class Doubling(Renaming):
        def __init__(self, limit):
            super().__init__(2 * limit)
            self.limit = 2 * limit

    assert in_bank(Doubling(1), [1] * 4) == [1, 3]


def test_integers_stay_integers_one_by_one_and_in_bulk():
    seen = []
    monitor = km.Monitor({"d": Threshold(lambda x: seen.append(type(x)) or 0, 1)})
    monitor.update("s", 1)
    monitor.update_many("s", [0, 1])
    monitor.update_many("s", np.arange(2))
    monitor.update_many("s", [0, 1.0])
    assert seen == [int] * 6 + [float]
