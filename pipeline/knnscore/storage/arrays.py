"""Named arrays in one uncompressed `.npz` file, laid out to be used where they lie."""

import io
import json
import struct
import zipfile
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

# TensorFlow copies an array that does not start at a multiple of this.
_ALIGNMENT = 64
_ENTRY_HEADER = struct.Struct("<26xHH")
_FILLER = struct.Struct("<HH")
_FILLER_TAG, _ZIP64_FIELD_BYTES = 0xD935, 20


class _Sink:
    """Passes bytes on, and checksums all but the arrays' own, which have checksums in the ZIP."""

    def __init__(self, file: pa.NativeFile) -> None:
        self.checksum, self.in_array = 0, False
        self._file, self.tell, self.flush = file, file.tell, file.flush

    def write(self, data: Any) -> int:
        if not self.in_array:
            self.checksum = zlib.crc32(data, self.checksum)
        return int(self._file.write(data))


def write_arrays(file: pa.NativeFile, arrays: Arrays) -> int:
    """Gives the checksum that `read_arrays` takes. The same arrays always give the same bytes."""
    sink: Any = _Sink(file)
    with zipfile.ZipFile(sink, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            taken = _ENTRY_HEADER.size + len(entry.filename) + _FILLER.size + _ZIP64_FIELD_BYTES
            filler = -(sink.tell() + taken) % _ALIGNMENT
            entry.extra = _FILLER.pack(_FILLER_TAG, filler) + bytes(filler)
            with archive.open(entry, "w", force_zip64=True) as member:
                sink.in_array = True
                header = npy.header_data_from_array_1_0(array)
                npy.write_array_header_1_0(member, header)
                member.write(
                    array.ravel("F" if header["fortran_order"] else "C").view(np.uint8).data
                )
                sink.in_array = False
    return int(sink.checksum)


def read_arrays(content: pa.Buffer, checksum: int, *, thorough: bool) -> Arrays:
    """Read-only views of a file's content. Raises ValueError if it is not what was written.

    Unless it is `thorough`, it checks all but the arrays' values.
    """
    whole, members, found, end = memoryview(content).cast("B"), {}, 0, 0
    try:
        with zipfile.ZipFile(pa.BufferReader(content)) as archive:
            for entry in archive.infolist():
                lengths = _ENTRY_HEADER.unpack_from(whole, entry.header_offset)
                start = entry.header_offset + _ENTRY_HEADER.size + sum(lengths)
                found, end = zlib.crc32(whole[end:start], found), start + entry.file_size
                members[entry.filename.removesuffix(".npy")] = whole[start:end]
                if thorough and zlib.crc32(whole[start:end]) != entry.CRC:
                    raise ValueError("its checksum is wrong")
    except (zipfile.BadZipFile, struct.error, NotImplementedError, OSError) as error:
        raise ValueError(str(error)) from error
    if zlib.crc32(whole[end:], found) != checksum:
        raise ValueError("its checksum is wrong")
    return {name: _array(member) for name, member in members.items()}


def _array(member: memoryview) -> NDArray[Any]:
    header = io.BytesIO(member[: 16 * _ALIGNMENT])
    npy.read_magic(header)
    shape, by_column, dtype = npy.read_array_header_1_0(header)
    values = np.frombuffer(member[header.tell() :].toreadonly(), dtype)
    return values.reshape(shape, order="F" if by_column else "C")


def table_as_array(table: pa.Table) -> NDArray[np.uint8]:
    """A table as the bytes of an Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table.combine_chunks())
    return np.frombuffer(sink.getvalue(), np.uint8)


def table_in(array: NDArray[np.uint8]) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(array)).read_all()


def json_as_array(value: Any) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def json_in(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())
