from kmstream.detectors.banks import Route  # noqa: F401 FORWARD
