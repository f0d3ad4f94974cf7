"""Jobs that run as other processes: the command against a script, and a cluster."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil

import pusu
from benchmarks import BUILD_DIRECTORY, ROOT, files
from benchmarks.corpora import Corpus
from benchmarks.measure import Implementation, Job, Metrics, MissingInputError, Workload, run_process
lazy from pusu.cluster.connection import open_client

_PUSU_COMMAND = Path(sysconfig.get_path("scripts"), "pusu")
_SCRIPT = sys.executable, ROOT / "benchmarks" / "sklearn_script.py"
_SCRIPT_LABEL = "pandas + scikit-learn script"
_TICKETS = ROOT / "examples" / "tickets.csv"
_METHOD_SUFFIXES = {"textbook": "", "auto": "-auto"}
_FORMAT_TITLES = {
    "csv": "CSV",
    "tsv": "TSV",
    "csv.gz": "gzipped CSV",
    "jsonl": "JSON Lines",
    "json": "a JSON array",
    "parquet": "Parquet",
    "xlsx": "Excel",
    "arff": "ARFF",
    "txt": "fastText's lines",
    "folders": "a directory for each class",
    "labelled.txt": "labelled lines",
    "separated.dat": "text separated by `_!_`",
    "zip": "a zip of such directories",
    "feather": "Feather",
    "sqlite": "SQLite",
    "mail": "mbox files",
    "html": "an HTML table",
    "markup.csv": "CSV of HTML cells",
    "svm": "svmlight counts",
}


def iterate_command_jobs(scale: float) -> Iterator[Job]:
    english = Corpus(megabytes=100 * scale)
    chinese = replace(english, language="chinese")
    short_corpus = Corpus(row_count=max(1000, int(100_000 * scale)), mean_length=15)

    script = Implementation(_SCRIPT_LABEL, _prepare_script_tickets)
    yield Job("start", "`train` on the demo tickets", Implementation("pusu", _prepare_pusu_tickets, False), script)
    yield Job(
        "first-run", "the same, with no kernel cached", Implementation("first run", _prepare_pusu_tickets, True), script
    )
    for method, suffix in _METHOD_SUFFIXES.items():
        subject = _define_pusu_command("train", method, english)
        script = _define_script_command("train", english)
        yield Job(f"train{suffix}", f"`train`, 100 MB CSV, `{method}`", subject, script)
        subject = _define_pusu_command("predict", method, english)
        script = _define_script_command("predict", english)
        yield Job(f"predict{suffix}", f"`predict`, 100 MB CSV, `{method}`", subject, script)
        subject = _define_pusu_command("evaluate", method, short_corpus)
        script = _define_script_command("evaluate", short_corpus)
        yield Job(f"evaluate{suffix}", f"`evaluate`, 100,000 rows, `{method}`", subject, script)
    subject = Implementation("pusu `train`", _prepare_real_text_training, 100 * scale, True)
    script = Implementation(_SCRIPT_LABEL, _prepare_real_text_training, 100 * scale, False)
    yield Job("train-real", "`train`, `newsgroups20` resampled to 100 MB, `textbook`", subject, script)
    for name, title, row_count in [("reasons-small", "1,000", 1000), ("reasons", "1,000,000", int(1_000_000 * scale))]:
        corpus = replace(short_corpus, row_count=max(1000, row_count))
        subject = Implementation(
            "pusu `predict --reasons 3`",
            _prepare_pusu_command,
            "predict",
            "auto",
            corpus,
            "csv",
            short_corpus,
            "--reasons=3",
        )
        baseline = _define_pusu_command("predict", "auto", corpus, training_corpus=short_corpus)
        yield Job(name, f"`predict --reasons 3`, {title} rows", subject, baseline)
    subject = _define_pusu_command("report", "auto", short_corpus)
    evaluate = _define_pusu_command("evaluate", "auto", short_corpus)
    yield Job("report", "`report`, 100,000 rows", subject, evaluate)
    for name, corpus in [("gbk", chinese), ("semicolon", english)]:
        subject = _define_pusu_command("train", "textbook", corpus, f"{name}.csv")
        baseline = _define_pusu_command("train", "textbook", corpus)
        yield Job(name, f"`train`, 100 MB as {name}, against UTF-8 with commas", subject, baseline)


def iterate_memory_jobs(scale: float) -> Iterator[Job]:
    small, large = Corpus(megabytes=100 * scale), Corpus(megabytes=1000 * scale)
    for name, size, corpus in [("small", "100 MB", small), ("large", "1 GB", large)]:
        subject = Implementation("pusu `predict --text`", _prepare_one_row_command, "predict", corpus)
        demo = Implementation("pusu with the demo model", _prepare_one_row_command, "predict", None)
        yield Job(f"load-{name}", f"`predict --text` with the model of {size}", subject, demo)
        for command in ("learn", "forget"):
            update = Implementation(f"pusu `{command}`", _prepare_one_row_command, command, corpus)
            yield Job(f"{command}-one-{name}", f"`{command}` of one row, model of {size}", update, subject, "bytes")
    subject = _define_pusu_command("predict", "auto", small, training_corpus=large)
    baseline = _define_pusu_command("predict", "auto", small)
    yield Job("predict-large", "`predict`, 100 MB CSV, model of 1 GB against 100 MB", subject, baseline, "bytes")
    label_sets = Corpus(row_count=int(400_000 * scale), mean_length=15, class_count=max(10, int(10_000 * scale)))
    subject = Implementation("pusu `train`", _prepare_label_set_training, label_sets)
    baseline = _define_pusu_command("train", "auto", label_sets)
    yield Job("memory-labels", "`train`, 200,000 texts, two of 10,000 labels each", subject, baseline, "bytes", 2)
    for command in ("train", "predict"):
        script = _define_script_command(command, large, training_corpus=small)
        for method, suffix in _METHOD_SUFFIXES.items():
            subject = _define_pusu_command(command, method, large, training_corpus=small)
            title = f"`{command}`, 1 GB CSV, `{method}`"
            yield Job(f"memory-{command}{suffix}", title, subject, script, "bytes")
            repeated_input = _define_pusu_command(command, method, small, "tenfold.csv")
            single_input = _define_pusu_command(command, method, small)
            title = f"`{command}`, 100 MB ten times over against once, `{method}`"
            yield Job(f"flat-{command}{suffix}", title, repeated_input, single_input, "bytes")


def iterate_large_jobs(scale: float) -> Iterator[Job]:
    """The memory job comes first, so that each side runs once and the timed job reuses that run."""
    shards = tuple(Corpus(megabytes=1000 * scale, seed=seed) for seed in range(10))
    subject = Implementation("pusu", _prepare_sharded_training, shards)
    baseline = Implementation("pusu on one of the files", _prepare_sharded_training, shards[:1])
    for name, metric in [("memory-10gb", "bytes"), ("train-10gb", "seconds")]:
        yield Job(name, "`train`, ten files of 1 GB, `auto`", subject, baseline, metric)


def iterate_format_jobs(scale: float) -> Iterator[Job]:
    corpus = Corpus(megabytes=20 * scale, mean_length=200)
    for file_format, title in _FORMAT_TITLES.items():
        subject = _define_pusu_command("train", "textbook", corpus, file_format)
        script = _define_script_command("train", corpus, file_format)
        yield Job(f"format-{file_format}", f"`train`, 20 MB as {title}", subject, script)


def iterate_cluster_jobs(scale: float) -> Iterator[Job]:
    shards = tuple(Corpus(megabytes=1000 * scale / 16, seed=seed) for seed in range(16))
    subject = Implementation("pusu", _prepare_cluster_training, shards, 2)
    baseline = Implementation("pusu on one worker", _prepare_cluster_training, shards, 1)
    yield Job("workers", "train on 1 GB in 16 files, two one-thread workers", subject, baseline)


def _define_pusu_command(
    command: str, method: str, corpus: Corpus, file_format: str = "csv", training_corpus: Corpus | None = None
) -> Implementation:
    """Run `command` on `corpus`. If it needs a model, train one on `training_corpus`, by default `corpus`."""
    return Implementation(
        f"pusu `{command}`", _prepare_pusu_command, command, method, corpus, file_format, training_corpus or corpus
    )


def _define_script_command(
    command: str, corpus: Corpus, file_format: str = "csv", training_corpus: Corpus | None = None
) -> Implementation:
    return Implementation(
        _SCRIPT_LABEL, _prepare_script_command, command, corpus, file_format, training_corpus or corpus
    )


def _prepare_pusu_command(
    command: str, method: str, corpus: Corpus, file_format: str, training_corpus: Corpus, *flags: str
) -> Iterator[Workload]:
    data = files.ensure_file(corpus, file_format)
    if command == "train":
        yield from _prepare_training(method, data, *flags)
        return
    _compile_kernels(method)
    with TemporaryDirectory() as directory:
        output = {"predict": "predicted.csv", "report": "report.html"}.get(command)
        arguments = [
            _train_pusu_model(method, training_corpus),
            data,
            *(["-o", Path(directory, output)] if output else []),
        ]
        yield lambda: run_process(_PUSU_COMMAND, command, *arguments, *flags)


def _prepare_sharded_training(shards: tuple[Corpus, ...]) -> Iterator[Workload]:
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        paths = list(executor.map(files.ensure_file, shards))
    yield from _prepare_training("auto", *paths)


def _prepare_training(method: str, *arguments: str | Path) -> Iterator[Workload]:
    _compile_kernels(method)
    with TemporaryDirectory() as directory:
        output = Path(directory, "model.pusu")
        yield lambda: run_process(_PUSU_COMMAND, "train", *arguments, "--method", method, "-o", output)


def _prepare_label_set_training(corpus: Corpus) -> Iterator[Workload]:
    yield from _prepare_training("auto", files.ensure_file(corpus, "label-sets.csv"), "--label-separator", ";")


def _prepare_real_text_training(megabytes: float, is_pusu: bool) -> Iterator[Workload]:
    """The file is not kept, as it is a copy of data that is not part of the project."""
    source = Path(os.environ.get("BENCHMARK_DATA", ""), "text", "newsgroups20.parquet")
    if not source.exists():
        raise MissingInputError("set BENCHMARK_DATA to a directory that has text/newsgroups20.parquet")
    rows = pd.read_parquet(source, columns=["text", "label"])
    row_count = int(megabytes * 1e6 / rows["text"].str.encode("utf-8").map(len).mean())
    with TemporaryDirectory() as directory:
        rows.sample(row_count, replace=True, random_state=0).to_csv(data := Path(directory, "data.csv"), index=False)
        if is_pusu:
            yield from _prepare_training("textbook", data)
        else:
            yield lambda: run_process(*_SCRIPT, "train", data, Path(directory, "model.pickle"))


def _prepare_one_row_command(command: str, corpus: Corpus | None) -> Iterator[Workload]:
    """Run `command` on one row, with the default model of `corpus`, or of the demo tickets if that is None."""
    with TemporaryDirectory() as directory:
        model, data, text = Path(directory, "model.pusu"), Path(directory, "row.csv"), "one row of new words"
        data.write_text(f"text,label\n{text},topic0\n")
        if corpus is None:
            run_process(_PUSU_COMMAND, "train", _TICKETS, "--target", "team", "-o", model)
        else:
            shutil.copyfile(_train_pusu_model("auto", corpus), model)

        def run_workload() -> Metrics:
            if command == "forget":
                run_process(_PUSU_COMMAND, "learn", model, data)
            return run_process(_PUSU_COMMAND, command, model, *(["--text", text] if command == "predict" else [data]))

        yield run_workload


def _prepare_script_command(
    command: str, corpus: Corpus, file_format: str, training_corpus: Corpus
) -> Iterator[Workload]:
    data = files.ensure_file(corpus, file_format)
    with TemporaryDirectory() as directory:
        model = Path(directory, "model.pickle") if command == "train" else _train_script_model(training_corpus)
        output = [Path(directory, "predicted.csv")] if command == "predict" else []
        yield lambda: run_process(*_SCRIPT, command, data, model, *output)


@cache
def _compile_kernels(method: str) -> None:
    """Fill Numba's cache, so that the compiler's memory is excluded from the measured peaks."""
    corpus = Corpus(megabytes=5)
    run_process(_PUSU_COMMAND, "predict", _train_pusu_model(method, corpus), files.ensure_file(corpus))


@cache
def _train_pusu_model(method: str, corpus: Corpus) -> Path:
    path = BUILD_DIRECTORY / "data" / f"{corpus.name}.{method}.pusu"
    run_process(_PUSU_COMMAND, "train", files.ensure_file(corpus), "--method", method, "-o", path)
    return path


@cache
def _train_script_model(corpus: Corpus) -> Path:
    path = BUILD_DIRECTORY / "data" / f"{corpus.name}.pickle"
    run_process(*_SCRIPT, "train", files.ensure_file(corpus), path)
    return path


def _prepare_pusu_tickets(is_first_run: bool) -> Iterator[Workload]:
    def run_workload() -> Metrics:
        with TemporaryDirectory() as directory:
            empty_cache = {"NUMBA_CACHE_DIR": directory, "PUSU_EAGER_COMPILE": ""} if is_first_run else {}
            model = Path(directory, "model.pusu")
            metrics = run_process(_PUSU_COMMAND, "train", _TICKETS, "--target", "team", "-o", model, **empty_cache)
            for pid_path in Path(directory).glob("pusu/warmup.pid"):  # the background compiler would slow the next job
                psutil.Process(int(pid_path.read_text())).kill()
            return metrics

    yield run_workload


def _prepare_script_tickets() -> Iterator[Workload]:
    with TemporaryDirectory() as directory:
        yield lambda: run_process(*_SCRIPT, "train", _TICKETS, Path(directory, "model"), "message", "team")


def _prepare_cluster_training(shards: tuple[Corpus, ...], worker_count: int) -> Iterator[Workload]:
    paths = [files.ensure_file(shard) for shard in shards]
    with open_client("local", worker_count) as client:

        def run_workload() -> None:
            pusu.train(paths, target="label", method="textbook", n_jobs=1, cluster=client)

        yield run_workload
