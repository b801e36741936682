import numpy as np
import pandas as pd
import pytest

import kmstream as km


def test_the_published_wisdm_results(shared):
    alarms = pd.read_csv(shared / "expected/wisdm_alarms.csv").groupby(["detector", "threshold"])
    published = pd.read_csv(shared / "expected/wisdm_published.csv")
    assert len(published) == 20
    for detector, threshold, *wanted in published.itertuples(index=False):
        rows = alarms.get_group((detector, threshold))
        scores = km.score(rows.alarm, rows.change, rows.length, convention="paper")
        means = [scores.arl.mean, scores.add.mean, scores.lb_arl, scores.naive_arl, scores.lb_add]
        np.testing.assert_allclose(np.array(means, float), wanted, rtol=0, atol=1e-9)


def test_the_conventions_differ_on_an_alarm_at_the_change():
    ours, paper = (km.score([2], [2], [3], convention=name) for name in ("kmstream", "paper"))
    assert (ours.false_alarms, ours.add.mean) == (0, 0)
    assert (paper.false_alarms, paper.add.mean) == (1, None)


@pytest.mark.parametrize("none", [None, np.nan, np.inf, -1])
def test_every_spelling_of_none(none):
    scores = km.score([4, none, 1], [none, none, 3], 10)
    assert (scores.lb_arl, scores.naive_arl, scores.arl.mean) == pytest.approx((5, 3.5, 17 / 3))


def test_no_sequences_give_no_estimates():
    for convention in "kmstream", "paper":
        scores = km.score([], [], [], convention=convention)
        assert (scores.arl.mean, scores.add.mean, scores.lb_arl, scores.pfa) == (None,) * 4


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([1, 9], [-1, -1], [5, 9]), "sequence 1 .* below the length"),
        (([1.5], [-1], [5]), "an alarm must be an index"),
        (([1], [-2], [5]), "a change must be an index"),
        (([1], [1], [None]), "a length must be"),
        (([1, 2], [1], [5, 5]), "not 2, 1, 2"),
    ],
)
def test_a_bad_sequence_is_named(columns, message):
    with pytest.raises(ValueError, match=message):
        km.score(*columns)
