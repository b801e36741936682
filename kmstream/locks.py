"""Locks that a fork waits for, so that the child finds no lock held and nothing half updated."""

import functools
import os
import threading
import weakref
from _thread import RLock  # a class, which threading.RLock is not
from contextlib import ExitStack

from numba.core.compiler_lock import global_compiler_lock

_PATIENCE = 0.05  # seconds

_locks: set[weakref.ref[RLock]] = set()
_fork = threading.local()


def fork_safe_lock() -> RLock:
    _register_hooks()
    lock = RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


@functools.cache
def _register_hooks() -> None:
    # These modules' own hooks take locks that an update may need before it can finish, so ours
    # must run first. The hook that is registered last runs first.
    import concurrent.futures.thread  # noqa: F401
    import logging  # noqa: F401

    if hasattr(os, "register_at_fork"):  # Windows does not fork.
        os.register_at_fork(
            before=_take_all, after_in_parent=_release_all, after_in_child=_release_all
        )


def _take_all() -> None:
    """If a lock is busy, lets go of all and starts again, since its holder may wait for another."""
    while True:
        with ExitStack() as held:
            for lock in filter(None, (reference() for reference in _locks.copy())):
                if not lock.acquire(timeout=_PATIENCE):
                    break
                held.callback(lock.release)
            else:
                held.enter_context(global_compiler_lock)
                vars(_fork).setdefault("held", []).append(held.pop_all())
                return


def _release_all() -> None:
    # Other threads may register the hooks at any moment, so a fork can have held twice, or never.
    if held := getattr(_fork, "held", None):
        held.pop().close()
