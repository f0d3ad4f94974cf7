from html.parser import HTMLParser

import pytest

import pusu

MARKUP = '<img/src="x">&amp;'


class ParsedHtml(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_markup_in_names_labels_and_cells_is_escaped(method):
    text, category = f"text{MARKUP}", f"category{MARKUP}"
    rows = [{text: f"word{MARKUP}", category: f"value{MARKUP}"}, {text: "plain", category: "plain"}] * 10
    model = pusu.NaiveBayes(method, tokenizer="whitespace", kinds={text: "text"})
    model.fit(rows, [f"label{MARKUP}", f"other{MARKUP}"] * 10)
    explanation = model.explain(rows[0] | {text: f"word{MARKUP} unknown{MARKUP}"})
    for result, expected in [
        (explanation, ["label", "other", "word", "unknown", "category", "value"]),
        (model, ["label", "text", "word", "category", "value"]),
        (model.conditionals(category), ["label", "category", "value"]),
    ]:
        page = ParsedHtml(result)
        assert page.tags <= {"div", "p", "b", "span", "table", "tr", "th", "td"}
        markup = dict.fromkeys(["word", "unknown"], MARKUP.replace("&amp;", "&"))  # entities in a text are decoded
        assert [name for name in expected if name + markup.get(name, MARKUP) not in "".join(page.texts)] == []


def test_repr_summarizes_a_model_and_an_explanation(examples):
    model = pusu.train(examples / "four_documents.csv", method="multinomial")
    assert "4 rows; classes 'C', 'J'; columns text (text)" in repr(model)
    assert repr(model.explain("Tokyo")) == "<Explanation: 'J' (50.9%) rather than 'C': prior -1.10, Tokyo +1.13>"


def test_a_model_that_is_not_fitted_shows_only_its_parameters():
    model = pusu.NaiveBayes("textbook")
    assert (repr(model), model._repr_html_()) == ("NaiveBayes(method='textbook')", None)
