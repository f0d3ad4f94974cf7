import random
from itertools import pairwise

import pytest
import reference

import pusu
from pusu.data.batch import StringColumn
from pusu.native.threads import NO_LOCK
from pusu.text import long_documents
from pusu.text.ngram_layers import POSITIONAL_LAYER_COUNT
from pusu.text.ngrams import TERM_COUNTS, TermEncoder
from pusu.text.tokenizer import Tokenizer

pytestmark = pytest.mark.kernel


def generate_texts(seed, separator=" "):
    rng = random.Random(seed)
    words = [f"é{index}" for index in range(300)] if separator else [chr(0x4E00 + index) for index in range(300)]
    return [separator.join(rng.choices(words, k=length)) for length in (5, 30_000, 0, 9, 20_000, 25_000, 7)]


def count_terms(encoder, texts, lock):
    offsets, ids, values, _ = encoder.encode_texts(texts, TERM_COUNTS, lock)
    types = encoder.vocabulary.get_term_types()
    entries = [(types[id], encoder.vocabulary.get_tokens(id), value) for id, value in zip(ids, values, strict=True)]
    return [sorted(entries[start:end]) for start, end in pairwise(offsets)]


@pytest.mark.parametrize(("separator", "layer_count"), [(" ", 0), (" ", POSITIONAL_LAYER_COUNT), ("", 1), ("\x1f", 0)])
def test_counting_in_chunks_gives_the_same_terms(separator, layer_count, monkeypatch):
    texts, results = StringColumn.from_texts(generate_texts(0, separator), separator == "\x1f"), []
    for limit in (1 << 21, 1 << 15):
        monkeypatch.setattr(long_documents, "MAX_DOCUMENT_BYTES", limit)
        results.append(count_terms(TermEncoder(Tokenizer("unicode"), 3, layer_count), texts, NO_LOCK))
    assert results[0] == results[1]


def test_textbook_probabilities_do_not_depend_on_the_chunks(monkeypatch):
    X, y, new_X = generate_texts(0), [0, 0, 0, 1, 1, 1, 0], generate_texts(1)
    expected = pusu.NaiveBayes("textbook", ngrams=2).fit(X, y).predict_joint_log_proba(new_X)
    monkeypatch.setattr(long_documents, "MAX_DOCUMENT_BYTES", 1 << 15)
    reference.assert_close(
        pusu.NaiveBayes("textbook", ngrams=2).fit(X, y).predict_joint_log_proba(new_X), expected, 1e-6
    )


def test_auto_learns_and_forgets_the_middle_of_a_long_document(monkeypatch):
    monkeypatch.setattr(long_documents, "MAX_DOCUMENT_BYTES", 1 << 15)
    document = "filler " * 9_000 + "refund " * 50 + "filler " * 9_000
    model = pusu.NaiveBayes().fit(["the parcel", "the fee", "a parcel", "a fee"], [0, 1, 0, 1])
    before = model.predict_one("refund")[1]
    assert model.partial_fit([document], [1]).predict_one("refund")[1] > before + 0.05
    assert model.predict([document]).tolist() == [1]
    assert "refund" not in str(model.forget([document], [1]).conditionals(*model.kinds_).to_json())
