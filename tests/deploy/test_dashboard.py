"""Every panel's queries, run by a real Prometheus, against what the monitor itself says."""

import math
from functools import partial

import pytest

import kmstream as km
from kmstream.advice import Standings, assess, challenge, load
from tests.deploy.conftest import GROUPS, ODD
from tests.deploy.viewer import PANELS, Viewer, unit_of

VIEWS = {
    "daemon, samples": ("samples", None, None),
    "daemon, seconds, no groups": ("seconds", None, None),
    "embedded, seconds": ("embedded", None, None),
    "embedded, young": ("young", None, None),
    "a group, two detectors": ("samples", GROUPS[0], ["CUSUM(threshold=4.5)", ODD]),
    "a group, one detector": ("embedded", GROUPS[0], ["CUSUM(threshold=4.5)"]),
}


class View(Viewer):
    def __init__(self, live, site, group=None, detectors=None, **more):
        self.site, self.group = live.sites[site], group
        self.snapshot, self.questions = self.site.monitor.snapshot(), self.site.questions
        self.names, self.unit = detectors or list(self.snapshot), self.snapshot.unit
        choices = {"instance": self.site.instance, "group": group, "detector": detectors}
        super().__init__(live.server, **choices, **more)

    def scores(self, recent=False):
        snapshot = self.site.monitor.snapshot(recent=recent)
        scores = snapshot.groups[self.group] if self.group else snapshot
        return {name: scores[name] for name in self.names}

    def recommended(self):
        target = self.questions.min_arl
        return target and km.recommend(self.snapshot, target).name

    def lengths(self, values):
        return known({f"{name} ({self.unit})": value for name, value in values.items()})


@pytest.fixture(params=VIEWS.values(), ids=VIEWS)
def view(request, live):
    return View(live, *request.param)


def known(values):
    return {
        key: value for key, value in values.items() if value is not None and math.isfinite(value)
    }


def limits(scores, name):
    if name == "arl":
        return scores.arl_floor, scores.arl_ceiling
    low, high = scores.add.ci or (None, None)
    return low, None if scores.add.lower_bound else high


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_committed_json_is_what_the_generator_writes():
    from deploy.grafana import dashboard

    assert dashboard.FILE.read_text() == dashboard.render(), "python -m deploy.grafana.dashboard"


@pytest.mark.parametrize("title", PANELS)
def test_a_panel_has_a_description_and_its_lengths_follow_the_clock(title):
    panel = PANELS[title]
    assert len(panel["description"].split()) > 5
    assert panel["fieldConfig"]["defaults"]["unit"]
    assert panel["pluginVersion"]
    renames = [change["options"].get("renameByName") for change in panel.get("transformations", [])]
    columns = next(filter(None, renames), {})
    for target in panel["targets"]:
        name = target.get("legendFormat") or columns[f"Value #{target['refId']}"]
        if "$unit" in target["expr"] and title != "Recommended" and name != "Verdict":
            if panel["type"] == "xychart":
                name += " estimate"  # as splitting it does
            assert unit_of(title, name.replace("$unit", "seconds")) == "s"
            assert unit_of(title, name.replace("$unit", "samples")) == "short"


def test_variables(view, live):
    assert view.options["job"] == ["kmstream"]
    assert set(view.options["instance"]) == {site.instance for site in live.sites.values()}
    assert view.options["unit"] == [view.unit]
    assert set(view.options["group"]) == set(view.snapshot.groups)
    assert set(view.options["detector"]) == set(view.snapshot)
    assert sorted(view.options["focus"]) == sorted(view.names)
    firsts = [name for name in (view.questions.in_use, view.recommended()) if name in view.names]
    assert view.options["focus"][: len(firsts)] == firsts


@pytest.mark.parametrize(
    ("site", "shown"),
    [
        ("samples", "CUSUM(threshold=4.5)"),
        ("embedded", "CUSUM(threshold=4.5)"),
        ("seconds", "None: min_arl is not set"),
        ("young", "None: the data cannot tell yet"),
    ],
)
def test_recommended(live, site, shown):
    view = View(live, site)
    assert list(view.series("Recommended")) == [shown]
    assert view.recommended() == (None if shown.startswith("None") else shown)


def test_targets_and_pending_labels(view):
    targets = {"ARL": view.questions.min_arl, "ADD": view.questions.max_add}
    assert view.series("Targets") == view.lengths(targets)
    assert view.series("Waiting for labels") == view.lengths({"pending": view.snapshot.pending})
    waiting = {name: view.snapshot[name].pending_alarms for name in view.names}
    assert view.series("Alarms waiting for labels") == waiting


