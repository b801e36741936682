from kmstream.inputs.samples import (
    CHANGED,  # noqa: F401 FORWARD
    NORMAL,  # noqa: F401 FORWARD
    Labels,  # noqa: F401 FORWARD
)
