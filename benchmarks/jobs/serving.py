"""Jobs on `pusu serve`: requests over loopback to a server that the job starts and stops."""

import asyncio
import json
import pickle
import re
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

import pusu
from benchmarks import ROOT, files, peers, samples
from benchmarks.corpora import Corpus
from benchmarks.measure import Implementation, Job, Metrics, Workload

_PUSU_COMMAND = Path(sysconfig.get_path("scripts"), "pusu")
_CONNECTION_COUNT = 32
_OK_HEADER_PATTERN = re.compile(rb"HTTP/1.1 200 .*?content-length: (\d+).*?\r\n\r\n", re.DOTALL)


def iterate_jobs(scale: float) -> Iterator[Job]:
    corpus = Corpus(megabytes=2 * scale, mean_length=15)
    for name, title, batch_size in [("one", "one text", 1), ("batch", "1,000 texts", 1000)]:
        peer = Implementation("the same app around scikit-learn", _prepare_throughput, corpus, "sklearn", batch_size)
        for method, suffix in [("textbook", ""), ("auto", "-auto")]:
            subject = Implementation("pusu", _prepare_throughput, corpus, method, batch_size)
            yield Job(f"serve-{name}{suffix}", f"a request of {title}, `{method}`", subject, peer)
    long_run = Implementation("pusu", _prepare_soak_test, corpus, 10, 6 * scale)
    short_run = Implementation("pusu, a fifth as long", _prepare_soak_test, corpus, 2, 6 * scale)
    yield Job(
        "serve-soak", "a minute of requests while `learn` replaces the model ten times", long_run, short_run, "bytes"
    )


@contextmanager
def _start_server(*command: str | Path) -> Iterator[tuple[psutil.Process, int]]:
    """The server and its port, which it prints once it is ready."""
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:(\d+)", server.stdout.readline())
            if url is None:
                raise RuntimeError(f"{command[0]} did not start")
            yield psutil.Process(server.pid), int(url[1])
        finally:
            server.terminate()


def _encode_requests(corpus: Corpus, batch_size: int) -> list[bytes]:
    """Encoded HTTP requests for unseen texts, built in advance to minimize the client's CPU time."""
    texts, _ = samples.load_texts(replace(corpus, row_count=10_000, seed=1))
    bodies = [
        json.dumps({"rows": texts[start : start + batch_size]}).encode() for start in range(0, len(texts), batch_size)
    ]
    header = (
        b"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    )
    return [header % len(body) + body for body in bodies]


async def _send_requests(port: int, requests: Iterator[bytes], is_finished: Callable[[], bool]) -> int:
    """Return the number of responses. A status other than 200, or a lost connection, is an error."""

    # The client shares the server's cores, so it discards response bodies into one shared buffer.
    loop, discard_buffer = asyncio.get_running_loop(), bytearray(1 << 18)

    async def receive_bytes(connection: socket.socket, buffer: bytearray) -> int:
        if not (size := await loop.sock_recv_into(connection, buffer)):
            raise RuntimeError("a connection was lost")
        return size

    async def run_connection() -> int:
        response_count, first_chunk = 0, bytearray(4096)
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while not is_finished():
                await loop.sock_sendall(connection, next(requests))
                size = await receive_bytes(connection, first_chunk)
                if not (header := _OK_HEADER_PATTERN.match(first_chunk, 0, size)):
                    raise RuntimeError(f"a request failed: {bytes(first_chunk[:size])!r}")
                remaining_bytes = header.end() + int(header[1]) - size
                while remaining_bytes:
                    remaining_bytes -= await receive_bytes(connection, discard_buffer)
                response_count += 1
        return response_count

    return sum(await asyncio.gather(*(run_connection() for _ in range(_CONNECTION_COUNT))))


def _prepare_throughput(corpus: Corpus, method: str, batch_size: int) -> Iterator[Workload]:
    table, requests = files.load_table(corpus), cycle(_encode_requests(corpus, batch_size))
    texts, labels = table["text"].to_pylist(), table["label"].to_pylist()
    with TemporaryDirectory() as directory:
        model = Path(directory, "model")
        if method == "sklearn":
            model.write_bytes(pickle.dumps(peers.create_text_nb(peers.WORD_PATTERN).fit(texts, labels)))
            command = [sys.executable, "-m", "benchmarks.sklearn_service", model]
        else:
            pusu.NaiveBayes(method=method).fit(texts, labels).save(model)
            command = [_PUSU_COMMAND, "serve", model, "--port", "0"]
        with _start_server(*command) as (_, port):

            def run_workload() -> Metrics:
                end = time.perf_counter() + 1
                return {"calls": asyncio.run(_send_requests(port, requests, lambda: time.perf_counter() > end))}

            yield run_workload


def _prepare_soak_test(corpus: Corpus, replacement_count: int, interval_seconds: float) -> Iterator[Workload]:
    """The server's peak memory. The rows learned were seen before, so the model itself does not grow."""
    data, requests = files.ensure_file(corpus), cycle(_encode_requests(corpus, 1))
    with TemporaryDirectory() as directory:
        model = Path(directory, "model.pusu")
        pusu.train(data).save(model)
        with (
            _start_server(_PUSU_COMMAND, "serve", model, "--port", "0") as (server, port),
            ThreadPoolExecutor(1) as executor,
        ):

            def replace_model() -> int:
                peak_bytes = 0
                for _ in range(replacement_count):
                    end = time.perf_counter() + interval_seconds
                    output = subprocess.check_output([_PUSU_COMMAND, "learn", model, data, "--json"], timeout=300)
                    reload_deadline = time.perf_counter() + 30
                    row_count = json.loads(output)["rows"]
                    while httpx.get(f"http://127.0.0.1:{port}/model", trust_env=False).json()["rows"] != row_count:
                        if time.perf_counter() > reload_deadline:
                            raise RuntimeError("the new model was not reloaded within 30 seconds")
                        time.sleep(0.1)
                    time.sleep(max(0, end - time.perf_counter()))
                    peak_bytes = max(peak_bytes, server.memory_info().rss)
                return peak_bytes

            def run_workload() -> Metrics:
                future = executor.submit(replace_model)
                response_count = asyncio.run(_send_requests(port, requests, future.done))
                return {"bytes": future.result(), "requests": response_count}

            yield run_workload
