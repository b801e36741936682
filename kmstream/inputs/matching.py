from kmstream.inputs.incidents import STRANGE  # noqa: F401 FORWARD
from kmstream.inputs.incidents import StreamFinder  # noqa: F401 FORWARD
from kmstream.inputs.incidents import account_for  # noqa: F401 FORWARD
from kmstream.inputs.incidents import labels_of  # noqa: F401 FORWARD
from kmstream.inputs.incidents import placed  # noqa: F401 FORWARD
from kmstream.inputs.incidents import strangers  # noqa: F401 FORWARD
