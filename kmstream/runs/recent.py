from kmstream.runs.tally import STEPS as STEPS  # FORWARD
from kmstream.runs.tally import RecentWindow as RecentWindow  # FORWARD
