import math
from fractions import Fraction

import numpy as np
import pytest

import pusu

QUERY = "Chinese，Chinese，Chinese，Tokyo，Japan"
MELON = {"色泽": "黑", "敲声": "响", "纹理": "模糊"}


def get_joints(steps):
    return {derivation.label: derivation.joint.exact for derivation in steps.classes}


def test_melon_probabilities_are_exact_fractions(examples):
    steps = pusu.train(examples / "melons.csv", target="好瓜", method="textbook", alpha=0).steps(MELON)
    assert get_joints(steps) == {"是": Fraction(2, 27), "否": Fraction(1, 54)}
    assert (steps.evidence.exact, steps.classes[0].posterior.exact) == (Fraction(5, 54), Fraction(4, 5))
    assert "P(是, x) = 1/2 × 2/3 × 2/3 × 1/3 = 2/27" in str(steps)


def test_a_zero_factor_is_marked_and_smoothing_removes_it(examples, tmp_path):
    path = tmp_path / "melons.csv"
    path.write_text((examples / "melons.csv").read_text("utf-8").replace("3,黑,响,模糊", "3,黑,响,清晰"), "utf-8")
    zero = pusu.train(path, target="好瓜", method="textbook", alpha=0).steps(MELON)
    assert get_joints(zero) == {"是": 0, "否": Fraction(1, 54)}
    assert "P(纹理 = 模糊 | 是) = 0/3 = 0   ← a zero factor" in str(zero)
    assert "Smoothing mends" in zero.notes[0]
    smoothed = pusu.train(path, target="好瓜", method="textbook", prior="laplace").steps(MELON)
    assert get_joints(smoothed) == {"是": Fraction(3, 100), "否": Fraction(2, 75)}
    assert (smoothed.classes[0].posterior.exact, smoothed.notes) == (Fraction(9, 17), [])


@pytest.mark.parametrize(
    ("method", "c", "j"),
    [
        ("multinomial", "81/268912", "8/59049"),
        ("hybrid", "9/5488", "2/729"),
        ("binary", "1/576", "2/729"),
        ("presence", "3/125", "2/27"),
        ("bernoulli", "81/15625", "16/729"),
    ],
)
def test_four_document_joint_probabilities_are_exact_fractions(examples, method, c, j):
    steps = pusu.train(examples / "four_documents.csv", method=method).steps(QUERY)
    assert get_joints(steps) == {"C": Fraction(c), "J": Fraction(j)}


def test_a_number_shows_its_mean_and_variance():
    model = pusu.NaiveBayes("textbook", ddof=1, kinds={"x": "number"}).fit({"x": [1, 2, 3, 7, 11]}, list("aaabb"))
    factor = model.steps({"x": 3}).classes[0].factors[1]
    assert (factor.name, factor.formula) == ("p(x = 3 | a)", "N(mean 2, variance 1)")
    assert math.exp(factor.value.log) == pytest.approx(math.exp(-0.5) / math.sqrt(2 * math.pi))


@pytest.mark.parametrize("method", ["multinomial", "bernoulli", "presence", "binary", "hybrid", "complement"])
@pytest.mark.parametrize(("alpha", "prior"), [(0, "empirical"), (0.3, "laplace"), (1, "uniform")])
@pytest.mark.parametrize(("classes", "words"), [(2, 8), (7, 60)])
def test_derived_posteriors_equal_predict_proba(method, alpha, prior, classes, words):
    rng = np.random.default_rng(classes)
    rows = [
        {"t": " ".join(f"w{w}" for w in rng.integers(words, size=n % 6)), "c": f"c{rng.integers(5)}", "x": rng.normal()}
        for n in range(90)
    ]
    model = pusu.NaiveBayes(method, alpha, prior, kinds={"t": "text"})
    model.fit(rows[:80], np.arange(80) % classes, rng.choice([0.5, 1, 2], 80))
    for row, expected in zip(rows[80:], model.predict_proba(rows[80:]), strict=True):
        steps = model.steps(row)
        assert len(steps.classes) + steps.omitted_count == classes
        for derivation in steps.classes:
            assert math.exp(derivation.posterior.log) == pytest.approx(expected[derivation.label], abs=1e-9)


def test_steps_under_auto_raises_an_error_that_suggests_textbook(examples):
    with pytest.raises(pusu.PusuError, match="textbook"):
        pusu.train(examples / "four_documents.csv").steps(QUERY)
