"""Discrete features that are scored by a textbook event model."""

import math
import threading
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pusu.counts.score_cache import ScoreCache
from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.data.schema import Schema
from pusu.features.discrete.base import DiscreteFeature, DiscreteScorer
from pusu.features.discrete.event_models import (
    BERNOULLI,
    COMPLEMENT,
    EVENT_MODELS,
    PRESENCE,
    Likelihoods,
    subtract_counts,
)
from pusu.features.factors import Factor, FactorTable, LogNumber, convert_to_fraction
from pusu.features.importance import compute_margin, discount_counts
from pusu.features.summaries import ConditionalTable
from pusu.messages import Message
from pusu.native.threads import OrderedLock

_LEAVE_ONE_OUT_LOG_ZERO = -200.0  # replaces log 0 in the estimate, where it only has to outweigh the other factors
_MAX_ABSENT_FACTORS = 30  # more absent ids than this are listed as a single factor

_likelihoods_lock = threading.Lock()


def _binarize_matrix(matrix: CsrMatrix) -> CsrMatrix:
    return matrix._replace(values=(matrix.values > 0).astype(float))


class EventFeature(DiscreteFeature):
    @cached_property
    def _likelihoods_by_log_zero(self) -> dict[float, Likelihoods]:
        return {}

    @property
    def supports_parallel_views(self) -> bool:
        return self.event_model != "bernoulli"  # which iterates over all the counts in each call

    def format_event(self, id: int, schema: Schema) -> str:
        """The name of an id in P(event | class)."""
        raise NotImplementedError

    def encode_amounts(self, batch: FeatureBatch, keep_repeats: bool, lock: OrderedLock | None = None) -> CsrMatrix:
        matrix = self.encode_batch(batch, not keep_repeats, lock)
        return matrix if keep_repeats else _binarize_matrix(matrix)

    def compute_increments(self, matrix: CsrMatrix, token_counts: np.ndarray | None = None) -> np.ndarray:
        return (matrix if EVENT_MODELS[self.event_model].counts_repeats else _binarize_matrix(matrix)).values

    def encode_increments(self, batch: FeatureBatch, lock: OrderedLock | None = None) -> CsrMatrix:
        return self.encode_amounts(batch, EVENT_MODELS[self.event_model].counts_repeats, lock)

    def create_likelihoods(self, class_counts: np.ndarray, log_zero: float, cache: ScoreCache | None) -> Likelihoods:
        formula, alphas = EVENT_MODELS[self.event_model].formula, np.array(self.alpha, float, ndmin=1)
        return Likelihoods(self.counts, self.width, formula, alphas, class_counts, log_zero, cache)

    def get_likelihoods(self, class_counts: np.ndarray, log_zero: float) -> Likelihoods:
        """Cached until the counts change, so that the estimate and predictions share derived scores."""
        log_zero = 0.0 if type(self.alpha) is float and self.alpha > 0 else log_zero
        with _likelihoods_lock:
            cached = self._likelihoods_by_log_zero.get(log_zero)
            if (
                cached is None
                or cached.class_counts is not class_counts
                or cached.entry_count != self.counts.entry_count
            ):
                cached = self.create_likelihoods(class_counts, log_zero, cached.cache if cached else None)
                self._likelihoods_by_log_zero[log_zero] = cached
        return cached

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        matrix = self.encode_batch(batch, True)
        amounts = matrix if EVENT_MODELS[self.event_model].scores_repeats else _binarize_matrix(matrix)
        increments = self.compute_increments(matrix)
        likelihoods = self.get_likelihoods(class_counts, _LEAVE_ONE_OUT_LOG_ZERO)
        return likelihoods.score_leave_one_out(
            amounts, increments, class_indices, excluded_weights, self.has_fixed_ids
        )[None]

    def create_event_scorer(self, likelihoods: Likelihoods) -> EventScorer:
        return EventScorer(self, likelihoods)

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> DiscreteScorer:
        return self.create_event_scorer(self.get_likelihoods(class_counts, 0.0))

    def create_zero_probe(self, class_counts: np.ndarray) -> EventScorer:
        return self.create_event_scorer(self.get_likelihoods(class_counts, -1.0))


class LikelihoodRatios(NamedTuple):
    """The likelihoods of some ids: (counts + alphas) / (totals + outcome_count × mean_alpha)."""

    counts: np.ndarray  # ids × classes; under complement, the counts of all the other classes
    totals: np.ndarray  # by class
    alphas: np.ndarray  # by id
    mean_alpha: float
    outcome_count: int

    def compute_fraction(self, index: int, class_index: int) -> tuple[str, Fraction]:
        """One likelihood's formula and exact value."""
        count, total, alpha = self.counts[index, class_index], self.totals[class_index], self.alphas[index]
        if self.mean_alpha:
            formula = f"({count:.10g} + {alpha:.10g}) / ({total:.10g} + {self.mean_alpha * self.outcome_count:.10g})"
            denominator = convert_to_fraction(total) + convert_to_fraction(self.mean_alpha) * self.outcome_count
            return formula, (convert_to_fraction(count) + convert_to_fraction(alpha)) / denominator
        if not total:
            return Message("0/0, taken as an even chance"), Fraction(1, self.outcome_count)
        return f"{count:.10g}/{total:.10g}", min(convert_to_fraction(count) / convert_to_fraction(total), Fraction(1))


