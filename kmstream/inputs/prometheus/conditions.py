from kmstream.inputs.rules import Condition  # noqa: F401 FORWARD
from kmstream.inputs.rules import shown  # noqa: F401 FORWARD
