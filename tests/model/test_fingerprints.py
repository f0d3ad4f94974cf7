import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import pusu
from pusu.data.dataset import Dataset
from pusu.errors import DataError, PusuWarning
from pusu.evaluation.evaluate import evaluate_model
from pusu.model import fingerprints
from pusu.model.cell_hashes import hash_cells
from pusu.model.serialization import deserialize_model, serialize_model

pytestmark = pytest.mark.kernel
KINDS = {"note": "text", "shop": "category", "x": "number", "z": "number"}


def generate_rows(row_count, seed=0):
    """Noisy labels and rare words, so that a row which is not left out predicts itself."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    notes = [" ".join(f"w{word}" for word in rng.integers(3000, size=6)) for _ in y]
    shops, x = [f"s{shop}" for shop in rng.integers(5, size=row_count)], rng.normal(y, 1)
    return pa.table({"note": notes, "shop": shops, "x": x, "z": rng.normal(size=row_count)}), y


def fit_rows(X, y, method="auto", **options):
    return pusu.NaiveBayes(method, kinds=KINDS, **options).fit(X, y)


def list_fingerprints(estimator):
    settings, arrays = estimator.model_.fingerprints.export_state()
    return settings["level"], arrays["keys"].tolist(), arrays["weights"].tolist()


def hash_row(row, kinds=KINDS):
    schema = (
        pusu.NaiveBayes("textbook", kinds=kinds).fit(generate_rows(9)[0].select(list(kinds)), [0] * 9).model_.schema
    )
    return hash_cells(schema.encode_row(row), schema).item()


ROW = {"note": "Hello there, 世界", "shop": "north", "x": 0.0, "z": None}


def test_the_hash_is_pinned_because_saved_models_depend_on_it():
    assert hash_row(ROW) == -384412319530402103


def test_the_hash_ignores_column_order_ascii_case_padding_and_the_sign_of_zero():
    variant = ROW | {"note": " hello THERE, 世界\n", "x": -0.0, "z": -np.nan}
    assert hash_row(variant, dict(reversed(KINDS.items()))) == hash_row(ROW)


def test_the_hash_depends_on_every_cell_and_on_its_column():
    edits = [{}, {"note": "Hello there, 世间"}, {"shop": "North"}, {"shop": None}, {"x": 1e-300}, {"x": None, "z": 0.0}]
    assert len({hash_row(ROW | edit) for edit in edits}) == len(edits)


@pytest.mark.parametrize("limit", [100, 10_000])
def test_fingerprints_do_not_depend_on_how_the_rows_arrived(limit, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_FINGERPRINTS", limit)
    X, y = generate_rows(900)
    order = np.argsort(-y, kind="stable")  # so that class indices change
    X, y = X.take(order), y[order]
    expected = list_fingerprints(fit_rows(X, y, "textbook"))
    assert limit // 3 < len(expected[1]) <= limit or len(expected[1]) == 900
    streamed = fit_rows(X[:100], y[:100], "textbook").partial_fit(X[100:130], y[100:130]).partial_fit(X[130:], y[130:])
    assert list_fingerprints(streamed) == expected
    merged = pusu.merge([fit_rows(X[700:], y[700:], "textbook"), fit_rows(X[:700], y[:700], "textbook")])
    merged.model_ = deserialize_model(serialize_model(merged.model_))
    assert list_fingerprints(merged) == expected
    level, keys, _ = list_fingerprints(merged.forget(X[300:], y[300:]))
    remaining_keys = list_fingerprints(fit_rows(X[:300], y[:300], "textbook"))[1]
    assert set(keys) <= set(remaining_keys)
    assert len(keys) == pytest.approx(300 / 2**level, rel=0.6 * bool(level))


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_forget_refuses_rows_labels_and_weights_that_were_not_learned(method):
    X, y = generate_rows(400)
    model = fit_rows(X, y, method)
    before, shifted = serialize_model(model.model_), X[:3].set_column(3, "z", X["z"][3:6])
    for arguments in ((shifted, y[:3]), (X[:3], 1 - y[:3]), (X[:3], y[:3], [2, 2, 2])):
        with pytest.raises(DataError, match="never learned 3 of them"):
            model.forget(*arguments)
    assert serialize_model(model.model_) == before
    with pytest.raises(DataError, match="never learned 3 of them"):
        model.forget(X[:3], y[:3]).forget(X[:3], y[:3])


def test_a_count_matrix_row_is_recognized_in_any_storage_order():
    X = csr_array(np.array([[1.0, 2, 0], [0, 1, 3], [2, 2, 2], [1, 1, 0]]))
    model = pusu.NaiveBayes("multinomial").fit(X, [0, 1, 0, 0])
    with pytest.raises(DataError, match="never learned"):
        model.forget(csr_array(np.array([[2.0, 1, 0]])), [0])
    model.forget(csr_array(([0.0, 2, 1], [2, 1, 0], [0, 3]), (1, 3)), [0])
    assert model.model_.total_weight == 3


@pytest.mark.parametrize(("row_count", "limit"), [(200, 10_000), (800, 10_000), (800, 100)])
def test_learning_rows_again_warns_counts_them_twice_and_keeps_the_estimate(row_count, limit, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_FINGERPRINTS", limit)
    (X, y), (test_X, test_y) = generate_rows(row_count), generate_rows(2000, 1)
    model = fit_rows(X, y)
    estimate, accuracy = model.estimate_.accuracy, model.score(test_X, test_y)
    with pytest.warns(PusuWarning, match=f"already learned (about )?{row_count} rows"):
        model.partial_fit(X, y)
    assert model.model_.total_weight == 2 * row_count
    assert model.estimate_.accuracy == pytest.approx(estimate, abs=0.03)
    assert model.score(test_X, test_y) == pytest.approx(accuracy, abs=0.02)


def test_rows_that_repeat_by_chance_are_not_reported():
    rng = np.random.default_rng(0)
    X = pa.table({name: rng.choice(list("abcdef"), 2000) for name in "pqrs"})
    y = X["p"].to_numpy() == "a"
    model = pusu.NaiveBayes().fit(X[:1000], y[:1000])
    evaluation = evaluate_model(model.model_, Dataset.from_memory(X[1000:], y[1000:]))
    assert evaluation.training_rows > 400
    assert not evaluation.has_training_overlap
    with warnings.catch_warnings(action="error"):
        model.partial_fit(X[1000:], y[1000:])


@pytest.mark.parametrize("limit", [200, 10_000])
def test_evaluation_counts_the_learned_rows_and_scores_the_others(limit, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_FINGERPRINTS", limit)
    X, y = generate_rows(1500)
    model, is_exact = fit_rows(X[:700], y[:700]), limit > 700
    evaluation = evaluate_model(model.model_, Dataset.from_memory(X[200:], y[200:]))
    assert evaluation.training_rows == pytest.approx(500, abs=0 if is_exact else 100)
    assert evaluation.unseen.accuracy == pytest.approx(model.score(X[700:], y[700:]), abs=1e-12 if is_exact else 0.08)


def test_the_command_line_reports_learned_rows(cli, examples):
    data = [examples / "tickets.csv", examples / "tickets_checked.csv"]
    cli("train", data[0], "--target", "team", "-o", "m.pusu")
    unseen, mixed = cli("evaluate", "m.pusu", data[1], "--json").json, cli("evaluate", "m.pusu", *data, "--json").json
    assert (unseen["training_rows"], unseen["unseen"], mixed["training_rows"]) == (0, None, 358)
    assert mixed["unseen"]["accuracy"] == unseen["accuracy"]
    outcome = cli("evaluate", "m.pusu", *data)
    assert outcome.out.startswith("m.pusu on 80 rows that it has not learned")
    assert "has learned 358 of these rows" in outcome.err
    cli("report", "m.pusu", *data, "-o", "r.html")
    assert "On 80 rows that the model has not learned" in Path("r.html").read_text()
    assert "warning: the model had already learned 358 rows" in cli("learn", "m.pusu", data[0]).err


def test_compacting_or_merging_with_a_model_that_has_none_drops_the_fingerprints():
    X, y = generate_rows(200)
    model, other = fit_rows(X[:100], y[:100], "textbook"), fit_rows(X[100:], y[100:], "textbook")
    other.model_.fingerprints = None
    assert model.compact(10).model_.fingerprints is None
    for merged in (pusu.merge([model, other]), pusu.merge([other, model])):
        assert merged.forget(X[100:], y[100:]).model_.fingerprints is None
