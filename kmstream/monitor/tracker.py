"""The inside of a `Monitor`, for the daemon, Spark and evaluation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kmstream.monitor import storage
from kmstream.monitor.batch import Applied, Batch, Edit, RowError
from kmstream.monitor.labels import Which
from kmstream.monitor.review import Cohort
from kmstream.monitor.rows import Name
from kmstream.monitor.samples import NumberedSamples
from kmstream.runs.queries import Label
from kmstream.runs.settings import Settings

if TYPE_CHECKING:
    from kmstream.monitor.monitor import Monitor


class Tracker:
    def __init__(self, monitor: "Monitor") -> None:
        self.monitor = monitor

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        detectors: Mapping[str, object] | None,
        rules: Mapping[str, Any],
        backfills: bool = False,
    ) -> "Tracker":
        from kmstream.monitor.monitor import Monitor, checked_detectors

        wanted = None if detectors is None else checked_detectors(detectors)
        return cls(Monitor.of(storage.load(parts, wanted, rules, backfills)))

    @property
    def settings(self) -> Settings:
        return self.monitor.settings

    @property
    def stream_count(self) -> int:
        return self.monitor.stream_count

    @property
    def sample_count(self) -> int:
        return self.monitor.taken

    @property
    def has_verdicts(self) -> bool:
        return self.monitor.has_verdicts

    @property
    def groups(self) -> tuple[str, ...]:
        return self.monitor.groups

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.monitor.kinds

    def position(self, stream: Name) -> float | None:
        return self.monitor.position(stream)

    def group(self, stream: Name) -> str | None:
        return self.monitor.group(stream)

    def serials(self, stream: Name) -> list[int]:
        return self.monitor.serials(stream)

    def labels(self, stream: Name, *, which: Which = None) -> list[Label]:
        return self.monitor.labels(stream, which=which)

    def cohorts(self, stream: Name | None = None, *, which: Which = None) -> Iterator[Cohort]:
        return self.monitor.cohorts(stream, which=which)

    def apply(
        self, batch: Batch, max_streams: int | None = None, *, believe: bool = False
    ) -> Applied:
        return self.monitor.apply(replace(batch, trusted=believe), max_streams)

    def check_batch(
        self, batch: Batch, max_streams: int | None = None, *, believe: bool = False
    ) -> None:
        self.monitor.check_batch(replace(batch, trusted=believe), max_streams)

    def check(self, edit: Edit) -> None:
        try:
            self.check_batch(Batch(edits=[edit]))
        except RowError as error:
            raise error.cause from None

    def frozen(self) -> AbstractContextManager[Iterable[tuple[str, bytes]]]:
        return self.monitor.frozen()

    def promise_one_writer(self, pause: Callable[[], None]) -> None:
        self.monitor.promise_one_writer(pause)

    def send_samples_to(self, listener: Callable[[NumberedSamples], None]) -> None:
        self.monitor.on_samples = listener

    def seed_by(self, names_of: Callable[[list[Name]], list[Name]]) -> None:
        self.monitor._names_of = names_of


def tracker_of(monitor: "Monitor") -> Tracker:
    return Tracker(monitor)


def monitor_of(tracker: Tracker) -> "Monitor":
    return tracker.monitor
