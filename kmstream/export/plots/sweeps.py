"""Reads sweeps back from detectors' names, so that each can be one line with short labels."""

import re
from collections.abc import Iterable
from contextlib import suppress

_NAME = re.compile(r"([^()]+)\((\w+=.*)\)")


def sweeps(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """By each line's title: its detectors in order, each with the label of its point.

    >>> sweeps(["CUSUM(threshold=10, side=upper)", "CUSUM(threshold=4, side=upper)", "adwin"])
    ... # doctest: +NORMALIZE_WHITESPACE
    {'CUSUM by threshold': {'CUSUM(threshold=4, side=upper)': '4',
                            'CUSUM(threshold=10, side=upper)': '10'}, 'adwin': {'adwin': 'adwin'}}
    """
    families: dict[tuple[str, ...], dict[str, dict[str, str]]] = {}
    for name in names:
        found = _NAME.fullmatch(name)
        pairs = re.split(r", (?=\w+=)", found[2]) if found else []
        setting = dict(pair.split("=", 1) for pair in pairs)
        families.setdefault((found[1] if found else name, *setting), {})[name] = setting
    lines: dict[str, dict[str, str]] = {}
    for (family, *keys), members in families.items():
        values = {key: len({setting[key] for setting in members.values()}) for key in keys}
        varying = [key for key in keys if values[key] > 1]
        if not varying:
            lines |= {name: {name: name} for name in members}
            continue
        swept = "threshold" if "threshold" in varying else max(varying, key=values.__getitem__)
        with suppress(ValueError):
            members = dict(sorted(members.items(), key=lambda item: float(item[1][swept])))
        for name, setting in members.items():
            fixed = ", ".join(f"{key}={setting[key]}" for key in varying if key != swept)
            title = f"{family}({fixed})" if fixed else family
            lines.setdefault(f"{title} by {swept}", {})[name] = setting[swept]
    return lines
