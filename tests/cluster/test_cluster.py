"""A real Dask scheduler and two worker processes, started as docs/cluster.md says, on loopback."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import reference
from distributed import Client, LocalCluster
from reference import KINDS, assert_close

import pusu
from pusu import PusuError
from pusu.cluster import backend
from pusu.cluster.connection import open_client
from pusu.cluster.predict import predict_on_cluster
from pusu.estimators.api import fit_estimator
from pusu.io.datasets import open_dataset
from pusu.io.readers import parquet
from pusu.model.predictions import predict_batches
from pusu.training import counting, fit

NEW, NEW_LABELS = reference.generate_mixed_rows(99, 4000)
TIMEOUT = 240
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, directory, stack):
        self.directory, self.stack, self.processes = directory, stack, []
        contact, deadline = directory / "scheduler.json", time.monotonic() + TIMEOUT
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", contact)
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert self.scheduler.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        self.address = json.loads(contact.read_text())["address"]
        self.client = stack.enter_context(Client(self.address, timeout=TIMEOUT, set_as_default=False))

    def start(self, *arguments):
        dask = Path(sysconfig.get_path("scripts"), "dask")
        process = subprocess.Popen([dask, *arguments, *LOOPBACK], cwd=self.directory, stderr=subprocess.DEVNULL)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        self.processes.append(process)
        return process

    def with_two_workers(self):
        for _ in range(3 - sum(process.poll() is None for process in self.processes)):
            self.start("worker", self.address, "--nthreads", "1", "--no-nanny", "--local-directory", self.directory)
        self.client.wait_for_workers(2, TIMEOUT)
        return self


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("dask"), stack)


@pytest.fixture
def cluster(started):
    return started.with_two_workers()


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """More rows than a sample holds, sorted by label, in files of unequal size. One has no rows."""
    directory, size = tmp_path_factory.mktemp("shards"), fit.SAMPLE_ROWS + 4000
    rows, labels = reference.generate_mixed_rows(0, size)
    table = pd.DataFrame(rows).assign(label=labels, times=reference.generate_weights(0, size))
    table = table.sort_values("label", kind="stable").assign(id=range(size))
    bounds = [0, 1, *range(1500, size, 2000), size]
    for i, (start, stop) in enumerate(itertools.pairwise(bounds)):
        table[start:stop].to_csv(directory / f"{i:02}.csv", index=False)
    table[:0].to_csv(directory / "05-empty.csv", index=False)
    return directory


def train(data, method="textbook", **options):
    return pusu.train(data, method=method, kinds=KINDS | {"id": "ignore"}, weight="times", **options)


def assert_same_predictions(model, expected, X=NEW):
    assert model.classes_.tolist() == expected.classes_.tolist()
    assert_close(model.model_.class_counts, expected.model_.class_counts, 1e-6)
    assert_close(model.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("method", ["textbook", "bernoulli"])
@pytest.mark.parametrize("shards_per_task", [1, backend.MAX_SHARDS_PER_TASK])
def test_a_textbook_model_equals_one_machines(cluster, shards, method, shards_per_task, monkeypatch):
    monkeypatch.setattr(backend, "MAX_SHARDS_PER_TASK", shards_per_task)
    model, expected = train(shards, method, cluster=cluster.address), train(shards, method)
    assert_same_predictions(model, expected)
    assert model.estimate_.accuracy == pytest.approx(expected.estimate_.accuracy, abs=0.03)


def test_groups_are_left_out_across_shards(cluster, tmp_path):
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(rng.normal(size=(7000, 4)), columns=list("abcd"))
    customers = customers.assign(customer_id=range(7000), label=customers["a"] + 2 * rng.normal(size=7000) > 0)
    for month in range(3):
        customers.assign(b=customers["b"] + 0.001 * month).to_csv(tmp_path / f"{month}.csv", index=False)
    model, expected = pusu.train(tmp_path, cluster=cluster.address), pusu.train(customers)
    assert model.model_.grouping == 'rows with the same "customer_id"'
    assert model.estimate_.accuracy == pytest.approx(expected.estimate_.accuracy, abs=0.015)


def test_auto_is_within_a_third_of_a_point_of_one_machines(cluster, shards):
    model, expected = train(shards, "auto", cluster=cluster.client), train(shards, "auto")
    rows, labels = reference.generate_mixed_rows(7, 20_000)
    assert model.score(rows, labels) == pytest.approx(expected.score(rows, labels), abs=0.003)
    assert cluster.client.status == "running"


def test_the_term_limit_keeps_the_same_terms_as_on_one_machine(cluster, shards, monkeypatch):
    monkeypatch.setattr("pusu.training.term_limit.MIN_CANDIDATE_JOINS", 1)
    options = {"method": "textbook", "ngrams": 2, "max_terms": 1000, "kinds": KINDS, "weight": "times"}
    model, expected = pusu.train(shards, cluster=cluster.client, **options), pusu.train(shards, **options)
    feature = model.model_.features[0]
    assert feature.has_dropped_joins and feature.encoder.join_filter is None
    assert feature.width == expected.model_.features[0].width < 700
    assert_same_predictions(model, expected)
    assert_close(model.score_samples(NEW).mean(), 0.5, 0.05)


def test_auto_counts_exactly_under_a_template_plan(cluster, shards):
    expected = train(shards, "auto")
    model = pusu.train(shards, weight="times", like=expected, cluster=cluster.client)
    np.testing.assert_equal(model.model_.fingerprints.export_state(), expected.model_.fingerprints.export_state())
    model.model_.stacking = expected.model_.stacking
    model.model_.invalidate_cache()
    assert_same_predictions(model, expected)


def test_row_groups_at_a_url_are_shards(cluster, shards, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "SHARD_BYTES", 1)
    path = tmp_path / "all.parquet"
    pd.read_csv(shards / "06.csv").to_parquet(path, row_group_size=400)
    assert len(open_dataset(path.as_uri()).list_shards()) == 5
    assert_same_predictions(train(path.as_uri(), cluster=cluster.client), train(path))


def test_the_client_reads_no_rows_and_reports_progress(cluster, shards, monkeypatch):
    dataset, steps = open_dataset(shards), []
    monkeypatch.setattr("pusu.io.readers.base.Reader.iterate_batches", lambda *_: pytest.fail("the client read rows"))
    model = fit_estimator(dataset, pusu.NaiveBayes(), cluster=cluster.client, progress=lambda *step: steps.append(step))
    assert steps[-1][0] == 1
    assert sum(rows for _, rows in steps) == model.model_.total_weight == fit.SAMPLE_ROWS + 4000


def test_predictions_keep_their_order(cluster, shards, cli):
    train(shards).save("model.pusu")
    arguments = ["predict", "model.pusu", shards, "--keep", "id", "--proba", "--min-confidence", 0.6]
    local_result, expected = cli(*arguments, "--cluster", cluster.address), cli(*arguments)
    assert (local_result.code, local_result.err) == (0, expected.err)
    assert [int(line.partition(",")[0]) for line in local_result.out.splitlines()[1:]] == [
        *range(fit.SAMPLE_ROWS + 4000)
    ]
    assert local_result.out.splitlines() == expected.out.splitlines()
    empty = cli("predict", "model.pusu", shards / "05-empty.csv", "--cluster", cluster.address)
    assert empty.out == "predicted,confidence\n"


def test_one_shard_shows_how_another_writes_numbers_and_dates(cluster, cli):
    Path("1.csv").write_text("size;day;label\n" + "1.250;01/02/2024;a\n2.500;03/04/2024;b\n" * 5)
    Path("2.csv").write_text("size;day;label\n3,5;02/25/2024;a\n1.750,5;04/26/2024;b\n")
    options = {"method": "textbook", "kinds": {"size": "number", "day": "date"}}
    model = pusu.train("*.csv", cluster=cluster.client, **options)
    assert_same_predictions(
        model, pusu.train("*.csv", **options), {"size": [1000, 2000], "day": ["2024-01-02", "2024-04-03"]}
    )
    model.save("model.pusu")
    arguments = ["predict", "model.pusu", "*.csv", "--proba"]
    assert cli(*arguments, "--cluster", cluster.address).out == cli(*arguments).out != ""


def test_each_file_keeps_its_own_decimal_mark(cluster, cli):
    for name, size in {"1": "3,5", "2": "3.5", "3": "4,5", "4": "4.5"}.items():
        # The cell that shows the mark is in a later batch than those that need it.
        rows = f"1.250;a;{'x' * 500}\n2.500;b;{'x' * 500}\n" * 1500
        Path(f"{name}.csv").write_text(f"size;label;filler\n{rows}{size};a;x\n")
    options = {"method": "textbook", "kinds": {"size": "number", "filler": "ignore"}}
    model = pusu.train("*.csv", cluster=cluster.client, **options)
    assert_same_predictions(model, pusu.train("*.csv", **options), {"size": [1, 1000, 2000]})


def test_what_workers_left_out_is_reported(cluster, cli):
    for name in "ab":
        Path(f"{name}.csv").write_text("text,label\n" + "good day,yes\nbad day,no\n" * 30 + "no idea,\n")
        Path("mail", name).mkdir(parents=True)
    Path("mail/a/1.txt").write_text("a fine café crème, déjà vu, naïve")
    Path("mail/b/1.txt").write_bytes("très déçu, à côté, hélas ".encode() * 9 + b"\xff")
    for data, words in [("*.csv", "left out 2 rows"), ("mail", "not valid")]:
        arguments = ["train", data, "--kind", "text=text", "--encoding", "utf-8", "-o", "model.pusu"]
        done = cli(*arguments, "--cluster", cluster.address)
        assert words in done.err
        assert done == cli(*arguments)


def test_a_shard_that_cannot_be_read_is_named(cluster, shards, cli):
    for name in ("01.csv", "02.csv"):
        Path(name).write_bytes((shards / name).read_bytes())
    dataset = open_dataset("*.csv")
    Path("02.csv").unlink()
    with pytest.raises(PusuError, match=r"a worker cannot read 02\.csv: No such file.*\nEvery worker"):
        fit_estimator(dataset, pusu.NaiveBayes(), cluster=cluster.client)

    Path("02.csv").write_text("size,label\n" + "1.5,a\n2.5,b\n" * 10_000 + "twelve,a\n")
    done = cli("train", "02.csv", "--kind", "size=number", "--cluster", cluster.address)
    assert done.code == 1
    assert "02.csv line 20002" in done.err
    assert not Path("model.pusu").exists()


def test_killing_a_worker_counts_no_row_twice_and_loses_none(cluster, shards, tmp_path, monkeypatch):
    def inject_crash(mark):
        """The first worker to count four shards dies: it has one task's counts, and is running the next."""
        count, calls = counting.count_rows, []

        def count_and_crash(*arguments, **options):
            calls.append(count(*arguments, **options))
            if len(calls) == 4:
                counting.count_rows = count
                try:
                    mark.symlink_to(str(os.getpid()))
                except FileExistsError:
                    return calls[-1]
                os.kill(os.getpid(), signal.SIGKILL)
            return calls[-1]

        counting.count_rows = count_and_crash

    monkeypatch.setattr(backend, "MAX_SHARDS_PER_TASK", 2)
    cluster.client.run(inject_crash, tmp_path / "dead")
    model = train(shards, cluster=cluster.client)
    [crashed_process] = [each for each in cluster.processes if str(each.pid) == (tmp_path / "dead").readlink().name]
    assert crashed_process.wait(TIMEOUT) == -signal.SIGKILL
    assert_same_predictions(model, train(shards))


