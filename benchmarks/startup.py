"""How long `kmstream evaluate` takes on small files: just after an install, and from then on.

It reads SKAB's valve1 from ../shared/data/skab/valve1, or from $SKAB.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import race, report, show

SKAB = Path(os.environ.get("SKAB", Path(__file__).parents[2] / "shared/data/skab/valve1"))
SEARCH = [
    *("-m", "kmstream", "evaluate", *sorted(SKAB.glob("*.csv"))),
    *("--value", "Volume Flow RateRMS", "--label", "anomaly", "--min-arl", "300"),
]
SWEEP = [*SEARCH, "--detector", "CUSUM:threshold=4,6,8,10,12,15,20,30"]
FLOOR = """
import numba

@numba.njit(cache=True)
def one_more(x):
    return x + 1

one_more(1)
"""


def process(arguments, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, *arguments]
    return lambda: subprocess.run(command, env=environment, check=True, capture_output=True)


def main(folder):
    (floor := folder / "floor.py").write_text(FLOOR)
    for name, arguments in ("a search", SEARCH), ("a sweep", SWEEP):
        (first,) = race(
            lambda arguments=arguments: process(arguments, tempfile.mkdtemp(dir=folder)),
            rounds=2,
        )
        print(f"The first evaluate after an install, {name}: {show(first)} (target 6 s)")
    rivals = [
        lambda arguments=arguments: process(arguments, folder / "kept")
        for arguments in (SEARCH, SWEEP, [floor])
    ]
    search, sweep, least = race(*rivals, rounds=6)
    report("Afterwards, a search, against one cached numba call", search, least, at_most=1.3)
    report("Afterwards, a sweep, against one cached numba call", sweep, least, at_most=1.3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
