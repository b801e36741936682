"""From a table's rows to samples: long tables, steps, empty cells, and tables that do not fit."""

import logging

import numpy as np
import pandas as pd
import pytest

from kmstream.inputs import reshaping, sql
from kmstream.inputs.misfits import check_dates
from kmstream.inputs.origins import origins
from kmstream.inputs.reader import reading
from kmstream.inputs.samples import Chunk, Columns, Rows, Samples, Spool
from kmstream.inputs.spellings import Notation
from kmstream.inputs.survey import Survey
from kmstream.runs.settings import Condition

NAN = float("nan")
START = 1_700_000_400  # a multiple of ten minutes
DAY = 86_400


@pytest.fixture
def survey(tmp_path):
    def survey(data, values="x", *, clean=None, rows=None, missing=(), max_gap=None, **roles):
        """The result also has `table`, with the samples by stream and time, and `marks`."""
        roles = {role: [name] if isinstance(name, str) else name for role, name in roles.items()}
        columns = Columns(values.split(), **{"time": ["t"], **roles})
        tables = origins(data, "data"), [] if clean is None else origins(clean, "clean")
        with reading(tmp_path) as reader:
            notation = Notation(missing=missing)
            samples = Samples(*tables, columns, notation, reader, lambda _: None, rows or Rows())
            result = Survey(samples, max_gap=max_gap)
        streams, readings, times, _, running, _ = map(
            np.concatenate, zip(*samples.spool, strict=True)
        )
        table = pd.DataFrame(readings, columns=samples.sensors)
        table["s"] = np.array(samples.streams)[streams]
        table["t"] = times // 10**6 - START if len(times) else table.index
        if len(running):
            table["running"] = running
        assert list(result.lengths) == [(streams == i).sum() for i in range(len(samples.streams))]
        result.table = table.sort_values(["s", "t"], kind="stable", ignore_index=True)
        result.marks = sorted(
            (samples.streams[stream], at // 10**6 - START, state)
            for stream, at, state, _ in zip(*result.labels, strict=True)
        )
        return result

    return survey


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sql, "MOST_ROWS", 37)
    monkeypatch.setattr(reshaping, "_MOST_SAMPLES", 5)


def frame(t, **columns):
    return pd.DataFrame({"t": START + np.array(t), **columns})


def plant(seed):
    """Two streams with empty cells and faults, and a sensor that comes late."""
    rng = np.random.default_rng(seed)
    wide = frame(np.tile(np.cumsum(rng.integers(1, 30, 40)), 2), s=np.repeat(["p", "q"], 40))
    wide["bad"] = (rng.random(80) < 0.3).astype(int)
    wide["a"] = rng.random(80)
    wide["b"] = np.where(rng.random(80) < 0.5, NAN, rng.random(80))
    wide["c"] = np.where(wide.index % 40 < 30, NAN, rng.random(80))
    long = wide.melt(["t", "s", "bad"], var_name="tag", value_name="x").dropna()
    return wide, long


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("every", [None, 20])
@pytest.mark.parametrize("order", ["by time", "by sensor", "shuffled"])
def test_a_long_table_equals_its_wide_form(survey, order, every):
    wide, long = plant(0)
    if order == "by time":
        long = long.sort_values("t")
    elif order == "shuffled":
        long = long.sample(frac=1, random_state=0)
    roles = {"stream": "s", "label": "bad", "rows": Rows(every=every)}
    expected = survey(wide, "a b c", **roles)
    result = survey([long[:50], long[50:]], sensor="tag", **roles)
    pd.testing.assert_frame_equal(result.table, expected.table)
    assert result.marks == expected.marks
    assert len(result.marks) > 20
    assert result.max_gap() == expected.max_gap()


@pytest.mark.parametrize("latest", [1, 5, 10**6, 10**17])
def test_sorting_is_stable_and_keeps_chunks_small(tmp_path, monkeypatch, latest):
    monkeypatch.setattr(reshaping, "_MOST_SAMPLES", 256)
    times = np.random.default_rng(0).integers(-latest, latest, 5000)
    rows = Chunk(np.arange(5000), np.arange(10_000.0).reshape(-1, 2), times, np.zeros(0, np.int8))
    spool = Spool(tmp_path / "rows").write(map(rows.part, np.split(rows.streams, 50)))
    chunks = list(reshaping.by_time(spool))
    assert max(len(chunk.times) for chunk in chunks) < 2 * 256
    merged = tuple(map(np.concatenate, zip(*chunks, strict=True)))
    np.testing.assert_equal(merged, tuple(rows.part(np.argsort(times, kind="stable"))))


@pytest.mark.parametrize("tags", ["aabb", "abab", "baab"])
def test_a_second_reading_at_one_time_is_a_second_sample(survey, tags):
    readings = {"a": iter([1, 2, 5]), "b": iter([3, 4])}
    long = frame([0, 0, 0, 0, 1], tag=[*tags, "a"], x=[next(readings[tag]) for tag in f"{tags}a"])
    table = survey(long, sensor="tag").table
    np.testing.assert_equal(table[["t", "a", "b"]].values, [[0, 1, 3], [0, 2, 4], [1, 5, NAN]])


