import numpy as np
import pandas as pd
import pytest

import pusu
from pusu.errors import DataError, OptionError
from pusu.training import cross_validation, fit


def create_rows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    labels = (rng.random(row_count) < 0.3).astype(int)
    texts = [" ".join(f"w{word}" for word in rng.integers(0, 40, 8) + 6 * label) for label in labels]
    return pd.DataFrame(
        {"x": rng.normal(labels), "plan": rng.choice(list("abc"), row_count), "text": texts, "label": labels}
    )


@pytest.mark.parametrize("method", ["auto", "textbook"])
@pytest.mark.parametrize("sample_rows", [400, 16_000])
def test_every_row_is_scored_about_as_new_rows_are(method, sample_rows, monkeypatch):
    monkeypatch.setattr(fit, "get_sample_size", lambda *_: sample_rows)
    rows, test_rows = create_rows(2000), create_rows(4000, 1)
    model = pusu.train(rows, cv=5, method=method)
    assert (model.validation_.rows, [score.support for score in model.validation_.classes]) == (
        2000,
        np.bincount(rows["label"]).tolist(),
    )
    assert model.validation_.accuracy == pytest.approx(model.score(test_rows, test_rows["label"]), abs=0.025)
    plain_model = pusu.train(rows, method=method)
    assert plain_model.validation_ is None
    np.testing.assert_array_equal(model.predict_proba(test_rows), plain_model.predict_proba(test_rows))


@pytest.mark.parametrize("row_count", [300, 1500])
def test_a_fold_model_does_not_depend_on_the_labels_of_its_fold(row_count, monkeypatch):
    rows = create_rows(row_count).assign(day=np.arange(row_count))
    fold_models, fit_fold = [], cross_validation._fit_fold
    monkeypatch.setattr(
        cross_validation, "_fit_fold", lambda *args: fold_models.append(fit_fold(*args)) or fold_models[-1]
    )
    for labels in (rows["label"], rows["label"].mask(rows["day"] > 0.85 * row_count, 1 - rows["label"])):
        pusu.train(rows.assign(label=labels), cv=4, time="day", n_jobs=1)
    before, after = (fold_models[index].predict_one(rows.iloc[0].to_dict()) for index in (3, 7))
    assert before == pytest.approx(after, abs=1e-4)


def test_folds_are_stratified():
    rows = pd.DataFrame({"x": np.arange(100) % 20 + np.arange(100) / 1000, "label": np.arange(100) % 20})
    assert pusu.train(rows, cv=5, method="textbook").validation_.accuracy == 1


def test_selecting_among_noise_columns_does_not_inflate_the_accuracy():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(120, 300))).assign(label=np.arange(120) % 2)
    assert pusu.train(rows, cv=5).validation_.accuracy < 0.62


@pytest.mark.parametrize("fold_count", [2, 5])
@pytest.mark.parametrize("group", ["customer_id", None], ids=["groups", "duplicates"])
def test_related_rows_share_a_fold(group, fold_count):
    rows = create_rows(400).assign(label=np.random.default_rng(5).integers(0, 2, 400))
    if group:
        rows[group] = np.arange(400)
    copies = pd.concat([rows.assign(x=rows["x"] + shift * bool(group)) for shift in (0, 1e-4, 2e-4)])
    validation = pusu.train(copies, cv=fold_count, group=group).validation_
    assert (validation.rows, validation.accuracy) == (1200, pytest.approx(0.5, abs=0.08))


def test_rows_that_recur_by_chance_are_spread_over_the_folds():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 900))
    assert pusu.train({"a": a, "b": b, "label": (a + b) % 3}, cv=5).validation_.accuracy == 1


def test_dated_rows_are_scored_only_by_earlier_ones():
    x, days = np.random.default_rng(0).normal(size=1200), np.arange(1200)
    labels = np.where(days >= 1000, "new", np.where(x > 0, "high", "low"))
    rows = pd.DataFrame({"x": x + 50 * (days >= 1000), "day": pd.to_datetime(days, unit="D"), "label": labels})
    validation = pusu.train(rows, cv=5).validation_
    assert (validation.rows, validation.accuracy) == (1000, pytest.approx(0.79, abs=0.02))


@pytest.mark.parametrize(("cv", "error"), [(1, OptionError), (21, OptionError), (2.5, OptionError), (8, DataError)])
def test_an_unusable_fold_count_is_rejected(cv, error):
    with pytest.raises(error, match="cv"):
        pusu.train(create_rows(6), cv=cv)
