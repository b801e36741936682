import csv
import json
from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from river import drift

from kmstream.export import report
from kmstream.inputs import sql
from tests import oracle
from tests.evaluation.test_search import plant

LOUD = "--value", "x", "--detector", "tests.oracle.Loud"


@pytest.fixture(autouse=True)
def small_batches(request, monkeypatch):
    """Streams, faults and sorts must carry over from one batch to the next."""
    if "shared" not in request.fixturenames:
        monkeypatch.setattr(sql, "MOST_ROWS", 64)


def area(runs):
    """The Kaplan-Meier mean of a Counter of (duration, event), the slow way."""
    total, survival, before = 0.0, 1.0, 0
    for duration in sorted({duration for duration, _ in runs}):
        total += survival * (duration - before)
        at_risk = sum(n for (other, _), n in runs.items() if other >= duration)
        survival *= 1 - runs.get((duration, True), 0) / at_risk
        before = duration
    return total


def assert_scores(scores, clean, delays, rel=1e-9):
    for key, runs in (("arl", clean), ("add", delays)):
        assert scores[key]["mean"] == pytest.approx(area(runs), rel=rel)
        assert scores[key]["events"] == sum(n for (_, event), n in runs.items() if event)
        assert scores[key]["events"] + scores[key]["censored"] == sum(runs.values())


def case_of(alarms, changed):
    edges = np.diff(np.array(changed, int), prepend=0)
    rises, falls = (np.flatnonzero(edges == step).tolist() for step in (1, -1))
    return oracle.Case(len(changed), np.flatnonzero(alarms).tolist(), rises, falls)


@pytest.fixture
def fleet():
    """Interleaved rows, and the same as the oracle's cases."""
    rng = np.random.default_rng(1)
    frames, cases = [], []
    for number in range(7):
        length = rng.integers(5, 120)
        changed = np.cumsum(rng.random(length) < 0.08) % 2 == 1
        x = np.where(rng.random(length) < 0.1, np.nan, rng.random(length) < 0.1)
        cases.append(case_of(x == 1, changed))
        cases[-1].missing = np.flatnonzero(np.isnan(x)).tolist()
        columns = {"t": np.arange(length), "pump": f"p{number}", "x": x, "bad": changed}
        frames.append(pd.DataFrame(columns | {"site": "ab"[number % 2]}))
    return pd.concat(frames).sort_values("t", kind="stable"), cases


def only(document):
    (scores,) = document["detectors"].values()
    return scores


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
@pytest.mark.parametrize(
    "rules", [{}, {"changes": "shift", "max_delay": 4, "settle": 2}, {"runs": "first"}]
)
def test_formats_and_rules_against_the_oracle(cli, fleet, name, rules):
    frame, cases = fleet
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("a.parquet", index=False)
    frame.to_json("a.jsonl", orient="records", lines=True)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in rules.items()]
    found = cli.json("evaluate", name, *LOUD, "--label", "bad", "--stream", "pump", *flags)
    assert_scores(only(found), *oracle.expected(cases, **rules))
    assert (found["samples"], found["missing"]) == (len(frame), frame.x.isna().sum())


def test_incidents_groups_and_files(cli, fleet):
    frame, cases = fleet
    rows = ["Stream,Start,End"]
    for number, case in enumerate(cases):
        Path(f"p{number}").mkdir()
        frame[frame.pump == f"p{number}"].to_csv(f"p{number}/log.csv", index=False)
        ends = [*case.recoveries, ""]
        rows += [f"p{number}/log,{a},{b}" for a, b in zip(case.changes, ends, strict=False)]
    Path("incidents.csv").write_text("\n".join(rows))
    files = [*Path().glob("p*/log.csv"), "p0/../p1/log.csv"]
    found = cli.json("evaluate", *files, *LOUD, "--incidents", "incidents.csv", "--group", "site")
    assert found["ended"] == 7
    assert_scores(only(found), *oracle.expected(cases))
    assert_scores(only(found["groups"]["b"]), *oracle.expected(cases[1::2]))


@pytest.mark.slow
def test_processes_change_nothing(cli, fleet):
    fleet[0].to_csv("a.csv", index=False)
    columns = "--label=bad", "--stream=pump", "--time=t", "--group=site", "--kind=pump"
    one, two = (cli.json("evaluate", "a.csv", *LOUD, *columns, "--jobs", n) for n in (1, 2))
    assert one == two
    assert len(only(one)["kinds"]) > 1


@pytest.mark.slow
def test_processes_do_not_reseed_a_random_detector(cli):
    x = np.random.default_rng(0).random(300)
    pd.DataFrame({"s": np.arange(300) % 4, "x": x}).to_csv("a.csv")
    spec = "--detector=river.drift.KSWIN:window_size=20:stat_size=5:alpha=0.5"
    command = "evaluate", "a.csv", "--value=x", "--stream=s", spec
    assert cli.json(*command, "--jobs=1") == cli.json(*command, "--jobs=2")


