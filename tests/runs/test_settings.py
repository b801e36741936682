from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmstream.monitor import Settings
from kmstream.runs.clock import parse_length


@pytest.mark.parametrize(
    ("given_as", "seconds"),
    [
        ("30d", 30 * 86400),
        (" 1 Hour 30 mins ", 5400),
        ("250ms", 0.25),
        ("1.5w", 1.5 * 604800),
        ("1mo", 30 * 86400),
        ("1e3", 1000),
        (timedelta(minutes=2), 120),
    ],
)
def test_lengths_as_people_write_them(given_as, seconds):
    assert parse_length(given_as, "time") == seconds


@pytest.mark.parametrize("text", ["", "d", "-5s", "5 parsecs", "1M", "nan", "1e99", "1,5h", "5k"])
def test_an_unclear_length_is_refused(text):
    with pytest.raises(ValueError, match="length"):
        parse_length(text, "time")


@given(st.text("0123456789.eE+- dhmsMkµ٣²_", max_size=200), st.sampled_from(["sample", "time"]))
def test_any_text_gives_a_length_or_a_value_error(text, clock):
    try:
        length = parse_length(text, clock)
    except ValueError as error:
        length = 0 if "length" in str(error) else -1
    assert 0 <= length <= 1e18


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clock": "time"}, "needs max_gap"),
        ({"max_gap": 5}, "only with"),
        ({"changes": "faults"}, "'fault' or 'shift'"),
        ({"window": "7d"}, "window: '7d' is a length of time"),
        ({"window": 0}, "window must be above 0"),
        ({"settle": 1.5}, "settle must be a whole number"),
        ({"max_delay": -1}, "max_delay: a length must be from 0"),
        ({"history": 0}, "history must be"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        Settings(**settings)
