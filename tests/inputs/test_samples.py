"""Samples from odd files: each kind of oddity, beyond the one export that shows it."""

import json
from datetime import date, datetime, time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import kmstream as km
from kmstream.inputs import sql
from kmstream.inputs.origins import origins
from kmstream.inputs.reader import reading
from kmstream.inputs.samples import Columns, Samples
from kmstream.inputs.spellings import Notation
from tests import oracle

NAN = float("nan")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(*texts):
    for i, text in enumerate(texts):
        Path(f"{i}.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [f"{i}.txt" for i in range(len(texts))]


def read(data, value="x", time=(), stream=(), encoding=None, **notation):
    """The values, the times and the streams."""
    columns = Columns([value], stream=stream, time=time)
    with reading(Path(), encoding) as reader:
        given = origins(data, "data")
        samples = Samples(given, [], columns, Notation(**notation), reader, lambda share: None)
    streams, values, times, *_ = map(np.concatenate, zip(*samples.spool, strict=True))
    moments = times.view("datetime64[us]").tolist()
    return values.tolist(), moments, [samples.streams[i] for i in streams]


def loud(data, **keywords):
    return km.evaluate(data, {"loud": oracle.Loud}, value="x", **keywords).snapshot["loud"]


@pytest.mark.parametrize("rows_in_a_batch", [2, 3, 1000])
@pytest.mark.parametrize(
    "text",
    [
        "n,x\n0,1\n1,2\nn,x\n2,3\n",
        "n,x\n0,1\n1,2\n\nx,site,n\n3,north,2\n",
        "Logger 7,1000\nn,x\nRN,m3/h\n0,1\n1,2\nLogger 7,1000\nn,x\nRN,m3/h\n2,3\n",
        "\ufeffx,n\n1,0\n2,1\n\ufeffx,n\n3,2\n",
        "#types,int\nn,x\n0,1\n1,2\n#types,int,text\nn,x,site\n2,3,a\n",
        "what,x\nx,1\nx,2\nwhat,x\nx,3\n",
        "  n    x\n  --   --\n  0    1\n  1    2\n\n  2    3\n",
        "n,x\n0,1 m³/h\n1,2\u00a0m³/h\n2,3m³/h\n",
        'n,x\n0,$1\n1,$2.00\n2,"$3"\n',
        "n;x\n0;1,0 %\n1;2,0 %\n2;3,0 %\n",
        '[{"x": 1}, {"x": 2},\n {"x": 3}]',
        '{\n "rows": [{"x": 1}, {"x": 2}, {"x": 3}],\n "more": false}',
    ],
)
def test_the_samples_among_other_things(monkeypatch, text, rows_in_a_batch):
    monkeypatch.setattr(sql, "MOST_ROWS", rows_in_a_batch)
    assert read(files(text))[0] == [1, 2, 3]
    assert read(files(text, text))[0] == [1, 2, 3] * 2


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("1,5,3\n2,1,4\n", "1", [1, 2]),
        ("# made by hand\n7 8\n9 10\n", "2", [8, 10]),
        ("a;1,5\nb;2,5\n", "2", [1.5, 2.5]),
        ("1.5 2\n3 4\n", "*", [[1.5, 2], [3, 4]]),
        ("0,1\n0.5,2.5\n", "1", [2.5]),  # pandas' own names
        ("time,1,2\n0,5,6\n", "2", [6]),
        ("400,410\n1,2\n", "410", [2]),
        (",x1,y,X2\n0,1,2,3\n", "x*", [[1, 3]]),
        (",a [V],b [A]\n0,1,2\n", "* [V]", [1]),
        ('{"a": {"x": 1}}\n{"a": {"x": 2}}\n', "a.x", [1, 2]),
    ],
)
def test_columns_by_number_pattern_and_path(text, value, expected):
    assert read(files(text), value)[0] == expected


def test_a_pattern_leaves_out_the_other_columns():
    assert read(files("t,s,a,b\n5,p,1,2\n"), "*", ["t"], ["s"])[0] == [[1, 2]]


