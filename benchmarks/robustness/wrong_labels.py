"""How well `pusu.audit` ranks the 10% of training labels that were changed at random."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import pusu
from benchmarks.robustness.cases import Case, read_dataset


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name in ("ag_news_7600", "banking77", "trec", "waimai_10k", "thucnews_titles"):
        rows, rng = read_dataset(directory, name).train, np.random.default_rng(0)
        labels, classes = pd.factorize(rows["label"], sort=True)
        is_changed = rng.random(len(rows)) < 0.1
        labels = (labels + is_changed * rng.integers(1, len(classes), len(rows))) % len(classes)
        ranking = [item.row - 1 for item in pusu.audit(rows.assign(label=labels), top=None)]
        precision = average_precision_score(is_changed[ranking], -np.arange(len(ranking)))
        yield Case(
            f"{name}, audit", f"average precision {100 * precision:.1f}", f"chance {100 * is_changed.mean():.1f}"
        )
