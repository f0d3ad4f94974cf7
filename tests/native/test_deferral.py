import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import pusu
from pusu.native.deferral import PID_FILE_NAME

KERNELS = """
from pusu.native.jit import OutFloats, kernel

@kernel
def invert_first(values: OutFloats) -> None:
    values[1] += 1
    values[0] = 1 / values[0]
"""
PROGRAM = """
import logging, sys, numpy
from kernels import invert_first
from pusu.native.deferral import defer_compilation
logging.basicConfig(level="INFO", format="%(message)s")
with defer_compilation():
    invert_first(values := numpy.array([float(sys.argv[1]), 0]))
print(values.tolist())
"""


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def cold_environment(tmp_path):
    yield os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PUSU_EAGER_COMPILE": ""}
    (tmp_path / "cache" / "pusu" / PID_FILE_NAME).unlink(missing_ok=True)


@pytest.fixture
def run_program(tmp_path, cold_environment):
    (tmp_path / "kernels.py").write_text(KERNELS)
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run_with_value(value, **variables):
        environment = cold_environment | {"PYTHONPATH": search_path} | variables
        process = subprocess.run(
            [sys.executable, "-c", PROGRAM, str(value)], env=environment, capture_output=True, text=True, check=True
        )
        return process.stdout, process.stderr

    return run_with_value


def test_a_small_call_is_interpreted_and_a_background_process_fills_the_cache(run_program, tmp_path):
    assert run_program(4) == ("[0.25, 1.0]\n", "")
    wait_until(lambda: not (tmp_path / "cache" / "pusu" / PID_FILE_NAME).exists())
    assert run_program(4, PUSU_EAGER_COMPILE="1") == ("[0.25, 1.0]\n", "")


def test_a_call_that_the_interpreter_abandons_is_repeated_by_compiled_code(run_program):
    assert run_program(0)[0] == "[inf, 1.0]\n"


def test_eager_compilation_starts_no_process(run_program, tmp_path):
    assert run_program(4, PUSU_EAGER_COMPILE="1") == ("[0.25, 1.0]\n", "compiling invert_first\n")
    assert [path.suffix for path in tmp_path.glob("cache/pusu/*")] == [".kernel"]


def test_a_cold_cache_gives_the_same_model_and_imports_nothing_from_the_working_directory(
    installed, examples, tmp_path, cold_environment
):
    (tmp_path / "numba.py").write_text("open('imported', 'w')")
    train = "train", examples / "tickets.csv", "--target", "team", "-o"
    assert installed(*train, "cold.pusu", env=cold_environment).code == installed(*train, "warm.pusu").code == 0
    rows = pd.read_csv(examples / "tickets_checked.csv")
    actual, expected = (pusu.load(tmp_path / f"{name}.pusu").predict_proba(rows) for name in ("cold", "warm"))
    np.testing.assert_allclose(actual, expected, atol=1e-6)

    pid_path = tmp_path / "cache" / "pusu" / PID_FILE_NAME
    process = psutil.Process(int(pid_path.read_text()))
    wait_until(lambda: any(pid_path.parent.glob("*.kernel")))
    process.kill()
    assert not (tmp_path / "imported").exists()
