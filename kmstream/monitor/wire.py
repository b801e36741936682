"""A snapshot as plain, versioned JSON, for adding up monitors that run apart.

The fields that have defaults came after format 1.
"""

from typing import Annotated, Any

import msgspec
import numpy as np

from kmstream.detectors.setups import Setup
from kmstream.runs.outcomes import OPEN, Outcomes

FORMAT = 2

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Difference = Annotated[int, msgspec.Meta(ge=-(2**40), le=2**40)]
Duration = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class PlainRuns(msgspec.Struct, frozen=True):
    durations: tuple[Duration, ...] = ()
    alarmed: tuple[Difference, ...] = ()
    open: tuple[Difference, ...] = ()
    cut: tuple[Difference, ...] = ()
    ended: tuple[Difference, ...] = ()

    @classmethod
    def of(cls, table: Outcomes) -> "PlainRuns":
        return cls(tuple(table.durations.tolist()), *map(tuple, table.counts.tolist()))

    def table(self, has_entries: bool) -> Outcomes:
        """Only where runs may have entered late can a count be negative."""
        durations, *columns = msgspec.structs.astuple(self)
        if any(len(column) != len(durations) for column in columns):
            raise ValueError("a table's columns differ in length")
        found = Outcomes(np.array(durations, np.float64), np.array(columns, np.int64))
        if np.any(np.diff(found.durations) <= 0):
            raise ValueError("a table's durations are not in order")
        if np.any(np.delete(found.counts, [OPEN] if has_entries else [], axis=0) < 0):
            raise ValueError("a table has a negative count")
        return found


class PlainScores(msgspec.Struct):
    clean: PlainRuns
    delays: list[tuple[str | None, PlainRuns]]
    unchanged: tuple[Count, Count]
    pending_alarms: Count
    failures: Count
    error: str | None
    standing: PlainRuns = PlainRuns()
    early: Count = 0
    too_late: Count = 0


PlainGroups = list[tuple[str | None, dict[str, PlainScores]]]


class _Version(msgspec.Struct):
    kmstream_snapshot: int


class PlainSnapshot(_Version):
    settings: dict[str, Any]
    recent: bool
    detectors: dict[str, Setup | str]  # format 1 has only the fingerprint
    groups: PlainGroups
    counts: dict[str, Count]
    pending: Duration
    watched: Duration = 0.0
    shared: PlainGroups | None = None
    waiting_labels: Count = 0
    unended_incidents: Count = 0
    unended: Duration = 0.0


def encode(snapshot: PlainSnapshot) -> bytes:
    return msgspec.json.encode(snapshot)


def decode(data: bytes | str) -> PlainSnapshot:
    try:
        version = msgspec.json.decode(data, type=_Version).kmstream_snapshot
        if not 1 <= version <= FORMAT:
            raise ValueError(f"it has format {version}, and this release reads up to {FORMAT}")
        return msgspec.json.decode(data, type=PlainSnapshot)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
