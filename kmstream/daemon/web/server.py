"""The HTTP server of the daemon and of `kmstream merge`: its limits, and who may use it."""

import asyncio
import base64
import functools
import hmac
import ipaddress
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kmstream.daemon.store.writer import Traffic

MAX_HEADER_BYTES = 2**16
FIRST_REQUEST_SECONDS = 10
KEEP_ALIVE_SECONDS = 75
_DRAIN_SECONDS = 10

_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d+)?")
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


class _Protocol(HttpToolsProtocol):
    """Limits how long headers may take and how large they may be, and how many connections stay.

    uvicorn alone would wait for headers and buffer them without end, before any token is checked.
    """

    _idle: "dict[_Protocol, asyncio.TimerHandle]"  # one server's, with the longest idle first
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle = self.app_state.setdefault("idle", {})
        self._expect_request(FIRST_REQUEST_SECONDS)
        if len(self.connections) > _most_connections():
            next(iter(self._idle))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._expect_request(KEEP_ALIVE_SECONDS)
        super().on_response_complete()

    def _expect_request(self, seconds: float) -> None:
        self._stop_waiting()
        self._idle[self] = self.loop.call_later(seconds, self._drop)

    def _stop_waiting(self) -> None:
        if timer := self._idle.pop(self, None):
            timer.cancel()

    def _drop(self) -> None:
        self._stop_waiting()
        self.transport.abort()  # `close` would wait for a client that does not read

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"Headers can have at most {MAX_HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self._stop_waiting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)


def _most_connections() -> int:
    """Connections get half of the descriptors, so that checkpoints and sources always find one."""
    return os.sysconf("SC_OPEN_MAX") // 2 if os.name == "posix" else 500


def bind(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket, and its URL."""
    family, shown = socket.AF_INET, host
    if ":" in host:
        family, shown = socket.AF_INET6, f"[{host}]"
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise OSError(f"listen: cannot use {shown}:{port}: {error}") from None
    return listener, f"http://{shown}:{listener.getsockname()[1]}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    options = uvicorn.Config(
        app,
        http=_Protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(options)


@contextmanager
def serving(app: ASGIApp, host: str, port: int) -> Iterator[str]:
    """Serves on a thread, and yields the URL. At the end, the requests in hand are answered."""
    server = server_for(app)
    listener, url = bind(host, port)
    thread = threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True)
    with listener:
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise OSError("the HTTP server did not start")
                time.sleep(0.005)
            yield url
        finally:
            server.should_exit = True
            thread.join()


class Guard:
    """Decides who may talk to the application.

    With a token, whoever has it may. Without one, only this machine may: the Host header must name
    loopback, or a web page could reach the daemon by pointing its own DNS name there. Either way a
    browser's request from another origin is refused, as it may carry a remembered password.
    """

    def __init__(self, app: ASGIApp, token: str | None, traffic: Traffic) -> None:
        self.app, self._traffic = app, traffic
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                present = {name for name, _ in message["headers"]}
                defaults = [(name, value) for name, value in _HEADERS if name not in present]
                message["headers"] = [*message["headers"], *defaults]
            await send(message)

        denial = self._denial(scope)
        if denial:
            self._traffic.add("refused", "http", "denied")
        await (denial or self.app)(scope, receive, send_guarded)

    def _denial(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"")
        if self._token is None and not _names_loopback(host):
            return _error(403, "without a token, the daemon answers only to localhost")
        if _is_foreign(headers, host) and not _opens_page(scope, headers):
            return _error(403, "a page on another origin may not use the daemon")
        if self._token and scope["path"] != "/healthz":
            offered = _offered_token(headers.get(b"authorization", b""))
            if not hmac.compare_digest(offered, self._token):
                denial = _error(401, "send the daemon's token: Authorization: Bearer TOKEN")
                denial.headers["www-authenticate"] = 'Basic realm="kmstream", charset="UTF-8"'
                return denial
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


@functools.lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    match = _HOST.fullmatch(host.decode("latin-1"))
    return match is not None and is_loopback(match[1] or match[2] or "")


def _is_foreign(headers: dict[bytes, bytes], host: bytes) -> bool:
    if site := headers.get(b"sec-fetch-site"):  # this holds even if a proxy has rewritten Host
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2].lower() != host.lower()


def _opens_page(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """A link from elsewhere, such as a dashboard, may lead to the live page."""
    is_page = scope["method"] == "GET" and scope["path"] == "/"
    return is_page and headers.get(b"sec-fetch-dest") == b"document"


def _offered_token(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"basic":  # a browser can ask its user for this, and any name will do
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""
