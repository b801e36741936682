"""The settings that decide how alarms and labels become runs."""

import operator
import re
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, TypedDict, Unpack, cast

from kmstream.runs.clock import Length, whole_length

_CHOICES = {"clock": ("sample", "time"), "changes": ("fault", "shift"), "runs": ("all", "first")}
_OPTIONAL_LENGTHS = ("max_gap", "max_delay", "window", "label_delay")
LENGTH_RULES = (*_OPTIONAL_LENGTHS, "settle", "lead", "skip")

_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WORD = r"""("[^"]*"|'[^']*'|[^=<>]*?)"""
_CONDITION = re.compile(rf"{_WORD}\s*(!=|<=|>=|=|<|>)\s*{_WORD}")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_TRUTHS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Condition:
    """A column, a comparison, and a text or a number. Either side may be in quotes.

    >>> fast = Condition.parse("rpm > 1e2")
    >>> fast.holds(150), fast.holds(100), Condition.parse("mode='no load'").holds("no load")
    (True, False, True)
    """

    column: str
    comparison: str
    value: float | str  # The words true and false are the numbers 1 and 0.

    @classmethod
    def parse(cls, text: object, name: str = "a condition") -> Self:
        """An error starts with the option's `name`."""
        match = _CONDITION.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match or not all(match.groups()):
            raise ValueError(
                f"{name} is a column, one of = != < <= > >=, and a text or a number, as in "
                f"rpm>100; not {text!r:.80}"
            )
        column, comparison, written = match.groups()
        number = _number_in(written)
        if number is None and comparison not in ("=", "!="):
            raise ValueError(f"{name} needs a number after {comparison}, not {written!r:.80}")
        return cls(_unquoted(column), comparison, _unquoted(written) if number is None else number)

    def holds(self, reading: Any) -> Any:
        """Judges one reading, or an array of numbers. A text never equals a number."""
        if isinstance(reading, str) and not isinstance(self.value, str):
            reading = _number_in(reading.strip())
            if reading is None:
                return self.comparison == "!="
        return _COMPARISONS[self.comparison](reading, self.value)


def _number_in(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text.lower()) else _TRUTHS.get(text.lower())


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


class RuleKeywords(TypedDict, total=False):
    """The settings as a user gives them, for `**rules: Unpack[RuleKeywords]`."""

    clock: Literal["sample", "time"]
    max_gap: Length | None
    changes: Literal["fault", "shift"]
    runs: Literal["all", "first"]
    max_delay: Length | None
    settle: Length
    history: int
    window: Length | None
    label_delay: Length | None
    lead: Length
    skip: Length
    running: str | None


@dataclass(frozen=True)
class Settings:
    """Lengths are numbers of samples on the sample clock, and seconds on the time clock."""

    clock: Literal["sample", "time"] = "sample"
    max_gap: float | None = None
    changes: Literal["fault", "shift"] = "fault"
    runs: Literal["all", "first"] = "all"
    max_delay: float | None = None
    settle: float = 0
    history: int = 10_000
    window: float | None = None
    label_delay: float | None = None
    lead: float = 0
    skip: float = 0
    running: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
        if self.timed and self.max_gap is None:
            raise ValueError("the time clock needs max_gap: a longer silence is an outage")
        if not self.timed and self.max_gap is not None:
            raise ValueError('max_gap applies only with clock="time"')
        for name in LENGTH_RULES:
            value = getattr(self, name)
            if value is None and name in _OPTIONAL_LENGTHS:
                continue
            length = self.length(name, value)
            if length < 1e-6 and name in ("max_gap", "window"):
                raise ValueError(f"{name} must be above 0")
            object.__setattr__(self, name, length)
        object.__setattr__(self, "history", operator.index(self.history))
        if not 1 <= self.history <= 10**15:
            raise ValueError(f"history must be from 1 to 10^15, not {self.history}")
        if self.running is not None:
            Condition.parse(self.running, "running")
            if self.skip and self.runs == "first":
                raise ValueError(
                    'runs="first" stops a detector at its first alarm, even at one that is skipped '
                    "after a start; with running, give one or the other"
                )

    @classmethod
    def from_keywords(cls, **rules: Unpack[RuleKeywords]) -> Self:
        """The same as `Settings(**rules)`, but typed to take lengths such as "30d"."""
        return cls(**cast(dict[str, Any], rules))

    def keywords(self) -> RuleKeywords:
        """The keywords that give a monitor these settings."""
        return cast(RuleKeywords, asdict(self))

    @property
    def timed(self) -> bool:
        return self.clock == "time"

    @property
    def unit(self) -> str:
        return "seconds" if self.timed else "samples"

    @property
    def condition(self) -> Condition | None:
        """What must hold for a stream to be running."""
        return None if self.running is None else Condition.parse(self.running)

    def length(self, name: str, value: Length) -> float:
        """Reads the option `name` as seconds, or as a whole number of samples."""
        return whole_length(value, self.unit, name)

    def differences(self, other: Self) -> list[str]:
        """Describes each setting that would make the two sets of counts mean different things."""
        return [
            f"{name} is {getattr(self, name)!r} and {getattr(other, name)!r}"
            for name in RULE_NAMES
            if name != "history" and getattr(self, name) != getattr(other, name)
        ]


RULE_NAMES = tuple(field.name for field in fields(Settings))
