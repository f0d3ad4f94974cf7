import copy
import importlib
import inspect
import pkgutil
import threading

import numpy as np
import pytest

import pusu
from pusu.native import interpreter, intrinsics, simd
from pusu.native.deferral import deferral
from pusu.native.interpreter import Interpreter, InterpreterError, iterate_arrays
from pusu.native.jit import Floats, Kernel, OutBytes, OutFloats, OutIds2, OutInts, kernel
from pusu.native.python_intrinsics import EQUIVALENTS


@kernel
def apply_integer_operators(value: int, results: OutInts, narrow: OutBytes, matrix: OutIds2) -> None:
    results[0], results[1] = (value * 0x5851F42D4C957F2D) >> 7, value << 40 < 0
    results[2] = value & value - 1 != 0
    results[3] = intrinsics.to_unsigned(value) < len(results)
    results[4] += value
    results[5], results[6] = ~(value > 0), intrinsics.shift_right(intrinsics.mix_hash(value, -3), 9)
    narrow[0] = matrix[1, 0] = value
    matrix[0][1] = 2.75


@kernel
def accumulate_ratios(values: Floats, totals: OutFloats) -> None:
    for index in range(len(values)):
        totals[0] += 1
        for _ in range(100):
            totals[1] += 1 / values[index]


@pytest.mark.parametrize("value", [0, 3, -1, 2**23, 2**63 - 1, -(2**63)])
def test_integers_wrap_and_stores_truncate_as_in_compiled_code(value):
    expected, actual = ((value, np.full(7, 2**62), np.zeros(1, np.uint8), np.zeros((2, 2), np.int32)) for _ in "12")
    apply_integer_operators.compiled(*expected)
    Interpreter(apply_integer_operators.py_func).run_call(actual)
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    ("values", "reason"),
    [(np.array([1.0, 0.0]), "ZeroDivisionError"), (np.ones(10**6), "TimeoutError"), (np.ones(3 * 10**6), "bytes")],
)
def test_a_call_that_cannot_be_interpreted_has_no_effect(values, reason):
    totals = np.array([5.0, 6.0])
    with pytest.raises(InterpreterError, match=reason):
        Interpreter(accumulate_ratios.py_func).run_call((values, totals))
    assert totals.tolist() == [5, 6]


def test_every_intrinsic_has_a_python_equivalent():
    defined = {item for module in (intrinsics, simd) for item in vars(module).values() if hasattr(item, "_defn")}
    rewritten = {intrinsics.prefetch, intrinsics.fence, intrinsics.select_value}
    assert defined - set(EQUIVALENTS) == rewritten


@pytest.fixture
def compared_kernels(monkeypatch):
    """Interprets every kernel call on copies of its arguments, and requires the results of the compiled code."""
    names = set()

    def compare_call(self, *args):
        copies = copy.deepcopy(args)
        arrays = list(iterate_arrays(args))
        has_aliases = any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])
        expected = self.compiled(*args)
        if not has_aliases:
            name = self.py_func.__name__
            np.testing.assert_allclose(Interpreter(self.py_func).run_call(copies) or 0, expected or 0, err_msg=name)
            for parameter, *pair in zip(inspect.signature(self.py_func).parameters, copies, args, strict=True):
                for actual_array, expected_array in zip(*map(iterate_arrays, pair), strict=True):
                    if actual_array.dtype.kind != "f":
                        np.testing.assert_array_equal(actual_array, expected_array, err_msg=f"{name}: {parameter}")
                    elif parameter not in ("scratch", "buffers"):  # whose unused lanes are undefined
                        tolerance = 1000 * np.finfo(actual_array.dtype).eps
                        np.testing.assert_allclose(
                            actual_array, expected_array, tolerance, tolerance, err_msg=f"{name}: {parameter}"
                        )
            names.add(name)
        return expected

    for module in ("tokenizer", "ngrams"):  # earlier tests may have grown their buffers, which each call would copy
        monkeypatch.setattr(f"pusu.text.{module}._thread_local", threading.local())
    monkeypatch.setattr(interpreter, "SECONDS_PER_NODE", 1.0)
    monkeypatch.setattr(interpreter, "MAX_ARGUMENT_BYTES", 1 << 30)
    monkeypatch.setattr(Kernel, "__call__", compare_call)
    monkeypatch.setattr(Kernel, "unchecked", property(lambda self: self))
    return names


@pytest.mark.parametrize("options", [("--ngrams", "3"), ("--method", "textbook"), ("--label-separator", ";")])
def test_interpreted_kernels_give_the_results_of_compiled_kernels(cli, compared_kernels, tmp_path, options):
    random = np.random.default_rng(0)
    words = [
        "Refund",
        "internationalization",
        "café",
        "退款",
        "👍🏽",
        "x" * 70,
        "e-mail",
        "the",
        "a1",
        "İstanbul",
        "now!",
    ]
    rows = [
        f"{' '.join(random.choice(words, 7))},{random.normal(index % 3):.3f},{random.normal():.3f},"
        f"{random.normal():.3f},{random.poisson(2)},{'pq'[index % 2]},{['a', 'b', 'a;c'][index % 3]}"
        for index in range(60)
    ]
    (tmp_path / "data.csv").write_text("\n".join(["text,x,y,z,n,kind,label", *rows]), encoding="utf-8")
    for command in [
        ("train", "data.csv", "--kind", "text=text", "--kind", "n=poisson", *options),
        ("predict", "model.pusu", "data.csv", "--reasons", "2"),
        ("learn", "model.pusu", "data.csv"),
        ("forget", "model.pusu", "data.csv"),
        ("keywords", "data.csv"),
    ]:
        result = cli(*command)
        assert result.code == 0, result.err
    assert {"split_tokens", "find_ngrams", "count_entries"} <= compared_kernels


def test_every_kernel_can_be_translated():
    for module in pkgutil.walk_packages(pusu.__path__, "pusu."):
        if module.name.split(".")[1] not in ("__main__", "cli", "cluster", "web"):
            importlib.import_module(module.name)
    functions = [function for function in deferral.kernel_functions if function.__module__.startswith("pusu.")]
    assert len(functions) > 20
    assert all(callable(interpreter._translate_function(function).function) for function in functions)
