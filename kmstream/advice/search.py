# ruff: noqa
from kmstream.advice.pick import Search  # noqa: F401 FORWARD
from kmstream.advice.pick import Traits  # noqa: F401 FORWARD
from kmstream.advice.pick import Use  # noqa: F401 FORWARD
from kmstream.advice.pick import sensors  # noqa: F401 FORWARD
