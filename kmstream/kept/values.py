from kmstream.kept import by_name  # noqa: F401 FORWARD
from kmstream.kept import values_in as from_table  # noqa: F401 FORWARD
