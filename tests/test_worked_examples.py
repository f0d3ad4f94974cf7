"""Examples from textbooks, whose results can be verified by hand."""

import numpy as np
import pytest
from pytest import approx

import pusu

MELONS = """\
编号,色泽,敲声,纹理,好瓜
1,绿,响,清晰,是
2,黑,闷,清晰,是
3,黑,响,模糊,是
4,绿,脆,清晰,否
5,黑,响,清晰,否
6,绿,闷,模糊,否
"""

# Manning, Raghavan and Schütze, Introduction to Information Retrieval, chapter 13.
DOCUMENTS = ["Chinese，Beijing，Chinese", "Chinese，Chinese，Shanghai", "Chinese，Macao", "Tokyo，Japan，Chinese"]
QUERY = "Chinese，Chinese，Chinese，Tokyo，Japan"

# Watermelon data set 3.0, from Zhou Zhihua, Machine Learning.
WATERMELONS = """色泽,根蒂,敲声,纹理,脐部,触感,密度,含糖率,好瓜
青绿,蜷缩,浊响,清晰,凹陷,硬滑,0.697,0.460,是
乌黑,蜷缩,沉闷,清晰,凹陷,硬滑,0.774,0.376,是
乌黑,蜷缩,浊响,清晰,凹陷,硬滑,0.634,0.264,是
青绿,蜷缩,沉闷,清晰,凹陷,硬滑,0.608,0.318,是
浅白,蜷缩,浊响,清晰,凹陷,硬滑,0.556,0.215,是
青绿,稍蜷,浊响,清晰,稍凹,软黏,0.403,0.237,是
乌黑,稍蜷,浊响,稍糊,稍凹,软黏,0.481,0.149,是
乌黑,稍蜷,浊响,清晰,稍凹,硬滑,0.437,0.211,是
乌黑,稍蜷,沉闷,稍糊,稍凹,硬滑,0.666,0.091,否
青绿,硬挺,清脆,清晰,平坦,软黏,0.243,0.267,否
浅白,硬挺,清脆,模糊,平坦,硬滑,0.245,0.057,否
浅白,蜷缩,浊响,模糊,平坦,软黏,0.343,0.099,否
青绿,稍蜷,浊响,稍糊,凹陷,硬滑,0.639,0.161,否
浅白,稍蜷,沉闷,稍糊,凹陷,硬滑,0.657,0.198,否
乌黑,稍蜷,浊响,清晰,稍凹,软黏,0.360,0.370,否
浅白,蜷缩,浊响,模糊,平坦,硬滑,0.593,0.042,否
青绿,蜷缩,沉闷,稍糊,稍凹,硬滑,0.719,0.103,否
"""


@pytest.fixture
def train_melons(tmp_path):
    def train_on_csv(table, **options):
        path = tmp_path / "melons.csv"
        path.write_text(table, encoding="utf-8")
        return pusu.train(path, "好瓜", **{"method": "textbook"} | options)

    return train_on_csv


def compute_joint_probabilities(model, row):
    return dict(zip(model.classes_, np.exp(model.predict_joint_log_proba([row])[0]), strict=True))


@pytest.mark.parametrize(
    ("third_texture", "options", "yes", "no", "probability"),
    [
        ("模糊", {"alpha": 0}, 2 / 27, 1 / 54, 0.8),
        ("清晰", {"alpha": 0}, 0, 1 / 54, 0),
        ("清晰", {"alpha": 1, "prior": "laplace"}, 3 / 100, 2 / 75, 9 / 17),
    ],
)
def test_six_melons_give_the_textbook_fractions(train_melons, third_texture, options, yes, no, probability):
    model, query = (
        train_melons(MELONS.replace("模糊", third_texture, 1), **options),
        {"色泽": "黑", "敲声": "响", "纹理": "模糊"},
    )
    assert model.kinds_ == {"编号": "ignore", "色泽": "category", "敲声": "category", "纹理": "category"}
    assert compute_joint_probabilities(model, query) == approx({"是": yes, "否": no})
    assert model.predict_one(query)["是"] == approx(probability)


@pytest.mark.parametrize(
    ("method", "china", "japan", "probability"),
    [
        ("textbook", 81 / 268912, 8 / 59049, 0.689759),
        ("multinomial", 81 / 268912, 8 / 59049, 0.689759),
        ("hybrid", 9 / 5488, 2 / 729, 0.374123),
        ("binary", 1 / 576, 2 / 729, 0.387560),
        ("presence", 3 / 125, 2 / 27, 0.244713),
        ("bernoulli", 81 / 15625, 16 / 729, 0.191067),
    ],
)
def test_four_documents_give_the_textbook_fractions(method, china, japan, probability):
    model = pusu.NaiveBayes(method).fit(DOCUMENTS, list("CCCJ"))
    assert compute_joint_probabilities(model, QUERY) == approx({"C": china, "J": japan})
    assert model.predict_one(QUERY)["C"] == approx(probability, abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "probability"), [("empirical", 0.689759), ("uniform", 0.425650), ({"J": 0.25, "C": 0.75}, 0.689759)]
)
def test_the_complement_method_applies_the_prior(prior, probability):
    model = pusu.NaiveBayes("complement", prior=prior).fit(DOCUMENTS, list("CCCJ"))
    assert model.predict_one(QUERY)["C"] == approx(probability, abs=1e-6)


def test_seventeen_watermelons_give_the_expected_posterior(train_melons):
    names = WATERMELONS.split()[0].split(",")[:-1]
    query = dict(zip(names, ["青绿", "蜷缩", "浊响", "清晰", "凹陷", "硬滑", 0.697, 0.460], strict=True))
    unbiased = train_melons(WATERMELONS, alpha=0, ddof=1)
    assert compute_joint_probabilities(unbiased, query) == approx({"是": 0.0523787, "否": 6.85842e-5}, rel=1e-5)
    assert unbiased.predict_one(query)["是"] == approx(0.998692, abs=1e-6)
    assert train_melons(WATERMELONS, alpha=0).predict_one(query)["是"] == approx(0.999021, abs=1e-6)
    assert train_melons(WATERMELONS, method="auto").predict([query]) == ["是"]


def test_li_hang_examples_give_the_textbook_fractions():
    """Statistical Learning Methods, examples 4.1 and 4.2."""
    X = {"X1": [1] * 5 + [2] * 5 + [3] * 5, "X2": list("SMMSSSMMLLLMMLL")}
    y, query = [-1, -1, 1, 1, -1, -1, -1, 1, 1, 1, 1, 1, 1, 1, -1], {"X1": 2, "X2": "S"}
    model = pusu.NaiveBayes("textbook", alpha=0, kinds={"X1": "category"})
    assert model.fit(X, y).predict_one(query)[-1] == approx(0.75)
    model.set_params(alpha=1, prior="laplace").fit(X, y)
    assert compute_joint_probabilities(model, query) == approx({-1: 28 / 459, 1: 5 / 153})
    assert model.predict_one(query)[-1] == approx(0.651163, abs=1e-6)
