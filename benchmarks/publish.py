"""Rewrite the tables of docs/benchmarks.md and the READMEs from the stored results: python -m benchmarks.publish."""

import re
from collections.abc import Iterable, Iterator

from benchmarks import ROOT, accuracy, headlines, results, speed
from benchmarks.experiments import MODES
from benchmarks.jobs import GROUPS
from benchmarks.results import Record

_PAGE = "docs/benchmarks.md"


def main() -> None:
    scores, timings = results.load_records("accuracy"), results.load_records("speed")
    _update_page(_PAGE, _iterate_sections(_read_page(_PAGE), scores, timings))
    for index, name in enumerate(headlines.README_NAMES):
        published_rows = read_table_rows(_read_page(name), "speed")
        _update_page(name, headlines.iterate_sections(index, scores, timings, published_rows))


def _read_page(relative_path: str) -> str:
    return (ROOT / relative_path).read_text(encoding="utf-8")


def _read_section(page: str, name: str) -> str:
    return page.partition(f"<!-- begin {name} -->")[2].partition(f"<!-- end {name} -->")[0]


def read_table_rows(page: str, name: str) -> dict[str, list[str]]:
    """The cells of each row of the table in the section `name`, by its first cell."""
    lines = [line for line in _read_section(page, name).splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line[1:-1].split(" | ")] for line in lines[2:]]
    return {row[0]: row for row in rows}


def _update_page(relative_path: str, sections: Iterable[tuple[str, str]]) -> None:
    page = _read_page(relative_path)
    for name, content in sections:
        page = replace_section(page, name, content)
    (ROOT / relative_path).write_text(page, encoding="utf-8")
    print(f"Updated {relative_path}")


def replace_section(page: str, name: str, content: str) -> str:
    """Put `content` between the comments <!-- begin NAME --> and <!-- end NAME -->."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    section = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    page, match_count = section.subn(lambda _: f"{begin}\n\n{content}\n\n{end}", page)
    if not match_count:
        raise ValueError(f"the page has no markers for these results: add {begin} and {end}")
    return page


def iterate_speed_sections(page: str, timings: dict[str, Record]) -> Iterator[tuple[str, str]]:
    """A job that has no stored result keeps its row of `page`, and then `page` keeps its machines."""
    machines = {f"Measured on: {record['machine']}." for record in timings.values()}
    for group, iterate_jobs in GROUPS.items():
        names, published_rows = [job.name for job in iterate_jobs(1)], read_table_rows(page, f"speed {group}")
        rows, unmeasured = [], []
        for name in names:
            if name in timings:
                rows.append(speed.format_cells(timings[name]))
            elif row := published_rows.get(f"`{name}`"):
                rows.append(row + [""] * (len(speed.HEADER) - len(row)))
                machines.update(filter(None, _read_section(page, "speed machine").splitlines()))
            else:
                unmeasured.append(f"`{name}`")
        if any(name in timings for name in names):
            note = f"\n\nNot measured: {', '.join(unmeasured)}." if unmeasured else ""
            yield f"speed {group}", results.format_table(speed.HEADER, rows) + note
    if timings:
        yield "speed machine", "\n\n".join(sorted(machines))


def _iterate_sections(page: str, scores: dict[str, Record], timings: dict[str, Record]) -> Iterator[tuple[str, str]]:
    """Sections with no stored results are not modified."""
    yield from iterate_speed_sections(page, timings)

    for mode in MODES:
        if tables := accuracy.format_tables(scores.values(), mode, None if mode.isdigit() else "accuracy"):
            yield f"accuracy {mode}", tables
    if scores:
        yield "accuracy machine", _describe_machines(scores)

    if experiments := results.load_records("robustness"):
        cases = [case for _, record in sorted(experiments.items()) for case in record["cases"]]
        yield "robustness", results.format_table(["case", "result", "reference"], cases)


def _describe_machines(records: dict[str, Record]) -> str:
    return "\n\n".join(f"Measured on: {name}." for name in sorted({r["machine"] for r in records.values()}))


if __name__ == "__main__":
    main()
