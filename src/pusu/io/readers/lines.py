"""Plain text with one document on each line, with or without a label."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from pusu.data.arrow import create_string_array, create_typed_array, infer_arrow_type
from pusu.data.source import SourceBatch
from pusu.io.readers.base import BATCH_BYTES, ReadRequest
from pusu.io.readers.text_stream import TextReader, TextStream
from pusu.messages import Message

_SAMPLE_LINES = 5000
_COMPARED_WORDS = 20
"""A long document often has its own label somewhere, so only its first words are compared."""
_LABEL_PREFIX = "__label__"
_LABEL_CHARACTER = r"[\S\xa0\u2007\u202f]"  # a no-break space does not end a label
_TAG = re.compile(rf"(?<!{_LABEL_CHARACTER}){_LABEL_PREFIX}({_LABEL_CHARACTER}+)\s?")
_DELIMITED_TAG = re.compile(rf"(?<![^\s,;]){_LABEL_PREFIX}((?:(?![,;]){_LABEL_CHARACTER})+)[\s,;]?")
_FIRST_WORD = re.compile(rf"\A\s*({_LABEL_CHARACTER}+)\s?")


class LineReader(TextReader):
    """An empty line is a row too, so that output row N corresponds to input line N."""

    format = Message("plain text")
    details = (Message("one row a line"),)

    def __init__(self, stream: TextStream, request: ReadRequest) -> None:
        super().__init__(stream)
        self.columns = [request.text_column]

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        for first_line, lines, progress in self.stream.iterate_lines():
            table = pa.RecordBatch.from_arrays([create_string_array(lines)], self.columns)
            yield SourceBatch(table.select(columns), partial(self.locate_line, first_line), progress)


class NonEmptyLineReader(LineReader):
    """For training, where an empty line is not an example."""

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        for first_line, lines, progress in self.stream.iterate_lines():
            texts = {number: line for number, line in enumerate(lines, first_line) if line.strip()}
            table = pa.RecordBatch.from_arrays([create_string_array(list(texts.values()))], self.columns)
            yield SourceBatch(table.select(columns), self.create_locator(list(texts)), progress)


class LabelledLineReader(TextReader):
    """fastText's `__label__sport some text`, or `sport some text`. Group 1 of `pattern` is a label."""

    def __init__(self, stream: TextStream, pattern: re.Pattern[str], request: ReadRequest) -> None:
        super().__init__(stream)
        self._pattern = pattern
        self.columns = ["label", "text" if request.text_column == "label" else request.text_column]
        self.format = Message("labelled lines") if pattern is _FIRST_WORD else Message("fastText lines")
        if pattern is _FIRST_WORD:
            self.notify(t"{self.name}: the first word of each line was taken for its label.")

    @classmethod
    def detect(cls, stream: TextStream, head: str, request: ReadRequest) -> LabelledLineReader | None:
        lines = [line for line in stream.split_lines(head[:50_000]) if line.strip()]
        has_column_numbers = any(name.isdecimal() for name in (request.label_column, *request.expected))
        tags = [_TAG.search(line) for line in lines]
        if tags and tags[0] and 2 * sum(map(bool, tags)) >= len(lines):
            if not all(re.search("[,;]", tag[1]) for tag in tags if tag):
                return cls(stream, _TAG, request)
            return None if has_column_numbers else cls(stream, _DELIMITED_TAG, request)
        needs_label = request.needs_labels and request.label_column == "label" and not request.options.header
        if not needs_label or stream.file.suffix in (".csv", ".tsv") or not re.match(r'\s*[^\s,;|"]+ ', head):
            return None
        # Labels repeat only among many lines, which may be long.
        lines = [line for line in stream.split_lines(stream.read_head(BATCH_BYTES)[0]) if line.strip()]
        return cls(stream, _FIRST_WORD, request) if _starts_with_labels(lines[:_SAMPLE_LINES]) else None

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        pattern = self._pattern
        for first_line, lines, progress in self.stream.iterate_lines():
            labels, texts, line_numbers = list[Any](), [], []
            for line_number, text in enumerate(lines, first_line):
                if not text.strip():
                    continue
                if "\xa0" in text and " " not in text and "\t" not in text:  # no other separator could end the label
                    text = text.replace("\xa0", " ")
                if (match := pattern.match(text)) and text.find(_LABEL_PREFIX, match.end()) < 0:
                    line_labels, text = [match[1]], text[match.end() :]
                else:
                    line_labels, text = list(dict.fromkeys(pattern.findall(text))), pattern.sub("", text)
                labels.append(line_labels if len(line_labels) > 1 else line_labels[0] if line_labels else None)
                texts.append(text)
                line_numbers.append(line_number)
            table = pa.RecordBatch.from_arrays(
                [create_typed_array(labels, infer_arrow_type(set(map(type, labels)))), create_string_array(texts)],
                self.columns,
            )
            yield SourceBatch(table.select(columns), self.create_locator(line_numbers), progress)


def _starts_with_labels(lines: list[str]) -> bool:
    """Whether the first words repeat, as labels do, and are rare in the remaining text, as "the" and "my" are not."""
    rows = [line.split() for line in lines]
    first_words = Counter(row[0] for row in rows)
    if len(rows) < 6 or any(re.search(r'[,;|"]', word) for word in first_words) or first_words[rows[0][0]] < 2:
        return False
    if any(2 * sum(delimiter in line for line in lines) > len(lines) for delimiter in "\t|"):
        return False
    if any(all(line.count(delimiter) == lines[0].count(delimiter) > 0 for line in lines) for delimiter in ",;"):
        return False
    singleton_count = list(first_words.values()).count(1)
    occurrences = Counter(word for row in rows for word in set(map(str.lower, row[1:_COMPARED_WORDS])))
    return (
        20 * singleton_count <= len(rows)
        and 3 * len(first_words) <= len(rows)
        and all(4 * occurrences[word.lower()] <= len(rows) for word in first_words)
        # Rows of equal width are a table, unless they are texts in a script without spaces.
        and (len(set(map(len, rows))) > 1 or (len(rows[0]) == 2 and not rows[0][1].isascii()))
    )
