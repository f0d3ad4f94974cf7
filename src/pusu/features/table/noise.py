"""The probability that each column of a table is independent of the class, from a two-component mixture."""

import numpy as np

from pusu.features.table.grid import Grid
from pusu.features.table.plan import PAIR

# The z-score of an informative column is modeled as normal with these parameters, and that of noise as standard normal.
SIGNAL_MEAN, SIGNAL_DEVIATION = 2.0, 3.0
_ITERATION_COUNT = 20


def compute_noise_probabilities(grid: Grid, counts: np.ndarray) -> np.ndarray:
    """One for each column. It is 0 for a category in no group, because the grid has no table for it."""
    probabilities = np.zeros(len(grid.columns))
    indices = {axes[0][0]: index for index, axes in enumerate(grid.tables) if len(axes) == 1 and axes[0][1] == PAIR}
    if not indices or not counts.any():
        return probabilities
    columns = sorted(indices)
    tables = [counts[grid.get_cell_slice(indices[column])] / grid.plan.unit_weight for column in columns]
    z = _test_independence(tables).clip(-1, 9)
    likelihood_ratios = np.exp((z * z - np.square((z - SIGNAL_MEAN) / SIGNAL_DEVIATION)) / 2) / SIGNAL_DEVIATION
    noise_prior = 0.5  # fitted by expectation-maximization
    for _ in range(_ITERATION_COUNT):
        posteriors = noise_prior / (noise_prior + (1 - noise_prior) * likelihood_ratios)
        noise_prior = (posteriors.sum() + 0.5) / (len(posteriors) + 2)
    probabilities[columns] = posteriors
    return probabilities


def _test_independence(tables: list[np.ndarray]) -> np.ndarray:
    """Pearson's χ² of each table of cells × classes, as a z-score."""
    offsets, class_counts = np.cumsum([0, *map(len, tables[:-1])]), tables[0].sum(axis=0)
    counts = np.concatenate(tables)
    totals = counts.sum(axis=1)
    expected = np.outer(totals, class_counts / class_counts.sum())
    terms = (counts - expected) * (counts / np.where(expected > 0, expected, np.inf) - 1)
    degrees_of_freedom = (np.add.reduceat(np.sign(totals), offsets) - 1) * (np.count_nonzero(class_counts) - 1)
    return compute_z_score(np.add.reduceat(terms.sum(axis=1), offsets), degrees_of_freedom)


def compute_z_score(chi_square: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """The Wilson-Hilferty transformation."""
    degrees_of_freedom = np.maximum(degrees_of_freedom, 1)
    variance = 2 / (9 * degrees_of_freedom)
    return (np.cbrt(chi_square / degrees_of_freedom) - 1 + variance) / np.sqrt(variance)
