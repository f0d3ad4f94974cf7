import numpy as np
import pytest
from sklearn import metrics

from pusu.data.label_sets import read_label_sets
from pusu.evaluation.multilabel import MultiLabelAccumulator
from pusu.model.policy import DecisionPolicy


class HalfThreshold:
    def select_classes(self, probabilities):
        return probabilities >= 0.5


@pytest.mark.parametrize("unseen_count", [0, 2])
def test_metrics_accumulated_in_batches_equal_scikit_learns(unseen_count):
    rng = np.random.default_rng(0)
    all_probabilities, weights = rng.beta(0.4, 1.5, (500, 8 + unseen_count)), rng.uniform(0.5, 2, 500)
    truth = rng.random(all_probabilities.shape) < all_probabilities
    probabilities, options = all_probabilities[:, :8], {"sample_weight": weights}
    accumulator = MultiLabelAccumulator(range(8), DecisionPolicy(HalfThreshold()))
    for rows in np.array_split(np.arange(500), 4):
        labels = read_label_sets([np.flatnonzero(row) for row in truth[rows]], None)
        accumulator.add_labelled_batch(labels, probabilities[rows], weights[rows])
    result, predicted = accumulator.compute_evaluation(), np.pad(probabilities >= 0.5, ((0, 0), (0, unseen_count)))

    micro = metrics.precision_recall_fscore_support(truth, predicted, average="micro", **options)[:3]
    assert (result.micro_precision, result.micro_recall, result.micro_f1) == pytest.approx(micro)
    assert (result.thresholds[50].accuracy, result.thresholds[50].coverage) == pytest.approx(micro[:2])
    assert result.macro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro", **options))
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted, **options))
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(truth[:, :8], probabilities, **options))
    hits = np.take_along_axis(truth, np.argsort(-probabilities, 1)[:, :5], 1)
    assert result.precision_at_1 == pytest.approx(np.average(hits[:, 0], weights=weights))
    assert result.recall_at_5 == pytest.approx(weights @ hits.sum(1) / (weights @ truth.sum(1)))
    assert result.ece < 0.05 and result.calibration[0].low == 0.1
    assert sum(not score.seen for score in result.classes) == unseen_count
