from kmstream.survival.area import ALPHA  # noqa: F401 FORWARD
