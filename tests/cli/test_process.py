"""The command as a process: its imports, and the state of its files after a failure."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pusu

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
HEADER = "message,amount,label\n"
ROWS = "the parcel is late again,1.5,快递\nplease refund the whole fee,20.25,billing\n"


@pytest.fixture
def are_files_unchanged(cli):
    """Creates a model and an output file. Returns a predicate: no file was changed or added since."""
    Path("small.csv").write_text(HEADER + ROWS * 10, "utf-8")
    Path("large.csv").write_text(HEADER + ROWS * 40_000, "utf-8")
    Path("out.csv").write_text("old")
    Path("scratch").mkdir()
    assert cli("train", "small.csv", "--kind", "amount=number").code == 0
    assert cli("predict", "model.pusu", "small.csv").code == 0  # compiled now, so that a process need not

    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("[!b]*") if path.is_file() and path.suffix != ".lock"}

    before = read_files()
    return lambda: read_files() == before


def list_imported_modules(installed, *args):
    outcome = installed(*args, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert outcome.code == 0
    return {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}


def test_help_loads_no_heavy_library(installed):
    modules = list_imported_modules(installed, "--help")
    assert "typer" in modules
    assert not modules & {"numba", "pyarrow", "numpy", "rich"}


def test_commands_load_neither_pandas_nor_scikit_learn(installed, examples):
    modules = list_imported_modules(installed, "train", examples / "tickets.csv", "--target", "team")
    modules |= list_imported_modules(
        installed, "predict", "model.pusu", examples / "tickets_new.csv", "--min-confidence", 0.9
    )
    assert "numba" in modules
    assert not modules & {"pandas", "sklearn", "scipy.sparse"}


def test_the_module_runs_and_gives_its_version():
    assert (
        subprocess.check_output([sys.executable, "-m", "pusu", "--version"], text=True) == f"pusu {pusu.__version__}\n"
    )


def test_no_arguments_give_the_help_and_an_unknown_command_is_bad_usage(cli):
    assert "Commands:" in cli().out
    assert cli("trian").code == 2


def test_shell_completion_lists_the_matching_choices(installed):
    completion_env = {"_PUSU_COMPLETE": "complete_bash", "COMP_WORDS": "pusu train --method b", "COMP_CWORD": "3"}
    assert installed(env=os.environ | completion_env).out.split() == ["bernoulli", "binary"]


def test_lines_are_read_from_standard_input(installed, cli, examples):
    cli("train", examples / "tickets.csv", "--target", "team")
    outcome = installed("predict", "model.pusu", "-", "--json", input="refund the fee, please\n快递一直没到\n".encode())
    assert [row["predicted"] for row in outcome.lines] == ["billing", "shipping"]


def test_an_ascii_locale_gets_escapes_in_tables_and_utf8_in_results(installed, are_files_unchanged):
    locale = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii"}
    assert r"\u5feb\u9012" in installed("evaluate", "model.pusu", "small.csv", env=locale).out
    assert installed("predict", "model.pusu", "small.csv", "--json", env=locale).lines[0]["predicted"] == "快递"


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [("", "bad.csv"), (HEADER, "bad.csv"), (HEADER + ROWS * 40_000 + "last,twelve,billing\n", "line 80002")],
    ids=["empty", "header alone", "bad last line"],
)
@pytest.mark.parametrize(
    "line",
    [
        "train bad.csv --kind amount=number -o model.pusu",
        "predict model.pusu bad.csv -o out.csv",
        "evaluate model.pusu bad.csv",
        "learn model.pusu bad.csv",
        "forget model.pusu bad.csv",
    ],
)
def test_invalid_data_leaves_the_files_unchanged(cli, are_files_unchanged, line, content, expected_text):
    Path("bad.csv").write_text(content, "utf-8")
    outcome = cli(*line.split())
    assert outcome.code == 1
    assert expected_text in outcome.err.replace("80,002", "80002")
    assert are_files_unchanged()


# The real command, which sends itself a signal just before the temporary file is renamed over the output.
SIGNAL_BEFORE_RENAME = """
import os, sys
from pusu.cli import main
number = int(sys.argv.pop(1))
def hook(event, args):
    if event == "os.rename" and str(args[1]).endswith(("model.pusu", "out.csv")):
        os.kill(os.getpid(), number)
sys.addaudithook(hook)
sys.exit(main())
"""


@requires_posix
@pytest.mark.parametrize(
    ("name", "code", "line"),
    [
        ("SIGINT", 130, "train - -o model.pusu"),
        ("SIGTERM", 143, "predict model.pusu - -o out.csv"),
        ("SIGKILL", -9, "learn model.pusu -"),
    ],
)
def test_a_signal_while_saving_leaves_the_files_unchanged(are_files_unchanged, name, code, line):
    outcome = subprocess.run(
        [sys.executable, "-c", SIGNAL_BEFORE_RENAME, str(getattr(signal, name).value), *line.split()],
        input=(HEADER + ROWS * 20).encode(),
        capture_output=True,
        env=os.environ | {"TMPDIR": str(Path("scratch").resolve())},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    assert outcome.returncode == code
    assert b"Traceback" not in outcome.stderr
    if name == "SIGKILL":
        for temporary_file in [*Path().glob(".*.tmp"), *Path("scratch").iterdir()]:
            temporary_file.unlink()
    assert are_files_unchanged()


@requires_posix
@pytest.mark.parametrize("line", ["learn model.pusu small.csv", "predict model.pusu large.csv -o out.csv"])
def test_a_full_disk_leaves_the_files_unchanged(installed, cli, are_files_unchanged, line):
    import resource

    Path("b.pusu").write_bytes(Path("model.pusu").read_bytes())
    cli("learn", "b.pusu", "small.csv")  # the limit would stop Numba from saving what it compiles
    outcome = installed(*line.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)))
    assert outcome.code == 1
    assert outcome.err.startswith("error: cannot write")
    assert are_files_unchanged()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["predict model.pusu small.csv", "posterior --prior a=1 --likelihood a=1"])
def test_a_full_standard_output_is_an_error(installed, are_files_unchanged, line):
    with Path("/dev/full").open("wb") as full:
        outcome = installed(*line.split(), stdout=full, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (outcome.code, outcome.err) == (1, "error: cannot write to standard output: No space left on device.\n")


@requires_posix
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_the_command_quietly(command, are_files_unchanged, options):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen([command, "predict", "model.pusu", "large.csv", *options], env=buffered, **pipes) as process:
        assert b"predicted" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_running_out_of_memory_is_an_error(cli, are_files_unchanged, monkeypatch):
    import numpy as np

    monkeypatch.setattr("pusu.training.fit.fit_stacking", lambda *_: np.empty(2**62, np.uint8))
    outcome = cli("train", "small.csv", "-o", "model.pusu")
    assert outcome.code == 1
    assert "not enough memory" in outcome.err
    assert are_files_unchanged()
