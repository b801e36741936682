import functools
import re
import sqlite3
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest
from river import anomaly, drift, preprocessing

import kmstream as km
from kmstream.detectors import CUSUM, Score, Threshold, Window, fingerprint, same_detector
from kmstream.detectors.identity import sharing_key, sources
from kmstream.evaluation.choice import named


def one_sided(side):
    return lambda: CUSUM(side=side)


def test_fingerprints_tell_settings_apart_but_not_use():
    used = drift.KSWIN()
    used.update(1.0)
    assert fingerprint(used) == fingerprint(drift.KSWIN())
    assert fingerprint(CUSUM(threshold=4)) == fingerprint(CUSUM(threshold=4.0))
    distinct = [
        *(Threshold(scorer, 3) for scorer in (lambda x: x, lambda x: -x, lambda x: x * x)),
        *map(one_sided, ["upper", "lower"]),
        CUSUM(),
        CUSUM(threshold=4),
        CUSUM,
        functools.partial(CUSUM, threshold=4),
        lambda: CUSUM(threshold=4),
        lambda: CUSUM(threshold=5),
        lambda: Window(threshold=5),
        Threshold(anomaly.GaussianScorer(grace_period=5), 1),
        Threshold(anomaly.GaussianScorer(), 1),
    ]
    assert len(set(map(fingerprint, distinct))) == len(distinct)
    assert not any("0x" in fingerprint(template) for template in distinct)


class Fitted:
    def __init__(self, weight):
        self.weights, self.names = np.array([weight, 1.0]), {"a", "b", "c"}
        self.lock, self.me, self.random = threading.Lock, self, np.random.default_rng()

    def score(self, x):
        return self.weights[0] * x

    __call__ = score


def closing_over(model):
    return Threshold(lambda x: model.score(x), 3)


def learned(x):
    model = anomaly.GaussianScorer()
    model.learn_one({}, x)
    return Threshold(lambda x: model.score_one({}, x), 0.9)


def local_class(limit):
    class Rule:
        drift_detected = False

        def update(self, x):
            self.drift_detected = x > limit

    return Rule()


WAYS_TO_CAPTURE = {
    "closure": lambda n: closing_over(Fitted(n)),
    "method": lambda n: Threshold(Fitted(n).score, 3),
    "callable": lambda n: Threshold(Fitted(n), 3),
    "default": lambda n: Threshold(lambda x, model=Fitted(n): model(x), 3),  # noqa: B008
    "partial": lambda n: Threshold(functools.partial(Fitted.score, Fitted(n)), 3),
    "llr": lambda n: CUSUM(llr=Fitted(n).score),
    "factory": lambda n: functools.partial(closing_over, Fitted(n)),
    "river": learned,
    "class": local_class,
    "pipeline": lambda n: Threshold(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(n), 1),
}


@pytest.mark.parametrize("way", WAYS_TO_CAPTURE)
def test_what_was_captured_counts(way):
    one, again, other = (WAYS_TO_CAPTURE[way](n) for n in (2, 2, 3))
    assert fingerprint(one) == fingerprint(again)
    assert fingerprint(one) == fingerprint(cloudpickle.loads(cloudpickle.dumps(one)))
    assert not same_detector(fingerprint(one), fingerprint(other))


def test_the_order_of_operands_counts_and_their_names_do_not():
    scorers = [
        lambda x: 5 - x,
        lambda x: x - 5,
        lambda x: x[0] - x[1],
        lambda x: x[1] - x[0],
        lambda x: x[0] and x[1],
        lambda x: x[0] or x[1],
        lambda x: max(v - 5 for v in x),
        lambda x: max(5 - v for v in x),
    ]
    fingerprints = [fingerprint(Threshold(scorer, 3)) for scorer in scorers]
    assert len(set(fingerprints)) == len(fingerprints)
    assert fingerprint(Threshold(lambda value: 5 - value, 3)) == fingerprints[0]


@pytest.mark.slow
def test_a_script_has_the_same_identity_in_every_process():
    code = """if True:
        import sys, threading, kmstream as km
        model = {"words": {"a", "b", "c", "d"}, "lock": threading.Lock(), "weight": sys.argv[1]}
        def score(x):
            return x * float(model["weight"])
        print(km.detectors.fingerprint(km.Threshold(score, 3)))
    """
    one, again, other = (subprocess.check_output([sys.executable, "-c", code, n]) for n in "223")
    assert one == again != other


