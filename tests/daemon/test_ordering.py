"""Samples that come out of order, with a wrong time or with none."""

import json
import logging
import random
import time

import pytest

from kmstream import Monitor
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import decode_message
from kmstream.daemon.store import writer
from kmstream.daemon.store.state import LATENESS
from kmstream.monitor import tracker_of
from tests.daemon.test_state import HIGH, commit, opened, post, samples
from tests.servers import wait_for

TIMED = {"monitor__clock": "time", "monitor__max_gap": 60}
YEAR = 365 * 86400


def at(*times, stream="a", start=0):
    """Every seventh second has an alarm."""
    return [{"stream": stream, "value": 5 * (t % 7 == 0), "time": start + t} for t in times]


def in_order(events):
    monitor = Monitor(HIGH, clock="time", max_gap=60)
    for event in sorted(events, key=lambda event: event["time"]):
        monitor.update(event["stream"], event["value"], event["time"])
        if "label" in event:
            monitor.mark_change(event["stream"], event["time"])
    return monitor.snapshot()


@pytest.mark.parametrize("broker", [False, True], ids=["request", "poll"])
def test_rows_that_come_together_are_put_in_order(configure, broker):
    events = at(*range(100)) + at(*range(50, 150), stream="b")
    events[60]["label"] = "change"
    random.Random(1).shuffle(events)
    with opened(configure(**TIMED)) as folder:
        if broker:
            messages = [decode_message(json.dumps(event).encode(), "") for event in events]
            outcome = commit(folder, Delivery.of_messages("mqtt", messages, timed=True))
        else:
            outcome = post(folder, *events)
        assert (outcome.events, outcome.dropped) == (200, {})
        assert folder.state.monitor.snapshot() == in_order(events)


def test_no_sample_is_sorted_past_its_streams_end(configure):
    with opened(configure(**TIMED)) as folder:
        outcome = post(folder, *at(101, 100), {"stream": "a", "end": True}, *at(2, 1))
        assert (outcome.events, outcome.dropped) == (5, {})
        assert folder.state.tracker.position("a") == 2


def test_what_is_too_old_is_named_in_the_answer_and_the_log(serving, caplog):
    start = int(time.time()) - 1000
    with serving(HIGH, **TIMED) as client, caplog.at_level(logging.WARNING):
        client.send_events(*at(*range(10, 20), start=start))
        late = at(20, 3, 4, start=start)
        answer = client.send_events(*late, key="k").json()
        assert (answer["events"], answer["dropped"]) == (1, 2)
        assert answer["cause"].startswith("line 2: a: the sample at")
        assert "17 s older" in answer["cause"]
        again = client.send_events(*late, key="k").json()
        assert (again["events"], again["dropped"], again["repeated"]) == (1, 2, True)
        assert client.health("dropped_samples_total", source="http", reason="late") == 2
    assert "http: dropped 2 samples; a: the sample at" in caplog.text


def test_a_time_in_the_future_costs_that_sample(serving):
    events = at(*range(20), start=int(time.time()) - 1000)
    wrong = events[10] | {"time": events[10]["time"] + YEAR, "label": "change"}
    with serving(HIGH, **TIMED) as client:
        answer = client.send_events(*events[:10], wrong, *events[11:]).json()
        assert (answer["events"], answer["dropped"]) == (19, 1)
        assert answer["cause"].startswith("line 11: a: the time")
        assert client.snapshot()["high"] == in_order(events[:10] + events[11:])["high"]
        assert client.send_events(wrong).status_code == 400


def test_a_dropped_samples_label_is_dropped_with_it(configure):
    with opened(configure(**TIMED)) as folder:
        post(folder, *at(*range(30)))
        assert post(folder, at(3)[0] | {"label": "change"}).dropped == {0: "late"}
        assert folder.state.monitor.timeline("a").labels == []


def test_samples_with_no_time_are_spread_since_the_last_or_dropped(configure):
    untimed = [{"stream": "a", "value": 5}] * 4  # they arrive at 10,000
    with opened(configure(**TIMED)) as folder:
        assert post(folder, *untimed).dropped == dict.fromkeys(range(3), "untimed")
        post(folder, {"stream": "a", "end": True}, *at(9960))
        assert not post(folder, *untimed).dropped
        alarms = folder.state.monitor.timeline("a").alarms["high"]
        assert alarms.tolist() == [9970, 9980, 9990, 10_000]


def test_a_step_of_the_hosts_clock_is_believed_only_once_it_has_lasted(monkeypatch):
    class Host:
        elapsed, offset = 0.0, 1000.0

        def monotonic(self):
            return self.elapsed

        def time(self):
            return self.elapsed + self.offset

    monkeypatch.setattr(writer, "time", host := Host())
    clock, seen = writer.ArrivalClock(), []
    for host.elapsed, host.offset in [(1, YEAR), (2, 1000), (3, 5000), (300, 5000), (400, 5000)]:
        seen.append(clock.now())
    assert seen == [1001, 1002, 1003, 1300, 5400]


