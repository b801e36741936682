"""What all sources share: a thread that reconnects, and the way from messages into the journal.

A source keeps its place in its input as *marks*: named integers, such as a Kafka offset. They go
into the journal in one entry with the events, so a restart neither loses nor repeats anything.
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from kmstream.daemon.config import Limits
from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.devices import DeviceReader
from kmstream.daemon.intake.events import Events, Refusal, decode_message
from kmstream.daemon.store.writer import Writer
from kmstream.monitor import tracker_of

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 30.0  # seconds before connecting again
_LOGS_A_MINUTE = 20  # of each kind
_TOPICS_LOGGED = 1000


class Gaps(NamedTuple):
    """What a source has found missing. It is stored with the source's marks."""

    gaps: int
    lost: int  # records, messages or steps, where their number is known
    last_gap: int  # epoch seconds


class Source(ABC):
    name: ClassVar[str]

    def __init__(self, limits: Limits, writer: Writer) -> None:
        self.connected = False
        self.stopping = threading.Event()
        self.limits, self.writer = limits, writer
        self._lag: tuple[float, float] | None = None  # the lag, and when it was noted
        stored = self.marks()
        self.gaps = Gaps(*(stored.get(key, 0) for key in Gaps._fields))
        self._minute = 0
        self._logged = Counter[str]()  # lines in that minute, by kind
        self.devices: list[DeviceReader] = []
        self._ignored: set[str] = set()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)

    @abstractmethod
    def read(self) -> None:
        """Connects, and delivers until `stopping` is set. After an exception it is called again."""

    def start(self) -> None:
        self._thread.start()

    def join(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout)

    def marks(self) -> dict[str, int]:
        """What this source has stored with its events, oldest first."""
        return self.writer.marks(self.name)

    def parse(
        self, payload: bytes, topic: str, stream: str, field: str | None, time: float | None = None
    ) -> Events:
        """A message's events. A bad message is counted and logged, and gives none."""
        try:
            if len(payload) > self.limits.body_bytes:
                most = self.limits.body_bytes
                raise Refusal("too_large", f"it is over {most:,} bytes (limits.body_bytes)")
            if not (devices := [device for device in self.devices if device.reads(topic)]):
                return decode_message(payload, stream, time, field)
            latest = tracker_of(self.writer.monitor).position
            events = [
                event
                for device in devices
                for event in device.events(payload, stream, time, latest)
            ]
        except Refusal as refusal:
            self.refuse(Refusal(refusal.reason, f"{stream}: {refusal}"))
            return []
        if not events:
            self._ignore(topic)
        return events

    def _ignore(self, topic: str) -> None:
        """Devices say much that is no sample. But a mistyped path must not pass in silence."""
        self.writer.traffic.add("ignored", self.name)
        if topic not in self._ignored and len(self._ignored) < _TOPICS_LOGGED:
            self._ignored.add(topic)
            self.warn(f"ignoring the messages on {topic} that have none of their device's values")

    def deliver(self, messages: list[Events], marks: Mapping[str, int | None]) -> None:
        """Returns once the events and marks are durable. While the disk is full, it waits."""
        delivery = Delivery.of_messages(self.name, list(filter(None, messages)), self.writer.timed)
        delivery.marks = {**marks, **self.gaps._asdict()}
        while True:
            try:
                outcome = self.writer.submit(delivery).result()
                break
            except Refusal:
                if self.stopping.wait(0.5):
                    raise
        for refusal in outcome.refusals:
            self.refuse(refusal)

    def refuse(self, refusal: Refusal) -> None:
        self.writer.traffic.add("refused", self.name, refusal.reason)
        self.warn(f"skipped a message: {refusal}")

    def warn(self, message: str, kind: str = "warning") -> None:
        """Rations and escapes, so that a broken device cannot fill the log or forge lines in it."""
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._logged = minute, Counter()
        self._logged[kind] += 1
        if (count := self._logged[kind]) <= _LOGS_A_MINUTE:
            more = "; no more are logged this minute" if count == _LOGS_A_MINUTE else ""
            log.warning("%s: %s%s", self.name, repr(message)[1:-1], more)

    def note_gap(self, cause: str, lost: int = 0) -> None:
        """Records that input is missing. The count becomes durable with the next delivery."""
        self.warn(f"a gap: {cause}", "gap")
        self.gaps = Gaps(self.gaps.gaps + 1, self.gaps.lost + lost, int(time.time()))

    def note_lag(self, seconds: float) -> None:
        """While the source cannot be read, a lag is taken only if it is more than the last."""
        if self.connected or self._lag is None or seconds > self._lag[0]:
            self._lag = seconds, time.monotonic()

    @property
    def lag(self) -> float | None:
        """Seconds behind the source. The lag grows with the clock while it cannot be read."""
        if self._lag is None:
            return None
        seconds, noted = self._lag
        return seconds if self.connected else seconds + time.monotonic() - noted

    def note_connected(self) -> None:
        if not self.connected:
            log.info("%s: connected", self.name)
        self.connected = True

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self.stopping.is_set():
            try:
                self.read()
            except Exception as error:
                pause = _FIRST_PAUSE if self.connected else min(2 * pause, _LONGEST_PAUSE)
                self.connected = False
                if not self.stopping.is_set():
                    self.warn(f"{error}; trying again in {pause:.1f} s", "failure")
                self.stopping.wait(pause)
        self.connected = False
