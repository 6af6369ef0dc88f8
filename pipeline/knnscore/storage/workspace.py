"""Where fitting keeps what it makes: in a folder that every worker sees, or else in memory."""

import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pydantic import Field

from knnscore import storage
from knnscore.errors import DataError
from knnscore.storage.arrays import Arrays, read_arrays, write_arrays

_ALWAYS_CHECKED = 16 << 20
_SCRATCH_IN_MEMORY = 64 << 20


@dataclass(frozen=True)
class Kept:
    """A file of a model, or of the work on one: `name` in `folder`, unless it is `held` here.

    What is held is its bytes or, if it never was a file, its arrays. `modified` is the time at
    which a local file was written: a large one that still has it need not be read through.
    """

    name: str
    size: int
    checksum: int = 0
    modified: int | None = None
    folder: str = ""
    held: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    def arrays(self) -> Arrays:
        """Mapped from a local file, which is a temporary copy if the file is in a store."""
        if isinstance(self.held, dict):
            return self.held
        untouched = self.modified is not None and self.modified == _modified(self.path)
        try:
            thorough = self.size <= _ALWAYS_CHECKED or not untouched
            return read_arrays(self._mapped(), self.checksum, thorough=thorough)
        except ValueError as error:
            raise self._damaged(str(error)) from None

    def content(self) -> pa.Buffer:
        """Of a file that holds something other than arrays."""
        content = self._mapped()
        if zlib.crc32(content) != self.checksum:
            raise self._damaged("its checksum is wrong")
        return content

    def in_hand(self) -> "Kept":
        """With its bytes, so that it can be sent to workers that then need not fetch it."""
        if isinstance(self.held, dict):
            checksum = write_arrays(sink := pa.BufferOutputStream(), self.held)
            held = sink.getvalue().to_pybytes()
            return Kept(self.name, len(held), checksum, held=held)
        return self if self.held is not None else replace(self, held=self._mapped().to_pybytes())

    def content_checksum(self) -> int:
        """The checksum that it has as a file, or would have."""
        if isinstance(self.held, dict):
            return write_arrays(pa.MockOutputStream(), self.held)
        return self.checksum

    def is_whole(self) -> bool:
        stamp = storage.stamp(self.path)
        return stamp is not None and stamp.size == self.size

    def is_unchanged(self) -> bool:
        """Whether it is still the file that was kept, and not another that took its name."""
        if self.modified is not None:
            return self.modified == _modified(self.path) and self.is_whole()
        try:
            read_arrays(self._mapped(), self.checksum, thorough=False)
        except (DataError, ValueError):
            return False
        return True

    def _mapped(self) -> pa.Buffer:
        if self.held is not None:
            # Bytes lie anywhere, while Arrow's own buffers are aligned.
            aligned = pa.allocate_buffer(len(self.held))
            memoryview(aligned).cast("B")[:] = self.held
            return aligned
        stamp = storage.stamp(self.path)
        if stamp is None or stamp.size != self.size:
            raise self._damaged("its size is wrong" if stamp else "it is missing")
        if not storage.is_url(self.path):
            return _map(self.path)
        with tempfile.TemporaryDirectory() as scratch:
            storage.at(self.path).download(stamp, f"{scratch}/copy")
            return _map(f"{scratch}/copy")

    def _damaged(self, how: str) -> DataError:
        return DataError(
            f"{self.path} is damaged, or was replaced while in use: {how}.\n"
            "Copy the model again, or fit it again."
        )


@dataclass(frozen=True)
class Workspace:
    """Without a `folder`, things stay in memory."""

    folder: str = ""

    def keep_arrays(self, name: str, arrays: Arrays) -> Kept:
        if not self.folder:
            return Kept(name, sum(array.nbytes for array in arrays.values()), held=arrays)
        with storage.at(self.folder).create(f"{self.folder}/{name}", durable=True) as file:
            checksum, size = write_arrays(file, arrays), file.tell()
        return self._kept(name, size, checksum)

    def keep_file(self, name: str, write: Callable[[pa.NativeFile], None]) -> Kept:
        """What `write` writes."""
        if not self.folder:
            write(sink := pa.BufferOutputStream())
            held = sink.getvalue().to_pybytes()
            return Kept(name, len(held), zlib.crc32(held), held=held)
        with tempfile.NamedTemporaryFile() as draft:
            with pa.OSFile(draft.name, "wb") as file:
                write(file)
            content = _map(draft.name)
        return self._keep_bytes(name, content, zlib.crc32(content))

    def keep_again(self, name: str, kept: Kept) -> Kept:
        """Something that was kept elsewhere. Within one store, its bytes do not travel."""
        if isinstance(kept.held, dict):
            return self.keep_arrays(name, kept.held)
        store = storage.at(self.folder)
        if kept.held is None and storage.at(kept.folder) is store:
            # A file that is linked keeps its time, and so any damage to it is still noticed.
            store.copy(kept.path, f"{self.folder}/{name}")
            return replace(kept, name=name, folder=self.folder)
        return replace(self._keep_bytes(name, kept._mapped(), kept.checksum), modified=None)

    def _keep_bytes(self, name: str, content: pa.Buffer, checksum: int) -> Kept:
        storage.write_bytes(f"{self.folder}/{name}", content)
        return self._kept(name, len(content), checksum)

    def _kept(self, name: str, size: int, checksum: int) -> Kept:
        return Kept(name, size, checksum, _modified(f"{self.folder}/{name}"), self.folder)


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros. A large array lies in a temporary file, and so does not count as memory."""
    if np.prod(shape) * np.dtype(dtype).itemsize <= _SCRATCH_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _map(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


def _modified(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None
