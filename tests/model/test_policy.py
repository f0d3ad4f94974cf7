from dataclasses import replace

import numpy as np
import pytest

import pusu


def generate_rows(row_count, seed, separation=1.5):
    rng = np.random.default_rng(seed)
    is_positive = rng.random(row_count) < 0.25
    return {"x": rng.normal(separation * is_positive), "z": rng.normal(size=row_count)}, np.where(
        is_positive, "yes", "no"
    )


@pytest.fixture(scope="module", params=["auto", "textbook"])
def model(request):
    return pusu.NaiveBayes(request.param).fit(*generate_rows(4000, 0))


def test_min_precision_holds_on_new_rows_without_answering_too_few(model):
    X, y = generate_rows(40_000, 1)
    predicted = model.predict(X, min_precision=0.95)
    is_decided = predicted != None  # noqa: E711 (element-wise)
    precision = (predicted == y)[is_decided].mean()
    assert 0.945 <= precision < 0.975
    threshold = model.evaluate(X, y, min_precision=0.95).precision_threshold
    assert (threshold.coverage, threshold.accuracy) == pytest.approx((is_decided.mean(), precision))


def test_an_unreachable_precision_leaves_every_row_undecided():
    X, y = generate_rows(500, 0, separation=0)
    with pytest.warns(UserWarning, match="min_precision=0.95 cannot be reached"):
        assert set(pusu.NaiveBayes().fit(X, y).predict(X, min_precision=0.95)) == {None}


def test_a_cost_selects_the_highest_probability_times_cost(model):
    X, y = generate_rows(2000, 1)
    predicted = model.predict(X, cost={"yes": 9})
    np.testing.assert_array_equal(predicted == "yes", model.predict_proba(X)[:, 1] > 0.1)
    result, costs = model.evaluate(X, y, cost={"yes": 9}), np.where(y == "yes", 9, 1)
    assert result.mean_cost == pytest.approx(np.mean(costs * (predicted != y)))
    assert result.mean_cost < np.mean(costs * (model.predict(X) != y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": {"maybe": 2}}, '"maybe", which is not a class'),
        ({"cost": {"yes": -1}}, "positive numbers"),
        ({"cost": {"yes": 2}, "min_precision": 0.9}, "cannot be used with cost"),
        ({"min_precision": 95}, "min_precision is 95"),
        ({"min_confidence": "high"}, "min_confidence is 'high'"),
    ],
)
def test_an_invalid_decision_option_is_named(model, options, message):
    with pytest.raises(pusu.PusuError, match=message):
        model.predict(generate_rows(2, 1)[0], **options)


def test_min_precision_needs_leave_one_out_results():
    with pytest.raises(pusu.PusuError, match="leave-one-out"):
        pusu.GaussianNB().fit([[1], [2], [3]], [0, 1, 1]).predict([[1]], min_precision=0.9)


@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 4}])
def test_class_weight_multiplies_the_odds_through_save_and_learn(model, class_weight, tmp_path):
    def assert_odds_ratio(unweighted, labels):
        factor = 4 if class_weight != "balanced" else (labels == "no").sum() / (labels == "yes").sum()
        log_ratios = np.diff(weighted.predict_log_proba(X) - unweighted.predict_log_proba(X))
        np.testing.assert_allclose(log_ratios, np.log(factor), atol=1e-6)

    (X, y), (new_X, new_y) = generate_rows(4000, 0), generate_rows(1000, 1)
    pusu.NaiveBayes(model.method, class_weight=class_weight).fit(X, y).save(tmp_path / "weighted.pusu")
    weighted = pusu.load(tmp_path / "weighted.pusu")
    assert weighted.class_weight == class_weight
    assert_odds_ratio(model, y)
    # An update detects label noise under the weighted prior, so a separate unweighted model gets other weights.
    updated = weighted.partial_fit(new_X, new_y).model_
    assert_odds_ratio(pusu.NaiveBayes.from_model(replace(updated, options=model.model_.options)), np.append(y, new_y))


@pytest.mark.parametrize(
    "options", [{"class_weight": {"maybe": 2}}, {"class_weight": {"yes": 0}}, {"class_weight": "even"}]
)
def test_an_invalid_class_weight_is_rejected(options):
    with pytest.raises(pusu.PusuError, match=r"class.weight"):
        pusu.NaiveBayes(**options).fit(*generate_rows(50, 0))


def test_feature_attributes_follow_the_input_columns(model):
    assert model.feature_names_in_.tolist() == ["x", "z"]
    assert model.feature_importances_ == pytest.approx([1, 0], abs=0.02)
    counts = pusu.MultinomialNB().fit([[9, 5, 0], [0, 5, 9]] * 5, [0, 1] * 5)
    assert counts.feature_importances_ == pytest.approx([0.5, 0, 0.5])
