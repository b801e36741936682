import functools
import math

import msgspec
import pytest
from river import anomaly, drift

import kmstream as km
from kmstream.detectors import CUSUM, EWMA, Threshold, sweep
from kmstream.detectors.setups import Setup, ladders, setup_of


def ladders_of(templates):
    made = ladders({name: setup_of(template) for name, template in templates.items()})
    assert sorted(name for ladder in made for name in ladder.rungs) == sorted(templates)
    return [(ladder.parameter, list(ladder.rungs), ladder.is_ordered) for ladder in made]


def test_names_play_no_part():
    templates = {
        "x": CUSUM(threshold=9),
        "other": EWMA(),
        "CUSUM(threshold=99)": CUSUM(threshold=4),
    }
    assert ladders_of(templates) == [
        ("threshold", ["CUSUM(threshold=99)", "x"], True),
        (None, ["other"], True),
    ]


@pytest.mark.parametrize("template", [drift.ADWIN(), drift.ADWIN])
def test_a_ladder_runs_from_noisy_to_quiet(template):
    assert ladders_of(sweep(template, delta=[0.01, 0.1])) == [
        ("delta", ["ADWIN(delta=0.1)", "ADWIN(delta=0.01)"], True)
    ]


def test_a_grid_is_cut_along_the_parameter_whose_direction_is_known():
    swept = sweep(EWMA(), weight=[0.1, 0.2, 0.3], threshold=[3, 4])
    made = ladders({name: setup_of(template) for name, template in swept.items()})
    assert [(ladder.fixed, list(ladder.rungs.values())) for ladder in made] == [
        ({"weight": weight}, [3, 4]) for weight in (0.1, 0.2, 0.3)
    ]


def test_two_sweeps_of_one_family_give_two_ladders():
    templates = sweep(EWMA(), threshold=[3, 4]) | sweep(EWMA(threshold=9), weight=[0.3, 0.2])
    assert ladders_of(templates) == [
        ("threshold", ["EWMA(threshold=3)", "EWMA(threshold=4)"], True),
        ("weight", ["EWMA(weight=0.2)", "EWMA(weight=0.3)"], False),
    ]


def test_thresholds_of_different_scores_are_not_one_ladder():
    scorers = abs, math.exp, anomaly.GaussianScorer(), anomaly.GaussianScorer(grace_period=5)
    templates = {
        f"{n}{t}": Threshold(scorer, t) for n, scorer in enumerate(scorers) for t in (1, 2)
    }
    assert sorted(rungs for _, rungs, _ in ladders_of(templates)) == [
        [f"{n}1", f"{n}2"] for n in range(4)
    ]


def test_a_class_can_say_which_way_is_quieter():
    class Own(km.External):
        quieter = {"p": -1}  # noqa: RUF012

    templates = {str(p): functools.partial(Own, p=p) for p in (1, 2)}
    assert ladders_of(templates) == [("p", ["2", "1"], True)]


def test_a_setup_is_plain_data():
    setup = setup_of(Threshold(anomaly.GaussianScorer(grace_period=5), math.inf))
    assert setup.parameters["scorer.grace_period"] == 5
    assert msgspec.json.decode(msgspec.json.encode(setup), type=Setup) == setup


def test_settings_of_which_nothing_is_known_stand_alone():
    assert [ladder.rungs for ladder in ladders({"a": Setup("x"), "b": Setup("y")})] == [
        {"a": None},
        {"b": None},
    ]


def test_a_snapshot_carries_the_setups():
    monitor = km.Monitor({"a": CUSUM(threshold=4), "b": Threshold(lambda x: x, 1)})
    for twin in monitor, km.Monitor.restore(monitor.checkpoint()):
        setups = km.Snapshot.loads((twin.snapshot() + twin.snapshot()).dumps()).setups
        assert (setups["a"].parameters["threshold"], setups["a"].spec) == (4, "CUSUM:threshold=4")
        assert (setups["b"].family, setups["b"].spec) == ("kmstream.detectors.Threshold", "")
