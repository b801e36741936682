from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmstream as km
from kmstream.monitor import Batch, Edit, HistoryError, tracker_of
from tests.oracle import LOUD, QUIET, Case, Level, Loud, counted, expected, mark

START = 1_700_000_000


def timed(**rules):
    return km.Monitor({"d": Loud()}, **{"clock": "time", "max_gap": 10} | rules)


def feed(monitor, times, alarms=(), missing=(), stream="s"):
    for time in times:
        x = None if time in missing else LOUD if time in alarms else QUIET
        monitor.update(stream, x, time=START + time)


def runs(monitor, recent=False):
    return counted(monitor.snapshot(recent)["d"])


def test_durations_are_seconds_between_samples():
    monitor = timed()
    feed(monitor, [0, 2, 5, 6, 9.5, 12], alarms=[5, 12])
    monitor.mark_change("s", at=START + 8)
    assert runs(monitor) == ({(5, True): 1, (3, False): 1}, {(4, True): 1})


def test_an_outage_adds_nothing_but_a_gap_of_exactly_max_gap_does():
    monitor = timed()
    feed(monitor, [0, 10, 5000, 5003], alarms=[5003])
    assert runs(monitor) == ({(13, True): 1}, {})


def test_a_change_in_an_outage_is_timed_from_the_next_sample():
    monitor = timed()
    feed(monitor, [0, 4, 100, 101], alarms=[4, 101])
    monitor.mark_change("s", at=START + 50)
    assert runs(monitor) == ({(4, True): 1}, {(1, True): 1})


def test_a_dead_sensor_does_not_improve_the_arl():
    monitor = timed()
    feed(monitor, range(100), alarms=[99], missing=range(3, 99))
    assert runs(monitor) == ({(2, True): 1}, {})
    assert monitor.snapshot().missing == 96


def test_empty_rows_between_readings_cost_nothing():
    monitor = timed()
    feed(monitor, range(51), alarms=[20, 50], missing=[time for time in range(51) if time % 5])
    monitor.mark_change("s", at=START + 41)
    assert runs(monitor) == ({(20, True): 1, (21, False): 1}, {(9, True): 1})


def test_a_label_that_comes_with_an_empty_sample_keeps_its_time():
    monitor = timed()
    own = Edit("change", "s", after=2, own=True)
    monitor.apply(Batch("s", [QUIET, None, LOUD], START + np.array([0, 3, 7]), edits=[own]))
    monitor.mark_recovery("s")
    feed(monitor, [9, 12], missing=[9])
    assert runs(monitor) == ({(3, False): 2}, {(4, True): 1})


def test_a_fault_in_an_outage_is_missed_but_not_one_outside_the_streams_life():
    monitor = timed()
    monitor.mark_incident("s", START + 30, START + 40)
    feed(monitor, [0, 5, 100, 105])
    monitor.snapshot()
    for start in -20, 50, 200:
        monitor.mark_incident("s", START + start, START + start + 10)
    monitor.end("s")
    assert runs(monitor)[1] == {(0, False): 2}
    assert [miss.at - START for miss in monitor.missed("d")] == [30, 50]
    assert not monitor.trace("d").changes.early.any()


def test_a_misdated_reading_gives_back_the_empty_rows_that_it_covered():
    times, values = START + np.array([0, 1, 9, 2, 50]), [QUIET, None, QUIET, None, QUIET]
    one_by_one, at_once = timed(), timed()
    at_once.update_many("s", values, times)
    for x, time in zip(values, times, strict=True):
        one_by_one.update("s", x, time)
    assert one_by_one.snapshot() == at_once.snapshot()
    assert runs(at_once) == ({(0, False): 1}, {})


def test_equal_times_keep_every_alarm_and_older_samples_are_dropped():
    monitor = timed()
    times = START + np.array([0, 3, 3, 3, 2, 5])
    alarms = monitor.update_many("s", [QUIET, LOUD, QUIET, LOUD, LOUD, LOUD], times)
    assert alarms.index.tolist() == [1, 3, 5]
    assert alarms.at.tolist() == times[[1, 3, 5]].tolist()
    assert monitor.update("s", LOUD, time=START + 4) == ()
    assert runs(monitor) == ({(3, True): 1, (0, True): 1, (2, True): 1}, {})
    assert (monitor.snapshot().samples, monitor.snapshot().dropped) == (5, 2)


