import random
import unicodedata

import numpy as np
import pytest
import reference

from pusu.data.batch import StringColumn
from pusu.text.tokenizer import Tokenizer, join_tokens

pytestmark = pytest.mark.kernel

# Saved models hold these tokens: a change to one needs a new model format.
PINNED_TOKENS = {
    "Hello, World! it's 3.14": ["hello", "world", "it", "s", "3", "14"],
    "snake_case a-b x2": ["snake", "case", "a", "b", "x2"],
    "ＡＢＣ ABC abc": ["abc", "abc", "abc"],
    "ma\u00f1ana man\u0303ana": ["ma\u00f1ana", "ma\u00f1ana"],
    "Straße ΟΔΌΣ ﬁn": ["strasse", "οδόσ", "fin"],
    "आधुनिक मानक हिन्दी": ["आधुनिक", "मानक", "हिन्दी"],
    "น้ำ": ["น้ํ", "า"],
    "我不喜欢iPhone15。": ["我", "不", "喜", "欢", "iphone15"],
    "ｶﾞｷです": ["ガ", "キ", "で", "す"],
    "한국 \u1112\u1161\u11ab": ["한", "국", "한"],
    "مرحبا بالعالم": ["مرحبا", "بالعالم"],
    "👍👎 ❤\ufe0f🇨🇳🇫🇷": ["👍", "👎", "❤", "🇨🇳", "🇫🇷"],
    "$5 +1 ½": ["$", "5", "+", "1", "1", "⁄", "2"],
    "soft\u00adhyphen zero\u200bwidth nul\0l": ["softhyphen", "zero", "width", "nul", "l"],
    " \t\r\n": [],
}
FRAGMENTS = [*"aZ09 _@[`{/:\n\0\x1f\x7f.$", "Password", "abcdefghijklmnopq", *"éßİǰΣﬃ㍿ﷺ①好がｶﾞ한ก้ำकि़👍🇨🇳，"]
FRAGMENTS += [
    "\u0301",
    "\u0323",
    "\u0345",
    "\u200d",
    "\u200b",
    "\ufe0f",
    "\u1112",
    "\u1161",
    "\u11ab",
    "\u3099",
    "\u00a0",
]
FRAGMENTS += ["\u037a", "\u20e5"]


def tokenize_texts(texts, name="unicode", punctuation=False):
    return Tokenizer(name, punctuation).tokenize(StringColumn.from_texts(texts))


@pytest.mark.parametrize("text", PINNED_TOKENS)
def test_pinned_texts_keep_their_tokens(text):
    # The second time, every character is in the table.
    assert tokenize_texts([text]) == tokenize_texts([text]) == [PINNED_TOKENS[text]]


@pytest.mark.parametrize("punctuation", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_tokens_match_the_reference(seed, punctuation):
    rng = random.Random(seed)
    texts = ["".join(rng.choices(FRAGMENTS, k=rng.randrange(12))) for _ in range(600)]
    expected = [reference.tokenize(text, punctuation) for text in texts]
    assert tokenize_texts(texts, punctuation=punctuation) == expected
    assert tokenize_texts(texts, punctuation=punctuation) == expected


@pytest.mark.parametrize("seed", range(3))
def test_long_ascii_texts_match_the_reference_across_block_boundaries(seed):
    rng, fragments = random.Random(seed), [*map(chr, range(128)), *["Word", " ", "Q" * 40] * 30, "é", "\u0323", "好"]
    texts = ["".join(rng.choices(fragments, k=rng.randrange(60))) for _ in range(300)]
    for punctuation in (False, True):
        assert tokenize_texts(texts, punctuation=punctuation) == [
            reference.tokenize(text, punctuation) for text in texts
        ]
    texts = ["".join(c for c in text if c.isprintable() or c in "\t\n") for text in texts]
    assert tokenize_texts(texts, "whitespace") == [
        unicodedata.normalize("NFKC", text.lower()).split() for text in texts
    ]


def test_composed_and_decomposed_forms_give_the_same_tokens():
    texts = [f"x{chr(code)}y" for code in range(0xA0, 0x3100) if unicodedata.decomposition(chr(code))]
    tokenize_texts(texts)
    assert tokenize_texts([unicodedata.normalize("NFD", text) for text in texts]) == tokenize_texts(texts)


def test_typographic_quotes_and_dashes_normalize_to_ascii():
    for _ in range(2):
        assert tokenize_texts(["“Don’t” – ‘no’—"], punctuation=True) == tokenize_texts(
            ["\"Don't\" - 'no'-"], punctuation=True
        )


def test_a_token_never_spans_two_documents():
    assert tokenize_texts(["abc", "def", "", "abcdefghij", "k"]) == [["abc"], ["def"], [], ["abcdefghij"], ["k"]]


def test_invalid_utf8_does_not_affect_other_documents():
    rng = np.random.default_rng(0)
    cells = [cell for size in range(300) for cell in (rng.bytes(size % 20), "Fine 好".encode())]
    assert Tokenizer("unicode").tokenize(StringColumn.from_bytes(cells))[1::2] == [["fine", "好"]] * 300


def test_whitespace_splits_only_at_spaces():
    assert tokenize_texts(["It's  3.14,\tOK 我不 👍👎"], "whitespace") == [["it's", "3.14,", "ok", "我不", "👍👎"]]


def test_jieba_gives_dictionary_words():
    assert tokenize_texts(["我喜欢北京，OK"], "jieba") == [["我", "喜欢", "北京", "ok"]]


def test_jieba_does_not_split_words_of_other_scripts():
    assert tokenize_texts(["喜欢Café和मानक, привет mañana"], "jieba") == [
        ["喜欢", "café", "和", "मानक", "привет", "mañana"]
    ]


def test_token_lists_are_not_split_further():
    assert Tokenizer("unicode").tokenize(StringColumn.from_texts(["New York\x1f喜欢\x1f!"], is_tokenized=True)) == [
        ["new york", "喜欢", "!"]
    ]


def test_joined_tokens_have_spaces_except_in_unspaced_scripts():
    assert join_tokens(["not", "good", "不", "好"]) == "not good 不好"
