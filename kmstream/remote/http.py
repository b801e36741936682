"""Addresses, secrets and the one HTTP client. Every request follows the same rules:

- It goes to the address given, through no proxy and after no redirect, so a secret stays there.
- One deadline covers the whole exchange, however slowly the answer trickles in.
- An answer has a largest size, counted after decompression.
"""

import base64
import functools
import os
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urlsplit

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError


def split_url(url: str, *schemes: str) -> SplitResult:
    """No error quotes the URL, since someone may have put a password in it."""
    if "@" in url:
        raise ValueError("url: a secret comes from the environment or a file, not from the URL")
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query:
            return parts
    except ValueError:
        pass
    expected = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
    raise ValueError(f"url: expected {expected}")


def secret(variable: str, file: Path | None = None) -> str | None:
    """Reads a secret from the file if there is one, or else from the environment."""
    text = (file.read_text("utf-8-sig", "replace") if file else os.getenv(variable, "")).strip()
    if not text.isprintable() or (file and not text):
        raise ValueError(f"{file or variable} must hold a secret, on one line")
    return text or None


def authorization(password: str | None, username: str | None = None) -> dict[str, str]:
    """The header for a password. With no user name, it is a bearer token."""
    if password and username:
        login = base64.b64encode(f"{username}:{password}".encode()).decode()
        return {"Authorization": f"Basic {login}"}
    return {"Authorization": f"Bearer {password}"} if password else {}


class TooLarge(ValueError):
    """An answer is over its largest size."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


@dataclass
class Endpoint:
    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    seconds: float = 60
    max_bytes: int = 64 * 2**20
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        self._parts = split_url(self.url, "http", "https")
        self._tls = _tls_context(self.ca_file) if self._parts.scheme == "https" else None

    def request(self, path: str = "", body: bytes | None = None, *, began: float = 0) -> Reply:
        """Sends a GET, or a POST if there is a body, to the URL with `path` added.

        Requests share a deadline if `began` is the `time.monotonic()` at which the first began.
        OSError means that no answer came, and ValueError that it broke the rules.
        """
        deadline = (began or time.monotonic()) + self.seconds
        try:
            with closing(self._connection()) as connection:
                connection.connect()
                # A socket's own timeout starts anew with each byte, so a timer keeps the deadline.
                timer = threading.Timer(deadline - time.monotonic(), _cut, [connection.sock])
                timer.daemon = True
                timer.start()
                try:
                    return self._exchange(connection, path, body)
                finally:
                    timer.cancel()
        except (HTTPError, HTTPException) as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            raise ConnectionError("its answer is not HTTP, or is cut short") from None
        finally:
            if time.monotonic() >= deadline:  # A body that the timer cut may look whole.
                raise TimeoutError(f"no whole answer within {self.seconds:g} s") from None

    def _connection(self) -> HTTPConnection:
        host, port = str(self._parts.hostname), self._parts.port
        if self._tls:
            return HTTPSConnection(host, port or 443, timeout=self.seconds, ssl_context=self._tls)
        return HTTPConnection(host, port or 80, timeout=self.seconds)

    def _exchange(self, connection: HTTPConnection, path: str, body: bytes | None) -> Reply:
        target = quote(self._parts.path, safe="/%").rstrip("/") + path
        headers = {name: text.encode().decode("latin-1") for name, text in self.headers.items()}
        method = "GET" if body is None else "POST"
        connection.request(method, target, body, headers, preload_content=False)
        with connection.getresponse() as response:
            if 300 <= (code := response.status) < 400:
                raise ValueError(f"HTTP {code}: redirects are not followed, so give the final URL")
            data = bytearray()
            # urllib3 does not decompress a chunked answer unless it is asked to.
            for piece in response.stream(decode_content=True):
                data += piece
                if len(data) > self.max_bytes:
                    raise TooLarge(f"an answer can have at most {self.max_bytes / 2**20:g} MiB")
            return Reply(code, response.headers, bytes(data))


@functools.cache
def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
