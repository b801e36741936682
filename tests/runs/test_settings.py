from datetime import timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmstream.monitor import Settings
from kmstream.runs.clock import is_length_of_time, parse_time, read_length
from kmstream.runs.settings import RULE_NAMES, RuleKeywords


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
    assert read_length(given_as, "seconds") == seconds


@pytest.mark.parametrize("text", ["", "d", "-5s", "5 parsecs", "1M", "nan", "1e99", "1,5h", "5k"])
def test_an_unclear_length_is_refused(text):
    with pytest.raises(ValueError, match="length"):
        read_length(text, "seconds")


@given(
    st.text("0123456789.eE+- dhmsMkµ٣²_", max_size=200),
    st.sampled_from(["samples", "seconds", None]),
)
def test_any_text_gives_a_length_or_a_value_error(text, unit):
    try:
        length = read_length(text, unit)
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


def test_a_length_of_time_is_told_from_one_that_either_clock_reads():
    lengths = ["30d", timedelta(hours=1), "5k", 90, "soon"]
    assert [is_length_of_time(length) for length in lengths] == [True, True, False, False, False]
    assert [read_length(length, None) for length in lengths[:4]] == [30 * 86400, 3600, 5000, 90]


def test_a_written_time_keeps_its_own_zone_and_otherwise_takes_the_given_one():
    zone = timezone(timedelta(hours=2))
    assert parse_time("1970-01-01 03:00", zone) == 3600
    assert parse_time("1970-01-01T03:00Z", zone) == 3 * 3600
    assert parse_time("17010101012", zone) == 17_010_101_012  # It would also pass for a date.


def test_the_keywords_are_the_fields_and_give_the_same_settings():
    assert tuple(RuleKeywords.__annotations__) == RULE_NAMES
    settings = Settings.from_keywords(clock="time", max_gap="1m", lead="2h")
    assert (settings.max_gap, settings.lead) == (60, 7200)
    assert Settings.from_keywords(**settings.keywords()) == settings
