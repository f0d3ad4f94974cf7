"""The fitted parameters of a model of label sets, and its leave-one-out probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pusu.features.base import State
from pusu.model.intervals import ONE_SIDED_Z, compute_wilson_interval
from pusu.native.arrays import validate_array

BIN_COUNT = 200


@dataclass(frozen=True, eq=False)
class LabelHistogram:
    """The weight of left-out (row, label) pairs by predicted probability, in BIN_COUNT equal bins."""

    positives: np.ndarray  # of the pairs whose row has the label
    totals: np.ndarray

    @classmethod
    def from_pairs(cls, probabilities: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> Self:
        bins = np.minimum((probabilities * BIN_COUNT).astype(int), BIN_COUNT - 1)
        return cls(np.bincount(bins, weights * is_positive, BIN_COUNT), np.bincount(bins, weights, BIN_COUNT))

    def _accumulate(self) -> tuple[np.ndarray, np.ndarray]:
        """The true and all predictions at each bin's lower edge as the threshold."""
        return self.positives[::-1].cumsum()[::-1], self.totals[::-1].cumsum()[::-1]

    def find_f1_threshold(self) -> float:
        """For calibrated probabilities the best threshold is half the best micro F1, which varies less than its bin."""
        true_counts, predicted_counts = self._accumulate()
        if not true_counts[0]:
            return 0.5
        return float(np.clip((true_counts / (predicted_counts + true_counts[0])).max(), 0.05, 0.5))

    def find_precision_threshold(self, min_precision: float) -> tuple[float, float] | None:
        """The lowest threshold whose precision has `min_precision` as its lower bound, and its recall."""
        true_counts, predicted_counts = self._accumulate()
        bins = np.flatnonzero(predicted_counts > 0)
        precisions = np.minimum(true_counts[bins] / predicted_counts[bins], 1)
        bins = bins[compute_wilson_interval(precisions, predicted_counts[bins], ONE_SIDED_Z)[0] >= min_precision]
        return (bins[0] / BIN_COUNT, float(true_counts[bins[0]] / true_counts[0])) if len(bins) else None


@dataclass(frozen=True, eq=False)
class LabelCalibration:
    weights: np.ndarray  # of each feature's views, then of the label's prior log odds and of a constant
    information: np.ndarray  # the Hessian of the loss so far at `weights`
    intercepts: dict[Any, float]  # by label; 0 for a label that is not listed
    histogram: LabelHistogram
    row_count: float  # of the left-out rows, after decay

    @classmethod
    def merge_all(cls, calibrations: Sequence[Self], total_weights: Sequence[float]) -> Self:
        """The mean of the parameters, weighted by each model's rows."""
        shares, intercepts = np.array(total_weights) / sum(total_weights), dict[Any, float]()
        for calibration, share in zip(calibrations, shares.tolist(), strict=True):
            for label, intercept in calibration.intercepts.items():
                intercepts[label] = intercepts.get(label, 0.0) + share * intercept
        histograms = [each.histogram for each in calibrations]
        return cls(
            shares @ [each.weights for each in calibrations],
            np.sum([each.information for each in calibrations], 0),
            intercepts,
            LabelHistogram(np.sum([h.positives for h in histograms], 0), np.sum([h.totals for h in histograms], 0)),
            sum(each.row_count for each in calibrations),
        )

    def get_intercepts(self, labels: Sequence[Any]) -> np.ndarray:
        return np.array([self.intercepts.get(label, 0.0) for label in labels])

    def export_state(self, labels: Sequence[Any]) -> State:
        arrays = {
            "weights": self.weights,
            "information": self.information.ravel(),
            "intercepts": self.get_intercepts(labels),
            "positives": self.histogram.positives,
            "totals": self.histogram.totals,
        }
        return State({"rows": self.row_count}, arrays)

    @classmethod
    def import_state(cls, state: State, labels: Sequence[Any], size: int) -> Self:
        def read_array(name: str, length: int, low: float, high: float) -> np.ndarray:
            return validate_array(arrays[name], "label weights", np.float64, (length,), low, high)

        arrays = state.arrays | {"rows": np.array([state.settings["rows"]])}
        return cls(
            read_array("weights", size, -1e9, 1e9),
            read_array("information", size * size, -1e100, 1e100).reshape(size, size),
            dict(zip(labels, read_array("intercepts", len(labels), -1e9, 1e9).tolist(), strict=True)),
            LabelHistogram(read_array("positives", BIN_COUNT, 0, 1e100), read_array("totals", BIN_COUNT, 0, 1e100)),
            read_array("rows", 1, 0, 1e100).item(),
        )
