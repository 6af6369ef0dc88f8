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
from benchmarks.kernel.words import word_embeddings
from knnscore_kernels.arrays import Floats
from knnscore_kernels.contract import MetricName

ROWS = 131_072
_CLUSTERS = 48


class Split(NamedTuple):
    reference: Floats
    queries: Floats


@dataclass(frozen=True)
class Workload:
    """`load` raises OSError where its data cannot be had.

    A workload that is not `in_means` searches a table that another one already stands for.
    """

    name: str
    load: Callable[[], Split]
    metric: MetricName
    k: int = 5
    in_means: bool = True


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


def heavy_tailed(columns: int, rows: int = 100_000, queries: int = 8192) -> Split:
    """Low-rank clusters of unequal sizes and widths, with noise from Student's t (3 degrees)."""
    random = np.random.default_rng(columns)
    table = 0.15 * random.standard_t(3, size=(rows + queries, columns))
    shares = random.dirichlet(np.ones(_CLUSTERS))
    clusters = random.choice(_CLUSTERS, size=len(table), p=shares)
    for cluster in range(_CLUSTERS):
        members = np.flatnonzero(clusters == cluster)
        rank = random.integers(2, min(columns // 2, 48), endpoint=True)
        basis = random.normal(scale=random.uniform(0.3, 1) / np.sqrt(rank), size=(rank, columns))
        centre = random.normal(scale=0.7, size=columns)
        table[members] += centre + random.normal(size=(len(members), rank)) @ basis
    return Split(table[:rows], table[rows:])


def uniform(columns: int, rows: int = ROWS, queries: int = 32_768) -> Split:
    table = np.random.default_rng(0).random((rows + queries, columns))
    return Split(table[:rows], table[rows:])


def _held_out(table: Floats) -> Split:
    """Takes as queries a random fifth of the rows, less those that the table has given before."""
    table = np.random.default_rng(0).permutation(table)
    rows = len(table) * 4 // 5
    is_new = ~pd.DataFrame(table).duplicated().to_numpy()
    return Split(table[:rows], table[rows:][is_new[rows:]])


def _real(file: str, columns: slice, **options: Any) -> Split:
    """A table's complete rows, with the reference scaled to [0, 1] as a job would scale it."""
    if "KNNSCORE_TEST_DATA" not in os.environ:
        raise FileNotFoundError("KNNSCORE_TEST_DATA is not set")
    frame = pd.read_csv(Path(os.environ["KNNSCORE_TEST_DATA"], "tables", file), **options)
    reference, queries = _held_out(frame.iloc[:, columns].dropna().to_numpy(np.float64))
    low, spread = reference.min(axis=0), np.ptp(reference, axis=0)
    spread[spread == 0] = np.inf
    return Split((reference - low) / spread, (queries - low) / spread)


_casp = partial(_real, "CASP.csv", slice(1, None))
_mnist = partial(_real, "mnist_test.csv.gz", slice(1, None), header=None)

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("clustered-3-l2", partial(clustered, 3), "l2"),
        Workload("clustered-30-l2", partial(clustered, 30, queries=32_768), "l2"),
        Workload("million-12-l2", partial(clustered, 12, rows=1_000_000), "l2"),
        Workload("embeddings-128-l2", partial(embeddings, 128), "l2"),
        Workload("embeddings-768-l2", partial(embeddings, 768, queries=4096), "l2"),
        Workload("heavy-6-l2", partial(heavy_tailed, 6, queries=65_536), "l2"),
        Workload("heavy-48-l2", partial(heavy_tailed, 48), "l2"),
        Workload("heavy-96-l2", partial(heavy_tailed, 96), "l2"),
        Workload("heavy-512-l2", partial(heavy_tailed, 512, queries=4096), "l2"),
        Workload("skin-l2", partial(_real, "Skin_NonSkin.txt", slice(3)), "l2"),
        Workload("casp-l2", _casp, "l2"),
        Workload("casp-l2-k1", _casp, "l2", k=1, in_means=False),
        Workload("casp-l2-k100", _casp, "l2", k=100, in_means=False),
        Workload("letter-l2", partial(_real, "letter-recognition.data", slice(1, None)), "l2"),
        Workload("mnist-l2", _mnist, "l2"),
        Workload("sentences-cosine", lambda: _held_out(sentence_embeddings()), "cosine"),
        Workload("words-cosine", lambda: _held_out(word_embeddings()), "cosine"),
        Workload("clustered-10-l1", partial(clustered, 10), "l1"),
        Workload("uniform-10-l1", partial(uniform, 10), "l1"),
        Workload("clustered-30-l1", partial(clustered, 30, queries=32_768), "l1"),
        Workload("california-l1", partial(_real, "california_housing.csv", slice(8)), "l1"),
        Workload("casp-l1", _casp, "l1"),
        Workload("king-county-l1", partial(_real, "kc_house_data.csv", slice(3, None)), "l1"),
        Workload("mnist-l1", _mnist, "l1"),
    ]
}
