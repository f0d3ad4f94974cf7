import numpy as np
import pandas as pd
import pytest

import pusu
from pusu.errors import DataError, OptionError
from pusu.training import fit


def create_rows(row_count, flipped_from):
    """Shuffled rows whose label follows x, and is reversed from the fraction `flipped_from` of the period on."""
    rng = np.random.default_rng(0)
    x, progress = rng.normal(size=row_count), rng.permutation(row_count) / row_count
    opened = pd.Timestamp("2015-01-01") + pd.to_timedelta((progress * 3650).astype(int), "D")
    return pd.DataFrame({"x": x, "opened": opened, "label": (x > 0) != (progress >= flipped_from)})


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d", "%d/%m/%Y", "%Y-%m", "%b %d, %Y 10:00"])
def test_drifting_labels_lower_the_forward_accuracy(date_format):
    rows = create_rows(1500, 0.8)
    if date_format:
        rows["opened"] = rows["opened"].dt.strftime(date_format)
    estimate = pusu.train(rows).estimate_
    assert estimate.forward_accuracy < 0.1 < 0.7 < estimate.accuracy
    assert estimate.is_forward_lower


def test_stable_labels_have_an_equal_forward_accuracy():
    estimate = pusu.train(create_rows(1500, 1)).estimate_
    assert estimate.forward_accuracy == pytest.approx(estimate.accuracy, abs=0.02)
    assert not estimate.is_forward_lower


def test_forward_accuracy_is_that_of_a_model_of_the_earliest_four_fifths():
    rows = create_rows(1000, 0.9).sort_values("opened")
    early_model = pusu.train(rows[:800], method="textbook")
    model = pusu.train(rows, method="textbook")
    assert model.estimate_.forward_accuracy == pytest.approx(early_model.score(rows[800:], rows["label"][800:]))
    assert model.model_.total_weight == 1000


def test_rows_outside_the_sample_are_subtracted_too(monkeypatch):
    monkeypatch.setattr(fit, "SAMPLE_ROWS", 500)
    rows = create_rows(5000, 1)
    rows.loc[rows["opened"] >= rows["opened"].quantile(0.81), ["x", "label"]] = [100, True]
    rows["label"] = np.where(rows["x"] == 100, "new", rows["label"])
    assert pusu.train(rows).estimate_.forward_accuracy < 0.15


@pytest.mark.parametrize("convert", [lambda dates: dates.dt.year, lambda dates: dates.dt.strftime("%Y%m").astype(int)])
def test_time_names_a_column_that_is_not_a_date(convert):
    rows = create_rows(1500, 0.8)
    rows["opened"] = convert(rows["opened"])
    assert pusu.train(rows).estimate_.forward_accuracy is None
    assert pusu.train(rows, time="Opened", kinds={"opened": "ignore"}).estimate_.forward_accuracy < 0.1


def test_the_latest_date_column_is_used_and_never_a_birth_date():
    rows = create_rows(1500, 0.8)
    other_dates = rows["opened"].to_numpy()[::-1] - np.timedelta64(4000, "D")
    assert pusu.train(rows.assign(joined=other_dates)).estimate_.forward_accuracy < 0.1
    assert pusu.train(rows.rename(columns={"opened": "birth_date"})).estimate_.forward_accuracy is None


@pytest.mark.parametrize(
    ("time", "error", "message"),
    [
        ("opend", DataError, 'Did you mean "opened"'),
        ("label", OptionError, "the target or the weight"),
        ("constant", DataError, "does not divide the rows"),
        ("word", DataError, 'row 1 .* "word" holds dates, but this cell is "soon"'),
    ],
)
def test_an_unusable_time_column_is_rejected(time, error, message):
    with pytest.raises(error, match=message):
        pusu.train(create_rows(100, 1).assign(constant=1, word="soon"), time=time)
