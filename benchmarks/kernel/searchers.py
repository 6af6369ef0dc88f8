"""Every search in the race, behind one signature.

Each imports its library when it is built, so that a process holds one library's threads only.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from knnscore_kernels.arrays import Array
from knnscore_kernels.contract import MetricName

Search = Callable[[Array, int], tuple[Array | None, Array | None]]
"""From [Q, D] queries and k to [Q, k] distances and rows."""

_WIDEST_FOR_TREES = 64  # Past this, a peer's tree takes minutes and visits every leaf.


@dataclass(frozen=True)
class Searcher:
    """One library at one setting. For cosine, a peer is handed vectors of unit length."""

    name: str
    build: Callable[..., Search]
    dtype: type[np.floating]
    settings: dict[str, Any] = field(default_factory=dict)


def _knnscore(reference: Array, metric: MetricName) -> Search:
    import knnscore_kernels.compiled  # noqa: F401 - no side's imports are timed
    from knnscore_kernels import Index

    return Index(reference, metric).search


def _power(metric: MetricName) -> int:
    return 1 if metric == "l1" else 2


def _scikit_learn(reference: Array, metric: MetricName, intel: bool, **settings: Any) -> Search:
    if intel:
        from sklearnex.neighbors import NearestNeighbors
    else:
        from sklearn.neighbors import NearestNeighbors
    search: Search = (
        NearestNeighbors(p=_power(metric), n_jobs=-1, **settings).fit(reference).kneighbors
    )
    return search


def _scipy(reference: Array, metric: MetricName, **settings: Any) -> Search:
    from scipy.spatial import cKDTree

    tree = cKDTree(reference, **settings)
    return lambda queries, k: tree.query(queries, k, p=_power(metric), workers=-1)


def _pykdtree(reference: Array, metric: MetricName, **settings: Any) -> Search:
    from pykdtree.kdtree import KDTree

    search: Search = KDTree(reference, **settings).query
    return search


def _faiss(reference: Array, metric: MetricName, blas: bool) -> Search:
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 0 if blas else 2**31 - 1
    kind = {"l1": faiss.METRIC_L1, "l2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT}
    index = faiss.IndexFlat(reference.shape[1], kind[metric])
    index.add(reference)
    search: Search = index.search
    return search


def _textbook(reference: Array, metric: MetricName) -> Search:
    """Subtract with broadcasting, reduce, and take `top_k`: a plain dense scan, compiled."""
    import tensorflow as tf

    def nearest(rows: tf.Tensor, queries: tf.Tensor, k: int) -> tf.Tensor:
        gaps = queries[:, None, :] - rows[None, :, :]
        terms = tf.abs(gaps) if metric == "l1" else tf.square(gaps)
        return tf.math.top_k(-tf.reduce_sum(terms, axis=2), k).indices

    compiled = tf.function(nearest, jit_compile=True, autograph=False)
    rows = tf.constant(reference)
    step = 8 if reference.size > 1 << 20 else 64

    def search(queries: Array, k: int) -> tuple[None, Array]:
        parts = np.split(queries, range(step, len(queries), step))
        return None, np.concatenate([compiled(rows, part, k) for part in parts])

    return search


def _matmul(reference: Array, metric: MetricName) -> Search:
    """Only the float32 products of every pair: no float32 brute-force search can beat it."""

    def multiply(queries: Array, k: int) -> tuple[None, None]:
        products = np.empty((len(queries), 2048), np.float32)
        for block in np.split(reference, range(2048, len(reference), 2048)):
            np.matmul(queries, block.T, out=products[:, : len(block)])
        return None, None

    return multiply


KNNSCORE = Searcher("knnscore", _knnscore, np.float64)
TEXTBOOK = Searcher("textbook TensorFlow", _textbook, np.float32)
MATMUL = Searcher("float32 matmul", _matmul, np.float32)

PEER_NAMES = (
    "sklearn tree",
    "sklearn brute",
    "oneDAL tree",
    "oneDAL brute",
    "cKDTree",
    "pykdtree",
    "Faiss",
)


def peers(metric: MetricName, columns: int) -> Iterator[Searcher]:
    """Every peer that supports the metric, at each setting that could be its best."""
    for name, intel in [("sklearn brute", False), ("oneDAL brute", True)]:
        yield Searcher(name, _scikit_learn, np.float32, {"intel": intel, "algorithm": "brute"})
    yield Searcher("Faiss", _faiss, np.float32, {"blas": False})
    if metric != "l1":
        yield Searcher("Faiss", _faiss, np.float32, {"blas": True})
    if columns > _WIDEST_FOR_TREES:
        return
    yield Searcher(
        "sklearn tree", _scikit_learn, np.float64, {"intel": False, "algorithm": "kd_tree"}
    )
    for leaf in (16, 64):
        # Sliding-midpoint splits search faster than SciPy's default, which is the median.
        yield Searcher("cKDTree", _scipy, np.float64, {"leafsize": leaf, "balanced_tree": False})
    if metric != "l1":
        for dtype in (np.float32, np.float64):
            yield Searcher(
                "oneDAL tree", _scikit_learn, dtype, {"intel": True, "algorithm": "kd_tree"}
            )
        for leaf in (16, 32):
            yield Searcher("pykdtree", _pykdtree, np.float32, {"leafsize": leaf})
