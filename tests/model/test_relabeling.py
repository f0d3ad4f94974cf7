import numpy as np
import pandas as pd
import pytest

import pusu
from pusu.errors import ModelError, OptionError

KINDS = {"note": "text", "visits": "poisson"}
MERGE = {"a": "z", "c": "z", "b": "a"}


def generate_rows(row_count, seed):
    random = np.random.default_rng(seed)
    labels = random.choice(4, row_count, p=[0.4, 0.3, 0.2, 0.1])
    noisy = lambda: np.where(random.random(row_count) < 0.6, labels, random.integers(0, 4, row_count))  # noqa: E731
    columns = {
        "note": [f"the w{i} and v{j}" for i, j in zip(noisy(), noisy(), strict=True)],
        "size": random.normal(labels, 2),
        "plan": np.array(list("pqrs"))[noisy()],
        "visits": random.poisson(2 + labels),
    }
    return pd.DataFrame(columns), pd.Series(np.array(list("abcd"))[labels])


X, Y = generate_rows(1500, 0)
X_TEST, Y_TEST = generate_rows(4000, 1)


@pytest.mark.parametrize("method", ["textbook", "bernoulli", "complement"])
def test_a_textbook_model_equals_one_trained_on_the_new_labels(method):
    model = pusu.NaiveBayes(method, kinds=KINDS).fit(X, Y)
    expected = pusu.NaiveBayes(method, kinds=KINDS).fit(X, Y.replace(MERGE))
    relabelled = model.relabel(MERGE)
    assert (list(relabelled.classes_), list(model.classes_)) == (["a", "d", "z"], list("abcd"))
    np.testing.assert_allclose(relabelled.predict_proba(X_TEST), expected.predict_proba(X_TEST), atol=1e-9)


def test_a_merged_auto_model_is_as_accurate_as_a_retrained_one_and_still_updates(tmp_path):
    new_y, new_y_test = Y.replace(MERGE), Y_TEST.replace(MERGE)
    pusu.NaiveBayes(kinds=KINDS).fit(X, Y).relabel(MERGE).save(tmp_path / "m.pusu")
    model, retrained = pusu.load(tmp_path / "m.pusu"), pusu.NaiveBayes(kinds=KINDS).fit(X, new_y)
    assert model.estimate_ is None
    assert model.score(X_TEST, new_y_test) == pytest.approx(retrained.score(X_TEST, new_y_test), abs=0.01)
    model.forget(X[:300], new_y[:300]).partial_fit(X[:300], new_y[:300])
    assert model.score(X_TEST, new_y_test) == pytest.approx(retrained.score(X_TEST, new_y_test), abs=0.01)


def test_swapping_labels_permutes_the_probabilities_and_keeps_the_estimate():
    model = pusu.NaiveBayes(kinds=KINDS).fit(X, Y)
    swapped = model.relabel({"a": "d", "d": "a"})
    assert swapped.estimate_ == model.estimate_
    np.testing.assert_allclose(swapped.predict_proba(X_TEST), model.predict_proba(X_TEST)[:, [3, 1, 2, 0]], atol=1e-5)


def test_priors_and_class_weights_follow_their_classes():
    options = {"prior": {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.4}, "class_weight": {"b": 3}}
    relabelled = pusu.NaiveBayes("textbook", kinds=KINDS, **options).fit(X, Y).relabel(MERGE)
    assert relabelled.prior == pytest.approx({"z": 0.4, "a": 0.2, "d": 0.4})
    assert relabelled.class_weight == {"z": 1, "a": 3, "d": 1}


@pytest.mark.parametrize("mapping", [{"e": "a"}, {"a": ""}, {"a": None}, {"a": ["x", "y"]}, ["a", "b"]])
def test_an_invalid_mapping_is_rejected(mapping):
    with pytest.raises(OptionError):
        pusu.NaiveBayes("textbook").fit(X, Y).relabel(mapping)


def test_a_compacted_model_is_rejected():
    with pytest.raises(ModelError, match="compacted"):
        pusu.NaiveBayes("textbook", kinds=KINDS).fit(X, Y).compact(2).relabel(MERGE)


@pytest.mark.parametrize(
    ("labels", "assignments", "expected"),
    [
        (["<=50K", ">50K", "n=1"], ["<=50K=low", "n=1=low"], [">50K", "low"]),
        ([1, 2, 3], ["1=2", "3=7"], [2, 7]),
        ([1, 2, 3], ["1=other"], [2, 3, "other"]),
    ],
)
def test_the_command_parses_labels_by_the_models_classes(cli, labels, assignments, expected):
    pusu.NaiveBayes("textbook").fit(["red rose", "blue sky", "green tea"], labels).save("m.pusu")
    assert cli("relabel", "m.pusu", *assignments, "-o", "n.pusu", "--json").json["rows"] == 3
    assert list(pusu.load("n.pusu").classes_) == expected
    assert cli("relabel", "m.pusu", "unknown=x", "-o", "n.pusu").code == 2
    assert "is an input" in cli("relabel", "m.pusu", *assignments, "-o", "m.pusu").err


def test_rows_with_several_labels_can_be_forgotten_after_their_labels_change_order():
    texts, labels = [f"a{i} b c" for i in range(60)], [["x", "y"], ["y"]] * 30
    model = pusu.NaiveBayes("textbook", kinds={"t": "text"}).fit({"t": texts}, labels).relabel({"x": "z"})
    assert model.forget({"t": texts[:1]}, [["z", "y"]]).model_.total_weight == 59
