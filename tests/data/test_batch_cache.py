import pytest

import pusu
from pusu.data import batch_cache
from pusu.io.readers.delimited import DelimitedReader
from pusu.model.serialization import serialize_model


@pytest.mark.parametrize("cache_bytes", [0, 40_000], ids=["larger file", "larger batches"])
def test_an_input_is_parsed_once_if_it_fits_in_the_cache(tmp_path, monkeypatch, cache_bytes):
    (path := tmp_path / "data.csv").write_text(
        "kind,id,label\n" + "".join(f"{i % 7},{i},{i % 3}\n" for i in range(3000))
    )
    passes, read_batches = [], DelimitedReader._read_batches
    monkeypatch.setattr(DelimitedReader, "_read_batches", lambda *args: passes.append(args) or read_batches(*args))
    cached = pusu.train(path)
    assert len(passes) == 1
    monkeypatch.setattr(batch_cache, "MAX_CACHED_BYTES", cache_bytes)
    assert serialize_model(pusu.train(path).model_) == serialize_model(cached.model_)
    assert len(passes) == 3
