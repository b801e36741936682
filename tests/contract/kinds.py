"""Detectors of every kind. A new kind is one more line in `kinds`."""

from dataclasses import dataclass

import numpy as np
from river import anomaly, base, drift

import kmstream as km
from kmstream.detectors import (
    CUSUM,
    EWMA,
    AnyOf,
    Column,
    Limit,
    MaxZ,
    NOfM,
    NPFocus,
    Outlier,
    PageHinkley,
    Rate,
    Record,
    Repeats,
    Residuals,
    Roughness,
    Score,
    Shift,
    Smooth,
    Standardise,
    Stuck,
    TailZ,
    Views,
    Whiten,
    Window,
)

SENSORS = "flow", "heat", "battery"  # a number is the first, and a vector or a dict has them all
PAGER = "pager"  # the External detector


@dataclass(frozen=True)
class Kind:
    """`by_hand` gives the right alarms when it is updated with each sample that it `needs`."""

    template: object
    by_hand: object = None  # If it reads one sensor, it gets plain numbers, and else whole dicts.
    reads: tuple = ("flow",)
    needs: object = all  # or `any`, of those readings
    is_seeded: bool = True  # or else only a monitor can say what its alarms are


class Above:
    """It knows nothing of river, so its alarm stands for as long as its flag is up."""

    def __init__(self, limit):
        self.limit, self.drift_detected = limit, False

    def update(self, x):
        self.drift_detected = x > self.limit


class Sticky(Above):
    def update(self, x):
        self.drift_detected |= x > self.limit


class Holding:
    """Is up while `test` holds on the last reading of each sensor that is not silent."""

    def __init__(self, test, period):
        self.test, self.period, self.last, self.index = test, period, {}, 0
        self._drift_detected = False

    @property
    def drift_detected(self):
        return self._drift_detected

    def skip(self):
        self.index += 1

    def update(self, readings, time=None):
        now = self.index if time is None else time
        self.index += 1
        self.last |= {sensor: (now, x) for sensor, x in readings.items() if x is not None}
        heard = {sensor: x for sensor, (at, x) in self.last.items() if now - at <= 10 * self.period}
        self._drift_detected = self.test(heard)


class HoldingPulses(Holding, base.DriftDetector):
    """As with any river detector, each of its alarms is a pulse."""


class Either:
    """Is up while any sensor last read above its limit."""

    def __init__(self, **limits):
        self.limits, self.last, self.drift_detected = limits, {}, False

    def update(self, readings):
        self.last |= {sensor: x for sensor, x in readings.items() if x is not None}
        self.drift_detected = any(x > self.limits[sensor] for sensor, x in self.last.items())


class Gaussian:
    """A model in the style of scikit-learn."""

    def fit(self, rows):
        self.mean_ = rows.mean(axis=0)

    def score_samples(self, rows):
        return -((rows - self.mean_) ** 2).sum(axis=1)


def trained_scorer():
    scorer = anomaly.GaussianScorer(grace_period=50)
    for x in np.random.RandomState(0).normal(scale=0.8, size=200):
        scorer.learn_one({}, x)
    return scorer


def at_random(seed):
    return drift.DummyDriftDetector("random", t_0=20, w=16, seed=seed)