def test_a_wrong_time_that_is_not_in_the_future_is_found_out_by_the_next(serving, caplog):
    events = at(*range(20), start=int(time.time()) - 2 * YEAR)
    with serving(HIGH, **TIMED) as client:
        client.send_events(*events[:10], events[10] | {"time": events[10]["time"] + YEAR})
        assert client.send_events(*events[11:]).json() == {"events": 9, "repeated": False}
        assert client.snapshot()["high"] == in_order(events[:10] + events[11:])["high"]
        assert client.health("dropped_samples_total", source="http", reason="ahead") == 1
    assert "a: the time of its last sample was ahead" in caplog.text


def let_go(folder, now):
    folder.write(due := [Delivery(LATENESS, now)])
    return folder.state.apply_entry(due)[0]


@pytest.mark.parametrize("seed", range(3))
def test_samples_wait_for_those_that_are_late_even_through_restarts(configure, seed):
    rng, config = random.Random(seed), configure(lateness=10, **TIMED)
    events = at(*range(60)) + at(*range(30, 90), stream="b")
    for event in rng.sample(events, 4):
        event["label"] = "change"
    sent = sorted(events, key=lambda event: event["time"] + rng.uniform(0, 10))
    for start in range(0, len(sent), 40):
        with opened(config) as folder:
            for first in range(start, start + 40, 4):
                outcome = post(folder, *sent[first : first + 4])
                assert (outcome.events, outcome.dropped) == (4, {})
    with opened(config) as folder:
        assert 0 < sum(map(len, folder.state.waiting.held.values())) <= 20
        let_go(folder, time.time() + 10**9)
        assert folder.state.monitor.snapshot() == in_order(events)


@pytest.mark.slow
def test_two_requests_in_swapped_order_are_both_taken_in_time(serving):
    events = at(*range(2000), start=int(time.time()) - 5000)
    events = [event | {"time": events[0]["time"] + n / 1000} for n, event in enumerate(events)]
    with serving(HIGH, lateness=2.5, **TIMED) as client:
        for half in events[1000:], events[:1000]:
            assert client.send_events(*half).json() == {"events": 1000, "repeated": False}
        wait_for(lambda: client.snapshot().samples == 2000)
        assert client.snapshot() == in_order(events)
        assert client.send_events(events[0]).json()["dropped"] == 1


def test_a_refused_request_leaves_nothing_waiting_and_those_that_wait_take_room(configure):
    with opened(configure(lateness=10, limits__streams=1, **TIMED)) as folder:
        assert post(folder, *at(1), {"stream": "a", "alarm": "none", "at": 1}).refusals
        assert (folder.state.waiting.held, folder.state.monitor.streams()) == ({}, [])
        post(folder, *at(2, 1))
        assert post(folder, *at(1, stream="b")).refusals[0].reason == "limit"
        post(folder, {"stream": "a", "end": True})
        assert folder.state.monitor.snapshot().samples == 2


def test_one_wrong_time_lets_no_more_than_its_streams_waiting_samples_go(configure):
    with opened(configure(lateness=10, **TIMED)) as folder:
        for times in range(20), [5000], range(21, 40), [50]:
            assert not post(folder, *at(*times)).dropped
        let_go(folder, 10_020)
        assert not post(folder, *at(51, 52)).dropped
        let_go(folder, 10_020)
        snapshot = folder.state.monitor.snapshot()
        assert (snapshot.samples, snapshot.dropped) == (42, 1)


def test_lateness_needs_the_time_clock(configure):
    with pytest.raises(ValueError, match="lateness"):
        configure(lateness=5)


def test_an_idle_stream_goes_on_where_it_was(serving):
    with serving(HIGH, idle=0.1) as client:
        client.send_events({"stream": "a", "group": "north"}, *samples(0, 0, 5, 0))
        wait_for(lambda: client.snapshot().ended)
    with serving(HIGH) as client:
        late = {"stream": "a", "incident": {"start": 1, "end": 3}}
        assert client.send_events(*samples(0, 5, 0, 5), late).status_code == 200
        assert tracker_of(client.daemon.monitor).position("a") == 8
        scores = client.snapshot().groups["north"]["high"]
        assert (scores.false_alarms, scores.detections) == (2, 1)


def test_what_is_too_old_for_an_idle_stream_does_not_wait(serving):
    with serving(HIGH, **TIMED, idle=0.1, lateness=0.5) as client:
        client.send_events(*at(1000, 1001))
        wait_for(lambda: client.snapshot().ended)
        answer = client.send_events(*at(1, 2, 3)).json()
        assert (answer["events"], answer["dropped"]) == (0, 3)


def test_a_mistyped_stream_is_still_unknown_when_it_has_gone_idle(serving):
    with serving(HIGH, idle=0.1) as client:
        for start in 5, 50:
            answer = client.send_events({"stream": "pump7", "incident": {"start": start}}).json()
            assert "pump7" in answer["unknown_streams"]
            wait_for(lambda: "pump7" not in client.daemon.monitor)
