import time
from contextlib import ExitStack
from dataclasses import asdict
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import yaml

import kmstream as km
from kmstream.advice import load
from kmstream.advice.standings import Questions
from kmstream.daemon import Config, Daemon, Rules, Targets
from kmstream.daemon.config import Prometheus
from kmstream.export import results
from tests.deploy.viewer import DEPLOY
from tests.export.fleets import uneven
from tests.servers import prometheus, wait_for

# Names with every character that means something in a regex, and one that those would also match.
ODD = r"a|b [1+2]* {3}? ^$ \d"
GROUPS = "north (1.5)", "north (1x5)"
DETECTORS = {
    **{
        f"CUSUM(threshold={threshold})": km.detectors.CUSUM(0, 1, threshold=threshold)
        for threshold in (1.5, 4.5)
    },
    "CUSUM(threshold=4x5)": km.detectors.CUSUM(0, 1, threshold=25),
    "noisy": km.Threshold(abs, threshold=1.5),
    ODD: km.Threshold(abs, threshold=3.9),
}


def fleet(timed, grouped):
    """Twelve streams with two faults each, some missing samples, and one out of order."""
    rng = np.random.default_rng(6)
    for stream in range(12):
        values, step = rng.normal(size=900), 30 if timed else 1
        if grouped:
            yield {"stream": stream, "group": GROUPS[stream % 2]}
        for at, kind in [(200 + 10 * stream, "leak"), (600 + 5 * stream, "clog")]:
            values[at : at + 20] += 2
            yield {"stream": stream, "label": "change", "at": at * step, "kind": kind}
            yield {"stream": stream, "label": "recovery", "at": (at + 20) * step}
        for index, value in [*enumerate(values.tolist()), (0, 0.0)]:
            value = None if index % 100 == 99 else value
            yield {"stream": stream, "value": value} | ({"time": index * step} if timed else {})
    yield {"stream": 0, "end": True}


def replay(monitor, events):
    for event in events:
        match event:
            case {"group": group}:
                monitor.assign(event["stream"], group)
            case {"label": "change"}:
                monitor.mark_change(event["stream"], event["at"], event["kind"])
            case {"label": "recovery"}:
                monitor.mark_recovery(event["stream"], event["at"])
            case {"value": value}:
                monitor.update(event["stream"], value, event.get("time"))
            case {"end": True}:
                monitor.end(event["stream"])


def failing(x):
    return 1 / x


@pytest.fixture(scope="module")
def live(program, free_port, tmp_path_factory):
    """A Prometheus in `.server` that scrapes daemons and embedded collectors, and holds the alert
    rules without their waits. `.sites` has each one's monitor, questions and instance."""
    binary, folder, port = program("prometheus"), tmp_path_factory.mktemp("live"), free_port()
    rules = yaml.safe_load((DEPLOY / "prometheus" / "rules.yml").read_text())
    for rule in rules["groups"][0]["rules"]:
        rule.pop("for", None)
    (folder / "rules.yml").write_text(yaml.safe_dump(rules))

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.delenv("KMSTREAM_TOKEN", raising=False)
        patch.setattr(results, "_REST", 0)
        patch.setattr(results, "_LEAST_REST", 3)

        def daemon(name, **config):
            config = Config(listen="127.0.0.1:0", state=folder / name, **config)
            server = stack.enter_context(Daemon(config, DETECTORS))
            instance = server.url.removeprefix("http://")
            return SimpleNamespace(
                monitor=server.monitor, questions=server.questions, instance=instance, daemon=server
            )

        def embedded(monitor, **asked):
            questions = Questions(**asked).in_unit(monitor.settings.unit)
            server = stack.enter_context(km.serve_metrics(monitor, port=0, **asdict(questions)))
            instance = f"127.0.0.1:{server.port}"
            return SimpleNamespace(monitor=monitor, questions=questions, instance=instance)

        sites = {
            "samples": daemon(
                "samples",
                monitor=Rules(window=6000, label_delay=30),
                targets=Targets(min_arl=80, max_add=5, in_use="noisy"),
                prometheus=Prometheus(url=f"http://127.0.0.1:{port}", query="nothing", step=1),
            ),
            "seconds": daemon("seconds", monitor=Rules(clock="time", max_gap="5m")),
            "uneven": embedded(uneven(), min_arl=100),
            "embedded": embedded(
                km.Monitor(DETECTORS, clock="time", max_gap="5m", window="4h"),
                min_arl="40m",
                max_add="150s",
            ),
            "young": embedded(
                km.Monitor({"new": km.Threshold(failing, threshold=9)}), min_arl=10**6, max_add=1
            ),
        }
        targets = [site.instance for site in sites.values()]
        config = {"rule_files": ["rules.yml"]}
        job = {"scrape_interval": "4s"}  # which is also its timeout, on a busy machine too
        server = stack.enter_context(
            prometheus(binary, folder, port, targets, job=job, config=config)
        )

        def until(query):
            wait_for(lambda: time.sleep(0.2) or server.query(query))

        until(f"count(kmstream:real_samples) == {len(sites)}")
        events = sites["samples"].daemon.url + "/v1/events"
        for body in ["not JSON", *2 * ['{"stream": "gone", "end": true}']]:
            httpx.post(events, content=body, headers={"idempotency-key": body[1]}, trust_env=False)
        sites["samples"].daemon.submit(fleet(timed=False, grouped=True))
        sites["seconds"].daemon.submit(fleet(timed=True, grouped=False))
        replay(sites["embedded"].monitor, fleet(timed=True, grouped=True))
        sites["young"].monitor.update_many("pump", [1, 1, 0, 1, 1])
        samples = sum(site.monitor.snapshot().samples for site in sites.values())
        until(f"sum(kmstream_samples_total) == {samples}")
        # What is read from the history comes a little later.
        until("kmstream_better_than_in_use == 1")
        peak = load(sites["embedded"].monitor.snapshot()["noisy"]).peak
        until(f'kmstream_peak_alarms{{instance="{sites["embedded"].instance}"}} == {peak}')
        # A whole scrape and then a whole round of the rules.
        for series in "kmstream_streams", "kmstream:real_samples":
            now = server.query("vector(time())")[0][1] + 1
            until(f"count(timestamp({series}) > {now}) == {len(sites)}")
        yield SimpleNamespace(server=server, sites=sites)
