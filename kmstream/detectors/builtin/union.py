"""Several detectors as one, for faults of several kinds."""

from collections.abc import Callable
from typing import Any, Self

from kmstream.detectors.blanks import feed, is_missing
from kmstream.detectors.builtin.base import BuiltIn
from kmstream.detectors.registry import register
from kmstream.detectors.templates import Template, is_level, maker
from kmstream.detectors.timing import Clock, attach

OR = " || "  # stands between the members in a spec or a name


@register
class AnyOf(BuiltIn):
    """Its flag is up while any member's is. The members are templates, of which it runs copies.

    If all members give pulses, so does it. Otherwise its alarms are levels, and a member's pulse
    stands until the next sample. A pulse under an alarm that stands is thus no new alarm.
    `alarming` has the places of the members whose flags were up at the last sample that it took.

    >>> from kmstream.detectors import Limit, Stuck
    >>> either = AnyOf(Limit(high=5), Stuck(on_delay=1))
    >>> [either.update(x) or either.alarming for x in [9, 1, 2, 2, 2, 3]]
    [[0], [], [], [], [1], []]
    """

    takes_blanks = True

    def __init__(self, *members: Template) -> None:
        super().__init__()
        self._members = tuple(inner for member in members for inner in members_of(member))
        if len(self._members) < 2:
            raise TypeError("AnyOf needs two or more detectors, as in AnyOf(CUSUM(), Stuck())")
        self._running = [maker(member)(0) for member in self._members]
        self._take_time: list[bool] = []
        self.is_level = any(map(is_level, self._running))
        self.alarming: list[int] = []

    @property
    def members(self) -> tuple[Template, ...]:
        return self._members

    def clone(self, new_params: object = None, include_attributes: bool = False) -> Self:
        if new_params or include_attributes:
            raise ValueError("AnyOf has no parameters of its own: make another from other members")
        return type(self)(*self._members)

    def use_clock(self, clock: Clock) -> None:
        self._take_time = [attach(detector, clock) for detector in self._running]

    def skip(self) -> None:
        for detector in self._running:
            if isinstance(detector, BuiltIn):
                detector.skip()

    def update(self, x: Any, time: Any = None) -> None:
        if not self._take_time:
            self.use_clock(Clock(timed=time is not None))
        if is_missing(x):
            self._drift_detected &= self.is_level
            self.skip()
            return
        self.alarming = []
        for place, detector in enumerate(self._running):
            took_it = feed(detector, x, time if self._take_time[place] else None)
            # A member that passes over the sample keeps its flag, but its pulse is over.
            if detector.drift_detected and (took_it or is_level(detector)):
                self.alarming.append(place)
        self._drift_detected = bool(self.alarming)


def members_of(template: Template) -> tuple[Template, ...]:
    """The members of a union. Any other template is its own one member."""
    return template.members if type(template) is AnyOf else (template,)


def map_members(convert: Callable[[Template], Template], template: Template) -> Template:
    """The union of the converted members, or any other template converted."""
    return AnyOf(*map(convert, template.members)) if type(template) is AnyOf else convert(template)
