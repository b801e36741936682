"""The unaided search against short scripts, on the public labelled data. Seeded.

python -m benchmarks.rivals [SET...]

Each set's streams are dealt into three folds. The search picks, and each rival is tuned, on two of
them, and is then counted on the third. A cell sums the three, by kmstream's own run rules.

A rival turns a stream into scores. It learns from the set's normal file, or else from the stream's
own start, and never looks ahead. Its alarm stands for a while after the last high score.
"""

import logging
import sys
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d

from benchmarks import public
from benchmarks.accuracy import table
from kmstream.detectors import Limit

FOLDS = 3
MOST_IN_ALARM = 0.2  # of normal time. The search fails a pick that stands for longer.
MARGIN = (
    0.8  # A rival is tuned to this share of the false alarms and time in alarm that it may have.
)
THRESHOLDS = np.geomspace(1e-3, 1e4, 500)
HOLDS = 0, 3, 10, 30, 100, 300  # samples
WARMUPS = 10, 100, 400  # samples
FEW = 8  # With at most this many sensors, a rival may also watch one alone.
TINY = 1e-9


def mean(x, width):
    return pd.DataFrame(x).rolling(width, min_periods=1).mean().to_numpy()


def earlier(x, lag):
    return x[np.maximum(np.arange(len(x)) - lag, 0)]


def with_lags(x, lags):
    return np.hstack([earlier(x, lag) for lag in range(lags + 1)])


def novelty(x, width=4, memory=1000):
    """The distance from the last few samples to the nearest earlier ones."""
    nearest = np.full(x.shape, np.inf)
    for lag in range(width, min(memory, len(x) - width)):
        squares = (x[lag:] - x[:-lag]) ** 2
        distances = sum(squares[at : len(squares) - width + 1 + at] for at in range(width))
        np.minimum(nearest[-len(distances) :], distances, out=nearest[-len(distances) :])
    return np.sqrt(np.nan_to_num(nearest, posinf=0))


VIEWS = {
    "value": lambda x: x,
    "jump": lambda x: x - earlier(x, 1),
    "mean of 4": partial(mean, width=4),
    "mean of 24": partial(mean, width=24),
    "roughness": lambda x: mean(abs(x - earlier(x, 1)), 12),
    "novelty": novelty,
}


# A rival takes standardised samples, of which the first `warmup` are for learning. It yields the
# name of each of its settings with the scores, in one column or in one for each sensor.


def beyond_extreme(z, warmup):
    """How far a view is beyond its own earlier extreme, in units of its range."""
    scores = {}
    for name, view in VIEWS.items():
        if view is novelty and z.shape[1] > FEW:  # It would take minutes.
            continue
        x = view(z)
        high, low = (earlier(extreme.accumulate(x), 1) for extreme in (np.maximum, np.minimum))
        scores[name] = np.maximum(x - high, low - x) / (high - low + TINY)
        yield name, scores[name]
    for name in list(scores)[1:]:
        yield f"value or {name}", np.maximum(scores["value"], scores[name])
    yield "any view", np.max(list(scores.values()), axis=0)


def precision(normal, ridge):
    return np.linalg.inv(normal.T @ normal / len(normal) + ridge * np.eye(normal.shape[1]))


def ridge_residuals(z, warmup):
    """Each sensor less what the others, and perhaps the sample before, predict."""
    for lags, ridge in product((0, 1), (1e-4, 1e-2)):
        x = with_lags(z, lags)
        weights = precision(x[:warmup], ridge)
        residuals = (x @ weights / weights.diagonal())[:, : z.shape[1]]
        for width in 1, 4, 16:
            smooth = mean(residuals, width)
            spread = np.sqrt(smooth[:warmup].var(axis=0) + ridge)
            yield f"lags {lags}, ridge {ridge}, mean of {width}", abs(smooth) / spread


def mean_less_earlier(z, warmup):
    """A moving mean less the same a little earlier, in units of its spread so far."""
    for width, lag in product((3, 10, 30), (1, 3)):
        step = mean(z, width) - earlier(mean(z, width), lag * width)
        spread = np.sqrt(earlier(mean(step**2, len(z)), width))
        yield f"mean of {width}, {lag * width} earlier", abs(step) / (spread + TINY)


def rolling_mad(z, warmup):
    """The distance from a rolling median, in rolling medians of that distance."""
    for width in 30, 300:
        distance = abs(z - earlier(pd.DataFrame(z).rolling(width, 1).median().to_numpy(), 1))
        mad = pd.DataFrame(distance).rolling(width, 1).median().to_numpy()
        # Most readings of a count or a coarse sensor are equal, so that its MAD is 0.
        spread = earlier(np.maximum(mad, mean(distance, len(z)) / 2), 1)
        yield f"window {width}", distance / (spread + TINY)


