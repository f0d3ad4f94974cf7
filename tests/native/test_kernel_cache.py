import json
import os
import resource
import subprocess
import sys

import numba
import pytest

from pusu.native import jit, simd
from pusu.native.kernel_cache import KernelCache, compute_cache_key

CONSTANTS = "OFFSET = 1\nUNUSED = 2\n"
HELPERS = """
import constants
from pusu.native.intrinsics import shift_right
from pusu.native.jit import inline

@inline
def add_offset(value):
    return shift_right(value, 1) + constants.OFFSET
"""
KERNELS = '''
from typing import NamedTuple
from helpers import add_offset
from pusu.native.jit import OutInts, kernel

SCALE = 10

class Arguments(NamedTuple):
    values: OutInts
    index: int

@kernel
def compute(arguments: Arguments) -> int:
    """Docstring."""
    result = add_offset(arguments.values[arguments.index])
    return result * SCALE
'''
PROGRAM = """
import logging, numpy
from kernels import Arguments, compute
logging.basicConfig(level="INFO", format="%(message)s")
print(compute(Arguments(numpy.array([6]), 0)))
"""
COMPILED, LOADED = ("40\n", "compiling compute\n"), ("40\n", "")


def write_modules(directory, old="", new=""):
    directory.mkdir()
    for name, source in {"constants": CONSTANTS, "helpers": HELPERS, "kernels": KERNELS}.items():
        (directory / f"{name}.py").write_text(source.replace(old, new))
    return directory


@pytest.fixture
def compute_key(tmp_path_factory):
    """compute_key(old, new) is the key of a new copy of the modules, with that replacement in their source."""

    def compute(*replacement):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(write_modules(tmp_path_factory.mktemp("key") / "modules", *replacement))
            import kernels

        key = compute_cache_key(kernels.compute)
        for name in ("constants", "helpers", "kernels"):
            del sys.modules[name]
        return key

    return compute


def run_program(directory, cache_directory, preexec_fn=None, **environment):
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=directory,
        env=os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "PYTHONDONTWRITEBYTECODE": "1"} | environment,
        preexec_fn=preexec_fn,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout, process.stderr


@pytest.mark.parametrize(
    "replacement",
    [("@", "# Comment.\n\n@"), ("Docstring", "Edited"), ("result", "renamed"), ("UNUSED = 2", "UNUSED = 3")],
)
def test_key_ignores_edits_that_do_not_change_the_machine_code(compute_key, replacement):
    assert compute_key(*replacement) == compute_key()


@pytest.mark.parametrize(
    "replacement",
    [
        ("result * SCALE", "result + SCALE"),
        ("SCALE = 10", "SCALE = 10.0"),
        ("OFFSET = 1", "OFFSET = 2"),
        ("value, 1", "value, 2"),
        ("import shift_right", "import mix_hash as shift_right"),
        ("    values: OutInts\n    index: int", "    index: int\n    values: OutInts"),
        ("OutInts, kernel", "Ints as OutInts, kernel"),
        ("Ints, kernel", "Ints, summing_kernel as kernel"),
    ],
)
def test_key_covers_code_constants_callees_types_and_options(compute_key, replacement):
    assert compute_key(*replacement) != compute_key()


def test_key_covers_the_numba_version_and_bounds_checks(compute_key, monkeypatch):
    keys = {compute_key()}
    monkeypatch.setattr(numba, "__version__", "0")
    keys.add(compute_key())
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
    assert len(keys | {compute_key()}) == 3


def test_key_covers_the_operators_of_simd_vectors(monkeypatch):
    @jit.kernel
    def square_sum(values: jit.Floats) -> float:
        return simd.sum_lanes(simd.load_lanes(values, 0) * simd.load_lanes(values, 0))

    original_key = compute_cache_key(square_sum)
    monkeypatch.setattr(simd._LanesType, "_overload_operator", lambda *_: None)
    assert compute_cache_key(square_sum) != original_key


def test_every_kernel_has_the_same_key_in_every_process():
    program = """
import gc, importlib, json, pkgutil, pusu
from pusu.native import jit, kernel_cache
for module in pkgutil.walk_packages(pusu.__path__, "pusu."):
    if module.name.split(".")[1] not in ("__main__", "cli", "cluster", "web"):
        importlib.import_module(module.name)
kernels = [item for item in gc.get_objects() if type(item) is jit.Kernel]
print(json.dumps(sorted((item.py_func.__name__, kernel_cache.compute_cache_key(item)) for item in kernels)))
"""
    first, second = (
        json.loads(subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}))
        for seed in "12"
    )
    assert "split_tokens" in dict(first)
    assert first == second


def test_a_corrupt_file_is_replaced_and_then_shared_with_another_checkout(tmp_path):
    directory, cache_directory = write_modules(tmp_path / "first"), tmp_path / "cache"
    assert run_program(directory, cache_directory) == COMPILED
    [path] = cache_directory.glob("*/*")
    path.write_bytes(path.read_bytes()[:1000])
    assert run_program(directory, cache_directory) == COMPILED
    assert run_program(write_modules(tmp_path / "second", "@", "\n\n@"), cache_directory) == LOADED


def test_every_corruption_is_a_cache_miss(tmp_path, monkeypatch):
    @jit.kernel
    def increment(value: int) -> int:
        return value + 1

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert increment(1) == 2
    [path] = tmp_path.glob("*/*")
    cache, content = KernelCache("increment", compute_cache_key(increment), jit.log), path.read_bytes()
    assert cache.load_overload(None, increment.compiled.targetctx).entry_point(1) == 2
    for index in range(0, len(content), 97):
        for corrupted in (content[:index], content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]):
            path.write_bytes(corrupted)
            assert cache.load_overload(None, increment.compiled.targetctx) is None


def test_a_failed_write_gives_the_result_and_leaves_no_file(tmp_path):
    def limit_file_size():  # writes fail partway, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert run_program(write_modules(tmp_path / "modules"), tmp_path / "cache", limit_file_size) == COMPILED
    assert list(tmp_path.glob("cache/*/*")) == []


def test_kernels_compile_despite_numba_disable_jit(tmp_path):
    assert run_program(write_modules(tmp_path / "modules"), tmp_path / "cache", NUMBA_DISABLE_JIT="1") == COMPILED
