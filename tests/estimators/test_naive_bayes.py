import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
import scipy.sparse
from reference import KINDS, METHODS, assert_close

import pusu
from pusu import NaiveBayes, PusuError
from pusu.data import dataset
from pusu.model import serialization

ROWS, LABELS = reference.generate_mixed_rows(0, 200)
TEXTS = [row["note"] or "" for row in ROWS]

every_method = pytest.mark.parametrize("method", METHODS)
both_kinds = pytest.mark.parametrize("method", ["auto", "textbook"])


def is_same_model(method, X, default, **options):
    expected = NaiveBayes(method, **options).fit(default, LABELS).predict_proba(default)
    model = NaiveBayes(method, **options).fit(X, LABELS)
    assert_close(model.predict_proba(X), expected, 1e-6)
    assert_close(model.predict_proba(default), expected, 1e-6)


@both_kinds
@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_every_kind_of_table_gives_the_same_model(method, table):
    is_same_model(method, table({name: [row[name] for row in ROWS] for name in KINDS}), ROWS, kinds=KINDS)


@both_kinds
@pytest.mark.parametrize("column", [tuple, np.array, pd.Series, pl.Series, pa.array])
def test_every_kind_of_text_column_gives_the_same_model(method, column):
    is_same_model(method, column(TEXTS), TEXTS)


@both_kinds
def test_token_lists_give_the_model_of_their_texts(method):
    texts = [" ".join(word for word in text.split() if word.isascii() and word.isalnum()) for text in TEXTS]
    is_same_model(method, [text.split() for text in texts], texts)


@both_kinds
@pytest.mark.parametrize(
    "array", [np.asfortranarray, np.float32, np.int16, np.ndarray.tolist, lambda a: a.repeat(2, 1)[:, ::2]]
)
def test_every_kind_of_number_array_gives_the_same_model(method, array):
    X = np.random.default_rng(0).integers(50, size=(200, 3)) + np.arange(200)[:, None] % 3 * 9.0
    is_same_model(method, array(X), X)


@both_kinds
@pytest.mark.parametrize("sparse", ["csr_matrix", "csc_array", "coo_array", "lil_matrix"])
def test_every_kind_of_count_matrix_gives_the_same_model(method, sparse):
    X = np.random.default_rng(0).poisson(0.4, (200, 15))
    is_same_model(method, getattr(scipy.sparse, sparse)(X), scipy.sparse.csr_array(X.astype(float)))


@both_kinds
@pytest.mark.parametrize("labels", [["b", "a"], [10, 9], [True, False], [2.5, -1.0], [2**70, 1]])
def test_labels_come_back_with_their_type_even_after_saving(method, labels, tmp_path):
    NaiveBayes(method).fit(["good", "bad"], labels).save(tmp_path / "model.pusu")
    model = pusu.load(tmp_path / "model.pusu")
    assert repr(model.predict(["good", "bad"]).tolist()) == repr(labels)
    assert repr(list(model.predict_one("good"))) == repr(model.classes_.tolist()) == repr(sorted(labels))


@both_kinds
def test_no_rows_give_no_predictions(method):
    model = NaiveBayes(method).fit(TEXTS, LABELS)
    assert (model.predict([]).shape, model.predict_proba([]).shape) == ((0,), (0, 3))


@pytest.mark.kernel
@every_method
@pytest.mark.parametrize("ngrams", [1, 3])
def test_one_text_gets_the_probabilities_of_a_batch(method, ngrams):
    model = NaiveBayes(method, ngrams=ngrams).fit(TEXTS[:150], LABELS[:150])
    texts = [
        *TEXTS[150:],
        "",
        "zebra",
        "man\u0303ana ǆ",
        "\ud800 ok",
        "ok " * 5461,
        "好" * 5461,
        "!" * 16384,
        "ok " * 9000,
    ]
    assert_close([list(model.predict_one(text).values()) for text in texts], model.predict_proba(texts), 1e-12)


@every_method
def test_one_row_gets_the_probabilities_of_a_batch(method):
    model = NaiveBayes(method, kinds=KINDS).fit(ROWS[:150], LABELS[:150])
    assert_close([list(model.predict_one(row).values()) for row in ROWS[150:]], model.predict_proba(ROWS[150:]), 1e-12)


@every_method
def test_results_depend_on_neither_threads_nor_batch_size(method, monkeypatch):
    rows, labels = reference.generate_mixed_rows(1, 700)
    whole = NaiveBayes(method, kinds=KINDS, n_jobs=1).fit(rows, labels)
    expected = whole.predict_proba(rows)
    monkeypatch.setattr(dataset, "_compute_task_count", lambda raw_batch, *_: len(raw_batch) // 40)
    one, many = (NaiveBayes(method, kinds=KINDS, n_jobs=n_jobs).fit(rows, labels) for n_jobs in (1, 5))
    assert serialization.serialize_model(one.model_) == serialization.serialize_model(many.model_)
    assert_close(many.predict_proba(rows), expected)


@both_kinds
def test_threads_can_share_a_model(method):
    model = NaiveBayes(method).fit(TEXTS, LABELS)
    with ThreadPoolExecutor(4) as pool:
        shared = list(pool.map(model.predict_one, TEXTS * 5))
    assert shared == [model.predict_one(text) for text in TEXTS * 5]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gaussian"},
        {"alpha": 1},
        {"ddof": 1},
        {"method": "textbook", "alpha": -1},
        {"method": "textbook", "alpha": float("nan")},
        {"ngrams": 0},
        {"tokenizer": "words"},
        {"prior": "flat"},
        {"prior": {"a": 0.5, "b": 0.6}},
        {"prior": {"a": 1}},
        {"prior": {"a": 0.5, "b": 0.25, "c": 0.25}},
        {"kinds": {"nowhere": "text"}},
        {"n_jobs": 0},
        {"n_jobs": "all"},
    ],
    ids=str,
)
def test_an_option_that_cannot_be_used_is_refused(options):
    with pytest.raises(PusuError):
        NaiveBayes(**options).fit(["good", "bad"], ["a", "b"])


