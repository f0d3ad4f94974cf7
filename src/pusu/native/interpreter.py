"""Runs a kernel's source as Python, which for a small input is quicker than compiling it.

The source is rewritten to have the semantics of compiled code: integers wrap at 64 bits where they are shifted or
hashed, stores truncate, and intrinsics become their Python equivalents. A call is a transaction: if it times out or
raises, as on a division by zero, its arrays are restored so that compiled code can repeat it.
"""

import ast
import builtins
import linecache
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import FunctionType, LazyImportType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pusu.native import intrinsics
from pusu.native.python_intrinsics import (
    EQUIVALENTS,
    MAX_INT,
    MIN_INT,
    convert_array,
    invert_value,
    store_converted,
    wrap_integer,
)

MAX_ARGUMENT_BYTES = 1 << 24
BASE_SECONDS, SECONDS_PER_NODE = 0.4, 3e-4
"""A kernel's time budget grows with the syntax nodes of it and its callees, as the time to compile it does."""

_BITWISE_OPERATORS = ast.BitAnd, ast.BitOr, ast.BitXor, ast.RShift
_ARITHMETIC_OPERATORS = ast.Add, ast.Sub, ast.Mult
_INTEGER_TYPES = np.uint8, np.int32, np.uint32, np.int64, np.uint64
_HINTS = intrinsics.prefetch, intrinsics.fence  # they do not affect the results of a single thread


class InterpreterError(Exception):
    """The call had no effect, and needs compiled code."""


class _Deadline:
    """In this thread's CPU time, as load slows compiling too. The cheaper wall clock decides when to read that."""

    cpu_time = next_check_time = 0.0

    def set_timeout(self, seconds: float) -> None:
        self.cpu_time, self.next_check_time = time.thread_time() + seconds, 0.0
        self.check_timeout()

    def check_timeout(self) -> None:
        if time.perf_counter() > self.next_check_time:
            if (remaining_seconds := self.cpu_time - time.thread_time()) <= 0:
                raise TimeoutError
            self.next_check_time = time.perf_counter() + remaining_seconds


_deadline = _Deadline()


