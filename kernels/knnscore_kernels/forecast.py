"""Judges whether a projection pays for a batch of queries, on this processor."""

from functools import partial

import numpy as np

from knnscore_kernels.arrays import Array, Integers, aligned, padded
from knnscore_kernels.comparisons import for_products, multiply, product_nanoseconds
from knnscore_kernels.points import Points
from knnscore_kernels.projection import cost, share_measured
from knnscore_kernels.tiles import Sketches, Tiles
from knnscore_kernels.xla import CPU, as_tensor

_PROBES = 16
_JUDGES = 4096
_TOLERATED = 1.1  # So few probes are noisy, and a second sketch has to be compiled.


def best_sketches(
    tiles: Tiles,
    points: Points,
    queries: Array,
    k: int,
    within: Integers | None,
    ceilings: Array,
    device: str,
) -> Sketches:
    """The projected sketches, unless a large k or strange [Q, D] queries leave too much in reach.

    `ceilings` are the [Q] scores that are out of reach from the start.
    """
    if tiles.projected is None or tiles.sampled is None:
        return tiles.full
    width, full_width = tiles.projected.codes.shape[-1], tiles.full.codes.shape[-1]
    speed, visited = product_nanoseconds(device), tiles.regions.visited if tiles.regions else 1
    price = partial(cost, points, width, product_nanoseconds=speed, visited=visited)
    if price(tiles.usual_share if np.isinf(ceilings).all() else 0) >= full_width:
        return tiles.full
    probes = slice(None, None, -(-len(queries) // _PROBES))
    scores, bounds = (
        _scores(each, queries[probes], tiles.sampled) for each in (tiles.full, tiles.projected)
    )
    if within is not None and tiles.ranks is not None:
        ranks = tiles.ranks.take(tiles.sampled)
        barred = (ranks < within[probes, :1]) | (within[probes, 1:] <= ranks)
        scores[barred] = bounds[barred] = np.inf
    share = share_measured(bounds, np.sort(scores), k, len(tiles.order), ceilings[probes, None])
    return tiles.projected if price(share) < _TOLERATED * full_width else tiles.full


def _scores(sketches: Sketches, queries: Array, places: Integers) -> Array:
    """The [Q, places] scores between the stand-ins of queries and of some of the points."""
    sketched = sketches.sketch.encode(queries)
    width = sketches.codes.shape[-1]
    codes = aligned((_JUDGES, width), np.int8)
    sketches.codes.reshape(-1, width).take(padded(places, _JUDGES), axis=0, out=codes, mode="clip")
    probes = for_products(padded(sketched.codes, _PROBES), CPU)
    products = np.asarray(multiply(as_tensor(probes), as_tensor(codes)))
    scores: Array = products[: len(queries), : len(places)].astype(np.float32)
    scores *= sketches.sketch.gain * sketched.weights[:, None] * sketches.weights.take(places)
    scores += sketched.offsets[:, None] + sketches.offsets.take(places)
    return scores
