from kmstream.monitor.scores import RISK as RISK  # FORWARD
from kmstream.monitor.scores import Rung as Rung  # FORWARD
