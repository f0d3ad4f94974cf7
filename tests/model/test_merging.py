"""Batches, merging and forgetting each give the result of a single fit."""

import itertools
import random

import numpy as np
import pytest
import reference
from reference import EVENT_MODELS, KINDS, METHODS, assert_close
from scipy.sparse import csr_array

import pusu
from pusu import NaiveBayes, PusuError
from pusu.model import serialization

NEW, _ = reference.generate_mixed_rows(99, 40)

textbook = pytest.mark.parametrize("method", EVENT_MODELS)
every_method = pytest.mark.parametrize("method", METHODS)
both_kinds = pytest.mark.parametrize("method", ["auto", "textbook"])


def create_data(seed, size=120):
    """Rows, labels and fractional weights. Odd seeds are sorted by label."""
    rows, labels = reference.generate_mixed_rows(seed, size, classes=4)
    order = np.argsort(labels) if seed % 2 else range(size)
    return [rows[i] for i in order], [labels[i] for i in order], reference.generate_weights(seed, size)


def split_batches(full_model, seed, batches):
    bounds = [0, *sorted(random.Random(seed).sample(range(1, len(full_model[1])), batches - 1)), len(full_model[1])]
    return [tuple(part[a:b] for part in full_model) for a, b in itertools.pairwise(bounds)]


def fit_estimator(method, full_model, seed=0):
    return NaiveBayes(method, ngrams=1 + seed % 3, kinds=KINDS).fit(*full_model)


def assert_same_predictions(model, expected, X=NEW):
    assert model.classes_.tolist() == expected.classes_.tolist()
    assert_close(model.predict_proba(X), expected.predict_proba(X))


def serialize_estimator(model):
    return serialization.serialize_model(model.model_)


@pytest.mark.kernel
@textbook
@pytest.mark.parametrize(("seed", "size"), [(0, 120), (1, 120), (2, 900), (3, 900)])
def test_fitting_in_batches_equals_one_fit(method, seed, size):
    full_model, model = create_data(seed, size), NaiveBayes(method, ngrams=1 + seed % 3, kinds=KINDS)
    for rows, labels, weights in split_batches(full_model, seed, 4):
        model.partial_fit(rows, labels, sample_weight=weights).predict(NEW)
    assert_same_predictions(model, fit_estimator(method, full_model, seed))


@textbook
def test_one_row_at_a_time_equals_one_fit(method):
    rows, labels = reference.generate_mixed_rows(0, 60)
    texts, model = [row["note"] or "" for row in rows], NaiveBayes(method, ngrams=2)
    for text, label in zip(texts, labels, strict=True):
        model.partial_fit([text], [label]).predict_one(text)
    assert_same_predictions(model, NaiveBayes(method, ngrams=2).fit(texts, labels), texts)


@pytest.mark.kernel
@textbook
@pytest.mark.parametrize("seed", range(3))
def test_merging_in_any_order_equals_one_fit(method, seed):
    full_model = create_data(seed)
    a, b, c = models = [fit_estimator(method, batch, seed) for batch in split_batches(full_model, seed, 3)]
    before, expected = [serialize_estimator(model) for model in models], fit_estimator(method, full_model, seed)
    for merged in (pusu.merge([a, b, c]), pusu.merge([c, pusu.merge([b, a])])):
        assert_same_predictions(merged, expected)
    assert [serialize_estimator(model) for model in models] == before


@pytest.mark.kernel
@textbook
@pytest.mark.parametrize("seed", range(4))
def test_forgetting_equals_never_learning(method, seed):
    full_model = create_data(seed)
    first, kept, last = split_batches(full_model, seed, 3)
    assert_same_predictions(
        fit_estimator(method, full_model, seed).forget(*last).forget(*first), fit_estimator(method, kept, seed)
    )


