from kmstream.inputs.samples import Columns  # noqa: F401 FORWARD
from kmstream.inputs.spellings import (
    Moment,  # noqa: F401 FORWARD
    Notation,  # noqa: F401 FORWARD
)
