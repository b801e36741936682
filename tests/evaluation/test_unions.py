"""The search picks a union where faults are of two kinds, and only there."""

import numpy as np
import pandas as pd
import pytest

import kmstream as km
from kmstream.detectors import CUSUM, AnyOf
from kmstream.evaluation.family import Family
from kmstream.evaluation.solving import Solution
from kmstream.evaluation.unions import winning_union
from tests.evaluation.test_deployment import check

TARGET = 1000


def pumps(kinds, seed=0, streams=6, length=6000):
    """A leak lowers the flow a little, and a jam freezes the reading of the heat."""
    rng, frames = np.random.default_rng(seed), {}
    for stream in range(streams):
        frame = pd.DataFrame(rng.normal(size=(length, 2)), columns=["flow", "heat"])
        frame["fault"] = False
        for number, earliest in enumerate(range(700, length - 400, 700)):
            start = earliest + rng.integers(300)
            rows = slice(start, start + 60)
            if kinds[(number + stream) % len(kinds)] == "leak":
                frame.loc[rows, "flow"] -= 1.2
            else:
                frame.loc[rows, "heat"] = frame.heat[start]
            frame.loc[rows, "fault"] = True
        frames[f"pump{stream}"] = frame
    return frames


def evaluate(frames, detectors=None):
    return km.evaluate(frames, detectors, value=["flow", "heat"], label="fault", min_arl=TARGET)


@pytest.fixture(scope="module")
def found():
    return evaluate(pumps(["leak", "jam"]))


def test_two_kinds_get_a_union_that_keeps_the_target_on_another_fleet(found):
    assert type(found.detector) is AnyOf
    assert found.recommendation.name == found.search.name
    jams, leaks = sorted(found.search.name.split(" || "), key=lambda name: "Stuck" not in name)
    assert jams.startswith("heat: Stuck")
    assert leaks.startswith("flow: ")
    scores = evaluate(pumps(["leak", "jam"], seed=1), {"pick": found.detector}).snapshot["pick"]
    assert scores.mtbfa.mean > TARGET
    assert scores.detections > 0.9 * len(scores.delays)


def test_a_saved_union_raises_the_same_alarms_in_the_daemon(found, tmp_path):
    rows = [
        (name, value, None)
        for name, frame in pumps(["leak", "jam"]).items()
        for value in frame[["flow", "heat"]].to_dict("records")
    ]
    check(found, tmp_path / "pumps.toml", rows)


@pytest.mark.parametrize("kind", ["leak", "jam"])
def test_one_kind_gets_a_single_detector(kind):
    assert type(evaluate(pumps([kind])).detector) is not AnyOf


def is_union_picked(waits, together=1, lost=0):
    """Each row has one family's waits. Once it is run, a union misses its first `lost` faults."""

    def solution(family, waits):
        return Solution(family, 4, waits.mean(), waits, 0, (2, 4), 0, {})

    def solve(family):
        waits = np.min([member.waits for member in family.detector], axis=0)
        waits[:lost] = 1
        return solution(family, waits)

    singles = [solution(Family("", (), CUSUM(), None), np.array(row, float)) for row in waits]
    best = min(singles, key=lambda single: single.loss)
    return winning_union(best, singles, solve, together) is not None


def test_a_union_must_win_when_it_is_run_as_well():
    assert not is_union_picked(np.tile([[0, 1], [1, 0]], 12), lost=10)


def test_a_few_faults_or_many_at_once_are_too_little_evidence():
    assert is_union_picked(np.tile([[0, 1], [1, 0]], 12))
    assert not is_union_picked(np.tile([[0, 1], [1, 0]], 3))
    assert not is_union_picked(np.tile([[0, 1], [1, 0]], 12), together=6)


def test_three_faults_are_never_enough():
    for waits in np.random.default_rng(0).uniform(0, 0.3, (100, 3)):
        assert not is_union_picked([[0, 0, 0, 0, 1, 1, 1], [1, 1, 1, 1, *waits]])


def test_a_single_detector_wins_a_near_tie_however_sure_it_is():
    assert not is_union_picked(np.tile([[0.5, 0.55], [0.55, 0.5]], 500))


def test_the_more_pairs_are_tried_the_more_a_union_must_gain():
    """Each of the others catches six faults that the first misses."""
    faults = np.arange(20)
    first, rng = faults >= 8, np.random.default_rng(0)
    others = [~np.isin(faults, rng.choice(faults[first], 6, replace=False)) for _ in range(150)]
    assert is_union_picked([first, others[0]])
    assert not is_union_picked([first, *others])
