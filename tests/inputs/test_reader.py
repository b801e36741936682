import gzip
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmstream.inputs import spellings
from kmstream.inputs.options import as_flags
from kmstream.inputs.origins import origin
from kmstream.inputs.reader import Reader, Wanted

NAN = float("nan")


@pytest.fixture(params=["by DuckDB", "by Python"])
def read(tmp_path, request):
    def read(data, content=None, name="data.csv", column="x", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(data, pa.Table):
            pq.write_table(data, path)
        else:
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        reader = Reader(tmp_path, "utf-8" if request.param == "by Python" else None)
        wanted = {"x": Wanted([column], content or spellings.numbers())}
        batches = reader.read(reader.open(origin(path, "data"), [column]), wanted, **options)
        with as_flags():
            return [x for batch in batches for x in batch.columns["x"].tolist()]

    return read


def cells(*texts):
    return "n;x\n" + "".join(f"{i};{text}\n" for i, text in enumerate(texts))


def micros(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1e6)


@pytest.mark.parametrize(
    "text",
    [
        "n,x\n0,1.5\n1,-2\n",
        "n\tx\r\n0\t1.5\r\n1\t-2",
        "n|x\r0|1.5\r1|-2\r",
        "n,x\n0,1.5\r\n1,-2\n",
        "\ufeffx,n\n1.5,0\n-2,1\n",
        "Pump log, March\n\nsep=;\nn; X \n0; 1,5\n1; -2\n",
        'n,x\n\n0,1.5\n   \n,\n"1","-2e0"\n,\n\n',
        'n,x,note\n0,1.5,"two\nlines"\n1,-2\n',
        "n,x,\n0,1.5,\n1,-2,\n",
        "x\n1.5\n-2\n",
        '{"n": 0, "X": 1.5}\n\n{"X": "-2"}\n',
    ],
)
def test_a_table_however_it_is_saved(read, text):
    assert read(text) == [1.5, -2]


def test_compressed(read):
    assert read(gzip.compress(b"n,x\n0,1.5\n"), name="data.csv.gz") == [1.5]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", "", " ", "NaN", "NA", "null", "true"], [1, NAN, NAN, NAN, NAN, NAN, 1]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["3", "1.234,5", "1\u00a0000,25"], [3, 1234.5, 1000.25]),
        (["0,123", "1,234"], [0.123, 1.234]),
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


def test_a_spelling_that_shows_only_after_many_batches(read):
    values = read("x;n\n" + "".join(f"{i};\n" for i in range(600_000)) + "0,5;\n")
    assert values == [*range(600_000), 0.5]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("Title\n\nn,x\n0,1\n\n1,oops\n", r"data.csv, line 6, column 'x': 'oops' is not a number"),
        ('n,x\n"a\nb",1\n1,oops\n', "line 4, column 'x'"),
        (cells("1,5", "2,5", "oops"), "line 4, column 'x': 'oops'"),
        (cells("1.5", "2,5"), "line 3, column 'x': '2,5' is not a number written like the rest"),
        ('{"x": 1}\n\n{"x": "oops"}\n', "line 3, column 'x': 'oops'"),
        ('{"x": 1}\n{"x": 2\n', "line 2: JSON lines need"),
        ('{"x": 1}\n' * 200 + '{"x" 2}\n', "data.csv, line 201: JSON lines need"),
        (pa.table({"x": ["1", "oops"]}), "row 2, column 'x': 'oops'"),
        (pa.table({"x": [[1.0, 2.0]]}), "row 1, column 'x'"),
        ("n,x\n0,1,5\n", "data.csv, line 2: it has 3 cells"),
        ('n,x\n0,"1\n1,2\n', "data.csv, line 2.*unterminated quote"),
        ("n,x\na,1\nb,2\nTotal,3\n", "line 4.*totals"),
        ("n,y\n0,1\n", "no column 'x'; it has 'n', 'y'"),
        ("x,x\n0,1\n", "2 columns named 'x'"),
        ("\n", "is empty"),
        ("n,x\né,1\n".encode("cp1252"), "(?i)not UTF-8 text; give its encoding"),
        (b"PAR1 and no more", "data.csv: "),
    ],
)
def test_errors_say_where(read, data, message):
    with pytest.raises(ValueError, match=message):
        read(data)


def test_blank_rows_can_keep_their_place(read):
    np.testing.assert_array_equal(read("x\n1\n\n2\n", keep_blank=True), [1, NAN, 2])


def test_a_key_that_first_comes_late(read):
    text = '{"n": 0}\n' * 300 + '{"n": 0, "x": true}\n'
    assert read(text, spellings.labels()) == [-1] * 300 + [1]


@pytest.mark.parametrize("column", ["x'); SELECT 1; --", 'a"b', "{cell}", "a.b", "[red]*"])
def test_names_and_paths_stay_text(read, tmp_path, column):
    (tmp_path / "it's a.csv").write_text("other\n9\n")
    table = pa.table({column: [1.5]})
    quoted = column.replace('"', '""')
    escaped = column.replace('"', '\\"')
    for data in (f'n,"{quoted}"\n0,1.5\n', f'{{"{escaped}": 1.5}}\n', table):
        for name in ("it's [a].csv", "it's *.csv", "c0=7/{b}.csv"):
            assert read(data, name=name, column=column) == [1.5]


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
    times = read(text, spellings.times(zone="Europe/Berlin"))
    assert times == [micros(2024, 3, 31, 0, 59), micros(2024, 3, 31, 1)]


@pytest.mark.parametrize("second", ["", "soon", "infinity", "2024-01-01 11:00+02:00", "5"])
def test_times_that_cannot_be_placed(read, second):
    with pytest.raises(ValueError, match=r"line 3, column 'x': .* is not a time"):
        read(cells("2024-01-01 10:00", second), spellings.times())
