"""A detector with no readings raises no false alarm, and that must not pass for a merit."""

import pytest

import kmstream as km
from kmstream.advice import Questions, Standings, challenge
from kmstream.advice.pick import check_holdout
from tests.export.fleets import with_a_dead_sensor

# Silence begins ten samples after the last reading, so these are 1,200 and 1,201 blind of 6,000.
A_FIFTH, OVER_A_FIFTH = 4790, 4789


def test_a_fifth_of_the_time_is_allowed():
    snapshot = with_a_dead_sensor(dead_from=A_FIFTH).snapshot()
    assert snapshot["quick"].blind == 0.2
    assert km.recommend(snapshot, 200).name == "quick"
    assert challenge(snapshot, "slow", 200).better == "quick"
    assert check_holdout("quick", "the rest", snapshot["quick"], 200, 5).promise == "kept"


def test_more_is_not_and_the_reasons_name_the_sensor():
    snapshot = with_a_dead_sensor(dead_from=OVER_A_FIFTH).snapshot()
    recommendation, outcome = km.recommend(snapshot, 200), challenge(snapshot, "slow", 200)
    holdout = check_holdout("quick", "the rest", snapshot["quick"], 200, 5)
    assert (recommendation.name, recommendation.status["quick"]) == ("slow", "blind")
    assert (outcome.better, holdout.promise) == (None, "in doubt")
    for reason in recommendation.reason, outcome.reason, holdout.reason:
        assert "flow" in reason
    assert Standings(snapshot).focus == "slow"


@pytest.mark.parametrize("group", [None, "north"])
def test_it_is_no_candidate_either_and_in_no_group(group):
    monitor = with_a_dead_sensor()
    monitor.assign("pump", "north")
    standings = Standings(monitor.snapshot(), Questions(min_arl=10**6), group)
    assert (standings.ranked, standings.candidate) == (["slow"], "slow")
