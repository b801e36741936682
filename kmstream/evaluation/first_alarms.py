"""Scores for a file of first alarms that were found elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from kmstream.capacity import MAX_DETECTORS
from kmstream.compiled import Floats
from kmstream.inputs.alarms import read_outcomes
from kmstream.inputs.options import option
from kmstream.inputs.reader import reading
from kmstream.monitor import Scores, score


def score_file(
    path: Path, by: Sequence[str], convention: Literal["kmstream", "paper"]
) -> dict[str, Scores]:
    """The scores for each combination of values in the columns `by`."""
    parts: dict[str, list[Scores]] = defaultdict(list)
    tables: dict[str, list[Floats]] = defaultdict(list)
    with TemporaryDirectory(prefix="kmstream-") as scratch, reading(Path(scratch)) as reader:
        for name, table in read_outcomes(path, by, reader):
            # Scores add up, batch by batch, except in the paper's convention.
            if convention == "paper":
                tables[name].append(table)
            else:
                parts[name].append(score(*table))
            if len(parts) + len(tables) > MAX_DETECTORS:
                raise ValueError(
                    f"{option('by')} splits {path} into more than {MAX_DETECTORS:,} parts"
                )
    scores = {name: Scores.total(batches) for name, batches in parts.items()}
    for name, batches in tables.items():
        alarms, changes, lengths = np.hstack(batches)
        scores[name] = score(alarms, changes, lengths, convention)
    if not scores:
        raise ValueError(f"{path} has no rows")
    return scores
