"""Turns the files, folders and globs that a job names into a list of data files."""

import logging
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from knnscore import storage
from knnscore.errors import JobError, check_path, listed, printable, quoted
from knnscore.readers.listed import ListedFile, with_content_marks
from knnscore.readers.strays import is_copy, is_routine, is_stray, is_stray_folder
from knnscore.readers.tables.finding import Tables
from knnscore.readers.tables.snapshot import Snapshot
from knnscore.readers.tables.spark_stream import STREAM_LOG, committed_names
from knnscore.storage import Entry, FileStamp

_log = logging.getLogger(__name__)

_WILDCARD = re.compile(r"[*?\[]")
_PARTITION_FOLDERS = re.compile(r"(/[^/=]+=[^/]*)+$")
_NAMES_TEXT = re.compile(r"\.(csv|tsv|txt)(\.\w+|\*)?$", re.IGNORECASE)

# Says, of a folder and its entries, whether a run has written there.
IsOutput = Callable[[str, Sequence[Entry]], bool]


def list_files(
    patterns: Iterable[str], *, required: bool, is_output: IsOutput, quiet: bool = False
) -> tuple[ListedFile, ...]:
    """Each file once, in name order.

    What a pattern names outright is always read. What it only sweeps up is passed over if it is
    no data, lies in a run's output, or has been removed from its table. Unless `quiet`, the log
    names what someone might have meant as data. With `required`, each pattern must find a file.
    """
    found: dict[str, ListedFile] = {}
    real_path, tables = storage.resolver(), Tables()
    searches = [_Search(pattern, is_output, tables) for pattern in patterns]
    for search in searches:
        files = sorted(search.files())
        if required and not files:
            names = listed(search.relative(search.passed_over))
            others = f"\nPassed over: {names}. To read one, give its own path." if names else ""
            raise JobError(f"No data file matches {printable(search.pattern)}{others}")
        for file in files:
            check_path(file.path)
            found.setdefault(real_path(file.path), file)
    for search in () if quiet else searches:
        if unread := [path for path in search.passed_over if real_path(path) not in found]:
            names = listed(search.relative(unread))
            _log.warning("Passing over what is not data in %s: %s", search.pattern, names)
    return tuple(with_content_marks(sorted(found.values())))


