import numpy as np
import pytest

import kmstream as km
from kmstream.advice import Standings
from kmstream.export.plots.scores import ladder_lines
from kmstream.export.plots.style import Scale
from tests.export.fleets import START, by_hand, charts, watched


def points(figure):
    (markers,) = (trace for trace in figure.data if trace.mode == "markers+text")
    return markers


def test_the_tradeoff_draws_what_advice_goes_by():
    snapshot = watched().snapshot()
    figure = km.figures.tradeoff(snapshot, min_arl=100)
    drawn, settings = points(figure), km.recommend(snapshot, 100).settings.values()
    assert drawn.x[:2] == tuple(setting.arl for setting in settings)[:2]
    assert drawn.y == tuple(setting.undetected.mean for setting in settings)
    (halo,) = figure.select_traces({"name": "recommended"})
    assert halo.x == (drawn.x[1],)
    assert figure.layout.shapes[0].x0 == 100
    watched_only = points(km.figures.tradeoff(snapshot, extrapolated=False))
    assert watched_only.x == tuple(scores.arl.mean for scores in snapshot.values())


def test_a_detector_that_never_fires_stands_apart_with_its_misses():
    snapshot = watched().snapshot()
    figure, misses = km.figures.tradeoff(snapshot), snapshot["Threshold(threshold=9)"].misses
    drawn, axis = points(figure), figure.layout.xaxis
    assert [label.strip() for label in drawn.text] == ["2", "3", f"9 ({misses} missed)"]
    assert drawn.marker.symbol == ("circle", "circle", "x-thin")
    assert drawn.x[2] == axis.tickvals[-1] > drawn.x[1]
    assert axis.ticktext[-1] == "none seen"
    (rings,) = (series for series in figure.data if (series.name or "").startswith("missed"))
    assert rings.x == (drawn.x[2],)


def test_the_chance_line_is_a_timers_time_undetected():
    figure = km.figures.tradeoff(watched().snapshot(), deadline=40)
    (line,) = figure.select_traces({"name": "chance"})
    for period, bound in zip(line.x, line.y, strict=True):
        waits = (np.arange(10_000) + 0.5) / 10_000 * period
        assert bound == pytest.approx(np.minimum(waits, 40).mean(), rel=1e-3)


def test_sixty_lines_share_no_colour_between_families():
    detectors = {}
    for kind in km.detectors.CUSUM, km.detectors.EWMA:
        detectors |= km.sweep(kind(), warmup=range(20, 50), threshold=[3, 4])
    figure = km.figures.tradeoff(watched(detectors, streams=4).snapshot())
    keys = [series for series in figure.data if series.showlegend and series.mode == "lines"]
    assert sorted(series.name for series in keys) == ["CUSUM", "EWMA", "chance"]
    assert len({series.line.color for series in keys}) == 3


def test_survival_by_hand():
    figure = km.figures.survival(by_hand().snapshot())
    curve = figure.data[0]
    assert (curve.x, curve.y) == ((0, 2, 3, 4), (1, 0.75, 0.75, 0))
    (at_risk,) = figure.select_traces({"mode": "text"})
    assert (at_risk.x, at_risk.text) == ((0, 1, 2, 3, 4), ("4", "4", "4", "2", "1"))
    runs = [series.x for series in figure.select_traces({"mode": "markers", "yaxis": "y2"})]
    assert runs == [(2, 4), (2, 3)]


def test_a_long_curve_is_thinned_without_moving():
    alarms = np.random.default_rng(0).geometric(1e-4, 50_000)
    scores = km.score(alarms, np.full(len(alarms), -1), 10**6)
    curve = km.figures.survival(scores).data[0]
    assert len(curve.x) < 400
    assert np.diff(curve.x) @ curve.y[:-1] == pytest.approx(scores.arl.mean, rel=0.02)


def test_baselines_by_hand():
    scores = km.score([3, None, 7, 9], [None, None, 5, 8], [10, 6, 10, 10])
    figure = km.figures.baselines(scores)
    assert [series.x[0] for series in figure.data if series.hovertext] == [7, 4, 1.5, 1.5]


def test_a_long_signal_keeps_its_spikes():
    values = np.zeros(300_000)
    values[[1234, 200_001]], values[5000:9000] = (9, -9), np.nan
    monitor = km.Monitor(charts(3))
    monitor.update_many("pump", values)
    line, *_, alarms = km.figures.signal(monitor, "pump", values).data
    assert len(line.x) <= 4000
    assert {x: y for x, y in zip(line.x, line.y, strict=True) if y} == {1234: 9, 200_001: -9}
    assert None in line.y
    assert alarms.x == (1234, 200_001)


