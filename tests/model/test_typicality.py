import random

import numpy as np
import pandas as pd
import pytest
import reference
from scipy.sparse import csr_array

import pusu
from pusu import NaiveBayes
from pusu.data.dataset import Dataset
from pusu.errors import ModelError, OptionError
from pusu.evaluation.atypical_rows import describe_atypical_rows
from pusu.model.predictions import predict_batches

pytestmark = pytest.mark.kernel

METHODS = pytest.mark.parametrize("method", ["auto", "textbook"])


def generate_counts(seed, size, topics=(0, 1, 2)):
    """Each topic has 100 of the 400 words, and the word frequencies are skewed."""
    rng, y = np.random.default_rng(seed), np.resize(topics, size)
    words = 100 * y[:, None] + np.minimum(rng.geometric(0.04, (size, 8)), 99)
    return csr_array((np.ones(words.size), (np.arange(size).repeat(8), words.ravel())), (size, 400)), y


def generate_texts(seed, size, topics=(0, 1, 2)):
    (X, y), rng = generate_counts(seed, size, topics), random.Random(seed)
    rows = np.split(X.indices, X.indptr[1:-1])
    return [" ".join([*(f"w{word}" for word in row), f"x{rng.randrange(3000)}"]) for row in rows], y


def generate_table(seed, size, topics=(0, 1, 2)):
    rng, y = np.random.default_rng(seed), np.resize(topics, size)
    colours = np.array(["red", "green", "blue", "grey"])[
        np.where(rng.random(size) < 0.9, y, rng.integers(3, size=size))
    ]
    return pd.DataFrame({"size": rng.normal(y**2, 1), "age": rng.normal(0, 1, size), "colour": colours}), y


def generate_mix(seed, size, topics=(0, 1, 2)):
    """Only the text follows `topics`."""
    X, y = generate_table(seed, size)
    return X.assign(note=generate_texts(seed, size, topics)[0]), y


def test_known_words_in_unknown_pairs_are_atypical():
    rng = np.random.default_rng(0)
    starts = rng.integers(100, size=1200)
    sentences = [[f"w{(start + offset) % 100}" for offset in range(8)] for start in starts]
    model = NaiveBayes().fit([" ".join(words) + f" x{rng.integers(999)}" for words in sentences], starts % 2)
    assert np.median(model.score_samples([" ".join(words) for words in sentences[:100]])) > 0.3
    assert np.median(model.score_samples([" ".join(words[::-1]) for words in sentences[:100]])) < 0.01


def predict_rows(model, X, **options):
    return [
        row for batch in predict_batches(model.model_, Dataset.from_memory(X), **options) for row in batch.to_pylist()
    ]


@METHODS
@pytest.mark.parametrize("generate", [generate_texts, generate_counts, generate_table, generate_mix])
def test_typicality_is_uniform_on_new_rows_and_low_on_another_topic(method, generate):
    model = NaiveBayes(method).fit(*generate(0, 900))
    typicalities = model.score_samples(generate(1, 900)[0])
    reference.assert_close([np.mean(typicalities < level) for level in (0.1, 0.5, 0.9)], [0.1, 0.5, 0.9], 0.07)
    assert np.mean(model.score_samples(generate(2, 100, [3])[0]) < 0.02) > 0.9


@METHODS
def test_one_number_in_other_units_makes_a_row_atypical(method):
    X, y = generate_table(0, 900)
    assert NaiveBayes(method).fit(X, y).score_samples(X[:50].assign(age=1000.0)).max() < 0.01


@METHODS
def test_an_extreme_poisson_count_is_atypical(method):
    y = np.arange(600) % 2
    model = NaiveBayes(method, kinds={"n": "poisson"}).fit({"n": np.random.default_rng(0).poisson(3 + 6 * y)}, y)
    ordinary, extreme = model.score_samples({"n": [3, 60]})
    assert ordinary > 0.3 and extreme == 0


def test_a_text_alone_is_ranked_by_its_words_and_an_empty_row_ranks_lowest():
    model = NaiveBayes().fit(*generate_mix(0, 900))
    assert np.median(model.score_samples(generate_texts(1, 200)[0])) > 0.3
    assert model.score_samples([""]).tolist() == [0]


def test_typicality_stays_calibrated_through_updates(tmp_path):
    (X, y), test_rows = generate_table(0, 1800), generate_table(1, 900)[0]
    model = NaiveBayes().fit(X[:600], y[:600]).partial_fit(X[600:1200], y[600:1200])
    model = pusu.merge([model, pusu.train(X[1200:].assign(label=y[1200:]), "label", like=model)])
    model.forget(X[:300], y[:300]).save(tmp_path / "model.pusu")
    typicalities = model.score_samples(test_rows)
    assert np.mean(typicalities < 0.1) == pytest.approx(0.1, abs=0.04)
    reference.assert_close(pusu.load(tmp_path / "model.pusu").score_samples(test_rows), typicalities)


def test_a_compacted_model_has_no_typicality_but_keeps_its_minimum_confidence():
    texts, y = generate_texts(0, 300)
    model = NaiveBayes().fit(texts, y).compact(200)
    with pytest.raises(ModelError, match="cannot compute typicality"):
        model.score_samples(texts)
    assert predict_rows(model, texts[:1], min_confidence=0.4)[0]["predicted"] == 0


def test_a_minimum_confidence_leaves_an_atypical_row_undecided_unless_the_minimum_typicality_is_zero():
    X, y = generate_table(0, 900)
    model, rows = NaiveBayes().fit(X, y), {"size": [4.0, 4.0], "age": [0.0, 500.0], "colour": ["blue"] * 2}
    assert [row["predicted"] for row in predict_rows(model, rows, min_confidence=0.6)] == [2, None]
    assert [row["predicted"] for row in predict_rows(model, rows, min_confidence=0.6, min_typicality=0)] == [2, 2]
    assert [row["typicality"] for row in predict_rows(model, rows, typicality=True)] == model.score_samples(
        rows
    ).tolist()
    with pytest.raises(OptionError, match="min_typicality"):
        predict_rows(model, rows, min_typicality=5)


def test_a_model_of_few_rows_calls_no_row_clearly_atypical():
    X, y = generate_table(0, 60)
    assert predict_rows(NaiveBayes().fit(X, y), X[:1].assign(age=500.0), min_confidence=0.1)[0]["predicted"] is not None


def test_the_notice_counts_atypical_rows_only_when_chance_does_not_explain_them():
    model = NaiveBayes().fit(*generate_texts(0, 900)).model_

    def describe_texts(texts, row_count):
        (task,) = Dataset.from_memory(texts).iterate_tasks(model.schema)
        return describe_atypical_rows(model, task.encode_batch(), row_count)

    assert describe_texts(generate_texts(1, 500)[0], 500) is None
    assert describe_texts(["never seen"], 1).startswith("1 of 1 row is unlike")
    assert describe_texts(["never seen", "w1 w2 w3"] * 10, 2000).startswith("about 1,000 of 2,000 rows are unlike")
