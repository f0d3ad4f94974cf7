import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reader_support import read_rows
from sklearn.datasets import dump_svmlight_file

import pusu
from pusu.errors import DataError
from pusu.io.readers import svmlight
from pusu.io.readers.detection import open_files

pytestmark = pytest.mark.kernel


def predict_probabilities(cli, *arguments):
    return [list(line["probabilities"].values()) for line in cli("predict", *arguments, "--json").lines]


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("method", ["auto", "multinomial"])
def test_counts_give_the_model_of_their_matrix(cli, monkeypatch, zero_based, method):
    monkeypatch.setattr(svmlight, "BATCH_BYTES", 500)
    y = np.arange(120) % 3
    X = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.3 + np.tile(np.eye(3), 4)[y]))
    for name, rows in {"a.svm": slice(0, 70), "b.svm": slice(70, 120)}.items():
        dump_svmlight_file(X[rows], y[rows], name, zero_based=zero_based)
    pusu.train("*.svm", method=method).save("model.pusu")
    expected = pusu.NaiveBayes(method).fit(X, y)
    assert_allclose(predict_probabilities(cli, "model.pusu", "*.svm"), expected.predict_proba(X), atol=1e-5)

    # These rows have no entry in the first column, and one in a column that the model lacks.
    new_rows = scipy.sparse.csr_array([[0, 2, 1, *[0] * 9, 5], [0] * 13])
    dump_svmlight_file(new_rows, [0, 0], "new.txt", zero_based=zero_based)
    actual = predict_probabilities(cli, "model.pusu", "new.txt")
    assert_allclose(actual, expected.predict_proba(new_rows[:, :12]), atol=1e-5)


def test_signed_values_are_number_columns(write_file):
    values = ["-1.5", "+2e3", ".25", "1E-7", "123456789012345678901234", "0.1234567890123456789"]
    entries = " ".join(f"{index}:{value}" for index, value in enumerate(values, 1))
    name = write_file("a", f"# header\n+1 qid:3 {entries} # note\r\n\n-1 2:7")
    first, second = read_rows(open_files(name))
    assert (first.pop("label"), second.pop("label")) == ("1", "-1")
    assert list(first.values()) == pytest.approx(list(map(float, values)), rel=1e-15)
    assert list(second.values()) == [0, 7, 0, 0, 0, 0]


@pytest.mark.parametrize("entry", ["3", "3:", "3:1x", "x:1", "3:1e", "3:-", "99999999999999999999:1"])
def test_an_invalid_entry_is_located(write_file, entry):
    with pytest.raises(DataError, match="a line 201 has an entry that is not INDEX:VALUE"):
        open_files(write_file("a", "1 1:1\n" * 200 + f"0 {entry}"))


def test_a_column_of_times_is_not_svmlight(write_file):
    assert open_files(write_file("a.txt", "a 12:30\nb 09:15\na 10:00\n")).description.startswith("CSV")
