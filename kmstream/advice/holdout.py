from kmstream.advice.pick import Holdout  # noqa: F401 FORWARD
from kmstream.advice.pick import check_holdout as check  # noqa: F401 FORWARD
