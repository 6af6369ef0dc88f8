"""All that an index holds, as plain data that NumPy alone builds and any machine can search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from knnscore_kernels import plan
from knnscore_kernels.arrays import Array, Floats, Integers, aligned_copy, as_aligned, padded
from knnscore_kernels.boxes import Boxes
from knnscore_kernels.contract import MetricName
from knnscore_kernels.frame import Frame
from knnscore_kernels.gauge import Gauge
from knnscore_kernels.metrics import METRICS, Metric, Norm
from knnscore_kernels.nearest import Copies
from knnscore_kernels.points import Points
from knnscore_kernels.projection import Projected
from knnscore_kernels.regions import Regions
from knnscore_kernels.restrictions import Ranks
from knnscore_kernels.saving import describe, rebuild
from knnscore_kernels.scaling import Scaling
from knnscore_kernels.shapes import shared_size
from knnscore_kernels.sketches import Gaps, Products
from knnscore_kernels.tiles import Sketches, Tiles

# The names and fields of these records are the saved format, so a change to them needs a new one.
_FORMAT = 1
_RECORDS = (
    *(Points, Scaling, Copies, Ranks, Frame, Norm, Boxes),
    *(Tiles, Regions, Gauge, Sketches, Products, Projected, Gaps),
)


@dataclass(frozen=True)
class Contents:
    metric_name: MetricName
    points: Points
    ranks: Ranks | None
    arranged: Boxes | Tiles

    @classmethod
    def of(
        cls,
        table: Array,
        metric_name: MetricName,
        *,
        caps: Floats | None,
        scaling: Scaling | None,
        ranks: Integers | None,
        groups: Integers | None,
        copy: bool,
    ) -> Self:
        metric = replace(METRICS[metric_name], caps=caps)
        points = Points.of(table, metric, scaling, ranks)
        ranked = None
        if ranks is not None:
            rows = points.first_rows(np.arange(len(points)))
            ranked = Ranks.of(ranks[rows], 0 * rows if groups is None else groups[rows])
        arranged = plan.arrange(points, metric.norm, ranked)
        # Copying last keeps the copy out of the build's peak.
        stored = points.table
        if isinstance(arranged, Tiles) and arranged.gauge.copy is None:
            stored = as_aligned(padded(stored, shared_size(*stored.shape)))
        if copy and np.may_share_memory(stored, table):
            stored = aligned_copy(stored)
        return cls(metric_name, replace(points, table=stored), ranked, arranged)

    @property
    def metric(self) -> Metric:
        return replace(METRICS[self.metric_name], caps=self.points.caps)

    def export(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays: dict[str, Array] = {}
        parts = {name: describe(part, name, arrays) for name, part in vars(self).items()}
        return {"format": _FORMAT, "parts": parts}, arrays

    @classmethod
    def restore(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        if description.get("format") != _FORMAT:
            raise ValueError(
                f"the index has format {description.get('format')}, "
                f"but this version of knnscore reads format {_FORMAT}"
            )
        try:
            parts = description["parts"].items()
            return cls(**{name: rebuild(part, arrays, _RECORDS) for name, part in parts})
        except (KeyError, TypeError) as error:
            raise ValueError(f"the saved index is incomplete: {error!r}") from error
