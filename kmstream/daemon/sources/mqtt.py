"""MQTT 5, at QoS 1, in a session that outlives the daemon. The topic names the stream.

A message is acknowledged once it is durable, so one whose acknowledgement is lost comes again.
`Receipts` tells those from new ones.
"""

import logging
import ssl
import time
import zlib
from collections.abc import Callable, Mapping

from msgspec import Struct
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from kmstream.daemon.config import Limits, Mqtt, listed
from kmstream.daemon.sources.source import Source
from kmstream.daemon.store.writer import Writer
from kmstream.remote.http import secret, split_url

log = logging.getLogger(__name__)

_SESSION_SECONDS = 30 * 86400
_WINDOW = 4096  # unacknowledged messages that the broker may send
_IDS = 65535  # Packet ids run from 1 to this, and then start again.
_PROOF = 10  # After this many ids in a row, a broker is taken to number in order.
_REUSES = -1  # This replaces that count if the broker takes an id again as soon as it is free.
_TOPIC = "topic "  # The marks that record subscriptions start so.
_UNKEPT = "qos 0"  # This mark says that the last connection had messages which no broker keeps.


class _Publication(Struct, gc=False):
    """paho's own message is some seventy objects, which would keep the garbage collector busy."""

    topic: str
    payload: bytes
    packet_id: int
    qos: int
    duplicate: bool


