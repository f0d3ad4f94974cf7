"""A column's importance: the log odds that it gives to a training row's true class, summed over the rows.

The alternative class is drawn in proportion to the class counts. Importances come from the counts alone.
"""

import numpy as np

MAX_LOG_ODDS = 10.0
"""Each value's log odds are clipped to this, so that a variance near zero does not outweigh all other columns."""

_MAX_CELL_COUNT = 20_000
_MAX_SCORE_COUNT = 1 << 21


def compute_margin(
    scores: np.ndarray, class_indices: np.ndarray, weights: np.ndarray, class_counts: np.ndarray
) -> float:
    """Σ weight × (the true class's score − the other classes' mean score). `scores` is values × classes."""
    true_scores = scores[np.arange(len(class_indices)), class_indices, None]
    log_odds = np.clip(true_scores - scores, -MAX_LOG_ODDS, MAX_LOG_ODDS)
    other_counts = np.maximum(class_counts.sum() - class_counts[class_indices], 1e-300)
    return float(weights @ (log_odds @ class_counts / other_counts))


def discount_counts(
    ids: np.ndarray, class_indices: np.ndarray, counts: np.ndarray, class_count: int, unit: float = 1.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells with each count in rows (count / `unit`) minus 1: a value seen once predicts nothing about new rows.

    Cells are sampled systematically, in proportion to their counts, if scoring them all would take much memory.
    """
    counts = counts / unit
    counts = counts - min(1, counts.max(initial=0) / 2)
    selected, max_count = np.flatnonzero(counts > 0), min(_MAX_CELL_COUNT, _MAX_SCORE_COUNT // class_count + 1)
    if len(selected) <= max_count:
        return ids[selected], class_indices[selected], counts[selected]
    cumulative = counts[selected].cumsum()
    selected = selected[np.searchsorted(cumulative, (np.arange(max_count) + 0.5) * cumulative[-1] / max_count)]
    return ids[selected], class_indices[selected], np.full(max_count, cumulative[-1] / max_count)
