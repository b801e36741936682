# ruff: noqa
# mypy: ignore-errors
"""OLD API"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict, TypeVar

from kmstream.advice import Questions, Standings
from kmstream.export.results import Results, Review
from kmstream.monitor.table import TextColumn

T = TypeVar("T")


class Extras(TypedDict, total=False):
    bootstrap: Any
    troubles: Any
    comparison: Any
    review: Any
    search: Any
    holdout: Any
    use: Any


def Summary(
    snapshot: Any,
    questions: Any = Questions(),
    recent: Any = None,
    troubles: Any = None,
    review: Any = Review(),
    **extras: Any,
) -> Results:
    if troubles:
        review = review._replace(
            noisiest={k: v.noisiest for k, v in troubles.items()},
            missed={k: v.missed for k, v in troubles.items()},
        )
    return Results(Standings(snapshot, questions), recent, review, **extras)


def old_call(function: Callable[..., T]) -> Callable[..., T]:
    @wraps(function)
    def either(*arguments, **keywords):
        if isinstance(arguments[0], Results):
            return function(*arguments, **keywords)
        extras = {
            k: keywords.pop(k)
            for k in list(keywords)
            if k in (*Extras.__annotations__, "recent", "questions")
        }
        if "signal" in keywords:
            keywords["signals"] = keywords.pop("signal")
        return function(Summary(*arguments, **extras), **keywords)

    return either


def old_table(table: T) -> T:
    return table._replace(
        blocks=[
            [TextColumn(*p) for p in b.items()] if isinstance(b, dict) else b for b in table.blocks
        ]
    )
