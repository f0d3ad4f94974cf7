"""Term weights: TF × IDF, then per-document normalization."""

from typing import NamedTuple

import numpy as np

from pusu.data.batch import CsrMatrix
from pusu.native.jit import Floats, Ids, Ints, OutFloats, kernel

IDFS = ("smooth", "textbook", "sklearn")
NORMS = (None, "l1", "l2")


class Weighting(NamedTuple):
    idf: str
    norm: str | None
    sublinear_tf: bool

    def compute_idf(self, document_count: int, document_frequency: np.ndarray) -> np.ndarray:
        """The IDF of terms that occur in `document_frequency` of `document_count` documents."""
        return np.log((document_count + (self.idf != "textbook")) / (document_frequency + 1.0)) + (
            self.idf == "sklearn"
        )

    def convert_counts(self, terms: CsrMatrix, lengths: np.ndarray, idf: np.ndarray) -> None:
        """Convert the counts in `terms` to weights, in place."""
        _compute_weights(*terms[:3], lengths, idf, self.sublinear_tf, NORMS.index(self.norm))


@kernel
def _compute_weights(
    offsets: Ints, ids: Ids, values: OutFloats, lengths: Ints, idf: Floats, sublinear_tf: bool, norm_order: int
) -> None:
    for row in range(len(lengths)):
        row_values, row_ids, total = values[offsets[row] : offsets[row + 1]], ids[offsets[row] : offsets[row + 1]], 0.0
        for index in range(len(row_values) if sublinear_tf else 0):
            row_values[index] = 1 + np.log(row_values[index]) if row_values[index] > 1 else row_values[index]
        for index in range(len(row_values)):
            weight = row_values[index] = row_values[index] * idf[np.uint64(row_ids[index])]
            total += weight * weight if norm_order == 2 else abs(weight)
        divisor = lengths[row] if norm_order == 0 else total if norm_order == 1 else np.sqrt(total)
        for index in range(len(row_values) if divisor > 0 else 0):
            row_values[index] /= divisor
