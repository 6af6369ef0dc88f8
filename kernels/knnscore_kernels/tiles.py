"""What the sweep filter searches: the sketches of the points, in tiles of 32 by 32."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knnscore_kernels.arrays import (
    Array,
    Integers,
    aligned,
    as_aligned,
    as_row_numbers,
    padded,
    sample,
    spans,
)
from knnscore_kernels.frame import Frame
from knnscore_kernels.gauge import Gauge, gauge_for
from knnscore_kernels.metrics import Norm
from knnscore_kernels.points import Points
from knnscore_kernels.projection import project
from knnscore_kernels.regions import Regions, draft_regions
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.shapes import LANES, TILE, shared_size
from knnscore_kernels.sketches import Gaps, Products, Sketch, Sketched, encode_all, telling_columns

_TYPICAL_ROWS = 512


@dataclass(frozen=True, eq=False)
class Sketches:
    """Every point's stand-in under one sketch. A tile's adjacent points share a lane."""

    sketch: Sketch
    codes: Array  # [tiles, ...], as the sketch arranges them.
    weights: Array  # [tiles, depth, lanes]
    offsets: Array  # As the weights, and infinite in spare places.
    errors: Array  # [tiles, lanes]: the largest in each lane.


@dataclass(frozen=True)
class Tiles:
    """The full sketches, and shorter ones if a projection pays on some processor."""

    frame: Frame
    gauge: Gauge
    full: Sketches
    projected: Sketches | None
    sampled: Integers | None  # The places, among all tiles, of the points that judge a projection.
    usual_share: float  # Of the points, how many a projection leaves to be measured.
    regions: Regions | None
    ranks: Array | None  # As the weights.
    order: Integers  # The point at each position.
    rows: Array  # [tiles * TILE]: the row that the gauge measures for each position.

    @classmethod
    def over(cls, points: Points, norm: Norm, ranks: Ranks | None) -> Self:
        gauge, frame = gauge_for(points, Frame.around(points, norm, "float32", turn=False))
        typical = frame.coordinates(sample(points, _TYPICAL_ROWS))
        telling = telling_columns(typical, norm)
        full = Products(telling) if norm.power == 2 else Gaps.among(typical, telling)
        regions, homes, projection = None, np.zeros(len(points), np.int64), None
        if norm.power == 2:
            if draft := draft_regions(points, frame):
                regions, homes = draft.divide(points, frame.coordinates)
            projection = project(points, frame, len(telling), draft.visited if draft else 1)
        sketches: list[Sketch] = [full, projection.sketch] if projection else [full]
        encoded = encode_all([sketch.encode for sketch in sketches], points, frame.coordinates)
        # A lane shares its worst error, so points with large errors are best kept together.
        order = np.lexsort((np.sum([each.errors for each in encoded], axis=0), homes))
        tiles = -(-shared_size(points.row_count, points.shape[1]) // TILE)
        laid_out = [_lay_out(*each, order, tiles) for each in zip(sketches, encoded, strict=True)]
        sampled = None
        if projection:
            is_judge = _tiled(np.isin(order, projection.judges), tiles)
            sampled = as_row_numbers(np.flatnonzero(is_judge))
        rows = order if gauge.copy is not None else points.first_rows(order)
        return cls(
            frame,
            gauge,
            full=laid_out[0],
            projected=laid_out[1] if projection else None,
            sampled=sampled,
            usual_share=projection.share if projection else 1.0,
            regions=regions,
            ranks=_tiled(ranks.of_points.take(order), tiles) if ranks else None,
            order=as_row_numbers(order),
            rows=as_aligned(padded(rows.astype(np.int32), tiles * TILE)),
        )


def _lay_out(sketch: Sketch, points: Sketched, order: Integers, tiles: int) -> Sketches:
    def arranged(tile: slice) -> Array:
        codes = _tiled(points.codes.take(order[tile], axis=0), 1)
        return sketch.arrange(codes.reshape(1, TILE, -1))

    empty = arranged(slice(0))
    codes = aligned((tiles, *empty.shape[1:]), empty.dtype)
    for number, tile in enumerate(spans(tiles * TILE, TILE)):
        codes[number] = arranged(tile)
    return Sketches(
        sketch,
        codes,
        weights=_tiled(points.weights.take(order), tiles),
        offsets=_tiled(points.offsets.take(order), tiles, np.inf),
        errors=as_aligned(_tiled(points.errors.take(order), tiles).max(axis=1)),
    )


def _tiled(values: Array, tiles: int, fill: float = 0) -> Array:
    values = padded(values, tiles * TILE, fill=fill)
    return as_aligned(values.reshape(tiles, LANES, LANES, *values.shape[1:]).swapaxes(1, 2))
