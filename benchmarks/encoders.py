"""Accuracy with a pretrained encoder: python -m benchmarks.encoders DIRECTORY [english|chinese].

Each set is embedded once, and given to pusu as a vector column beside the text, which fits the same model as `encoder`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
lazy from sentence_transformers import SentenceTransformer

import pusu
from benchmarks import results
from benchmarks.robustness.cases import read_dataset

SUITES = {
    "english": (
        "all-MiniLM-L6-v2",
        ["mr", "subj", "trec", "ag_news_7600", "banking77"],
        ["5 a class", 100, 1000, "all"],
    ),
    "chinese": (
        "paraphrase-multilingual-MiniLM-L12-v2",
        ["waimai_10k", "chnsenticorp_hotel", "thucnews_titles", "shopping_10cats"],
        [100, 1000],
    ),
}
_DRAW_COUNT = 5
_PENALTIES = (1, 0.1, 0.01)


def read_rows(directory: Path, name: str, is_subsampled: bool) -> pd.DataFrame:
    dataset = read_dataset(directory, name)
    train, test = dataset.train, dataset.test
    if is_subsampled:
        train, test = train.sample(1000, random_state=0), test.sample(500, random_state=0)
    return pd.concat([train.assign(split="train"), test.assign(split="test")], ignore_index=True)


def measure_size(rows: pd.DataFrame, embeddings: np.ndarray, size: int | str) -> np.ndarray:
    """The mean test accuracy of pusu with and without embeddings, and of logistic regression at its best penalty."""
    texts, labels = rows["text"].to_numpy(), rows["label"].to_numpy()
    pool, test, accuracies = np.flatnonzero(rows["split"] == "train"), np.flatnonzero(rows["split"] == "test"), []
    for seed in range(1 if size in ("all", len(pool)) else _DRAW_COUNT):
        train = np.random.default_rng(seed).permutation(pool)
        if size != "all":
            train = (
                train[:size] if isinstance(size, int) else rows.iloc[train].groupby("label").head(5).index.to_numpy()
            )
        inputs = [
            (pusu.NaiveBayes(), lambda indices: {"text": texts[indices], "vector": embeddings[indices]}),
            (pusu.NaiveBayes(), lambda indices: {"text": texts[indices]}),
            *((LogisticRegression(alpha=alpha, max_iter=300), embeddings.__getitem__) for alpha in _PENALTIES),
        ]
        accuracies.append(
            [model.fit(get(train), labels[train]).score(get(test), labels[test]) for model, get in inputs]
        )
    means = 100 * np.mean(accuracies, 0)
    return np.array([*means[:2], means[2:].max()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("suite", nargs="?", default="english", choices=SUITES)
    arguments = parser.parse_args()
    encoder_name, names, sizes = SUITES[arguments.suite]
    encoder, accuracies = SentenceTransformer(f"sentence-transformers/{encoder_name}"), {}
    for name in names:
        rows = read_rows(arguments.directory, name, "all" not in sizes)
        embeddings = encoder.encode(rows["text"].tolist())
        accuracies[name] = np.array([measure_size(rows, embeddings, size) for size in sizes])
    accuracies["mean"] = np.mean(list(accuracies.values()), 0)
    table = [
        [name, str(size), *map("{:.1f}".format, values)]
        for name in accuracies
        for size, values in zip(sizes, accuracies[name], strict=True)
    ]
    print(results.format_table(["set", "rows", "with encoder", "without", "logistic regression"], table))


if __name__ == "__main__":
    main()