def test_a_miss_is_not_at_risk_at_the_time_of_its_recovery():
    monitor = timed()
    feed(monitor, range(20))
    monitor.mark_change("s", at=START + 4)
    monitor.mark_recovery("s", at=START + 10)
    assert runs(monitor)[1] == {(5.999, False): 1}


def test_a_label_without_a_time_is_at_the_next_sample():
    monitor = timed()
    feed(monitor, [0, 1])
    monitor.mark_change("s")
    feed(monitor, [7, 9], alarms=[9])
    assert runs(monitor) == ({(7, False): 1}, {(2, True): 1})


def test_long_durations_are_rounded_so_that_the_risk_set_is_bounded():
    rng = np.random.default_rng(0)
    gaps = rng.uniform(1000, 2000, 50_000)
    monitor = timed(max_gap="1h")
    monitor.update_many("s", np.full(len(gaps), LOUD), START + np.cumsum(gaps))
    scores = monitor.snapshot()["d"]
    assert len(scores.clean.counts.durations) <= 1002
    assert scores.arl.mean == pytest.approx(gaps[1:].sum() / len(gaps), rel=1e-5)


def test_every_spelling_of_a_time_is_the_same_time():
    moment = datetime(2024, 3, 31, 1, 30, 0, 250_000, tzinfo=UTC)
    zoned = moment.astimezone(timezone(timedelta(hours=2)))
    naive = moment.replace(tzinfo=None)
    for time in [
        moment,
        zoned,
        naive,
        moment.timestamp(),
        np.datetime64(naive),
        pd.Timestamp(zoned),
    ]:
        for times in [time], pd.Series([time]), np.array([time]):
            monitor = timed()
            monitor.update_many("many", [QUIET], times)
            monitor.update("one", QUIET, time=time)
            assert (
                tracker_of(monitor).position("one")
                == tracker_of(monitor).position("many")
                == moment.timestamp()
            )


@pytest.mark.parametrize("time", [None, "2024-01-01", float("nan"), START * 1000, pd.NaT, True])
def test_a_bad_time_is_refused_whole(time):
    monitor = timed()
    with pytest.raises((TypeError, ValueError), match="time"):
        monitor.update("s", QUIET, time=time)
    with pytest.raises((TypeError, ValueError), match="time"):
        monitor.update_many("s", [QUIET, QUIET], np.array([START, time], object))
    assert monitor.streams() == []


def test_a_late_label_finds_its_stream_when_the_name_was_used_again():
    monitor = timed(history=2)
    for day in range(4):
        feed(monitor, [100 * day, 100 * day + 1, 100 * day + 5], alarms=[100 * day + 5])
        if day < 3:
            monitor.end("s")
    monitor.mark_change("s", at=START + 102)
    monitor.mark_many("s", START + np.array([203, 304]))
    assert runs(monitor)[1] == {(3, True): 1, (2, True): 1, (1, True): 1}
    with pytest.raises(HistoryError, match="history=2"):
        monitor.mark_change("s", at=START + 2)


def test_an_early_label_past_the_end_goes_to_the_next_stream_of_the_name():
    monitor = timed()
    feed(monitor, [0, 1])
    monitor.mark_change("s", at=START + 12)
    monitor.end("s")
    feed(monitor, [10, 13], alarms=[13])
    assert runs(monitor) == ({(1, False): 1, (2, False): 1}, {(1, True): 1})


def test_a_label_without_a_time_is_at_the_start_of_the_next_span():
    monitor = km.Monitor({"d": km.External()}, clock="time", max_gap=1)
    monitor.mark_change("s")
    monitor.record("s", {"d": [START + 15]}, watched=(START + 10, START + 20))
    assert runs(monitor) == ({}, {(5, True): 1})


def test_a_label_between_equal_times_can_be_withdrawn():
    monitor = timed()
    feed(monitor, [0, 3])
    monitor.mark_change("s")
    feed(monitor, [3, 5])
    monitor.unmark("s", at=START + 3)
    assert runs(monitor) == ({(5, False): 1}, {})


