import numpy as np
import pytest
from reference import assert_close

import pusu
from pusu import NaiveBayes
from pusu.data.batch import StringColumn
from pusu.errors import OptionError
from pusu.model.term_limit import list_limited_features
from pusu.text.ngrams import TermEncoder
from pusu.text.term_filter import PRIORITY_BITS, JoinSample, create_filter, query_joins
from pusu.text.tokenizer import Tokenizer
from pusu.training import term_limit

pytestmark = pytest.mark.kernel

LIMIT = 3000


def generate_texts(seed, size):
    rng, y = np.random.default_rng(seed), np.arange(size) % 3
    words = np.minimum(rng.geometric(0.02, (size, 14)), 400) + 9 * y[:, None] * (rng.random((size, 14)) < 0.4)
    return [" ".join(f"word{word}" for word in row) for row in words], y


def list_counts(model, words_only=False):
    (feature,) = list_limited_features(model.model_)
    vocabulary, (ids, classes, counts) = feature.encoder.vocabulary, feature.counts.list_entries()
    entries = zip(vocabulary.get_term_types(ids).tolist(), ids.tolist(), classes.tolist(), counts.tolist(), strict=True)
    return {(kind, vocabulary.get_tokens(id), c): n for kind, id, c, n in entries if not (kind and words_only)}


def count_terms(model):
    return model.model_.features[0].term_count


@pytest.fixture(params=["by frequency", "by filter"])
def route(request, monkeypatch):
    if request.param == "by filter":
        monkeypatch.setattr("pusu.training.term_limit.MIN_CANDIDATE_JOINS", 1)
    return request.param


@pytest.mark.parametrize("options", [{}, {"ngrams": 3}, {"method": "textbook", "ngrams": 2}], ids=str)
def test_the_limit_keeps_every_word_and_the_exact_counts_of_some_joins(route, options):
    texts, y = generate_texts(0, 1500)
    bounded, unbounded = NaiveBayes(max_terms=LIMIT, **options).fit(texts, y), NaiveBayes(**options).fit(texts, y)
    assert LIMIT / 4 < count_terms(bounded) <= LIMIT < count_terms(unbounded) / 2
    assert list_counts(bounded).items() <= list_counts(unbounded).items()
    assert list_counts(bounded, True) == list_counts(unbounded, True)
    test_rows = generate_texts(1, 3000)
    assert bounded.score(*test_rows) > unbounded.score(*test_rows) - 0.03
    assert bounded.estimate_.accuracy == pytest.approx(bounded.score(*test_rows), abs=0.04)


def test_the_result_does_not_depend_on_the_row_order_or_the_batches(route, monkeypatch):
    texts, y = generate_texts(0, 1500)
    expected = list_counts(NaiveBayes(max_terms=LIMIT, n_jobs=1).fit(texts, y))
    monkeypatch.setattr("pusu.data.dataset.TASK_TEXT_BYTES", 5000)
    assert list_counts(NaiveBayes(max_terms=LIMIT, n_jobs=3).fit(texts[::-1], y[::-1])) == expected


def test_under_the_limit_nothing_changes(route):
    texts, y = generate_texts(0, 100)
    unbounded = NaiveBayes().fit(texts, y)
    assert_close(
        NaiveBayes(max_terms=count_terms(unbounded)).fit(texts, y).predict_proba(texts), unbounded.predict_proba(texts)
    )


@pytest.mark.parametrize("size", [5, 1000])
def test_forgetting_leaves_the_counts_of_the_other_rows(route, size, tmp_path):
    texts, y = generate_texts(0, 1500)
    texts[0] = "top secret " * 2
    NaiveBayes(max_terms=LIMIT).fit(texts, y).save(tmp_path / "model.pusu")
    model, remainder = (
        pusu.load(tmp_path / "model.pusu").forget(texts[:size], y[:size]),
        NaiveBayes().fit(texts[size:], y[size:]),
    )
    assert list_counts(model).items() <= list_counts(remainder).items()
    assert list_counts(model, True) == list_counts(remainder, True)
    model.save(tmp_path / "model.pusu")
    assert b"secret" not in (tmp_path / "model.pusu").read_bytes()


