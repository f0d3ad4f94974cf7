import sys

import pyarrow as pa
import pytest

from benchmarks import ROOT, accuracy, speed
from benchmarks.corpora import Corpus
from benchmarks.experiments import MODES
from benchmarks.jobs import GROUPS
from benchmarks.measure import Implementation, Job, repeat_workload, run_process
from benchmarks.publish import iterate_speed_sections, read_table_rows, replace_section


@pytest.mark.parametrize("language", ["english", "thai"])
def test_a_corpus_has_the_requested_size_and_depends_only_on_its_seed(language):
    first, same_seed, other_seed = (
        pa.concat_tables(Corpus(language, 0.2, vocabulary_size=2000, seed=seed).iterate_chunks()) for seed in (0, 0, 1)
    )
    first.validate(full=True)
    assert len("".join(first["text"].to_pylist()).encode()) == pytest.approx(200_000, rel=0.02)
    assert first == same_seed != other_seed


def test_the_first_run_is_discarded_and_time_is_per_call():
    seconds = iter([90.0, 2.0, 4.0])
    runs = repeat_workload(lambda: {"seconds": next(seconds), "calls": 2}, repeats=2, warm_up=True)
    assert [run["seconds"] for run in runs] == [1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no resource module")
def test_peak_memory_excludes_the_parent_process():
    parent_allocation = b"x" * 200_000_000
    peak_bytes = run_process(sys.executable, "-c", "b'x' * 80_000_000")["bytes"]
    assert 80_000_000 < peak_bytes < len(parent_allocation)


def test_the_ratio_is_the_peers_median_divided_by_pusus():
    record = {"name": "n", "title": "t", "metric": "seconds"}
    record["pusu"] = {"label": "pusu", "runs": [{"seconds": s} for s in (1, 2, 9)]}
    record["peer"] = {"label": "peer", "runs": [{"seconds": 6}]}
    cells = [cell.strip() for cell in speed.format_results([record]).splitlines()[-1].split("|")]
    assert cells[3:-1] == ["2 s ±200% (n=3)", "peer", "6 s (n=1)", "3×", ""]


@pytest.mark.parametrize(("peer_run", "has_ratio"), [("today", True), ("yesterday", False)])
def test_times_are_compared_only_within_one_run(peer_run, has_ratio):
    common = {"mode": "full", "group": "text", "set": "s", "accuracy": 0.5}
    auto = {**common, "model": "auto", "seconds": 1, "run": "today"}
    peer = {**common, "model": "svm", "seconds": 7, "run": peer_run}
    assert ("7×" in accuracy.format_tables([auto, peer], "full")) == has_ratio


def test_job_names_are_unique_and_every_table_has_markers_on_the_page():
    names = [job.name for iterate_jobs in GROUPS.values() for job in iterate_jobs(1)]
    assert len(names) == len(set(names))
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    for section in [*(f"speed {group}" for group in GROUPS), *(f"accuracy {mode}" for mode in MODES)]:
        rewritten = replace_section(replace_section(page, section, "STALE"), section, "FRESH")
        assert rewritten.count("FRESH") == 1
        assert "STALE" not in rewritten


@pytest.mark.parametrize(
    ("exponent", "size_exponent", "expected"), [(1, 1, "10×"), (2, 1, "**100×**"), (2, 2, "100× for 100×")]
)
def test_growth_beyond_that_of_the_input_is_marked(exponent, size_exponent, expected):
    def prepare_workload(size):
        yield lambda: {"seconds": size**exponent}

    small, large = (Implementation("pusu", prepare_workload, size) for size in (1, 10))
    job, small_job = (Job("n", "t", each, each, size_exponent=size_exponent) for each in (large, small))
    assert speed.format_cells(speed.run_job(job, small_job, {}, 1, True))[-1] == expected


def test_only_jobs_whose_input_depends_on_the_scale_have_a_small_version():
    names = set(speed.list_small_jobs(1))
    assert {"words", "train", "cv-large", "group"} <= names
    assert not names & {"start", "text-100", "cv-small"}


def test_publishing_a_partial_run_keeps_the_other_rows():
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    record = {"name": "words", "title": "t", "metric": "seconds", "machine": "another machine"}
    record["pusu"] = {"label": "pusu", "runs": [{"seconds": 7}]}
    sections = dict(iterate_speed_sections(page, {"words": record}))
    before, after = (
        read_table_rows(each, "speed fit") for each in (page, replace_section(page, "speed fit", sections["speed fit"]))
    )
    assert after["`words`"][2] == "7 s (n=1)"
    assert after["`pairs`"][:6] == before["`pairs`"][:6] and after.keys() == before.keys()
    assert "another machine" in sections["speed machine"] and sections["speed machine"].count("Measured on") > 1
