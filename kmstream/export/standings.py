# ruff: noqa
# mypy: ignore-errors
from typing import Any

from kmstream import advice


class _Old:
    def __init__(self, new):
        self.new, self.pick = new, new.recommendation

    def __getattr__(self, name):
        return getattr(self.new, name)


def Standings(*arguments: Any) -> Any:  # OLD API
    return _Old(advice.Standings(*arguments))
