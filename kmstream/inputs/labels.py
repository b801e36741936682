from kmstream.inputs.samples import CHANGED  # noqa: F401 FORWARD
from kmstream.inputs.samples import NORMAL  # noqa: F401 FORWARD
from kmstream.inputs.samples import Labels  # noqa: F401 FORWARD
