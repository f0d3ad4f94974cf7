"""pusu evaluate."""

from string.templatelib import Template

from pusu.cli import options
from pusu.cli.inputs import print_dataset_notices, print_drift_warning
from pusu.cli.stderr import print_notice, show_progress
from pusu.cli.stdout import Span, get_terminal_width, measure_column, print_json, print_line, print_table
from pusu.cli.summary import format_baseline_row
from pusu.data.source import ReadOptions
from pusu.formatting import format_count, format_names, format_percent, format_quantity, quote_value
from pusu.messages import Message
lazy from pusu.evaluation.evaluate import evaluate_model
lazy from pusu.evaluation.metrics import Evaluation
lazy from pusu.evaluation.multilabel import MultiLabelEvaluation
lazy from pusu.inspection.similar_values import SimilarValueObserver
lazy from pusu.io.datasets import open_dataset
lazy from pusu.model.policy import create_policy
lazy from pusu.model.serialization import load_model

_MAX_CLASSES = 30
_LOWEST_F1_COUNT = 15
_MAX_CONFUSION_PAIRS = 10


def run_evaluate(
    model_path: options.ModelPath,
    data: options.DataPaths,
    target: options.Target = None,
    weight: options.Weight = None,
    positive: options.Positive = None,
    cost: options.Cost = None,
    min_precision: options.MinPrecision = None,
    n_jobs: options.Jobs = None,
    as_json: options.Json = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Score a model on labelled rows that it was not trained on.

    \b
      pusu evaluate model.pusu checked.csv
    """
    model = load_model(model_path)
    policy = create_policy(model, options.parse_label_numbers("--cost", cost), min_precision=min_precision)
    observer = SimilarValueObserver(model)
    with show_progress(t"Evaluating") as progress:
        dataset = open_dataset(
            data, target=target, weight=weight, options=read_options, schema=model.schema, default_split="test"
        )
        evaluation = evaluate_model(
            model, dataset, positive=positive, policy=policy, n_jobs=n_jobs, progress=progress, observer=observer
        )

    print_dataset_notices(dataset, observer.notices)
    if as_json:
        print_json(evaluation.to_json() | {"blank_labels": dataset.missing_label_count})
    else:
        assert dataset.source is not None
        row_count = format_quantity(evaluation.rows, "row")
        if evaluation.unseen:
            unseen_count = format_quantity(evaluation.unseen.rows, "row")
            print_line(t"{model_path:bold} on {unseen_count} that it has not learned")
            print_line()
            print_metrics(evaluation.unseen)
            print_line()
        print_line(t"{model_path:bold} on {row_count} of {dataset.source.name:bold}")
        print_evaluation(evaluation)
        if evaluation.is_positive_rare or (positive is not None and evaluation.lift):
            print_line()
            _print_lift(evaluation)
    if threshold := policy.precision_threshold:
        print_notice(threshold.format_notice(), "note" if threshold.is_reachable else "warning")
    print_drift_warning(evaluation.drift)
    if evaluation.has_training_overlap:
        print_notice(
            t"the model has learned {evaluation.training_rows:,} of these rows, so its scores on them are too high.\n"
            t"Evaluate on rows that the model has not seen, or go by the estimate that pusu inspect shows.",
            "warning",
        )
    if unseen := [score for score in evaluation.classes if not score.seen]:
        print_notice(
            t"training never saw {format_names([score.label for score in unseen], 5)}, so that counts as wrong "
            t"in {format_quantity(sum(score.support for score in unseen), 'row')}.\n"
            t"The model's classes are {format_names(model.classes, 5)}.",
            "warning",
        )


def _print_multilabel_metrics(evaluation: MultiLabelEvaluation) -> None:
    precision, recall = map(format_percent, (evaluation.micro_precision, evaluation.micro_recall))
    fractions = [
        (t"micro F1", evaluation.micro_f1, t"precision {precision}, recall {recall}"),
        (t"macro F1", evaluation.macro_f1, t"every label counts equally"),
        (t"precision at 1", evaluation.precision_at_1, t"the most probable label is right"),
        (t"recall at 5", evaluation.recall_at_5, t"true labels among the 5 most probable"),
        (t"exact match", evaluation.accuracy, _format_interval(evaluation.accuracy_interval)),
        (t"calibration error", evaluation.ece, t"of the probabilities from 0.1 up"),
    ]
    rows: list[list[Span]] = [
        [(name, "bold" * (index == 0)), (format_percent(value), "bold" * (index == 0)), (note, "dim")]
        for index, (name, value, note) in enumerate(fractions)
    ]
    if evaluation.mean_cost is not None:
        rows.append([t"cost", f"{evaluation.mean_cost:.3g}", (t"of the missed and wrong labels, per row", "dim")])
    print_table(["", "", ""], rows + _format_ranking_rows(evaluation), "<><")


def print_evaluation(evaluation: Evaluation) -> None:
    for print_section in (print_metrics, print_class_scores, *[print_confusion] * bool(evaluation.confusion)):
        print_line()
        print_section(evaluation)


def print_metrics(evaluation: Evaluation) -> None:
    if isinstance(evaluation, MultiLabelEvaluation):
        return _print_multilabel_metrics(evaluation)
    rows: list[list[Span]] = [
        [t"accuracy", format_percent(evaluation.accuracy), (_format_interval(evaluation.accuracy_interval), "dim")],
        format_baseline_row(evaluation.baseline, evaluation.baseline_label),
        [t"macro F1", format_percent(evaluation.macro_f1), (t"every class counts equally", "dim")],
        [t"log loss", f"{evaluation.log_loss:.3f}", (t"lower is better", "dim")],
        [t"calibration error", format_percent(evaluation.ece), (t"the gap between confidence and accuracy", "dim")],
    ]
    ranking_rows = _format_ranking_rows(evaluation)
    rows = ranking_rows + rows if evaluation.is_positive_rare else rows + ranking_rows
    rows[0][:2] = [(cell, "bold") for cell in rows[0][:2] if not isinstance(cell, tuple)]
    if evaluation.mean_cost is not None:
        rows.append([t"cost", f"{evaluation.mean_cost:.3g}", (t"of the missed labels, per row", "dim")])
    if (threshold := evaluation.precision_threshold) and threshold.accuracy is not None:
        note = t"of the {format_percent(threshold.coverage)} of rows that reach confidence {threshold.confidence:.4g}"
        rows.append([t"precision", format_percent(threshold.accuracy), (note, "dim")])
    print_table(["", "", ""], rows, "<><")


def _format_interval(interval: tuple[float, float]) -> Template:
    lower, upper = map(format_percent, interval)
    return t"95% interval {lower} to {upper}"


def _format_ranking_rows(evaluation: Evaluation) -> list[list[Span]]:
    subject = t"mean of the classes" if evaluation.positive is None else t"for {quote_value(evaluation.positive)}"
    return [
        [name, format_percent(value), (t"{_format_interval(interval)}, {subject}", "dim")]
        for name, value, interval in (
            (t"average precision", evaluation.average_precision, evaluation.average_precision_interval),
            ("ROC AUC", evaluation.roc_auc, evaluation.roc_auc_interval),
        )
        if value is not None and interval is not None
    ]


def _print_lift(evaluation: Evaluation) -> None:
    rows = [
        [str(row.decile), format_percent(row.positive_rate), f"{row.lift:.2f}", format_percent(row.cumulative_recall)]
        for row in evaluation.lift
    ]
    print_table([t"decile", t"rate of {quote_value(evaluation.positive)}", t"lift", t"cumulative recall"], rows, "<>>>")


def print_class_scores(evaluation: Evaluation) -> None:
    scores = evaluation.classes
    if len(scores) > _MAX_CLASSES:
        print_line((t"The {_LOWEST_F1_COUNT} weakest of {len(scores):,} classes; --json gives them all.", "dim"))
        scores = sorted(scores, key=lambda score: (score.f1, -score.support))[:_LOWEST_F1_COUNT]
    rows = [
        [str(score.label), *map(format_percent, (score.precision, score.recall, score.f1)), format_count(score.support)]
        for score in scores
    ]
    print_table([t"class", t"precision", t"recall", "F1", t"rows"], rows, "<>>>>")


def print_confusion(evaluation: Evaluation) -> None:
    """The confusion matrix, or its largest off-diagonal cells if it does not fit."""
    if len(evaluation.classes) <= _MAX_CLASSES and (matrix := _layout_confusion_matrix(evaluation)):
        headers, rows = matrix
        print_table(headers, rows, "<" + ">" * (len(headers) - 1))
    elif errors := [cell for cell in evaluation.confusion if cell.truth != cell.predicted]:
        print_line((t"The commonest mistakes; --json gives the whole confusion matrix.", "dim"))
        largest = sorted(errors, key=lambda cell: -cell.rows)[:_MAX_CONFUSION_PAIRS]
        pairs = [[str(cell.truth), str(cell.predicted), format_count(cell.rows)] for cell in largest]
        print_table([t"true", t"predicted", t"rows"], pairs, "<<>")
    else:
        print_line(t"No mistakes.")


def _layout_confusion_matrix(evaluation: Evaluation) -> tuple[list[str], list[list[Span]]] | None:
    """Headers and rows that fit the terminal, with numbered headers if labels are too wide. None if neither fits."""
    labels = [score.label for score in evaluation.classes]
    model_labels = [score.label for score in evaluation.classes if score.seen]
    counts = {(cell.truth, cell.predicted): format_count(cell.rows) for cell in evaluation.confusion}

    def format_cell(pair: tuple[object, object]) -> Span:
        return counts.get(pair, "."), "bold" if pair[0] == pair[1] else "" if pair in counts else "dim"

    names, numbers = list(map(str, labels)), [str(index + 1) for index in range(len(labels))]
    numbered_names = [f"{number:>{len(numbers[-1])}} {name}" for number, name in zip(numbers, names, strict=True)]
    for row_headers, column_headers in ((names, names), (numbered_names, numbers)):
        headers = [Message("true \\ predicted"), *column_headers[: len(model_labels)]]
        rows: list[list[Span]] = [
            [header, *(format_cell((label, predicted)) for predicted in model_labels)]
            for header, label in zip(row_headers, labels, strict=True)
        ]
        if sum(map(measure_column, zip(headers, *rows, strict=True))) + 2 * len(model_labels) <= get_terminal_width():
            return headers, rows
    return None
