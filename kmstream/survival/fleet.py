"""Time between false alarms in a fleet whose streams need not be alike."""

from kmstream.survival.estimate import Estimate, Interval, _mtbfa
from kmstream.survival.riskset import RiskSet


def mtbfa(risk: RiskSet) -> Interval:
    return _mtbfa(risk.estimate())


def arl(risk: RiskSet) -> Estimate:
    return risk.estimate()
