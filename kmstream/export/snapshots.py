"""Where every output gets its snapshots: a monitor, or whatever stands in for one."""

from typing import Protocol

from kmstream.monitor import Settings, Snapshot


class Scored(Protocol):
    @property
    def settings(self) -> Settings: ...

    def snapshot(self, recent: bool = False) -> Snapshot: ...


def snapshots_of(source: Scored) -> tuple[Snapshot, Snapshot | None]:
    """For all time, and the recent one if there is a window."""
    return source.snapshot(), source.snapshot(recent=True) if source.settings.window else None