def test_shuffled_rows_are_put_in_order(cli, fleet):
    fleet[0].to_csv("a.csv", index=False)
    fleet[0].sample(frac=1, random_state=0).to_csv("b.csv", index=False)
    flags = *LOUD, "--label=bad", "--stream=pump", "--time=t"
    assert cli.json("evaluate", "a.csv", *flags) == cli.json("evaluate", "b.csv", *flags)


def test_equal_times_keep_their_order(cli):
    Path("rising.py").write_text(
        "class Falls:\n"
        "    last, drift_detected = -1, False\n"
        "    def update(self, x):\n"
        "        print('this must stay out of the JSON')\n"
        "        self.drift_detected, self.last = x < self.last, x\n"
    )
    rows = [f"{t},{1000 * t + i}" for i in range(90) for t in (2, 0, 1)]
    Path("a.csv").write_text("\n".join(["t,x", *rows]))
    found = cli.json("evaluate", "a.csv", "--value=x", "--time=t", "--detector=rising.Falls")
    assert (only(found)["false_alarms"], found["samples"], found["dropped"]) == (0, 270, 0)


def test_a_window_follows_time_across_files(cli):
    for name, start, x in (("late.csv", 1000, 0), ("early.csv", 0, 1)):
        Path(name).write_text("t,x\n" + "".join(f"{start + t},{x}\n" for t in range(200)))
    found = cli.json("evaluate", "late.csv", "early.csv", *LOUD, "--time=t", "--window=2m")
    assert (only(found)["false_alarms"], only(found["recent"])["false_alarms"]) == (200, 0)


@pytest.mark.parametrize("clock", [[], ["--time=t"]])
def test_label_delay_holds_back_the_end(cli, clock):
    Path("a.csv").write_text("t,x\n" + "".join(f"{t},1\n" for t in range(100)))
    scores = only(cli.json("evaluate", "a.csv", *LOUD, "--label-delay=30", *clock))
    assert scores["false_alarms"] + scores["pending_alarms"] == 100
    assert scores["pending_alarms"] in (30, 31)  # the sample at the very edge is the clock's affair


def test_max_gap_suits_the_slowest_stream(cli):
    rows = [f"fast,{t},0" for t in range(500)]
    rows += [f"slow,{60 * t},0" for t in [*range(20), *range(1000, 1020)]]
    Path("a.csv").write_text("\n".join(["s,t,x", *rows, "rare,0,0", "rare,9000000,0"]))
    command = "evaluate", "a.csv", *LOUD, "--stream=s", "--time=t"
    result = cli(*command, "--json")
    assert "max_gap is 10 min" in result.stderr
    assert only(json.loads(result.stdout))["arl"]["horizon"] == pytest.approx(38 * 60, rel=1e-3)
    assert cli.json(*command, "--max-gap=1d")["settings"]["max_gap"] == 86400


def test_no_label_is_too_old(cli, monkeypatch):
    monkeypatch.setattr(sql, "MOST_ROWS", 8192)
    Path("a.csv").write_text("x\n" + "1\n" * 40_000)
    Path("b.csv").write_text("start,end\n39000,39010\n5,10\n")
    scores = only(cli.json("evaluate", "a.csv", *LOUD, "--incidents=b.csv"))
    assert (scores["detections"], scores["false_alarms"]) == (2, 40_000 - 15)


def test_overlapping_incidents_end_with_the_last(cli):
    Path("a.csv").write_text("x\n" + "1\n" * 100)
    Path("b.csv").write_text("start,end,kind\n10,50,leak\n20,30,jam\n50,60,\n500,600,\n")
    result = cli("evaluate", "a.csv", *LOUD, "--incidents=b.csv", "--json")
    scores = only(json.loads(result.stdout))
    assert (scores["detections"], scores["false_alarms"]) == (3, 50)
    assert list(scores["kinds"]) == ["jam", "leak"]
    assert "1 of 4 incidents lie outside the data" in result.stderr


@pytest.mark.parametrize(
    ("rows", "changes"),
    [
        ("0,0,,  1,0,1,  2,,,  3,0,1,  4,0,,", 1),  # an empty row does not end a fault
        ("0,0,,  1,0,1,  2,0,,  3,0,1,  4,0,,", 2),
        ("0,0,0,  1,0,1,a  2,0,1,  3,0,1,a  4,0,1,b  5,0,0,c", 2),
        ("0,0,0,  1,0,1,  1,0,0,  2,0,0,  3,0,0,", 0),  # over in no time, so it must not last
    ],
)
def test_a_label_column_s_edges(cli, rows, changes):
    Path("a.csv").write_text("\n".join(["t,x,bad,why", *rows.split()]))
    scores = only(cli.json("evaluate", "a.csv", *LOUD, "--time=t", "--label=bad", "--kind=why"))
    assert scores["misses"] == changes


