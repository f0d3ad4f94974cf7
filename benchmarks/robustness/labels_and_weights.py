"""Relative weights, a rare class, a column that is filled after the label, drifting labels and one example a class."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import pusu
from benchmarks.robustness.cases import Case, describe_model, fit_model, read_dataset


def iterate_cases(directory: Path) -> Iterator[Case]:
    banking, telco = read_dataset(directory, "banking77"), read_dataset(directory, "telco_churn")
    train, test = banking.train, banking.test
    model = pusu.NaiveBayes().fit(train[["text"]], train["label"], np.full(len(train), 1 / len(train)))
    yield Case("banking77, weights that sum to 1", describe_model(model, test), describe_model(fit_model(train), test))
    one_shot = train.groupby("label").head(1)
    scores = [fit_model(one_shot, method=method).score(test, test["label"]) for method in ("auto", "textbook")]
    yield Case("banking77, one row a class", f"accuracy {100 * scores[0]:.1f}", f"textbook {100 * scores[1]:.1f}")

    train, test, rng = telco.train, telco.test, np.random.default_rng(0)
    has_reason = (train["label"] == "Yes") & (rng.random(len(train)) < 0.8)
    model = fit_model(train.assign(reason=np.where(has_reason, rng.choice(["price", "moved"], len(train)), None)))
    yield Case(
        "telco_churn, a cancellation reason",
        describe_model(model, test.assign(reason=None)),
        describe_model(fit_model(train), test),
    )
    dated = train.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(len(train)) // 4, "D"))
    is_changed = (dated["day"] > dated["day"].quantile(0.8)) & (dated["InternetService"] == "No")
    estimates = [
        fit_model(rows).estimate_ for rows in (dated.assign(label=dated["label"].mask(is_changed, "Yes")), dated)
    ]
    results = [f"estimate {100 * each.accuracy:.1f}, forward {100 * each.forward_accuracy:.1f}" for each in estimates]
    yield Case("telco_churn, one segment churns in the last fifth", *results)

    (X, y), (test_X, test_y) = (_generate_rare_class(rng) for _ in range(2))
    precisions = [
        average_precision_score(test_y, pusu.NaiveBayes(method).fit(X, y).predict_proba(test_X)[:, 1])
        for method in ("auto", "textbook")
    ]
    yield Case("100 positives in a million", f"average precision {precisions[0]:.3f}", f"textbook {precisions[1]:.3f}")


def _generate_rare_class(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    X, y = rng.standard_normal((1_000_000, 10)), rng.permutation(1_000_000) < 100
    X[y] += 1.1
    return X, y
