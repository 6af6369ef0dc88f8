"""A lock on an object store: one object that its holder keeps rewriting, by conditional writes.

A holder that dies stops rewriting it. Whoever then sees one version stand for a whole term takes
it over, so no two clocks are ever compared. A holder that only stalled learns from its own clock
that the lease may be gone, and asks the store before it changes anything more.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from knnscore.storage.store import Busy, FileStamp, LockLost

_TERM_SECONDS = 30.0
_RENEWALS_PER_TERM = 6
# The rest of the term is left for a request that has been sent to arrive.
_TRUSTED_SHARE_OF_TERM = 0.5


class _Leasable(Protocol):
    def stamp(self, path: str) -> FileStamp | None: ...
    def read(self, path: str) -> bytes | None: ...
    def swap(self, path: str, version: str | None, content: bytes) -> str | None: ...
    def remove(self, path: str) -> None: ...


@contextmanager
def lease(store: _Leasable, path: str, *, wait: bool) -> Iterator[Callable[[], None]]:
    """Holds the lease. Gives a function that raises LockLost unless it is still held."""
    held, released = _Lease(store, path), threading.Event()

    def keep_renewing() -> None:
        while not released.wait(_TERM_SECONDS / _RENEWALS_PER_TERM):
            with suppress(OSError, LockLost):
                held.renew()

    held.acquire(wait=wait)
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield held.confirm
    finally:
        released.set()
        renewer.join()
        with suppress(OSError, LockLost):
            held.renew()
            store.remove(path)


class _Lease:
    def __init__(self, store: _Leasable, path: str) -> None:
        self._store = store
        self._path = path
        self._holder = uuid.uuid4().hex.encode()
        self._renewing = threading.Lock()
        self._written: tuple[float, float] | None = None

    def acquire(self, *, wait: bool) -> None:
        watched, since = None, 0.0
        while True:
            seen = self._store.stamp(self._path)
            expired = seen == watched and time.monotonic() - since >= _TERM_SECONDS
            if seen is None or expired:
                if self._write(seen.version if seen else None):
                    return
            elif seen != watched:
                if watched and not wait:
                    raise Busy
                watched, since = seen, time.monotonic()
            time.sleep(_TERM_SECONDS / _RENEWALS_PER_TERM / 5)

    def confirm(self) -> None:
        """Costs no request while the last renewal is too recent for anyone to have taken over."""
        # The second turn covers a stall during the renewal itself.
        for _ in range(2):
            if not self._is_recent():
                self.renew()

    def renew(self) -> None:
        with self._renewing:
            seen = self._store.stamp(self._path)
            is_ours = (self._store.read(self._path) or b"").startswith(self._holder)
            if not (seen and is_ours and self._write(seen.version)):
                self._written = None
                raise LockLost

    def _write(self, version: str | None) -> bool:
        # New content each time, since an ETag changes only with the content.
        content, sent = self._holder + uuid.uuid4().hex.encode(), _clocks()
        swapped = self._store.swap(self._path, version, content) is not None
        # A write can land, and its retry then be refused.
        if swapped or self._store.read(self._path) == content:
            self._written = sent
            return True
        return False

    def _is_recent(self) -> bool:
        written = self._written
        if written is None:
            return False
        age = max(now - then for now, then in zip(_clocks(), written, strict=True))
        return age < _TERM_SECONDS * _TRUSTED_SHARE_OF_TERM


def _clocks() -> tuple[float, float]:
    """The first stands still while the host is suspended, and the second can be set back."""
    return time.monotonic(), time.time()
