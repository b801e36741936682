"""MQTT 5, at QoS 1, in a session that outlives the daemon. The topic names the stream.

A message is acknowledged once it is durable, so one whose acknowledgement is lost comes again.
`receipts` tells those from new ones.
"""

import logging
import ssl
import time

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from kmstream.daemon.config import Limits, Mqtt, listed
from kmstream.daemon.sources.receipts import WINDOW, Receipts
from kmstream.daemon.sources.source import Source
from kmstream.daemon.store.writer import Writer
from kmstream.remote.http import secret, split_url

log = logging.getLogger(__name__)

_SESSION_SECONDS = 30 * 86400
_TOPIC = "topic "  # leads the marks that record subscriptions
_UNKEPT = "qos 0"  # marks that the last connection had messages which no broker keeps


class MqttSource(Source):
    name = "mqtt"

    def __init__(self, settings: Mqtt, limits: Limits, writer: Writer) -> None:
        super().__init__(limits, writer)
        self._settings, self._url = settings, split_url(settings.url, "mqtt", "mqtts")
        self._password = secret("KMSTREAM_MQTT_PASSWORD", settings.password_file)
        self._tls = self._context() if self._url.scheme == "mqtts" else None
        self._inbox: list[tuple[str, bytes, int, int, bool]] = []
        self._inbox_bytes = 0
        self._receipts = Receipts({}, False, self.note_gap)
        self._unkept = False

    def _context(self) -> ssl.SSLContext:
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
        properties.ReceiveMaximum = WINDOW
        properties.SessionExpiryInterval = _SESSION_SECONDS
        properties.MaximumPacketSize = min(self.limits.queue_bytes + 2**16, 2**28 - 1)
        host, port = str(self._url.hostname), self._url.port or (8883 if self._tls else 1883)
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
        own = f"kmstream{self.writer.folder.state.notes.identity[:15]}"  # 23 bytes always fit
        identity = self._settings.client_id or own
        client = paho.Client(
            CallbackAPIVersion.VERSION2, identity, protocol=paho.MQTTv5, manual_ack=True
        )
        if self._settings.username:
            client.username_pw_set(self._settings.username, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        return client

    def _gather(self, client: paho.Client) -> int:
        """Wait for a message, then take all that are already here. paho reads one a call."""
        status, seen, until = client.loop(0.2), 0, time.monotonic() + 0.2
        while not status and seen < len(self._inbox) < WINDOW // 2:
            if self._inbox_bytes > self.limits.body_bytes or time.monotonic() > until:
                break
            seen, status = len(self._inbox), client.loop_read()
        return status

    def _store(self, client: paho.Client) -> None:
        inbox, self._inbox, self._inbox_bytes = self._inbox, [], 0
        messages = []
        for topic, payload, packet_id, qos, duplicate in inbox:
            if not qos:
                self._note_unkept(f"{topic} comes at QoS 0")
            elif self._receipts.is_repeat(packet_id, topic, payload, duplicate):
                self.writer.traffic.add("repeated", self.name)
                continue
            messages.append(self.parse(payload, topic, topic, self._settings.field))
        if inbox:
            self.deliver(messages, self._receipts.marks() | {_UNKEPT: int(self._unkept)})
        for _, _, packet_id, qos, _ in inbox:
            client.ack(packet_id, qos)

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
        known = [k[len(_TOPIC) :] for k, on in marks.items() if k.startswith(_TOPIC) and on]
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
        # paho's message is some seventy objects, which would keep the garbage collector busy.
        payload = bytes(message.payload)
        self._inbox.append((message.topic, payload, message.mid, message.qos, message.dup))
        self._inbox_bytes += len(payload)
