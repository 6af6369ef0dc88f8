"""Lists a Delta Lake table's current files."""

import posixpath
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable

from knnscore import storage
from knnscore.errors import JobError, listed
from knnscore.readers.tables.snapshot import Snapshot, TableColumn, TableFile, own_spelling

# What a table may ask of its readers, and either changes no row or is dealt with here.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_HAS_DELETION_VECTORS = (
    "marks rows as deleted with deletion vectors, which knnscore does not apply.\n"
    "Remove those rows from its files first, with REORG TABLE ... APPLY (PURGE)."
)


def load(root: str) -> Snapshot:
    table = DeltaTable(root, storage_options=storage.at(root).library_options())
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := sorted(features - _KNOWN_FEATURES):
        raise JobError(
            f"The Delta Lake table {root} uses {listed(unknown)}, which knnscore does not read.\n"
            "Export its current rows as Parquet, and give those."
        )
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    columns = tuple(_column(field, mapping) for field in pa.schema(table.schema().to_arrow()))
    actions = pa.table(table.get_add_actions())
    details = [name for name in ("partition", "deletion_vector") if name in actions.schema.names]
    files = (_file(root, action) for action in actions.select(["path", *details]).to_pylist())
    return Snapshot("Delta Lake", root, root, columns, {file.path: file for file in files})


def _column(field: pa.Field, mapping: str) -> TableColumn:
    if mapping == "none":
        return TableColumn(field.name, field.type, (field.name,))
    stored_name = field.metadata[b"delta.columnMapping.physicalName"].decode()
    field_id = int(field.metadata[b"delta.columnMapping.id"]) if mapping == "id" else None
    return TableColumn(field.name, field.type, (stored_name,), field_id)


def _file(root: str, action: dict[str, Any]) -> TableFile:
    path = own_spelling(unquote(action["path"]))
    partition = action.get("partition") or {}
    folders = (f"{name}={quote(str(value), safe=' ')}" for name, value in partition.items())
    return TableFile(
        path if storage.is_url(path) else posixpath.join(root, path),
        "/".join([*folders, posixpath.basename(path)]),
        partition,
        _HAS_DELETION_VECTORS if action.get("deletion_vector") else None,
    )
