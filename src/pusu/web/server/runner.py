"""Resolves the address, requires a token outside loopback, and runs Uvicorn."""

import ctypes
import gc
import os
import platform
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from pusu.errors import OptionError, PusuError
from pusu.formatting import quote_value
from pusu.messages import Parameter
from pusu.web.server.app import create_app
from pusu.web.server.middleware import is_loopback
from pusu.web.server.protocol import UpgradeIgnoringProtocol
from pusu.web.server.reloader import ModelReloader

TOKEN_VARIABLE = "PUSU_TOKEN"

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def serve_model(path: Path, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the model at `path` until a signal arrives. `on_ready` receives the URL once the socket is listening."""
    family, address = _resolve_address(host, port)
    is_local, token = is_loopback(address[0]), _read_token()
    if not is_local and token is None:
        raise OptionError(
            t"serving on {quote_value(host)} needs a token, because explanations reveal words of the training data.\n"
            t"Put a long random one in the environment variable {TOKEN_VARIABLE}, or omit {Parameter('host')}."
        )
    _configure_malloc()
    reloader = ModelReloader(path)
    app = create_app(reloader, token, {"localhost", host.lower()} if is_local else None)
    with create_listener(family, address) as listener, reloader.watch_file():
        url_host = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        on_ready(f"http://{url_host}:{listener.getsockname()[1]}")
        run_server(app, listener)


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        http=UpgradeIgnoringProtocol,
        lifespan="off",
        ws="none",
        access_log=False,  # a query string may contain user data
        log_config=None,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=10,
    )
    gc.freeze()  # so that no request waits for the collector to traverse the objects created at import
    uvicorn.Server(config).run([listener])


def create_listener(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise PusuError(
            t"cannot listen on {address[0]} port {address[1]}: {cause}.\n"
            t"Choose another with {Parameter('port')} or {Parameter('host')}."
        ) from None
    # Connections inherit this. Without it, a body sent after its headers waits for the client's delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _configure_malloc() -> None:
    """By default glibc raises its mmap threshold to the size of a model's arrays, so memory grows with each reload.

    Blocks under the fixed threshold, such as a batch's buffers, are still retained for reuse.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)


def _resolve_address(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Prefers IPv4. The loopback check uses this address, since `host` could resolve to any address."""
    try:
        candidates = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise OptionError(
            t"{quote_value(host)} is not an address.\nGive {Parameter('host')} one such as 127.0.0.1."
        ) from None
    family, *_, address = min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)
    return family, address


def _read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise OptionError(t"{TOKEN_VARIABLE} contains characters that are invalid in a header.\nUse printable ASCII.")
    return token or None