@both_kinds
def test_a_class_with_a_prior_of_zero_is_never_predicted(method):
    model = NaiveBayes(method, prior={"a": 0, "b": 1}).fit(["good", "bad"] * 3, ["a", "b"] * 3)
    assert model.predict_one("good") == {"a": 0, "b": 1}


def test_an_unfitted_model_says_so():
    with pytest.raises(PusuError, match="not fitted"):
        NaiveBayes().predict(["text"])


def test_it_works_with_scikit_learn_and_pickle():
    from sklearn.base import clone
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(CountVectorizer(), clone(NaiveBayes("textbook")))
    search = GridSearchCV(pipeline, {"naivebayes__alpha": [1e4, 1]}, cv=2, n_jobs=2, scoring="neg_log_loss")
    best = search.fit(TEXTS * 3, LABELS * 3).best_estimator_
    assert search.best_params_ == {"naivebayes__alpha": 1}
    assert_close(pickle.loads(pickle.dumps(best)).predict_proba(TEXTS), best.predict_proba(TEXTS))


def test_fitting_texts_imports_no_heavy_library():
    code = "import sys, pusu; pusu.NaiveBayes().fit(['a', 'b'], [0, 1]).predict(['a']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "sklearn", "scipy.sparse", "polars"} & set(loaded)


def test_an_option_changed_after_fitting_is_refused_and_not_ignored(tmp_path):
    model = NaiveBayes("textbook", prior={"x": 0.25, "y": 0.75}).fit(["a", "b"], ["x", "y"])
    model.save(tmp_path / "m.pusu")
    pusu.load(tmp_path / "m.pusu").set_params(n_jobs=1, alpha=1, prior={"y": 0.75, "x": 0.25}).partial_fit(["c"], ["x"])
    with pytest.raises(PusuError, match="alpha has changed"):
        model.set_params(alpha=5).partial_fit(["c"], ["x"])
    assert model.model_.total_weight == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: pusu.merge(model), r"merge\(\[a, b\]\)"),
        (lambda model: model.conditionals("text", top=-1), "top is -1"),
        (lambda model: model.conditionals("text", top=None), "top is None"),
        (lambda model: pusu.train({"text": ["a"], "label": [0]}, like={}), "like cannot be of type dict"),
    ],
)
def test_a_mistaken_call_says_what_was_expected(call, message):
    with pytest.raises(PusuError, match=message):
        call(NaiveBayes().fit(["a", "b"], [0, 1]))


def test_training_like_a_model_may_repeat_its_options_but_not_contradict_them(examples):
    path, options = examples / "tickets.csv", {"method": "textbook", "ddof": 1, "kinds": {"Amount": "ignore"}}
    first = pusu.train(path, "team", **options)
    assert pusu.train(path, like=first, **options).kinds_ == first.kinds_
    for other in [{"method": "auto"}, {"ddof": 0}, {"kinds": {"amount": "number"}}, {"kinds": {"plan": "ignore"}}]:
        with pytest.raises(PusuError, match="in the model to train like"):
            pusu.train(path, like=first, **other)


def test_kinds_changed_after_fitting_are_refused_and_not_ignored():
    X, y = {"floor": [1, 2], "day": ["03/04/2024", "05/06/2024"]}, ["x", "y"]
    model = NaiveBayes(kinds={"Day": "date:dmy"}).partial_fit(X, y).partial_fit(X, y)
    for kinds in ({"floor": "category"}, {"day": "date:mdy"}, "text"):
        with pytest.raises(PusuError, match="kinds has changed"):
            model.set_params(kinds=kinds).partial_fit(X, y)
    assert model.set_params(kinds={"floor": "number"}).partial_fit(X, y).model_.total_weight == 6


@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB", "ComplementNB", "CategoricalNB", "GaussianNB"])
def test_a_loaded_preset_is_fitted_again_as_it_was_given_its_kinds(name, table, tmp_path):
    from sklearn.base import clone

    X = table(np.random.default_rng(0).integers(0, 5, (len(LABELS), 5)))
    preset = getattr(pusu, name)().fit(X, LABELS)
    preset.save(tmp_path / "m.pusu")
    loaded = pusu.load(tmp_path / "m.pusu")
    assert_close(clone(loaded).set_params(kinds=loaded.kinds_).fit(X, LABELS).predict_proba(X), preset.predict_proba(X))
    assert loaded.partial_fit(X, LABELS).model_.total_weight == 2 * len(LABELS)


def test_a_pipeline_with_tfidf_takes_the_default_output():
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(pusu.TfIdf(), NaiveBayes()).set_output(transform="default")
    assert len(pipeline.fit(TEXTS, LABELS).predict(TEXTS)) == len(TEXTS)
    with pytest.raises(PusuError, match="sparse"):
        pipeline.set_output(transform="pandas")
