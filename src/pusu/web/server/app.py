"""The routes of the HTTP service."""

from asyncio import wrap_future
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files

from fastapi import FastAPI, Request, Response

from pusu.web.server.languages import get_requested_language, read_translations, translate_document
from pusu.web.server.middleware import SecurityMiddleware
from pusu.web.server.openapi import build_document
from pusu.web.server.query import EXPLAIN_PARAMETERS, parse_query
from pusu.web.server.reloader import ModelReloader
from pusu.web.server.requests import EXPLAIN_LIMITS, PREDICT_LIMITS, read_body
from pusu.web.server.responses import encode_json

_JSON = "application/json"
# Route -> the resource in pusu.web, and its media type.
_STATIC_FILES = {
    "/": ("server/static/page.html", "text/html"),
    **{
        f"/{name}.js": (f"server/static/{name}.js", "text/javascript")
        for name in ("page", "form", "result", "elements", "translation")
    },
    "/page.css": ("server/static/page.css", "text/css"),
    "/icon.svg": ("server/static/icon.svg", "image/svg+xml"),
    "/base.css": ("static/base.css", "text/css"),
}


def create_app(reloader: ModelReloader, token: str | None, hosts: Collection[str] | None) -> FastAPI:
    """`token` and `hosts` configure `SecurityMiddleware`. Static files contain no model data, so they need no token."""
    # FastAPI's documentation pages load scripts from other hosts.
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.add_middleware(SecurityMiddleware, token=token, hosts=hosts, public={*_STATIC_FILES, "/zh.json", "/health"})
    # Few threads, because each batch in progress uses memory and competes with the event loop for the GIL.
    predict_pool, explain_pool = ThreadPoolExecutor(2, "pusu-predict"), ThreadPoolExecutor(1, "pusu-explain")

    async def predict_rows(request: Request) -> Response:
        body = await read_body(request, PREDICT_LIMITS.max_bytes)
        service = reloader.service
        if request.scope["query_string"] and (options := parse_query(request.query_params.multi_items())):
            content = await wrap_future(predict_pool.submit(service.predict_with_options, body, options))
        elif (inline_content := service.predict_inline(body)) is not None:
            content = inline_content
        else:
            content = await wrap_future(predict_pool.submit(service.predict_body, body))
        return Response(content, media_type=_JSON)

    async def explain_rows(request: Request) -> Response:
        body = await read_body(request, EXPLAIN_LIMITS.max_bytes)
        service, options = reloader.service, parse_query(request.query_params.multi_items(), EXPLAIN_PARAMETERS)
        explain = (
            partial(service.explain_partial_rows, language=get_requested_language(request.scope))
            if options.get("partial")
            else service.explain_body
        )
        return Response(await wrap_future(explain_pool.submit(explain, body)), media_type=_JSON)

    async def get_model(_: Request) -> Response:
        return Response(reloader.service.description, media_type=_JSON)

    async def get_drift(request: Request) -> Response:
        drift = await wrap_future(explain_pool.submit(reloader.service.recent_rows.describe_drift))
        return Response(encode_json(translate_document(drift, get_requested_language(request.scope))), media_type=_JSON)

    async def get_translations(_: Request) -> Response:
        return Response(encode_json(await wrap_future(explain_pool.submit(read_translations, "zh"))), media_type=_JSON)

    async def get_health(_: Request) -> Response:
        return Response(encode_json({"status": "ok", "stale": reloader.is_stale}), media_type=_JSON)

    async def get_openapi_document(_: Request) -> Response:
        return Response(encode_json(build_document(reloader.service, token is not None)), media_type=_JSON)

    # Untyped routes: the columns depend on the current model, so no static type can validate a row.
    app.add_route("/predict", predict_rows, ["POST"])
    app.add_route("/explain", explain_rows, ["POST"])
    app.add_route("/model", get_model)
    app.add_route("/drift", get_drift)
    app.add_route("/zh.json", get_translations)
    app.add_route("/health", get_health)
    app.add_route("/openapi.json", get_openapi_document)
    for path, (resource, media_type) in _STATIC_FILES.items():
        app.add_route(path, _create_static_handler(resource, media_type))
    return app


def _create_static_handler(resource: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = files("pusu.web").joinpath(resource).read_bytes()

    async def get_file(_: Request) -> Response:
        return Response(content, media_type=media_type)

    return get_file
