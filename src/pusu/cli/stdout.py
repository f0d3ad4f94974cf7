"""Results on standard output: styled text, tables, JSON and CSV.

Except in `write_text`, strings need no sanitizing: they are never parsed as markup, and control characters are escaped.
"""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import chain
from string.templatelib import Template
from typing import Any, TextIO

lazy import pyarrow as pa
lazy from rich.console import Console, RenderableType
lazy from rich.table import Table
lazy from rich.text import Text

from pusu.errors import PusuError
from pusu.formatting import UNSAFE_CHARACTERS, dump_strict_json, escape_controls
from pusu.messages import Message
from pusu.translation import translate_message
lazy from pusu.io.writers.output import write_batches

type Span = str | Template | tuple[str | Template, str]
"""Text, or text and a Rich style such as "bold" or "dim". A Message or a t-string is translated.

In a t-string, the format specification "bold" styles one value: t"Saved {path:bold}."
"""

POSITIVE_COLOR, NEGATIVE_COLOR = "bright_blue", "dark_orange"  # distinguishable with color blindness

_UNSAFE_IN_JSON = re.compile(f"(?!\n)[{UNSAFE_CHARACTERS}\ud800-\udfff]")
_UNSAFE_UTF8_PREFIXES = (b"\x7f", b"\xc2", b"\xd8\x9c", b"\xe2\x80", b"\xe2\x81")


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PusuError(t"cannot write to standard output: {error.strerror or error}.") from error


def write_text(text: str) -> None:
    """Write `text`, which must already be escaped."""
    with _translate_write_errors():
        sys.stdout.write(text)


def create_console(stream: TextIO) -> Console:
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def _translate_span(span: Span) -> Iterator[tuple[str, str]]:
    text, style = span if isinstance(span, tuple) else (span, "")
    if not isinstance(text, Template):
        yield translate_message(text), style
        return
    # The pattern is translated with an index in place of each value, since a translation may reorder the values.
    markers = tuple(f"\0{index}\0" for index in range(len(text.interpolations)))
    for position, part in enumerate(translate_message(Message.from_parts(text.strings, markers)).split("\0")):
        if position % 2 == 0:
            yield part, style
        elif (item := text.interpolations[int(part)]).format_spec == "bold":
            yield translate_message(item.value), "bold"
        else:
            yield translate_message(Template(item)), style


def create_text(*spans: Span) -> Text:
    encoding, result = sys.stdout.encoding or "utf-8", Text()
    for text, style in chain.from_iterable(map(_translate_span, spans)):
        # Escaped before layout, so that column widths match the printed text.
        result.append(escape_controls(text).encode(encoding, "backslashreplace").decode(encoding), style)
    return result


def render_to_string(renderable: RenderableType, stream: TextIO, wrap: bool = True) -> str:
    console = create_console(stream)
    with console.capture() as capture:
        console.print(renderable, soft_wrap=not wrap)
    lines = "".join(line.rstrip(" ") + "\n" for line in capture.get().splitlines())
    return re.sub("\x1b\\[[0-9;]*m", "", lines) if console.legacy_windows else lines


def print_renderable(renderable: RenderableType) -> None:
    write_text(render_to_string(renderable, sys.stdout))


def print_line(*spans: Span) -> None:
    """The line is wrapped only on a terminal."""
    write_text(render_to_string(create_text(*spans), sys.stdout, wrap=sys.stdout.isatty()))


def print_table(headers: Sequence[str | Template], rows: Iterable[Sequence[Span]], alignments: str) -> None:
    """`alignments` has "<" or ">" for each column. Only "<" columns wrap, so that no number is truncated."""
    table = Table(box=None, pad_edge=False, show_header=any(headers), header_style="")
    for header, alignment in zip(headers, alignments, strict=True):
        is_right, title = alignment == ">", create_text((header, "bold"))
        table.add_column(title, justify="right" if is_right else "left", no_wrap=is_right, overflow="fold")
    for row in rows:
        table.add_row(*map(create_text, row))
    print_renderable(table)


def get_terminal_width() -> int:
    return create_console(sys.stdout).width


def measure_column(cells: Iterable[Span]) -> int:
    """The display width of the widest of `cells`."""
    return max(create_text(cell).cell_len for cell in cells)


def format_bar(fraction: float, width: int) -> str:
    block = "█" if (sys.stdout.encoding or "utf-8").lower().startswith("utf") else "#"
    return block * round(width * min(1, abs(fraction)))


def _escape_json(document: str) -> bytes:
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", document).encode()


def print_json(value: Any) -> None:
    """One line of strict JSON: NaN and infinity become null."""
    write_json_lines(_escape_json(dump_strict_json(value) + "\n"))


def write_json_lines(data: bytes) -> None:
    """`data` is UTF-8. Control characters, and characters that the terminal cannot encode, become JSON escapes."""
    if _is_non_utf8_terminal():
        data = re.sub("[\x7f-\U0010ffff]+", lambda match: json.dumps(match[0])[1:-1], data.decode()).encode()
    if any(prefix[:1] in data and prefix in data for prefix in _UNSAFE_UTF8_PREFIXES):
        data = _escape_json(data.decode())
    with _translate_write_errors():
        sys.stdout.buffer.write(data)


def _is_non_utf8_terminal() -> bool:
    return sys.stdout.isatty() and codecs.lookup(sys.stdout.encoding).name != "utf-8"


def write_csv(batches: Iterable[pa.RecordBatch]) -> None:
    """In UTF-8, except on a terminal with another encoding."""
    stream: Any = sys.stdout
    if _is_non_utf8_terminal():
        stream = codecs.getwriter(stream.encoding)(stream.buffer, "backslashreplace")
    with redirect_stdout(stream):
        write_batches(batches, None)