@textbook
def test_count_matrices_add_and_subtract(method):
    X, y = csr_array(np.random.default_rng(0).poisson(0.3, (60, 20)) * 0.7), np.arange(60) // 15
    full_model, first, remainder = (NaiveBayes(method).fit(X[part], y[part]) for part in np.s_[:, :25, 25:])
    assert_same_predictions(pusu.merge([remainder, first]), full_model, X)
    assert_same_predictions(first.partial_fit(X[25:], y[25:]), full_model, X)
    assert_same_predictions(full_model.forget(X[:25], y[:25]), remainder, X)


def add_outlier(outlier, first):
    (rows, labels, weights), model = create_data(0), NaiveBayes("textbook", kinds=KINDS)
    outlier_row = ([rows[0] | {"size": outlier}], labels[:1], [0.7])
    for X, y, w in [outlier_row, (rows, labels, weights)][:: 1 if first else -1]:
        model.partial_fit(X, y, sample_weight=w)
    return model, outlier_row


@pytest.mark.kernel
@pytest.mark.parametrize(("outlier", "first"), [(999_999.9, True), (999_999.9, False), (1e9, False), (-1e12, False)])
def test_a_forgotten_outlier_leaves_no_trace(outlier, first):
    model, outlier_row = add_outlier(outlier, first)
    assert_same_predictions(model.forget(*outlier_row), fit_estimator("textbook", create_data(0)))


@pytest.mark.parametrize("outlier", [1e15, -3.4e38, 1e300])
@pytest.mark.parametrize("first", [False, True])
def test_an_outlier_that_rounded_away_the_other_values_cannot_be_forgotten(outlier, first):
    model, outlier_row = add_outlier(outlier, first)
    before = serialize_estimator(model)
    with pytest.raises(PusuError, match=r'"size".*rounding'):
        model.forget(*outlier_row)
    assert serialize_estimator(model) == before


@pytest.mark.parametrize(("default", "other"), [(0, 1), (0.1, 1e8), (1234.567, 3e11), (1e15, 1e15), (1.7e9, 0)])
def test_forgetting_can_leave_a_column_constant(default, other):
    X, y = np.column_stack([[default] * 8 + [other], np.arange(9)]), [0, 1] * 4 + [0]
    assert_same_predictions(
        NaiveBayes("textbook").fit(X, y).forget(X[8:], y[8:]), NaiveBayes("textbook").fit(X[:8], y[:8]), X
    )


@both_kinds
def test_columns_in_another_order_merge_by_name(method):
    first, (rows, labels, weights) = split_batches(create_data(0), 0, 2)
    kinds = (
        KINDS | {"echo": "text"}
        if method != "auto"
        else dict.fromkeys(KINDS, "ignore") | {"note": "text", "echo": "text"}
    )

    def fit_rows(rows, labels, weights, step=1):
        rows = [dict(list((row | {"echo": row["colour"]}).items())[::step]) for row in rows]
        return NaiveBayes(method, kinds=kinds).fit(rows, labels, weights)

    reordered, direct_rows = (pusu.merge([fit_rows(*first), fit_rows(rows, labels, weights, step)]) for step in (-1, 1))
    X = [row | {"echo": row["colour"]} for row in NEW]
    assert_close(reordered.predict_proba(X), direct_rows.predict_proba(X), 1e-4 if method == "auto" else 1e-9)


@both_kinds
@pytest.mark.parametrize("others", [["1", "2"], [1.0, 2.0], ["1.0", "2.0"]])
def test_labels_of_another_type_are_the_same_classes(method, others):
    model = NaiveBayes(method).fit(["good", "bad"], [1, 2])
    merged = pusu.merge([model, NaiveBayes(method).fit(["fine", "poor"], others)])
    model.partial_fit(["fine", "poor"], others).partial_fit(["fine", "poor"] * 200, others * 200)
    model.forget(["fine", "poor"] * 200, others * 200)
    for item in (model, merged):
        assert repr(item.predict(["fine", "poor"]).tolist()) == "[1, 2]"
        assert item.model_.class_counts.tolist() == [2, 2]


