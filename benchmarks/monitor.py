"""The wrapper, the monitor and `score`, each beside its peer or its floor."""

import tracemalloc

import numpy as np
from lifelines import KaplanMeierFitter
from lifelines.utils import restricted_mean_survival_time
from river import drift
from scipy import stats
from timing import race, report, show

import kmstream as km

RNG = np.random.default_rng(0)
SWEEP = km.sweep(km.detectors.PageHinkley(), threshold=np.geomspace(5, 50, 16).round(1))


def one_by_one(detector, samples):
    def run():
        for x in samples:
            detector.update(x)
            detector.drift_detected  # noqa: B018

    return run


def wrapper(count=200_000):
    samples = RNG.normal(size=count).tolist()

    def wrapped():
        detector = km.Monitored(drift.PageHinkley())
        return lambda: (one_by_one(detector, samples)(), detector.scores.arl)

    times = race(wrapped, lambda: one_by_one(drift.PageHinkley(), samples), rounds=15)
    report("Monitored(PageHinkley()), a sample", *np.divide(times, count), at_most=1.3)


def river_in_bulk(streams, detectors, count=100_000):
    names = [f"pump-{n}" for n in RNG.integers(0, streams, count)]
    samples = RNG.normal(size=count).tolist()
    templates = km.sweep(drift.PageHinkley(), threshold=range(30, 30 + detectors))

    def monitored():
        monitor = km.Monitor(templates)
        monitor.update_many(list(set(names)), [None] * len(set(names)))
        return lambda: (monitor.update_many(names, samples), monitor.snapshot())

    def bare():
        held = {name: [template.clone() for template in templates.values()] for name in set(names)}

        def run():
            for name, x in zip(names, samples, strict=True):
                for detector in held[name]:
                    detector.update(x)
                    detector.drift_detected  # noqa: B018

        return run

    what = f"update_many, {detectors} river detectors on {streams:,} streams, a sample"
    report(what, *np.divide(race(monitored, bare, rounds=9), count), at_most=1.15)


def with_lifelines(durations, events):
    fitted = KaplanMeierFitter().fit(durations, events)
    return restricted_mean_survival_time(fitted, durations.max())


def with_scipy(durations, events):
    curve = stats.ecdf(stats.CensoredData.right_censored(durations, ~events)).sf
    return curve.quantiles[0] + curve.probabilities[:-1] @ np.diff(curve.quantiles)


def offline(count, target, shortest=100, longest=1000, changed=0.5):
    lengths = RNG.integers(shortest, longest + 1, count)
    changes = np.where(RNG.random(count) < changed, RNG.integers(0, lengths), np.inf)
    alarms = np.minimum(RNG.geometric(1 / 400, count) - 1, changes + RNG.poisson(8, count))
    alarms[alarms >= lengths] = np.inf

    def ours():
        scores = km.score(alarms, changes, lengths)
        return scores.arl.mean, scores.add.mean if changed else 0

    def theirs(fit):
        limits = np.minimum(changes, lengths)
        arl = fit(np.minimum(alarms + 1, limits), alarms < limits)
        if not changed:
            return arl, 0
        late = (changes < lengths) & (alarms >= changes)
        delays = np.minimum(alarms, lengths - 1)[late] - changes[late]
        return arl, fit(delays, alarms[late] < np.inf)

    np.testing.assert_allclose(ours(), theirs(with_scipy))
    rivals = ours, lambda: theirs(with_lifelines), lambda: theirs(with_scipy)
    mine, *peers = race(*(lambda run=run: run for run in rivals), rounds=5 if count > 1e4 else 100)
    peer = ["lifelines", "scipy"][int(np.argmin(peers))]
    what = f"score, {count:,} sequences of {shortest} to {longest:,}, {changed:.0%} changed"
    report(f"{what}, against {peer}", mine, min(peers), at_least=target)


def snapshots(streams=100_000):
    def start():
        monitor, every = km.Monitor(SWEEP), np.arange(streams)
        for _ in range(20):
            monitor.update_many(RNG.integers(0, streams, 10**6), RNG.normal(size=10**6))
        monitor.mark_many(every[::10], RNG.integers(0, 200, len(every[::10])))
        monitor.snapshot()
        return monitor

    start()
    tracemalloc.start()
    monitor = start()
    size = tracemalloc.get_traced_memory()[0] / streams
    tracemalloc.stop()
    runs = [monitor.runs(name) for name in SWEEP]

    def after(share):
        moved = np.arange(int(streams * share))
        monitor.update_many(moved, RNG.normal(size=len(moved)))
        return lambda: [
            (scores.arl.mean, scores.add.mean) for scores in monitor.snapshot().values()
        ]

    def refit():
        return lambda: [
            with_lifelines(table.durations, table.events) for both in runs for table in both
        ]

    whole, part, peer = race(lambda: after(1), lambda: after(0.01), refit)
    what = f"snapshot, {streams:,} open streams, 16 detectors"
    report(f"{what}, all with new samples, against lifelines", whole, peer, at_least=30)
    report(f"{what}, 1% with new samples, against lifelines", part, peer, at_least=20)
    print(f"bytes allocated a stream, after 200 samples and its alarms: {size:,.0f}")


def wisdm_shape(sequences=51_326, frames=1_369_349, longest=54_401):
    weights = RNG.lognormal(0, 2, sequences - 1)
    spare = RNG.multinomial(frames - longest - len(weights), weights / weights.sum())
    lengths = np.append(1 + spare, longest)
    streams, values = np.repeat(np.arange(sequences), lengths), RNG.normal(size=frames)

    def run():
        monitor = km.Monitor(SWEEP, runs="first")
        monitor.mark_many(np.arange(0, sequences, 2), lengths[::2] // 2)
        monitor.update_many(streams, values)
        monitor.end_many(range(sequences))
        return monitor.snapshot().rows()

    print(f"the large WISDM subset's shape, 16 detectors: {show(race(lambda: run)[0])}")


def late_labels(alarms):
    monitor = km.Monitor({"loud": km.External()}, history=alarms)
    monitor.record("s", {"loud": range(0, 10 * alarms, 10)}, watched=(0, 10 * alarms))
    monitor.mark_recovery("s", at=100)
    monitor.snapshot()

    def run():
        for _ in range(100):
            monitor.mark_change("s", at=50)
            monitor.unmark("s", at=50)

    print(f"a late label behind {alarms:,} alarms: {show(race(lambda: run)[0] / 200)}")


if __name__ == "__main__":
    wrapper()
    for shape in (1, 1), (1000, 1), (1000, 4):
        river_in_bulk(*shape)
    for size in (1000, 2), (50_000, 4), (1_000_000, 4), (1_000_000, 6, 30, 3000, 0):
        offline(*size)
    for alarms in 1000, 1_000_000:
        late_labels(alarms)
    snapshots()
    wisdm_shape()
