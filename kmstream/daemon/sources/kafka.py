"""Kafka. The key names the stream, and offsets go into the journal in one entry with the events.

The offsets live in this daemon's state, so a partition cannot move to another consumer. The
daemon therefore takes its partitions itself, and joins no consumer group.

An offset means something only in the log that it came from. So the cluster's id and a checksum of
the last record are stored with it, and reading goes on from that record, to compare it.
"""

import heapq
import logging
import time
import zlib
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from msgspec import Struct

from kmstream.daemon.config import Kafka, Limits, listed
from kmstream.daemon.intake.events import Events
from kmstream.daemon.sources.source import Source
from kmstream.daemon.store.writer import Writer
from kmstream.remote.http import secret

_BATCH = 5000
_REFRESH_SECONDS = 5.0
_HOLD_SECONDS = 1.0  # twice as long as a broker may take over a fetch
_RECORD_BYTES = 256  # what a waiting record takes beside its payload
_NONE = -1  # in place of a stored offset or checksum
# With these errors, librdkafka has stepped over the records that it could not read.
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)
# librdkafka insists on a group and looks for its coordinator, but fetches without one.
_ABOUT_THE_GROUP = (
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.NOT_COORDINATOR,
)


class _Record(Struct, gc=False):
    time: float
    received: float  # on the monotonic clock
    size: int
    offset: int
    checksum: int
    events: Events


@dataclass
class _Partition:
    topic: str
    number: int
    stored: int  # the offset to go on from after a restart
    expected: int  # the next offset to receive
    checksum: int  # of the last record taken
    answered: bool = False  # whether a fetch has worked
    at_end: bool = False
    paused: bool = False
    size: int = 0  # of the waiting records, in bytes
    waiting: deque[_Record] = field(default_factory=deque)

    @property
    def name(self) -> str:
        return f"{self.topic}/{self.number}"

    @property
    def offset(self) -> int:
        """The first offset that has not been taken."""
        return self.waiting[0].offset if self.waiting else self.expected


class KafkaSource(Source):
    name = "kafka"

    def __init__(self, settings: Kafka, limits: Limits, writer: Writer) -> None:
        super().__init__(limits, writer)
        self._settings, self._options = settings, _options(settings)
        self._partitions: dict[tuple[str, int], _Partition] = {}
        self._has_topics = False
        self.note_lag(0)
        try:  # A consumer with no servers checks the options, and connects to nothing.
            Consumer(self._options | {"bootstrap.servers": "", "log_level": 0}).close()
        except KafkaException as error:
            raise ValueError(f"options: {error.args[0].str()}") from None

    def read(self) -> None:
        consumer = Consumer(self._options)
        self._partitions = {}
        merged: list[_Record] = []
        refresh_at = 0.0
        try:
            while not self.stopping.is_set():
                if time.monotonic() >= refresh_at:
                    self._assign(consumer)
                    refresh_at = time.monotonic() + _REFRESH_SECONDS
                self._receive(consumer, 0 if merged else 0.1)
                merged = _merge(self._partitions.values(), time.monotonic(), _BATCH)
                self._store(merged)
                self._pace(consumer)
        except KafkaException as error:
            raise ConnectionError(_explained(error.args[0])) from None
        finally:
            consumer.close()

    def _assign(self, consumer: Consumer) -> None:
        """Takes up new partitions. Asking for them also shows that the cluster still answers."""
        wanted = self._settings.partitions
        opened = []
        self._has_topics = True
        for topic in listed(self._settings.topics):
            metadata = consumer.list_topics(topic, timeout=_REFRESH_SECONDS)
            cluster = zlib.crc32(f"{metadata.cluster_id}".encode())
            if error := metadata.topics[topic].error:
                self.warn(f"topic {topic}: {_explained(error)}")
                self.connected = self._has_topics = False
            for number, details in metadata.topics[topic].partitions.items():
                if wanted is None or number in listed(wanted):
                    if details.leader < 0:
                        raise ConnectionError(f"{topic}/{number} has no leader")
                    if (topic, number) not in self._partitions:
                        opened.append(self._open(consumer, topic, number, cluster))
        if not self._partitions:
            raise ConnectionError("none of the topics and partitions can be read")
        if opened:
            consumer.incremental_assign(opened)

    def _open(self, consumer: Consumer, topic: str, number: int, cluster: int) -> TopicPartition:
        """Checks a partition against its marks, and returns where to read from."""
        marks, name = self.marks(), f"{topic}/{number}"
        low, high = consumer.get_watermark_offsets(TopicPartition(topic, number), _REFRESH_SECONDS)
        offset, checksum = marks.get(name, _NONE), marks.get(f"{name} checksum", _NONE)
        if offset > high or (offset > 0 and marks.get(f"{name} cluster", cluster) != cluster):
            self._start_over(name)
            offset = _NONE
        elif _NONE < offset < low:
            cause = f"{name}: offsets {offset} to {low - 1} were deleted before they were read"
            self.note_gap(cause, lost=low - offset)
        if offset <= low:
            offset, checksum = low, _NONE
        self.deliver([], {name: offset, f"{name} cluster": cluster})
        self._partitions[topic, number] = _Partition(topic, number, offset, offset, checksum)
        if checksum != _NONE:
            offset -= 1  # The last record is read again, to compare its checksum.
        return TopicPartition(topic, number, offset)

    def _start_over(self, name: str) -> None:
        self.note_gap(f"{name} is not the log that was read before, so it is read from its start")
        self.deliver([], {name: _NONE})

    def _receive(self, consumer: Consumer, seconds: float) -> None:
        first = consumer.poll(seconds)  # `consume` alone would wait for its batch to fill.
        # The library's types let every member of a message be None.
        messages: list[Any] = [] if first is None else [first, *consumer.consume(_BATCH, 0)]
        now, received = time.time(), time.monotonic()
        for message in messages:
            if message.error():
                self._handle_error(message)
                continue
            partition = self._partitions[message.topic(), message.partition()]
            offset, key, payload = message.offset(), message.key(), message.value()
            stamp = message.timestamp()[1]
            checksum = zlib.crc32(payload or b"", zlib.crc32(key or b"", stamp & 0xFFFFFFFF))
            if offset < partition.expected:
                if not partition.answered and checksum != partition.checksum:
                    self._start_over(partition.name)
                    raise ConnectionError(f"{partition.name} has been replaced")
                continue
            sent = stamp / 1000 if stamp >= 0 else None
            stream = key.decode(errors="backslashreplace") if key else partition.topic
            events: Events = ()
            if payload is not None:  # A tombstone holds no event.
                events = self.parse(payload, partition.topic, stream, self._settings.field, sent)
            event_time = events[0].time if events else None
            at = float(event_time or sent or now)
            size = len(payload or b"") + _RECORD_BYTES
            partition.waiting.append(_Record(at, received, size, offset, checksum, events))
            partition.size += size
            partition.expected = offset + 1
            partition.answered, partition.at_end = True, False
        if self._has_topics and all(partition.answered for partition in self._partitions.values()):
            self.note_connected()

    def _handle_error(self, message: Any) -> None:
        error = message.error()
        if error.code() == KafkaError._PARTITION_EOF:
            partition = self._partitions[message.topic(), message.partition()]
            partition.answered = partition.at_end = True
            # The markers of transactions have offsets too, but never come as records.
            partition.expected = max(partition.expected, message.offset())
        elif error.code() in _UNREADABLE:
            self.note_gap(error.str())
        elif error.code() not in _ABOUT_THE_GROUP:
            raise KafkaException(error)

    def _store(self, merged: list[_Record]) -> None:
        marks = {}
        for partition in self._partitions.values():
            if partition.stored != partition.offset:
                marks[partition.name] = partition.stored = partition.offset
                marks[f"{partition.name} checksum"] = partition.checksum
        if marks:
            self.deliver([record.events for record in merged], marks)
        if merged:
            self.note_lag(max(0.0, time.time() - merged[0].time))
        elif all(partition.at_end for partition in self._partitions.values()):
            self.note_lag(0)

    def _pace(self, consumer: Consumer) -> None:
        """Stops fetching a partition that has run far ahead of the others."""
        share = 4 * self.limits.queue_bytes / len(self._partitions)
        for partition in self._partitions.values():
            most = share / 2 if partition.paused else share
            full = partition.size > most and len(partition.waiting) > 1  # `_merge` waits for two.
            if full != partition.paused:
                switch = consumer.pause if full else consumer.resume
                switch([TopicPartition(partition.topic, partition.number)])
                partition.paused, partition.at_end = full, False


