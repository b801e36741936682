from kmstream.inputs.rules import (
    Condition,  # noqa: F401 FORWARD
    shown,  # noqa: F401 FORWARD
)
