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
from benchmarks.kernel.workloads import Split, Workload
from benchmarks.tables import print_header, print_row, rate

_HEAT = (0.2, 1)  # Seconds for a run, and runs.
_FINAL_SECONDS = 0.7
_FEWEST_RUNS, _MOST_RUNS = 3, 30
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
    workload: Workload
    queries: int
    ours: Timing
    one_core: Timing
    others: dict[str, Timing]  # Each at its best setting.
    rival: Timing  # The fastest peer in the final, which had as many runs as knnscore.
    soonest: Timing  # The peer that takes least time to build and then search once.

    @property
    def lead(self) -> float:
        return _speed(self.ours) / _speed(self.rival)

    @property
    def lead_from_scratch(self) -> float:
        return _from_scratch(self.soonest) / _from_scratch(self.ours)

    @property
    def scaling(self) -> float:
        return _speed(self.ours) / _speed(self.one_core)


def run(workloads: list[Workload]) -> None:
    workers: dict[object, ProcessPoolExecutor] = defaultdict(worker)
    _describe_machine()
    print_header(
        "Queries per second",
        *("workload", "reference", "queries", "knnscore", "fastest peer", "its rate", "lead"),
        *("over one core", "build, s", "first search, s", "lead with building and compiling"),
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
            result = _race(workload, problem, split, workers)
        results.append(result)
        mark = "*" if result.soonest.queries < result.queries else ""
        print_row(
            *(workload.name, f"{rows:,} x {columns}", f"{len(split.queries):,}"),
            *(rate(_speed(result.ours)), result.rival.searcher.name, _cell(result.rival)),
            *(f"{result.lead:.1f}", f"{result.scaling:.2f}"),
            *(f"{result.ours.build_seconds:.2f}", f"{result.ours.first_seconds:.2f}"),
            f"{result.lead_from_scratch:.2f}{mark}",
        )
    for pool in workers.values():
        pool.shutdown()
    if results:
        _summarize(results)
    if skipped:
        print("\nSkipped:", "; ".join(skipped))


def _race(
    workload: Workload, problem: Problem, split: Split, workers: dict[object, ProcessPoolExecutor]
) -> Result:
    def time(searcher: Searcher, effort: tuple[float, int]) -> Timing:
        return workers[searcher.build].submit(measure, searcher, problem, *effort).result()

    def time_ours(cores: int | None) -> Timing:
        # A new process has compiled nothing yet.
        with worker(cores) as process:
            return process.submit(measure, KNNSCORE, problem, *final).result()

    count, columns = split.queries.shape
    heats = sorted((time(peer, _HEAT) for peer in peers(problem.metric, columns)), key=_speed)
    best = {timing.searcher.name: timing for timing in heats}
    finalists = sorted(best.values(), key=_speed)[-_FINALISTS:]
    # The shorter a search, the more runs it takes to find a quiet one.
    runs = min(max(round(_speed(heats[-1]) / count), _FEWEST_RUNS), _MOST_RUNS)
    final = (_FINAL_SECONDS, runs)
    finals = [time(timing.searcher, final) for timing in finalists]
    ours, one_core = time_ours(None), time_ours(1)
    extras = [time(TEXTBOOK, _HEAT)]
    if columns >= _WIDE and problem.metric != "l1":
        extras.append(time(MATMUL, (_FINAL_SECONDS, 1)))
    best |= {timing.searcher.name: timing for timing in finals + extras}
    rival, soonest = max(finals, key=_speed), min(heats + finals, key=_from_scratch)
    return Result(workload, count, ours, one_core, best, rival, soonest)


def _summarize(results: list[Result]) -> None:
    print("\n\\* The peer's time is extrapolated from some of the queries.")
    print_header(
        "Leads over the fastest peer, with each table counted once",
        *("metric", "tables", "geometric mean", "least", "greatest"),
        *("mean with building and compiling", "mean over one core"),
    )
    for label, metrics in [("L2 and cosine", ("l2", "cosine")), ("L1", ("l1",))]:
        counted = [
            each for each in results if each.workload.in_means and each.workload.metric in metrics
        ]
        if not counted:
            continue
        leads = [each.lead for each in counted]
        print_row(
            *(label, str(len(counted)), f"{statistics.geometric_mean(leads):.1f}"),
            *(f"{min(leads):.1f}", f"{max(leads):.1f}"),
            f"{statistics.geometric_mean(each.lead_from_scratch for each in counted):.2f}",
            f"{statistics.geometric_mean(each.scaling for each in counted):.2f}",
        )
    names = (*PEER_NAMES, TEXTBOOK.name, MATMUL.name)
    print_header("Every peer", "workload", *names)
    for result in results:
        print_row(result.workload.name, *(_cell(result.others.get(name)) for name in names))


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


def _from_scratch(timing: Timing) -> float:
    return timing.build_seconds + timing.first_seconds


def _cell(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    return rate(_speed(timing)) + (
        f" ({timing.agreement:.1%} right)" if timing.agreement < 1 else ""
    )
