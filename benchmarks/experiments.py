"""The accuracy experiments. Each mode maps a dataset to its experiments, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import pusu
from benchmarks import peers
from benchmarks.datasets import LabelledDataset
from benchmarks.measure import repeat_workload
from benchmarks.results import Record
from pusu.evaluation.metrics import MetricsAccumulator

type Experiments = dict[str, Callable[[], Record]]

PEERS: dict[str, dict[str, Callable[[], Any]]] = {
    "text": {
        "sklearn_default_nb": peers.create_default_nb,
        "sklearn_nb": peers.create_text_nb,
        "fasttext": peers.FastText,
        "linear_svm": peers.create_linear_svm,
    },
    "table": {
        "sklearn_nb": peers.TableNB,
        "logistic": peers.create_logistic,
        "boosting": peers.Boosting,
        "khiops_plain": partial(peers.create_khiops, tree_count=0),
        "khiops": partial(peers.create_khiops, tree_count=10),
    },
    "mixed": {},
}
_MAX_COMPACT_BYTES = 2_000_000


def plan_comparison(dataset: LabelledDataset, repeats: int = 3) -> Experiments:
    experiments = {method: partial(_evaluate_pusu, method, dataset, repeats) for method in ("auto", "textbook")}
    if dataset.group == "mixed":
        experiments["auto_text_alone"] = partial(
            _evaluate_pusu, "auto", dataset.select_columns(dataset.text_columns), repeats
        )
    return experiments | {
        name: partial(_evaluate_peer, create_model, dataset, repeats)
        for name, create_model in PEERS[dataset.group].items()
    }


def plan_subsample(dataset: LabelledDataset, max_rows: int) -> Experiments:
    return plan_comparison(dataset.shuffle_rows(max_rows), repeats=0)


def plan_estimate_check(dataset: LabelledDataset) -> Experiments:
    """`estimate_` against test accuracy, on datasets with at least 1,000 test rows."""
    if len(dataset.test) < 1000:
        return {}
    tripled = replace(dataset, train=pd.concat([dataset.train] * 3))
    return {"auto": partial(_evaluate_estimate, dataset), "tripled": partial(_evaluate_estimate, tripled)}


def plan_updates(dataset: LabelledDataset) -> Experiments:
    """One fit, against the same rows learned incrementally, merged from shards, and compacted."""
    experiments = {
        "auto": lambda: _evaluate_model(_fit_model(dataset.train), dataset),
        "20_batches": lambda: _evaluate_model(_fit_incrementally(dataset.split_batches(20)), dataset),
        "class_by_class": lambda: _evaluate_model(
            _fit_incrementally([rows for _, rows in dataset.train.groupby("label")]), dataset
        ),
        "4_shards": lambda: _evaluate_model(
            _fit_and_merge(dataset.split_batches(4), share_plan=dataset.group != "text"), dataset
        ),
    }
    return experiments | ({"compact": partial(_evaluate_compacted, dataset)} if dataset.group == "text" else {})


MODES: dict[str, Callable[[LabelledDataset], Experiments]] = {
    "full": plan_comparison,
    "100": partial(plan_subsample, max_rows=100),
    "1000": partial(plan_subsample, max_rows=1000),
    "estimate": plan_estimate_check,
    "updates": plan_updates,
}


def _evaluate_pusu(method: str, dataset: LabelledDataset, repeats: int) -> Record:
    return _evaluate_timed(partial(pusu.NaiveBayes, method=method), dataset, _drop_label, repeats, warm_up=repeats > 0)


def _evaluate_peer(create_model: Callable[[], Any], dataset: LabelledDataset, repeats: int) -> Record:
    if dataset.group == "text":
        return _evaluate_timed(
            create_model, dataset, lambda rows: rows[dataset.text_columns[0]].tolist(), repeats, warm_up=False
        )
    return _evaluate_timed(create_model, dataset.drop_id_columns(), _drop_label, repeats, warm_up=False)


def _evaluate_timed(
    create_model: Callable[[], Any],
    dataset: LabelledDataset,
    get_features: Callable[..., Any],
    repeats: int,
    warm_up: bool,
) -> Record:
    X, y, X_test = get_features(dataset.train), dataset.train["label"].to_numpy(), get_features(dataset.test)
    last_run = {}

    def run_workload() -> None:
        model = last_run["model"] = create_model().fit(X, y)
        last_run["predictions"] = (
            model.predict_proba(X_test) if hasattr(model, "predict_proba") else model.predict(X_test)
        )

    seconds = median(run["seconds"] for run in repeat_workload(run_workload, repeats, warm_up))
    return _compute_scores(last_run["model"].classes_, last_run["predictions"], dataset) | {"seconds": seconds}


def _compute_scores(classes: np.ndarray, predictions: np.ndarray, dataset: LabelledDataset) -> Record:
    """`predictions` contains probabilities, or the labels of a model that has none."""
    accumulator = MetricsAccumulator(classes)
    index = {label: i for i, label in enumerate(classes)}
    class_indices = [
        index[label] if label in index else accumulator.register_unseen_label(label) for label in dataset.test["label"]
    ]
    has_probabilities = predictions.ndim == 2
    accumulator.add_batch(
        class_indices, predictions if has_probabilities else (predictions[:, None] == classes).astype(float)
    )
    result = accumulator.compute_evaluation()
    names = ["accuracy", "macro_f1", *(["log_loss", "ece"] if has_probabilities else [])]
    return {name: getattr(result, name) for name in names}


def _drop_label(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns="label")


def _fit_model(rows: pd.DataFrame, **options: Any) -> Any:
    return pusu.train(rows, target="label", **options)


def _evaluate_model(model: Any, dataset: LabelledDataset) -> Record:
    return _compute_scores(model.classes_, model.predict_proba(_drop_label(dataset.test)), dataset)


def _evaluate_estimate(dataset: LabelledDataset) -> Record:
    model = _fit_model(dataset.train)
    scores = _evaluate_model(model, dataset)
    return scores | {"overestimate": float(model.estimate_.accuracy) - scores["accuracy"]}


def _fit_incrementally(batches: list[pd.DataFrame]) -> Any:
    model = pusu.NaiveBayes()
    for rows in batches:
        model.partial_fit(_drop_label(rows), rows["label"])
    return model


def _fit_and_merge(shards: list[pd.DataFrame], share_plan: bool) -> Any:
    first = _fit_model(shards[0])
    options = {"like": first} if share_plan else {}
    return pusu.merge([first, *(_fit_model(rows, **options) for rows in shards[1:])])


def _evaluate_compacted(dataset: LabelledDataset) -> Record:
    """Score the model after compacting it to under `_MAX_COMPACT_BYTES`, saving and loading."""
    model, max_terms = _fit_model(dataset.train), 200_000
    with TemporaryDirectory() as directory:
        path = Path(directory, "compact.pusu")
        while True:
            model.compact(max_terms=max_terms).save(path)
            size = path.stat().st_size
            if size < _MAX_COMPACT_BYTES:
                return _evaluate_model(pusu.load(path), dataset) | {"megabytes": size / 1e6}
            max_terms = int(max_terms * 0.95 * _MAX_COMPACT_BYTES / size)
