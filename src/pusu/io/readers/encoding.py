"""Character encoding detection, by chardet."""

import codecs
import re
from typing import NamedTuple

lazy import chardet

from pusu.errors import DataError, OptionError
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter

# The encodings that spreadsheets and editors write. Rarer candidates mislead chardet on short files.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_MULTI_BYTE = ("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949")
_SINGLE_BYTE = ("cp1252", "cp1250", "cp1254", "cp1257", "cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8-r")
_DISPLAY_NAMES = {"gb18030": "GBK", "big5hkscs": "Big5", "cp932": "Shift JIS", "euc_jis_2004": "EUC-JP"}
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "utf-8-sig": "utf-8", "ascii": "utf-8"}
_ASCII = bytes(range(128))
# chardet excludes an encoding for one invalid byte. With a short sample, the decoder reports its line instead.
_SAMPLE_BYTES = 120
_MIN_CONFIDENCE = 0.025
_GBK_EURO_HANDLER = "pusu.gbk_euro"
_EURO_BYTE = re.compile(rb"([\x81-\xff].)|\x80", re.DOTALL)
PREFIX_BYTES = 4096
ENCODING = Parameter("encoding")


class DetectedEncoding(NamedTuple):
    codec: str
    notice: str | None = None
    """Set if a wrong codec would raise no error: almost any bytes are valid in a single-byte code page."""


def format_encoding(codec: str) -> str:
    return _DISPLAY_NAMES.get(codec) or codec.upper().removesuffix("-LE").removesuffix("-BE").removesuffix("-SIG")


def resolve_codec(encoding: str) -> str:
    """The codec for the `encoding` option, or its superset where files under that name commonly need it."""
    try:
        "a".encode(encoding)
        codec = codecs.lookup(encoding).name
    except LookupError, ValueError:
        raise OptionError(
            t'"{encoding}" is not an encoding.\nGive {ENCODING} a name such as utf-8, gbk, big5 or cp1252.'
        ) from None
    return _SUPERSETS.get(codec, codec)


def get_error_handler(codec: str) -> str:
    """The `errors` argument for decoding."""
    return _GBK_EURO_HANDLER if codec == "gb18030" else "strict"


def _decode_gbk_euro(error: UnicodeError) -> tuple[str, int]:
    """Windows writes € as the byte 0x80 in GBK, which Python's codec lacks."""
    if isinstance(error, UnicodeDecodeError) and error.object[error.start] == 0x80:
        return "€", error.start + 1
    raise error


codecs.register_error(_GBK_EURO_HANDLER, _decode_gbk_euro)


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_ascii_compatible(prefix: bytes) -> bool:
    """False for the first PREFIX_BYTES of UTF-16, UTF-32 or binary data, which cannot be split at ASCII line ends."""
    return b"\0" not in prefix and not prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def detect_encoding(data: bytes, name: str) -> DetectedEncoding:
    """The encoding of `data`, from its first distinct non-ASCII lines. `name` is the file's name in messages."""
    sample = data[:PREFIX_BYTES]
    if is_ascii_compatible(sample):
        lines, byte_count = [], 0
        for line in dict.fromkeys(line for line in data.splitlines(keepends=True) if not line.isascii()):
            lines.append(line.replace(b"\0", b""))  # NUL padding would be classified as binary data
            if (byte_count := byte_count + len(line.translate(None, _ASCII))) >= _SAMPLE_BYTES:
                break
        if is_utf8(sample := b"".join(lines)):
            return DetectedEncoding("utf-8")  # importing chardet is an eighth of a short run
        if not (without_euro := _EURO_BYTE.sub(rb"\1", sample)).isascii():  # chardet's GBK has no € either
            sample = without_euro
    result = chardet.detect(
        sample, include_encodings=("ascii", *_UNICODE, *_MULTI_BYTE, *_SINGLE_BYTE), compat_names=False
    )
    if not result["encoding"]:
        raise DataError(
            t"{name} is not text, or a table that pusu can read.\n"
            t"Save it as text, CSV, JSON Lines, Parquet or an Excel workbook. If it is text, give {ENCODING}."
        )
    codec = resolve_codec(result["encoding"])
    # A list of Western names scores as low as random bytes, but only its accented letters can be wrong.
    if result["confidence"] < _MIN_CONFIDENCE and codec != "cp1252":
        raise DataError(
            t"{name} is not valid UTF-8, and no other encoding clearly fits it: its first lines may be damaged.\n"
            t"Give {ENCODING}, such as utf-8 or gbk. Any line that does not fit it will then be named."
        )
    if codec in _UNICODE or (codec in _MULTI_BYTE and len(sample.translate(None, _ASCII)) >= _SAMPLE_BYTES):
        return DetectedEncoding(codec)
    text = sample.decode(codec, "replace")
    index = next((index for index, character in enumerate(text) if not character.isascii()), 0)
    example = quote_value(text[max(0, index - 12) : index + 18].splitlines()[0])
    notice = t"{name} was read as {format_encoding(codec)}, which gives {example}. If that is wrong, use {ENCODING}."
    return DetectedEncoding(codec, Message(notice))
