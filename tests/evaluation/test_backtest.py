"""Backtests on a real Prometheus, against its own rule engine as `promtool test rules` runs it."""

import json
import re
import runpy
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import kmstream as km
from kmstream.inputs import history
from tests import servers

ROOT = Path(__file__).parents[2]
START, STEPS = 1_700_000_040, 240  # a whole minute; minutes
PERIOD = {
    "since": datetime.fromtimestamp(START, UTC),
    "until": datetime.fromtimestamp(START + 60 * (STEPS - 1), UTC),
}


def made_up():
    """By series, a value a minute: None for no sample. Gaps over 5 minutes outlast the lookback."""
    rng, found = np.random.default_rng(3), {}
    for metric in ("heat", "load"):
        for pump in "abc":
            walk = np.convolve(rng.normal(0, 1, STEPS + 3), np.ones(4), "valid")
            values = (5 + walk).round().tolist()
            for at in rng.integers(0, STEPS, 12):
                values[at] = rng.choice(["NaN", "+Inf", "-Inf"])
            for at, length in zip(
                rng.integers(1, STEPS - 30, 6), (2, 6, 7, 8, 12, 25), strict=True
            ):
                values[at - 1], values[at : at + length] = 9, [None] * length
            found[f'{metric}{{pump="{pump}"}}'] = values
    found['heat{pump="brief"}'] = [None] * 100 + [9] * 8 + [None] * (STEPS - 108)
    found['heat{pump="calm"}'] = [1] * STEPS
    return found


SERIES = made_up()
EXPRESSIONS = [
    *(f"heat {operator} 6" for operator in (">", ">=", "<", "<=", "==", "!=")),
    "2 * 3 < heat",
    "(avg(heat) >= 5)",
    "heat > 4 < 8",
    "heat > load",
    "heat > 6 and load > 4",
    "heat > 6 unless on(pump) load > 4",
    'absent(load{pump="a"})',
    "count(heat > 6) > 1",
]


@pytest.fixture(scope="module")
def url(program, free_port, tmp_path_factory):
    samples = [
        (series, value, START + 60 * step)
        for series, values in SERIES.items()
        for step, value in enumerate(values)
        if value is not None
    ]
    folder = tmp_path_factory.mktemp("prometheus")
    with servers.with_history(program, folder, free_port(), samples) as server:
        yield server.url


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rule_file(*rules, name="rules.yml", **group):
    Path(name).write_text(json.dumps({"groups": [{"name": "g", "rules": rules, **group}]}))
    return name


def backtest(url, expression, **keywords):
    rules = rule_file({"alert": "A", "expr": expression})
    return km.evaluate(prometheus=url, rules=rules, **PERIOD | keywords)


def firing(scores):
    """By step, the labels of the series whose alarm stands."""
    trace, found = scores.trace(), [[] for _ in range(STEPS)]
    for stream, at, cleared in zip(
        trace.alarms.stream, trace.alarms.at, trace.alarms.cleared, strict=True
    ):
        labels = dict(re.findall(r'(\w+)="(\w+)"', trace.names[stream]))
        stop = STEPS if np.isnan(cleared) else round((cleared - START) / 60)
        for step in range(round((at - START) / 60), stop):
            found[step].append(labels)
    return found


