"""What a detector reports about a sample. Most samples have no signal."""

from typing import TypeVar

Codes = TypeVar("Codes")

PAUSE = 0  # The detector raised an exception at this sample, so it is not watching.
RESUME = 1  # It is watching again, from this sample on.
ALARM = 2  # It gives a pulse, which is an alarm that is over at once.
RAISE = 3  # An alarm stands from this sample on.
CLEAR = 4  # The alarm that stood is over after this sample.


def is_alarm(signal: Codes) -> Codes:
    """Whether a signal begins an alarm. It takes one signal, or an array of them."""
    return (signal == ALARM) | (signal == RAISE)  # type: ignore[return-value]
