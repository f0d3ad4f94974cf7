"""Help pages and Typer's usage errors in languages other than English, for which Typer has no catalogue."""

from collections.abc import Iterator, Mapping, Sequence
from string.templatelib import Template
from typing import Any

from pusu.messages import Message, join_messages, restore_message
from pusu.translation import translate_message, wrap_translation

_INDENT = "  "
_MAX_NAME_WIDTH = 30

_TYPER_HELP = (
    t"Show this message and exit.",
    t"Install completion for the current shell.",
    t"Show completion for the current shell, to copy it or customize the installation.",
    t"default: {...}",
    t"required",
)
_TYPER_ERRORS = (
    t"Missing argument {...}.",
    t"Missing option {...}.",
    t"Missing command.",
    t"No such command {...}. Did you mean {...}?",
    t"No such command {...}.",
    t"No such option: {...} (Possible options: {...})",
    t"No such option: {...}",
    t"Option {...} requires an argument.",
    t"Option {...} does not take a value.",
    t"Got unexpected extra argument(s) ({...})",
    t"Invalid value for {...}: Input should be greater than or equal to {...}",
    t"Invalid value for {...}: Input should be less than or equal to {...}",
    t"Invalid value for {...}: Input should be a valid integer, unable to parse string as an integer",
    t"Invalid value for {...}: Input should be a valid number, unable to parse string as a number",
    t"Invalid value for {...}: {...}",
)


_registered_help: dict[str, Message] = {}


def register_help(template: Template) -> str:
    """For an option's help that has values in it. Typer copies the string, so its structure is stored here."""
    message = Message(template)
    return _registered_help.setdefault(message, message)


def restore_usage_error(text: str) -> str:
    return restore_message(text, *_TYPER_ERRORS)


def restore_option_help(parameter: Any, text: str) -> str:
    """`text` is the help of `parameter`, then any notes that Typer adds, such as "[default: 10; x>=1]"."""
    description = _registered_help.get(parameter.help) or Message(parameter.help or "")
    if not (notes := text.removeprefix(description).strip(" []")):
        return description
    restored_notes = (restore_message(note, *_TYPER_HELP) for note in notes.split("; "))
    return Message(t"{description}  [{join_messages('; ', restored_notes)}]")


def iterate_help_lines(
    usage: str, description: str, sections: Mapping[str, Sequence[tuple[str, str]]], width: int
) -> Iterator[str]:
    """A translated page in Typer's layout. Typer's own wrapping counts characters, not terminal cells."""
    yield translate_message(t"Usage: {usage}")
    for paragraph in translate_message(Message(description)).split("\n\n"):
        is_verbatim = paragraph.startswith("\b")
        lines = paragraph.split("\n")[1:] if is_verbatim else wrap_translation(paragraph, width - len(_INDENT))
        yield from ("", *(_INDENT + line for line in lines))
    for title, records in sections.items():
        yield from ("", translate_message(Message(title)) + "：")
        name_width = min(max(len(name) for name, _ in records), _MAX_NAME_WIDTH) + 2 * len(_INDENT)
        for name, text in records:
            for index, line in enumerate(wrap_translation(translate_message(text), width - name_width)):
                yield (f"{_INDENT}{name} " if index == 0 else "").ljust(name_width) + line
