"""A DuckDB connection that spills to disk and stays off the network, and quoting for it."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

Connection = duckdb.DuckDBPyConnection

_THREADS = min(os.cpu_count() or 1, 8)
MOST_ROWS = 2**18  # in a batch


def connect(scratch: Path) -> Connection:
    connection = duckdb.connect(
        config={
            "threads": _THREADS,
            "enable_external_file_cache": False,  # Each file is read once.
            "temp_directory": str(scratch / "duckdb"),
            "autoinstall_known_extensions": False,
        }
    )
    connection.execute("SET streaming_buffer_size = '32MB'")  # DuckDB can then read ahead.
    with suppress(duckdb.InvalidInputException):  # A notebook with no ipywidgets refuses this.
        connection.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    return connection


def batches(connection: Connection, query: str, width: int) -> Iterator[pa.RecordBatch]:
    """Yields the query's rows, in batches of a size that suits this many columns."""
    size = min(max(2**20 // width, 2**12), MOST_ROWS)
    with connection.sql(query).to_arrow_reader(size) as reader:
        yield from reader


def to_numpy(column: pa.Array) -> Any:
    """Converts a column of numbers. A column of text stays in Arrow."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column
    return np.from_dlpack(column)  # Arrow's own to_numpy would import pandas, which is slow.


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def location(path: Path) -> str:
    """DuckDB would expand *, [ ] and ~ in a path, and take some prefixes for URLs."""
    return literal(glob.escape(str(path.absolute())))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
