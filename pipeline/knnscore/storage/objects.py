"""What all object stores share: files and folders, built on a few requests that each store has."""

import io
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from knnscore.errors import DataError
from knnscore.storage.lease import lease
from knnscore.storage.store import PARALLEL_REQUESTS, Entry, FileStamp, Store

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Parquet reads a little of each column in turn, so several blocks are kept, not just the last.
_BLOCK_BYTES = 2 << 20
_BLOCKS_KEPT = 64


class StoreError(OSError):
    """A request failed, after the client's own retries. The data itself may be sound."""


class Denied(StoreError, PermissionError):
    """The store refused a request for want of rights."""


class ObjectStore(Store):
    """Every request raises StoreError, and never the client library's own errors."""

    @abstractmethod
    def _list(self, folder: str, *, recursive: bool) -> Iterator[FileStamp | str]:
        """The objects under a folder and, unless `recursive`, the URLs of its subfolders."""

    @abstractmethod
    def _read_range(self, file: FileStamp, start: int, stop: int) -> bytes:
        """Fails if the object is no longer the version that was stamped."""

    @abstractmethod
    def _upload(self, local_path: str, path: str) -> None: ...

    @abstractmethod
    def _copy(self, source: str, destination: str) -> None: ...

    @abstractmethod
    def _delete(self, path: str) -> None:
        """Succeeds if the object is already gone."""

    @abstractmethod
    def swap(self, path: str, version: str | None, content: bytes) -> str | None:
        """Writes only over that version, or nothing. Gives the new version, or None if it lost."""

    def entries(self, folder: str) -> list[Entry]:
        entries = []
        for found in self._list(folder, recursive=False):
            if found == f"{folder}//":
                inside = self.entries(f"{folder}/")
                entries += [replace(entry, name=f"/{entry.name}") for entry in inside]
            elif isinstance(found, str):
                entries.append(Entry(found[len(folder) + 1 : -1], is_folder=True))
            # Consoles mark a folder with an object whose name is the folder's and a slash.
            elif name := found.path[len(folder) + 1 :]:
                entries.append(Entry(name, is_folder=False, stamp=found))
        return sorted(entries, key=lambda entry: entry.name)

    def open(self, file: FileStamp) -> pa.NativeFile:
        if not file.size and self.read(file.path):
            raise _wrong_size(file)
        return pa.PythonFile(io.BufferedReader(_RangedFile(self, file)), mode="r")

    @contextmanager
    def create(self, path: str, *, durable: bool) -> Iterator[pa.NativeFile]:
        with tempfile.NamedTemporaryFile() as draft:
            with pa.OSFile(draft.name, "wb") as file:
                yield file
            self._upload(draft.name, path)

    def move(self, source: str, destination: str) -> None:
        self._copy(source, destination)
        self._delete(source)

    def remove(self, path: str) -> None:
        inside = [found for found in self._list(path, recursive=True) if not isinstance(found, str)]
        self.for_each(self._delete, [found.path for found in inside])
        self._delete(path)

    @contextmanager
    def lock(self, path: str, *, wait: bool) -> Iterator[Store]:
        with lease(self, path, wait=wait) as confirm:
            yield self._fenced(confirm, "_upload", "_copy", "_delete")

    def for_each(self, action: Callable[[str], None], paths: Sequence[str]) -> None:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(action, paths))


def bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def _read_block(store: ObjectStore, file: FileStamp, start: int) -> bytes:
    """Asks for a byte past the object's end, to learn that it ends where the store says it does."""
    stop = min(start + _BLOCK_BYTES, file.size)
    block = store._read_range(file, start, stop + 1 if stop == file.size else stop)
    if len(block) != stop - start:
        raise _wrong_size(file)
    return block


def _wrong_size(file: FileStamp) -> DataError:
    return DataError(
        f"{file.path} does not have the {file.size:,} bytes that its store reports, so rows could "
        "be lost.\nUpload it again, or check any proxy or cache in front of the store."
    )


class _RangedFile(io.RawIOBase):
    """One version of an object, fetched a block at a time."""

    def __init__(self, store: ObjectStore, file: FileStamp) -> None:
        self._size = file.size
        self._position = 0
        self._block = lru_cache(_BLOCKS_KEPT)(partial(_read_block, store, file))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        target, skip = memoryview(buffer), self._position % _BLOCK_BYTES
        data = memoryview(self._block(self._position - skip))[skip : skip + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
