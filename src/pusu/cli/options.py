"""Arguments and options that several commands share."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Annotated, Any
lazy from fractions import Fraction

from typer import Argument, Option

from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.formatting import format_names, quote_value
from pusu.messages import Message
from pusu.translation import LANGUAGES

TOKENIZERS = ("unicode", "jieba", "whitespace")

_DATA_HELP = Message("Files, glob patterns or directories; - is standard input.")
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A file that pusu train wrote.")]
DataPaths = Annotated[list[str], Argument(metavar="DATA...", help=_DATA_HELP)]
OptionalDataPaths = Annotated[list[str] | None, Argument(metavar="DATA...", help=_DATA_HELP, show_default=False)]

Target = Annotated[
    list[str] | None, Option("--target", metavar="COL", help="The column of labels, if not the one used in training.")
]
Weight = Annotated[str | None, Option("--weight", metavar="COL", help="A column of row weights: 2 counts a row twice.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", min=1, help="Threads. Default: every core.")]
StopWords = Annotated[
    str | None, Option("--stop-words", metavar="FILE", help='Words to leave out, one on each line; or "english".')
]
Dictionary = Annotated[
    str | None, Option("--dictionary", metavar="FILE", help="More Chinese words, in the format of jieba.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Cluster = Annotated[
    str | None, Option("--cluster", metavar="ADDRESS", help='Run on this Dask scheduler, or start one with "local".')
]

Positive = Annotated[
    str | None, Option("--positive", metavar="LABEL", help="The class to rank rows by. Default: the rarer of two.")
]
Cost = Annotated[
    list[str] | None,
    Option("--cost", metavar="LABEL=C", help="Missing this label costs C, against 1 for the others. Repeatable."),
]
MinPrecision = Annotated[
    float | None,
    Option("--min-precision", metavar="P", help="Answer only where at least this fraction of answers will be right."),
]

_ReadOption = partial(Option, rich_help_panel="Reading files (each is detected unless given)")
READ_FLAGS = {
    "encoding": Annotated[str | None, _ReadOption("--encoding", metavar="NAME", help="Such as gbk.")],
    "delimiter": Annotated[str | None, _ReadOption("--delimiter", metavar="TEXT", help='Such as ";", tab or "::".')],
    "decimal": Annotated[str | None, _ReadOption("--decimal", metavar="MARK", help='"." or ",".')],
    "missing": Annotated[
        list[str] | None, _ReadOption("--missing", metavar="TEXT", help="Read this text as blank. May be repeated.")
    ],
    "sheet": Annotated[str | None, _ReadOption("--sheet", metavar="NAME", help="A sheet or table, by name or number.")],
    "split": Annotated[
        str | None, _ReadOption("--split", metavar="NAME", help="A dataset's split: train, validation or test.")
    ],
    "header": Annotated[
        bool | None, _ReadOption("--header/--no-header", help="Whether the first row names the columns.")
    ],
}
"""Field of `ReadOptions` -> its flag. An entry here adds the flag to every command that reads data."""

# A name may contain "=" and commas, as "<=50K" does, so it ends only before a number and a comma or the end.
_PROBABILITY_PAIR = re.compile(r"(.+?)[=＝]([\d\s.eE+\-/%％]+)(?:[,，]|\Z)", re.DOTALL)


def expand_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword-only `read_options` parameter of `command`, if it has one, with `READ_FLAGS`."""
    parameters = dict(inspect.signature(command).parameters)
    if (placeholder := parameters.pop("read_options", None)) is None:
        return command

    @wraps(command)
    def run_with_read_options(**arguments: Any) -> None:
        read_options = ReadOptions(**{name: arguments.pop(name) for name in READ_FLAGS})
        command(**arguments, read_options=read_options)

    flags = [
        placeholder.replace(name=name, annotation=annotation, default=getattr(ReadOptions(), name))
        for name, annotation in READ_FLAGS.items()
    ]
    run_with_read_options.__signature__ = inspect.Signature([*parameters.values(), *flags])  # type: ignore[attr-defined]
    return run_with_read_options


def create_choice_option(flag: str, metavar: str, choices: Iterable[str], help: str, **settings: Any) -> Any:
    """An option with shell completion for `choices`. The library validates the value."""

    def complete_choice(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return Option(flag, metavar=metavar, help=help, autocompletion=complete_choice, **settings)


def _check_language(language: str | None) -> None:
    if language not in (None, *LANGUAGES):
        raise OptionError(t"--language cannot be {quote_value(language)}.\nChoose from {format_names(LANGUAGES)}.")


def add_language_option(command: Callable[..., None]) -> Callable[..., None]:
    """Declare and validate --language. `run_command` applies it, since help and usage errors precede any callback."""

    @wraps(command)
    def run_without_language(language: str | None, **arguments: Any) -> None:
        command(**arguments)

    option = create_choice_option(
        "--language",
        "en|zh",
        LANGUAGES,
        help="The language of messages. Default: the locale's.",
        callback=_check_language,
    )
    flag = inspect.Parameter(
        "language", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option]
    )
    parameters = list(inspect.signature(command).parameters.values())
    run_without_language.__signature__ = inspect.Signature([*parameters, flag])  # type: ignore[attr-defined]
    return run_without_language


def parse_probabilities(flag: str, values: Iterable[str]) -> dict[str, str]:
    """{name: unparsed probability}, from `values` such as "rain=0.3,dry=7/10"."""
    pairs = []
    for value in values:
        matches = list(_PROBABILITY_PAIR.finditer(value))
        if not matches or matches[-1].end() < len(value):
            raise OptionError(
                t'{flag} cannot be "{value}".\nWrite NAME=P, as in rain=0.3,dry=0.7. P may also be 3/10 or 30%.'
            )
        pairs += [(match[1].strip(), match[2].strip()) for match in matches]
    return collect_pairs(flag, pairs)


def parse_label_numbers(flag: str, values: Iterable[str] | None) -> dict[str, float] | None:
    """{label: number}, from `values` such as "yes=9,maybe=2.5"."""
    if not values:
        return None
    try:
        return {label: float(Fraction(text)) for label, text in parse_probabilities(flag, values).items()}
    except ValueError, ZeroDivisionError, OverflowError:
        raise OptionError(t"{flag} needs one number for each label.\nWrite LABEL=NUMBER, as in yes=9.") from None


def collect_pairs(flag: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """`dict(pairs)`, rejecting a name that has two different values."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise OptionError(t'{flag} gives "{name}" both {values[name]} and {value}.\nKeep one.')
    return values
