"""Notices that a file has been saved."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

_SECONDS, _AGAIN_SECONDS = 0.5, 5.0


def changes_to(path: Path, stopping: threading.Event, again: Callable[[], bool]) -> Iterator[None]:
    """Yields soon after the call, and then whenever the file has new contents that have settled.

    While `again` is true, it also yields every few seconds.
    """
    known = before = b""
    last = time.monotonic()
    while not stopping.wait(_SECONDS):
        text = b""
        with suppress(OSError):  # an editor may delete the file, or empty it, before it writes
            text = path.read_bytes() if path.is_file() else b""
        is_due = text != known or (again() and time.monotonic() - last > _AGAIN_SECONDS)
        if text and text == before and is_due:
            known = text
            yield
            last = time.monotonic()
        before = text
