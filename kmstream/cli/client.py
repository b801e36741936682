"""Requests to a running daemon. It imports none of the daemon, so that `label` starts quickly."""

import http.client
import json
import os
import urllib.error
import urllib.request
from typing import Any


def ask(url: str, path: str, body: bytes | None = None) -> Any:
    """The JSON at /v1/`path`. OSError means no answer, and ValueError a refusal."""
    if "@" in url:
        raise ValueError("--url cannot hold a password; put the token in KMSTREAM_TOKEN")
    base = url if url.startswith(("http://", "https://")) else f"http://{url}"
    request = urllib.request.Request(f"{base.rstrip('/')}/v1/{path}", body)
    if token := os.environ.get("KMSTREAM_TOKEN", "").strip():
        if not token.isprintable():
            raise ValueError("KMSTREAM_TOKEN must be one line of text")
        request.add_unredirected_header(
            "Authorization", f"Bearer {token.encode().decode('latin-1')}"
        )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        try:
            with direct.open(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                message = json.load(error)["error"].removeprefix("line 1: ")
            if error.code == 401:
                message = "the daemon needs its token; set KMSTREAM_TOKEN"
    except OSError as error:
        raise OSError(
            f"cannot reach a daemon at {url}: {getattr(error, 'reason', error)}"
        ) from None
    except (ValueError, LookupError, TypeError, http.client.HTTPException):
        message = f"{url} does not answer as a kmstream daemon"
    raise ValueError(message)
