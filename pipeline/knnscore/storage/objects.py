"""What all object stores share: files and folders, built on a few requests that each store has."""

import io
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

import pyarrow as pa

from knnscore.storage.lease import lease
from knnscore.storage.store import PARALLEL_REQUESTS, Entry, FileStamp, Store

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Parquet reads a little of each column in turn, so several blocks are kept, not just the last.
_BLOCK_BYTES = 2 << 20
_BLOCKS_KEPT = 64


class StoreError(OSError):
    """A request failed, after the client's own retries. The data itself may be sound."""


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
        entries = [
            Entry(found.removeprefix(f"{folder}/").rstrip("/"), is_folder=True)
            if isinstance(found, str)
            else Entry(found.path.removeprefix(f"{folder}/"), is_folder=False, stamp=found)
            for found in self._list(folder, recursive=False)
        ]
        # Consoles mark a folder with an empty object whose name is the folder's and a slash.
        return sorted((entry for entry in entries if entry.name), key=lambda entry: entry.name)

    def open(self, file: FileStamp) -> pa.NativeFile:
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


class _RangedFile(io.RawIOBase):
    """One version of an object, fetched a block at a time."""

    def __init__(self, store: ObjectStore, file: FileStamp) -> None:
        self._size = file.size
        self._position = 0
        self._block = lru_cache(_BLOCKS_KEPT)(
            lambda start: store._read_range(file, start, min(start + _BLOCK_BYTES, file.size))
        )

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
