"""Content hashes of functions and of everything that they reference.

File paths, line numbers, comments, docstring text and the names of local variables do not affect a hash.
"""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import numpy as np

# Their contents are identified by name; the caller adds their versions to the hash.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_ADDRESS = re.compile(" at 0x[0-9a-fA-F]+")
_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]


def compute_fingerprint(value: object) -> str:
    """32 hexadecimal digits that change whenever `value`, or any code or constant that it reaches, changes."""
    return hashlib.sha256(repr(_describe_value(value, {})).encode()).hexdigest()[:32]


def _describe_value(value: Any, visited: dict[object, int]) -> object:
    """Nested lists with a deterministic repr. `visited` numbers the functions and classes, which may form cycles."""

    def describe_all(*items: object) -> list[object]:
        return [_describe_value(item, visited) for item in items]

    match value:
        case None | int() | float() | str() | bytes():
            return value
        case tuple() | list():
            return describe_all(type(value), *value)
        case set() | frozenset():
            return describe_all(*sorted(value, key=repr))
        case dict():
            return describe_all(*value.items())
        case np.ndarray() | np.generic():
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        case partial():
            return describe_all(value.func, value.args, value.keywords)
        case ModuleType():
            return value.__name__
        case CodeType():
            constants = value.co_consts[bool(value.co_flags & inspect.CO_HAS_DOCSTRING) :]
            return [value.co_code, value.co_exceptiontable, value.co_argcount, value.co_names, describe_all(*constants)]
        case FunctionType() | type():
            name = f"{value.__module__}.{value.__name__}"
            if _is_library(value.__module__):
                return name
            if value in visited:
                return [name, visited[value]]
            visited[value] = len(visited)
            return [name, describe_all(*_iterate_dependencies(value))]
    if hasattr(value, "py_func"):  # a kernel or a Numba dispatcher
        return describe_all(value.py_func, value.targetoptions, value.py_func.__annotations__)
    if hasattr(value, "__wrapped__"):  # an intrinsic
        return describe_all(value.__wrapped__)
    if hasattr(value, "__metadata__"):  # an annotation that holds a Numba type
        return describe_all(*value.__metadata__)
    return describe_all(type(value), _ADDRESS.sub("", str(value)))


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES


def _iterate_dependencies(definition: FunctionType | type) -> Iterator[object]:
    if isinstance(definition, FunctionType):
        yield from (definition.__code__, definition.__defaults__, definition.__kwdefaults__)
        yield from (cell.cell_contents for cell in definition.__closure__ or ())
        yield from _iterate_globals(definition.__code__, definition.__globals__)
    elif hasattr(definition, "_fields"):  # compiled code sees a named tuple's fields, not its methods
        yield from (definition._fields, definition._field_defaults, definition.__annotations__)  # type: ignore[attr-defined]
    else:
        yield from (member for member in vars(definition).values() if isinstance(member, FunctionType))


def _iterate_globals(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """The global values that `code` and its nested functions load, including those written `module.name`."""
    # dis.get_instructions would add tens of milliseconds to start-up.
    opcodes, arguments, index = code.co_code[::2], code.co_code[1::2], 0
    while (index := opcodes.find(_LOAD_GLOBAL, index + 1)) > 0:
        high_byte = arguments[index - 1] if opcodes[index - 1] == dis.EXTENDED_ARG else 0
        yield from _resolve_name(code.co_names[(high_byte << 8 | arguments[index]) >> 1], namespace, code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_globals(constant, namespace)


def _resolve_name(name: str, namespace: dict[str, Any], attribute_names: tuple[str, ...]) -> Iterator[object]:
    """The value of `name` and, if it is a module, the values of those `attribute_names` that it defines."""
    value = namespace.get(name)
    yield (value := value.resolve() if isinstance(value, LazyImportType) else value)
    if isinstance(value, ModuleType) and not _is_library(value.__name__):
        remaining = tuple(attribute for attribute in attribute_names if attribute != name)
        for attribute in remaining:
            yield from _resolve_name(attribute, vars(value), remaining)