def test_tradeoff(view):
    whole = view.snapshot.groups[view.group] if view.group else view.snapshot
    settings = {name: setting for name, setting in assess(whole).items() if name in view.names}
    pick, points = Standings(view.snapshot, view.questions).recommendation, {}
    beyond = 2 * max(setting.arl or setting.floor for setting in settings.values())
    for name, setting in settings.items():
        marks = {
            "estimate" if setting.arl else "no false alarm": True,
            "missed changes": whole[name].misses,
            "recommended": pick and pick.name == name,
            "candidate": pick and pick.candidate == name,
        }
        if setting.undetected.mean is not None:
            point = view.lengths(
                {"ARL": setting.arl or beyond, "undetected": setting.undetected.mean}
            )
            points |= {(mark, name): point for mark, holds in marks.items() if holds}
        if setting.by_chance is not None:
            points["chance", name] = view.lengths(
                {"ARL": setting.arl, "undetected": setting.by_chance}
            )
    nothing = "No change has been labelled yet"
    stand_in = {(nothing, nothing): view.lengths({"ARL": 1, "undetected": 1})}
    assert view.table("Trade-off") == (points or stand_in)


def test_the_fleet_has_every_kind_of_point(live):
    marks = {mark for mark, _ in View(live, "samples").table("Trade-off")}
    assert marks == {"estimate", "no false alarm", "missed changes", "chance", "recommended"}


@pytest.mark.parametrize("title", [k for k, panel in PANELS.items() if panel["type"] == "xychart"])
def test_an_xy_chart_never_has_no_data_for_which_grafana_would_print_err(live, title):
    view = View(live, "young")
    view.values["instance"] = "gone"
    ((name, _),) = view.table(title)
    look = PANELS[title]["fieldConfig"]["overrides"]
    (hiding,) = (override for override in look if override["matcher"]["options"] == f"/ {name}$/")
    assert hiding["properties"][0]["value"]["fixedColor"] == "transparent"


def test_challengers(live):
    assert View(live, "seconds").table("Challengers") == {}
    view = View(live, "samples")
    found = challenge(view.snapshot, view.questions.in_use, view.questions.min_arl)
    assert found.better
    rows = {(found.in_use,): {"Verdict": 2}}
    for name, comparison in found.comparisons.items():
        low, high = comparison.undetected.ci
        rows[name,] = view.lengths(
            {"Undetected": comparison.undetected.mean, "low": low, "high": high}
        )
        rows[name,]["Verdict"] = name == found.better
        rows[name,]["False alarms a million samples"] = 1e6 * comparison.false_alarm_rate.mean
    assert view.table("Challengers") == rows


def test_alarm_load(live):
    view = View(live, "embedded")
    loads = {name: load(scores) for name, scores in view.snapshot.items()}
    assert loads["noisy"].floods
    assert view.table("Alarm load") == {
        (name,): {
            "Chattering": load.chattering,
            "Stale": load.stale,
            "Floods": load.floods,
            "Peak": load.peak,
        }
        for name, load in loads.items()
    }


def test_groups_that_miss_the_target(live):
    assert View(live, "samples").series("Groups that miss the target") == {}
    shown = View(live, "uneven").series("Groups that miss the target")
    assert list(shown) == ["loud: Threshold(threshold=4)"]


def test_scores(view):
    rows, settings = {}, assess(view.snapshot.groups[view.group] if view.group else view.snapshot)
    for name, scores in view.scores().items():
        row = {"PFA": scores.pfa, "False alarms": scores.false_alarms}
        row |= {"Detections": scores.detections, "Misses": scores.misses}
        row |= {"Beats chance": settings[name].beats_chance, "Early": scores.early or None}
        row["In alarm"] = scores.time_in_alarm or None
        lengths = {"MTBFA": scores.mtbfa.mean, "Undetected": settings[name].undetected.mean}
        for key, estimate in [("ARL", scores.arl), ("ADD", scores.add)]:
            low, high = limits(scores, key.lower())
            lengths |= {key: estimate.mean, f"{key} low": low, f"{key} high": high}
            row[f"{key} is"] = estimate.lower_bound if estimate.ci else None
        rows[name,] = known(row) | view.lengths(lengths)
    assert view.table("Scores") == rows
    assert view.series("False alarms") == {
        name: row["False alarms"] for (name,), row in rows.items()
    }
    assert view.series("Misses") == {name: row["Misses"] for (name,), row in rows.items()}