@pytest.mark.parametrize("faulty", ["a", "b"])
def test_a_label_on_one_sensor_s_rows_marks_the_sample(survey, faulty):
    long = frame(np.repeat(range(5), 2), tag=["a", "b"] * 5, x=1.0)
    long["bad"] = (long.tag == faulty) & long.t.between(START + 1, START + 3)
    long["kind"] = np.where(long.t == START + 1, "leak", "")
    marks = survey(long, sensor="tag", label="bad", kind="kind").marks
    assert [mark[1:] for mark in marks] == [(1, 2), (4, 0)]


def test_further_long_tables_give_the_first_one_s_sensors(survey):
    long = frame([0, 0, 1, 1], tag=["z", "b", "b", "z"], x=[9, 1, 2, 9])
    table = survey(long, sensor="tag", only_sensors=["a", "b"]).table
    np.testing.assert_equal(table[["a", "b"]].values, [[NAN, 1], [NAN, 2]])


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("max_gap", [None, 25])
def test_steps_agree_with_pandas(survey, max_gap):
    wide, _ = plant(1)
    table = survey(wide, "a b c", stream="s", rows=Rows(every=10), max_gap=max_gap).table
    for stream, rows in wide.assign(t=wide.t - START).groupby("s"):
        steps = pd.DataFrame({"t": range(-(-rows.t.min() // 10) * 10, rows.t.max() + 10, 10)})
        for sensor in "abc":
            held = pd.merge_asof(steps, rows[["t", sensor]].dropna(), on="t", tolerance=max_gap)
            np.testing.assert_equal(table[table.s == stream][["t", sensor]].values, held.values)


@pytest.mark.parametrize("code", ["unavailable", "-9999"])
def test_a_word_for_no_reading_ends_a_held_value(survey, code):
    history = frame([0, 10, 20, 40], x=["1", "", code, "2"])
    table = survey(history, rows=Rows(every=10), missing=[code]).table
    np.testing.assert_equal(table.x.values, [1, 1, NAN, NAN, 2])


def test_absurd_numbers_of_samples_are_refused(survey):
    with pytest.raises(ValueError, match=r"every=0\.001 would make 864,000,001 samples of 2 rows"):
        survey(frame([0, 10 * DAY], x=1), rows=Rows(every=0.001))
    count = 600_000
    apart = frame(np.arange(count), tag=np.arange(count) % 1000, x=1.0)
    with pytest.raises(ValueError, match=r"seldom share a time.*every="):
        survey(apart, sensor="tag")
    assert len(survey(apart, sensor="tag", rows=Rows(every=6000)).table) == 101


@pytest.mark.parametrize(
    ("condition", "cells"),
    [("on>100", [None, 150, None, 0, None, 101]), ("on=run", ["", "run", "", "off", "n/a", "run"])],
)
def test_running_holds_over_empty_cells(survey, condition, cells):
    wide, running = frame(range(6), x=1.0, on=cells), Condition.parse(condition)
    expected = [0, 1, 1, 0, 0, 1]
    assert list(survey(wide[::-1], running=running).table.running) == expected
    assert list(survey(wide, running=running, rows=Rows(every=1)).table.running) == expected
    long = wide.melt("t", var_name="tag", value_name="v").astype({"v": str})
    table = survey(long, "v", sensor="tag", running=running, missing=["run", "off"]).table
    assert list(table.running) == expected
    with pytest.raises(ValueError, match="needs 'of', but no row"):
        survey(long, "v", sensor="tag", running=Condition.parse("of=a"), missing=["run", "off"])


def test_max_gap_comes_from_the_readings(survey):
    minutes = np.arange(100) * 60
    mixed = frame(minutes, fast=1.0, slow=np.where(minutes % 300, NAN, 1))
    assert survey(mixed, "slow").max_gap() == 3000
    assert survey(mixed, "slow fast").max_gap() == 600
    # Half of p's gaps between rows are 7 s, yet it is the slower stream.
    joined = [frame(60 * minutes, a=1.0, s="p"), frame(60 * minutes + 7, b=1.0, s="p")]
    joined.append(frame(3 * minutes, a=1.0, s="q"))
    assert survey(pd.concat(joined), "a b", stream="s").max_gap() == 36_000


def test_an_empty_label_beside_empty_cells(survey):
    a, b = [1, NAN] * 3, [NAN, 1] * 3
    joined = frame(range(6), a=a, b=b, bad=[0, NAN, 1, NAN, 0, NAN])
    assert [mark[1:] for mark in survey(joined, "a b", label="bad").marks] == [(2, 1), (4, 0)]
    only_faults = frame(range(6), a=1.0, b=NAN, bad=[NAN, NAN, 1, 1, NAN, NAN])
    assert [mark[1:] for mark in survey(only_faults, "a b", label="bad").marks] == [(2, 1), (4, 0)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_pattern_leaves_out_times_and_text(survey, tmp_path, caplog, suffix):
    caplog.set_level(logging.INFO)
    table = frame(range(300), when=pd.date_range("2024-01-01", periods=300), site="north", a=1.5)
    table["remark"], table["late"] = [None] * 299 + ["cleaned"], [NAN] * 299 + [2]
    table["day"], table["volts"], table["open"] = "14.03.2025", "230 V", True
    path = tmp_path / f"data.{suffix}"
    getattr(table, f"to_{suffix}")(path, index=False)
    assert list(survey(path, "*", time=()).table)[:-2] == ["a", "late", "volts", "open"]
    assert "times: 't', 'when', 'day'; time='t'" in caplog.text
    assert "text: 'site', 'remark'" in caplog.text
    with pytest.raises(ValueError, match="'north' is not a number"):
        survey(path, "site")


def test_a_clean_table_with_no_column_of_streams_is_one_stream(survey):
    named, bare = frame([0, 1], s="p", x=1, site="north"), frame([0, 1, 2], x=2)
    clean = {"one": bare, "named": named.assign(s="q"), "other": bare}
    table = survey(named, stream="s", group="site", clean=clean).table
    assert table.s.value_counts().to_dict() == {"p": 2, "q": 2, "one": 3, "other": 3}


def tags(offset=0):
    rng, times = np.random.default_rng(0), np.arange(200) * 60
    flow = frame(times, quality="Good", tag="flow", x=rng.normal(120, 2, 200))
    heat = frame(times + offset, quality="Good", tag="heat", x=rng.normal(55, 1, 200))
    return pd.concat([flow, heat], ignore_index=True)


@pytest.mark.parametrize(
    ("table", "roles"),
    [
        (tags(), {}),
        (tags().sort_values("t", kind="stable"), {"max_gap": 600}),
        (tags().sort_values("t", kind="stable"), {"time": ()}),
        (tags(offset=7), {}),
        (tags(offset=7), {"rows": Rows(every=60)}),
    ],
)
def test_a_long_table_is_refused_without_sensor(survey, table, roles):
    with pytest.raises(ValueError, match=r"'flow', 'heat'.*sensor='tag'.*stream='tag'"):
        survey(table, **roles)


def test_other_columns_of_text_do_not_make_a_table_long(survey):
    assert len(survey(tags(), stream="tag").table) == 400
    modes = tags(offset=200 * 60)  # One mode follows the other.
    assert len(survey(modes).table) == 400
    flags = np.random.default_rng(0).integers(0, 2, 400)
    duty = frame(range(400), mode=np.array(["idle", "load"])[flags], setpoint=flags)
    assert len(survey(duty.assign(x=100 * flags + wander(0)[:400])).table) == 400


def wander(seed):
    return np.cumsum(np.random.default_rng(seed).normal(0, 0.02, 5000))


@pytest.mark.parametrize("seed", range(3))
def test_rows_only_on_a_change_are_refused(survey, seed):
    signal, kept = wander(seed), [0]
    for i, value in enumerate(signal):  # A historian keeps a value once it has left a dead band.
        if abs(value - signal[kept[-1]]) > 0.1:
            kept.append(i)
    compressed = frame(np.array(kept) * 60, x=signal[kept])
    rounded = frame(np.arange(5000) * 60, x=signal.round(1))
    door = frame(np.cumsum(np.random.default_rng(seed).geometric(0.01, 100)), x=[0, 1] * 50)
    for table in rounded[rounded.x.diff() != 0], door, compressed:
        with pytest.raises(ValueError, match=r"only when it changes.*every="):
            survey(table).max_gap()
    assert survey(rounded).max_gap() == 600


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_only_irregular_are_taken(survey, seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.geometric(0.01, 5000))
    for x in wander(seed), wander(seed).round(2), rng.poisson(300, 5000), np.arange(5000):
        assert survey(frame(times, x=x)).max_gap() == 10 * np.median(np.diff(times))
    assert survey(frame(np.arange(5000), x=[0, 1] * 2500)).max_gap() == 10


def test_rows_decades_from_the_rest(survey):
    table = frame([-START, 5 - START, *range(100), 2_000_000_000], x=1.0)
    advice = "since='2023-11-14T22:20:00Z' and until='2023-11-14T22:21:39Z'"
    with pytest.raises(ValueError, match=f"3 rows.*{advice}"):
        survey(table)
    rows = Rows(since=START * 10**6, until=(START + 99) * 10**6)
    assert list(survey(table, rows=rows).table.t) == list(range(100))


def test_long_histories_are_no_strays():
    years = np.array([*range(1900, 1905), *range(1920, 2020)]) - 1970
    check_dates([years * 365 * DAY * 10**6], "the data")
    with pytest.raises(ValueError, match="the log has 1 row dated decades"):
        check_dates([np.zeros(1, int), np.full(9, START * 10**6)], "the log")
