"""The detectors and samples behind the folder `state`, which kmstream 0.1.0 wrote.

It made a checkpoint after step 40, and was killed after step 120. `killed.json` is its snapshot
then, and `continued.json` is the one that it gave after step 200.
"""

import random


class Sticky:
    """Its flag stays up for good."""

    def __init__(self):
        self.total, self.drift_detected = 0.0, False

    def update(self, x):
        self.total += x
        self.drift_detected |= self.total > 3


class Learning:
    """Its flag comes down by itself, and a fresh one would have lost its mean."""

    def __init__(self):
        self.mean, self.drift_detected = 0.0, False

    def update(self, x):
        self.drift_detected = x > self.mean + 0.3
        self.mean += (x - self.mean) / 10


def samples(start, stop):
    return [
        {"stream": f"pump-{pump}", "value": random.Random(f"{step}/{pump}").random()}
        for step in range(start, stop)
        for pump in range(12)
    ]
