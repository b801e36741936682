"""Live alerts, from a real Prometheus and a real Alertmanager on loopback."""

import json
import math
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.daemon.web import ingest
from tests.daemon.conftest import DaemonClient
from tests.servers import Client, answering, prometheus, reply, running, wait_for, with_history

EXAMPLE = Path(__file__).parents[2] / "examples" / "live_alerts"
STEPS = 960  # of 15 s
PAGES = [(10 + 50 * n, 12 + 50 * n + 2 * (n % 5)) for n in range(19)]  # first and last step


@pytest.fixture
def example(tmp_path):
    @contextmanager
    def start(url, state="state", **keys):
        given = {"listen": "127.0.0.1:0", "state": str(tmp_path / state), "prometheus.url": url}
        given |= {f"prometheus.{key}": value for key, value in keys.items()}
        config = load(EXAMPLE / "kmstream.toml", given)
        with Daemon(config) as daemon, DaemonClient(daemon.url) as client:
            client.daemon = daemon
            yield client

    return start


@pytest.fixture(scope="module")
def history(program, free_port, tmp_path_factory):
    """Pump a pages 19 times, b never, and c from before its start. Pump d has an outage."""
    first = (int(time.time()) - 5 * 3600) // 60 * 60
    outage = range(400, 500)
    watched = {"a": range(STEPS), "b": range(STEPS), "c": range(100, STEPS)}
    watched["d"] = [step for step in range(STEPS) if step not in outage]
    firing = {"a": PAGES, "c": [(50, 199)], "d": [(410, 420), (490, 509)], "ghost": [(30, 31)]}
    samples = [
        (f'pump_temperature_celsius{{pump="{pump}"}}', 60, first + 15 * step)
        for pump, steps in watched.items()
        for step in steps
    ]
    alerts = [("PumpHot", pump, spells) for pump, spells in firing.items()]
    for rule, pump, spells in [*alerts, ("Other", "b", [(5, 6)])]:
        labels = f'alertname="{rule}",alertstate="firing",pump="{pump}",severity="page"'
        steps = [step for start, last in spells for step in range(start, last + 1)]
        samples += [(f"ALERTS{{{labels}}}", 1, first + 15 * step + 2) for step in steps]
    folder, flags = tmp_path_factory.mktemp("server"), ["--query.lookback-delta=14500ms"]
    with with_history(program, folder, free_port(), samples, flags=flags) as server:
        yield server.url, first


def alarms_of(client, pump):
    alarms = client.daemon.monitor.trace("PumpHot", f'{{pump="{pump}"}}').alarms
    return list(zip(alarms.at.tolist(), alarms.cleared.tolist(), strict=True))


def notification(status, start, end, **labels):
    starts, ends = (datetime.fromtimestamp(at, UTC).isoformat() for at in (start, end))
    alert = {"status": status, "labels": {"alertname": "PumpHot"} | labels}
    return {"alerts": [alert | {"startsAt": starts, "endsAt": ends}]}


def caught_up(client):
    def is_done():
        lag = client.health("source_lag_seconds", source="prometheus")
        return lag == 0 and client.health("source_connected", source="prometheus")

    wait_for(is_done)


def test_each_page_counts_once_and_quiet_series_are_watched(history, example, caplog):
    url, first = history
    keys = {"step": "15s", "backfill": "6h"}
    with example(url, **keys, delay=time.time() - first - 15 * 112) as client:  # during a page
        caught_up(client)
    with example(url, **keys) as client:
        caught_up(client)
        alarms = {pump: alarms_of(client, pump) for pump in "abcd"}
        snapshot = client.snapshot()
        assert not any(key.startswith("alarm") for key in client.daemon._writer.marks("prometheus"))

    def at(step, seconds=2):
        return first + 15 * step + seconds

    assert alarms["a"] == [(at(start), at(last + 1)) for start, last in PAGES]
    assert (alarms["b"], alarms["c"]) == ([], [(at(100, 0), at(200))])
    assert alarms["d"] == [(at(500, 0), at(510))]
    scores, stood = (
        snapshot["PumpHot"],
        sum(cleared - raised for pairs in alarms.values() for raised, cleared in pairs),
    )
    watched = 15 * (4 * (STEPS - 1) - 100 - 101)
    assert (scores.false_alarms, snapshot.watched) == (21, pytest.approx(watched))
    assert scores.time_in_alarm == pytest.approx(stood / watched, rel=0.02)
    assert 'PumpHot fired while {pump="d"} had no samples' in caplog.text
    assert 'PumpHot fired for {pump="ghost"}, which is no series' in caplog.text
    assert "the alert Other is not in `external`" in caplog.text


