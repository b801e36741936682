"""Survival estimates from runs counted by duration. They know nothing of detectors."""

from kmstream.survival.area import Interval
from kmstream.survival.blocks import Spans
from kmstream.survival.chance import chance_bound
from kmstream.survival.competing import dependence_range, pfa, undetected
from kmstream.survival.counts import Curve
from kmstream.survival.estimate import Estimate, Extrapolated
from kmstream.survival.fleet import Bootstrap, arl, assured_arl, bootstrap, cautious_arl, mtbfa
from kmstream.survival.riskset import RiskSet

__all__ = [
    "Bootstrap",
    "Curve",
    "Estimate",
    "Extrapolated",
    "Interval",
    "RiskSet",
    "Spans",
    "arl",
    "assured_arl",
    "bootstrap",
    "cautious_arl",
    "chance_bound",
    "dependence_range",
    "mtbfa",
    "pfa",
    "undetected",
]
