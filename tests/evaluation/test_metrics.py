import datetime
import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

from pusu.errors import DataError
from pusu.evaluation.metrics import MetricsAccumulator


def evaluate_batch(classes, truth, probabilities, weights=None):
    accumulator = MetricsAccumulator(classes)
    accumulator.add_batch(truth, probabilities, weights)
    return accumulator.compute_evaluation()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 7, 300])
def test_metrics_accumulated_in_batches_equal_scikit_learns(classes, weighted):
    rng = np.random.default_rng(classes)
    probabilities = rng.dirichlet(np.full(classes, 0.2), 700)
    predicted = probabilities.argmax(axis=1)
    truth = np.where(rng.random(700) < 0.6, predicted, rng.integers(classes, size=700))
    weights = rng.uniform(0.1, 3, 700) if weighted else None
    accumulator = MetricsAccumulator(np.arange(classes))
    for rows in np.split(np.arange(700), [0, 1, 300]):
        accumulator.add_batch(truth[rows], probabilities[rows], weights[rows] if weighted else None)
    result = accumulator.compute_evaluation()

    options = {"sample_weight": weights}
    assert result.rows == 700
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted, **options))
    assert result.macro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro", **options))
    assert result.log_loss == pytest.approx(metrics.log_loss(truth, probabilities, labels=range(classes), **options))
    np.testing.assert_allclose(
        np.transpose([(c.precision, c.recall, c.f1, c.support) for c in result.classes]),
        metrics.precision_recall_fscore_support(truth, predicted, average=None, zero_division=0, **options),
    )
    confusion = np.zeros((classes, classes))
    for cell in result.confusion:
        confusion[cell.truth, cell.predicted] = cell.rows
    np.testing.assert_allclose(confusion, metrics.confusion_matrix(truth, predicted, labels=range(classes), **options))


def test_calibration_and_thresholds_match_a_worked_example():
    confidences = np.array([0.55, 0.57, 0.7, 0.9, 1.0])
    result = evaluate_batch("ab", [0, 1, 0, 1, 0], np.column_stack([confidences, 1 - confidences]))
    assert [(b.low, b.rows, b.accuracy) for b in result.calibration] == [
        (0.5, 2, 0.5),
        (0.7, 1, 1),
        (0.9, 2, 0.5),
    ]
    assert result.ece == pytest.approx((2 * 0.06 + 0.3 + 2 * 0.45) / 5)
    by_confidence = {t.confidence: (t.coverage, t.accuracy) for t in result.thresholds}
    assert len(by_confidence) == 100
    assert [by_confidence[c] for c in (0, 0.57, 0.58, 0.99)] == [(1, 0.6), (0.8, 0.5), (0.6, 2 / 3), (0.2, 1)]
    assert (result.baseline, result.baseline_label) == (0.6, "a")


def test_a_threshold_that_no_row_reaches_has_no_accuracy():
    last = evaluate_batch("ab", [0], [[0.6, 0.4]]).thresholds[-1]
    assert (last.coverage, last.accuracy) == (0, None)


def test_an_unseen_label_is_an_error_with_a_finite_loss():
    accumulator = MetricsAccumulator(["a", "b"])
    accumulator.add_batch(
        [
            0,
            accumulator.register_unseen_label("z"),
            accumulator.register_unseen_label("y"),
            accumulator.register_unseen_label("z"),
        ],
        [[1.0, 0.0]] * 4,
    )
    result = accumulator.compute_evaluation()
    assert result.accuracy == 0.25
    assert result.log_loss == pytest.approx(0.75 * -np.log(np.finfo(float).eps))
    assert [(c.label, c.support, c.recall, c.seen) for c in result.classes] == [
        ("a", 1, 1, True),
        ("z", 2, 0, False),
        ("y", 1, 0, False),
    ]


def test_weight_0_omits_a_row_and_weight_2_repeats_it():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.1, 0.1, 0.8]])
    weighted = evaluate_batch("abc", [0, 0, 2], probabilities, [2, 1, 0]).to_json()
    repeated = evaluate_batch("abc", [0, 0, 0], probabilities[[0, 0, 1]]).to_json()
    assert weighted == {**repeated, "rows": 2}


@pytest.mark.parametrize(
    ("classes", "first"),
    [
        (np.array(["退款", "b"]), "退款"),
        (np.array([3, 4]), 3),
        ([datetime.date(2020, 1, 2), 0], "2020-01-02"),
    ],
)
def test_labels_are_converted_to_json_types(classes, first):
    result = evaluate_batch(classes, [0, 1], np.array([[1, 0], [1, 0]], dtype=np.float32))
    document = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert document["confusion"][0] == {"truth": first, "predicted": first, "rows": 1}
    assert document["accuracy"] == 0.5


def test_ten_thousand_classes_need_no_square_matrix():
    probabilities = np.eye(50, 10_000)
    tracemalloc.start()
    result = evaluate_batch(range(10_000), np.arange(50), probabilities)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.accuracy, len(result.confusion)) == (1, 50)
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("truth", "weights", "message"),
    [
        ([2], None, "out of range"),
        ([-1], None, "out of range"),
        ([0, 1], None, "shapes"),
        ([0], [-1], "negative"),
        ([0], [np.nan], "missing"),
        ([0], [0], "no labelled rows"),
    ],
)
def test_invalid_batches_are_rejected(truth, weights, message):
    with pytest.raises(DataError, match=message):
        evaluate_batch("ab", truth, [[0.5, 0.5]], weights)
