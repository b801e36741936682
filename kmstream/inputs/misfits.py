"""Signs that a table does not fit the options given, so that its scores would be wrong.

Each sign must be plain, since a refusal of good data leaves its user with nothing.
"""

import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import duckdb
import numpy as np
import pyarrow as pa

from kmstream import formatting
from kmstream.compiled import Floats, Ints
from kmstream.inputs import spellings
from kmstream.inputs.names import Names, folded, letters
from kmstream.inputs.options import option
from kmstream.inputs.reader import Reader
from kmstream.inputs.scan import Wanted
from kmstream.inputs.spellings import Notation
from kmstream.inputs.tables import InputTable, ParsedTable

log = logging.getLogger(__name__)

_HEAD_ROWS, _MOST_SPARE_COLUMNS, _MOST_BATCHES = 200, 12, 8  # to look at
_YEAR = 365 * 86_400 * 10**6
DECADE = 10 * _YEAR

_TIME = re.compile(r"\d{1,4}([-/.])(\d\d?|[a-z]{3})\1(\d\d|\d{4})(?!\d)|\d:\d\d|^\d{4}-\d\d-\d\d")
_NUMBER = re.compile(
    r"[$€£]?\s*[-+\u2212]?[\d.,\s]*\d\.?(e[-+]?\d+)?\s*(([^\W\d]|[°%€])\S*)?"
    r"|true|false|-?inf(inity)?"
)
_EPOCH = re.compile(r"1\d{9}(\d{3})*([.,]\d*)?")
_TIME_NAME = re.compile(r"(.*[\W_])?(t|ts|(date)?time(stamp)?|date|epoch|clock)([\W_].*)?")
_SENSOR_NAME = re.compile(
    "(tag|sensor|channel|point|signal|item|metric|measurement|parameter|var|variable|entity|field"
    "|topic|series|key|name|id)(id|no|name|index)?"
)


# Columns that hold no numbers


def with_numbers(
    table: InputTable, columns: Sequence[int], notation: Notation, has_time: bool
) -> list[int]:
    """Leaves out, with a note, those of the columns that hold times or text."""
    kept, times, texts = [], [], []
    for column, cells in zip(columns, _first_cells(table, columns, notation), strict=True):
        name = table.names[column]
        if _are_times(name, cells):
            times.append(name)
        elif cells and not any(map(_NUMBER.fullmatch, cells)):
            texts.append(name)
        else:
            kept.append(column)
    if times:
        advice = "" if has_time else f"; {option('time', times[0])} would score by the clock"
        log.info("Left out for holding times: %s%s", _quoted(times), advice)
    if texts:
        log.info("Left out for holding text: %s", _quoted(texts))
    return kept


def _quoted(names: Sequence[str]) -> str:
    return formatting.listed(list(map(repr, names)))


def _are_times(name: str, cells: Sequence[str]) -> bool:
    if cells and _TIME_NAME.fullmatch(folded(name)) and all(map(_EPOCH.fullmatch, cells)):
        return True
    return bool(cells) and all(map(_TIME.search, cells))


def _first_cells(table: InputTable, columns: Sequence[int], notation: Notation) -> list[list[str]]:
    """Some of each column's cells that are not empty, in lower case."""
    connection = table.workspace.connection
    rows: list[Sequence[str | None]]
    if isinstance(table, ParsedTable):
        rows = [cells for _, cells in itertools.islice(table.rows(columns), _HEAD_ROWS)]
    else:
        query = f"SELECT COLUMNS(*)::VARCHAR FROM ({table.select(columns)}) LIMIT {_HEAD_ROWS}"
        rows = list(connection.sql(query).fetchall())
    blanks = {*spellings.NO_READING, *(word.strip().lower() for word in notation.missing)}
    heads = {}
    for place, column in enumerate(columns):
        cells = ((row[place] or "").strip().lower() for row in rows)
        heads[column] = [cell for cell in cells if cell not in blanks]
    # Remarks may start far down. Digits sort before letters, so the least cell shows any number.
    if len(rows) == _HEAD_ROWS and (late := [column for column in columns if not heads[column]]):
        empty = spellings.numbers(missing=notation.missing).empty
        template = f"min(lower(trim({{cell}}::VARCHAR))) FILTER (NOT {empty})"
        least = ", ".join(template.format(cell=f"c{column}") for column in late)
        with suppress(duckdb.Error):  # The reader has its ways with a file that DuckDB cannot read.
            [row] = connection.sql(f"SELECT {least} FROM ({table.select(late)})").fetchall()
            heads |= {column: [cell] for column, cell in zip(late, row, strict=True) if cell}
    return list(heads.values())


# Long tables


