"""What the first release of format 2 was given when it wrote the files named *-2* and *-2-*.

It took `events(0, 150)`, and then `RETIRED` was removed and pump-3 went idle. It stored its state
after `events(150, 300)`, and went on with `events(300, 400)` and `LATE`.
"""

import numpy as np
from river import anomaly, drift, forest

import kmstream as km
from kmstream.detectors import CUSUM, Column, Limit, MaxZ, NOfM, Rate, Smooth, Whiten

START = 1_700_000_000
RULES = {"clock": "time", "max_gap": 5, "window": 240, "settle": 2, "lead": 3, "skip": 4}
RETIRED = {"retired": Column("flow") | Limit(high=1)}
LATE = [
    {"stream": "pump-0", "incident": {"start": START + 20, "end": START + 60, "kind": "drift"}},
    {"stream": "pump-1", "incident": {"start": START + 105, "end": START + 140, "id": "INC-1"}},
    {"stream": "pump-2", "label": "withdraw", "id": "INC-2"},
]
VERDICT = START + 10, START + 40  # on pump-1


def noise(*shape):
    return np.random.RandomState(2).normal(size=shape).round(3)  # this generator is frozen


def detectors():
    flow, both = Column("flow"), Column(["flow", "heat"])
    return {
        **km.sweep(flow | CUSUM(warmup=10), threshold=[3, 5]),
        "limit": flow | Limit(high=1.5, deadband=1, on_delay=1, off_delay=2),
        "n of m": flow | NOfM(high=1, n=2, m=4),
        "rate": Column("heat") | Smooth() | Rate(per=1) | Limit(high=0.4),
        "whiten": flow | Whiten(warmup=50) | Limit(high=2.5),
        "joined": both | MaxZ(warmup=50) | Limit(high=2.5),
        "river": flow | drift.PageHinkley(delta=0.2, threshold=6),
        "restarting": flow | km.Restarting(drift.PageHinkley(delta=0.2, threshold=5)),
        "scorer": km.Threshold(anomaly.GaussianScorer(grace_period=10), 0.99),
        "lambda": km.Threshold(lambda x: abs(x["flow"] - x["heat"]), 3),
        "pager": km.External(),
    }


def events(start, stop):
    """Three pumps with gaps, a leak and a pager. A fourth is away from second 150 to 350."""
    readings = noise(400, 4, 2)
    for second in range(start, stop):
        for pump, (flow, heat) in enumerate(readings[second].tolist()):
            stream, time, leak = f"pump-{pump}", START + second, 100 + 10 * pump
            if second == leak + 35 and pump < 3:
                incident = {"start": START + leak, "end": START + leak + 30, "kind": "leak"}
                yield {"stream": stream, "incident": incident | {"id": f"INC-{pump}"}}
            if (second, pump) == (250, 1):
                yield {"stream": stream, "reviewed": VERDICT}
            if (second, pump) == (290, 0):
                yield {"stream": stream, "incident": {"start": START + 350, "id": "INC-9"}}
            if 200 <= second < 210 + pump or (pump == 3 and 150 <= second < 350):
                continue
            value = {"flow": flow + 3 * (leak <= second < leak + 30), "heat": heat}
            group = {"group": "north"} if pump else {}
            value = None if second % 97 == 5 else value
            yield {"stream": stream, "value": value, "time": time} | group
            if pump < 3 and second in (30, leak + 4):
                yield {"stream": stream, "alarm": "pager", "at": time}
            if pump == 1 and second in (280, 320):  # this one stands while the state is stored
                state = "raised" if second == 280 else "cleared"
                yield {"stream": stream, "alarm": "pager", "at": time, "state": state}


def forgetful_detectors():
    """With `history=20`, the first half of `forgetful_samples` makes the noisy ones forget."""
    return {"noisy": Limit(high=0), "pulses": km.Threshold(abs, 1), "quiet": Limit(high=2.8)}


def forgetful_samples():
    """There are incidents from 100 to 120, and from 580 to 590."""
    samples = noise(1200)
    samples[100:120] += 3
    samples[580:590] += 3
    return samples


def pooled_model():
    pool = km.Pooled(drift.ADWIN(delta=0.1))
    return pool, forest.ARFClassifier(n_models=2, drift_detector=pool, seed=1)


def teach(pool, model, start, stop):
    """The concept turns round at rows 300 and 900."""
    for row, x in list(enumerate(noise(1200).tolist()))[start:stop]:
        pool.advance(row)
        model.learn_one({"x": x}, (x > 0) == (300 <= row < 900))


def plant():
    """The rows that the pick was searched on: three pumps with a daily cycle and four faults."""
    hours = np.arange(1500)
    fault = (hours % 300 >= 280) & (hours > 300)
    cycle = 5 * np.sin(2 * np.pi * hours / 24)
    values = (noise(3, len(hours)) + cycle + 3 * fault).round(3)
    return {
        "pump": np.repeat(["a", "b", "c"], len(hours)),
        "time": np.tile(START + 3600 * hours, 3),
        "flow": values.ravel(),
        "fault": np.tile(fault, 3),
    }