def test_an_unreachable_scheduler_is_a_clear_error(cli, shards):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        done = cli("train", shards, "--cluster", address)
    assert done.code == 1
    assert done.err.startswith(f"error: cannot reach a Dask scheduler at {address}.")


def test_a_scheduler_with_no_workers_is_a_clear_error(shards, tmp_path):
    with ExitStack() as stack:
        idle = Cluster(tmp_path, stack)
        stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}))
        with pytest.raises(PusuError, match=f"has no workers.\nStart some: dask worker {idle.address}"):
            train(shards, cluster=idle.client)


def test_an_adaptive_cluster_that_starts_with_no_worker_trains(shards):
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **options) as adaptive_cluster:
        adaptive_cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert_same_predictions(train(shards, cluster=adaptive_cluster.scheduler_address), train(shards))


def test_a_worker_with_another_version_is_refused(cluster, shards, tmp_path):
    (tmp_path / "pusu-0.0.1.dist-info").mkdir()
    (tmp_path / "pusu-0.0.1.dist-info" / "METADATA").write_text("Name: pusu\nVersion: 0.0.1\n")
    worker = min(cluster.client.nthreads())
    cluster.client.run(lambda: sys.path.insert(0, str(tmp_path)), workers=[worker])
    try:
        with pytest.raises(PusuError, match=f"worker at {worker} has pusu 0.0.1"):
            train(shards, cluster=cluster.client)
    finally:
        cluster.client.run(lambda: sys.path.pop(0), workers=[worker])


