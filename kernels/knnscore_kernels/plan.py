"""Chooses the first filter for a reference. The choice is the same on every machine."""

import math

from knnscore_kernels.boxes import Boxes
from knnscore_kernels.frame import Frame
from knnscore_kernels.metrics import Norm
from knnscore_kernels.points import Points
from knnscore_kernels.regions import draft_regions
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.shapes import TILE
from knnscore_kernels.sketches import FAST_PRODUCT, SLOW_PRODUCT
from knnscore_kernels.tiles import Tiles

RARELY_PRUNES = 128  # Past this many columns, a tree is not worth building to find out.
_ALWAYS_PRUNES = 8  # Up to this many, no estimate is needed.
_GAP_NANOSECONDS = 0.01
_PRODUCT_NANOSECONDS = math.sqrt(FAST_PRODUCT * SLOW_PRODUCT)


def arrange(points: Points, norm: Norm, ranks: Ranks | None) -> Boxes | Tiles:
    """A tree's boxes where they prune enough to beat a sweep, and otherwise a sweep's tiles."""
    rows, columns = points.shape

    # Costs are rough nanoseconds for one query. Near a crossover, either choice does well.
    a_column = _GAP_NANOSECONDS if norm.power == 1 else _PRODUCT_NANOSECONDS
    every_tile = rows * (0.3 + columns * a_column)

    def beats_sweep(visited: float) -> bool:
        return 0.15 * columns * visited < 5000 + every_tile

    def beats_regions(visited: float) -> bool:
        spare = 0.15 * columns * visited - 10_000 - 0.05 * rows
        if norm.power == 1 or spare < 0:
            return True
        draft = draft_regions(points, Frame.around(points, norm, "float32", turn=False))
        return draft is None or spare < draft.visited * every_tile

    if (
        points.caps is not None  # Sketches cannot cap a gap.
        or columns <= _ALWAYS_PRUNES
        or (ranks and beats_sweep(float((ranks.group_sizes() ** 2).sum() / rows)))
    ):
        return Boxes.over(points, norm, "float32", ranks)
    if columns <= RARELY_PRUNES:
        boxes = Boxes.over(points, norm, "float32", ranks)
        visited = 0 if rows <= TILE else boxes.rows_visited(ranks.groups() if ranks else None)
        if beats_sweep(visited) and beats_regions(visited):
            return boxes
        del boxes
    return Tiles.over(points, norm, ranks)