class _Search:
    """The search for one pattern's files."""

    def __init__(self, pattern: str, is_output: IsOutput, tables: Tables) -> None:
        self.pattern = pattern
        self.passed_over: set[str] = set()
        self._is_output = is_output
        self._tables = tables
        # The files that Spark has committed, under each folder that it streams to.
        self._streams: dict[str, set[str]] = {}
        self._may_reach_tables = not _NAMES_TEXT.search(pattern)
        parts = pattern.split("/")
        fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        self._start, self._parts = "/".join(parts[:fixed]), parts[fixed:]

    def files(self) -> Iterator[ListedFile]:
        if stamp := self._named_file():
            self._start = self.pattern
            return self._outright(stamp)
        folder, parts = self._start, self._parts
        if not parts and not storage.is_url(folder) and not posixpath.isdir(folder):
            # Looked up in its folder, so that a pipe or a broken link is told from an absent file.
            folder, name = posixpath.split(folder)
            parts = [name]
        return self._enter(folder, parts, swept=False)

    def relative(self, paths: Iterable[str]) -> list[str]:
        return sorted(path.removeprefix(f"{self._start}/") for path in paths)

    def _named_file(self) -> FileStamp | None:
        """In a bucket, an object and a folder can have one name."""
        stamp = storage.stamp(self.pattern)
        if stamp and storage.is_url(stamp.path):
            # The right to read one object need not come with the right to list.
            with suppress(PermissionError):
                if storage.at(stamp.path).entries(stamp.path):
                    if stamp.size:
                        raise JobError(
                            f"{stamp.path} is both an object and a folder.\nFor the folder, give "
                            f"{quoted(stamp.path + '/*', 1024)}. For the object, rename it."
                        )
                    return None
        return stamp

    def _outright(self, stamp: FileStamp) -> Iterator[ListedFile]:
        if snapshot := self._tables.described_by(stamp.path):
            return self._in_table(snapshot, [])
        if self._may_reach_tables and (around := self._tables.around(stamp.path)):
            snapshot, parts = around
            if files := list(self._in_table(snapshot, parts)):
                return iter(files)
        return iter([self._listed(stamp)])

    def _enter(self, folder: str, parts: Sequence[str], *, swept: bool) -> Iterator[ListedFile]:
        """As `_walk`, from a folder that may lie inside a table."""
        if self._may_reach_tables and (around := self._tables.around(folder)):
            snapshot, leading = around
            return self._in_table(snapshot, [*leading, *parts])
        root = _PARTITION_FOLDERS.sub("", folder)
        if root != folder:
            with suppress(PermissionError):
                self._note_stream(root)
        return self._walk(folder, parts, swept=swept)

    def _walk(self, folder: str, parts: Sequence[str], *, swept: bool) -> Iterator[ListedFile]:
        """The files that the rest of a pattern finds in a folder. No parts find everything."""
        entries = _without_folder_markers(storage.at(folder).entries(folder or "/"))
        if self._may_reach_tables and (snapshot := self._tables.at(folder, entries)):
            yield from self._in_table(snapshot, parts)
            return
        if any(entry.name == STREAM_LOG for entry in entries):
            self._note_stream(folder)
        part, rest = (parts[0], parts[1:]) if parts else ("*", parts)
        if part == "**":
            yield from self._walk(folder, rest, swept=swept)
            part, rest = "*", parts
        # An exact name wins, so a folder may have brackets in its name.
        named = [entry for entry in entries if entry.name.lstrip("/") == part]
        if not named and swept and self._is_output(folder, entries):
            return
        for entry in named or self._matching(folder, entries, part, files_too=not rest):
            path = f"{folder}/{entry.name}"
            if entry.is_folder:
                descend = self._enter if storage.is_link(path) else self._walk
                yield from descend(path, rest, swept=not named)
            elif not rest:
                if entry.stamp is None:
                    raise JobError(f"{path} is not a regular file, but a pipe or bad link.")
                yield self._listed(entry.stamp)

    def _matching(
        self, folder: str, entries: Sequence[Entry], part: str, *, files_too: bool
    ) -> Iterator[Entry]:
        """The entries that a wildcard finds, less the strays, unless it spells out such a name."""
        matches = {
            entry: name
            for entry in entries
            if (files_too or entry.is_folder) and fnmatchcase(name := entry.name.lstrip("/"), part)
        }
        files = {name: entry.stamp for entry, name in matches.items() if entry.stamp}
        names, wants_strays = set(matches.values()), is_stray(part)
        for entry, name in matches.items():
            if wants_strays:
                is_unwanted = is_routine(name)
            elif entry.is_folder:
                is_unwanted = is_stray_folder(name, names)
            else:
                is_unwanted = is_stray(name) or (name in files and is_copy(name, files))
                is_unwanted = is_unwanted or self._is_uncommitted(folder, name)
            if not is_unwanted:
                yield entry
            elif not is_routine(name):
                self.passed_over.add(f"{folder}/{entry.name}")

    def _is_uncommitted(self, folder: str, name: str) -> bool:
        streams = (names for root, names in self._streams.items() if f"{folder}/".startswith(root))
        return any(name not in committed for committed in streams)

    def _note_stream(self, folder: str) -> None:
        if names := committed_names(folder):
            self._streams[f"{folder}/"] = names

    def _in_table(self, snapshot: Snapshot, parts: Sequence[str]) -> Iterator[ListedFile]:
        for stamp, digest in snapshot.stamps(parts):
            partitions = self._partitions(snapshot.root)
            yield ListedFile(
                stamp.path, stamp.size, stamp.version, partitions, snapshot.address, digest
            )

    def _listed(self, stamp: FileStamp) -> ListedFile:
        partitions = self._partitions(stamp.path.rpartition("/")[0])
        return ListedFile(stamp.path, stamp.size, stamp.version, partitions)

    def _partitions(self, folder: str) -> tuple[str, ...]:
        """The `name=value` folders from the pattern's start down to this one."""
        if "=" not in folder or not f"{folder}/".startswith(f"{self._start}/"):
            return ()
        below = folder.split("/")[self._start.count("/") :]
        return tuple(name for name in below if "=" in name[1:])


def _without_folder_markers(entries: Sequence[Entry]) -> list[Entry]:
    """Some tools mark a bucket's folder with an empty object of the same name."""
    folders = {entry.name for entry in entries if entry.is_folder}
    return [
        one for one in entries if not (one.name in folders and one.stamp and not one.stamp.size)
    ]
