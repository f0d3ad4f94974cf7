"""An Internet message (RFC 5322 and MIME) as text: its subject, its sender and its body."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
lazy from email.errors import HeaderParseError
lazy from email.header import decode_header
lazy from email.message import Message
lazy from email.parser import Parser

from pusu.data.cells import CellError
from pusu.data.limits import MAX_MAIL_PARTS

HEADER_BYTES = 2**16
# An optional mbox separator, then two header lines.
_START_PATTERN = r"^(?:From [^\r\n]*[\r\n]+)?[A-Za-z][A-Za-z0-9-]*:[^\r\n]*(?:\r\n?|\n)(?:[A-Za-z][A-Za-z0-9-]*:|[ \t])"
_HEADER_BLOCK = r"(?:From [^\n]*+\n)?+(?:[!-9;-~]++:[^\n]*+(?:\n[ \t][^\n]*+)*+(?:\n|\Z))++"
# A note that merely starts with "From:" and "Subject:" lines has none of these, and is left as it is.
_TRANSPORT_NAME = "(?i:message-id|received|return-path|mime-version|content-type|date|to):"
_TRANSPORT_HEADER = f"(?m)^{_TRANSPORT_NAME}"
MAIL_CANDIDATE_PATTERN = rf"^(?:[^\r\n][^\n]*\n|[^\r\n]+\r)*{_TRANSPORT_NAME}"
"""For RE2: a transport header before any empty line, which every text for which `is_mail` holds has."""

# The others describe transport and encoding, or, like the verdict of a spam filter, may contain the label.
_CONTENT_HEADERS = ("subject", "from", "organization", "keywords", "summary")
# Mail clients label text with a subset of the encoding that they use.
_CHARSET_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "iso-8859-1": "cp1252", "ks_c_5601-1987": "cp949"}


def is_mail(text: str) -> bool:
    """Whether `text` starts with a header block that has a From address and a transport header."""
    if not re.match(_START_PATTERN, text):
        return False
    block = re.match(_HEADER_BLOCK, _replace_cr_line_ends(text[:HEADER_BYTES]))
    return bool(
        block and "@" in block[0] and re.search("(?im)^from:", block[0]) and re.search(_TRANSPORT_HEADER, block[0])
    )


def _replace_cr_line_ends(text: str) -> str:
    """Convert the line ends to LF if the first one is a lone CR, as in mail from classic Mac OS."""
    return re.sub(r"\r\n?", "\n", text) if re.match(r"[^\r\n]*+\r(?!\n)", text) else text


def decode_mail(message_bytes: bytes, default_codec: str = "cp1252", is_transcoded: bool = False) -> str:
    """The subject, sender and text parts, decoded. An HTML part keeps its markup, for `strip_html`.

    `default_codec` is for text that is not UTF-8 and declares no valid charset. `is_transcoded` means that the
    message was already converted to UTF-8, so a declared charset applies only to base64 and quoted-printable text.
    """
    part_numbers = count(1)

    def create_part(**arguments: object) -> Message:
        if next(part_numbers) > MAX_MAIL_PARTS + 1:  # the parser makes one trial call
            raise CellError(
                t"holds a message of more than {MAX_MAIL_PARTS} parts, which is the limit", "Leave the message out."
            )
        return Message()

    # Latin-1 maps bytes to characters one to one, and get_payload(decode=True) reverses it.
    text = _replace_cr_line_ends(message_bytes.decode("latin-1"))
    header_end = match.end() if (match := re.search(r"\n\r?\n", text)) else len(text)
    # The parser spends microseconds on each line, so it gets the body only if that has parts.
    has_parts = re.search(r"(?i)\ncontent-type:\s*(?:multipart|message)/", "\n" + text[:header_end])
    message = Parser(create_part).parsestr(text if has_parts else text[:header_end])
    if not message.is_multipart() and not has_parts:
        message.set_payload(str(message.get_payload()) + text[header_end:])
    parts = list(_iterate_text_parts(message))
    charsets = [_get_charset(part) for part in parts]
    header_codec = next(filter(None, charsets), default_codec)
    texts = [_decode_header(message[name], header_codec) for name in _CONTENT_HEADERS if name in message]
    is_html = [False] * len(texts)
    for part, charset in zip(parts, charsets, strict=True):
        is_encoded = str(part.get("content-transfer-encoding")).strip().lower() in ("base64", "quoted-printable")
        payload = part.get_payload(decode=True)
        assert isinstance(payload, bytes)
        texts.append(_decode_text(payload, charset if is_encoded or not is_transcoded else None, default_codec))
        is_html.append(part.get_content_subtype() == "html")
    if any(is_html):
        texts = [
            f"<div>{text if has_markup else html.escape(text, quote=False)}</div>"
            for text, has_markup in zip(texts, is_html, strict=True)
        ]
    return "\n".join(texts)


def _iterate_text_parts(part: Message) -> Iterator[Message]:
    """The plain and HTML parts that are not attachments. Of alternatives, the first that has text is used."""
    if part.get_content_disposition() == "attachment":
        return
    payload = part.get_payload()
    if isinstance(payload, list):
        for child in payload:
            assert isinstance(child, Message)
            text_parts = list(_iterate_text_parts(child))
            yield from text_parts
            if text_parts and part.get_content_subtype() == "alternative":
                return
    # A multipart whose boundary is missing has its whole body as one string.
    elif part.get_content_type().startswith(("text/plain", "text/html", "multipart/")) and str(payload).strip():
        yield part


def _get_charset(part: Message) -> str | None:
    with suppress(ValueError, TypeError):  # a malformed RFC 2231 parameter
        return part.get_content_charset()
    return None


def _decode_header(value: str, default_codec: str) -> str:
    value = _decode_text(value[: HEADER_BYTES // 16].encode("latin-1"), None, default_codec)
    if "=?" not in value:
        return value
    try:
        # decode_header would mangle non-ASCII characters between encoded words, so they pass through it as Latin-1.
        words = decode_header(value.encode().decode("latin-1"))
    except HeaderParseError:
        return value
    return "".join(
        _decode_text(word.encode("latin-1") if isinstance(word, str) else word, charset, default_codec)
        for word, charset in words
    )


def _decode_text(data: bytes, charset: str | None, default_codec: str) -> str:
    if charset and charset not in ("us-ascii", "ascii", "punycode", "idna"):
        with suppress(LookupError, ValueError):
            return data.decode(_CHARSET_SUPERSETS.get(charset, charset), "replace").replace("\ufffd", " ")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _decode_text(data, default_codec, "cp1252") if charset != default_codec else data.decode("latin-1")
