"""Text: each term of the vocabulary is an id."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE, CountEntries
from pusu.data.batch import CsrMatrix, FeatureBatch, StringColumn
from pusu.data.schema import Schema
from pusu.errors import emit_warning
from pusu.features.base import PlanRequest, SingleTextFunction, State
from pusu.features.discrete.coverage import CoverageScorer
from pusu.features.discrete.event_models import BERNOULLI, Likelihoods
from pusu.features.discrete.single_text import bind_kernel, predict_textbook
from pusu.features.discrete.text_drift import TextReference
from pusu.features.discrete.textbook import EventFeature, EventScorer
from pusu.features.discrete.word_reasons import WordSelector, compute_entry_log_odds
from pusu.features.drift.rates import DriftReference
from pusu.features.reasons import ClassPairs, ReasonColumn
from pusu.features.summaries import Contribution
from pusu.messages import Message
from pusu.native.arrays import require_valid, validate_array
from pusu.native.threads import OrderedLock
from pusu.text.lexicon import NO_LEXICON, Lexicon, read_dictionary, read_stop_words
from pusu.text.ngrams import OCCURRENCES, TERM_COUNTS, TermEncoder
from pusu.text.segmentation import SegmentedText, is_unspaced
from pusu.text.tokenizer import CURRENT_VERSION, TOKENIZERS, Tokenizer, TokenizerVersion, join_tokens
from pusu.text.vocabulary import PAIR, Vocabulary

_MIN_MAPPED_LIMITED_TERMS = 1 << 19  # a model that reached its term limit has few terms for its size


class TextFeature(EventFeature):
    type_name = "text"
    reads_terms = True
    encoder: TermEncoder
    positional_layers = 0
    can_drop_joins = True
    has_dropped_joins = False  # if so, a join may be absent, or have less than its true count
    is_frozen = False  # `add_counts` adds no join
    min_width = 0  # after joins were last dropped: more than the limit if the words alone exceed it
    min_join_count = 0.0  # the joins with at most this count were last dropped

    @classmethod
    def list_columns(cls, schema: Schema) -> list[str]:
        return schema.text_columns

    @classmethod
    def plan_column(cls, name: str, alpha: float, request: PlanRequest) -> Self:
        return cls(name, request.event_model, alpha).with_terms(
            request.tokenizer, request.ngrams, lexicon=request.lexicon
        )

    def with_terms(
        self,
        tokenizer: str,
        ngrams: int,
        vocabulary: Vocabulary | None = None,
        version: TokenizerVersion = CURRENT_VERSION,
        lexicon: Lexicon = NO_LEXICON,
    ) -> Self:
        """A stacked feature also counts punctuation."""
        self.encoder = TermEncoder(
            Tokenizer(tokenizer, self.is_stacked, version, lexicon), ngrams, self.positional_layers, vocabulary
        )
        return self

    @property
    def width(self) -> int:
        return len(self.encoder.vocabulary)

    term_count = width

    def create_empty(self) -> Self:
        tokenizer = self.encoder.tokenizer
        feature = (
            super()
            .create_empty()
            .with_terms(tokenizer.name, self.encoder.ngrams, None, tokenizer.version, tokenizer.lexicon)
        )
        feature.set_join_filter(self.encoder.join_filter)
        return feature

    def get_join_encoder(self) -> TermEncoder | None:
        return self.encoder if self.can_drop_joins else None

    def set_join_filter(self, join_filter: np.ndarray | None) -> None:
        self.encoder.join_filter = join_filter
        self.has_dropped_joins |= join_filter is not None

    def set_joins_frozen(self, is_frozen: bool) -> None:
        self.is_frozen = is_frozen

    def enforce_term_limit(self, max_terms: int, share: float) -> bool:
        if is_exceeded := self.can_drop_joins and self.width > max(max_terms, self.min_width / share):
            self._drop_rare_joins(int(share * max_terms))
        return is_exceeded

    def _drop_rare_joins(self, max_terms: int) -> None:
        """Keep every word, and the joins whose counts exceed a threshold, so that the order of ids does not matter."""
        self.counts.reserve(self.width, 0)
        totals = self.counts.compute_id_totals(np.arange(self.width))
        is_join = self.encoder.vocabulary.get_term_types() > 0
        excess = min(self.width - max_terms, int(np.count_nonzero(is_join)))
        if excess > 0:
            self.min_join_count = np.partition(totals[is_join], excess - 1)[excess - 1] * (1 + ROUNDING_TOLERANCE)
            kept, is_kept = self.create_empty(), totals > np.where(is_join, self.min_join_count, 0)
            ids = kept.merge_values(self, is_kept)[is_kept]
            self.counts = self.counts.sum_ids(ids, np.flatnonzero(is_kept), kept.width)
            self.encoder, self.has_dropped_joins = kept.encoder, True
            self._likelihoods_by_log_zero.clear()
        self.min_width = self.width

    def map_entries(self, other: Self, entries: CountEntries, sign: float) -> CountEntries:
        if not self.has_dropped_joins or (sign > 0 and not self.is_frozen):
            self.has_dropped_joins |= other.has_dropped_joins and sign > 0
            return super().map_entries(other, entries, sign)
        is_word = other.encoder.vocabulary.get_term_types() == 0
        self.merge_values(other, is_word & (np.bincount(entries.ids, minlength=other.width) > 0))
        ids = self._find_terms(other)[entries.ids]
        is_word, entries = (
            is_word[entries.ids][ids >= 0],
            CountEntries(*(array[ids >= 0] for array in (ids, *entries[1:]))),
        )
        if sign > 0:
            return entries
        self.counts.reserve(self.width, 0)
        stored = self.counts.get_counts(entries.ids, entries.classes)[0]
        return entries._replace(counts=np.where(is_word, entries.counts, np.minimum(entries.counts, stored)))

    def encode_batch(self, batch: FeatureBatch, distinct: bool, lock: OrderedLock | None = None) -> CsrMatrix:
        return self.encoder.encode_texts(batch.texts[self.name], TERM_COUNTS if distinct else OCCURRENCES, lock)

    def create_event_scorer(self, likelihoods: Likelihoods) -> EventScorer:
        return TextScorer(self, likelihoods)

    def get_term_keys(self) -> np.ndarray:
        return self.encoder.vocabulary.table.keys

    def count_tokens(self, batch: FeatureBatch) -> np.ndarray:
        return np.diff(self.encoder.split_words(batch.texts[self.name])[0].document_offsets[: batch.size + 1]).astype(
            float
        )

    def create_fit_scorer(self, class_counts: np.ndarray) -> CoverageScorer:
        return CoverageScorer(self, class_counts, self.encoder.ngrams > 1)

    def format_value(self, id: int) -> str:
        return join_tokens(self.encoder.vocabulary.get_tokens(id))

    def format_event(self, id: int, schema: Schema) -> str:
        term = self.format_value(id)
        return Message(t"{term} in {self.name}") if len(schema.text_columns) > 1 else term

    def create_contributions(
        self,
        row: FeatureBatch,
        ids: list[int],
        log_odds: list[float],
        absent_log_odds: float | None,
        subword_log_odds: Sequence[float] = (),
    ) -> list[Contribution]:
        """One contribution per distinct word, with its share of its n-grams and of `subword_log_odds` (by token)."""
        names, segmented = self.column_names, SegmentedText(self.encoder, row.texts[self.name])
        token_log_odds = segmented.distribute_scores(dict(zip(ids, log_odds, strict=True)))
        contributions = [] if segmented.words else [Contribution(names, None, None, "blank")]
        subword_totals: dict[str, float] = {}
        for key, value in zip(segmented.token_words, subword_log_odds, strict=False):
            if value:
                subword_totals[key] = subword_totals.get(key, 0.0) + value
        for key, (spans, token_indices) in segmented.words.items():
            total = subword_totals.get(key)
            if token_indices:
                total = sum([token_log_odds[index] for index in token_indices], total or 0.0)
            word, kind = segmented.text[slice(*spans[0])], "unknown word" if total is None else "word"
            contributions.append(Contribution(names, word, total, kind, tuple(spans)))
        if absent_log_odds is not None:
            contributions.append(Contribution(names, Message("(absent words)"), absent_log_odds, "absent"))
        return contributions

    def create_drift_references(
        self, count_scale: float, total_weight: float, class_factors: np.ndarray
    ) -> list[DriftReference]:
        return [TextReference(self, count_scale, total_weight)]

    def select_top_term_candidates(self) -> tuple[np.ndarray, bool]:
        """Words that start with a letter or a symbol, and bigrams of an unspaced script."""
        vocabulary = self.encoder.vocabulary
        term_types = vocabulary.get_term_types()
        word_ids, (mask, is_character) = np.flatnonzero(term_types == 0), np.zeros((2, self.width), bool)
        initials, inverse = _find_initials(vocabulary.get_words(word_ids))
        mask[word_ids] = np.array([c.isalpha() or unicodedata.category(c) == "So" for c in initials], bool)[inverse]
        if self.encoder.tokenizer.name == "unicode":
            is_character[word_ids] = np.array([is_unspaced(c) for c in initials], bool)[inverse]
        if not is_character.any():
            return mask, False
        pair_ids = np.flatnonzero(term_types == PAIR)
        left_ids, right_ids = vocabulary.get_parts(pair_ids)
        mask[pair_ids] = is_character[left_ids] & is_character[right_ids]
        return mask, bool(mask[pair_ids].any())

    def rank_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """A term's utility is its frequency times the dispersion of its rates across classes, tripled for a word."""
        (ids, classes, counts), totals, vocabulary = (
            self.counts.list_entries(),
            self.counts.totals,
            self.encoder.vocabulary,
        )
        term_types = vocabulary.get_term_types()
        counts = counts / np.median(counts) if len(counts) else counts  # about 1 for each document
        rates = counts * totals.sum() / totals[classes]
        rate_sums, square_sums = np.bincount(ids, rates, self.width), np.bincount(ids, rates**2, self.width)
        strengths = np.sqrt(np.maximum(square_sums - rate_sums**2 / len(totals), 0)) / (rate_sums + 2 * len(totals))
        utilities = np.bincount(ids, counts, self.width) * strengths * np.where(term_types == 0, 3, 1)
        for term_type in range(term_types.max(initial=0), 0, -1):  # an n-gram's parts must not be pruned before it
            ngram_ids = np.flatnonzero(term_types == term_type)
            for part_ids in vocabulary.get_parts(ngram_ids):
                np.maximum.at(utilities, part_ids, utilities[ngram_ids])
        return utilities, term_types

    def prune_terms(self, mask: np.ndarray, class_count: int) -> Self:
        pruned = self.create_empty()
        pruned._add_entries(self, np.arange(class_count, dtype=np.int32), class_count, 1.0, mask)
        return pruned

    def merge_values(self, other: Self, mask: np.ndarray) -> np.ndarray:
        return self.encoder.vocabulary.merge_terms(other.encoder.vocabulary, mask)

    def can_subtract(self, other: Self, class_map: np.ndarray) -> bool:
        self.counts.reserve(self.width, 0)
        ids, classes, counts = other.counts.list_entries()
        if self.has_dropped_joins:
            is_word = other.encoder.vocabulary.get_term_types(ids) == 0
            ids, classes, counts = ids[is_word], classes[is_word], counts[is_word]
        ids = self._find_terms(other)[ids]
        if ids.min(initial=0) < 0:
            return False
        return bool((self.counts.get_counts(ids, class_map[classes])[0] * (1 + ROUNDING_TOLERANCE) >= counts).all())

    def subtract_in_place(self, other: Self, class_map: np.ndarray, class_count: int) -> None:
        old_totals = self.counts.totals.copy()
        self.add_counts(other, class_map, class_count, -1.0)
        self.counts.totals[: len(old_totals)] *= self.counts.totals[: len(old_totals)] > ROUNDING_TOLERANCE * old_totals
        ids = self._find_terms(other)
        ids = ids[ids >= 0]
        unused_ids = ids[self.counts.compute_id_totals(ids) <= 0]
        self.counts.move_ids(*self.encoder.vocabulary.remove_terms(unused_ids))

    def _find_terms(self, other: Self) -> np.ndarray:
        """The id here of each term of `other`, or −1."""
        return self.encoder.vocabulary.merge_terms(other.encoder.vocabulary, np.ones(other.width, bool), False)

    def export_values(self) -> tuple[State, np.ndarray]:
        arrays, id_order = self.encoder.vocabulary.to_arrays(
            _MIN_MAPPED_LIMITED_TERMS if self.has_dropped_joins else None
        )
        tokenizer = self.encoder.tokenizer
        version = {"keeps_dot_above": tokenizer.version.keeps_dot_above, "unicode": tokenizer.version.unicode}
        settings = {"tokenizer": tokenizer.name, "ngrams": self.encoder.ngrams, "dropped_joins": self.has_dropped_joins}
        if self.encoder.join_filter is not None:  # only while a cluster counts
            arrays["join_filter"] = self.encoder.join_filter
        settings["splits_emoji"] = tokenizer.version.splits_emoji
        lexicon = {"stop_words": tokenizer.lexicon.stop_words, "dictionary": tokenizer.lexicon.dictionary}
        return State(settings | version | lexicon, arrays), id_order

    def import_values(self, state: State) -> None:
        tokenizer, ngrams = state.settings["tokenizer"], state.settings["ngrams"]
        require_valid(tokenizer in TOKENIZERS and type(ngrams) is int and 1 <= ngrams <= 3, "tokenizer settings")
        version = TokenizerVersion(
            state.settings["keeps_dot_above"], state.settings["unicode"], state.settings["splits_emoji"] is True
        )
        lexicon = Lexicon(
            read_stop_words(list(state.settings["stop_words"])) or (),
            read_dictionary(list(state.settings["dictionary"])) or (),
        )
        require_valid(
            type(version.keeps_dot_above) is bool and isinstance(version.unicode, str | None), "tokenizer settings"
        )
        self.with_terms(tokenizer, ngrams, Vocabulary.from_arrays(state.arrays), version, lexicon)
        self.has_dropped_joins = state.settings["dropped_joins"] is True
        if "join_filter" in state.arrays:
            join_filter = validate_array(state.arrays["join_filter"], "terms", np.int64, (None,), -(2**63))
            require_valid(len(join_filter).bit_count() == 1, "terms")
            self.set_join_filter(join_filter)
        if version.unicode not in (None, CURRENT_VERSION.unicode) and not self.encoder.vocabulary.is_ascii():
            emit_warning(
                t'column "{self.name}" was tokenized under Unicode {version.unicode}, and this Python has '
                t"{CURRENT_VERSION.unicode}. Words with characters that only one version defines may be unknown.\n"
                t"All other text is unaffected. Train again to remove this warning."
            )


