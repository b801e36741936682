"""The saved settings and the line of Python raise the very alarms that the search saw."""

import shlex
from time import time as now

import numpy as np
import pytest

import kmstream as km
from benchmarks import public
from benchmarks import search as study
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from kmstream.detectors import AnyOf, Column, Limit, Whiten
from tests import servers
from tests.daemon.conftest import DaemonClient
from tests.evaluation.test_search import plant, search


def alarms(scores):
    trace = scores.trace()
    return sorted(zip(map(trace.names.get, trace.alarms.stream), trace.alarms.at, strict=True))


def served(config, events):
    with Daemon(config) as daemon, DaemonClient(daemon.url) as client:
        for first in range(0, len(events), 5000):
            assert client.send_events(*events[first : first + 5000]).status_code == 200
        (scores,) = client.snapshot().values()
        return scores


def check(result, file, rows):
    """`rows` are the samples that were searched: stream, value and time."""
    before, use = result.json(), result.save(file)
    assert result.json() == before
    pick = result.snapshot[result.search.name]
    monitor = eval(use.python, {"km": km})
    for stream, value, time in rows:
        monitor.update(stream, value, time)
    (unlabelled,) = monitor.snapshot().values()
    assert alarms(unlabelled) == alarms(pick) != []
    events = [{"stream": stream, "value": value, "time": time} for stream, value, time in rows]
    config = load(file, {"listen": "127.0.0.1:0"})
    assert list(monitor.snapshot()) == [config.targets.in_use] == [file.stem.replace(" ", "-")]
    assert served(config, events).clean == unlabelled.clean


@pytest.mark.slow
def test_many_sensors_as_dicts(tmp_path):
    frames = plant(length=3000)
    rows = [
        (name, value, None)
        for name in frames
        for value in frames[name][["volts", "heat", "flow"]].to_dict("records")
    ]
    check(search(frames, min_arl=200), tmp_path / "my plant.toml", rows)


def test_a_cycle_on_the_time_clock(tmp_path):
    data = study.fleet(np.random.default_rng(0), "square", 0.5, 3, 3, 15, 700)[0]
    rows = [(str(row["pump"]), row["x"], row["time"]) for row in data.to_pylist()]
    check(study.evaluate(data, min_arl="1d"), tmp_path / "daily.toml", rows)


def test_a_short_pick_needs_no_file(cli):
    plant(streams=1)["pump0"].to_csv("pump.csv")
    given = (
        "evaluate",
        "pump.csv",
        "--value",
        "flow",
        "--min-arl",
        300,
        "--settle",
        5,
        "--label=fault",
    )
    command = cli.json(*given)["use"]["command"]
    assert f"  {command}\n" in cli(*given).stdout
    _, _, _, spec, *sets = shlex.split(command)
    config = load(None, {"detectors": spec, **dict(pair.split("=") for pair in sets[1::2])})
    assert (config.monitor.settings().settle, float(config.targets.min_arl)) == (5, 300)
    assert len(km.detectors.parse_spec(config.detectors)) == 1


def test_a_union_has_a_file_for_each_long_member_and_may_move(tmp_path):
    table = plant(streams=1, length=3000)["pump0"].drop(columns="kind")
    table = table.assign(**{f"{'long ' * 90}{name}": table[name] for name in ("flow", "heat")})
    members = [Column(key) | Whiten() | Limit(low=-4, high=4) for key in table.columns[-2:]]
    union = {"either": AnyOf(Column("volts") | Limit(high=3), *members)}
    result = km.evaluate(table, union, value="*", label="fault", fit_first=500, min_arl=100)
    (tmp_path / "here").mkdir()
    result.save(tmp_path / "here/pump.toml", "either")
    there = (tmp_path / "here").rename(tmp_path / "there")
    assert {file.name for file in there.glob("*.json")} == {"pump.steps.json", "pump.steps2.json"}
    (spec,) = load(there / "pump.toml").detectors
    saved = km.Monitor(km.detectors.parse_spec(spec)).update_many("a", table)
    chosen = km.Monitor({"pump": result.template("either")}).update_many("a", table)
    assert saved.index.tolist() == chosen.index.tolist() != []