def test_alerts_that_lack_the_querys_labels_are_gaps(history, example, caplog):
    query = 'label_replace(pump_temperature_celsius, "site", "north", "", "")'
    with example(history[0], query=query, step="15s", backfill="6h") as client:
        caught_up(client)
        assert client.health("source_gaps_total", source="prometheus") >= 19
    assert "each series may have only labels that its alerts have too" in caplog.text


def test_notifications_may_come_late_twice_and_out_of_order(history, example):
    url, first = history

    def notice(status, start, end=0):
        return notification(status, first + start, first + end, pump="b")

    def run(until, *bodies):
        keys = {"alerts": "webhook", "step": "15s", "delay": time.time() - first - until}
        with example(url, **keys) as client:
            caught_up(client)
            statuses = [client.post("/v1/alertmanager", json=body).status_code for body in bodies]
            return statuses, alarms_of(client, "b")

    early = notice("resolved", 7000, 7060), notice("firing", 7000), notice("firing", 7000)
    assert run(20, *early, {"alerts": [{}]}) == ([200, 200, 200, 400], [])
    assert run(1000, notice("resolved", 100, 130)) == ([200], [])
    assert run(9000)[1] == [(first + 100, first + 130), (first + 7000, first + 7060)]


@pytest.mark.parametrize("late", [False, True], ids=["before the samples", "after them"])
@pytest.mark.parametrize("apart", [0, 5])
def test_alerts_at_once_are_an_alarm_each_until_the_last_ends(history, example, late, apart):
    url, first = history
    alerts = {"x": (2000, 2300), "y": (2000 + apart, 2100), "z": (2000 + 2 * apart, 2200)}

    def run(until, *statuses):
        keys = {"alerts": "webhook", "step": "15s", "delay": time.time() - first - until}
        with example(url, **keys) as client:
            caught_up(client)
            for status in statuses:
                for fan, span in alerts.items():
                    body = notification(status, *(first + at for at in span), pump="b", fan=fan)
                    client.post("/v1/alertmanager", json=body).raise_for_status()
            return alarms_of(client, "b"), client.snapshot()["PumpHot"].false_alarms

    run(20)
    run(3000 if late else 1000, "firing", "firing", "resolved")
    run(4000, "firing", "resolved")
    alarms, false_alarms = run(5000)
    assert false_alarms == 1  # the time under a standing alarm is not clean
    starts = [first + start for start, _ in alerts.values()]
    assert [raised for raised, _ in alarms] == pytest.approx(starts, abs=0.003)
    assert alarms[-1][1] == first + 2300


def test_alerts_that_fire_before_their_series_starts_are_an_alarm_each(history, example):
    url, first = history
    for until in 20, 1400, 1510, 2000:  # pump c starts at 1500
        keys = {"alerts": "webhook", "step": "15s", "delay": time.time() - first - until}
        with example(url, **keys) as client:
            caught_up(client)
            for fan in "xy" if until == 1400 else "":
                body = notification("firing", first + 1390, first, pump="c", fan=fan)
                client.post("/v1/alertmanager", json=body).raise_for_status()
            alarms = [at - first for at, _ in alarms_of(client, "c")] if until > 1500 else []
    assert alarms == pytest.approx([1500, 1500], abs=0.002)


def test_what_may_pass_later_gets_a_status_that_alertmanager_retries(history, example, monkeypatch):
    url, first = history
    body = notification("firing", first, first, pump="b")

    def slowly():
        yield b"{"
        time.sleep(1)

    with example(url, alerts="webhook", step="15s", delay=time.time() - first - 20) as client:
        caught_up(client)
        client.daemon._writer.queued_bytes = 2**40
        assert client.post("/v1/alertmanager", json=body).status_code == 503
        assert client.send_events({"stream": "a", "value": 0}).status_code == 429
        client.daemon._writer.queued_bytes = 0
        assert client.post("/v1/alertmanager", json=body).status_code == 200
        monkeypatch.setattr(ingest, "BODY_SECONDS", 0.1)
        assert client.post("/v1/alertmanager", content=slowly()).status_code == 503


