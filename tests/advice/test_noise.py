import numpy as np
import pytest

import kmstream as km
from kmstream.advice.noise import noise

START, HOUR, DAY = 1_700_000_000, 3600, 86_400


def paged(counts, lengths):
    """Each stream is watched for its length, and pages its count of times."""
    monitor = km.Monitor({"pager": km.External()})
    for stream, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        pages = np.linspace(1, length - 1, count).astype(int).tolist()
        monitor.record(f"pump-{stream}", {"pager": pages}, watched=(0, int(length)))
    return noise(monitor.snapshot()["pager"])


def test_the_few_streams_that_flood_are_named_with_the_worst_first():
    found = paged([1, 300, 0, 2, 400, 1, 3, 0, 0], [10_000] * 9)
    assert list(found.few.items()) == [("pump-4", 400), ("pump-1", 300)]
    assert (found.false_alarms, found.streams, found.daily) == (707, 9, None)


def test_a_stream_with_a_stray_alarm_is_not_named_beside_them():
    counts = [20, 19, 12, 2, 1, 1] + [0] * 18
    assert list(paged(counts, [10_000] * 4 + [300] + [10_000] * 19).few.values()) == [20, 19, 12]


def test_one_of_two_streams_can_be_named():
    assert paged([203, 1], [10_000] * 2).few == {"pump-0": 203}


@pytest.mark.parametrize(
    ("counts", "lengths"),
    [
        ([200, 2, 3, 1, 2, 2], [100_000] + [1000] * 5),  # It was only watched for longer.
        ([3, 0, 0, 0, 1, 0], [1000] * 6),  # That may be chance.
        ([130, 100, 100, 90, 100, 80], [10_000] * 6),
        ([50], [1000]),
        ([0, 0], [1000] * 2),
    ],
)
def test_false_alarms_that_are_spread_name_no_stream(counts, lengths):
    assert paged(counts, lengths).few == {}


def test_streams_that_are_alike_are_hardly_ever_named():
    rng, named = np.random.default_rng(0), 0
    for _ in range(100):
        lengths = 100 + rng.lognormal(7, 1.5, rng.integers(2, 12))
        named += bool(paged(rng.poisson(lengths / rng.choice([300, 5000])), lengths).few)
    assert named <= 2


def test_the_total_goes_by_the_wall_clock():
    """Three pods run at a time, each for six hours with one page. They run on only two days."""
    monitor = km.Monitor({"pager": km.External()}, clock="time", max_gap="1h")
    for born in START + np.add.outer([0, 365 * DAY], np.arange(0, DAY, 6 * HOUR)).ravel():
        for replica in range(3):
            life = born, born + 6 * HOUR
            monitor.record(f"{born}-{replica}", {"pager": [born + 60]}, watched=life)
    found = noise(monitor.snapshot()["pager"])
    assert (found.daily, found.at_once) == pytest.approx((12, 3), rel=1e-3)
    assert found.few == {}
