"""An HTTP/1.1 protocol for Uvicorn that ignores the Upgrade header, as RFC 9110 section 7.8 allows.

Java's HTTP client sends `Upgrade: h2c` by default, and httptools does not parse the body of such a request.
"""

from collections.abc import Callable
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _UpgradeParser(httptools.HttpRequestParser):
    """Where parsing stops for an upgrade, `replay_request` receives the remaining data, and says if it handled it."""

    replay_request: Callable[[bytes], bool]

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if not self.replay_request(data[upgrade.args[0] :]):
                raise


class UpgradeIgnoringProtocol(HttpToolsProtocol):
    """An upgrade request is parsed again by a new parser, without that header."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reset_parser()

    def _reset_parser(self) -> None:
        self._pending_head: bytes | None = None
        self.parser = parser = _UpgradeParser(self)
        parser.replay_request = self._replay_request
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as the base class configures its parser

    def _replay_request(self, remaining_data: bytes) -> bool:
        if (head := self._pending_head) is None:
            return False
        self._reset_parser()
        self.data_received(head + remaining_data)
        return True

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade() or (method := self.parser.get_method()) == b"CONNECT":
            return super().on_headers_complete()
        request_line = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self._pending_head = b"\r\n".join([request_line, *headers, b"\r\n"])

    def on_message_complete(self) -> None:
        if self._pending_head is None:
            super().on_message_complete()
