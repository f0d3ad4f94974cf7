import re
from pathlib import Path

import pytest

import pusu
from pusu.cli.app import COMMANDS, build_group

DOCS = Path(__file__).parents[2] / "docs"


def find_undocumented(names, text):
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


def list_flags(command):
    return [name for param in command.params for name in (*param.opts, *param.secondary_opts) if name.startswith("-")]


def read_sections():
    parts = re.split(r"^## (.*)\n", (DOCS / "cli.md").read_text("utf-8"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_a_section_with_its_options(name):
    text = read_sections()[name] + read_sections()["Shared options"]
    text += read_sections()["train"] if name == "audit" else ""  # its section refers to the options of train
    assert f"pusu {name} " in text
    assert find_undocumented(list_flags(build_group([name]).commands[name]), text) == []


def test_the_programs_own_options_are_documented():
    assert find_undocumented(list_flags(build_group()), (DOCS / "cli.md").read_text("utf-8")) == []


def test_each_public_name_is_documented():
    assert find_undocumented(pusu.__all__, (DOCS / "python.md").read_text("utf-8")) == []
