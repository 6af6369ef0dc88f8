"""Runs the benchmarks and prints their tables as Markdown."""

import argparse

from benchmarks import scoring
from benchmarks.job import large, paths
from benchmarks.job import race as job_race
from benchmarks.kernel import limits, race
from benchmarks.kernel.workloads import WORKLOADS


def main() -> None:
    suites = {
        "kernel": lambda: race.run([WORKLOADS[name] for name in options.workload]),
        **limits.SUITES,
        **job_race.SUITES,
        **large.SUITES,
        **scoring.SUITES,
        **paths.SUITES,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=suites, default=list(suites))
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    for suite in options.suite:
        suites[suite]()


if __name__ == "__main__":
    main()