def promtool_agrees(program, claims):
    """`claims` pairs each rule with what is firing at each step."""
    rules = [rule | {"alert": f"R{number}"} for number, (rule, _) in enumerate(claims)]
    tests = [
        {
            "alertname": f"R{number}",
            "eval_time": f"{step}m",
            "exp_alerts": [{"exp_labels": labels} for labels in alerts],
        }
        for number, (_, steps) in enumerate(claims)
        for step, alerts in enumerate(steps)
    ]
    series = [
        {
            "series": name,
            "values": " ".join("_" if value is None else str(value) for value in values),
        }
        for name, values in SERIES.items()
    ]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": tests}
    document = {"rule_files": [rule_file(*rules, name="claims.yml")], "tests": [test]}
    Path("test.yml").write_text(json.dumps(document))
    command = [program("promtool"), "test", "rules", "test.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    return (done.stdout + done.stderr)[:2000] if done.returncode else True


def test_every_raise_and_clear_is_where_prometheus_has_it(url, program, monkeypatch):
    monkeypatch.setattr(history, "_MOST_STEPS", 100)  # so that alarms stand from page to page
    delays = [{}, {"for": "3m"}, {"for": "90s", "keep_firing_for": "7m30s"}]
    rules = [{"expr": expression} | delays[i % 3] for i, expression in enumerate(EXPRESSIONS)]
    rules += [{"expr": "heat > 6"} | delay for delay in delays[1:]]
    named = [rule | {"alert": f"A{number}"} for number, rule in enumerate(rules)]
    result = km.evaluate(prometheus=url, rules=rule_file(*named), **PERIOD)
    claims = [(rule, firing(result.snapshot[f"A{i}"])) for i, rule in enumerate(rules)]
    assert all(any(steps) and not all(len(alerts) > 4 for alerts in steps) for _, steps in claims)
    swept = [name for name in result.snapshot if " " in name]
    for name in swept[:: len(swept) // 15]:
        found = re.fullmatch(r"A(\d+) (\S+) (\S+) for (\S+)(?: keep (\S+))?", name)
        query = re.sub(r"^2 \* 3 < |^\(| [<>=!]+ \d\)?$", "", rules[int(found[1])]["expr"])
        rule = {"expr": f"{query} {found[2]} {found[3]}", "for": found[4]}
        claims.append((rule | {"keep_firing_for": found[5] or "0s"}, firing(result.snapshot[name])))
    assert promtool_agrees(program, claims) is True
    assert promtool_agrees(program, [(rules[1], claims[0][1])]) is not True


@pytest.mark.parametrize(
    ("expression", "series", "minutes"),
    [
        ('heat{pump="calm"} > 6', 1, STEPS),
        ('heat{pump="calm"} > 6 and load > 4', 1, STEPS),
        ('heat{pump="calm"} > 6 > 7', 1, STEPS),
        ('absent(heat{pump="calm"})', 1, STEPS),
        ('count(heat{pump="calm"} > 6) > 0', 1, STEPS),
        ('heat{pump="brief"} < 6', 1, 8 + 5),  # with the lookback
    ],
)
def test_a_quiet_series_is_watched_while_the_server_has_it(url, expression, series, minutes):
    result = backtest(url, expression, since="1d", step="1m")
    snapshot = result.alerts["A"].evaluation.snapshot
    assert (snapshot.ended, snapshot.samples, snapshot["A"].false_alarms) == (series, minutes, 0)


def test_one_rule_s_trouble_leaves_the_others_scored(url, cli):
    expressions = ["heat > 6", "haet > 6", "heat >", '{__name__=~"heat|load"} + 1 > 0', "load > 6"]
    rules = rule_file(
        {"record": "r", "expr": "1"},
        *({"alert": "A", "expr": expression} for expression in expressions),
    )
    flags = f"--prometheus={url}", f"--rules={rules}", f"--until={PERIOD['until']}", "--since=4h"
    found = cli.json("evaluate", *flags)
    assert list(found["alerts"]) == ["A", "A #5"]
    reasons = "no series", "parse error", "same labelset"
    assert all(
        reason in why for reason, why in zip(reasons, found["unscored"].values(), strict=True)
    )
    assert found["detectors"]["A"]["false_alarms"] > 20
    assert found["rules"] == ""
    assert "--incidents" in cli("evaluate", *flags).stdout


def test_a_query_takes_any_detector_and_no_repeats(url):
    at = PERIOD["since"] + pd.Timedelta("99min")
    incidents = pd.DataFrame({"stream": ["brief"], "start": [at + pd.Timedelta("2min")]})
    keywords = {"query": 'heat{pump=~"b.+|calm"}', "group": "pump", "incidents": incidents}
    snapshot = km.evaluate(
        None, km.Threshold(abs, 5), prometheus=url, **keywords, **PERIOD
    ).snapshot
    assert (snapshot.samples, list(snapshot.groups)) == (STEPS + 8, ["brief", "calm"])
    assert (snapshot["Threshold"].false_alarms, snapshot["Threshold"].detections) == (1, 1)


@pytest.mark.parametrize("source", ["rules", "query"])
def test_incidents_need_a_zone_and_may_be_chosen(url, source):
    local = "2023-11-15 00:55"  # In Berlin, that is the second minute of the brief series.
    incidents = pd.DataFrame({"stream": "brief", "start": local, "status": ["Stop", "Notice"]})
    incidents.loc[1, "start"] = "2023-11-15 00:58"
    keywords = {"prometheus": url, "incidents": incidents, "where": "status=Stop", **PERIOD}
    if source == "rules":
        keywords["rules"] = rule_file({"alert": "A", "expr": 'heat{pump="brief"} > 5', "for": "2m"})
    else:
        keywords |= {"query": 'heat{pump="brief"}', "detectors": {"A": km.Threshold(abs, 5)}}
    with pytest.raises(ValueError, match="timezone"):
        km.evaluate(**keywords)
    scores = km.evaluate(**keywords, timezone="Europe/Berlin").snapshot["A"]
    assert (scores.detections, len(scores.delays)) == (1, 1)


def test_pages_shrink_to_what_the_server_gives():
    def read(page):
        if len(page) > 70:
            raise ValueError("too many samples")
        return []

    assert [step for page, _ in history.pages(read, range(1000)) for step in page] == [*range(1000)]


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("groups: [", {}, "rules.yml: while parsing"),
        ("scrape_configs: []", {}, "expected a list of groups"),
        ("groups: [{name: g, rules: []}]", {}, "has no alerting rule"),
        ("groups: [{rules: [{alert: A}]}]", {}, "A has no expr"),
        ("groups: [{rules: [{alert: A, expr: up, for: soon}]}]", {}, "A, for: cannot read"),
        ("groups: [{rules: [{alert: A, expr: x > 1}]}]", {}, "no rule can be scored. A: it has no"),
        ("groups: [{rules: [{alert: A, expr: up}]}]", {"step": "1d"}, "less than two steps"),
        ("groups: [{rules: [{alert: A, expr: up}]}]", {"write_rules": "rules.yml"}, "another YAML"),
        ("", {"query": "up"}, "not both"),
        ("", {"since": "1700000000"}, "needs a time such as"),
    ],
)
def test_errors(url, text, keywords, message):
    Path("rules.yml").write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)):
        km.evaluate(prometheus=url, rules="rules.yml", **PERIOD | keywords)


