"""Each option and command against the plain command, run in this process so that start-up hides nothing."""

import io
import os
import shlex
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import pusu
from benchmarks import feature_files
from benchmarks.measure import Implementation, Job, Workload
from pusu.cli.app import run_command

_TRAIN_TEXT, _TRAIN_TABLE = "train text.csv", "train table.csv"
_PREDICT_TEXT, _PREDICT_TABLE = "predict text.pusu new-text.csv -o out.csv", "predict table.pusu table.csv -o out.csv"
_KEYWORDS = "keywords text.csv --by label"

# The name and title of each job, its command, and the command that it is set against.
_COMMANDS = [
    ("subwords", "`predict`, every word misspelled", "predict text.pusu typos.csv -o out.csv", _PREDICT_TEXT),
    ("poisson", "a `poisson` column", f"{_TRAIN_TABLE} --kind visits=poisson", _TRAIN_TABLE),
    ("group", "`--group`, three rows a customer", "train customers.csv --group customer_id", _TRAIN_TABLE),
    ("similar-rows", "finding near-duplicate rows", "train customers.csv --ignore customer_id", _TRAIN_TABLE),
    ("similar-texts", "finding near-duplicate texts", "train forwarded.csv", _TRAIN_TEXT),
    ("time", "forward accuracy, with German month names", "train dated.csv --time day", _TRAIN_TABLE),
    ("class-weight", "`--class-weight`", f"{_TRAIN_TABLE} --class-weight balanced", _TRAIN_TABLE),
    ("select", "`--select` of two columns", f"{_TRAIN_TABLE} --select width --select shop", _TRAIN_TABLE),
    ("missing", "`--missing`", f"{_TRAIN_TABLE} --missing shop1", _TRAIN_TABLE),
    ("max-terms", "`--max-terms 100000`", f"{_TRAIN_TEXT} --max-terms 100000", _TRAIN_TEXT),
    ("stop-words", "`--stop-words`", f"{_TRAIN_TEXT} --stop-words english", _TRAIN_TEXT),
    ("dictionary", "`--dictionary`", "keywords chinese.csv --dictionary words.txt", "keywords chinese.csv"),
    ("label-sets", "two labels a row", "train label-sets.csv --label-separator ';'", _TRAIN_TEXT),
    ("drift", "`evaluate`: drift, overlap, ranking", "evaluate table.pusu customers.csv", _PREDICT_TABLE),
    ("min-precision", "`--min-precision`", f"{_PREDICT_TEXT} --min-precision 0.9", _PREDICT_TEXT),
    ("cost", "`--cost`", f"{_PREDICT_TEXT} --cost topic3=9", _PREDICT_TEXT),
    ("top", "`--top 3 --keep-all`", f"{_PREDICT_TEXT} --top 3 --keep-all", _PREDICT_TEXT),
    ("rank", "`--rank`", f"{_PREDICT_TEXT} --rank topic3", _PREDICT_TEXT),
    ("reasons-for", "`--reasons-for`, a table", f"{_PREDICT_TABLE} --reasons 3 --reasons-for c1", _PREDICT_TABLE),
    ("typicality-table", "`--typicality`, a table", f"{_PREDICT_TABLE} --typicality", _PREDICT_TABLE),
    ("importances", "`inspect`, with importances", "inspect text.pusu", _TRAIN_TEXT),
    ("relabel", "`relabel`, merging two classes", "relabel text.pusu topic1=topic0 -o out.pusu", _TRAIN_TEXT),
    ("fingerprints", "`learn`, then `forget`", "learn text.pusu text.csv && forget text.pusu text.csv", _TRAIN_TEXT),
    ("keywords-file", "`keywords -o`", f"{_KEYWORDS} -o out.csv", _KEYWORDS),
    ("language", "`--language zh`", f"{_TRAIN_TEXT} --language zh", _TRAIN_TEXT),
    ("json-arrays", "JSON arrays as rows", "train arrays.jsonl", _TRAIN_TABLE),
    ("json-index", "pandas' indexed JSON", "train indexed.json", _TRAIN_TABLE),
    ("arff-weights", "ARFF with weights", "train weighted.arff", _TRAIN_TABLE),
    ("cp1250", "CP1250, detected", "train cp1250.csv", _TRAIN_TEXT),
    ("delta", "a Delta Lake table", "train delta", _TRAIN_TEXT),
    ("class-files", "a file for each class", "train classes", _TRAIN_TEXT),
    ("splits", "a dataset with splits", "train splits", _TRAIN_TEXT),
]


def iterate_jobs(scale: float) -> Iterator[Job]:
    row_count = max(200, int(50_000 * scale))
    for name, title, command, plain_command in _COMMANDS:
        subject = Implementation("pusu", _prepare_command, command, row_count)
        baseline = Implementation(f"pusu `{plain_command.split()[0]}`", _prepare_command, plain_command, row_count)
        yield Job(name, title, subject, baseline)
    subject = Implementation("pusu", _prepare_explanations, row_count // 10)
    baseline = Implementation("pusu `predict`", _prepare_command, _PREDICT_TEXT, row_count // 10)
    yield Job("explain-rows", "`explain_rows`, a tenth of the rows", subject, baseline)


def _run_command(arguments: list[str]) -> None:
    stderr = io.StringIO()
    with Path(os.devnull).open("w", encoding="utf-8") as stdout, redirect_stdout(stdout), redirect_stderr(stderr):
        exit_code = run_command(arguments)
    if exit_code:
        raise RuntimeError(f"pusu {shlex.join(arguments)} failed:\n{stderr.getvalue()}")


def _prepare_command(command_line: str, row_count: int) -> Iterator[Workload]:
    """Writes each input that `command_line` names, and trains each model NAME.pusu that it reads on NAME.csv."""
    commands = [shlex.split(command) for command in command_line.split("&&")]
    with TemporaryDirectory() as directory, chdir(directory):
        for name in {argument for command in commands for argument in command}:
            if name in ("text.pusu", "table.pusu"):
                pusu.train(feature_files.write_input(name.replace(".pusu", ".csv"), row_count)).save(name)
            elif name in feature_files.WRITERS:
                feature_files.write_input(name, row_count)

        def run_workload() -> None:
            for command in commands:
                _run_command([*command, "-o", "out.pusu"] if command[0] == "train" else command)

        yield run_workload


def _prepare_explanations(row_count: int) -> Iterator[Workload]:
    model = pusu.train(feature_files.load_texts(row_count))
    texts = feature_files.load_texts(row_count, seed=1)["text"].tolist()
    yield lambda: {"rows": sum(1 for _ in model.explain_rows(texts))}
