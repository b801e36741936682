"""Holds back Ctrl-C and its like while counts are half updated, so that they stay sound."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in slow enums
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import ClassVar

_STOPS = [stop.value for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGALRM")]
_sigaction = None if sys.platform == "win32" else ctypes.PyDLL(None).sigaction
_Action = ctypes.c_int64 * 64  # larger than any `struct sigaction`, which is only copied here


class _Hold:
    """Stands in for the handlers. Only the main thread runs those, so there is one at most."""

    current: ClassVar["_Hold | None"] = None

    def __init__(self) -> None:
        self.handlers = {
            stop: handler for stop in _STOPS if callable(handler := _signal.getsignal(stop))
        }
        self.caught: dict[int, FrameType | None] = {}
        self.is_firm = True

    def __call__(self, stop: int, frame: FrameType | None) -> None:
        waits = self.is_firm or (stop == signal.SIGINT and stop not in self.caught)
        if waits and self is _Hold.current:
            self.caught[stop] = frame
        else:
            self.caught.pop(stop, None)
            self.handlers[stop](stop, frame)


def _set_handler(stop: int, handler: Callable[[int, FrameType | None], object]) -> None:
    """Changes only Python's handler.

    `signal.signal` also replaces the system's, which may be that of `faulthandler` or of a C
    library, and resets its flags.
    """
    action = _Action()
    if _sigaction is None or _sigaction(stop, None, action) != 0:
        _signal.signal(stop, handler)
        return
    try:
        _signal.signal(stop, handler)
    finally:
        _sigaction(stop, action, None)


@contextmanager
def uninterrupted(firm: bool = True) -> Iterator[None]:
    """Holds back the stops until the block is over.

    Users' code may hang, so a hold around it is not `firm`: it holds back only a first Ctrl-C.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
    elif hold := _Hold.current:
        was_firm = hold.is_firm
        try:
            hold.is_firm |= firm
            yield
        finally:
            hold.is_firm = was_firm
    else:
        hold = _Hold()
        try:
            _Hold.current = hold
            for stop in hold.handlers:
                _set_handler(stop, hold)
            hold.is_firm = firm
            yield
        finally:
            _Hold.current = None
            for stop, handler in hold.handlers.items():
                _set_handler(stop, handler)
            for stop, frame in list(hold.caught.items()):
                hold(stop, frame)
