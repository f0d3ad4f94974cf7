import numpy as np
import pandas as pd
import pytest

import pusu
from pusu.data import dataset

RNG = np.random.default_rng(0)
TRUE_LABELS = RNG.integers(0, 3, 600)
TEXTS = [" ".join(f"w{word}" for word in RNG.integers(0, 20, 8) + 15 * label) for label in TRUE_LABELS]
WRONG_ROWS = [17, 230, 411, 599]
ROWS = pd.DataFrame({"id": np.arange(600), "text": TEXTS, "x": RNG.normal(TRUE_LABELS), "label": TRUE_LABELS})
ROWS.loc[WRONG_ROWS, "label"] = (TRUE_LABELS[WRONG_ROWS] + 1) % 3


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_wrong_labels_rank_first_with_the_true_label_suggested(method):
    rows = ROWS.astype({"label": object})
    rows.loc[3, "label"] = None  # a skipped row still has a row number
    audit = pusu.audit(rows, top=4, keep=["ID"], method=method)
    expected = {(row + 1, row, ROWS["label"][row], TRUE_LABELS[row]) for row in WRONG_ROWS}
    assert {(item.row, item.kept["id"], item.label, item.suggested) for item in audit} == expected
    assert (audit.row_count, audit.confused_pairs) == (599, [])
    assert min(item.score for item in audit) > 0.9


def test_the_top_rows_are_a_prefix_of_the_full_ranking_across_tasks(monkeypatch):
    full = pusu.audit(ROWS, top=None)
    assert sorted(item.row for item in full) == list(range(1, 601))
    assert [item.score for item in full] == sorted((item.score for item in full), reverse=True)
    monkeypatch.setattr(dataset, "TASK_TEXT_BYTES", 2000)
    assert [item.row for item in pusu.audit(ROWS, top=10)] == [item.row for item in full[:10]]


def test_a_class_that_was_split_at_random_is_a_confused_pair():
    labels = np.where((TRUE_LABELS == 2) & (np.arange(600) % 2 == 0), 3, TRUE_LABELS)
    (pair,) = pusu.audit(ROWS.assign(label=labels)).confused_pairs
    assert pair[:3] == (2, 3, pytest.approx(0.5, abs=0.12))
