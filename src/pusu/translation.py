"""The language of text for people. JSON, column names and the text of Python errors never depend on it."""

import gettext
import io
import locale
import os
import re
import textwrap
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from string.templatelib import Template

lazy from babel.messages import mofile, pofile
lazy from rich.cells import cell_len

from pusu.messages import Message, Parameter, render_message

LANGUAGES = ("en", "zh")

_UNBREAKABLE_TEXT = r"[（“]*(?:[!-~]+|.)[，。；：、）”？]*"  # a Latin word or one character, with its punctuation

_language: str | None = None


def set_language(language: str | None) -> None:
    """One of LANGUAGES, or None to follow the locale."""
    global _language
    _language = language


def get_language() -> str:
    if _language is not None:
        return _language
    names = map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))  # in gettext's order
    name = next(filter(None, names), None) or locale.getlocale()[0] or ""
    return "zh" if name.lower().startswith(("zh", "chinese")) else "en"


@cache
def load_catalog(language: str) -> gettext.NullTranslations:
    if language == "en":
        return gettext.NullTranslations()
    with files("pusu").joinpath("locale", f"{language}.po").open("rb") as stream:
        mofile.write_mo(compiled := io.BytesIO(), pofile.read_po(stream))
    compiled.seek(0)
    return gettext.GNUTranslations(compiled)


def translate_message(
    message: Template | str | BaseException,
    format_parameter: Callable[[Parameter], str] = str,
    language: str | None = None,
) -> str:
    """A Message, a t-string or an error in `language`, by default the current one. Any other string is unchanged."""
    if type(message) is str:
        return message
    catalog = load_catalog(language or get_language())
    message = Message(message) if isinstance(message, Template) else message
    return render_message(message, format_parameter, lambda message_id: message_id and catalog.gettext(message_id))


def wrap_translation(text: str, width: int) -> list[str]:
    """Lines of at most `width` terminal cells. A Chinese character takes two, and a line may break after any."""
    if get_language() == "en":
        return textwrap.wrap(text, width)
    lines = [""]
    for token in re.findall(_UNBREAKABLE_TEXT, text.replace("\n", " ")):
        if cell_len(lines[-1] + token) > width:
            lines.append("")
        lines[-1] += token
    return [line.strip() for line in lines if line.strip()]
