"""Turns the files, folders and globs that a job names into a list of data files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from knnscore import storage
from knnscore.errors import JobError
from knnscore.storage import Entry, FileStamp

_WILDCARD = re.compile(r"[*?\[]")

# Says, of a folder and its entries, whether a run has written there.
IsOutput = Callable[[str, Sequence[Entry]], bool]


def list_files(
    patterns: Iterable[str], *, required: bool, is_output: IsOutput
) -> tuple[FileStamp, ...]:
    """Each file once, in name order.

    What a pattern names outright is always read. What it only sweeps up is passed over if it is
    a marker, is hidden, or lies in a run's output. With `required`, each pattern must find a file.
    """
    found: dict[str, FileStamp] = {}
    real_path = storage.resolver()
    for pattern in patterns:
        stamps = sorted(_expand(pattern, is_output))
        if required and not stamps:
            raise JobError(f"No data file matches {pattern}")
        for stamp in stamps:
            found.setdefault(real_path(stamp.path), stamp)
    return tuple(sorted(found.values()))


def _expand(pattern: str, is_output: IsOutput) -> Iterator[FileStamp]:
    if stamp := storage.stamp(pattern):
        return iter([stamp])
    parts = pattern.split("/")
    fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    if fixed == len(parts) and not storage.is_url(pattern):
        # Looked up in its folder, so that a pipe or a broken link is told from an absent file.
        fixed -= not storage.at(pattern).entries(pattern)
    return _search("/".join(parts[:fixed]), parts[fixed:], is_output, swept=False)


def _search(
    folder: str, parts: Sequence[str], is_output: IsOutput, *, swept: bool
) -> Iterator[FileStamp]:
    """The files that the rest of a pattern finds in a folder. No parts at all find everything."""
    entries = storage.at(folder).entries(folder or "/")
    part, rest = (parts[0], parts[1:]) if parts else ("*", parts)
    if part == "**":
        yield from _search(folder, rest, is_output, swept=swept)
        part, rest = "*", parts
    # An exact name wins, so a folder may have brackets in its name.
    named = [entry for entry in entries if entry.name == part]
    if not named and swept and is_output(folder, entries):
        return
    for entry in named or entries:
        if not named and (_is_marker(entry.name) or not fnmatchcase(entry.name, part)):
            continue
        if entry.is_folder:
            yield from _search(f"{folder}/{entry.name}", rest, is_output, swept=not named)
        elif not rest:
            if entry.stamp is None:
                raise JobError(
                    f"{folder}/{entry.name} is not a regular file, but a pipe or bad link."
                )
            yield entry.stamp


def _is_marker(name: str) -> bool:
    """Whether a name is one that Spark, Hadoop, editors or desktops leave beside data."""
    if name.startswith("_"):
        return "=" not in name
    return (
        name.startswith((".", "~$"))
        or name.endswith((".crc", "_$folder$"))
        or name.lower() in ("thumbs.db", "desktop.ini")
    )
