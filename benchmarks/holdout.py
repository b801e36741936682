"""Whether a search's advice holds on streams that it never saw. Seeded.

python -m benchmarks.holdout [STUDY...]

`real` reads the public data from ../shared/data, or from $DATA.
"""

import logging
import math
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import kmstream as km
from benchmarks import public
from benchmarks.accuracy import table

START, STEP, DAY = 1.7e9, 300, 86_400
TARGET = 2 * DAY  # for the simulated fleets


class Outcome(NamedTuple):
    """One search, and what its pick then did on unseen streams."""

    is_recommended: bool
    has_failed: bool
    margin: float  # the time between false alarms there, in targets
    caught: float  # the share of the faults there

    @property
    def keeps(self):
        return self.margin >= 1


def outcome(seen, unseen, target):
    """`seen` and `unseen` are arguments of `km.evaluate`."""
    result = km.evaluate(**seen, min_arl=target)
    name = result.search.name
    pick = {name: result._trial.templates[name]}  # `detector` would refuse one that failed.
    scores = km.evaluate(**unseen, detectors=pick).snapshot[name]
    margin = (scores.mtbfa.mean or math.inf) / target
    caught = scores.detections / max(len(scores.delays), 1)
    return Outcome(bool(result.recommendation.name), bool(result.standings.failed), margin, caught)


def summary(outcomes):
    def share(among, having):
        among = list(filter(among, outcomes))
        return f"{sum(map(having, among))} of {len(among)}"

    advised = [one for one in outcomes if one.is_recommended]
    return {
        "recommended": share(None, lambda one: one.is_recommended),
        "of those, keep the target": share(lambda one: one.is_recommended, lambda one: one.keeps),
        "worst ARL / target": f"{min((one.margin for one in advised), default=math.nan):.2f}",
        "faults caught": np.mean([one.caught for one in advised] or math.nan).item(),
        "all picks keep it": share(None, lambda one: one.keeps),
        "keep it, but failed": share(lambda one: one.keeps, lambda one: one.has_failed),
        "twice too noisy, and stopped": share(
            lambda one: one.margin < 0.5, lambda one: not one.is_recommended
        ),
    }


SETS = {"cloud, 7 d": public.cloud, "NAB, 7 d": public.nab, "SKAB, 30 min": public.skab}


def arguments(fleet):
    columns = {"stream": "stream", "time": "time", "value": "*"}
    return {"data": fleet.samples, "incidents": fleet.incidents, **columns}


def random_splits(fleet, splits):
    """The user has two thirds of the streams."""
    streams, rng = fleet.spans.index.to_numpy(), np.random.default_rng(23)
    for _ in range(splits):
        unseen, seen = np.split(rng.permutation(streams), [len(streams) // 3])
        yield outcome(arguments(fleet.only(seen)), arguments(fleet.only(unseen)), fleet.target)


def fleet(rng, streams=24, *, spread=0.0, flooding=0.0, churn=False, twitches=0, shift=3.0):
    """Six days for each stream, with a sample every five minutes and a fault of two hours.

    spread: of the logarithm of the streams' rates of spikes.
    flooding: the share of the streams that have thirty times the spikes.
    churn: each stream is eight pods, which come and go and are noisy as they start.
    twitches: the moments in a day at which all streams jump.
    """
    length, frames = 6 * DAY // STEP, []
    together = rng.random(length) < twitches * STEP / DAY
    common = together * rng.exponential(3, length)
    for stream in range(streams):
        rate = (
            0.002 * rng.lognormal(-(spread**2) / 2, spread) * (1 + 29 * (rng.random() < flooding))
        )
        x = rng.normal(size=length) + (rng.random(length) < rate) * rng.exponential(8, length)
        pods = np.zeros(length, int)
        if churn:
            pods = np.searchsorted(np.sort(rng.integers(length, size=7)), np.arange(length))
            x *= 1 + 2 * np.exp(-(np.arange(length) - pods.searchsorted(pods)) / 6)
        fault = np.zeros(length, bool)
        fault[rng.integers(100, length - 24) :][:24] = True
        columns = {"x": x + common + shift * fault, "fault": fault}
        names = [f"s{stream}-{pod}" for pod in pods]
        frames.append(
            pd.DataFrame({"pod": names, "t": START + STEP * np.arange(length), **columns})
        )
    return {"data": pd.concat(frames), "stream": "pod", "time": "t", "value": "x", "label": "fault"}


FLEETS = {
    "alike": fleet,
    "unequal": partial(fleet, spread=1.5),
    "a tenth flood": partial(fleet, flooding=0.1),
    "churn": partial(fleet, churn=True),
    "twitch together": partial(fleet, twitches=2),
    "all of those": partial(fleet, spread=1, churn=True, twitches=2),
    "faint faults": partial(fleet, shift=0.7),
}


def fresh_fleets(make, fleets):
    """Each pick is scored on another fleet of the same kind and size."""
    rng = np.random.default_rng(24)
    return [outcome(make(rng), make(rng), TARGET) for _ in range(fleets)]


def real(splits=24):
    rows = ((name, summary(list(random_splits(SETS[name](), splits)))) for name in SETS)
    table("Random splits of the streams", rows)


def simulated(fleets=20):
    rows = ((name, summary(fresh_fleets(make, fleets))) for name, make in FLEETS.items())
    table("Fleets of 24 streams", rows)


STUDIES = {study.__name__: study for study in (real, simulated)}

if __name__ == "__main__":
    logging.getLogger("kmstream").setLevel(logging.ERROR)
    for name in sys.argv[1:] or STUDIES:
        STUDIES[name]()