def test_a_name_is_for_one_detector():
    with pytest.raises(ValueError, match="makes 2"):
        km.detectors.parse_spec("hot = Limit:high=1,2")
    assert list(km.detectors.parse_spec("Limit:high = 1")) == ["Limit(high=1)"]


@pytest.mark.slow
def test_saved_settings_follow_the_query(program, free_port, tmp_path, monkeypatch):
    monkeypatch.setenv("KMSTREAM_PROMETHEUS_PASSWORD", "hunter2")
    start, query = int(now()) // 30 * 30 - 30 * 1000, 'x{site=~"a|b"} * 2'
    values = np.random.default_rng(0).normal(size=600)
    rows = [('x{site="a"}', x, start + 30 * step) for step, x in enumerate(values)]
    with servers.with_history(program, tmp_path, free_port(), rows) as server:
        source = {"prometheus": server.url, "query": query, "step": "30s", "group": "site"}
        login = {"prometheus_user": "ann", "tenant": "ops"}
        result = km.evaluate(None, "Limit:high=3", since="9h", min_arl="1m", **source, **login)
        result.save(file := tmp_path / "x.toml", "Limit(high=3)")
        assert "hunter2" not in file.read_text()
        config = load(file, {"listen": "127.0.0.1:0", "prometheus.backfill": "9h"})
        assert (config.prometheus.username, config.prometheus.tenant) == ("ann", "ops")
        with Daemon(config) as daemon, DaemonClient(daemon.url) as client:
            servers.wait_for(lambda: client.snapshot().samples == result.snapshot.samples)
            live = client.snapshot().groups["a"]["x"]
    assert live.false_alarms == result.snapshot["Limit(high=3)"].false_alarms > 10


@pytest.mark.parametrize(
    ("name", "error"),
    [("pump.csv", "such as pump.toml"), ("mine.toml", "there already"), ("no/a.toml", "no folder")],
)
def test_save_replaces_nothing(cli, tmp_path, name, error):
    for file in "pump.csv", "mine.toml":
        (tmp_path / file).write_text("x\n1\n")
    assert error in cli.error("evaluate", "pump.csv", "--value", "x", "--save", name)
    assert (tmp_path / "mine.toml").read_text() == "x\n1\n"


@pytest.mark.slow
def test_the_plant_from_its_files_to_the_daemon(cli, shared, tmp_path):
    files = shared / "data/tep"
    found = cli.json(
        *("evaluate", *sorted(files.glob("*.csv")), "--value", "xm*", "--label", "fault"),
        *("--fit", files / "normal.csv", "--min-arl", 480, "--save", "plant.toml"),
    )
    assert found["use"]["command"] == "kmstream serve plant.toml"
    assert found["search"]["name"].startswith("all: ")
    run = np.genfromtxt(files / "run04.csv", delimiter=",", names=True)[:170]
    events = [
        {"stream": "a", "value": dict(zip(run.dtype.names, row, strict=True))}
        for row in run.tolist()
    ]
    events.append({"stream": "a", "label": "change", "at": 160})
    assert served(load(tmp_path / "plant.toml", {"listen": "127.0.0.1:0"}), events).lb_add <= 2


@pytest.mark.slow
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("read", [public.cloud, public.skab, public.batadal])
def test_a_pick_on_public_data_raises_the_same_alarms_in_the_daemon(read, tmp_path):
    fleet = read()
    # A daemon takes each stream's samples in order, and one for each time.
    samples = fleet.samples.sort_values("time").drop_duplicates(["stream", "time"])
    result = fleet._replace(samples=samples).evaluate(fit=fleet.fit)
    sensors = samples[fleet.sensors]
    values = sensors.to_dict("records") if len(fleet.sensors) > 1 else sensors.squeeze().tolist()
    rows = list(zip(samples.stream, values, samples.time, strict=True))
    check(result, tmp_path / "pick.toml", rows)
