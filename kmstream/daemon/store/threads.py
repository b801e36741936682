"""Looks after the daemon's threads: some give way to ingest, and some are watched for hangs."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType

log = logging.getLogger(__name__)

HANG_SECONDS = 30.0


def give_way() -> None:
    """Lowers the calling thread's priority. Only Linux has a priority for each thread."""
    if sys.platform == "linux":
        os.nice(10)


class HangWatch:
    """Tells a detector that hangs from one that is slow, at no cost to either.

    Now and then it looks in a thread's stack for a call from kmstream's detectors into other code.
    That call hangs if the very same one is still there much later, and `cause` is set for as long
    as it does. The watch ends with the thread.
    """

    def __init__(self, thread: threading.Thread, on_hang: Callable[[], None] = lambda: None):
        self.cause: str | None = None
        self._thread, self._on_hang = thread, on_hang
        threading.Thread(target=self._watch, name="hang watch", daemon=True).start()

    def join(self) -> str | None:
        """Waits for the thread to end, or to hang. Returns the cause if it hangs."""
        while self._thread.is_alive():
            if cause := self.cause:
                return cause
            self._thread.join(HANG_SECONDS / 30)
        return None

    def _watch(self) -> None:
        call, since = None, 0.0
        while self._thread.is_alive():
            current = _users_call(sys._current_frames().get(self._thread.ident or 0))
            if current is not call:
                if self.cause:
                    log.info("the detector that hung has returned")
                call, since, self.cause = current, time.monotonic(), None
            elif call and not self.cause and time.monotonic() - since > HANG_SECONDS:
                self.cause = (
                    f"a detector hangs: {_module(call)}.{call.f_code.co_qualname} has not returned "
                    f"for {HANG_SECONDS:g} s; mend it or remove it from the settings, and restart"
                )
                log.error("%s\n%s", self.cause, "".join(traceback.format_stack(call, 1)).rstrip())
                self._on_hang()
            self._thread.join(HANG_SECONDS / 30)
        self.cause = None


def _users_call(frame: FrameType | None) -> FrameType | None:
    outermost = None
    while frame and (caller := frame.f_back):
        is_users = not _module(frame).startswith(("kmstream.", "numba."))  # numba may be compiling.
        if is_users and _module(caller).startswith("kmstream.detectors."):
            outermost = frame
        frame = caller
    return outermost


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
