from kmstream.daemon.intake.events import STATUS, Refusal  # noqa: F401 FORWARD
