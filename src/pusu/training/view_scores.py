"""Scores of training rows. They come from the views, which unlike the scorers can exclude a row's own label."""

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.model.model import Model

_MAX_VIEW_VALUES = 1 << 23


def compute_view_scores(
    model: Model, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray
) -> np.ndarray:
    """Rows × classes, with each row's `excluded_weights` subtracted from the counts. The prior stays fixed."""
    scores = np.empty((batch.size, len(model.classes)))
    scores[:] = np.log(model.compute_class_priors() + 1e-300) + (model.stacking.offsets if model.stacking else 0)
    for feature, view_weights in zip(model.features, model.get_view_weights(), strict=True):
        chunk_rows = max(1, _MAX_VIEW_VALUES // (len(model.classes) * feature.view_count))
        for start in range(0, batch.size if view_weights.any() else 0, chunk_rows):
            rows = slice(start, min(start + chunk_rows, batch.size))
            views = feature.compute_views(
                batch.take(rows), class_indices[rows], excluded_weights[rows], model.class_counts
            )
            scores[rows] += np.tensordot(view_weights.astype(views.dtype), views, 1)
    return scores