@pytest.fixture
def alertmanager(program, free_port, tmp_path):
    @contextmanager
    def start(port, daemon):
        text = (EXAMPLE / "alertmanager.yml").read_text()
        settings = yaml.safe_load(text.replace("http://localhost:9750", daemon))
        settings["route"] |= {"group_wait": "0s", "group_interval": "1s", "repeat_interval": "1s"}
        (tmp_path / "alertmanager.yml").write_text(json.dumps(settings))
        command = [program("prometheus-alertmanager"), f"--web.listen-address=127.0.0.1:{port}"]
        command += [f"--config.file={tmp_path / 'alertmanager.yml'}", "--cluster.listen-address="]
        command += [f"--storage.path={tmp_path / 'alertmanager'}"]
        with running(command, port, tmp_path / "log"), Client(f"http://127.0.0.1:{port}") as client:
            yield client

    return start


@pytest.mark.slow
def test_the_example_scores_alerts_as_they_fire(
    example, alertmanager, program, free_port, tmp_path
):
    heat, port = dict.fromkeys("abc", 60), free_port()

    def metrics(request):
        lines = (f'pump_temperature_celsius{{pump="{k}"}} {v}\n' for k, v in heat.items())
        reply(request, "".join(lines).encode(), content_type="text/plain")

    config = {"rule_files": [str(EXAMPLE / "rules.yml")]}
    config["alerting"] = {
        "alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}]
    }
    keys, binary = {"step": "1s", "delay": "2s"}, program("prometheus")
    with (
        answering(metrics) as pumps,
        prometheus(binary, tmp_path, free_port(), [pumps[7:]], config=config) as server,
        example(server.url, "series", **keys) as polling,
        example(server.url, "webhook", **keys, alerts="webhook") as notified,
        alertmanager(port, notified.daemon.url) as manager,
    ):
        both = polling, notified

        def standing(pump):
            return [sum(map(math.isnan, dict(alarms_of(client, pump)).values())) for client in both]

        def turn(pump, hot):
            heat[pump] = 70 if hot else 60
            wait_for(lambda: standing(pump) == [hot, hot])

        wait_for(lambda: all(client.snapshot().streams == 3 for client in both))
        began = time.time()
        heat["b"] = 70
        turn("a", True)
        turn("b", True)
        # After a silence, Alertmanager sends nothing more of this alert, not even its end.
        now = datetime.now(UTC)
        silence = {"matchers": [{"name": "pump", "value": "b", "isRegex": False}]}
        silence |= {"startsAt": now.isoformat(), "endsAt": (now + timedelta(hours=1)).isoformat()}
        silence |= {"createdBy": "test", "comment": "known"}
        manager.post("/api/v2/silences", json=silence).raise_for_status()
        heat["b"] = 60
        turn("a", False)
        turn("b", False)
        for client in both:
            incident = {"stream": '{pump="b"}', "start": began, "end": now.timestamp()}
            client.post("/v1/incidents", json=incident).raise_for_status()
            scores = client.snapshot()["PumpHot"]
            assert (scores.false_alarms, scores.detections, scores.misses) == (1, 1, 0)
            assert client.health("source_gaps_total", source="prometheus") == 0
        assert alarms_of(polling, "a")[0] == pytest.approx(alarms_of(notified, "a")[0], abs=1)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"external": []}, "name the alerts in external"),
        ({"monitor.clock": "sample", "monitor.max_gap": None}, 'monitor.clock = "time"'),
        ({"prometheus.alerts": "webhook", "prometheus.backfill": "1d"}, "backfill"),
        ({"prometheus.step": "10m"}, "max_gap"),
    ],
)
def test_settings_that_could_score_nothing_are_refused(keys, cause):
    with pytest.raises(ValueError, match=cause):
        load(EXAMPLE / "kmstream.toml", keys)
