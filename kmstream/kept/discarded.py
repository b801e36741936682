"""The samples that a restored checkpoint had not yet taken, set aside in case that is undone.

Later samples get the same numbers, so a number alone does not say whose sample it is. The time at
which a checkpoint was made does. A folder `discarded-samples/TIME-FIRST` has links to the segments
from number FIRST on, as they were until TIME, in epoch nanoseconds.
"""

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from kmstream import checkpoint
from kmstream.kept import segment
from kmstream.kept.segment import Segment

FOLDER = "discarded-samples"  # in the state folder


def segments_in(state: Path, identity: str) -> list[Segment]:
    return [each for folder in _folders(state) for each in segment.segments_in(folder, identity)]


def as_of(state: Path, identity: str, made: float) -> list[Segment]:
    """The segments that go with a checkpoint that was made at this time, wherever they lie."""
    segments = segment.segments_in(state / segment.FOLDER, identity)
    for folder in reversed(_folders(state)):
        until, first = map(int, folder.name.split("-"))
        if made < until / 1e9:
            segments = [each for each in segments if each.footer.first < first]
            segments += segment.segments_in(folder, identity)
    return segments


def add(state: Path, first: int, segments: Sequence[Segment]) -> None:
    """Records, whole or not at all, that these were the segments from number `first` on."""
    (state / FOLDER).mkdir(0o700, exist_ok=True)
    draft = state / FOLDER / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(0o700)
    for each in segments:
        link(each, draft)
    draft.rename(draft.with_name(f"{time.time_ns():020}-{first}"))
    checkpoint.sync_folder(draft.parent)


def link(source: Segment, folder: Path) -> None:
    path = folder / source.path.name
    try:
        os.link(source.path, path)
    except OSError:  # not every file system has links
        with checkpoint.replacing(path) as draft:
            shutil.copyfile(source.path, draft)
    checkpoint.sync_folder(folder)


def exist(state: Path) -> bool:
    return bool(_folders(state))


def _folders(state: Path) -> list[Path]:
    return sorted((state / FOLDER).glob("[0-9]" * 20 + "-*[0-9]"))
