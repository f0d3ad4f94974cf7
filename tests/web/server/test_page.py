import os
import re
import signal

import pytest
from playwright.sync_api import expect

import pusu


def test_the_prediction_updates_with_the_form(open_page, service, tickets):
    page, model = open_page(service.url, width=360), pusu.load(tickets)
    page.get_by_label("plan").select_option("plus")
    page.get_by_label("amount").fill("19")
    predicted_labels = set()
    for text, word in [("😀 please refund my invoice", "refund"), ("我的快递还没到", "快递")]:
        page.get_by_label("message").clear()
        page.get_by_label("message").press_sequentially(text)
        explanation = model.explain({"message": text, "plan": "plus", "amount": 19})
        expect(page.locator("#quotes")).to_have_text(text)
        expect(page.locator("#prediction")).to_have_text(
            f"{explanation.predicted} {explanation.probabilities[explanation.predicted]:.1%}"
        )
        assert word in page.locator("#quotes mark").all_text_contents()
        predicted_labels.add(explanation.predicted)
    assert len(predicted_labels) == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_invalid_cell_is_reported_until_it_is_corrected(open_page, service):
    page = open_page(service.url, expected=["422"])
    page.get_by_label("amount").fill("twelve")
    expect(page.locator("#prediction")).to_contain_text('Column "amount"')
    page.get_by_label("amount").fill("12")
    expect(page.locator("#prediction")).to_contain_text("%")


def test_the_page_asks_for_the_token_and_shows_markup_as_text(open_page, start_service, markup_files):
    model, _, markup, text_markup = markup_files
    with start_service(model, token="sesame") as service:
        page = open_page(service.url, expected=["401"])
        for token, selector, expected_text in [
            ("口令", "#error", "only ASCII"),
            ("wrong", "#error", "not the token."),
            ("sesame", "h1", f"label{markup}"),
        ]:
            page.locator("#token").fill(token)
            page.locator("#token").press("Enter")
            expect(page.locator(selector)).to_contain_text(expected_text)
        page.locator("select").select_option(f"1{markup}")
        page.locator("textarea").fill(f"red apple {text_markup}")
        expect(page.locator("#quotes")).to_have_text(f"red apple {text_markup}")
        expect(page.locator("#prediction")).to_contain_text(f"a{markup}")
        expect(page.locator("#row")).to_contain_text(f"kind{markup}")
        assert page.locator("img, marquee").count() == 0


def test_each_kind_gets_the_control_for_its_json_schema(open_page, start_service, tmp_path):
    columns = {
        "visits": [1, 9] * 10,
        "day": ["2024-01-05", "2024-06-09"] * 10,
        "time": ["2024-01-05 08:00", "2024-06-09 20:00"] * 10,
    }
    kinds = {"visits": "poisson", "day": "date", "time": "date"}
    pusu.NaiveBayes("textbook", kinds=kinds).fit(columns, ["low", "high"] * 10).save(tmp_path / "m.pusu")
    with start_service(tmp_path / "m.pusu") as service:
        page = open_page(service.url)
        expect(page.get_by_label("visits")).to_have_attribute("inputmode", "decimal")
        expect(page.get_by_label("day")).to_have_attribute("type", "date")
        expect(page.get_by_label("time")).to_have_attribute("type", "datetime-local")
        for count, label in (("0", "low"), ("12", "high")):
            page.get_by_label("visits").fill(count)
            expect(page.locator("#prediction")).to_contain_text(label)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """A model with two text columns, a date, 8 classes, and a number whose missing value is strong evidence."""
    labels = [f"class{i % 8 if i % 3 else i // 2 % 8}" for i in range(400)]
    columns = {
        "subject": [f"topic{i % 8} help" for i in range(400)],
        "body": [f"topic{i // 2 % 8} please" for i in range(400)],
        "age": [None if label in ("class0", "class2") and i % 5 else 20 + i % 41 for i, label in enumerate(labels)],
        "day": ["2024-01-05", "2024-06-09"] * 200,
    }
    kinds = {"subject": "text", "body": "text", "age": "number", "day": "date"}
    path = tmp_path_factory.mktemp("survey") / "m.pusu"
    pusu.NaiveBayes(kinds=kinds).fit(columns, labels).save(path)
    return path


