"""Races knnscore against the fastest peer on each workload."""

import os
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from benchmarks.kernel.searchers import KNNSCORE, MATMUL, PEER_NAMES, TEXTBOOK, Searcher, peers
from benchmarks.kernel.timing import Problem, Timing, cpu_info, measure, worker
from benchmarks.kernel.workloads import Workload
from benchmarks.tables import print_header, print_row, rate

_HEAT = (0.2, 1)  # Seconds for a run, and runs.
_FINAL = (1.0, 3)
_FINALISTS = 2
_WIDE = 128
_PACKAGES = (
    "tensorflow-cpu",
    "numpy",
    "scikit-learn",
    "scikit-learn-intelex",
    "scipy",
    "pykdtree",
    "faiss-cpu",
)


@dataclass(frozen=True)
class Result:
    name: str
    ours: Timing
    one_core: Timing
    others: dict[str, Timing]  # Each at its best setting.

    @property
    def rival(self) -> Timing:
        return max(
            (timing for name, timing in self.others.items() if name in PEER_NAMES), key=_speed
        )

    @property
    def lead(self) -> float:
        return _speed(self.ours) / _speed(self.rival)

    @property
    def scaling(self) -> float:
        return _speed(self.ours) / _speed(self.one_core)


def run(workloads: list[Workload]) -> None:
    workers: dict[object, ProcessPoolExecutor] = defaultdict(worker)
    _describe_machine()
    print_header(
        "Queries per second",
        *("workload", "reference", "queries", "knnscore", "fastest peer", "its rate", "lead"),
        *("over one core", "build, s", "compile, s"),
    )
    results, skipped = [], []
    for workload in workloads:
        try:
            split = workload.load()
        except OSError as error:
            skipped.append(f"{workload.name} ({error})")
            continue
        rows, columns = split.reference.shape
        with tempfile.TemporaryDirectory() as folder:
            problem = Problem.save(Path(folder), split, workload.metric, workload.k)
            result = _race(workload.name, problem, columns, workers)
        results.append(result)
        print_row(
            *(workload.name, f"{rows:,} x {columns}", f"{len(split.queries):,}"),
            *(rate(_speed(result.ours)), result.rival.searcher.name, _cell(result.rival)),
            *(f"{result.lead:.1f}", f"{result.scaling:.2f}"),
            *(f"{result.ours.build_seconds:.2f}", f"{result.ours.compile_seconds:.2f}"),
        )
    for pool in workers.values():
        pool.shutdown()
    if results:
        _summarize(results)
    if skipped:
        print("\nSkipped:", "; ".join(skipped))


def _race(
    name: str, problem: Problem, columns: int, workers: dict[object, ProcessPoolExecutor]
) -> Result:
    def time(searcher: Searcher, effort: tuple[float, int]) -> Timing:
        return workers[searcher.build].submit(measure, searcher, problem, *effort).result()

    def time_ours(cores: int | None) -> Timing:
        # A new process has compiled nothing yet.
        with worker(cores) as process:
            return process.submit(measure, KNNSCORE, problem, *_FINAL).result()

    timings = sorted((time(peer, _HEAT) for peer in peers(problem.metric, columns)), key=_speed)
    finalists = list({timing.searcher.name: timing for timing in timings}.values())
    for timing in sorted(finalists, key=_speed)[-_FINALISTS:]:
        timings.append(time(timing.searcher, _FINAL))
    timings.append(time(TEXTBOOK, _HEAT))
    if columns >= _WIDE and problem.metric != "l1":
        timings.append(time(MATMUL, _FINAL))
    best = {timing.searcher.name: timing for timing in sorted(timings, key=_speed)}
    return Result(name, time_ours(None), time_ours(1), best)


def _summarize(results: list[Result]) -> None:
    lead = statistics.geometric_mean(result.lead for result in results)
    scaling = statistics.geometric_mean(result.scaling for result in results)
    print(f"\nGeometric means: {lead:.1f} times the fastest peer; {scaling:.2f} times one core.")
    names = (*PEER_NAMES, TEXTBOOK.name, MATMUL.name)
    print_header("Every peer", "workload", *names)
    for result in results:
        print_row(result.name, *(_cell(result.others.get(name)) for name in names))


def _describe_machine() -> None:
    print(f"{cpu_info().get('model name', 'CPU')}, {os.cpu_count()} cores.")
    print(", ".join(f"{package} {version(package)}" for package in _PACKAGES))
    with worker() as process:
        print("BLAS:", process.submit(_blas_kernels).result())


def _blas_kernels() -> str:
    import faiss  # noqa: F401  (loads its BLAS)
    from threadpoolctl import threadpool_info

    return "; ".join(
        f"{Path(pool['filepath']).parent.name} {pool.get('architecture')} x {pool['num_threads']}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )


def _speed(timing: Timing) -> float:
    return timing.queries_per_second


def _cell(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    return rate(_speed(timing)) + (
        f" ({timing.agreement:.1%} right)" if timing.agreement < 1 else ""
    )
