"""Writes the input of the timed jobs, once, under `build/benchmarks/`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.kernel.workloads import Split
from knnscore_kernels.contract import MetricName

FOLDER = Path("build/benchmarks")

_WIDEST_AS_COLUMNS = 64
_VALUES_A_GROUP = 1 << 22


def as_table(points: np.ndarray) -> pa.Table:
    """An id, a target and the features: a column each or, if wide, one float32 vector."""
    rows, width = points.shape
    if width > _WIDEST_AS_COLUMNS:
        features = {"x": pa.FixedSizeListArray.from_arrays(points.astype("f4").ravel(), width)}
    else:
        features = {f"x{column}": points[:, column] for column in range(width)}
    return pa.table({"id": np.arange(rows), "y": np.sin(points[:, 0]) + points[:, 1], **features})


@dataclass(frozen=True)
class Files:
    """A job's input. Its tables are drawn only if a file is not there yet."""

    name: str
    draw: Callable[[], Split]
    metric: MetricName

    def reference(self) -> Path:
        return self._written("reference", lambda: self.draw().reference, "parquet", 1)

    def queries(self, kind: str = "parquet", rows: int | None = None, parts: int = 1) -> Path:
        """A folder with the first `rows` queries, or all, in `parts` files."""
        name = f"{rows or 'all'}-{parts}-{kind}"
        return self._written(name, lambda: self.draw().queries[:rows], kind, parts)

    def _written(self, name: str, points: Callable[[], np.ndarray], kind: str, parts: int) -> Path:
        folder = FOLDER / self.name / name
        if folder.exists():
            return folder
        draft = folder.with_suffix(".draft")
        draft.mkdir(parents=True, exist_ok=True)
        values = points()
        table, step = as_table(values), -(-len(values) // parts)
        for part in range(parts):
            piece, path = table.slice(part * step, step), draft / f"{part:04}.{kind}"
            if kind == "csv":
                pyarrow.csv.write_csv(piece, path)
            else:
                group = _VALUES_A_GROUP // values.shape[1]
                pq.write_table(piece, path, row_group_size=group, use_dictionary=False)
        return draft.rename(folder)
