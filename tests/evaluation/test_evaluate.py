import pusu
from pusu.data.dataset import Dataset
from pusu.evaluation.evaluate import evaluate_model
from pusu.evaluation.misclassifications import MisclassificationCollector
from pusu.model import model as model_module


def test_misclassifications_are_ranked_deduplicated_and_numbered_across_batches(monkeypatch):
    model = pusu.NaiveBayes("textbook").fit(["good", "bad"], ["yes", "no"]).model_
    texts = ["good", "bad", "good", "bad bad bad", "bad", "good good", "bad"]
    labels = ["yes", "yes", None, "yes", "yes", "unseen", "no"]
    monkeypatch.setattr(model_module, "MAX_SCORE_COUNT", 4)
    collector = MisclassificationCollector(model, 10)
    result = evaluate_model(model, Dataset.from_memory(texts, labels), n_jobs=2, observer=collector)
    assert (result.rows, result.accuracy) == (6, 2 / 6)
    assert [(row.row, row.label) for row in collector.list_misclassifications()] == [
        (4, "yes"),
        (6, "unseen"),
        (2, "yes"),
    ]
