import numpy as np
import pandas as pd
import pytest

import pusu
from pusu.errors import DataError, OptionError

RNG = np.random.default_rng(0)
LABELS = np.where(RNG.random(600) < 0.3, "yes", "no")
IS_YES = LABELS == "yes"
TABLE = pd.DataFrame({"spend": RNG.normal(size=600) + IS_YES, "plan": RNG.choice(["a", "b", "c"], 600)})
TEXTS = [" ".join(RNG.choice(list("abcdefghijkl" + "mnop" * yes), 6)) for yes in IS_YES.tolist()]
COUNTS = RNG.poisson(1 + np.outer(IS_YES, [1, 0, 2, 0]))


@pytest.mark.parametrize(
    ("value", "missing"),
    [("too dear", None), ("price", "N/A"), (12.5, np.nan), ("2024-03-25", None), ("it cost more than I could pay", "")],
)
def test_a_column_filled_only_for_one_class_is_ignored_unless_it_has_a_kind(value, missing):
    is_filled = IS_YES & (np.arange(600) % 5 > 0)
    is_filled[np.argmin(IS_YES)] = True  # one stray cell
    X = TABLE.assign(reason=[value if filled else missing for filled in is_filled])
    model = pusu.NaiveBayes().fit(X, LABELS)
    assert model.model_.schema.ignore_reasons == {"reason": 'filled only for "yes"'}
    np.testing.assert_allclose(model.predict_proba(TABLE), pusu.NaiveBayes().fit(TABLE, LABELS).predict_proba(TABLE))
    assert pusu.NaiveBayes(kinds={"reason": "category"}).fit(X, LABELS).kinds_["reason"] == "category"


@pytest.mark.parametrize(
    "is_filled", [IS_YES | (np.arange(600) % 5 == 0), ~IS_YES & (np.arange(600) < 12)], ids=["both classes", "chance"]
)
def test_other_sparse_columns_are_kept(is_filled):
    assert pusu.NaiveBayes().fit(TABLE.assign(x=np.where(is_filled, 1.5, np.nan)), LABELS).kinds_["x"] == "number"


WIDE_TABLE = TABLE.assign(age=np.arange(600) * 7 % 61, region=list("nsew") * 150)
INDICES = np.arange(600)


@pytest.mark.parametrize(
    "cells",
    [
        np.where(IS_YES | (INDICES % 20 == 0), "price", None),
        np.where(IS_YES, 10.5 + INDICES, 0),
        np.where(IS_YES, np.where(INDICES % 2, "price", "moved"), "None"),
        np.where(IS_YES, [f"2024-{1 + index % 12:02}-{1 + index % 27:02}" for index in INDICES], "9999-12-31"),
    ],
    ids=["exceptions", "zero", "none", "fixed date"],
)
def test_exceptions_and_sentinels_do_not_hide_a_leak(cells):
    model = pusu.NaiveBayes().fit(WIDE_TABLE.assign(reason=cells), LABELS)
    assert model.model_.schema.ignore_reasons == {"reason": 'filled only for "yes"'}


@pytest.mark.parametrize("class_count", [2, 5])
def test_a_column_that_is_missing_only_for_the_usual_outcome_is_ignored(class_count):
    labels = np.where(IS_YES, [f"left {index % class_count}" for index in INDICES], "stayed")
    model = pusu.NaiveBayes().fit(WIDE_TABLE.assign(reason=np.where(IS_YES, "price", None)), labels)
    assert model.model_.schema.ignore_reasons["reason"].startswith('filled only for "left')


def test_a_flag_and_an_amount_that_both_classes_have_are_kept():
    X = WIDE_TABLE.assign(flag=np.where(IS_YES, "late", "none"), fee=(IS_YES | (INDICES % 20 == 0)) * (INDICES % 97))
    assert pusu.NaiveBayes().fit(X, LABELS).model_.schema.ignore_reasons == {}


