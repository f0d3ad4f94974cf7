"""The peer libraries' configurations. Each `create_` function returns an unfitted model with scikit-learn's methods."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC
lazy import fasttext
lazy from khiops.sklearn import KhiopsClassifier
lazy from river import feature_extraction, naive_bayes

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
# A word, or one character of a script without spaces, or one punctuation mark.
TOKEN_PATTERN = f"[^\\W{_UNSPACED}]+|\\S"
WORD_PATTERN = r"\w+"
THAI_LETTER_PATTERN = "[\u0e01-\u0e30\u0e32\u0e33\u0e40-\u0e46][\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]*"  # with its marks
_HAN_OR_PUNCTUATION = re.compile(r"([\u3400-\u9fff]|[^\w\s])")
_NUMBERS = make_column_selector(dtype_include="number")
_CATEGORIES = make_column_selector(dtype_exclude="number")


def create_default_nb() -> Pipeline:
    return make_pipeline(CountVectorizer(), MultinomialNB())


def create_text_nb(pattern: str = TOKEN_PATTERN, ngrams: int = 1) -> Pipeline:
    return make_pipeline(CountVectorizer(token_pattern=pattern, ngram_range=(1, ngrams)), MultinomialNB())


def create_character_nb(character: str = f"[{_UNSPACED}]") -> Pipeline:
    """Characters and adjacent pairs: the terms that pusu counts in Chinese or Thai."""
    find_unigrams, find_bigrams = re.compile(character).findall, re.compile(f"(?=({character}{character}))").findall
    vectorizer = CountVectorizer(analyzer=lambda text: find_unigrams(text) + find_bigrams(text))
    return make_pipeline(vectorizer, MultinomialNB())


def create_linear_svm() -> Pipeline:
    vectorizer = TfidfVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=(1, 2), sublinear_tf=True)
    return make_pipeline(vectorizer, LinearSVC(random_state=0))


def create_one_vs_rest_svm() -> Pipeline:
    (_, vectorizer), (_, classifier) = create_linear_svm().steps
    return make_pipeline(vectorizer, OneVsRestClassifier(classifier))


def score_labels(table: dict[str, Any]) -> np.ndarray:
    """The out-of-fold probabilities that a label audit with cleanlab starts from."""
    vectorizer = TfidfVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=(1, 2), sublinear_tf=True)
    pipeline = make_pipeline(vectorizer, LogisticRegression(max_iter=500))
    return cross_val_predict(pipeline, table["text"], table["label"], cv=5, method="predict_proba")


def create_logistic() -> Pipeline:
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()), _NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), _CATEGORIES),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=500))


class Boosting:
    """Histogram gradient boosting, with native categorical support."""

    def fit(self, X: pd.DataFrame | np.ndarray, y: np.ndarray) -> Self:
        X = pd.DataFrame(X, copy=False).dropna(axis="columns", how="all")
        categories = _CATEGORIES(X)
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250)
        columns = make_column_transformer((encoder, categories), ("passthrough", _NUMBERS(X)))
        trees = HistGradientBoostingClassifier(
            early_stopping=False,
            l2_regularization=1,
            categorical_features=np.arange(X.shape[1]) < len(categories),
        )
        self.pipeline = make_pipeline(columns, trees).fit(X, y)
        self.classes_ = self.pipeline.classes_
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.pipeline.predict_proba(X)

    def predict(self, X: pd.DataFrame | np.ndarray) -> np.ndarray:
        return self.pipeline.predict(X)


class TableNB:
    """`GaussianNB` on mean-imputed numbers, multiplied by `CategoricalNB` on the rest."""

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.means = X[_NUMBERS(X)].mean().dropna()
        # pandas encodes categories many times faster than scikit-learn's encoders do.
        self.categories = {name: pd.Index(X[name].dropna().unique()) for name in _CATEGORIES(X)}
        self.estimators = []
        if len(self.means):
            self.estimators.append((GaussianNB().fit(self._impute_numbers(X), y), self._impute_numbers))
        if self.categories:
            self.estimators.append((CategoricalNB().fit(self._encode_categories(X), y), self._encode_categories))
        first = self.estimators[0][0]
        self.classes_ = first.classes_
        self.log_prior = np.log(first.class_count_ / len(y))
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.classes_[self._compute_joint_log_proba(X).argmax(axis=1)]

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return softmax(self._compute_joint_log_proba(X), axis=1)

    def _compute_joint_log_proba(self, X: pd.DataFrame) -> np.ndarray:
        joint = sum(estimator.predict_joint_log_proba(transform(X)) for estimator, transform in self.estimators)
        return joint - (len(self.estimators) - 1) * self.log_prior

    def _impute_numbers(self, X: pd.DataFrame) -> np.ndarray:
        return X[self.means.index].fillna(self.means).to_numpy(float)

    def _encode_categories(self, X: pd.DataFrame) -> np.ndarray:
        """Code 0 is a missing or unseen value."""
        return np.column_stack([values.get_indexer(X[name]) + 1 for name, values in self.categories.items()])


class FastText:
    """Lower case, spaces around Han characters and punctuation, rows shuffled; hyperparameters not tuned."""

    def fit(self, X: list[str], y: np.ndarray) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "train.txt")
            with path.open("w", encoding="utf-8") as file:
                order = np.random.default_rng(0).permutation(len(X))
                file.writelines(f"__label__{codes[i]} {self.preprocess_text(X[i])}\n" for i in order)
            settings = {"epoch": 25, "lr": 0.5, "wordNgrams": 2, "dim": 50, "bucket": 1_000_000}
            self.model = fasttext.train_supervised(str(path), thread=os.cpu_count(), verbose=0, **settings)
        return self

    def predict(self, X: Iterable[str]) -> np.ndarray:
        top_labels, _ = self.model.predict([self.preprocess_text(text) for text in X])
        return self.classes_[[self._parse_class_index(labels[0]) for labels in top_labels]]

    def predict_proba(self, X: list[str]) -> np.ndarray:
        probabilities = np.zeros((len(X), len(self.classes_)))
        predictions = self.model.predict([self.preprocess_text(text) for text in X], k=-1)
        for row, labels, values in zip(probabilities, *predictions, strict=True):
            row[[self._parse_class_index(label) for label in labels]] = values
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    @staticmethod
    def preprocess_text(text: str) -> str:
        return " ".join(_HAN_OR_PUNCTUATION.split(text.lower())).replace("\n", " ")

    @staticmethod
    def _parse_class_index(label: str) -> int:
        return int(label.removeprefix("__label__"))


def create_khiops(tree_count: int) -> Any:
    return KhiopsClassifier(n_trees=tree_count)


def create_river_nb() -> Any:
    return feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
