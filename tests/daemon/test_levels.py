"""Alarms that stand, in the daemon as in the library."""

import json

import numpy as np
import pytest

import kmstream as km
from kmstream.detectors import parse_specs
from tests.daemon.test_kafka import cluster  # noqa: F401
from tests.daemon.test_mqtt import broker, connected  # noqa: F401
from tests.daemon.test_state import opened, post, samples
from tests.servers import wait_for

SPECS = ["Limit:high=1:deadband=0.5:on_delay=0,2:off_delay=3", "Rate | Limit:high=2"]
PAGES = [("raised", 3), ("raised", 3), ("cleared", 8), (None, 12), ("raised", 15)]


@pytest.mark.parametrize("clock", [{}, {"clock": "time", "max_gap": 5}])
def test_levels_carry_over_restarts_and_merge(configure, tmp_path, clock):
    rules, detectors = clock | {"lead": 6, "skip": 10}, parse_specs(SPECS)
    keys = {f"monitor__{key}": value for key, value in rules.items()}
    expected, rng, snapshots = km.Monitor(detectors, **rules), np.random.default_rng(3), []
    for stream in "ab":
        values, config = rng.normal(size=200), configure(state=str(tmp_path / stream), **keys)
        incident = {"stream": stream, "incident": {"start": 105, "end": 130}}
        values[100:130] += 3
        expected.update_many(stream, values, np.arange(200) if clock else None)
        expected.mark_incident(stream, 105, 130)
        for start in range(0, 200, 40):
            with opened(config, detectors) as folder:
                times = range(start, start + 40)
                post(folder, *({"stream": stream, "value": values[t], "time": t} for t in times))
        with opened(config, detectors) as folder:
            post(folder, incident)
            snapshots.append(km.Snapshot.loads(folder.state.monitor.snapshot().dumps()))
    assert snapshots[0] + snapshots[1] == expected.snapshot()
    assert all(scores.time_in_alarm for scores in expected.snapshot().values())
    assert any(scores.early for scores in expected.snapshot().values())


def pages():
    events = [{"stream": "a", "alarm": "pager", "at": at, "state": state} for state, at in PAGES]
    return [json.dumps(event) for event in [{"stream": "a", "watched": [0, 20]}, *events]]


def check_pages(client):
    expected = km.Monitor({"pager": km.External()})
    expected.record("a", {"pager": [(3, 8), 12, (15, None)]}, watched=(0, 20))
    wait_for(lambda: client.snapshot()["pager"].false_alarms == 3)
    assert client.snapshot() == expected.snapshot()
    assert client.snapshot()["pager"].time_in_alarm == 9 / 20  # samples 4 to 8, and 16 to 19
    alarms = client.get("/v1/alarms").json()["alarms"]
    assert sorted(alarm["at"] for alarm in alarms) == [3, 12, 15]


def test_outside_alarms_clear_over_http(serving):
    with serving(detectors=[], external="pager") as client:
        client.post("/v1/events", content="\n".join(pages()))
        assert client.send_events({"stream": "a", "value": 1, "state": "raised"}).status_code == 400
    with serving(detectors=[], external="pager") as client:
        check_pages(client)


@pytest.mark.slow
def test_outside_alarms_clear_over_mqtt(serving, broker):  # noqa: F811
    broker()
    with serving(detectors=[], external="pager", **broker.keys) as client:
        connected(client)
        with broker.publisher() as publish:
            for page in pages():
                publish("plant/a", page)
        check_pages(client)


@pytest.mark.slow
def test_outside_alarms_clear_over_kafka(serving, cluster):  # noqa: F811
    cluster(*(("a", page) for page in pages()))
    with serving(detectors=[], external="pager", **cluster.keys) as client:
        check_pages(client)


def test_a_parameter_that_is_changed_back_brings_its_history_back_with_no_sample_kept(configure):
    for threshold, alarms in (3, 2), (6, 1), (3, 4), (6, 2):
        with opened(
            configure(samples__age=0), {"high": km.detectors.Limit(high=threshold)}
        ) as state:
            post(state, *samples(0, 5, 0, 7, 0))
            assert state.state.monitor.snapshot()["high"].false_alarms == alarms


def test_serve_takes_the_specs_that_evaluate_takes(serving, tmp_path, monkeypatch):
    (tmp_path / "own_chart.py").write_text("from tests.oracle import Loud as Chart")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")  # so that the path is put back
    specs = ["PageHinkley", "river.drift.PageHinkley", "own_chart.Chart", "PageHinkley"]
    (tmp_path / "a.csv").write_text("x\n0\n1\n")
    with serving(detectors=specs) as client:
        served = list(client.snapshot())
    assert len(served) == 3
    assert served == list(km.evaluate("a.csv", specs, value="x").snapshot)


@pytest.mark.slow
def test_serve_has_flags_for_lead_skip_and_lateness(spawn):
    client = spawn("--clock=time", "--max-gap=1m", "--lead=20s", "--skip=5", "--lateness=0.1")
    client.send_events(*({"stream": "a", "value": 0, "time": 9 - n} for n in range(3)))
    wait_for(lambda: client.snapshot().samples == 3)
    assert (client.snapshot().settings.lead, client.snapshot().settings.skip) == (20, 5)
