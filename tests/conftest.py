import json
import os
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

from pusu.cli.app import run_command

os.environ["LANGUAGE"] = "en"  # whatever the locale of the machine
os.environ["PUSU_EAGER_COMPILE"] = "1"  # commands run the compiled kernels, and start no background process


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        """Standard output as strict JSON Lines."""
        assert self.code == 0, self.err
        return [json.loads(line, parse_constant=pytest.fail) for line in self.out.split("\n")[:-1]]

    @property
    def json(self):
        [value] = self.lines
        return value


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """cli("train", path, ...) runs the command in this process, in tmp_path, 80 columns wide."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def invoke_command(*args):
        capsys.readouterr()
        code = run_command([str(arg) for arg in args])
        return CommandResult(code, *capsys.readouterr())

    return invoke_command


@pytest.fixture(scope="session")
def command():
    """The path of the installed command."""
    return str(Path(sysconfig.get_path("scripts"), "pusu"))


@pytest.fixture
def installed(command, tmp_path):
    """The same as `cli`, through the installed command. Keyword arguments are passed to subprocess.run."""

    def invoke_command(*args, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path, "timeout": 300} | options
        process = subprocess.run([command, *map(str, args)], **options)
        return CommandResult(process.returncode, *((data or b"").decode() for data in (process.stdout, process.stderr)))

    return invoke_command
