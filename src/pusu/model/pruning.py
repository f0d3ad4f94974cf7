"""A smaller model that keeps only the most useful terms."""

from dataclasses import replace
from numbers import Integral
from typing import Protocol, runtime_checkable

import numpy as np

from pusu.errors import ModelError, OptionError
from pusu.features.base import Prunable
from pusu.messages import Parameter
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelModel


@runtime_checkable
class BiasedPrunable(Protocol):
    """A feature whose terms add evidence on average, so that the intercepts must replace that of the pruned ones."""

    def estimate_pruned_evidence(
        self, mask: np.ndarray, label_counts: np.ndarray, weights: np.ndarray
    ) -> np.ndarray: ...


def compact_model(model: Model, max_terms: int) -> Model:
    if not isinstance(max_terms, Integral) or max_terms < 1:
        raise OptionError(t"{Parameter('max_terms')} is {max_terms!r}.\nGive a whole number from 1 up.")
    rankings = [feature.rank_terms() for feature in model.features if isinstance(feature, Prunable)]
    if not rankings:
        raise ModelError("cannot compact this model: it has no text column, so it has no terms to drop.")
    # The words of an n-gram are at least as useful as it is, and their term type breaks a tie in their favour.
    utilities, term_types = zip(*rankings, strict=True)
    order = np.lexsort((np.concatenate(term_types), -np.concatenate(utilities)))
    is_kept = np.zeros(len(order), bool)
    is_kept[order[:max_terms]] = True
    masks = iter(np.split(is_kept, np.cumsum([len(each) for each in utilities])[:-1]))
    class_map, features = np.arange(len(model.classes), dtype=np.int32), []
    pruned_evidence = np.zeros(len(class_map))
    for feature, weights in zip(model.features, model.get_view_weights(), strict=True):
        if isinstance(feature, Prunable):
            features.append(feature.prune_terms(mask := next(masks), len(class_map)))
            if isinstance(feature, BiasedPrunable):
                pruned_evidence += feature.estimate_pruned_evidence(mask, model.class_counts, weights)
        else:
            features.append(feature.create_empty())
            features[-1].add_counts(feature, class_map, len(class_map))
    stacking = model.stacking and model.stacking.map_classes(class_map, len(class_map))
    copy = replace(model, fingerprints=None, sketch=None, features=features, stacking=stacking)
    if isinstance(copy, MultiLabelModel) and copy.calibration and pruned_evidence.any():
        intercepts = (copy.calibration.get_intercepts(model.classes) + pruned_evidence).tolist()
        copy.calibration = replace(copy.calibration, intercepts=dict(zip(model.classes, intercepts, strict=True)))
    return copy if is_kept.all() else replace(copy, estimate=None, records=None, compacted=True)
