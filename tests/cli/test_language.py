"""The command line in Chinese."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from rich.cells import cell_len

import pusu
from pusu.cli.app import COMMANDS

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
ENGLISH_PATTERN = re.compile(r"(?<![\w-])[A-Za-z]{2,},? [a-z]+ [a-z]{2,}\b")  # three consecutive words
TRAIN_MELONS = ("train", "examples/melons.csv", "--target", "好瓜", "--method", "textbook", "--alpha", "0")


@pytest.fixture(autouse=True)
def copy_examples(examples, tmp_path):
    shutil.copytree(examples, tmp_path / "examples")


def find_english(result):
    lines = (result.out + result.err).splitlines()
    # Example commands, and the ticket and the email that `explain` quotes, are not pusu's sentences.
    return [line for line in lines if ENGLISH_PATTERN.search(re.sub(r"(\bpusu|^message:|.*@example.com) .*", "", line))]


def test_the_tutorials_commands_print_no_english_sentence(cli, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "zh_CN")
    commands = re.findall(r"^\$ pusu (.*)", TUTORIAL.read_text("utf-8").replace("\\\n", " "), re.MULTILINE)
    assert commands
    for command in commands:
        result = cli(*shlex.split(command))
        assert (result.code, find_english(result)) == (0, []), command


@pytest.mark.parametrize(
    "command",
    [
        "trian",
        "train",
        "train absent.csv -o new.pusu",
        "train examples/melons.csv --target 甜度 -o new.pusu",
        "train examples/melons.csv --target 好瓜 --method best -o new.pusu",
        "train examples/melons.csv --target 好瓜",
        "train examples/melons.csv --target",
        "train examples/melons.csv --targte 好瓜",
        "train examples/melons.csv --jobs 0",
        "train examples/melons.csv --jobs many",
        "train examples/melons.csv --alpha high",
        "train examples/melons.csv --json=1",
        "predict examples/melons.csv examples/melons.csv",
        "explain model.pusu",
        "explain model.pusu --set 甜度=高",
        "explain model.pusu examples/melons.csv --row 7",
        "inspect model.pusu --column 编号",
        "inspect model.pusu extra",
        "merge model.pusu",
        "report model.pusu --mistakes 101",
        "keywords examples/melons.csv --by 甜度",
        "posterior --prior 雨=0.3 --likelihood 晴=0.2",
    ],
)
def test_errors_are_translated_and_keep_their_exit_code(cli, command):
    cli(*TRAIN_MELONS)
    result = cli("--language", "zh", *command.split())
    assert result.err.startswith("错误：")
    assert find_english(result) == []
    assert result.code == cli(*command.split()).code


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_is_translated_and_fits_the_terminal(cli, name):
    result = cli(*name.split(), "--help", "--language=zh")
    assert result.out.startswith("用法：pusu")
    assert find_english(result) == []
    assert re.findall("Default|default:|required|Options", result.out) == []
    assert max(map(cell_len, result.out.splitlines())) <= 80


@pytest.mark.parametrize(
    "command",
    [
        "train examples/melons.csv --target 好瓜 --cv 2 -o new.pusu --json",
        "inspect model.pusu --json",
        "evaluate model.pusu examples/melons.csv --json",
        "explain model.pusu --set 色泽=白 敲声=脆 --steps --json",
        "predict model.pusu examples/melons.csv --proba --reasons 2",
    ],
)
def test_json_and_csv_do_not_depend_on_the_language(cli, command):
    cli(*TRAIN_MELONS)
    english, chinese = (cli(*command.split(), "--language", language) for language in ("en", "zh"))
    assert (chinese.code, chinese.out) == (0, english.out)


def test_the_flag_overrides_the_locale_for_one_command(cli, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "zh")
    assert cli("train", "--language", "en").err.startswith("error: ")
    assert cli("train").err.startswith("错误：")
    assert cli("inspect", "model.pusu", "--language", "fr").code == 2


def test_table_columns_are_aligned_and_users_text_is_not_translated(cli):
    result = cli("posterior", "--prior", "rows=0.5", "雨=0.5", "--likelihood", "rows=1", "雨=1", "--language", "zh")
    table = result.out.splitlines()[:3]
    assert [line.split()[0] for line in table] == ["假设", "rows", "雨"]
    assert len(set(map(cell_len, table))) == 1


def test_steps_follow_the_locale_in_python(cli, monkeypatch):
    cli(*TRAIN_MELONS)
    steps = pusu.load("model.pusu").steps({"色泽": "黑", "敲声": "脆", "纹理": None})
    monkeypatch.setenv("LANGUAGE", "zh")
    assert "先验概率" in str(steps)
    assert not ENGLISH_PATTERN.search(str(steps))
