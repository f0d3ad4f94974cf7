import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import pusu
from pusu.web.server.responses import PredictionSerializer
from pusu.web.server.service import PredictionService

TEXTS = ["red apple", "blue sky", "red rose", "蓝色的天"] * 5
DAYS = [f"2024-0{1 + i % 2}-{10 + i}" for i in range(20)]
COUNTS = np.array([[3, 0], [0, 2], [1, 0], [1, 4]] * 5)
CELLS = [{"1": int(a), "2": int(b)} for a, b in COUNTS]


@pytest.mark.parametrize("method", ["auto", "textbook"])
@pytest.mark.parametrize(
    ("X", "rows", "kinds"),
    [
        (TEXTS, TEXTS, None),
        ({"day": DAYS}, [{"day": day} for day in DAYS], {"day": "date"}),
        (COUNTS * 1.0, CELLS, None),
        ({"1": COUNTS[:, 0]}, CELLS, {"1": "poisson"}),
        (sparse.csr_array(COUNTS), CELLS, None),
        ({"e": COUNTS + 0.5}, [{"e": vector} for vector in (COUNTS + 0.5).tolist()], None),
    ],
    ids=["texts", "dates", "numbers", "poisson", "counts", "vectors"],
)
def test_every_kind_of_model_is_served(method, X, rows, kinds):
    model = pusu.NaiveBayes(method=method, kinds=kinds).fit(X, [1, 2] * 10)
    service = PredictionService(model.model_)
    service.warm_up()
    for endpoint in (service.predict_body, service.explain_body):
        for size in (1, 20):
            results = json.loads(bytes(endpoint(json.dumps({"rows": rows[:size]}).encode())))["results"]
            probabilities = [list(result["probabilities"].values()) for result in results]
            np.testing.assert_allclose(probabilities, model.predict_proba(X)[:size], rtol=1e-9)
            assert [result["predicted"] for result in results] == list(model.predict(X)[:size])


@pytest.mark.kernel
@pytest.mark.parametrize("classes", [["only"], [False, True], ['a,"b"\n', "朴素", "x" * 300], list(range(77))])
def test_written_probabilities_read_back_exactly(classes):
    matrix = np.random.default_rng(0).random((50, len(classes))) ** 40
    matrix[:3], matrix[-1] = [[0], [1], [5e-324]], 0.5
    for rows in (matrix[:0], matrix[:1], matrix):
        assert json.loads(bytes(PredictionSerializer(classes).serialize_predictions(rows, rows.argmax(1))))[
            "results"
        ] == [
            {
                "predicted": classes[row.argmax()],
                "confidence": row.max(),
                "probabilities": dict(zip(map(str, classes), row, strict=True)),
            }
            for row in rows
        ]


REQUESTS_AFTER_WARM_UP = """
import json, sys
from pathlib import Path
from pusu.native.jit import Kernel
from pusu.web.server.reloader import ModelReloader

reloaders = [ModelReloader(Path(path)) for path in sys.argv[1:]]
Kernel._compile = lambda kernel: sys.exit(f"{kernel.py_func.__name__} was not ready")
for reloader in reloaders:
    for text in ("refund", "Ｒefund 退款 😀", "word " * 20_000, ""):
        for row in (text, {"text": text, "message": text, "plan": "plus", "amount": "1,200.50"}):
            for size in (1, 2 if len(text) > 100 else 300):
                reloader.service.predict_body(json.dumps({"rows": [row] * size}).encode())
            reloader.service.explain_body(json.dumps({"rows": [row]}).encode())
"""


def test_no_request_waits_for_a_kernel(tickets, tmp_path):
    pusu.NaiveBayes(method="textbook").fit(TEXTS, [1, 2] * 10).save(tmp_path / "text.pusu")
    outcome = subprocess.run(
        [sys.executable, "-c", REQUESTS_AFTER_WARM_UP, tickets, tmp_path / "text.pusu"], capture_output=True
    )
    assert outcome.returncode == 0, outcome.stderr.decode()
