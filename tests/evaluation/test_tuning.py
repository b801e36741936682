"""The advice on alerting rules, from made-up histories on a real Prometheus."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from benchmarks import rules as study
from benchmarks.rules import DAY, FAULT, FAULTS, STEPS, History, backtest

STARTS = np.arange(FAULTS) * (STEPS // FAULTS) + 200  # The last three lie in the held-out third.
TICKETS = [(f"unit-{number % 4}", start, start + FAULT) for number, start in enumerate(STARTS)]
LATER = STEPS * 2 // 3 + 10


def steady(units=4, fault=45):
    """Within 50 ± 2, but for the faults of `TICKETS`."""
    values = np.random.default_rng(0).uniform(48, 52, (units, STEPS))
    for number, start in enumerate(STARTS):
        values[number % 4, start : start + FAULT] += fault
    return values


def with_spikes(values, height, units=slice(None), steps=slice(None), width=1):
    """Four a day, in normal time."""
    is_spike = np.zeros(values.shape, bool)
    is_spike[units, steps] = (np.arange(STEPS) % (DAY // 4) < width)[steps]
    return np.where(is_spike & (values < 53), height, values)


def ramping():
    values = steady(fault=0)
    for number, start in enumerate(STARTS):
        values[number % 4, start : start + FAULT] += np.minimum(5 + 4 * np.arange(FAULT), 50)
    return values


def pods(days=6):
    """50 at a time, which all start together. Two of the four incidents touch only three."""
    rng, steps, rows = np.random.default_rng(0), days * DAY, []
    for _ in range(50):
        born = 0
        while born < steps:
            life = 50 + rng.normal(size=rng.integers(36, 109))
            life[: 2 if rng.random() > 0.003 else 6] += 30
            rows.append(np.concatenate([np.full(born, np.nan), life, np.full(steps, np.nan)]))
            born += len(life)
    values, starts = np.array([row[:steps] for row in rows]), [250, 600, 950, 1500]
    for start, touched in zip(starts, (None, 3, None, 3), strict=True):
        alive = np.flatnonzero(~np.isnan(values[:, start : start + FAULT]).all(axis=1))
        values[alive[-(touched or 0) :], start : start + FAULT] += 30
    return History(values, [("api", start, start + FAULT) for start in starts])


def one_faint_fault():
    """It lies below the spikes, and is no longer than they are."""
    values = with_spikes(steady(), 70)
    values[0, STARTS[0] : STARTS[0] + FAULT] = [60] + [50] * (FAULT - 1)
    return values


SIGNALS = {
    "spiky": with_spikes(steady(), 70),
    "spiky_earlier": with_spikes(steady(), 70, steps=slice(LATER - 200)),
    "other_later": with_spikes(with_spikes(steady(), 70), 120, steps=slice(LATER + 200, None)),
    "faint_later": np.minimum(
        with_spikes(steady(), 70, width=FAULT), np.where(np.arange(STEPS) < LATER, 200, 70)
    ),
    "one_noisy": with_spikes(steady(units=12), 70, units=7),
    "one_faint": one_faint_fault(),
    "ramping": ramping(),
    "wide_spikes": np.maximum(
        with_spikes(ramping(), 60, width=12),
        np.roll(with_spikes(steady(fault=0), 75, width=6), 30, axis=1),
    ),
}
SIGNALS |= {f"minus_{name}": -SIGNALS[name] for name in ("ramping", "wide_spikes")}
PODS = pods()
FLEETS = {
    f"{kind.__name__}{seed}": kind(np.random.default_rng(seed))
    for kind in study.KINDS
    for seed in range(2)
}


@pytest.fixture(scope="module")
def url(program, free_port, tmp_path_factory):
    program("prometheus"), program("promtool")
    histories = {name: History(values, TICKETS) for name, values in SIGNALS.items()}
    histories |= FLEETS | {"pods": PODS}
    with study.serving(histories, tmp_path_factory.mktemp("history"), free_port()) as url:
        yield url


def advised(url, expression, tickets=TICKETS, **keywords):
    return backtest(url, [{"alert": "A", "expr": expression}], tickets, **keywords).alerts["A"]


def raises(values, threshold):
    return np.diff((values > threshold).astype(int), prepend=0) == 1


def test_a_noisy_rule_changes_and_each_figure_is_of_its_own_time(url, tmp_path):
    result = backtest(url, [{"alert": "A", "expr": "spiky > 60"}], TICKETS)
    alert, values = result.alerts["A"], SIGNALS["spiky"]
    assert (alert.advice, result.recommendation.name) == ("change", alert.pick)
    is_false = raises(values, 60) & (values == 70)
    assert result.snapshot["A"].false_alarms == is_false.sum()
    old, new = alert.held_out["A"], alert.held_out[alert.pick]
    assert old.false_alarms == pytest.approx(is_false[:, LATER:].sum(), abs=4)
    assert (new.false_alarms, new.detections, old.detections) == (0, 3, 3)

    printed = " ".join(repr(result).split())
    assert f"A 4 {is_false.sum()} {is_false.sum() / 14:.1f} " in printed
    assert printed.count(f" {old.false_alarms} false alarms") == 1
    document = json.loads(json.dumps(result.json()))["alerts"]["A"]
    assert document["held_out"]["A"]["false_alarms"] == old.false_alarms
    result.report(page := tmp_path / "rule.html")
    assert f" {old.false_alarms} false alarms" in page.read_text()


def test_the_later_time_has_no_say_in_the_thresholds_or_the_choice(url):
    same, other = (advised(url, f"{metric} > 60") for metric in ("spiky", "other_later"))
    assert list(same.evaluation.snapshot) == list(other.evaluation.snapshot)
    assert list(same.held_out) == list(other.held_out)


@pytest.mark.parametrize("target", [{}, {"min_arl": "1d"}])
@pytest.mark.parametrize("metric", ["spiky_earlier", "faint_later"])
def test_a_setting_that_is_no_better_later_is_not_advised(url, metric, target):
    result = backtest(url, [{"alert": "A", "expr": f"{metric} > 60"}], TICKETS, **target)
    alert = result.alerts["A"]
    _, checked = alert.held_out
    assert (alert.pick, result.rules) == (None, "")
    assert result.recommendation.name != checked
    assert result.recommendation.status.get(checked) != "proven"


@pytest.mark.parametrize("target", [{}, {"min_arl": "1d"}])
def test_with_nothing_to_hold_out_nothing_is_proven(url, target):
    tickets = [*TICKETS[:5], ("unit-1", STARTS[5], STEPS)]
    alert = advised(url, "spiky > 60", tickets, **target)
    assert (alert.advice, alert.held_out) == ("none", None)
    assert "held out" in alert.reason
    assert "proven" not in alert.evaluation.recommendation.status.values()


def test_one_more_catch_is_not_worth_hundreds_of_pages(url):
    alert = advised(url, "one_faint > 55")
    old, new = (alert.evaluation.snapshot[name] for name in ("A", alert.pick))
    assert (old.detections, new.detections, new.false_alarms) == (FAULTS, FAULTS - 1, 0)


def test_a_deaf_rule_changes(url):
    alert = advised(url, "ramping > 110")
    assert (alert.held_out["A"].detections, alert.held_out[alert.pick].detections) == (0, 3)


def test_the_few_noisy_series_are_named(url):
    assert "unit-7" in advised(url, "one_noisy > 60").reason
    assert "unit-" not in advised(url, "spiky > 60").reason


def tiers(url, expressions, names=("A", "B"), **keywords):
    rules = [{"alert": name, "expr": expr} for name, expr in zip(names, expressions, strict=True)]
    return list(backtest(url, rules, TICKETS, **keywords).alerts.values())


def test_faultless_rules_are_kept(url):
    alerts = tiers(url, ["ramping > 70", "ramping > 90"])
    assert [alert.advice for alert in alerts] == ["keep", "keep"]


@pytest.mark.parametrize("speed", [{"min_arl": "1d"}, {"deadline": "30m"}])
@pytest.mark.parametrize(
    "expressions",
    [("ramping > 70", "(ramping{ }) >= 90"), ("minus_ramping < -70", "-90 > minus_ramping")],
)
def test_tiers_stay_apart_when_speed_is_asked_for(url, expressions, speed):
    warning, critical = tiers(url, expressions, **speed)
    assert abs(warning.tuning.threshold) < 60
    assert critical.tuning is None or abs(critical.tuning.threshold) >= 80


@pytest.mark.parametrize("names", [("A", "B"), ("A", "A")])
@pytest.mark.parametrize("comparison", ["wide_spikes > ", "minus_wide_spikes < -"])
def test_two_noisy_tiers_both_change_and_stay_in_order(url, comparison, names):
    warning, critical = tiers(url, [f"{comparison}56", f"{comparison}66"], names)
    assert 56 < abs(warning.tuning.threshold) <= abs(critical.tuning.threshold) - 5


def test_tiers_that_differ_only_in_their_wait_stay_apart(url):
    rules = [{"alert": "A", "expr": "ramping > 70", "for": wait} for wait in ("0s", "30m")]
    _, critical = backtest(url, rules, TICKETS, min_arl="1d").alerts.values()
    assert advised(url, "ramping > 70", min_arl="1d").tuning.hold == 0
    assert critical.tuning is None or critical.tuning.hold >= 15 * 60_000


def test_a_ticket_on_a_service_is_one_fault(url, caplog):
    with caplog.at_level(logging.WARNING):
        alert = advised(url, "pods > 65", PODS.tickets, steps=range(6 * DAY))
    snapshot = alert.evaluation.snapshot
    assert (len(snapshot["A"].delays), caplog.records) == (4, [])
    assert snapshot["A"].false_alarms > 1000
    assert alert.pick is None or snapshot[alert.pick].false_alarms < 10


def test_one_unrelated_ticket_as_all_pods_start_is_no_evidence(url):
    alert = advised(url, "pods > 65 ", [("api", 0, FAULT)], steps=range(200))
    scores = alert.evaluation.snapshot["A"]
    assert (alert.advice, scores.detections, len(scores.delays)) == ("none", 1, 1)


def test_unrelated_tickets_seldom_change_a_rule_and_true_ones_mostly_do(url):
    assert study.with_unrelated_tickets(url, FLEETS, draws=2)["changed wrongly"] <= 1
    row = study.with_true_tickets(url, FLEETS)
    assert row["changed"] >= 5
    assert row["new: false"] < row["old: false"] / 20
    assert row["new: missed"] <= row["old: missed"] + 1


def test_one_week_of_real_cpu_series_proves_no_new_rule(shared, program, free_port, tmp_path):
    """Each of NAB's series is moved to the same two weeks, with its incidents."""
    program("prometheus"), program("promtool")
    incidents = pd.read_csv(shared / "data/nab/half_incidents.csv", parse_dates=["start", "end"])
    files = sorted((shared / "data/nab/half").glob("*_cpu_utilization_*.csv"))
    values, tickets = np.full((len(files), STEPS + DAY), np.nan), []
    for unit, file in enumerate(files):
        series = pd.read_csv(file, parse_dates=["timestamp"])
        first, step = series.timestamp[0], pd.Timedelta("5min")
        values[unit, (series.timestamp - first) // step] = series.value
        for _, start, end in incidents[incidents.stream == file.stem].to_numpy():
            tickets.append((f"unit-{unit}", (start - first) // step, (end - first) // step))
    with study.serving({"cpu": History(values, tickets)}, tmp_path, free_port()) as url:
        for threshold, target in (50, {}), (80, {}), (95, {}), (95, {"min_arl": "1d"}):
            alert = advised(url, f"cpu > {threshold}", tickets, steps=range(7 * DAY), **target)
            assert "proven" not in alert.evaluation.recommendation.status.values()
            assert alert.advice != "change"