class MqttSource(Source):
    name = "mqtt"

    def __init__(self, settings: Mqtt, limits: Limits, writer: Writer) -> None:
        super().__init__(limits, writer)
        self._settings, self._url = settings, split_url(settings.url, "mqtt", "mqtts")
        self._password = secret("KMSTREAM_MQTT_PASSWORD", settings.password_file)
        self._tls = self._tls_context() if self._url.scheme == "mqtts" else None
        self._inbox: list[_Publication] = []
        self._inbox_bytes = 0
        self._receipts = Receipts({}, False, self.note_gap)
        self._unkept = False

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._settings.ca_file)
            if self._settings.cert_file:
                context.load_cert_chain(self._settings.cert_file, self._settings.key_file, "")
        except OSError as error:
            raise ValueError(f"cannot load ca_file, cert_file or key_file: {error}") from error
        return context

    def read(self) -> None:
        client = self._client()
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = _WINDOW
        properties.SessionExpiryInterval = _SESSION_SECONDS
        properties.MaximumPacketSize = min(self.limits.queue_bytes + 2**16, 2**28 - 1)
        host = str(self._url.hostname)
        port = self._url.port or (8883 if self._tls else 1883)
        try:
            client.connect(host, port, keepalive=30, clean_start=False, properties=properties)
            while not self.stopping.is_set():
                status = self._gather(client)
                self._store(client)
                if status:
                    raise ConnectionError(paho.error_string(status).rstrip("."))
        finally:
            self._inbox, self._inbox_bytes = [], 0
            client.disconnect()

    def _client(self) -> paho.Client:
        # Every broker must accept an id of up to 23 bytes.
        identity = self._settings.client_id or f"kmstream{self.writer.identity[:15]}"
        client = paho.Client(
            CallbackAPIVersion.VERSION2, identity, protocol=paho.MQTTv5, manual_ack=True
        )
        if self._settings.username:
            client.username_pw_set(self._settings.username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        return client

    def _gather(self, client: paho.Client) -> int:
        """Waits for a message, and then takes all that are here, which paho reads one by one."""
        status = client.loop(0.2)
        seen, until = 0, time.monotonic() + 0.2
        while not status and seen < len(self._inbox) < _WINDOW // 2:
            if self._inbox_bytes > self.limits.body_bytes or time.monotonic() > until:
                break
            seen = len(self._inbox)
            status = client.loop_read()
        return status

    def _store(self, client: paho.Client) -> None:
        inbox = self._inbox
        self._inbox, self._inbox_bytes = [], 0
        messages = []
        for message in inbox:
            topic, payload = message.topic, message.payload
            if not message.qos:
                self._note_unkept(f"{topic} comes at QoS 0")
            elif self._receipts.is_repeat(message.packet_id, topic, payload, message.duplicate):
                self.writer.traffic.add("repeated", self.name)
                continue
            messages.append(self.parse(payload, topic, topic, self._settings.field))
        if inbox:
            self.deliver(messages, self._receipts.marks() | {_UNKEPT: int(self._unkept)})
        for message in inbox:
            client.ack(message.packet_id, message.qos)

    def _note_unkept(self, cause: str) -> None:
        if not self._unkept:
            log.warning("mqtt: %r, so messages are lost whenever the daemon is away", cause)
        self._unkept = True

    def _on_connect(
        self, client: paho.Client, _: None, flags: paho.ConnectFlags, reason: ReasonCode, __: object
    ) -> None:
        if reason.is_failure:
            raise ConnectionError(f"the broker refused the connection: {reason}")
        topics, marks = listed(self._settings.topics), self.marks()
        known = [key.removeprefix(_TOPIC) for key in marks if key.startswith(_TOPIC) and marks[key]]
        self._receipts = Receipts(marks, flags.session_present, self.note_gap)
        self._unkept = False
        if known and not flags.session_present:
            self.note_gap("the broker has lost the session, and any messages that waited in it")
        elif marks.get(_UNKEPT):
            self.note_gap("what was sent at QoS 0 while the daemon was away is lost")
        if dropped := [topic for topic in known if topic not in topics]:
            client.unsubscribe(dropped)
        # A retained message is an old sample, which every new subscription would count again.
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        client.subscribe([(topic, options) for topic in topics])
        subscribed = {_TOPIC + topic: int(topic in topics) for topic in known + topics}
        self.deliver([], subscribed | self._receipts.marks() | {_UNKEPT: 0})

    def _on_subscribe(
        self, _: paho.Client, __: None, ___: int, reasons: list[ReasonCode], ____: object
    ) -> None:
        for topic, reason in zip(listed(self._settings.topics), reasons, strict=False):
            if reason.is_failure:
                raise ConnectionError(f"the broker refused the topic {topic}: {reason}")
            if reason.value == 0:
                self._note_unkept(f"the broker grants only QoS 0 for {topic}")
        self.note_connected()

    def _on_message(self, _: paho.Client, __: None, message: paho.MQTTMessage) -> None:
        payload = bytes(message.payload)
        self._inbox.append(
            _Publication(message.topic, payload, message.mid, message.qos, message.dup)
        )
        self._inbox_bytes += len(payload)


class Receipts:
    """What MQTT's packet ids tell about one connection's repeats and losses.

    Any broker sends an unacknowledged message again with the same id and the DUP flag
    (MQTT-4.4.0-1). So each id's checksum is kept as a mark, and a DUP that matches is a repeat.

    Some brokers, such as Mosquitto, number a session's messages in order as they queue them. Their
    ids say more. A jump forward means that messages were dropped. A step back with no DUP means
    that the broker crashed and came up in an earlier state, from which it sends its queue again.
    """

    def __init__(
        self, marks: Mapping[str, int], session_present: bool, note_gap: Callable[[str, int], None]
    ) -> None:
        self._note_gap = note_gap
        self._checksums = {int(key): mark for key, mark in marks.items() if key.isdigit()}
        self._unsaved: dict[str, int] = {}
        self._session = marks.get("session", 0)
        self._last = marks.get("last id", 0)
        self._in_a_row = marks.get("ids in a row", 0)
        if not session_present:
            self._session += 1  # This seeds the checksums, so none from an old session matches.
            self._last = self._in_a_row = 0
        self._any_seen = self._any_new = False

    def is_repeat(self, packet_id: int, topic: str, payload: bytes, duplicate: bool) -> bool:
        """It must be called for each message that has an id, in order."""
        checksum = zlib.crc32(payload, zlib.crc32(topic.encode(), self._session))
        repeat = self._checksums.get(packet_id) == checksum
        skipped = (packet_id - self._last - 1) % _IDS
        behind = skipped > _IDS // 2
        if self._in_a_row < _PROOF:
            repeat &= duplicate
        else:
            repeat &= behind and not self._any_new  # Repeats come before any new message.
            # A step back to id 1 is no crash: some brokers number each connection's messages anew.
            if behind and not (self._any_seen or duplicate) and (repeat or packet_id > 1):
                self._note_gap("the broker went back to an earlier state, as after a crash", 0)
            elif skipped and (not behind or (self._any_new and self._last > _WINDOW)):
                self._note_gap(f"the broker dropped {skipped:,} messages", skipped)
        self._any_seen = True
        if not repeat:
            self._take(packet_id, checksum, skipped)
        return repeat

    def _take(self, packet_id: int, checksum: int, skipped: int) -> None:
        """Remembers a new message, and what its id shows of how the broker numbers them."""
        if self._any_new and packet_id <= self._last <= _WINDOW:
            self._in_a_row = _REUSES
        elif _REUSES < self._in_a_row < _PROOF:
            self._in_a_row = 0 if skipped else self._in_a_row + 1
        self._last, self._any_new = packet_id, True
        self._checksums[packet_id] = self._unsaved[str(packet_id)] = checksum

    def marks(self) -> dict[str, int]:
        """What to store with the messages since the last call."""
        marks, self._unsaved = self._unsaved, {}
        counts = {"session": self._session, "last id": self._last, "ids in a row": self._in_a_row}
        return marks | counts
