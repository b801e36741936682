from kmstream.inputs.rules import (
    AlertRule,  # noqa: F401 FORWARD
    RuleFile,  # noqa: F401 FORWARD
    Tuning,  # noqa: F401 FORWARD
    duration,  # noqa: F401 FORWARD
)
