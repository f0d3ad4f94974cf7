import gc
import io
import os
import subprocess
import sys

import pytest
from reader_support import CSV, list_locations, read_rows

from pusu.errors import DataError
from pusu.io.readers.detection import open_files


@pytest.mark.parametrize("name", ["nope.csv", "*.csv", "", "a\0b", "x" * 5000])
def test_a_name_that_matches_nothing_is_rejected(name):
    with pytest.raises(DataError, match=r"no file|cannot read"):
        open_files(name)


def test_standard_input_can_be_read_twice_and_leaves_no_copy(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    source = open_files("-")
    assert len(read_rows(source)) == len(read_rows(source)) == 2
    assert list_locations(source)[0] == "standard input line 2"
    (copy,) = source.paths
    del source
    gc.collect()
    assert not copy.exists()


def test_a_url_is_read_through_fsspec(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    for name in "ab":
        with fsspec.open(f"memory://{tmp_path.name}/{name}.csv", "wb") as file:
            file.write(CSV.encode())
    source = open_files(f"memory://{tmp_path.name}/*.csv")
    assert (len(read_rows(source)), source.paths) == (4, [])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reopen an unlinked file")
def test_a_killed_process_leaves_no_copy_of_standard_input(tmp_path):
    script = (
        "import os; from pusu.io.readers.detection import open_files; source = open_files('-'); os.kill(os.getpid(), 9)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=CSV.encode(), env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert (process.returncode, list(tmp_path.iterdir())) == (-9, [])