class Interpreter:
    """Interprets the calls of one kernel until they have used its time budget. Only one thread may use the class."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._elapsed_seconds = function, 0.0

    def run_call(self, args: Sequence[Any]) -> Any:
        arrays = list(iterate_arrays(args))
        if sum(array.nbytes for array in arrays) > MAX_ARGUMENT_BYTES:
            raise InterpreterError(f"the arguments exceed {MAX_ARGUMENT_BYTES} bytes")
        snapshots, start = [(array, array.copy()) for array in arrays if array.flags.writeable], time.thread_time()
        try:
            function, node_counts = _translate_function(self._function)
            _deadline.set_timeout(BASE_SECONDS + SECONDS_PER_NODE * sum(node_counts.values()) - self._elapsed_seconds)
            return function(*map(_convert_argument, args))
        except Exception as error:
            for array, snapshot in snapshots:
                np.copyto(array, snapshot, where=array != snapshot)
            raise InterpreterError(repr(error)) from error
        finally:
            self._elapsed_seconds += time.thread_time() - start


def iterate_arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from iterate_arrays(item)


def _convert_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return convert_array(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_convert_argument, value))
    return value.item() if isinstance(value, np.generic) else value


class _Translation(NamedTuple):
    function: Callable[..., Any]
    node_counts: dict[FunctionType, int]  # of the function and of each direct or indirect callee


@cache
def _parse_functions(filename: str) -> dict[int, str]:
    """The source of each function in a file, by its first line number, which is that of its decorator."""
    lines = linecache.getlines(filename)
    return {
        (node.decorator_list[0] if node.decorator_list else node).lineno: "".join(
            lines[node.lineno - 1 : node.end_lineno]
        )
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.FunctionDef)
    }


@cache
def _translate_function(function: FunctionType) -> _Translation:
    code = function.__code__
    definition = _parse_statement(_parse_functions(code.co_filename)[code.co_firstlineno].lstrip())
    translator = _Translator(function, list(ast.walk(definition)))
    definition.body = translator.generic_visit(ast.Module(definition.body, [])).body  # type: ignore[attr-defined]
    module = ast.fix_missing_locations(ast.Module([definition], []))
    exec(compile(module, f"<interpreted {code.co_name}>", "exec"), translator.namespace)
    return _Translation(translator.namespace[definition.name], translator.node_counts)


def _parse_statement(source: str) -> Any:
    return ast.parse(source).body[0]


def _load_name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store_name(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


class _Translator(ast.NodeTransformer):
    """Rewrites the body of one function. A generated name starts with a dot, so no name in the source can equal it."""

    def __init__(self, function: FunctionType, nodes: list[ast.AST]) -> None:
        code, cells = function.__code__, function.__closure__ or ()
        closure = {name: cell.cell_contents for name, cell in zip(code.co_freevars, cells, strict=True)}
        self._globals, self._locals = vars(builtins) | function.__globals__ | closure, set(code.co_varnames)
        self.namespace: dict[str, Any] = {}
        self.node_counts = {function: len(nodes)}
        self._loop_or_call_count = 0
        values = [
            self._resolve_global(node) if isinstance(node, ast.Name) else getattr(node, "value", 0) for node in nodes
        ]
        self._has_hashes = any(
            value is intrinsics.mix_hash or (isinstance(value, int) and value.bit_length() > 48) for value in values
        )

    def _resolve_global(self, node: ast.AST) -> Any:
        """The value of a global name or of a module's attribute; None for any other `node`."""
        if isinstance(node, ast.Name) and node.id not in self._locals:
            value = self._globals.get(node.id)
            return value.resolve() if isinstance(value, LazyImportType) else value
        if isinstance(node, ast.Attribute) and isinstance(module := self._resolve_global(node.value), ModuleType):
            return getattr(module, node.attr)
        return None

    def _bind_value(self, value: Any) -> ast.Name:
        self.namespace[name := f".{id(value)}"] = value
        return _load_name(name)

    def _create_call(self, function: Callable[..., Any], *args: ast.expr) -> ast.Call:
        return ast.Call(self._bind_value(function), list(args), [])

    def visit_Name(self, node: ast.expr) -> ast.AST:
        if (value := self._resolve_global(node)) is None:
            return self.generic_visit(node)
        if hasattr(value, "py_func"):
            value, node_counts = _translate_function(value.py_func)
            self.node_counts |= node_counts
            self._loop_or_call_count += 1
        elif callable(value):
            is_python = getattr(value, "__module__", "") in ("builtins", "math") or hasattr(value, "_fields")
            value = value if is_python else EQUIVALENTS[value]
        value = _convert_argument(value)
        return ast.Constant(value) if isinstance(value, int | float | str) else self._bind_value(value)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self._resolve_global(node.func)
        if function in _HINTS:
            return ast.Constant(None)
        if function is intrinsics.select_value:
            return ast.IfExp(*map(self.visit, node.args))
        if function in _INTEGER_TYPES:  # inlined, as (int(x) − minimum & mask) + minimum
            minimum, mask = (
                ast.Constant(value) for value in (np.iinfo(function).min, 2 ** np.iinfo(function).bits - 1)
            )
            offset = ast.BinOp(self._create_call(int, self.visit(node.args[0])), ast.Sub(), minimum)
            return ast.BinOp(ast.BinOp(offset, ast.BitAnd(), mask), ast.Add(), minimum)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """a[i, j] becomes a[i][j]. An index needs no conversion to unsigned."""
        result = self.visit(node.value)
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if any(isinstance(index, ast.Slice) for index in indices[:-1]):
            strided = ast.Subscript(ast.Attribute(result, "array"), self.visit(node.slice), node.ctx)
            return strided if isinstance(node.ctx, ast.Store) else self._create_call(convert_array, strided)
        for index in indices:
            is_cast = isinstance(index, ast.Call) and self._resolve_global(index.func) is intrinsics.to_unsigned
            result = ast.Subscript(result, self.visit(index.args[0] if is_cast else index), ast.Load())  # type: ignore[attr-defined]
        result.ctx = node.ctx
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._create_call(invert_value, node.operand) if isinstance(node.op, ast.Invert) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return self._wrap_overflows(node)

    def _wrap_overflows(self, node: ast.BinOp) -> ast.expr:
        """Wrap a left shift, arithmetic that is an operand of a bit operation, and all that is near a hash."""
        if isinstance(node.op, _BITWISE_OPERATORS):
            node.left, node.right = (
                self._wrap_result(operand)
                if isinstance(operand, ast.BinOp) and isinstance(operand.op, _ARITHMETIC_OPERATORS)
                else operand
                for operand in (node.left, node.right)
            )
        can_overflow = isinstance(node.op, (ast.LShift, *_ARITHMETIC_OPERATORS) if self._has_hashes else ast.LShift)
        return self._wrap_result(node) if can_overflow else node

    def _wrap_result(self, node: ast.expr) -> ast.expr:
        bounds = [ast.NamedExpr(_store_name(".result"), node), ast.Constant(MAX_INT)]
        is_in_range = ast.Compare(ast.Constant(MIN_INT), [ast.LtE(), ast.LtE()], bounds)
        return ast.IfExp(is_in_range, _load_name(".result"), self._create_call(wrap_integer, _load_name(".result")))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        self.generic_visit(node)
        target = node.target
        current = (
            ast.Subscript(target.value, target.slice, ast.Load())
            if isinstance(target, ast.Subscript)
            else _load_name(target.id)  # type: ignore[union-attr]
        )
        return self._create_assignment([target], self._wrap_overflows(ast.BinOp(current, node.op, node.value)))

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        self.generic_visit(node)
        return self._create_assignment(node.targets, node.value)

    def _create_assignment(self, targets: list[Any], value: ast.expr) -> list[ast.stmt]:
        """Assign to temporary variables, and then store each, converting it if the array rejects its type or range."""
        if not any(isinstance(node, ast.Subscript) for target in targets for node in ast.walk(target)):
            return [ast.Assign(targets, value)]
        stores: list[ast.stmt] = []

        def replace_target(target: ast.expr) -> ast.expr:
            if isinstance(target, ast.Tuple):
                return ast.Tuple(list(map(replace_target, target.elts)), ast.Store())
            name = f".value{len(stores)}"
            store: ast.stmt = ast.Assign([target], _load_name(name))
            if isinstance(target, ast.Subscript):
                retry = ast.Expr(self._create_call(store_converted, target.value, target.slice, _load_name(name)))
                store = ast.Try([store], [ast.ExceptHandler(self._bind_value((TypeError, ValueError)), None, [retry])])
            stores.append(store)
            return _store_name(name)

        return [ast.Assign(list(map(replace_target, targets)), value), *stores]

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        """Only a loop that contains a loop or a call can run for longer than its arrays' size allows."""
        previous_count = self._loop_or_call_count
        self.generic_visit(node)
        if self._loop_or_call_count > previous_count:
            node.body.insert(0, ast.Expr(self._create_call(_deadline.check_timeout)))
        self._loop_or_call_count += 1
        return node

    visit_While = visit_For
