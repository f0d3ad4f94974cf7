import subprocess
from pathlib import Path

import pytest

import pusu

FIRST = "the parcel is late,shipping\nwhere is my parcel,shipping\nplease refund the fee,billing\n"
SECOND = "my xylophone will not start,technical\nthe fee is wrong again,billing\n"


@pytest.fixture
def model(cli):
    for name, rows in {"first": FIRST, "second": SECOND, "both": FIRST + SECOND}.items():
        Path(f"{name}.csv").write_text("message,team\n" + rows)
        pusu.train(f"{name}.csv", "team", method="textbook", kinds={"message": "text"}).save(f"{name}.pusu")
    Path("model.pusu").write_bytes(Path("first.pusu").read_bytes())
    return Path("model.pusu")


def predict_example(path):
    return pusu.load(path).predict_one("the fee for my xylophone is late")


def test_learning_equals_training_on_all_the_rows(cli, model):
    outcome = cli("learn", model, "second.csv")
    assert outcome.out == 'Learned 2 rows. model.pusu now holds 5 rows in 3 classes.\nNew: "technical".\n'
    assert predict_example(model) == pytest.approx(predict_example("both.pusu"))


@pytest.mark.parametrize("method", ["textbook", "auto"])
def test_a_forgotten_word_is_not_in_the_file(cli, model, method):
    cli("train", "both.csv", "--target", "team", "--kind", "message=text", "--method", method, "-o", model)
    assert b"xylophone" in model.read_bytes()
    result = cli("forget", model, "second.csv", "--json").json
    assert (result["rows"], result["rows_changed"], result["removed_classes"]) == (3, 2, ["technical"])
    assert not any(word in model.read_bytes() for word in (b"xylophone", b"technical"))
    if method == "textbook":
        assert predict_example(model) == pytest.approx(predict_example("first.pusu"))


def test_forgetting_rows_that_were_never_learned_changes_nothing(cli, model):
    before = model.read_bytes()
    assert cli("forget", model, "second.csv").code == 1
    assert model.read_bytes() == before


def test_learn_takes_another_target_and_weights(cli, model):
    Path("a.csv").write_text("message,desk,times\nlost parcel,shipping,10\n")
    result = cli("learn", model, "a.csv", "--target", "desk", "--weight", "times", "--json").json
    assert result["classes"] == {"billing": 1, "shipping": 12}


def test_eight_concurrent_learn_commands_lose_no_update(cli, model, command):
    cli("learn", "first.pusu", "second.csv")  # so that eight do not each compile
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    learners = [subprocess.Popen([command, "learn", model, "-"], **pipes) for _ in range(8)]
    for i, learner in enumerate(learners):
        learner.stdin.write(f"message,team\nword{i} and more,team{i}\n".encode())
        learner.stdin.close()
    for learner in learners:
        with learner:
            assert learner.wait(300) == 0
    assert list(pusu.load(model).classes_) == ["billing", "shipping", *(f"team{i}" for i in range(8))]


def test_merging_equals_training_on_all_the_rows(cli, model):
    assert cli("merge", "first.pusu", "second.pusu", "-o", "all.pusu", "--json").json["rows"] == 5
    assert predict_example("all.pusu") == pytest.approx(predict_example("both.pusu"))


def test_models_trained_with_like_can_be_merged(cli, examples):
    cli("train", examples / "tickets.csv", "--target", "team", "-o", "a.pusu")
    assert cli("train", examples / "tickets_checked.csv", "--like", "a.pusu", "-o", "b.pusu").code == 0
    assert "438 rows in 5 classes, from 2 models" in cli("merge", "a.pusu", "b.pusu", "-o", "c.pusu").out


def test_models_of_one_class_each_merge_as_they_do_in_python(cli):
    tables = [{"size": [i % 17 + 5.5 * c for i in range(200)], "label": [f"class {c}"] * 200} for c in range(2)]
    template = pusu.train({name: tables[0][name] + tables[1][name] for name in tables[0]})
    models = [pusu.train(table, like=template) for table in tables]
    for name, model in zip("ab", models, strict=True):
        model.save(f"{name}.pusu")
    assert cli("merge", "a.pusu", "b.pusu", "-o", "c.pusu").code == 0
    row = {"size": 7}
    assert pusu.load("c.pusu").predict_one(row) == pytest.approx(pusu.merge(models).predict_one(row))


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["merge", "first.pusu", "second.pusu", "-o", "first.pusu"], "is an input"),
        (["merge", "first.pusu", "./first.pusu", "-o", "new.pusu"], "named twice"),
        (["merge", "first.pusu", "second.pusu"], "-o"),
        (["compact", "first.pusu", "--max-terms", 3, "-o", "first.pusu"], "is an input"),
        (["compact", "first.pusu", "--max-terms", 0, "-o", "new.pusu"], "--max-terms"),
    ],
)
def test_bad_usage_changes_nothing(cli, model, arguments, expected_text):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(*arguments)
    assert outcome.code == 2
    assert expected_text in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_compacted_model_predicts_but_does_not_learn(cli, model):
    result = cli("compact", model, "--max-terms", 4, "-o", "small.pusu", "--json").json
    assert (result["terms"], result["terms_before"], result["estimate"]) == (4, 9, None)
    assert cli("predict", "small.pusu", "--text", "parcel", "--json").json["predicted"] == "shipping"
    assert "compacted" in cli("learn", "small.pusu", "second.csv").err


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_codes_without_leading_zeros_are_reported_once(cli, method):
    Path("full.csv").write_text("store,label\n" + "001,a\n002,b\n003,c\n" * 5)
    Path("cut.csv").write_text("store,label\n1,a\n")
    Path("more.csv").write_text("store,label\n2,b\n")
    assert "note" not in cli("train", "full.csv", "--method", method).err
    assert '"1", which training never saw. If it means "001"' in cli("predict", "model.pusu", "cut.csv").err
    assert '"001" and "1"' in cli("learn", "model.pusu", "cut.csv").err
    assert not cli("learn", "model.pusu", "full.csv").err
    assert '"002" and "2"' in cli("learn", "model.pusu", "more.csv").err
