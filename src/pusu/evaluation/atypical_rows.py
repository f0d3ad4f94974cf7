"""The notice for a batch in which many rows are atypical."""

import math

from pusu.data.batch import FeatureBatch
from pusu.formatting import format_count, format_quantity
from pusu.messages import Message, Parameter
from pusu.model.model import Model
from pusu.model.typicality import ATYPICAL_LEVEL

_MIN_SHARE = 4 * ATYPICAL_LEVEL  # the threshold is estimated from a sample, so ordinary rows may exceed the level
_MIN_LOG_LIKELIHOOD_RATIO = 2.5


def describe_atypical_rows(model: Model, sample: FeatureBatch, row_count: int) -> Message | None:
    """From a uniform sample of `row_count` rows. None unless more are atypical than chance explains."""
    if (scorer := model.typicality_scorer) is None:
        return None
    typicalities = scorer.score_rows(sample, model.scorer.compute_probabilities(sample))
    count, expected = int((typicalities < scorer.atypical_threshold).sum()), ATYPICAL_LEVEL * sample.size
    if (
        count < _MIN_SHARE * sample.size
        or count * math.log(count / expected) - count + expected < _MIN_LOG_LIKELIHOOD_RATIO
    ):
        return None
    total = (
        format_count(count)
        if sample.size == row_count
        else t"about {format_count(round(count / sample.size * row_count))}"
    )
    rows = format_quantity(row_count, "row")
    subject = t"{total} of {rows} is" if total == "1" else t"{total} of {rows} are"
    return Message(
        t"{subject} unlike the training rows, "
        t"and may belong to no class. {Parameter('min_typicality', ATYPICAL_LEVEL)} leaves such rows undecided."
    )
