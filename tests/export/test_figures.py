import numpy as np
import pytest

import kmstream as km
from kmstream.export.plots.style import Scale
from kmstream.export.plots.sweeps import sweeps
from tests.export.fleets import START, by_hand, charts, watched


def points(figure):
    (found,) = (trace for trace in figure.data if trace.mode == "markers+text")
    return found


def test_the_tradeoff_draws_the_estimates_and_marks_lower_bounds():
    snapshot = watched().snapshot()
    figure = km.figures.tradeoff(snapshot, min_arl=100)
    drawn = points(figure)
    assert drawn.x == tuple(it.arl.mean for it in snapshot.values())
    assert drawn.y == tuple(it.add.mean for it in snapshot.values())
    assert drawn.text == ("2", "3", "9")
    assert drawn.marker.symbol[2] == "triangle-ne"
    (halo,) = figure.select_traces({"name": "recommended"})
    assert halo.x == (drawn.x[1],)
    assert figure.layout.shapes[0].x0 == 100


def test_a_target_beyond_the_horizon_switches_to_the_extrapolated_arl():
    snapshot = watched(charts(3, 3.5), streams=400, ticks=100).snapshot()
    figure = km.figures.tradeoff(snapshot, min_arl=600)
    assert figure.layout.xaxis.title.text.startswith("Extrapolated")
    assert points(figure).x[1] == snapshot["Threshold(threshold=3.5)"].arl.extrapolated.mean > 600


def test_survival_by_hand():
    figure = km.figures.survival(by_hand().snapshot())
    curve = figure.data[0]
    assert (curve.x, curve.y) == ((0, 2, 3, 4), (1, 0.75, 0.75, 0))
    (at_risk,) = figure.select_traces({"mode": "text"})
    assert (at_risk.x, at_risk.text) == ((0, 1, 2, 3, 4), ("4", "4", "4", "2", "1"))
    runs = [it.x for it in figure.select_traces({"mode": "markers", "yaxis": "y2"})]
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
    assert [it.x[0] for it in figure.data if it.hovertext] == [7, 4, 1.5, 1.5]


def test_a_long_signal_keeps_its_spikes():
    values = np.zeros(300_000)
    values[[1234, 200_001]], values[5000:9000] = (9, -9), np.nan
    monitor = km.Monitor(charts(3))
    monitor.update_many("pump", values)
    line, alarms = km.figures.signal(monitor, "pump", values).data
    assert len(line.x) <= 2002
    assert {x: y for x, y in zip(line.x, line.y, strict=True) if y} == {1234: 9, 200_001: -9}
    assert None in line.y
    assert alarms.x == (1234, 200_001)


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
    assert figure.data[1].x == tuple(it.arl.mean for it in snapshot.values())
    assert km.figures.survival(snapshot, "delays").layout.annotations[0].text.startswith("No label")


def test_two_swept_parameters_make_a_line_for_each_value_of_the_other():
    names = km.sweep(km.detectors.CUSUM(), slack=[0.5, 1], threshold=[10, 4])
    lines = {title: list(line.values()) for title, line in sweeps(names).items()}
    assert lines == {f"CUSUM(slack={it}) by threshold": ["4", "10"] for it in (0.5, 1)}


@pytest.mark.parametrize("unit", ["samples", "seconds"])
def test_every_scale_has_a_few_ticks(unit):
    for least in [0, *np.geomspace(1, 1e9, 40)]:
        for factor in 1, 3, 8.1, 100, 1e6:
            scale = Scale([least, least * factor or factor], unit)
            assert 2 <= len(scale.ticks) <= 10, (least, factor)
