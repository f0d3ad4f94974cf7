import json

import pyarrow as pa
import pytest

import pusu
from pusu.data.dataset import Dataset
from pusu.evaluation.evaluate import evaluate_model
from pusu.io.writers.json import format_json_lines
from pusu.model import model as model_module
from pusu.model.predictions import PredictOptions, Predictor, predict_batches

TEXTS = ["b b", "", "a"]


def predict_texts(classes, kept=None, **options):
    """The probabilities of the first class are 0.2, 0.5 and 2/3."""
    model = pusu.NaiveBayes("textbook").fit(["a", "b"], classes).model_
    predictor = Predictor(model, PredictOptions(**options))
    [batch] = model.map_batches(Dataset.from_memory(TEXTS), lambda batch, _: batch, 1)
    return predictor, predictor.predict_batch(batch, kept)


@pytest.mark.parametrize("classes", [['"a"', "b"], [-1, 1], [False, True], [0.5, 1.5]])
def test_json_lines_hold_the_label_and_every_probability(classes):
    predictor, results = predict_texts(classes, proba=True, min_confidence=0.6, min_typicality=0)
    lines = [json.loads(line) for line in format_json_lines(predictor.nest_probabilities(results)).splitlines()]
    assert [line["probabilities"] for line in lines] == [
        pytest.approx(dict(zip(map(str, classes), (p, 1 - p), strict=True))) for p in (0.2, 0.5, 2 / 3)
    ]
    assert [line["confidence"] for line in lines] == pytest.approx([0.8, 0.5, 2 / 3])
    assert [line["predicted"] for line in lines] == [classes[1], None, classes[0]]
    assert [line["suggested"] for line in lines] == [None, classes[0], None]


def test_a_cost_changes_the_answer_but_not_the_ranking():
    results = predict_texts(["no", "yes"], cost={"yes": 3}, top=5)[1].to_pydict()
    assert list(results) == ["predicted", "confidence", "label_1", "probability_1", "label_2", "probability_2"]
    assert (results["predicted"], results["label_1"]) == (["yes"] * 3, ["yes", "no", "no"])
    assert results["confidence"] == pytest.approx([0.8, 0.5, 1 / 3])
    assert results["probability_2"] == pytest.approx([0.2, 0.5, 1 / 3])


def test_no_two_columns_share_a_name():
    kept = pa.record_batch({name: [1, 2, 3] for name in ("confidence", "p_1", "probabilities", "id")})
    names = predict_texts([1, 2], kept, proba=True)[1].schema.names
    assert names == ["confidence (2)", "p_1 (2)", "probabilities (2)", "id", "predicted", "confidence", "p_1", "p_2"]


def test_no_rows_still_give_the_columns():
    model = pusu.NaiveBayes().fit(["good", "bad"], ["yes", "no"]).model_
    [batch] = predict_batches(model, Dataset.from_memory([]), proba=True, reasons=1)
    assert (batch.num_rows, batch.schema.names) == (0, ["predicted", "confidence", "reason_1", "p_no", "p_yes"])


def test_results_do_not_depend_on_the_batches(monkeypatch):
    model = pusu.NaiveBayes().fit(["good", "bad"], ["yes", "no"]).model_
    texts, labels = ["good", "bad", "bad", "good", "good", "bad"] * 5, ["yes", "no", "", None, "new", "yes"] * 5
    monkeypatch.setattr(model_module, "MAX_SCORE_COUNT", 4)
    batches = list(predict_batches(model, Dataset.from_memory(texts), n_jobs=2))
    assert len(batches) == 15
    assert pa.Table.from_batches(batches)["predicted"].to_pylist() == ["yes" if t == "good" else "no" for t in texts]
    dataset = Dataset.from_memory(texts, labels)
    result = evaluate_model(model, dataset, n_jobs=2)
    assert (result.rows, result.accuracy, dataset.missing_label_count) == (20, 0.5, 10)
