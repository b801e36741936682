"""The public labelled data, each set with its target, from ../shared/data, or $DATA."""

import os
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import kmstream as km

DATA = Path(os.environ.get("DATA", Path(__file__).parents[2] / "shared/data"))
START, HOUR, DAY = 1.7e9, 3600, 86_400


class Fleet(NamedTuple):
    """`samples` has a stream, a time and sensors. An incident's stream may be a pattern."""

    samples: pd.DataFrame
    incidents: pd.DataFrame
    target: float
    fit: pd.DataFrame | None = None  # normal samples that are set aside to learn from

    def evaluate(self, detectors=None, **options):
        columns = {"stream": "stream", "time": "time", "value": "*"}
        return km.evaluate(
            self.samples,
            detectors,
            incidents=self.incidents,
            min_arl=self.target,
            **columns,
            **options,
        )

    @property
    def sensors(self):
        return list(self.samples.columns.drop(["stream", "time"]))

    @property
    def spans(self):
        return self.samples.groupby("stream").time.agg(["min", "max"])

    def only(self, streams):
        samples, incidents = (table[table.stream.isin(streams)] for table in self[:2])
        return self._replace(samples=samples, incidents=incidents)

    def moved(self, rng, together=True):
        """The labels go round on their streams, by one offset or by one for each stream."""
        first, last = self.spans.loc[self.incidents.stream].to_numpy().T
        shares = dict.fromkeys(self.incidents.stream, rng.uniform(0.1, 0.9))
        if together:
            offsets = self.incidents.stream.map(shares) * np.median(last - first)
        else:
            shares = {stream: rng.uniform(0.1, 0.9) for stream in shares}
            offsets = self.incidents.stream.map(shares) * (last - first)
        starts = first + (self.incidents.start + offsets - first) % (last - first)
        ends = starts + self.incidents.end - self.incidents.start
        return self._replace(incidents=self.incidents.assign(start=starts, end=ends))


def seconds(times):
    return (pd.to_datetime(times) - pd.Timestamp(0)).dt.total_seconds()


def labelled(frames, label, target):
    """Tables by the name of their stream, each with a time in seconds and a column of labels."""
    samples, incidents = [], []
    for stream, unsorted in frames.items():
        frame = unsorted.sort_values("time", kind="stable")
        edges = np.flatnonzero(np.diff(frame[label] > 0, prepend=False, append=False))
        times = np.append(frame.time, frame.time.max() + frame.time.diff().median())
        incidents += [(stream, *span) for span in times[edges].reshape(-1, 2)]
        samples.append(frame.drop(columns=label).assign(stream=stream))
    incidents = pd.DataFrame(incidents, columns=["stream", "start", "end"])
    return Fleet(pd.concat(samples), incidents.query("start < end"), target)


def read(pattern, time="time", **options):
    """The tables of these files, by name."""
    frames = {file.stem: pd.read_csv(file, **options) for file in sorted(DATA.glob(pattern))}
    if not frames:
        raise FileNotFoundError(f"no file matches {DATA / pattern}; $DATA names the folder")
    if time is None:
        return frames
    return {name: frame.assign(time=seconds(frame.pop(time))) for name, frame in frames.items()}


def in_turn(frames, step):
    """Gives times to recordings that have none, so that no two faults begin together."""
    return {
        name: frame.assign(time=START + turn * 7 * DAY + step * np.arange(len(frame)))
        for turn, (name, frame) in enumerate(frames.items())
    }


def cloud():
    return labelled(read("cloud/series/*.csv"), "label", 7 * DAY)


def nab():
    frames = read("nab/half/*.csv", "timestamp")
    samples = pd.concat(frame.assign(stream=name) for name, frame in frames.items())
    incidents = pd.read_csv(DATA / "nab/half_incidents.csv")
    incidents = incidents.assign(start=seconds(incidents.start), end=seconds(incidents.end))
    return Fleet(samples, incidents, 7 * DAY)


def batadal(parts=1):
    """The year of the attacks is one stream, or is cut into several between attacks."""
    normal, attacked = read("batadal/*.csv").values()
    attacks = np.flatnonzero(np.diff(attacked.label, prepend=0, append=0)).reshape(-1, 2)
    cuts = [
        (before[-1, 1] + after[0, 0]) // 2
        for before, after in pairwise(np.array_split(attacks, parts))
    ]
    spans = pairwise([0, *cuts, len(attacked)])
    frames = {f"from row {start:04}": attacked[start:stop] for start, stop in spans}
    fit = normal.drop(columns="label").assign(stream="2014")
    return labelled(frames, "label", 30 * DAY)._replace(fit=fit)


def skab():
    frames = read(
        "skab/valve1/*.csv", "datetime", sep=";", usecols=lambda name: name != "changepoint"
    )
    return labelled(frames, "anomaly", HOUR / 2)


def tep():
    """Faults 3 and 9 barely show, and are left out, as is usual."""
    frames = in_turn(read("tep/*.csv", None), 180)
    fit = frames.pop("normal").assign(stream="normal")
    del frames["run03"], frames["run09"]
    return labelled(frames, "fault", DAY)._replace(fit=fit)


def wisdm():
    """A frame is ten seconds. Like the paper, this leaves out the sequences of one frame."""
    sequences = pd.read_csv(DATA / "wisdm/frames.csv", index_col="sequence").groupby("sequence")
    frames = {
        f"{number:02}": frame.reset_index(drop=True)
        for number, frame in sequences
        if len(frame) > 1
    }
    return labelled(in_turn(frames, 10), "changed", 600)
