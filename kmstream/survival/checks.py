"""Turns a caller's runs into clean arrays, or says what is wrong with them."""

import numpy as np
from numpy.typing import ArrayLike

from kmstream.compiled import Bools, Floats


def checked_durations(values: ArrayLike, what: str = "a duration") -> Floats:
    durations = np.asarray(values, dtype=np.float64)
    if durations.ndim != 1:
        raise ValueError(f"durations must be a flat sequence, got shape {durations.shape}")
    if len(durations) and not (durations.min() >= 0 and durations.max() < np.inf):
        bad = durations[~(np.isfinite(durations) & (durations >= 0))][0]
        raise ValueError(f"{what} must be finite and not negative, got {bad}")
    return durations


def checked_runs(durations: ArrayLike, events: ArrayLike) -> tuple[Floats, Bools]:
    lengths, flags = checked_durations(durations), np.asarray(events)
    if flags.ndim == 0:
        flags = np.broadcast_to(flags, lengths.shape)
    if flags.shape != lengths.shape:
        raise ValueError(f"got {len(lengths)} durations but {flags.size} events")
    if flags.dtype != np.bool_ and (bad := (flags != 0) & (flags != 1)).any():
        raise ValueError(f"an event must be true or false, got {flags[bad].tolist()[0]!r}")
    return lengths, flags.astype(np.bool_, copy=False)
