import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import pusu
from pusu.data import dataset as dataset_module
from pusu.data.dataset import Dataset
from pusu.errors import PusuWarning
from pusu.evaluation import drift

KINDS = {"visits": "poisson", "note": "text", "day": "date", "zip": "category"}


def generate_rows(row_count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, row_count)
    informative = lambda: np.where(random.random(row_count) < 0.8, labels, 1 - labels)  # noqa: E731
    return pd.DataFrame(
        {
            "amount": random.normal(50 + 15 * labels, 10).round(2),
            "plan": np.array(["free", "plus"])[informative()],
            "visits": random.poisson(2 + 3 * labels),
            "note": [f"the {['slow', 'fine'][i]} order w{random.zipf(1.5)}" for i in informative()],
            "day": [f"2024-{1 + 6 * i + random.integers(6):02}-15" for i in informative()],
            "zip": [f"z{value}" for value in random.integers(0, 3000, row_count)],
            "noise": random.normal(size=row_count),
            "label": labels,
        }
    )


@pytest.fixture(scope="module", params=["auto", "textbook"])
def model(request):
    return pusu.train(generate_rows(2000, 0), method=request.param, kinds=KINDS)


@pytest.mark.parametrize("row_count", [0, 1, 20, 200, 20_000])
def test_rows_from_the_training_distribution_have_no_drift(model, row_count):
    for seed in range(1, 2 if row_count > 200 else 8):
        rows = generate_rows(row_count, seed)
        assert model.detect_drift(rows) == {}
        with warnings.catch_warnings(action="error"):
            model.predict(rows)


@pytest.mark.parametrize(
    ("column", "transform", "change", "expected_text"),
    [
        *((name, lambda _: None, "missing", "in 100% of rows") for name in ("amount", "plan", "visits", "note", "day")),
        ("amount", lambda values: values * 100, "distribution", "is above"),
        ("amount", lambda values: values / 100, "distribution", "is at most"),
        ("visits", lambda values: values * 60, "distribution", "is above"),
        ("plan", lambda values: values.replace("plus", "{pro}"), "unseen", 'such as "{pro}"'),
        ("plan", lambda _: "free", "distribution", 'is "free" in 100% of rows'),
        ("note", lambda _: "la commande est lente", "unknown words", "100% unknown words"),
    ],
)
@pytest.mark.kernel
def test_only_the_changed_column_is_reported(model, column, transform, change, expected_text):
    rows = generate_rows(300, 1)
    rows = rows.assign(**{column: transform(rows[column])})
    with pytest.warns(PusuWarning, match=f'column "{column}"'):
        model.predict(rows)
    result = model.detect_drift(rows)
    assert list(result) == [column]
    assert result[column].to_json()["change"] == change
    assert expected_text in result[column].message


@pytest.mark.parametrize("method_name", ["predict_proba", "predict_log_proba", "score", "evaluate"])
def test_python_methods_warn_at_the_callers_line(model, method_name):
    rows = generate_rows(50, 1).assign(amount=None)
    with pytest.warns(PusuWarning, match='"amount" is missing') as caught:
        getattr(model, method_name)(rows, *([] if method_name.startswith("predict") else [rows["label"]]))
    assert [warning.filename for warning in caught] == [__file__]


def test_predict_compares_all_batches_of_a_sorted_input_together(model, monkeypatch):
    monkeypatch.setattr(dataset_module, "TASK_NUMBER_BYTES", 2**16)
    rows = generate_rows(9000, 1).sort_values("amount")
    with warnings.catch_warnings(action="error"):
        model.predict(rows)
    with pytest.warns(PusuWarning, match='"plan" is missing'):
        model.predict(rows.assign(plan=rows["plan"].where(np.arange(9000) < 6000)))


def test_a_long_series_of_small_text_calls_is_still_checked():
    rows = generate_rows(500, 0)[["note", "label"]]
    model = pusu.train(rows, kinds={"note": "text"})
    for _ in range(50):
        model.predict(rows[:50])
    with pytest.warns(PusuWarning, match="unknown words"):
        for _ in range(21):
            model.predict(["la commande est lente"] * 50)


def generate_skewed_rows(row_count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, row_count)
    gains = (random.random(row_count) < 0.1 + 0.3 * labels) * random.lognormal(7 + labels, 1.5)
    return pd.DataFrame({"gain": gains, "age": random.normal(40 + 2 * labels, 10), "label": labels})


