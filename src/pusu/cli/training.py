"""The flags that `train` and `audit` share, and the fit that they describe."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option

from pusu.cli import options
from pusu.cli.help import register_help
from pusu.cli.options import TOKENIZERS, create_choice_option
from pusu.data.encoders.registry import COLUMN_KINDS, IGNORE_KIND
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
lazy from pusu.data.dataset import Dataset
lazy from pusu.estimators.api import check_template_options, fit_estimator, load
lazy from pusu.estimators.naive_bayes import NaiveBayes
lazy from pusu.io.datasets import open_dataset
lazy from pusu.model.model import Model, Progress
lazy from pusu.probability import posterior

METHODS = ("auto", "textbook", "multinomial", "bernoulli", "presence", "binary", "hybrid", "complement")
PRIORS = ("empirical", "laplace", "uniform")


type _Estimator = NaiveBayes  # evaluated lazily, unlike a dataclass's annotation


@dataclass
class TrainingRequest:
    estimator: _Estimator
    template: _Estimator | None
    target: list[str] | None
    weight: str | None
    like: str | None
    cluster: str | None
    settings: dict[str, Any]  # fields of `FitSettings`

    def open_dataset(self, paths: Sequence[str], read_options: ReadOptions) -> Dataset:
        schema = self.template.model_.schema if self.template else None
        return open_dataset(
            paths,
            target=self.target,
            weight=self.weight,
            options=read_options,
            schema=schema,
            kinds=self.estimator.kinds,
        )

    def fit_model(self, dataset: Dataset, progress: Progress, cv: int | None = None) -> Model:
        return fit_estimator(dataset, self.estimator, self.template, self.cluster, progress, cv, **self.settings).model_


def parse_training_flags(
    target: Annotated[
        list[str] | None,
        Option("--target", metavar="COL", help='The column to predict. Default: "label". Repeat it for 0/1 columns.'),
    ] = None,
    label_separator: Annotated[
        str | None,
        Option("--label-separator", metavar="TEXT", help='Between the labels of a cell, or "none". Default: detected.'),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        Option(
            "--kind",
            metavar="COL=KIND",
            help=register_help(t"Read a column as one of: {', '.join(COLUMN_KINDS)}. Repeatable."),
        ),
    ] = None,
    ignored_columns: Annotated[
        list[str] | None, Option("--ignore", metavar="COL", help="Leave a column out. Repeatable.")
    ] = None,
    selected_columns: Annotated[
        list[str] | None, Option("--select", metavar="COL", help="Use only the selected columns. Repeatable.")
    ] = None,
    weight: options.Weight = None,
    group: Annotated[
        str | None,
        Option(
            "--group", metavar="COL", help="Rows that share this are one case, such as a customer. Default: detected."
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option("--time", metavar="COL", help="Order the rows by this for forward accuracy. Default: a date column."),
    ] = None,
    method: Annotated[
        str | None,
        create_choice_option("--method", "NAME", METHODS, register_help(t"{', '.join(METHODS)}. Default: auto.")),
    ] = None,
    alpha: Annotated[
        float | None, Option("--alpha", metavar="A", help="Textbook smoothing: 1 (Laplace) by default, 0 for none.")
    ] = None,
    prior: Annotated[
        list[str] | None,
        create_choice_option(
            "--prior", "PRIOR", PRIORS, help="empirical (default), laplace, uniform, or LABEL=P,... for every class."
        ),
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        create_choice_option(
            "--class-weight", "WEIGHTS", ["balanced"], help="balanced, or LABEL=W to multiply a prior."
        ),
    ] = None,
    ddof: Annotated[
        int | None, Option("--ddof", metavar="D", help="Textbook variances divide by n - D. Default: 0.")
    ] = None,
    ngrams: Annotated[
        int | None, Option("--ngrams", metavar="N", help="Maximum n-gram length, 1 to 3. Default: 2 for auto, else 1.")
    ] = None,
    max_terms: Annotated[
        int | None,
        Option("--max-terms", metavar="N", help="Drop rare n-grams beyond N terms. Default: 2000000 for auto."),
    ] = None,
    tokenizer: Annotated[
        str | None,
        create_choice_option(
            "--tokenizer", "NAME", TOKENIZERS, register_help(t"{', '.join(TOKENIZERS)}. Default: unicode.")
        ),
    ] = None,
    stop_words: options.StopWords = None,
    dictionary: options.Dictionary = None,
    encoder: Annotated[
        str | None,
        Option(
            "--encoder", metavar="MODEL", help="Add a pretrained model's embeddings of the text: a name or directory."
        ),
    ] = None,
    like: Annotated[
        str | None, Option("--like", metavar="MODEL", help="Use this model's options and plan, so the two can merge.")
    ] = None,
    cluster: options.Cluster = None,
    n_jobs: options.Jobs = None,
) -> TrainingRequest:
    parameters = {
        "method": method,
        "alpha": alpha,
        "ddof": ddof,
        "ngrams": ngrams,
        "max_terms": max_terms,
        "tokenizer": tokenizer,
        "prior": _parse_prior(prior) if prior else None,
        "stop_words": stop_words,
        "dictionary": dictionary,
        "encoder": encoder,
        "class_weight": _parse_class_weight(class_weight),
        "kinds": _parse_kinds(kinds or [], ignored_columns or []) or None,
    }
    explicit_parameters = {name: value for name, value in parameters.items() if value is not None}
    estimator = NaiveBayes(n_jobs=n_jobs).set_params(**explicit_parameters)
    template = None if like is None else load(like)
    # The options are validated before any data is read.
    if template:
        check_template_options(explicit_parameters, template.model_)
    else:
        estimator.create_options()
    settings = {"group": group, "time": time, "label_separator": label_separator, "select": selected_columns or None}
    return TrainingRequest(estimator, template, target, weight, like, cluster, settings)


def expand_training_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `parse_training` parameter of `command`, if it has one, with those of `parse_training_flags`.

    The command gets that function with the flags applied, so that it can check its own arguments first.
    """
    parameters = list(inspect.signature(command).parameters.values())
    names = [parameter.name for parameter in parameters]
    if "parse_training" not in names:
        return command
    flags = inspect.signature(parse_training_flags).parameters

    @wraps(command)
    def run_with_training_flags(**arguments: Any) -> None:
        flag_values = {name: arguments.pop(name) for name in flags}
        command(**arguments, parse_training=lambda: parse_training_flags(**flag_values))

    position = names.index("parse_training")
    parameters[position : position + 1] = flags.values()
    run_with_training_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_with_training_flags


def _parse_kinds(assignments: list[str], ignored_columns: list[str]) -> dict[str, str]:
    pairs = []
    for assignment in assignments:
        name, separator, kind = assignment.rpartition("=")
        if not separator:
            raise OptionError(t'--kind cannot be "{assignment}".\nWrite COL=KIND, as in --kind zip=category.')
        pairs.append((name, kind.strip().lower()))
    return options.collect_pairs("--kind", [*pairs, *((name, IGNORE_KIND) for name in ignored_columns)])


def _parse_class_weight(values: list[str] | None) -> str | dict[str, float] | None:
    return "balanced" if values == ["balanced"] else options.parse_label_numbers("--class-weight", values)


def _parse_prior(values: list[str]) -> str | dict[str, float]:
    if len(values) == 1 and not {"=", "＝"} & set(values[0]):
        return values[0]
    probabilities = options.parse_probabilities("--prior", values)
    return posterior(probabilities, dict.fromkeys(probabilities, 1)).prior
