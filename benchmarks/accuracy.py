"""Score pusu and its peers on a directory of labelled datasets: python -m benchmarks.accuracy DIRECTORY."""

import argparse
import sys
import traceback
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks import results
from benchmarks.datasets import LabelledDataset
from benchmarks.experiments import MODES, PEERS
from benchmarks.results import Record, format_number

_PEER_NAMES = sorted({name for group in PEERS.values() for name in group})
# Khiops installs an MPI runtime, so it runs only on request.
_DEFAULT_PEERS = [name for name in _PEER_NAMES if not name.startswith("khiops")]
_MIN_TRAINING_ROWS = 100
_METRIC_FORMATS = {
    "accuracy": ("accuracy %", lambda value: f"{100 * value:.2f}"),
    "macro_f1": ("macro-F1 %", lambda value: f"{100 * value:.2f}"),
    "log_loss": ("log loss", lambda value: f"{value:.3f}"),
    "ece": ("ECE %", lambda value: f"{100 * value:.2f}"),
    "overestimate": ("estimate − accuracy", lambda value: f"{100 * value:+.2f}"),
    "megabytes": ("MB", format_number),
    "seconds": ("seconds", format_number),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains Parquet files with `label` and `split` columns")
    parser.add_argument("--sets", nargs="+", default=["*"], help="names or patterns, or a subdirectory's name")
    parser.add_argument("--peers", nargs="*", default=_DEFAULT_PEERS, choices=_PEER_NAMES, help="may be none")
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=MODES)
    parser.add_argument("--holdout", action="store_true", help="test on a fifth of the training rows")
    parser.add_argument("--show", default="accuracy", choices=_METRIC_FORMATS, help="the metric to list for each set")
    options = parser.parse_args()

    paths = {}
    for pattern in options.sets:
        candidates = sorted(options.directory.rglob("*.parquet"))
        matches = [path for path in candidates if fnmatch(path.stem, pattern) or path.parent.name == pattern]
        if not matches:
            parser.error(f"no Parquet file under {options.directory} matches {pattern}")
        paths |= dict.fromkeys(matches)

    records = []
    for path in paths:
        dataset = LabelledDataset.read_parquet(path, options.holdout)
        if dataset.has_label_sets:  # Scored by benchmarks.robustness.label_sets.
            continue
        if len(dataset.train) < _MIN_TRAINING_ROWS:
            print(f"{dataset.name}: skipped, with fewer than {_MIN_TRAINING_ROWS} training rows", file=sys.stderr)
            continue
        for mode in options.modes:
            for name, run_experiment in MODES[mode](dataset).items():
                if name in _PEER_NAMES and name not in options.peers:
                    continue
                try:
                    scores = run_experiment()
                except Exception:  # One failed experiment must not abort the rest of a long run.
                    scores = {"failed": True}
                    traceback.print_exc()
                record = {"mode": mode, "group": dataset.group, "set": dataset.name, "model": name, **scores}
                print(mode, dataset.name, name, _format_cell(record, "accuracy"), file=sys.stderr)
                records.append(results.add_provenance(record))
                results.store_record("holdout" if options.holdout else "accuracy", f"{mode}/{path.stem}/{name}", record)

    for mode in options.modes:
        print(f"\n## {mode}\n\n{format_tables(records, mode, options.show)}")
    return int(any("failed" in record for record in records))


def format_tables(records: Iterable[Record], mode: str, metric: str | None = "accuracy") -> str:
    """For each group of sets: the means of each model, then `metric` set by set."""
    records = [record for record in records if record["mode"] == mode]
    if mode == "estimate" and metric == "accuracy":
        metric = "overestimate"
    tables = []
    for group in PEERS:
        by_model: dict[str, dict[str, Record]] = {}
        for record in records:
            if record["group"] == group:
                by_model.setdefault(record["model"], {})[record["set"]] = record
        if by_model:
            tables.append(_format_means(group, by_model, include_times=mode == "full"))
            if metric:
                tables.append(_format_by_dataset(by_model, metric))
    return "\n\n".join(tables)


def _format_means(group: str, by_model: dict[str, dict[str, Record]], include_times: bool) -> str:
    metrics = [
        metric
        for metric in _METRIC_FORMATS
        if metric != "seconds" and any(metric in r for sets in by_model.values() for r in sets.values())
    ]
    rows = []
    for model, sets in by_model.items():
        row = [model, str(len(sets))]
        for metric in metrics:
            # A mean over only the sets that worked would be biased.
            complete = all(metric in record for record in sets.values())
            row.append(_METRIC_FORMATS[metric][1](fmean(r[metric] for r in sets.values())) if complete else "")
        rows.append(row + (_format_times(sets, by_model.get("auto", {})) if include_times else []))
    header = [f"{group}: mean", "sets", *(_METRIC_FORMATS[metric][0] for metric in metrics)]
    return results.format_table(header + (["seconds", "time over auto's"] if include_times else []), rows)


def _format_times(sets: dict[str, Record], auto: dict[str, Record]) -> list[str]:
    """Geometric means of the time and of its ratio to auto's, which is valid only within one run."""
    if any("failed" in record for record in sets.values()):
        return ["", ""]
    seconds = format_number(geometric_mean(record["seconds"] for record in sets.values()))
    pairs = [(record, auto.get(name, {})) for name, record in sets.items()]
    if not all("seconds" in base and base["run"] == record["run"] for record, base in pairs):
        return [seconds, ""]
    return [seconds, f"{format_number(geometric_mean(r['seconds'] / base['seconds'] for r, base in pairs))}×"]


def _format_by_dataset(by_model: dict[str, dict[str, Record]], metric: str) -> str:
    names = sorted({name for sets in by_model.values() for name in sets})
    rows = [[name, *(_format_cell(sets.get(name, {}), metric) for sets in by_model.values())] for name in names]
    return results.format_table([_METRIC_FORMATS[metric][0], *by_model], rows)


def _format_cell(record: Record, metric: str) -> str:
    if "failed" in record:
        return "**failed**"
    return _METRIC_FORMATS[metric][1](record[metric]) if metric in record else ""


if __name__ == "__main__":
    sys.exit(main())
