import subprocess
import sys

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

import kmstream as km
from kmstream.advice import Questions
from kmstream.export.json import to_json
from kmstream.export.tables import brief_tables, full_tables
from kmstream.formatting import length
from kmstream.monitor import table
from kmstream.monitor.table import Entry
from tests.export.fleets import by_hand, charts, results_of, watched


def cells(shown, header):
    (column,) = (column for column in shown.columns if column.header == header)
    return column.cells


def metrics(monitor):
    families = km.Collector(monitor).collect()
    return {sample.name: sample.value for family in families for sample in family.samples}


@pytest.fixture
def listing():
    before = list(table.SCORES)
    yield table.SCORES.append
    table.SCORES[:] = before


def test_an_attribute_and_an_entry_reach_every_output(listing, monkeypatch):
    monkeypatch.setattr(km.Scores, "fortune", 0.125, raising=False)
    listing(Entry("fortune", "share", "How lucky it was.", "lucky", "always"))
    monitor = by_hand(group="north")
    snapshot, scraped = monitor.snapshot(), metrics(monitor)
    results = results_of(snapshot)
    assert snapshot.rows()[0]["fortune"] == 0.125
    assert to_json(results)["detectors"]["high"]["fortune"] == 0.125
    assert scraped["kmstream_fortune_ratio"] == scraped["kmstream_group_fortune_ratio"] == 0.125
    assert cells(full_tables(results)[0], "lucky") == ["12.5%"]
    assert "12.5%" in repr(snapshot)
    assert "12.5%" in repr(snapshot["high"])


def test_a_mistyped_entry_is_an_error(listing):
    listing(Entry("arl.horizn", "length", "A slip."))
    with pytest.raises(AttributeError, match="horizn"):
        metrics(by_hand())


def test_rows_keep_their_released_keys():
    estimates = ["arl", "arl_extrapolated", "mtbfa", "add"]
    released = {name + end for name in estimates for end in ("", "_low", "_high")}
    released |= {f"{name}_{part}" for name in ("arl", "add") for part in ("horizon", "tail", "se")}
    released |= {"unit", "pfa", "lb_arl", "naive_arl", "lb_add", "false_alarms", "detections"}
    released |= {"misses", "pending_alarms", "failures"}
    row = by_hand().snapshot()["high"].row()
    assert released <= row.keys()
    assert (row["arl"], row["arl_horizon"], row["add_tail"], row["mtbfa"]) == (3.5, 4, 0.5, 5.5)
    assert 0 < row["arl_floor"] < 3.5 < row["arl_ceiling"]


def test_an_mtbfa_reads_the_same_alone_and_in_a_table():
    monitor = km.Monitor(charts(3))
    monitor.update_many("pump", np.zeros(100))
    (scores,) = monitor.snapshot().values()
    assert str(scores.mtbfa) == "> 27.1"
    assert "> 27.1 " in repr(monitor.snapshot())


@pytest.mark.slow
def test_the_formatter_needs_no_numpy():
    code = "import sys, kmstream.formatting; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_output_shows_the_one_lower_limit():
    ladders = km.sweep(km.detectors.CUSUM(0, 1), slack=[0.5, 0.75, 1], threshold=[3, 4, 5])
    monitor, questions = watched(ladders, streams=60, ticks=300), Questions(min_arl=150)
    snapshot = monitor.snapshot()
    pick, results = km.recommend(snapshot, 150), results_of(snapshot, questions)
    floor = snapshot[pick.name].row()["arl_floor"]
    assert f"at least {length(floor)} " in pick.reason
    assert to_json(results)["detectors"][pick.name]["arl"]["floor"] == floor
    registry = CollectorRegistry()
    registry.register(km.Collector(monitor, min_arl=150))
    assert registry.get_sample_value("kmstream_arl_floor_samples", {"detector": pick.name}) == floor
    full, brief = full_tables(results)[0], brief_tables(results)[0]
    assert full.columns[2].limits[full.names.index(pick.name)].startswith(f"{length(floor)} to")
    assert cells(brief, "at least")[0] == length(floor)
    assert any(floor in series.x for series in km.figures.tradeoff(snapshot, 150).data)
