"""What knnscore needs of a place that holds files."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

PARALLEL_REQUESTS = 16
# Several readers can each have their requests under way.
CONNECTIONS_KEPT = 8 * PARALLEL_REQUESTS
# The most that one request fetches ahead of a reader.
PIECE_BYTES = 2 << 20

# The byte ranges that a reader will want, in stages. It reads the ranges of a stage side by side,
# and does not come back to them once it has begun the stage after next.
ReadAhead = Iterable[Sequence[range]]


def in_order(start: int, stop: int) -> Iterator[list[range]]:
    """The read-ahead for reading straight through."""
    for first in range(start, stop, PIECE_BYTES):
        yield [range(first, min(first + PIECE_BYTES, stop))]


@dataclass(frozen=True, order=True)
class FileStamp:
    """A file at one moment. `version` is its modification time in ns, generation or ETag."""

    path: str
    size: int
    version: str


@dataclass(frozen=True)
class Entry:
    """A name in a folder. `stamp` is None for anything but a regular file.

    Where an object's key has two slashes in a row, the name starts with the second.
    """

    name: str
    is_folder: bool
    stamp: FileStamp | None = None


class StoreError(OSError):
    """A request failed, after the client's own retries. The data itself may be sound."""


class Busy(Exception):
    """A living process holds the lock."""


class LockLost(Exception):
    """The lock is no longer this process's, so the change was not made."""


class Store(ABC):
    """Paths are absolute, or URLs, with no trailing slash. Folders appear as files need them."""

    @abstractmethod
    def stamp(self, path: str) -> FileStamp | None:
        """The stamp of the regular file at `path`, or None if there is none."""

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """What a folder holds, in name order; nothing if there is no such folder."""

    @abstractmethod
    def open(self, file: FileStamp, ahead: ReadAhead = ()) -> pa.NativeFile:
        """Opens a file for ranged reads of its stored bytes. `ahead` only makes them faster."""

    @abstractmethod
    def download(self, file: FileStamp, local_path: str) -> None:
        """Puts the stamped version of a file at a local path, whole or not at all.

        Raises StoreError if the file is no longer that version.
        """

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """The whole of a small file, or None if there is none."""

    @abstractmethod
    def create(self, path: str, *, durable: bool) -> AbstractContextManager[pa.NativeFile]:
        """Writes a file that appears at `path`, replacing any other, only if the block succeeds."""

    @abstractmethod
    def copy(self, source: str, destination: str) -> None:
        """Replaces the destination in one step. Both paths must be in this store.

        The two may share their bytes, so neither may be changed in place afterwards.
        """

    @abstractmethod
    def move(self, source: str, destination: str) -> None:
        """Replaces the destination in one step. If this fails, the source may remain as well."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Deletes a file, or a folder with all it holds, if it is there."""

    @abstractmethod
    def lock(self, path: str, *, wait: bool) -> AbstractContextManager["Store"]:
        """Holds a lock that does not outlive the process. Without `wait`, may raise Busy.

        Gives a view of the store in which every change raises LockLost once the lock is lost.
        """

    def _fenced(self, confirm: Callable[[], None], *methods: str) -> Self:
        """A copy of the store that calls `confirm` before each call of these methods."""

        def confirmed(method: Callable[..., Any], *arguments: Any) -> Any:
            confirm()
            return method(*arguments)

        fenced = copy.copy(self)
        for name in methods:
            setattr(fenced, name, partial(confirmed, getattr(self, name)))
        return fenced

    def is_gzip_encoded(self, path: str) -> bool:
        """Whether the store says that a file's stored bytes are its content in a gzip wrapping."""
        return False

    def library_options(self) -> dict[str, str]:
        """What a library that is built on Rust's `object_store` needs to reach this store."""
        return {}

    def for_each(self, action: Callable[[str], None], paths: Sequence[str]) -> None:
        """Applies an action to each path, several at a time where each one waits on a network."""
        for path in paths:
            action(path)

    def tidy(self, folders: Iterable[str]) -> None:  # noqa: B027 - only file systems need it
        """Removes those of the folders that are empty, in order."""

    def settle(self, folder: str) -> None:  # noqa: B027
        """Makes the moves and removals made so far in a folder survive a power cut."""
