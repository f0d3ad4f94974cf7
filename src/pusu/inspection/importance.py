"""Each column's importance as a fraction of the total. See `pusu.features.importance` for the definition."""

import numpy as np

from pusu.features.summaries import TermCountProvider
from pusu.inspection.top_features import compute_log_ratios
from pusu.model.model import Model


def compute_importances(model: Model) -> dict[str, float]:
    """By used column. They sum to 1, unless no column gives any evidence."""
    margins = dict.fromkeys(model.schema.used_columns, 0.0)
    if len(model.classes) == 1 or len(margins) == 1:
        return dict.fromkeys(margins, float(len(model.classes) > 1))
    for scorer in model.scorer.scorers:
        for name, margin in scorer.compute_importances().items():
            margins[model.schema.get_source_column(name)] += margin
    total = sum(max(margin, 0) for margin in margins.values())
    return {name: max(margin, 0) / (total or 1) for name, margin in margins.items()}


def compute_input_importances(model: Model) -> np.ndarray:
    """By input column, ignored ones included.

    A count matrix is one column of the schema. Its own columns are weighted by Σ count × |log ratio| over the classes.
    """
    if (width := model.schema.matrix_width) is None:
        importances = compute_importances(model)
        return np.array([importances.get(name, 0.0) for name in model.schema.kinds])
    margins = np.zeros(width)
    for scorer in model.scorer.scorers if len(model.classes) > 1 else ():
        if isinstance(scorer, TermCountProvider) and (terms := scorer.get_term_counts()):
            ids, counts, totals = terms.ids, terms.counts, terms.totals
            ratios = compute_log_ratios(
                counts, np.bincount(ids, counts)[ids], totals[terms.class_indices], totals.sum()
            )
            margins += np.bincount(ids, counts * np.abs(ratios), width)
    return margins / (margins.sum() or 1)
