import json
import math

import numpy as np
import pytest

import kmstream as km
from kmstream.advice import Questions
from kmstream.export.json import to_json
from kmstream.survival import bootstrap
from tests.export.fleets import by_hand, charts, results_of, uneven, watched


def as_json(*arguments, **fields):
    return json.loads(json.dumps(to_json(results_of(*arguments, **fields)), allow_nan=False))


def test_a_case_worked_by_hand():
    monitor = by_hand(stream="PUMP", kind="leak", group="north")
    document = as_json(monitor.snapshot(), Questions(deadline=1, tau=0), worst=True)
    scores = document["detectors"]["high"]
    assert (scores["arl"]["mean"], scores["arl"]["lower_bound"]) == (3.5, False)
    assert (scores["add"]["mean"], scores["add"]["lower_bound"]) == (1.5, True)
    assert scores["arl"]["dependence_range"] == [3.5, 3.5]
    assert scores["mtbfa"]["mean"] == 11 / 2
    assert scores["detected_within"] == 0.5
    assert (scores["false_alarms"], scores["detections"], scores["misses"]) == (2, 1, 1)
    assert scores["kinds"]["leak"]["mean"] == 1.5
    assert scores["noisiest"] == [{"stream": "PUMP", "false_alarms": 2, "watched": 11}]
    assert scores["missed"] == [{"stream": "PUMP", "at": 13, "kind": "leak"}]
    assert document["groups"]["north"]["detectors"]["high"]["arl"] == scores["arl"]
    assert (document["unit"], document["samples"], document["ended"]) == ("samples", 16, 1)


def test_no_data_is_null():
    questions = Questions(min_arl=10, deadline=5, tau=0.2)
    document = as_json(km.Monitor(charts(3)).snapshot(), questions)
    (scores,) = document["detectors"].values()
    assert [scores[key]["mean"] for key in ("arl", "add", "mtbfa")] == [None] * 3
    assert (scores["false_alarms"], scores["arl"]["floor"]) == (0, None)
    assert document["recommendation"]["name"] is None


def test_no_false_alarm_gives_only_lower_limits():
    monitor = km.Monitor(charts(3))
    monitor.update_many("pump", np.zeros(1000))
    (scores,) = as_json(monitor.snapshot())["detectors"].values()
    assert scores["mtbfa"] == {"mean": None, "ci": [pytest.approx(1000 / math.log(40)), None]}
    assert scores["arl"]["lower_bound"]
    assert scores["arl"]["floor"] > 0
    assert scores["arl"]["ceiling"] is None


def test_recent_pending_and_a_fleet_target_on_the_time_clock():
    monitor = watched(timed=True, window="5h", label_delay="10m")
    recent = monitor.snapshot(recent=True)
    document = as_json(monitor.snapshot(), Questions("10m", fleet=True), recent)
    name = "Threshold(threshold=3)"
    assert document["recommendation"]["name"] == name
    assert document["recommendation"]["min_arl"] == 600 * 10
    assert document["pending"] == 600 * 10
    lately = document["recent"]["detectors"][name]
    assert lately["arl"]["mean"] == recent[name].arl.mean
    assert 0 < lately["false_alarms"] < document["detectors"][name]["false_alarms"]


@pytest.mark.parametrize("convention", ["kmstream", "paper"])
def test_offline_scores(convention):
    scores = km.score([3, None, 7, 9], [None, None, 5, 8], [10, 6, 10, 10], convention)
    document = as_json({"mine": scores}, Questions(deadline=1, tau=0.3))
    assert document["detectors"]["mine"]["add"]["mean"] == 1.5
    assert "samples" not in document


def test_bootstrap_results_stand_under_their_estimates():
    monitor, name = watched(charts(3)), "Threshold(threshold=3)"
    arl, add = (bootstrap(*runs, resamples=64) for runs in monitor.runs(name))
    scores = as_json(monitor.snapshot(), bootstrap={name: (arl, add)})["detectors"][name]
    assert scores["arl"]["bootstrap"]["ci"] == list(arl.ci)
    assert scores["add"]["bootstrap"]["mean"] == add.mean


@pytest.mark.parametrize("warm_up", [0, 100])
def test_the_ceiling_holds_where_the_interval_of_a_lower_bound_does_not(warm_up):
    rng, truth, covered = np.random.default_rng(0), 1000, 0
    for _ in range(200):
        lengths = rng.integers(30, 300, 150)
        alarms = warm_up + rng.geometric(1 / (truth - warm_up), 150) - 1
        scores = km.score(np.where(alarms < lengths, alarms, -1), np.full(150, -1), lengths)
        floor, ceiling = scores.arl_floor, scores.arl_ceiling
        covered += floor < truth < ceiling
        assert not scores.arl.tail or scores.arl.ci[1] < truth
    assert covered >= 186


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"min_arl": "30d"}, "min_arl: .*time clock"),
        ({"min_arl": 0}, "above 0"),
        ({"max_add": "soon"}, "max_add: cannot read"),
        ({"deadline": -1}, "deadline"),
        ({"fleet": True}, "needs min_arl"),
        ({"tau": math.nan}, "tau"),
    ],
)
def test_a_bad_question_is_named(asked, cause):
    with pytest.raises(ValueError, match=cause):
        Questions(**asked).in_unit("samples")


def test_the_advice_is_in_the_json():
    monitor = by_hand()
    document = as_json(monitor.snapshot(), Questions(min_arl=3, deadline=2))
    scores, pick = document["detectors"]["high"], document["recommendation"]
    assert (scores["undetected"]["mean"], scores["undetected"]["horizon"]) == (1.5, 2)
    assert scores["beats_chance"] is False
    assert (pick["name"], pick["candidate"]) == (None, "high")
    assert (pick["status"], document["shortlist"]) == ({"high": "ARL unproven"}, ["high"])


def test_a_group_that_misses_the_target_has_its_own_pick():
    pick = as_json(uneven().snapshot(), Questions(min_arl=100))["recommendation"]
    assert pick["name"] == "Threshold(threshold=3)"
    assert {group: choice["name"] for group, choice in pick["groups"].items()} == {
        "loud": "Threshold(threshold=4)"
    }
