import numpy as np
import pytest

import pusu
from pusu.model.fingerprints import RowFingerprints
from pusu.model.stacking import StackingModel

KINDS = {"note": "text", "shop": "category", "x": "number"}


def generate_rows(row_count, prefix):
    x = np.random.default_rng(row_count).normal(size=row_count)
    rows = [{"note": f"{prefix}{i % 7} w{i % 2}", "shop": f"{prefix}{i % 3}", "x": x[i]} for i in range(row_count)]
    return rows, [i % 2 for i in range(row_count)]


@pytest.mark.parametrize("first_label", [0, 9], ids=["known class", "new class"])
@pytest.mark.parametrize(
    ("method", "failure"),
    [("textbook", "feature"), ("textbook", "fingerprints"), ("auto", "feature"), ("auto", "refit")],
)
def test_a_small_batch_that_fails_midway_changes_nothing(method, failure, first_label, monkeypatch):
    (X, y), (new_X, new_y) = generate_rows(60, "old"), generate_rows(20, "new")
    model, reference = (pusu.NaiveBayes(method, kinds=KINDS).fit(X, y) for _ in range(2))
    new_y[0] = first_label

    def interrupt(*_):
        raise KeyboardInterrupt

    targets = {
        "feature": (type(model.model_.features[-1]), "count_batch"),
        "fingerprints": (RowFingerprints, "add_rows"),
        "refit": (StackingModel, "fit_rows"),
    }
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*targets[failure], interrupt)
        model.partial_fit(new_X, new_y)
    assert model.estimate_ == reference.estimate_
    assert model.predict_proba(X + new_X) == pytest.approx(reference.predict_proba(X + new_X), abs=1e-9)
    model.partial_fit(new_X, new_y)
    reference.partial_fit(new_X, new_y)
    assert model.predict_proba(new_X) == pytest.approx(reference.predict_proba(new_X), abs=1e-5)