def test_label_delay_releases_a_quiet_stream_as_others_move_time_on():
    monitor = timed(label_delay="1m")
    feed(monitor, [0, 5, 8], alarms=[5], stream="a")
    monitor.end("a")
    snapshot = monitor.snapshot()
    assert (counted(snapshot["d"]), snapshot.pending, snapshot["d"].pending_alarms) == (
        ({}, {}),
        8,
        1,
    )
    feed(monitor, [66], stream="b")
    assert runs(monitor) == ({(5, True): 1, (1, False): 1}, {})
    monitor.advance(START + 68)
    assert runs(monitor) == ({(5, True): 1, (3, False): 1}, {})


def test_the_window_forgets_by_time_and_takes_late_labels():
    monitor = timed(window=120)
    feed(monitor, range(0, 300, 5), alarms=[50, 250])
    # START is a multiple of the 10 s step, so the window opens at 180, when the run is 130 s old.
    assert runs(monitor, recent=True) == ({(130, False): -1, (200, True): 1, (45, False): 1}, {})
    monitor.mark_change("s", at=START + 170)
    assert runs(monitor, recent=True) == ({}, {(9.999, False): -1, (80, True): 1})


def test_alarms_from_a_log_with_no_samples():
    monitor = km.Monitor({"plc": km.External()}, clock="time", max_gap=1)
    day = timedelta(days=1)
    monday = datetime(2026, 1, 5)
    monitor.record("s", {"plc": [monday + day]}, watched=(monday, monday + 2 * day))
    monitor.record("s", {"plc": [monday + 8 * day]}, watched=(monday + 7 * day, monday + 9 * day))
    assert counted(monitor.snapshot()["plc"])[0] == {
        (86400, True): 1,
        (172800, True): 1,
        (86400, False): 1,
    }
    with pytest.raises(ValueError, match="outside what was watched"):
        monitor.record("s", {"plc": [monday + 4 * day]})
    with pytest.raises(ValueError, match="in order"):
        monitor.record("s", {}, watched=(monday + 3 * day, monday + 4 * day))


STEPS = st.tuples(st.sampled_from([1, 2, 3, 5]), st.sampled_from([QUIET, QUIET, LOUD, np.nan]))
LABELS = st.lists(st.tuples(st.integers(0, 25), st.booleans()), max_size=4)


@given(
    st.lists(STEPS, min_size=8, max_size=12),
    LABELS,
    st.sampled_from(["fault", "shift"]),
    st.sampled_from([0, 2]),
    st.booleans(),
)
def test_irregular_times_agree_with_the_oracle_on_a_fine_grid(steps, labels, changes, lead, levels):
    # The oracle's samples are hundredths of a second. Its extra ones, at the start of each span
    # and at a recovery, vanish when both sides are rounded to whole seconds.
    times, values = np.cumsum([gap for gap, _ in steps]), np.array([x for _, x in steps])
    present, alarmed = ~np.isnan(values), values == LOUD
    watched = {100 * int(time) for time in times[present]}
    outages = set()
    for before, time in pairwise(times[present]):
        (watched if time - before <= 3 else outages).update(range(100 * before + 1, 100 * time))
    length = 100 * int(times[-1]) + 1
    up = set(100 * times[alarmed])
    for time in times[alarmed] if levels else []:  # the flag stays up until the next sample
        up |= set(range(100 * time, 100 * min(times[present & (times > time)], default=10**2)))
    case = Case(
        length,
        up,
        {100 * at for at, change in labels if change},
        {100 * at for at, change in labels if not change},
        set(range(length)) - watched,
        outages=outages,
    )
    detector = Level() if levels else Loud()
    monitor = km.Monitor({"d": detector}, clock="time", max_gap=3, changes=changes, lead=lead)
    monitor.update_many("s", values, START + times)
    monitor.snapshot()
    for at, change in labels:
        mark(monitor, "s", START + at, change)

    def rounded(table, scale):
        return Counter((round(d / scale), e) for (d, e), n in table.items() for _ in range(n))

    wanted = expected([case], changes=changes, lead=100 * lead, levels=levels)
    for ours, theirs in zip(runs(monitor), wanted, strict=True):
        assert rounded(ours, 1) == rounded(theirs, 100)
