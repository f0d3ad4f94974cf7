"""Planning a model of label sets: its features, and the folds that its weights are fitted on."""

from dataclasses import replace

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.errors import OptionError
from pusu.features.base import Feature, PlanRequest
from pusu.features.multilabel.planning import adapt_features
from pusu.features.registry import plan_features
from pusu.messages import Parameter
from pusu.model.multilabel import MultiLabelModel, MultiLabelTarget
from pusu.model.options import Options
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.groups import Grouping, Signature
from pusu.training.row_hashes import hash_rows
from pusu.training.settings import FitSettings

_MIN_FOLDS, _MAX_FOLDS, _FOLD_FRACTION = 3, 10, 0.05  # more folds are used if each would exceed this much of the rows
_MIN_ROWS, _MAX_ROWS, _MAX_PAIRS = 1_000, 8_000, 1_500_000
_MAX_VIEW_VALUES = 30_000_000


class _RowSignature(Signature):
    def compute_keys(self, batch: FeatureBatch, task: BatchTask | None) -> np.ndarray:
        return hash_rows(batch, np.zeros(batch.size))[None]


def check_label_set_options(options: Options, settings: FitSettings) -> None:
    has_prior = not isinstance(options.prior, str) or (options.is_stacked and options.prior != "empirical")
    values = {"prior": has_prior, "class_weight": options.class_weight, "time": settings.time}
    for name, is_given in values.items():
        if is_given:
            raise OptionError(t"{Parameter(name)} does not apply to several labels a row.\nLeave it out.")


def plan_label_features(request: PlanRequest, target: MultiLabelTarget) -> list[Feature]:
    """Bins, pairs and trees are chosen on one copy of each row for each of its labels; class 0 is no label."""
    rows, labels = target.encode_pairs(request.sample)
    unlabelled_rows = np.setdiff1d(np.arange(request.sample.size), rows)
    rows, classes = np.append(rows, unlabelled_rows), np.append(labels + 1, np.zeros_like(unlabelled_rows))
    order = np.argsort(rows, kind="stable")[: max(request.sample.size, _MAX_ROWS)]
    # The copies share their row's weight. Otherwise the width of a row's bin would reveal how many labels it has.
    weights = request.sample.get_weights() / np.bincount(rows)
    expanded = replace(
        request,
        sample=replace(request.sample, labels=None, weights=weights).take(rows[order]),
        class_indices=classes[order].astype(np.int32),
        class_count=request.class_count + 1,
        group_indices=rows[order] if request.group_indices is None else request.group_indices[rows[order]],
    )
    return adapt_features(expanded, plan_features(expanded))


def assign_label_folds(model: MultiLabelModel, rows: LeaveOneOutSample) -> LeaveOneOutSample:
    """As many rows as fitting can use, in folds: a row is in several classes, so it cannot be excluded by weight."""
    label_count, view_count = len(model.classes), sum(feature.view_count for feature in model.features)
    row_count = min(_MAX_ROWS, _MAX_PAIRS // label_count, _MAX_VIEW_VALUES // (view_count * min(label_count, 50)))
    sample_size, rows = rows.batch.size, rows.take_first(max(_MIN_ROWS, row_count))
    fold_count = int(np.clip(np.ceil(rows.batch.size / sample_size / _FOLD_FRACTION), _MIN_FOLDS, _MAX_FOLDS))
    if rows.grouping:
        return rows
    keys = (signature := _RowSignature()).compute_keys(rows.batch, None)
    return replace(rows, grouping=Grouping(None, signature, keys, keys[0], rows.class_indices, fold_count))
