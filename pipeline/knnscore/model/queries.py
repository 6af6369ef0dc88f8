"""Checks query sources against a fit, and turns their batches into points ready to search."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from knnscore.features.columns import Column
from knnscore.features.points import by_feature, read_points, scale_points
from knnscore.features.screen import ORIGIN, Screen, origin
from knnscore.job import Settings
from knnscore.model.reference import TARGET, Fit
from knnscore.model.roles import column_type, has_column, require
from knnscore.model.rules import read_rules
from knnscore.readers.source import Source, one_of_each_schema
from knnscore.schema import Rows
from knnscore.values.labels import identities, label_text
from knnscore.values.types import conform, decoded, is_number, is_text

SLICE_PREFIX = "slice:"


def carried_columns(queries: Sequence[Source], fit: Fit) -> pa.Schema:
    """Checks the queries' headers, and types the columns that the output takes from them.

    Those are the id, the kept columns and the target if any source has it. Every part of the
    output gets this one schema, whatever each source's own types are.
    """
    roles, queries = fit.roles, one_of_each_schema(queries)
    uses = [
        (roles.features, "the reference uses as a feature"),
        (roles.match, "--match names"),
        (roles.slices, "--slice names"),
        (filter(None, [roles.before]), "--before names"),
        (filter(None, [roles.id]), "--id names"),
        (roles.copied, "--keep names"),
    ]
    for names, use in uses:
        wanted = dict.fromkeys(names, use)
        for source in queries if wanted else ():
            require(source, wanted)
    fit.survey.check_types(queries)
    types = {name: column_type(queries, roles, name) for name in roles.copied}
    if has_column(queries, roles, roles.target):
        kind = column_type(queries, roles, roles.target)
        types[roles.target] = kind if fit.classes or is_number(decoded(kind)) else pa.float64()
    return pa.schema(types)


class Queries:
    """One batch, screened and scaled. Every array and table has a row for each of the batch's.

    `leading` holds the output's first columns, typed as `carried`. `facts` holds the columns that
    the rules go by, and the TARGET: a float64 or a label's text, and null where there is none.
    If `observed`, it has the slices' columns too, and `drift` counts the features' values.
    """

    def __init__(
        self,
        rows: Rows,
        fit: Fit,
        settings: Settings,
        carried: pa.Schema,
        *,
        observed: bool = False,
    ) -> None:
        roles = fit.roles
        self.screen = screen = Screen(rows)
        if roles.id:
            screen.reject_totals(roles.id)
        features = fit.survey.features
        self.points = read_points(screen, features, impute=settings.missing == "impute")
        columns = by_feature(screen.usable_points(self.points), features) if observed else ()
        self.drift = np.array(
            [one.count(values) for one, values in zip(fit.yardsticks, columns, strict=False)]
        )
        scale_points(screen, self.points, features, fit.scaling, settings.metric)
        copied = {
            name: conform(rows.table[name], carried.field(name).type) for name in roles.copied
        }
        if roles.id:
            ids = copied[roles.id]
            blank = (
                label_text(ids).is_null() if is_text(ids.type) else ids.is_null(nan_is_null=True)
            )
            screen.reject_missing(blank, roles.id)
            self._ids = pa.table({roles.id: ids})
        else:
            copied = (
                dict(zip(ORIGIN.names, origin(rows, np.arange(len(rows))), strict=True)) | copied
            )
            self._ids = pa.table({})
        actual = self._read_target(fit)
        if roles.target in carried.names:
            kind = carried.field(roles.target).type
            as_given = roles.target in rows.table.schema.names and (
                fit.classes or kind != pa.float64()
            )
            given = rows.table[roles.target] if as_given else pa.chunked_array([actual])
            copied[roles.target] = (
                conform(given, kind) if given.null_count < len(rows) else pa.nulls(len(rows), kind)
            )
        self.leading = pa.table(copied)
        slices = {
            SLICE_PREFIX + name: identities(label_text(rows.table[name]))
            for name in roles.slices
            if observed
        }
        self.facts = pa.table(
            {TARGET: actual, **slices, **read_rules(screen, fit.survey, settings)}
        )

    def _read_target(self, fit: Fit) -> pa.Array:
        name, rows = fit.roles.target, self.screen.rows
        if name not in rows.table.schema.names:
            return pa.nulls(len(rows), pa.string() if fit.classes else pa.float64())
        if fit.classes:
            return label_text(rows.table[name])
        return pa.array(Column(name).read(self.screen, gaps_allowed=True)[:, 0], from_pandas=True)

    def rejected(self) -> pa.Table:
        """The rows that have been set aside so far."""
        return self.screen.rejected(self._ids)


def no_rows(fit: Fit, carried: pa.Schema) -> Rows:
    """An empty batch, which gives a run without queries the columns that it would have had."""
    types = dict.fromkeys(fit.roles.of_queries, pa.null()) | dict(
        zip(carried.names, carried.types, strict=True)
    )
    return Rows.of(pa.schema(types).empty_table(), None, 1)


def regroup(batches: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in order, in batches of half to one and a half times `size` where they can."""
    waiting: list[Rows] = []
    count = 0
    for batch in batches:
        step = math.ceil(len(batch) / math.ceil(len(batch) / size))
        for start in range(0, len(batch), step):
            if waiting and (2 * count >= size or not batch.is_like(waiting[0])):
                yield Rows.join(waiting)
                waiting, count = [], 0
            waiting.append(batch.slice(start, step))
            count += len(waiting[-1])
    if waiting:
        yield Rows.join(waiting)
