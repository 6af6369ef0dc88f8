"""Converts between Beam's rows with a schema and Arrow tables."""

import typing
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
from apache_beam.typehints import schemas
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp

from knnscore.errors import JobError, quoted
from knnscore.readers.frames import to_arrow
from knnscore.readers.names import fold

_ROWS_A_BATCH = 16_384
_NUMBERS = (np.int8, np.int16, np.int32, np.int64, np.float32, np.float64)
_ARROW_TYPES: dict[Any, pa.DataType] = {
    **{kind: pa.from_numpy_dtype(kind) for kind in _NUMBERS},
    str: pa.string(),
    bytes: pa.binary(),
    bool: pa.bool_(),
    Timestamp: pa.timestamp("us", "UTC"),
    # Beam often cannot tell a field's type. Its values then decide it, batch by batch.
    Any: pa.null(),
}
_BEAM_TYPES = {arrow: kind for kind, arrow in _ARROW_TYPES.items()} | {pa.large_string(): str}


def has_schema(rows: beam.PCollection) -> bool:
    kind = rows.element_type
    return isinstance(kind, RowTypeConstraint) or bool(RowTypeConstraint.from_user_type(kind))


def arrow_schema(rows: beam.PCollection, needed: Collection[str]) -> pa.Schema | None:
    """The `needed` fields of the elements, or None if they are not rows with a schema."""
    if not has_schema(rows):
        return None
    wanted = set(map(fold, needed))
    fields = schemas.named_fields_from_element_type(rows.element_type)
    return pa.schema(
        (name, _arrow_type(name, hint)) for name, hint in fields if fold(name) in wanted
    )


def _arrow_type(name: str, hint: Any) -> pa.DataType:
    inner = [argument for argument in typing.get_args(hint) if argument is not type(None)]
    if len(inner) == 1:
        kind = _arrow_type(name, inner[0])
        return kind if type(None) in typing.get_args(hint) else pa.list_(kind)
    if hint not in _ARROW_TYPES:
        raise JobError(f"The field {quoted(name)} has type {hint}, which Score cannot read.")
    return _ARROW_TYPES[hint]


def _beam_type(name: str, kind: pa.DataType) -> Any:
    if pa.types.is_list(kind):
        return Sequence[_beam_type(name, kind.value_type)]  # type: ignore[misc]
    if kind not in _BEAM_TYPES:
        raise JobError(f"The column {quoted(name)} has type {kind}, which a Beam row cannot hold.")
    return Any if pa.types.is_null(kind) else _BEAM_TYPES[kind] | None


def to_tables(rows: beam.PCollection, schema: pa.Schema) -> beam.PCollection:
    def column(batch: list[Any], field: pa.Field) -> pa.Array:
        values = [getattr(row, field.name) for row in batch]
        kind = field.type
        if pa.types.is_null(kind):
            if not isinstance(next((one for one in values if one is not None), None), Timestamp):
                return to_arrow(pd.Series(values, dtype=object))
            kind = _ARROW_TYPES[Timestamp]
        if pa.types.is_timestamp(kind):
            values = [None if value is None else value.micros for value in values]
        return pa.array(values, kind)

    def pack(batch: list[Any]) -> Any:
        return pa.table([column(batch, field) for field in schema], schema.names)

    return rows | "BatchRows" >> beam.BatchElements(_ROWS_A_BATCH, _ROWS_A_BATCH) | beam.Map(pack)


def to_rows(tables: beam.PCollection, label: str, schema: pa.Schema) -> beam.PCollection:
    fields = [(field.name, _beam_type(field.name, field.type)) for field in schema]
    row_type = schemas.named_tuple_from_schema(schemas.named_fields_to_schema(fields))

    def values(column: pa.ChunkedArray) -> list[Any]:
        if not pa.types.is_timestamp(column.type):
            return list(column.to_pylist())
        micros = column.cast(pa.int64()).to_pylist()
        return [None if value is None else Timestamp(micros=value) for value in micros]

    def unpack(table: Any) -> Iterator[Any]:
        return map(
            row_type._make, zip(*map(values, table.select(schema.names).columns), strict=True)
        )

    return tables | label >> beam.FlatMap(unpack).with_output_types(row_type)
