import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
from reader_support import CSV, ROWS, format_json_lines


def test_reading_and_writing_import_no_heavy_library(write_file):
    pq.write_table(pa.Table.from_pylist(ROWS), "c.parquet")
    names = [write_file("a.csv", CSV + ",,\n"), write_file("b.jsonl", format_json_lines(ROWS)), "c.parquet"]
    script = f"""
import sys
from pusu.io.readers.detection import open_files
from pusu.io.writers.output import write_batches
for name in ("out.csv", "out.jsonl"):
    write_batches((batch.table for batch in open_files({names}).iterate_batches()), name)
print(sorted({{"pandas", "chardet", "fsspec", "python_calamine", "numba"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
