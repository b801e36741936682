import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmstream.inputs import spellings
from kmstream.inputs.options import as_flags
from kmstream.inputs.origins import origin
from kmstream.inputs.reader import Reader
from kmstream.inputs.scan import Wanted
from tests.cli.conftest import cli

__all__ = ["cli"]

CAPPED = """
import json, resource, sys
from pathlib import Path
{source}
taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**29,) * 2)
for name in sys.argv[1:]:
    try:
        print(json.dumps(read(Path(name))))
    except ValueError as error:
        print(json.dumps(str(error)))
"""


def capped(source, paths):
    """Calls the `read` of this source on each file, in a process with a cap on memory and time.

    Returns what was read, or the refusal.
    """
    if sys.platform != "linux":
        pytest.skip("needs Linux's RLIMIT_AS")
    command = [sys.executable, "-c", CAPPED.format(source=source), *map(str, paths)]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert child.returncode == 0, child.stderr
    return [json.loads(line) for line in child.stdout.splitlines()]


def cells(*texts):
    return "n;x\n" + "".join(f"{i};{text}\n" for i, text in enumerate(texts))


@pytest.fixture(params=["by DuckDB", "by Python"])
def read(tmp_path, request):
    def read(data, content=None, name="data.csv", column="x", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(data, pa.Table):
            pq.write_table(data, path)
        else:
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        reader = Reader(tmp_path, "utf-8" if request.param == "by Python" else None)
        wanted = {"x": Wanted([column], content or spellings.numbers())}
        batches = reader.read(reader.open(origin(path, "data"), [column]), wanted, **options)
        with as_flags():
            return [cell for batch in batches for cell in batch.columns["x"].tolist()]

    return read