def kinds(shape, period):
    """`shape` is that of a sample, and `period` is the length from one sample to the next."""

    def column(*sensors):
        keys = [sensor if shape == "dict" else SENSORS.index(sensor) for sensor in sensors]
        return Column(keys if len(keys) > 1 else keys[0])

    def on_flow(template, **more):
        whole = template if shape == "number" else column("flow") | template
        return Kind(whole, template, **more)

    def on_both(template, by_hand=None):
        both = "flow", "heat"
        return Kind(column(*both) | template, by_hand or Column(both) | template, both, needs=any)

    def sweep(name, template, **values):
        swept = km.sweep(template, **values).values()
        return {f"{name} {rung}": on_flow(each) for rung, each in enumerate(swept)}

    found = {
        **sweep("chart", CUSUM(mean=0, std=1), threshold=[3, 5, 8]),
        **sweep("limit", Limit(deadband=1, on_delay=period, off_delay=2 * period), high=[1, 2]),
        "noisy": on_flow(Limit(high=0)),
        "learned chart": on_flow(EWMA(threshold=2.5, warmup=10)),
        "page hinkley": on_flow(PageHinkley(delta=0.2, threshold=6)),
        "window": on_flow(Window(width=10, threshold=9)),
        "focus": on_flow(NPFocus(threshold=20, warmup=10)),
        "n of m": on_flow(NOfM(high=1.5, n=2, m=4)),
        "stuck": on_flow(Stuck(on_delay=2 * period, tolerance=0.2)),
        "rate": on_flow(Smooth() | Rate(per=period) | Limit(high=0.5)),
        "record": on_flow(Record(memory=30, growth=0.5) | Limit(high=3)),
        "shift": on_flow(Shift(8) | Limit(high=2)),
        "learning step": on_flow(Whiten(warmup=40) | Limit(high=2.5)),
        "same learning step": on_flow(Whiten(warmup=40) | CUSUM(mean=0, std=1, threshold=4)),
        "fitted step": on_flow(Standardise().fit(np.linspace(-1, 2, 50)) | Limit(high=2)),
        "model": on_flow(Outlier(Gaussian()).fit(np.linspace(-1, 1, 50)) | Limit(high=9)),
        "river": on_flow(drift.PageHinkley(delta=0.2, threshold=6)),
        "seeded": on_flow(at_random(seed=1)),
        "unseeded": on_flow(at_random(seed=None), is_seeded=False),
        "plain class": on_flow(Above(2)),
        "restarting": on_flow(km.Restarting(Sticky(2.2))),
        "restarting unseeded": on_flow(km.Restarting(at_random(seed=None)), is_seeded=False),
        "scorer": on_flow(km.Threshold(anomaly.GaussianScorer(grace_period=10), 0.98)),
        "trained scorer": on_flow(km.Threshold(trained_scorer(), 0.98)),
        "lambda": on_flow(km.Threshold(lambda x: abs(x) - 1, 1.5)),
        "lambda that looks alike": on_flow(km.Threshold(lambda x: abs(x - 1), 1.5)),
        "score step": on_flow(Score(lambda x: x * x) | Limit(high=5)),
        "union of pulses": on_flow(AnyOf(CUSUM(mean=0, std=1, threshold=3), at_random(seed=1))),
        "union of levels": on_flow(AnyOf(Limit(low=-2, off_delay=period), Above(2))),
        PAGER: Kind(km.External(), reads=()),
    }
    if shape == "number":  # Its pulse stands until any sample, and not only until one with a flow.
        found["mixed union"] = on_flow(AnyOf(CUSUM(mean=0, std=1, threshold=2), Above(2)))
    else:
        standard = MaxZ().fit(np.tile([[1.0, 1.0], [-1.0, -1.0]], (10_000, 1)))
        furthest = Holding(lambda heard: max(map(abs, heard.values())) > 2.5005, period)
        found["fitted join"] = on_both(standard | Limit(high=2.5005), furthest)
        found["joining step"] = on_both(MaxZ(warmup=40) | Limit(high=2.5))
        found["steps and a join"] = on_both(Smooth() | MaxZ(warmup=40) | Limit(high=2.5))
        found["records of views"] = on_both(Views() | Record(memory=60) | Limit(high=5))
        related = np.random.RandomState(0).normal(size=(200, 2)) @ [[1, 0.5], [0, 1]]
        found["residuals"] = on_both(
            (Residuals() | Smooth(0.5) | TailZ()).fit(related) | Limit(high=2.5)
        )
        found["learned residuals"] = on_both(
            Residuals(warmup=40) | TailZ(warmup=40) | Limit(high=2)
        )
        found["repeats"] = on_both(Repeats(0.5) | MaxZ(model=[0, 0, 1, 1]) | Limit(high=1.5))
        found["roughness"] = on_both(Roughness() | Record(memory=20) | Limit(high=1))
        found["window on vectors"] = on_both(Window(10, "l1", threshold=4))
        either = AnyOf(column("flow") | Limit(high=2), column("heat") | Limit(high=2.2))
        found["union of sensors"] = Kind(either, Either(flow=2, heat=2.2), ("flow", "heat"), any)
        for name, slow in {
            "battery": Limit(high=1),
            "slow chart": CUSUM(mean=0, std=1, threshold=2),
        }.items():
            found[name] = Kind(column("battery") | slow, slow, ("battery",))
    if shape == "dict":
        gap = km.Threshold(lambda x: x["flow"] - x["heat"], 2.5)
        by_hand = HoldingPulses(lambda x: len(x) == 2 and x["flow"] - x["heat"] > 2.5, period)
        found["lambda on a dict"] = Kind(gap, by_hand, ("flow", "heat"), needs=any)
    return found
