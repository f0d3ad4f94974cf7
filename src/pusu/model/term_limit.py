"""The limit on the terms of a model's text columns."""

from collections.abc import Iterator
from contextlib import contextmanager

from pusu.features.base import TermLimited
from pusu.model.model import Model


def list_limited_features(model: Model) -> list[TermLimited]:
    return [feature for feature in model.features if isinstance(feature, TermLimited)]


def enforce_term_limit(model: Model, share: float = 1.0) -> None:
    """Reduce each column that exceeds the limit to `share` of it. A margin keeps small updates from each doing so."""
    if max_terms := model.options.term_limit:
        for feature in list_limited_features(model):
            if feature.enforce_term_limit(max_terms, share):
                model.invalidate_cache()


@contextmanager
def freeze_joins(model: Model) -> Iterator[None]:
    """Within the block, adding counts does not bring back the joins that were dropped."""
    features = list_limited_features(model)
    for feature in features:
        feature.set_joins_frozen(True)
    try:
        yield
    finally:
        for feature in features:
            feature.set_joins_frozen(False)
