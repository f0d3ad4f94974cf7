import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pusu
from pusu.evaluation.evaluate import evaluate_model
from pusu.evaluation.misclassifications import MisclassificationCollector
from pusu.io.datasets import open_dataset


@pytest.fixture
def write_report(cli, tmp_path):
    def run_report(*arguments):
        outcome = cli("report", *arguments, "-o", "out.html")
        assert outcome.code == 0, outcome.err
        return tmp_path / "out.html"

    return run_report


def write_rows(path, texts, labels):
    pq.write_table(pa.table({"text": texts, "label": labels}), path)
    return path


def test_the_report_matches_evaluate(open_page, write_report, cli, tickets, examples):
    data = examples / "tickets_checked.csv"
    page, scores = open_page(write_report(tickets, data).as_uri()), cli("evaluate", tickets, data, "--json").json
    assert page.locator("#scores strong").all_inner_texts() == [f"{scores[k]:.1%}" for k in ("accuracy", "baseline")]
    cells = page.locator(".matrix td.tint").all_inner_texts()
    assert cells == [f"{cell['rows']:.0f}" for cell in scores["confusion"]]
    assert page.locator("#calibration svg circle").count() == len(scores["calibration"])
    lines = page.locator(".two-columns svg .series path.line").all()
    assert len(lines) == 4
    for line in lines:
        assert line.bounding_box()["width"] > 100
        assert line.evaluate("line => getComputedStyle(line).stroke") != "none"
    assert f"quotes {page.locator('#mistakes li').count()} rows" in page.locator("header").inner_text()
    assert page.locator("#mistakes blockquote mark").first.is_visible()
    assert "tracking" in page.locator("#classes .chip").all_inner_texts()
    assert sorted(page.locator("#values h3").all_inner_texts()) == ["amount", "plan"]
    assert page.locator("#columns th").first.inner_text() == "message text"
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")


def test_markup_shows_as_text(open_page, write_report, markup_files):
    model, data, markup, text_markup = markup_files
    page = open_page(write_report(model, data).as_uri())
    assert page.locator("img, script, marquee").count() == 0
    for section, start in [("header", "label"), ("#classes", "a"), ("#confusion", "b"), ("#values", "kind")]:
        assert start + markup in page.locator(section).inner_text()
    assert page.locator("blockquote").first.inner_text().endswith(text_markup)


@pytest.mark.parametrize("classes", [1, 2, 77])
def test_the_report_fits_a_360_pixel_viewport(open_page, write_report, tmp_path, classes):
    labels = [f"a_long_name_for_class_{i % classes}_退款" for i in range(300)]
    texts = [f"word{i % classes} {'x' * 200} 快递" for i in range(300)]
    pusu.NaiveBayes().fit(texts, labels).save(tmp_path / "m.pusu")
    data = write_rows(tmp_path / "rows.parquet", texts, ["unseen", *labels[5:], *labels[:4]])
    page = open_page(write_report("m.pusu", data).as_uri(), width=360)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#classes tbody tr").count() == classes
    assert "Training never saw unseen" in page.locator("header").inner_text()


def test_a_report_on_the_training_rows_has_a_warning(write_report, tickets, examples):
    warning = f"Expect about {pusu.load(tickets).estimate_.accuracy:.1%} on new rows"
    assert warning in write_report(tickets, examples / "tickets.csv").read_text(encoding="utf-8")
    assert warning not in write_report(tickets, examples / "tickets_checked.csv").read_text(encoding="utf-8")


def test_no_row_is_quoted_without_data_or_with_zero_mistakes_requested(write_report, tickets, examples):
    for arguments in ([], [examples / "tickets_checked.csv", "--mistakes", 0]):
        html = write_report(tickets, *arguments).read_text(encoding="utf-8")
        assert "quotes no rows" in html
        assert "<blockquote" not in html


def test_many_classes_and_long_texts_stay_under_3_mb(write_report, tmp_path):
    random = np.random.default_rng(0)
    labels = [f"{'class ' * 30}{i % 300}" for i in range(3000)]
    texts = [f"w{i % 300} " * (2000 if i < 100 else 1) for i in range(3000)]
    pusu.NaiveBayes(method="textbook").fit(texts, labels).save(tmp_path / "m.pusu")
    data = write_rows(tmp_path / "rows.parquet", texts, random.permutation(labels).tolist())
    assert write_report("m.pusu", data, "--mistakes", 100).stat().st_size < 3e6