def test_no_labels_no_detectors_and_vectors(cli):
    values = np.random.default_rng(0).normal(0, 1e-4, (600, 2))
    values[7, 0] = np.nan
    pd.DataFrame(values, columns=["a", "b"]).to_csv("a.csv", index=False)
    for columns, missing in ((["--value=a"], 1), (["--value=a", "--value=b"], 0)):
        found = cli.json("evaluate", "a.csv", *columns)
        alarms = [scores["false_alarms"] for scores in found["detectors"].values()]
        assert 0 < max(alarms) <= found["samples"] / found["recommendation"]["min_arl"]
        assert found["search"]["name"] in found["detectors"]
        assert found["missing"] == missing
        assert all(scores["add"]["mean"] is None for scores in found["detectors"].values())


def test_questions(cli, fleet):
    fleet[0].to_csv("a.csv", index=False)
    flags = "--min-arl=2", "--deadline=3", "--tau=0.2", "--bootstrap", "--worst"
    command = "evaluate", "a.csv", *LOUD, "--label=bad", "--stream=pump", *flags
    found = cli.json(*command)
    scores = only(found)
    assert found["recommendation"]["candidate"] == "tests.oracle.Loud"
    assert cli.json(*command, "--fleet")["recommendation"]["min_arl"] == 14
    for low, high in (scores["arl"]["bootstrap"]["ci"], scores["arl"]["dependence_range"]):
        assert low < scores["arl"]["mean"] < high
    assert 0 < scores["detected_within"] < 1
    alarms = [sum(run.outcome == "alarm" for run in oracle.follow(case)[0]) for case in fleet[1]]
    assert scores["noisiest"][0]["stream"] == f"p{np.argmax(alarms)}"
    assert "tests.oracle.Loud" in cli(*command).stdout


def test_letter_case_joins_groups_but_not_streams(cli):
    Path("a.csv").write_text("s,site,x\nab,North,0\naB,north ,0\n")
    result = cli("evaluate", "a.csv", *LOUD, "--stream=s", "--group=site", "--json")
    found = json.loads(result.stdout)
    assert (found["ended"], list(found["groups"])) == (2, ["North"])
    assert "'ab' and 'aB' differ only in letter case" in result.stderr


def test_a_long_signal_is_thinned_with_its_spikes(cli, monkeypatch):
    drawn = []
    monkeypatch.setattr(sql, "MOST_ROWS", 8192)
    monkeypatch.setattr(report, "report", lambda _, signals, **__: drawn.extend(signals) or "")
    x = np.random.default_rng(0).random(100_000)
    x[[54_321, 7]] = 3, np.nan
    pd.DataFrame({"s": ["a", "b"] * 50_000, "x": x, "bad": x > 2}).to_parquet("a.parquet")
    cli.json("evaluate", "a.parquet", *LOUD, "--stream=s", "--label=bad", "--report=out.html")
    first = drawn[0]
    assert (first.stream, first.x[np.nanargmax(first.y)]) == ("b", 27_160)
    assert (
        first.timeline.alarms["tests.oracle.Loud"].tolist()
        == [first.timeline.labels[0].at]
        == [27_160]
    )
    assert len(first.x) < 4100


def test_two_detectors_of_one_name_are_both_kept(cli):
    Path("a.csv").write_text("x\n1\n2\n")
    specs = [f"--detector={package}PageHinkley" for package in ("", "", "river.drift.")]
    assert len(cli.json("evaluate", "a.csv", "--value=x", *specs)["detectors"]) == 2


@pytest.mark.parametrize(
    ("flags", "incidents", "message"),
    [
        ("--label=x --incidents=b.csv", "", "not both"),
        ("--max-gap=5", "", "--max-gap needs --time"),
        ("--min-arl=30d", "", "is a length of time"),
        ("--report=b.csv", "", "such as out.html"),
        ("--time=t --timezone=Mars/Olympus", "", "Mars/Olympus"),
        ("--group=s", "", "a.csv, line 3, column 's': this stream is in another group"),
        ("--stream=none", "", "a.csv, line 2, column 'none': an empty cell is not a name"),
        ("--stream=s", "start\n0", "b.csv needs a column 'stream'"),
        ("--stream=s", "start,s\n0,A\n0,b-", "b.csv, line 3, column 's': the data has no such"),
        ("--stream=s", "start,s\n0,c", "b.csv, line 2, column 's': the data has no such"),
        ("", "start,end\n1,1", "b.csv, line 2, column 'end': the end"),
        ("", "start\n2024-01-01", "b.csv, line 2, column 'start': '2024-01-01' is not a sample"),
        ("", "start\n1704067200", "every incident lies outside the data"),
        ("--time=t", "start\n2024-01-01T00:00:01+02:00", "give --timezone"),
    ],
)
def test_errors(cli, flags, incidents, message):
    Path("a.csv").write_text("s,t,x,none\na,2024-01-01 00:00,0,\nb,2024-01-01 00:01,0,\n")
    Path("b.csv").write_text(incidents)
    extra = ["--incidents=b.csv"] if incidents else []
    assert message in cli.error("evaluate", "a.csv", *LOUD, *flags.split(), *extra)


