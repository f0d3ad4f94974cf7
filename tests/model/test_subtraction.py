import copy

import numpy as np
import pytest
import reference

import pusu
from pusu.errors import DataError
from pusu.model import subtraction
from pusu.model.serialization import serialize_model

pytestmark = pytest.mark.kernel


def generate_rows(row_count):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"{'confidential' * (word % 2)}{word}x" for word in rng.zipf(1.4, 8)) for _ in range(row_count)]
    return [{"text": text, "shop": f"s{index % 7}"} for index, text in enumerate(texts)], np.arange(row_count) % 3


@pytest.mark.parametrize("method", ["auto", "textbook", "bernoulli", "complement"])
def test_forgetting_in_place_equals_forgetting_on_a_copy(method, monkeypatch):
    X, y = generate_rows(300)
    X[5]["text"] += " unmistakably rarities"
    actual = pusu.NaiveBayes(method, ngrams=3, kinds={"text": "text", "shop": "category"}).fit(X, y)
    expected, features = copy.deepcopy(actual), list(actual.model_.features)
    for rows in (slice(0, 1), slice(290, 300), slice(1, 120)):
        actual.predict_proba(X)  # so that there are cached scores to invalidate
        actual.forget(X[rows], y[rows])
        with monkeypatch.context() as patch:
            patch.setattr(subtraction, "_is_minor_change", lambda *_: False)
            expected.forget(X[rows], y[rows])
        reference.assert_close(actual.predict_proba(X), expected.predict_proba(X), 1e-6)
    assert any(feature in features for feature in actual.model_.features)
    content = serialize_model(actual.model_)
    assert len(content) == pytest.approx(len(serialize_model(expected.model_)), abs=64)
    assert b"mista" not in content
    reference.assert_close(
        actual.partial_fit(X[:50], y[:50]).predict_proba(X), expected.partial_fit(X[:50], y[:50]).predict_proba(X), 1e-4
    )


def test_an_underflow_changes_nothing_even_without_fingerprints():
    X, y = generate_rows(100)
    model = pusu.NaiveBayes("textbook", kinds={"text": "text", "shop": "category"}).fit(X, y)
    model.model_.fingerprints = None
    before = serialize_model(model.model_)
    for row in (X[0] | {"text": "never seen"}, X[0] | {"shop": "never seen"}):
        with pytest.raises(DataError, match="never"):
            model.forget([row], y[:1])
        assert serialize_model(model.model_) == before
