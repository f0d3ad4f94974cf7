"""Incremental training with wrong labels, and with sorted batches."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pusu
from benchmarks.robustness.cases import Case, describe_model, fit_model, read_dataset


def learn_batches(batches: Iterable[pd.DataFrame], reload: bool) -> pusu.NaiveBayes:
    model = pusu.NaiveBayes()
    for batch in batches:
        model.partial_fit(batch.drop(columns="label"), batch["label"])
        if reload:
            model = pickle.loads(pickle.dumps(model))
    return model


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name, wrong_count in (("segment", 30), ("soybean", 5), ("ag_news_7600", 600)):
        dataset = read_dataset(directory, name)
        clean, wrong, classes = (
            dataset.train[:-wrong_count],
            dataset.train[-wrong_count:],
            np.unique(dataset.train["label"]),
        )
        wrong = wrong.assign(label=classes[(np.searchsorted(classes, wrong["label"]) + 1) % len(classes)])
        model = fit_model(clean)
        before = describe_model(model, dataset.test)
        model.partial_fit(wrong.drop(columns="label"), wrong["label"])
        one_fit = describe_model(fit_model(pd.concat([clean, wrong])), dataset.test)
        yield Case(
            f"`{name}`, learn {wrong_count} wrong labels", describe_model(model, dataset.test), f"one fit: {one_fit}"
        )
        model.forget(wrong.drop(columns="label"), wrong["label"])
        yield Case(f"`{name}`, then forget them", describe_model(model, dataset.test), f"before: {before}")

    soybean, segment = read_dataset(directory, "soybean"), read_dataset(directory, "segment")
    sorted_rows = segment.train.sort_values("intensity-mean", kind="stable")
    sorted_batches = [sorted_rows.iloc[indices] for indices in np.array_split(np.arange(len(sorted_rows)), 20)]
    for title, dataset, batches in (
        ("`soybean`, one class a batch", soybean, [batch for _, batch in soybean.train.groupby("label")]),
        ("`segment`, 20 batches sorted by `intensity-mean`", segment, sorted_batches),
    ):
        one_fit = describe_model(fit_model(dataset.train), dataset.test)
        for reload, suffix in ((False, ""), (True, ", saved and loaded after each")):
            model = learn_batches(batches, reload)
            yield Case(title + suffix, describe_model(model, dataset.test), f"one fit: {one_fit}")