def looks_mixed(values: Floats, times: Ints) -> bool:
    """Tells cheaply whether one stream's rows share times, or keep jumping between far levels."""
    if len(times) > 1 and np.mean(times[1:] == times[:-1]) > 0.25:
        return True
    readings = values[:10_000][np.isfinite(values[:10_000])]
    if len(readings) < 40:
        return False
    middle = np.sort(readings)[len(readings) // 10 : -len(readings) // 10]
    hole = np.diff(middle).argmax()
    is_above = readings > middle[hole]
    is_wide = middle[hole + 1] - middle[hole] > (middle[-1] - middle[0]) / 5
    return bool(is_wide and np.mean(is_above[1:] != is_above[:-1]) > 0.1)


def refuse_long(
    table: InputTable, roles: Mapping[str, Wanted], used: Sequence[str], reader: Reader
) -> None:
    """Raises if a column that is not `used` tells apart the sensors of the first stream's rows."""
    taken = set(map(table.find, [*used, *roles["value 0"].names]))
    spare = [name for i, name in enumerate(table.names) if name and i not in taken]
    spare = spare[:_MOST_SPARE_COLUMNS]
    wanted = {f"spare {name}": Wanted([name], spellings.OPTIONAL_NAMES) for name in spare}
    batches = []
    with suppress(ValueError):  # A column that nobody asked for may hold anything.
        if spare:
            batches = list(itertools.islice(reader.read(table, {**roles, **wanted}), _MOST_BATCHES))
    if not batches:
        return

    def numbered(role: str, names: Names) -> Ints:
        return names.number(pa.concat_arrays([batch.columns[role] for batch in batches]))

    values = np.concatenate([batch.columns["value 0"] for batch in batches])
    rows = np.isfinite(values)
    if "stream" in roles:
        rows &= numbered("stream", Names()) == 0
    times = None
    if "time" in roles:
        times = np.concatenate([batch.columns["time"] for batch in batches])[rows]
    for column in spare:
        names = Names()
        sensors = numbered(f"spare {column}", names)[rows]
        if _names_sensors(column, list(names), sensors, values[rows], times):
            needs = "" if "time" in roles else f" and {option('time')}"
            raise ValueError(
                f"{table.title} mixes the readings of {_quoted(list(names))} in one column; give "
                f"{option('sensor', column)}{needs} if they are sensors of one thing, or "
                f"{option('stream', column)} to score each on its own"
            )


def _names_sensors(
    column: str, names: Sequence[str], sensors: Ints, values: Floats, times: Ints | None
) -> bool:
    """Sensors each have a row at a shared time, or else take turns at levels of their own."""
    distinct, sensors, counts = np.unique(sensors, return_inverse=True, return_counts=True)
    cells = [name.lower() for name in names[:_HEAD_ROWS]]
    if not 2 <= len(distinct) <= len(sensors) / 5 or distinct[0] < 0 or _are_times(column, cells):
        return False
    is_so_named = bool(_SENSOR_NAME.fullmatch(letters(column)))
    if times is not None:
        moments, at = np.unique(times, return_inverse=True)
        if len(moments) < 0.75 * len(times):
            is_unique = len(np.unique(at * len(distinct) + sensors)) > 0.95 * len(times)
            return is_unique and (is_so_named or not any(map(_NUMBER.fullmatch, cells)))
        order = np.argsort(times, kind="stable")
        sensors, values = sensors[order], values[order]
    # A machine's modes have levels too, so here the column's name must speak for it as well.
    within = np.var(values - (np.bincount(sensors, values) / counts)[sensors])
    take_turns = np.mean(sensors[1:] != sensors[:-1]) > 0.2
    return bool(is_so_named and take_turns and within < np.var(values) / 20)


# Rows only on a change


def refuse_change_only(sensor: str, times: Ints, readings: Floats) -> None:
    """Raises if the sensor is often long unheard, and its readings plainly avoid repeating.

    A signal that is sampled by the clock stays put about as often as it takes its smallest step
    up, or down. So many such steps with next to no repeat show that the repeats were left out.
    """
    gaps, steps = np.diff(times), np.diff(readings)
    if not steps.any():
        return
    smallest = steps[(steps != 0) & (abs(steps) < 1.5 * abs(steps[steps != 0]).min())]
    fewer_way = min(int((smallest > 0).sum()), int((smallest < 0).sum()))
    repeats = int(np.count_nonzero(steps == 0))
    if fewer_way < max(15, len(steps) / 50, 10 * repeats):
        return
    is_long = gaps > 2 * np.median(gaps)
    if np.mean(is_long) > 0.03 and gaps[is_long].sum() > gaps.sum() / 3:
        example = formatting.written(max(float(f"{np.quantile(gaps, 0.25) / 1e6:.2g}"), 1))
        raise ValueError(
            f"{sensor!r} seems to be written only when it changes, so its steady spells would pass "
            f"for outages; give {option('every')} to hold each value until the next row, as in "
            f"{option('every', example)}. To go on as it is, give {option('max_gap')}"
        )


# Clocks that were not set


def check_dates(times: Iterable[Ints], what: str) -> None:
    """Raises if a few of these epoch microseconds lie decades from the rest."""
    by_year: dict[int, tuple[int, int, int]] = {}  # the count of times, the first and the last
    for some in times:
        years = some // _YEAR
        for year in np.unique(years).tolist():
            within = some[years == year]
            count, first, last = by_year.get(year, (0, within[0], within[0]))
            by_year[year] = count + len(within), min(first, within.min()), max(last, within.max())
    if not by_year:
        return
    counts, firsts, lasts = np.array([by_year[year] for year in sorted(by_year)]).T
    eras = np.append(0, np.cumsum(firsts[1:] - lasts[:-1] > DECADE))
    is_main = eras == np.bincount(eras, counts).argmax()
    first, last = firsts[is_main][0], lasts[is_main][-1]
    # Rows of a long history, such as one a year, may rightly have a hole of decades.
    is_stray = np.maximum(first - lasts, firsts - last) > max(last - first, DECADE)
    strays = int(counts[is_stray].sum())
    if 0 < strays <= counts.sum() / 5:
        bounds = []
        if firsts[is_stray][0] < first:
            bounds.append(option("since", _moment(first // 10**6)))
        if lasts[is_stray][-1] > last:
            bounds.append(option("until", _moment(-(-last // 10**6))))
        raise ValueError(
            f"{what} has {formatting.count(strays, 'row')} dated decades from the rest, as at "
            f"{_moment(firsts[is_stray][0] // 10**6)}; to leave such rows out, give "
            f"{' and '.join(bounds)}"
        )


def _moment(epoch_seconds: int) -> str:
    return f"{np.datetime64(int(epoch_seconds), 's')}Z"
