"""Times a reference searched as shards, in turn, against the same reference in one index.

python -m benchmarks.kernel.shards narrow
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.kernel.workloads import clustered, embeddings
from knnscore_kernels import Index
from knnscore_kernels.arrays import Floats, runs

_SHARDS = 8
_K = 5
_TABLES = {
    "narrow": (partial(clustered, 16, _SHARDS * 1_000_000, 32_768), np.float64),
    "wide": (partial(embeddings, 768, _SHARDS * 43_500, 2048), np.float32),
}


def in_turn(shards: list[Index], queries: Floats, *, with_reach: bool) -> Floats:
    """The [Q, k] least distances over shards that have no copies."""
    best = np.full((len(queries), 2 * _K), np.inf)
    for shard in shards:
        reach = best[:, _K - 1].copy() if with_reach else None
        found = shard.nearest(queries, _K, most=_K, reach=reach)
        best[:, _K:] = np.inf
        best.put(runs(np.arange(len(queries)) * 2 * _K + _K, found.sizes), found.distances)
        best.sort()
    return best[:, :_K]


def _timed(name: str, search: Callable[[], Any], count: int) -> Any:
    """Prints the best processor time of three runs, after one that compiles."""
    distances, seconds = search(), []
    for _ in range(3):
        start = time.process_time()
        search()
        seconds.append(time.process_time() - start)
    print(f"{name:24} {min(seconds) / count * 1e6:8.1f} µs a query")
    return distances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=_TABLES)
    load, dtype = _TABLES[parser.parse_args().table]
    table, queries = load()
    reference = table.astype(dtype, copy=False)
    del table
    whole = Index(reference, threads=1, copy=False)
    shards = [Index(rows, threads=1, copy=False) for rows in np.split(reference, _SHARDS)]
    expected = _timed("one index", lambda: whole.search(queries, _K)[0], len(queries))
    for name, with_reach in [("shards", False), ("shards, with a reach", True)]:
        search = partial(in_turn, shards, queries, with_reach=with_reach)
        np.testing.assert_array_equal(_timed(name, search, len(queries)), expected)
    for name, reach in [("a first shard", None), ("a last shard", expected[:, -1])]:
        _timed(name, partial(shards[-1].nearest, queries, _K, most=_K, reach=reach), len(queries))


if __name__ == "__main__":
    main()
