"""Turns batches of query records into points that are ready to search, in batches of one size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.features.screen import ORIGIN, Screen, origin
from knnscore.job import Settings
from knnscore.model.reference import Fit
from knnscore.schema import Rows
from knnscore.values.labels import label_text
from knnscore.values.types import conform, is_text


@dataclass(frozen=True)
class Queries:
    """Usable rows, and the `rejected` ones that stood among them.

    `points` is scaled, [rows, features]. `carried` holds the output's leading columns.
    `actual` is each row's own target, as float64 or as a label's text; null if it has none.
    """

    points: NDArray[np.float64]
    carried: pa.Table
    actual: pa.ChunkedArray
    rejected: pa.Table

    def __len__(self) -> int:
        return len(self.points) + int(self.rejected.num_rows)


def leading_columns(fit: Fit, carried: pa.Schema) -> pa.Schema:
    """The columns that say which query a prediction is for."""
    return carried if fit.roles.id else pa.schema([*ORIGIN, *carried])


def prepare(rows: Rows, fit: Fit, settings: Settings, carried: pa.Schema) -> Queries:
    """Screens and scales one batch. `carried` types the columns that are copied from it."""
    roles, screen = fit.roles, Screen(rows)
    if roles.id:
        screen.reject_totals(roles.id)
    points = screen.features(roles.features, settings.missing == "impute")
    screen.scale(points, roles.features, fit.scaling, settings.metric)
    copied = {name: conform(rows.table[name], carried.field(name).type) for name in roles.copied}
    if roles.id:
        ids = copied[roles.id]
        blank = label_text(ids).is_null() if is_text(ids.type) else ids.is_null(nan_is_null=True)
        screen.reject_missing(blank, roles.id)
    actual, target = _target(screen, fit, carried)
    columns = [*copied.values(), *target]
    if not roles.id:
        columns = [*origin(rows, np.arange(len(rows))), *columns]
    table = pa.table(columns, schema=leading_columns(fit, carried))
    if not screen.good.all():
        table, actual = table.filter(screen.good), actual.filter(screen.good)
    rejected = screen.rejected(pa.table({roles.id: copied[roles.id]} if roles.id else {}))
    return Queries(screen.usable(points), table, pa.chunked_array([actual]), rejected)


def _target(screen: Screen, fit: Fit, carried: pa.Schema) -> tuple[pa.Array, list[pa.Array]]:
    """The target as the metrics need it, and as the output's column, if the output has one."""
    name, rows = fit.roles.target, screen.rows
    kinds = [carried.field(name).type] if name in carried.names else []
    if name not in rows.table.schema.names:
        actual = pa.nulls(len(rows), pa.string() if fit.classes else pa.float64())
        return actual, [pa.nulls(len(rows), kind) for kind in kinds]
    if fit.classes:
        return label_text(rows.table[name]), [conform(rows.table[name], kinds[0])]
    actual = pa.array(screen.numbers(name, gaps_allowed=True).values, from_pandas=True)
    return actual, [actual if kinds[0] == pa.float64() else conform(rows.table[name], kinds[0])]


def regroup(batches: Iterable[Queries], size: int) -> Iterator[Queries]:
    """The same rows in order, with small batches joined and none of more than `size` points."""
    waiting: list[Queries] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if 2 * rows >= size:
            yield from _divide(_join(waiting), size)
            waiting, rows = [], 0
    if waiting:
        yield _join(waiting)


def _join(batches: Sequence[Queries]) -> Queries:
    if len(batches) == 1:
        return batches[0]
    return Queries(
        np.concatenate([batch.points for batch in batches]),
        pa.concat_tables(batch.carried for batch in batches).combine_chunks(),
        pa.chunked_array(
            [chunk for batch in batches for chunk in batch.actual.chunks], batches[0].actual.type
        ),
        pa.concat_tables(batch.rejected for batch in batches).combine_chunks(),
    )


def _divide(batch: Queries, size: int) -> Iterator[Queries]:
    rows = max(len(batch.points), 1)
    step = math.ceil(rows / math.ceil(rows / size))
    for start in range(0, rows, step):
        yield Queries(
            batch.points[start : start + step],
            batch.carried.slice(start, step),
            batch.actual.slice(start, step),
            batch.rejected if start == 0 else batch.rejected.slice(0, 0),
        )
