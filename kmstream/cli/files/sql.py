"""A DuckDB connection that spills to disk and stays off the network, and quoting for it."""

import os
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection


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
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
