import json

import pytest

UPGRADE_HEADERS = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}


@pytest.mark.parametrize("connection", [UPGRADE_HEADERS["connection"], "close, upgrade"])
@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("row_count", [1, 10_000])
def test_an_upgrade_header_is_ignored(service, connection, is_chunked, row_count):
    rows, headers = ["please refund my payment"] * row_count, UPGRADE_HEADERS | {"connection": connection}
    body, expected = json.dumps({"rows": rows}).encode(), service.post_rows("/predict", rows)
    for _ in range(2):  # the second request reuses the connection
        response = service.client.post("/predict", content=iter([body]) if is_chunked else body, headers=headers)
        assert response.json()["results"] == expected
    assert service.client.get("/model", headers=headers).status_code == 200
    assert service.client.get("/model", headers=headers | {"host": "other.example"}).status_code == 403
    assert "upgrade" not in service.log.read_text(encoding="utf-8").lower()
