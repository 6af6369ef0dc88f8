"""The tables that the kernel is timed on."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.kernel.sentences import sentence_embeddings
from knnscore_kernels.arrays import Floats
from knnscore_kernels.contract import MetricName

ROWS = 131_072
_CLUSTERS = 48
_VALUES_A_CALL = 6_000_000


class Split(NamedTuple):
    reference: Floats
    queries: Floats


@dataclass(frozen=True)
class Workload:
    """`load` raises OSError where its data cannot be had."""

    name: str
    load: Callable[[], Split]
    metric: MetricName
    k: int = 5


def mixture(count: int, columns: int, rank: int, spread: float, noise: float) -> Floats:
    """Rows from Gaussians of low rank, whose centres deviate by `spread` in each column."""
    random = np.random.default_rng(0)
    rows = random.normal(scale=noise, size=(count, columns))
    clusters = random.integers(_CLUSTERS, size=count)
    for cluster in range(_CLUSTERS):
        members = np.flatnonzero(clusters == cluster)
        basis = random.normal(scale=0.5 / np.sqrt(rank), size=(rank, columns))
        centre = random.normal(scale=spread, size=columns)
        rows[members] += centre + random.normal(size=(len(members), rank)) @ basis
    return rows


def clustered(columns: int, rows: int = ROWS, queries: int = ROWS) -> Split:
    table = mixture(rows + queries, columns, max(2, columns // 3), spread=1, noise=0.05)
    return Split(table[:rows], table[rows:])


def embeddings(columns: int, rows: int = ROWS, queries: int = 8192) -> Split:
    table = mixture(rows + queries, columns, 32, spread=0.5, noise=0.15)
    return Split(table[:rows], table[rows:])


def uniform(columns: int, rows: int = ROWS, queries: int = 32_768) -> Split:
    table = np.random.default_rng(0).random((rows + queries, columns))
    return Split(table[:rows], table[rows:])


def _held_out(table: Floats) -> Split:
    """Takes a random fifth of the rows as queries."""
    table = np.random.default_rng(0).permutation(table)
    return Split(table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :])


def _real(file: str, columns: slice, **options: Any) -> Split:
    """A table's complete rows, with the reference scaled to [0, 1] as a job would scale it."""
    if "KNNSCORE_TEST_DATA" not in os.environ:
        raise FileNotFoundError("KNNSCORE_TEST_DATA is not set")
    frame = pd.read_csv(Path(os.environ["KNNSCORE_TEST_DATA"], "tables", file), **options)
    reference, queries = _held_out(frame.iloc[:, columns].dropna().to_numpy(np.float64))
    low, spread = reference.min(axis=0), np.ptp(reference, axis=0)
    spread[spread == 0] = np.inf
    # A search of a few milliseconds would mostly time the waking of threads.
    queries = np.tile(queries, (-(-min(65_536, _VALUES_A_CALL // len(low)) // len(queries)), 1))
    return Split((reference - low) / spread, (queries - low) / spread)


_casp = partial(_real, "CASP.csv", slice(1, None))
_mnist = partial(_real, "mnist_test.csv.gz", slice(1, None), header=None)

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("clustered-3-l2", partial(clustered, 3), "l2"),
        Workload("clustered-10-l1", partial(clustered, 10), "l1"),
        Workload("uniform-10-l1", partial(uniform, 10), "l1"),
        Workload("clustered-30-l1", partial(clustered, 30, queries=32_768), "l1"),
        Workload("clustered-30-l2", partial(clustered, 30, queries=32_768), "l2"),
        Workload("embeddings-128-l2", partial(embeddings, 128), "l2"),
        Workload("embeddings-768-l2", partial(embeddings, 768, queries=4096), "l2"),
        Workload("california-l1", partial(_real, "california_housing.csv", slice(8)), "l1"),
        Workload("casp-l1", _casp, "l1"),
        Workload("casp-l2", _casp, "l2"),
        Workload("letter-l2", partial(_real, "letter-recognition.data", slice(1, None)), "l2"),
        Workload("king-county-l1", partial(_real, "kc_house_data.csv", slice(3, None)), "l1"),
        Workload("mnist-l2", _mnist, "l2"),
        Workload("mnist-l1", _mnist, "l1"),
        Workload("skin-l2", partial(_real, "Skin_NonSkin.txt", slice(3)), "l2"),
        Workload("sentences-cosine", lambda: _held_out(sentence_embeddings()), "cosine"),
        Workload("million-12-l2", partial(clustered, 12, rows=1_000_000), "l2"),
        Workload("casp-l2-k1", _casp, "l2", k=1),
        Workload("casp-l2-k100", _casp, "l2", k=100),
    ]
}
