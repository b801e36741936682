"""The risk set and the bootstrap against refitting lifelines."""

from functools import partial

import numpy as np
from lifelines import KaplanMeierFitter
from lifelines.utils import restricted_mean_survival_time
from timing import race, report, show

from kmstream.survival import RiskSet, arl, bootstrap, mtbfa

rng = np.random.default_rng(0)


def runs(count, whole):
    durations = rng.exponential(500, count)
    return np.ceil(durations) if whole else durations, rng.random(count) < 0.6


def refit(durations, events):
    fitted = KaplanMeierFitter().fit(durations, events)
    return restricted_mean_survival_time(fitted, t=durations.max())


def one_more_run(name, whole, steps=400):
    """The mean over enough steps to include taking the new runs into the table."""
    durations, events = runs(1_000_000, whole)
    risk = RiskSet()
    risk.add_many(durations, events)

    def step(news):
        for duration in news:
            risk.add(duration)
            risk.estimate()

    ours, peer = race(
        lambda: partial(step, runs(steps, whole)[0].tolist()),
        lambda: partial(refit, durations, events),
        rounds=3,
    )
    report(f"One more run on a million, {name}", ours / steps, peer, at_least=500)


def from_counts(distinct, calls=300):
    columns = np.arange(1.0, distinct + 1), rng.poisson(2, distinct), 1 + rng.poisson(2, distinct)

    def estimate():
        for _ in range(calls):
            RiskSet.from_counts(*columns).estimate()

    def both():
        for _ in range(calls):
            risk = RiskSet.from_counts(*columns)
            arl(risk), mtbfa(risk)

    alone, with_rate = (show(t / calls) for t in race(lambda: estimate, lambda: both))
    print(f"From {distinct:,} distinct durations: estimate {alone}, arl and mtbfa {with_rate}")


def resampling(count, streams, whole, resamples=1000, refits=5):
    durations, events = runs(count, whole)
    owners = np.arange(count) % streams
    members = np.arange(count).reshape(-1, streams).T

    def refit_each():
        for _ in range(refits):
            drawn = members[rng.integers(streams, size=streams)].ravel()
            refit(durations[drawn], events[drawn])

    ours, peer = race(
        lambda: partial(bootstrap, owners, durations, events, resamples=resamples),
        lambda: refit_each,
        rounds=3,
    )
    what = f"{count:,} {'whole' if whole else 'continuous'} durations in {streams:,} streams"
    report(f"A resample of {what}", ours / resamples, peer / refits, at_least=100)


if __name__ == "__main__":
    one_more_run("whole durations", whole=True)
    one_more_run("continuous durations", whole=False)
    for distinct in (10, 1000, 10_000):
        from_counts(distinct)
    for count, streams in [(100, 100), (2000, 20), (10_000, 10_000), (200_000, 1000)]:
        for whole in (True, False):
            resampling(count, streams, whole)
    resampling(200_000, 200_000, whole=True)
