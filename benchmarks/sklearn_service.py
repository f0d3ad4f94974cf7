"""pusu serve's /predict around a scikit-learn pipeline: python -m benchmarks.sklearn_service PIPELINE.pickle.

The request, response, middleware and Uvicorn settings are pusu's. Like pusu, it uses orjson and skips validation.
"""

import json
import pickle
import socket
import sys
from pathlib import Path

import orjson
from fastapi import FastAPI, Request, Response

from pusu.web.server.middleware import SecurityMiddleware
from pusu.web.server.requests import PREDICT_LIMITS, read_body
from pusu.web.server.runner import create_listener, run_server


def main() -> None:
    pipeline = pickle.loads(Path(sys.argv[1]).read_bytes())
    labels = list(map(str, pipeline.classes_))

    async def handle_predict(request: Request) -> Response:
        probabilities = pipeline.predict_proba(json.loads(await read_body(request, PREDICT_LIMITS.max_bytes))["rows"])
        results = [
            {"predicted": labels[index], "confidence": row[index], "probabilities": dict(zip(labels, row))}  # noqa: B905
            for index, row in zip(probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True)
        ]
        return Response(orjson.dumps({"results": results}), media_type="application/json")

    app = FastAPI()
    app.add_middleware(SecurityMiddleware, token=None, hosts={"localhost"}, public=())
    app.add_route("/predict", handle_predict, ["POST"])
    with create_listener(socket.AF_INET, ("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        run_server(app, listener)


if __name__ == "__main__":
    main()
