"""The ways in which people write a number, a time, a label or a name, as SQL.

A column keeps to one spelling through a file. Wherever the first spelling of a list and a later
one both read a cell, they agree, so the reader may start with the first and change on the way.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal

import numpy as np

from kmstream.compiled import Ints
from kmstream.inputs.options import option
from kmstream.inputs.sql import literal
from kmstream.inputs.zones import NO_TIME, Zone, zone_named
from kmstream.runs.clock import is_length_of_time, read_length, written_time
from kmstream.runs.settings import Condition

Moment = str | datetime | timedelta

NO_READING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none")

# All SQL here is a template, in which the reader puts a column's name for {cell}.
_TEXT = "CAST({cell} AS VARCHAR)"
_WORD = f"lower(trim({_TEXT}))"
_DOUBLE = "try_cast({cell} AS DOUBLE)"
_SIGNED = f"replace({_TEXT}, '\u2212', '-')"  # Typeset numbers have a minus of their own.
BLANK = f"({{cell}} IS NULL OR trim({_TEXT}) = '')"

_ZONED_TYPES = "TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS", "INTERVAL"
_WITH_UNIT = re.compile(
    r"([$€£])?\s*[-+\u2212]?[\d.,]*\d(?:[eE][-+]?\d+)?\s*((?:[^\W\d]|[°%€])[^\s\\]*)?"
)


@dataclass(frozen=True)
class Notation:
    """What the user has said about how cells are written, since a table cannot always tell."""

    decimal: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    missing: Sequence[str] = ()  # cells that mean no reading
    normal: Sequence[str] = ()  # labels that mean normal
    repeated_hour: str | None = None  # "first" or "second", where the rows' order cannot tell

    def moment(self, keyword: str, given: Moment, now: int) -> int:
        """Reads an option as epoch microseconds. It is a time, or a length before `now`."""
        if is_length_of_time(given):
            return now - round(read_length(given, "seconds") * 1e6)
        try:
            at = written_time(str(given))
        except ValueError:
            at = None
        if not isinstance(at, datetime):  # A bare number could be a time or a length.
            example = "such as 2024-03-01 or '2024-03-01 08:00', or a length such as 30d"
            raise ValueError(f"{option(keyword)} needs a time {example}, not {given!r}")
        zone = at.tzinfo or (zone_named(self.timezone).rules if self.timezone else UTC)
        return round(at.replace(tzinfo=zone).timestamp() * 1e6)


@dataclass(frozen=True)
class Spelling:
    sql: str  # This reads a cell, or gives NULL.
    choice: str = ""  # An option picks the spelling by this, where a file could mean another.
    zoned: bool = False  # If so, its times are absolute and not local.
    zone: Zone | None = None  # If there is one, the SQL gives wall times, which it must place.
    unit: str = ""  # This stands beside each of its numbers.


def _quoted(text: str) -> str:
    return literal(text).replace("{", "{{").replace("}", "}}")


def _among(words: Sequence[str]) -> str:
    return f"{_WORD} IN ({', '.join(_quoted(word.strip().lower()) for word in words)})"


def _empty(missing: Sequence[str] = ()) -> str:
    return f"({{cell}} IS NULL OR {_among([*NO_READING, *missing])})"


def _matches(pattern: str) -> str:
    return f"regexp_full_match({_SIGNED}, {_quoted(pattern)})"


@dataclass(frozen=True)
class Content:
    """What a column holds, and the spellings that it may have."""

    expected: str  # An error says that a cell "is not" this.
    spellings: tuple[Spelling, ...]
    default: str | None = None  # An empty cell gives this SQL. With None it is an error.
    empty: str = _empty()  # This SQL tells whether a cell is empty.
    native: Literal["number", "time", None] = None  # A typed table may hold these as they are.
    option: str = ""  # This option chooses among the spellings.
    advice: Callable[[str], str] = lambda cell: ""  # This ends the error about a bad cell.

    def spellings_for(self, sql_type: str) -> tuple[Spelling, ...]:
        """A typed table's own numbers and times need no parsing."""
        if self.native == "number" and sql_type in ("DOUBLE", "FLOAT", "BIGINT", "INTEGER"):
            return (Spelling("CAST({cell} AS DOUBLE)"),)
        if self.native == "time" and sql_type in _ZONED_TYPES:
            cell = "{cell}::TIMESTAMPTZ" if sql_type == "TIMESTAMPTZ_NS" else "{cell}"
            return (Spelling(_microseconds(cell), zoned=True),)
        return self.spellings

    def with_unit_of(self, cell: str) -> list[Spelling]:
        """These spellings need this cell's unit in every cell, as 1.2 s is not below 900 ms."""
        match = _WITH_UNIT.fullmatch(cell.strip())
        if self.native != "number" or not match or not any(match.groups()):
            return []
        before, after = match.groups("")
        number = r"([-+\x{2212}]?[\d.,]+(?:[eE][-+]?\d+)?)"
        pattern = rf"^\s*{re.escape(before)}\s*{number}[\s\pZ]*\Q{after}\E\s*$"
        bare = f"nullif(regexp_extract({_TEXT}, {_quoted(pattern)}, 1), '')"
        return [
            replace(spelling, sql=spelling.sql.replace("{cell}", bare), unit=before + after)
            for spelling in self.spellings
        ]


