from playwright.sync_api import expect


def test_drift_follows_the_recent_requests(start_service, tickets, open_page):
    with start_service(tickets) as service:
        assert service.client.get("/drift").json() == {"rows": 0, "drift": {}}
        service.post_rows("/predict", ["je veux être remboursé"] * 5000)
        result = service.client.get("/drift").json()
        assert (result["rows"], list(result["drift"])) == (100, ["message"])
        expect(open_page(service.url).locator("#drift")).to_contain_text('"message" has 100% unknown words')

        assert service.client.post("/predict", json={"rows": [{"message": "", "plan": "", "amount": "x"}]}).is_error
        for _ in range(10):
            service.post_rows("/predict", ["please refund my payment"] * 100)
        assert service.client.get("/drift").json() == {"rows": 1000, "drift": {}}


def test_requests_that_use_different_decimal_marks_are_compared_together(service):
    for amount in ("1.234,5", "1,234.5", "1,234", 7):
        service.post_rows("/predict", [{"message": "refund please", "plan": "free", "amount": amount}] * 10)
    assert service.client.get("/drift").json()["rows"] >= 40