@pytest.mark.parametrize(
    ("texts", "keywords", "message"),
    [
        (["n,x\n0,900 ms\n1,1.2 s\n"], {}, "line 3.*'1.2 s' is not a number written like"),
        (["n,x\n0,900\n1,1.2 K\n"], {}, "line 3.*'1.2 K' is not a number written like"),
        (["n,x\n0,900 ms\n", "n,x\n0,1 s\n"], {}, "1.txt, column 'x' is in 's', and 0.txt in 'ms'"),
        (["x\noops\n1\n"], {}, "line 2.*give missing='oops'"),
        (["n,x\n0,1\nn,x\n1,oops\n"], {}, "line 4.*'oops'"),
        (["n x y\n0 1 2\n1 3\n"], {}, "line 3: it has 2 cells"),
        (["20,5\n21\n"], {"value": "1"}, "no column '1'"),
        (["20,5\n21,0\n"], {"value": "1"}, "a decimal comma or a separator"),
        (["n,x\n0,1\n"], {"value": "y*"}, "no column 'y\\*'"),
        (["n,x\n0,1\n"], {"encoding": "klingon"}, "names no encoding"),
        (["n,x\n0,1\n".encode("utf-16-le")], {}, "is not UTF-8 text"),
        (["n,x\n0,1\n", "n,x\n0,1\n1,oops\n"], {}, "1.txt, line 3"),
        (["n,x\n0,1\n", "n,x\n", "n,x\n0,1\n"], {}, "1.txt has no rows"),
        (["n,x\na,1\nTotal,1\n", "n,x\na,1\n"], {}, "0.txt, line 3.*totals"),
        (["s,x\na,1\n", "s,x\na,1\n\u200b,1\n"], {"stream": ["s"]}, "1.txt, line 3.*not a name"),
        (["d,t,x\n2024-01-01,,1\n"], {"time": ["d", "t"]}, "column 'd \\+ t'"),
        (["t,x\nMon 10h,1\n"], {"time": ["t"]}, "give its pattern"),
        (['[\n{"x": 1},\n]'], {}, "not valid JSON: .*line 3 column 1"),
        ([b"PK\x03\x04 and no more"], {}, "no workbook"),
    ],
)
def test_what_could_be_misread_is_refused(texts, keywords, message):
    with pytest.raises(ValueError, match=message):
        read(files(*texts), **keywords)


def test_small_files_may_each_have_their_own_spelling():
    values, _, streams = read(files("n;x\n0;1,5\n", "n;x\n0;2.5\n\n1;3\n", "x;n\n4;0\n"))
    assert (values, streams) == ([1.5, 2.5, 3, 4], ["0.txt", "1.txt", "1.txt", "2.txt"])


def test_a_day_s_file_takes_the_order_of_its_date_from_the_others():
    times = read(files("t,x\n12/01/2024,1\n", "t,x\n13/01/2024,1\n"), time=["t"])[1]
    assert times == [datetime(2024, 1, 12), datetime(2024, 1, 13)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_many_small_files_equal_one_large(suffix):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"s": np.repeat(range(300), 5), "x": rng.random(1500).round(3)})
    for name, part in frame.groupby("s"):
        path = f"{name:03}.{suffix}"
        if suffix == "jsonl":
            part.to_json(path, orient="records", lines=True)
        else:
            getattr(part, f"to_{suffix}")(path)
    values, _, streams = read(f"*.{suffix}")
    assert values == frame.x.tolist()
    assert streams == [f"{name:03}.{suffix}" for name in frame.s]


def test_wide_and_long_lines():
    header, row = (",".join(f"{prefix}{i}" for i in range(50_000)) for prefix in ("x", ""))
    wide = files(f"{header}\n{row}\n{row}\n")
    assert read(wide, "x49999")[0] == [49_999] * 2
    with pytest.raises(ValueError, match="at most 1,024 values, not 50,000"):
        read(wide, "x*")
    line = json.dumps({"x": 1, "log": "a" * 3_000_000}) + "\n"
    assert read(files(line * 2))[0] == [1, 1]
    with pytest.raises(ValueError, match="line 1: a line can have at most 16,777,216"):
        read(files(line.replace("aaa", "a" * 18) * 2))