def mahalanobis(z, warmup):
    for lags, width, ridge in product((0, 2), (1, 8), (1e-4, 1e-2)):
        x = mean(with_lags(z, lags), width)
        squares = np.mean(x @ precision(x[:warmup], ridge) * x, axis=1, keepdims=True)
        yield f"lags {lags}, ridge {ridge}, mean of {width}", np.sqrt(squares)


def isolation_forest(z, warmup):
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(n_estimators=50, random_state=24).fit(z[:warmup])
    scores = np.exp(-10 * forest.decision_function(z))[
        :, None
    ]  # This spreads them over THRESHOLDS.
    for width in 1, 4, 16:
        yield f"mean of {width}", mean(scores, width)


RIVALS = {
    "Beyond its extreme": beyond_extreme,
    "Ridge residuals": ridge_residuals,
    "Mean less earlier": mean_less_earlier,
    "Rolling MAD": rolling_mad,
    "Mahalanobis": mahalanobis,
    "IsolationForest": isolation_forest,
}


class Stream(NamedTuple):
    name: str
    times: np.ndarray
    values: np.ndarray
    faults: np.ndarray  # the first index of each, and the one after its last
    normal: np.ndarray  # whether each sample is in no fault
    step: float  # the usual time between samples


def streams_of(fleet):
    for name, frame in fleet.samples.groupby("stream"):
        rows = frame.sort_values("time", kind="stable")
        times, normal = rows.time.to_numpy(), np.ones(len(rows), bool)
        faults = times.searchsorted(fleet.only([name]).incidents[["start", "end"]].to_numpy())
        for start, stop in faults:
            normal[start:stop] = False
        values = rows[fleet.sensors].ffill().fillna(0).to_numpy(float)
        yield Stream(name, times, values, faults, normal, np.median(np.diff(times)))


def scored(rival, stream, fleet):
    """Yields each setting's name, with how many thresholds each sample's score is above."""
    lesson = np.empty((0, len(fleet.sensors))) if fleet.fit is None else fleet.fit[fleet.sensors]
    x = np.vstack([lesson, stream.values])
    for warmup in [len(lesson)] if len(lesson) else WARMUPS:
        spread = x[:warmup].std(axis=0)
        z = (x - x[:warmup].mean(axis=0)) / np.where(spread > TINY, spread, 1)
        for setting, scores in rival(z, warmup):
            watched = {"all": scores.max(axis=1)}
            if 1 < scores.shape[1] <= FEW:
                watched |= zip(fleet.sensors, scores.T, strict=True)
            for sensor, score in watched.items():
                heights = THRESHOLDS.searchsorted(score) * (np.arange(len(x)) >= warmup)
                yield f"{sensor}: {setting}, warm-up {warmup}", heights[len(lesson) :]


