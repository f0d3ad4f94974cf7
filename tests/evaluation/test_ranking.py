import tracemalloc

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from pusu.evaluation import ranking
from pusu.evaluation.metrics import MetricsAccumulator


def evaluate_batches(truth, probabilities, weights=None, positive_index=None, batch_count=7):
    accumulator = MetricsAccumulator(range(probabilities.shape[1]), positive_index=positive_index)
    for rows in np.array_split(np.arange(len(truth)), batch_count):
        accumulator.add_batch(truth[rows], probabilities[rows], None if weights is None else weights[rows])
    return accumulator.compute_evaluation()


def generate_rows(seed, row_count, class_count):
    """Scores range from nearly constant to saturated, and odd seeds have many ties."""
    rng = np.random.default_rng(seed)
    truth = np.concatenate([np.arange(class_count), rng.geometric(0.7, row_count) % class_count])
    scores = rng.normal(size=(len(truth), class_count)) + 1.5 * np.eye(class_count)[truth]
    probabilities = softmax((scores.round() if seed % 2 else scores) * [0.05, 1, 30][seed % 3], 1)
    return truth, probabilities, rng.choice([0.3, 1, 7.5], len(truth))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize(("row_count", "max_scores", "tolerance"), [(40, 10**6, 1e-12), (20_000, 10_000, 1e-3)])
def test_ranking_metrics_equal_scikit_learns_with_weights_and_ties(
    monkeypatch, seed, class_count, row_count, max_scores, tolerance
):
    monkeypatch.setattr(ranking, "_MAX_STORED_SCORES", max_scores)
    truth, probabilities, weights = generate_rows(seed, row_count, class_count)
    for positive_index, columns in [(None, range(class_count)), (0, [0])]:
        result = evaluate_batches(truth, probabilities, weights, positive_index)
        for value, score in [
            (result.roc_auc, metrics.roc_auc_score),
            (result.average_precision, metrics.average_precision_score),
        ]:
            expected = np.mean([score(truth == c, probabilities[:, c], sample_weight=weights) for c in columns])
            assert value == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("max_scores", [10**6, 1000])
def test_each_curve_point_describes_the_rows_at_or_above_its_threshold(monkeypatch, max_scores):
    monkeypatch.setattr(ranking, "_MAX_STORED_SCORES", max_scores)
    truth, probabilities, _ = generate_rows(4, 3000, 2)
    result = evaluate_batches(truth, probabilities, positive_index=0)
    assert 100 < len(result.curve) <= 202
    assert (result.curve[-1].coverage, result.positive_rate) == (1, pytest.approx((truth == 0).mean()))
    for point in result.curve:
        selected, is_positive = probabilities[:, 0] >= point.threshold, truth == 0
        expected = is_positive[selected].mean(), selected[is_positive].mean(), selected[~is_positive].mean()
        assert (point.precision, point.recall, point.false_positive_rate) == pytest.approx(expected)


def test_lift_divides_tied_rows_between_deciles():
    scores = np.array([0.9] * 2 + [0.5] * 4 + [0.1] * 14)
    truth = np.array([1, 1, 1, 0, 0, 0] + [0] * 13 + [1])
    lift = evaluate_batches(truth, np.column_stack([1 - scores, scores]), positive_index=1).lift
    assert [decile.lift for decile in lift] == pytest.approx([5, 1.25, 1.25] + [5 / 14] * 7)
    assert (lift[0].positive_rate, lift[2].cumulative_recall) == pytest.approx((1, 0.75))


def test_intervals_cover_the_population_values():
    def draw_evaluation(seed, row_count):
        rng = np.random.default_rng(seed)
        truth = (rng.random(row_count) < 0.2).astype(int)
        scores = expit(rng.normal(1.5 * truth - 2))
        return evaluate_batches(truth, np.column_stack([1 - scores, scores]), positive_index=1, batch_count=1)

    population, samples = draw_evaluation(0, 300_000), [draw_evaluation(seed, 300) for seed in range(1, 201)]
    for name in ("accuracy", "roc_auc", "average_precision"):
        low, high = np.transpose([getattr(sample, f"{name}_interval") for sample in samples])
        assert 0.9 <= np.mean((low <= getattr(population, name)) & (getattr(population, name) <= high)) < 1


def test_rows_of_one_class_have_no_ranking_metrics():
    result = evaluate_batches(np.zeros(9, int), np.full((9, 2), 0.5), positive_index=1)
    assert (result.roc_auc, result.average_precision, result.curve, result.is_positive_rare) == (None, None, [], False)


def test_memory_does_not_grow_with_the_row_count(monkeypatch):
    monkeypatch.setattr(ranking, "_MAX_STORED_SCORES", 10_000)
    monkeypatch.setattr(ranking, "_HISTOGRAM_SIZE", 10_000)
    accumulator = MetricsAccumulator([0, 1])
    tracemalloc.start()
    for seed in range(4, 600, 6):
        accumulator.add_batch(*generate_rows(seed, 5000, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000
