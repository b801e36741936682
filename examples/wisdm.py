"""Trade-off curves on the WISDM Lab's Actitracker data, and the paper's table. See docs/paper.md.

python examples/wisdm.py FRAMES.csv FOLDER

FRAMES.csv has a row for each frame, in order, with the columns sequence, changed (0 or 1) and
norm. Every other column is a feature. Writes two figures as HTML, and the numbers in each as CSV.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import plotly.express as px
import pyarrow as pa
import pyarrow.csv

import kmstream as km
from kmstream.detectors import CUSUM, EWMA, NPFocus, PageHinkley, ShiryaevRoberts, Window

WARMUP = 30


class AuthorsChart:
    """A detector of your own needs only `update` and `drift_detected`."""

    def __init__(self, threshold):
        self.threshold = threshold
        self.index, self.mean, self.variance = 0, 0.0, 1.0
        self.drift_detected = False

    def update(self, x):
        if self.index:  # the authors skip frame 0
            step = x - self.mean
            self.mean += step / (self.index + 1)
            self.variance += (step * (x - self.mean) - self.variance) / (self.index + 1)
            statistic = self.advance(x, math.sqrt(self.variance))
            self.drift_detected = self.index >= WARMUP and statistic > self.threshold
        self.index += 1


class AuthorsCUSUM(AuthorsChart):
    up = down = 0.0

    def advance(self, x, std):
        z = (x - self.mean) / std
        self.up, self.down = max(0, self.up + z - 0.25), max(0, self.down - z - 0.25)
        return max(self.up, self.down)


class AuthorsEWMA(AuthorsChart):
    average = 0.0

    def advance(self, x, std):
        self.average = 0.9 * self.average + 0.1 * x
        spread = std * math.sqrt(0.1 / 1.9 * (1 - 0.9 ** (2 * self.index)))
        return abs(self.average - self.mean) / spread


PUBLISHED = {"CUSUM": (AuthorsCUSUM, 1.5, 4.53), "EWMA": (AuthorsEWMA, 0.5, 1.7)}
# A template, what it reads, and its lowest and highest threshold.
FAMILIES = {
    "CUSUM": (CUSUM(warmup=WARMUP), "norm", 1, 300),
    "EWMA": (EWMA(warmup=WARMUP), "norm", 1, 60),
    "Shiryaev-Roberts": (ShiryaevRoberts(warmup=WARMUP), "norm", 1, 300),
    "Page-Hinkley": (PageHinkley(min_instances=WARMUP), "norm", 0.2, 25),
    "NP-FOCuS": (NPFocus(quantiles=3, warmup=WARMUP), "features", 50, 2000),
    "Window, L1": (Window(WARMUP, "l1"), "features", 1, 150),
    "Window, normal": (Window(WARMUP, "normal"), "features", 300, 3000),
    "Window, AR": (Window(WARMUP, "ar"), "features", 0.1, 12),
}


class Sequence(NamedTuple):
    norm: np.ndarray
    features: np.ndarray
    change: int | None


def read(path):
    """The sequences of two frames or more, which are those that the authors use."""
    frames, named = pyarrow.csv.read_csv(path), ["sequence", "changed", "norm"]
    if not len(frames) or not set(named) < set(frames.column_names):
        raise ValueError(f"need comma-separated rows under the header {','.join(named)},FEATURES")
    sequence, changed, norm = (np.array(frames[name], float) for name in named)
    features = np.column_stack(frames.drop_columns(named).columns).astype(float)
    if np.isnan(np.column_stack([sequence, changed, norm, features])).any():
        raise ValueError("every cell must hold a number, and one is empty")
    return [
        Sequence(norm[rows], features[rows], min(np.flatnonzero(changed[rows]), default=None))
        for rows in (sequence == number for number in np.unique(sequence))
        if rows.sum() >= 2
    ]


def watch(detectors, sequences, column):
    monitor = km.Monitor(detectors, runs="first")
    for stream, sequence in enumerate(sequences):
        if sequence.change is not None:
            monitor.mark_change(stream, at=sequence.change)
        monitor.update_many(stream, getattr(sequence, column))
        monitor.end(stream)
    return monitor


def row(detector, threshold, scores):
    return {
        "detector": detector,
        "threshold": threshold,
        "km_arl": scores.arl.mean,
        "km_add": scores.add.mean,
        "lb_arl": scores.lb_arl,
        "naive_arl": scores.naive_arl,
        "lb_add": scores.lb_add,
        "false_alarms": scores.false_alarms,
        "undetected": scores.add.censored,
        "lower_bound": scores.arl.lower_bound or scores.add.lower_bound,
    }


def tradeoff_rows(sequences):
    for family, (template, column, low, high) in FAMILIES.items():
        thresholds = np.geomspace(low, high, 10).round(2).tolist()
        monitor = watch(km.sweep(template, threshold=thresholds), sequences, column)
        for threshold, scores in zip(thresholds, monitor.snapshot().values(), strict=True):
            yield row(family, threshold, scores)


def published_rows(sequences):
    """A monitor finds the alarms, and `score` counts them the authors' way."""
    changes, lengths = (
        [sequence.change for sequence in sequences],
        [len(sequence.norm) for sequence in sequences],
    )
    for family, (chart, low, high) in PUBLISHED.items():
        thresholds = np.linspace(low, high, 10).tolist()
        monitor = watch(km.sweep(chart, threshold=thresholds), sequences, "norm")
        timelines = [monitor.timeline(stream) for stream in range(len(sequences))]
        for threshold, name in zip(thresholds, monitor.detectors, strict=True):
            alarms = [min(timeline.alarms[name], default=None) for timeline in timelines]
            yield row(family, threshold, km.score(alarms, changes, lengths, convention="paper"))


