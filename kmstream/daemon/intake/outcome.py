from kmstream.daemon.intake.delivery import Outcome  # noqa: F401 FORWARD
