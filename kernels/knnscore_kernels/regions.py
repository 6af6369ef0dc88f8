"""Lets an L2 sweep skip whole tiles, where the points lie in clusters.

Along the line from one centre to another, a cluster of many columns is thin. So the gap along that
line bounds the distance to it far better than a box or a ball does. docs/kernel.md derives it.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knnscore_kernels.arrays import (
    Array,
    Integers,
    Rows,
    aligned,
    product,
    row_blocks,
    sample,
    spans,
)
from knnscore_kernels.batches import cores, for_each
from knnscore_kernels.clusters import find_centres, nearest_centres, squared_distances
from knnscore_kernels.contract import USUAL_K
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.points import Points
from knnscore_kernels.shapes import TILE
from knnscore_kernels.sketches import LEAST_STEP, ROUNDING

_FEWEST_ROWS = 16 * TILE
_ROWS_A_REGION = 256
_MOST_REGIONS = 256
_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 1 << 22
_PROBES = 128
_VALUES_AT_ONCE = 1 << 18
_STRAYS = 0.005  # The share of the points that are too far from any centre to join its region.
_WORTHWHILE = 0.55  # Of the tiles, the most that a usual query may have to visit.
_REGIONS_A_TILE = 2.5  # A tile is skipped only if all its regions are. Adjacent ones often agree.


class Sides(NamedTuple):
    """Where N rows lie among C centres."""

    homes: Integers  # [N]: the nearest centre.
    products: Array  # [N, C]
    errors: Array  # [N, C]: how far each product may be off.
    gaps: Array  # [N]: roughly the squared distance from the nearest centre.

    @classmethod
    def of(cls, rows: Array, centres: Array) -> "Sides":
        products = product(rows, centres.T)
        homes, columns = nearest_centres(products, centres), rows.shape[1]
        lengths, spokes = (Norm(2).of(each) + LEAST_STEP * columns**0.5 for each in (rows, centres))
        gaps = lengths**2 + spokes[homes] ** 2 - 2 * products[np.arange(len(rows)), homes]
        return cls(homes, products, lengths[:, None] * (spokes * _product_error(columns)), gaps)

    def outward(self) -> Array:
        """[N, C]: no less than the product of each row with the line from its home to a centre."""
        at_home = np.arange(len(self.homes)), self.homes
        outward: Array = self.products + self.errors
        outward -= (self.products[at_home] - self.errors[at_home])[:, None]
        return outward


def _product_error(columns: int) -> float:
    """As a share of two lengths, the rounding of their product and of the sums that it enters."""
    return 2 * (columns + 8) * ROUNDING


@dataclass(frozen=True)
class Regions:
    """The points of a region are adjacent in the tiles. Strays come last, and are never skipped."""

    centres: Array  # [C, D] float32
    fronts: Array  # [C, C]: at [a, b], the greatest `outward` towards a of any point in region b.
    slopes: Array  # [C, C]: just under 1 over the distance between two centres, or else 0.
    ends: Integers  # [C]: the position after each region's last.
    visited: float  # The share of the tiles that a usual query has to visit.

    def least_scores(self, queries: Array, tiles: int, batch: int) -> Array:
        """[tiles, batch] scores that no point of a tile is under, for [Q, D] placed queries."""
        by_region = np.empty((len(self.centres), len(queries)), np.float32)
        for block in row_blocks(len(queries), len(self.centres)):
            by_region[:, block] = self.least_by_region(queries[block]).T
        starts = np.arange(0, self.ends[-1] - TILE + 1, TILE)
        firsts, lasts = np.searchsorted(self.ends, [starts, starts + TILE - 1], side="right")
        scores = aligned((tiles, batch), np.float32)
        scores[:] = 0
        for to_tile, first, last in zip(scores, firsts, lasts, strict=False):
            by_region[first : last + 1].min(axis=0, out=to_tile[: len(queries)])
        return scores

    def least_by_region(self, queries: Array) -> Array:
        sides = Sides.of(queries, self.centres)
        gaps = sides.outward()
        gaps += self.fronts.take(sides.homes, axis=0)
        gaps *= self.slopes.take(sides.homes, axis=0)
        scores: Array = np.square(np.minimum(gaps, 0, out=gaps), out=gaps)
        return scores


class Draft(NamedTuple):
    """Regions as a sample suggests them."""

    centres: Array
    limit: float  # The squared distance from its centre past which a point is a stray.
    visited: float  # The share of the tiles that a usual query will have to visit.

    def divide(self, points: Rows, place: Callable[[Array], Array]) -> tuple[Regions, Integers]:
        """The regions, and that of each point. A stray's is past the last.

        `place` gives the float32 coordinates of some points.
        """
        centres, homes = self.centres, np.empty(len(points), np.int64)
        fronts = np.full((len(centres) + 1, len(centres)), -np.inf, np.float32)
        lock = threading.Lock()

        def settle(span: slice) -> None:
            sides = Sides.of(place(points[span]), centres)
            homes[span] = np.where(sides.gaps <= self.limit, sides.homes, len(centres))
            order = np.argsort(homes[span])
            present, starts = np.unique(homes[span][order], return_index=True)
            farthest = np.maximum.reduceat(sides.outward()[order], starts)
            with lock:
                fronts[present] = np.maximum(fronts[present], farthest)

        for_each(settle, spans(len(points), _VALUES_AT_ONCE // max(centres.shape)), cores())
        sizes = np.bincount(homes, minlength=len(fronts))[:-1]
        wide = centres.astype(np.float64)
        apart = np.array([Norm(2).of(wide - centre) for centre in wide])
        slopes = np.where(apart > LEAST_STEP, (1 - 8 * ROUNDING) / apart, 0).astype(np.float32)
        # An empty region rules nothing in. Its infinite front must not meet a slope of 0.
        slopes[:, sizes == 0] = 1
        return Regions(centres, fronts[:-1].T.copy(), slopes, np.cumsum(sizes), self.visited), homes


def draft_regions(points: Points, frame: Frame) -> Draft | None:
    """Regions for the points, unless they would spare a usual query too little."""
    count, columns = points.shape
    size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // columns, count)
    if count < _FEWEST_ROWS or size < 4 * _PROBES:
        return None
    chosen = np.random.default_rng(0).permutation(sample(np.arange(count), size))
    probes, rows = np.split(frame.coordinates(points[chosen]), [_PROBES])
    centres = find_centres(rows, min(count // _ROWS_A_REGION, _MOST_REGIONS, size // 16))
    draft = Draft(centres, float(np.quantile(Sides.of(rows, centres).gaps, 1 - _STRAYS)), 1)
    regions, _ = draft.divide(rows, np.asarray)
    reach = np.sort(squared_distances(probes, rows))[:, USUAL_K * len(rows) // count, None]
    spared = (regions.least_by_region(probes) > np.maximum(reach, 0)) * np.diff(
        regions.ends, prepend=0
    )
    visited = 1 - float(spared.sum(axis=1).mean() / len(rows)) ** _REGIONS_A_TILE
    visited = max(visited, TILE / count)
    return draft._replace(visited=visited) if visited < _WORTHWHILE else None
