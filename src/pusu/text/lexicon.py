"""A user's stop words and jieba dictionary, as values that a model stores."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

lazy import rjieba

from pusu.errors import OptionError
from pusu.messages import Parameter
from pusu.text.characters import normalize_text
from pusu.text.function_words import ENGLISH_FUNCTION_WORDS
lazy from pusu.io.readers.storage import open_local_file
lazy from pusu.io.readers.text_stream import TextStream

HAN = re.compile("([\u3005\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]+)")
_DICTIONARY_ENTRY = re.compile(r"(\S+)(?:\s+([0-9]{1,12}))?(?:\s+[a-z]+)?")


@dataclass(frozen=True)
class Lexicon:
    """Entries are normalized as text is. One of `dictionary` is a word, and optionally a space and its frequency."""

    stop_words: tuple[str, ...] = ()
    dictionary: tuple[str, ...] = ()

    def cut_words(self, text: str, hmm: bool = True) -> list[str]:
        """Segment with jieba. Without its HMM, a word that no dictionary has is split into characters."""
        return self._segmenter.cut(text, hmm)

    @cached_property
    def _segmenter(self) -> Any:
        return _create_segmenter(self.dictionary) if self.dictionary else rjieba

    def __reduce__(self) -> tuple[Any, ...]:
        return Lexicon, (self.stop_words, self.dictionary)


NO_LEXICON = Lexicon()


@lru_cache(maxsize=4)
def _create_segmenter(dictionary: tuple[str, ...]) -> Any:
    """A private instance, so that the words of one model never reach another."""
    segmenter = rjieba.Jieba()
    for word, _, frequency in (entry.partition(" ") for entry in dictionary):
        segmenter.add_word(word, int(frequency) if frequency else None, None)
    return segmenter


def read_stop_words(source: Any) -> tuple[str, ...] | None:
    """`source` is None, "english", a path, or the words themselves."""
    if isinstance(source, str) and source == "english" and not Path(source).exists():
        source = ENGLISH_FUNCTION_WORDS
    return None if source is None else tuple(sorted(set(filter(None, _read_entries(source, "stop_words"))))) or None


def read_dictionary(source: Any) -> tuple[str, ...] | None:
    """`source` is None, a path, or its lines: a word, then optionally its frequency and its part of speech."""
    entries = []
    for number, line in enumerate(() if source is None else _read_entries(source, "dictionary"), 1):
        if match := _DICTIONARY_ENTRY.fullmatch(line):
            entries.append(" ".join(filter(None, match.groups())))
        elif line:
            raise OptionError(
                t"Line {number} of {Parameter('dictionary')} is {line[:60]!r}.\n"
                t"Write a word without spaces, then optionally its frequency and its part of speech."
            )
    return tuple(entries) or None


def _read_entries(source: Any, parameter: str) -> list[str]:
    if isinstance(source, str | os.PathLike):
        chunks = TextStream(open_local_file(Path(source).expanduser()), None).iterate_chunks()
        source = [line.decode() for chunk in chunks for line in chunk.data.splitlines()]
    entries = list(source) if isinstance(source, Iterable) else [None]
    if not all(isinstance(entry, str) for entry in entries):
        raise OptionError(t"{Parameter(parameter)} is not a list of strings.\nGive one, or the path of a file.")
    return [normalize_text(str(entry)).strip() for entry in entries]
