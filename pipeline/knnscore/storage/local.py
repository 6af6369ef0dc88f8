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

from knnscore.storage.store import Busy, Entry, FileStamp, LockLost, Store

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

    def open(self, file: FileStamp) -> pa.NativeFile:
        return pa.OSFile(file.path)

    def read(self, path: str) -> bytes | None:
        with suppress(*_ABSENT, IsADirectoryError):
            return Path(path).read_bytes()
        return None

    @contextmanager
    def create(self, path: str, *, durable: bool) -> Iterator[pa.NativeFile]:
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        draft = f"{folder}/.{name}.{uuid.uuid4().hex}"
        try:
            with pa.OSFile(draft, "wb") as file:
                yield file
                if durable:
                    os.fsync(file.fileno())
            self.move(draft, path)
        except BaseException:
            self.remove(draft)
            raise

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
