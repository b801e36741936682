"""Redraws the simulations of Miyagawa and Ebihara (ICML 2026). See docs/paper.md.

python examples/paper.py FOLDER [--sequences 1000]

Writes three figures as HTML, and the numbers in each as CSV.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import plotly.express as px
import pyarrow as pa
import pyarrow.csv

import kmstream as km
from kmstream.detectors import CUSUM, ShiryaevRoberts
from kmstream.simulate import Gaussian, Poisson, sequences

# Each has its samples, a detector's arguments for them, and their log-likelihood ratio.
MODELS = {
    "Gaussian": (Gaussian(0, 1), {"mean": 0, "std": 1, "side": "upper"}, lambda x: x - 0.5),
    "Poisson": (Poisson(1, 4), {"rate": 1, "new_rate": 4}, lambda x: x * np.log(4) - 3),
}
# Both statistics are carry(statistic, 0) + log-likelihood ratio.
CHARTS = {"CUSUM": (CUSUM, np.maximum), "Shiryaev-Roberts": (ShiryaevRoberts, np.logaddexp)}
ARL_DATA = {
    "Length 1,000, 10% changed": {"length": 1000, "changed": 0.1},
    "Length 1,000, 90% changed": {"length": 1000, "changed": 0.9},
    "Lengths 100-1,000, 90% changed": {"length": (100, 1000), "changed": 0.9},
    "Lengths 30-300, 90% changed": {"length": (30, 300), "changed": 0.9},
}
ADD_LENGTHS = {"Length 100": 100, "Lengths 10-100": (10, 100)}
COLOURS = {"true": "#c3cad1", "KM": "#0b6bb5", "LB": "#d9730d", "naive": "#b8438f"}
GRID = {"facet_row": "detector", "facet_col": "data", "height": 900}


def true_alarms(model, chart, thresholds, changes, rng):
    """First alarms by threshold and run, on streams that never end. Nothing is censored.

    This is the truth, so it uses none of kmstream's detectors or estimates.
    """
    (source, _, ratio), (_, carry) = MODELS[model], CHARTS[chart]
    first = np.full((len(thresholds) + 1, len(changes)), np.inf)  # by thresholds exceeded
    going, statistic = np.arange(len(changes)), np.full(len(changes), -np.inf)
    index = 0
    while len(going):
        statistic = carry(statistic, 0) + ratio(source.draw(changes[going] <= index, rng))
        exceeded = np.searchsorted(thresholds, statistic)
        first[exceeded, going] = np.minimum(first[exceeded, going], index)
        going, statistic = (array[exceeded < len(thresholds)] for array in (going, statistic))
        index += 1
    return np.minimum.accumulate(first[:0:-1])[::-1]


def estimates(model, chart, thresholds, count, rng, **shape):
    """Each threshold's scores, from a monitor on finite sequences."""
    (source, arguments, _), (detector, _) = MODELS[model], CHARTS[chart]
    data = sequences(count, model=source, seed=rng, **shape)
    monitor = km.Monitor(km.sweep(detector(**arguments), threshold=thresholds), runs="first")
    changed = np.flatnonzero(data.changes >= 0)
    monitor.mark_many(changed, data.changes[changed])
    monitor.update_many(data.streams, data.values)
    return monitor.snapshot().values()


def arl_rows(count, rng):
    thresholds = np.arange(2, 7.5, 0.5).tolist()
    for model, chart in itertools.product(MODELS, CHARTS):
        truth = true_alarms(model, chart, thresholds, np.full(count, np.inf), rng).mean(axis=1) + 1
        for data, shape in ARL_DATA.items():
            scores = estimates(model, chart, thresholds, count, rng, **shape)
            for threshold, true, scored in zip(thresholds, truth, scores, strict=True):
                yield {
                    "detector": f"{chart}, {model}",
                    "data": data,
                    "threshold": threshold,
                    "true": true,
                    "KM": scored.arl.mean,
                    "LB": scored.lb_arl,
                    "naive": scored.naive_arl,
                    "extrapolated": scored.arl.extrapolated.mean,
                }


def add_rows(count, rng):
    thresholds = list(range(4, 41, 4))
    for model, chart, hazard in itertools.product(MODELS, CHARTS, [0.25, 0.001]):
        changes = rng.geometric(hazard, count) - 1
        delays = true_alarms(model, chart, thresholds, changes, rng) - changes
        truth = delays.mean(axis=1, where=delays >= 0)
        for lengths, length in ADD_LENGTHS.items():
            shape = {"length": length, "changed": 1, "hazard": hazard}
            scores = estimates(model, chart, thresholds, count, rng, **shape)
            for threshold, true, scored in zip(thresholds, truth, scores, strict=True):
                yield {
                    "detector": f"{chart}, {model}",
                    "data": f"{lengths}, p = {hazard}",
                    "threshold": threshold,
                    "true": true,
                    "KM": scored.add.mean,
                    "LB": scored.lb_add,
                }


