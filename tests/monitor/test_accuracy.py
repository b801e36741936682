"""Quick versions of the studies in benchmarks/accuracy_live.py."""

import pytest

from benchmarks import accuracy_live as live

pytestmark = pytest.mark.slow  # They simulate whole fleets.


def test_recent_estimates_follow_rising_noise():
    rows = dict(live.rising(50, 1200, 30))
    for row in rows.values():
        assert abs(row["recent bias"]) < 0.03
        assert abs(row["recent mtbfa bias"]) < 0.03
        assert row["coverage"] > 0.85
    assert rows[1.3]["lifetime bias"] > 0.5


def test_label_delay_removes_the_bias_of_late_labels():
    assert live.late_labels(None, 5)["mtbfa bias"] < -0.15
    held_back = live.late_labels(300, 5)
    assert all(abs(bias) < 0.04 for bias in held_back.values())


def test_the_share_detected_by_a_deadline_allows_for_streams_that_end():
    study = live.deadline(10, 20_000)
    assert study["estimate"] == pytest.approx(study["truth"], abs=0.01)
    assert study["plain share"] < study["truth"] - 0.1


@pytest.mark.parametrize("fleet", live.CHOICES)
def test_the_pick_meets_the_target(fleet):
    study = live.choice(*live.CHOICES[fleet], trials=40)
    assert study["pick meets the target"] >= 0.95
    assert study["picks one"] >= 0.9
