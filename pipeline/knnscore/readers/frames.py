"""Takes pandas frames to Arrow, and results back."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.readers.names import fold, locate
from knnscore.readers.source import TableSource

if TYPE_CHECKING:
    import pandas as pd


def table_source(name: str, table: Any, needed: Collection[str] | None = None) -> TableSource:
    """An Arrow table or a frame as a source. A frame's columns convert only if `needed`."""
    if isinstance(table, pa.Table):
        return TableSource(name, table)
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{name} must be a DataFrame or an Arrow table, not {type(table).__name__}."
        )
    wanted = None if needed is None else set(map(fold, needed))
    columns = [
        to_arrow(series) if wanted is None or fold(str(label)) in wanted else pa.nulls(len(table))
        for label, series in table.items()
    ]
    return TableSource(name, pa.table(columns, [str(label) for label in table.columns]))


def to_arrow(series: "pd.Series") -> pa.Array:
    try:
        return pa.array(series)
    except (pa.ArrowException, OverflowError):
        # A column that mixes types is judged value by value, as a text file's would be.
        return pa.array(series.astype("string"))


def to_frame(
    table: pa.Table,
    original: "pd.DataFrame",
    positions: NDArray[np.int64],
    as_given: Iterable[str | None],
) -> "pd.DataFrame":
    """A result about the rows of `original` at `positions`, with their index.

    The columns `as_given` come straight from it, so that they keep their exact types.
    """
    frame = table.to_pandas().set_axis(original.index[positions])
    labels = [str(label) for label in original.columns]
    position = {label: index for index, label in enumerate(labels)}
    present = set(table.schema.names)
    names = [name for name in as_given if name and name in present]
    for name, label in locate("The table", labels, names).items():
        # Rows cannot be taken from a column of a view type, so the plain one stays.
        with suppress(pa.ArrowNotImplementedError):
            frame[name] = original.iloc[positions, position[label]].array
    return frame
