"""The two tables of each README, from the stored results."""

from collections.abc import Iterator
from statistics import fmean, median

from benchmarks.results import Record, format_number, format_table

README_NAMES = ("README.md", "README.zh.md")
"""Each pair of strings in this module has one string for each README."""

_ACCURACY_HEADER = [
    ("", ""),
    ("text", "文本"),
    ("tables", "表格"),
    ("calibration error: text, tables", "校准误差：文本，表格"),
]
_MODEL_TITLES = {
    "auto": ("**pusu**", "**pusu**"),
    "linear_svm": ("linear SVM on TF-IDF", "TF-IDF 加线性 SVM"),
    "fasttext": ("fastText", "fastText"),
    "boosting": ("scikit-learn's gradient boosting", "scikit-learn 的梯度提升树"),
    "sklearn_nb": ("scikit-learn's Naive Bayes", "scikit-learn 的朴素贝叶斯"),
}
_SPEED_HEADER = [("job", "任务"), ("pusu", "pusu"), ("scikit-learn", "scikit-learn"), ("ratio", "倍数")]
_JOB_TITLES = {
    "words": ("fit and predict 100 MB, words (`textbook`)", "训练并预测 100 MB，只用单词（`textbook`）"),
    "auto-pairs": ("the same, words and pairs (the default)", "同上，单词和词对（默认）"),
    "auto-chinese": ("the same, Chinese (the default)", "同上，中文（默认）"),
    "train-auto": ("`pusu train` on a 100 MB CSV (the default)", "用 100 MB 的 CSV 运行 `pusu train`（默认）"),
}


def iterate_sections(
    readme_index: int, scores: dict[str, Record], timings: dict[str, Record], published_rows: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """The name and content of each section that has results, for `README_NAMES[readme_index]`.

    A job that has no result keeps its row of `published_rows`, the README's speed table by title.
    """
    accuracy_rows = [[titles[readme_index], *_summarize_scores(scores, name)] for name, titles in _MODEL_TITLES.items()]
    if all(any(row[1:]) for row in accuracy_rows):
        yield "accuracy", format_table([titles[readme_index] for titles in _ACCURACY_HEADER], accuracy_rows)
    speed_rows = [
        [titles[readme_index], *_summarize_timing(timings[name])]
        if "peer" in timings.get(name, {})
        else published_rows.get(titles[readme_index])
        for name, titles in _JOB_TITLES.items()
    ]
    if speed_rows := list(filter(None, speed_rows)):
        yield "speed", format_table([titles[readme_index] for titles in _SPEED_HEADER], speed_rows)


def _summarize_scores(scores: dict[str, Record], model: str) -> list[str]:
    """The mean accuracy on text, the mean on tables, and both calibration errors."""

    def format_mean(group: str, metric: str) -> str:
        records = [r for r in scores.values() if (r["mode"], r["group"], r["model"]) == ("full", group, model)]
        is_complete = records and all(metric in record for record in records)
        return f"{fmean(record[metric] for record in records):.1%}" if is_complete else ""

    errors = ", ".join(filter(None, (format_mean(group, "ece") for group in ("text", "table"))))
    return [format_mean("text", "accuracy"), format_mean("table", "accuracy"), errors]


def _summarize_timing(record: Record) -> list[str]:
    seconds, peer_seconds = (median(run["seconds"] for run in record[role]["runs"]) for role in ("pusu", "peer"))
    return [f"{format_number(seconds)} s", f"{format_number(peer_seconds)} s", f"{peer_seconds / seconds:.2g}×"]
