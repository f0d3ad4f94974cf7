"""Translations for the page. A response is English unless its request has the query parameter `language`."""

from functools import cache
from importlib.resources import files
from typing import Any

from starlette.datastructures import QueryParams
from starlette.types import Scope
lazy from babel.messages import pofile

from pusu.messages import Message
from pusu.translation import LANGUAGES, translate_message


def get_requested_language(scope: Scope) -> str:
    language = QueryParams(scope["query_string"]).get("language")
    return language if language in LANGUAGES else "en"


def translate_document(value: Any, language: str) -> Any:
    """A JSON value with each Message in it translated."""
    if isinstance(value, dict):
        return {key: translate_document(item, language) for key, item in value.items()}
    if isinstance(value, list):
        return [translate_document(item, language) for item in value]
    return translate_message(value, language=language) if isinstance(value, Message) else value


@cache
def read_translations(language: str) -> dict[Any, Any]:
    with files("pusu").joinpath("locale", f"{language}.po").open("rb") as stream:
        return {entry.id: entry.string for entry in pofile.read_po(stream) if entry.id and entry.string}
