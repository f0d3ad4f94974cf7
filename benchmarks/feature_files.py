"""The inputs of the `features` jobs: one set of texts and one table, each in several variants."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pandas as pd

from benchmarks import files, samples
from benchmarks.corpora import Corpus

_MONTH_NAMES = ["Januar", "Februar", "März", "Mai", "Juni", "Juli", "Oktober", "Dezember"]


def write_input(name: str, row_count: int) -> Path:
    """Write the input `name`, a key of `WRITERS`, in the working directory."""
    WRITERS[name](path := Path(name), row_count)
    return path


def load_texts(row_count: int, seed: int = 0, language: str = "english") -> pd.DataFrame:
    return files.load_table(Corpus(language, row_count=row_count, mean_length=15, seed=seed)).to_pandas()


def _generate_table(row_count: int) -> pd.DataFrame:
    table, y = samples.generate_mixed_table(row_count)
    return table.round(4).assign(visits=np.random.default_rng(0).poisson(2 + y), label=np.char.add("c", y.astype(str)))


def _generate_customers(row_count: int) -> pd.DataFrame:
    """Three rows of each customer, which differ slightly in one number."""
    customers = _generate_table(row_count // 3).assign(customer_id=lambda rows: "u" + rows.index.astype(str))
    return pd.concat([customers.assign(width=(customers["width"] + month / 1000).round(4)) for month in range(3)])


def _generate_dated_table(row_count: int) -> pd.DataFrame:
    dates = np.random.default_rng(0).integers([1, 0, 2015], [29, len(_MONTH_NAMES), 2025], (row_count, 3))
    return _generate_table(row_count).assign(day=[f"{d}. {_MONTH_NAMES[m]} {y}" for d, m, y in dates.tolist()])


def _generate_forwarded_texts(row_count: int) -> pd.DataFrame:
    rows = load_texts(row_count)[: row_count // 2]
    return pd.concat([rows, rows.assign(text="RE: " + rows["text"])])


def _generate_typos(row_count: int) -> pd.DataFrame:
    rows = load_texts(row_count, seed=1)
    return rows.assign(text=rows["text"].str.replace(" ", "qz "))


def _generate_label_sets(row_count: int) -> pd.DataFrame:
    rows = load_texts(row_count)
    return rows.assign(label=rows["label"] + ";" + np.roll(rows["label"], 1))


def _generate_polish_texts(row_count: int) -> pd.DataFrame:
    rows = load_texts(row_count)
    return rows.assign(text=rows["text"] + " Dziękuję, proszę o szybką odpowiedź.")


def _write_csv(
    generate_rows: Callable[[int], pd.DataFrame], path: Path, row_count: int, encoding: str = "utf-8"
) -> None:
    generate_rows(row_count).to_csv(path, index=False, encoding=encoding)


def _write_dictionary(path: Path, row_count: int) -> None:
    texts = load_texts(row_count, language="chinese")["text"][::50]
    path.write_text("\n".join(text[:4] for text in texts if text[:4].isalpha()), encoding="utf-8")


def _write_json_arrays(path: Path, row_count: int) -> None:
    table = _generate_table(row_count)
    path.write_text("".join(json.dumps(row) + "\n" for row in [list(table), *table.to_numpy().tolist()]))


def _write_weighted_arff(path: Path, row_count: int) -> None:
    table, lines = _generate_table(row_count), ["@relation table"]
    for name, column in table.items():
        lines.append(
            f"@attribute {name} " + ("numeric" if column.dtype.kind in "if" else f"{{{','.join(column.unique())}}}")
        )
    rows = table.assign(weight=[f"{{{1 + index % 3}}}" for index in range(row_count)]).to_csv(index=False, header=False)
    path.write_text("\n".join([*lines, "@data", rows]))


def _write_delta_table(path: Path, row_count: int) -> None:
    """A commit for each 1,000 rows."""
    (path / "_delta_log").mkdir(parents=True)
    rows = load_texts(row_count)
    for version, part in rows.groupby(rows.index // 1000):
        part.to_parquet(path / f"part-{version}.parquet", index=False)
        action = {"add": {"path": f"part-{version}.parquet"}}
        (path / "_delta_log" / f"{version:020}.json").write_text(json.dumps(action))


def _write_class_files(path: Path, row_count: int) -> None:
    path.mkdir()
    for label, rows in load_texts(row_count).groupby("label"):
        (path / f"{ascii_lowercase[int(label.removeprefix('topic'))]}.txt").write_text("\n".join(rows["text"]))


def _write_splits(path: Path, row_count: int) -> None:
    path.mkdir()
    rows = load_texts(row_count)
    rows[row_count // 5 :].to_csv(path / "train.csv", index=False)
    rows[: row_count // 5].to_csv(path / "test.csv", index=False)


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "text.csv": partial(_write_csv, load_texts),
    "new-text.csv": partial(_write_csv, partial(load_texts, seed=1)),
    "chinese.csv": partial(_write_csv, lambda row_count: load_texts(row_count // 10, language="chinese")),
    "forwarded.csv": partial(_write_csv, _generate_forwarded_texts),
    "typos.csv": partial(_write_csv, _generate_typos),
    "label-sets.csv": partial(_write_csv, _generate_label_sets),
    "cp1250.csv": partial(_write_csv, _generate_polish_texts, encoding="cp1250"),
    "table.csv": partial(_write_csv, _generate_table),
    "customers.csv": partial(_write_csv, _generate_customers),
    "dated.csv": partial(_write_csv, _generate_dated_table),
    "words.txt": _write_dictionary,
    "arrays.jsonl": _write_json_arrays,
    "indexed.json": lambda path, row_count: _generate_table(row_count).to_json(path, orient="index"),
    "weighted.arff": _write_weighted_arff,
    "delta": _write_delta_table,
    "classes": _write_class_files,
    "splits": _write_splits,
}