def alarms_of(detector, values):
    return [detector.update(float(x)) or detector.drift_detected for x in values]


def rows_of(path, delimiter=","):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter=delimiter))


def test_skab(cli, shared):
    files, value = sorted(shared.glob("data/skab/valve1/*.csv")), "Volume Flow RateRMS"
    specs = "--detector=river.drift.ADWIN", "--detector=river.drift.PageHinkley:threshold=10,20,50"
    found = cli.json("evaluate", *files, "--value", value, "--label", "anomaly", *specs)
    pumps = [rows_of(file, ";") for file in files]
    templates = [drift.ADWIN(), *(drift.PageHinkley(threshold=n) for n in (10, 20, 50))]
    for template, scores in zip(templates, found["detectors"].values(), strict=True):
        cases = [
            case_of(
                alarms_of(template.clone(), [row[value] for row in rows]),
                [float(row["anomaly"]) for row in rows],
            )
            for rows in pumps
        ]
        assert_scores(scores, *oracle.expected(cases))


def test_a_report_on_skab_recommends_a_threshold(cli, shared):
    files = shared.glob("data/skab/valve1/*.csv")
    flags = "--value=Volume Flow RateRMS", "--label=anomaly", "--min-arl=200", "--report=out.html"
    name = cli.json("evaluate", *files, *flags)["recommendation"]["name"]
    assert f"Recommended: {name}" in Path("out.html").read_text("utf-8")


def test_a_pick_that_fails_held_out_is_neither_saved_nor_offered(cli):
    for name, frame in plant().items():
        frame.assign(flow=frame.flow * (3 if name == "pump2" else 1)).to_csv(f"{name}.csv")
    flags = "--value=flow", "--label=fault", "--min-arl=500", "--save=x.toml", "--report=out.html"
    result = cli("evaluate", "pump0.csv", "pump1.csv", "--holdout=pump2.csv", *flags)
    assert (result.exit_code, Path("x.toml").exists()) == (1, False)
    assert result.stdout.startswith("Failed on held-out data")
    for text in result.stdout, Path("out.html").read_text("utf-8"):
        assert not any(offer in text for offer in ("Recommended:", "<h2>What to", "kmstream serve"))


def test_wisdm(cli, shared):
    path, streams = shared / "data/wisdm/frames.csv", {}
    flags = "--value=norm", "--label=changed", "--stream=sequence"
    found = cli.json("evaluate", path, *flags, "--detector=river.drift.PageHinkley:threshold=1")
    for row in rows_of(path):
        streams.setdefault(row["sequence"], []).append((row["norm"], int(row["changed"])))
    cases = [
        case_of(alarms_of(drift.PageHinkley(threshold=1), values), changed)
        for values, changed in (zip(*rows, strict=True) for rows in streams.values())
    ]
    assert found["ended"] == 83
    assert_scores(only(found), *oracle.expected(cases))


def test_nab(cli, shared):
    data, log = (shared / f"data/nab/machine_temperature{end}.csv" for end in ("", "_incidents"))
    flags = "--value=value", "--time=timestamp", "--detector=river.drift.PageHinkley:threshold=500"
    scores = only(cli.json("evaluate", data, *flags, "--incidents", log))

    def seconds(text):
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()

    rows = sorted(rows_of(data), key=lambda row: row["timestamp"])
    times = np.array([seconds(row["timestamp"]) for row in rows])
    alarms = times[alarms_of(drift.PageHinkley(threshold=500), [row["value"] for row in rows])]
    edges = [seconds(row[key]) for row in rows_of(log) for key in ("start", "end")]
    clean, delays = Counter(), Counter()
    for number, (start, stop) in enumerate(pairwise([times[0], *edges, times[-1] + 1])):
        inside = alarms[(alarms >= start) & (alarms < stop)]
        if number % 2:
            delays[(inside[0] - start, True) if len(inside) else (stop - start, False)] += 1
        else:
            runs = pairwise([start, *inside, stop])
            clean.update((b - a, b < stop) for a, b in runs if a < times[-1])
    # Durations are rounded to 0.1%, and a run's ends may differ by one sample in hundreds.
    assert_scores(scores, clean, delays, rel=3e-3)
