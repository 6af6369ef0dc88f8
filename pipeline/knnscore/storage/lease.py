"""A lock on an object store: one object that its holder keeps rewriting, by conditional writes.

A holder that dies stops rewriting it. Whoever then sees one version stand for a whole term takes
it over, so no two clocks are ever compared.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from knnscore.storage.store import Busy, FileStamp

_TERM_SECONDS = 30.0
_RENEWALS_PER_TERM = 6


class _Leasable(Protocol):
    def stamp(self, path: str) -> FileStamp | None: ...
    def read(self, path: str) -> bytes | None: ...
    def swap(self, path: str, version: str | None, content: bytes) -> str | None: ...
    def remove(self, path: str) -> None: ...


@contextmanager
def lease(store: _Leasable, path: str, *, wait: bool) -> Iterator[None]:
    holder, released = uuid.uuid4().hex.encode(), threading.Event()
    pause = _TERM_SECONDS / _RENEWALS_PER_TERM

    def write(version: str | None) -> bool:
        # New content each time, since an ETag changes only with the content.
        return store.swap(path, version, holder + uuid.uuid4().hex.encode()) is not None

    def is_ours() -> bool:
        # Also true after a write that landed, but whose retry was refused.
        return (store.read(path) or b"").startswith(holder)

    def renew() -> None:
        while not released.wait(pause):
            with suppress(OSError):
                if (seen := store.stamp(path)) and is_ours():
                    write(seen.version)

    watched, since = None, 0.0
    while True:
        seen = store.stamp(path)
        expired = seen == watched and time.monotonic() - since >= _TERM_SECONDS
        if seen is None or expired:
            if write(seen.version if seen else None) or is_ours():
                break
        elif seen != watched:
            if watched and not wait:
                raise Busy
            watched, since = seen, time.monotonic()
        time.sleep(pause / 5)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            if is_ours():
                store.remove(path)