def test_times_by_pattern_and_in_parts():
    moment = [datetime(2024, 3, 2, 9, 30)]
    assert (
        read(files("t,x\n2024/062 09h30,1\n"), time=["t"], time_format="%Y/%j %Hh%M")[1] == moment
    )
    assert (
        read(files("t,x\n0203 24 1030+0100,1\n"), time=["t"], time_format="%d%m %y %H%M%z")[1]
        == moment
    )
    typed = pd.DataFrame({"d": [pd.Timestamp("2024-03-02")], "t": [time(9, 30)], "x": 1})
    assert read(typed, time=["d", "t"])[1] == moment


def test_times_that_are_mostly_equal(caplog):
    rows = "".join(f"2024-01-{1 + i // 3:02},{i // 3},0\n" for i in range(30))
    data = files("day,second,x\n" + rows)
    with pytest.raises(ValueError, match="most times in column 'day' equal the one before"):
        loud(data, time="day")
    assert loud(data, time="day", max_gap="2d").arl.horizon == 9 * 86_400
    assert loud(data, time="second").arl.horizon == 9
    assert "most times in column 'second' equal" in caplog.text


def workbook(**sheets):
    with xlsxwriter.Workbook("book.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for column, cell in enumerate(row, 1):
                    if cell == "#DIV/0!":
                        sheet.write_formula(number + 2, column, "=1/0", value=cell)
                    else:
                        sheet.write(number + 2, column, cell)


def test_a_workbook():
    rows = [
        ["Pump log"],
        ["t", "s", "x"],
        [date(2024, 1, 1), 7, 1.5],
        [],
        [datetime(2024, 1, 1, 8), 7, 2],
    ]
    workbook(notes=[["by hand"]], empty=[], log=rows)
    times = [datetime(2024, 1, 1), datetime(2024, 1, 1, 8)]
    assert read("book.xlsx", time=["t"], stream=["s"]) == ([1.5, 2], times, ["7", "7"])


def test_a_workbook_s_sheets_and_errors():
    workbook(a=[["x"], [1]], b=[["x"], [2], ["#DIV/0!"]])
    assert read("book.xlsx#a")[0] == [1]
    with pytest.raises(ValueError, match=r"name one, as in 'book\.xlsx#a'"):
        read("book.xlsx")
    with pytest.raises(ValueError, match=r"book\.xlsx#b, row 5, column 'x': '#DIV/0!'"):
        read("book.xlsx#b")


@pytest.mark.parametrize("code", [-9999, 9999, -999.9, 65535, 3.4e38])
def test_codes_for_no_reading(code):
    x = np.append(np.linspace(10, 30, 40), [code, np.inf, NAN])
    pq.write_table(pa.table({"x": x.astype(np.float32)}), "a.parquet")
    with pytest.raises(ValueError, match=r"row 41, column 'x'.* code for no reading.*missing="):
        read("a.parquet")
    assert np.isnan(read("a.parquet", missing=[str(code)])[0][40])
    assert read("a.parquet", missing=[""])[0][40] == np.float32(code)


def test_nines_among_their_like_are_readings():
    assert read(pa.table({"x": np.arange(1000)}))[0] == list(range(1000))


def test_normal_labels():
    data = files("x,state\n1,ok\n1,Idle\n0,BROKEN\n1,mending\n0,\n1,7.0\n")
    scores = loud(data, label="state", normal=["OK", "idle", 7])
    assert (scores.false_alarms, scores.detections, scores.add.mean) == (3, 1, 1)
    with pytest.raises(ValueError, match="no row has the label of normal='fine'"):
        loud(files("x,state\n1,ok\n"), label="state", normal="fine")


def test_clean_files_need_no_label():
    data = files("x,bad\n1,0\n1,1\n", "x\n1\n1\n")
    for given in (data, data[0]):
        scores = loud(given, label="bad", clean=data[1])
        assert (scores.false_alarms, scores.detections) == (3, 1)
    with pytest.raises(ValueError, match=r"no column 'bad'.*clean="):
        loud(data, label="bad")


def test_what_cannot_be_seen_in_a_name_does_not_count():
    names = ["pump 7", "pump\u00a07", "\ufeffpump 7\u200b", "pu\u00admp  7", "pump\t7\x00"]
    names[0] = "\x1b[1;31mpump 7\x1b[0m"
    assert set(read(pa.table({"s": names, "x": [1] * 5}), stream=["s"])[2]) == {"pump 7"}
