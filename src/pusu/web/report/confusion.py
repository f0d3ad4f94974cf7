"""Selects and orders the classes of the report's confusion matrices."""

from collections import Counter
from typing import Any, NamedTuple

from pusu.evaluation.metrics import ClassScore, Evaluation


class ConfusionTable(NamedTuple):
    rows: list[ClassScore]
    columns: list[ClassScore]
    counts: dict[tuple[Any, Any], float]  # (true label, predicted label) -> row count
    omitted_counts: dict[Any, float]  # true label -> its rows that are predicted as a class outside the table


def create_confusion_table(evaluation: Evaluation, max_classes: int) -> ConfusionTable:
    """Past `max_classes`, it has the most confused pairs of classes, with the members of each pair adjacent."""
    counts = {(cell.truth, cell.predicted): cell.rows for cell in evaluation.confusion}
    scores = {score.label: score for score in evaluation.classes}
    labels = list(scores) if len(scores) <= max_classes else _group_confused_labels(counts, list(scores), max_classes)
    selected, omitted_counts = set(labels), Counter[Any]()
    for (truth, predicted), count in counts.items():
        if truth in selected and predicted not in selected:
            omitted_counts.update({truth: count})
    rows = [scores[label] for label in labels]
    return ConfusionTable(rows, [score for score in rows if score.seen], counts, dict(omitted_counts))


def _group_confused_labels(counts: dict[tuple[Any, Any], float], labels: list[Any], limit: int) -> list[Any]:
    """Single-linkage clustering, in descending order of the rows confused in either direction."""
    pairs = sorted(
        (pair for pair in counts if pair[0] != pair[1]), key=lambda pair: -counts[pair] - counts.get(pair[::-1], 0)
    )
    clusters: dict[Any, list[Any]] = {}
    for first, second in pairs:
        if len(clusters) + (first not in clusters) + (second not in clusters) > limit:
            break
        cluster, other = clusters.setdefault(first, [first]), clusters.setdefault(second, [second])
        if cluster is not other:
            cluster += other
            clusters |= dict.fromkeys(other, cluster)
    return list(dict.fromkeys(label for cluster in clusters.values() for label in cluster)) or labels[:limit]
