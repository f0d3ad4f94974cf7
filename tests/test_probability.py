import json
from fractions import Fraction

import pytest

from pusu.errors import PusuError
from pusu.probability import posterior

CLOUD_LIKELIHOOD = {"dry": 0.2, "rain": 0.7}


@pytest.mark.parametrize("rain", [0.3, Fraction(3, 10), "0.3", "3/10", " 3 / 10 ", "30%", "３０％", "3e-1"])
def test_every_probability_notation_gives_the_same_posterior(rain):
    result = posterior({"rain": rain, "dry": 0.7}, CLOUD_LIKELIHOOD)
    assert result.prior == {"rain": 0.3, "dry": 0.7}
    assert list(result.likelihood.items()) == [("rain", 0.7), ("dry", 0.2)]
    assert result.joint == {"rain": 0.21, "dry": 0.14}
    assert result.evidence == 0.35
    assert result.probabilities == {"rain": 0.6, "dry": 0.4}


@pytest.mark.parametrize("third", [1 / 3, "1/3", "⅓"])
def test_the_monty_hall_posterior_is_two_thirds(third):
    result = posterior(dict.fromkeys([1, 2, 3], third), {1: "1/2", 2: 1, 3: 0})
    assert result.probabilities == {1: 1 / 3, 2: 2 / 3, 3: 0}
    assert json.loads(json.dumps(result.to_json())) == result.to_json()
    assert result.to_json()["probabilities"]["2"] == 2 / 3
    assert result.to_json()["evidence"] == pytest.approx(0.5)


def test_a_joint_probability_that_underflows_still_gives_the_posterior():
    result = posterior({"a": 1e-200, "b": 1}, {"a": 1e-200, "b": 0})
    assert result.probabilities == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        ({"rain": 0.3, "dry": 0.6}, CLOUD_LIKELIHOOD, "sums to 0.9"),
        ({"rain": 1, "dry": 0}, {"rain": 0, "dry": 0.2}, "evidence is 0"),
        ({"rain": 30, "dry": 70}, CLOUD_LIKELIHOOD, 'prior of "rain" is 30.*between 0 and 1'),
        ({"rain": 0.3, "dry": 0.7}, {"rain": -0.1, "dry": 0.2}, 'likelihood of "rain" is -0.1'),
        ({"rain": 0.3, "Dry": 0.7}, CLOUD_LIKELIHOOD, '"Dry" has a prior but no likelihood'),
        ({"rain": 1}, CLOUD_LIKELIHOOD, '"dry" has a likelihood but no prior'),
        ({}, {}, "must give each hypothesis"),
        ([0.3, 0.7], CLOUD_LIKELIHOOD, "must give each hypothesis"),
    ],
)
def test_invalid_probabilities_are_rejected_with_the_cause(prior, likelihood, message):
    with pytest.raises(PusuError, match=message) as error_info:
        posterior(prior, likelihood)
    assert isinstance(error_info.value, ValueError)


@pytest.mark.parametrize("value", ["", "often", "1/0", "1/2/3", "0,3", "1e999999999", float("nan"), None])
def test_a_non_numeric_value_is_rejected_with_its_hypothesis(value):
    with pytest.raises(PusuError, match=r'prior of "rain".*not a probability'):
        posterior({"rain": value, "dry": 0.7}, CLOUD_LIKELIHOOD)
