"""What auto promises on tables: Naive Bayes's three faults are mended, and its estimate can be trusted."""

import numpy as np
import pytest
from reference import generate_survey
from threadpoolctl import threadpool_info, threadpool_limits

from pusu import NaiveBayes
from pusu.model import serialization, stacking

(X, Y), (NEW, TRUTH) = generate_survey(0, 3000), generate_survey(1, 10_000)


def compute_metrics(change, method="auto"):
    """Accuracy and log loss on new rows, with both tables changed alike."""
    probabilities = NaiveBayes(method).fit(change(X), Y).predict_proba(change(NEW))
    return np.mean(probabilities.argmax(1) == TRUTH), -np.log(probabilities[np.arange(len(TRUTH)), TRUTH]).mean()


@pytest.fixture(scope="module")
def usual():
    return {method: compute_metrics(dict, method) for method in ("auto", "textbook")}


def test_auto_is_well_ahead_of_the_textbook_and_calibrated(usual):
    assert usual["auto"][0] > usual["textbook"][0] + 0.05
    assert NaiveBayes().fit(X, Y).predict_proba(NEW).max(1).mean() == pytest.approx(usual["auto"][0], abs=0.02)


@pytest.mark.parametrize("name", ["income", "region"])
def test_copies_of_a_column_are_not_counted_again(usual, name):
    def duplicate_columns(table):
        return table | {f"copy {i}": table[name] for i in range(5)}

    assert compute_metrics(duplicate_columns)[1] < 1.05 * usual["auto"][1]
    assert compute_metrics(duplicate_columns, "textbook")[1] > 1.2 * usual["textbook"][1]


def test_twenty_columns_of_noise_cost_under_a_point(usual):
    def add_noise_columns(table):
        rng, size = np.random.default_rng(2), len(table["income"])
        numbers = {f"number {i}": rng.normal(size=size) for i in range(10)}
        return table | numbers | {f"letter {i}": rng.choice(list("abcde"), size) for i in range(10)}

    assert compute_metrics(add_noise_columns)[0] > usual["auto"][0] - 0.01


def test_the_exponential_of_a_number_does_as_well_as_the_number(usual):
    def exponentiate_numbers(table):
        return table | {"income": np.exp(table["income"])}

    assert compute_metrics(exponentiate_numbers)[0] == pytest.approx(usual["auto"][0], abs=0.01)
    assert compute_metrics(exponentiate_numbers, "textbook")[0] < usual["textbook"][0] - 0.03


def test_a_category_beside_a_text_costs_nothing_and_may_help():
    def create_reviews(seed, size):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=size)
        words = (y[:, None] ^ (rng.random((size, 4)) < 0.3)) * 30 + rng.integers(30, size=(size, 4))
        shops = {"useless": rng.choice(list("abc"), size), "useful": np.array(["a", "b"])[y ^ (rng.random(size) < 0.2)]}
        return {"text": [" ".join(f"w{word}" for word in row) for row in words.tolist()]} | shops, y

    def accuracy(*ignored):
        return (
            NaiveBayes(kinds=dict.fromkeys(ignored, "ignore"))
            .fit(*create_reviews(0, 3000))
            .score(*create_reviews(1, 10_000))
        )

    alone = accuracy("useless", "useful")
    assert accuracy("useful") > alone - 0.005
    assert accuracy("useless") > alone + 0.04


@pytest.mark.parametrize(("size", "times"), [(3000, 1), (3000, 3), (7000, 3)])
def test_the_estimate_is_near_test_accuracy_even_when_rows_are_repeated(size, times):
    table, y = generate_survey(0, size)
    model = NaiveBayes().fit({name: np.tile(cells, times) for name, cells in table.items()}, np.tile(y, times))
    assert model.estimate_.accuracy == pytest.approx(model.score(NEW, TRUTH), abs=0.02)


def test_more_rows_than_the_sample_give_one_file_on_any_number_of_threads():
    table, y = generate_survey(0, 150_000)
    table["text"] = np.char.add("seen in ", table["region"])
    weights, files = np.random.default_rng(0).random(len(y)), set()
    for threads in (1, 2, 5):
        with threadpool_limits(threads):
            model = NaiveBayes(kinds={"text": "text"}, n_jobs=threads).fit(table, y, weights)
        files.add(serialization.serialize_model(model.model_))
    assert len(files) == 1


def test_a_category_of_rare_values_is_learned_but_joins_no_group():
    rng = np.random.default_rng(0)
    shops = rng.integers(1000, size=8000)
    table = {"shop": shops, "a": rng.random(8000), "b": rng.random(8000)}
    model = NaiveBayes(kinds={"shop": "category"}).fit(table, shops % 2)
    assert model.estimate_.accuracy > 0.99
    assert [sorted(group) for group in model.model_.features[0].grid.plan.groups] == [[0, 1]]


def test_a_large_sample_keeps_the_linked_pairs_and_few_others():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    numbers = rng.normal(size=(4000, 20)) + 0.4 * y[:, None]
    numbers[:, 18] = rng.normal(size=4000)
    numbers[:, 19] = numbers[:, 18] * (y - 0.5) + rng.normal(size=4000)
    small_sample, large_sample = (
        NaiveBayes().fit(numbers[:n], y[:n]).model_.features[0].grid.plan.groups for n in (500, 4000)
    )
    assert sorted(large_sample[0]) == [18, 19]
    assert len(large_sample) < 30 < 120 < len(small_sample)


def test_very_heavy_rows_with_a_copied_column_can_be_fitted_and_learned():
    model = NaiveBayes()
    for table, y in (generate_survey(0, 300), generate_survey(2, 300)):
        model.partial_fit(table | {"copy": table["region"]}, y, sample_weight=np.full(300, 1e15))
    assert model.score(NEW | {"copy": NEW["region"]}, TRUTH) > 0.6


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]}


@pytest.mark.skipif(not get_blas_thread_counts(), reason="this NumPy has no BLAS of its own")
def test_blas_has_one_thread_during_a_fit_and_its_own_number_after(monkeypatch):
    seen, minimize_loss = [], stacking.minimize_loss

    def record_threads(*args, **options):
        seen.append(get_blas_thread_counts())
        return minimize_loss(*args, **options)

    monkeypatch.setattr(stacking, "minimize_loss", record_threads)
    with threadpool_limits(2):
        NaiveBayes().fit(*generate_survey(0, 50)).partial_fit(*generate_survey(1, 50))
        assert (seen, get_blas_thread_counts()) == ([{1}, {1}], {2})
