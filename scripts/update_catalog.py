"""Add the source's new messages to the Chinese catalogue, and drop unused ones: python -m scripts.update_catalog."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from babel.messages import Catalog, pofile

from pusu.formatting import pluralize_noun
from pusu.messages import create_message_id

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src" / "pusu"
CATALOG_PATH = SOURCE_DIRECTORY / "locale" / "zh.po"

MESSAGE_CONSTRUCTORS = {
    "Message",
    "PusuError",
    "DataError",
    "EmptyFileError",
    "CellTypeError",
    "ClassCountError",
    "OptionError",
    "ModelError",
    "NotFittedError",
    "emit_warning",
}
"""They make a Message of a literal, and so must never be given an f-string."""

_FRAGMENT_FUNCTIONS = {"require_valid", "validate_array", "adopt_array", "require_uncompacted"}
"""They make a Message of their second argument."""

_TRANSLATION_CALL = re.compile(r"""\b_\(\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""")  # in templates and scripts
_HEADER = "# Simplified Chinese for pusu. It is model-translated. {0}, {1}, ... are the arguments of a message."


def get_called_name(node: ast.Call) -> str | None:
    return getattr(node.func, "id", None) or getattr(node.func, "attr", None)


def _iterate_literals(node: ast.expr) -> Iterator[str]:
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.IfExp():
            yield from (*_iterate_literals(node.body), *_iterate_literals(node.orelse))


def _iterate_python_ids(tree: ast.Module, has_commands: bool) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.TemplateStr():
                strings = [""]
                for value in node.values:
                    if isinstance(value, ast.Constant):
                        strings[-1] += value.value
                    else:
                        strings.append("")
                yield create_message_id(tuple(strings))
            case ast.Call(args=[cause, remedy, *_]) if get_called_name(node) in ("CellError", "LabelListError"):
                yield from (*_iterate_literals(cause), *_iterate_literals(remedy))
            case ast.Call(args=[first, *_]) if get_called_name(node) in MESSAGE_CONSTRUCTORS:
                yield from _iterate_literals(first)
            case ast.Call(args=[_, noun]) if get_called_name(node) == "format_quantity":
                yield from (
                    f"{{0}} {form}" for text in _iterate_literals(noun) for form in (text, pluralize_noun(text))
                )
            case ast.Call(args=[_, fragment, *_]) if get_called_name(node) in _FRAGMENT_FUNCTIONS:
                yield from _iterate_literals(fragment)
            case ast.keyword("help" | "rich_help_panel"):
                yield from _iterate_literals(node.value)
            case ast.FunctionDef() if has_commands and node.name.startswith("run_"):  # its docstring is its help
                yield ast.get_docstring(node) or ""


def list_message_ids(path: Path) -> list[str]:
    """The messages of one source file that have any words."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        message_ids = [ast.literal_eval(literal) for literal in _TRANSLATION_CALL.findall(text)]
    else:
        message_ids = list(_iterate_python_ids(ast.parse(text), path.parent.name == "commands"))
    return [message_id for message_id in message_ids if re.search("[A-Za-z]{2}", message_id)]


def list_source_files() -> list[Path]:
    return sorted(path for path in SOURCE_DIRECTORY.rglob("*") if path.suffix in (".py", ".html", ".js"))


def read_translations() -> dict[str, str]:
    with CATALOG_PATH.open("rb") as stream:
        return {entry.id: entry.string for entry in pofile.read_po(stream) if entry.id}


def write_catalog(translations: Mapping[str, str]) -> None:
    """A message that is not in `translations` gets an empty one."""
    catalog = Catalog()
    for message_id in sorted({each for path in list_source_files() for each in list_message_ids(path)}):
        catalog.add(message_id, translations.get(message_id, "")).flags.clear()
    with CATALOG_PATH.open("wb") as stream:
        stream.write(f'{_HEADER}\nmsgid ""\nmsgstr "Content-Type: text/plain; charset=utf-8\\n"\n\n'.encode())
        pofile.write_po(stream, catalog, width=120, omit_header=True)


if __name__ == "__main__":
    write_catalog(read_translations())
