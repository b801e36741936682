from kmstream.export.plots.signal import (
    STRETCHES,  # noqa: F401 FORWARD
    thinned,  # noqa: F401 FORWARD
)
