"""Local times, against the instants that they were written from."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from kmstream.inputs import spellings, sql
from kmstream.inputs.origins import origin
from kmstream.inputs.reader import reading
from kmstream.inputs.scan import Wanted
from kmstream.inputs.spellings import Notation
from kmstream.inputs.zones import NO_TIME, zone_named
from tests.inputs.conftest import cells

BACK = {  # when the clocks went back in 2025
    "Europe/Berlin": datetime(2025, 10, 26, 1, tzinfo=UTC),
    "America/Chicago": datetime(2025, 11, 2, 7, tzinfo=UTC),
    "Europe/Dublin": datetime(2025, 10, 26, 1, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2025, 4, 5, 15, tzinfo=UTC),  # by half an hour
}
BERLIN = "Europe/Berlin"


def instant(minutes, zone=BERLIN):
    return BACK[zone] + timedelta(minutes=minutes)


def micros(minutes, zone=BERLIN):
    return NO_TIME if minutes is None else round(instant(minutes, zone).timestamp() * 1e6)


def wall(minutes, zone=BERLIN, form="%Y-%m-%d %H:%M:%S"):
    if minutes is None:
        return ""
    return instant(minutes, zone).astimezone(ZoneInfo(zone)).strftime(form)


@pytest.fixture
def placed(tmp_path):
    def placed(*tables, zone=BERLIN, choice=None):
        """A row is a stream, minutes from the change, and perhaps the minutes of an end."""
        notation = Notation(timezone=zone, repeated_hour=choice)
        roles = ["time", "end"][: len(tables[0][0]) - 1]
        contents = {"time": spellings.times(None, zone), "end": spellings.ends(notation)}
        wanted = {role: Wanted([role], contents[role]) for role in roles}
        wanted["stream"] = Wanted(["stream"], spellings.NAMES)
        frames = [
            pd.DataFrame(
                [(stream, *(wall(at, zone) for at in times)) for stream, *times in rows],
                columns=["stream", *roles],
            )
            for rows in tables
        ]
        with reading(tmp_path, notation=notation) as reader:
            opened = [reader.open(origin(frame, "log"), roles) for frame in frames]
            return [
                row
                for _, batches in reader.read_many(opened, wanted, keep_blank=False)
                for batch in batches
                for row in zip(*(batch.columns[role].tolist() for role in roles), strict=True)
            ]

    return placed


def truth(rows, zone=BERLIN):
    return [tuple(micros(at, zone) for at in times) for _, *times in rows]


@pytest.mark.parametrize("zone", BACK)
def test_placing_agrees_with_zoneinfo(zone):
    walls = pd.date_range("1995-01-01", "2040-01-01", freq="15min").as_unit("us")
    walls = walls[(walls.day_of_week == 6) & (walls.hour < 4)][::7]
    for fold, times in enumerate(zone_named(zone).place(walls.to_numpy().astype(np.int64))):
        local = [at.replace(tzinfo=ZoneInfo(zone)) for at in walls.to_pydatetime()]
        # A time that spring skips has one meaning here.
        meanings = [(at.timestamp(), at.replace(fold=1).timestamp()) for at in local]
        expected = [max(pair) if fold else pair[0] for pair in meanings]
        assert (times / 1e6).tolist() == expected


@pytest.mark.parametrize("zone", BACK)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("interleaved", [True, False])
def test_streams_in_the_order_of_logging(placed, monkeypatch, zone, direction, interleaved):
    monkeypatch.setattr(sql, "MOST_ROWS", 16)
    steps = {"a": 5, "b": 7, "c": 30 if "Howe" in zone else 60}
    rows = [(name, at) for name, step in steps.items() for at in range(-180, 181, step)]
    if interleaved:
        rows.sort(key=lambda row: row[1])
    assert placed(rows[::direction], zone=zone) == truth(rows[::direction], zone)


@pytest.mark.parametrize(
    "rows",
    [
        # One stream's clock is late, and a few rows have changed places.
        [(name, at - late) for at in range(-90, 90) for name, late in (("a", 0), ("b", 2.5))],
        [("a", at + (-1) ** at * 0.75) for at in range(-90, 91)],
        # No stream of this log is in the hour twice.
        [("a", -5000), ("b", -10), ("c", 10), ("a", 40), ("b", 7000)],
        # The newest row is first, as only the other stream shows.
        [("b", 900), ("a", 4), ("a", -42), ("a", -58), ("b", -900)],
        # These are two autumns.
        [("a", year + at) for year in (-364 * 1440, 0) for at in range(-120, 120, 20)],
        # Each row has a start and an end.
        [("a", -3000, -2900), ("a", -10, 10), ("a", 20, 30), ("a", 900, None)],
        [("a", 900, 950), ("a", 20, 30), ("a", -30, -10), ("a", -3000, -2900)],
        [("a", -10, 10)],
    ],
)
def test_the_order_tells(placed, rows):
    assert placed(rows) == truth(rows)


def test_each_small_table_has_its_own_order(placed):
    rows = [("a", at) for at in range(-120, 120, 10)]
    assert placed(rows, rows[::-1], rows) == truth(rows + rows[::-1] + rows)


@pytest.mark.parametrize(
    "rows",
    [
        [("a", -500), ("a", 30), ("a", 500)],
        [("a", at) for at in range(-120, 180, 10) if not -60 <= at < 0],
        sorted((("a", at) for at in range(-120, 120, 10)), key=lambda row: wall(row[1])),
        [("a", at) for at in np.random.default_rng(0).permutation(240).astype(float) - 120],
        [("a", -500), ("a", 30), ("a", 30), ("a", 500)],
        [("a", 500), ("b", -900), ("c", -10), ("d", -50), ("e", 700), ("f", -300)],
        [("a", -100, 30)],
        [("a", -500, -490), ("a", -50, -20), ("a", -30, -10), ("a", 500, 510)],
    ],
    ids=["alone", "once", "sorted", "shuffled", "equal", "in no order", "an end", "overlapping"],
)
def test_the_order_does_not_tell(placed, rows):
    with pytest.raises(ValueError, match=r"log, row \d+.*comes twice.*repeated_hour='first'"):
        placed(rows)


def test_the_user_settles_only_what_the_order_leaves_open(placed):
    rows = [("a", at) for at in range(-120, 120, 10)]
    assert placed([*rows, ("b", -30)], choice="first") == truth([*rows, ("b", -30)])
    assert placed([*rows, ("b", 30)], choice="second") == truth([*rows, ("b", 30)])
    with pytest.raises(ValueError, match="'first' or 'second'"):
        placed(rows, choice="last")


@pytest.mark.parametrize(
    ("zone", "written", "form"),
    [
        ("Europe/Berlin", "%Y-%m-%d %H:%M:%S %Z", None),
        ("America/Chicago", "%Y-%m-%dT%H:%M:%S.000%Z", None),
        ("America/Chicago", "%m/%d/%Y %I:%M %p %Z", "mdy"),
        ("Europe/Dublin", "%d %b %Y %H:%M %Z", None),
        ("Europe/Dublin", "%a %b %d %H:%M:%S %Z %Y", "%a %b %d %H:%M:%S %Z %Y"),
    ],
)
def test_abbreviations_go_by_the_zone(read, zone, written, form):
    minutes = [30, -30, 90_000, -90_000]
    text = cells(*(wall(at, zone, written) for at in minutes))
    assert read(text, spellings.times(form, zone)) == [micros(at, zone) for at in minutes]
    with pytest.raises(ValueError, match=r"depends on the place.*--timezone"):
        read(text, spellings.times(form))


@pytest.mark.parametrize(
    ("text", "zone", "hour"),
    [
        ("2026-07-01 10:00:00 BST", "Europe/London", 9),
        ("2026-07-01 10:00:00 CST", "Asia/Shanghai", 2),
        ("2026-07-01 10:00:00 CST", "america/chicago", 16),  # A logger may keep to standard time.
        ("2026-07-01 10:00:00 UTC", "Asia/Tokyo", 10),
        ("2026-07-01 10:00:00 GMT", None, 10),
        ("1 Jul 2026 10:00:00 GMT", None, 10),
        ("2026-07-01 10:00:00 UTC+2", None, 8),
        ("2026-07-01 10:00:00 Europe/Berlin", None, 8),
        ("2012-07-01 10:00:00 MSK", "Europe/Moscow", 6),
        ("2026-07-01 10:00:00 MSK", "Europe/Moscow", 7),
    ],
)
def test_what_an_ending_means(read, text, zone, hour):
    (time,) = read(cells(text), spellings.times(None, zone))
    assert time / 3600e6 % 24 == hour


def test_a_zone_is_not_guessed(read):
    with pytest.raises(ValueError, match="--timezone Europe/Berlin has no BST"):
        read(cells("2026-07-01 10:00:00 BST"), spellings.times(None, BERLIN))
    with pytest.raises(ValueError, match="names no zone"):
        spellings.times(None, "BST")
