"""Families of Arrow types, and how columns of differing types come to share one."""

import base64
import json
from collections.abc import Iterable
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PlainSerializer, PlainValidator


def _type_as_text(kind: pa.DataType) -> str:
    return base64.b64encode(pa.schema({"value": kind}).serialize()).decode()


def _type_from_text(text: str) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))).types[0]


# An Arrow type, as a field of something that is saved as JSON.
ArrowType = Annotated[Any, PlainValidator(_type_from_text), PlainSerializer(_type_as_text)]


def decoded(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whether or not they are dictionary-encoded."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_vector(kind: pa.DataType) -> bool:
    lists = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(is_list(kind) for is_list in lists) and is_number(kind.value_type)


# Within one of these families a wider type holds every value of the narrower ones.
_FAMILIES = (
    pa.types.is_signed_integer,
    pa.types.is_unsigned_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_nested,
)


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """The type that holds values of all these types unchanged: their own, a wider one, or text."""
    distinct = {kind for kind in kinds if not pa.types.is_null(kind)}
    if len(distinct) > 1:
        distinct = set(map(decoded, distinct))
    if len(distinct) == 1:
        return distinct.pop()
    if distinct and any(all(map(family, distinct)) for family in _FAMILIES):
        schemas = [pa.schema({"column": kind}) for kind in distinct]
        try:
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            return pa.string()
    return pa.string()


def conform(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Converts a column to the `common_type` that it took part in."""
    if column.type == kind:
        return column
    return as_text(column) if kind == pa.string() else column.cast(kind)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Any column as text. Lists and structs become JSON; nulls stay null.

    A whole number is written out in full, since it may be an id.
    """
    try:
        column = column.cast(decoded(column.type))
        return (
            _floats_as_text(column) if pa.types.is_floating(column.type) else column.cast("string")
        )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        spell = to_json if pa.types.is_nested(column.type) else _spelled
        texts = [None if value is None else spell(value) for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())


def _floats_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    text = column.cast(pa.string())
    if b"e+" not in stored_bytes(text.chunks):
        return text
    values = column.cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    return pc.if_else(whole, pc.if_else(whole, values, 0).cast(pa.int64()).cast(pa.string()), text)


def stored_bytes(chunks: Iterable[pa.Array]) -> bytes:
    """All the bytes behind some text arrays. One search of them beats a search of each text."""
    return b"".join(chunk.buffers()[2] or b"" for chunk in chunks)


def to_json(value: Any) -> str:
    return json.dumps(value, default=_spelled, ensure_ascii=False, separators=(",", ":"))


def _spelled(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
