"""Time pusu and its peers: python -m benchmarks.speed [JOB...]. Exits with 1 if a job could not run."""

import argparse
import statistics
import sys
import traceback
from collections.abc import Iterable
from fnmatch import fnmatch

import pusu
from benchmarks import results
from benchmarks.jobs import GROUPS
from benchmarks.measure import Implementation, Job, Metrics, MissingInputError
from benchmarks.results import Record, format_number

HEADER = ("name", "job", "pusu", "peer", "peer result", "ratio", "growth")
GROWTH_FACTOR = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="names of jobs or groups, or patterns such as 'format-*'")
    parser.add_argument("--scale", type=float, default=1, help="shrink the inputs; nothing is published")
    parser.add_argument(
        "--repeats", type=int, default=5, help="the maximum number of timed runs of each implementation"
    )
    parser.add_argument(
        "--only-pusu", action="store_true", help="skip the peers and store nothing; PYTHONPATH selects the source tree"
    )
    parser.add_argument("--no-growth", action="store_true", help="skip pusu's runs at a tenth of the scale")
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine; nothing is stored")
    parser.add_argument("--list", action="store_true", help="show the jobs, and run none")
    options = parser.parse_args()
    if options.scale <= 0 or options.repeats < 1:
        parser.error("--scale must be above 0, and --repeats at least 1")

    jobs = [(group, job) for group, iterate_jobs in GROUPS.items() for job in iterate_jobs(options.scale)]
    selected_jobs: dict[str, Job] = {}
    for pattern in options.jobs or ["*"]:
        matches = {job.name: job for group, job in jobs if pattern == group or fnmatch(job.name, pattern)}
        if not matches:
            parser.error(f"no job or group matches {pattern}: see --list")
        selected_jobs |= matches
    if options.list:
        rows = [(group, job.name, job.title) for group, job in jobs if job.name in selected_jobs]
        print(results.format_table(["group", "name", "job"], rows))
        return 0

    print(f"Timing {pusu.__path__[0]}" if options.only_pusu else results.describe_machine(), file=sys.stderr)
    measured: dict[Implementation, list[Metrics]] = {}
    records, small_jobs = [], {} if options.no_growth else list_small_jobs(options.scale)
    for job in selected_jobs.values():
        try:
            record = run_job(job, small_jobs.get(job.name), measured, options.repeats, options.only_pusu)
            if options.cpu and job.metric == "seconds":
                record["metric"] = "cpu_seconds"
        except MissingInputError as error:
            print(f"Skipped {job.name}: {error}", file=sys.stderr)
            continue
        except Exception:  # One failed job must not abort the rest of a long run.
            record = {"name": job.name, "title": job.title, "failed": True}
            traceback.print_exc()
        print(*format_cells(record), sep="  ", file=sys.stderr)
        records.append(record)
        if not (options.only_pusu or options.cpu):
            results.store_record("speed" if options.scale == 1 else f"speed-{options.scale}", job.name, record)
    print(format_results(records))
    if names := [record["name"] for record in records if "small" in record and _is_superlinear(record)]:
        print(f"Grew faster than the input: {', '.join(names)}")
    return int(any("failed" in record for record in records))


def format_results(records: Iterable[Record]) -> str:
    return results.format_table(HEADER, map(format_cells, records))


def list_small_jobs(scale: float) -> dict[str, Job]:
    """Each job at a tenth of `scale`, except those whose input does not depend on the scale."""
    return {
        small_job.name: small_job
        for iterate_jobs in GROUPS.values()
        for job, small_job in zip(iterate_jobs(scale), iterate_jobs(scale / GROWTH_FACTOR), strict=True)
        if repr(job.pusu) != repr(small_job.pusu)  # `partial` objects are never equal
    }


def run_job(
    job: Job, small_job: Job | None, measured: dict[Implementation, list[Metrics]], repeats: int, only_pusu: bool
) -> Record:
    record: Record = {"name": job.name, "title": job.title, "metric": job.metric, "size_exponent": job.size_exponent}
    is_timed = job.metric == "seconds"
    roles = {"small": small_job and small_job.pusu, "pusu": job.pusu, "peer": None if only_pusu else job.peer}
    for role, implementation in roles.items():
        if implementation is None:
            continue
        if implementation not in measured:
            # pusu's first run may compile, also where pusu is the peer.
            warm_up = is_timed and implementation.label.startswith("pusu")
            measured[implementation] = implementation.measure_runs(repeats if is_timed else 1, warm_up)
        record[role] = {"label": implementation.label, "runs": measured[implementation]}
    return record


def _compute_growth(record: Record) -> float:
    """pusu's figure divided by its figure at a tenth of the scale."""
    large, small = (
        statistics.median(run[record["metric"]] for run in record[role]["runs"]) for role in ("pusu", "small")
    )
    return large / small


def _is_superlinear(record: Record) -> bool:
    return _compute_growth(record) > GROWTH_FACTOR ** record["size_exponent"]


def format_cells(record: Record) -> list[str]:
    job_cells = [f"`{record['name']}`", record["title"]]
    if "failed" in record:
        return [*job_cells, "**failed**", "", "", "", ""]
    metric, peer_cells, growth_cell = record["metric"], ["", "", ""], ""
    pusu_median, pusu_cell = _summarize_runs(record["pusu"]["runs"], metric)
    if "peer" in record:
        peer_median, peer_cell = _summarize_runs(record["peer"]["runs"], metric)
        peer_cells = [record["peer"]["label"], peer_cell, f"{format_number(peer_median / pusu_median)}×"]
    if "small" in record:
        growth_cell = f"{format_number(_compute_growth(record))}×"
        if (exponent := record["size_exponent"]) != 1:
            growth_cell += f" for {GROWTH_FACTOR**exponent}×"
        growth_cell = f"**{growth_cell}**" if _is_superlinear(record) else growth_cell
    return [*job_cells, pusu_cell, *peer_cells, growth_cell]


def _summarize_runs(runs: list[Metrics], metric: str) -> tuple[float, str]:
    """The median, and a cell that shows it with its spread, the number of runs and any accuracy."""
    values = [run[metric] for run in runs]
    median = statistics.median(values)
    units = [("MB", 1e6)] if metric == "bytes" else [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]
    unit, size = next((pair for pair in units if median >= pair[1]), units[-1])
    cell = f"{format_number(median / size)} {unit}"
    if len(values) > 1:
        cell += f" ±{(max(values) - min(values)) / 2 / median:.0%}"
    cell += f" (n={len(values)})"
    if "accuracy" in runs[0]:
        cell += f", {runs[0]['accuracy']:.1%} accuracy"
    return median, cell


if __name__ == "__main__":
    sys.exit(main())
