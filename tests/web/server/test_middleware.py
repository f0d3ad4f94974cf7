import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pusu.web.server.app import create_app
from pusu.web.server.middleware import SecurityMiddleware
from pusu.web.server.reloader import ModelReloader


def send_request(app, method, path, **options):
    """In this process, so that no test listens beyond loopback."""
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://tickets.example")
    with ThreadPoolExecutor(1) as pool:  # a browser fixture may be running an event loop on this thread
        return pool.submit(asyncio.run, client.request(method, path, **options)).result()


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_host_names_are_accepted(service, host):
    assert service.client.get("/model", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.example", "127.0.0.1.example", "localhost@a.example", ""])
def test_a_foreign_host_header_is_rejected(service, host):
    for path in ("/", "/health", "/model"):
        assert service.client.get(path, headers={"host": host}).status_code == 403


def test_a_cross_site_request_is_rejected(service):
    assert service.client.get("/model", headers={"sec-fetch-site": "cross-site"}).status_code == 403


def test_every_route_that_exposes_the_model_requires_the_token(tickets):
    app = create_app(ModelReloader(tickets), "sesame", None)
    for method, path in [
        ("POST", "/predict"),
        ("POST", "/explain"),
        ("GET", "/model"),
        ("GET", "/drift"),
        ("GET", "/openapi.json"),
    ]:
        for authorization, status in [("", 401), ("Bearer sesam", 401), ("Basic sesame", 401), ("Bearer sesame", 200)]:
            assert (
                send_request(app, method, path, json={"rows": []}, headers={"authorization": authorization}).status_code
                == status
            )
    assert [send_request(app, "GET", path).status_code for path in ("/", "/health")] == [200, 200]


def test_a_failure_is_logged_without_its_message(caplog):
    async def raise_error(scope, receive, send):
        raise KeyError(scope["query_string"])

    response = send_request(SecurityMiddleware(raise_error, None, None, ()), "GET", "/?private")
    assert response.status_code == 500
    assert "KeyError" in caplog.text
    assert "private" not in caplog.text + response.text
