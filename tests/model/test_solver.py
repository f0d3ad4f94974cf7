import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from pusu.features.base import WeightPrior
from pusu.model.link import SoftmaxLink
from pusu.model.solver import minimize_loss


def create_problem(n_views, n_rows, n_classes, offsets=True, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n_rows)
    shared = rng.normal(size=(n_rows, n_classes))
    views = rng.normal(size=(n_views, n_rows, n_classes)) + shared
    views[:, np.arange(n_rows), labels] += rng.uniform(-0.3, 1, size=(n_views, 1))
    size = n_views + offsets * n_classes
    bounded = np.arange(size) < n_views - 1
    return {
        "views": views.astype(np.float32),
        "labels": labels,
        "weights": rng.uniform(0.5, 2, n_rows),
        "base_scores": np.log(rng.dirichlet(np.full(n_classes, 5))),
        "start": np.full(size, 0.1),
        "mean": np.full(size, 0.05),
        "precision": np.eye(size) + 0.1,
        "lower_bounds": np.where(bounded, 0, -np.inf),
        "offsets": offsets,
        "l1": 0.5 * bounded,
    }


def solve_problem(problem, **options):
    loss = SoftmaxLink().create_loss(
        *(problem[key] for key in ("views", "labels", "weights", "base_scores", "offsets"))
    )
    prior = WeightPrior(*(problem[key] for key in WeightPrior._fields))
    return minimize_loss(loss, prior, problem["start"], **options)


def compute_scores(x, problem):
    n_views = len(problem["views"])
    scores = problem["base_scores"] + np.tensordot(x[:n_views], problem["views"], 1)
    return scores + x[n_views:] if problem["offsets"] else scores


def compute_objective(x, problem):
    logs = log_softmax(compute_scores(x, problem), axis=1)
    label_indices = np.arange(len(logs)), problem["labels"]
    residual = np.exp(logs)
    residual[label_indices] -= 1
    residual *= problem["weights"][:, None]
    gradient = np.concatenate([np.tensordot(problem["views"], residual, 2), residual.sum(axis=0)])[: len(x)]
    prior_gradient = problem["precision"] @ (x - problem["mean"])
    value = -problem["weights"] @ logs[label_indices] + 0.5 * (x - problem["mean"]) @ prior_gradient + problem["l1"] @ x
    return value, gradient + prior_gradient + problem["l1"]


def find_minimum(problem):
    bounds = [(low, None) for low in problem["lower_bounds"]]
    return minimize(compute_objective, np.zeros(len(bounds)), args=(problem,), jac=True, bounds=bounds).fun


@pytest.mark.parametrize("offsets", [True, False])
@pytest.mark.parametrize("shape", [(6, 300, 2), (12, 400, 5), (3, 5, 3), (20, 20_000, 2), (24, 6000, 30)])
def test_reaches_the_minimum_that_scipy_finds(shape, offsets):
    problem = create_problem(*shape, offsets)
    solution = solve_problem(problem)
    assert (solution.parameters >= problem["lower_bounds"]).all()
    assert compute_objective(solution.parameters, problem)[0] < find_minimum(problem) + 1e-4 * problem["weights"].sum()
    np.testing.assert_allclose(solution.scores, compute_scores(solution.parameters, problem), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_information_is_the_hessian_of_the_loss(n_classes):
    problem = create_problem(5, 300, n_classes)
    x, information, _ = solve_problem(problem, tolerance=1e-9)
    finite_differences = [
        (compute_objective(x + h, problem)[1] - compute_objective(x - h, problem)[1]) / 2e-4
        for h in 1e-4 * np.eye(len(x))
    ]
    np.testing.assert_allclose(information + problem["precision"], finite_differences, rtol=0.01, atol=0.05)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_recovers_from_a_saturated_start_with_copied_and_empty_views(scale):
    problem = create_problem(8, 500, 3)
    problem["views"][1:4] = problem["views"][0]
    problem["views"][4] = 0
    minimum = find_minimum(problem)
    problem["views"] *= scale
    problem["start"][:8] = 5
    assert compute_objective(solve_problem(problem).parameters, problem)[0] < minimum + 0.5


def test_an_excluded_class_stays_excluded_and_its_rows_are_skipped():
    problem = create_problem(4, 200, 3)
    problem["base_scores"][2] = -np.inf
    solution = solve_problem(problem)
    kept = problem["labels"] != 2
    remaining_rows = {
        "views": problem["views"][:, kept],
        "labels": problem["labels"][kept],
        "weights": problem["weights"][kept],
    }
    assert np.isneginf(solution.scores[:, 2]).all()
    np.testing.assert_allclose(solution.parameters, solve_problem(problem | remaining_rows).parameters, atol=0.01)


@pytest.mark.parametrize("shape", [(3, 0, 2), (3, 10, 1)])
def test_with_nothing_to_learn_the_penalty_decides(shape):
    problem = create_problem(*shape)
    problem["l1"] = 0 * problem["l1"]
    np.testing.assert_allclose(solve_problem(problem).parameters, problem["mean"], atol=1e-4)


def test_offsets_alone_match_the_class_frequencies():
    problem = create_problem(0, 300, 3)
    problem["precision"] = 1e-6 * np.eye(3)
    probabilities = np.exp(log_softmax(solve_problem(problem).scores[0]))
    np.testing.assert_allclose(
        probabilities, np.bincount(problem["labels"], problem["weights"]) / problem["weights"].sum(), atol=1e-3
    )
