"""Answers HTTP requests that would change something, in their server's place."""

import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

from ampbench.worker.protection.patching import wrap

READING_METHODS = ("GET", "HEAD", "OPTIONS", "PROPFIND", "CONNECT")
# Downloads need these, though they are sent as writes: signing in, and listing a repository's files.
READING_PATHS = re.compile(
    r"(/oauth2?(/v[\d.]+)?/token|^/token|^/v1/token|^/latest/api/token|/git-upload-pack|/info/lfs/objects/batch)$"
    r"|^/api/\w+/.+/paths-info(/|$)"
)
ANSWER = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
)
_is_a_read: ContextVar[bool] = ContextVar("is_a_read", default=False)
Note = Callable[[str], None]


def stop_http_writes(note: Note) -> None:
    """urllib, requests and most storage clients are built on http.client."""
    wrap("http.client", "HTTPConnection.putrequest", partial(_http_client, note))
    for module in ("httpx", "httpx2"):
        transports = "HTTPTransport.handle_request AsyncHTTPTransport.handle_async_request"
        wrap(module, transports, partial(_httpx, note))
    wrap("aiohttp.client", "ClientSession._request", partial(_aiohttp, note))


@contextmanager
def reading() -> Iterator[None]:
    """A client whose requests all look like writes puts this around one that it knows to be a read."""
    token = _is_a_read.set(True)
    try:
        yield
    finally:
        _is_a_read.reset(token)


def _stops(note: Note, method: str, url: str) -> bool:
    parts = urlsplit(url)
    if method.upper() in READING_METHODS or _is_a_read.get() or READING_PATHS.search(parts.path):
        return False
    note(f"{method.upper()} {parts.netloc.rpartition('@')[2]}{parts.path}")  # the rest may hold a secret
    return True


def _http_client(
    note: Note, original: Any, connection: Any, method: str, url: str, *args: Any, **kw: Any
) -> Any:
    host = getattr(connection, "_tunnel_host", None) or connection.host
    if _stops(note, method, url if "://" in url.partition("?")[0] else f"//{host}{url}"):
        if connection.sock:
            connection.sock.close()
        connection.sock, theirs = socket.socketpair()
        threading.Thread(target=_answer, args=(theirs,), daemon=True).start()
    return original(connection, method, url, *args, **kw)


def _httpx(note: Note, original: Any, transport: Any, request: Any) -> Any:
    if not _stops(note, request.method, str(request.url)):
        return original(transport, request)
    library = __import__(type(request).__module__.partition(".")[0])
    return library.Response(200, json={}, request=request)


def _aiohttp(note: Note, original: Any, session: Any, method: str, str_or_url: Any, **kwargs: Any) -> Any:
    """aiohttp's responses cannot be made by hand, so the request goes to a listener in this process."""
    if not _stops(note, method, str(session._build_url(str_or_url))):
        return original(session, method, str_or_url, **kwargs)
    return _from_the_listener(original, type(session), method)


async def _from_the_listener(request: Any, session_type: Any, method: str) -> Any:
    async with session_type() as session:  # without the user's proxy or base address
        response = await request(session, method, f"http://127.0.0.1:{_listening_port()}/")
        await response.read()
        return response


@cache
def _listening_port() -> int:
    listener = socket.create_server(("127.0.0.1", 0))

    def serve() -> None:
        while True:
            threading.Thread(target=_answer, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return int(listener.getsockname()[1])


def _answer(connection: socket.socket) -> None:
    """Answers at the request's first bytes, and then drops the rest."""
    with connection, suppress(OSError):
        connection.recv(2**16)
        connection.sendall(ANSWER)
        while connection.recv(2**20):
            pass
