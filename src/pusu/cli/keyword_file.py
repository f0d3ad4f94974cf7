"""The output file of `pusu keywords`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

lazy import pyarrow as pa

from pusu.cli import outputs
from pusu.cli.stderr import print_notice
from pusu.errors import OptionError
from pusu.messages import Message
lazy from pusu.data.arrow import create_column_array, create_string_array, create_typed_array
lazy from pusu.io.writers.output import write_batches

type KeywordEntry = tuple[Any, str, list[tuple[str, float]]]
"""A document's or group's row number or name, the excerpt to print beside it, and its keywords."""


def check_keyword_output(output: str, as_json: bool, input_paths: list[Path]) -> None:
    if as_json:
        raise OptionError("--json prints the keywords, so it cannot be used with -o.\nEnd the output's name in .jsonl.")
    outputs.check_output(output, input_paths)


def write_keywords(batches: Iterable[list[KeywordEntry]], name_column: str, output: str, inputs: list[Path]) -> None:
    """One row for each keyword, with the columns `name_column`, rank, word and weight."""
    row_count = write_batches(_convert_batches(batches, name_column), output, inputs=inputs)
    print_notice(Message(t"Keywords written to {output}: {row_count:,}."), None)


def _convert_batches(batches: Iterable[list[KeywordEntry]], name_column: str) -> Iterator[pa.RecordBatch]:
    for entries in batches:
        rows: list[Any] = [
            (name, rank, *keyword) for name, _, keywords in entries for rank, keyword in enumerate(keywords, 1)
        ]
        names, ranks, words, weights = ([row[index] for row in rows] for index in range(4))
        arrays = [
            create_column_array(names, {type(name) for name, _, _ in entries}),
            create_typed_array(ranks, pa.int64()),
            create_string_array(list(map(str, words))),
            create_typed_array(weights, pa.float64()),
        ]
        yield pa.RecordBatch.from_arrays(arrays, [name_column, "rank", "word", "weight"])
