from kmstream.showcase import LABELLED, SENSORS, feed, steps  # noqa: F401 FORWARD