def _decimal_comma(decimals: str) -> Spelling:
    """`decimals` is the pattern that must follow thousands that are parted by points."""
    fits = _matches(r"[^.]*|\s*[-+]?[1-9]\d{0,2}(\.\d{3})+" + decimals + r"\s*")
    pointed = f"translate({_SIGNED}, ',.\u00a0\u202f', '.')"
    return Spelling(f"CASE WHEN {fits} THEN try_cast({pointed} AS DOUBLE) END", "comma")


# True and false are numbers too, since binary detectors take them.
_DECIMAL_POINT = Spelling(
    f"coalesce({_DOUBLE}, CASE {_WORD} WHEN 'true' THEN 1 WHEN 'false' THEN 0 "
    f"ELSE try_cast({_SIGNED} AS DOUBLE) END)"
)
_GROUPED = _matches(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")
_THOUSANDS_COMMAS = Spelling(
    f"try_cast(if({_GROUPED}, replace({_SIGNED}, ',', ''), {_SIGNED}) AS DOUBLE)", "point"
)
# This refuses a bare 1.234, which beside decimal commas could be 1234 or a stray decimal point.
_DECIMAL_COMMA = _decimal_comma(r",\d*")
_NUMBERS = {  # by the option `decimal`
    None: (_DECIMAL_POINT, _THOUSANDS_COMMAS, _DECIMAL_COMMA),
    "point": (_DECIMAL_POINT, _THOUSANDS_COMMAS),
    "comma": (_decimal_comma(r"(,\d*)?"),),
}


def numbers(decimal: str | None = None, missing: Sequence[str] = ()) -> Content:
    """An empty cell is read as NaN."""
    if decimal not in _NUMBERS:
        raise ValueError(f"{option('decimal')} must be 'point' or 'comma', not {decimal!r}")
    spellings, nan = _NUMBERS[decimal], "'NaN'::DOUBLE"
    return Content("a number", spellings, nan, _empty(missing), "number", "decimal", _number_advice)


def _number_advice(cell: str) -> str:
    if re.fullmatch(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*", cell):
        return f"; if its point parts thousands, give {option('decimal', 'comma')}"
    is_word = cell.strip() and not any(map(str.isdigit, cell.replace("/0", "")))  # as #DIV/0! is
    return f"; if it means no reading, give {option('missing', cell)}" if is_word else ""


def equality(condition: Condition) -> str:
    """Returns SQL for a condition with = or !=. Any cell can be judged, and none gives NULL."""
    if isinstance(condition.value, str):
        is_equal = _among([condition.value]).replace("{cell}", f"coalesce({_TEXT}, '')")
    else:
        number = f"coalesce({_DECIMAL_POINT.sql}, {_DECIMAL_COMMA.sql})".replace("{cell}", _TEXT)
        is_equal = f"{number} IS NOT DISTINCT FROM '{condition.value}'::DOUBLE"
    return f"({is_equal})" if condition.comparison == "=" else f"(NOT ({is_equal}))"


def whole_numbers(expected: str, least: int, *, optional: bool = False) -> Content:
    """If they are optional, then an empty cell, -1 and infinity are all read as -1."""
    spellings = []
    for number in (_DOUBLE, _THOUSANDS_COMMAS.sql):
        is_whole = f"{number} BETWEEN {least} AND 9e15 AND {number} = floor({number})"
        none = f"WHEN {number} IN (-1, 'inf'::DOUBLE) THEN -1" if optional else ""
        spellings.append(Spelling(f"CASE WHEN {is_whole} THEN {number}::BIGINT {none} END"))
    return Content(expected, tuple(spellings), "-1" if optional else None)


def labels(normal: Sequence[str] = (), missing: Sequence[str] = ()) -> Content:
    """A label is read as 1 while changed, as 0 while normal, and as -1 if its cell is empty."""
    sql = f"""coalesce(
        CASE {_DOUBLE} WHEN 0 THEN 0 WHEN 1 THEN 1 END,
        CASE WHEN {_WORD} IN ('true', 't', 'yes', 'y', 'on', '1,0', '1,00') THEN 1
             WHEN {_WORD} IN ('false', 'f', 'no', 'n', 'off', '0,0', '0,00') THEN 0 END)"""
    if normal:
        numbers = ", ".join(f"try_cast({_quoted(word)} AS DOUBLE)" for word in normal)
        is_normal = f"{_among(normal)} OR {_DECIMAL_POINT.sql} IN ({numbers})"
        sql = f"CASE WHEN {is_normal} THEN 0 WHEN NOT {_empty(missing)} THEN 1 END"
    return Content(
        "a label (1 or 0, true or false, yes or no)",
        (Spelling(f"({sql})::TINYINT"),),
        "-1::TINYINT",
        _empty(missing),
        advice=lambda cell: f"; give the label that means normal with {option('normal')}",
    )


NAMES = Content("a name", (Spelling(f"nullif({_TEXT}, '')"),), None, BLANK)
OPTIONAL_NAMES = Content("a name", (Spelling(_TEXT),), "''", BLANK)

_HOURS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S"]
_DATES = {
    "dmy": [f"%d{mark}%m{mark}{year}" for year in ("%y", "%Y") for mark in "/.-"],
    "mdy": [f"%m{mark}%d{mark}{year}" for year in ("%y", "%Y") for mark in "/-"],
    "ymd": ["%Y.%m.%d", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
    + [f"%d{mark}%b{mark}{year}" for year in ("%y", "%Y") for mark in " -/"],
}
# Each unit of epoch time has its microseconds, and the range of numbers that suggests it.
_EPOCH_UNITS = {
    "s": (1e6, -1e10, 1e10),
    "ms": (1e3, 1e11, 1e13),
    "us": (1, 1e14, 1e16),
    "ns": (1e-3, 1e17, 1e19),
}
_FORMS = (*_DATES, *_EPOCH_UNITS, "spreadsheet")
_SPREADSHEET_DAYS = "36526 AND 51136"  # the years 2000 to 2039

# A cast to TIMESTAMP would silently drop an offset. LIKE spares most cells the slow regex.
_HAS_ZONE = (
    "(CASE WHEN typeof({cell}) != 'VARCHAR' THEN false "
    f"WHEN {_TEXT} LIKE '_____________:__:__' THEN false "
    f"ELSE regexp_matches({_TEXT}, ':[0-9.]+ ?[-+A-Za-z]') END)"
)

# Only these endings mean one thing everywhere. DuckDB would take BST for Bangladesh's time.
_HAS_OFFSET = (
    f"(CASE WHEN {_TEXT} LIKE '%Z' THEN true "
    f"ELSE regexp_matches({_TEXT}, '(?i):[0-9.]+ ?([-+]|Z *$|UTC|GMT|[a-z]+/)') END)"
)
_ABBREVIATED = r"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?) ?([A-Z]{3,5})( |$)"
# Where there is no end, programs write the zero of their type of time.
_ZERO_TIMES = "0", "0000-00-00 00:00:00", "0001-01-01T00:00:00Z", "0001-01-01T00:00:00.000Z"
_DAY = 86_400 * 10**6


def times(form: str | None = None, timezone: str | None = None) -> Content:
    """Times are read as epoch microseconds. The arguments settle what a file leaves open."""
    if form not in (None, *_FORMS) and "%" not in str(form):
        known = f"{', '.join(_FORMS)} or a strptime pattern"
        raise ValueError(f"{option('time_format')} must be {known}, not {form!r}")
    zone = zone_named(timezone) if timezone else None
    written = list(_written_times(form, zone))
    offset = _abbreviation_offset(zone)
    local = (spelling for spelling in written if spelling.zone or not spelling.zoned)
    abbreviated = (_abbreviated(spelling, offset) for spelling in local)
    return Content(
        "a time",
        (*written, *abbreviated, *_counted_times(form, zone)),
        native="time",
        option="time_format",
        advice=partial(_time_advice, zone),
    )


def ends(notation: Notation) -> Content:
    """Times that may be absent, and are then NO_TIME. `without_zeros` must follow."""
    content, empty = times(notation.time_format, notation.timezone), _empty(notation.missing)
    spellings = content.spellings
    if notation.missing:  # A code such as -1 could be read as a time.
        spellings = tuple(
            replace(spelling, sql=f"CASE WHEN NOT {empty} THEN {spelling.sql} END")
            for spelling in spellings
        )

    def advice(cell: str) -> str:
        if any(map(str.isdigit, cell)) and "9999" not in cell:
            return content.advice(cell)
        otherwise = f"{option('where')} leaves out rows that do not count"
        return f"; if it means not yet ended, give {option('missing', cell)}; {otherwise}"

    empty, default = _empty([*notation.missing, *_ZERO_TIMES]), f"{NO_TIME}::BIGINT"
    return replace(content, spellings=spellings, default=default, empty=empty, advice=advice)


def without_zeros(ends: Ints, starts: Ints) -> Ints:
    """An end at the start of 1970, in any zone, of what began years later is no end."""
    return np.where((abs(ends) < _DAY) & (starts > 1000 * _DAY), NO_TIME, ends)


def _time_advice(zone: Zone | None, cell: str) -> str:
    match = re.search(_ABBREVIATED, cell)
    if match and match[2] not in ("UTC", "GMT"):
        if not zone:
            example = option("timezone", "America/Chicago")
            return f"; what {match[2]} means depends on the place, so name that, as in {example}"
        if match[2] not in (era.abbreviation for era in zone.eras):
            return f"; {option('timezone', zone.rules.key)} has no {match[2]}"
    example = option("time_format", "%d.%m.%Y %H:%M")
    return f"; give its pattern, as in {example}" if cell.strip() else ""


def _abbreviation_offset(zone: Zone | None) -> str:
    """Returns SQL for the offset that a cell's abbreviation has in the zone, at the time {wall}."""
    meanings = {"UTC": "0", "GMT": "0"}
    offsets: dict[str, int] = {}
    for start, offset, name in zone.eras if zone else ():
        if name not in offsets:
            meanings[name] = str(offset)
        elif offset != offsets[name]:  # Moscow's MSK has changed its meaning more than once.
            meanings[name] = f"if({{wall}} >= {start + offset}, {offset}, {meanings[name]})"
        offsets[name] = offset
    cases = " ".join(f"WHEN '{name}' THEN {meaning}" for name, meaning in meanings.items())
    return f"CASE regexp_extract({_TEXT}, {_quoted(_ABBREVIATED)}, 2) {cases} END"


def _abbreviated(local: Spelling, offset: str) -> Spelling:
    """Returns the spelling of the same times with an abbreviation, such as CEST, after them."""
    bare = f"regexp_replace({_TEXT}, {_quoted(_ABBREVIATED)}, '\\1\\3')"
    wall = local.sql.replace("{cell}", bare)
    return Spelling(f"({wall} - {offset.replace('{wall}', wall)})", local.choice, zoned=True)


def _written_times(form: str | None, zone: Zone | None) -> Iterator[Spelling]:
    if form and "%z" in form:
        moment = f"try_strptime(trim({_TEXT}), {_quoted(form)})"
        yield Spelling(_microseconds(moment), form, zoned=True)
    elif form and "%" in form:
        if "%Z" in form:
            moment = _microseconds(f"try_strptime(trim({_TEXT}), {_quoted(form)})")
            yield Spelling(f"CASE WHEN {_HAS_OFFSET} THEN {moment} END", form, zoned=True)
        moment = f"try_strptime(trim({_TEXT}), {_quoted(re.sub(' ?%Z', '', form))})"
        yield _local(moment, zone, form)
    yield _local("try_cast({cell} AS TIMESTAMP)", zone, "", f"NOT {_HAS_ZONE}")
    with_zone = _microseconds(f"try_cast({_TEXT} AS TIMESTAMPTZ)")
    yield Spelling(f"CASE WHEN {_HAS_OFFSET} THEN {with_zone} END", zoned=True)
    for order, dates in _DATES.items():
        if form in (None, order) or order == "ymd":
            yield _local(_date_and_hour(dates), zone, order)
    if form in (None, "ymd"):
        yield _local(_date_and_hour(["%y-%m-%d"]), zone, "ymd")
        digits = f"try_strptime({_TEXT}, ['%Y%m%d', '%Y%m%d%H%M%S'])"
        yield _local(digits, zone, "ymd", _matches(r"(19|20)\d{6}(\d{6})?"))


def _counted_times(form: str | None, zone: Zone | None) -> Iterator[Spelling]:
    """Yields the spellings of times that are numbers: epoch times, and a spreadsheet's days."""
    # Whole numbers fit both ways to write decimals, and the first of two that agree is taken.
    for number in (_DOUBLE, _DECIMAL_COMMA.sql):
        for unit, (size, low, high) in _EPOCH_UNITS.items():
            count = _in_range(f"try_cast({number} * {size} AS BIGINT)")
            if form == unit:
                yield Spelling(count, unit, zoned=True)
            elif form not in (*_EPOCH_UNITS, "spreadsheet"):
                # A form for dates leaves numbers open: the incidents may be written another way.
                fits = f"{number} BETWEEN {max(low, 1e9) if form else low} AND {high}"
                yield Spelling(f"CASE WHEN {fits} THEN {count} END", unit, zoned=True)
        if form in (None, "spreadsheet"):
            # Spreadsheets keep times to the millisecond, and count days from 30 December 1899.
            moment = f"try(epoch_ms(try_cast(({number} - 25569) * 864e5 AS BIGINT)))"
            fits = "true" if form else f"{number} BETWEEN {_SPREADSHEET_DAYS}"
            yield _local(moment, zone, "spreadsheet", fits)


def _date_and_hour(dates: Sequence[str]) -> str:
    return f"try_strptime(trim({_TEXT}), {[date + hour for date in dates for hour in _HOURS]})"


def _local(moment: str, zone: Zone | None, choice: str, fits: str = "true") -> Spelling:
    sql = f"CASE WHEN {fits} THEN {_microseconds(moment)} END"
    return Spelling(sql, choice, zoned=zone is not None, zone=zone)


def _microseconds(moment: str) -> str:
    return _in_range(f"epoch_us({moment})")


def _in_range(count: str) -> str:
    """Gives NULL outside about the years 1650 to 2280. BETWEEN would compute `count` thrice."""
    return f"try_cast({count} AS DECIMAL(16, 0))::BIGINT"