def held(heights, hold):
    return maximum_filter1d(heights, hold + 1, mode="constant", origin=hold // 2)


def tally(stream, heights):
    """At each threshold: faults caught, samples undetected, false alarms, time clean and not."""

    def above(heights):
        return len(heights) - np.bincount(heights, minlength=len(THRESHOLDS) + 1).cumsum()[:-1]

    before, levels = np.append(0, heights[:-1]), np.arange(len(THRESHOLDS))
    rises = heights > before
    caught, undetected = np.zeros((2, len(levels)))
    for start, stop in stream.faults:
        waits = np.full(len(levels), stop - start)
        for at in start + np.flatnonzero(rises[start:stop])[::-1]:
            waits[before[at] : heights[at]] = at - start
        caught += waits < stop - start
        undetected += waits
    false = above(heights[rises & stream.normal]) - above(before[rises & stream.normal])
    stood = above(before[stream.normal]) * stream.step
    return np.array([caught, undetected, false, stream.normal.sum() * stream.step - stood, stood])


def tuned(tallies, target):
    """The setting and threshold that catch the most within the target, and then the soonest."""
    caught, undetected, false, clean, stood = np.stack(list(tallies.values()), axis=1)
    excess = np.maximum(false * target / (clean + TINY), stood / (clean + stood) / MOST_IN_ALARM)
    order = np.lexsort([key.ravel() for key in (false, undetected, -caught, excess.clip(MARGIN))])
    setting, level = np.unravel_index(order[0], caught.shape)
    return *list(tallies)[setting], level


def rival_scores(rival, fleet, folds):
    """Yields what the rival was tuned to without each fold, and its scores on that fold."""
    streams, tallies = list(streams_of(fleet)), [{} for _ in folds]
    for stream in streams:
        for setting, heights in scored(rival, stream, fleet):
            for hold in HOLDS:
                counts = tally(stream, held(heights, hold))
                for fold, inner in zip(folds, tallies, strict=True):
                    if stream.name not in fold:
                        inner[setting, hold] = inner.get((setting, hold), 0) + counts
    for fold, inner in zip(folds, tallies, strict=True):
        setting, hold, level = tuned(inner, fleet.target)
        alarms = []
        for stream in (stream for stream in streams if stream.name in fold):
            heights = next(found for name, found in scored(rival, stream, fleet) if name == setting)
            stands = 1.0 * (held(heights, hold) > level)
            alarms.append(pd.DataFrame({"stream": stream.name, "time": stream.times, "x": stands}))
        outer = fleet.only(fold)._replace(samples=pd.concat(alarms))
        scores = outer.evaluate({"rival": Limit(high=0.5)}).snapshot["rival"]
        yield f"{setting}, above {THRESHOLDS[level]:.3g}, stands for {hold}", scores


def search_scores(fleet, folds):
    """Yields the pick without each fold, and its scores on that fold. A failed pick counts too."""
    for fold in folds:
        result = fleet.only(fleet.spans.index.difference(fold)).evaluate(fit=fleet.fit)
        name = result.search.name
        pick = {"pick": result._trial.templates[name]}  # `detector` would refuse one that failed.
        failed = " (failed its own check)" if result.standings.failed else ""
        yield name + failed, fleet.only(fold).evaluate(pick).snapshot["pick"]


def cell(folds, target):
    """Faults caught, with false alarms in brackets. A dagger marks a missed target."""
    false, clean = (
        sum(fold.false_alarms for fold in folds),
        sum(fold._clean.length for fold in folds),
    )
    stood = sum(fold.stood for fold in folds)
    is_kept = false * target <= clean and stood <= MOST_IN_ALARM * (clean + stood)
    return f"{sum(fold.detections for fold in folds)} ({false}){'' if is_kept else ' †'}"


def against_the_textbook(folds):
    """The samples undetected, over those of the best chart that has no more false alarms."""
    from benchmarks.search import DETECTABLE, textbook_charts

    waits = [fold.undetected(800 * 180).mean / 180 for fold in folds]
    wait = np.average(waits, weights=[len(fold.delays) for fold in folds])
    charts = textbook_charts(sum(fold.false_alarms for fold in folds), DETECTABLE)
    return f"{wait / min(charts.values()):.2f}"


def contest(fleet, rivals=RIVALS):
    """Each entrant's settings and scores, with one for each fold."""
    folds = [fleet.spans.index[start::FOLDS] for start in range(FOLDS)]
    entrants = {"The search": search_scores(fleet, folds)}
    entrants |= {name: rival_scores(rival, fleet, folds) for name, rival in rivals.items()}
    return {name: tuple(zip(*results, strict=True)) for name, results in entrants.items()}


SETS = {
    "nab": ("NAB, 7 d", public.nab),
    "cloud": ("Cloud monitoring, 7 d", public.cloud),
    "batadal": ("BATADAL, 30 d", partial(public.batadal, FOLDS)),
    "skab": ("SKAB, 30 min", public.skab),
    "tep": ("Tennessee Eastman, 1 d", public.tep),
    "wisdm": ("WISDM, 10 min", public.wisdm),
}


def rows(names):
    for name in names:
        title, read = SETS[name]
        fleet = read()
        results = contest(fleet)
        for entrant, (settings, _) in results.items():
            print(f"{title}, {entrant}:", *settings, sep="\n    ", file=sys.stderr)
        scores = {entrant: folds for entrant, (_, folds) in results.items()}
        faults = sum(len(fold.delays) for fold in scores["The search"])
        cells = {entrant: cell(folds, fleet.target) for entrant, folds in scores.items()}
        yield title, {"Faults": faults} | cells
        if name == "tep":
            delays = {entrant: against_the_textbook(folds) for entrant, folds in scores.items()}
            yield "Its delay / the best textbook chart's", {"Faults": ""} | delays


if __name__ == "__main__":
    logging.getLogger("kmstream").setLevel(logging.ERROR)
    if unknown := set(sys.argv[1:]) - set(SETS):
        sys.exit(f"no set is named {min(unknown)}; there are {', '.join(SETS)}")
    table("Data, target", list(rows(sys.argv[1:] or SETS)))
    print(f"\n† Too many false alarms, or in alarm for over {MOST_IN_ALARM:.0%} of normal time.")