class TextScorer(EventScorer):
    feature: TextFeature

    @cached_property
    def _word_selector(self) -> WordSelector:
        return WordSelector(self.feature.name, self.feature.encoder)

    def iterate_reasons(self, batch: FeatureBatch, pairs: ClassPairs, limit: int) -> Iterator[ReasonColumn]:
        def score_ids(ids: np.ndarray) -> np.ndarray:
            scores = self.likelihoods.score_ids(ids, np.ones(len(ids)))
            if self.likelihoods.formula == BERNOULLI:
                scores += self.likelihoods.score_absent(
                    self.feature.counts.to_dense(ids, scores.shape[1]), self.class_counts
                )
            return scores

        matrix = self.feature.encode_batch(batch, True)
        matrix = matrix if self.scores_repeats else matrix._replace(values=np.ones(len(matrix.ids)))
        log_odds = matrix._replace(values=compute_entry_log_odds(matrix, pairs, score_ids))
        return self._word_selector.iterate_reasons(batch.texts[self.feature.name], log_odds, limit)

    def create_single_text_scorer(self, base_scores: np.ndarray) -> SingleTextFunction | None:
        likelihoods = self.likelihoods
        return bind_kernel(
            predict_textbook, self.feature.encoder, base_scores, self.scores_repeats, likelihoods.storage,
            likelihoods.cache, likelihoods.vectors, likelihoods.settings, likelihoods.alphas, self.class_counts,
        )  # fmt: skip


def _find_initials(words: StringColumn) -> tuple[list[str], np.ndarray]:
    """The distinct first characters of `words`, and the index of each word's among them."""
    starts, data = words.offsets[:-1], np.concatenate([words.data, np.zeros(4, np.uint8)])
    byte_counts = 1 + np.searchsorted([0xC0, 0xE0, 0xF0], data[starts], "right")  # from the UTF-8 lead byte
    encoded = (data[starts[:, None] + np.arange(4)] * (np.arange(4) < byte_counts[:, None])).view(np.uint32)[:, 0]
    distinct, inverse = np.unique(encoded, return_inverse=True)
    return [initial.decode(errors="replace")[:1] or " " for initial in distinct.view("S4").tolist()], inverse
