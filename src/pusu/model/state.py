"""A model as JSON settings and named arrays, and its validation on the way back. docs/format.md lists the keys."""

from typing import Any

import numpy as np

from pusu.data.labels import sort_labels
from pusu.data.limits import MAX_CLASSES
from pusu.data.schema import Schema
from pusu.features.base import State
from pusu.features.multilabel.base import LabelFeature
from pusu.features.multilabel.label_pairs import LabelPairFeature
from pusu.features.registry import FEATURE_TYPES
from pusu.model.estimate import Estimate
from pusu.model.fingerprints import RowFingerprints
from pusu.model.label_calibration import LabelCalibration
from pusu.model.label_noise import LabelNoise
from pusu.model.model import Model
from pusu.model.multilabel import EXTRA_WEIGHT_COUNT, MultiLabelModel, MultiLabelTarget
from pusu.model.options import Options
from pusu.model.records import ScoreRecords
from pusu.model.similarity_sketch import SimilaritySketch
from pusu.model.stacking import StackingModel
from pusu.model.target import ClassTarget
from pusu.native.arrays import require_valid, validate_array

_MAX_VIEW_WEIGHT = 1e9  # fitted weights are near 1, and refitting computes in float32
_MAX_INCREMENT = 1e12  # of a count or of a derivative of the stacking loss, per row: far above any real value


def export_model(model: Model) -> State:
    arrays = {"class_counts": model.class_counts}

    def add_component(prefix: str, state: State) -> dict[str, Any]:
        arrays.update({f"{prefix}.{name}": array for name, array in state.arrays.items()})
        return state.settings

    settings = {
        "options": model.options.to_json(),
        "schema": model.schema.to_json(),
        "classes": model.classes,
        "columns": [
            [feature.type_name, add_component(str(index), feature.export_state())]
            for index, feature in enumerate(model.features)
        ],
        "blend": model.stacking and add_component("blend", model.stacking.export_state()),
        "estimate": model.estimate and model.estimate.export_settings(),
        "grouping": model.grouping,
        "records": model.records and add_component("records", model.records.export_state()),
        "giveaways": model.leaky_columns,
        "compacted": model.compacted,
        "fingerprints": model.fingerprints and add_component("fingerprints", model.fingerprints.export_state()),
        "sketch": model.sketch and add_component("sketch", model.sketch.export_state()),
    }
    if isinstance(model, MultiLabelModel) and model.calibration:
        settings["calibration"] = add_component("calibration", model.calibration.export_state(model.classes))
    if model.update_buffer.recent_class_counts is not None:
        arrays["recent"] = model.update_buffer.recent_class_counts
    if model.label_noise.weight:
        arrays["label_noise"] = np.array(model.label_noise)
    return State(settings, arrays)


def import_model(state: State) -> Model:
    """Nothing in `state` is trusted: kernels check no bounds."""
    settings, arrays = state
    arrays_by_prefix: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        prefix, _, name = key.partition(".")
        arrays_by_prefix.setdefault(prefix, {})[name] = array
    options, classes = Options.from_json(settings["options"]), settings["classes"]
    require_valid(all(type(label) in (str, int, float, bool) and label == label for label in classes), "classes")
    require_valid(0 < len(classes) <= MAX_CLASSES and classes == sort_labels(set(classes)), "classes")
    class_counts = validate_array(arrays["class_counts"], "class counts", np.float64, (len(classes),), 0, 1e300)
    features = [
        FEATURE_TYPES[type_name].import_state(State(own_settings, arrays_by_prefix.get(str(index), {})), len(classes))
        for index, (type_name, own_settings) in enumerate(settings["columns"])
    ]
    schema = Schema.from_json(settings["schema"])
    if schema.is_multilabel:
        model: Model = _import_multilabel_model(
            MultiLabelModel(schema, options, MultiLabelTarget(classes), class_counts, features),
            State(settings.get("calibration", {}), arrays_by_prefix.get("calibration", {})),
        )
    else:
        model = Model(schema, options, ClassTarget(classes), class_counts, features)
    _check_features(model)
    if options.is_stacked:  # which counts a row once for each value or term
        max_count = _MAX_INCREMENT * (model.total_weight or 1)
        count_arrays = (array for name, array in arrays.items() if name.endswith(".counts"))
        require_valid(all(array.max(initial=0) < max_count for array in count_arrays), "counts")
    model.compute_class_priors()
    if settings["blend"] is not None:
        view_count = sum(feature.view_count for feature in features)
        stacking_state = State(settings["blend"], arrays_by_prefix["blend"])
        model.stacking = stacking = StackingModel.import_state(stacking_state, view_count, len(classes))
        require_valid(np.abs([*stacking.weights, *stacking.offsets]).max() < _MAX_VIEW_WEIGHT, "stacking weights")
        max_derivative = max(np.abs(stacking.gradient).max(), np.abs(stacking.information).max())
        require_valid(max_derivative < _MAX_INCREMENT * (model.total_weight + 1), "stacking weights")
    if settings["estimate"] is not None:
        model.estimate = Estimate.import_settings(settings["estimate"])
    if settings["fingerprints"] is not None:
        fingerprint_state = State(settings["fingerprints"], arrays_by_prefix["fingerprints"])
        model.fingerprints = RowFingerprints.import_state(fingerprint_state, len(classes))
    if settings["sketch"] is not None:
        require_valid(model.fingerprints, "row fingerprints")
        sketch_state = State(settings["sketch"], arrays_by_prefix["sketch"])
        model.sketch = SimilaritySketch.import_state(sketch_state, len(schema.number_columns))
    if settings["records"] is not None:
        model.records = ScoreRecords.import_state(State(settings["records"], arrays_by_prefix["records"]), len(classes))
    if "label_noise" in arrays:
        noise_sums = validate_array(arrays["label_noise"], "estimates", np.float64, (3,), 0, 1e300)
        model.label_noise = LabelNoise(*noise_sums.tolist())
    if "recent" in arrays:
        recent_counts = validate_array(arrays["recent"], "class counts", np.float64, (len(classes),), 0, 1e100)
        model.update_buffer.recent_class_counts = recent_counts
    model.leaky_columns, model.compacted = settings["giveaways"], settings["compacted"]
    require_valid(all(name in model.schema.kinds for name in model.leaky_columns), "leaky columns")
    model.grouping = settings["grouping"]
    require_valid(type(model.compacted) is bool and isinstance(model.grouping, str | None), "settings")
    return model


def _import_multilabel_model(model: MultiLabelModel, calibration_state: State) -> MultiLabelModel:
    *label_features, last_feature = model.features
    require_valid(all(isinstance(feature, LabelFeature) for feature in label_features), "columns")
    require_valid(isinstance(last_feature, LabelPairFeature), "columns")
    if calibration_state.settings:
        size = sum(feature.view_count for feature in model.features) + EXTRA_WEIGHT_COUNT
        model.calibration = LabelCalibration.import_state(calibration_state, model.classes, size)
    return model


def _check_features(model: Model) -> None:
    """Every feature must fit the schema, and every column in use must have a feature."""
    for feature in model.features:
        feature.check_schema(model.schema, model.options.is_stacked)
    covered = {model.schema.get_source_column(name) for feature in model.features for name in feature.column_names}
    require_valid(covered and covered == set(model.schema.used_columns), "columns")
    keys = {(feature.key, feature.column_names) for feature in model.features}
    require_valid(len(keys) == len(model.features), "columns")
