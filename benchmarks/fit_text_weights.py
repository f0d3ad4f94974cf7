"""Fit the default stacking weights of text and count matrices: python -m benchmarks.fit_text_weights DIRECTORY.

Each Parquet file has the columns `text`, `label` and `split`; only its training rows are read. A problem is one
dataset at one sample size. The weights minimize the log loss of rows outside the sample, averaged over the problems,
with the class frequencies as the prior and no class offsets.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.peers import TOKEN_PATTERN
from benchmarks.results import format_table
from pusu import NaiveBayes
from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.features.discrete.stacked_count_matrix import StackedCountMatrixFeature
from pusu.features.discrete.stacked_text import StackedTextFeature
from pusu.model.model import Model

SAMPLE_SIZES = (10, 30, 100, 300, 1_000, 3_000, 10_000)
DEFAULT_WEIGHTS = {
    "text": StackedTextFeature.default_weights,
    "count matrix": StackedCountMatrixFeature.default_weights,
}

_MAX_SCORED_ROWS = 1_000
_L2_PENALTY = 1e-4  # the views are strongly correlated, so the loss alone is nearly flat in some directions


class Problem(NamedTuple):
    views: np.ndarray  # views × rows × classes
    class_indices: np.ndarray
    log_priors: np.ndarray

    def compute_log_probabilities(self, weights: np.ndarray) -> np.ndarray:
        return log_softmax(self.log_priors + np.tensordot(weights, self.views, 1), axis=1)


def iterate_samples(directory: Path, sizes: Sequence[int], seed: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Random samples of each dataset's training rows, each with other training rows that have one of its labels.

    Duplicate texts are dropped, as they would leak their labels.
    """
    for path in sorted(directory.glob("*.parquet")):
        rows = pd.read_parquet(path, columns=["text", "label"], filters=[("split", "==", "train")])
        rows = rows.dropna().drop_duplicates("text").sample(frac=1, random_state=seed)
        scored_count = min(_MAX_SCORED_ROWS, len(rows) // 5)
        held_out, rows = rows[:scored_count], rows[scored_count:]
        for size in sorted({min(size, len(rows)) for size in sizes}):
            if rows["label"][:size].nunique() > 1:
                yield rows[:size], held_out[held_out["label"].isin(rows["label"][:size])]


def create_problem(model: Model, inputs: Any, labels: list[Any], view_count: int) -> Problem:
    """The first `view_count` views of rows that `model` has not learned."""
    tasks, (feature,) = Dataset.from_memory(inputs, labels).iterate_tasks(model.schema), model.features
    batch, class_counts = FeatureBatch.join([task.encode_batch() for task in tasks]), model.class_counts
    class_indices = model.target.encode_labels(batch)
    views = feature.compute_views(batch, class_indices, np.zeros(batch.size), class_counts)
    return Problem(views[:view_count].astype(float), class_indices, np.log(class_counts / class_counts.sum()))


def collect_problems(directory: Path, sizes: Sequence[int] = SAMPLE_SIZES, seed: int = 0) -> dict[str, list[Problem]]:
    """The problems of each input type in DEFAULT_WEIGHTS."""
    problems: dict[str, list[Problem]] = {name: [] for name in DEFAULT_WEIGHTS}
    for rows, held_out in iterate_samples(directory, sizes, seed):
        vectorizer = CountVectorizer(token_pattern=TOKEN_PATTERN).fit(rows["text"])
        for name, convert_texts in (("text", list), ("count matrix", vectorizer.transform)):
            model = NaiveBayes().fit(convert_texts(rows["text"]), rows["label"].tolist()).model_
            inputs, labels = convert_texts(held_out["text"]), held_out["label"].tolist()
            problems[name].append(create_problem(model, inputs, labels, len(DEFAULT_WEIGHTS[name])))
    return problems


def compute_loss(weights: np.ndarray, problems: Sequence[Problem]) -> tuple[float, np.ndarray]:
    """The mean of the problems' log losses, and its gradient."""
    loss, gradient = 0.0, np.zeros(len(weights))
    for problem in problems:
        log_probabilities = problem.compute_log_probabilities(weights)
        true_classes = np.arange(len(log_probabilities)), problem.class_indices
        residuals = np.exp(log_probabilities)
        residuals[true_classes] -= 1
        loss -= log_probabilities[true_classes].mean()
        gradient += np.tensordot(problem.views, residuals, 2) / len(residuals)
    return loss / len(problems), gradient / len(problems)


def compute_hessian(weights: np.ndarray, problems: Sequence[Problem]) -> np.ndarray:
    """Of the mean log loss: the covariance of the views over each row's classes."""
    hessian = np.zeros((len(weights), len(weights)))
    for problem in problems:
        probabilities = np.exp(problem.compute_log_probabilities(weights))
        centered = problem.views - np.einsum("vrc,rc->vr", problem.views, probabilities)[..., None]
        scaled = (centered * np.sqrt(probabilities)).reshape(len(weights), -1)
        hessian += scaled @ scaled.T / len(probabilities)
    return hessian / len(problems)


def compute_accuracy(weights: np.ndarray, problems: Sequence[Problem]) -> float:
    return float(
        np.mean([np.mean(p.compute_log_probabilities(weights).argmax(1) == p.class_indices) for p in problems])
    )


def fit_weights(problems: Sequence[Problem]) -> np.ndarray:
    """The search starts from zero, so the result does not depend on the current defaults."""

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss(weights, problems)
        return loss + _L2_PENALTY / 2 * weights @ weights, gradient + _L2_PENALTY * weights

    def compute_objective_hessian(weights: np.ndarray) -> np.ndarray:
        return compute_hessian(weights, problems) + _L2_PENALTY * np.eye(len(weights))

    start = np.zeros(len(problems[0].views))
    result = minimize(
        compute_objective, start, jac=True, hess=compute_objective_hessian, method="trust-exact", tol=1e-7
    )
    if not result.success:
        raise RuntimeError(f"The weights did not converge: {result.message}")
    return result.x


def format_comparison(name: str, problems: Sequence[Problem]) -> str:
    columns = DEFAULT_WEIGHTS[name], fit_weights(problems)
    rows = [[f"view {view}", *(f"{weights[view]:.2f}" for weights in columns)] for view in range(len(columns[0]))]
    rows.append(["log loss", *(f"{compute_loss(weights, problems)[0]:.4f}" for weights in columns)])
    rows.append(["accuracy", *(f"{compute_accuracy(weights, problems):.2%}" for weights in columns)])
    return format_table([f"{name}: {len(problems)} problems", "current", "fitted"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=SAMPLE_SIZES, help="training rows in each sample")
    parser.add_argument("--seed", type=int, default=0, help="seed of the samples")
    arguments = parser.parse_args(argv)
    if not any(arguments.directory.glob("*.parquet")):
        parser.error(f"{arguments.directory} contains no .parquet file")
    problems = collect_problems(arguments.directory, arguments.sizes, arguments.seed)
    print(*(format_comparison(name, problems[name]) for name in problems), sep="\n\n")


if __name__ == "__main__":
    main()
