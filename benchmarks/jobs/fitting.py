"""Fit and predict on data that is in memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.preprocessing import MultiLabelBinarizer

import pusu
from benchmarks import peers, samples
from benchmarks.corpora import Corpus
from benchmarks.measure import Implementation, Job, Workload

type DataLoader = Callable[[], tuple[Any, np.ndarray]]
type ModelFactory = Callable[[], Any]
type Peer = tuple[str, ModelFactory]

_WORDS: Peer = "scikit-learn, words", partial(peers.create_text_nb, peers.WORD_PATTERN)
_PAIRS: Peer = "scikit-learn, pairs", partial(peers.create_text_nb, peers.WORD_PATTERN, 2)
_CHARACTERS: Peer = "scikit-learn, character pairs", peers.create_character_nb
_THAI: Peer = _CHARACTERS[0], partial(peers.create_character_nb, peers.THAI_LETTER_PATTERN)
_SVM: Peer = "TF-IDF + linear SVM", peers.create_linear_svm
_FASTTEXT: Peer = "fastText", peers.FastText
_MULTINOMIAL: Peer = "`MultinomialNB`", MultinomialNB
_GAUSSIAN: Peer = "`GaussianNB`", GaussianNB
_BOOSTING: Peer = "histogram gradient boosting", peers.Boosting
_TABLE: Peer = "`GaussianNB` × `CategoricalNB`", peers.TableNB


def iterate_main_jobs(scale: float) -> Iterator[Job]:
    english = _create_text_loader(megabytes=100 * scale)
    growing = _create_text_loader(megabytes=100 * scale, vocabulary_size=int(25_000_000 * scale))
    chinese = _create_text_loader(megabytes=100 * scale, language="chinese")
    counts = partial(samples.generate_counts, int(500_000 * scale))
    numbers = partial(samples.generate_numbers, int(1_000_000 * scale), 50)

    yield _create_job("words", "100 MB of English, words", english, _create_textbook, _WORDS)
    yield _create_job("growing", "100 MB, millions of distinct words", growing, _create_textbook, _WORDS)
    yield _create_job("pairs", "100 MB of English, word pairs", english, partial(_create_textbook, ngrams=2), _PAIRS)
    yield _create_job("chinese", "100 MB of Chinese", chinese, _create_textbook, _CHARACTERS)
    yield _create_job("auto-svm", "100 MB of English, `auto`", english, _create_auto, _SVM)
    yield _create_job("auto-fasttext", "100 MB of English, `auto`", english, _create_auto, _FASTTEXT)
    yield _create_job("auto-pairs", "100 MB of English, `auto`", english, _create_auto, _PAIRS)
    yield _create_job("auto-chinese", "100 MB of Chinese, `auto`", chinese, _create_auto, _CHARACTERS)
    yield _create_job("sparse", "500,000 rows of sparse counts, 20 classes", counts, _create_textbook, _MULTINOMIAL)
    yield _create_job("sparse-preset", "the same, `pusu.MultinomialNB`", counts, pusu.MultinomialNB, _MULTINOMIAL)
    yield _create_job("numbers", "1,000,000 × 50 numbers", numbers, _create_textbook, _GAUSSIAN)
    yield _create_job("numbers-preset", "the same, `pusu.GaussianNB`", numbers, pusu.GaussianNB, _GAUSSIAN)
    baseline = Implementation(_GAUSSIAN[0], _prepare_training_prediction, GaussianNB, numbers)
    for name, title, create_model in [
        ("numbers-all", "the same numbers, fitting and predicting every row", _create_textbook),
        ("numbers-all-preset", "the same, `pusu.GaussianNB`", pusu.GaussianNB),
    ]:
        yield Job(name, title, Implementation("pusu", _prepare_training_prediction, create_model, numbers), baseline)


def iterate_shape_jobs(scale: float) -> Iterator[Job]:
    def scale_count(count: int) -> int:
        return max(100, int(count * scale))

    many_classes = _create_text_loader(
        row_count=scale_count(30_000), mean_length=30, class_count=scale_count(5_000), vocabulary_size=20_000
    )
    long_documents = _create_text_loader(row_count=20, mean_length=scale_count(170_000), class_count=3)
    high_cardinality = partial(samples.generate_mixed_table, scale_count(3_000_000), cardinality=scale_count(1_000_000))
    grid: list[tuple[str, str, DataLoader, Peer]] = [
        ("text-100", "100 short texts", _create_text_loader(row_count=100, mean_length=15, class_count=4), _WORDS),
        (
            "text-100k",
            "100,000 short texts",
            _create_text_loader(row_count=scale_count(100_000), mean_length=15),
            _WORDS,
        ),
        ("table-100", "100 rows × 7 columns", partial(samples.generate_mixed_table, 100), _TABLE),
        ("table-100k", "100,000 rows × 7", partial(samples.generate_mixed_table, scale_count(100_000)), _TABLE),
        ("table-10m", "10,000,000 rows × 7", partial(samples.generate_mixed_table, scale_count(10_000_000)), _TABLE),
        ("classes", "30,000 texts, 5,000 classes", many_classes, _WORDS),
        ("columns", "10,000 × 2,000 numbers", partial(samples.generate_numbers, scale_count(10_000), 2_000), _GAUSSIAN),
        ("values", "3,000,000 rows, a million-value category", high_cardinality, _TABLE),
        ("documents", "20 documents of 1 MB", long_documents, _WORDS),
        ("thai", "10 MB of Thai", _create_text_loader(megabytes=10 * scale, language="thai"), _THAI),
        (
            "float32",
            "300,000 × 50 float32",
            partial(samples.generate_numbers, scale_count(300_000), 50, "f4"),
            _GAUSSIAN,
        ),
        (
            "fortran",
            "300,000 × 50 in Fortran order",
            partial(_generate_fortran_numbers, scale_count(300_000)),
            _GAUSSIAN,
        ),
        (
            "objects",
            "500,000 rows, object columns",
            partial(samples.generate_mixed_table, scale_count(500_000), object),
            _TABLE,
        ),
    ]
    for name, title, load_data, peer in grid:
        # Kind inference might ignore a column of that cardinality as an ID, and so skip the cost being measured.
        options = {"kinds": {"shop": "category"}} if load_data is high_cardinality else {}
        exponent = 2 if load_data is many_classes else 1  # it scores rows × classes
        yield _create_job(name, title, load_data, partial(_create_textbook, **options), peer, exponent)
        yield _create_job(
            f"{name}-auto", "the same, `auto`", load_data, partial(_create_auto, **options), peer, exponent
        )
    for name, title, shape in [
        ("wide-boosting", "5,000 × 2,000 numbers, `auto`", (scale_count(5_000), 2_000)),
        ("tall-boosting", "300,000 × 30 float32, `auto`", (scale_count(300_000), 30, "f4")),
    ]:
        yield _create_job(name, title, partial(samples.generate_numbers, *shape), _create_auto, _BOOSTING)
    for name, title, row_count, label_count in [
        ("labels-1k", "1,000 texts, 10 labels, two a row", 1000, 10),
        ("labels-20k", "20,000 texts, 500 labels, two a row", scale_count(20_000), scale_count(500)),
    ]:
        corpus = Corpus(row_count=2 * row_count, mean_length=8, class_count=label_count, vocabulary_size=20_000)
        subject = Implementation("pusu", _prepare_label_set_prediction, _create_auto, corpus)
        baseline = Implementation(
            "one-vs-rest SVM", _prepare_label_set_prediction, peers.create_one_vs_rest_svm, corpus
        )
        yield Job(name, title, subject, baseline, size_exponent=2)


def _create_job(
    name: str, title: str, load_data: DataLoader, create_model: ModelFactory, peer: Peer, size_exponent: int = 1
) -> Job:
    label, create_peer = peer
    subject = Implementation("pusu", _prepare_holdout_prediction, create_model, load_data)
    baseline = Implementation(label, _prepare_holdout_prediction, create_peer, load_data)
    return Job(name, title, subject, baseline, size_exponent=size_exponent)


def _prepare_holdout_prediction(create_model: ModelFactory, load_data: DataLoader) -> Iterator[Workload]:
    X, y, X_test, y_test = samples.split_train_test(*load_data())
    if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
        # Slicing rows leaves a Fortran array in neither order.
        X, X_test = np.asfortranarray(X), np.asfortranarray(X_test)
    yield lambda: {"accuracy": float(np.mean(create_model().fit(X, y).predict(X_test) == y_test))}


def _prepare_label_set_prediction(create_model: ModelFactory, corpus: Corpus) -> Iterator[Workload]:
    """Each row joins two documents, and has the labels of both."""
    documents, labels = samples.load_texts(corpus)
    texts = [f"{first} {second}" for first, second in zip(documents[::2], documents[1::2], strict=True)]
    matrix, end = MultiLabelBinarizer().fit_transform(labels.reshape(-1, 2)), len(texts) * 4 // 5
    yield lambda: {
        "accuracy": accuracy_score(matrix[end:], create_model().fit(texts[:end], matrix[:end]).predict(texts[end:]))
    }


def _prepare_training_prediction(create_model: ModelFactory, load_data: DataLoader) -> Iterator[Workload]:
    X, y = load_data()
    yield lambda: {"accuracy": float(np.mean(create_model().fit(X, y).predict(X) == y))}


def _create_text_loader(**corpus: Any) -> DataLoader:
    return partial(samples.load_texts, Corpus(**corpus))


def _generate_fortran_numbers(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = samples.generate_numbers(row_count, 50)
    return np.asfortranarray(X), y


def _create_textbook(**options: Any) -> Any:
    return pusu.NaiveBayes(method="textbook", **options)


def _create_auto(**options: Any) -> Any:
    return pusu.NaiveBayes(method="auto", **options)
