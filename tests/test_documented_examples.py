"""A page's examples run in order, in a temporary directory that contains a copy of examples/.

A `console` block has `$ pusu ...` lines, each followed by what it prints; a line of `...` matches any lines.
A `pycon` block is a doctest, and a `python` block must not fail. Other blocks are not run.

With REFRESH_EXAMPLES=1, console output that has changed is written to the page. Review the diff.
"""

import doctest
import io
import os
import re
import shlex
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from pusu.cli.app import run_command

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "README.zh.md"]
PAGES += [
    f"docs/{name}.md"
    for name in ("tutorial", "tutorial.zh", "explaining", "keywords", "switching", "cli", "python", "format")
]
PAGES += ["docs/churn.md", "docs/routing.md", "docs/multilabel.md"]

BLOCK_PATTERN = re.compile(r"^```(console|pycon|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
COMPILATION_PATTERN = re.compile("compiling|正在为本机编译")


def capture_output(command):
    """The exit code, and standard output and error as a terminal interleaves them."""
    program, *arguments = shlex.split(command.replace("\\\n", " "), comments=True)
    assert program == "pusu", f"put this in an sh block: {command}"
    terminal = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True)
    with redirect_stdout(terminal), redirect_stderr(terminal):
        code = run_command(arguments)
    return code, [
        line.rstrip()
        for line in terminal.buffer.getvalue().decode().splitlines()
        if not COMPILATION_PATTERN.search(line)
    ]


def matches_output(expected, lines):
    pattern = "".join("(?:.*\n)*" if line.strip() == "..." else re.escape(line) + "\n" for line in expected)
    return re.fullmatch(pattern, "".join(line + "\n" for line in lines)) is not None


def refresh_output(expected, lines):
    """Return `lines`, elided to as many lines before the first `...` and after the last as `expected` has."""
    ellipses = [index for index, line in enumerate(expected) if line.strip() == "..."]
    return (
        [*lines[: ellipses[0]], "...", *lines[len(lines) - (len(expected) - 1 - ellipses[-1]) :]] if ellipses else lines
    )


def check_command(match):
    """Run the command in `match`, and return it with its current output."""
    command, expected = match[1], match[2].rstrip().splitlines()
    code, lines = capture_output(command)
    assert bool(code) == any(line.startswith(("error:", "错误：")) for line in expected), "\n".join([command, *lines])
    if matches_output(expected, lines):
        return match[0]
    assert os.environ.get("REFRESH_EXAMPLES"), "\n".join(
        [f"$ {command}", "expected:", *expected, "", "actual:", *lines]
    )
    return "\n".join([f"$ {command}", *refresh_output(expected, lines)]) + match[0][len(match[0].rstrip()) :]


def check_page(text, name):
    namespace = {}

    def check_block(match):
        language, body = match.groups()
        if language == "console":
            assert body.startswith("$ ")
            return f"```console\n{COMMAND_PATTERN.sub(check_command, body)}```"
        if language == "python":
            exec(compile(body, name, "exec"), namespace)
        else:
            test = doctest.DocTestParser().get_doctest(body, namespace, name, name, text.count("\n", 0, match.start(2)))
            report = []
            result = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
            assert result.attempted and not result.failed, "".join(report)
            namespace.update(test.globs)
        return match[0]

    updated_text, block_count = BLOCK_PATTERN.subn(check_block, text)
    assert block_count, "the page has no examples"
    return updated_text


@pytest.fixture(autouse=True)
def working_directory(examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.mark.parametrize("page", PAGES)
def test_documented_output_equals_actual_output(page, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "zh" if page == "docs/tutorial.zh.md" else "en")
    text = (ROOT / page).read_text("utf-8")
    if (updated_text := check_page(text, page)) != text:
        (ROOT / page).write_text(updated_text, "utf-8")


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ pusu posterior --prior a=1 --likelihood a=0.5\n...\nThe evidence is 0.7.\n",
        "console\n$ pusu inspect missing.pusu\n...\n",
        "pycon\n>>> 1 + 1\n3\n",
    ],
)
def test_an_incorrect_example_is_detected(block, monkeypatch):
    monkeypatch.delenv("REFRESH_EXAMPLES", raising=False)
    with pytest.raises(AssertionError):
        check_page(f"```{block}```\n", "page")
