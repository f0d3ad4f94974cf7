import pickle

import pytest

import pusu
from pusu.errors import PusuError
from pusu.features.base import State
from pusu.model import serialization
from pusu.translation import translate_message


def translate_error(function, *arguments):
    with pytest.raises(PusuError) as error_info:
        function(*arguments)
    return translate_message(pickle.loads(pickle.dumps(error_info.value)), language="zh")


def test_fragments_are_translated_and_users_text_is_not():
    assert translate_error(pusu.posterior, {"prior": 1}, {"rain": 1}).startswith('"prior" 有先验概率，但没有似然。')
    model = pusu.NaiveBayes().fit(["one two three", "four five"], [0, 1]).compact(1)
    assert "“合并”" in translate_error(pusu.merge, [model, model])


def test_the_cause_inside_a_damaged_model_error_is_translated(monkeypatch):
    model = pusu.NaiveBayes().fit(["one", "two"], [0, 1]).model_
    settings, arrays = serialization.export_model(model)
    monkeypatch.setattr(serialization, "export_model", lambda _: State(settings | {"classes": [1, 0]}, arrays))
    message = translate_error(serialization.deserialize_model, serialization.serialize_model(model))
    assert message == "模型 已损坏：其中的类别无效。\n请从备份恢复，或重新训练。"