@pytest.mark.parametrize("address", ["", 8786, "nonsense://127.0.0.1"])
def test_what_is_not_an_address_is_refused(shards, address):
    with pytest.raises(PusuError, match="The cluster cannot be"):
        train(shards, cluster=address)


def test_a_table_in_memory_is_refused():
    with pytest.raises(PusuError, match="in memory"):
        pusu.train({"text": ["good", "bad"], "label": [1, 0]}, cluster="local")


def test_a_missing_extra_gives_the_install_command(shards, tmp_path):
    code = "import sys; sys.modules['distributed'] = None; from pusu.cli import main; sys.exit(main())"
    arguments = ["train", shards, "--cluster", "local", "-o", tmp_path / "model.pusu"]
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert 'pip install ".[cluster]"' in result.stderr


def test_a_local_cluster_listens_on_loopback_only_and_serves_no_page():
    def get_listening_addresses(process):
        return {each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN}

    before = get_listening_addresses(psutil.Process())
    with open_client("local", 1) as client:
        [worker] = map(psutil.Process, client.run(os.getpid).values())
        assert {
            address_parts.ip
            for address_parts in (get_listening_addresses(psutil.Process()) - before) | get_listening_addresses(worker)
        } == {"127.0.0.1"}
        with socket.create_connection(("127.0.0.1", client.cluster.scheduler.http_server.port)) as web:
            web.sendall(b"GET /json/identity.json HTTP/1.0\r\n\r\n")
            assert b" 404 " in web.recv(100)
    assert not worker.is_running()


