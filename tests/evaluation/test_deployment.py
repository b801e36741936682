"""The saved settings and the line of Python raise the very alarms that the search saw."""

import shlex

import numpy as np
import pytest

import kmstream as km
from benchmarks import search as study
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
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
    """`rows` are the samples that the search chose on: stream, value and time."""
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
        for name in ("pump0", "pump1")
        for value in frames[name][["volts", "heat", "flow"]].to_dict("records")
    ]
    check(search(frames, min_arl=200), tmp_path / "my plant.toml", rows)


def test_a_cycle_on_the_time_clock(tmp_path):
    data = study.fleet(np.random.default_rng(0), "square", 0.5, 3, 3, 15, 700)[0]
    rows = [
        (str(row["pump"]), row["x"], row["time"]) for row in data.to_pylist() if row["pump"] < 2
    ]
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
