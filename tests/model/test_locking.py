import threading

import pusu
from pusu.model.serialization import update_model_file


def test_saving_waits_for_a_running_update_and_is_not_overwritten(tmp_path):
    path, replacement = tmp_path / "m.pusu", pusu.NaiveBayes().fit(["new text", "other text"], ["new", "other"])
    pusu.NaiveBayes().fit(["old text", "more text"], ["old", "more"]).save(path)
    saver = threading.Thread(target=replacement.save, args=[path])
    with update_model_file(path):
        saver.start()
        saver.join(0.3)
        assert saver.is_alive()
    saver.join()
    assert pusu.load(path).classes_.tolist() == ["new", "other"]
