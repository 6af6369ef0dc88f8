"""Every file operation. Paths are absolute strings; a write is whole and durable, or absent."""

import fcntl
import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa


@dataclass(frozen=True, order=True)
class FileStamp:
    """A file as it was at one moment. Any later change to the file gives a different stamp."""

    path: str
    size: int
    modified_ns: int


def stamp(path: str) -> FileStamp | None:
    """The stamp of the regular file at `path`, or None if there is none."""
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return FileStamp(path, status.st_size, status.st_mtime_ns)


def exists(path: str) -> bool:
    return os.path.lexists(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def real_path(path: str) -> str:
    """The one spelling that all links to a file or folder share."""
    return os.path.realpath(path)


def names_in(folder: str) -> list[str]:
    """The folder's entries in name order; none if it does not exist."""
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def match(folder: str, pattern: str) -> list[str]:
    """The paths below `folder`, relative to it, that a glob matches. `**` crosses folders."""
    return glob.glob(pattern, root_dir=folder, recursive=True)


def open_file(path: str) -> pa.NativeFile:
    """Opens a file for ranged reads of its stored bytes."""
    return pa.OSFile(path)


def read_bytes(path: str) -> bytes | None:
    """The whole of a small file, or None if it does not exist."""
    try:
        return Path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def create(path: str, *, durable: bool = True) -> Iterator[pa.NativeFile]:
    """Writes a file that appears at `path`, replacing any other, only if the block succeeds."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    draft = f"{folder}/.{name}.{uuid.uuid4().hex}"
    try:
        with pa.OSFile(draft, "wb") as file:
            yield file
            if durable:
                os.fsync(file.fileno())
        move(draft, path)
    finally:
        remove(draft)


def write_bytes(path: str, content: bytes, *, durable: bool = True) -> None:
    with create(path, durable=durable) as file:
        file.write(content)


def move(source: str, destination: str) -> None:
    """Renames a file in one step, replacing any file at the destination."""
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    os.replace(source, destination)


def settle(folder: str) -> None:
    """Makes the moves and removals made so far in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """Deletes a file, or a folder with all it holds, if it is there."""
    with suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.remove(path)


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


@contextmanager
def lock(path: str) -> Iterator[None]:
    """Holds a lock that dies with the process. Raises BlockingIOError if another holds it.

    The lock file stays unless its holder removes it.
    """
    while True:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our open and our flock.
            if os.fstat(file.fileno()).st_nlink:
                yield
                return