def test_a_retrained_model_is_another_detector():
    old, new = (km.Monitor({"d": closing_over(Fitted(n))}) for n in (1.0, 0.0))
    assert old.update("s", 9.0) == ("d",)
    with pytest.raises(ValueError, match="do not add"):
        old.snapshot() + new.snapshot()
    same = km.Monitor.restore(old.checkpoint(), {"d": closing_over(Fitted(1.0))})
    assert same.snapshot()["d"].false_alarms == 1
    retrained = km.Monitor.restore(old.checkpoint(), new.detectors)
    assert retrained.update("s", 9.0) == ()
    assert retrained.snapshot()["d"].false_alarms == 0


def test_a_spec_whose_name_grew_longer_keeps_its_history():
    stored = {"Rule(limit=3)": "mine.Rule(limit=3)", "a": "A()", "b": "B()"}
    wanted = {"mine.Rule(limit=3)": "mine.Rule(limit=3) #12", "a": "A()", "x.a": "A()", "b": "C()"}
    assert sources(stored, wanted) == ["Rule(limit=3)", "a", None, None]


class Locked:
    """Cannot be pickled."""

    def __init__(self, weight):
        self.weight = weight

    def __reduce__(self):
        raise TypeError("no")


def over_locked(weight):
    model = Locked(weight)
    return lambda x: model.weight * x


def over_cursor(weight):
    connection = sqlite3.connect(":memory:")
    connection.execute(f"pragma user_version = {weight}")
    return lambda x: connection.execute("pragma user_version").fetchone()[0] * x


def disguised(weight):
    return functools.wraps(one_sided)(lambda x: weight * x)


def by_class_attribute(weight):
    class Model:
        def __call__(self, x):
            return self.weight * x

    Model.weight = weight
    return Model()


# On SAMPLES, with a threshold of 2, the first of each pair alarms less often than the second.
SAMPLES = [0.0, 0.0, 5.0, 0.0, 9.0]
PAIRS = {
    "a bracket": ((lambda x: abs(x) - 5, lambda x: abs(x - 5)), [1, 4]),
    **{
        make.__name__: ((make(0), make(1)), [0, 2])
        for make in (over_locked, over_cursor, disguised, by_class_attribute)
    },
}


def false_alarms(snapshot):
    return [scores.false_alarms for scores in snapshot.values()]


@pytest.mark.parametrize("pair", PAIRS)
def test_scorers_that_look_alike_run_apart(pair):
    scorers, expected = PAIRS[pair]
    templates = [Threshold(scorer, 2) for scorer in scorers]
    for detectors in (
        dict(zip("ab", templates, strict=True)),
        km.sweep(templates[0], scorer=scorers),
        named(templates),
        named([*templates, templates[1]]),
    ):
        monitor = km.Monitor(detectors)
        monitor.update_many("s", SAMPLES)
        assert false_alarms(monitor.snapshot()) == expected
    assert sharing_key(Score(scorers[0])) != sharing_key(Score(scorers[1]))


@pytest.mark.parametrize("pair", ["a bracket", "disguised", "by_class_attribute"])
def test_histories_follow_the_detectors_when_their_names_are_swapped(pair):
    (one, other), expected = PAIRS[pair]
    monitor = km.Monitor({"a": Threshold(one, 2), "b": Threshold(other, 2)})
    monitor.update_many("s", SAMPLES)
    swapped = {"b": Threshold(one, 2), "a": Threshold(other, 2)}
    assert false_alarms(km.Monitor.restore(monitor.checkpoint(), swapped).snapshot()) == expected


def test_only_its_own_name_finds_a_history_that_a_fingerprint_cannot_vouch_for():
    hidden = fingerprint(Threshold(over_cursor(1), 2))
    code = fingerprint(Threshold(lambda x: abs(x) - 5, 2))
    outside = fingerprint(km.External())
    older, other_python = code.rpartition(" #")[0], re.sub(r"py[\d.]+:.", "py3.0:z", code)
    for stored, wanted in (hidden, hidden), (outside, outside), (older, code), (other_python, code):
        assert sources({"a": stored}, {"x.a": wanted}) == [None]
        assert sources({"a": stored}, {"b": wanted, "a": wanted}) == [None, "a"]
    assert not same_detector(*(fingerprint(Threshold(over_locked(n), 2)) for n in (0, 1)))


def test_a_renamed_detector_keeps_its_history_and_a_twin_does_not_get_it_too():
    stored = {"old": fingerprint(CUSUM(threshold=4)), "other": fingerprint(CUSUM())}
    assert sources(stored, dict.fromkeys(["new", "twin"], stored["old"])) == ["old", None]