def test_a_table_that_encodes_absence_as_missing_keeps_its_columns():
    y = np.arange(600) % 6
    X = {f"symptom {index}": [("x" if label == index else None) for label in y] for index in range(6)}
    assert set(pusu.NaiveBayes().fit(X, y).kinds_.values()) == {"category"}


@pytest.mark.parametrize("method", ["multinomial", "bernoulli", "complement"])
@pytest.mark.parametrize(
    "create", [np.asarray, np.ndarray.tolist, pd.DataFrame, lambda X: dict(zip("abcd", X.T, strict=True))]
)
def test_an_event_model_reads_a_dense_table_of_numbers_as_counts(create, method):
    expected = pusu.NaiveBayes(method, kinds={"counts": "counts"}).fit(COUNTS, LABELS).predict_proba(COUNTS)
    X = create(COUNTS)
    np.testing.assert_allclose(pusu.NaiveBayes(method).fit(X, LABELS).predict_proba(X), expected)
    if method == "multinomial":
        np.testing.assert_allclose(pusu.MultinomialNB().fit(COUNTS, LABELS).predict_proba(COUNTS), expected)


@pytest.mark.parametrize(("X", "kinds"), [(TABLE, None), (COUNTS, {"1": "number"})])
def test_an_event_model_without_text_or_counts_is_rejected(X, kinds):
    with pytest.raises(OptionError, match="event model for text or a matrix of counts"):
        pusu.NaiveBayes("multinomial", kinds=kinds).fit(X, LABELS)


def test_one_example_of_each_class_trains_only_on_text():
    labels = [f"intent {index}" for index in range(30)]
    texts = [f"please help with topic{index} now" for index in range(30)]
    assert pusu.NaiveBayes().fit(texts, labels).predict([f"topic{index}" for index in range(30)]).tolist() == labels
    with pytest.raises(DataError, match="looks like an ID"):
        pusu.NaiveBayes().fit(TABLE[:30], labels)
    with pytest.raises(DataError, match="looks like an ID"):
        pusu.train({"text": texts, "ticket_id": labels}, "ticket_id")


@pytest.mark.parametrize("X", [TEXTS, TABLE], ids=["text", "table"])
def test_fractional_weights_are_relative_through_every_update(X, tmp_path):
    weights = np.random.default_rng(1).uniform(0.5, 1.5, 600)

    def run_updates(scale):
        pusu.NaiveBayes().fit(X[:300], LABELS[:300], scale * weights[:300]).save(tmp_path / "m.pusu")
        model = pusu.load(tmp_path / "m.pusu").partial_fit(X[300:], LABELS[300:], sample_weight=scale * weights[300:])
        model.forget(X[:300], LABELS[:300], scale * weights[:300])
        assert model.model_.total_weight == pytest.approx(weights[300:].sum() / weights[:300].mean())
        return model.predict_proba(X)

    np.testing.assert_allclose(run_updates(1 / 600), run_updates(1000), atol=1e-3)


def test_weights_that_sum_to_1_give_the_unweighted_model_only_under_auto():
    weights = np.full(600, 1 / 600)
    expected = pusu.NaiveBayes().fit(TEXTS, LABELS).predict_proba(TEXTS)
    np.testing.assert_allclose(pusu.NaiveBayes().fit(TEXTS, LABELS, weights).predict_proba(TEXTS), expected, atol=1e-3)
    assert pusu.NaiveBayes("textbook").fit(TEXTS, LABELS, weights).model_.total_weight == pytest.approx(1)


def test_merged_models_share_one_weight_scale():
    weights, halves = np.repeat([0.001, 0.003], 300), (slice(0, 300), slice(300, 600))
    merged = pusu.merge([pusu.NaiveBayes().fit(TEXTS[half], LABELS[half], weights[half]) for half in halves])
    expected = pusu.NaiveBayes().fit(TEXTS, LABELS, weights).model_.class_counts
    np.testing.assert_allclose(merged.model_.class_counts, expected)
    merged.forget(TEXTS[300:], LABELS[300:], weights[300:])
    assert merged.model_.total_weight == pytest.approx(150)
