"""Mounted file systems."""

import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from knnscore.storage.store import Busy, Entry, FileStamp, LockLost, ReadAhead, Store, StoreError

_ABSENT = (FileNotFoundError, NotADirectoryError)


class LocalStore(Store):
    def stamp(self, path: str) -> FileStamp | None:
        with suppress(*_ABSENT):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                return FileStamp(path, status.st_size, str(status.st_mtime_ns))
        return None

    def entries(self, folder: str) -> list[Entry]:
        with suppress(*_ABSENT), os.scandir(folder) as found:
            entries = (Entry(one.name, one.is_dir(), self.stamp(one.path)) for one in found)
            return sorted(entries, key=lambda entry: entry.name)
        return []

    def open(self, file: FileStamp, ahead: ReadAhead = ()) -> pa.NativeFile:
        return pa.OSFile(file.path)

    def download(self, file: FileStamp, local_path: str) -> None:
        with self.drafting(local_path) as draft:
            _link_or_copy(file.path, draft)
            now = self.stamp(file.path)
            if now is None or (now.size, now.version) != (file.size, file.version):
                raise StoreError(f"{file.path} has changed since it was listed.")

    def read(self, path: str) -> bytes | None:
        with suppress(*_ABSENT, IsADirectoryError):
            return Path(path).read_bytes()
        return None

    @contextmanager
    def create(self, path: str, *, durable: bool) -> Iterator[pa.NativeFile]:
        with self.drafting(path) as draft, pa.OSFile(draft, "wb") as file:
            yield file
            if durable:
                os.fsync(file.fileno())

    @contextmanager
    def drafting(self, path: str) -> Iterator[str]:
        """A hidden name beside `path`. The file there is moved to `path` if the block succeeds."""
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        draft = f"{folder}/.{name}.{uuid.uuid4().hex}"
        try:
            yield draft
            self.move(draft, path)
        finally:
            # Even a move leaves the draft, if `path` was already a link to the same file.
            with suppress(FileNotFoundError):
                os.remove(draft)

    def copy(self, source: str, destination: str) -> None:
        with self.drafting(destination) as draft:
            _link_or_copy(source, draft)

    def move(self, source: str, destination: str) -> None:
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        os.replace(source, destination)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.remove(path)

    @contextmanager
    def lock(self, path: str, *, wait: bool) -> Iterator[Store]:
        def confirm() -> None:
            # A living holder loses the lock only if someone deletes its file.
            if not os.fstat(file.fileno()).st_nlink:
                raise LockLost

        while True:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "a") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                except BlockingIOError:
                    raise Busy from None
                # The last holder may have removed the file between our open and our flock.
                if os.fstat(file.fileno()).st_nlink:
                    try:
                        yield self._fenced(confirm, "move", "remove")
                    finally:
                        with suppress(OSError, LockLost):
                            confirm()
                            os.remove(path)
                    return

    def tidy(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with suppress(OSError):
                os.rmdir(folder)

    def settle(self, folder: str) -> None:
        with suppress(*_ABSENT):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(os.path.realpath(source), destination)
    except OSError:
        # The paths are on two file systems, or on one without hard links.
        shutil.copyfile(source, destination)
        with open(destination, "rb") as copied:
            os.fsync(copied.fileno())
