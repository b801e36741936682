from kmstream.evaluation.deployment import save  # noqa: F401 FORWARD
