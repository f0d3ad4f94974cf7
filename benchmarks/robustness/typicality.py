"""Rows from other datasets, which belong to none of a model's classes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.robustness.cases import Case, fit_model, read_dataset


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name, foreign_names in {
        "banking77": ("trec", "mr"),
        "mr": ("trec", "ag_news_7600"),
        "trec": ("mr", "ag_news_7600"),
        "ag_news_7600": ("trec", "mr"),
    }.items():
        yield _measure_separation(directory, name, foreign_names)


def _measure_separation(directory: Path, name: str, foreign_names: tuple[str, str]) -> Case:
    dataset = read_dataset(directory, name)
    foreign = [read_dataset(directory, each).test.sample(500, random_state=0) for each in foreign_names]
    model, rows = fit_model(dataset.train), pd.concat([dataset.test, *foreign])[["text"]]
    is_in_scope, typicalities = np.arange(len(rows)) < len(dataset.test), model.score_samples(rows)
    return Case(
        f"`{name}`, and 500 test rows each of `{foreign_names[0]}` and `{foreign_names[1]}`",
        f"typicality has AUROC {100 * roc_auc_score(is_in_scope, typicalities):.1f}, and is under 0.01 for "
        f"{np.mean(typicalities[~is_in_scope] < 0.01):.1%} of them "
        f"and {np.mean(typicalities[is_in_scope] < 0.01):.1%} of its own",
        f"confidence has AUROC {100 * roc_auc_score(is_in_scope, model.predict_proba(rows).max(1)):.1f}",
    )
