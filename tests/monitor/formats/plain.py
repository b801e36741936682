"""A detector that knows nothing of river. The folder specs-1 names it by this path."""


class Above:
    def __init__(self, limit=2):
        self.limit, self.drift_detected = limit, False

    def update(self, x):
        self.drift_detected = x > self.limit