def test_a_backtest_shows_in_a_notebook(url):
    result = backtest(url, "heat > 6")
    assert isinstance(result, km.Backtest)
    assert "<h4>A: no advice</h4>" in result._repr_html_()
    assert "A &gt; 6 for" in result._repr_html_()


def test_a_server_that_is_not_there(cli, free_port):
    rules = rule_file({"alert": "A", "expr": "up == 0"})
    error = cli.error(
        "evaluate", f"--prometheus=http://127.0.0.1:{free_port()}", f"--rules={rules}"
    )
    assert "Prometheus:" in error


@pytest.fixture(scope="module")
def example(program, free_port, tmp_path_factory):
    """The example's folder, with a server on its history."""
    folder = tmp_path_factory.mktemp("example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", str(folder), "3"])
        runpy.run_path(str(ROOT / "examples/alert_rules.py"), run_name="__main__")
    load = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=200h", "history.om"]
    subprocess.run([program("promtool"), *load], cwd=folder, check=True, capture_output=True)
    with servers.prometheus(program("prometheus"), folder, free_port()) as server:
        yield folder, server.url


def test_the_readme_s_command_writes_better_rules(example, cli, program, monkeypatch):
    folder, url = example
    monkeypatch.chdir(folder)
    row = re.search(
        r"Are my alert rules any good\?.*`kmstream (.*)`", (ROOT / "README.md").read_text()
    )
    command = re.sub(r"http\S+", url, row[1]).split()
    found = cli.json(*command, "--write-rules=tuned.yml")
    advice = {name: alert["advice"] for name, alert in found["alerts"].items()}
    assert advice == {"PumpHot": "change", "FlowLow": "keep", "PumpsGone": "none"}
    old, new = (
        found["detectors"][name] for name in ("PumpHot", found["alerts"]["PumpHot"]["pick"])
    )
    assert old["false_alarms"] > 50 > 5 > new["false_alarms"]
    assert new["detections"] == old["detections"] == 12

    printed = cli(*command).stdout
    Path("pasted.yml").write_text(printed[printed.index("# The rules to change") :])
    assert YAML().load(Path("pasted.yml")) == YAML().load(found["rules"])
    check = [program("promtool"), "check", "rules", "tuned.yml", "pasted.yml"]
    subprocess.run(check, check=True, capture_output=True)
    before, after = (Path(file).read_text().splitlines() for file in ("rules.yml", "tuned.yml"))
    assert all(re.match(" +(expr|for|keep_firing_for):", line) for line in {*before} ^ {*after})

    again = cli.json(*(word.replace("rules.yml", "tuned.yml") for word in command))
    assert again["detectors"]["PumpHot"]["false_alarms"] == new["false_alarms"]
    assert again["alerts"]["PumpHot"]["advice"] == "keep"
