import json
import time
from math import isnan

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmstream.daemon.intake.delivery import Delivery
from kmstream.daemon.intake.events import Refusal, decode, decode_message, locate
from kmstream.daemon.store.journal import decode_entry, encode_entry

GOOD = b'{"stream": "a", "value": 1.5}\n'


def columns(body):
    batch = Delivery.of_request(body, timed=False).batch(timed=False)
    return batch.streams, [None if isnan(value) else value for value in batch.values.tolist()]


@pytest.mark.parametrize(
    "body",
    [
        b'{"stream":"7","value":1}\n{"stream":"NaN","value":null}',
        b'\xef\xbb\xbf{"stream":"7","value":1.0}\r\n\r\n{"stream":"NaN","value":null}\r\n',
        b'{"value":"1.0","stream":"7"}\n{"stream":"NaN","value":"NaN"}',
        b'{"value":true,"stream":7}\n{"stream":"NaN","value":NaN}',
        b'[{"stream":"7","value":1},\n {"stream":"NaN","value":-Infinity}]',
        b'{\n "stream": "7",\n "value": 1\n}\n{\n "stream": "NaN",\n "value": null\n}',
    ],
)
def test_spellings_of_one_batch(body):
    assert columns(body) == (["7", "NaN"], [1.0, None])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"stream": "a", "value": "1,5"}', "got `str` - at `value`"),
        (b'{"stream": "a", "lable": "change"}', "unknown field `lable`"),
        (b'{"stream": "a", "label": "Fault"}', "one of change, recovery, withdraw"),
        (b'{"value": 1}', "missing required field `stream`"),
        (b'{"stream": "a"}', "needs a value"),
        (b'{"stream": "", "value": 1}', "length >= 1"),
        (b'{"stream": "%b", "value": 1}' % (b"x" * 257), "length <= 256"),
        (b'{"stream": "a", "value": 1', "truncated"),
        (b'{"stream": "a", "value": [[1]]}', "got `array`"),
        (b'{"stream": "\xff", "value": 1}', "(?i:utf-8|unicode)"),
        (b'{"stream": "a", "label": "withdraw"}', "needs `at`"),
        (b'{"stream": "a", "label": "change", "time": 5}', "has an `at`"),
        (b'{"stream": "a", "value": 1, "at": 5}', "has a `time`"),
        (b'{"stream": "a", "value": 1, "time": "01/02/2024"}', "not a time like"),
        (b'{"stream": "a", "label": "recovery", "kind": "leak"}', "`kind` goes with"),
        (b"stream,value", "malformed"),
    ],
)
def test_an_error_names_the_line_and_the_cause(line, cause):
    with pytest.raises(Refusal, match=f"^line 3: .*{cause}") as caught:
        decode(GOOD + b"\n" + line + b"\n" + GOOD)
    answer = caught.value.as_json()
    assert (answer["reason"], answer["line"], caught.value.status) == ("invalid", 3, 400)
    assert answer["error"] == f"line 3: {answer['cause']}"


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (b'{"stream": "a", "end": true}\n\n' + GOOD, 3),
        (b'[{"stream": "a", "end": true}, %b]' % GOOD, None),
    ],
)
def test_a_refused_sample_is_traced_to_its_event_and_line(body, line):
    refusal = locate(Refusal("limit", "no room", sample=0), body)
    assert (refusal.reason, refusal.cause) == ("limit", "no room")
    assert (refusal.event, refusal.line) == (1, line)


def test_an_edit_is_journalled_in_the_order_of_format_2():
    incident = {"start": 1, "end": "2", "kind": "leak", "id": 7}
    body = GOOD + json.dumps({"stream": "a", "incident": incident, "which": "earlier"}).encode()
    entry = encode_entry([Delivery.of_request(body, timed=False)])
    packed = pa.Codec("lz4").decompress(entry[8:], int.from_bytes(entry[:8]))
    (stored,) = msgspec.msgpack.decode(packed)
    assert stored.keys() == {"source", "events", "streams", "values", "actions"}
    assert stored["actions"] == [[1, 1, "a", "incident", 1, "leak", "2", False, "7", "earlier"]]


@pytest.mark.parametrize(
    ("payload", "field", "expected"),
    [
        (b" 21.5\n", None, [("topic", 21.5, 9.0)]),
        (b"true", None, [("topic", True, 9.0)]),
        (b"[1, 2]", None, [("topic", [1.0, 2.0], 9.0)]),
        (b'{"value": 2, "time": "1970-01-01T01:00:05+01:00"}', None, [("topic", 2.0, 5.0)]),
        (b'[{"value": 2}, {"stream": "b", "value": 3}]', None, [("topic", 2, 9), ("b", 3, 9)]),
        (b'{"flow": 4, "battery": {"low": false}, "time": 3}', "flow", [("topic", 4.0, 3.0)]),
    ],
)
def test_messages(payload, field, expected):
    events = decode_message(payload, "topic", 9.0, field)
    assert [(event.stream, event.value, event.time) for event in events] == expected


FIELDS = ["stream", "value", "time", "group", "label", "at", "kind", "alarm", "watched", "end"]
WORDS = st.sampled_from(["a", "change", "withdraw", "2026-01-01", "0001-01-01T00:00+23:00"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
EVENT = st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=3).map(
    lambda fields: json.dumps({"stream": "a"} | fields).encode()
)


@settings(max_examples=400)
@given(st.lists(EVENT | st.binary(max_size=8), max_size=3), st.sampled_from([None, "value"]))
def test_any_input_gives_events_or_a_refusal(pieces, field):
    body = b"\n".join(pieces)
    for parse in (decode, lambda body: decode_message(body, "topic", None, field)):
        try:
            events = parse(body)
        except Refusal as refusal:
            message = str(refusal)
            assert 0 < len(message.encode().decode()) <= 400
        else:
            delivery = Delivery.of_messages("test", [events], timed=True)
            (read,) = decode_entry(encode_entry([delivery]))
            assert (read.events, read.edit_events) == (len(events), delivery.edit_events)
            assert repr(read.edits) == repr(delivery.edits)  # A place may be NaN.


@pytest.mark.parametrize("piece", [b"[", b'{"value":', b'"\\', b'\\"', b"9", b'"NaN', b"{\n"])
def test_pathological_bodies_are_refused_quickly(piece):
    body, start = b'{"stream": "NaN", "value": ' + piece * 500_000, time.process_time()
    for parse in (decode, lambda body: decode_message(body, "topic", None, "value")):
        with pytest.raises(Refusal):
            parse(body)
    assert time.process_time() - start < 10
