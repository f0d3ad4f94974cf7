"""Tests of the real encoder. They are skipped without the `encoder` extra, unless PUSU_REQUIRE_ENCODER is set."""

import importlib.util
import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import pusu
from pusu.data import embedding
from pusu.errors import MissingExtraError, ModelError, OptionError
from pusu.web.server.service import PredictionService

HAS_EXTRA = importlib.util.find_spec("sentence_transformers") is not None
needs_extra = pytest.mark.skipif(not HAS_EXTRA and "PUSU_REQUIRE_ENCODER" not in os.environ, reason="no encoder extra")

NAME = "all-MiniLM-L6-v2"
ANIMALS = ["the dog barked", "a cat is sleeping", "horses eat hay", "my parrot talks", "sheep graze", "cows moo"]
MONEY = ["refund my payment", "the invoice is late", "bank fees rose", "pay by card", "a tax bill", "loan interest"]
TEXTS, LABELS = ANIMALS + MONEY, ["animal"] * 6 + ["money"] * 6
UNSEEN_TEXTS = ["puppy", "mortgage"]


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(embedding._locate_files(f"sentence-transformers/{NAME}", None), tmp_path / "encoder")


@pytest.mark.skipif(HAS_EXTRA, reason="the extra is installed")
def test_the_error_names_the_missing_extra():
    with pytest.raises(MissingExtraError, match="encoder extra"):
        pusu.NaiveBayes(encoder=NAME).fit(TEXTS, LABELS)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (TEXTS, {"method": "textbook"}, "for the method auto"),
        (np.eye(12), {}, "no text column"),
        (TEXTS, {"encoder": 3}, "be 3"),
    ],
)
def test_an_unusable_encoder_option_is_rejected(X, options, message):
    with pytest.raises(OptionError, match=message):
        pusu.NaiveBayes(**{"encoder": NAME} | options).fit(X, LABELS)


@needs_extra
def test_unseen_words_give_evidence_through_every_update(tmp_path):
    first, second = (pusu.NaiveBayes(encoder=NAME).fit(TEXTS[start::2], LABELS[start::2]) for start in (0, 1))
    merged = pusu.merge([first, second])
    first.partial_fit(TEXTS[1::2], LABELS[1::2]).save(tmp_path / "m.pusu")
    forgotten = pusu.merge([first]).forget(TEXTS[1::2], LABELS[1::2])
    for model in (merged, pusu.load(tmp_path / "m.pusu"), forgotten, merged.compact(5)):
        assert model.predict(UNSEEN_TEXTS).tolist() == ["animal", "money"]
    assert list(merged.predict_one("puppy").values()) == pytest.approx(merged.predict_proba(UNSEEN_TEXTS)[0], abs=1e-4)
    assert merged.predict_one("")["animal"] == pytest.approx(0.5, abs=0.05)
    assert [item.value for item in merged.explain("puppy").evidence] == ["(embedding)"]


@needs_extra
def test_each_text_is_embedded_once_in_a_run(monkeypatch):
    counts = []
    monkeypatch.setattr(embedding, "progress_callbacks", [lambda embedded_count, _: counts.append(embedded_count)])
    pusu.train({"text": TEXTS * 2, "label": LABELS * 2}, encoder=NAME, cv=2)
    assert sum(counts) == len(TEXTS)


@needs_extra
def test_a_changed_or_missing_directory_is_an_error(directory, tmp_path):
    pusu.NaiveBayes(encoder=directory).fit(TEXTS, LABELS).save(tmp_path / "m.pusu")
    (directory / "modules.json").write_text(json.dumps(json.loads((directory / "modules.json").read_text())[:2]))
    for change, message in ((lambda: None, "has changed"), (lambda: shutil.rmtree(directory), "does not exist")):
        change()
        embedding._load_encoder.cache_clear()  # as in a new process
        embedding._load_model.cache_clear()
        with pytest.raises(ModelError, match=message):
            pusu.load(tmp_path / "m.pusu").predict(UNSEEN_TEXTS)


@needs_extra
def test_an_encoder_with_its_own_code_or_pickled_weights_is_not_loaded(directory):
    (directory / "custom.py").write_text(f"open({str(directory / 'executed')!r}, 'w')\nclass Module: pass\n")
    (directory / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]))
    with pytest.raises(OptionError, match="cannot be loaded"):
        pusu.NaiveBayes(encoder=directory).fit(TEXTS, LABELS)
    assert not (directory / "executed").exists()
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    with pytest.raises(OptionError, match="pickled weights"):
        pusu.NaiveBayes(encoder=directory).fit(TEXTS, LABELS)


@needs_extra
def test_the_commands_and_the_service_embed_their_input(cli):
    for name, start in (("a.csv", 0), ("b.csv", 1)):
        pd.DataFrame({"text": TEXTS[start::2], "label": LABELS[start::2]}).to_csv(name, index=False)
    assert cli("train", "a.csv", "--encoder", NAME, "--json").json["rows"] == 6
    assert cli("learn", "model.pusu", "b.csv", "--json").json["rows"] == 12
    (line,) = cli("predict", "model.pusu", "--text", "puppy", "--reasons", 1, "--json").lines
    assert (line["predicted"], line["reason_1"]) == ("animal", "text (embedding)")
    assert "(embedding)" in cli("explain", "model.pusu", "--text", "mortgage").out
    service = PredictionService(pusu.load("model.pusu").model_)
    service.warm_up()
    for endpoint in (service.predict_body, service.explain_body):
        results = json.loads(bytes(endpoint(json.dumps({"rows": UNSEEN_TEXTS}).encode())))["results"]
        assert [result["predicted"] for result in results] == ["animal", "money"]


@needs_extra
def test_unseen_words_give_evidence_for_several_labels():
    mixed_texts = [f"{first}, and {second}" for first, second in zip(ANIMALS, MONEY, strict=True)]
    label_sets = [[label] for label in LABELS] + [["animal", "money"]] * len(mixed_texts)
    probabilities = pusu.NaiveBayes(encoder=NAME).fit(TEXTS + mixed_texts, label_sets).predict_proba(UNSEEN_TEXTS)
    assert probabilities[0, 0] > probabilities[1, 0] + 0.1
    assert probabilities[1, 1] > probabilities[0, 1] + 0.1


@needs_extra
def test_a_cluster_worker_embeds_its_shards(tmp_path):
    for index in range(2):
        pd.DataFrame({"text": TEXTS[index::2], "label": LABELS[index::2]}).to_csv(
            tmp_path / f"{index}.csv", index=False
        )
    options = {"encoder": NAME, "kinds": {"text": "text"}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        model = pusu.train(tmp_path, cluster=client, **options)
        assert all(client.run(lambda: "sentence_transformers" in sys.modules).values())
    expected = pusu.train(tmp_path, **options).predict_proba(UNSEEN_TEXTS)
    assert model.predict_proba(UNSEEN_TEXTS) == pytest.approx(expected, abs=1e-3)
