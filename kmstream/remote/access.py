from kmstream.remote.http import authorization, secret, split_url  # noqa: F401 FORWARD
