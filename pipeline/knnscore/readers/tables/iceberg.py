"""Lists an Iceberg table's current files, from its folder alone: no catalog is asked."""

import io
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, read_manifest_list
from pyiceberg.serializers import Compressor, FromByteStream
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform

from knnscore import storage
from knnscore.errors import JobError
from knnscore.readers.tables.snapshot import Snapshot, TableColumn, TableFile, own_spelling

_HAS_DELETE_FILES = (
    "marks rows as deleted with delete files or deletion vectors, which knnscore does not apply.\n"
    "Remove those rows from its files first, with rewrite_data_files and its options "
    "delete-file-threshold=1 and remove-dangling-deletes=true."
)


def load(root: str, metadata_names: Sequence[str]) -> Snapshot:
    """The table as of its highest-numbered metadata file, unless another has as good a claim."""
    numbers = {
        f"{root}/metadata/{name}": int(re.findall(r"\d+", name)[0]) for name in metadata_names
    }
    first, latest = min(numbers, key=numbers.__getitem__), max(numbers, key=numbers.__getitem__)
    metadata, claims = _read_metadata(latest), Counter(numbers.values())
    # A failed commit leaves a second file of its number, and a dropped table leaves its whole log.
    rivals = (path for path in numbers if path == first or claims[numbers[path]] > 1)
    if claims[numbers[latest]] > 1 or any(
        _read_metadata(path).table_uuid != metadata.table_uuid for path in rivals
    ):
        raise JobError(
            f"The Iceberg table {root} has more than one history, and only its catalog knows "
            "which is current.\nIn place of the folder, give the path of the *.metadata.json "
            "file that the catalog names."
        )
    return _snapshot(root, root, metadata)


def load_version(metadata_file: str) -> Snapshot:
    root = posixpath.dirname(posixpath.dirname(metadata_file))
    return _snapshot(metadata_file, root, _read_metadata(metadata_file))


def _read_metadata(path: str) -> TableMetadata:
    compression = Compressor.get_compressor(path.replace(".json.gz", ".gz.metadata.json"))
    return FromByteStream.table_metadata(_StoredFile(path).open(), compression=compression)


def _snapshot(address: str, root: str, metadata: TableMetadata) -> Snapshot:
    schema, mapping = metadata.schema(), metadata.name_mapping()
    old_names = {one.field_id: tuple(one.names) for one in mapping or ()}
    columns = tuple(
        TableColumn(
            field.name,
            kind,
            old_names.get(field.field_id, (field.name,)),
            field.field_id,
            field.initial_default,
        )
        for field, kind in zip(schema.fields, schema_to_pyarrow(schema).types, strict=True)
    )
    files = _files(metadata, _TableFiles(metadata.location, root))
    return Snapshot("Iceberg", address, root, columns, {file.path: file for file in files})


def _files(metadata: TableMetadata, stored: "_TableFiles") -> Iterator[TableFile]:
    current = metadata.current_snapshot()
    manifests = read_manifest_list(stored.new_input(current.manifest_list)) if current else ()
    files: list[DataFile] = [
        entry.data_file for manifest in manifests for entry in manifest.fetch_manifest_entry(stored)
    ]
    has_deletes = any(file.content != DataFileContent.DATA for file in files)
    schema, specs = metadata.schema(), metadata.specs()
    names = {field.field_id: field.name for field in schema.fields}
    for file in (file for file in files if file.content == DataFileContent.DATA):
        spec, path = specs[file.spec_id], stored.moved(file.file_path)
        partition = {
            names[field.source_id]: file.partition[index]
            for index, field in enumerate(spec.fields)
            if isinstance(field.transform, IdentityTransform) and field.source_id in names
        }
        is_current = all(field.source_id in names for field in spec.fields)
        folders = spec.partition_to_path(file.partition, schema) if is_current else ""
        obstacle = _HAS_DELETE_FILES if has_deletes else None
        if file.file_format != FileFormat.PARQUET:
            obstacle = (
                f"has {file.file_format.name} files, which knnscore does not read.\n"
                "Rewrite them as Parquet."
            )
        place = posixpath.join("data", folders, posixpath.basename(path))
        yield TableFile(path, place, partition, obstacle)


class _TableFiles(FileIO):
    """Lets the library read through knnscore's stores, from wherever the table now lies."""

    def __init__(self, written_at: str, root: str) -> None:
        super().__init__()
        self._written_at = own_spelling(written_at).rstrip("/") + "/"
        self._root = root

    def moved(self, location: str) -> str:
        path = own_spelling(location)
        if path.startswith(self._written_at):
            return f"{self._root}/{path.removeprefix(self._written_at)}"
        return path

    def new_input(self, location: str) -> InputFile:
        return _StoredFile(self.moved(location))

    def new_output(self, location: Any) -> NoReturn:
        raise PermissionError("Input tables are only read.")

    delete = new_output


class _StoredFile(InputFile):
    def __len__(self) -> int:
        return len(self.open().getvalue())

    def exists(self) -> bool:
        return storage.stamp(self.location) is not None

    def open(self, seekable: bool = True) -> io.BytesIO:
        content = storage.read_bytes(self.location)
        if content is None:
            raise FileNotFoundError(f"{self.location} is missing.")
        return io.BytesIO(content)
