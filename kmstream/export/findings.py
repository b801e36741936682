from typing import Any

from kmstream.export import wording


def gist(summary: Any, name: str) -> str:  # OLD API
    return wording.gist(summary.standings, name)
