import random

import numpy as np
import pandas as pd
import pytest
import reference
from scipy.special import softmax

from benchmarks.fit_text_weights import DEFAULT_WEIGHTS, Problem, collect_problems, fit_weights, iterate_samples, main


@pytest.fixture
def directory(tmp_path):
    for class_count in (2, 4):
        rng, labels = random.Random(class_count), [i % class_count for i in range(300)]
        texts = [reference.generate_text(rng, label, 12) for label in labels]
        rows = {"text": [*texts, "test row"], "label": [*labels, 0], "split": ["train"] * 300 + ["test"]}
        pd.DataFrame(rows).to_parquet(tmp_path / f"{class_count}.parquet")
    return tmp_path


def test_the_weights_that_generated_the_labels_are_recovered():
    rng, expected, problems = np.random.default_rng(0), np.array([1.5, -0.5, 0]), []
    for priors in ([0.2, 0.8], [0.1, 0.3, 0.6]):
        views = rng.normal(size=(3, 4000, len(priors)))
        probabilities = softmax(np.log(priors) + np.tensordot(expected, views, 1), axis=1)
        problems.append(Problem(views, rng.multinomial(1, probabilities).argmax(1), np.log(priors)))
    reference.assert_close(fit_weights(problems), expected, 0.08)


def test_samples_contain_only_distinct_training_rows(directory):
    samples = list(iterate_samples(directory, [50, 1000, 2000], 0))
    assert [len(rows) == 50 for rows, _ in samples] == [True, False, True, False]
    assert all(rows["text"].is_unique and "test row" not in set(rows["text"]) for rows in map(pd.concat, samples))


def test_the_views_are_of_rows_outside_the_sample(directory):
    (rows, held_out), problem = next(iterate_samples(directory, [40], 0)), collect_problems(directory, [40])["text"][0]
    reference_model = reference.StackedTextModel(rows["text"].tolist(), rows["label"].tolist(), 2)
    reference.assert_close(problem.views, np.stack(list(map(reference_model.compute_views, held_out["text"])), 1), 1e-5)


def test_the_fitted_weights_are_printed_beside_the_defaults(directory, capsys):
    main([str(directory), "--sizes", "100", "200"])
    for table, defaults in zip(capsys.readouterr().out.strip().split("\n\n"), DEFAULT_WEIGHTS.values(), strict=True):
        *weights, losses, _ = (line.strip("| ").split("|")[1:] for line in table.splitlines()[2:])
        assert [float(current) for current, _ in weights] == defaults.tolist()
        assert float(losses[1]) < float(losses[0])


def test_a_directory_without_datasets_is_an_error(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "contains no .parquet file" in capsys.readouterr().err
