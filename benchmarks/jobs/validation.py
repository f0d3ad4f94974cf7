"""Cross-validation, the label audit, vector columns and encoders."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
lazy from sentence_transformers import SentenceTransformer

import pusu
from benchmarks import peers, samples
from benchmarks.corpora import Corpus
from benchmarks.measure import Implementation, Job, MissingInputError, Workload

_ENCODER_NAME = "all-MiniLM-L6-v2"


def iterate_jobs(scale: float) -> Iterator[Job]:
    for size, row_count in [("small", 2_000), ("large", max(500, int(100_000 * scale)))]:
        load_texts = partial(samples.load_texts, Corpus(row_count=row_count, mean_length=15, class_count=4))
        yield Job(
            f"cv-{size}",
            f"`train(cv=5)`, {row_count:,} texts",
            Implementation("pusu", _prepare_call, partial(pusu.train, cv=5), load_texts),
            Implementation("pusu `train`", _prepare_call, pusu.train, load_texts),
        )
        yield Job(
            f"audit-{size}",
            f"`audit`, {row_count:,} texts",
            Implementation("pusu", _prepare_call, pusu.audit, load_texts),
            Implementation("TF-IDF + logistic regression, 5 folds", _prepare_call, peers.score_labels, load_texts),
        )
        yield Job(
            f"vectors-{size}",
            f"{row_count:,} vectors of 384 numbers",
            Implementation("pusu", _prepare_vectors, pusu.NaiveBayes, True, row_count),
            Implementation(
                "`LinearDiscriminantAnalysis`", _prepare_vectors, LinearDiscriminantAnalysis, False, row_count
            ),
        )
    for size, row_count in [("small", 100), ("large", max(100, int(2_000 * scale)))]:
        corpus = Corpus(row_count=row_count, mean_length=15, class_count=4)
        yield Job(
            f"encoder-{size}",
            f"fit and predict {row_count:,} texts with `{_ENCODER_NAME}`",
            Implementation("pusu", _prepare_encoder, corpus, True),
            Implementation("embedding alone", _prepare_encoder, corpus, False),
        )


def _prepare_encoder(corpus: Corpus, is_pusu: bool) -> Iterator[Workload]:
    if not find_spec("sentence_transformers"):
        raise MissingInputError("install the encoder extra")
    X, y, X_test, _ = samples.split_train_test(*samples.load_texts(corpus))
    encoder = SentenceTransformer(_ENCODER_NAME)
    encoder.encode(X[:32])

    def run_workload() -> None:
        if is_pusu:
            pusu.NaiveBayes(encoder=_ENCODER_NAME).fit(X, y).predict(X_test)
        else:
            encoder.encode([*X, *X_test])

    yield run_workload


def _prepare_call(function: Callable[[Any], Any], load_texts: Callable[[], Any]) -> Iterator[Workload]:
    table = dict(zip(("text", "label"), load_texts(), strict=True))

    def call_function() -> None:
        function(table)

    yield call_function


def _prepare_vectors(create_model: Callable[[], Any], as_column: bool, row_count: int) -> Iterator[Workload]:
    X, y, X_test, y_test = samples.split_train_test(*samples.generate_numbers(row_count, 384, "f4"))
    if as_column:
        X, X_test = {"vector": X}, {"vector": X_test}
    yield lambda: {"accuracy": float(np.mean(create_model().fit(X, y).predict(X_test) == y_test))}
