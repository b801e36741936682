import numpy as np
import pytest

import kmstream as km
from benchmarks import advice_history as study
from benchmarks.advice import autocorrelated, bursty, white
from kmstream.advice import hints
from kmstream.detectors import EWMA

STARTS = [1000 * number + 7 * number**2 for number in range(1, 11)]


def paged(alarms, streams=1, starts=STARTS, **settings):
    monitor = km.Monitor({"pager": km.External()}, **settings)
    for stream in range(streams):
        monitor.record(stream, {"pager": alarms}, watched=(0, starts[-1] + 1000))
        for at in starts:
            monitor.mark_change(stream, at)
            monitor.mark_recovery(stream, at + 100)
    return monitor.snapshot()["pager"]


@pytest.mark.parametrize(
    ("clock", "layout"),
    [({}, {}), ({}, {"streams": 10, "starts": [1000]}), ({"clock": "time", "max_gap": "1d"}, {})],
)
def test_pages_before_their_incidents_ask_for_a_lead(clock, layout):
    pages = [at - 20 for at in layout.get("starts", STARTS)]
    (hint,) = hints(paged(pages, **layout, **clock))
    assert (hint.setting, hint.alarms, hint.length) == ("lead", 10, 21 if clock else 20)
    mended = paged(pages, lead=hint.length, **layout, **clock)
    assert (mended.false_alarms, mended.detections) == (0, 10)
    assert not hints(mended)


def test_both_kinds_among_false_alarms_that_are_false():
    early, late = ([at + way * (3 + i) for i, at in enumerate(STARTS)] for way in (-1, 1))
    alarms = early + [at + 100 for at in late] + [at + 300 + 40 * i for i, at in enumerate(STARTS)]
    lead, settle = hints(paged(alarms))
    assert (lead.length, settle.length, lead.alarms, settle.alarms) == (12, 13, 10, 10)
    assert "10 of the 30 false alarms came within 13 samples after a" in settle.reason
    assert paged(alarms, lead=12, settle=13).false_alarms == 10
    assert [hint.length for hint in hints(paged(alarms, lead=4, settle=4))] == [12, 13]


def test_an_alarm_that_stands_into_its_incident():
    (hint,) = hints(paged([(at - 30, at + 50) for at in STARTS]))
    assert (hint.setting, hint.length) == ("lead", 30)


def test_one_burst_is_no_crowd():
    assert not hints(paged(range(STARTS[3] - 50, STARTS[3])))


@pytest.mark.parametrize("signal", [white, autocorrelated, bursty])
def test_no_hint_from_unrelated_labels(signal):
    assert study.false_hints(km.Threshold(abs, 3), signal, 20)["hints"] == 0


@pytest.mark.parametrize("warmup", [320, 480, 990])
def test_no_hint_from_a_timer(warmup):
    timer = EWMA(threshold=1e-6, warmup=warmup)
    assert study.false_hints(timer, white, 1, starts=(1000, 1000))["hints"] == 0


def test_on_skab_the_flow_takes_time_to_return(valve):
    monitor = km.Monitor({"cusum": km.detectors.CUSUM(threshold=20)})
    for name, table in valve.items():
        monitor.update_many(name, table["Volume Flow RateRMS"].to_numpy())
        start, stop = np.flatnonzero(np.diff(table["anomaly"])) + 1
        monitor.mark_change(name, start)
        monitor.mark_recovery(name, stop)
    (hint,) = hints(monitor.snapshot()["cusum"])
    assert hint.setting == "settle"
    assert hint.alarms > monitor.snapshot()["cusum"].false_alarms / 3


def test_pages_before_fifty_labels_that_begin_together_are_one_labels_worth():
    timed = {"clock": "time", "max_gap": "1d"}
    assert not hints(paged([980], streams=50, starts=[1000], **timed))
    (hint,) = hints(paged([at - 20 for at in STARTS], streams=50, **timed))
    assert (hint.setting, hint.alarms) == ("lead", 500)


@pytest.mark.parametrize(("starts", "settings"), [(STARTS, ["lead", "settle"]), (STARTS[:1], [])])
@pytest.mark.parametrize("pages", [1, 5])
def test_a_shared_incident_is_one_label_whichever_of_its_streams_page(starts, settings, pages):
    monitor, pods = km.Monitor({"pager": km.External()}), list(range(5))
    for pod in pods:
        own = [at for number, at in enumerate(starts) if (number - pod) % 5 < pages]
        alarms = sorted(at + offset for at in own for offset in (-5, 103))
        monitor.record(pod, {"pager": alarms}, watched=(0, 12_000))
    for at in starts:
        monitor.mark_incident(pods, at, at + 100)
    assert [hint.setting for hint in hints(monitor.snapshot()["pager"])] == settings
