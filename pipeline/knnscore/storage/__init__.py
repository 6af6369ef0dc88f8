"""Every file operation, on local paths, `gs://` and `s3://` alike. `at(path)` gives the store."""

import os
from collections.abc import Callable
from functools import cache, lru_cache

from knnscore.errors import JobError
from knnscore.storage.local import LocalStore
from knnscore.storage.options import StoreOptions, options_in_use
from knnscore.storage.store import Busy, Entry, FileStamp, LockLost, Store, StoreError, in_order

__all__ = ["Busy", "Entry", "FileStamp", "LockLost", "Store", "StoreError", "in_order"]

_EXTRAS = {"gs": "gcp", "s3": "aws"}


def is_url(path: str) -> bool:
    return "://" in path


def at(path: str) -> Store:
    scheme = path.partition("://")[0] if is_url(path) else ""
    return _store(scheme, options_in_use() if scheme == "s3" else ())


# Bounded, since a process that lives long may be given new credentials for each job.
@lru_cache(maxsize=32)
def _store(scheme: str, options: StoreOptions) -> Store:
    if not scheme:
        return LocalStore()
    if scheme not in _EXTRAS:
        raise JobError(f"knnscore cannot use {scheme}:// paths, only local ones, gs:// and s3://.")
    try:
        if scheme == "s3":
            from knnscore.storage.s3 import S3Store

            return S3Store(dict(options))
        from knnscore.storage.gcs import GcsStore

        return GcsStore()
    except ImportError as error:
        raise JobError(
            f"{scheme}:// paths need {error.name}, which is not installed.\n"
            f"Install knnscore with its [{_EXTRAS[scheme]}] extra."
        ) from None


# A forked process must not share its parent's connections.
os.register_at_fork(after_in_child=_store.cache_clear)


def real_path(path: str) -> str:
    """The one spelling that all links to a file or folder share."""
    return path if is_url(path) else os.path.realpath(path)


def is_link(path: str) -> bool:
    return not is_url(path) and os.path.islink(path)


def resolver() -> Callable[[str], str]:
    """A `real_path` for many files, which follows the links to each of their folders once."""
    real_folder = cache(real_path)

    def resolve(file: str) -> str:
        if is_url(file) or os.path.islink(file):
            return real_path(file)
        folder, name = os.path.split(file)
        return os.path.join(real_folder(folder), name)

    return resolve


def stamp(path: str) -> FileStamp | None:
    return at(path).stamp(path)


def read_bytes(path: str) -> bytes | None:
    return at(path).read(path)


def write_bytes(path: str, content: bytes, *, durable: bool = True) -> None:
    with at(path).create(path, durable=durable) as file:
        file.write(content)