def _merge(partitions: Collection[_Partition], now: float, most: int) -> list[_Record]:
    """Takes the records that can go, in order of time, and each partition's in its own order.

    A record can go once no partition may still bring an earlier one. A partition that is behind
    holds the others back until it has been read. One that is at its end holds them only for a
    moment, in which whatever was written before them arrives.
    """
    # `_next_time` needs two records to see through a wrong time, unless there is nothing to merge.
    needed = min(2, len(partitions))
    if any(len(partition.waiting) < needed and not partition.at_end for partition in partitions):
        return []
    heads = [
        (_next_time(partition.waiting), index, partition)
        for index, partition in enumerate(partitions)
        if partition.waiting
    ]
    heapq.heapify(heads)
    ripe = now - _HOLD_SECONDS  # A record that was received before this has waited long enough.
    merged: list[_Record] = []
    while heads and len(merged) < most:
        _, index, partition = heads[0]
        waiting = partition.waiting
        must_wait = len(heads) < len(partitions) and waiting[0].received > ripe
        # An overdue record takes those before it along, or a wrong clock could starve it.
        if must_wait and all(other.waiting[0].received > ripe for _, _, other in heads):
            break
        merged.append(record := waiting.popleft())
        partition.size -= record.size
        partition.checksum = record.checksum
        if len(waiting) < needed and not partition.at_end:
            break
        if waiting:
            heapq.heapreplace(heads, (_next_time(waiting), index, partition))
        else:
            heapq.heappop(heads)
    return merged


def _next_time(waiting: deque[_Record]) -> float:
    """One time that is far ahead must not hold up the records behind it."""
    first = waiting[0].time
    return first if len(waiting) == 1 or first <= waiting[1].time else waiting[1].time


def _explained(error: KafkaError) -> str:
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return f"{error.str()}; grant the daemon's user Read on the topic"
    return error.str()


def _options(settings: Kafka) -> dict[str, object]:
    options: dict[str, object] = {
        "group.id": "kmstream",
        "queued.max.messages.kbytes": 16384,
        "fetch.queue.backoff.ms": 20,
    }
    if settings.ca_file:
        options |= {"security.protocol": "ssl", "ssl.ca.location": str(settings.ca_file)}
    if settings.username:
        options |= {
            "security.protocol": "sasl_ssl",
            "sasl.mechanism": "PLAIN",
            "sasl.username": settings.username,
            "sasl.password": secret("KMSTREAM_KAFKA_PASSWORD", settings.password_file) or "",
        }
    options |= settings.options
    options |= {key: secret(key, file) for key, file in settings.secret_files.items()}
    return options | {
        "bootstrap.servers": ",".join(listed(settings.servers)),
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",  # Reading then starts again, and `_open` sees what was lost.
        "logger": logging.getLogger(__name__),
    }