def limits(runs, horizon):
    """What KM and LB tend to with ever more sequences, of lengths from horizon / 10 to horizon."""
    fits = np.clip((horizon - runs + 1) / (horizon - horizon // 10 + 1), 0, 1)
    return {"KM": np.minimum(runs, horizon).mean(), "LB": np.average(runs, weights=fits)}


def bias_rows(count, rng):
    """Bias = (mean estimate - limit) + (limit - true ARL), for CUSUM at threshold 3."""
    runs = true_alarms("Gaussian", "CUSUM", [3], np.full(20 * count, np.inf), rng)[0] + 1
    data = sequences(20 * count, (30, 300), changed=0.5, seed=rng)
    monitor = km.Monitor({"cusum": CUSUM(**MODELS["Gaussian"][1], threshold=3)}, runs="first")
    alarms = data.first_alarms(monitor.update_many(data.streams, data.values).index)
    for size in [5, 10, 20, 50, 100, 200, 500, 1000]:
        trials = (
            column.reshape(-1, size)[:count] for column in (alarms, data.changes, data.lengths)
        )
        scores = [km.score(*trial) for trial in zip(*trials, strict=True)]
        found = np.array(
            [[trial.arl.mean, trial.lb_arl] for trial in scores], float
        )  # None becomes NaN
        means = dict(zip(["KM", "LB"], np.nanmean(found, axis=0), strict=True))
        biases = {name: means[name] - limit for name, limit in limits(runs, 300).items()}
        yield {"part": "Finite-sample part", "x": size} | biases
    for horizon in [30, 50, 100, 200, 300, 500, 1000, 2000]:
        biases = {name: limit - runs.mean() for name, limit in limits(runs, horizon).items()}
        yield {"part": "Truncation part", "x": horizon} | biases


def draw(table, x, unit, **options):
    curves = [name for name in COLOURS if name in table.column_names]
    figure = px.line(
        table,
        x,
        curves,
        color_discrete_map=COLOURS,
        labels={"value": unit, "variable": ""},
        markers=True,
        template="plotly_white",
        **options,
    )
    figure.update_traces(marker_size=5, line_width=1.5)
    figure.update_traces(mode="lines", line_width=6, selector={"name": "true"})
    figure.update_traces(mode="lines", line_dash="3px", selector={"name": "naive"})
    figure.for_each_annotation(lambda title: title.update(text=title.text.partition("=")[2]))
    legend = {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"}
    return figure.update_layout(width=1100, legend=legend, margin={"t": 65, "r": 30, "b": 50})


def draw_arl(table):
    figure = draw(table, "threshold", "ARL (samples)", log_y=True, **GRID)
    shade = {"fillcolor": "#fdf3d7", "line_width": 0, "layer": "below"}
    for column, shape in enumerate(ARL_DATA.values(), 1):
        figure.add_hrect(np.max(shape["length"]), 10_000, col=column, **shade)
    figure.update_shapes(name="beyond the horizon", showlegend=True, selector=0)
    return figure.update_yaxes(range=np.log10([10, 10_000]), dtick=1)


def draw_add(table):
    figure = draw(table, "threshold", "ADD (samples)", **GRID)
    for row in range(1, 5):
        figure.update_yaxes(matches=next(figure.select_xaxes(row=row)).anchor, row=row)
    return figure.update_yaxes(rangemode="tozero")


def draw_bias(table):
    figure = draw(table, "x", "Bias (samples)", facet_col="part", log_x=True, height=400)
    figure.update_xaxes(matches=None, tickvals=table["x"].unique().to_pylist())
    figure.update_xaxes(title="Sequences, N (horizon 300)", col=1)
    figure.update_xaxes(title="Horizon (samples)", col=2)
    return figure.update_yaxes(zerolinecolor="#66727f", zerolinewidth=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Redraws the paper's simulations.")
    parser.add_argument("folder", type=Path, help="where to write the figures")
    parser.add_argument("--sequences", type=int, choices=[1000, 10_000], default=10_000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    parts = {
        "arl": (arl_rows, draw_arl),
        "add": (add_rows, draw_add),
        "bias": (bias_rows, draw_bias),
    }
    for name, (rows, figure) in parts.items():
        table = pa.Table.from_pylist(list(rows(args.sequences, np.random.default_rng(0))))
        pyarrow.csv.write_csv(table, args.folder / f"paper-{name}.csv")
        page = args.folder / f"paper-{name}.html"
        figure(table).write_html(page, {"displayModeBar": False}, include_plotlyjs="directory")
        print(page)
