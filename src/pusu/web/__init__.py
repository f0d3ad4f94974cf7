"""The report and the HTTP service. They present what the library computes, and require the `web` extra."""

from importlib.util import find_spec

from pusu.errors import MissingExtraError
from pusu.messages import Message

if not all(map(find_spec, ("fastapi", "httptools", "jinja2", "orjson", "pygal", "uvicorn"))):
    raise MissingExtraError(Message("A report or a server"), "web")
