"""Selecting one of the named splits of a dataset, such as train and test."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pusu.data.column_index import normalize_name
from pusu.errors import OptionError
from pusu.formatting import format_names, quote_value
from pusu.io.readers.base import ReadRequest
from pusu.messages import Message, Parameter

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|(?P<validation>dev|e?val|valid|validation))"
    r"(?:set|data)?(?![a-z])|(?P<train_zh>训练)|(?P<test_zh>测试)|(?P<validation_zh>验证)"
)
SPLIT = Parameter("split")


class SplitSelection(NamedTuple):
    names: list[str]
    """The names that belong to the selected split. A split may have several files."""
    notice: str
    available: list[str]
    """Every split of the dataset: "train", "validation" or "test"."""


def parse_split(name: str) -> str | None:
    """The split that a file, directory, key or table is named after: "train" for `cnews.train.txt`."""
    splits = {str(match.lastgroup).removesuffix("_zh") for match in _SPLIT_WORD.finditer(normalize_name(name))}
    return splits.pop() if len(splits) == 1 else None


def list_splits(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(parse_split, names))))


def select_split(names: Sequence[str], request: ReadRequest, location: str) -> SplitSelection | None:
    """Select among the `names` of the parts of `location`. None if they are not splits, and none is requested.

    They are splits if one is named after training and another after testing or validation.
    """
    available, requested = list_splits(names), request.options.split
    if not available or (requested is None and ("train" not in available or len(available) < 2)):
        return None
    if requested is None:
        split = request.default_split if request.default_split in available else "validation"
        selected = [name for name in names if parse_split(name) == split]
    else:
        split = str(requested)
        is_split_word = _SPLIT_WORD.fullmatch(normalize_name(split))
        selected = [
            name
            for name in names
            if normalize_name(split) in (normalize_name(name), normalize_name(name).partition(".")[0])
            or (is_split_word and parse_split(name) == parse_split(split))
        ]
        if not selected:
            raise OptionError(
                t"{location} has no split {quote_value(split)}.\nGive {SPLIT} one of {format_names(available)}."
            )
    others = [name for name in names if name not in selected]
    exclusion = Message(t", and left out {format_names(others, 4)}") if others else ""
    notice = Message(t"{location}: read the {split} split{exclusion}. Choose another with {SPLIT}.")
    return SplitSelection(selected, notice, available)
