"""How far dependent censoring could move an estimate: the Clayton copula-graphic estimator."""

import numpy as np

from kmstream.compiled import Floats
from kmstream.survival.riskset import RiskSet


def dependence_range(risk: RiskSet, tau: float) -> tuple[float, float] | None:
    """The estimate's range if Kendall's tau between event and censoring is within ±`tau`.

    The low end is positive dependence: runs are censored when they were about to end anyway.
    At 0 both ends are the Kaplan-Meier mean. With no runs there is no range.

    >>> risk = RiskSet()
    >>> risk.add_many([2, 3, 5, 9], [True, False, True, False])
    >>> dependence_range(risk, 0)
    (5.75, 5.75)
    """
    if not -1 < tau < 1:
        raise ValueError(f"Kendall's tau must lie between -1 and 1, got {tau}")
    mean = risk.estimate().mean
    if mean is None:
        return None
    if not tau:
        return mean, mean
    counts = risk.counts
    at_risk = np.maximum(counts.at_risk, 1)
    with np.errstate(divide="ignore"):
        log_stay = np.log1p(-counts.events / at_risk)
    # The share of runs neither ended nor censored, as a product so as to allow delayed entry.
    # Where later entries refill an emptied risk set, half a run keeps that share above 0.
    remaining = np.maximum(at_risk - counts.events - counts.censored, 0.5) / at_risk
    remaining[counts.events + counts.censored == 0] = 1
    log_watched = np.cumsum(np.log(remaining)) - np.log(remaining)
    widths = np.diff(counts.durations)
    means = [
        float(counts.durations[0] + (widths * _survival(log_watched, log_stay, t)[:-1]).sum())
        for t in (tau, -tau)
    ]
    return min(mean, *means), max(mean, *means)


def _survival(log_watched: Floats, log_stay: Floats, tau: float) -> Floats:
    """Rivest and Wells's closed form: the generator s ** -theta adds up its steps at events."""
    theta = 2 * tau / (1 - tau)
    with np.errstate(divide="ignore"):
        if theta < 0:
            steps = np.exp(-theta * log_watched) * np.expm1(-theta * log_stay)
            return np.asarray(np.exp(-np.log1p(np.maximum(np.cumsum(steps), -1)) / theta))
        # In logs, because strong dependence overflows the generator.
        log_steps = -theta * (log_watched + log_stay) + np.log(-np.expm1(theta * log_stay))
        return np.asarray(np.exp(-np.logaddexp(0, np.logaddexp.accumulate(log_steps)) / theta))
