"""Several labels a row, through the estimator and the commands."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils import estimator_checks, get_tags

import pusu

TAGS = ["billing", "login", "shipping", "urgent"]


def generate_rows(row_count, seed):
    """Each tag adds two of its own words to a text, and `urgent` also raises `amount`."""
    rng = np.random.default_rng(seed)
    is_present = rng.random((row_count, len(TAGS))) < 0.35
    texts = [
        " ".join(
            [f"{tag}{n}" for tag in np.compress(row, TAGS) for n in rng.integers(12, size=2)]
            + [f"w{n}" for n in rng.integers(200, size=5)]
        )
        for row in is_present
    ]
    X = pd.DataFrame(
        {"text": texts, "amount": rng.normal(is_present[:, 3]).round(2), "plan": rng.choice([*"ab"], row_count)}
    )
    return X, [np.compress(row, TAGS).tolist() for row in is_present], is_present.astype(int)


X, Y, MATRIX = generate_rows(600, 0)
NEW_X, NEW_Y, NEW_MATRIX = generate_rows(200, 1)


@pytest.fixture(scope="module", params=["auto", "textbook"])
def model(request):
    return pusu.NaiveBayes(request.param).fit(X, Y)


def test_lists_give_lists_by_descending_probability(model):
    predicted, probabilities = model.predict(NEW_X, threshold=0.3), model.predict_proba(NEW_X)
    assert predicted == [[TAGS[i] for i in np.argsort(-row, kind="stable") if row[i] > 0.3] for row in probabilities]
    result = model.evaluate(NEW_X, NEW_Y)
    matrix = [[tag in tags for tag in TAGS] for tags in model.predict(NEW_X)]
    assert result.micro_f1 == pytest.approx(metrics.f1_score(NEW_MATRIX, matrix, average="micro"))
    assert result.micro_f1 > 0.9
    assert model.score(NEW_X, NEW_Y) == pytest.approx(metrics.accuracy_score(NEW_MATRIX, matrix))


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_array])
def test_a_matrix_gives_a_matrix_and_the_same_probabilities(model, convert):
    fitted = pusu.NaiveBayes(model.method).fit(X, convert(MATRIX))
    np.testing.assert_allclose(fitted.predict_proba(NEW_X), model.predict_proba(NEW_X))
    assert fitted.predict(NEW_X).tolist() == [[tag in tags for tag in TAGS] for tags in model.predict(NEW_X)]


def test_joined_cells_and_indicator_columns_give_the_same_probabilities(model):
    joined = X.assign(label=[";".join(tags) or "[]" for tags in Y])
    columns = X.assign(**dict(zip(TAGS, MATRIX.T, strict=True)))
    for table, target in [(joined, None), (columns, TAGS)]:
        fitted = pusu.train(table, target, method=model.method)
        np.testing.assert_allclose(fitted.predict_proba(NEW_X), model.predict_proba(NEW_X))


def test_the_evidence_of_each_label_sums_to_its_log_odds(model):
    for result, labels, scores in zip(
        model.explain_rows(NEW_X[:20]),
        model.predict(NEW_X[:20]),
        model.predict_joint_log_proba(NEW_X[:20]),
        strict=True,
    ):
        assert [each.predicted for each in result.labels] == (labels or [TAGS[scores.argmax()]])
        for each in result.labels:
            total = each.prior + sum(item.log_odds for item in each.evidence)
            assert total == pytest.approx(scores[TAGS.index(each.predicted)], abs=1e-4)
    assert model.explain(NEW_X.iloc[0], label="login").labels[0].predicted == "login"


def test_each_label_has_its_own_top_words(model):
    assert [each.words[0].value.rstrip("0123456789") for each in model.inspect().classes] == TAGS


def test_a_cost_lowers_only_its_labels_threshold(model):
    default, costly = model.predict(NEW_X), model.predict(NEW_X, cost={"login": 1e9})
    assert {tag for before, after in zip(default, costly, strict=True) for tag in set(before) ^ set(after)} == {"login"}


def test_cross_validation_gives_label_set_metrics(model):
    validation = pusu.train(X.assign(label=Y), cv=3, method=model.method).validation_
    assert validation.rows == len(X)
    assert validation.micro_f1 == pytest.approx(model.evaluate(NEW_X, NEW_Y).micro_f1, abs=0.05)


def test_the_audit_finds_added_and_removed_labels():
    noisy = [sorted({*tags} ^ {"login"}) if index < 10 else tags for index, tags in enumerate(Y)]
    audit = pusu.audit(X.assign(label=noisy), top=10)
    assert sum(row.row <= 10 and row.suggested == Y[row.row - 1] for row in audit) >= 8


def test_relabelling_renames_labels_and_refuses_to_merge_ones_that_share_rows(model):
    renamed = model.relabel({"billing": "z"})
    np.testing.assert_allclose(renamed.predict_proba(NEW_X)[:, [3, 0, 1, 2]], model.predict_proba(NEW_X), atol=1e-6)
    with pytest.raises(pusu.PusuError, match="both"):
        model.relabel({"billing": "login"})


@pytest.mark.parametrize("name", ["representation_invariance", "output_format_predict", "output_format_predict_proba"])
def test_scikit_learns_multilabel_checks_pass(name):
    assert get_tags(pusu.NaiveBayes()).classifier_tags.multi_label
    getattr(estimator_checks, f"check_classifiers_multilabel_{name}")("NaiveBayes", pusu.NaiveBayes())


def test_the_commands_split_join_and_explain_labels(cli):
    for name, table, y in [("train.csv", X, Y), ("new.csv", NEW_X, NEW_Y)]:
        table.assign(label=["|".join(tags) or "[]" for tags in y]).to_csv(name, index=False)
    result = cli("train", "train.csv", "-o", "m.pusu")
    assert 'separated by "|"' in result.err and "micro F1" in result.out
    expected = pusu.load("m.pusu").predict(NEW_X)
    assert [row["predicted"] for row in cli("predict", "m.pusu", "new.csv", "--json").lines] == expected
    rows = list(csv.DictReader(io.StringIO(cli("predict", "m.pusu", "new.csv", "--top", "2", "--reasons", "1").out)))
    assert [row["predicted"] for row in rows] == list(map("|".join, expected))
    assert np.mean([row["label_1"] in row["reason_1"] for row in rows if row["predicted"]]) > 0.9
    [scores] = cli("evaluate", "m.pusu", "new.csv", "--min-precision", "0.95", "--json").lines
    assert scores["micro_precision"] >= 0.945 and scores["precision_threshold"]["coverage"] == scores["micro_recall"]
    assert "recall at 5" in cli("evaluate", "m.pusu", "new.csv").out
    assert "Label: login" in cli("explain", "m.pusu", "--text", "login1 login2 urgent3").out
    assert "shipping" in cli("inspect", "m.pusu").out
    assert "|" in cli("audit", "train.csv").out


def test_vectors_match_a_discriminant_for_each_label_through_updates(tmp_path):
    rng = np.random.default_rng(0)
    Y = (rng.random((900, 5)) < 0.3).astype(int)
    X = Y @ rng.normal(0, 0.5, (5, 32)) + rng.normal(size=(900, 32))
    expected = np.mean([LinearDiscriminantAnalysis().fit(X[:600], y[:600]).score(X[600:], y[600:]) for y in Y.T])
    model = pusu.NaiveBayes().fit({"v": X[:300]}, Y[:300]).partial_fit({"v": X[300:700]}, Y[300:700])
    model.forget({"v": X[600:700]}, Y[600:700]).save(tmp_path / "m.pusu")
    assert np.mean(pusu.load(tmp_path / "m.pusu").predict({"v": X[600:]}) == Y[600:]) > expected - 0.02
    with pytest.raises(pusu.errors.OptionError, match="needs the method auto"):
        pusu.NaiveBayes(method="textbook").fit({"v": X}, Y)


def test_many_columns_and_few_rows_give_a_valid_estimate_and_calibrated_probabilities():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 60))
    y = (X[:, :4] + 1.5 * rng.normal(size=(2200, 4)) > 0.5).astype(int)
    model = pusu.NaiveBayes().fit(X[:200], y[:200])
    evaluation = model.evaluate(X[200:], y[200:])
    assert model.estimate_.micro_f1 == pytest.approx(evaluation.micro_f1, abs=0.06)
    assert evaluation.ece < 0.07
