import random
from collections import Counter
from itertools import compress

import numpy as np
import pytest
import reference

from pusu.data.batch import StringColumn
from pusu.native.threads import NO_LOCK
from pusu.text.ngrams import OCCURRENCES, TERM_COUNTS, TermEncoder
from pusu.text.tokenizer import Tokenizer
from pusu.text.vocabulary import FIRST_WORD, PREFIX_PAIR, SUFFIX_WORD, Vocabulary, find_ids

pytestmark = pytest.mark.kernel


def describe_term(vocabulary, term):
    term_type = {FIRST_WORD: "start", PREFIX_PAIR: "prefix", SUFFIX_WORD: "suffix"}.get(
        vocabulary.get_term_types()[term], "ngram"
    )
    return (term_type, *vocabulary.get_tokens(term))


def count_terms(encoder, texts, mode, lock=None):
    offsets, ids, amounts, _ = encoder.encode_texts(StringColumn.from_texts(texts), mode, lock)
    counts = [Counter() for _ in texts]
    for row, term, amount in zip(np.repeat(range(len(texts)), np.diff(offsets)), ids, amounts, strict=True):
        counts[row][describe_term(encoder.vocabulary, term)] += amount
    return counts


def generate_texts(seed, size=60):
    rng = random.Random(seed)
    return [reference.generate_text(rng, max_words=40).replace(" ", "", rng.randrange(3)) for _ in range(size)]


@pytest.mark.parametrize("mode", [OCCURRENCES, TERM_COUNTS])
@pytest.mark.parametrize("is_extended", [False, True])
@pytest.mark.parametrize("ngrams", [1, 2, 3])
def test_terms_match_the_reference(ngrams, is_extended, mode):
    encoder, train_texts, test_texts = (
        TermEncoder(Tokenizer("unicode", is_extended), ngrams, 2 * is_extended),
        generate_texts(1),
        generate_texts(2),
    )
    expected = [reference.count_terms(text, ngrams, None, is_extended) for text in train_texts]
    assert (
        count_terms(encoder, train_texts[:7], mode, NO_LOCK) + count_terms(encoder, train_texts[7:], mode, NO_LOCK)
        == expected
    )
    known = set().union(*expected)
    assert count_terms(encoder, test_texts, mode) == [
        reference.count_terms(text, ngrams, known, is_extended) for text in test_texts
    ]
    assert len(encoder.vocabulary) == len(known)


def test_words_keep_their_ids_as_the_vocabulary_grows():
    rng, vocabulary, ids = random.Random(0), Vocabulary(), {}
    for size in (1, 5, 50, 5000):
        words = ["".join(rng.choices("ab好", k=rng.randint(1, 20))) for _ in range(size)] + list(ids)
        assert vocabulary.encode_words(StringColumn.from_texts(words), True).tolist() == [
            ids.setdefault(word, len(ids)) for word in words
        ]
    assert vocabulary.get_words(np.arange(len(ids))).list_texts() == list(ids)


def test_long_words_with_the_same_hash_get_distinct_ids():
    words, vocabulary = (
        StringColumn.from_texts(["collision1", "collision2", "collision", "collision1", " " * 8]),
        Vocabulary(),
    )
    vocabulary.reserve(4, 40)
    ids = np.empty(4, np.int32)
    find_ids(vocabulary.table, np.full(4, 1 << 59 | 7), 4, words.data, words.offsets, True, ids)
    assert ids.tolist() == [0, 1, 2, 0]


def test_terms_survive_serialization_and_merging():
    encoder, other = TermEncoder(Tokenizer("unicode", True), 3, 2), TermEncoder(Tokenizer("unicode", True), 3, 2)
    count_terms(encoder, generate_texts(3), OCCURRENCES, NO_LOCK)
    count_terms(other, generate_texts(4), OCCURRENCES, NO_LOCK)
    vocabulary = encoder.vocabulary
    expected = [describe_term(vocabulary, term) for term in range(len(vocabulary))]
    arrays, order = vocabulary.to_arrays()
    loaded = Vocabulary.from_arrays(arrays)
    assert [describe_term(loaded, term) for term in np.argsort(order)] == expected
    ids = other.vocabulary.merge_terms(vocabulary, np.ones(len(vocabulary), bool))
    assert [describe_term(other.vocabulary, term) for term in ids] == expected


@pytest.mark.parametrize("seed", range(5))
def test_removing_terms_keeps_the_others_and_leaves_no_trace(seed):
    rng, encoder = np.random.default_rng(seed), TermEncoder(Tokenizer("unicode", True), 3, 2)
    vocabulary = encoder.vocabulary
    for step in range(6):
        texts = [f"{text} confidential{rng.integers(99)}" for text in generate_texts(seed + step)]
        count_terms(encoder, texts, OCCURRENCES, NO_LOCK)
        before = [describe_term(vocabulary, term) for term in range(len(vocabulary))]
        is_used = rng.random(len(before)) < (rng.random() if step < 5 else 0)
        is_kept, expected = vocabulary.include_parts(is_used), list(before)
        for source, target in zip(*vocabulary.remove_terms(np.flatnonzero(~is_used)), strict=True):
            expected[target] = before[source]
        assert [describe_term(vocabulary, term) for term in range(len(vocabulary))] == expected[: is_kept.sum()]
        assert set(expected[: is_kept.sum()]) == set(compress(before, is_kept))
        ids = vocabulary.merge_terms(vocabulary, np.ones(len(vocabulary), bool), add_unknown=False)
        assert ids.tolist() == list(range(is_kept.sum()))
    assert not vocabulary.table.slots.any()
    assert not vocabulary.table.long_words.any()
