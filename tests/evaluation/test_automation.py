import numpy as np
import pytest

from pusu.evaluation.automation import AutomationAccumulator


@pytest.mark.parametrize("seed", range(5))
def test_each_point_is_the_lowest_threshold_that_reaches_its_target(seed):
    random = np.random.default_rng(seed)
    confidences, predicted, weights = (
        random.uniform(0.4, 1, 3000),
        random.integers(0, 3, 3000),
        random.uniform(1, 3, 3000),
    )
    is_correct = random.random(3000) < confidences * 0.98
    expected, accumulator = np.where(is_correct, predicted, -1), AutomationAccumulator("abc")
    for rows in (slice(700), slice(700, None)):
        accumulator.add_rows(expected[rows], predicted[rows], confidences[rows], weights[rows])
    *points, unreachable = accumulator.iterate_operating_points([0.5, 0.9, 1.01])
    assert (points[0].threshold, points[0].coverage, unreachable) == (0, 1, None)

    def compute_accuracy(mask):
        return np.average(is_correct[mask], weights=weights[mask])

    point = points[1]
    assert point.threshold == next(t / 100 for t in range(100) if compute_accuracy(confidences >= t / 100) >= 0.9)
    is_answered = confidences >= point.threshold
    assert point.coverage == pytest.approx(np.average(is_answered, weights=weights))
    for index, label in enumerate("abc"):
        mask = is_answered & (predicted == index)
        assert point.classes[label] == pytest.approx((weights[mask].sum(), compute_accuracy(mask)))
