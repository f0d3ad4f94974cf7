"""Each class's top features: the terms and values that are frequent in it and rare in the other classes."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pusu.features.summaries import TermCounts
from pusu.text.segmentation import HAN, is_unspaced, segment_words

MIN_STRENGTH = 1e-9

_CANDIDATES_PER_WORD = 8  # in unspaced scripts, where most terms are only parts of words
_MAX_WORD_LENGTH = 6  # in characters, for a word that is chained from bigrams
_MAX_CHAIN_COUNT = 30
_MIN_COUNT_RATIO = 0.6  # between the bigrams of one word


class TopFeature(NamedTuple):
    column: str
    value: Any  # a word, a category, a range, or None if missing
    log_odds: float  # log P(value | class) / P(value | the other classes), smoothed
    strength: float  # the ranking score

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "value": self.value, "log_odds": self.log_odds, "strength": self.strength}


def compute_log_ratios(
    counts: np.ndarray, value_totals: np.ndarray, class_totals: np.ndarray, total: float
) -> np.ndarray:
    """log P(value | class) / P(value | the other classes), with a pseudocount of at most 1."""
    other_totals = np.maximum(total - class_totals, 1e-12 * total + 1e-300)
    class_fractions = class_totals / (total or 1)
    expected_counts = np.maximum(value_totals - counts, 0) * class_totals / other_totals
    pseudocounts = 2 * np.maximum(class_fractions * (1 - class_fractions), 1e-12) ** 0.5 + 1e-12
    return np.log((counts + pseudocounts) / (expected_counts + pseudocounts))


def compute_strengths(counts: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
    """A z-score: the log ratio divided by its standard error, which is about 1 / √count."""
    return np.maximum(log_ratios, 0) * np.sqrt(counts)


def list_top_terms(term_counts: TermCounts, class_count: int, top: int) -> list[list[TopFeature]]:
    """For each class, by descending strength."""
    column, _, ids, class_indices, counts, totals, format_term, has_bigrams = term_counts
    log_ratios = compute_log_ratios(counts, np.bincount(ids, counts)[ids], totals[class_indices], totals.sum())
    strengths = compute_strengths(counts, log_ratios)
    order = np.flatnonzero(strengths > MIN_STRENGTH)
    order = order[np.argsort(-strengths[order], kind="stable")]
    order = order[np.argsort(class_indices[order].astype(np.min_scalar_type(len(totals))), kind="stable")]
    result = []
    for start, end in pairwise(np.searchsorted(class_indices[order], np.arange(class_count + 1)).tolist()):
        selected = order[start : min(end, start + top * (_CANDIDATES_PER_WORD if has_bigrams else 1))]
        cells = zip(ids[selected].tolist(), log_ratios[selected].tolist(), strengths[selected].tolist(), strict=True)
        terms = [TopFeature(column, format_term(term_id), ratio, strength) for term_id, ratio, strength in cells]
        result.append((_merge_bigrams(terms, counts[selected].tolist()) if has_bigrams else terms)[:top])
    return result


def _merge_bigrams(terms: list[TopFeature], term_counts: list[float]) -> list[TopFeature]:
    """Replace the characters and bigrams of unspaced scripts with the words that contain them."""
    counts = {term.value: count for term, count in zip(terms, term_counts, strict=True)}
    bigrams = [text for text in counts if len(text) == 2 and is_unspaced(text[0])]
    words: dict[str, TopFeature] = {}
    for term in terms:
        if term.value in bigrams and (text := _extend_bigram(term.value, bigrams, counts)):
            words.setdefault(text, term._replace(value=text))
    for term in terms:
        text = term.value
        if not is_unspaced(text[0]) or len(text) > 2 or (len(text) == 1 and _is_standalone(text, bigrams, counts)):
            words.setdefault(text, term)
    compounds = [text for text in words if is_unspaced(text[0]) and len(text) > 1]
    maximal = (word for text, word in words.items() if not any(text != other and text in other for other in compounds))
    return sorted(maximal, key=lambda word: -word.strength)


def _is_dictionary_word(text: str) -> bool:
    return len(segment_words(text)) == 1


def _is_standalone(character: str, bigrams: list[str], counts: dict[str, float]) -> bool:
    """Whether under a quarter of a Han character's occurrences are inside two-character dictionary words."""
    count_in_words = sum(counts[bigram] for bigram in bigrams if character in bigram and _is_dictionary_word(bigram))
    return bool(HAN.match(character)) and count_in_words < counts[character] / 4


def _extend_bigram(bigram: str, bigrams: list[str], counts: dict[str, float]) -> str | None:
    """The longest word that nearly always contains `bigram`, chained from overlapping bigrams of similar counts."""
    chains = [bigram]
    frequent = [other for other in bigrams if other != bigram and counts[other] > _MIN_COUNT_RATIO * counts[bigram]]
    for text in chains:
        if len(text) < _MAX_WORD_LENGTH and len(chains) < _MAX_CHAIN_COUNT:
            chains += [text + other[1] for other in frequent if other[0] == text[-1] and other not in text]
            chains += [other[0] + text for other in frequent if other[1] == text[0] and other not in text]
    if HAN.fullmatch(bigram):
        return max(filter(_is_dictionary_word, chains), key=len, default=None)
    # Other scripts have no dictionary, so the counts are bounded from above too.
    max_count = counts[bigram] / _MIN_COUNT_RATIO
    return max((text for text in chains if all(counts[a + b] < max_count for a, b in pairwise(text))), key=len)
