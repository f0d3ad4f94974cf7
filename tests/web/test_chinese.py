import re

import pytest
from playwright.sync_api import expect

import pusu

# Names that stay in English: commands, flags, metrics, kinds, and the names of the test's files.
ALLOWED = r"pusu( predict| report)?|--[a-z-]+|(POST )?/\w+|OpenAPI|ROC AUC|F1|auto|textbook|text|number|category|csv"


def list_english_words(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    attributes = "[...document.querySelectorAll('*')].flatMap(e => [e.ariaLabel, e.placeholder]).join(' ')"
    text = " ".join([page.title(), page.locator("body").inner_text(), page.evaluate(attributes)])
    assert "。 " not in page.locator("body").inner_text()
    return re.findall("[A-Za-z]{2,}", re.sub(ALLOWED, "", text))


def write_rows(path, labels, shift=0):
    rows = [
        f"{['退款 发票', '快递 包裹', '密码 登录'][i % 3]} {'很急太慢请问'[(i + shift) % 5]},"
        f"{'' if i % 7 == 0 else i % 3 * 5 + i % 11 + shift},{'甲乙丙'[i % 4 % 3]},{labels[(i + (i % 9 == 0)) % 3]}"
        for i in range(300)
    ]
    path.write_text("\n".join(["留言,金额,套餐,部门", *rows]), "utf-8")
    return path


@pytest.mark.parametrize("method", ["auto", "textbook"])
@pytest.mark.parametrize("labels", ["是否否", "财物账", ["财;急", "物;急", "物"]], ids=["two", "three", "several"])
def test_the_report_has_no_english_words(cli, open_page, tmp_path, monkeypatch, labels, method):
    options = {"label_separator": ";"} if ";" in labels[0] else {}
    train, changed = write_rows(tmp_path / "训练.csv", labels), write_rows(tmp_path / "测试.csv", labels, shift=100)
    pusu.train(train, "部门", method=method, kinds={"留言": "text"}, **options).save("模型")
    monkeypatch.setenv("LANGUAGE", "zh")
    for data in ([], [train], [changed, "--min-precision", 0.7]):
        assert cli("report", "模型", *data, "-o", "r.html").code == 0
        page = open_page((tmp_path / "r.html").as_uri())
        assert list_english_words(page) == []
        assert page.locator("html").get_attribute("lang") == "zh-Hans"


def test_the_page_follows_the_browser_and_json_stays_english(browser, start_service, tmp_path, monkeypatch):
    pusu.train(write_rows(tmp_path / "a.csv", "财物账"), "部门", kinds={"留言": "text"}).save(tmp_path / "m.pusu")
    monkeypatch.setenv("LANGUAGE", "zh")
    with start_service(tmp_path / "m.pusu") as service, browser.new_context(locale="zh-CN") as context:
        row = {"留言": "退款", "金额": "十几", "套餐": None}
        response = service.client.post("/predict", json={"rows": [row]}, headers={"accept-language": "zh-CN"})
        assert 'column "金额" holds numbers' in response.json()["detail"]
        service.post_rows("/predict", [row | {"留言": "", "金额": None}] * 100)

        page = context.new_page()
        page.goto(service.url)
        page.get_by_label("留言").fill("快递 鲸")
        expect(page.locator("#unknown-values")).to_have_text("训练时从未见过：鲸")
        expect(page.locator("#drift")).to_contain_text("与训练数据不同")
        assert list_english_words(page) == []
        page.get_by_label("金额").fill("十几")
        expect(page.locator("#prediction")).to_contain_text(re.compile('^[^(（]*"金额"'))
        assert list_english_words(page) == []
