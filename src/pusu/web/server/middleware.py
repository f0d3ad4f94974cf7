"""Access control and security headers. Raw ASGI, since this runs on every request."""

import hashlib
import hmac
import ipaddress
import logging
import re
import traceback
from collections.abc import Collection, MutableMapping
from functools import lru_cache
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from pusu.messages import Message
from pusu.web.server.errors import HttpError
from pusu.web.server.languages import get_requested_language

logger = logging.getLogger(__name__)

_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::[0-9]+)?")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


class SecurityMiddleware:
    """`hosts` are the names that the `Host` header may contain, besides loopback addresses; None allows any.

    This stops DNS rebinding: another site can resolve its name to 127.0.0.1, but the header still carries that name.
    The paths in `public` need no `token`.
    """

    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str] | None, public: Collection[str]) -> None:
        self.app, self.allowed_hosts, self.public_paths = app, hosts, public
        self._token_digest = None if token is None else hashlib.sha256(token.encode()).digest()
        self._is_allowed_host = lru_cache(16)(self._match_host)

    def _match_host(self, header: bytes) -> bool:
        if self.allowed_hosts is None:
            return True
        host = _HOST_PATTERN.fullmatch(header.decode("latin-1").lower())
        return host is not None and (host[2] in self.allowed_hosts or is_loopback(host[1] or host[2]))

    def _authorize_request(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if not self._is_allowed_host(headers.get(b"host", b"")):
            raise HttpError(403, "The Host header does not name this machine.\nAsk for localhost or 127.0.0.1.")
        if scope["path"] in self.public_paths:
            return
        if headers.get(b"sec-fetch-site") == b"cross-site":
            raise HttpError(403, "A page on another site sent this request.\nCall the service from that site's server.")
        if self._token_digest is not None:
            scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
            # Digests have a fixed length, so the comparison time does not leak the token's length.
            is_valid = hmac.compare_digest(hashlib.sha256(credentials.strip()).digest(), self._token_digest)
            if not is_valid or scheme.lower() != b"bearer":
                detail = Message("The token is missing or wrong.\nSend the header Authorization: Bearer TOKEN.")
                raise HttpError(401, detail, {"www-authenticate": "Bearer"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: MutableMapping[str, Any]) -> None:
            if "status" in message:
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            self._authorize_request(scope)
            await self.app(scope, receive, send_with_headers)
        except HttpError as error:
            await error.create_response(get_requested_language(scope))(scope, receive, send_with_headers)
        except Exception as error:
            # The exception's message may quote the request, so only its type and traceback are logged.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("A request failed with %s, at:\n%s", type(error).__name__, frames)
            server_error = HttpError(500, Message("pusu failed on this request.\nThe server's log says where."))
            await server_error.create_response(get_requested_language(scope))(scope, receive, send_with_headers)
