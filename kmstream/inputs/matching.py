from kmstream.inputs.incidents import (
    STRANGE,  # noqa: F401 FORWARD
    StreamFinder,  # noqa: F401 FORWARD
    account_for,  # noqa: F401 FORWARD
    labels_of,  # noqa: F401 FORWARD
    placed,  # noqa: F401 FORWARD
    strangers,  # noqa: F401 FORWARD
)
