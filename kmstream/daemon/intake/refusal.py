"""Why events were not taken."""

from typing import Literal

Reason = Literal[
    "invalid", "denied", "timeout", "conflict", "too_large", "limit", "busy", "unavailable"
]

STATUS: dict[Reason, int] = {
    "invalid": 400,
    "denied": 403,
    "timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "limit": 429,
    "busy": 429,
    "unavailable": 503,
}


class Refusal(ValueError):
    """Nothing of the message was applied. `event` or `sample` counts from 0 to the one at fault."""

    def __init__(
        self, reason: Reason, message: str, *, event: int | None = None, sample: int | None = None
    ) -> None:
        # Messages quote the input, which may be long.
        super().__init__(message if len(message) <= 400 else f"{message[:200]}…{message[-199:]}")
        self.reason, self.event, self.sample = reason, event, sample

    @property
    def passing(self) -> bool:
        """Whether the same message may be taken if it is sent again in a moment."""
        return self.reason in ("timeout", "busy", "unavailable")
