"""A DuckDB connection that spills to disk and stays off the network, and quoting for it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection

MOST_ROWS = 2**18  # in a batch


def connect(scratch: Path) -> Connection:
    threads = min(os.cpu_count() or 1, 8)
    connection = duckdb.connect(
        config={
            "threads": threads,
            "memory_limit": f"{max(threads, 2) * 256}MB",
            "temp_directory": str(scratch / "duckdb"),
            "autoinstall_known_extensions": False,
        }
    )
    connection.execute("""
        SET enable_progress_bar = true; SET enable_progress_bar_print = false;
        SET streaming_buffer_size = '32MB'  -- so that it reads ahead while Python takes a batch
    """)
    return connection


def records(connection: Connection, query: str, width: int) -> Iterator[Any]:
    """The query's rows as Arrow batches, of a size that suits this many columns."""
    size = min(max(2**20 // width, 2**12), MOST_ROWS)
    with connection.sql(query).to_arrow_reader(size) as batches:
        yield from batches


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
