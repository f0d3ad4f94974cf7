"""Stop words, the user dictionary, and emoji sequences."""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import pusu
from pusu.data.batch import StringColumn
from pusu.errors import OptionError
from pusu.text.lexicon import Lexicon, read_stop_words
from pusu.text.tokenizer import TOKENIZERS, Tokenizer, TokenizerVersion

pytestmark = pytest.mark.kernel

TEXTS = ["the parcel is late", "refund the fee", "云算宝的快递很慢", "云算宝的发票错了"]
LABELS = ["shipping", "billing"] * 2


def tokenize(texts, *arguments, **options):
    return [" ".join(tokens) for tokens in Tokenizer(*arguments, **options).tokenize(StringColumn.from_texts(texts))]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_stop_words_are_removed_in_any_case_and_never_across_documents(name):
    lexicon = Lexicon(read_stop_words(["ＴＨＥ", "don’t", "new york", ""]))
    texts = ["The theme", "", "the the", "I DON'T mind Don", "New York is new", "york the end"]
    assert tokenize(texts, name, lexicon=lexicon) == ["theme", "", "", "i mind don", "is new", "york end"]


@pytest.mark.parametrize(("name", "expected"), [("unicode", "目 的 很 好"), ("jieba", "目的 很 好")])
def test_a_chinese_stop_word_matches_only_a_whole_word(name, expected):
    assert tokenize(["我们的目的很好"], name, lexicon=Lexicon(("我们", "的"))) == [expected]


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_stop_words_give_the_counts_of_texts_without_them(method):
    model = pusu.NaiveBayes(method, ngrams=2, stop_words=["the", "的"]).fit(TEXTS, LABELS)
    stripped = [text.replace("the ", "").replace("的", " ") for text in TEXTS]
    expected = pusu.NaiveBayes(method, ngrams=2).fit(stripped, LABELS)
    assert_allclose(model.predict_proba(TEXTS), expected.predict_proba(stripped), atol=1e-6)
    assert_allclose([list(model.predict_one(text).values()) for text in TEXTS], model.predict_proba(TEXTS), atol=1e-6)


def test_an_explanation_skips_stop_words():
    model = pusu.NaiveBayes("textbook", stop_words="english").fit(["hat", "other fee"], ["a", "b"])
    [evidence] = model.explain("that hat").to_json()["evidence"]
    assert (evidence["value"], evidence["spans"]) == ("hat", [[5, 8]])


def test_a_model_needs_its_word_lists_only_to_be_trained(cli):
    Path("rows.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, TEXTS, LABELS, strict=True)), "utf-8")
    Path("stop.txt").write_text("the\r\n的\r\n", "utf-8-sig")
    Path("words.txt").write_text("云算宝 5 nz\n快递很慢\n", "utf-8")
    options = {"method": "textbook", "tokenizer": "jieba", "stop_words": "stop.txt", "dictionary": "words.txt"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert cli("train", "rows.csv", *flags).code == 0
    fitted = pusu.train("rows.csv", **options)
    assert cli("train", "rows.csv", *flags, "--like", "model.pusu", "-o", "other.pusu").code == 0
    Path("stop.txt").unlink()
    Path("words.txt").unlink()

    loaded = pusu.merge([pusu.load("model.pusu"), pusu.load("other.pusu")]).forget(TEXTS, LABELS)
    for model in (loaded, pickle.loads(pickle.dumps(fitted))):
        terms = model.partial_fit(["the 云算宝"], ["billing"]).conditionals("text").rows.keys()
        assert terms >= {"云算宝", "快递很慢"} and terms.isdisjoint(["the", "的"])
    assert_allclose(loaded.predict_proba(TEXTS), fitted.partial_fit(["云算宝"], ["billing"]).predict_proba(TEXTS))
    assert "快递很慢" not in tokenize(TEXTS[2:], "jieba")[0]
    with pytest.raises(pusu.PusuError, match="stop_words"):
        pusu.merge([loaded, pusu.NaiveBayes("textbook", tokenizer="jieba").fit(TEXTS, LABELS)])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (pusu.NaiveBayes(dictionary=["云算宝"]), "unicode tokenizer cannot use"),
        (pusu.NaiveBayes(tokenizer="jieba", dictionary=["a", "new york 5"]), "Line 2"),
        (pusu.NaiveBayes(stop_words=[1]), "not a list of strings"),
        (pusu.TfIdf(tokenizer="whitespace", dictionary=["云算宝"]), "whitespace tokenizer cannot use"),
    ],
)
def test_an_unusable_word_list_is_rejected(estimator, message):
    with pytest.raises(OptionError, match=message):
        estimator.fit(TEXTS, LABELS)


def test_tfidf_uses_both_lists_also_after_pickling():
    tfidf = pickle.loads(pickle.dumps(pusu.TfIdf(stop_words=["the", "的"], dictionary=["云算宝"]).fit(TEXTS)))
    assert {word for word, _ in tfidf.keywords("the 云算宝的发票")} == {"云算宝", "发票"}
    with pytest.raises(OptionError, match="unicode tokenizer cannot use"):
        tfidf.transform(TEXTS)
    assert "the" not in pusu.TfIdf(stop_words="english").fit(TEXTS).partial_fit(["the end"]).vocabulary_


@pytest.mark.parametrize("name", ["unicode", "jieba"])
@pytest.mark.parametrize("padding", ["", " " * 100])
def test_an_emoji_sequence_is_one_token_except_in_format_1(name, padding):
    texts = [f"👩‍🚀 👍🏽👍 👩🏽‍❤️‍👩 +🏽 👍‍a‍b{padding}"]
    expected = "👩‍🚀 👍🏽 👍 👩🏽‍❤‍👩 + 🏽 👍"
    assert tokenize(texts, name)[0].startswith(expected if name == "unicode" else expected.replace("\u200d", ""))
    assert tokenize(texts, name, version=TokenizerVersion(splits_emoji=True))[0].startswith("👩 🚀 👍 🏽 👍 ")


def test_an_emoji_sequence_is_explained_whole():
    model = pusu.NaiveBayes("textbook").fit(["👩‍🚀 👍🏽", "👩 🚀 👍"], ["joined", "separate"])
    assert {evidence.value for evidence in model.explain("👩‍🚀 👍🏽").evidence} == {"👩‍🚀", "👍🏽"}
