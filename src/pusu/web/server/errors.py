"""The exception that becomes an HTTP error response."""

import json
from collections.abc import Mapping

from starlette.responses import Response

from pusu.translation import translate_message


class HttpError(Exception):
    """`detail` gives the cause and the location, then the remedy on a second line."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status, self.detail, self.headers = status, detail, headers

    def create_response(self, language: str = "en") -> Response:
        return Response(
            json.dumps({"detail": translate_message(self.detail, language=language)}),
            self.status,
            self.headers,
            "application/json",
        )
