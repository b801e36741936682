"""How often the advice is wrong: the figures of docs/methods.md from "Recommendation" on. Seeded.

python -m benchmarks.advice [STUDY...]

Each study returns one row of a table. The tests run the same studies on fewer fleets.
"""

import sys
import time

import numpy as np
from scipy.signal import lfilter

import kmstream as km
from benchmarks import truth
from benchmarks.accuracy import table
from kmstream.advice import assess
from kmstream.detectors import CUSUM, EWMA, Limit

STREAMS, LENGTH, TARGET = 20, 4000, 300


def white(rng, shape):
    return rng.standard_normal(shape)


def autocorrelated(rng, shape, keep=0.95):
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], noise)


def bursty(rng, shape):
    """Three times as loud for a twentieth of the time, in spells of up to some hundred samples."""
    return white(rng, shape) * np.where(autocorrelated(rng, shape, 0.995) > 1.645, 3, 1)


def unequal(rng, shape):
    return white(rng, shape) * rng.lognormal(0, 0.3, (shape[0], 1))


def cusums(count, slacks=(0.25,)):
    thresholds = np.geomspace(4, 80, count // len(slacks)).round(3).tolist()
    return km.sweep(CUSUM(mean=0, std=1), threshold=thresholds, slack=list(slacks))


def limits(heights=32):
    """From those that nearly always stand to those that never raise."""
    high = np.linspace(-3, 4, heights).round(3).tolist()
    return km.sweep(Limit(high=0), high=high, on_delay=[0, 1, 2, 4, 8, 16, 32, 64])


def timers(count, longest=1200):
    """A chart that alarms as soon as its warm-up is over, and then warms up again."""
    warmups = np.linspace(TARGET, longest, count).astype(int).tolist()
    return km.sweep(EWMA(threshold=1e-6), warmup=warmups)


def watch(detectors, values, starts, fault, shift=0.0, **settings):
    """A monitor that has seen each row of `values` as a stream, with one fault from its start."""
    monitor, (streams, length) = km.Monitor(detectors, **settings), values.shape
    since = np.arange(length) - np.reshape(starts, (-1, 1))
    values = values + shift * ((since >= 0) & (since < fault))
    monitor.update_many(np.repeat(np.arange(streams), length), values.ravel())
    for stream, start in enumerate(np.asarray(starts).tolist()):
        monitor.mark_change(stream, start)
        monitor.mark_recovery(stream, start + fault)
    return monitor


def picks(detectors, signal, fleets, *, starts=(200, 2400), fault=1500, shift=0.0, **settings):
    """With no shift the labels have nothing to do with the signal."""
    rng, found = np.random.default_rng(13), []
    for _ in range(fleets):
        values, at = signal(rng, (STREAMS, LENGTH)), rng.integers(*starts, STREAMS, endpoint=True)
        snapshot = watch(detectors, values, at, fault, shift, **settings).snapshot()
        pick = km.recommend(snapshot, TARGET)
        found.append(
            (bool(pick.name), any(setting.beats_chance for setting in pick.settings.values()))
        )
    recommended, skilled = np.mean(found, axis=0).tolist()
    return {"fleets": fleets, "recommends": recommended, "any beats chance": skilled}


def on_noisy_streams(fleets, streams=200, changes=40):
    """Alarms at random, at Zipf's rates. The changes fall on the noisiest streams."""
    rng, skilled = np.random.default_rng(19), 0
    for _ in range(fleets):
        monitor = km.Monitor({"pager": km.External()})
        for rank in range(1, streams + 1):
            alarms = np.unique(rng.integers(100_000, size=rng.poisson(1000 / rank)))
            monitor.record(rank, {"pager": alarms.tolist()}, watched=(0, 100_000))
        for rank, start in enumerate(rng.integers(1000, 90_000, changes).tolist(), 1):
            monitor.mark_change(rank, start)
            monitor.mark_recovery(rank, start + 2000)
        skilled += assess(monitor.snapshot())["pager"].beats_chance
    return {"fleets": fleets, "any beats chance": skilled / fleets}


def keeps_target(thresholds, streams, fleets, target=1000):
    """A one-sided CUSUM, whose true ARLs come from a Markov chain."""
    detectors = km.sweep(CUSUM(mean=0, std=1, slack=0.5, side="upper"), threshold=thresholds)
    true = {
        name: truth.cusum(chart.threshold, 0).sum() / target for name, chart in detectors.items()
    }
    rng, picked = np.random.default_rng(14), []
    for _ in range(fleets):
        values, at = white(rng, (streams, LENGTH)), rng.integers(200, 3800, streams)
        if name := km.recommend(watch(detectors, values, at, 100, 1).snapshot(), target).name:
            picked.append(true[name])
    return _kept(picked, fleets)


def limit_keeps_target(signal, fleets, target=1000):
    """The true ARLs come from a fleet that is 100 times as large."""
    rng, detectors, picked = np.random.default_rng(18), limits(), []
    for _ in range(fleets):
        values, at = signal(rng, (STREAMS, LENGTH)), rng.integers(200, 3800, STREAMS)
        picked.append(km.recommend(watch(detectors, values, at, 100, 3).snapshot(), target).name)
    chosen = {name: detectors[name] for name in picked if name}
    large = km.Monitor(chosen)
    large.update_many(np.repeat(np.arange(2000), LENGTH), signal(rng, (2000, LENGTH)).ravel())
    true = {name: scores.mtbfa.mean or np.inf for name, scores in large.snapshot().items()}
    return _kept([true[name] / target for name in picked if name], fleets)


def _kept(picked, fleets):
    return {
        "picks one": len(picked) / fleets,
        "pick meets the target": float(np.mean(np.array(picked) >= 1)),
        "median ARL of the pick / target": float(np.median(picked)),
    }


def finer_grid(sweep, signal, shift, target, fleets):
    """`sweep(n)` has n rungs, and each grid holds the one before it."""
    rng, answers = np.random.default_rng(15), []
    for _ in range(fleets):
        values, at = signal(rng, (8, LENGTH)), rng.integers(200, 3500, 8)
        snapshots = (watch(sweep(n), values, at, 300, shift).snapshot() for n in (3, 9, 65))
        answers.append([bool(km.recommend(snapshot, target).name) for snapshot in snapshots])
    coarse, finer, finest = np.array(answers).T
    return {
        "answers with 3 rungs": float(coarse.mean()),
        "lost with 9": int((coarse & ~finer).sum()),
        "lost with 65": int(((coarse | finer) & ~finest).sum()),
    }


def ladder(rungs):
    return km.sweep(CUSUM(mean=0, std=1, slack=0.25), threshold=np.linspace(8, 14, rungs).tolist())


def chance():
    few, many = cusums(16), cusums(1000, (0.1, 0.25, 0.5, 1))
    cases = {
        "White, 1 CUSUM": ({"one": CUSUM(mean=0, std=1, threshold=6)}, white, 400, {}),
        "White, 16 CUSUMs": (few, white, 400, {}),
        "Autocorrelated, 16 CUSUMs": (few, autocorrelated, 400, {}),
        "Bursty, 16 CUSUMs": (few, bursty, 400, {}),
        "Unequal streams, 16 CUSUMs": (few, unequal, 400, {}),
        "White, 16 CUSUMs, faults of 20": (few, white, 400, {"fault": 20}),
        "White, 1,000 CUSUMs": (many, white, 100, {}),
        "White, 1,000 thresholds of one CUSUM": (cusums(1000), white, 100, {}),
        "Bursty, 1,000 CUSUMs": (many, bursty, 100, {}),
        "1 timer": ({"one": EWMA(threshold=1e-6, warmup=700)}, white, 400, {}),
        "16 timers": (timers(16), white, 400, {}),
        "900 timers": (timers(900), white, 100, {}),
        "16 timers, all changes at 950 to 1,050": (timers(16), white, 400, {"starts": (950, 1050)}),
    }
    table(
        "Unrelated labels", ((title, picks(*case[:3], **case[3])) for title, case in cases.items())
    )
    table("Unrelated labels", [("On the noisiest streams", on_noisy_streams(100))])


def power():
    cases = {
        "16 CUSUMs": (cusums(16), 400, 1500),
        "16 CUSUMs, faults of 100": (cusums(16), 400, 100),
        "1,000 CUSUMs": (cusums(1000, (0.1, 0.25, 0.5, 1)), 50, 1500),
    }
    rows = (
        (title, picks(detectors, white, fleets, fault=fault, shift=0.5))
        for title, (detectors, fleets, fault) in cases.items()
    )
    table("20 shifts of half a sigma", rows)


def target():
    cases = [(rungs, streams) for rungs in (8, 200) for streams in (5, 20)]
    rows = (
        (case, keeps_target(np.linspace(4, 8, case[0]).round(3).tolist(), case[1], 400))
        for case in cases
    )
    table("Thresholds, streams", rows)


def levels():
    signals = {"White": white, "Autocorrelated": autocorrelated, "Bursty": bursty}
    table(
        "256 limits", ((title, picks(limits(), signal, 100)) for title, signal in signals.items())
    )
    table(
        "256 limits",
        ((title, limit_keeps_target(signal, 100)) for title, signal in signals.items()),
    )


def grid():
    cases = {"ARL in doubt": (white, 1, 3000), "Chance in doubt": (white, 0.15, 200)}
    table("CUSUM", ((title, finer_grid(ladder, *case, 400)) for title, case in cases.items()))


def speed():
    rng = np.random.default_rng(0)
    values, at = white(rng, (STREAMS, LENGTH)), rng.integers(200, 2400, STREAMS)
    monitor, times = watch(cusums(1000, (0.1, 0.25, 0.5, 1)), values, at, 1500, 0.5), []
    for _ in range(5):
        snapshot, start = monitor.snapshot(), time.process_time()
        km.recommend(snapshot, TARGET)
        times.append(time.process_time() - start)
    print(f"\nA recommendation among 1,000 settings takes {min(times) * 1000:.0f} ms.")


STUDIES = {study.__name__: study for study in (chance, power, target, levels, grid, speed)}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        STUDIES[name]()
