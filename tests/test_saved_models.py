"""Models that a release saved. The files in saved/<format version>/ are never regenerated."""

import csv
import json

import numpy as np
import pytest
from reference import METHODS, assert_close
from saved.cases import CASES, DIRECTORY, UPDATES

import pusu
from pusu.model.serialization import FORMAT_VERSION


def parametrize_paths(paths):
    paths = sorted(paths)
    return pytest.mark.parametrize("path", paths, ids=[path.relative_to(DIRECTORY).as_posix() for path in paths])


def read_json(path):
    return json.loads(path.read_text("utf-8"))


CASE_PATHS = set(DIRECTORY.glob("*/cases/*.pusu"))
COMPACTED_PATHS = {path for path in CASE_PATHS if path.stem.endswith("_compacted")}
each_ticket_model = parametrize_paths(DIRECTORY.glob("*/*.pusu"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_every_earlier_format_has_a_model_of_each_method_and_case(version):
    directory = DIRECTORY / str(version)
    assert {path.stem for path in directory.glob("*.pusu")} == {*METHODS, "textbook"}
    assert {path.stem for path in directory.glob("cases/*.pusu")} == CASES.keys()


@each_ticket_model
def test_a_ticket_model_predicts_the_recorded_probabilities(path):
    model, expected = pusu.load(path), read_json(path.with_name("predictions.json"))
    assert model.method == path.stem
    assert model.classes_.tolist() == ["account", "billing", "sales", "shipping", "technical"]
    assert model.kinds_ == {"id": "ignore", "message": "text", "plan": "category", "amount": "number"}
    assert_close(model.predict_proba(expected["rows"]), expected["probabilities"][path.stem], 1e-6)


@each_ticket_model
def test_a_ticket_model_learns_and_forgets(path, examples):
    with (examples / "tickets_checked.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    model, labels = pusu.load(path), [row.pop("team") for row in rows]
    initial_predictions, initial_accuracy = model.predict(rows), model.score(rows, labels)
    assert model.partial_fit(rows, labels).score(rows, labels) > initial_accuracy
    changed_count = np.sum(model.forget(rows, labels).predict(rows) != initial_predictions)
    assert changed_count <= (4 if path.stem == "auto" else 0)


@parametrize_paths(CASE_PATHS)
def test_a_saved_model_predicts_the_recorded_probabilities_also_after_saving_again(path, tmp_path):
    case, expected = CASES[path.stem], read_json(path.with_suffix(".json"))
    pusu.load(path).save(tmp_path / "copy.pusu")
    for model in (pusu.load(path), pusu.load(tmp_path / "copy.pusu")):
        assert (model.method, model.kinds_) == (expected["method"], expected["kinds"])
        assert repr(model.classes_.tolist()) == repr(expected["classes"])
        assert_close(case.predict_test_rows(model), expected["loaded"], 1e-6 if model.method == "auto" else 1e-9)


@parametrize_paths(CASE_PATHS - COMPACTED_PATHS)
@pytest.mark.parametrize("update", UPDATES)
def test_a_saved_model_learns_forgets_and_merges(path, update):
    case, record = CASES[path.stem], read_json(path.with_suffix(".json"))
    model = UPDATES[update](case, pusu.load(path))
    actual, expected = case.predict_test_rows(model), np.array(record[update])
    if model.method == "auto":
        # An update refits the stacking weights, and the format does not fix how.
        assert np.abs(actual - expected).mean() < np.abs(record["loaded"] - expected).mean() / 2
    else:
        assert_close(actual, expected)


@parametrize_paths(COMPACTED_PATHS)
@pytest.mark.parametrize("update", UPDATES)
def test_a_saved_compacted_model_rejects_updates(path, update):
    with pytest.raises(pusu.errors.ModelError, match="compact"):
        UPDATES[update](CASES[path.stem], pusu.load(path))
