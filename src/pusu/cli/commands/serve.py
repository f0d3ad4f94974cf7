"""pusu serve."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from pusu.cli import options
from pusu.cli.stderr import print_notice
from pusu.cli.stdout import print_json, print_line
from pusu.messages import Message
from pusu.native.deferral import defer_compilation
lazy from pusu.web.server.runner import serve_model


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "error" if record.levelno >= logging.ERROR else "warning" if record.levelno > logging.INFO else "note"
        print_notice(record.msg if isinstance(record.msg, Message) else record.getMessage().rstrip(), level)


def run_serve(
    model_path: options.ModelPath,
    host: Annotated[
        str, Option("--host", metavar="ADDRESS", help="Any but loopback needs a bearer token in PUSU_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 selects a free port.")] = 8000,
    as_json: options.Json = False,
) -> None:
    """Serve predictions over HTTP, with a page to try the model on.

    The model is reloaded when its file is replaced.

    \b
      pusu serve model.pusu
      curl localhost:8000/predict -d '{"rows": ["Where is my order?"]}'
    """
    for name, level in (("pusu.web", logging.INFO), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.addHandler(_NoticeHandler())

    def print_url(url: str) -> None:
        if as_json:
            print_json({"url": url})
        else:
            print_line(t"Serving {model_path:bold} at {url:bold} until Ctrl+C.")

    with defer_compilation(False):  # no request should wait for the compiler
        serve_model(Path(model_path), host, port, print_url)
