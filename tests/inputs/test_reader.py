import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kmstream.inputs import spellings, sql
from kmstream.inputs.origins import is_bare, origins
from kmstream.inputs.reader import reading
from kmstream.inputs.scan import Wanted
from kmstream.runs.settings import Condition
from tests.inputs.conftest import cells

NAN = float("nan")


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


def test_a_spelling_that_shows_only_after_many_batches(read, monkeypatch):
    monkeypatch.setattr(sql, "MOST_ROWS", 4096)
    values = read("x;n\n" + "".join(f"{i};\n" for i in range(130_000)) + "0,5;\n")
    assert values == [*range(130_000), 0.5]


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
        ("n,x\na,1\nb,2\nGrand total:,3 in all\n\nBy me,\n", "data.csv, line 4.*totals"),
        ("n,x\nTotal,1\nTotal,oops\n", "line 3.*'oops' is not a number"),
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


def columns_of(reader, data, name, content=None):
    """Returns the rows' indices and the column's cells, from all the tables."""
    wanted = {"x": Wanted([name], content or spellings.numbers())}
    tables = [reader.open(table, [name]) for table in origins(data, "data")]
    batches = [batch for _, some in reader.read_many(tables, wanted, True) for batch in some]
    rows = [row for batch in batches for row in batch.rows.tolist()]
    return rows, [cell for batch in batches for cell in batch.columns["x"].tolist()]


STATUSES = """x;Status;rpm;valid
off;Stop;;0
1,5; RUN ;1.200,5;1
2,5;run;90,5;true
3.5;;Bad;$RT_OFF$
4,5;Run;;1,0
"""


@pytest.fixture
def kept(tmp_path):
    def kept(*conditions, texts=(STATUSES,), encoding=None):
        for i, text in enumerate(texts):
            (tmp_path / f"{i}.csv").write_text(text)
        with reading(tmp_path, encoding, list(map(Condition.parse, conditions))) as reader:
            rows_and_cells = columns_of(reader, tmp_path / "*.csv", "x")
            reader.check_where()
        return rows_and_cells

    return kept


@pytest.mark.parametrize("encoding", [None, "utf-8"])
@pytest.mark.parametrize(
    ("conditions", "rows"),
    [
        (["status=run"], [1, 2, 4]),
        (["valid=1"], [1, 2, 4]),
        (["Status!=Stop", "Status!=''"], [1, 2, 4]),
        (["valid!=0", "rpm!=Bad"], [1, 2, 4]),
        (["rpm>100", "valid=true"], [1]),
        (["rpm>=90.5", "rpm<1200.5", "Status=run"], [2]),
    ],
)
def test_rows_that_are_left_out_need_not_be_readable(kept, conditions, rows, encoding):
    assert kept(*conditions, encoding=encoding) == (rows, [row + 0.5 for row in rows])


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        (
            ["valid=1", "state=run"],
            "where='state=run': no table has the column 'state'; they have 'x', 'St",
        ),
        (
            ["Status=Run", "valid=0"],
            "no row of .*0.csv meets where='Status=Run' and where='valid=0'",
        ),
        (["rpm>100"], "line 5, column 'rpm': 'Bad' is not a number"),
        (["valid!=0"], "column 'x': '3.5' is not a number written like the rest"),
    ],
)
def test_conditions_that_fail(kept, conditions, message):
    with pytest.raises(ValueError, match=message):
        kept(*conditions)


def test_a_condition_holds_in_each_table_that_has_its_column(kept):
    texts = "x,ok\n1,1\n2,0\n", "x,ok\n3,0\n", "x,ok\n4,1\n", "x,other\n5,0\n"
    assert kept("ok=1", texts=texts)[1] == [1, 4, 5]


def test_a_condition_follows_its_column_under_a_second_header(kept):
    assert kept("ok=1", texts=["x,ok\n5,1\n6,0\nok,x\n1,7\n0,1\n"])[1] == [5, 7]


def test_rows_keep_their_indices_across_batches(kept, monkeypatch):
    monkeypatch.setattr(sql, "MOST_ROWS", 8)
    text = "x;n\n" + "".join(f"{'-' if i < 20 else i};{i}\n" for i in range(50)) + "50,0;50\n"
    assert kept("n>=20", texts=[text]) == ([*range(20, 51)],) * 2


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (pd.Series([1.0, 2.0]), "value"),
        (pd.Series([1, 2], name="flow"), "flow"),
        (pd.Series([1, 2], name=0), "0"),
        (pl.Series([1.0, 2.0]), "value"),
        (pa.chunked_array([[1.0], [2.0]]), "value"),
        (np.array([1, 2]), "value"),
        (np.array([[0, 1], [0, 2]], np.float32), "1"),
        (np.array([(1, 0), (2, 0)], [("flow", float), ("level", int)]), "flow"),
        ([1, 2.0], "value"),
        ([[0, 1], [0, 2]], "1"),
        ([np.array([1]), pd.Series([2.5]) - 0.5], "value"),
        ({"a": np.array([1]), "b": np.array([2])}, "value"),
    ],
)
def test_bare_readings(tmp_path, data, name):
    assert is_bare(data)
    with reading(tmp_path) as reader:
        assert columns_of(reader, data, name)[1] == [1, 2]


def test_a_series_has_times_in_its_index(tmp_path):
    series = pd.Series([5.0, 6.0], pd.period_range("1970-01-02", periods=2, freq="h"))
    assert not is_bare(series.to_frame())
    with reading(tmp_path) as reader:
        assert columns_of(reader, series, "index", spellings.times())[1] == [24 * 36e8, 25 * 36e8]


def test_local_times_are_refused_beside_a_source_of_absolute_ones(tmp_path):
    local = pa.table({"start": ["1970-01-02 09:00"]})
    with reading(tmp_path) as reader:
        reader.expect_zones("Prometheus")
        assert columns_of(reader, local, "start", spellings.times(None, "Asia/Tokyo"))[1] == [864e8]
        with pytest.raises(ValueError, match=r"without a zone, and Prometheus.*give timezone"):
            columns_of(reader, local, "start", spellings.times())
