"""The three kinds of record in a stream's history, and how each is packed into integers."""

from kmstream.compiled import Whole, inlined
from kmstream.signals import ALARM, PAUSE

# A span is a stretch watched without a break. It lasts until the next span's age.
START, AGE = range(2)

# A label's age is looked up in the spans, and pinned only when they are about to be forgotten.
KEY, KIND, PINNED = range(3)
UNPINNED = -1

# A pause before all ages. It stands in for a detector's oldest signals, whose runs stay counted.
FORGOTTEN = -2 << 2 | PAUSE


@inlined
def label_key(position: Whole, change: Whole) -> Whole:
    """Keys sort by position, and at one position a recovery comes before a change."""
    return position << 1 | change


@inlined
def position_of(label: Whole) -> Whole:
    return label >> 1


@inlined
def is_change(label: Whole) -> Whole:
    return label & 1


@inlined
def signal_at(age: Whole, code: Whole | int) -> Whole:
    """Signals sort by age. A clear is kept as a RESUME, at the age after the clearing sample."""
    return age << 2 | code


@inlined
def age_of(signal: Whole) -> Whole:
    return signal >> 2


@inlined
def code_of(signal: Whole) -> Whole:
    return signal & 3


@inlined
def alarmed(signal: Whole) -> Whole:
    """1 for ALARM and RAISE, and otherwise 0."""
    return code_of(signal) // ALARM
