"""What all object stores share: files and folders, built on a few requests that each store has."""

import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from knnscore.errors import DataError
from knnscore.storage.lease import lease
from knnscore.storage.local import LocalStore
from knnscore.storage.options import JobThreads
from knnscore.storage.ranges import RangedFile, write_at
from knnscore.storage.store import PARALLEL_REQUESTS, Entry, FileStamp, ReadAhead, Store, StoreError

_DOWNLOAD_PIECE_BYTES = 4 << 20


class Denied(StoreError, PermissionError):
    """The store refused a request for want of rights."""


class ObjectStore(Store):
    """Every request raises StoreError, and never the client library's own errors."""

    @abstractmethod
    def _head(self, path: str) -> FileStamp | None: ...

    @abstractmethod
    def _list(self, prefix: str, *, recursive: bool) -> Iterator[FileStamp | str]:
        """The objects whose URLs start so and, unless `recursive`, the URLs of such folders."""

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

    def stamp(self, path: str) -> FileStamp | None:
        if not bucket_and_key(path)[1]:
            return None
        try:
            return self._head(path)
        except Denied:
            if self._is_no_object(path):
                return None
            raise

    def _is_no_object(self, path: str) -> bool:
        """Whether listing explains a denial: rights to `folder/*` do not cover `folder` itself."""
        with suppress(Denied):
            # A key comes before all others that start with it.
            first = next(self._list(path, recursive=True), None)
            return not (isinstance(first, FileStamp) and first.path == path)
        with suppress(Denied):
            next(self._list(f"{path}/", recursive=False), None)
            return True
        return False

    def entries(self, folder: str) -> list[Entry]:
        entries = []
        for found in self._list(f"{folder}/", recursive=False):
            if found == f"{folder}//":
                inside = self.entries(f"{folder}/")
                entries += [replace(entry, name=f"/{entry.name}") for entry in inside]
            elif isinstance(found, str):
                entries.append(Entry(found[len(folder) + 1 : -1], is_folder=True))
            # Consoles mark a folder with an object whose name is the folder's and a slash.
            elif name := found.path[len(folder) + 1 :]:
                entries.append(Entry(name, is_folder=False, stamp=found))
        return sorted(entries, key=lambda entry: entry.name)

    def open(self, file: FileStamp, ahead: ReadAhead = ()) -> pa.NativeFile:
        self._check_if_empty(file)
        return pa.PythonFile(RangedFile(partial(self._fetch, file), file.size, ahead), mode="r")

    def download(self, file: FileStamp, local_path: str) -> None:
        def fetch_piece(start: int) -> None:
            content = self._fetch(file, start, min(start + _DOWNLOAD_PIECE_BYTES, file.size))
            write_at(target.fileno(), content, start)

        self._check_if_empty(file)
        with (
            LocalStore().drafting(local_path) as draft,
            open(draft, "wb") as target,
            JobThreads(PARALLEL_REQUESTS) as pool,
        ):
            list(pool.map(fetch_piece, range(0, file.size, _DOWNLOAD_PIECE_BYTES)))

    def _check_if_empty(self, file: FileStamp) -> None:
        if not file.size and self.read(file.path):
            raise _wrong_size(file)

    def _fetch(self, file: FileStamp, start: int, stop: int) -> bytes:
        """Asks for a byte past the object's end, to learn that it ends where the store says."""
        content = self._read_range(file, start, stop + 1 if stop == file.size else stop)
        if len(content) != stop - start:
            raise _wrong_size(file)
        return content

    @contextmanager
    def create(self, path: str, *, durable: bool) -> Iterator[pa.NativeFile]:
        with tempfile.NamedTemporaryFile() as draft:
            with pa.OSFile(draft.name, "wb") as file:
                yield file
            self._upload(draft.name, path)

    def copy(self, source: str, destination: str) -> None:
        self._copy(source, destination)

    def move(self, source: str, destination: str) -> None:
        self._copy(source, destination)
        self._delete(source)

    def remove(self, path: str) -> None:
        inside = self._list(f"{path}/", recursive=True)
        self.for_each(self._delete, [one.path for one in inside if isinstance(one, FileStamp)])
        try:
            self._delete(path)
        except Denied:
            if self.stamp(path):
                raise

    @contextmanager
    def lock(self, path: str, *, wait: bool) -> Iterator[Store]:
        with lease(self, path, wait=wait) as confirm:
            yield self._fenced(confirm, "_upload", "_copy", "_delete")

    def for_each(self, action: Callable[[str], None], paths: Sequence[str]) -> None:
        with JobThreads(PARALLEL_REQUESTS) as pool:
            list(pool.map(action, paths))


def bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key


def _wrong_size(file: FileStamp) -> DataError:
    return DataError(
        f"{file.path} does not have the {file.size:,} bytes that its store reports, so rows could "
        "be lost.\nUpload it again, or check any proxy or cache in front of the store."
    )
