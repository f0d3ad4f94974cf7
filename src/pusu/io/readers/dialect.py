"""Detection of the delimiter and the quote character."""

import re
from collections import Counter
from itertools import islice

from pusu.data.column_index import normalize_name
from pusu.errors import OptionError
from pusu.io.readers.base import ReadRequest
from pusu.io.readers.layout import MAX_PREAMBLE_ROWS
from pusu.io.readers.records import NO_DELIMITER, Dialect, Record
from pusu.io.readers.text_stream import TextStream
from pusu.messages import Message, Parameter

# Ties go to the earlier delimiter, which is rarer inside cells: "a;1,5" has two cells.
DELIMITERS = {
    "\t": Message("tabs"),
    ";": Message("semicolons"),
    "|": Message("pipes"),
    ",": Message("commas"),
    "，": Message("full-width commas"),
    " ": Message("spaces"),
}
DECLARATION = re.compile(r'"?sep=(.)"?[ ,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
"""Excel's delimiter declaration on the first line."""

_MAX_DELIMITER_LENGTH = 16
_PROSE_DELIMITERS = ("，", " ")
_PUNCTUATION = re.compile(r"(?:[^\w\s\"'.,;?\0\x80-\U0010ffff]|_)+")
_DELIMITER_ALIASES = {"\\t": "\t", "tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def detect_dialect(head: str, is_complete: bool, stream: TextStream, request: ReadRequest) -> Dialect:
    if (option := request.options.delimiter) is not None:
        delimiter = _DELIMITER_ALIASES.get(option.lower(), option)
        if not 0 < len(delimiter) <= _MAX_DELIMITER_LENGTH or re.search('["\r\n\0]', delimiter):
            raise OptionError(
                t'{Parameter("delimiter")} must be "tab", or 1 to {_MAX_DELIMITER_LENGTH} characters '
                t"other than quotes and line ends, and not {option!r}."
            )
    elif (declared := DECLARATION.match(head)) and declared[1] not in '"\r\0':
        delimiter = declared[1]
    else:
        delimiter = _detect_delimiter(head, is_complete, stream.file.suffix, request)
    if delimiter == "\t" and '"' in head:
        cells = [cell for cell in re.split("[\t\r\n]", head) if '"' in cell]
        quoted_count = sum(bool(re.fullmatch(r' *"(?:[^"]|"")*+" *', cell)) for cell in cells)
        has_multiline_cell = any(
            "\n" in cell or "\r" in cell or "\t" in cell
            for record in Dialect("\t").iterate_records(head, is_complete)
            for cell in record.cells
        )
        if 2 * quoted_count < len(cells) and not has_multiline_cell:
            return Dialect("\t", literal=True, has_lf_lines=stream.has_lf_lines)
    escaped_delimiter = re.escape(delimiter)
    cell = r" *(?:'(?:[^'\r\n]|'')*+'|[-\d.]*+)"
    first = re.match(rf"{cell}(?:{escaped_delimiter}{cell})++(?:[\r\n]|\Z)", head) if delimiter not in " '" else None
    return Dialect(delimiter, "'" if first and "'" in first[0] else '"', has_lf_lines=stream.has_lf_lines)


def _list_delimiters(head: str) -> list[str]:
    """DELIMITERS, and each control character or palindrome of punctuation, such as _!_ or ::, in the first line."""
    runs = dict.fromkeys(_PUNCTUATION.findall(head[:2000].partition("\n")[0]))
    others = [run for run in runs if run == run[::-1] and (run < " " or (1 < len(run) <= 8 and run.strip("|/-=*_")))]
    # |~| has to win its tie with |.
    containing = [run for run in others[:3] if "|" in run]
    return list(dict.fromkeys([*containing, "\t", ";", "|", ",", *others[:3], *_PROSE_DELIMITERS]))


def _starts_table(rows: list[Record], index: int) -> bool:
    """Whether most rows after row `index`, and two at least, have as many cells as it has."""
    count = sum(len(row.cells) == len(rows[index].cells) for row in rows[index + 1 :])
    return count >= max(2, (len(rows) - index - 1) / 2)


def _detect_delimiter(head: str, is_complete: bool, suffix: str, request: ReadRequest) -> str:
    """The delimiter that isolates a name in `request.header_names`, or else gives the most rows equal width."""
    names = request.header_names
    default_delimiter = {".csv": ",", ".tsv": "\t"}.get(suffix)
    scores: dict[str, tuple[bool, float, bool]] = {}
    for delimiter in _list_delimiters(head):
        is_prose = delimiter in _PROSE_DELIMITERS
        if delimiter not in head or (is_prose and any(score[1] > 0.5 for score in scores.values())):
            continue
        records = islice(Dialect(delimiter).iterate_records(head, is_complete), 200)
        rows = [record for record in records if any(map(str.strip, record.cells))]
        # A delimiter that splits quoted cells is wrong.
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and not row.repaired)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        fraction = count / len(rows)
        first = next(index for index, row in enumerate(rows) if len(row.cells) == width)
        has_name = any(
            (index == first and fraction >= 0.3) or (not is_prose and (index == 0 or _starts_table(rows, index)))
            for index, row in enumerate(rows[: MAX_PREAMBLE_ROWS if width < 100 else first + 1])
            if len(row.cells) > 1 and not names.isdisjoint(map(normalize_name, row.cells))
        )
        if is_prose or delimiter not in DELIMITERS:  # these are common in text, so they have to fit every row
            has_r_row_names = head.startswith('"') and len(rows[0].cells) == width - 1
            is_plausible = count + has_r_row_names == len(rows) > 1
            if request.lines and not has_r_row_names:
                has_numbered_columns = not is_prose and request.text_column.isdecimal()
                is_plausible &= has_numbered_columns or (has_name and delimiter != " ")
        else:
            follows_preamble = count == len(rows) - first >= 10 and not request.lines
            is_default = len(rows[0].cells) > 1 and delimiter == default_delimiter
            is_plausible = has_name or fraction >= 0.5 or follows_preamble or is_default
        if is_plausible:
            # "1,a;b,x" and "a;1,5" tie on width. Only in the second is every comma within a number.
            line = delimiter.join(rows[-1].cells)
            splits_words = delimiter == default_delimiter == "," and bool(re.search(r"(?<!\d),(?! )|,(?![\d ])", line))
            scores[delimiter] = (has_name, fraction, splits_words)
    first_line = normalize_name(head.lstrip()[:200].splitlines()[0].strip('"')) if head.strip() else ""
    if not scores or (first_line in names and not any(score[0] for score in scores.values())):
        return NO_DELIMITER
    return max(scores, key=scores.__getitem__)
