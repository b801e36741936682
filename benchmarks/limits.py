"""Limits against run lengths in numpy; thresholds that share a scorer; and each step's cost."""

import numpy as np
from river import anomaly
from scipy import signal, stats
from timing import race, report, show

import kmstream as km
from kmstream.detectors import SPE, T2, Cycle, Lags, Limit, MaxZ, Smooth, Standardise, Whiten

RANDOM = np.random.default_rng(0)


def autocorrelated(size, rho=0.95):
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], RANDOM.normal(size=size))


def by_hand(values, settings):
    """Each setting is a height and its delays, which share its spells. Returns counts of alarms."""
    counts = []
    for high, delays in settings:
        edges = np.flatnonzero(np.diff(values > high, prepend=False, append=False))
        starts, clears = edges[::2], edges[1::2]
        for delay in delays:
            long = clears - starts > delay
            begins = np.append(0, clears[long] + 1)
            runs, last = starts[long] + delay + 1 - begins[:-1], len(values) - begins[-1:]
            curve = stats.ecdf(stats.CensoredData(runs, right=last[last > 0])).sf
            np.diff(curve.quantiles, prepend=0) @ np.append(1, curve.probabilities[:-1])
            counts.append(len(runs))
    return counts


def in_a_monitor(values, templates):
    monitor = km.Monitor(templates)
    monitor.update_many("pump", values)
    return [(scores.arl.mean, scores.false_alarms)[1] for scores in monitor.snapshot().values()]


def limits(lowest):
    values, delays = autocorrelated(1_000_000), [0, 1, 2, 3, 5, 8, 12, 20]
    heights = np.linspace(lowest, 4, 32)
    templates = km.sweep(Limit, high=heights, on_delay=delays)
    each = [(high, [delay]) for high in heights for delay in delays]
    assert in_a_monitor(values, templates) == by_hand(values, each)
    ours, peer, shrewd = race(
        lambda: lambda: in_a_monitor(values, templates),
        lambda: lambda: by_hand(values, each),
        lambda: lambda: by_hand(values, [(high, delays) for high in heights]),
        rounds=9,
    )
    what = f"256 limits from {lowest} to 4 sigma, {sum(by_hand(values, each)):,} alarms"
    report(what, ours, peer, at_least=2)
    report("The same, if the peer finds each height's spells only once", ours, shrewd)


def shared_scorer():
    values, template = RANDOM.random((3000, 4)), km.Threshold(anomaly.HalfSpaceTrees(seed=1), 0)
    sweeps = [km.sweep(template, threshold=np.linspace(0.8, 0.99, count)) for count in (16, 1)]
    many, one = race(
        *(lambda sweep=sweep: lambda: in_a_monitor(values, sweep) for sweep in sweeps), rounds=9
    )
    report("16 thresholds of HalfSpaceTrees, against one", many, one, at_most=1.3)


def steps():
    one, ten = autocorrelated(1_000_000), RANDOM.normal(size=(100_000, 10))
    cases = [(step, one) for step in (Standardise(), Whiten(), Cycle(1440), Smooth())]
    for step, values in cases + [(step, ten) for step in (MaxZ(), T2(), SPE(), Lags(2) | T2())]:
        ways = step.fit(values[:20_000]), step
        times = race(*(lambda way=way, x=values: lambda: way.apply(x) for way in ways), rounds=3)
        fitted, learning = (show(seconds / len(values)) for seconds in times)
        name = " | ".join(type(part).__name__ for part in step.parts)
        print(f"{name} on {values[0].size}: {fitted} a sample; {learning} learning as it goes")
    streams, chain = np.arange(1_000_000) % 1000, {"d": Whiten() | Limit(high=5)}
    (seconds,) = race(lambda: lambda: km.Monitor(chain).update_many(streams, one), rounds=2)
    print(f"Whiten learning on 1,000 new streams: {show(seconds / len(one))} a sample")


if __name__ == "__main__":
    limits(lowest=2)
    limits(lowest=1)
    shared_scorer()
    steps()
