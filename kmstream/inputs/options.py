"""How a message names an option: as a keyword, or as a flag to those who type flags."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_FLAGS = ContextVar("flags", default=False)


def option(name: str, value: str | float | None = None) -> str:
    """
    >>> option("time_format", "dmy")
    "time_format='dmy'"
    >>> with as_flags():
    ...     option("time_format", "dmy")
    '--time-format dmy'
    """
    if not _FLAGS.get():
        return f"{name}=…" if value is None else f"{name}={value!r}"
    flag = f"--{name.replace('_', '-')}"
    return flag if value is None else f"{flag} {shlex.quote(str(value))}"


@contextmanager
def as_flags() -> Iterator[None]:
    token = _FLAGS.set(True)
    try:
        yield
    finally:
        _FLAGS.reset(token)
