"""A copy of some streams, on which edits can be tried."""

from collections.abc import Sequence

import numpy as np

from kmstream.runs.ledger import Ledger
from kmstream.runs.ragged import Ragged


def excerpt(ledger: Ledger, rows: Sequence[int], external: Sequence[int]) -> Ledger:
    """These rows, numbered from 0, with all that decides whether an edit is refused.

    It has the signals of the `external` detectors only. It has counted nothing and forgets nothing.
    """
    source, chosen = ledger.log, np.array(rows, np.int64)
    copy = Ledger(ledger.settings, source.detectors)
    copy.groups, copy.kinds, copy.now = list(ledger.groups), list(ledger.kinds), ledger.now
    copy.trusting = ledger.trusting
    copy.unchanged = np.zeros_like(ledger.unchanged)
    copy.floors = {new: ledger.floor(row) for new, row in enumerate(rows)}
    copy.announced = {
        new: dict(ledger.announced[row]) for new, row in enumerate(rows) if row in ledger.announced
    }
    copy.incidents = {
        new: ledger.incidents[row] for new, row in enumerate(rows) if row in ledger.incidents
    }
    copy.reserve(len(rows))
    log = copy.log
    log.absent = source.absent
    log.streams[:], log.latest[:] = source.streams[chosen], source.latest[chosen]
    log.streams["counted"] = 0
    log.spans = Ragged(*source.spans.packed(chosen))
    log.labels = Ragged(*source.labels.packed(chosen))
    if external:
        kept = np.tile(np.isin(np.arange(source.detectors), external), len(rows))
        lengths = np.zeros(len(kept), np.int64)
        lengths[kept], signals = source.signals.packed(source.signal_lists(chosen)[kept])
        log.signals = Ragged(lengths, signals)
    return copy