def test_alarms_are_marked_by_what_became_of_them():
    monitor = km.Monitor({"pager": km.External()})
    monitor.record("pump", {"pager": [(5, 9), (22, 23), (26, None)]}, watched=(0, 40))
    monitor.mark_incident("pump", 12, 15)
    monitor.mark_change("pump", 20)
    figure = km.figures.signal(monitor, "pump", np.arange(40) * 2)
    marks = {series.name: (series.x, series.y) for series in figure.data if series.showlegend}
    assert marks == {
        "change": ((12, 20), (0, 0)),
        "false (1)": ((5,), (10,)),
        "missed (1)": ((12,), (24,)),
        "detecting (1)": ((22,), (44,)),
        "ignored (1)": ((26,), (52,)),
    }
    in_row = {
        series.name: series.x for series in figure.select_traces({"mode": "markers", "y": (1,)})
    }
    assert in_row == {"false": (5,), "missed": (12,), "detecting": (22,), "ignored": (26,)}
    bars = {series.x for series in figure.select_traces({"mode": "lines", "yaxis": "y2"})} - {()}
    assert bars == {(5, 9, None), (22, 23, None), (26, 39, None)}


@pytest.mark.parametrize("count", [5000, 30_000])
def test_no_alarm_of_a_long_stream_is_lost(count):
    raised = np.sort(np.random.default_rng(0).choice(300_000, count, replace=False))
    monitor = km.Monitor({"pager": km.External()}, history=count)
    monitor.record("pump", {"pager": raised}, watched=(0, 300_000))
    bars, ticks = km.figures.signal(monitor, "pump").data[-2:]
    assert len(ticks.x) <= 8001
    covered = np.zeros(300_000, bool)
    for first, last in [
        *zip(ticks.x, ticks.x, strict=True),
        *zip(bars.x[::3], bars.x[1::3], strict=True),
    ]:
        covered[int(first) : int(last) + 1] = True
    assert covered[raised].all()


@pytest.mark.parametrize("samples", [10, 100_000])
def test_an_outage_breaks_the_line(samples):
    times = START + np.arange(samples) + 500 * (np.arange(samples) >= 7)
    monitor = km.Monitor(charts(3), clock="time", max_gap=100)
    monitor.update_many("pump", np.zeros(samples), times)
    line = km.figures.signal(monitor, "pump", np.zeros(samples), times).data[0]
    (at,) = (number for number, y in enumerate(line.y) if y is None)
    assert (line.x[at - 1][11:19], line.x[at + 1][11:19]) == ("22:13:26", "22:21:47")


def test_a_signal_on_the_time_clock():
    monitor = km.Monitor(charts(3), clock="time", max_gap=100)
    monitor.update_many("pump", [0, 9], [START, START + 60])
    figure = km.figures.signal(monitor, "pump", [0, 9], [START, START + 60])
    assert figure.data[-1].x == ("2023-11-14T22:14:20.000",)
    with pytest.raises(ValueError, match="1 times for 2 samples"):
        km.figures.signal(monitor, "pump", [0, 9], [START])


def test_with_no_labels_the_tradeoff_shows_the_arls():
    snapshot = watched(hazard=0).snapshot()
    figure = km.figures.tradeoff(snapshot)
    assert figure.data[1].x == tuple(scores.arl.mean for scores in snapshot.values())
    assert km.figures.survival(snapshot, "delays").layout.annotations[0].text.startswith("No label")


def test_two_swept_parameters_make_a_line_for_each_value_of_the_other():
    templates = km.sweep(km.detectors.CUSUM(), slack=[0.5, 1], threshold=[10, 4]).values()
    snapshot = km.Monitor(dict(zip("abcd", templates, strict=True))).snapshot()
    assert dict(ladder_lines(Standings(snapshot))) == {
        "CUSUM(slack=0.5) by threshold": {"b": "4", "a": "10"},
        "CUSUM(slack=1) by threshold": {"d": "4", "c": "10"},
    }


@pytest.mark.parametrize("unit", ["samples", "seconds"])
def test_every_scale_has_a_few_ticks(unit):
    for least in [0, *np.geomspace(1, 1e9, 40)]:
        for factor in 1, 3, 8.1, 100, 1e6:
            scale = Scale([least, least * factor or factor], unit)
            assert 2 <= len(scale.ticks) <= 10, (least, factor)