@both_kinds
@pytest.mark.parametrize("repeat_count", [1, 200])
def test_two_spellings_of_one_class_in_a_batch_are_both_counted(method, repeat_count):
    def table(size):
        return {"size": [1.0, 2.0] * size, "colour": ["red", "blue"] * size}

    model = NaiveBayes(method).fit(table(1), [1, 2])
    expected = NaiveBayes(method).fit(table(1), [1, 2]).partial_fit(table(repeat_count), [1, 1] * repeat_count)
    assert_same_predictions(model.partial_fit(table(repeat_count), ["1", "1.0"] * repeat_count), expected, table(1))


def test_classes_that_coincide_in_a_merge_keep_all_their_counts():
    X = {"size": [1.0, 2.0, 4.0, 9.0], "colour": ["red", "blue", "red", "grey"]}
    first = NaiveBayes("textbook").fit(X, [1, 2, 1, 2])
    duplicates, direct_model = (
        NaiveBayes("textbook").fit(X, labels) for labels in (["1", "1.0", "1", "2"], [1, 1, 1, 2])
    )
    assert_same_predictions(pusu.merge([first, duplicates]), pusu.merge([first, direct_model]), X)


def test_auto_adds_its_counts_exactly_under_one_plan():
    def table(rows, labels, weights):
        return [row | {"label": label} for row, label in zip(rows, labels, strict=True)]

    full_model = create_data(1, 400)
    model = pusu.train(table(*full_model), kinds=KINDS)
    batches = split_batches(full_model, 0, 3)
    merged = pusu.merge([pusu.train(table(*batch), like=model) for batch in batches])
    assert merged.score(*full_model[:2]) > model.score(*full_model[:2]) - 0.1
    merged.partial_fit(NEW, ["extra"] * len(NEW)).forget(NEW, ["extra"] * len(NEW))
    merged.model_.stacking = model.model_.stacking
    merged.model_.invalidate_cache()
    assert_same_predictions(merged, model)


def test_models_that_cannot_be_added_are_refused():
    first, second = split_batches(create_data(0, 300), 0, 2)
    with pytest.raises(PusuError, match="with like"):
        pusu.merge([fit_estimator("auto", first), fit_estimator("auto", second)])
    with pytest.raises(PusuError, match="method"):
        pusu.merge([fit_estimator("binary", first), fit_estimator("hybrid", second)])
    with pytest.raises(PusuError, match="ngrams"):
        pusu.merge([fit_estimator("binary", first), fit_estimator("binary", second, seed=1)])
    with pytest.raises(PusuError, match="colour"):
        pusu.merge(
            [fit_estimator("binary", first), NaiveBayes("binary", kinds=KINDS | {"colour": "text"}).fit(*second)]
        )


@every_method
def test_what_only_forgotten_rows_held_is_not_in_the_file(method):
    rows, labels, weights = create_data(0)
    secret = [rows[0] | {"note": "ok swordfishes xyzzy", "colour": "heliotrope"}] * 30, ["classified"] * 30, [0.1] * 30
    model = fit_estimator(method, (rows + secret[0], labels + secret[1], [*weights, *secret[2]]), seed=1)
    words = [b"swordfishes", b"xyzzy", b"heliotrope", b"classified"]
    assert all(word in serialize_estimator(model) for word in words)
    model.forget(*secret)
    assert not any(word in serialize_estimator(model) for word in words)


@every_method
@pytest.mark.parametrize(
    ("cells", "label", "weight"),
    [
        ({"note": "zebra"}, None, 1),
        ({"colour": "mauve"}, None, 1),
        ({"size": 1e6}, None, 1),
        ({}, "ghost", 1),
        ({}, None, 99),
    ],
)
def test_forgetting_what_was_never_learned_changes_nothing(method, cells, label, weight):
    rows, labels = reference.generate_mixed_rows(0, 60, missing_rate=0)
    model = fit_estimator(method, (rows, labels))
    before = serialize_estimator(model)
    if method == "auto" and "size" in cells:  # a bin cannot tell its values apart, but it can run out
        weight = 15
    with pytest.raises(PusuError, match="never learned"):
        model.forget([rows[0], rows[1] | cells], [labels[0], label or labels[1]], [1, weight])
    assert serialize_estimator(model) == before


