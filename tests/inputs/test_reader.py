import gzip

import numpy as np
import pyarrow as pa
import pytest

from kmstream.inputs import spellings, sql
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
