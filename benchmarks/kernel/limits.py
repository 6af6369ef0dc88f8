"""The kernel away from its best case: awkward data, growing references, and memory."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.kernel.searchers import KNNSCORE, TEXTBOOK, Searcher
from benchmarks.kernel.timing import Problem, Timing, measure, worker
from benchmarks.kernel.workloads import Split, clustered, embeddings, uniform
from benchmarks.tables import print_header, print_row, rate
from knnscore_kernels.contract import MAX_K, MetricName

_SHAPES: dict[str, tuple[Callable[[], Split], MetricName]] = {
    "131,072 x 16, l1": (lambda: clustered(16, queries=2048), "l1"),
    "32,768 x 256, l2": (lambda: embeddings(256, rows=32_768, queries=512), "l2"),
}


def _time(
    searchers: list[Searcher], splits: Iterator[tuple[str, Split]], metric: MetricName
) -> Iterator[tuple[str, list[Timing]]]:
    with worker() as process, tempfile.TemporaryDirectory() as folder:
        for name, split in splits:
            problem = Problem.save(Path(folder), split, metric, k=5)
            yield (
                name,
                [process.submit(measure, each, problem, 0.3, 1).result() for each in searchers],
            )


def _awkward(split: Split) -> Iterator[tuple[str, Split]]:
    reference, queries = split
    columns = reference.shape[1]

    def both(change: Callable[..., np.ndarray]) -> Split:
        return Split(change(reference), change(queries))

    def replaced(rows: slice, value: float) -> Split:
        changed = reference.copy()
        changed[rows] = value
        return Split(changed, queries)

    yield "unchanged", split
    yield "one row of 1e12", replaced(slice(1), 1e12)
    yield "half the rows identical", replaced(slice(0, None, 2), 0)
    yield "queries 1e3 times as far", Split(reference, queries * 1e3)
    yield "queries 1e7 times as far", Split(reference, queries * 1e7)
    yield "queries 1e15 times as far", Split(reference, queries[:512] * 1e15)
    yield "0/1 columns", both(lambda rows: (rows > 0).astype(float))
    yield "column scales from 1 to 1e6", both(lambda rows: rows * np.geomspace(1, 1e6, columns))
    yield "one column of 0 or 1e9", both(lambda rows: rows + (rows > 0) * np.eye(1, columns) * 1e9)


def cliffs() -> None:
    for shape, (load, metric) in _SHAPES.items():
        print_header(f"Awkward data: {shape}", "change", "knnscore", "plain dense scan", "ratio")
        for name, timings in _time([KNNSCORE, TEXTBOOK], _awkward(load()), metric):
            ours, plain = (timing.queries_per_second for timing in timings)
            print_row(name, rate(ours), rate(plain), f"{ours / plain:,.1f}")


def growth() -> None:
    print_header("Ten times the reference", "data", "100,000 rows", "1,000,000 rows", "time ratio")
    kinds: dict[str, Callable[[int], Split]] = {
        "clustered, 12 columns": lambda rows: clustered(12, rows),
        "uniform, 12 columns": lambda rows: uniform(12, rows, queries=8192),
        "uniform, 64 columns": lambda rows: uniform(64, rows, queries=2048),
    }
    for kind, make in kinds.items():
        splits = ((kind, make(rows)) for rows in (100_000, 1_000_000))
        small, large = (
            timing.queries_per_second for _, (timing,) in _time([KNNSCORE], splits, "l2")
        )
        print_row(kind, rate(small), rate(large), f"{small / large:.1f}")


def memory() -> None:
    print_header("Memory, MiB", "reference", "queries", "k", "index", "search, less its answers")
    for columns, queries, k in [
        (12, 2_000_000, 5),
        (30, 100_000, 100),
        (12, 20_000, MAX_K),
        (768, 8192, 5),
        (768, 2048, MAX_K),
    ]:
        with worker() as process:
            index, search = process.submit(_footprint, columns, queries, k).result()
        print_row(f"131,072 x {columns}", f"{queries:,}", f"{k:,}", f"{index:.0f}", f"{search:.0f}")


def _footprint(columns: int, count: int, k: int) -> tuple[float, float]:
    """What a built index keeps resident, and the peak above it in a search, compiling included."""
    from knnscore_kernels import Index

    reference, queries = (embeddings if columns > 100 else clustered)(columns, queries=count)
    before = _resident("VmRSS")
    index = Index(reference)
    built = _resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    answers = index.search(queries, k)
    return built - before, _resident("VmHWM") - built - sum(part.nbytes for part in answers) / 2**20


def _resident(field: str) -> float:
    found = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[0]) / 1024


SUITES = {"cliffs": cliffs, "growth": growth, "memory": memory}
