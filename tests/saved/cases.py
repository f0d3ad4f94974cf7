"""The models under saved/<format version>/cases, and the script that saves them: python tests/saved/cases.py VERSION.

Run it once, with the release that introduces the format. It refuses to replace an existing directory.
rows.csv is synthetic. The saved models were trained on it, so it must not change.
"""

import copy
import csv
import datetime
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse

import pusu

DIRECTORY = Path(__file__).parent
TRAINING_ROWS, UPDATE_ROWS, TEST_ROWS = slice(0, 180), slice(180, 230), slice(230, 240)
FORGOTTEN_ROWS = slice(150, 180)
WEIGHTS = 0.5 + np.arange(180) % 4 / 2
EVENT_MODELS = ("multinomial", "bernoulli", "presence", "binary", "hybrid", "complement")
CLASSES = ["billing", "shipping", "technical"]


@cache
def read_rows():
    with (DIRECTORY / "rows.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def select_columns(*names):
    return lambda rows: [{name: row[name] for name in names} for row in rows]


def create_typed_rows(rows):
    return [
        {
            "urgent": row["urgent"] == "true",
            "opened": datetime.datetime.fromisoformat(row["opened"]),
            "due": datetime.date.strptime(row["due"], "%d/%m/%Y"),
            "duration": datetime.timedelta(minutes=int(row["items"])),
        }
        for row in rows
    ]


def list_texts(rows):
    return [row["message"] for row in rows]


def list_tokens(rows):
    return [row["message"].split() for row in rows]


def count_tokens(rows):
    vocabulary = sorted({token for row in read_rows() for token in row["message"].lower().split()})
    return np.array([[row["message"].lower().split().count(token) for token in vocabulary] for row in rows])


def create_sparse_counts(rows):
    return scipy.sparse.csr_array(count_tokens(rows))


def create_numbers(rows):
    return np.array([[float(row["amount"] or "nan"), float(row["items"]), float(row["time"][:2])] for row in rows])


def create_category_codes(rows):
    return np.array([[len(row["plan"]), len(row["region"]), int(row["items"])] for row in rows])


select_all = select_columns("id", "message", "plan", "region", "urgent", "amount", "items", "opened", "due", "time")
select_table = select_columns("plan", "region", "amount")
select_mixed = select_columns("message", "plan", "amount")


def fit_once(case):
    return case.create_estimator().fit(*case.get_data(TRAINING_ROWS))


def fit_weighted(case):
    return case.create_estimator().fit(*case.get_data(TRAINING_ROWS), sample_weight=WEIGHTS)


def fit_incrementally(case):
    """Single rows come last, so that the file has the optional array `recent`."""
    model = case.create_estimator().fit(*case.get_data(slice(0, 120)))
    for rows in [slice(120, 175), *(slice(index, index + 1) for index in range(175, 180))]:
        model.partial_fit(*case.get_data(rows))
    return model


def fit_and_forget(case):
    return fit_once(case).forget(*case.get_data(slice(0, 30)))


def fit_and_merge(case):
    shards = [case.get_data(rows) for rows in (slice(0, 120), slice(120, 180))]
    first, second = ([row | {"label": label} for row, label in zip(X, y, strict=True)] for X, y in shards)
    template = pusu.train(first, **case.options)
    return pusu.merge([template, pusu.train(second, like=template)])


def fit_and_compact(case):
    return fit_once(case).compact(max_terms=20)


@dataclass(frozen=True)
class SavedCase:
    """`convert_rows` maps rows of rows.csv to X, and `convert_label` maps a label to its value in y."""

    convert_rows: Callable
    options: dict = field(default_factory=dict)
    estimator: str = "NaiveBayes"
    train: Callable = fit_once
    convert_label: Callable = str

    def create_estimator(self):
        return getattr(pusu, self.estimator)(**self.options)

    def get_data(self, row_slice):
        rows = read_rows()[row_slice]
        return self.convert_rows(rows), [self.convert_label(row["label"]) for row in rows]

    def predict_test_rows(self, model):
        return model.predict_proba(self.get_data(TEST_ROWS)[0])


def iterate_cases():
    for method in ("auto", "textbook"):
        options = {"method": method}
        yield f"{method}_all_kinds", SavedCase(select_all, options)
        yield f"{method}_table", SavedCase(select_table, options, convert_label=CLASSES.index)
        yield f"{method}_typed_cells", SavedCase(create_typed_rows, options, convert_label="billing".__eq__)
        yield f"{method}_numbers", SavedCase(create_numbers, options)
        yield f"{method}_text", SavedCase(list_texts, options)
        yield f"{method}_token_lists", SavedCase(list_tokens, options)
        yield f"{method}_jieba", SavedCase(list_texts, options | {"tokenizer": "jieba"})
        yield f"{method}_whitespace", SavedCase(list_texts, options | {"tokenizer": "whitespace"})
        yield f"{method}_trigrams", SavedCase(list_texts, options | {"ngrams": 3})
        yield f"{method}_counts", SavedCase(create_sparse_counts, options)
        yield f"{method}_weighted", SavedCase(select_mixed, options, train=fit_weighted)
        yield f"{method}_learned", SavedCase(select_mixed, options, train=fit_incrementally)
        yield f"{method}_text_learned", SavedCase(list_texts, options, train=fit_incrementally)
        yield f"{method}_forgotten", SavedCase(select_mixed, options, train=fit_and_forget)
        yield f"{method}_merged", SavedCase(select_mixed, options, train=fit_and_merge)
        yield f"{method}_compacted", SavedCase(select_mixed, options, train=fit_and_compact)
        yield f"{method}_text_compacted", SavedCase(list_texts, options, train=fit_and_compact)
    for method in EVENT_MODELS:
        yield f"{method}_text", SavedCase(list_texts, {"method": method, "ngrams": 2})
        yield f"{method}_counts", SavedCase(create_sparse_counts, {"method": method})
    prior = dict(zip(CLASSES, (0.5, 0.3, 0.2), strict=True))
    yield "auto_uniform_prior", SavedCase(select_table, {"prior": "uniform"})
    yield "textbook_options", SavedCase(select_all, {"method": "textbook", "alpha": 0.25, "ddof": 1, "prior": prior})
    yield "textbook_unsmoothed", SavedCase(select_table, {"method": "textbook", "alpha": 0, "prior": "laplace"})
    yield "preset_multinomial", SavedCase(create_sparse_counts, {"alpha": 0.5}, "MultinomialNB")
    yield "preset_multinomial_dense", SavedCase(count_tokens, {"fit_prior": False}, "MultinomialNB")
    yield "preset_bernoulli", SavedCase(create_sparse_counts, {}, "BernoulliNB")
    yield "preset_bernoulli_threshold", SavedCase(count_tokens, {"binarize": 1.0}, "BernoulliNB")
    yield "preset_complement", SavedCase(create_sparse_counts, {}, "ComplementNB")
    yield "preset_complement_norm", SavedCase(create_sparse_counts, {"norm": True}, "ComplementNB")
    yield "preset_categorical", SavedCase(create_category_codes, {"min_categories": 10}, "CategoricalNB")
    yield "preset_gaussian", SavedCase(create_numbers, {"var_smoothing": 0.01}, "GaussianNB")


CASES = dict(iterate_cases())
UPDATES = {
    "learned": lambda case, model: model.partial_fit(*case.get_data(UPDATE_ROWS)),
    "forgotten": lambda case, model: model.forget(
        *case.get_data(FORGOTTEN_ROWS), WEIGHTS[FORGOTTEN_ROWS] if case.train is fit_weighted else None
    ),
    "merged": lambda case, model: pusu.merge([model, copy.deepcopy(model)]),
}


def record_case(case, path):
    """Save the model to `path`, and return its attributes and its probabilities before and after each update."""
    case.train(case).save(path)
    model = pusu.load(path)
    record = {"method": model.method, "classes": model.classes_.tolist(), "kinds": model.kinds_}
    models = {"loaded": model}
    if case.train is not fit_and_compact:
        models |= {name: update(case, pusu.load(path)) for name, update in UPDATES.items()}
    return record | {name: case.predict_test_rows(each).tolist() for name, each in models.items()}


if __name__ == "__main__":
    output_directory = DIRECTORY / sys.argv[1] / "cases"
    output_directory.mkdir(parents=True)
    for name, case in CASES.items():
        record = record_case(case, output_directory / f"{name}.pusu")
        (output_directory / f"{name}.json").write_text(json.dumps(record) + "\n", encoding="utf-8")
