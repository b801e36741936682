import math
import re
import socket
import subprocess
import threading
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest

import kmstream as km
from kmstream.monitor import tracker_of
from tests.export.fleets import by_hand, charts, uneven, watched
from tests.servers import prometheus, wait_for

THREE = "Threshold(threshold=3)"
ASKED = {"min_arl": 100, "max_add": 5, "deadline": 120, "tau": 0.3}


def series(source, **questions):
    """{(name, *label values): value}, with a check that no series comes twice."""
    collector = km.Collector(source, **questions)
    collector.collect()
    for thread in threading.enumerate():
        if thread.name == "kmstream-review":
            thread.join()
    samples = [s for family in collector.collect() for s in family.samples]
    scraped = {(s.name, *s.labels.values()): s.value for s in samples}
    assert len(scraped) == len(samples)
    assert all(map(math.isfinite, scraped.values()))
    return scraped


def test_a_case_worked_by_hand():
    scraped = series(by_hand(kind="leak", group="north"), deadline=1, max_add=7, min_arl=50)
    expected = {
        ("kmstream_arl_samples", "high"): 3.5,
        ("kmstream_arl_horizon_samples", "high"): 4,
        ("kmstream_arl_tail_ratio", "high"): 0,
        ("kmstream_mtbfa_samples", "high"): 5.5,
        ("kmstream_add_samples", "high"): 1.5,
        ("kmstream_add_tail_ratio", "high"): 0.5,
        ("kmstream_false_alarms", "high"): 2,
        ("kmstream_censored_runs", "high"): 2,
        ("kmstream_misses", "high"): 1,
        ("kmstream_detected_within_deadline_ratio", "high"): 0.5,
        ("kmstream_recommended", "high"): 0,
        ("kmstream_group_arl_samples", "high", "north"): 3.5,
        ("kmstream_group_kind_add_samples", "high", "north", "leak"): 1.5,
        ("kmstream_samples_total",): 16,
        ("kmstream_arl_target_samples",): 50,
        ("kmstream_add_target_samples",): 7,
    }
    assert {key: scraped[key] for key in expected} == expected
    curve = {
        scraped["kmstream_clean_age_samples", "high", point]: level
        for (name, *labels), level in scraped.items()
        if name == "kmstream_clean_survival_ratio"
        for point in labels[1:]
    }
    assert curve == {0: 1, 1: 1, 2: 0.75, 3: 0.75, 4: 0}
    assert not any("pump" in key for key in scraped)


def test_with_no_data_counts_are_zero_and_estimates_absent():
    scraped = series(km.Monitor(charts(3)))
    assert set(scraped.values()) == {0}
    assert scraped["kmstream_false_alarms", THREE] == scraped["kmstream_samples_total",] == 0
    assert not any(re.search("_arl|add|mtbfa|ratio", name) for name, *_ in scraped)


def test_a_late_label_lowers_a_gauge():
    monitor = km.Monitor(charts(3))
    monitor.update_many("pump", [0, 0, 9])
    assert series(monitor)["kmstream_false_alarms", THREE] == 1
    monitor.mark_change("pump", at=1)
    assert series(monitor)["kmstream_false_alarms", THREE] == 0
    counters = {
        family.name for family in km.Collector(monitor).collect() if family.type == "counter"
    }
    assert not any(re.search("alarms|runs|detections|misses", name) for name in counters)


def test_series_do_not_grow_with_streams_or_time():
    small, large = (watched(charts(2), streams=n, ticks=60 * n, window=2000) for n in (10, 40))
    assert series(small, **ASKED).keys() == series(large, **ASKED).keys()


def test_a_wrapped_detector():
    detector = km.Monitored(km.Threshold(abs, threshold=3), window=100)
    for x in [0, 0, 9, None]:
        detector.update(x)
    scraped = series(detector)
    assert scraped["kmstream_arl_samples", "Threshold"] == 3
    assert scraped["kmstream_recent_arl_samples", "Threshold"] == 3
    assert scraped["kmstream_missing_samples_total",] == 1


