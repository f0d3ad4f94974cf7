import csv
import io
import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from pusu.cli import stderr, stdout
from pusu.formatting import UNSAFE_CHARACTERS, format_percent
from pusu.native.jit import log

UNSAFE_TEXT = "\x1b[31m[bold]:smile:[/x]\x9b\u202e"
ESCAPED_TEXT = r"\x1b[31m[bold]:smile:[/x]\x9b\u202e"


class FakeTerminal(io.TextIOWrapper):
    def __init__(self, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding, write_through=True)

    def isatty(self):
        return True

    @property
    def output(self):
        return self.buffer.getvalue().decode(self.encoding)


@pytest.fixture
def unsafe_csv(cli):
    name = "[red]a.csv" if os.name == "nt" else "\x1b[2J.csv"
    with Path(name).open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([[f"c{UNSAFE_TEXT}", "label"], *[["x", f"a{UNSAFE_TEXT}"], ["y", "好"]] * 3])
    return name


def test_controls_and_markup_in_data_are_shown_as_text(cli, unsafe_csv):
    outcomes = [
        cli("train", unsafe_csv, "-o", "[bold]m.pusu"),
        cli("evaluate", "[bold]m.pusu", unsafe_csv),
        cli("train", unsafe_csv, "--target", "nothing"),
        cli("predict", f"{UNSAFE_TEXT}.pusu", unsafe_csv),
        cli("posterior", "--prior", f"{UNSAFE_TEXT}=1", "--likelihood", f"{UNSAFE_TEXT}=1"),
        cli("compact", "m", UNSAFE_TEXT, "--max-terms", 1, "-o", "n"),
    ]
    for outcome in outcomes:
        assert ESCAPED_TEXT in outcome.out + outcome.err
        assert not re.search(f"(?!\n)[{UNSAFE_CHARACTERS}]", outcome.out + outcome.err)
    assert "Saved [bold]m.pusu" in outcomes[0].out


def test_json_escapes_controls_and_keeps_their_values(cli, unsafe_csv):
    trained, predicted = cli("train", unsafe_csv, "--json"), cli("predict", "model.pusu", unsafe_csv, "--json")
    assert f"a{UNSAFE_TEXT}" in trained.json["classes"]
    assert predicted.lines[0]["predicted"] == f"a{UNSAFE_TEXT}"
    assert not re.search(f"(?!\n)[{UNSAFE_CHARACTERS}]", trained.out + predicted.out)


def test_json_is_strict(capsys):
    stdout.print_json({"a": [float("nan"), float("-inf"), 0.5], "b": "\udcff"})
    assert capsys.readouterr().out == '{"a": [null, null, 0.5], "b": "\\udcff"}\n'


@pytest.mark.parametrize(("encoding", "expected"), [("gbk", "好"), ("cp1252", r"\u597d")])
def test_output_to_a_terminal_uses_its_encoding(cli, unsafe_csv, monkeypatch, encoding, expected):
    cli("train", unsafe_csv)
    monkeypatch.setattr(sys, "stdout", terminal := FakeTerminal(encoding))
    assert cli("predict", "model.pusu", unsafe_csv).code == 0
    assert re.fullmatch(re.escape(expected) + r",0\.\d{1,4}", terminal.output.splitlines()[2])
    assert cli("predict", "model.pusu", unsafe_csv, "--json").code == 0
    assert json.loads(terminal.output.splitlines()[-1])["predicted"] == "好"


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_is_drawn_only_on_a_terminal(monkeypatch, on_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(stderr, "_BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    terminal.isatty = lambda: on_terminal
    with stderr.show_progress("Training") as progress:
        progress(0.5, 1234)
        deadline = time.monotonic() + (30 if on_terminal else 0.3)
        while "1,234 rows" not in terminal.output and time.monotonic() < deadline:
            time.sleep(0.01)
    assert ("50%" in terminal.output) if on_terminal else (terminal.output == "")


def test_compiling_is_announced_once(capsys):
    with stderr.announce_compilation():
        log.info("compiling %s", "one")
        log.info("compiling %s", "another")
    assert capsys.readouterr().err.count("compiling") == 1


@pytest.mark.parametrize(("fraction", "expected"), [(1, "100%"), (0.99999, "99.9%"), (0.5, "50.0%"), (0, "0%")])
def test_a_fraction_below_one_is_not_rounded_to_100_percent(fraction, expected):
    assert format_percent(fraction) == expected
