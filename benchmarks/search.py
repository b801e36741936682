"""How good the search's pick is: the figures of docs/methods.md under "The search". Seeded.

python -m benchmarks.search [STUDY...]

`plant` and `speed` read the Tennessee Eastman files from ../shared/data/tep, or from $TEP.
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import kmstream as km
from benchmarks.accuracy import table
from benchmarks.advice import autocorrelated
from kmstream.detectors import CUSUM

DAY, STREAMS, DAYS, FAULT, TARGET = 288, 6, 40, 100, 1000
PLANT = Path(os.environ.get("TEP", Path(__file__).parents[2] / "shared/data/tep"))
DETECTABLE = 0, 1, 2, 4, 5, 6, 7, 8, 10  # its runs, but for faults 3 and 9

SHAPES = {
    "none": lambda phase: 0 * phase,
    "sine": lambda phase: 5 * np.sin(2 * np.pi * phase),
    "square": lambda phase: 10.0 * ((phase > 1 / 3) & (phase < 3 / 4)),
    "sawtooth": lambda phase: 10 * phase,
    "two peaks": lambda phase: sum(10 * np.exp(-(((phase - at) * 25) ** 2)) for at in (0.3, 0.75)),
}


def fleet(rng, shape, keep, shift, streams=STREAMS, days=DAYS, every=1500):
    """A sample every five minutes, with noise of unit variance and a fault about every `every`.

    Returns the table, and the innovations that a detector which knows the model would watch.
    """
    length = days * DAY
    fault = np.zeros((streams, length), bool)
    for stream in range(streams):
        for start in range(0, length - every + 1, every):
            fault[stream, start + rng.integers(every - FAULT) :][:FAULT] = True
    residuals = autocorrelated(rng, fault.shape, keep) + shift * fault
    innovations = (residuals - keep * np.roll(residuals, 1, axis=1)) / np.sqrt(1 - keep**2)
    innovations[:, 0] = 0
    columns = {
        "pump": np.repeat(np.arange(streams), length),
        "time": np.tile(1.7e9 + 300.0 * np.arange(length), streams),
        "x": (20 + SHAPES[shape](np.arange(length) % DAY / DAY) + residuals).ravel(),
        "fault": fault.ravel(),
    }
    return pa.table(columns), pa.table(columns | {"x": innovations.ravel()})


def evaluate(data, detectors=None, timed=True, **options):
    clock = {"time": "time"} if timed else {}
    return km.evaluate(data, detectors, value="x", label="fault", stream="pump", **clock, **options)


def fresh_scores(result, data, timed=True):
    return evaluate(data, {"pick": result.detector}, timed).snapshot["pick"]


def knowing(innovations):
    """The least time undetected of a CUSUM on the true innovations, with just the target's ARL."""
    slacks = [0.125, 0.25, 0.5, 1, 1.5, 2]
    thresholds = np.geomspace(1, 30, 60).round(2).tolist()
    charts = km.sweep(CUSUM(mean=0, std=1), slack=slacks, threshold=thresholds)
    every = evaluate(innovations, charts, timed=False).snapshot.values()
    return min(
        scores.undetected(FAULT).mean for scores in every if (scores.mtbfa.mean or np.inf) >= TARGET
    )


def against_the_truth(shape, keep, shift, fleets, timed=True):
    """The picks and the knowing CUSUM are scored on one long fresh fleet."""
    rng, step = np.random.default_rng(20), 300 if timed else 1
    fresh, innovations = fleet(rng, shape, keep, shift, streams=15)
    best, waits, arls = knowing(innovations), [], []
    for _ in range(fleets):
        result = evaluate(fleet(rng, shape, keep, shift)[0], None, timed, min_arl=TARGET * step)
        scores = fresh_scores(result, fresh, timed)
        waits.append(scores.undetected(FAULT * step).mean / step)
        arls.append((scores.mtbfa.mean or np.inf) / step)
    return {
        "knowing CUSUM": f"{best:.1f}",
        "allowed": f"{1.5 * best + 3:.1f}",
        "mean of the picks": f"{np.mean(waits):.1f}",
        "worst": f"{max(waits):.1f}",
        "least ARL": f"{min(arls):,.0f}",
    }