def test_a_second_collector_is_refused():
    registry = CollectorRegistry()
    registry.register(km.Collector(by_hand()))
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(km.Collector(by_hand()))


@pytest.mark.parametrize("timed", [False, True])
def test_promtool_accepts_every_metric(program, timed):
    detectors = charts(2, 3, 9) | {'a "b"\\\n': km.Threshold(abs, threshold=2.5)}
    monitor = watched(detectors, timed=timed, window=9000, label_delay=120)
    registry = CollectorRegistry()
    registry.register(km.Collector(monitor, **ASKED))
    text = generate_latest(registry)
    check = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True
    )
    assert check.returncode == 0, check.stderr
    assert (b"kmstream_arl_seconds{" in text, b"kmstream_arl_samples{" in text) == (
        timed,
        not timed,
    )


def test_scrapes_while_streams_come_and_go():
    monitor, done = km.Monitor(charts(1), window=500), threading.Event()

    def churn():
        for stream in range(10**9):
            monitor.update_many(stream, [0, 2, 0])
            monitor.end(stream - 20)
            if done.is_set():
                return

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        wait_for(lambda: monitor.snapshot().samples)
        scrapes = [series(monitor) for _ in range(30)]
    finally:
        done.set()
        thread.join()
    assert scrapes[0]["kmstream_samples_total",] < scrapes[-1]["kmstream_samples_total",]
    for scraped in scrapes:
        false = scraped["kmstream_false_alarms", "Threshold(threshold=1)"]
        assert 3 * false == scraped["kmstream_samples_total",]


def test_the_endpoint_is_on_loopback_and_closes():
    with km.serve_metrics(by_hand(), port=0) as endpoint:
        assert endpoint._server.server_address[0] == "127.0.0.1"
        text = httpx.get(f"http://127.0.0.1:{endpoint.port}/metrics", trust_env=False).text
    assert 'kmstream_arl_samples{detector="high"} 3.5' in text
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", endpoint.port))


def test_a_real_prometheus_follows_a_running_monitor(program, tmp_path, free_port):
    monitor = watched(timed=True, window="10h")
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    block = page.split("```promql")[1].split("```")[0]
    noisy, slow, recommended = (line for line in block.splitlines() if line.startswith("kmstream"))
    with (
        km.serve_metrics(monitor, port=0, min_arl="2h", max_add="20m") as endpoint,
        prometheus(
            program("prometheus"), tmp_path, free_port(), [f"127.0.0.1:{endpoint.port}"]
        ) as server,
    ):

        def arl():
            return [
                value for _, value in server.query(f'kmstream_arl_seconds{{detector="{THREE}"}}')
            ]

        def matches(query):
            return [labels["detector"] for labels, _ in server.query(query)]

        before = wait_for(arl)
        assert before == [monitor.snapshot()[THREE].arl.mean]
        assert matches(noisy) == ["Threshold(threshold=2)"]
        assert matches(slow) == ["Threshold(threshold=9)"]
        assert matches(recommended) == [THREE]
        monitor.update_many("new", np.full(5, 4.0), tracker_of(monitor).position(0) + np.arange(5))
        wait_for(lambda: arl() != before)
        assert arl() == [monitor.snapshot()[THREE].arl.mean]


def test_the_advice_is_in_the_metrics():
    scraped = series(by_hand(), min_arl=3, deadline=2)
    names = "undetected_samples", "undetected_horizon_samples", "beats_chance", "candidate"
    assert [scraped[f"kmstream_{name}", "high"] for name in names] == [1.5, 2, 0, 1]
    picks = {
        key[1:]: flag for key, flag in series(uneven(), min_arl=100).items() if "mended" in key[0]
    }
    assert {key for key, flag in picks.items() if flag} == {
        (THREE,),
        ("Threshold(threshold=4)", "loud"),
    }
