import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pusu


def test_the_default_address_is_loopback(service):
    assert service.url.startswith("http://127.0.0.1:")


def test_another_address_needs_a_token(cli, tickets, monkeypatch):
    monkeypatch.delenv("PUSU_TOKEN", raising=False)
    monkeypatch.setattr("pusu.web.server.runner.create_listener", lambda *_: pytest.fail("create_listener was called"))
    outcome = cli("serve", tickets, "--host", "0.0.0.0")
    assert outcome.code == 2
    assert "PUSU_TOKEN" in outcome.err


def test_a_port_in_use_is_reported_without_a_traceback(cli, tickets, service):
    outcome = cli("serve", tickets, "--port", service.url.rpartition(":")[2])
    assert outcome.code == 1
    assert "--port" in outcome.err


def test_the_model_is_reloaded_without_a_failed_request(start_service, tickets, tmp_path, cli, examples):
    path, stopped = shutil.copy(tickets, tmp_path / "live.pusu"), threading.Event()
    with start_service(path) as service, ThreadPoolExecutor(2) as pool:

        def send_requests(size):
            while not stopped.wait(0.002):
                assert len(service.post_rows("/predict", ["refund"] * size)) == size

        def get_row_count():
            return service.client.get("/model").json()["rows"]

        def is_stale():
            return service.client.get("/health").json()["stale"]

        futures, before = [pool.submit(send_requests, size) for size in (1, 50)], get_row_count()
        try:
            assert cli("learn", path, examples / "tickets_checked.csv").code == 0
            service.wait_until(lambda: get_row_count() == before + 80)
            learned = service.post_rows("/predict", ["refund"])
            assert learned[0]["probabilities"] == pusu.load(path).predict_one("refund")

            path.write_bytes(path.read_bytes()[:1000])
            service.wait_until(lambda: "Still serving the old model" in service.log.read_text(encoding="utf-8"))
            assert is_stale()
            assert service.post_rows("/predict", ["refund"]) == learned

            path.unlink()
            shutil.copy(tickets, path)
            service.wait_until(lambda: get_row_count() == before and not is_stale())
        finally:
            stopped.set()
        for future in futures:
            future.result()
        if sys.platform != "win32":
            service.process.send_signal(signal.SIGINT)
            assert service.process.wait(60) in (0, 130, -signal.SIGINT)
        assert "Traceback" not in service.log.read_text(encoding="utf-8")
    assert path.read_bytes() == tickets.read_bytes()


@pytest.mark.parametrize(("command_name", "module"), [("report", "pygal"), ("serve", "fastapi")])
def test_a_missing_extra_gives_the_install_command(tickets, tmp_path, command_name, module):
    program = f"import sys; sys.modules[{module!r}] = None; from pusu.cli import main; sys.exit(main())"
    arguments = [sys.executable, "-c", program, command_name, tickets]
    process = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert process.returncode == 1
    assert 'pip install ".[web]"' in process.stderr
    assert "Traceback" not in process.stderr
