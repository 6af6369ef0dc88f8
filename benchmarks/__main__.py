"""Runs the benchmarks and prints their tables as Markdown."""

import argparse

from benchmarks.kernel import limits, race
from benchmarks.kernel.workloads import WORKLOADS


def main() -> None:
    suites = ["race", *limits.SUITES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=suites, default=["race"])
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    for suite in options.suite:
        if suite == "race":
            race.run([WORKLOADS[name] for name in options.workload])
        else:
            limits.SUITES[suite]()


if __name__ == "__main__":
    main()
