"""Decorators that compile Python functions to machine code.

A kernel has one signature, read from its annotations, and is compiled or loaded from the cache on its first call. It
releases the GIL, allocates nothing and checks no bounds: the caller validates the inputs and allocates the outputs.

Within `defer_compilation`, a kernel that is not in the cache is interpreted for as long as that is quicker.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, get_type_hints

import numba
import numpy as np
from numba import types

from pusu.native.deferral import deferral
from pusu.native.kernel_cache import KernelCache, compute_cache_key
lazy from pusu.native.interpreter import Interpreter, InterpreterError

# Input arrays are typed read-only, which also accepts writable arrays.
Bytes = Annotated[np.ndarray, types.Array(types.uint8, 1, "C", readonly=True)]
Ids = Annotated[np.ndarray, types.Array(types.int32, 1, "C", readonly=True)]
Ints = Annotated[np.ndarray, types.Array(types.int64, 1, "C", readonly=True)]
Floats = Annotated[np.ndarray, types.Array(types.float64, 1, "C", readonly=True)]
Ids2 = Annotated[np.ndarray, types.Array(types.int32, 2, "C", readonly=True)]
Floats2 = Annotated[np.ndarray, types.Array(types.float64, 2, "C", readonly=True)]
Floats3 = Annotated[np.ndarray, types.Array(types.float64, 3, "C", readonly=True)]
Singles2 = Annotated[np.ndarray, types.Array(types.float32, 2, "C", readonly=True)]
OutBytes = Annotated[np.ndarray, types.uint8[::1]]
OutIds = Annotated[np.ndarray, types.int32[::1]]
OutInts = Annotated[np.ndarray, types.int64[::1]]
OutFloats = Annotated[np.ndarray, types.float64[::1]]
OutIds2 = Annotated[np.ndarray, types.int32[:, ::1]]
OutFloats2 = Annotated[np.ndarray, types.float64[:, ::1]]
OutFloats3 = Annotated[np.ndarray, types.float64[:, :, ::1]]
OutSingles2 = Annotated[np.ndarray, types.float32[:, ::1]]
OutViews = Annotated[np.ndarray, types.float32[:, :, ::1]]

log = logging.getLogger("pusu.jit")

_SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}
# Without Numba's runtime (NRT), passing an array costs no atomic reference counting.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_compile_lock = threading.RLock()


class Kernel[**P, R]:
    """A compiled function that Python and other kernels can call. Its attributes mirror a Numba dispatcher's."""

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        self.py_func = function
        self.targetoptions = _OPTIONS | options
        self._entry_point: Callable[..., R] = self._run_uncompiled
        deferral.kernel_functions.append(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._entry_point(*args)

    def _run_uncompiled(self, *args: Any) -> R:
        if self._is_deferred():
            try:
                return self._interpreter.run_call(args)
            except InterpreterError as error:
                log.debug("cannot interpret %s: %s", self.py_func.__name__, error)
        return self.compiled(*args)

    def _is_deferred(self) -> bool:
        """Other threads mean a large input. They might also share the arrays that the interpreter restores."""
        return deferral.thread_id == threading.get_ident() and not self._cache.has_file()

    @cached_property
    def _interpreter(self) -> Interpreter:
        deferral.has_interpreted = True
        return Interpreter(self.py_func)

    @cached_property
    def _cache(self) -> KernelCache:
        return KernelCache(self.py_func.__name__, compute_cache_key(self), log)

    @cached_property
    def compiled(self) -> Any:
        with _enable_jit():
            return self.__dict__.get("compiled") or self._compile()

    @property
    def unchecked(self) -> Callable[P, R]:
        """The entry point without type dispatch: a microsecond faster, but argument types must match exactly."""
        return self if "compiled" not in self.__dict__ and self._is_deferred() else self._overload

    @cached_property
    def _overload(self) -> Callable[P, R]:
        return self.compiled.get_overload(self.compiled.signatures[0])

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self.compiled)

    def _compile(self) -> Any:
        function, key = self.py_func, self._cache.key
        if deferral.thread_id and not self._cache.has_file():
            deferral.start_warmup()
        # Symbols are named after __qualname__, and must differ between kernels that separate processes compiled.
        function.__qualname__ = f"{function.__name__}_{key}"
        dispatcher = numba.njit(**self.targetoptions)(function)
        dispatcher._cache = self._cache
        dispatcher.compile(tuple(_get_argument_types(function)))
        dispatcher.disable_compile()
        self.__dict__["compiled"] = self._entry_point = dispatcher  # set before the lock is released
        return dispatcher


def kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    return Kernel(function, nogil=True)


def summing_kernel[**P, R](function: Callable[P, R]) -> Kernel[P, R]:
    """A kernel whose sums may be reassociated, so that they vectorize. NaN and infinity keep their semantics."""
    return Kernel(function, nogil=True, fastmath={"reassoc", "contract", "nsz"})


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A function that is inlined into the kernels that call it. Python can call only its `py_func`."""
    with _enable_jit():
        return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


@contextmanager
def _enable_jit() -> Iterator[None]:
    """Hold the compile lock and override NUMBA_DISABLE_JIT, because intrinsics cannot run in the interpreter."""
    with _compile_lock:
        was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


def _get_argument_types(annotated: Any) -> list[Any]:
    hints = get_type_hints(annotated, include_extras=True)
    return [_convert_to_numba_type(hint) for name, hint in hints.items() if name != "return"]


def _convert_to_numba_type(hint: Any) -> Any:
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[0]
    return _SCALAR_TYPES.get(hint) or types.BaseTuple.from_types(_get_argument_types(hint), hint)