def test_a_file_is_replaced_only_when_named_as_a_report(cli, tickets, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert cli("report", tickets).code == 2
    assert cli("report", tickets, "-o", tickets).code == 2
    assert (tmp_path / "report.html").read_text() == "mine"


def test_misclassifications_are_ranked_by_confidence_and_deduplicated(tmp_path):
    model = pusu.NaiveBayes(method="textbook").fit(["red", "blue"], ["r", "b"]).model_
    texts = ["red", *["red red red red"] * 100, "blue blue blue", "red red", "blue " * 9]
    data = write_rows(tmp_path / "rows.parquet", texts, ["b", *["b"] * 100, "r", "b", "b"])
    collector = MisclassificationCollector(model, 3)
    evaluate_model(model, open_dataset([data], schema=model.schema), observer=collector)
    misclassifications = collector.list_misclassifications()
    assert [(item.row, item.label) for item in misclassifications] == [(2, "b"), (102, "r"), (103, "b")]
    assert [item.confidence for item in misclassifications] == pytest.approx([16 / 17, 8 / 9, 4 / 5])


def test_a_rare_class_gets_thresholds_by_class_ranking_charts_and_row_ids(open_page, write_report, cli, examples):
    rows = pd.read_csv(examples / "customers.csv")
    pusu.train(rows[:900], "churned").save("m.pusu")
    test_rows = rows[900:].reset_index(drop=True)
    test_rows.loc[:9, "churned"] = None  # row numbers still count these rows
    test_rows.to_csv("test.csv", index=False)
    page, scores = (
        open_page(write_report("m.pusu", "test.csv").as_uri()),
        cli("evaluate", "m.pusu", "test.csv", "--json").json,
    )
    assert [section.get_attribute("id") for section in page.locator("main > section").all()[:2]] == [
        "targets",
        "ranking",
    ]

    point = next(point for point in scores["thresholds"] if point["accuracy"] >= 0.95)
    text = page.locator(".targets > div").nth(1).inner_text()
    assert f"({round(point['coverage'] * scores['rows'])})" in text
    assert f"Confidence {point['confidence']:g} or more" in text
    assert re.search(r"(Every such answer is|9\d% of these answers are) “no”", text)
    assert page.locator("#ranking svg").count() == 3
    assert f"{scores['roc_auc']:.1%}" in page.locator("#ranking").inner_text()
    references = re.findall(r"Row (\d+), customer_id (\w+)", page.locator("#mistakes").text_content())
    assert len(references) == 12
    assert all(test_rows["customer_id"][int(number) - 1] == row_id for number, row_id in references)


def test_the_decision_options_reach_the_report(write_report, tickets, examples):
    arguments = tickets, examples / "tickets_checked.csv"
    assert "rank “<bdi>sales" in write_report(*arguments, "--positive", "sales").read_text("utf-8")
    assert "minimise the given costs" in write_report(*arguments, "--cost", "sales=3").read_text("utf-8")
    assert "sets the confidence to" in write_report(*arguments, "--min-precision", 0.85).read_text("utf-8")
    assert "Estimated from left-out training rows" in write_report(tickets).read_text("utf-8")


def test_a_matrix_of_many_classes_shows_the_confused_pairs_side_by_side(open_page, write_report, tmp_path):
    texts, labels = [f"word{i % 77} here" for i in range(770)], [f"class{i % 77}" for i in range(770)]
    pusu.NaiveBayes("textbook", kinds={"text": "text"}).fit({"text": texts}, labels).save(tmp_path / "m.pusu")
    swaps = {"class3": "class60", "class60": "class3", "class10": "class41"}
    data = write_rows(tmp_path / "rows.parquet", [f"{text} now" for text in texts], [swaps.get(x, x) for x in labels])
    page = open_page(write_report("m.pusu", data).as_uri())
    assert page.locator(".matrix tbody th:visible").all_inner_texts() == ["class3", "class60", "class41", "class10"]
    assert page.locator("#confusion details .matrix tbody tr").count() == 77
