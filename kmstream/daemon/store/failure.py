from kmstream.daemon.store.folder import DaemonError, ReplayError  # noqa: F401 FORWARD
