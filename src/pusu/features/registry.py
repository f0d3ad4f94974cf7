"""The feature classes, by their names in a model file."""

from pusu.features.base import Feature, PlanRequest
from pusu.features.discrete.category import CategoryFeature
from pusu.features.discrete.count_matrix import CountMatrixFeature
from pusu.features.discrete.stacked_count_matrix import StackedCountMatrixFeature
from pusu.features.discrete.stacked_text import StackedTextFeature
from pusu.features.discrete.text import TextFeature
from pusu.features.gaussian.feature import GaussianFeature
from pusu.features.multilabel.base import LabelFeature
from pusu.features.multilabel.planning import LABEL_FEATURE_CLASSES, PRESENCE_FEATURE_CLASSES
from pusu.features.poisson import PoissonFeature
from pusu.features.table.feature import TableFeature
from pusu.features.vector.feature import VectorFeature

_FEATURE_CLASSES: tuple[type[Feature], ...] = (  # in the order of a model's features
    TextFeature,
    StackedTextFeature,
    CountMatrixFeature,
    StackedCountMatrixFeature,
    TableFeature,
    CategoryFeature,
    GaussianFeature,
    PoissonFeature,
    VectorFeature,
)

FEATURE_TYPES = {
    feature_class.type_name: feature_class for feature_class in (*_FEATURE_CLASSES, *LABEL_FEATURE_CLASSES)
}
LabelFeature.inner_types = {each.type_name: each for each in (*_FEATURE_CLASSES, *PRESENCE_FEATURE_CLASSES)}


def plan_features(request: PlanRequest) -> list[Feature]:
    """The features of a new model, with no counts."""
    return [feature for feature_class in _FEATURE_CLASSES for feature in feature_class.plan_features(request)]
