"""Survival estimates from runs counted by duration. Knows nothing of detectors or streams."""

from kmstream.survival.competing import pfa
from kmstream.survival.curve import Curve
from kmstream.survival.estimate import Estimate, Extrapolated, Interval
from kmstream.survival.fleet import arl, mtbfa
from kmstream.survival.riskset import RiskSet

__all__ = ["Curve", "Estimate", "Extrapolated", "Interval", "RiskSet", "arl", "mtbfa", "pfa"]