class EventScorer(DiscreteScorer):
    feature: EventFeature

    def __init__(self, feature: EventFeature, likelihoods: Likelihoods) -> None:
        self.feature, self.likelihoods, self.class_counts = feature, likelihoods, likelihoods.class_counts
        self.scores_repeats = EVENT_MODELS[feature.event_model].scores_repeats

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        matrix = self.feature.encode_amounts(batch, self.scores_repeats)
        self.likelihoods.add_scores(matrix, scores)
        if self.feature.has_fixed_ids and self.likelihoods.formula == BERNOULLI:
            # In a row of zeros every id is absent, whereas an empty text is a missing value.
            cumulative = np.concatenate([[0], np.cumsum(matrix.values)])
            scores[np.diff(cumulative[matrix.offsets]) == 0] += self.likelihoods.vectors[1]

    def _encode_row(self, row: FeatureBatch) -> tuple[np.ndarray, np.ndarray]:
        """One row's distinct ids, and the number of times that each is scored."""
        _, ids, amounts, _ = self.feature.encode_batch(row, True)
        is_present = amounts > 0
        return ids[is_present], amounts[is_present] if self.scores_repeats else np.ones(is_present.sum())

    def compute_contributions(self, row: FeatureBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        (ids, amounts), likelihoods = self._encode_row(row), self.likelihoods
        scores = likelihoods.score_ids(ids, amounts)
        if likelihoods.formula != BERNOULLI or not (len(ids) or self.feature.has_fixed_ids):
            return ids, scores, None
        absent = likelihoods.score_absent(self.feature.counts.to_dense(ids, scores.shape[1]), self.class_counts)
        return ids, scores + absent, likelihoods.vectors[1] - absent.sum(0)

    def compute_importances(self) -> dict[str, float]:
        ids, class_indices, counts = discount_counts(*self.feature.counts.list_entries(), len(self.class_counts))
        scores = self.likelihoods.score_ids(ids, np.ones(len(ids)))
        return {self.feature.name: compute_margin(scores, class_indices, counts, self.class_counts)}

    def _compute_ratios(self, ids: np.ndarray) -> LikelihoodRatios:
        formula, alphas, outcome_count = self.likelihoods.formula, self.likelihoods.alphas, self.likelihoods.width
        counts, totals = self.feature.counts.to_dense(ids, len(self.class_counts)), self.feature.counts.totals
        if formula == COMPLEMENT:
            counts, totals = (subtract_counts(array.sum(-1, keepdims=True), array) for array in (counts, totals))
        elif formula in (PRESENCE, BERNOULLI):
            totals, outcome_count = self.class_counts, 2
        id_alphas = alphas[ids] if len(alphas) > 1 else alphas.repeat(len(ids))
        return LikelihoodRatios(counts, totals, id_alphas, float(alphas.mean()), outcome_count)

    def compute_conditionals(self, name: str, limit: int) -> ConditionalTable:
        ids, values, omitted_count = self.select_frequent_ids(limit)
        counts, totals, alphas, mean_alpha, outcome_count = self._compute_ratios(ids)
        denominators = totals + mean_alpha * outcome_count
        probabilities = (counts + alphas[:, None]) / np.where(denominators > 0, denominators, np.inf)
        event = Message("a row holds it") if self.likelihoods.formula in (PRESENCE, BERNOULLI) else Message("value")
        condition = Message("the other classes") if self.likelihoods.formula == COMPLEMENT else Message("class")
        return ConditionalTable(
            Message(t"P({event} | {condition}), with α = {mean_alpha:g}"), values, probabilities, omitted_count
        )

    def list_factors(self, row: FeatureBatch, schema: Schema, labels: dict[int, Any], zero_probe: Any) -> FactorTable:
        (ids, amounts), absent = self._encode_row(row), self.compute_contributions(row)[2]
        powers = amounts.tolist() if self.scores_repeats else [1] * len(ids)
        absent_count, is_generative = self.feature.width - len(ids), self.likelihoods.formula != COMPLEMENT
        if absent is not None and absent_count <= _MAX_ABSENT_FACTORS:
            ids, absent = np.concatenate([ids, np.setdiff1d(np.arange(self.feature.width), ids)]), None
        elif absent is not None and zero_probe is not None:
            absent = np.where(absent - zero_probe.compute_contributions(row)[2] > 1e-6, -np.inf, absent)
        ratios, events = self._compute_ratios(ids), [self.feature.format_event(id, schema) for id in ids.tolist()]
        table = FactorTable({}, is_generative)
        for class_index, label in labels.items():
            factors = table.factors[class_index] = []
            for index, event in enumerate(events):
                formula, p = ratios.compute_fraction(index, class_index)
                if index >= len(powers):
                    factors.append(
                        Factor(
                            Message(t"P(no {event} | {label})"),
                            Message(t"1 − {formula}"),
                            LogNumber.from_fraction(1 - p),
                        )
                    )
                elif is_generative:
                    factors.append(
                        Factor(Message(t"P({event} | {label})"), formula, LogNumber.from_fraction(p), powers[index])
                    )
                else:
                    inverse = LogNumber.from_fraction(1 / p) if p else LogNumber(math.inf)
                    factors.append(
                        Factor(
                            Message(t"1 / P({event} | not {label})"),
                            Message(t"1 / ({formula})"),
                            inverse,
                            powers[index],
                        )
                    )
            if absent is not None:
                name = Message(t"P(none of the {absent_count:,} others | {label})")
                factors.append(Factor(name, "", LogNumber(absent.item(class_index))))
        return table
