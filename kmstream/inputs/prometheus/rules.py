from kmstream.inputs.rules import AlertRule  # noqa: F401 FORWARD
from kmstream.inputs.rules import RuleFile  # noqa: F401 FORWARD
from kmstream.inputs.rules import Tuning  # noqa: F401 FORWARD
from kmstream.inputs.rules import duration  # noqa: F401 FORWARD
