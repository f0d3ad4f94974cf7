"""pusu keywords."""

import json
import sys
from collections.abc import Iterator
from itertools import batched
from typing import Annotated, Any

from typer import Option
lazy from rich.cells import cell_len, set_cell_size
lazy from rich.console import Group

from pusu.cli import options, outputs, stdout
from pusu.cli.flags import render_flags
from pusu.cli.keyword_file import KeywordEntry, check_keyword_output, write_keywords
from pusu.cli.keyword_notices import iterate_keyword_notices
from pusu.cli.options import TOKENIZERS, create_choice_option
from pusu.cli.stderr import print_notice, show_progress
from pusu.data.source import ReadOptions
from pusu.errors import DataError, OptionError
from pusu.formatting import escape_controls, format_quantity
from pusu.translation import translate_message
lazy from pusu.io.datasets import open_dataset
lazy from pusu.io.readers.detection import list_document_files
lazy from pusu.model.model import Progress
lazy from pusu.tfidf import TfIdf
lazy from pusu.tfidf.corpus import DocumentColumn
lazy from pusu.tfidf.keywords import Keywords

_INDENT = "    "
_MAX_GROUPS_FOR_NOTICE = 3
_ENTRIES_PER_WRITE = 200


def run_keywords(
    data: options.DataPaths,
    column: Annotated[
        str | None, Option("--column", metavar="COL", help='The text. Default: "text", or the one with most words.')
    ] = None,
    top: Annotated[int, Option("--top", metavar="N", min=1, help="How many keywords to give for each.")] = 10,
    group_column: Annotated[
        str | None, Option("--by", metavar="COL", help="Group the rows by this column; each group is one document.")
    ] = None,
    idf: Annotated[
        str,
        create_choice_option(
            "--idf",
            "FORMULA",
            ("smooth", "textbook", "sklearn"),
            help="smooth: ln((1+N)/(1+df)); textbook: ln(N/(1+df)); sklearn: smooth + 1.",
        ),
    ] = "smooth",
    ngrams: Annotated[int, Option("--ngrams", metavar="N", help="Maximum words in a keyword, 1 to 3.")] = 1,
    tokenizer: Annotated[
        str, create_choice_option("--tokenizer", "NAME", TOKENIZERS, f"{', '.join(TOKENIZERS)}.")
    ] = "unicode",
    stop_words: options.StopWords = None,
    dictionary: options.Dictionary = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Write a row for each keyword to this file.")
    ] = None,
    n_jobs: options.Jobs = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each document or group.")] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Find the words that set each document apart, by TF-IDF.

    \b
      pusu keywords reviews.csv --top 5
      pusu keywords tickets.csv --by team
    """
    is_grouped = group_column is not None
    if is_grouped and group_column == column:
        raise OptionError(t'--by and --column both name "{column}".\nGroup by another column.')
    tfidf = TfIdf(idf, ngrams=ngrams, tokenizer=tokenizer, n_jobs=n_jobs, stop_words=stop_words, dictionary=dictionary)
    allow_lines = not (group_column or column)
    try:
        dataset = open_dataset(data, target=group_column, labelled=is_grouped, options=read_options, lines=allow_lines)
    except DataError as error:  # the group column is read as the target
        old_purpose, new_purpose = map(translate_message, (t"to use as the target", t"to group by"))
        raise DataError(render_flags(error).replace(old_purpose, new_purpose)) from None
    output = None if output == "-" else output
    input_paths = outputs.list_input_paths(stop_words, dictionary, dataset=dataset) if output else []
    if output:
        check_keyword_output(output, as_json, input_paths)
    documents = DocumentColumn.from_dataset(dataset, column)
    if column is None and len(dataset.columns) > 1 and documents.column != "text":
        print_notice(t'reading column "{documents.column}". Choose another with --column.')

    with show_progress(t"Counting") as progress:
        if is_grouped:
            groups = tfidf.keywords_by(documents, None, top, progress)
        document_count = len(groups) if is_grouped else tfidf.fit(documents, progress=progress).corpus_.document_count
    if not (as_json or output):
        noun = t"group" if is_grouped else t"document"
        quantity = format_quantity(document_count, "group" if is_grouped else "document")
        stdout.print_line(t"Keywords of {quantity:bold}, each with its weight (TF-IDF).")
        stdout.print_line((t"A word weighs more if it is frequent in this {noun} and few others hold it.", "dim"))
    if is_grouped and 1 < document_count <= _MAX_GROUPS_FOR_NOTICE and idf != "sklearn":
        print_notice(
            t"a word that occurs in all {document_count} groups cannot be a keyword, whatever its frequencies.\n"
            t"To see what distinguishes them, train on them and use pusu inspect."
        )
    files = [] if is_grouped else list_document_files(dataset.source)
    name_key = "group" if is_grouped else "file" if files else "row"
    with show_progress(t"Weighting", uses_stdout=not output) as progress:
        batches = (
            iter([[(group, "", keywords) for group, keywords in groups.items()]])
            if is_grouped
            else _iterate_entries(tfidf, documents, top, not (as_json or output), progress, files)
        )
        if output:
            write_keywords(batches, name_key, output, input_paths)
        else:
            for entries in batches:
                _print_entries(entries, name_key, as_json)

    for notice in [*dataset.notices, *iterate_keyword_notices(tfidf, documents, document_count, top)]:
        print_notice(notice)
    if dataset.missing_label_count:
        print_notice(t'left out {format_quantity(dataset.missing_label_count, "row")} where "{group_column}" is blank.')


def _iterate_entries(
    tfidf: TfIdf, documents: DocumentColumn, top: int, with_excerpts: bool, progress: Progress, files: list[str]
) -> Iterator[list[KeywordEntry]]:
    row_number = 1
    for fraction, texts, keywords in tfidf.iterate_keyword_batches(documents, top):
        row_count = len(keywords)
        excerpts = [" ".join(text[:400].split()) for text in texts.list_texts()] if with_excerpts else [""] * row_count
        names = files[row_number - 1 : row_number - 1 + row_count] or range(row_number, row_number + row_count)
        yield list(zip(names, excerpts, keywords, strict=True))
        row_number += row_count
        progress(fraction, row_count)


def _print_entries(entries: list[KeywordEntry], name_key: str, as_json: bool) -> None:
    if as_json:
        encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
        records = (
            encode({name_key: name, "keywords": [{"word": word, "weight": weight} for word, weight in keywords]}) + "\n"
            for name, _, keywords in entries
        )
        stdout.write_json_lines("".join(records).encode())
        return
    # Styled output is about 100 times slower, so only a terminal gets it.
    width = stdout.get_terminal_width() if sys.stdout.isatty() else None
    for chunk in batched(entries, _ENTRIES_PER_WRITE, strict=False):
        lines = [line for entry in chunk for line in _format_entry(*entry, width)]
        if width is None:
            stdout.write_text("".join("".join(text for text, _ in line).rstrip() + "\n" for line in lines))
        else:
            stdout.print_renderable(Group(*(stdout.create_text(*line) for line in lines)))


def _format_entry(name: Any, excerpt: str, keywords: Keywords, width: int | None) -> list[list[tuple[str, str]]]:
    """Lines of (text, style): an empty line, a heading, and the keywords, wrapped to `width` unless it is None."""
    name, excerpt = escape_controls(str(name)).ljust(len(_INDENT) - 1) + " ", escape_controls(excerpt)
    if cell_len(excerpt) > (max_width := max(4, (width or 80) - cell_len(name))):
        excerpt = set_cell_size(excerpt, max_width - 3).rstrip() + "..."
    lines, line_width = [[], [(name, "bold"), (excerpt, "dim")], [(_INDENT, "")]], len(_INDENT)
    for word, weight in keywords:
        word, weight_text = escape_controls(word), f" {_format_weight(weight)}"
        if width:
            item_width = cell_len(word + weight_text)
            if line_width > len(_INDENT) and line_width + item_width > width:
                lines.append([(_INDENT, "")])
                line_width = len(_INDENT)
            line_width += item_width + 2
        lines[-1] += (word, "cyan"), (weight_text + "  ", "")
    if not keywords:
        lines[-1].append((translate_message(t"(no words)"), "dim"))
    return lines


def _format_weight(weight: float) -> str:
    text = f"{weight:.3f}" if abs(weight) >= 0.1 else f"{weight:#.2g}" if weight else "0"
    return f"{weight:.6f}" if "e" in text else text
