"""pusu.train, pusu.audit, pusu.load and pusu.merge."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from typing import Any

from pusu.data.dataset import Dataset
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.estimators.base import Classifier
from pusu.estimators.naive_bayes import NaiveBayes
from pusu.messages import Message, Parameter
from pusu.model.merging import merge_models
from pusu.model.model import Model, Progress
from pusu.model.options import check_top
from pusu.model.serialization import load_model
from pusu.text.lexicon import read_dictionary, read_stop_words
from pusu.training.counting import LocalBackend
from pusu.training.pipeline import run_pipeline
from pusu.training.refit import refit_on_synthetic_rows
from pusu.training.settings import FitSettings
lazy from pusu.cluster import open_cluster_backend
lazy from pusu.evaluation.audit import Audit, audit_labels
lazy from pusu.evaluation.validation import check_fold_count, cross_validate
lazy from pusu.io.datasets import open_dataset


def train(
    data: Any,
    target: str | Sequence[str] | None = None,
    *,
    label_separator: str | None = None,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    cv: int | None = None,
    select: Sequence[str] | None = None,
    like: NaiveBayes | str | os.PathLike[str] | None = None,
    cluster: Any = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    missing: str | Sequence[str] | None = None,
    sheet: str | None = None,
    split: str | None = None,
    header: bool | None = None,
    **options: Any,
) -> NaiveBayes:
    """Fit a model to a path, glob, directory, list of paths, or a table that has the `target` column.

    A list of targets names a 0/1 column for each label. `label_separator` splits a cell into several labels.
    `weight` names a column of row weights, `group` one that identifies related rows, and `time` one that orders the
    rows for `estimate_.forward_accuracy`. `cv` is the number of folds for `validation_`. `select` names the only
    columns to use.
    `like` supplies its options and plan, so that the two models can be merged. `cluster` is a Dask scheduler's
    address, a client, or "local". Other options are those of NaiveBayes.
    """
    arguments = {name: value for name, value in locals().items() if name != "options"}
    return _open_and_fit(**arguments, **options)[0]


def audit(
    data: Any,
    target: str | Sequence[str] | None = None,
    top: int | None = 100,
    *,
    keep: Sequence[str] = (),
    **arguments: Any,
) -> Audit:
    """The `top` rows whose label is most probably wrong, or every row if it is None.

    Each has .row (from 1), .label, .suggested, .score, and in .kept its cells of the `keep` columns.
    `arguments` are those of `train`.
    """
    check_top(0 if top is None else top)
    estimator, dataset = _open_and_fit(data, target, **arguments)
    return audit_labels(
        estimator.model_, dataset, top, [keep] if isinstance(keep, str) else keep, estimator.n_jobs, None
    )


def _open_and_fit(
    data: Any,
    target: str | Sequence[str] | None,
    *,
    weight: str | None = None,
    like: Any = None,
    cluster: Any = None,
    **options: Any,
) -> tuple[NaiveBayes, Dataset]:
    read_options = ReadOptions(
        **{each.name: options.pop(each.name) for each in fields(ReadOptions) if each.name in options}
    )
    settings = {name: options.pop(name, None) for name in ("group", "time", "cv", "select", "label_separator")}
    estimator = NaiveBayes().set_params(**options)
    template = load(like) if isinstance(like, str | os.PathLike) else like
    if template is not None:
        if not isinstance(template, Classifier):
            raise OptionError(t"like cannot be of type {type(like).__name__}.\nGive a fitted model, or its path.")
        check_template_options(options, template._get_model())
    schema = template._get_model().schema if template else None
    dataset = open_dataset(
        data, target=target, weight=weight, options=read_options, schema=schema, kinds=estimator.kinds
    )
    return fit_estimator(dataset, estimator, template, cluster, **settings), dataset


def check_template_options(requested: Mapping[str, Any], template_model: Model) -> None:
    """The `requested` options may repeat those of `template_model`, but not contradict them."""
    parameters, kinds = template_model.options.get_parameters(), requested.get("kinds") or {}
    if not isinstance(kinds, Mapping):
        raise OptionError("kinds come from the model to train like.\nLeave them out.")
    readers = {"stop_words": read_stop_words, "dictionary": read_dictionary}
    for name, read_entries in readers.items():
        if requested.get(name) is not None and read_entries(requested[name]) != parameters[name]:
            raise OptionError(t"{Parameter(name)} differs from that of the model to train like.\nLeave it out.")
        del parameters[name]
    checks = [(name, value, parameters[name]) for name, value in requested.items() if name in parameters]
    if mismatch := template_model.schema.find_kind_mismatch(kinds):
        column, kind = mismatch
        checks.append((Message(t'the kind of "{column}"'), kinds[column], kind))
    for name, value, expected in checks:
        if value is not None and value != expected:
            raise OptionError(
                t"{name} cannot be {value!r}: it is {expected!r} in the model to train like.\nLeave it out."
            )


def fit_estimator(
    dataset: Dataset,
    estimator: NaiveBayes,
    like: Classifier | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    cv: int | None = None,
    **settings: Any,
) -> NaiveBayes:
    """Fit `estimator` to a dataset that is already open. `settings` are fields of `FitSettings`."""
    template_model, n_jobs = like._get_model() if like else None, estimator.n_jobs
    if template_model:
        defaults = NaiveBayes().get_params()
        requested = {name: value for name, value in estimator.get_params().items() if value != defaults[name]}
        check_template_options(requested, template_model)
        estimator = NaiveBayes.from_model(template_model, n_jobs)
        if stream := template_model.update_buffer.stream:
            stream.is_plan_fixed = True
    if cv is not None:
        check_fold_count(cv)
    options, fit_settings = estimator.create_options(), FitSettings(estimator.kinds, template_model, **settings)
    with (
        nullcontext(LocalBackend(dataset, n_jobs, progress))
        if cluster is None
        else open_cluster_backend(dataset, cluster, n_jobs, progress)
    ) as backend:
        fit = run_pipeline(backend, options, fit_settings)
        estimator.model_ = fit.model
        if cv is not None:
            validate = partial(cross_validate, fit, dataset, int(cv), fit_settings, n_jobs)
            fit.model.validation = backend.run_with_formats(validate)
    return estimator


def load(path: str | os.PathLike[str], n_jobs: int | None = None) -> NaiveBayes:
    """Read a saved model. The file is validated, and nothing in it is executed."""
    return NaiveBayes.from_model(load_model(path), n_jobs)


def merge(models: Iterable[Classifier]) -> Any:
    """A new model with the counts of all `models`."""
    models = list(models) if isinstance(models, Iterable) else []
    if not models or not all(isinstance(model, Classifier) for model in models):
        raise OptionError("merge takes a list of fitted models, as in merge([a, b]).\nRead saved ones with pusu.load.")
    merged = merge_models([model._get_model() for model in models])
    refit_on_synthetic_rows(merged)
    return models[0]._copy_with_model(merged)
