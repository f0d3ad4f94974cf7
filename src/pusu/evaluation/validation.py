"""The evaluation of out-of-fold predictions."""

from numbers import Integral
from typing import NamedTuple

from pusu.data.dataset import Dataset
from pusu.errors import OptionError
from pusu.evaluation.evaluate import create_accumulator
from pusu.evaluation.metrics import Evaluation
from pusu.messages import Message, Parameter
from pusu.training.cross_validation import iterate_fold_predictions
from pusu.training.fit import FitResult
from pusu.training.groups import MAX_FOLDS
from pusu.training.partitions import create_partition
from pusu.training.settings import FitSettings


class Validation(NamedTuple):
    evaluation: Evaluation
    description: str  # of the folds


def check_fold_count(fold_count: object) -> None:
    if not isinstance(fold_count, Integral) or not 2 <= int(fold_count) <= MAX_FOLDS:
        raise OptionError(t"{Parameter('cv')} is {fold_count!r}.\nGive a number of folds from 2 to {MAX_FOLDS}.")


def cross_validate(
    fit: FitResult, dataset: Dataset, fold_count: int, settings: FitSettings, n_jobs: int | None
) -> Validation:
    model, partition = fit.model, create_partition(fit, fold_count, settings.time)
    accumulator = create_accumulator(model)
    for result in iterate_fold_predictions(fit, dataset, partition, fold_count, settings, n_jobs):
        accumulator.add_labelled_batch(*result)
    return Validation(accumulator.compute_evaluation(), Message(t"{fold_count} folds, {partition.description}"))
