"""Incidents whose streams lie in several processes.

No process knows of another's alarms, so each counts such an incident as a fault of its own. The
counts cannot be joined afterwards, but the faults' starts show that it has happened.
"""

import logging
from collections.abc import Iterable

import numpy as np

from kmstream.formatting import count, moment
from kmstream.monitor import Snapshot

log = logging.getLogger("kmstream")


class SplitIncidents:
    """Warns of them whenever there are more. `process` is the word for one, such as "shard"."""

    def __init__(self, process: str) -> None:
        self._process = process
        self.count = 0

    def check(self, parts: Iterable[Snapshot]) -> None:
        each = [np.unique(np.concatenate([[], *part.onsets.values()])) for part in parts]
        starts, processes = np.unique(np.concatenate([[], *each]), return_counts=True)
        split = starts[processes > 1]
        if len(split) > self.count:
            log.warning(
                f"{count(len(split), 'incident')} began in several {self._process}s at once, the "
                f"last at {moment(split[-1], 'seconds')}. Each {self._process} counts its own "
                "detection or miss, though tests and intervals take them as one. For one count, "
                f"send all of an incident's streams to one {self._process}"
            )
        self.count = len(split)
