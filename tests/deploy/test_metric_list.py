"""The manual lists each metric once. tests/daemon checks the daemon's own against its output."""

import re
from collections import Counter

import kmstream as km
from tests.deploy.conftest import DETECTORS, fleet, replay
from tests.deploy.viewer import DEPLOY
from tests.export.fleets import paged_early, with_a_dead_sensor
from tests.servers import wait_for

ROOT = DEPLOY.parent
LISTED = Counter(
    name
    for page in (ROOT / "docs").glob("*.md")
    for first_cell in re.findall(r"^\| (`kmstream_[^|]*)", page.read_text(), re.M)
    for name in re.findall(r"`(kmstream_\w*[^_])`", first_cell)
)
MERGE = set(re.findall(r"kmstream_merge_\w+", (ROOT / "docs" / "scale.md").read_text()))


def unscoped(name):
    """As the manual writes it: a score's other scopes are prefixes that it lists apart."""
    name = re.sub(r"^kmstream_(group_)?(recent_)?", "kmstream_", name)
    return re.sub(r"_(samples|seconds)$", "_UNIT", name)


def test_no_metric_is_listed_twice():
    assert set(LISTED.values()) == {1}


def test_the_list_is_what_a_collector_exports():
    monitor = km.Monitor(DETECTORS, window=6000)
    replay(monitor, fleet(timed=False, grouped=True))
    collectors = [
        km.Collector(monitor, min_arl=80, max_add=5, deadline=5, tau=0.2, in_use="noisy"),
        km.Collector(paged_early()),
        km.Collector(with_a_dead_sensor(timed=True)),
    ]
    for collector in collectors:
        wait_for(lambda collector=collector: any(collector.results.now().review))
    exported = {
        sample.name
        for collector in collectors
        for own in collector.collect()
        for sample in own.samples
    }
    others = "kmstream_daemon_", "kmstream_merge_"
    assert {*map(unscoped, exported)} == {name for name in LISTED if not name.startswith(others)}


def test_the_rules_use_only_listed_metrics():
    rules = (DEPLOY / "prometheus" / "rules.yml").read_text().replace("(samples|seconds)", "UNIT")
    for name in re.findall(r"kmstream_\w+", rules):
        assert name in {*LISTED, *MERGE} or unscoped(name) in LISTED


def test_the_manual_names_the_metrics_of_merge():
    served = re.findall(r"kmstream_merge_\w+", (ROOT / "kmstream/fleet/gateway.py").read_text())
    assert set(served) == MERGE
