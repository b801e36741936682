from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmstream.inputs import spellings
from tests.inputs.conftest import cells

NAN = float("nan")


def micros(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1e6)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", "", " ", "NaN", "NA", "null", "true"], [1, NAN, NAN, NAN, NAN, NAN, 1]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["3", "1.234,5", "1\u00a0000,25"], [3, 1234.5, 1000.25]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1", "\u22122.5", "1e\u22123"], [1, -2.5, 0.001]),
        (["\u22121.234,5", "\u22122,5"], [-1234.5, -2.5]),
        (["\u22121,234.5", "\u22122"], [-1234.5, -2]),
        (["\u22122.5 °C", "3 °C"], [-2.5, 3]),
    ],
)
def test_numbers(read, texts, expected):
    np.testing.assert_array_equal(read(cells(*texts)), expected)


def test_a_comma_that_could_be_either_is_the_user_s_to_settle(read):
    text = cells("7", "1,234")
    with pytest.raises(ValueError, match=r"line 3, column 'x': '1,234' is ambiguous.*--decimal"):
        read(text)
    assert read(text, spellings.numbers("comma")) == [7, 1.234]
    assert read(text, spellings.numbers("point")) == [7, 1234]


def test_a_bare_point_beside_decimal_commas_needs_the_user_s_word(read):
    text = cells("1.207,5", "1.238")
    with pytest.raises(ValueError, match=r"line 3.*give --decimal comma"):
        read(text)
    assert read(text, spellings.numbers("comma")) == [1207.5, 1238]


def test_labels(read):
    text = cells("TRUE", " yes", "1.0", "False", "No", "0", "")
    assert read(text, spellings.labels()) == [1, 1, 1, 0, 0, 0, -1]
    assert read(pa.table({"n": [0, 1, 2], "x": [True, False, None]}), spellings.labels()) == [
        1,
        0,
        -1,
    ]
    with pytest.raises(ValueError, match="'-1' is not a label"):
        read(cells("1", "-1"), spellings.labels())


@pytest.mark.parametrize(
    "texts",
    [
        ["2024-01-01 10:00:00", "2024-01-02T10:00", "2024/01/13 10:00:00.000"],
        ["2024-01-01T10:00:00Z", "2024-01-02 12:00:00+02:00", "2024-01-13T05:00:00-0500"],
        ["01/01/2024 10:00", "02/01/2024 10:00", "13/01/2024 10:00"],
        ["1/1/2024 10:00 AM", "1/2/2024 10:00 AM", "1/13/2024 10:00 AM"],
        ["01.01.24 10:00:00", "02.01.24 10:00:00", "13.01.24 10:00:00"],
        ["1 Jan 2024 10:00", "2 Jan 2024 10:00", "13 January 2024 10:00"],
        ["1704103200", "1704189600.0", "1705140000"],
        ["1704103200", "1704189600,0", "1705140000"],
        ["1704103200000", "1704189600000", "1705140000000"],
        ["20240101100000", "20240102100000", "20240113100000"],
    ],
)
def test_times(read, texts):
    assert read(cells(*texts), spellings.times()) == [micros(2024, 1, d, 10) for d in (1, 2, 13)]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([datetime(2024, 1, 1, 10)], pa.timestamp("ns")),
        pa.array([datetime(2024, 1, 1, 10)], pa.timestamp("ms")),
        pa.array([datetime(2024, 1, 1, 10, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo")),
        pa.array([1704103200]),
        pa.array([1704103200.0]),
        pa.array([1704103200 * 10**9]),
    ],
)
def test_parquet_times(read, column):
    assert read(pa.table({"x": column}), spellings.times()) == [micros(2024, 1, 1, 10)]


@pytest.mark.parametrize(
    ("zone", "has_arrow_schema", "hour"), [("UTC", False, 10), ("UTC", True, 10), (None, True, 9)]
)
def test_int96_times_are_utc_unless_their_writer_knew_better(read, zone, has_arrow_schema, hour):
    table = pa.table({"x": pa.array([micros(2024, 1, 1, 10)], pa.timestamp("us", zone))})
    file = pa.BufferOutputStream()
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=has_arrow_schema)
    times = read(file.getvalue().to_pybytes(), spellings.times(None, "Europe/Berlin"))
    assert times == [micros(2024, 1, 1, hour)]


@pytest.mark.parametrize(("length", "second"), [("h", (1, 1, 1)), ("W", (1, 8)), ("Q", (4, 1))])
def test_a_period_is_its_start(read, length, second):
    frame = pd.DataFrame({"x": pd.period_range("2024-01-01", periods=2, freq=length)})
    times = read(frame.to_parquet(), spellings.times())
    assert times == [micros(2024, 1, 1), micros(2024, *second)]


@pytest.mark.parametrize(
    ("texts", "form", "last"),
    [
        (["01/01/2024", "01/02/2024"], "dmy", (2024, 2, 1)),
        (["01/01/2024", "01/02/2024"], "mdy", (2024, 1, 2)),
        (["45292", "45292.5"], "spreadsheet", (2024, 1, 1, 12)),
        (["45292", "45296"], "s", (1970, 1, 1, 12, 34, 56)),
        (["20240101", "20240102"], "ymd", (2024, 1, 2)),
    ],
)
def test_ambiguous_times_are_not_guessed(read, texts, form, last):
    with pytest.raises(ValueError, match=f"is ambiguous; give .*--time-format {form}"):
        read(cells(*texts), spellings.times())
    assert read(cells(*texts), spellings.times(form))[-1] == micros(*last)


def test_local_times_across_daylight_saving(read):
    text = cells("2024-03-31 01:59", "2024-03-31 03:00")
    times = read(text, spellings.times(timezone="Europe/Berlin"))
    assert times == [micros(2024, 3, 31, 0, 59), micros(2024, 3, 31, 1)]


@pytest.mark.parametrize("second", ["", "soon", "infinity", "2024-01-01 11:00+02:00", "5"])
def test_times_that_cannot_be_placed(read, second):
    with pytest.raises(ValueError, match=r"line 3, column 'x': .* is not a time"):
        read(cells("2024-01-01 10:00", second), spellings.times())


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("2024-03-01 08:00", (2024, 3, 1, 7)),
        ("2024-03-01T08:00Z", (2024, 3, 1, 8)),
        ("20240301", (2024, 2, 29, 23)),
        (datetime(2024, 3, 1, 8), (2024, 3, 1, 7)),
        ("30d", (2024, 3, 2)),
        (timedelta(hours=12), (2024, 3, 31, 12)),
    ],
)
def test_an_option_s_time_is_local_or_a_length_before_now(given, expected):
    notation = spellings.Notation(timezone="Europe/Berlin")
    assert notation.moment("since", given, micros(2024, 4, 1)) == micros(*expected)


@pytest.mark.parametrize("given", ["30", "1.5", "1700000000", "soon", timedelta(-1)])
def test_an_option_s_time_is_not_guessed(given):
    with pytest.raises(ValueError, match="since"):
        spellings.Notation().moment("since", given, 0)
