import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

import pusu

TIMEOUT_SECONDS = 120
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


@dataclass
class Service:
    url: str
    client: httpx.Client
    process: subprocess.Popen
    log: Path

    def post_rows(self, path, rows):
        response = self.client.post(path, content=json.dumps({"rows": rows}))
        assert response.status_code == 200, response.text
        return json.loads(response.content, parse_constant=pytest.fail)["results"]

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text(encoding="utf-8")
            time.sleep(0.02)


@pytest.fixture(scope="session")
def pages_by_url():
    """The open page of each service. It polls, so it must be closed before its service stops."""
    return {}


@pytest.fixture(scope="session")
def start_service(command, tmp_path_factory, pages_by_url):
    """`with start_service(model) as service` runs the installed command on a free port of loopback."""

    @contextmanager
    def run_service(model, token=""):
        log = tmp_path_factory.mktemp("service") / "log"
        arguments, environment = [command, "serve", model, "--port", "0", "--json"], os.environ | {"PUSU_TOKEN": token}
        with (
            log.open("wb") as errors,
            subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors, env=environment) as process,
        ):
            try:
                line = process.stdout.readline()
                assert line, log.read_text(encoding="utf-8")
                url = json.loads(line)["url"]
                with httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS) as client:
                    yield Service(url, client, process, log)
                if url in pages_by_url:
                    pages_by_url.pop(url).close()
            finally:
                process.kill()

    return run_service


@pytest.fixture(scope="session")
def tickets(examples, tmp_path_factory):
    path = tmp_path_factory.mktemp("tickets") / "tickets.pusu"
    pusu.train(examples / "tickets.csv", target="team").save(path)
    return path


@pytest.fixture(scope="package")
def service(start_service, tickets):
    with start_service(tickets) as running:
        yield running


@pytest.fixture(scope="session")
def markup_files(tmp_path_factory):
    """A model and labelled rows with markup in every name, label, category and text."""
    directory, markup = tmp_path_factory.mktemp("markup"), "\"'></style></title><img src=x onerror=alert(1)>_&amp;"
    text_markup = "\"'><marquee onstart=alert(1)>_&"  # text columns decode common HTML tags and entities

    def write_rows(name, label_offset):
        rows = [
            {
                f"text{markup}": f"{['red apple', 'blue sky'][i % 2]} {text_markup}",
                f"kind{markup}": f"{i % 3}{markup}",
                f"label{markup}": f"{'ab'[(i + label_offset) % 2]}{markup}",
            }
            for i in range(30)
        ]
        (directory / name).write_text("\n".join(map(json.dumps, rows)))
        return directory / name

    kinds = {f"text{markup}": "text", f"kind{markup}": "category"}
    pusu.train(write_rows("train.jsonl", 0), target=f"label{markup}", kinds=kinds, method="textbook").save(
        directory / "m.pusu"
    )
    return directory / "m.pusu", write_rows("wrong.jsonl", 1), markup, text_markup


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium")
    if path is None:
        abort_test = pytest.fail if os.environ.get("PUSU_REQUIRE_BROWSER") == "1" else pytest.skip
        abort_test("the browser tests need chromium on PATH")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS.split())


@pytest.fixture
def open_page(browser, pages_by_url):
    """Opens a page. The test fails if it logs an error that was not `expected`, or requests any URL outside `url`."""
    context, errors = browser.new_context(), []
    context.set_default_timeout(1000 * TIMEOUT_SECONDS)

    def open_url(url, width=1200, expected=()):
        page = pages_by_url[url] = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: any(map(message.text.count, expected)) or errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda r: f"{r.url}/".startswith(f"{url}/") or errors.append(r.url))
        page.goto(url)
        return page

    yield open_url
    context.close()
    pages_by_url.clear()
    assert not errors
