"""`kmstream evaluate` and `kmstream score` beside their floor: DuckDB only reading the columns.

Both sides are whole processes, so start-up counts. Give words to run only the cases that have
them all in their names, as in `python benchmarks/files.py csv time`, `many files` or `long`.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from timing import race, report

SMALL, USUAL, LARGE = 10_000, 1_000_000, 10_000_000
ONE = ["--detector", "CUSUM:threshold=8"]
NOISE = "round((random() + random() + random() - 1.5) * 2, 4)"
FLOOR = """
import duckdb, sys
for _ in duckdb.sql(sys.argv[1]).to_arrow_reader(2**18): pass
"""


def fleet(rows, streams=10, missing=0.0, width=1):
    """A few streams take turns; many come one after another. Each has faults."""
    length = rows // streams
    stream, index = (f"i % {streams}", f"i // {streams}")
    if streams > length:
        stream, index = (f"i // {length}", f"i % {length}")
    period = min(length, 1000)
    values = (f"if(random() < {missing}, NULL, {NOISE} + 2 * bad) AS x{n}" for n in range(width))
    return f"""
        SELECT TIMESTAMP '2024-01-01' + to_seconds({index}) AS t, 'pump-' || ({stream}) AS s,
            ({index} % {period} >= {0.9 * period})::INT AS bad, {", ".join(values)}
        FROM range({rows}) AS r(i)"""


def evaluation(name, suffix, query, clock="sample", width=1, flags=ONE):
    columns = {"--stream": "s", "--label": "bad"} | ({"--time": "t"} if clock == "time" else {})
    pairs = [*columns.items(), *(("--value", f"x{n}") for n in range(width))]
    command = ["evaluate", *(f"{flag}={column}" for flag, column in pairs), *flags]
    name = f"evaluate, {suffix}, {clock} clock, {name}"
    return name, suffix, query, [column for _, column in pairs], command


def cases():
    for rows in (SMALL, USUAL, LARGE):
        for suffix in ("csv", "parquet", "jsonl"):
            for clock in ("sample", "time"):
                yield evaluation(f"{rows:,} rows", suffix, fleet(rows), clock)
    for rows in (USUAL, LARGE):
        size = f"{rows:,} rows"
        yield evaluation(f"{size}, the search", "parquet", fleet(rows), flags=[])
        yield evaluation(f"{size}, {rows // 10:,} streams", "parquet", fleet(rows, rows // 10))
        yield evaluation(f"{size}, 10% missing", "parquet", fleet(rows, missing=0.1))
        shuffled = f"{fleet(rows)} ORDER BY random()"
        yield evaluation(f"{size}, shuffled", "parquet", shuffled, "time")
        wide, window = fleet(rows // 50, width=50), ["--detector", "Window:cost=l1:threshold=500"]
        yield evaluation(f"{rows // 50:,} vectors of 50", "parquet", wide, width=50, flags=window)
    for rows in (SMALL, USUAL, LARGE):
        outcomes = f"""
            SELECT 100 + i % 900 AS length, if(random() < 0.5, (random() * 99)::INT, NULL) AS alarm,
                if(random() < 0.9, (random() * 99)::INT, NULL) AS change
            FROM range({rows}) AS r(i)"""
        yield f"score, csv, {rows:,} rows", "csv", outcomes, ["alarm, change, length"], ["score"]


def many_files(folder, count=5000, rows=50):
    """The floor is DuckDB reading them all in one query."""
    copy = f"SELECT *, s AS part FROM ({fleet(count * rows, count)})"
    for suffix in ("csv", "parquet", "json"):
        duckdb.sql(f"COPY ({copy}) TO '{folder}/{suffix}' (FORMAT {suffix}, PARTITION_BY part)")
        pattern = f"{folder}/{suffix}/*/*.{suffix}"
        ours = python(
            "-m", "kmstream", "evaluate", pattern, "--value=x0", "--time=t", "--label=bad", *ONE
        )
        floor = python("-c", FLOOR, f"SELECT t, x0, bad FROM '{pattern}'")
        report(f"evaluate, {count:,} {suffix} files of {rows} rows", *race(ours, floor, rounds=2))


def long_tables(folder, sensors=200):
    """A long table beside its wide form, in CPU time. Its memory must not grow with its rows."""
    value = "round((hash(i, n) % 1000 + hash(n, i) % 1000) / 400 + 2 * bad, 4)"
    sample = "TIMESTAMP '2024-01-01' + to_seconds(i) AS t, (i % 1000 >= 900)::INT AS bad"
    long = f"SELECT t, bad, printf('x%03d', n) AS sensor, {value} AS x FROM samples, sensors"
    orders = {"by time": "t, sensor", "by sensor": "sensor, t", "shuffled": "hash(t, sensor)"}

    def cost(query, suffix, *flags):
        path = Path(folder, f"table.{suffix}")
        tables = f"""
            CREATE VIEW samples AS SELECT i, {sample} FROM range({rows // sensors}) AS r(i);
            CREATE VIEW sensors AS FROM range({sensors}) AS r(n)"""
        # A child's peak memory starts from its parent's, so another process writes the table.
        writer = "import duckdb, sys; duckdb.sql(sys.argv[1])"
        python("-c", writer, f"{tables}; COPY ({query}) TO '{path}'")()()
        command = ["evaluate", path, "--time=t", "--label=bad", "--detector=MaxZ | Limit:high=5"]
        return min(usage_of("-m", "kmstream", *command, *flags, "--jobs=1") for _ in range(2))

    for suffix, rows in ("parquet", LARGE // 4), ("parquet", LARGE), ("csv", LARGE):
        wide = f"PIVOT ({long}) ON sensor USING first(x) ORDER BY t"
        wide_seconds, wide_peak = cost(wide, suffix, "--value=x*")
        for name, order in orders.items():
            seconds, peak = cost(f"{long} ORDER BY {order}", suffix, "--value=x", "--sensor=sensor")
            what = f"long, {suffix}, {rows:,} rows {name} ({peak} MB against {wide_peak} MB)"
            report(what, seconds, wide_seconds, at_most=2)


def usage_of(*arguments):
    """A Python process's CPU seconds, and its peak memory in MB as Linux counts it."""
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return lambda: lambda: subprocess.run(command, check=True, capture_output=True)


def main(words):
    if not words:
        commands = ["-m", "kmstream", "--help"], ["-c", "import kmstream"], ["-c", "import numpy"]
        usage, package, numpy = race(*(python(*command) for command in commands))
        report("kmstream --help, beside import numpy", usage, numpy, at_most=2)
        report("import kmstream, beside import numpy", package, numpy, at_most=2)
    with TemporaryDirectory() as folder:
        if set(words) <= {"many", "files"}:
            many_files(folder)
        if set(words) <= {"long"}:
            long_tables(folder)
        written = None
        for name, suffix, query, columns, command in cases():
            if not all(word in name for word in words):
                continue
            path = Path(folder, f"data.{suffix}")
            if written != (path, query):
                duckdb.sql(f"SELECT setseed(0.5); COPY ({query}) TO '{path}'")
                written = path, query
            ours = python("-m", "kmstream", *command, path, "--json")
            floor = python("-c", FLOOR, f"SELECT {', '.join(columns)} FROM '{path}'")
            # A second round leaves out compiling, which the small cases are the first to need.
            seconds = race(ours, floor, rounds=1 if f"{LARGE:,} rows" in name else 2)
            report(name, *seconds)


if __name__ == "__main__":
    main(sys.argv[1:])
