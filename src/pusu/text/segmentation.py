"""Groups a text's tokens into words, and maps them to character spans of the original text."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from pusu.data.batch import TOKEN_SEPARATOR, StringColumn
from pusu.text.characters import DOT_ABOVE, INVISIBLE, UNSPACED, ZERO_WIDTH_JOINER, get_category, normalize_text
from pusu.text.lexicon import HAN, NO_LEXICON
from pusu.text.ngram_layers import get_layer_range, get_left_token
from pusu.text.ngrams import TermEncoder

_get_layer_range, _get_left_token = get_layer_range.py_func, get_left_token.py_func  # type: ignore[attr-defined]

Span = tuple[int, int]
Word = tuple[list[Span], list[int]]
"""The spans of one word's occurrences, and the indices of their tokens among the known tokens."""


class SegmentedText:
    """The words of the first text in `texts`, as `encoder` tokenizes it."""

    def __init__(self, encoder: TermEncoder, texts: StringColumn) -> None:
        self.text = texts.get_text(0).replace(TOKEN_SEPARATOR, " ")
        tokens, skipped_tokens = encoder.tokenizer.tokenize(texts)[0], encoder.tokenizer.list_skipped_tokens(texts)
        known_tokens, buffers, layer_count = encoder.locate_terms(texts)
        layers: list[list[int]] = buffers.ngram_ids[:layer_count, : known_tokens.document_offsets.item(1)].tolist()
        self.ngram_ids = layers[: layer_count - encoder.positional_layers]
        self._positional_terms = [  # each one's id and its two tokens
            (ids[index], _get_left_token(layer, 0, index), index)
            for layer, ids in enumerate(layers[len(self.ngram_ids) :])
            for index in range(*_get_layer_range(layer, 0, len(ids)))
        ]
        self.token_words: list[str] = []  # for each token, known or not, its key in `words`
        self.words: dict[str, Word] = {}

        normalized, starts, ends = _normalize_with_offsets(self.text)
        tokens_are_words = self.text.isascii() or texts.is_tokenized or encoder.tokenizer.name != "unicode"
        interiors = () if tokens_are_words else _find_word_interiors(normalized)
        known_ids = self.ngram_ids[0]
        known_words = (
            tokens if len(known_ids) == len(tokens) else [encoder.vocabulary.get_tokens(term)[0] for term in known_ids]
        )
        words, known_count = self.words, len(known_ids)
        end = token_index = word_start = first_token = 0
        for token_count, token in enumerate(tokens, 1):
            for skipped in skipped_tokens.get(token_count - 1, ()):  # or "he" would be found in a skipped "the"
                end = max(end, normalized.find(skipped, end) + len(skipped))
            start = normalized.find(visible := token.replace(DOT_ABOVE, "").replace(ZERO_WIDTH_JOINER, ""), end)
            if start < 0:  # normalizing by segments gave different characters
                start, end = end, min(end + len(visible), len(normalized))
            else:
                end = start + len(visible)
            if start not in interiors:
                word_start, first_token = start, token_index
            if token_index < known_count and known_words[token_index] == token:
                token_index += 1
            if end not in interiors:
                if word := words.get(key := normalized[word_start:end]):
                    word[0].append((starts[word_start], ends[end]))
                    word[1].extend(range(first_token, token_index))
                else:
                    words[key] = [(starts[word_start], ends[end])], [*range(first_token, token_index)]
                self.token_words += [key] * (token_count - len(self.token_words))

    def distribute_scores(self, term_scores: dict[int, float]) -> list[float]:
        """One score per known token: each term's score is divided equally among its occurrences and their tokens."""
        occurrences = Counter(chain(*self.ngram_ids, (term for term, _, _ in self._positional_terms)))
        token_scores, *layers = (
            [term_scores[t] / occurrences[t] if t in term_scores else 0.0 for t in layer] for layer in self.ngram_ids
        )
        for term, left, right in self._positional_terms:
            score = term_scores.get(term, 0.0) / occurrences[term]
            token_scores[left] += score / 2
            token_scores[right] += score / 2
        for length, layer in enumerate(layers, 2):
            for offset in range(length):
                for index, score in enumerate(layer[offset:]):
                    token_scores[index] += score / length
        return token_scores


@lru_cache(1 << 14)
def is_unspaced(character: str) -> bool:
    return get_category(character) == UNSPACED


@lru_cache(1 << 14)
def _normalize_visible(characters: str) -> str:
    normalized = normalize_text(characters).replace(DOT_ABOVE, "")
    return "".join(character for character in normalized if get_category(character) != INVISIBLE)


@lru_cache(1 << 14)
def _normalize_character(character: str) -> str:
    normalized = _normalize_visible(character)
    return normalized if len(normalized) == 1 else ""


def _normalize_with_offsets(text: str) -> tuple[str, Sequence[int], Sequence[int]]:
    """The normalized text and, for each of its offsets, the offsets in `text` of a word that starts or ends there."""
    identity = range(len(text) + 1)
    if text.isascii():
        return text.lower(), identity, identity
    normalized = "".join(map(_normalize_character, text))
    if len(normalized) == len(text) and unicodedata.is_normalized("NFKC", normalized):
        return normalized, identity, identity
    bounds = [0]
    for index, character in enumerate(text[1:], 1):
        current = _normalize_visible(character)
        if current and not unicodedata.combining(current[0]):
            segment = text[bounds[-1] : index]
            if _normalize_visible(segment + character) == _normalize_visible(segment) + current:
                bounds.append(index)
    parts, starts, ends = [], [], [0]
    for start, end in zip(bounds, [*bounds[1:], len(text)], strict=True):
        parts.append(_normalize_visible(text[start:end]))
        starts += [start] * len(parts[-1])
        ends += [end] * len(parts[-1])
    return "".join(parts), [*starts, len(text)], ends


def segment_words(chinese: str) -> list[str]:
    """Segment by jieba's dictionary alone, without its HMM: an unknown word is split into characters."""
    return NO_LEXICON.cut_words(chinese, False)


def _find_word_interiors(normalized: str) -> set[int]:
    """The offsets that are token boundaries but not word boundaries.

    A Chinese word is a dictionary word. In other unspaced scripts, a word is a maximal sequence of characters.
    """
    interiors, in_sequence = set(), False
    for index, character in enumerate(normalized):
        if is_unspaced(character):
            if in_sequence:
                interiors.add(index)
            in_sequence = True
        elif in_sequence and unicodedata.category(character)[0] != "M":
            in_sequence = False
    for match in HAN.finditer(normalized):
        interiors.discard(index := match.start())
        for word in segment_words(match[0]):
            interiors.discard(index := index + len(word))
    return interiors
