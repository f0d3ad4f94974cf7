"""Seeded inputs in memory: each function returns X and y."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks import files
from benchmarks.corpora import Corpus


def load_texts(corpus: Corpus) -> tuple[list[str], np.ndarray]:
    table = files.load_table(corpus)
    return table["text"].to_pylist(), pd.factorize(table["label"].to_pandas())[0]


def generate_numbers(row_count: int, column_count: int, dtype: str = "float64") -> tuple[np.ndarray, np.ndarray]:
    """Five overlapping Gaussian classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=row_count)
    X = rng.standard_normal((row_count, column_count), dtype=dtype)
    X += rng.normal(0, 1.5 / np.sqrt(column_count), (5, column_count)).astype(dtype)[y]
    return X, y


def generate_counts(
    row_count: int, term_count: int = 100_000, class_count: int = 20
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Word counts of documents of 100 Zipf words, a twentieth of which depend on the class."""
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    words = (term_count ** rng.random((row_count, 100))).astype(np.int32) - 1
    words[:, :5] = (words[:, :5] + 997 * (1 + y[:, None])) % term_count
    starts = np.arange(row_count + 1, dtype=np.int32) * 100
    X = scipy.sparse.csr_array((np.ones(words.size, np.int64), words.ravel(), starts), (row_count, term_count))
    X.sum_duplicates()
    return X, y


def generate_mixed_table(row_count: int, dtype: Any = "str", cardinality: int = 50) -> tuple[pd.DataFrame, np.ndarray]:
    """Four numeric columns and three categorical columns, with 5, 12 and `cardinality` categories."""
    rng = np.random.default_rng(1)
    X, y = generate_numbers(row_count, 4)
    frame = pd.DataFrame(X, columns=["width", "height", "depth", "mass"])
    for name, size in {"colour": 5, "region": 12, "shop": cardinality}.items():
        codes = rng.integers(size, size=row_count)
        codes = np.where(rng.random(row_count) < 0.2, codes - codes % 5 + y, codes) % size
        frame[name] = pd.Series([f"{name}{i}" for i in range(size)], dtype=dtype).array.take(codes)
        frame[name] = frame[name].astype(dtype)
    return frame, y


def split_train_test(X: Any, y: np.ndarray) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """Four fifths to fit on, and one fifth to predict. The rows are already shuffled."""
    train_size = len(y) * 4 // 5
    return X[:train_size], y[:train_size], X[train_size:], y[train_size:]