@both_kinds
@pytest.mark.parametrize("missing", ["note", "colour", "size"])
def test_the_last_row_of_a_class_must_take_all_its_counts(method, missing):
    rows, labels = reference.generate_mixed_rows(0, 59, missing_rate=0)
    model = fit_estimator(method, (rows, [*labels[:-1], "rare"]))
    before = serialize_estimator(model)
    with pytest.raises(PusuError, match="cannot forget these rows"):
        model.forget([rows[-1] | {missing: None}], ["rare"])
    assert serialize_estimator(model) == before
    assert "rare" not in model.forget(rows[-1:], ["rare"]).classes_


def test_a_forgotten_category_that_shaped_the_plan_is_not_in_the_file():
    """It is the most frequent value, is paired with another column, and determines its class."""
    rng = random.Random(0)
    rows = [{"a": rng.choice("xy"), "b": rng.choice(["left", "right"]), "c": rng.random()} for _ in range(600)]
    labels = [str((row["a"] == "x") == (row["b"] == "left")) for row in rows]
    secret = [row | {"b": "heliotrope"} for row in rows[:400]], ["classified"] * 400
    model = NaiveBayes().fit(rows + secret[0], labels + secret[1])
    assert model.model_.features[0].grid.plan.groups
    assert all(word in serialize_estimator(model) for word in (b"heliotrope", b"classified"))
    model.forget(*secret)
    assert not any(word in serialize_estimator(model) for word in (b"heliotrope", b"classified"))
    assert model.score(rows, labels) > 0.95


@both_kinds
def test_forgetting_every_row_is_refused(method):
    with pytest.raises(PusuError, match="every row"):
        fit_estimator(method, create_data(0)).forget(*create_data(0))


@both_kinds
@pytest.mark.parametrize("size", [3, 600])
@pytest.mark.parametrize(("cells", "label"), [({"size": "twelve"}, "a"), ({"size": np.inf}, "a"), ({}, "unforeseen")])
def test_a_batch_with_one_bad_row_changes_nothing(method, size, cells, label):
    rows, _ = reference.generate_mixed_rows(0, 30 + size)
    model = NaiveBayes(method, prior={"a": 0.5, "b": 0.3, "c": 0.2}, kinds=KINDS).partial_fit(
        rows[:30], ["a", "b"] * 15
    )
    before = serialize_estimator(model)
    with pytest.raises(PusuError):
        model.partial_fit([*rows[30:], rows[0] | cells], ["c"] * size + [label])
    assert serialize_estimator(model) == before


@both_kinds
def test_compacting_keeps_the_useful_terms(method, tmp_path):
    rows, labels = reference.generate_mixed_rows(0, 1500)
    texts = [row["note"] or "" for row in rows]
    model = NaiveBayes(method, ngrams=2).fit(texts[:1000], labels[:1000])
    before = serialize_estimator(model)
    model.compact(max_terms=40).save(tmp_path / "small.pusu")
    small = pusu.load(tmp_path / "small.pusu")
    assert small.model_.features[0].width == 40
    assert small.score(texts[1000:], labels[1000:]) > model.score(texts[1000:], labels[1000:]) - 0.03
    assert_same_predictions(small, model.compact(max_terms=40), texts)
    assert_same_predictions(model.compact(max_terms=10**6), model, texts)
    assert serialize_estimator(model) == before
    for change in (small.partial_fit, small.forget, lambda *_: pusu.merge([model, small])):
        with pytest.raises(PusuError, match="compacted"):
            change(texts[:1], labels[:1])