@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_saved_textbook_model_detects_other_units_in_a_skewed_column(factor, tmp_path):
    pusu.train(generate_skewed_rows(3000, 0), method="textbook").save(tmp_path / "m.pusu")
    model, rows = pusu.load(tmp_path / "m.pusu"), generate_skewed_rows(1000, 1)
    assert model.detect_drift(rows) == {}
    with pytest.warns(PusuWarning, match='column "gain"'):
        model.predict(rows.assign(gain=rows["gain"] * factor))


def test_the_quantiles_of_an_unrepresentative_first_batch_cause_no_warning():
    rows, model = generate_rows(3000, 0)[["amount", "label"]].sort_values("amount"), pusu.NaiveBayes("textbook")
    for batch in (rows[:500], rows[500:]):
        model.partial_fit(batch[["amount"]], batch["label"])
    assert model.detect_drift(generate_rows(1000, 1)) == {}


def test_a_rare_class_with_outlying_values_causes_no_warning():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100_000, 2)), np.arange(100_000) < 300
    X[y] += 1000
    assert pusu.NaiveBayes("textbook").fit(X, y).detect_drift(random.normal(size=(2000, 2))) == {}


def test_another_mix_of_the_classes_is_not_reported(model):
    rows = generate_rows(2000, 1).query("label == 1")
    assert model.detect_drift(rows) == {}
    assert "amount" in model.detect_drift(rows.assign(amount=rows["amount"] * 2))


def test_an_unimportant_column_and_later_dates_are_not_reported(model):
    assert model.detect_drift(generate_rows(300, 1).assign(noise=None, day="2025-03-03")) == {}


def test_columns_that_a_list_of_texts_omits_are_not_reported(model):
    assert model.detect_drift(generate_rows(300, 1)["note"].tolist()) == {}


def test_a_compacted_model_does_not_report_the_words_that_it_dropped():
    rows = generate_rows(500, 0)[["note", "label"]]
    assert pusu.train(rows, kinds={"note": "text"}).compact(1).detect_drift(rows) == {}


@pytest.mark.parametrize("max_bytes", [8 * 2**20, 20_000])
def test_the_sample_is_bounded_and_independent_of_batches_and_merging(model, monkeypatch, max_bytes):
    monkeypatch.setattr(drift, "_SAMPLE_BYTES", max_bytes)
    dataset, samples = Dataset.from_memory(generate_rows(9000, 1)), []
    for max_rows in (700, 9000):
        observer = drift.DriftObserver()
        for task in reversed(list(dataset.iterate_tasks(model.model_.schema, max_rows=max_rows))):
            shard_observer = observer.create_empty()
            shard_observer.observe_batch(task.encode_batch())
            observer.merge(pickle.loads(pickle.dumps(shard_observer)))
        samples.append(observer.get_sample().row_indices.tolist())
    assert samples[0] == samples[1]
    assert len(samples[0]) == drift.SAMPLE_ROWS if max_bytes > 10**6 else 100 < len(samples[0]) < 400
    assert np.mean(samples[0]) == pytest.approx(4500, rel=0.03)


def test_the_commands_name_the_changed_column(cli, tmp_path):
    pusu.train(generate_rows(2000, 0), kinds=KINDS).save("m.pusu")
    generate_rows(300, 1).to_csv("clean.csv", index=False)
    generate_rows(300, 1).assign(amount=None).to_csv("changed.csv", index=False)
    message = 'column "amount" is missing in 100% of rows; in training, 0%.'
    for arguments in (["predict"], ["evaluate"], ["report", "-o", "r.html"]):
        assert "differ" not in cli(*arguments, "m.pusu", "clean.csv").err
        assert message in cli(*arguments, "m.pusu", "changed.csv").err
    assert "is missing in 100% of rows" in (tmp_path / "r.html").read_text("utf-8")
    assert message in cli("predict", "m.pusu", "changed.csv", "--cluster", "local", "--jobs", 1).err
    assert cli("evaluate", "m.pusu", "clean.csv", "--json").json["drift"] == {}
    assert cli("evaluate", "m.pusu", "changed.csv", "--json").json["drift"]["amount"]["message"] == message
