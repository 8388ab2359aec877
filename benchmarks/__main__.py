"""Run the benchmarks and print a Markdown table. Exits 1 if a target was missed."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

from benchmarks.timing import Row, report

MODULES = (
    "versus",
    "step",
    "streams",
    "feed",
    "shapes",
    "business",
    "pool",
    "tenants",
    "data",
    "budgets",
    "settling",
    "labels",
    "guard",
    "interfaces",
    "integrations",
    "origins",
    "audit",
    "hook",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODULES)}; all by default")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer rounds")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODULES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    print("| | Measure | Figure | Target | |\n|---|---|---|---|---|")
    rows: list[Row] = []
    for name in options.names or MODULES:
        # A process each, so that none is measured on the heap that another left.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(
                import_module(f"benchmarks.{name}").run, options.quick
            ).result()
        report(measured)
        rows += measured
    return int(any(row.met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
