"""A model whose rows have any number of labels: its target, link and decision rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import ClassVar

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Feature
from pusu.features.multilabel.base import compute_label_rates
from pusu.features.multilabel.label_pairs import LabelPairFeature, LabelPairScorer
from pusu.model.cell_hashes import hash_cells
from pusu.model.decision import DecisionRule
from pusu.model.label_calibration import LabelCalibration
from pusu.model.link import Link
from pusu.model.model import Model
from pusu.model.scoring import ModelScorer
from pusu.model.softmax_loss import SoftmaxLoss
from pusu.model.solver import Loss
from pusu.model.target import ClassTarget
from pusu.native.threads import OrderedLock

EXTRA_WEIGHT_COUNT = 2
"""After the views' weights: that of a label's prior log odds, and a constant."""


class MultiLabelTarget(ClassTarget):
    """The classes are the labels, and each value of `batch.labels` is a tuple of them."""

    is_exclusive = False

    def _encode_sets(self, batch: FeatureBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The code of each row's label set, and each set's offsets into its label indices; −1 if a label is new."""
        assert batch.labels is not None
        codes, label_sets = batch.labels.take(slice(None))
        offsets = np.cumsum([0, *map(len, label_sets)])
        return codes, offsets, np.array(self.get_class_indices(list(chain.from_iterable(label_sets))), np.int32)

    def encode_pairs(self, batch: FeatureBatch) -> np.ndarray:
        """2 × pairs: the row index and the label index of each known label of each row, in order."""
        codes, offsets, label_indices = self._encode_sets(batch)
        sizes = np.diff(offsets)[codes]
        positions = np.repeat(offsets[codes] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        rows, labels = np.arange(batch.size).repeat(sizes), label_indices[positions]
        return np.stack(np.divmod(np.unique((rows * len(self.classes) + labels)[labels >= 0]), len(self.classes)))

    def encode_label_sets(self, batch: FeatureBatch) -> np.ndarray:
        """Rows × labels, as bool."""
        matrix = np.zeros((batch.size, len(self.classes)), bool)
        matrix[tuple(self.encode_pairs(batch))] = True
        return matrix

    def encode_labels(self, batch: FeatureBatch) -> np.ndarray:
        """A representative label of each row: its first, or label 0 if it has none. It is −1 if any label is new."""
        codes, offsets, label_indices = self._encode_sets(batch)
        minima = np.minimum.reduceat(np.append(label_indices, len(self.classes)), offsets[:-1])
        return np.where(np.diff(offsets) > 0, minima, 0).astype(np.int32)[codes]

    def get_label_keys(self, batch: FeatureBatch) -> np.ndarray:
        assert batch.labels is not None
        return batch.labels.codes


class SigmoidLink:
    """Independent labels: each score is the log odds of one label."""

    def compute_probabilities(self, scores: np.ndarray, as_logs: bool = False) -> np.ndarray:
        tails = np.exp(-np.abs(scores))
        scores[:] = np.minimum(scores, 0) - np.log1p(tails) if as_logs else np.where(scores < 0, tails, 1) / (1 + tails)
        return scores

    def create_loss(
        self, views: np.ndarray, labels: np.ndarray, weights: np.ndarray, base_scores: np.ndarray, fit_offsets: bool
    ) -> Loss:
        """Over (row, label) pairs: `views` is views × pairs, `labels` is 0 or 1, and `base_scores` is by pair."""
        two_class_scores = np.column_stack([np.zeros(len(base_scores)), base_scores])
        return SoftmaxLoss(views[:, :, None], labels, weights, two_class_scores, fit_offsets)


@dataclass(frozen=True)
class LabelThreshold:
    threshold: float | np.ndarray  # or one for each label

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Rows × labels, as bool."""
        return probabilities > self.threshold


@dataclass(eq=False, repr=False)
class MultiLabelModel(Model):
    """`class_counts` is by label. The features are `LabelFeature`s, and then one `LabelPairFeature`."""

    link: ClassVar[Link] = SigmoidLink()

    target: MultiLabelTarget
    calibration: LabelCalibration | None = None  # None until it is fitted

    @property
    def decision(self) -> DecisionRule:  # type: ignore[override]
        """The textbook methods predict the more probable of a label and its absence."""
        assert self.calibration is not None
        return LabelThreshold(self.calibration.histogram.find_f1_threshold() if self.options.is_stacked else 0.5)

    @property
    def is_fitted(self) -> bool:
        return self.calibration is not None

    @property
    def label_pairs(self) -> LabelPairFeature:
        feature = self.features[-1]
        assert isinstance(feature, LabelPairFeature)
        return feature

    @property
    def total_weight(self) -> float:
        return self.label_pairs.total_weight

    def count_batch(
        self,
        batch: FeatureBatch,
        class_indices: np.ndarray,
        lock: OrderedLock,
        on_counted: Callable[[Feature], None] | None = None,
    ) -> None:
        pairs, weights, label_count = self.target.encode_pairs(batch), batch.get_weights(), len(self.classes)
        for feature in self.features:
            feature.count_batch(batch, pairs, weights, label_count, lock)
        # A fingerprint is stored under the row's first label, so a row with no labels has none.
        labelled_rows = np.unique(pairs[0])
        hashes = hash_cells(batch, self.schema)[labelled_rows] if self.fingerprints else np.empty(0)
        with lock:
            self.class_counts = self.class_counts + np.bincount(pairs[1], weights[pairs[0]], label_count)
            if self.fingerprints and len(hashes):
                self.fingerprints.add_rows(hashes, class_indices[labelled_rows], weights[labelled_rows])
        self.invalidate_cache()

    def compute_class_priors(self) -> np.ndarray:
        """P(label) for each label. They do not sum to 1."""
        if self.options.is_stacked:
            return compute_label_rates(self.class_counts, self.total_weight)
        counts = np.column_stack([self.class_counts, np.maximum(self.total_weight - self.class_counts, 0)])
        return self.options.compute_class_priors([True, False], counts)[:, 0]

    def compute_prior_log_odds(self) -> np.ndarray:
        priors = self.compute_class_priors()
        return np.log(priors + 1e-300) - np.log(1 - priors + 1e-300)

    def get_view_weights(self) -> list[np.ndarray]:
        assert self.calibration is not None
        return self.split_by_feature(self.calibration.weights[:-EXTRA_WEIGHT_COUNT])

    @cached_property
    def scorer(self) -> ModelScorer:
        assert self.calibration is not None
        prior_weight, constant = self.calibration.weights[-EXTRA_WEIGHT_COUNT:]
        base_scores = prior_weight * self.compute_prior_log_odds() + constant
        base_scores += self.calibration.get_intercepts(self.classes)
        *view_weights, pair_weights = self.get_view_weights()
        pairs = zip(self.features[:-1], view_weights, strict=True)
        scorers = [feature.create_scorer(self.class_counts, weights) for feature, weights in pairs]
        pair_scorer = LabelPairScorer(self.label_pairs, self.class_counts, pair_weights)
        pair_scorer.compute_input_scores = ModelScorer(base_scores, scorers, self.link, ()).compute_scores
        return ModelScorer(base_scores, [*scorers, pair_scorer], self.link, ())

    def predict_batch(self, batch: FeatureBatch) -> np.ndarray:
        """Rows × labels, as bool."""
        return self.decision.select_classes(self.scorer.compute_probabilities(batch))
