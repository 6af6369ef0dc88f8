"""Replaces Arrow's view types, which few of its functions take, with the plain ones."""

import pyarrow as pa
import pyarrow.compute as pc

_PLAIN = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema without view types at any depth, and without its metadata."""
    return pa.schema(map(_plain_field, schema))


def plain_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table, with the types that a `plain_schema` gives for its columns' names."""
    columns = [
        pa.chunked_array([_converted(chunk, kind) for chunk in column.chunks], kind)
        for name, column in zip(table.column_names, table.columns, strict=True)
        for kind in [schema.field(name).type]
    ]
    return pa.table(columns, table.column_names) if columns else table


def _plain_field(field: pa.Field) -> pa.Field:
    return field.with_type(_plain_type(field.type))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if not kind.num_fields:
        return _PLAIN.get(kind.id, kind)
    if pa.types.is_list(kind) or pa.types.is_list_view(kind):
        return pa.list_(_plain_field(kind.value_field))
    if pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind):
        return pa.large_list(_plain_field(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_field(kind.value_field), kind.list_size)
    if pa.types.is_map(kind):
        return pa.map_(_plain_field(kind.key_field), _plain_field(kind.item_field))
    if pa.types.is_struct(kind):
        return pa.struct(map(_plain_field, kind))
    return kind


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Lists are built anew, since Arrow's cast misreads list views that overlap or are sliced."""
    if values.type == kind:
        return values
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        ends = pc.cumulative_sum(pc.list_value_length(values).fill_null(0))
        offsets = pa.concat_arrays([pa.array([0], ends.type), ends])
        items = _converted(values.flatten(), kind.value_type)
        lists = pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray
        return lists.from_arrays(offsets, items, kind, mask=values.is_null())
    if pa.types.is_struct(kind):
        fields = [
            _converted(one, field.type) for one, field in zip(values.flatten(), kind, strict=True)
        ]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=values.is_null())
    return values.cast(kind)
