import json

import numpy as np
import pytest
from playwright.sync_api import expect

import pusu

WORDS = {"billing": "refund invoice", "urgent": "now quickly", "shipping": "parcel courier", "sales": "quote price"}


def generate_rows(row_count, seed):
    """Every row has at most one of billing, shipping and sales. One in ten is labelled without its "urgent"."""
    random, rows = np.random.default_rng(seed), []
    for index in range(row_count):
        topic, is_urgent = random.choice(["billing", "shipping", "sales", ""]).item(), random.random() < 0.4
        labels = [topic] * bool(topic) + ["urgent"] * is_urgent
        words = [random.choice(WORDS[label].split()) for label in labels] + [
            f"filler{n}" for n in random.integers(0, 40, 4)
        ]
        rows.append(
            {
                "id": f"T{1000 * seed + index:06}",
                "text": " ".join(words),
                "hours": None if is_urgent and index % 2 else round(random.normal(20 - 8 * is_urgent, 5), 1),
                "label": labels if random.random() < 0.9 else labels[: bool(topic)],
            }
        )
    return rows


@pytest.fixture(scope="module", params=["auto", "textbook"])
def paths(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("multilabel")
    for name, seed in (("train", 0), ("test", 1)):
        (directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, generate_rows(600, seed))))
    pusu.train(directory / "train.jsonl", method=request.param, kinds={"text": "text"}).save(directory / "m.pusu")
    return directory / "m.pusu", directory / "test.jsonl"


def test_the_service_and_page_give_every_label(paths, start_service, open_page, cli):
    model, data = paths
    with start_service(model) as service:
        rows = generate_rows(600, 1)
        for route in ("predict", "explain"):
            expected = cli(route, model, data, "--json").lines
            assert service.post_rows(f"/{route}", rows) == expected
            assert service.post_rows(f"/{route}", rows[:1])[0]["predicted"] == expected[0]["predicted"]
        assert service.client.get("/drift").json()["drift"] == {}
        [partial] = service.post_rows("/explain?partial=true", [{"text": "refund now"}])
        for item in partial["labels"]:
            assert item["prior"] + sum(each["log_odds"] for each in item["evidence"]) == pytest.approx(item["log_odds"])
            assert not any("hours" in each["column"] for each in item["evidence"])

        page = open_page(service.url)
        expect(page.locator("#description")).to_contain_text("with 4 labels. Estimated micro F1")
        page.get_by_label("text").fill("refund now")
        expect(page.locator("#prediction b")).to_have_text(partial["predicted"])
        assert set(partial["predicted"]) == {"billing", "urgent"}
        for label in partial["predicted"][::-1]:
            page.get_by_role("button", name=label).click()
            expect(page.locator("#legend")).to_contain_text(f"for {label} or for not {label}")
        page.get_by_label("text").fill("filler1 filler2")
        expect(page.locator("#prediction")).to_have_text("No label is probable enough")


def test_the_report_shows_label_metrics_and_false_labels(paths, open_page, cli, tmp_path):
    model, data = paths
    for arguments in (
        [],
        [data.with_name("train.jsonl")],
        [data, "--positive", "urgent", "--min-precision", 0.9],
        [data],
    ):
        assert cli("report", model, *arguments, "-o", "r.html").code == 0
    page, scores = open_page((tmp_path / "r.html").as_uri(), width=360), cli("evaluate", model, data, "--json").json
    expected = [f"{scores[key]:.1%}" for key in ("micro_f1", "precision_at_1")]
    assert page.locator("#scores strong").all_inner_texts() == expected
    assert "of the true labels are found" in page.locator("#targets").inner_text()
    assert "sure of urgent" in page.locator("#mistakes li").first.inner_text()
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_drift_is_detected(paths):
    model, rows = pusu.load(paths[0]), generate_rows(300, 2)
    assert model.detect_drift(rows) == {}
    assert list(model.detect_drift([row | {"text": "autre langue"} for row in rows])) == ["text"]