def test_the_form_and_result_describe_every_column_and_class(open_page, start_service, survey):
    with start_service(survey) as service:
        page = open_page(service.url)
        expect(page.locator("label", has_text="age")).to_contain_text(re.compile(r"usually 2[123] to 5[789]"))
        page.get_by_label("subject").fill("topic1")
        page.get_by_label("body").fill("topic1")
        expect(page.locator("#quotes h3")).to_have_text(["subject", "body"])
        for column in ("subject", "body"):
            expect(page.locator("#evidence")).to_contain_text(f"topic1 in {column}")
        page.get_by_text("3 more classes").click()
        expect(page.locator("#probabilities tr, #other-probabilities tr")).to_have_count(8)

        page.get_by_label("day").press_sequentially("03")
        expect(page.locator("#prediction")).to_contain_text('"day" is incomplete')
        page.get_by_label("day").fill("2024-06-09")
        expect(page.locator("#prediction")).to_contain_text("class1")
        assert "age" not in page.locator("#evidence").inner_text()


def test_an_omitted_column_gives_no_evidence_but_a_missing_value_does(start_service, survey):
    row = {"subject": "help", "body": "please", "day": "2024-01-05"}
    with start_service(survey) as service:
        omitted, missing, empty = service.post_rows("/explain?partial=true", [row, row | {"age": None}, {}])
        assert [missing] == service.post_rows("/explain", [row | {"age": None}])
    assert missing["probabilities"]["class0"] > 1.5 * omitted["probabilities"]["class0"]
    assert not any("age" in item["column"] for item in omitted["evidence"])
    total = omitted["prior"] + sum(item["log_odds"] for item in omitted["evidence"])
    assert total == pytest.approx(omitted["log_odds"])
    assert (empty["evidence"], empty["log_odds"]) == ([], pytest.approx(empty["prior"]))


def test_the_page_follows_a_replaced_model_and_keeps_the_input(open_page, start_service, tmp_path):
    def save_model(labels):
        columns = {"text": ["red rose", "blue sky"] * 10, "size": ["small", "large" if labels[1] else "small"] * 10}
        pusu.NaiveBayes("textbook", kinds={"text": "text", "size": "category"}).fit(columns, labels * 10).save(path)

    path = tmp_path / "m.pusu"
    save_model([False, False])
    with start_service(path) as service:
        page = open_page(service.url)
        expect(page.locator("#description")).to_contain_text("20 rows in 1 class.")
        page.get_by_label("text").fill("blue sky")
        save_model([False, True])
        expect(page.locator("#description")).to_contain_text("2 classes")
        expect(page.locator("select option")).to_have_text(["", "large", "small"])
        expect(page.locator("#prediction b")).to_have_text("True")
        expect(page.locator("#legend")).to_have_text("Evidence for True or for False, in log odds.")
        expect(page.get_by_label("text")).to_be_focused()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_result_is_marked_outdated_while_the_service_hangs(open_page, start_service, tickets):
    with start_service(tickets) as service:
        page = open_page(service.url)
        page.get_by_label("message").fill("refund my payment")
        expect(page.locator("#prediction")).to_contain_text("billing")
        service.process.send_signal(signal.SIGSTOP)
        page.get_by_label("message").fill("where is my parcel")
        expect(page.locator("#prediction")).to_have_text(re.compile("Waiting for the service|does not respond"))
        expect(page.locator("#explanation")).to_have_css("opacity", "0.25")
        service.process.send_signal(signal.SIGCONT)
        expect(page.locator("#prediction")).to_contain_text("shipping")
        expect(page.locator("#explanation")).to_have_css("opacity", "1")