def test_learning_and_merging_keep_the_limit_and_can_be_forgotten(route):
    texts, y = generate_texts(0, 2400)
    model = NaiveBayes(max_terms=LIMIT).fit(texts[:600], y[:600])
    for start, end in [(600, 1500), *((start, start + 30) for start in range(1500, 1800, 30))]:
        assert count_terms(model.partial_fit(texts[start:end], y[start:end])) <= LIMIT
    model = pusu.merge([model, NaiveBayes(max_terms=LIMIT).fit(texts[1800:], y[1800:])])
    assert count_terms(model) <= LIMIT
    model.forget(texts[600:], y[600:])
    first = list_counts(NaiveBayes().fit(texts[:600], y[:600]))
    assert all(count <= first[key] for key, count in list_counts(model).items())
    assert list_counts(model, True) == {key: count for key, count in first.items() if not key[0]}


def test_leaving_groups_out_does_not_restore_dropped_joins(route):
    texts, y = generate_texts(0, 1500)
    grouped = NaiveBayes(max_terms=LIMIT).fit(texts, y, groups=np.arange(1500) // 5)
    assert list_counts(grouped) == list_counts(NaiveBayes(max_terms=LIMIT).fit(texts, y))


def test_a_multi_label_model_keeps_the_limit(route):
    texts, y = generate_texts(0, 1500)
    labels = [[f"a{label}", f"b{i % 2}"] for i, label in enumerate(y)]
    model = NaiveBayes(max_terms=LIMIT).fit(texts, labels).forget(texts[:9], labels[:9])
    assert LIMIT / 4 < count_terms(model) <= LIMIT and model.predict_proba(texts[:2]).shape == (2, 5)


def test_train_says_when_the_limit_applied(cli, examples):
    arguments = "train", examples / "tickets.csv", "--target", "team", "-o", "model.pusu"
    assert "n-grams were dropped" not in cli(*arguments).out
    assert "stay within 2,000 terms" in cli(*arguments, "--max-terms", "2000").out


def test_an_invalid_limit_is_refused():
    with pytest.raises(OptionError, match="max_terms is 0"):
        NaiveBayes(max_terms=0).fit(*generate_texts(0, 9))


def test_merged_join_samples_equal_one_sample():
    rng = np.random.default_rng(0)
    entries = rng.integers(1, 20_000, 50_000) << PRIORITY_BITS | rng.integers(300, size=50_000)
    whole, merged = JoinSample(2000, 1000), JoinSample(2000, 1000)
    whole.add_entries(entries.copy())
    for part in np.array_split(entries, 7):
        (sample := JoinSample(2000, 1000)).add_entries(part.copy())
        merged.merge(sample)
    np.testing.assert_array_equal(merged.select_entries(), whole.select_entries())


@pytest.mark.parametrize("ngrams", [2, 3])
def test_a_filter_admits_its_joins_and_almost_no_others(ngrams):
    encoder, texts = TermEncoder(Tokenizer("unicode"), ngrams, 2), StringColumn.from_texts(generate_texts(0, 300)[0])
    tokens, buffers = encoder.split_words(texts)
    hashes = encoder.hash_joins(tokens, buffers, 300).ravel()
    is_selected = np.isin(hashes, selected := np.unique(hashes)[1::2])
    is_present = query_joins(create_filter(selected), tokens, buffers.keys, 300, ngrams, 2)
    assert is_present[is_selected].all() and is_present[~is_selected].sum() < 10


def test_the_preliminary_pass_applies_to_label_sets(monkeypatch):
    monkeypatch.setattr(term_limit, "MIN_CANDIDATE_JOINS", 2000)
    texts, y = generate_texts(0, 1500)
    model = pusu.NaiveBayes(max_terms=2000).fit(texts, [[f"a{label}", f"b{label % 2}"] for label in y])
    assert model.model_.features[0].term_count < 1200  # dropping joins after counting would leave about 2000
