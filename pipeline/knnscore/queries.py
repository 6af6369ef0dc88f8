"""Checks query sources against a model, and turns their batches into points ready to search."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.roles import StoredTypes, require
from knnscore.encoding.validator import ORIGIN, RowValidator, origin
from knnscore.job import ScoringSettings
from knnscore.readers.sizes import decoded_bytes
from knnscore.readers.source import Source, one_of_each_schema
from knnscore.schema import Roles, Rows
from knnscore.search.eligibility import Queries, excludes_self
from knnscore.targets import Target
from knnscore.values.sameness import Ids, is_typed, spellings, trimmed_text
from knnscore.values.types import conform, decoded, is_text


def query_roles(roles: Roles, settings: ScoringSettings) -> Roles:
    """The reference's roles, with the columns that only queries need."""
    return replace(roles, keep=settings.keep, slices=settings.slice)


def carried_columns(queries: Sequence[Source], target: Target) -> pa.Schema:
    """Checks the queries' headers, and types the columns that the output takes from them.

    Those are the id, the kept columns and the target if any source has it. Every part of the
    output gets this one schema, whatever each source's own types are.
    """
    roles, queries = query_roles(target.encoder.roles, target.settings), one_of_each_schema(queries)
    require_columns(queries, roles)
    stored = StoredTypes(queries, roles, roles.of_queries)
    target.encoder.check_types(stored)
    types = {name: stored.common(name) for name in roles.copied}
    if stored.has(roles.target):
        types[roles.target] = target.output_type(stored.common(roles.target))
    return pa.schema(types)


def require_columns(queries: Sequence[Source], roles: Roles) -> None:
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
        for source in one_of_each_schema(queries) if wanted else ():
            require(source, wanted)


class QueryBatch:
    """One batch, validated and scaled. Every array and table has a row for each of the batch's.

    `copied` holds the output's first columns, typed as `carried`. If the batch is `observed`,
    `slices` has the slices' values and `drift` counts the features'.
    """

    def __init__(
        self, rows: Rows, target: Target, carried: pa.Schema, *, observed: bool = False
    ) -> None:
        encoder, settings = target.encoder, target.settings
        roles = query_roles(encoder.roles, settings)
        self.validator = validator = RowValidator(rows)
        self._points = encoder.read_points(validator)
        if observed:
            values = encoder.by_feature(validator.usable_values(self._points))
            pairs = zip(target.profile.drift, values, strict=True)
            self.drift = np.array([baseline.count(one) for baseline, one in pairs])
            self.slices = {name: _slice_values(rows.table[name]) for name in roles.slices}
        encoder.scaling.apply(self._points)
        for bad, reason in encoder.unmeasurable(self._points):
            validator.reject(bad, reason)
        copied = {
            name: conform(rows.table[name], carried.field(name).type) for name in roles.copied
        }
        self._ids: Ids | None = None
        self._id_column = pa.table({})
        if roles.id:
            self._id_column = pa.table({roles.id: copied[roles.id]})
            self._read_ids(rows.table[roles.id], roles.id, excludes_self(encoder, settings))
        else:
            copied = (
                dict(zip(ORIGIN.names, origin(rows, np.arange(len(rows))), strict=True)) | copied
            )
        is_given = rows.table.schema.get_field_index(roles.target) >= 0
        self.actual = target.read(rows) if is_given else target.unlabelled(len(rows))
        if carried.get_field_index(roles.target) >= 0:
            copied[roles.target] = self._own_targets(rows, encoder, carried, is_given)
        self.copied = pa.table(copied)
        self._conditions = encoder.read_conditions(validator)

    def _read_ids(self, ids: pa.ChunkedArray, name: str, are_compared: bool) -> None:
        if are_compared:
            self._ids = Ids.of(ids)
            absent = self._ids.absent
        elif is_text(decoded(ids.type)):
            absent = trimmed_text(ids).is_null()
        else:
            absent = ids.is_null(nan_is_null=True)
        self.validator.reject_missing(absent, name)

    def _own_targets(
        self, rows: Rows, encoder: Encoder, carried: pa.Schema, is_given: bool
    ) -> pa.Array | pa.ChunkedArray:
        name = encoder.roles.target
        kind = carried.field(name).type
        if not is_given or rows.table[name].null_count == len(rows):
            return pa.nulls(len(rows), kind)
        if encoder.task == "regression" and kind == pa.float64():
            return pa.array(self.actual.values, from_pandas=True)
        return conform(rows.table[name], kind)

    def usable(self) -> Queries:
        """The rows that have not been rejected."""
        every = Queries(self._points, self._conditions, self._ids)
        return every.take(np.flatnonzero(self.validator.good))

    def rejected(self) -> pa.Table:
        """The rows that have been rejected so far."""
        return self.validator.rejected(self._id_column)


def _slice_values(column: pa.ChunkedArray) -> pa.Array:
    return spellings(trimmed_text(column), typed=is_typed(column.type))


def no_rows(roles: Roles, carried: pa.Schema) -> Rows:
    """An empty batch, which gives a run without queries the columns that it would have had."""
    types = dict.fromkeys(roles.of_queries, pa.null())
    types |= dict(zip(carried.names, carried.types, strict=True))
    return Rows.of(pa.schema(types).empty_table(), None, 1)


def regroup(
    batches: Iterable[Rows], most_rows: int, most_bytes: int, row_bytes: int
) -> Iterator[Rows]:
    """The same rows in order, in batches that are between half full and full where they can be.

    A row takes its own bytes as read and as written, and `row_bytes` for being scored.
    """
    waiting: list[Rows] = []
    filled = 0.0
    for batch in batches:
        own = decoded_bytes(batch.table) + (0 if batch.records is None else batch.records.nbytes)
        load = max(len(batch) / most_rows, (2 * own + len(batch) * row_bytes) / most_bytes)
        step = math.ceil(len(batch) / math.ceil(load))
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            share = load * len(part) / len(batch)
            if waiting and (filled + share > 1 or not batch.is_like(waiting[0])):
                yield Rows.join(waiting)
                waiting, filled = [], 0
            waiting.append(part)
            filled += share
    if waiting:
        yield Rows.join(waiting)
