"""Every output names a silent sensor, as text."""

import json
from html import escape

import numpy as np
from prometheus_client import CollectorRegistry

import kmstream as km
from kmstream.advice import Questions
from kmstream.detectors.readings import Readings
from kmstream.export import report
from kmstream.export.json import to_json
from tests.export.fleets import MARKUP, START, results_of, with_a_dead_sensor
from tests.export.test_terminal import printed


def test_the_terminal_names_the_sensor_its_stream_and_its_last_reading():
    snapshot = with_a_dead_sensor("flow\x1b[2J", timed=True).snapshot()
    text = printed(snapshot, Questions("3h"), full=False)
    (row,) = [line for line in text.splitlines() if "pump" in line]
    assert row.split() == ["flow\\x1b[2J", "2.08", "d", "1", "pump", "2023-11-17T00:12:20Z"]
    assert "flow\\x1b[2J" in repr(snapshot)
    assert "\x1b" not in text + repr(snapshot)


def test_the_json():
    document = json.loads(
        json.dumps(to_json(results_of(with_a_dead_sensor(timed=True).snapshot())))
    )
    longest = [{"stream": "pump", "since": START + 2999 * 60}]
    assert document["silent"] == {"flow": {"duration": 2990 * 60, "streams": 1, "longest": longest}}
    assert document["silent_sensors"] == 1
    assert document["detectors"]["quick"]["blind"] == 2990 / 5999


def test_names_stay_text_in_html():
    snapshot = with_a_dead_sensor(MARKUP, stream=MARKUP).snapshot()
    results = results_of(snapshot, Questions(200))
    for html in report.report(results), report.notebook_html(results), snapshot._repr_html_():
        assert escape(MARKUP) in html
        assert "<img src=x" not in html


def test_the_metrics_name_at_most_100_sensors_and_count_the_rest():
    monitor = km.Monitor({"first": km.detectors.Column("s0") | km.detectors.Limit(high=5)})
    values = np.zeros((100, 301))
    values[20:90, :150] = values[80:, 150:300] = np.nan
    monitor.update_many("pump", Readings([f"s{number}" for number in range(301)], values))
    registry = CollectorRegistry()
    registry.register(km.Collector(monitor))
    value = registry.get_sample_value
    assert value("kmstream_silent_sensors") == 150
    assert value("kmstream_blind_ratio", {"detector": "first"}) == 0.6
    assert value("kmstream_sensor_silent_samples", {"sensor": "s150"}) == 10
    families = {family.name: family.samples for family in registry.collect()}
    assert [sample.value for sample in families["kmstream_sensor_silent_streams"]] == [1] * 100
