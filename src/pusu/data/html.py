"""HTML as text. The parser is event-driven, so it builds no tree and loads no external resource."""

import html
import re
from collections.abc import Mapping
from typing import Any

lazy from lxml import etree

from pusu.data.cells import CellError
from pusu.data.limits import MAX_HTML_DEPTH

INLINE_TAGS = frozenset("a abbr b big code em font i mark s small span strike strong sub sup tt u wbr".split())  # noqa: SIM905
"""These do not separate words: `<b>P</b>arcel` is one."""
HIDDEN_TAGS = frozenset(("script", "style", "template"))
_BLOCK_TAGS = "blockquote|body|br|center|div|h[1-6]|head|hr|html|img|li|ol|p|pre|table|td|th|tr|ul"
_TAG_NAMES = "|".join([_BLOCK_TAGS, *sorted(INLINE_TAGS | HIDDEN_TAGS)])
# An opening tag counts only if it has an attribute or is unambiguous, since "a<b and c>d" and "<a name>" are not HTML.
_TAG = rf"(?i:</(?:{_TAG_NAMES})>|<(?:{_BLOCK_TAGS}) ?/?>|<(?:{_TAG_NAMES})\s+[a-z-]{{1,30}}=|<!doctype html)"
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});"
HTML_PATTERN = f"{_TAG}|{_ENTITY}"
"""Valid in both `re` and RE2."""

_FEED_CHARACTERS = 2**16


class HtmlTarget:
    """The base class of lxml parser targets. It limits nesting, since each end tag costs time in the depth."""

    def __init__(self) -> None:
        self.depth = 0

    def create_parser(self) -> Any:
        return etree.HTMLParser(target=self, encoding="utf-8", huge_tree=True)

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.depth += 1
        if self.depth > MAX_HTML_DEPTH:
            raise CellError(
                t"holds HTML that is nested more than {MAX_HTML_DEPTH:,} elements deep, which is the limit",
                "Convert it to plain text, or leave it out.",
            )

    def close(self) -> None:
        pass


class _TextTarget(HtmlTarget):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        super().start(tag, attributes)
        self.hidden_depth += tag in HIDDEN_TAGS
        if tag not in INLINE_TAGS:
            self.parts.append("\n")

    def end(self, tag: str) -> None:
        self.depth -= 1
        self.hidden_depth -= tag in HIDDEN_TAGS
        if tag not in INLINE_TAGS:
            self.parts.append("\n")

    def data(self, text: str) -> None:
        if not self.hidden_depth:
            self.parts.append(text)


_idle_parsers: list[tuple[_TextTarget, Any]] = []


def strip_html(text: str) -> str:
    """Remove the tags, scripts and styles of `text` if it has a known tag, and decode its character references."""
    if "<" not in text or not re.search(_TAG, text, re.ASCII):
        return re.sub(_ENTITY, lambda match: html.unescape(match[0]), text) if "&" in text else text
    # Creating a parser costs more than parsing a cell. One that raises an error is not returned to the pool.
    try:
        target, parser = _idle_parsers.pop()
    except IndexError:
        parser = (target := _TextTarget()).create_parser()
    for start in range(0, len(text), _FEED_CHARACTERS):
        parser.feed(text[start : start + _FEED_CHARACTERS].encode(errors="replace"))
    parser.close()
    text = "".join(target.parts).strip()
    target.parts.clear()
    target.depth = target.hidden_depth = 0
    _idle_parsers.append((target, parser))
    return text
