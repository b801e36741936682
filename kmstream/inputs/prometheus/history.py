from kmstream.inputs.history import _MOST_STEPS  # noqa: F401 FORWARD
from kmstream.inputs.history import USUAL_STEP  # noqa: F401 FORWARD
from kmstream.inputs.history import PrometheusHistory  # noqa: F401 FORWARD
from kmstream.inputs.history import Tick  # noqa: F401 FORWARD
from kmstream.inputs.history import pages  # noqa: F401 FORWARD
from kmstream.inputs.history import points  # noqa: F401 FORWARD
from kmstream.inputs.history import step_of  # noqa: F401 FORWARD