def test_the_command_starts_a_local_cluster_quietly(installed, shards, tmp_path):
    kinds = [f"--kind={name}={kind}" for name, kind in (KINDS | {"id": "ignore"}).items()]
    done = installed("train", shards, *kinds, "--weight=times", "--method=textbook", "--cluster=local", "--jobs=2")
    assert (done.code, done.err) == (0, "")
    assert_same_predictions(pusu.load(tmp_path / "model.pusu"), train(shards))


@pytest.mark.parametrize("threads", [1, 2, 7, 300])
def test_groups_cover_every_shard_once_and_are_even(threads):
    row_counts = [0, *np.random.default_rng(0).integers(0, 100, 200).tolist(), 0]
    groups = backend.group_shards(row_counts, threads)
    assert [i for group in groups for i in range(len(row_counts))[group]] == [*range(len(row_counts))]
    assert max(sum(row_counts[group]) for group in groups) <= sum(row_counts) / threads + max(row_counts)


def test_label_sets_are_detected_trained_and_predicted_as_on_one_machine(cluster, tmp_path):
    rng = np.random.default_rng(0)
    for index, tag_count in enumerate([1, 2]):  # only the second shard shows the separator
        tags = [rng.choice([*"abc"], tag_count, replace=False) for _ in range(200)]
        texts = [" ".join(f"{tag}{rng.integers(30)} w{rng.integers(99)}" for tag in row) for row in tags]
        pd.DataFrame({"text": texts, "label": list(map(";".join, tags))}).to_csv(tmp_path / f"{index}.csv", index=False)
    options = {"method": "textbook", "kinds": {"text": "text"}}
    model, expected = pusu.train(tmp_path, cluster=cluster.client, **options), pusu.train(tmp_path, **options)
    assert_same_predictions(model, expected, texts)
    dataset, options = open_dataset(tmp_path, labelled=False, schema=model.model_.schema), {"top": 2, "reasons": 1}
    batches = predict_on_cluster(model.model_, dataset, cluster.client, **options)
    local_batches = predict_batches(model.model_, dataset, **options)
    assert pa.Table.from_batches(batches).equals(pa.Table.from_batches(local_batches))
