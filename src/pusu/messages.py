"""Text for users that keeps its structure, so that each interface can translate it and spell parameters its own way."""

import re
from collections.abc import Callable, Iterable
from itertools import chain
from string.templatelib import Interpolation, Template, convert
from typing import Any, NamedTuple, Self

_PLACEHOLDER = re.compile(r"\{(\d+)\}")


class Parameter(NamedTuple):
    """A parameter of the Python API, and optionally a value for it."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """A string in English and Python syntax, made from a t-string or a literal.

    The literal text is translatable. An interpolated value is not, unless it is a Message too, so users' text is
    never translated. String operations such as + and join lose the structure: use a t-string or `join_messages`.
    """

    strings: tuple[str, ...]
    arguments: tuple[str | Parameter, ...]  # one between each two `strings`

    def __new__(cls, source: Template | str) -> Self:
        if isinstance(source, cls):
            return source
        if isinstance(source, Template):
            return cls.from_parts(source.strings, tuple(map(_evaluate_interpolation, source.interpolations)))
        return cls.from_parts((source,), ())

    @classmethod
    def from_parts(cls, strings: tuple[str, ...], arguments: tuple[str | Parameter, ...]) -> Self:
        message = super().__new__(cls, _interleave(strings, map(str, arguments)))
        message.strings, message.arguments = strings, arguments
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_parts, (self.strings, self.arguments)

    @property
    def message_id(self) -> str:
        """The key in the catalogue: the text with {0}, {1}, ... for the arguments."""
        return create_message_id(self.strings)


class CauseMessage(Message):
    """The first line of an error, without its full stop, for use inside another message."""

    def __new__(cls, error: BaseException | str) -> Self:
        message = str.__new__(cls, _extract_cause(str(error)))
        message.strings, message.arguments = ("", ""), (_evaluate_value(error),)
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments


def _extract_cause(text: str) -> str:
    return text.partition("\n")[0].rstrip(".。")


def create_message_id(strings: tuple[str, ...]) -> str:
    return _interleave(strings, (f"{{{index}}}" for index in range(len(strings) - 1)))


def join_messages(separator: str, items: Iterable[Any]) -> Message:
    """As `separator.join`, keeping the structure of the items that have any."""
    arguments = tuple(map(_evaluate_value, items))
    return Message.from_parts(("", *[separator] * (len(arguments) - 1), "") if arguments else ("",), arguments)


def render_message(
    message: str | BaseException,
    format_parameter: Callable[[Parameter], str] = str,
    get_translation: Callable[[str], str] | None = None,
) -> str:
    """The text of a message or an error. `get_translation` maps a message id to a pattern with its placeholders."""
    value = _evaluate_value(message)
    if not isinstance(value, Message):
        return str(value)
    arguments = [
        format_parameter(each)
        if isinstance(each, Parameter)
        else render_message(each, format_parameter, get_translation)
        for each in value.arguments
    ]
    if isinstance(value, CauseMessage):
        return _extract_cause(arguments[0])
    if get_translation is None or (pattern := get_translation(value.message_id)) == value.message_id:
        return _interleave(value.strings, arguments)
    return _PLACEHOLDER.sub(lambda match: arguments[int(match[1])], pattern)


def _interleave(strings: tuple[str, ...], values: Iterable[str]) -> str:
    return "".join(chain.from_iterable(zip(strings, [*values, ""], strict=True)))


def _evaluate_interpolation(item: Interpolation) -> str | Parameter:
    if item.conversion or item.format_spec:
        return format(convert(item.value, item.conversion), item.format_spec)
    return _evaluate_value(item.value)


def _evaluate_value(value: Any) -> str | Parameter:
    match value:
        case Message() | Parameter():
            return value
        case Template():
            return Message(value)
        case BaseException(args=(Message() as message,)):
            return message
    return str(value)


def restore_message(text: str, *templates: Template) -> str:
    """The Message of the first of `templates` that English `text` matches, or else `text`. Write an argument as {...}.

    This is for text that has lost its structure: a phrase stored in a model, or the error of another library.
    """
    for template in templates:
        if match := re.fullmatch("(.*?)".join(map(re.escape, template.strings)), text, re.DOTALL):
            return Message.from_parts(template.strings, match.groups())
    return text
