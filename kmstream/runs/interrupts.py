"""Holds back Ctrl-C and its like while counts are half updated, so that they stay sound."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOPS = [it for it in signal.Signals if it.name in ("SIGINT", "SIGTERM", "SIGALRM")]


@contextmanager
def uninterrupted() -> Iterator[None]:
    stops = _STOPS if threading.current_thread() is threading.main_thread() else []
    handlers = {stop: handler for stop in stops if callable(handler := signal.getsignal(stop))}
    caught: list[Any] = []
    for stop in handlers:
        signal.signal(stop, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for stop, frame in caught:
            handlers[stop](stop, frame)
