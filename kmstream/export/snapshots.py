from kmstream.export.results import (
    Scored,  # noqa: F401 FORWARD
    snapshots_of,  # noqa: F401 FORWARD
)
