"""The features of a new model of label sets."""

from dataclasses import replace

from pusu.errors import OptionError
from pusu.features.base import Feature, PlanRequest
from pusu.features.discrete.text import TextFeature
from pusu.features.multilabel.binary_relevance import BinaryRelevanceFeature, BinaryRelevanceTextFeature
from pusu.features.multilabel.label_pairs import LabelPairFeature
from pusu.features.multilabel.lift import LabelLiftFeature
from pusu.features.multilabel.stems import StemFeature
from pusu.features.multilabel.terms import (
    LabelTermFeature,
    LabelTextFeature,
    PresenceMatrixFeature,
    PresenceTextFeature,
)
from pusu.messages import Parameter

LABEL_FEATURE_CLASSES: tuple[type[Feature], ...] = (
    LabelTextFeature,
    LabelTermFeature,
    LabelLiftFeature,
    BinaryRelevanceTextFeature,
    BinaryRelevanceFeature,
    LabelPairFeature,
)
PRESENCE_FEATURE_CLASSES: tuple[type[Feature], ...] = (PresenceTextFeature, StemFeature, PresenceMatrixFeature)


def adapt_features(request: PlanRequest, features: list[Feature]) -> list[Feature]:
    """From the single-label features of `request`. Under `auto`, those of terms are replaced."""
    if not request.stacked:
        if request.schema.vector_widths:  # the outer products are pooled, so those without a label cannot be derived
            raise OptionError(
                t"A vector column with several labels a row needs the method auto.\nLeave out {Parameter('method')}."
            )
        adapted: list[Feature] = [
            (BinaryRelevanceTextFeature if isinstance(feature, TextFeature) else BinaryRelevanceFeature)(feature)
            for feature in features
        ]
        return [*adapted, LabelPairFeature()]
    request = replace(request, event_model="presence")
    adapted = [LabelTextFeature(inner) for inner in PresenceTextFeature.plan_features(request)]
    adapted += [LabelTextFeature(inner) for inner in StemFeature.plan_features(request)]
    adapted += [LabelTermFeature(inner) for inner in PresenceMatrixFeature.plan_features(request)]
    adapted += [LabelLiftFeature(feature) for feature in features if not feature.reads_terms]
    return [*adapted, LabelPairFeature()]
