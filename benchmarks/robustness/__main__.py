"""Run the perturbation experiments: python -m benchmarks.robustness DIRECTORY [MODULE...]."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

from benchmarks import results, robustness


def main() -> None:
    names = [each.name for each in pkgutil.iter_modules(robustness.__path__) if each.name not in ("cases", "__main__")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("modules", nargs="*", choices=names)
    arguments = parser.parse_args()
    for name in arguments.modules or names:
        cases = list(import_module(f"{robustness.__name__}.{name}").iterate_cases(arguments.directory))
        print(results.format_table(["case", "result", "reference"], cases), flush=True)
        results.store_record("robustness", name, results.add_provenance({"cases": cases}))


if __name__ == "__main__":
    main()