def draw(rows, height):
    points = [
        row | {"estimate": name.upper(), "ARL": row[f"{name}_arl"], "ADD": row[f"{name}_add"]}
        for row in rows
        for name in ["km", "lb"]
    ]
    figure = px.line(
        pa.Table.from_pylist(points),
        "ARL",
        "ADD",
        color="estimate",
        color_discrete_sequence=["#0b6bb5", "#d9730d"],
        facet_col="detector",
        facet_col_wrap=4,
        facet_row_spacing=0.1,
        hover_data=["threshold", "false_alarms"],
        custom_data=["lower_bound", "undetected"],
        labels={"ARL": "ARL (frames)", "ADD": "ADD (frames)", "estimate": ""},
        log_x=True,
        log_y=True,
        height=height,
        markers=True,
        template="plotly_white",
    )
    for curve in figure.select_traces({"name": "KM"}):
        curve.name = "KM (hollow: a lower bound; numbers: changes not detected)"
        curve.text = [
            "" if i % 3 else f"{point[1]:.0f}" for i, point in enumerate(curve.customdata)
        ]
        curve.update(mode="lines+markers+text", textposition="top left", cliponaxis=False)
        curve.marker.color = [
            "white" if point[0] else curve.line.color for point in curve.customdata
        ]
        curve.marker.line = {"color": curve.line.color, "width": 1.5}
    figure.update_traces(line_width=1.5)
    # A timer that ignores the signal has a mean delay of half its ARL.
    chance = {"name": "chance", "mode": "lines", "line": {"color": "grey", "dash": "dot"}}
    arls = np.array([f(row["km_arl"] for row in rows) for f in (min, max)])
    figure.add_scatter(x=arls, y=arls / 2, showlegend=False, row="all", col="all", **chance)
    figure.data[-1].showlegend = True
    figure.for_each_annotation(lambda title: title.update(text=title.text.partition("=")[2]))
    ticks = [25, 50, 100, 200, 400]
    figure.update_xaxes(tickvals=ticks).update_yaxes(tickvals=[*ticks, 35, 75, 150])
    legend = {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"}
    margin = {"t": 65, "r": 30, "b": 50}
    return figure.update_layout(width=1100, legend=legend, margin=margin)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draws trade-off curves on the WISDM frames.")
    parser.add_argument("frames", type=Path, help="a CSV file: sequence, changed, norm, features")
    parser.add_argument("folder", type=Path, help="where to write the figures")
    args = parser.parse_args()
    try:
        sequences = read(args.frames)
    except (OSError, ValueError) as error:
        parser.error(f"{args.frames}: {error}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, find, height in ("published", published_rows, 400), ("tradeoff", tradeoff_rows, 620):
        rows = list(find(sequences))
        pyarrow.csv.write_csv(pa.Table.from_pylist(rows), args.folder / f"wisdm-{name}.csv")
        page = args.folder / f"wisdm-{name}.html"
        draw(rows, height).write_html(page, {"displayModeBar": False}, include_plotlyjs="directory")
        print(page)
