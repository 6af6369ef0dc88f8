"""Times one searcher in a process of its own, and checks its answers against the oracle."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.kernel.searchers import KNNSCORE, Searcher
from benchmarks.kernel.workloads import Split
from knnscore_kernels.arrays import Array
from knnscore_kernels.contract import MetricName
from tests.oracle import nearest

_CHECKED_VALUES = 1 << 30  # Bounds the oracle's time on wide tables.
_FIRST_BATCH = 16


@dataclass(frozen=True)
class Problem:
    """A workload saved in `folder`, with the oracle's answers to its first queries."""

    folder: Path
    metric: MetricName
    k: int
    distances: Array
    rows: Array

    @classmethod
    def save(cls, folder: Path, split: Split, metric: MetricName, k: int) -> "Problem":
        np.save(folder / "reference.npy", split.reference)
        np.save(folder / "queries.npy", split.queries)
        checked = np.clip(_CHECKED_VALUES // split.reference.size, _FIRST_BATCH, 256)
        return cls(folder, metric, k, *nearest(split.reference, split.queries[:checked], k, metric))

    def load(self, name: str, searcher: Searcher) -> Array:
        """The reference or the queries, already in the form that the searcher likes best."""
        table = np.load(self.folder / f"{name}.npy", mmap_mode="r")
        if self.metric == "cosine" and searcher != KNNSCORE:
            table = table / np.linalg.norm(table, axis=1, keepdims=True)
        return np.array(table, searcher.dtype, order="C")


@dataclass(frozen=True)
class Timing:
    searcher: Searcher
    queries_per_second: float
    build_seconds: float
    first_seconds: float  # A first search of all the queries, with any compiling.
    queries: int  # In each timed search. If that is not all, `first_seconds` is extrapolated.
    agreement: float  # The share of checked queries with the oracle's neighbours, or ones as near.


def worker(cores: int | None = None) -> ProcessPoolExecutor:
    """A fresh process, on every core or the last few, whose BLAS uses all that the CPU has."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    # The OpenBLAS in Faiss's wheel takes CPUs newer than itself for very old ones.
    if "avx512f" in cpu_info().get("flags", ""):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    if cores is not None:
        # Inherited from the start, the limit also binds the threads that imports create.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[-cores:])
        pool.submit(int).result()
        os.sched_setaffinity(0, allowed)
    return pool


def cpu_info() -> dict[str, str]:
    file = Path("/proc/cpuinfo")
    lines = (line.partition(":") for line in file.read_text().splitlines()) if file.exists() else ()
    return {name.strip(): value.strip() for name, _, value in lines}


def measure(searcher: Searcher, problem: Problem, seconds: float, runs: int) -> Timing:
    """The best of `runs` searches. A peer gets only as many queries as fit in `seconds`."""
    reference, queries = problem.load("reference", searcher), problem.load("queries", searcher)
    searcher.build(reference[: problem.k + 1], problem.metric, **searcher.settings)  # Imports.
    start = time.perf_counter()
    search = searcher.build(reference, problem.metric, **searcher.settings)
    build_seconds = time.perf_counter() - start

    def timed(count: int) -> tuple[float, tuple[Array | None, Array | None]]:
        start = time.perf_counter()
        answers = search(queries[:count], problem.k)
        return time.perf_counter() - start, answers

    count = len(queries) if searcher == KNNSCORE else _FIRST_BATCH
    first, answers = timed(count)
    elapsed = first if searcher == KNNSCORE else timed(count)[0]
    while count < len(queries) and elapsed < seconds / 2:
        count = min(count * min(round(seconds / elapsed), 16), len(queries))
        elapsed, answers = timed(count)
    # Short searches warm up first, since knnscore compiles only once they have added up.
    while elapsed < seconds / 2:
        elapsed += timed(count)[0]
    times = []
    for _ in range(runs):
        elapsed, answers = timed(count)
        times.append(elapsed)
    if searcher != KNNSCORE:
        first = min(times) * len(queries) / count
    agreement = _agreement(searcher, problem, reference, queries, *answers)
    return Timing(searcher, count / min(times), build_seconds, first, count, agreement)


def _agreement(
    searcher: Searcher,
    problem: Problem,
    reference: Array,
    queries: Array,
    distances: Array | None,
    rows: Array | None,
) -> float:
    """knnscore must match to the bit. A peer may break ties its own way, and round to float32."""
    if rows is None:
        return 1.0
    checked = min(len(rows), len(problem.rows))
    if searcher == KNNSCORE:
        assert distances is not None
        np.testing.assert_array_equal(rows[:checked], problem.rows[:checked])
        np.testing.assert_array_equal(distances[:checked], problem.distances[:checked])
        return 1.0
    found = [
        nearest(reference[np.ravel(rows[query])], queries[[query]], problem.k, problem.metric)[0][0]
        for query in range(checked)
    ]
    close = np.isclose(found, problem.distances[:checked], rtol=1e-3, atol=1e-6)
    return float(close.all(axis=1).mean())
