import warnings
from pathlib import Path

import pytest

import pusu
from pusu.data.batch import StringColumn
from pusu.errors import PusuWarning
from pusu.text.tokenizer import TOKENIZERS, Tokenizer, TokenizerVersion

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("name", TOKENIZERS)
def test_dotted_capital_i_matches_i_except_in_format_1(name):
    texts = StringColumn.from_texts(["İSTANBUL I\u0307stanbul istanbul żona"])
    assert Tokenizer(name).tokenize(texts) == [["istanbul"] * 3 + ["żona"]]
    assert Tokenizer(name, version=TokenizerVersion(True)).tokenize(texts) == [
        ["i\u0307stanbul"] * 2 + ["istanbul", "żona"]
    ]


def test_a_format_1_model_keeps_its_tokens_through_saving(tmp_path):
    pusu.load(Path(__file__).parents[1] / "saved/1/textbook.pusu").save(tmp_path / "m.pusu")
    model = pusu.load(tmp_path / "m.pusu").model_
    features = [feature for feature in model.create_empty(model.target).features if feature.type_name == "text"]
    assert {feature.encoder.tokenizer.version for feature in features} == {TokenizerVersion(True, None, True)}


@pytest.mark.parametrize("keeps_dot_above", [False, True])
def test_explanations_locate_words_with_a_dotted_capital_i(keeps_dot_above):
    model = pusu.NaiveBayes("textbook").fit(["old", "other"], [0, 1])
    model.model_.features[0].encoder.tokenizer = Tokenizer("unicode", version=TokenizerVersion(keeps_dot_above))
    explanation = model.partial_fit(["İZMİR güzel"], [0]).explain("İZMİR güzel")
    assert {item.value for item in explanation.evidence} >= {"İZMİR", "güzel"}


def test_another_unicode_version_warns_unless_the_vocabulary_is_ascii(tmp_path):
    for name, word in (("ascii", "cafe"), ("accented", "café")):
        model = pusu.NaiveBayes().fit([word, "tea"], [0, 1])
        model.model_.features[0].encoder.tokenizer.version = TokenizerVersion(unicode="1.0.0")
        model.save(tmp_path / name)
    with warnings.catch_warnings(action="error"):
        pusu.load(tmp_path / "ascii")
    with pytest.warns(PusuWarning, match=r"under Unicode 1\.0\.0"):
        assert pusu.load(tmp_path / "accented").predict(["café"]).tolist() == [0]