def promise(shape, keep, days, fleets, streams=STREAMS):
    """Each pick is scored on the held-out data and on a fresh fleet, to its own horizon."""
    rng, found = np.random.default_rng(21), []
    for _ in range(fleets):
        result = evaluate(fleet(rng, shape, keep, 2, streams, days, 750)[0], min_arl=TARGET * 300)
        scores = fresh_scores(result, fleet(rng, shape, keep, 2, 400 // days, days, 750)[0])
        held, rate = result.holdout, 1 / (scores.mtbfa.mean or np.inf)
        waits = held.undetected.mean, scores.undetected(held.horizon).mean
        found.append(
            (
                rate * TARGET * 300 <= 1,
                held.promise == "failed",
                bool(result.recommendation.name),
                held.false_alarms,
                rate * held.watched,
                *waits,
            )
        )
    kept, failed, proven, alarms, expected, waited, true = np.array(found, float).T
    return {
        "fleets": fleets,
        "recommends": proven.mean().item(),
        "pick keeps the target": kept.mean().item(),
        "said to fail": failed.mean().item(),
        "held-out false alarms / fresh": _ratio(alarms, expected),
        "held-out undetected / fresh": _ratio(waited, true),
    }


def _ratio(found, true):
    found, true = found[found == found], true[found == found]  # if a change was held out
    error = np.std(found - true) / np.sqrt(len(true)) / true.mean()
    return f"{found.mean() / true.mean():.2f} ± {2 * error:.2f}"


def delays():
    cases = [(shape, keep, 2) for shape in SHAPES for keep in (0, 0.5, 0.8, 0.95)]
    cases += [("sine", 0, 1), ("square", 0.5, 1), ("sine", 0.95, 1)]
    table("Cycle, autocorrelation, shift", ((case, against_the_truth(*case, 2)) for case in cases))
    cases = [("sine", 0.5, 2), ("square", 0, 2), ("two peaks", 0.95, 2)]
    table(
        "With no time column", ((case, against_the_truth(*case, 2, timed=False)) for case in cases)
    )


def target():
    cases = {
        "White, 6 streams of 20 days": ("none", 0, 20, 40),
        "Square cycle at 0.8, 6 streams of 20 days": ("square", 0.8, 20, 40),
        "Sine at 0.5, 1 stream of 60 days": ("sine", 0.5, 60, 100, 1),
        "White, 1 stream of 10 days": ("none", 0, 10, 200, 1),
    }
    table("Fleet", ((title, promise(*case)) for title, case in cases.items()))


def search_the_plant(detectors, runs, **options):
    files = [PLANT / f"run{run:02}.csv" for run in runs]
    return km.evaluate(files, detectors, value="xm*", label="fault", **options)


def textbook_charts(false_alarms, runs):
    """Each one's mean delay, at the least threshold with no more false alarms than that.

    PCA keeps 90% of the variance. As for a limit, only a rise above the threshold is an alarm.
    """
    normal = np.loadtxt(PLANT / "normal.csv", delimiter=",", skiprows=1)
    data = [np.loadtxt(PLANT / f"run{run:02}.csv", delimiter=",", skiprows=1) for run in runs]
    z = (np.array(data)[:, :, :52] - normal.mean(axis=0)) / normal.std(axis=0)
    clean = np.array(data)[:, :, 52] == 0
    variances, axes = np.linalg.eigh(np.corrcoef(normal.T))
    kept, squares = np.cumsum(variances) > 0.1 * variances.sum(), (z @ axes) ** 2
    scores = {
        "largest |z|": abs(z).max(axis=2),
        "T²": (squares / variances)[:, :, kept].sum(axis=2),
        "SPE": squares[:, :, ~kept].sum(axis=2),
    }
    found = {}
    for name, score in scores.items():
        for threshold in np.sort(score[clean])[::-1]:
            rises = np.diff(1 * (score > threshold), prepend=0) > 0
            if (rises & clean).sum() > false_alarms:
                break
            waits = [
                np.append(rise[~own], True).argmax()
                for rise, own in zip(rises, clean, strict=True)
                if not own.all()
            ]
        found[name] = np.mean(waits)
    return found


def plant():
    """The search is given the runs with a detectable fault, or all. Both are scored on those."""
    for runs in DETECTABLE, range(11):
        result = search_the_plant(None, runs, fit=PLANT / "normal.csv", min_arl=480)
        pick = search_the_plant({"pick": result.detector}, DETECTABLE).snapshot["pick"]
        wait, charts = pick.undetected(800).mean, textbook_charts(pick.false_alarms, DETECTABLE)
        print(f"\n{result.search.name}: undetected {wait:.2f}, {pick.false_alarms} false alarms")
        print(*(f"{name} {delay:.2f}" for name, delay in charts.items()), sep="; ")
        print(f"Against the best of them: {wait / min(charts.values()):.2f}\n{result.holdout}")


def speed():
    def timed(title, run):
        for _ in range(2):  # the first may compile
            wall, processor = time.perf_counter(), time.process_time()
            run()
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
        print(f"{title}: {wall:.1f} s, and {processor:.1f} s of processor time")

    every = range(11)
    timed(
        "Plant", lambda: str(search_the_plant(None, every, fit=PLANT / "normal.csv", min_arl=480))
    )
    with TemporaryDirectory() as folder:
        data = fleet(np.random.default_rng(22), "square", 0.8, 2, 1, 34_723, 15_000)[0]
        pq.write_table(data, path := Path(folder, "long.parquet"))
        timed("Ten million rows", lambda: str(evaluate(path, min_arl="30d")))


STUDIES = {study.__name__: study for study in (delays, target, plant, speed)}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        STUDIES[name]()
