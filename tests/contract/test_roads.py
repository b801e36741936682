"""The same samples and incidents give a detector the same alarms and scores by every road.

KMSTREAM_SCENARIOS=200 tries that many scenarios in place of the usual twelve.
"""

import os

import pytest

from tests.contract import roads
from tests.contract.answers import check, forgets, found_scores, right_scores
from tests.contract.scenarios import STREAMS, Scenario, scenario_of

SEEDS = range(int(os.environ.get("KMSTREAM_SCENARIOS", 12)))


SHARING, QUICK_SHARING = (0, 1, 3, 4, 5, 7, 8, 10, *SEEDS[12:]), (0, 5)


def journey(road, seed, shares, is_quick):
    marks = [] if is_quick else [pytest.mark.slow]
    if road is roads.spark_shard:
        marks.append(pytest.mark.newest)
    name = f"{road.__name__}-{seed}-shared" if shares else f"{road.__name__}-{seed}"
    return pytest.param(road, seed, shares, marks=marks, id=name)


JOURNEYS = [
    journey(road, seed, False, seed in quick)
    for road, (takes, quick, _) in roads.ROADS.items()
    for seed in SEEDS
    if takes(scenario_of(seed))
]
JOURNEYS += [
    journey(road, seed, True, seed in quick and seed in QUICK_SHARING)
    for road, (takes, quick, shares) in roads.ROADS.items()
    for seed in SHARING
    if shares and takes(scenario_of(seed))
]


@pytest.mark.parametrize(("road", "seed", "shares"), JOURNEYS)
def test_a_road_gives_the_right_alarms_and_scores(road, seed, shares, tmp_path):
    scenario = scenario_of(seed, shares=True) if shares else scenario_of(seed)
    check(scenario, road(scenario, tmp_path))


@pytest.mark.parametrize("seed", [6, 9])
def test_late_labels_do_the_same_to_forgotten_alarms_alone_or_beside_others(seed):
    """The oracle cannot say what these scores are, as it forgets nothing."""
    scenario = scenario_of(seed)
    beside = roads.unbroken(scenario, scenario.detectors, roads.in_columns).snapshot
    noisy = [name for name in scenario.sampling if forgets(scenario, name, "pump-a")]
    assert "noisy" in noisy
    assert not scenario.is_prompt
    for name in noisy:
        alone = roads.alone(scenario, name)
        assert found_scores(alone.snapshot, name) == found_scores(beside, name), name


@pytest.mark.slow
@pytest.mark.parametrize("seed", [5, 8])
def test_a_skip_after_each_start_does_the_same_by_every_road(seed, tmp_path):
    """The oracle has no way to give a detector samples that are not watched."""
    scenario = Scenario(seed)
    scenario.rules["skip"] = 4 * scenario.period
    right = roads.unbroken(scenario, scenario.detectors, roads.one_by_one).snapshot
    assert found_scores(right, "chart 0") != right_scores(scenario_of(seed), "chart 0")
    for road in roads.evaluate_files, roads.daemon_and_its_state, roads.backfill:
        (folder := tmp_path / road.__name__).mkdir()
        for arrival in road(scenario, folder):
            for name in arrival.names:
                found = found_scores(arrival.snapshot, name)
                assert found == found_scores(right, name), (road.__name__, name)


def test_the_scenarios_give_every_detector_something_to_get_wrong():
    """Each has false alarms, detections and misses, and most stay within a small `history`."""
    outcomes, quiet = {}, set()
    for scenario in map(scenario_of, range(12)):
        for name in scenario.detectors:
            runs = [key for key in right_scores(scenario, name) if isinstance(key, tuple)]
            found = {(kind == "clean", is_alarm) for _, kind, _, is_alarm in runs}
            outcomes.setdefault(name, set()).update(found)
            if scenario.is_forgetful and not any(forgets(scenario, name, s) for s in STREAMS):
                quiet.add(name)
    assert [name for name, found in outcomes.items() if len(found) < 4] == []
    assert len(quiet) > len(outcomes) / 2
