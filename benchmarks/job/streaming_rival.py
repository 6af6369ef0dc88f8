"""A reference too large for memory, as a careful script: Faiss flat, one file at a time."""

import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.job.script_rival import K, raw_points
from tests.oracle import nearest

_CHECKED, _CANDIDATES = 50, 4 * K


def stream(
    reference: Path, queries: np.ndarray, metric: str, offset: np.ndarray, spread: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The seconds spent on reading and on searching, and the first queries' exact distances.

    Those come from the oracle, over a few times k rows that Faiss picks from each file, untimed.
    """
    import faiss

    def prepared(points: np.ndarray) -> np.ndarray:
        points = points.astype(np.float32)
        if metric == "cosine":
            faiss.normalize_L2(points)
        else:
            points -= offset.astype(np.float32)
            points /= spread.astype(np.float32)
        return points

    kind = faiss.METRIC_INNER_PRODUCT if metric == "cosine" else faiss.METRIC_L2
    best, ready = faiss.ResultHeap(len(queries), K, keep_max=metric == "cosine"), prepared(queries)
    reading, searching, candidates = 0.0, 0.0, []
    for file in sorted(reference.iterdir()):
        start = time.perf_counter()
        table = pq.read_table(file)
        points = prepared(raw_points(table, np.float32))
        read = time.perf_counter()
        best.add_result(*faiss.knn(ready, points, K, kind))
        reading, searching = reading + read - start, searching + time.perf_counter() - read
        rows = faiss.knn(ready[:_CHECKED], points, _CANDIDATES, kind)[1]
        candidates.append(raw_points(table.take(np.unique(rows)), np.float64))
    scaled = ((one - offset) / spread for one in (np.vstack(candidates), queries[:_CHECKED]))
    return reading, searching, nearest(*scaled, K, metric)[0]