@pytest.mark.parametrize("case", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("name", ["arl", "add"])
@pytest.mark.parametrize("period", ["all time", "recent window"])
def test_over_time(live, case, name, period):
    recent = period != "all time"
    for detector in View(live, *case).names:
        view = View(live, *case, focus=detector)
        lines = {"target": view.questions.min_arl if name == "arl" else view.questions.max_add}
        if view.snapshot.settings.window or not recent:
            scores = view.scores(recent)[detector]
            estimate = getattr(scores, name)
            lines["at least" if estimate.lower_bound else "estimate"] = estimate.mean
            lines["low"], lines["high"] = limits(scores, name)
        assert view.series(f"{name.upper()}, {period}") == view.lengths(lines)


@pytest.mark.parametrize(("title", "runs"), [("Clean runs", "clean"), ("Delays", "delays")])
def test_survival_curves(view, title, runs):
    table = view.table(title)
    risks = {name: getattr(view.snapshot[name], runs) for name in view.names}
    table.pop(("No runs yet",) * 2, None)
    assert {name for name, _ in table} == {name for name, risk in risks.items() if len(risk)}
    for name in {name for name, _ in table}:
        points = [table[key] for key in sorted(table) if key[0] == name]
        ages = [point[f"age ({view.unit})"] for point in points]
        assert ages == sorted(ages)
        assert (ages[0], ages[-1]) == (0, risks[name].estimate().horizon)
        assert [point["share"] for point in points] == [risks[name].at(age) for age in ages]


def test_kinds(view):
    assert view.table("Delay by kind of change") == {
        (name, kind): {"ADD is": add.lower_bound, f"ADD ({view.unit})": add.mean}
        for name, scores in view.scores().items()
        for kind, add in scores.kinds.items()
    }


def test_data_quality(view):
    snapshot, rates = view.snapshot, view.series("Samples")
    near = partial(pytest.approx, rel=0.25)  # rate() extrapolates each counter in its own way
    assert rates["dropped"] / rates["taken"] == near(snapshot.dropped / snapshot.samples)
    assert view.series("Missing samples") == {"missing": near(snapshot.missing / snapshot.samples)}
    assert view.series("Streams") == {"open": snapshot.streams, "ended": snapshot.ended}
    doubts = {
        "waiting labels": snapshot.waiting_labels,
        "unended incidents": snapshot.unended_incidents,
    }
    assert view.series("Labels in doubt") == doubts
    assert view.series("In incidents with no end") == view.lengths({"hidden": snapshot.unended})
    failures = {name: snapshot[name].failures for name in view.names if snapshot[name].failures}
    assert view.series("Detector failures") == failures


def test_the_daemons_health(live):
    view = View(live, "samples")
    assert 0 < view.series("Since the last event")["silence"] < 600
    assert view.series("Ingest") == {"events": 1, "journal": 1}
    assert view.series("Gaps in sources") == {"prometheus: gaps": 0, "prometheus: lost": 0}
    assert View(live, "seconds").series("Dropped samples").keys() <= {"http: late"}
    assert view.series("Sources") == {"prometheus": 1}
    assert view.series("Stream limit used") == {"used": view.snapshot.streams / 100_000}
    assert {name for name, rate in view.series("Events").items() if rate} == {"http"}
    assert view.series("Refused and repeated").keys() == {"http: invalid", "http: repeated"}
    assert view.series("Lag").keys() == {"queue", "prometheus"}
    assert 0 <= view.series("Checkpoint age")["age"] < 600
    sizes = view.series("Memory and disk")
    assert sizes["memory"] > sizes["journal"] > sizes["queue"] == 0
    assert sizes["checkpoint"] > 0
    assert 0 < view.series("Processor")["used"] < 64


def test_an_embedded_collector_leaves_the_daemons_panels_empty(live):
    view, titles = View(live, "embedded"), list(PANELS)
    for title in titles[titles.index("Since the last event") :]:
        assert view.series(title) == {}
        assert "not a daemon" in PANELS[title]["fieldConfig"]["defaults"]["noValue"]


def test_alerts_firing(live):
    assert View(live, "young").series("Alerts firing") == {"None": 0}
    assert View(live, "samples").series("Alerts firing") == {
        "KmstreamArlUnderTarget": 1,
        "KmstreamAddOverTarget": 1,
        "KmstreamChangesMissed": 1,
        "KmstreamBetterChallenger": 1,
    }
