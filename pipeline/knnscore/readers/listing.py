"""Turns the files, folders and globs that a job names into a list of data files."""

import posixpath
from collections.abc import Callable, Iterable, Iterator

from knnscore import storage
from knnscore.errors import JobError


def list_files(
    patterns: Iterable[str], *, required: bool, is_output: Callable[[str], bool]
) -> tuple[storage.FileStamp, ...]:
    """Each file once, in name order.

    What a pattern names outright is always read. What it only sweeps up is passed over if it is
    a marker, is hidden, or lies in a folder that `is_output`. With `required`, every pattern
    must find a file.
    """
    found: dict[str, storage.FileStamp] = {}
    for pattern in patterns:
        paths = sorted(_expand(pattern, is_output))
        if required and not paths:
            raise JobError(f"No data file matches {pattern}")
        for path in paths:
            stamp = storage.stamp(path)
            if stamp is None:
                raise JobError(f"{path} is not a regular file: a pipe or a broken link, perhaps.")
            found.setdefault(storage.real_path(path), stamp)
    return tuple(sorted(found.values()))


def _expand(pattern: str, is_output: Callable[[str], bool]) -> Iterator[str]:
    if storage.exists(pattern):
        yield from _walk(pattern, is_output)
        return
    # The part that exists is taken literally, so that a folder may have brackets in its name.
    base = pattern
    while not storage.is_folder(base):
        base = posixpath.dirname(base)
    wildcards = posixpath.relpath(pattern, base)
    spelled_out = set(wildcards.split("/"))
    for relative in storage.match(base, wildcards):
        parts = relative.rstrip("/").split("/")
        paths = [posixpath.join(base, *parts[: depth + 1]) for depth in range(len(parts))]
        if any(_is_marker(part) for part in parts if part not in spelled_out):
            continue
        # Spelling out a name inside an earlier run's folder asks for that run's files.
        if any(map(is_output, paths)) and "predictions" not in spelled_out:
            continue
        yield from _walk(paths[-1], is_output)


def _walk(path: str, is_output: Callable[[str], bool]) -> Iterator[str]:
    if not storage.is_folder(path):
        yield path
        return
    for name in storage.names_in(path):
        child = posixpath.join(path, name)
        if not _is_marker(name) and not is_output(child):
            yield from _walk(child, is_output)


def _is_marker(name: str) -> bool:
    """Whether a name is one that Spark, Hadoop, editors or desktops leave beside data."""
    if name.startswith("_"):
        return "=" not in name
    return (
        name.startswith((".", "~$"))
        or name.endswith((".crc", "_$folder$"))
        or name.lower() in ("thumbs.db", "desktop.ini")
    )
