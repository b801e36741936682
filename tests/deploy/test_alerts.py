import re
import subprocess

import pytest
import yaml

from kmstream.advice import assess
from tests.deploy.conftest import ODD
from tests.deploy.viewer import DEPLOY

FOLDER = DEPLOY / "prometheus"
RULES = yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"][0]["rules"]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}


@pytest.mark.parametrize(
    "arguments", ["check rules --lint-fatal rules.yml", "test rules rules.test.yml"]
)
def test_promtool(program, arguments):
    command = [program("promtool"), *arguments.split()]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_runbook_entry_and_a_case_in_which_it_fires():
    manual = (DEPLOY.parent / "docs" / "deployment.md").read_text()
    assert set(re.findall(r"^### (Kmstream\w+)", manual, re.M)) == ALERTS
    cases = (FOLDER / "rules.test.yml").read_text()
    assert set(re.findall(r'alertname="(\w+)"', cases)) == ALERTS


def faults(site):
    window, asked = site.monitor.settings.window, site.questions
    settings = assess(whole := site.monitor.snapshot())
    for name, scores in site.monitor.snapshot(recent=bool(window)).items():
        if asked.min_arl and scores.arl_ceiling < asked.min_arl:
            yield name, "noisy"
        if asked.max_add and scores.add.ci and scores.add.ci[0] > asked.max_add:
            yield name, "slow"
        for part in scores, whole[name]:
            if part.misses >= 3 and part.misses / (part.misses + part.detections) > 0.2:
                yield name, "missing"
        if whole[name].detections + whole[name].misses >= 20 and not settings[name].beats_chance:
            yield name, "chance"
        if (scores.time_in_alarm or 0) > 0.2:
            yield name, "standing"


@pytest.mark.parametrize("name", ["samples", "seconds", "embedded", "young"])
def test_the_rules_find_the_faults_that_the_monitor_shows(live, name):
    site = live.sites[name]
    found = live.server.query(f'kmstream:fault{{instance="{site.instance}"}}')
    assert {(labels["detector"], labels["fault"]) for labels, _ in found} == set(faults(site))


@pytest.mark.parametrize("name", ["samples", "embedded"])
def test_a_sweep_with_one_sound_setting_is_quiet_while_lone_detectors_alert(live, name):
    site = live.sites[name]
    assert {("CUSUM(threshold=1.5)", "noisy"), ("CUSUM(threshold=4x5)", "slow")} < {*faults(site)}
    found = live.server.query(f'ALERTS{{instance="{site.instance}", fault!=""}}')
    assert {(labels["alertname"], labels["detector"]) for labels, _ in found} == {
        ("KmstreamArlUnderTarget", "noisy"),
        ("KmstreamAddOverTarget", ODD),
        ("KmstreamChangesMissed", ODD),
    }


def test_a_real_daemon_announces_a_better_challenger(live):
    site = live.sites["samples"]
    found = live.server.query('ALERTS{alertname="KmstreamBetterChallenger"}')
    better = "CUSUM(threshold=4.5)"
    assert [(labels["instance"], labels["detector"]) for labels, _ in found] == [
        (site.instance, better)
    ]


def test_a_dropped_sample_alerts(live):
    found = live.server.query('ALERTS{alertname="KmstreamSamplesDropped"}')
    assert live.sites["embedded"].instance in {labels["instance"] for labels, _ in found}
